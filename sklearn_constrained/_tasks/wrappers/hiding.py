"""Keep the columns that only rules read from the estimator of another library."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from sklearn_constrained._data.columns import column_types
from sklearn_constrained._data.tables.inputs import (
    TableInputs,
    as_table,
    without_hidden,
)
from sklearn_constrained._utils.frames import column_names, is_frame


class Hiding(NamedTuple):
    """Gives the estimator its input. Without `inputs`, that is X itself."""

    inputs: TableInputs | None = None
    # Whether a hidden column stays in its place, and holds 0. Otherwise it is dropped.
    keeps_places: bool = False

    @classmethod
    def of(cls, X: object, hidden: list[int], frozen: object) -> "Hiding":
        """Hide some columns. A `frozen` estimator gets just those that it was fitted with."""
        if not hidden:
            return cls()
        table = as_table(X)
        names = column_names(table)
        width = table.shape[1]
        seen = getattr(frozen, "feature_names_in_", None)
        if names is not None and seen is not None:
            hidden = [i for i in hidden if names[i] not in seen]
        if not hidden or getattr(frozen, "n_features_in_", None) == width:
            return cls()
        inputs = TableInputs(
            names, hidden, width - len(hidden), types=column_types(table)
        )
        return cls(inputs, frozen is None)

    def __call__(self, X: object) -> object:
        inputs = self.inputs
        if inputs is None:
            return X
        X = as_table(X)
        _, present = inputs.columns_of(X, X, "X")
        hidden = inputs.hidden
        if self.keeps_places and present == hidden and hasattr(X, "isetitem"):
            # pandas can do it without a copy of the other columns.
            X = X.copy(deep=False)
            for position in hidden:
                X.isetitem(position, np.zeros(len(X), int))
            return X
        visible = without_hidden(X, present, "X")
        if not self.keeps_places:
            return visible
        names = [inputs.names[i] for i in hidden] if inputs.names else hidden
        places = np.r_[np.delete(np.arange(inputs.n_columns), hidden), hidden]
        return _safe_indexing(_with_zeros(visible, names), places.argsort(), axis=1)

    def in_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """Hide the columns in the validation data among the arguments of a `fit` too."""
        params = dict(params)
        for name, value in params.items() if self.inputs else ():
            if name.endswith(("X_val", "eval_X")):
                are_several = isinstance(value, tuple)
                params[name] = (
                    tuple(self(X) for X in value) if are_several else self(value)
                )
            elif name.endswith("eval_set") and isinstance(value, list):
                params[name] = [(self(X), y) for X, y in value]
            elif name.endswith("eval_set") and isinstance(value, tuple):
                params[name] = self(value[0]), value[1]
        return params


def _with_zeros(table: Any, names: Any) -> Any:
    """Append a column of zeros for each name."""
    if is_frame(table):
        frame = nw.from_native(table, eager_only=True)
        zeros = nw.new_series(
            "", np.zeros(len(frame), int), backend=frame.implementation
        )
        return frame.with_columns(zeros.alias(x) for x in names).to_native()
    shape = table.shape[0], len(names)
    if sparse.issparse(table):
        return type(table)(
            sparse.hstack([table, sparse.csr_array(shape, dtype=table.dtype)])
        )
    return np.hstack([table, np.zeros(shape, table.dtype)])
