"""Measure rates within groups, for training and for a report."""

import itertools
import warnings
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._audit.judgement import Described, Findings
from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._features.rates.audit import GroupRate, with_interval
from sklearn_constrained._features.rates.groups import GroupNumbers
from sklearn_constrained._utils.names import abridged

# A measure, such as "recall", and the group in which it is taken.
Rate = tuple[str, Hashable]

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


def _steepened(p: Tensor, threshold: float | np.ndarray, label: int) -> Tensor:
    """Keep the values, but give them the gradient of a sigmoid that is twice as steep.

    Among many groups, some have hardly a sample near the threshold, and would spend their
    multipliers on probabilities that change no prediction. Two groups do better without,
    since a network learns the samples near its threshold by heart. On Adult with ten groups
    and a bound of 0.05, the gap on development data is 0.075 with this, and 0.106 without.
    """
    threshold = threshold[label] if isinstance(threshold, np.ndarray) else threshold
    above = (p * (1 - threshold)) ** 2
    below = ((1 - p) * threshold) ** 2
    steep = above / (above + below)
    return p.detach() + (steep - steep.detach())


class BoundRate(Described):
    """Limits on how often a label is predicted, or rightly so, within some groups."""

    is_aggregate = True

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

    def audited(self, p: BaseProbabilities) -> Tensor:
        """Return how far each bound is exceeded. Where it cannot be told, warn and give NaN."""
        rates, sizes = self.measure(p)
        absent = [
            f"the {m} of {g!r}"
            for (m, g), n in zip(self.rates, sizes, strict=True)
            if not n
        ]
        if absent and (p.targets is not None or not self.needs_targets):
            warnings.warn(
                f"{self.title} is not measurable for every group: no sample counts "
                f"toward {abridged(absent)}.",
                stacklevel=4,
            )
        return self.excess(rates, sizes)

    @classmethod
    def describe(cls, findings: Findings) -> None:
        judgement = findings.judgement
        head = judgement.predictions.head
        priced = [x["title"] for x in head.found.get("prices", ())]
        for rule in judgement.rules.of_kind(cls):
            rates, sizes = rule.measure(judgement.all_predictions())
            measured = zip(rule.rates, rates.tolist(), sizes.tolist(), strict=True)
            by_group = [
                GroupRate(g, m, round(n), *with_interval(x, n))
                for (m, g), x, n in measured
            ]
            findings.tables["rates"][rule.title] = by_group
            findings.tables["outcomes"][rule.title] = head.labels.keys[rule.label]
            findings.set(rule, "gap", rule.limited(rates, sizes).tolist())
            findings.set(rule, "interval", _intervals(rule, by_group))
            if rule.title in priced:
                findings.set(rule, "status", itertools.repeat("calibrated"))


def _intervals(rule: BoundRate, rates: list[GroupRate]) -> list[tuple[float, float]]:
    """Return a 95% interval for what each bound limits, joining two as Newcombe does."""
    by_cell = dict(zip(rule.rates, rates, strict=True))
    found = []
    for limit in rule.limits:
        a, b = (by_cell[x or limit.higher or limit.lower] for x in limit[1:3])  # type: ignore[index]
        sides = np.array(
            [[a.rate - a.low, a.high - a.rate], [b.high - b.rate, b.rate - b.low]]
        )
        with np.errstate(all="ignore"):
            if not rule.compares_groups:
                ends = np.array([a.low, a.high])
            elif rule.ratio is None:
                ends = a.rate - b.rate + np.hypot(*sides) * [-1, 1]
            else:
                logs = np.log(
                    np.divide([[a.high, a.low], [b.low, b.high]], [[a.rate], [b.rate]])
                )
                ends = np.divide(b.rate, a.rate) * np.exp([-1, 1] * np.hypot(*logs))
        found.append((float(ends[0]), float(ends[1])))
    return found
