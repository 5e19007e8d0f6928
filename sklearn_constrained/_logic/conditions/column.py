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
class Column(Arithmetic, Parameters):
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

    __hash__ = object.__hash__

    def _as_sum(self) -> Sum:
        return Sum({self.name: 1.0})

    def _compared(self, operator: str, other: object) -> Parameters:
        if isinstance(other, Sum):
            return compared(self, operator, other)
        return _Comparison(self.name, operator, other)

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
    """A column or an output against a value, before its name is looked up."""

    column: Hashable
    operator: str
    value: Any
    case: bool = False
    # Set by rule text for a value without quotes, which may be meant as a column.
    _is_bare_word = False

    def __post_init__(self) -> None:
        self.value = plain(self.value)
        operator = self.operator
        if operator in SEARCHES:
            _check_search(operator, self.value)
        elif operator not in (*OPERATORS, *MEMBERSHIP, "is missing"):
            raise ValueError(f"Unknown comparison {operator!r}.")
        if operator == "is missing" or isinstance(self.value, Column):
            return
        for option in self._options():
            hint = " For a missing value, use isna()." if is_missing(option) else ""
            if hint or isinstance(option, Parameters | list | set | dict):
                raise ValueError(
                    f"Compare Column({self.column!r}) with one plain value, not "
                    f"{option!r}.{hint}"
                )

    def _options(self) -> list[object]:
        return self.value if self.operator in MEMBERSHIP else [self.value]

    def _parts(self) -> tuple[Hashable, str, Any]:
        return self.column, self.operator, self.value

    def as_linear(self) -> _LinearRule:
        """Read it as a rule on numbers, in which every word is a name."""
        name, operator, value = self._parts()
        if operator not in OPERATORS:
            raise ValueError(f"{self!r} is no rule on numbers.")
        if not isinstance(value, str):
            return compared(Column(name), operator, value)
        # Before a word, as in `0 <= rent`, a number is no position of a column.
        left = Column(name) if isinstance(name, str) else name
        return compared(left, operator, Column(value))

    def condition(self) -> Condition:
        """Read it as a test of the input."""
        name, operator, value = self._parts()
        if operator in SEARCHES:
            return Searched(name, operator, value, self.case)
        if operator == "is missing":
            return Missing(name)
        if isinstance(value, Column):
            return ColumnsCompared(name, operator, value.name)
        options = frozenset(map(plain, self._options()))
        return Compared(name, operator, options, self._is_bare_word)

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
        name, operator, value = self._parts()
        column = f"Column({name!r})"
        if operator in SEARCHES:
            case = ", case=True" if self.case else ""
            return f"{column}.{operator}({value!r}{case})"
        if operator == "in":
            return f"{column}.isin({abridge(value)})"
        if operator == "is missing":
            return f"{column}.isna()"
        return f"{column} {operator} {abridge(value)}"


def _check_search(operator: str, wanted: object) -> None:
    if not isinstance(wanted, str) or not wanted:
        raise ValueError(f"`{operator}` needs some text, got {wanted!r}.")
    try:
        if operator == "matches":
            re.compile(wanted)
    except re.error as error:
        raise ValueError(f"{wanted!r:.60} is no regular expression: {error}.") from None


def comparable(operand: object) -> object:
    """Return a key to test operands for equality, as `==` on a `Column` builds an operand."""
    if isinstance(operand, _Comparison):
        return operand.column, operand.operator, comparable(operand.value), operand.case
    return (Column, operand.name) if isinstance(operand, Column) else operand
