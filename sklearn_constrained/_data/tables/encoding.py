"""Turn each column of a data frame into one number, or a date into a few."""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from sklearn_constrained._data.tables.dates import read_dates, reads_day_first
from sklearn_constrained._data.typed_column import TypedColumn, as_category, as_text

# The codes of a missing value, and of a category that training has not seen.
MISSING = 0
UNSEEN = -1
MOST_CATEGORIES = 1000
# Fewer distinct values than this may be categories, whatever they look like.
_FEWEST_TO_JUDGE = 20
_IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?(id|uuid)|index|unnamed: 0)|.*[a-z](Id|ID)")
_CALENDAR: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "weekday": lambda moments: moments.astype("M8[D]").astype(int) % 7,
    "month": lambda moments: moments.astype("M8[M]").astype(int) % 12,
    "hour": lambda moments: moments.astype("M8[h]").astype(int) % 24,
}
_PERIODS = {"weekday": 7, "month": 12, "hour": 24}
# So many rows must show a date's weekday, month or hour before it is worth a category.
_FEWEST_FOR_CALENDAR = 200


@dataclass(frozen=True)
class Encoding:
    """`kind` is "number", "date", "rank" for ordered categories, or "category"."""

    kind: str
    categories: list[Hashable] = field(default_factory=list)
    calendar: list[str] = field(default_factory=list)
    # Whether dates that are text, such as 01/02/2024, begin with the day.
    is_day_first: bool = False

    @classmethod
    def learn(cls, name: Hashable, column: TypedColumn) -> "Encoding":
        if column.order is not None:
            return cls("rank", list(map(as_category, column.order)))
        if column.is_missing.all():
            return cls("category")
        is_day_first = reads_day_first(name, column)
        if is_day_first is not None:
            moments = read_dates(name, column, is_day_first)[~column.is_missing]
            parts = (k for k, x in _CALENDAR.items() if np.ptp(x(moments)))
            is_large = len(moments) >= _FEWEST_FOR_CALENDAR
            return cls(
                "date",
                calendar=list(parts) if is_large else [],
                is_day_first=is_day_first,
            )
        if column.values.dtype != object and column.categories is None:
            _refuse_row_numbers(name, column)
            return cls("number")
        values, positions = column.distinct
        counts = np.bincount(positions[positions >= 0])
        if column.categories is None:
            _refuse_other_text(name, values, counts)
        frequent = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
        # Text that only one row has may be private, so a model keeps only its hash.
        kept = {
            as_text(x): _hashed(x)
            if counts[i] == 1 and isinstance(x, str)
            else as_category(x)
            for i in frequent[::-1]
            for x in [values[i]]
        }
        return cls("category", sorted(kept.values(), key=repr))

    @property
    def n_codes(self) -> list[int]:
        """For each of its numbers, how many codes it can be, or 0 if it is an amount."""
        if self.kind == "category":
            return [len(self.categories) + 1]
        return [0, *(_PERIODS[part] + 1 for part in self.calendar)]

    def as_amount(self, name: Hashable) -> "Encoding":
        """Keep only what grows as the column does."""
        if self.kind == "category":
            raise ValueError(
                f"The column {name!r} has no order, so nothing can be monotone in it. Make "
                "it numbers, dates or ordered categories."
            )
        return replace(self, calendar=[])

    def __call__(self, name: Hashable, column: TypedColumn) -> list[np.ndarray]:
        is_missing = column.is_missing
        if is_missing.all():
            return [
                np.full(len(is_missing), MISSING if n else np.nan) for n in self.n_codes
            ]
        if self.kind == "number":
            return [np.where(is_missing, np.nan, _amounts(name, column))]
        if self.kind == "date":
            moments = read_dates(name, column, self.is_day_first)
            days = (moments - np.datetime64(0, "D")) / np.timedelta64(1, "D")
            parts = (1 + _CALENDAR[part](moments) for part in self.calendar)
            return [
                np.where(is_missing, np.nan, days),
                *(np.where(is_missing, MISSING, part) for part in parts),
            ]
        values, positions = column.distinct
        codes = {x: code for code, x in enumerate(self.categories, 1)}
        codes = {as_text(x): code for x, code in codes.items()} | codes
        are_text = {isinstance(x, str) for x in self.categories}
        unseen, missing = (np.nan, np.nan) if self.kind == "rank" else (UNSEEN, MISSING)

        def code_of(value: object) -> float:
            key = as_category(value)
            code = codes.get(key) or codes.get(as_text(key)) or codes.get(_hashed(key))
            if code is None and are_text and isinstance(key, str) not in are_text:
                held = "text" if True in are_text else "numbers"
                raise ValueError(
                    f"The column {name!r} held {held} in training, but now has {value!r}. "
                    "Give it the same type as then."
                )
            return code or unseen

        return [np.array([*map(code_of, values), missing])[positions]]


def encode(
    encodings: Sequence[Encoding],
    names: Sequence[Hashable],
    read: Callable[[int, Hashable], TypedColumn],
    n_rows: int,
) -> np.ndarray:
    """Read one column at a time, so that only the result takes memory."""
    numbers = np.empty((n_rows, sum(len(x.n_codes) for x in encodings)))
    columns = (
        x
        for i, encoding in enumerate(encodings)
        for x in encoding(names[i], read(i, names[i]))
    )
    for position, values in enumerate(columns):
        numbers[:, position] = values
    return numbers


def _hashed(value: object) -> str:
    return "#" + hashlib.sha256(ascii(as_text(value)).encode()).hexdigest()[:16]


def _amounts(name: Hashable, column: TypedColumn) -> np.ndarray:
    if column.values.dtype.kind == "m":
        return column.values / np.timedelta64(1, "D")
    if not column.holds_numbers:
        odd = (
            np.array([not isinstance(x, Real) for x in column.values])
            & ~column.is_missing
        )
        raise ValueError(
            f"The column {name!r} must hold real numbers, as in training, but row "
            f"{odd.argmax()} has {column.values[odd.argmax()]!r}."
        )
    if (is_infinite := np.isinf(column.values)).any():
        raise ValueError(
            f"The column {name!r} has infinity in row {is_infinite.argmax()}."
        )
    return column.values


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
    others = [x for x in values if not _reads_as_number(x)]
    if len(values) >= _FEWEST_TO_JUDGE and len(others) < len(values) / 5:
        hint = f", beside {others[0]!r}" if others else ""
        raise ValueError(
            f"The column {name!r} holds numbers as text{hint}. Convert it, for instance with "
            "pandas.to_numeric(..., errors='coerce'), or give it the type 'category'."
        )
    n_words = np.median([len(str(x).split()) for x in values])
    are_single = (counts == 1).sum() > counts.sum() / 2
    if n_words >= 4 and (are_single or len(values) > 10 * _FEWEST_TO_JUDGE):
        cause = "free text"
    elif are_single and len(values) >= _FEWEST_TO_JUDGE:
        cause = "identifiers or free text"
    else:
        return
    raise ValueError(
        f"The column {name!r} holds {cause}: {len(values):,} distinct values in "
        f"{counts.sum():,} rows. For text, pass preprocessor=TfidfVectorizer(), or a "
        "ColumnTransformer with one. Otherwise drop it, list it in context_columns, or give "
        "it the type 'category'."
    )


def _reads_as_number(value: Any) -> bool:
    with suppress(ValueError, TypeError):
        float(re.sub(r"[,$€£%\s]", "", value) if isinstance(value, str) else value)
        return True
    return False
