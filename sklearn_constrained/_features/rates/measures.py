"""Measure rates within groups, and how sure each measurement is."""

import datetime
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.protocol import BoundRule, Scope
from sklearn_constrained._data.columns import Context
from sklearn_constrained._data.typed_column import distinct_rows, on_clocks_of
from sklearn_constrained._utils.names import tidy

# A measure, such as "recall", and the group in which it is taken.
Rate = tuple[str, Any]

# For each measure: whom it counts, and whom it is taken among.
_MEASURES: dict[str, Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]] = {
    "positive rate": lambda predicted, has, lacks: (
        predicted,
        torch.ones_like(predicted),
    ),
    "recall": lambda predicted, has, lacks: (predicted * has, has),
    "false positive rate": lambda predicted, has, lacks: (predicted * lacks, lacks),
    "precision": lambda predicted, has, lacks: (
        predicted * has,
        predicted * (has + lacks),
    ),
}


class Limit(NamedTuple):
    """The constraint `higher - lower <= bound`, where None counts as 0."""

    name: str
    higher: Rate | None
    lower: Rate | None
    bound: float


def _groups_in(column: object, context: Context) -> tuple[list[Any], np.ndarray]:
    """List the values of a column, or the combinations of several, and each row's."""
    if not isinstance(column, list):
        return context.typed(column).distinct
    return distinct_rows([context.typed(name) for name in column])


def _identity(group: object) -> Any:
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
    groups: tuple[Any, ...]

    def evaluate(self, context: Context) -> np.ndarray:
        column = list(self.names) if self.is_list else self.names[0]
        found, positions = _groups_in(column, context)
        numbers = {_identity(group): i for i, group in enumerate(self.groups)}
        return np.array([*(numbers.get(_identity(x), -1) for x in found), -1])[
            positions
        ]


def find_groups(column: object, scope: Scope) -> list[Any]:
    """List the groups in the data, with those that training has seen before."""
    key = tuple(column) if isinstance(column, list) else column
    names = column if isinstance(column, list) else [column]
    context = scope.context
    if context is None:
        return scope.groups[key]
    if any(context.typed(name).is_missing.any() for name in names):
        raise ValueError(f"The group column {column!r} has missing values.")
    found = {_identity(group): group for group in _groups_in(column, context)[0]}
    earlier = {_identity(group): group for group in scope.groups.get(key, ())}
    # An audit may read a column raw that the model has seen encoded.
    if scope.widen and {type(x) is str for x in found} != {
        type(x) is str for x in earlier
    }:
        earlier = {}
    by_spelling: dict[str, Any] = {}
    for identity, group in (found | earlier).items():
        if (
            other := by_spelling.setdefault(str(identity).casefold(), group)
        ) is not group:
            raise ValueError(
                f"The group column {column!r} has both {other!r} and {group!r}. Spell each "
                "group in one way, and different groups in more than their case."
            )
    return sorted(by_spelling.values(), key=_numbers_first)


def _numbers_first(group: object) -> list[Any]:
    values = group if isinstance(group, tuple) else [group]
    return [(0, x) if isinstance(x, Real | np.bool_) else (1, str(x)) for x in values]


def _steepened(p: Tensor, threshold: Any, label: int) -> Tensor:
    """Keep the values, but give them the gradient of a sigmoid that is twice as steep.

    Among many groups, some have hardly a sample near the threshold, and would spend their
    multipliers on probabilities that change no prediction. Two groups do better without,
    since a network learns the samples near its threshold by heart. On Adult with ten groups
    and a bound of 0.05, the gap on development data is 0.075 with this, and 0.106 without.
    """
    threshold = threshold[label] if np.ndim(threshold) else threshold
    above = (p * (1 - threshold)) ** 2
    below = ((1 - p) * threshold) ** 2
    steep = above / (above + below)
    return p.detach() + (steep - steep.detach())


