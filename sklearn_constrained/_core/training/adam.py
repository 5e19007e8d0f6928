"""Adam's steps without the optimizer's own bookkeeping, which outweighs a small update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_STATE = "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "step"
_OPTIONS = (
    "lr",
    "eps",
    "weight_decay",
    "decoupled_weight_decay",
    "amsgrad",
    "maximize",
    "foreach",
    "fused",
)


class AdamSteps:
    """Does what `optimizer.step` does, as long as nothing else touches the optimizer."""

    def __init__(self, optimizer: torch.optim.Adam) -> None:
        self.optimizer = optimizer
        # The weights that the last step changed, and each entry of their states.
        self._is_used: list[bool] = []
        self._weights: list[Tensor] = []
        self._states: list[list[Tensor]] = []

    def __call__(self, compute_gradients: Callable[[], Tensor]) -> None:
        compute_gradients()
        group, *other_groups = self.optimizer.param_groups
        gradients = [weight.grad for weight in group["params"]]
        is_used = [x is not None for x in gradients]
        if is_used != self._is_used or other_groups or not group["fused"]:
            self.optimizer.step()
            self._is_used = is_used
            self._list_states(group)
            return
        beta1, beta2 = group["betas"]
        means, squares, largest_squares, counts = self._states
        with torch.no_grad():
            adam(
                self._weights,
                [x for x in gradients if x is not None],
                means,
                squares,
                largest_squares,
                counts,
                beta1=beta1,
                beta2=beta2,
                **{name: group[name] for name in _OPTIONS},
            )

    def _list_states(self, group: dict[str, Any]) -> None:
        self._weights = [x for x in group["params"] if x.grad is not None]
        states = [self.optimizer.state[weight] for weight in self._weights]
        self._states = [[x[key] for x in states if key in x] for key in _STATE]
