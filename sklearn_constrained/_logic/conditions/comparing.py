"""Compare a column as its type demands. What could be meant in two ways is refused."""

import datetime
import difflib
import operator
from collections.abc import Callable, Hashable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from sklearn_constrained._data.typed_column import (
    ISO_DATE,
    TypedColumn,
    as_category,
    as_text,
    on_clocks_of,
)
from sklearn_constrained._utils.arrays import object_array
from sklearn_constrained._utils.names import abridged, plain, tidy

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
MEMBERSHIP = ("in", "not in")
SEARCHES = ("contains", "matches")
ORDERINGS = ("<", "<=", ">", ">=")


def compare(
    name: Hashable, column: TypedColumn, relation: str, options: frozenset[Hashable]
) -> np.ndarray:
    """Mark the rows that stand in a relation to some values. A missing one never does."""
    if column.is_missing.all():
        return ~column.is_missing
    try:
        if relation in ORDERINGS:
            holds = _in_order(column, OPERATORS[relation], *options)
        else:
            holds = _among(column, options) != (relation in ("!=", "not in"))
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"The column {name!r} holds values such as {_example(column)!r}, which cannot "
            f"be compared with {abridged(sorted(map(repr, options)), 3)}: {error}."
        ) from None
    return holds & ~column.is_missing


def _example(column: TypedColumn) -> object:
    return plain(column.values[~column.is_missing][0])


def _in_order(
    column: TypedColumn, test: Callable[[Any, Any], Any], option: object
) -> np.ndarray:
    if column.order is not None:
        ranks = {as_category(x): i for i, x in enumerate(column.order)}
        if not set(map(as_category, [option, *column.distinct[0]])) <= set(ranks):
            raise ValueError(f"its categories are {abridged(column.order, 10)}")
        rank = ranks[as_category(option)]
        return column.where(lambda x: test(ranks[as_category(x)], rank))
    column = _without_text(column)
    return test(*_in_one_type(column, option))


def _without_text(column: TypedColumn) -> TypedColumn:
    """Read text as dates, which is the only order of text that can be relied on."""
    if column.values.dtype != object:
        return column
    values, positions = column.distinct
    if not any(isinstance(x, str) for x in values):
        return TypedColumn(object_array(values)[positions], column.is_missing)
    if not all(isinstance(x, str) and ISO_DATE.fullmatch(x.strip()) for x in values):
        raise ValueError(
            "text has no order but the alphabet's. Make it ordered categories, numbers or "
            "dates, or list the values with `in`"
        )
    moments = np.array([_moment(None, x) for x in values], "M8[us]")
    return TypedColumn(moments[positions], column.is_missing)


def _among(column: TypedColumn, options: frozenset[Hashable]) -> np.ndarray:
    if column.values.dtype == object:
        is_text = {isinstance(x, str) for x in column.distinct[0]}
        if not is_text & {isinstance(x, str) for x in options}:
            raise TypeError("only one of them is text")
        wanted = {*map(as_text, options), *options}
        return column.where(lambda x: x in wanted or as_text(x) in wanted)
    pairs = [_in_one_type(column, option) for option in options]
    if not column.holds_numbers:
        return np.any([values == option for values, option in pairs], 0)
    numbers = [number for _, number in pairs]
    if column.values.dtype.kind == "f":
        exact = 2 ** (np.finfo(column.values.dtype).nmant + 1)
        if any(isinstance(x, int) and abs(x) > exact for x in numbers):
            raise ValueError("floats cannot tell so large a number from its neighbours")
        # In float32, 0.1 is another number than in float64.
        return np.isin(column.values, np.array(numbers, column.values.dtype))
    return np.isin(column.values, [int(x) for x in numbers if x % 1 == 0])


def _in_one_type(column: TypedColumn, option: object) -> tuple[np.ndarray, Any]:
    values = column.values
    if values.dtype.kind == "M":
        moment = _moment(column.time_zone, option)
        # A day stands for all of its hours, and a month for all of its days.
        is_period = np.datetime_data(moment.dtype)[0] in "YMD"
        return values.astype(moment.dtype) if is_period else values, moment
    if values.dtype.kind == "m":
        if not isinstance(option, datetime.timedelta | np.timedelta64):
            raise TypeError(
                "a duration needs a unit. Give a timedelta, or make it a number"
            )
        return values, np.timedelta64(option)
    if column.holds_numbers and not isinstance(option, Real | Decimal):
        raise TypeError("it is no number")
    return values, float(option) if isinstance(option, Decimal) else option


