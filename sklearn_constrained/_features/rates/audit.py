"""The rates of groups, as a report gives them."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from scipy import stats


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

    group: Hashable
    measure: str
    size: int
    rate: float
    low: float
    high: float


def with_interval(rate: float, size: float) -> tuple[float, float, float]:
    """Return a rate, and the ends of its 95% Wilson interval."""
    if not size:
        return math.nan, math.nan, math.nan
    # The interval does not depend on `p`, and this one spares the test a search.
    test = stats.binomtest(round(rate * size), round(size), p=rate)
    low, high = test.proportion_ci(method="wilson")
    return rate, float(low), float(high)
