"""Sums and multiples of columns, and the rules that compare them."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NoReturn, TypeGuard

import numpy as np

from sklearn_constrained._core.rules.protocol import BuiltInRule, Parameters, Scope
from sklearn_constrained._data.columns import Context
from sklearn_constrained._logic.conditions.comparing import OPERATORS
from sklearn_constrained._logic.conditions.condition import Condition, refuse_scaled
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

# A side of a comparison: the factor of each name, and a constant.
_Side = tuple[dict[Hashable, float], float]
# The same with pairs in place of the dict, so that it can be hashed.
_FrozenSide = tuple[tuple[tuple[Hashable, float], ...], float]


class Arithmetic:
    """Gives `Column` and its sums their operators."""

    # Or a NumPy number on the left would try to make an array of this.
    __array_ufunc__ = None

    def _as_sum(self) -> "Sum":
        raise NotImplementedError

    def _compared(self, operator: str, other: object) -> Parameters:
        return compared(self, operator, other)

    def __lt__(self, other: object) -> Any:
        return self._compared("<", other)

    def __le__(self, other: object) -> Any:
        return self._compared("<=", other)

    def __gt__(self, other: object) -> Any:
        return self._compared(">", other)

    def __ge__(self, other: object) -> Any:
        return self._compared(">=", other)

    def __eq__(self, other: object) -> Any:
        return self._compared("==", other)

    def __ne__(self, other: object) -> Any:
        return self._compared("!=", other)

    def __add__(self, other: object) -> "Sum":
        terms, constant = _side(self)
        other_terms, other_constant = _side(other)
        added = {name: terms.get(name, 0) + x for name, x in other_terms.items()}
        return Sum(terms | added, constant + other_constant)

    def __mul__(self, other: object) -> "Sum":
        terms, constant = _side(self)
        other_terms, factor = _side(other)
        if terms and other_terms:
            raise ValueError(f"A product of two columns {_NOT_LINEAR}")
        if other_terms:
            terms = other_terms
            constant, factor = factor, constant
        return Sum({name: factor * x for name, x in terms.items()}, factor * constant)

    def __truediv__(self, other: object) -> "Sum":
        divisor = _side(other)
        terms, constant = divisor
        if terms:
            return Sum({(_RATIO, _frozen(_side(self)), _frozen(divisor)): 1.0})
        if not constant:
            raise ValueError("A rule divides by 0.")
        return self * (1 / constant)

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
    """Multiples of columns and outputs, plus a constant."""

    terms: dict[Hashable, float]
    constant: float = 0.0

    def _as_sum(self) -> "Sum":
        return self


def as_sum(value: object) -> Sum:
    if isinstance(value, Arithmetic):
        return value._as_sum()
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(
            f"Arithmetic takes columns and finite numbers, got {value!r:.60}."
        )
    return Sum({}, float(value))


def _side(value: object) -> _Side:
    total = as_sum(value)
    return total.terms, total.constant


def _frozen(side: _Side) -> _FrozenSide:
    terms, constant = side
    return tuple(terms.items()), constant


def _sum_of(side: _Side | _FrozenSide) -> Sum:
    terms, constant = side
    return Sum(dict(terms), constant)


def compared(left: object, operator: str, right: object) -> "_LinearRule":
    return _LinearRule(_side(left), operator, _side(right))


@dataclass(repr=False)
class _LinearRule(BuiltInRule):
    """A comparison of two sums: a rule on numbers, or an operand of a logic rule."""

    left: _Side
    operator: str
    right: _Side
    # For a rule on numbers: the operand of the input under which it applies.
    condition: Any = field(default=None, kw_only=True)

    def as_condition(self) -> "Calculated":
        return Calculated(_frozen(self.left), self.operator, _frozen(self.right))

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no truth value. State each comparison as a rule of its own."
        )

    def _shown(self, depth: int) -> str:
        return f"{_written(self.left)} {self.operator} {_written(self.right)}"

    def _bind(self, scope: Scope) -> BoundLinear:
        operator = self.operator
        if scope.unit != "number":
            raise ValueError(
                f"{self!r} is arithmetic, which is a rule for a regressor. For labels it can "
                "be a condition on the input, as in `debt > 0.4 * income -> not approve`."
            )
        if operator not in ("==", "<=", ">="):
            raise ValueError(
                f"Numbers can be held to ==, <= or >=, but not to {operator}, under "
                "which no valid output is the nearest."
            )
        excess = _sum_of(self.left) - _sum_of(self.right)
        if any(map(_is_ratio, excess.terms)):
            raise ValueError(f"A division by a column {_NOT_LINEAR}")
        terms, constant = _side(-excess if operator == ">=" else excess)
        return bind_linear(
            self._title(), terms, constant, operator == "==", scope, self.condition
        )


@dataclass(frozen=True)
class Calculated(Condition):
    """A comparison of two sums of columns. It fails where either has no value."""

    left: _FrozenSide
    operator: str
    right: _FrozenSide

    @property
    def columns(self) -> list[Hashable]:
        return _columns_in(self.left, self.right)

    def evaluate(self, context: Context) -> np.ndarray:
        with np.errstate(all="ignore"):
            left = _value(self.left, context)
            right = _value(self.right, context)
        is_missing = np.isnan(left) | np.isnan(right)
        return OPERATORS[self.operator](left, right) & ~is_missing

    def check(self, context: Context) -> None:
        context.passes(self)
        refuse_scaled(self.columns, context, ". Give the rule the raw column.")

    def factor_of(self, is_wanted: Callable[[Hashable], bool], rule_name: str) -> float:
        """Return how fast the left side gains on the right as a column grows.

        If that varies, raise in the name of the rule that needs to know.
        """
        terms, constant = _side(_sum_of(self.left) - _sum_of(self.right))
        total: float = 0
        for name, factor in terms.items():
            if not _is_ratio(name):
                total += factor if is_wanted(name) else 0
                continue
            _, above, below = name
            if any(map(is_wanted, _columns_in(above, below))):
                linear = compared(
                    _sum_of(above) * factor, self.operator, _sum_of(below) * -constant
                )
                example = f", as in `{linear!r}`" if len(terms) == 1 else ""
                raise ValueError(
                    f"{rule_name} cannot be guaranteed beside a ratio, which turns where "
                    f"its divisor passes 0. Multiply it out{example}."
                )
        return total


def _is_ratio(name: object) -> TypeGuard[tuple[str, _FrozenSide, _FrozenSide]]:
    return isinstance(name, tuple) and name[:1] == (_RATIO,)


def _columns_in(*sides: _FrozenSide) -> list[Hashable]:
    columns: list[Hashable] = []
    for terms, _ in sides:
        for name, _ in terms:
            columns += _columns_in(*name[1:]) if _is_ratio(name) else [name]
    return columns


def _value(side: _FrozenSide, context: Context) -> np.ndarray | np.float64:
    terms, constant = side
    total: np.ndarray | np.float64 = np.float64(0)
    for name, factor in terms:
        if _is_ratio(name):
            _, above, below = name
            term = _value(above, context) / _value(below, context)
        else:
            term = amounts(name, context)
        total = total + term * factor
    return total + constant


def _written(side: _Side | _FrozenSide) -> str:
    terms, constant = side
    parts = []
    for name, factor in dict(terms).items():
        size = abs(factor)
        shown = _written_name(name)
        parts.append((factor, shown if size == 1 else f"{size:.12g} * {shown}"))
    if constant or not parts:
        parts.append((constant, f"{abs(constant):.12g}"))
    text = " ".join(f"{'-' if factor < 0 else '+'} {shown}" for factor, shown in parts)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def _written_name(name: Hashable) -> str:
    if _is_ratio(name):
        sides = map(_written, name[1:])
        return " / ".join(f"({x})" if " " in x else x for x in sides)
    if isinstance(name, str):
        return name if name.isidentifier() else f"`{name}`"
    return f"Column({plain(name)!r})"
