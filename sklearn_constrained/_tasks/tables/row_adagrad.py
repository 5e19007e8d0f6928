"""AdaGrad for a linear model on wide, sparse rows (Duchi et al., JMLR 2011)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

# At the default alpha_w, a feature's first step moves the scores of a typical row by 2.
_GAIN = 2000.0
# A bias is in every row, so it can learn far more slowly than the weights of a rare word.
_BIAS_GAIN = 300.0


class RowAdagrad(torch.optim.Optimizer):
    """Keeps one step size for each feature, and touches only the features of the batch.

    `row_norm` is the typical length of a row of X, so that its scale does not matter. Every
    feature starts as if its squared gradients had added up to `initial_accumulator`. Above 0, a
    rare word learns little, which suits targets that are often wrong. `weight_decay` acts on
    the features of the batch.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        row_norm: float,
        initial_accumulator: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "row_norm": row_norm})
        self.defaults |= {
            "start": initial_accumulator * row_norm**2,
            "decay": weight_decay,
        }

    @torch.no_grad()
    def step(self, closure: Callable[[], object] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    gain = _BIAS_GAIN if weight.ndim == 1 else _GAIN / group["row_norm"]
                    self._update(weight, weight.grad, gain * group["lr"])
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, step_size: float) -> None:
        n_rows = len(weight)
        matrix = weight.view(n_rows, -1)
        state = self.state[weight]
        if not state:
            state["squares"] = weight.new_full((n_rows,), self.defaults["start"])
        if gradient.is_sparse:
            rows, places = gradient._indices()[0].unique(return_inverse=True)
            values = weight.new_zeros(len(rows), weight.shape[1])
            values.index_add_(0, places, gradient._values())
        else:
            rows = torch.arange(n_rows, device=weight.device)
            values = gradient.view_as(matrix)
        decay = self.defaults["decay"]
        if decay:
            is_used = values.any(1, keepdim=True)
            values = values + decay * is_used * matrix[rows]
        squares = state["squares"].index_add_(0, rows, values.square().sum(1))[rows]
        steps = values * (-step_size / (squares.sqrt() + 1e-10))[:, None]
        matrix.index_add_(0, rows, steps)
