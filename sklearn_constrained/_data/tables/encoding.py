"""Turn each column of a data frame into one number, or a date into a few."""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from sklearn_constrained._data.tables.dates import (
    read_dates,
    reads_day_first,
    refuse_short_years,
    without_blanks,
)
from sklearn_constrained._data.typed_column import (
    RARE,
    TypedColumn,
    as_category,
    as_text,
    completed_order,
)
from sklearn_constrained._utils.names import abridged

# The codes of a missing value, and of a category that training has not seen.
MISSING = 0
UNSEEN = -1
MOST_CATEGORIES = 1000
# Fewer distinct values than this may be categories, whatever they look like.
_FEWEST_TO_JUDGE = 20
_IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?(id|uuid)|index|unnamed: 0)|.*[a-z](Id|ID)")
# For each part of a date, the unit in which it counts, and after how many it repeats.
_UNITS = {"weekday": "M8[D]", "month": "M8[M]", "hour": "M8[h]"}
_PERIODS = {"weekday": 7, "month": 12, "hour": 24}
# So many rows must show a date's weekday, month or hour before it is worth a category.
_FEWEST_FOR_CALENDAR = 200
_DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Encoding:
    """How one column becomes numbers."""

    # "number", "date", "rank" for ordered categories, or "category".
    kind: str
    categories: list[Hashable] = field(default_factory=list)
    calendar: list[str] = field(default_factory=list)
    # Whether dates that are text, such as 01/02/2024, begin with the day.
    is_day_first: bool = False
    # Before format 5, a year could have two digits.
    needs_century: bool = False
    # Whether training had both text and numbers, of which `categories` may lack one.
    is_mixed: bool = False

    @classmethod
    def learn(cls, name: Hashable, column: TypedColumn) -> "Encoding":
        if column.order is not None:
            return cls("rank", list(column.storable_order))
        if column.is_missing.all():
            return cls("category")
        is_day_first = reads_day_first(name, column)
        if is_day_first is not None:
            column = without_blanks(column)
            moments = read_dates(name, column, is_day_first)[~column.is_missing]
            parts = _PERIODS if len(moments) >= _FEWEST_FOR_CALENDAR else ()
            varying = [part for part in parts if np.ptp(_calendar_part(moments, part))]
            return cls(
                "date", calendar=varying, is_day_first=is_day_first, needs_century=True
            )
        is_declared = column.categories is not None
        if column.values.dtype != object and not is_declared:
            _refuse_row_numbers(name, column)
            return cls("number")
        values, positions = column.distinct
        counts = np.bincount(positions[positions >= 0])
        if not is_declared:
            _refuse_other_text(name, values, counts)
        frequent = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
        # A value that only one row has may be private, and even a hash would confirm a guess.
        shared = [values[i] for i in frequent if counts[i] > 1]
        # Of two spellings of one category, the more frequent comes last and stays.
        kept = {as_text(x): as_category(x) for x in reversed(shared)}
        if any(as_text(x) not in kept for x in compress(values, counts == 1)):
            kept[RARE] = RARE
        is_mixed = len({isinstance(as_category(x), str) for x in values}) > 1
        return cls("category", sorted(kept.values(), key=repr), is_mixed=is_mixed)

    @property
    def n_codes(self) -> list[int]:
        """For each of its numbers, how many codes it can be, or 0 if it is an amount."""
        if self.kind == "category":
            return [len(self.categories) + 1]
        return [0, *(_PERIODS[part] + 1 for part in self.calendar)]

    def as_amount(self, name: Hashable) -> "Encoding":
        """Return an encoding that only grows as the column does, so without a calendar."""
        if self.kind == "category":
            raise ValueError(
                f"The column {name!r} has no order, so no prediction can rise with it. Make "
                "it numbers, dates or ordered categories."
            )
        return replace(self, calendar=[])

    def __call__(self, name: Hashable, column: TypedColumn) -> list[np.ndarray]:
        if self.kind == "date":
            column = without_blanks(column)
        is_missing = column.is_missing
        if is_missing.all():
            return [
                np.full(len(is_missing), MISSING if n else np.nan) for n in self.n_codes
            ]
        if self.kind == "number":
            return [np.where(is_missing, np.nan, _amounts(name, column))]
        if self.kind != "date":
            return [self._codes(name, column)]
        if self.needs_century:
            refuse_short_years(name, column)
        moments = read_dates(name, column, self.is_day_first)
        days = (moments - np.datetime64(0, "D")) / _DAY
        parts = [
            np.where(is_missing, MISSING, 1 + _calendar_part(moments, part))
            for part in self.calendar
        ]
        return [np.where(is_missing, np.nan, days), *parts]

    def _codes(self, name: Hashable, column: TypedColumn) -> np.ndarray:
        """Number each row's category or rank."""
        values, positions = column.distinct
        is_rank = self.kind == "rank"
        categories: Sequence[Hashable] = self.categories
        if is_rank:
            categories = completed_order(categories, column.order)
        exact = {x: code for code, x in enumerate(categories, 1)}
        codes = {as_text(x): code for x, code in exact.items()} | exact
        are_text = {isinstance(x, str) for x in exact if x != RARE}

        def code_of(value: object) -> float:
            key = as_category(value)
            code = codes.get(key) or codes.get(as_text(key)) or codes.get(_hashed(key))
            if code is not None:
                return code
            if is_rank:
                raise ValueError(
                    f"The column {name!r} has {value!r}, whose place in the order "
                    f"{abridged(categories, 10)} is unknown. Give the column the ordered type "
                    "of the fit, with any new categories at its end, or fit again."
                )
            if are_text == {not isinstance(key, str)} and not self.is_mixed:
                held = "text" if True in are_text else "numbers"
                raise ValueError(
                    f"The column {name!r} held {held} in training, but now has {value!r}. "
                    "Give it the same type as then."
                )
            return exact.get(RARE, UNSEEN)

        return np.array([*map(code_of, values), np.nan if is_rank else MISSING])[
            positions
        ]