def _moment(zone: datetime.tzinfo | None, option: object) -> np.datetime64:
    if isinstance(option, str) and (match := ISO_DATE.fullmatch(option.strip())):
        if not match[2]:
            return np.datetime64(match[0])
        option = datetime.datetime.fromisoformat(match[0])
    if not isinstance(option, datetime.date | np.datetime64):
        raise TypeError('write a date as "2020-12-31"')
    return np.datetime64(on_clocks_of(zone, option))


def refuse_other_spelling(
    name: Hashable, column: TypedColumn, options: frozenset[Hashable]
) -> None:
    """Raise for a value in another case: "de" may mean "DE", but "mW" is not "MW"."""
    if column.values.dtype != object:
        return
    wanted = set(map(as_text, options))
    by_spelling = {x.casefold(): x for x in wanted}
    for value in map(as_text, column.distinct[0]):
        if value not in wanted and (spelling := value.casefold()) in by_spelling:
            raise ValueError(
                f"A rule compares the column {name!r} with {by_spelling[spelling]!r}, but "
                f"the column has {value!r}. If both mean the same, use one spelling, or list "
                "both with `in`. If they differ, state the rule as a Predicate."
            )


def refuse_misspelling(
    name: Hashable, column: TypedColumn, options: frozenset[Hashable]
) -> None:
    """Raise for a value that the column's categories lack, or that is nearly one of its own."""
    if column.categories is None and column.values.dtype != object:
        return
    known = set(map(as_text, column.categories or column.distinct[0]))
    for option in sorted(set(map(as_text, options)) - known):
        near = difflib.get_close_matches(
            option, known, 1, 0 if column.categories else 0.75
        )
        if near:
            raise ValueError(
                f"A rule compares the column {name!r} with {option!r}, which it never holds. "
                f"Did you mean {near[0]!r}? If the value can occur later, give the column a "
                "categorical type that lists it."
            )


def compare_columns(
    names: tuple[Hashable, Hashable],
    left: TypedColumn,
    right: TypedColumn,
    relation: str,
) -> np.ndarray:
    is_present = ~(left.is_missing | right.is_missing)
    holds = np.zeros(is_present.shape, bool)
    if is_present.any():
        try:
            sides = _alike(left[is_present], right[is_present], relation in ORDERINGS)
            holds[is_present] = OPERATORS[relation](*sides)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The columns {names[0]!r} and {names[1]!r} cannot be compared: {error}."
            ) from None
    return holds


def _alike(
    left: TypedColumn, right: TypedColumn, needs_order: bool
) -> tuple[np.ndarray, np.ndarray]:
    if needs_order and (order := left.order or right.order):
        if (right.order or order) != order:
            raise ValueError("their categories differ")
        ranks = list(map(as_category, order))
        left_ranks, right_ranks = (
            _mapped(x, lambda v: ranks.index(as_category(v))) for x in (left, right)
        )
        return left_ranks, right_ranks
    kinds = {left.values.dtype.kind, right.values.dtype.kind}
    if needs_order or kinds == {"M", "O"}:
        left = _without_text(left)
        right = _without_text(right)
    one = left.values
    other = right.values
    if left.holds_numbers and right.holds_numbers:
        if one.dtype.kind == other.dtype.kind == "f":
            narrower = min(one.dtype, other.dtype)
            return one.astype(narrower), other.astype(narrower)
    elif one.dtype.kind != other.dtype.kind:
        raise TypeError(
            f"{_example(left)!r} is of another type than {_example(right)!r}"
        )
    elif left.time_zone != right.time_zone:
        raise ValueError("their time zones differ")
    elif one.dtype == object:
        one = _mapped(left, tidy)
        other = _mapped(right, tidy)
        folded = [_mapped(x, lambda v: str(tidy(v)).casefold()) for x in (left, right)]
        if (is_unclear := (one != other) & (folded[0] == folded[1])).any():
            row = is_unclear.argmax()
            raise ValueError(f"a row spells {one[row]!r} and {other[row]!r}")
    return one, other


def _mapped(column: TypedColumn, function: Callable[[object], object]) -> np.ndarray:
    values, positions = column.distinct
    return object_array(list(map(function, values)))[positions]
