"""Find the output with the largest hinge loss, in any structure that can be maximised.

Choi and Stratos, "Handling Large Structural Costs in Neural Networks with Slack Rescaling".

An output y is a row of 0/1 parts. As a rival of gold it is a point (g, h):

    g = D(y)                  its cost
    h = 1 + f(y) - f(gold)    how far it falls short of a margin of 1

    margin rescaling:  max g + h - 1, which is one call of the oracle
    slack rescaling:   max g * h, which does not decompose, and so takes a search
    slack-margin:      the slack output if its loss is above 0, and else the margin output

The oracle gives max h + lambda * g, which is a corner of the points' convex hull.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

RESCALINGS = ("margin", "slack", "slack-margin")
# The exact search stops after this many oracle calls for one sample.
MAX_ORACLE_CALLS = 500
_TOLERANCE = 1e-10
_LEFT = 0
_RIGHT = 1

# Maps some samples, their scores and `known` to the best outputs; -1 where there is none.
# `known` fixes parts at 0 or 1, and leaves those at -1 open.
Oracle = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]


class MostViolating(NamedTuple):
    """The most violating output of each sample, and how it was found."""

    outputs: np.ndarray
    by_slack: np.ndarray
    oracle_calls: np.ndarray
    limit_reached: np.ndarray


def most_violating(
    oracle: Oracle,
    scores: np.ndarray,
    gold: np.ndarray,
    costs: np.ndarray,
    rescaling: str,
    *,
    exact: bool,
    for_slack: np.ndarray | None = None,
) -> MostViolating:
    """Maximise the loss, where an output y costs `costs . (y - gold)`.

    The arrays are (sample, part). `for_slack` holds the slack loss's maximisers, if they
    are known without a search.
    """
    rivals = _Rivals(oracle, scores, gold, costs)
    samples = np.arange(len(scores))
    if for_slack is not None:
        rivals.consider(samples, for_slack)
    elif rescaling != "margin":
        search = _branch_and_bound if exact else _search_hull
        search(rivals, samples, None)
    by_slack = (rivals.loss > 0) | (rescaling == "slack")
    by_margin = samples[~by_slack]
    outputs = rivals.outputs
    if len(by_margin):
        outputs[by_margin] = rivals.ask(by_margin, rivals.least_cost[by_margin], None)
    return MostViolating(outputs, by_slack, rivals.calls, rivals.limit_reached)


class _Rivals:
    """The best rival so far of each sample. Costs count in units of its least one."""

    def __init__(
        self, oracle: Oracle, scores: np.ndarray, gold: np.ndarray, costs: np.ndarray
    ) -> None:
        n_samples = len(scores)
        sizes = abs(costs)
        largest = np.maximum(sizes.max(1, initial=0), np.finfo(sizes.dtype).tiny)
        least = np.where(sizes > 0, sizes, largest[:, None]).min(1)
        self.oracle = oracle
        self.scores = scores
        self.gold = gold
        self.least_cost = least
        self.costs = costs / least[:, None]
        self.counts_errors = least == largest
        self.outputs = np.full(scores.shape, -1, np.int8)
        self.loss = np.full(n_samples, -np.inf)
        self.calls = np.zeros(n_samples, np.int64)
        self.limit_reached = np.zeros(n_samples, bool)

    def ask(
        self, samples: np.ndarray, lambdas: np.ndarray, known: np.ndarray | None
    ) -> np.ndarray:
        """Return the outputs that maximise h + lambda * g."""
        np.add.at(self.calls, samples, 1)
        augmented = self.scores[samples] + lambdas[:, None] * self.costs[samples]
        return self.oracle(samples, augmented, known)

    def consider(
        self, samples: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep the outputs that beat their sample's best, and return the g and h of all."""
        change = outputs - self.gold[samples]
        g = np.einsum("ij,ij->i", self.costs[samples], change)
        h = 1 + np.einsum("ij,ij->i", np.where(change, self.scores[samples], 0), change)
        g[outputs[:, 0] < 0] = np.nan
        loss = g * h
        # Where a sample occurs twice, its larger loss must be written last.
        order = loss.argsort()
        better = order[(loss > self.loss[samples])[order]]
        improved = samples[better]
        self.loss[improved] = loss[better]
        self.outputs[improved] = outputs[better]
        return g, h

    def can_improve(self, samples: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Mark the bounds that leave room for a larger loss than the best so far."""
        best = np.maximum(self.loss[samples], 0)
        return bounds > best + 1e-8 * (1 + best)


def _search_hull(
    rivals: _Rivals, samples: np.ndarray, known: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Run the paper's search: close in on the largest g * h from a corner on each side.

    Return a bound on the loss between the last two corners, and the parts where they differ.
    """
    n_rows = len(samples)
    # (side, row): the nearest corner on each side, with NaN until there is one.
    corner_g, corner_h = np.full((2, 2, n_rows), np.nan)
    corners = np.zeros((2, n_rows, rivals.gold.shape[1]), np.int8)
    bounds = np.full(n_rows, np.inf)
    rows = np.arange(n_rows)
    lambdas = np.ones(n_rows)
    while len(rows):
        # y = argmax h + lambda * g, with the value K
        active = samples[rows]
        outputs = rivals.ask(active, lambdas, None if known is None else known[rows])
        g, h = rivals.consider(active, outputs)
        value = h + lambdas * g

        # y is a new corner if K is above h + lambda * g at both old ones.
        left_value, right_value = corner_h[:, rows] + lambdas * corner_g[:, rows]
        is_new = ~(
            value <= np.fmax(left_value, right_value) + _TOLERANCE * (1 + abs(value))
        )

        # The peak lies to the right of y if h > lambda * g, and else to its left.
        side = np.where(h > lambdas * g, _LEFT, _RIGHT)
        replaced = side[is_new], rows[is_new]
        corner_g[replaced] = g[is_new]
        corner_h[replaced] = h[is_new]
        corners[replaced] = outputs[is_new]

        # Stop where no new corner came, or where none could beat the best.
        peak = _peak(value, lambdas, corner_g[:, rows], rivals.counts_errors[active])
        bound = np.minimum(bounds[rows], peak)
        bounds[rows] = bound
        rows = rows[is_new & rivals.can_improve(active, bound)]
        lambdas = _next_lambda(corner_g[:, rows], corner_h[:, rows])
    return bounds, corners[_LEFT] != corners[_RIGHT]


def _peak(
    value: np.ndarray, lambdas: np.ndarray, corner_g: np.ndarray, is_whole: np.ndarray
) -> np.ndarray:
    """Bound g * h between two corners, given that h + lambda * g <= K, the `value`."""
    # g * h <= g * (K - lambda * g), which is largest at g = K / (2 * lambda)
    left_g, right_g = corner_g
    g = np.maximum(value, 0) / np.maximum(2 * lambdas, _TOLERANCE)
    g = np.maximum(np.fmin(g, right_g), np.fmax(left_g, 1))
    g = np.where(is_whole, g.round(), g)
    return g * (value - lambdas * g)


def _next_lambda(corner_g: np.ndarray, corner_h: np.ndarray) -> np.ndarray:
    """Return the slope at which to ask the oracle next."""
    left_g, right_g = corner_g
    left_h, right_h = corner_h
    # With two corners, lambda = (h_left - h_right) / (g_right - g_left)
    chord = (left_h - right_h) / np.maximum(right_g - left_g, _TOLERANCE)
    # With one, lambda = h / g, the slope there of the curve on which g * h is constant
    tangent = np.fmax(left_h, right_h) / np.maximum(np.fmax(left_g, right_g), 1)
    return np.maximum(np.where(np.isnan(chord), tangent, chord), 0)


def _branch_and_bound(
    rivals: _Rivals, samples: np.ndarray, known: np.ndarray | None
) -> None:
    """Make the search exact: split on a part wherever a point inside the hull might win."""
    calls = rivals.calls
    limit_reached = rivals.limit_reached
    while len(samples):
        bounds, differ = _search_hull(rivals, samples, known)
        is_open = rivals.can_improve(samples, bounds)
        pending = np.bincount(samples[is_open], minlength=len(calls))
        limit_reached |= (pending > 0) & (calls + 2 * pending > MAX_ORACLE_CALLS)
        parents = np.flatnonzero(is_open & ~limit_reached[samples]).repeat(2)
        samples = samples[parents]
        differ = differ[parents]
        known = np.full(differ.shape, -1, np.int8) if known is None else known[parents]
        # A part of gold is best to split on, since it decides whether a cost is paid.
        parts = (differ * (1 + rivals.gold[samples])).argmax(1)
        branches = np.arange(len(samples))
        known[branches, parts] = branches % 2


def entries_to_change(gains: np.ndarray) -> np.ndarray:
    """Maximise the slack loss where entries are independent and errors cost alike.

    `gains[sample, entry]` is what the entry's best wrong value scores above the gold one.
    The best output with k errors changes the k largest gains, so a sort is exact.
    """
    order = np.argsort(-gains, axis=1, kind="stable")
    errors = np.arange(1, gains.shape[1] + 1)
    # g = k, and h = 1 + the sum of the k largest gains
    losses = errors * (1 + np.take_along_axis(gains, order, 1).cumsum(1))
    n_errors = np.where(losses.max(1) > 0, losses.argmax(1) + 1, 0)
    change = np.empty(gains.shape, bool)
    np.put_along_axis(change, order, errors <= n_errors[:, None], 1)
    return change
