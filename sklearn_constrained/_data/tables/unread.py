"""Find the columns that a preprocessor or a model leaves out, by changing each in turn."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from sklearn_constrained._utils.arrays import dense
from sklearn_constrained._utils.frames import column_of, with_column

_ROWS = 100
MOST_COLUMNS = 1000


def unread_columns(X: Any, read: Callable[[Any], Any]) -> list[int]:
    """Return the positions of those whose values do not change what `read` makes of X."""
    n_rows, n_columns = X.shape
    rows, donors = np.random.default_rng(0).integers(n_rows, size=(2, _ROWS))
    some = _safe_indexing(X, rows)
    others = _safe_indexing(X, donors)
    if hasattr(some, "reset_index"):
        some = some.reset_index(drop=True)
        others = others.reset_index(drop=True)

    def outcome(table: object) -> np.ndarray:
        return np.asarray(dense(read(table)))

    before = outcome(some)

    def is_read(position: int) -> bool:
        after = outcome(with_column(some, position, column_of(others, position)))
        # NaN equals nothing.
        return bool(((after != before) & ((after == after) | (before == before))).any())

    return [i for i in range(n_columns) if i >= MOST_COLUMNS or not is_read(i)]
