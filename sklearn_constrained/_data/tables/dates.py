"""Read a column of dates, which may be text in any usual spelling."""

import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime

import numpy as np
from dateutil import parser

from sklearn_constrained._data.typed_column import TypedColumn, on_clocks_of

# Version numbers and codes could be read as dates too, but lack these signs.
_DATE_SIGNS = re.compile(
    r"(?<!\d)(19|20)\d\d|\d/\d\d?/\d\d|\d-\w{2,3}-\d\d|^(\d\d\.){2}\d\d(\s|$)"
)
# Four digits, but not those of an offset from UTC or of a fraction of a second.
_WHOLE_YEAR = re.compile(r"^[^:]*\d{4}|\s\d{4}\b")
_TWO_NUMBERS = re.compile(r"\s*(\d\d?)[-/. ](\d\d?)[-/. ]")
# What the parser fills in for parts that a text lacks.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)


def _is_date(text: object) -> bool:
    """Tell a text that states a year, a month and a day."""
    if not (isinstance(text, str) and _DATE_SIGNS.search(text)):
        return isinstance(text, date)
    with suppress(ValueError):
        return bool(datetime.fromisoformat(text.strip()))
    with suppress(ValueError, OverflowError):
        readings = {parser.parse(text, default=x, ignoretz=True) for x in _DEFAULTS}
        return len(readings) == 1
    return False


def without_blanks(column: TypedColumn) -> TypedColumn:
    """Count a cell of nothing but spaces as missing."""
    if column.values.dtype != object:
        return column
    is_blank = column.where(lambda x: isinstance(x, str) and not x.strip())
    if not is_blank.any():
        return column
    return replace(column, is_missing=column.is_missing | is_blank)


def reads_day_first(name: Hashable, column: TypedColumn) -> bool | None:
    """Tell whether a column's dates begin with the day. None means that it holds no dates."""
    kind = column.values.dtype.kind
    if kind != "O":
        return False if kind == "M" else None
    values, _ = without_blanks(column).distinct
    others = [x for x in values if not _is_date(x)]
    if len(others) >= len(values) / 2 or (others and column.categories):
        return None
    if others:
        raise ValueError(
            f"The column {name!r} holds dates, beside {others[0]!r}. Convert it, for instance "
            "with pandas.to_datetime(..., errors='coerce'), or give it the type 'category'."
        )
    starts = list(filter(None, map(_TWO_NUMBERS.match, map(str, values))))
    if not starts:
        return False
    # Only a day can exceed 12.
    first, second = (max(int(x[i]) for x in starts) > 12 for i in (1, 2))
    if first == second:
        raise ValueError(
            f"The column {name!r} holds dates such as {starts[0].string!r}, which do not show "
            "whether the day or the month comes first. Convert it, for instance with "
            "pandas.to_datetime(..., format='%d/%m/%Y')."
        )
    return first


def refuse_short_years(name: Hashable, column: TypedColumn) -> None:
    """Raise for a year of two digits, to which the parser would give today's century."""
    for text in column.distinct[0] if column.values.dtype == object else ():
        if isinstance(text, str) and not _WHOLE_YEAR.search(text) and _is_date(text):
            raise ValueError(
                f"The column {name!r} holds dates such as {text!r}, which lack the century. "
                "Convert it, for instance with pandas.to_datetime(..., format='%m/%d/%y'), "
                "which takes the years from 1969 to 2068."
            )


def read_dates(name: Hashable, column: TypedColumn, is_day_first: bool) -> np.ndarray:
    """Return the dates, in UTC if they have a time zone."""
    if column.values.dtype.kind == "M" and column.time_zone is None:
        return column.values
    values, positions = column.distinct
    try:
        moments = [on_clocks_of(None, _parsed(x, is_day_first)) for x in values]
    except (ValueError, OverflowError) as error:
        raise ValueError(f"The column {name!r} must hold dates: {error}.") from None
    return np.array(moments, "M8[us]")[positions]


def _parsed(value: object, is_day_first: bool) -> datetime:
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is none")
    with suppress(ValueError):
        return datetime.fromisoformat(value.strip())
    start = _TWO_NUMBERS.match(value)
    # The parser would swap the two, where the month is impossible.
    month = 2 if is_day_first else 1
    if not _is_date(value) or (start and int(start[month]) > 12):
        raise ValueError(f"{value!r} is none in the spelling of the training data")
    return parser.parse(value, dayfirst=bool(start and is_day_first))
