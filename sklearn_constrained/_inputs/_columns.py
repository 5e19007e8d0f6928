"""The raw columns of X, as rules read them."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from .._utils import plain


class Columns(Collection[Hashable]):
    """Finds a column by its name, or by its position in the X of the fit.

    `absent` holds the positions of the columns that this X came without.
    """

    def __init__(self, X: Any, names: Any = None, absent: Collection[int] = ()) -> None:
        self.X, self.absent = X, sorted(absent)
        is_table = len(getattr(X, "shape", ())) == 2
        self.width = X.shape[1] + len(absent) if is_table else 0
        self._names = getattr(X, "columns", ()) if names is None else names
        self._read: dict[Hashable, np.ndarray] = {}

    @classmethod
    def of_raw(cls, X: Any) -> "Columns":
        """Take whatever a Pipeline may. A list of dicts has their keys as columns."""
        if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
            names = list(dict.fromkeys(name for row in X for name in row))
            return cls(
                np.array([[row.get(n) for n in names] for row in X], object), names
            )
        if isinstance(X, list | tuple):
            X = np.array(X, object)
        return cls(X.tocsr() if sparse.issparse(X) else X)

    def _position(self, name: object) -> int | None:
        names = list(self._names)
        if name in names:
            return names.index(name)
        if isinstance(name, Integral) and -self.width <= int(name) < self.width:
            return int(name) % self.width
        return None

    def __contains__(self, name: object) -> bool:
        return name in self._read or self._position(name) is not None

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names if len(self._names) else range(self.width))

    def __len__(self) -> int:
        return self.width

    def read(self, name: Hashable) -> np.ndarray:
        if name not in self._read:
            position: Any = self._position(name)
            if position in self.absent:
                raise ValueError(f"A rule reads the column {name!r}, which X lacks.")
            position -= sum(other < position for other in self.absent)
            values = _safe_indexing(self.X, [position], axis=1)
            values = np.asarray(
                values.toarray() if sparse.issparse(values) else values
            ).ravel()
            if values.dtype == object and all(
                isinstance(plain(v), int | float) for v in values
            ):
                values = np.array(values.tolist())
            self._read[name] = values
        return self._read[name]
