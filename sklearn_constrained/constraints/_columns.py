"""Conditions on the input: columns of X, or fields of the words."""

import operator
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from .._utils import find_missing, is_missing, plain
from ._protocol import Parameters, abridge, as_list

# How many values of a column are searched for another spelling.
_SPELLINGS_READ = 100_000
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "in": lambda values, options: np.fromiter(
        map(options.__contains__, values.tolist()), bool, len(values)
    ),
}


@dataclass(repr=False, eq=False)
class Column(Parameters):
    """A column of X, or a field of the words. Compare it to get an operand of a rule.

    A comparison with a missing value is false, even ``!=``. So ``Column("age") < 18``
    does not hold for an unknown age, and ``Not(Column("age") >= 18)`` does.

    Parameters
    ----------
    name : str or int
        The column's name or position. If the model has an output of that name, the
        comparison is about its class.

    Examples
    --------
    >>> from sklearn_constrained.constraints import Implies, Not
    >>> print(Implies(Column("age") < 18, Not("approved")))
    age < 18 -> not approved
    """

    name: Hashable

    def __lt__(self, value: Any) -> "_Comparison":
        return _Comparison(self.name, "<", value)

    def __le__(self, value: Any) -> "_Comparison":
        return _Comparison(self.name, "<=", value)

    def __gt__(self, value: Any) -> "_Comparison":
        return _Comparison(self.name, ">", value)

    def __ge__(self, value: Any) -> "_Comparison":
        return _Comparison(self.name, ">=", value)

    def __eq__(self, value: Any) -> Any:
        if isinstance(value, Column):
            return self.name == value.name
        return _Comparison(self.name, "==", value)

    def __ne__(self, value: Any) -> Any:
        if isinstance(value, Column):
            return self.name != value.name
        return _Comparison(self.name, "!=", value)

    def __hash__(self) -> int:
        return hash(self.name)

    def isin(self, values: Iterable[Any]) -> "_Comparison":
        """Return an operand that holds where the column has one of the values."""
        return _Comparison(self.name, "in", as_list(values, self, "values"))


@dataclass(repr=False, eq=False)
class _Comparison(Parameters):
    column: Hashable
    operator: str
    value: Any

    def __post_init__(self) -> None:
        self.value = plain(self.value)
        if self.operator not in OPERATORS:
            raise ValueError(f"Unknown comparison {self.operator!r}.")
        for value in self.value if self.operator == "in" else [self.value]:
            if isinstance(value, Parameters | list | set | dict) or is_missing(value):
                raise ValueError(
                    f"Compare Column({self.column!r}) with one plain value, not {value!r}."
                )

    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple):
            # Text states the pair (output, label) as `output == label`.
            return self.operator == "==" and other == (self.column, self.value)
        return isinstance(other, _Comparison) and vars(self) == vars(other)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no truth value. Join comparisons with AllOf or AnyOf, since "
            "`and`, `or` and `a < column < b` would drop one of them."
        )

    def __repr__(self) -> str:
        if self.operator == "in":
            return f"Column({self.column!r}).isin({abridge(self.value)})"
        return f"Column({self.column!r}) {self.operator} {self.value!r}"


class Condition(ABC):
    """A fact about the input of each sample, or of each word."""

    @abstractmethod
    def holds(self, context: Mapping[Hashable, Any]) -> np.ndarray: ...


def read_column(context: Mapping[Hashable, Any], name: Hashable) -> np.ndarray:
    values = context[name]
    return np.asarray(values.cpu() if isinstance(values, Tensor) else values)


@dataclass(frozen=True)
class Compared(Condition):
    column: Hashable
    operator: str
    value: Any

    @classmethod
    def of(cls, comparison: _Comparison) -> "Compared":
        column, kind, value = vars(comparison).values()
        return cls(column, kind, frozenset(value) if kind == "in" else value)

    @property
    def _options(self) -> Iterable[Any]:
        return self.value if self.operator == "in" else [self.value]

    def holds(self, context: Mapping[Hashable, Any]) -> np.ndarray:
        values = read_column(context, self.column)
        is_present = ~find_missing(values)
        result, present = np.zeros(values.shape, bool), values[is_present]
        # Text never equals a number, which would switch the rule off without a word.
        if len(present) and values.dtype.kind not in "Mm":
            kinds = (
                set(map(type, present))
                if values.dtype == object
                else {type(present[0])}
            )
            is_text = {issubclass(kind, str) for kind in kinds}
            if not is_text & {isinstance(option, str) for option in self._options}:
                raise self._mismatch(present[0])
        try:
            result[is_present] = OPERATORS[self.operator](present, self.value)
        except TypeError:
            raise self._mismatch(present[0]) from None
        return result

    def warn_of_misspelling(self, context: Mapping[Hashable, Any]) -> None:
        """A text that the column spells otherwise would switch the rule off."""
        if not (texts := {x for x in self._options if isinstance(x, str)}):
            return
        values = read_column(context, self.column).ravel()[:_SPELLINGS_READ].tolist()
        present = {x for x in values if isinstance(x, str)}
        spelled = {x.strip().casefold(): x for x in present - texts}
        for text in sorted(texts - present):
            if other := spelled.get(text.strip().casefold()):
                warnings.warn(
                    f"A rule compares the column {self.column!r} with {text!r}, but the "
                    f"column has {other!r}, which is not equal to it.",
                    stacklevel=2,
                )

    def _mismatch(self, example: Any) -> ValueError:
        return ValueError(
            f"The column {self.column!r} holds values such as {plain(example)!r}, which "
            f"cannot be compared with {self.value!r:.60}."
        )


@dataclass(frozen=True)
class Flag(Condition):
    """A field that holds booleans."""

    column: Hashable

    def holds(self, context: Mapping[Hashable, Any]) -> np.ndarray:
        values = read_column(context, self.column)
        if values.dtype.kind not in "biuf":
            raise ValueError(
                f"SpanBoundaries needs booleans or 0 and 1 in the field {self.column!r}, "
                f"but it holds {max(values.flat, key=lambda x: isinstance(x, str | None))!r}."
            )
        return values != 0
