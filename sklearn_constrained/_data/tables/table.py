"""The classifier's X: arrays, sparse matrices and data frames, sliced into batches."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis
from torch import Tensor

from sklearn_constrained._data.batches import BatchSize, Samples
from sklearn_constrained._data.columns import Columns
from sklearn_constrained._data.tables.preparation import with_values
from sklearn_constrained._data.tables.scaling import Scaling
from sklearn_constrained._utils.arrays import dense, like
from sklearn_constrained._utils.dropout import _Dropout
from sklearn_constrained._utils.types import Device

# The most numbers that a chunk of predictions holds in one tensor, and its most rows.
_CHUNK_NUMBERS = 2**21
_CHUNK_ROWS = 4096
# Hidden layers over images can be far larger than the images.
CHUNK_IMAGES = 128
# The share of its input that a student loses, in rows with at least this many features.
_STUDENT_DROPOUT = 0.5
_MANY_FEATURES = 100


@dataclass
class Table(Samples):
    """X stays as it came, perhaps memory-mapped; a batch is copied and cast on demand."""

    features: Any
    # The columns of `features` that the network reads; None means all.
    visible: np.ndarray | None
    columns: Columns
    rows: np.ndarray
    dtype: torch.dtype = torch.float32
    keep_sparse: bool = False
    targets: Any = None
    weights: np.ndarray | None = None
    # What the module will do to `features` first.
    scaling: Scaling | None = None

    @property
    def n_features(self) -> int:
        return self.features.shape[1] if self.visible is None else len(self.visible)

    def split(
        self, batch_size: BatchSize, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        rows = self.rows if rng is None else rng.permutation(self.rows)
        cuts = np.arange(batch_size.count, len(rows), batch_size.count)
        # Batch normalisation fails on a last batch of one row.
        if len(cuts) and batch_size.count > 2 and cuts[-1] == len(rows) - 1:
            cuts[-1] -= 1
        return np.split(rows, cuts) if len(cuts) else [rows]

    def split_for_prediction(self, width: int) -> list[np.ndarray]:
        if not (self.keep_sparse and sparse.issparse(self.features)):
            width += (
                self.scaling.width
                if self.scaling
                else math.prod(self.features.shape[1:])
            )
        most = _CHUNK_ROWS if self.features.ndim == 2 else CHUNK_IMAGES
        return self.split(BatchSize(min(max(_CHUNK_NUMBERS // width, 1), most)))

    def codes_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.targets is None else dense(self.targets[rows])

    def inputs_of(self, rows: np.ndarray, device: Device) -> Tensor:
        dtype = np.float64 if self.dtype == torch.float64 else np.float32
        if self.keep_sparse and sparse.issparse(self.features):
            return _sparse_rows(self.features, rows, dtype).to(device)
        values = dense(self.features[rows])
        if self.visible is not None:
            values = values[:, self.visible]
        return torch.from_numpy(np.ascontiguousarray(values, dtype)).to(device)

    def with_noise(self, inputs: Tensor) -> Tensor:
        scaling = None if inputs.is_sparse else self.scaling
        centre = (
            0
            if scaling is None or scaling.centre is None
            else like(scaling.centre, inputs)
        )
        values = inputs.values() if inputs.is_sparse else inputs - centre
        # A row with few features has none to spare.
        n_features = int(values.count_nonzero()) / len(inputs)
        rate = _STUDENT_DROPOUT * min(n_features / _MANY_FEATURES, 1)
        values = _Dropout(rate)(values)
        if inputs.is_sparse:
            return with_values(inputs, values)
        if scaling is None:
            return values
        # The code of a category is no amount, and has the factor 0.
        return (values + centre).where(like(scaling.factor, inputs) != 0, inputs)

    def known_shares(self) -> np.ndarray:
        chunks = self.split(BatchSize(_CHUNK_ROWS))
        codes = (self.targets[rows] for rows in chunks)
        n_unknown = sum(
            (np.isnan(x) if x.dtype.kind == "f" else x < 0).sum(0) for x in codes
        )
        return np.atleast_1d(1 - n_unknown / len(self.rows))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rows
        values = self.features[rows].astype(np.float64)
        if self.visible is not None:
            values = values[:, self.visible]
        factor = 1.0 if self.scaling is None else self.scaling.factor
        if sparse.issparse(values):
            mean, variance = mean_variance_axis(sparse.csr_array(values), 0)
            return mean * factor, variance * factor**2
        values = values.reshape(len(rows), -1)
        if self.scaling is not None and self.scaling.fill is not None:
            values = np.where(np.isnan(values), self.scaling.fill, values)
        # The furthest values of each column may be typing errors.
        cut = len(rows) // 50 + (len(rows) >= 10)
        values = values.clip(*np.sort(values, 0)[[cut, -1 - cut]]) * factor
        return values.mean(0), values.var(0)


def _sparse_rows(matrix: Any, rows: np.ndarray, dtype: type) -> Tensor:
    starts = matrix.indptr[rows]
    sizes = matrix.indptr[rows + 1] - starts
    places = np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
    indices = np.array(
        [np.repeat(np.arange(len(rows)), sizes), matrix.indices[places]], np.int64
    )
    values = matrix.data[places].astype(dtype, copy=False)
    return torch.sparse_coo_tensor(
        torch.from_numpy(indices),
        torch.from_numpy(values),
        (len(rows), matrix.shape[1]),
        is_coalesced=True,
        check_invariants=False,
    )