class BoundRate(BoundRule):
    """Limits on how often a label is predicted, or rightly so, within some groups."""

    is_rate = True

    def __init__(
        self,
        title: str,
        label: int,
        column: object,
        limits: list[Limit],
        ratio: float | None = None,
    ) -> None:
        # Under a `ratio`, each higher rate is multiplied by it.
        self.ratio = ratio
        self.limits = limits
        self.title = title
        self.label = label
        self.column = column
        self.names = [limit.name for limit in limits]
        named = (rate for limit in limits for rate in (limit.higher, limit.lower))
        self.rates: list[Rate] = list(dict.fromkeys(filter(None, named)))
        self.needs_targets = any(m != "positive rate" for m, _ in self.rates)
        self.counts_all_rows = not self.needs_targets
        place = {rate: i for i, rate in enumerate([*self.rates, None])}
        self._higher, self._lower = torch.tensor(
            [(place[limit.higher], place[limit.lower]) for limit in limits]
        ).T
        self.bounds = torch.tensor([x.bound for x in limits], dtype=torch.float64)
        self._is_floor = limits[0].higher is None
        self.compares_groups = None not in limits[0][1:3]
        groups = {group: None for _, group in self.rates}
        self._has_many_groups = len(groups) > 2
        names = tuple(column) if isinstance(column, list) else (column,)
        self.numbers = GroupNumbers(names, isinstance(column, list), tuple(groups))
        if column is not None:
            self.groups = {names if isinstance(column, list) else column: list(groups)}
        measures = dict.fromkeys(m for m, _ in self.rates)
        numbers = {x: i for i, x in enumerate(groups)}
        self._measures = list(measures)
        self._n_groups = len(groups)
        self._cells = torch.tensor(
            [(self._measures.index(m), numbers[x]) for m, x in self.rates]
        ).T

    def measure(self, p: BaseProbabilities) -> tuple[Tensor, Tensor]:
        """Return each of `rates`, and the size of the group that it is a share of."""
        predicted = p._select("p", self.label)
        gold = p._gold(self.label)
        if predicted.requires_grad and self._has_many_groups:
            predicted = _steepened(predicted, p._threshold, self.label)
        gold = torch.full_like(predicted, -1) if gold is None else gold
        has = (gold == 1).to(predicted)
        lacks = (gold == 0).to(predicted)
        sides = torch.stack(
            [
                x
                for name in self._measures
                for x in _MEASURES[name](predicted, has, lacks)
            ]
        )
        sides = (sides if p._weights is None else sides * p._weights).flatten(1)
        if self.column is None:
            totals = sides.sum(1, keepdim=True)
        else:
            # Rows of no group, whose number is -1, land in one more column.
            groups = torch.from_numpy(
                p.context.passes(self.numbers).ravel() % (self._n_groups + 1)
            )
            totals = sides.new_zeros(len(sides), self._n_groups + 1).index_add(
                1, groups.to(sides.device), sides
            )
        measures, groups = self._cells
        hits = totals[2 * measures, groups]
        sizes = totals[2 * measures + 1, groups]
        return hits / sizes.where(sizes > 0, 1), sizes

    def _by_limit(self, values: Tensor, for_none: float) -> tuple[Tensor, Tensor]:
        values = torch.cat([values, values.new_full((1,), for_none)])
        return values[self._higher], values[self._lower]

    def excess(self, rates: Tensor, sizes: Tensor) -> Tensor:
        """Return how far each limit is exceeded, and NaN where a group is absent."""
        higher, lower = self._by_limit(rates, 0)
        is_measurable = torch.minimum(*self._by_limit(sizes, 1)) > 0
        higher = higher if self.ratio is None else self.ratio * higher
        return (higher - lower - self.bounds.to(rates)).where(is_measurable, torch.nan)

    def limited(self, rates: Tensor, sizes: Tensor) -> Tensor:
        """Return what each bound limits: a rate, a gap or a ratio."""
        higher, lower = self._by_limit(rates.where(sizes > 0, torch.nan), 0)
        if self.ratio is not None:
            return lower / higher
        return lower if self._is_floor else higher - lower

    def values(self, p: BaseProbabilities) -> Tensor:
        return self.excess(*self.measure(p)).nan_to_num(0)
