"""Data frames of any library, through narwhals."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from ._arrays import object_array
from ._names import plain


def is_frame(data: object) -> bool:
    return nw.dependencies.is_into_dataframe(data)


def column_names(data: object) -> list[Hashable] | None:
    if nw.dependencies.is_pyarrow_table(data):
        return data.column_names
    return list(map(plain, data.columns)) if hasattr(data, "columns") else None


def column_of(table: Any, position: int) -> Any:
    """Return one column of a frame or a matrix, in its own type."""
    if sparse.issparse(table):
        return table[:, [position]].toarray()[:, 0]
    if hasattr(table, "iloc"):
        return table.iloc[:, position]
    if is_frame(table):
        return nw.from_native(table, eager_only=True)[:, position].to_native()
    return table[:, position]


def by_names(value: Any) -> Any:
    """Turn a pandas Series or DataFrame with labels in its index into a dict of its rows."""
    if not hasattr(value, "iloc"):
        return value
    if value.ndim == 1:
        return value.to_dict()
    is_numbered = all(list(axis) == list(range(len(axis))) for axis in value.axes)
    return value.to_numpy() if is_numbered else value.to_dict("index")


def cells(table: Any) -> np.ndarray:
    """Return a frame as objects, so that a blank does not turn whole numbers to floats."""
    columns = [
        nw.from_native(column_of(table, i), series_only=True).to_list()
        for i in range(table.shape[1])
    ]
    return np.column_stack(list(map(object_array, columns)))
