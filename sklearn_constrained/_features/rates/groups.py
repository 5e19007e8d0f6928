"""Find the groups of a column, and number each row by its group."""

import datetime
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from numbers import Real
from typing import Any, Self

import numpy as np

from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.typed_column import distinct_rows, on_clocks_of
from sklearn_constrained._utils.names import abridged, tidy


def _identity(group: Hashable) -> Hashable:
    """Make equal the ways in which one group may be written, or stored."""
    if isinstance(group, tuple):
        return tuple(map(_identity, group))
    if isinstance(group, datetime.date | np.datetime64):
        return np.datetime64(on_clocks_of(None, group), "us").item()
    return tidy(group)


@dataclass(frozen=True)
class GroupNumbers:
    """Gives each row its position among `groups`, and -1 if it has none."""

    names: tuple[Hashable, ...]
    is_list: bool
    groups: tuple[Hashable, ...]

    @classmethod
    def of(cls, column: object, groups: tuple[Hashable, ...] = ()) -> Self:
        """Take a rule's `column`, which is one name or a list of them."""
        if isinstance(column, list):
            return cls(tuple(column), True, groups)
        return cls((column,), False, groups)

    @property
    def key(self) -> Hashable:
        """The key of its groups in `Scope.groups`."""
        return self.names if self.is_list else self.names[0]

    def distinct(self, context: Context) -> tuple[Sequence[Hashable], np.ndarray]:
        """List the values of the column, or the combinations of several, and each row's."""
        columns = list(map(context.typed, self.names))
        return distinct_rows(columns) if self.is_list else columns[0].distinct

    def evaluate(self, context: Context) -> np.ndarray:
        found, positions = self.distinct(context)
        numbers = {_identity(group): i for i, group in enumerate(self.groups)}
        by_position = [numbers.get(_identity(x), -1) for x in found]
        return np.array([*by_position, -1])[positions]

    def refuse_misspelt(self, context: Context) -> None:
        """Raise for a value that stands for a known group, or for any, in another way."""
        known = list(map(_identity, self.groups))
        spellings = {str(x).casefold() for x in known}
        are_text = {isinstance(x, str) for x in known}
        found, positions = self.distinct(context)
        for value in (
            _identity(found[i]) if i >= 0 else None for i in np.unique(positions)
        ):
            is_odd = value is None or isinstance(value, str) not in are_text
            if value not in known and (is_odd or str(value).casefold() in spellings):
                raise ValueError(
                    f"The group column {self.key!r} has {value!r}, but the decisions were "
                    f"calibrated for {abridged(list(map(repr, known)))}. Spell the groups so."
                )


def find_groups(column: object, scope: Scope) -> list[Hashable]:
    """List the groups in the data, with those that training has seen before."""
    numbers = GroupNumbers.of(column)
    key = numbers.key
    context = scope.context
    if context is None:
        return scope.groups[key]
    if any(context.typed(name).is_missing.any() for name in numbers.names):
        raise ValueError(f"The group column {column!r} has missing values.")
    groups, positions = numbers.distinct(context)
    is_shared = np.bincount(positions.ravel(), minlength=len(groups)) > 1
    if not scope.widen and is_shared.sum() > 1:
        # A group of one row has no rate, and its name must not reach a model file.
        groups = list(compress(groups, is_shared))
    found = {_identity(group): group for group in groups}
    earlier = {_identity(group): group for group in scope.groups.get(key, ())}
    # An audit may read a column raw that the model has seen encoded.
    is_text_now = {type(x) is str for x in found}
    was_text = {type(x) is str for x in earlier}
    if scope.widen and is_text_now != was_text:
        earlier = {}
    by_spelling: dict[str, Hashable] = {}
    for identity, group in (found | earlier).items():
        other = by_spelling.setdefault(str(identity).casefold(), group)
        if other is not group:
            raise ValueError(
                f"The group column {column!r} has both {other!r} and {group!r}. Spell each "
                "group in one way, and different groups in more than their case."
            )
    return sorted(by_spelling.values(), key=_numbers_first)


def _numbers_first(group: object) -> list[Any]:
    values = group if isinstance(group, tuple) else [group]
    return [(0, x) if isinstance(x, Real | np.bool_) else (1, str(x)) for x in values]
