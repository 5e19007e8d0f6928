"""Measure rates within groups, for training and for a report."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Self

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
        self.title = title
        self.label = label
        self.column = column
        self.limits = limits
        self.ratio = ratio
        # What each higher rate is multiplied by.
        self.factor = ratio or 1
        names, highers, lowers, bounds = zip(*limits, strict=True)
        self.names = list(names)
        self.bounds = torch.tensor(bounds, dtype=torch.float64)
        self._is_floor = None in highers
        self.compares_groups = None not in highers + lowers
        pairs = list(zip(highers, lowers, strict=True))
        rates = list(dict.fromkeys(x for pair in pairs for x in pair if x))
        self.rates: list[Rate] = rates
        place = {rate: i for i, rate in enumerate([*rates, None])}
        self._sides = torch.tensor([(place[a], place[b]) for a, b in pairs]).T
        measures = tuple(dict.fromkeys(m for m, _ in rates))
        groups = tuple(dict.fromkeys(g for _, g in rates))
        self._measures = measures
        self._cells = torch.tensor(
            [(measures.index(m), groups.index(g)) for m, g in rates]
        ).T
        self.needs_targets = measures != ("positive rate",)
        self.counts_all_rows = not self.needs_targets
        self.numbers = GroupNumbers.of(column, groups)
        if column is not None:
            self.groups = {self.numbers.key: list(groups)}

    def measure(self, p: BaseProbabilities) -> tuple[Tensor, Tensor]:
        """Return each of `rates`, and the size of the group that it is a share of."""
        label = self.label
        n_groups = len(self.numbers.groups)
        predicted = p._select("p", label)
        gold = p._gold(label)
        if predicted.requires_grad and n_groups > 2:
            predicted = _steepened(predicted, p._threshold, label)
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
            width = n_groups + 1
            groups = torch.from_numpy(p.context.passes(self.numbers).ravel() % width)
            totals = sides.new_zeros(len(sides), width)
            totals = totals.index_add(1, groups.to(sides.device), sides)
        measures, groups = self._cells
        hits = totals[2 * measures, groups]
        sizes = totals[2 * measures + 1, groups]
        return hits / sizes.where(sizes > 0, 1), sizes

    def _by_limit(self, values: Tensor, for_none: float) -> tuple[Tensor, Tensor]:
        """Pick, from a value for each of `rates`, the higher and lower side of each limit."""
        values = torch.cat([values, values.new_full((1,), for_none)])
        higher, lower = self._sides
        return values[higher], values[lower]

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
    def describe(cls, rules: Sequence[Self], findings: Findings) -> None:
        judgement = findings.judgement
        tables = findings.tables
        head = judgement.predictions.head
        priced = [x["title"] for x in head.found.get("prices", ())]
        for rule in rules:
            title = rule.title
            rates, sizes = rule.measure(judgement.all_predictions)
            measured = zip(rule.rates, rates.tolist(), sizes.tolist(), strict=True)
            by_rate: dict[Rate | None, GroupRate] = {
                (m, g): GroupRate(g, m, round(n), *with_interval(x, n))
                for (m, g), x, n in measured
            }
            tables["rates"][title] = list(by_rate.values())
            tables["outcomes"][title] = head.labels.keys[rule.label]
            gaps = rule.limited(rates, sizes).tolist()
            rows = findings.rows_of(rule)
            for row, gap, limit in zip(rows, gaps, rule.limits, strict=True):
                row.update(gap=gap, interval=rule._interval(limit, by_rate))
                if title in priced:
                    row["status"] = "calibrated"

    @np.errstate(all="ignore")
    def _interval(
        self, limit: Limit, by_rate: dict[Rate | None, GroupRate]
    ) -> tuple[float, float]:
        """Return a 95% interval for what a bound limits, joining two as Newcombe does."""
        *_, a, a_low, a_high = by_rate[limit.higher or limit.lower]
        if not self.compares_groups:
            return a_low, a_high
        *_, b, b_low, b_high = by_rate[limit.lower]
        if self.ratio is None:
            low = a - b - np.hypot(a - a_low, b_high - b)
            high = a - b + np.hypot(a_high - a, b - b_low)
        else:
            logs = np.log(np.divide([(a_high, a_low), (b_low, b_high)], [[a], [b]]))
            low, high = np.divide(b, a) * np.exp([-1, 1] * np.hypot(*logs))
        return float(low), float(high)
