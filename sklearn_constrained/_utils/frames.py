"""Data frames of any library, through narwhals."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.names import plain


def is_frame(data: object) -> bool:
    return not isinstance(data, np.ndarray) and nw.dependencies.is_into_dataframe(data)


def column_names(data: object) -> list[Hashable] | None:
    attribute = "column_names" if nw.dependencies.is_pyarrow_table(data) else "columns"
    names = getattr(data, attribute, None)
    return None if names is None else list(map(plain, names))


def column_of(table: Any, position: int) -> Any:
    """Return one column of a frame or a matrix, in its own type."""
    # narwhals would first check the names of all columns.
    if nw.dependencies.is_pandas_dataframe(table):
        return table.iloc[:, position]
    if sparse.issparse(table):
        return table[:, [position]].toarray()[:, 0]
    if is_frame(table):
        frame = nw.from_native(table, eager_only=True)
        return frame.get_column(frame.columns[position]).to_native()
    return table[:, position]


def as_matrix_if_uniform(table: Any) -> Any:
    """Unwrap a frame of one plain numeric type, whose columns are slow to read one by one."""
    if not is_frame(table):
        return table
    first, *others = set(getattr(table, "dtypes", ())) or [None]
    is_uniform = not others and isinstance(first, np.dtype) and first.kind in "iuf"
    return table.to_numpy() if is_uniform else table


def with_column(table: Any, position: int, values: Any) -> Any:
    """Return a copy of a frame or a matrix in which one column has other values."""
    if is_frame(table):
        frame = nw.from_native(table, eager_only=True)
        if isinstance(values, np.ndarray):
            series = nw.new_series("", values, backend=frame.implementation)
            series = series.fill_nan(None) if series.dtype.is_float() else series
        else:
            series = nw.from_native(values, series_only=True)
        return frame.with_columns(series.alias(frame.columns[position])).to_native()
    if sparse.issparse(table):
        parts = (
            table[:, :position],
            sparse.csr_array(values[:, None]),
            table[:, position + 1 :],
        )
        return type(table)(sparse.hstack(parts, "csr"))
    table = table.astype(np.result_type(table, values))
    table[:, position] = values
    return table


def stacked_rows(first: Any, second: Any) -> Any:
    """Put one frame, series or matrix below another."""
    parts = [first, second]
    if any(map(sparse.issparse, parts)):
        return sparse.vstack(parts, "csr")
    if not all(map(is_frame, parts)):
        return np.concatenate(parts)
    top, bottom = map(nw.from_native, parts)
    both = nw.concat([top, bottom])
    # pandas drops the type where the categories differ, and codes would become amounts.
    categorical = [
        both.get_column(name).cast(dtype)
        for name, dtype in top.schema.items()
        if dtype in (nw.Categorical, nw.Enum)
    ]
    return both.with_columns(categorical).to_native()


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
    columns = nw.from_native(table, eager_only=True).iter_columns()
    return np.column_stack([object_array(column.to_list()) for column in columns])
