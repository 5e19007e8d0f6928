"""Add up tensors."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor


def add_all(summands: Iterable[Tensor]) -> Tensor:
    """Return the sum of at least one tensor. Unlike `sum`, it spends no step on adding 0."""
    return functools.reduce(torch.add, summands)