def encode(
    encodings: Sequence[Encoding],
    names: Sequence[Hashable],
    read: Callable[[int, Hashable], TypedColumn],
    n_rows: int,
) -> np.ndarray:
    """Encode a table one column at a time, so that only the result takes memory."""
    numbers = np.empty((n_rows, sum(len(x.n_codes) for x in encodings)))
    columns = (
        x
        for i, encoding in enumerate(encodings)
        for x in encoding(names[i], read(i, names[i]))
    )
    for position, values in enumerate(columns):
        numbers[:, position] = values
    return numbers


def _calendar_part(moments: np.ndarray, part: str) -> np.ndarray:
    return moments.astype(_UNITS[part]).astype(int) % _PERIODS[part]


def _hashed(value: object) -> str:
    """Spell a category of one row as format 4 stored it."""
    return "#" + hashlib.sha256(ascii(as_text(value)).encode()).hexdigest()[:16]


def _amounts(name: Hashable, column: TypedColumn) -> np.ndarray:
    values = column.values
    if values.dtype.kind == "m":
        return values / _DAY
    if not column.holds_numbers:
        is_real = np.array([isinstance(x, Real) for x in values])
        row = (is_real | column.is_missing).argmin()
        raise ValueError(
            f"The column {name!r} must hold real numbers, as in training, but row "
            f"{row} has {values[row]!r}."
        )
    is_infinite = np.isinf(values)
    if is_infinite.any():
        raise ValueError(
            f"The column {name!r} has infinity in row {is_infinite.argmax()}."
        )
    return values


def _refuse_row_numbers(name: Hashable, column: TypedColumn) -> None:
    is_suspect = column.values.dtype.kind in "iu" and _IDENTIFIER.fullmatch(str(name))
    if is_suspect and len(column.distinct[0]) == len(column.values) >= _FEWEST_TO_JUDGE:
        raise ValueError(
            f"The column {name!r} holds identifiers, from which nothing can be learned. Drop "
            "it, or list it in context_columns. If it is an amount, make it floats."
        )


def _refuse_other_text(
    name: Hashable, values: list[object], counts: np.ndarray
) -> None:
    """Raise for numbers or free text, which as categories would teach nothing."""
    n_values = len(values)
    n_rows = counts.sum()
    are_many = n_values >= _FEWEST_TO_JUDGE
    others = [x for x in values if not _reads_as_number(x)]
    if are_many and len(others) < n_values / 5:
        hint = f", beside {others[0]!r}" if others else ""
        raise ValueError(
            f"The column {name!r} holds numbers as text{hint}. Convert it, for instance with "
            "pandas.to_numeric(..., errors='coerce'), or give it the type 'category'."
        )
    n_words = np.median([len(str(x).split()) for x in values])
    are_single = (counts == 1).sum() > n_rows / 2
    if n_words >= 4 and (are_single or n_values > 10 * _FEWEST_TO_JUDGE):
        cause = "free text"
    elif are_single and are_many:
        cause = "identifiers or free text"
    else:
        return
    raise ValueError(
        f"The column {name!r} holds {cause}: {n_values:,} distinct values in "
        f"{n_rows:,} rows. For text, pass preprocessor=TfidfVectorizer(), or a "
        "ColumnTransformer with one. Otherwise drop it, list it in context_columns, or give "
        "it the type 'category'."
    )


def _reads_as_number(value: Any) -> bool:
    with suppress(ValueError, TypeError):
        float(re.sub(r"[,$€£%\s]", "", value) if isinstance(value, str) else value)
        return True
    return False
