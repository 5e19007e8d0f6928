"""Read a column of dates, which may be text in any usual spelling."""

import re
from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime

import numpy as np
from dateutil import parser

from sklearn_constrained._data.typed_column import TypedColumn, on_clocks_of

# Version numbers and codes could be read as dates too, but lack these signs.
_DATE_SIGNS = re.compile(r"(?<!\d)(19|20)\d\d|\d/\d\d?/\d\d|\d-\w{2,3}-\d\d")
_TWO_NUMBERS = re.compile(r"\s*(\d\d?)[-/. ](\d\d?)[-/. ]")
# What the parser fills in for parts that a text lacks.
_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)


def _is_date(text: object) -> bool:
    """Tell a text that states a year, a month and a day."""
    if not (isinstance(text, str) and _DATE_SIGNS.search(text)):
        return False
    with suppress(ValueError):
        return bool(datetime.fromisoformat(text.strip()))
    with suppress(ValueError, OverflowError):
        readings = {parser.parse(text, default=x, ignoretz=True) for x in _DEFAULTS}
        return len(readings) == 1
    return False


def reads_day_first(name: Hashable, column: TypedColumn) -> bool | None:
    """Tell whether a column's dates begin with the day. None means that it holds no dates."""
    kind = column.values.dtype.kind
    if kind != "O":
        return False if kind == "M" else None
    texts, _ = column.distinct
    if not all(map(_is_date, texts)):
        return None
    starts = list(filter(None, map(_TWO_NUMBERS.match, texts)))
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
