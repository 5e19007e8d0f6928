"""Convert between tensors, arrays and lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_array(scores: Tensor) -> np.ndarray:
    """Keep float32 and float64, in which kernels work. Widen anything else."""
    scores = scores.detach().cpu()
    return (scores if scores.dtype == torch.float64 else scores.float()).numpy()


def as_float64(scores: Tensor) -> np.ndarray:
    return np.ascontiguousarray(as_array(scores), np.float64)


def like(values: np.ndarray, scores: Tensor) -> Tensor:
    # The cast comes first, since a device may lack float64.
    return torch.from_numpy(values).to(scores.dtype).to(scores.device)


def object_array(items: Sequence[Any]) -> np.ndarray:
    """Make a one-dimensional array, even of lists that happen to be equally long."""
    return np.fromiter(items, dtype=object, count=len(items))
