"""Sums and multiples of columns, and the rules that compare them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn

from .._utils import plain
from ._linear import BoundLinear, bind_linear
from ._protocol import BuiltInRule, Scope

_NOT_LINEAR = (
    "is not linear, so it cannot be guaranteed. Write it as a function of p, which is "
    "trained on."
)


class Arithmetic:
    """Gives `Column` and its sums their operators."""

    # Or a NumPy number on the left would try to make an array of this.
    __array_ufunc__ = None

    def _as_sum(self) -> "Sum":
        raise NotImplementedError

    def __add__(self, other: object) -> "Sum":
        one, two = self._as_sum(), as_sum(other)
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
            raise ValueError(f"A division by a column {_NOT_LINEAR}")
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

    __radd__, __rmul__ = __add__, __mul__


@dataclass(eq=False)
class Sum(Arithmetic):
    terms: dict[Hashable, float]
    constant: float = 0.0

    def _as_sum(self) -> "Sum":
        return self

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
    one, other = as_sum(left), as_sum(right)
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

    def __post_init__(self) -> None:
        if self.operator not in ("==", "<=", ">="):
            raise ValueError(
                f"Numbers can be held to ==, <= or >=, but not to {self.operator}, under "
                f"which no valid output is the nearest."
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
                f"{self!r} is arithmetic, which rules on labels cannot hold. It is a rule for "
                f"a regressor."
            )
        excess = (Sum(*self.left) - Sum(*self.right)) * (
            -1 if self.operator == ">=" else 1
        )
        return bind_linear(
            self._title(), excess.terms, excess.constant, self.operator == "==", scope
        )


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
        parts.append(
            (factor, shown if abs(factor) == 1 else f"{abs(factor):.12g} * {shown}")
        )
    if constant or not parts:
        parts.append((constant, f"{abs(constant):.12g}"))
    text = " ".join(f"{'-' if factor < 0 else '+'} {shown}" for factor, shown in parts)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"
