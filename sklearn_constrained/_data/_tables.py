"""The classifier's X: arrays, sparse matrices and data frames, sliced into batches."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array
from torch import Tensor

from ..constraints._labels import plain, unknown
from ._batches import Batch, BatchSize, Samples

# The most numbers that a chunk of predictions holds in one tensor, and its most rows.
_CHUNK_NUMBERS, _CHUNK_ROWS = 2**21, 4096
# Hidden layers over images can be far larger than the images.
_CHUNK_IMAGES = 128


def as_table(X: Any) -> Any:
    """Give X a shape, keeping the column types of a list of mixed rows."""
    if isinstance(X, Tensor):
        return X.detach().cpu().numpy()
    if hasattr(X, "shape"):
        return X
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
    side_data: dict[Hashable, np.ndarray]
    rows: np.ndarray
    dtype: torch.dtype = torch.float32
    keep_sparse: bool = False
    targets: Any = None
    weights: np.ndarray | None = None
    loss_weights: np.ndarray | None = None

    @classmethod
    def read(
        cls,
        X: Any,
        context: dict[Hashable, int],
        *,
        allow_nd: bool,
        name: str,
        estimator: Any,
    ) -> "Table":
        if sparse.issparse(X):
            X = X.tocsr()
        side_data = {key: _column(X, position) for key, position in context.items()}
        columns = None
        if context:
            columns = np.setdiff1d(np.arange(X.shape[1]), list(context.values()))
            if not (isinstance(X, np.ndarray) and X.dtype.kind in "biuf") or not len(
                columns
            ):
                X, columns = _safe_indexing(X, columns, axis=1), None
        features = check_array(
            X,
            accept_sparse="csr",
            allow_nd=allow_nd,
            input_name=name,
            estimator=estimator,
        )
        return cls(features, columns, side_data, np.arange(features.shape[0]))

    @property
    def n_features(self) -> int:
        return self.features.shape[1] if self.columns is None else len(self.columns)

    @property
    def context_names(self) -> list[Hashable]:  # type: ignore[override]
        return list(self.side_data)

    def context(self, name: Hashable, rows: np.ndarray) -> np.ndarray:
        return self.side_data[name][rows]

    def split(
        self, batch_size: BatchSize, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        rows = self.rows if rng is None else rng.permutation(self.rows)
        cuts = np.arange(batch_size.count, len(rows), batch_size.count)
        # Batch normalisation fails on a last batch of one row.
        if len(cuts) and batch_size.count > 2 and cuts[-1] == len(rows) - 1:
            cuts[-1] -= 1
        return np.split(rows, cuts)

    def split_for_prediction(self, width: int) -> list[np.ndarray]:
        if not (self.keep_sparse and sparse.issparse(self.features)):
            width += math.prod(self.features.shape[1:])
        most = _CHUNK_ROWS if self.features.ndim == 2 else _CHUNK_IMAGES
        return self.split(BatchSize(min(max(_CHUNK_NUMBERS // width, 1), most)))

    def take(self, rows: np.ndarray, device: torch.device | str) -> Batch:
        def floats(values: Any) -> Tensor | None:
            if values is None:
                return None
            return torch.from_numpy(_dense(values[rows])).to(device, self.dtype)

        if self.targets is None or self.targets.dtype == np.int8:
            targets = floats(self.targets)
        else:
            targets = torch.from_numpy(self.targets[rows]).to(device)
        inputs = self._inputs(rows).to(device, self.dtype)
        return Batch(
            self,
            rows,
            inputs,
            targets,
            None,
            floats(self.weights),
            floats(self.loss_weights),
        )

    def _inputs(self, rows: np.ndarray) -> Tensor:
        values = self.features[rows]
        if self.columns is not None:
            values = values[:, self.columns]
        values = values.astype(
            np.float64 if self.dtype == torch.float64 else np.float32, copy=False
        )
        if not (self.keep_sparse and sparse.issparse(values)):
            return torch.from_numpy(np.ascontiguousarray(_dense(values)))
        values.sum_duplicates()
        row_of = np.repeat(np.arange(len(rows)), np.diff(values.indptr))
        return torch.sparse_coo_tensor(
            torch.from_numpy(np.stack([row_of, values.indices])),
            torch.from_numpy(values.data),
            values.shape,
            is_coalesced=True,
            check_invariants=False,
        )

    def known_shares(self) -> np.ndarray:
        chunks = self.split(BatchSize(_CHUNK_ROWS))
        n_unknown = sum((self.targets[rows] < 0).sum(0) for rows in chunks)
        return np.atleast_1d(1 - n_unknown / len(self.rows))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Estimate the mean and the mean square of each feature."""
        rows = self.rows[:: math.ceil(len(self.rows) / 500)]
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


def _column(X: Any, position: int) -> np.ndarray:
    values = np.asarray(_dense(_safe_indexing(X, [position], axis=1))).ravel()
    if values.dtype == object and all(
        isinstance(plain(v), int | float) for v in values
    ):
        return np.array(values.tolist())
    return values


def warn_of_other_scale(labelled: Table, unlabelled: Table) -> None:
    """Catch unlabelled data that skipped a Pipeline's scaler."""
    mean, square = labelled.moments()
    other_mean, other_square = unlabelled.moments()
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
