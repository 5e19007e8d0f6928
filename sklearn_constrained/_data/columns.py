"""The raw input as one typed table. Whatever reads a column, reads it here."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sklearn_constrained._data.typed_column import TypedColumn
from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.devices import has_float64
from sklearn_constrained._utils.frames import column_names, column_of, is_frame
from sklearn_constrained._utils.names import UnknownLabelError, plain, tidy, unknown
from sklearn_constrained._utils.types import Device

# The most truth values of conditions that a table remembers.
_MOST_FACTS = 2**26
# Word fields that hold running text, in which "US" and "us" are different words.
_RUNNING_TEXT = ("form", "lemma")


# The fields of the `ColumnType` of some columns, by name.
ColumnTypes = dict[Hashable, tuple[Any, ...]]


def column_types(X: Any) -> ColumnTypes:
    """Return the order or the time zone of each column of a frame that may have one."""
    if not is_frame(X):
        return {}
    types: ColumnTypes = {}
    for position, (name, kind) in enumerate(nw.from_native(X).schema.items()):
        if kind in (nw.Enum, nw.Categorical, nw.Datetime, nw.Object):
            settled = TypedColumn.of(column_of(X, position)).settled
            if settled != (None, None):
                types[plain(name)] = tuple(settled)
    return types


def name_of_series(X: object) -> Hashable:
    name = getattr(X, "name", None)
    return "text" if name is None or name == "" else name


class RowTest(Protocol):
    def evaluate(self, context: "Context") -> np.ndarray: ...


class Columns(Collection[Hashable]):
    """The columns of a table, or the fields of words. Each is typed when it is first read.

    `read` takes a position, and gives None for a column that this X came without.
    """

    def __init__(
        self,
        names: Sequence[Hashable],
        read: Callable[[int], object],
        *,
        are_fields: bool = False,
        lengths: Sequence[int] | None = None,
        types: ColumnTypes | None = None,
    ) -> None:
        self._types = types or {}
        # The lengths of the sentences, if the rows are their words, end to end.
        self.lengths = lengths
        self.names = names
        self._read = read
        self.are_fields = are_fields
        self._typed: dict[int, TypedColumn] = {}
        self._facts: dict[RowTest, np.ndarray] = {}
        self._n_facts = 0

    @classmethod
    def of_table(
        cls,
        X: Any,
        names: Sequence[Hashable] | None = None,
        types: ColumnTypes | None = None,
    ) -> "Columns":
        """Read any X that a Pipeline takes. `names` serve if X has none, and is as wide."""
        if sparse.issparse(X):
            X = X.tocsr() if X.ndim == 2 else X
        elif isinstance(X, Mapping):
            return cls(list(X), list(X.values()).__getitem__)
        is_list = isinstance(X, list | tuple)
        has_rows = is_list or (isinstance(X, np.ndarray) and X.ndim > 0)
        if has_rows and len(X) and isinstance(X[0], Mapping):
            keys = list(dict.fromkeys(key for row in X for key in row))
            return cls(keys, lambda i: object_array([row.get(keys[i]) for row in X]))
        if is_list:
            X = np.array(X, object)
        shape: Sequence[int] = getattr(X, "shape", ())
        if len(shape) == 1:
            if not names or len(names) != 1:
                names = [name_of_series(X)]
            return cls(names, lambda _: X)
        width = shape[1] if len(shape) == 2 else 0
        if names is None or len(names) != width:
            names = range(width)
        return cls(column_names(X) or names, partial(column_of, X), types=types)

    @classmethod
    def of_dict(cls, columns: Mapping[Hashable, object]) -> "Columns":
        return cls(list(columns), list(columns.values()).__getitem__, are_fields=True)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        named = () if isinstance(self.names, range) else self.names
        exact = {name: i for i, name in enumerate(named)}
        tidied = {tidy(name): i for i, name in enumerate(named)}
        # An exact name wins over one that only reads the same.
        return tidied | exact

    def position(self, name: object) -> int | None:
        """Find a column by its name, or else by its position."""
        positions = self._positions
        for spelling in (name, tidy(name)):
            if spelling in positions:
                return positions[spelling]
        if self.are_fields or not isinstance(name, Integral):
            return None
        number = int(name)
        # Among columns that are named by numbers, a number is a name.
        if number >= 0 and any(isinstance(x, Integral) for x in positions):
            return None
        width = len(self)
        return number % width if -width <= number < width else None

    def __contains__(self, name: object) -> bool:
        return self.position(name) is not None

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def holds_running_text(self, name: Hashable) -> bool:
        return self.are_fields and name in _RUNNING_TEXT

    def typed(self, name: Hashable) -> TypedColumn:
        position = self.position(name)
        if position is None:
            raise unknown("column or word field", name, self.names[:10_000])
        if position in self._typed:
            return self._typed[position]
        column = self._read(position)
        if column is None:
            error = UnknownLabelError(
                f"A rule reads the column {name!r}, which X lacks."
            )
            error.key = name
            raise error
        if not isinstance(column, TypedColumn):
            column = TypedColumn.of(column, self._types.get(self.names[position], ()))
        self._typed[position] = column
        return column

    def passes(self, test: RowTest, rows: Any) -> np.ndarray:
        """Mark which of `rows` pass a test. While there is room, test all rows only once."""
        facts = self._facts.get(test)
        if facts is None:
            if self._n_facts > _MOST_FACTS:
                return test.evaluate(Context(self, rows))
            facts = test.evaluate(Context(self))
            self._facts[test] = facts
            self._n_facts += facts.size
        return facts[rows]


class Context(Mapping[Hashable, Any]):
    """Some rows of the columns. A user's rule gets numbers as tensors on `device`."""

    def __init__(
        self, columns: Columns, rows: object = ..., device: Device = "cpu"
    ) -> None:
        self.columns = columns
        self._rows = rows
        self._device = device

    def typed(self, name: Hashable) -> TypedColumn:
        column = self.columns.typed(name)
        return column if self._rows is ... else column[self._rows]

    def of_rows(self, values: np.ndarray) -> np.ndarray:
        return values[self._rows]  # type: ignore[call-overload]

    def passes(self, test: RowTest) -> np.ndarray:
        return self.columns.passes(test, self._rows)

    def __getitem__(self, name: Hashable) -> Tensor | np.ndarray:
        column = self.typed(name)
        values = column.as_array().copy()
        if not column.holds_numbers:
            return values
        if values.dtype == np.float64 and not has_float64(self._device):
            values = values.astype(np.float32)
        return torch.from_numpy(values).to(self._device)

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)
