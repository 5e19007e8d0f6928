"""The classifier's y as it came, and which of its entries are unknown."""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d

from sklearn_constrained._data.typed_column import TypedColumn
from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.frames import cells, column_names, is_frame
from sklearn_constrained._utils.missing import find_missing, is_missing
from sklearn_constrained._utils.names import abridged
from sklearn_constrained._utils.types import Codes

COLLECTIONS = set | frozenset | list | tuple | np.ndarray
_BINARIZER_HINT = "For lists of labels, make 0/1 columns with MultiLabelBinarizer."


@dataclass
class RawTargets:
    """y as one column, a table or a sparse table, and which entries are unknown."""

    values: Any
    # None if all are known, and for a sparse table, whose marks stay in `values`.
    missing: np.ndarray | None
    names: list[Hashable] | None

    @classmethod
    def read(cls, y: Any, missing_label: Hashable) -> "RawTargets":
        names = column_names(y)
        if sparse.issparse(y):
            values = sparse.csr_array(y, copy=True)
            values.sum_duplicates()
            if not (
                np.isin(values.data, (0, 1)) | is_mark(values.data, missing_label)
            ).all():
                raise ValueError("A sparse y must be multilabel, with entries 0 and 1.")
            return cls(values, None, None)
        values = _as_array(y)
        if values.ndim == 2 and values.shape[1] == 1:
            values = column_or_1d(values, warn=True)
            names = None
        if values.ndim not in (1, 2) or not values.size:
            raise ValueError(
                f"y must have one or two axes and not be empty, got {values.shape}."
            )
        missing = is_mark(values, missing_label)
        if (
            values.dtype == object
            and (unmarked := find_missing(values) & ~missing).any()
        ):
            row = np.argwhere(unmarked)[0, 0]
            raise ValueError(
                f"y[{row}] holds NaN or another missing value. If it stands for an unknown "
                "label, set missing_label=np.nan."
            )
        return cls(values, missing if missing.any() else None, names)

    def in_order(self, names: list[Hashable], *, is_named: bool) -> "RawTargets":
        """Match named columns to `names`. If those are no column names, others may differ."""
        if self.names is None or self.names == names:
            return self
        if set(self.names) != set(names):
            if is_named or any(isinstance(n, str) and n in names for n in self.names):
                strangers = [name for name in self.names if name not in names]
                raise ValueError(
                    f"The columns of y differ from the model's: it has {abridged(names)}, "
                    f"and lacks {abridged(strangers)}."
                )
            return self
        place = {name: i for i, name in enumerate(self.names)}
        order = [place[name] for name in names]
        missing = None if self.missing is None else self.missing[:, order]
        return RawTargets(self.values[:, order], missing, names)

    def complete_rows(self) -> np.ndarray:
        if sparse.issparse(self.values):
            is_complete = np.ones(self.values.shape[0], bool)
            is_complete[self.values.tocoo().row[~np.isin(self.values.data, (0, 1))]] = (
                False
            )
            return is_complete
        if self.missing is None:
            return np.ones(len(self.values), bool)
        return self.missing.reshape(len(self.values), -1).sum(1) == 0

    def known(self, column: int | None = None) -> np.ndarray:
        where = ... if column is None else (slice(None), column)
        values = self.values[where]
        values = (
            values.ravel() if self.missing is None else values[~self.missing[where]]
        )
        # Mixed columns of a DataFrame, or masked entries, can hide the real type.
        is_hidden = values.dtype == object and (
            self.missing is not None or self.values.ndim == 2
        )
        if is_hidden and all(isinstance(v, Real | np.bool_) for v in values):
            values = np.array(values.tolist())
        return values


def one_column(y: Any) -> object:
    """Flatten a column vector, so that scikit-learn's warning about it comes once."""
    is_column = getattr(y, "shape", ())[1:] == (1,) and not sparse.issparse(y)
    return column_or_1d(y, warn=True) if is_column else y


def _as_array(y: Any) -> np.ndarray:
    if nw.dependencies.is_into_series(y):
        column = TypedColumn.of(y)
        # NumPy would turn whole numbers beside a missing one into floats.
        if column.values.dtype.kind in "biu" and column.is_missing.any():
            return np.where(column.is_missing, np.array(None), column.values)
    is_sequence = isinstance(y, list | tuple)
    try:
        values = np.asarray(y)
    except ValueError:
        raise ValueError(f"The rows of y differ in length. {_BINARIZER_HINT}") from None
    if is_sequence and values.dtype.kind == "U":
        # NumPy would turn a mark such as -1 or NaN among strings into a string.
        objects = np.array(y, object)
        if not all(isinstance(cell, str) for cell in objects.flat):
            return objects
    is_table_of_text = (
        values.ndim == 2 and values.dtype.kind == "U" and values.shape[1] > 1
    )
    if is_sequence and is_table_of_text:
        shared = sorted(set(values[:, 0].tolist()) & set(values[:, 1].tolist()))
        if shared:
            raise ValueError(
                f"y has {shared[0]!r} in more than one position, so its rows may be lists of "
                f"labels. {_BINARIZER_HINT} For a class in each of several outputs, give an "
                "array or a DataFrame."
            )
    return values


def is_mark(values: np.ndarray, missing_label: Hashable) -> np.ndarray:
    if missing_label is None:
        return np.zeros(values.shape, bool)
    if is_missing(missing_label):
        # An array of strings has turned NaN into text.
        return values == "nan" if values.dtype.kind == "U" else find_missing(values)
    if values.dtype == object:
        present = np.where(find_missing(values), np.array(None), values)
        return (present == missing_label) | (present == str(missing_label))
    if values.dtype.kind == "U":
        return values == str(missing_label)
    return values == missing_label


def unknown_counts(codes: Codes) -> np.ndarray:
    """Count the unknown entries of each row."""
    is_unknown = codes < 0
    return is_unknown.sum(1) if codes.ndim == 2 else is_unknown.astype(int)


def known_items(y: Any, missing_label: Hashable) -> tuple[list[Any], np.ndarray]:
    """List the rows of a y of paths or sets, and tell which are no mark for a missing label."""
    rows = cells(y) if is_frame(y) else y
    items = np.asarray(rows, object).tolist() if hasattr(rows, "shape") else list(rows)

    def is_unknown(item: object) -> bool:
        if isinstance(item, COLLECTIONS):
            return len(item) > 0 and all(map(is_unknown, item))
        return bool(is_mark(object_array([item]), missing_label)[0])

    if missing_label is None:
        return items, np.ones(len(items), bool)
    return items, ~np.array(list(map(is_unknown, items)), bool)
