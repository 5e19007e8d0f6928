"""What some decisions tell of a rate on new data."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from sklearn_constrained._features.rates.measures import BoundRate, Limit, Rate

_DISTANCES = np.linspace(0, 4, 81)


class Assessment(NamedTuple):
    """A rate, a gap or a ratio, and the worst that it is on new data with some confidence."""

    bound: float
    estimate: float
    confidence_bound: float
    n_rows: int
    # 1 if `bound` is a ceiling, and -1 if it is a floor.
    sign: int
    # Whether no decision could make it much surer, as when a gap is closed within its noise.
    is_at_best: bool = False
    # Whether it is a gap that the rows show to be too wide, beyond any chance.
    is_open: bool = False

    def excess(self, *, is_sure: bool = True) -> float:
        """Return how far the confidence bound, or else the estimate, is past the bound."""
        value = self.confidence_bound if is_sure else self.estimate
        return self.sign * (value - self.bound)

    def shortfall(self) -> float:
        """Return the part of the excess that better decisions could remove."""
        return 0 if self.is_at_best else max(self.excess(), 0)


class RateSample:
    """The rows on which one rule is measured. Each counts as `worth` of a new row."""

    def __init__(
        self,
        rule: BoundRate,
        gold: np.ndarray,
        groups: np.ndarray,
        weights: np.ndarray,
        worth: float,
    ) -> None:
        self.rule = rule
        self.worth = worth
        has_label = gold == 1
        among = {
            "positive rate": True,
            "recall": has_label,
            "false positive rate": gold == 0,
            "precision": gold >= 0,
        }
        self.cells: dict[Rate | None, tuple[np.ndarray, ...]] = {}
        for measure, group in rule.rates:
            rows = np.flatnonzero(
                among[measure]
                & (groups == rule.numbers.groups.index(group))
                & (weights > 0)
            )
            self.cells[measure, group] = rows, weights[rows], has_label[rows]

    def _rate(self, cell: Any, decisions: np.ndarray) -> tuple[float, float, int]:
        """Return a rate, the size of a plain sample that is as sure, and its rows."""
        rows, weights, has_label = self.cells[cell]
        hits = decisions[rows]
        if cell[0] == "precision":
            weights = weights[hits]
            hits = has_label[hits]
        total = weights.sum()
        if not total:
            return 0.0, 1e-9, 0
        return (
            min(weights @ hits / total, 1.0),
            self.worth * total**2 / (weights @ weights),
            len(hits),
        )

    def assessor(
        self, decisions: np.ndarray, confidence: float
    ) -> Callable[[Limit], Assessment]:
        """Return a function that assesses limits, and measures each rate only once."""
        rate_of = functools.cache(lambda cell: self._rate(cell, decisions))
        return functools.partial(self._assess, rate_of, confidence)

    def _assess(
        self,
        rate_of: Callable[[object], tuple[float, float, int]],
        confidence: float,
        limit: Limit,
    ) -> Assessment:
        """Bound a rate as Clopper and Pearson do, and two by the normal approximation."""
        rule = self.rule
        _, higher_cell, lower_cell, bound = limit
        # The rule must hold in all of its groups at once.
        n_tails = 2 if rule.compares_groups else 1
        risk = (1 - confidence) * n_tails / len(rule.limits)
        if higher_cell is None:
            rate, size, n_rows = rate_of(lower_cell)
            if lower_cell and lower_cell[0] == "precision" and confidence > 0.5:
                # It wavers as the price rises, and the search would stop at a lucky peak.
                risk /= 2
            # At full weight, the added miss would cost a small sample much of its accuracy.
            least = _least(rate, size, risk, added_miss=self.worth)
            return Assessment(-bound, rate, least, n_rows, -1)
        higher, n, n_higher = rate_of(higher_cell)
        if lower_cell is None:
            most = 1 - _least(1 - higher, n, risk)
            return Assessment(bound, higher, most, n_higher, 1)
        lower, m, n_lower = rate_of(lower_cell)
        n_rows = n_higher + n_lower
        gap = higher - lower
        error = np.hypot(rule.factor * _error(higher, n), _error(lower, m))
        # With a ratio, what is bounded is `lower - ratio * higher`.
        excess = rule.factor * higher - lower - bound
        is_closed = gap <= max(error / 4, 1 / (n_higher + 1) + 1 / (n_lower + 1))
        n_groups = len(rule.numbers.groups)
        if n_groups > 2 and gap - excess < _margins(risk)[0] * error:
            # No decision could promise it. Chasing its noise would spoil the other groups.
            is_small = min(n, m) < max(n, m) / 10
            noise = 3 if is_small else math.sqrt(2 * math.log(n_groups / 2))
            is_closed |= excess <= 0 or gap <= noise * error
        is_open = not is_closed and excess > -_quantile(0.01 / len(rule.limits)) * error
        if rule.ratio is not None:
            worst = lower + _quantile(risk) * error
            higher = max(higher, 1e-9)
            ratios = lower / higher, worst / higher
            return Assessment(rule.ratio, *ratios, n_rows, -1, is_closed, is_open)
        margin = np.interp(abs(gap) / error, _DISTANCES, _margins(risk)) * error
        return Assessment(bound, gap, gap + margin, n_rows, 1, is_closed, is_open)


_quantile = functools.lru_cache(special.ndtri)


@functools.lru_cache
def _margins(risk: float) -> np.ndarray:
    """In standard errors, for each of `_DISTANCES`. A gap near 0 may miss on either side."""
    return special.chndtrix(1 - risk, 1, _DISTANCES**2) ** 0.5 - _DISTANCES


def _least(rate: float, size: float, risk: float, added_miss: float = 1) -> float:
    """Return the lower confidence bound of a rate. Clopper and Pearson add one miss."""
    misses = (1 - rate) * size + added_miss
    return special.betaincinv(rate * size, misses, risk) if rate else 0.0


def _error(rate: float, size: float) -> float:
    # A hit and a miss are added, so that a rate of 0 in a small group is not certain.
    smoothed = (rate * size + 1) / (size + 2)
    return (smoothed * (1 - smoothed) / (size + 2)) ** 0.5
