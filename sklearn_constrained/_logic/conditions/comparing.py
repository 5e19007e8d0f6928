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

OPERATORS: dict[str, Callable[..., np.ndarray]] = {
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


def holds_objects(column: TypedColumn) -> bool:
    """Tell whether a column holds text, or other values for which NumPy has no type."""
    return column.values.dtype == object


def compare(
    name: Hashable, column: TypedColumn, relation: str, options: frozenset[Hashable]
) -> np.ndarray:
    """Mark the rows that stand in a relation to some values. A missing one never does."""
    is_present = ~column.is_missing
    if not is_present.any():
        return is_present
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
    return holds & is_present


def _example(column: TypedColumn) -> object:
    return plain(column.values[~column.is_missing][0])


def _in_order(
    column: TypedColumn, test: Callable[..., np.ndarray], option: object
) -> np.ndarray:
    """Apply an ordering such as `<` to each value of a column and one option."""
    order = column.order
    if order is not None:
        ranks = {as_category(x): i for i, x in enumerate(order)}
        if not set(map(as_category, [option, *column.distinct[0]])) <= set(ranks):
            raise ValueError(f"its categories are {abridged(order, 10)}")
        rank = ranks[as_category(option)]
        return column.where(lambda x: test(ranks[as_category(x)], rank))
    values, option = _in_one_type(_without_text(column), option)
    return test(values, option)


def _without_text(column: TypedColumn) -> TypedColumn:
    """Read text as dates, which is the only order of text that can be relied on."""
    if not holds_objects(column):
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
    """Mark the rows that hold one of the options."""
    if holds_objects(column):
        is_text = {isinstance(x, str) for x in column.distinct[0]}
        if not is_text & {isinstance(x, str) for x in options}:
            raise TypeError("only one of them is text")
        wanted = {*map(as_text, options), *options}
        return column.where(lambda x: x in wanted or as_text(x) in wanted)
    pairs = [_in_one_type(column, option) for option in options]
    if not column.holds_numbers:
        return np.any([values == option for values, option in pairs], 0)
    numbers = [number for _, number in pairs]
    values = column.values
    dtype = values.dtype
    if dtype.kind == "f":
        exact = 2 ** (np.finfo(dtype).nmant + 1)
        if any(isinstance(x, int) and abs(x) > exact for x in numbers):
            raise ValueError("floats cannot tell so large a number from its neighbours")
        # In float32, 0.1 is another number than in float64.
        return np.isin(values, np.array(numbers, dtype))
    return np.isin(values, [int(x) for x in numbers if x % 1 == 0])


def _in_one_type(column: TypedColumn, option: object) -> tuple[np.ndarray, Any]:
    """Return a column's values and an option, in types that NumPy can compare."""
    values = column.values
    kind = values.dtype.kind
    if kind == "M":
        moment = _moment(column.time_zone, option)
        # A day stands for all of its hours, and a month for all of its days.
        is_period = np.datetime_data(moment.dtype)[0] in "YMD"
        return values.astype(moment.dtype) if is_period else values, moment
    if kind == "m":
        if not isinstance(option, datetime.timedelta | np.timedelta64):
            raise TypeError(
                "a duration needs a unit. Give a timedelta, or make it a number"
            )
        return values, np.timedelta64(option)
    if column.holds_numbers and not isinstance(option, Real | Decimal):
        raise TypeError("it is no number")
    return values, float(option) if isinstance(option, Decimal) else option


def _moment(zone: datetime.tzinfo | None, option: object) -> np.datetime64:
    """Read a date or a time, as the clocks of a zone show it."""
    match = isinstance(option, str) and ISO_DATE.fullmatch(option.strip())
    if match:
        text, time_of_day = match.group(0, 2)
        if not time_of_day:
            return np.datetime64(text)
        option = datetime.datetime.fromisoformat(text)
    if not isinstance(option, datetime.date | np.datetime64):
        raise TypeError('write a date as "2020-12-31"')
    return np.datetime64(on_clocks_of(zone, option))


def refuse_other_spelling(
    name: Hashable, column: TypedColumn, options: frozenset[Hashable]
) -> None:
    """Raise for a value in another case: "de" may mean "DE", but "mW" is not "MW"."""
    if not holds_objects(column):
        return
    wanted = set(map(as_text, options))
    by_spelling = {x.casefold(): x for x in wanted}
    for value in map(as_text, column.distinct[0]):
        spelling = value.casefold()
        if value not in wanted and spelling in by_spelling:
            raise ValueError(
                f"A rule compares the column {name!r} with {by_spelling[spelling]!r}, but "
                f"the column has {value!r}. If both mean the same, use one spelling, or list "
                "both with `in`. If they differ, state the rule as a Predicate."
            )


def refuse_misspelling(
    name: Hashable, column: TypedColumn, options: frozenset[Hashable]
) -> None:
    """Raise for a value that the column's categories lack, or that is nearly one of its own."""
    categories = column.categories
    if categories is None and not holds_objects(column):
        return
    known = set(map(as_text, categories or column.distinct[0]))
    least_similarity = 0 if categories else 0.75
    for option in sorted(set(map(as_text, options)) - known):
        near = difflib.get_close_matches(option, known, 1, least_similarity)
        if near:
            raise ValueError(
                f"A rule compares the column {name!r} with {option!r}, which it never holds. "
                f"Did you mean {near[0]!r}? If the value can occur later, give the column a "
                "categorical type that lists it."
            )


def compare_columns(left: TypedColumn, right: TypedColumn, relation: str) -> np.ndarray:
    """Mark the rows in which two columns stand in a relation, and neither is missing."""
    is_present = ~(left.is_missing | right.is_missing)
    holds = np.zeros(is_present.shape, bool)
    if is_present.any():
        sides = _alike(left[is_present], right[is_present], relation in ORDERINGS)
        holds[is_present] = OPERATORS[relation](*sides)
    return holds


def _alike(
    left: TypedColumn, right: TypedColumn, needs_order: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of two columns, in types that NumPy can compare."""
    order = left.order or right.order
    if needs_order and order:
        if (right.order or order) != order:
            raise ValueError("their categories differ")
        ranks = list(map(as_category, order))
        one, other = (
            _mapped(x, lambda v: ranks.index(as_category(v))) for x in (left, right)
        )
        return one, other
    if needs_order or _kinds(left, right) == {"M", "O"}:
        left = _without_text(left)
        right = _without_text(right)
    one = left.values
    other = right.values
    kinds = _kinds(left, right)
    if kinds == {"f"}:
        narrower = min(one.dtype, other.dtype)
        return one.astype(narrower), other.astype(narrower)
    if left.holds_numbers and right.holds_numbers:
        return one, other
    if len(kinds) > 1:
        raise TypeError(
            f"{_example(left)!r} is of another type than {_example(right)!r}"
        )
    if left.time_zone != right.time_zone:
        raise ValueError("their time zones differ")
    if holds_objects(left):
        one = _mapped(left, tidy)
        other = _mapped(right, tidy)
        is_same_word = _mapped(left, _in_one_case) == _mapped(right, _in_one_case)
        is_unclear = (one != other) & is_same_word
        if is_unclear.any():
            row = is_unclear.argmax()
            raise ValueError(f"a row spells {one[row]!r} and {other[row]!r}")
    return one, other


def _kinds(*columns: TypedColumn) -> set[str]:
    return {column.values.dtype.kind for column in columns}


def _in_one_case(value: object) -> str:
    return str(tidy(value)).casefold()


def _mapped(column: TypedColumn, function: Callable[[object], object]) -> np.ndarray:
    values, positions = column.distinct
    return object_array(list(map(function, values)))[positions]
