"""What some decisions tell of a rate on new data."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from sklearn_constrained._features.rates.measures import BoundRate, Limit, Rate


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

    def excess(self, *, is_sure: bool = True) -> float:
        return self.sign * (
            (self.confidence_bound if is_sure else self.estimate) - self.bound
        )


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
        among = {
            "positive rate": True,
            "recall": gold == 1,
            "false positive rate": gold == 0,
            "precision": gold >= 0,
        }
        self.cells: dict[Rate | None, tuple[np.ndarray, ...]] = {}
        for measure, group in rule.rates:
            rows = np.flatnonzero(
                among[measure] & (groups == rule.numbers.groups.index(group))
            )
            self.cells[measure, group] = rows, weights[rows], gold[rows] == 1

    def _rate(self, cell: Any, decisions: np.ndarray) -> tuple[float, float, int]:
        """Return a rate, the size of a plain sample that is as sure, and its rows."""
        rows, weights, has_label = self.cells[cell]
        hits = decisions[rows]
        if cell[0] == "precision":
            hits, weights = has_label[hits], weights[hits]
        total = weights.sum()
        if not total:
            return 0.0, 1e-9, 0
        return (
            min(weights @ hits / total, 1.0),
            self.worth * total**2 / (weights @ weights),
            len(hits),
        )

    def assess(
        self, limit: Limit, decisions: np.ndarray, confidence: float
    ) -> Assessment:
        """Bound a rate as Clopper and Pearson do, and two by the normal approximation."""
        rule = self.rule
        # The rule must hold in all of its groups at once.
        risk = (1 - confidence) * (1 + rule.compares_groups) / len(rule.limits)
        if not rule.compares_groups:
            rate, size, n_rows = self._rate(limit.higher or limit.lower, decisions)
            share = 1 - rate if limit.higher else rate
            least = (
                special.betaincinv(share * size, (1 - share) * size + 1, risk)
                if share
                else 0.0
            )
            if limit.higher:
                return Assessment(limit.bound, rate, 1 - least, n_rows, 1)
            return Assessment(-limit.bound, rate, least, n_rows, -1)
        (higher, n, n_higher), (lower, m, n_lower) = (
            self._rate(x, decisions) for x in limit[1:3]
        )
        error = np.hypot((rule.ratio or 1) * _error(higher, n), _error(lower, m))
        is_closed = bool(
            higher - lower <= max(error / 4, 1 / (n_higher + 1) + 1 / (n_lower + 1))
        )
        if rule.ratio is not None:
            worst = lower + special.ndtri(risk) * error
            higher = max(higher, 1e-9)
            return Assessment(
                rule.ratio,
                lower / higher,
                worst / higher,
                n_higher + n_lower,
                -1,
                is_closed,
            )
        # A gap near 0 may miss its bound on either side.
        distance = min(abs(higher - lower) / error, 4)
        margin = (special.chndtrix(1 - risk, 1, distance**2) ** 0.5 - distance) * error
        return Assessment(
            limit.bound,
            higher - lower,
            higher - lower + margin,
            n_higher + n_lower,
            1,
            is_closed,
        )


def _error(rate: float, size: float) -> float:
    # A hit and a miss are added, so that a rate of 0 in a small group is not certain.
    smoothed = (rate * size + 1) / (size + 2)
    return (smoothed * (1 - smoothed) / (size + 2)) ** 0.5
