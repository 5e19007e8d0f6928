"""Totals of many plain implications on the CPU, in one pass that skips those that hold.

It computes what `BoundLogic.values` does, hinged and summed, several times as fast.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..decoding._kernel import kernel
from ._forms import FLOOR


class ImplicationTotals(torch.autograd.Function):
    """Maps `p[row, label]` to the weighted total of each (premise, conclusion) pair."""

    @staticmethod
    def forward(
        ctx: Any, p: Tensor, pairs: np.ndarray, weights: np.ndarray, in_logs: bool
    ) -> Tensor:
        ctx.arguments = p.detach().contiguous().numpy(), pairs, weights, in_logs
        return torch.from_numpy(_totals(*ctx.arguments))

    @staticmethod
    def backward(ctx: Any, prices: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = _gradient(*ctx.arguments, prices.contiguous().numpy())
        return torch.from_numpy(gradient), None, None, None


@kernel
def _totals(
    p: np.ndarray, pairs: np.ndarray, weights: np.ndarray, in_logs: bool
) -> np.ndarray:
    totals = np.zeros(len(pairs), p.dtype)
    broken = np.empty(len(pairs), np.uint64)
    for row in range(len(p)):
        own = p[row]
        for k in broken[: _list_broken(own, pairs, broken)]:
            a, b = own[pairs[k, 0]], own[pairs[k, 1]]
            totals[k] += weights[row] * (
                np.log((a + FLOOR) / (b + FLOOR)) if in_logs else a - b
            )
    return totals


@kernel
def _gradient(
    p: np.ndarray,
    pairs: np.ndarray,
    weights: np.ndarray,
    in_logs: bool,
    prices: np.ndarray,
) -> np.ndarray:
    gradient = np.zeros_like(p)
    broken = np.empty(len(pairs), np.uint64)
    for row in range(len(p)):
        own = p[row]
        for k in broken[: _list_broken(own, pairs, broken)]:
            a, b, price = pairs[k, 0], pairs[k, 1], weights[row] * prices[k]
            gradient[row, a] += price / (own[a] + FLOOR) if in_logs else price
            gradient[row, b] -= price / (own[b] + FLOOR) if in_logs else price
    return gradient


@kernel
def _list_broken(p: np.ndarray, pairs: np.ndarray, broken: np.ndarray) -> int:
    # Without a branch, which the processor could not predict.
    count = 0
    for k in range(len(pairs)):
        broken[count] = k
        count += p[pairs[k, 0]] > p[pairs[k, 1]]
    return count
