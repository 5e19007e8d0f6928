"""One column of the input, in the same form whichever library held it."""

import datetime
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import compress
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

# Stands in a model for a category that fewer than two rows had.
RARE = "<rare>"


class ColumnType(NamedTuple):
    """What a fit settles about a column of ordered categories or of dates."""

    order: tuple[Hashable, ...] | None = None
    # The name of a time zone, or its offset in seconds. "" stands for dates without one.
    zone: str | float | None = None


@dataclass(frozen=True, eq=False)
class TypedColumn:
    """A column of booleans, numbers, dates, durations, or else objects such as text.

    Where a value `is_missing` it is only a filler, so that integers stay integers.
    """

    values: np.ndarray
    is_missing: np.ndarray
    # The categories from lowest to highest, if they are ordered.
    order: tuple[Hashable, ...] | None = None
    # Dates hold the time on the clocks of this zone.
    time_zone: datetime.tzinfo | None = None
    # The categories that its type declares, if any. They may be numbers.
    categories: tuple[Hashable, ...] | None = None

    @classmethod
    def of(cls, given: object, settled: Iterable[Any] = ()) -> "TypedColumn":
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
        order = order and completed_order(order, column.order)
        return replace(column, order=order, time_zone=zone)

    @property
    def storable_order(self) -> tuple[Hashable, ...]:
        """The `order`, without the categories that could tell of a single row."""
        values, positions = self.distinct
        counts = np.bincount(positions[positions >= 0])
        shared = set(map(as_category, compress(values, counts > 1)))
        order = map(as_category, self.order or ())
        return tuple(x if x in shared else RARE for x in order)

    @property
    def settled(self) -> ColumnType:
        zone = self.time_zone
        name = None
        if self.values.dtype.kind == "M":
            name = getattr(zone, "key", None) or getattr(zone, "zone", "")
        if zone is not None and not name:
            name = (zone.utcoffset(None) or datetime.timedelta()).total_seconds()
        return ColumnType(self.order and self.storable_order, name)

    @classmethod
    def _read(cls, given: Any, zone: datetime.tzinfo | None) -> "TypedColumn":
        dtype = getattr(given, "dtype", None)
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        if hasattr(getattr(dtype, "pyarrow_dtype", None), "ordered"):
            # narwhals cannot list the categories of a pandas column that Arrow holds.
            given = getattr(given, "array", given).__arrow_array__()
        elif hasattr(given, "ordered") and hasattr(given, "categories"):
            # `pandas.cut` makes a bare Categorical of an array.
            given = nw.dependencies.get_pandas().Series(given)
        if not is_plain and nw.dependencies.is_into_series(given):
            return cls._of_series(nw.from_native(given, series_only=True), zone)
        if isinstance(given, Tensor):
            given = to_numpy(given)
        elif hasattr(given, "iloc"):
            given = given.to_numpy()
        values = np.asarray(given, object if isinstance(given, list | tuple) else None)
        if values.dtype.kind in "OUT":
            return cls._of_objects(values.astype(object, copy=False), zone)
        return cls(values, find_missing(values))

    @classmethod
    def _of_series(
        cls, series: nw.Series[Any], zone: datetime.tzinfo | None
    ) -> "TypedColumn":
        # Beside a missing value, whole numbers and intervals would turn into floats.
        is_null = series.is_null().to_numpy()
        has_nulls = is_null.any()
        present = series.drop_nulls() if has_nulls else series
        has_zone = getattr(series.dtype, "time_zone", None)
        column = cls._read(present.to_list() if has_zone else present.to_numpy(), zone)
        categories = None
        if series.dtype in (nw.Categorical, nw.Enum):
            categories = tuple(series.cat.get_categories().to_list())
        order = categories if nw.is_ordered_categorical(series) else None
        values = column.values
        is_missing = column.is_missing
        if has_nulls:
            values = _with_fillers(values, is_null)
            is_missing = is_null | _with_fillers(is_missing, is_null)
        return cls(values, is_missing, order, column.time_zone, categories)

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
            own_zones = (getattr(x, "tzinfo", None) for x in present)
            zones = {str(own): own for own in own_zones}
            found = zone or (zones.popitem()[1] if len(zones) == 1 else datetime.UTC)
            typed = np.array([on_clocks_of(found, x) for x in present], "M8[us]")
        elif all(issubclass(kind, datetime.timedelta) for kind in kinds):
            typed = np.array(present, "m8[us]")
        else:
            return cls(values, is_missing)
        return cls(_with_fillers(typed, is_missing), is_missing, time_zone=found)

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
        is_present = ~self.is_missing
        present = self.values[is_present]
        positions = np.full(is_present.shape, -1)
        values: Iterable[object]
        if present.dtype == object:
            numbers = {x: i for i, x in enumerate(dict.fromkeys(present))}
            values = numbers
            positions[is_present] = list(map(numbers.__getitem__, present))
        else:
            values, positions[is_present] = np.unique(present, return_inverse=True)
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
        if isinstance(value, np.timedelta64):
            return value.astype("m8[us]").item()
        return plain(value)

    def where(self, test: Callable[[object], object]) -> np.ndarray:
        """Mark the rows whose value passes a test, which sees each value once."""
        values, positions = self.distinct
        return np.array([*map(test, values), False], bool)[positions]

    def as_array(self) -> np.ndarray:
        """Return the values with NaN, NaT or None where they are missing."""
        values = self.values
        if not self.is_missing.any():
            return values
        dtype = values.dtype
        # Among dates and durations, None converts to NaT.
        marker = np.array(None, dtype) if dtype.kind in "MmO" else np.nan
        return np.where(self.is_missing, marker, values)


def _with_fillers(present: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Put the present values in their rows, and zeros in the rows that lack one."""
    values = np.zeros(is_missing.shape, present.dtype)
    values[~is_missing] = present
    return values


def completed_order(
    stored: Sequence[Hashable], declared: Sequence[Hashable] | None
) -> tuple[Hashable, ...]:
    """Return the order that a column declares if it continues the stored one, or else that."""
    order = tuple(map(as_category, declared or ()))
    pairs = zip(stored, order, strict=False)
    continues = len(order) >= len(stored) and all(x in (RARE, y) for x, y in pairs)
    return order if continues else tuple(stored)


def as_category(value: object) -> Any:
    """Give a category a form that a model file can hold."""
    return tidy(value) if type(value) in (str, int, float, bool) else str(value)


def as_text(value: object) -> str:
    """Spell a category so that 1, 1.0 and "1" agree, which one file can give in one column."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(tidy(value))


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
