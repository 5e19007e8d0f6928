"""Convert between tensors, arrays and lists."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Convert any tensor to a dense array. NumPy lacks bfloat16, which becomes float32."""
    dense = tensor.to_dense()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy(force=True)


def as_array(scores: Tensor) -> np.ndarray:
    """Convert a tensor for a kernel: float64 stays, and all else becomes float32."""
    if scores.dtype != torch.float64:
        scores = scores.float()
    return scores.numpy(force=True)


def as_float64(scores: Tensor) -> np.ndarray:
    return np.ascontiguousarray(as_array(scores), np.float64)


def like(values: np.ndarray, scores: Tensor) -> Tensor:
    """Make a tensor of `values`, with the type and the device of `scores`."""
    tensor = torch.from_numpy(values)
    # The cast comes first, since a device may lack float64.
    if tensor.dtype != scores.dtype:
        tensor = tensor.to(scores.dtype)
    return tensor if scores.is_cpu else tensor.to(scores.device)


def object_array(items: Sequence[object]) -> np.ndarray:
    """Make a one-dimensional array, even of lists that happen to be equally long."""
    return np.fromiter(items, dtype=object, count=len(items))


def joined(chunks: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
    """Concatenate chunks of `n_rows` rows in all, without holding them all at once."""
    whole = np.empty(0)
    start = 0
    for chunk in chunks:
        size = len(chunk)
        if size == n_rows:
            return chunk
        if not start:
            whole = np.empty((n_rows, *chunk.shape[1:]), chunk.dtype)
        end = start + size
        whole[start:end] = chunk
        start = end
    return whole


def concatenated_ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return `range(start, start + size)` for each start and size, end to end."""
    shifts = np.repeat(starts - sizes.cumsum() + sizes, sizes)
    return shifts + np.arange(len(shifts))


def dense(values: Any) -> np.ndarray:
    # The first test is by far the faster.
    is_dense = isinstance(values, np.ndarray) or not sparse.issparse(values)
    return values if is_dense else values.toarray()


def sample_weights(given: object, n_samples: int) -> np.ndarray:
    """Check a `sample_weight`, in the words that scikit-learn's checks expect."""
    if given is None or isinstance(given, Real):
        given = np.full(n_samples, 1 if given is None else given)
    weights = check_array(
        given,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_samples,):
        raise ValueError(
            f"sample_weight.shape == {weights.shape}, expected {(n_samples,)}!"
        )
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights
