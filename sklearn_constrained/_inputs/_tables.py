"""The classifier's X: arrays, sparse matrices and data frames, sliced into batches."""

import math
import warnings
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array
from torch import Tensor

from .._utils import plain, unknown
from ..modules import _Dropout
from ._batches import BatchSize, Samples
from ._columns import Columns

# The most numbers that a chunk of predictions holds in one tensor, and its most rows.
_CHUNK_NUMBERS, _CHUNK_ROWS = 2**21, 4096
# Hidden layers over images can be far larger than the images.
_CHUNK_IMAGES = 128
# The share of its input that a student loses, in rows with at least this many features.
_STUDENT_DROPOUT, _MANY_FEATURES = 0.5, 100


def as_table(X: Any) -> Any:
    """Give X a shape, keeping the column types of a list of mixed rows."""
    if isinstance(X, Tensor):
        return X.detach().cpu().numpy()
    if hasattr(X, "shape"):
        return X.tocsr() if sparse.issparse(X) else X
    array = np.asarray(X)
    return np.asarray(X, dtype=object) if array.dtype.kind == "U" else array


def locate_context(X: Any, context_columns: Any) -> dict[Hashable, int]:
    """Map each of `context_columns` to its position in X."""
    if context_columns is None:
        return {}
    if len(X.shape) != 2:
        raise ValueError(f"context_columns needs an X with two axes, got {X.shape}.")
    names, n_columns = list(getattr(X, "columns", [])), X.shape[1]
    positions: dict[Hashable, int] = {}
    is_single = isinstance(context_columns, str | Integral)
    for column in map(plain, [context_columns] if is_single else context_columns):
        if isinstance(column, int):
            if not -n_columns <= column < n_columns:
                raise ValueError(
                    f"context_columns has {column}, but X has {n_columns} columns."
                )
            positions[column] = column % n_columns
        elif not names:
            raise ValueError(
                f"context_columns names {column!r}, but X has no column names. Give its "
                "position, or in a Pipeline call set_output(transform='pandas')."
            )
        elif column not in names:
            raise unknown("column in context_columns:", column, names)
        else:
            positions[column] = names.index(column)
    return positions


@dataclass
class Table(Samples):
    """X stays as it came, perhaps memory-mapped; a batch is copied and cast on demand."""

    features: Any
    # The columns of `features` that the network reads; None means all.
    columns: np.ndarray | None
    context_names: Columns
    rows: np.ndarray
    dtype: torch.dtype = torch.float32
    keep_sparse: bool = False
    targets: Any = None
    weights: np.ndarray | None = None
    taught_per_labelled = 3

    @classmethod
    def read(
        cls,
        raw: Columns,
        hidden: Collection[int],
        *,
        allow_nd: bool,
        name: str,
        estimator: Any,
    ) -> "Table":
        """Check the columns that the network reads: all but the positions `hidden`."""
        X, columns = raw.X, None
        if hidden:
            columns = np.setdiff1d(np.arange(X.shape[1]), list(hidden))
            is_plain = (
                isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and len(columns)
            )
            # A column that only rules read may have missing values.
            if not is_plain or np.isnan(X[:, list(hidden)]).any():
                X, columns = _safe_indexing(X, columns, axis=1), None
        try:
            features = _checked_numbers(
                X, allow_nd=allow_nd, input_name=name, estimator=estimator
            )
        except ValueError as error:
            if "could not convert" not in str(error):
                raise
            raise ValueError(
                f"{name} must hold numbers: {error}. Encode text and categories first, with a "
                "ColumnTransformer in a Pipeline, or list the column in "
                "context_columns if only "
                "rules read it."
            ) from None
        return cls(features, columns, raw, np.arange(features.shape[0]))

    @property
    def n_features(self) -> int:
        return self.features.shape[1] if self.columns is None else len(self.columns)

    def context(self, name: Hashable, rows: np.ndarray) -> np.ndarray:
        return self.context_names.read(name)[rows]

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
            width += math.prod(self.features.shape[1:])
        most = _CHUNK_ROWS if self.features.ndim == 2 else _CHUNK_IMAGES
        return self.split(BatchSize(min(max(_CHUNK_NUMBERS // width, 1), most)))

    def codes_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.targets is None else _dense(self.targets[rows])

    def inputs_of(self, rows: np.ndarray, device: torch.device | str) -> Tensor:
        dtype = np.float64 if self.dtype == torch.float64 else np.float32
        if self.keep_sparse and sparse.issparse(self.features):
            return _sparse_rows(self.features, rows, dtype).to(device)
        values = _dense(self.features[rows])
        if self.columns is not None:
            values = values[:, self.columns]
        return torch.from_numpy(np.ascontiguousarray(values, dtype)).to(device)

    def with_noise(self, inputs: Tensor) -> Tensor:
        values = inputs.values() if inputs.is_sparse else inputs
        # A row with few features has none to spare.
        n_features = int(values.count_nonzero()) / len(inputs)
        rate = _STUDENT_DROPOUT * min(n_features / _MANY_FEATURES, 1)
        values = _Dropout(rate)(values)
        return (
            _sparse(inputs.indices(), values, inputs.shape)
            if inputs.is_sparse
            else values
        )

    def known_shares(self) -> np.ndarray:
        chunks = self.split(BatchSize(_CHUNK_ROWS))
        n_unknown = sum((self.targets[rows] < 0).sum(0) for rows in chunks)
        return np.atleast_1d(1 - n_unknown / len(self.rows))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self.rows
        values = self.features[rows].astype(np.float64)
        if self.columns is not None:
            values = values[:, self.columns]
        values = (
            sparse.csr_array(values)
            if sparse.issparse(values)
            else values.reshape(len(rows), -1)
        )
        return values.mean(0), (values * values).mean(0)


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values


def _checked_numbers(X: Any, **options: Any) -> Any:
    # A finite sum clears a vectoriser's output in a fraction of `check_array`'s time.
    is_text = (
        sparse.issparse(X) and X.format == "csr" and X.dtype.kind == "f" and X.ndim == 2
    )
    if not (is_text and min(X.shape) and math.isfinite(X.data.sum())):
        X = check_array(X, accept_sparse="csr", **options)
    if X.dtype == object:
        # scikit-learn 1.7 lets the text columns of pandas 3 through.
        X = check_array(X, dtype=np.float64, **options)
    if sparse.issparse(X) and not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _sparse_rows(matrix: Any, rows: np.ndarray, dtype: type) -> Tensor:
    starts = matrix.indptr[rows]
    sizes = matrix.indptr[rows + 1] - starts
    places = np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
    indices = np.array(
        [np.repeat(np.arange(len(rows)), sizes), matrix.indices[places]], np.int64
    )
    values = matrix.data[places].astype(dtype, copy=False)
    return _sparse(
        torch.from_numpy(indices),
        torch.from_numpy(values),
        (len(rows), matrix.shape[1]),
    )


def _sparse(indices: Tensor, values: Tensor, shape: Any) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )


def warn_of_other_scale(labelled: Table, unlabelled: Table) -> None:
    """Catch unlabelled data that skipped a Pipeline's scaler."""
    mean, square = labelled.at_most(500).moments()
    other_mean, other_square = unlabelled.at_most(500).moments()
    variance = (square - mean**2).sum()
    other_variance = (other_square - other_mean**2).sum()
    shift = ((mean - other_mean) ** 2).sum()
    has_spread = min(len(labelled.rows), len(unlabelled.rows)) >= 10
    if has_spread and (
        shift > 2 * variance or not variance / 9 <= other_variance <= 9 * variance
    ):
        warnings.warn(
            "X_unlabeled is on another scale than X. A Pipeline does not transform it "
            "unless you enable metadata routing and pass transform_input=['X_unlabeled'].",
            stacklevel=2,
        )
