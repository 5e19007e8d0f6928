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
from sklearn_constrained._utils.arrays import concatenated_ranges, dense, like
from sklearn_constrained._utils.dropout import _Dropout
from sklearn_constrained._utils.types import Device

# The most numbers that a chunk of predictions holds in one tensor, and its most rows.
_CHUNK_NUMBERS = 2**21
_CHUNK_ROWS = 4096
# Hidden layers over images can be far larger than the images.
CHUNK_IMAGES = 128
# The share of its input that noise hides, in rows with at least this many features.
_NOISE_DROPOUT = 0.5
_MANY_FEATURES = 100


@dataclass
class Table(Samples):
    """The rows of an X that is never copied whole. Each batch is copied and cast."""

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

    @property
    def stays_sparse(self) -> bool:
        """Whether the module gets sparse tensors."""
        is_array = isinstance(self.features, np.ndarray)
        return self.keep_sparse and not is_array and sparse.issparse(self.features)

    def _visible_columns(self, values: np.ndarray) -> np.ndarray:
        return values if self.visible is None else values[:, self.visible]

    def split(
        self, batch_size: BatchSize, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        rows = self.rows if rng is None else rng.permutation(self.rows)
        n_rows = len(rows)
        size = batch_size.count
        cuts = list(range(size, n_rows, size))
        # Batch normalisation fails on a last batch of one row.
        if cuts and size > 2 and n_rows % size == 1:
            cuts[-1] -= 1
        return np.split(rows, cuts) if cuts else [rows]

    def split_for_prediction(self, width: int) -> list[np.ndarray]:
        row_shape = self.features.shape[1:]
        if not self.stays_sparse:
            width += self.scaling.width if self.scaling else math.prod(row_shape)
        most = _CHUNK_ROWS if len(row_shape) == 1 else CHUNK_IMAGES
        return self.split(BatchSize(min(max(_CHUNK_NUMBERS // width, 1), most)))

    def codes_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.targets is None else dense(self.targets[rows])

    def inputs_of(self, rows: np.ndarray, device: Device) -> Tensor:
        dtype = np.float64 if self.dtype == torch.float64 else np.float32
        if self.stays_sparse:
            return _sparse_rows(self.features, rows, dtype).to(device)
        values = self._visible_columns(dense(self.features[rows]))
        return torch.from_numpy(np.ascontiguousarray(values, dtype)).to(device)

    def with_noise(self, inputs: Tensor) -> Tensor:
        n_rows = len(inputs)
        if inputs.is_sparse:
            return with_values(inputs, _with_dropout(inputs.values(), n_rows))
        scaling = self.scaling
        if scaling is None:
            # A module may change its input in place, and dropout may return it as it is.
            return _with_dropout(inputs.clone(), n_rows)
        centre = 0 if scaling.centre is None else like(scaling.centre, inputs)
        noisy = _with_dropout(inputs - centre, n_rows) + centre
        # The code of a category is no amount, and has the factor 0.
        return noisy.where(like(scaling.factor, inputs) != 0, inputs)

    def known_shares(self) -> np.ndarray:
        chunks = self.split(BatchSize(_CHUNK_ROWS))
        codes = (self.targets[rows] for rows in chunks)
        n_unknown = sum(
            (np.isnan(x) if x.dtype.kind == "f" else x < 0).sum(0) for x in codes
        )
        return np.atleast_1d(1 - n_unknown / len(self.rows))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        values = self._visible_columns(self.features[self.rows].astype(np.float64))
        scaling = self.scaling
        factor = 1.0 if scaling is None else scaling.factor
        if sparse.issparse(values):
            mean, variance = mean_variance_axis(sparse.csr_array(values), 0)
            return mean * factor, variance * factor**2
        n_rows = len(values)
        values = values.reshape(n_rows, -1)
        if scaling is not None and scaling.fill is not None:
            values = np.where(np.isnan(values), scaling.fill, values)
        # The furthest values of each column may be typing errors.
        cut = n_rows // 50 + (n_rows >= 10)
        lowest, highest = np.sort(values, 0)[[cut, -1 - cut]]
        values = values.clip(lowest, highest) * factor
        return values.mean(0), values.var(0)


def _with_dropout(values: Tensor, n_rows: int) -> Tensor:
    # A row with few features has none to spare.
    n_features = int(values.count_nonzero()) / n_rows
    return _Dropout(_NOISE_DROPOUT * min(n_features / _MANY_FEATURES, 1))(values)


def _sparse_rows(matrix: sparse.csr_array, rows: np.ndarray, dtype: type) -> Tensor:
    """Return `matrix[rows]` as a tensor. SciPy's own indexing is several times slower."""
    n_rows = len(rows)
    starts = matrix.indptr[rows]
    sizes = matrix.indptr[rows + 1] - starts
    places = concatenated_ranges(starts, sizes)
    indices = np.array(
        (np.arange(n_rows).repeat(sizes), matrix.indices[places]), np.int64
    )
    values = matrix.data[places].astype(dtype, copy=False)
    return torch.sparse_coo_tensor(
        torch.from_numpy(indices),
        torch.from_numpy(values),
        (n_rows, matrix.shape[1]),
        is_coalesced=True,
        check_invariants=False,
    )
