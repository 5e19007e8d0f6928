"""Find the rows that are copies of others, as oversampling makes them."""

from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._data.columns import Columns

# Rows also repeat by chance, and then new rows repeat them too. That is assumed if there are
# few distinct ones, if equal rows often differ in y, or if no class has many.
_FEWEST_DISTINCT = 50
_MOST_CONFLICTS = 0.05
_FEWEST_COPIES = 0.2


def originals(X: Any, codes: Any) -> np.ndarray:
    """Return for each row the first that it is a copy of, or else the row itself."""
    n_rows = codes.shape[0]
    own = np.arange(n_rows)
    first = _first_equal(_numbered(X, n_rows))
    is_copy = first != own
    if not is_copy.any() or n_rows - is_copy.sum() < _FEWEST_DISTINCT:
        return own
    target = _first_equal(_numbered(codes, n_rows))
    repeats = np.isin(first, first[is_copy])
    conflicts = np.isin(first, first[target != target[first]])
    if (
        np.bincount(target, conflicts) > _MOST_CONFLICTS * np.bincount(target, repeats)
    ).any():
        return own
    sizes = np.bincount(target)
    by_class = np.bincount(target, is_copy)[sizes >= 20] / sizes[sizes >= 20]
    return first if max([is_copy.mean(), *by_class]) >= _FEWEST_COPIES else own


def apart(
    train: np.ndarray, test: np.ndarray, original: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Test only originals, and train on no copy of those."""
    test = test[original[test] == test]
    return train[~np.isin(original[train], test)], test


def _first_equal(numbers: np.ndarray) -> np.ndarray:
    _, first, alike = np.unique(numbers, return_index=True, return_inverse=True)
    return first[alike]


def _numbered(X: Any, n_rows: int) -> np.ndarray:
    """Give equal rows one number."""
    if sparse.issparse(X):
        # Random sums tell rows apart.
        return X @ np.random.default_rng(0).random(X.shape[1])
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        if X.ndim == 1:
            return X
        rows = np.ascontiguousarray(X).reshape(n_rows, -1)
        return np.fromiter((hash(x.tobytes()) for x in rows), np.int64)
    columns = Columns.of_table(X)
    numbers = np.zeros(n_rows, int) if len(columns) else np.arange(n_rows)
    for name in columns:
        if numbers.any() and (numbers == np.arange(n_rows)).all():
            break
        try:
            column = columns.typed(name)
            values, positions = column.distinct
        # Such a column holds lists, or is not flat, and may tell any two rows apart.
        except (TypeError, ValueError):
            return np.arange(n_rows)
        # Copies may have got identifiers of their own.
        if (
            len(values) == n_rows
            and column.values.dtype.kind in "iuO"
            and len(columns) > 1
        ):
            continue
        if positions.ndim > 1:
            positions = _first_equal(_numbered(positions, n_rows))
        numbers = _first_equal(numbers * (n_rows + 1) + positions + 1)
    return numbers
