"""The rates of groups, as a report gives them."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import BoundRule
from sklearn_constrained._features.rates.measures import BoundRate
from sklearn_constrained._utils.names import abridged


class GroupRate(NamedTuple):
    """One group's rate in a :class:`ViolationReport`.

    Attributes
    ----------
    group : object
        A value of the rule's column, a tuple for several columns, or else the label.
    measure : str
        "positive rate", "recall", "false positive rate" or "precision".
    size : int
        The samples that the rate is a share of.
    rate, low, high : float
        The rate and its 95% Wilson interval. NaN if `size` is 0.
    """

    group: Any
    measure: str
    size: int
    rate: float
    low: float
    high: float


def group_rates(rule: BoundRate, p: Probabilities) -> list[GroupRate]:
    rates, sizes = (values.tolist() for values in rule.measure(p))
    return [
        GroupRate(group, measure, round(size), *_with_interval(rate, size))
        for (measure, group), rate, size in zip(rule.rates, rates, sizes, strict=True)
    ]


def _with_interval(rate: float, size: float) -> tuple[float, float, float]:
    if not size:
        return math.nan, math.nan, math.nan
    # The interval does not depend on `p`, and this one spares the test a search.
    interval = stats.binomtest(round(rate * size), round(size), p=rate).proportion_ci(
        method="wilson"
    )
    return rate, float(interval.low), float(interval.high)


def intervals(rule: BoundRate, rates: list[GroupRate]) -> list[tuple[float, float]]:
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


def excesses(rule: BoundRule, p: Probabilities) -> np.ndarray:
    """Return how far each bound is exceeded. Where it cannot be told, warn and give NaN."""
    if not isinstance(rule, BoundRate):
        return rule.values(p).numpy()
    rates, sizes = rule.measure(p)
    if (p.targets is not None or not rule.needs_targets) and (
        absent := [
            f"the {m} of {g!r}"
            for (m, g), n in zip(rule.rates, sizes, strict=True)
            if not n
        ]
    ):
        warnings.warn(
            f"{rule.title} is not measurable for every group: no sample counts "
            f"toward {abridged(absent)}.",
            stacklevel=4,
        )
    return rule.excess(rates, sizes).numpy()
