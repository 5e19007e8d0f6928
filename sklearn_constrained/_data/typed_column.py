"""One column of the input, in the same form whichever library held it."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np
from torch import Tensor

from sklearn_constrained._utils.arrays import object_array, to_numpy
from sklearn_constrained._utils.missing import find_missing
from sklearn_constrained._utils.names import plain, tidy

ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")


class ColumnType(NamedTuple):
    """What a fit settles about a column of ordered categories or of dates."""

    order: tuple[Hashable, ...] | None = None
    # The name of a time zone, or its offset in seconds. "" stands for dates without one.
    zone: str | float | None = None


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """`values` are booleans, numbers, dates, durations, or else objects such as text.

    Where a value `is_missing` it is only a filler, so that integers stay integers.
    """

    values: np.ndarray
    is_missing: np.ndarray
    # The categories from lowest to highest, if they are ordered.
    order: tuple[Hashable, ...] | None = None
    # Dates hold the time on the clocks of this zone.
    time_zone: datetime.tzinfo | None = None
    # Those that its type declares, if it holds categories. They may be numbers.
    categories: tuple[Hashable, ...] | None = None

    @classmethod
    def of(cls, given: object, settled: Sequence[Any] = ()) -> "TypedColumn":
        """Read a column. `settled` are the fields of its `ColumnType` at the fit."""
        order, name = ColumnType(*settled)
        zone: datetime.tzinfo | None = None
        if isinstance(name, float):
            zone = datetime.timezone(datetime.timedelta(seconds=name))
        elif name:
            zone = ZoneInfo(name)
        column = cls._read(given, zone)
        if name == "" and column.time_zone is not None:
            raise ValueError(
                f"A column has dates in the time zone {column.time_zone}, but in training they "
                "had none. Drop the zone, as with .dt.tz_localize(None)."
            )
        if order is None and zone is None:
            return column
        return replace(column, order=order, time_zone=zone)

    @property
    def settled(self) -> ColumnType:
        zone = self.time_zone
        name = None
        if self.values.dtype.kind == "M":
            name = getattr(zone, "key", None) or getattr(zone, "zone", "")
        if zone is not None and not name:
            name = (zone.utcoffset(None) or datetime.timedelta()).total_seconds()
        return ColumnType(self.order and tuple(map(as_category, self.order)), name)

    @classmethod
    def _read(cls, given: object, zone: datetime.tzinfo | None) -> "TypedColumn":
        is_plain = (
            isinstance(dtype := getattr(given, "dtype", None), np.dtype)
            and dtype.kind in "biuf"
        )
        if not is_plain and nw.dependencies.is_into_series(given):
            return cls._of_series(nw.from_native(given, series_only=True), zone)
        if isinstance(given, Tensor):
            given = to_numpy(given)
        elif hasattr(given, "iloc"):
            given = given.to_numpy()  # type: ignore[attr-defined]
        values = np.array(given, object) if isinstance(given, list | tuple) else given
        values = np.asarray(values)
        if values.dtype.kind in "OUT":
            return cls._of_objects(values.astype(object, copy=False), zone)
        return cls(values, find_missing(values))

    @classmethod
    def _of_series(
        cls, series: nw.Series[Any], zone: datetime.tzinfo | None
    ) -> "TypedColumn":
        # Beside a missing value, whole numbers and intervals would turn into floats.
        is_missing = series.is_null().to_numpy()
        present = series.drop_nulls() if is_missing.any() else series
        has_zone = getattr(series.dtype, "time_zone", None)
        column = cls._read(present.to_list() if has_zone else present.to_numpy(), zone)
        is_ordered = nw.is_ordered_categorical(series)
        categories = None
        if series.dtype in (nw.Categorical, nw.Enum):
            categories = tuple(series.cat.get_categories().to_list())
        values = column.values
        marks = is_missing.copy()
        if is_missing.any():
            values = np.zeros(len(series), values.dtype)
            values[~is_missing] = column.values
        marks[~is_missing] = column.is_missing
        return cls(
            values,
            marks,
            categories if is_ordered else None,
            column.time_zone,
            categories,
        )

    @classmethod
    def _of_objects(
        cls, values: np.ndarray, zone: datetime.tzinfo | None
    ) -> "TypedColumn":
        """Find the type that a column of objects really has."""
        if set(map(type, values.flat)) <= {str}:
            return cls(values, np.zeros(values.shape, bool))
        is_missing = find_missing(values)
        found = None
        present = values[~is_missing].tolist()
        kinds = set(map(type, present))
        if all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds):
            typed = np.array(present, float if Decimal in kinds else None)
        elif all(issubclass(kind, datetime.date | np.datetime64) for kind in kinds):
            zones = {str(own := getattr(x, "tzinfo", None)): own for x in present}
            found = zone or (zones.popitem()[1] if len(zones) == 1 else datetime.UTC)
            typed = np.array([on_clocks_of(found, x) for x in present], "M8[us]")
        elif all(issubclass(kind, datetime.timedelta) for kind in kinds):
            typed = np.array(present, "m8[us]")
        else:
            return cls(values, is_missing)
        filled = np.zeros(values.shape, typed.dtype)
        filled[~is_missing] = typed
        return cls(filled, is_missing, time_zone=found)

    def __getitem__(self, rows: Any) -> "TypedColumn":
        return TypedColumn(
            self.values[rows],
            self.is_missing[rows],
            self.order,
            self.time_zone,
            self.categories,
        )

    @property
    def holds_numbers(self) -> bool:
        return self.values.dtype.kind in "biuf"

    @cached_property
    def distinct(self) -> tuple[list[Any], np.ndarray]:
        """The values that occur, and each row's position among them, or -1 if missing."""
        present = self.values[~self.is_missing]
        positions = np.full(self.values.shape, -1)
        if present.dtype == object:
            numbers = {x: i for i, x in enumerate(dict.fromkeys(present))}
            values = list(numbers)
            positions[~self.is_missing] = list(map(numbers.__getitem__, present))
        else:
            unique, positions[~self.is_missing] = np.unique(
                present, return_inverse=True
            )
            values = list(unique)
        return list(map(self._as_python, values)), positions

    @cached_property
    def first_without_text(self) -> object:
        return next((x for x in self.distinct[0] if not isinstance(x, str)), None)

    @cached_property
    def texts(self) -> list[str]:
        return [unicodedata.normalize("NFC", text) for text in self.distinct[0]]

    @cached_property
    def folded_corpus(self) -> tuple[str, np.ndarray]:
        """All distinct texts in one case, joined by NUL, and where each one ends."""
        texts = list(map(folded, self.texts))
        return "\0".join(texts), np.cumsum([len(text) + 1 for text in texts]) - 1

    def _as_python(self, value: object) -> object:
        if isinstance(value, np.datetime64):
            return value.astype("M8[us]").item().replace(tzinfo=self.time_zone)
        return (
            value.astype("m8[us]").item()
            if isinstance(value, np.timedelta64)
            else plain(value)
        )

    def where(self, test: Callable[[object], object]) -> np.ndarray:
        """Mark the rows whose value passes a test, which sees each value once."""
        values, positions = self.distinct
        return np.array([*map(test, values), False], bool)[positions]

    def as_array(self) -> np.ndarray:
        """Return the values with NaN, NaT or None where they are missing."""
        if not self.is_missing.any():
            return self.values
        if self.values.dtype.kind in "Mm":
            return np.where(
                self.is_missing, np.array("NaT", self.values.dtype), self.values
            )
        marker = np.array(None) if self.values.dtype == object else np.nan
        return np.where(self.is_missing, marker, self.values)


