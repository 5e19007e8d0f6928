"""Totals of many plain implications on the CPU, each in a single pass.

They equal `BoundLogic.values`, hinged and summed. The loops have no branch on whether a
pair is broken, which the processor could not predict.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.forms import FLOOR
from sklearn_constrained._utils.kernel import kernel

# A product of this many factors from FLOOR to 1 + FLOOR stays within float64.
_ROWS_PER_LOG = 128


def implication_totals(p: Tensor, pairs: np.ndarray, *, in_logs: bool) -> Tensor:
    """Map `p[row, label]` to the total of each (premise, conclusion) pair."""
    if p.requires_grad:
        return _Differentiable.apply(p, pairs, in_logs)
    add_up = _log_totals if in_logs else _linear_totals
    return torch.from_numpy(add_up(p.contiguous().numpy(), pairs))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, p: Tensor, pairs: np.ndarray, in_logs: bool) -> Tensor:
        p = p.detach().contiguous()
        ctx.arguments = p.numpy(), pairs, in_logs
        return implication_totals(p, pairs, in_logs=in_logs)

    @staticmethod
    def backward(ctx: Any, prices: Tensor) -> tuple[Tensor, None, None]:
        gradient = _gradient(*ctx.arguments, prices.contiguous().numpy())
        return torch.from_numpy(gradient), None, None


@kernel
def _linear_totals(p: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(pairs), p.dtype)
    for row in p:
        for k in range(len(pairs)):
            a = row[pairs[k, 0]]
            b = row[pairs[k, 1]]
            totals[k] += max(a, b) - b
    return totals


@kernel
def _log_totals(p: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Take the log of a product, which is far cheaper than a sum of logs."""
    n_pairs = len(pairs)
    totals = np.zeros(n_pairs, p.dtype)
    for start in range(0, len(p), _ROWS_PER_LOG):
        above = np.ones(n_pairs)
        below = np.ones(n_pairs)
        for row in p[start : start + _ROWS_PER_LOG]:
            for k in range(n_pairs):
                a = row[pairs[k, 0]]
                b = row[pairs[k, 1]]
                above[k] *= max(a, b) + FLOOR
                below[k] *= b + FLOOR
        for k in range(n_pairs):
            totals[k] += np.log(above[k] / below[k])
    return totals


@kernel
def _gradient(
    p: np.ndarray, pairs: np.ndarray, in_logs: bool, prices: np.ndarray
) -> np.ndarray:
    gradient = np.zeros(p.shape, p.dtype)
    for i in range(len(p)):
        row = p[i]
        own = gradient[i]
        for k in range(len(pairs)):
            a = pairs[k, 0]
            b = pairs[k, 1]
            price = prices[k] * (row[a] > row[b])
            own[a] += price
            own[b] -= price
        if in_logs:
            for label in range(len(row)):
                own[label] /= row[label] + FLOOR
    return gradient
