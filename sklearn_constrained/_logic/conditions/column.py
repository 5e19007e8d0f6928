"""Conditions on the input: columns of X, or fields of the words."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from sklearn_constrained._core.rules.protocol import Parameters, abridge, as_list
from sklearn_constrained._logic.conditions.arithmetic import (
    Arithmetic,
    Sum,
    _LinearRule,
    compared,
)
from sklearn_constrained._logic.conditions.comparing import (
    MEMBERSHIP,
    OPERATORS,
    SEARCHES,
)
from sklearn_constrained._logic.conditions.condition import (
    ColumnsCompared,
    Compared,
    Condition,
    Missing,
)
from sklearn_constrained._logic.conditions.searching import Searched
from sklearn_constrained._utils.missing import is_missing
from sklearn_constrained._utils.names import plain


@dataclass(repr=False, eq=False)
class Column(Parameters, Arithmetic):
    """A column of X, or a field of the words. Compare it to get an operand of a rule.

    A comparison with a missing value is false, even ``!=``. So ``Column("age") < 18``
    does not hold for an unknown age, and ``Not(Column("age") >= 18)`` does. The other
    side may be a value or another column.

    For a regressor, sums and multiples of columns and outputs, compared by ``==``, ``<=`` or
    ``>=``, are rules by themselves.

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
    >>> Column("food") + Column("rent") <= 0.8 * Column("income")
    food + rent <= 0.8 * income
    """

    name: Hashable

    def __lt__(self, value: object) -> Any:
        return self._compared("<", value)

    def __le__(self, value: object) -> Any:
        return self._compared("<=", value)

    def __gt__(self, value: object) -> Any:
        return self._compared(">", value)

    def __ge__(self, value: object) -> Any:
        return self._compared(">=", value)

    def __eq__(self, value: object) -> Any:
        return self._compared("==", value)

    def __ne__(self, value: object) -> Any:
        return self._compared("!=", value)

    __hash__ = object.__hash__

    def _as_sum(self) -> Sum:
        return Sum({self.name: 1.0})

    def _compared(self, operator: str, value: object) -> Any:
        if isinstance(value, Sum):
            return compared(self, operator, value)
        return _Comparison(self.name, operator, value)

    def isna(self) -> "_Comparison":
        """Return an operand that holds where the column has no value."""
        return _Comparison(self.name, "is missing", None)

    def contains(self, text: str, *, case: bool = False) -> "_Comparison":
        """Return an operand that holds where the column has `text` anywhere in it.

        No sign in `text` has a special meaning. Case is ignored unless `case` is true.
        """
        return _Comparison(self.name, "contains", text, case)

    def matches(self, pattern: str, *, case: bool = False) -> "_Comparison":
        """Like :meth:`contains`, for a regular expression."""
        return _Comparison(self.name, "matches", pattern, case)

    def isin(self, values: Iterable[object]) -> "_Comparison":
        """Return an operand that holds where the column has one of the values."""
        return _Comparison(self.name, "in", as_list(values, self, "values"))


@dataclass(repr=False, eq=False)
class _Comparison(Parameters):
    column: Hashable
    operator: str
    value: Any
    case: bool = False
    # Set by rule text for a value without quotes, which may be meant as a column.
    _is_bare_word = False

    def __post_init__(self) -> None:
        self.value = plain(self.value)
        if self.operator in SEARCHES:
            self._check_search()
        elif self.operator not in (*OPERATORS, *MEMBERSHIP, "is missing"):
            raise ValueError(f"Unknown comparison {self.operator!r}.")
        if self.operator == "is missing" or isinstance(self.value, Column):
            return
        for value in self.value if self.operator in MEMBERSHIP else [self.value]:
            if isinstance(value, Parameters | list | set | dict) or is_missing(value):
                raise ValueError(
                    f"Compare Column({self.column!r}) with one plain value, not {value!r}."
                    + " For a missing value, use isna()." * is_missing(value)
                )

    def _check_search(self) -> None:
        if not isinstance(self.value, str) or not self.value:
            raise ValueError(f"`{self.operator}` needs some text, got {self.value!r}.")
        try:
            if self.operator == "matches":
                re.compile(self.value)
        except re.error as error:
            raise ValueError(
                f"{self.value!r:.60} is no regular expression: {error}."
            ) from None

    def as_linear(self) -> _LinearRule:
        """Read it as a rule on numbers, in which every word is a name."""
        left = Column(self.column)
        right = self.value
        if isinstance(right, str) and not isinstance(self.column, str):
            left = self.column  # type: ignore[assignment]
        if self.operator not in OPERATORS:
            raise ValueError(f"{self!r} is no rule on numbers.")
        return compared(
            left, self.operator, Column(right) if isinstance(right, str) else right
        )

    def condition(self) -> "Condition":
        if self.operator in SEARCHES:
            return Searched(self.column, self.operator, self.value, self.case)
        if self.operator == "is missing":
            return Missing(self.column)
        if isinstance(self.value, Column):
            return ColumnsCompared(self.column, self.operator, self.value.name)
        options = self.value if self.operator in MEMBERSHIP else [self.value]
        return Compared(
            self.column,
            self.operator,
            frozenset(map(plain, options)),
            self._is_bare_word,
        )

    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple):
            # Text states the pair (output, label) as `output == label`.
            return self.operator == "==" and other == (self.column, self.value)
        return isinstance(other, _Comparison) and comparable(self) == comparable(other)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no truth value. Join comparisons with AllOf or AnyOf, since "
            "`and`, `or` and `a < column < b` would drop one of them."
        )

    def _shown(self, depth: int) -> str:
        if self.operator in SEARCHES:
            case = ", case=True" if self.case else ""
            return f"Column({self.column!r}).{self.operator}({self.value!r}{case})"
        if self.operator == "in":
            return f"Column({self.column!r}).isin({abridge(self.value)})"
        if self.operator == "is missing":
            return f"Column({self.column!r}).isna()"
        return f"Column({self.column!r}) {self.operator} {abridge(self.value)}"


def comparable(operand: object) -> object:
    """Return what `==` may judge, since on a `Column` that states a comparison."""
    if isinstance(operand, _Comparison):
        return operand.column, operand.operator, comparable(operand.value), operand.case
    return (Column, operand.name) if isinstance(operand, Column) else operand
