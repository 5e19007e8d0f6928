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
from sklearn_constrained._utils.frames import cells, column_names, column_of, is_frame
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
    def read(cls, y: object, missing_label: Hashable) -> "RawTargets":
        names = column_names(y)
        if sparse.issparse(y):
            values = sparse.csr_array(y, copy=True)
            values.sum_duplicates()
            entries = values.data
            is_valid = np.isin(entries, (0, 1)) | is_mark(entries, missing_label)
            if not is_valid.all():
                raise ValueError("A sparse y must be multilabel, with entries 0 and 1.")
            return cls(values, None, None)
        values = _as_array(y)
        if values.shape[1:] == (1,):
            values = column_or_1d(values, warn=True)
            names = None
        if values.ndim not in (1, 2) or not values.size:
            raise ValueError(
                f"y must have one or two axes and not be empty, got {values.shape}."
            )
        missing = is_mark(values, missing_label)
        if values.dtype == object:
            unmarked = np.argwhere(find_missing(values) & ~missing)
            if len(unmarked):
                raise ValueError(
                    f"y[{unmarked[0, 0]}] holds NaN or another missing value. If it stands "
                    "for an unknown label, set missing_label=np.nan."
                )
        return cls(values, missing if missing.any() else None, names)

    def in_order(self, names: list[Hashable], *, is_named: bool) -> "RawTargets":
        """Put named columns in the order of `names`.

        Unless `is_named`, the model's names are no column names, so y may have others.
        """
        given = self.names
        if given is None or given == names:
            return self
        if set(given) != set(names):
            if is_named or any(
                isinstance(name, str) and name in names for name in given
            ):
                strangers = [name for name in given if name not in names]
                raise ValueError(
                    f"The columns of y differ from the model's: it has {abridged(names)}, "
                    f"and lacks {abridged(strangers)}."
                )
            return self
        place = {name: i for i, name in enumerate(given)}
        order = [place[name] for name in names]
        missing = None if self.missing is None else self.missing[:, order]
        return RawTargets(self.values[:, order], missing, names)

    def complete_rows(self) -> np.ndarray:
        """Mark the rows without an unknown entry."""
        values = self.values
        is_complete = np.ones(values.shape[0], bool)
        if sparse.issparse(values):
            is_unknown = ~np.isin(values.data, (0, 1))
            is_complete[values.tocoo().row[is_unknown]] = False
        elif self.missing is not None:
            is_complete[self.missing.nonzero()[0]] = False
        return is_complete

    def known(self, column: int | None = None) -> np.ndarray:
        """Return the known entries of one column, or of all, as a vector."""
        missing = self.missing
        where = ... if column is None else (slice(None), column)
        values = self.values[where]
        values = values.ravel() if missing is None else values[~missing[where]]
        # Mixed columns of a DataFrame, or masked entries, can hide the real type.
        is_hidden = values.dtype == object and (
            missing is not None or self.values.ndim == 2
        )
        if is_hidden and all(isinstance(v, Real | np.bool_) for v in values):
            values = np.array(values.tolist())
        return values


def one_column(y: object) -> object:
    """Flatten a column vector, so that scikit-learn's warning about it comes once."""
    is_column = getattr(y, "shape", ())[1:] == (1,) and not sparse.issparse(y)
    if not is_column:
        return y
    flat = column_or_1d(y, warn=True)
    # The column of a frame may have an order.
    return column_of(y, 0) if is_frame(y) else flat


def _as_array(y: object) -> np.ndarray:
    if nw.dependencies.is_into_series(y):
        column = TypedColumn.of(y)
        # NumPy would turn whole numbers beside a missing one into floats.
        if column.values.dtype.kind in "biu" and column.is_missing.any():
            return np.where(column.is_missing, np.array(None), column.values)
    try:
        values = np.asarray(y)
    except ValueError:
        raise ValueError(f"The rows of y differ in length. {_BINARIZER_HINT}") from None
    if not isinstance(y, list | tuple) or values.dtype.kind != "U":
        return values
    # NumPy would turn a mark such as -1 or NaN among strings into a string.
    objects = np.array(y, object)
    if not all(isinstance(cell, str) for cell in objects.flat):
        return objects
    if values.ndim == 2 and values.shape[1] > 1:
        shared = np.intersect1d(values[:, 0], values[:, 1]).tolist()
        if shared:
            raise ValueError(
                f"y has {shared[0]!r} in more than one position, so its rows may be lists of "
                f"labels. {_BINARIZER_HINT} For a class in each of several outputs, give an "
                "array or a DataFrame."
            )
    return values


def is_mark(values: np.ndarray, missing_label: Hashable) -> np.ndarray:
    """Tell which entries are the mark for an unknown label."""
    if missing_label is None:
        return np.zeros(values.shape, bool)
    kind = values.dtype.kind
    if is_missing(missing_label):
        # An array of strings has turned NaN into text.
        return values == "nan" if kind == "U" else find_missing(values)
    if kind == "O":
        present = np.where(find_missing(values), np.array(None), values)
        return (present == missing_label) | (present == str(missing_label))
    return values == (str(missing_label) if kind == "U" else missing_label)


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
