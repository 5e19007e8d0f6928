"""The rates of groups, as a report gives them."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from .._utils import abridged
from ..constraints import BoundRate, BoundRule, Probabilities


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


def excesses(rule: BoundRule, p: Probabilities) -> np.ndarray:
    """Return how far each bound is exceeded. Where it cannot be told, warn and give NaN."""
    if not isinstance(rule, BoundRate):
        return rule.values(p).numpy()
    rates, sizes = rule.measure(p)
    if absent := [
        f"the {m} of {g!r}"
        for (m, g), n in zip(rule.rates, sizes, strict=True)
        if not n
    ]:
        warnings.warn(
            f"{rule.title} is not measurable for every group: no sample counts "
            f"toward {abridged(absent)}.",
            stacklevel=4,
        )
    return rule.excess(rates, sizes).numpy()
