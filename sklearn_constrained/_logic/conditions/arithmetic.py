"""Sums and multiples of columns, and the rules that compare them."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NoReturn, TypeGuard

import numpy as np

from sklearn_constrained._core.rules.protocol import BuiltInRule, Scope
from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.tables.other_scale import scaling_of
from sklearn_constrained._logic.conditions.comparing import OPERATORS
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.conditions.linear import (
    BoundLinear,
    amounts,
    bind_linear,
)
from sklearn_constrained._utils.names import plain

_NOT_LINEAR = (
    "is not linear, so it cannot be guaranteed. Write it as a function of p, which is "
    "trained on."
)
# Begins the name of a term that is a ratio, which its two sides then follow.
_RATIO = "÷"


class Arithmetic:
    """Gives `Column` and its sums their operators."""

    # Or a NumPy number on the left would try to make an array of this.
    __array_ufunc__ = None

    def _as_sum(self) -> "Sum":
        raise NotImplementedError

    def __add__(self, other: object) -> "Sum":
        one = self._as_sum()
        two = as_sum(other)
        terms = one.terms | {k: one.terms.get(k, 0) + x for k, x in two.terms.items()}
        return Sum(terms, one.constant + two.constant)

    def __mul__(self, other: object) -> "Sum":
        one, two = sorted([self._as_sum(), as_sum(other)], key=lambda x: len(x.terms))
        if one.terms:
            raise ValueError(f"A product of two columns {_NOT_LINEAR}")
        factor = one.constant
        return Sum({k: factor * x for k, x in two.terms.items()}, factor * two.constant)

    def __truediv__(self, other: object) -> "Sum":
        if (divisor := as_sum(other)).terms:
            return Sum({(_RATIO, self._as_sum().frozen(), divisor.frozen()): 1.0})
        if not divisor.constant:
            raise ValueError("A rule divides by 0.")
        return self * (1 / divisor.constant)

    def __rtruediv__(self, other: object) -> "Sum":
        return as_sum(other) / self

    def __pow__(self, other: object) -> NoReturn:
        raise ValueError(f"A power {_NOT_LINEAR}")

    def __neg__(self) -> "Sum":
        return self * -1

    def __sub__(self, other: object) -> "Sum":
        return self + -as_sum(other)

    def __rsub__(self, other: object) -> "Sum":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


@dataclass(eq=False)
class Sum(Arithmetic):
    terms: dict[Hashable, float]
    constant: float = 0.0

    def _as_sum(self) -> "Sum":
        return self

    def frozen(self) -> tuple[Any, float]:
        return tuple(self.terms.items()), self.constant

    def __eq__(self, other: object) -> Any:
        return compared(self, "==", other)

    def __le__(self, other: object) -> "_LinearRule":
        return compared(self, "<=", other)

    def __ge__(self, other: object) -> "_LinearRule":
        return compared(self, ">=", other)

    def __lt__(self, other: object) -> "_LinearRule":
        return compared(self, "<", other)

    def __gt__(self, other: object) -> "_LinearRule":
        return compared(self, ">", other)

    def __ne__(self, other: object) -> Any:
        return compared(self, "!=", other)


def as_sum(value: object) -> Sum:
    if isinstance(value, Arithmetic):
        return value._as_sum()
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(
            f"Arithmetic takes columns and finite numbers, got {value!r:.60}."
        )
    return Sum({}, float(value))


def compared(left: object, operator: str, right: object) -> "_LinearRule":
    one = as_sum(left)
    other = as_sum(right)
    return _LinearRule(
        (one.terms, one.constant), operator, (other.terms, other.constant)
    )


# The factor of each name, and a constant.
_Side = tuple[dict[Hashable, float], float]


@dataclass(repr=False)
class _LinearRule(BuiltInRule):
    left: _Side
    operator: str
    right: _Side
    # For a rule on numbers: the operand of the input under which it applies.
    condition: Any = field(default=None, kw_only=True)

    def as_condition(self) -> "Calculated":
        return Calculated(
            Sum(*self.left).frozen(), self.operator, Sum(*self.right).frozen()
        )

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no truth value. State each comparison as a rule of its own."
        )

    def _shown(self, depth: int) -> str:
        return f"{_written(*self.left)} {self.operator} {_written(*self.right)}"

    def _bind(self, scope: Scope) -> BoundLinear:
        if scope.unit != "number":
            raise ValueError(
                f"{self!r} is arithmetic, which is a rule for a regressor. For labels "
                f"it can be "
                "a condition on the input, as in `debt > 0.4 * income -> not approve`."
            )
        if self.operator not in ("==", "<=", ">="):
            raise ValueError(
                f"Numbers can be held to ==, <= or >=, but not to {self.operator}, under "
                f"which no valid output is the nearest."
            )
        if any(map(_is_ratio, self.left[0] | self.right[0])):
            raise ValueError(f"A division by a column {_NOT_LINEAR}")
        excess = (Sum(*self.left) - Sum(*self.right)) * (
            -1 if self.operator == ">=" else 1
        )
        return bind_linear(
            self._title(),
            excess.terms,
            excess.constant,
            self.operator == "==",
            scope,
            self.condition,
        )


@dataclass(frozen=True)
class Calculated(Condition):
    """A comparison of two sums of columns. It fails where either has no value."""

    left: tuple[Any, float]
    operator: str
    right: tuple[Any, float]

    @property
    def columns(self) -> list[Hashable]:
        return _names_in(self.left) + _names_in(self.right)

    def evaluate(self, context: Context) -> np.ndarray:
        with np.errstate(all="ignore"):
            left = _value(self.left, context)
            right = _value(self.right, context)
        return OPERATORS[self.operator](left, right) & ~(
            np.isnan(left) | np.isnan(right)
        )

    def check(self, context: Context) -> None:
        context.passes(self)
        for name in self.columns:
            if marks := scaling_of(context.typed(name).values):
                raise ValueError(
                    f"The column {name!r} has {marks}, so it has been scaled. Give the "
                    f"rule the raw column."
                )

    def factor_of(
        self, is_wanted: Callable[[Hashable], bool], monotone_rule: str
    ) -> float:
        """Return how fast the left side gains on the right as a column grows."""
        excess = Sum(dict(self.left[0]), self.left[1]) - Sum(
            dict(self.right[0]), self.right[1]
        )
        for name, factor in excess.terms.items():
            if _is_ratio(name) and any(map(is_wanted, _names_in((((name, 1),), 0)))):
                above, below = (
                    Sum(dict(terms), constant) for terms, constant in name[1:]
                )
                linear = compared(
                    above * factor, self.operator, below * -excess.constant
                )
                form = f", as in `{linear!r}`"
                raise ValueError(
                    f"{monotone_rule} cannot be guaranteed beside a ratio, which turns "
                    f"where its "
                    f"divisor passes 0. Multiply it "
                    f"out{form if len(excess.terms) == 1 else ''}."
                )
        return sum(
            x
            for name, x in excess.terms.items()
            if not _is_ratio(name) and is_wanted(name)
        )


def _is_ratio(name: object) -> TypeGuard[tuple[Any, ...]]:
    return isinstance(name, tuple) and name[:1] == (_RATIO,)


def _names_in(side: tuple[Any, float]) -> list[Hashable]:
    return [
        x
        for name, _ in side[0]
        for x in (
            _names_in(name[1]) + _names_in(name[2]) if _is_ratio(name) else [name]
        )
    ]


def _value(side: tuple[Any, float], context: Context) -> Any:
    terms = (
        (
            _value(name[1], context) / _value(name[2], context)
            if _is_ratio(name)
            else amounts(name, context)
        )
        * factor
        for name, factor in side[0]
    )
    return sum(terms, np.float64(0)) + side[1]


def _written(terms: dict[Hashable, float], constant: float) -> str:
    parts = []
    for name, factor in terms.items():
        is_word = isinstance(name, str) and name.isidentifier()
        shown = (
            name
            if is_word
            else f"`{name}`"
            if isinstance(name, str)
            else f"Column({plain(name)!r})"
        )
        if _is_ratio(name):
            sides = (_written(dict(terms), constant) for terms, constant in name[1:])
            shown = " / ".join(f"({x})" if " " in x else x for x in sides)
        parts.append(
            (factor, shown if abs(factor) == 1 else f"{abs(factor):.12g} * {shown}")
        )
    if constant or not parts:
        parts.append((constant, f"{abs(constant):.12g}"))
    text = " ".join(f"{'-' if factor < 0 else '+'} {shown}" for factor, shown in parts)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"