def as_category(value: object) -> Any:
    """Give a category a form that a model file can hold."""
    return tidy(value) if type(value) in (str, int, float, bool) else str(value)


def as_text(value: object) -> str:
    """Spell a category so that 1, 1.0 and "1" agree, which one file can give in one column."""
    is_whole = isinstance(value, float) and value.is_integer()
    return str(int(value) if is_whole else tidy(value))  # type: ignore[call-overload]


def folded(text: str) -> str:
    """Drop the case of a text. As in `re`, the Turkish dotted and dotless i count as i."""
    return (
        text.replace("\u0130", "i")
        .casefold()
        .replace("\u0131", "i")
        .replace("\0", "\ufffd")
    )


def distinct_rows(
    columns: Sequence[TypedColumn],
) -> tuple[list[tuple[object, ...]], np.ndarray]:
    """List the combinations of values, with None for a missing one, and each row's."""
    numbers = np.stack([column.distinct[1] for column in columns], -1)
    combinations, positions = np.unique(
        numbers.reshape(-1, len(columns)), axis=0, return_inverse=True
    )
    values = (
        object_array([*column.distinct[0], None])[chosen]
        for column, chosen in zip(columns, combinations.T, strict=True)
    )
    return list(zip(*values, strict=True)), positions.reshape(numbers.shape[:-1])


def on_clocks_of(zone: datetime.tzinfo | None, moment: Any) -> Any:
    """Drop a moment's time zone, after moving it to `zone`."""
    if getattr(moment, "tzinfo", None) is None:
        return moment
    return moment.astimezone(zone or datetime.UTC).replace(tzinfo=None)
