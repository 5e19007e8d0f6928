"""The output with the largest hinge loss, for any structure that can be maximised.

Choi and Stratos, "Handling Large Structural Costs in Neural Networks with Slack
Rescaling". An output y is a point (g, h): g is its cost, and h = 1 + f(y) - f(gold) is
how far it falls short of a margin of 1. Its slack loss is g * h. The oracle maximises
h + lambda * g, and so finds the corners of the points' convex hull.

Outputs are rows of 0/1 parts. `known` fixes parts at 0 or 1, and leaves those at -1 open.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

RESCALINGS = ("margin", "slack", "slack-margin")
# The exact search stops after this many oracle calls for one sample.
MAX_ORACLE_CALLS = 500
_TOLERANCE = 1e-10

# Maps the samples, their scores and `known` to the best outputs; -1 where there is none.
Oracle = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]


class Rivals(NamedTuple):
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
) -> Rivals:
    """Maximise the loss, where an output y costs `costs . (y - gold)`.

    `for_slack` holds the slack loss's maximisers, if they are known without a search.
    """
    search = _Search(oracle, scores, gold, costs)
    if for_slack is not None:
        search.consider(search.samples, for_slack)
    elif rescaling != "margin":
        search.maximise_slack(exact=exact)
    by_slack = (search.loss > 0) | (rescaling == "slack")
    if len(rest := np.flatnonzero(~by_slack)):
        search.outputs[rest] = search.ask(rest, search.least_cost[rest], None)
    return Rivals(search.outputs, by_slack, search.calls, search.limit_reached)


@dataclass
class _Corners:
    """For each branch a corner of its hull, with a NaN cost while none is known."""

    g: np.ndarray
    h: np.ndarray
    outputs: np.ndarray

    @classmethod
    def unknown(cls, shape: tuple[int, ...]) -> "_Corners":
        g, h = np.full((2, shape[0]), np.nan)
        return cls(g, h, np.zeros(shape, np.int8))


class _Search:
    """Counts costs in units of each sample's least one, so that their scale is moot."""

    def __init__(
        self, oracle: Oracle, scores: np.ndarray, gold: np.ndarray, costs: np.ndarray
    ) -> None:
        self.oracle, self.scores, self.gold = oracle, scores, gold
        sizes = abs(costs)
        largest = np.maximum(sizes.max(1, initial=0), np.finfo(sizes.dtype).tiny)
        self.least_cost = np.where(sizes > 0, sizes, largest[:, None]).min(1)
        self.costs = costs / self.least_cost[:, None]
        self.counts_errors = self.least_cost == largest
        self.samples = np.arange(len(scores))
        self.outputs = np.full(scores.shape, -1, np.int8)
        self.loss = np.full(len(scores), -np.inf)
        self.calls = np.zeros(len(scores), np.int64)
        self.limit_reached = np.zeros(len(scores), bool)

    def ask(
        self, samples: np.ndarray, lambdas: np.ndarray, known: np.ndarray | None
    ) -> np.ndarray:
        np.add.at(self.calls, samples, 1)
        augmented = self.scores[samples] + lambdas[:, None] * self.costs[samples]
        return self.oracle(samples, augmented, known)

    def consider(
        self, samples: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep the outputs that beat their sample's best. Return their g and h."""
        change = outputs - self.gold[samples]
        g = np.einsum("ij,ij->i", self.costs[samples], change)
        h = 1 + np.einsum("ij,ij->i", np.where(change, self.scores[samples], 0), change)
        g[outputs[:, 0] < 0] = np.nan
        order = np.argsort(g * h)
        better = order[(g * h > self.loss[samples])[order]]
        self.loss[samples[better]] = (g * h)[better]
        self.outputs[samples[better]] = outputs[better]
        return g, h

    def maximise_slack(self, *, exact: bool) -> None:
        """Search the hull; if `exact`, split wherever a point below it might win."""
        samples, known = self.samples, None
        while len(samples):
            bounds, differ = self._search_hull(samples, known)
            is_open = exact & self._can_improve(samples, bounds)
            pending = np.bincount(samples[is_open], minlength=len(self.calls))
            self.limit_reached |= (pending > 0) & (
                self.calls + 2 * pending > MAX_ORACLE_CALLS
            )
            is_open &= ~self.limit_reached[samples]
            if not is_open.any():
                return
            known = np.full(differ.shape, -1, np.int8) if known is None else known
            samples, known = (
                np.repeat(x[is_open], 2, axis=0) for x in (samples, known)
            )
            # A part of gold is best to split on, since it decides whether a cost is paid.
            parts = (
                differ[is_open].repeat(2, axis=0) * (1 + self.gold[samples])
            ).argmax(1)
            known[np.arange(len(known)), parts] = np.arange(len(known)) % 2

    def _search_hull(
        self, samples: np.ndarray, known: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bracket the peak of g * h between two neighbouring corners of each hull.

        Returns a bound on the loss between them, and the parts in which they differ.
        """
        shape = len(samples), self.scores.shape[1]
        left, right = _Corners.unknown(shape), _Corners.unknown(shape)
        lambdas, bounds = np.ones(len(samples)), np.full(len(samples), np.inf)
        rows = np.arange(len(samples))
        while len(rows):
            own, asked = samples[rows], lambdas[rows]
            outputs = self.ask(own, asked, None if known is None else known[rows])
            g, h = self.consider(own, outputs)
            reached = h + asked * g
            before = np.fmax(*(x.h[rows] + asked * x.g[rows] for x in (left, right)))
            is_new = ~(reached <= before + _TOLERANCE * (1 + abs(reached)))
            is_rising = h > asked * g
            for side, is_own in ((left, is_rising), (right, ~is_rising)):
                taken, at = is_new & is_own, rows[is_new & is_own]
                side.g[at] = g[taken]
                side.h[at] = h[taken]
                side.outputs[at] = outputs[taken]
            lowest, highest = np.fmax(left.g[rows], 1), np.fmin(right.g[rows], np.inf)
            peak = self._peak(own, reached, asked, lowest, highest)
            bounds[rows] = np.minimum(bounds[rows], peak)
            rows = rows[is_new & self._can_improve(own, bounds[rows])]
            lambdas[rows] = _next_lambda(left, right, rows)
        return bounds, left.outputs != right.outputs

    def _peak(
        self,
        samples: np.ndarray,
        reached: np.ndarray,
        lambdas: np.ndarray,
        lowest: np.ndarray,
        highest: np.ndarray,
    ) -> np.ndarray:
        """Bound g * h for g in a range, given that h + lambda * g <= `reached`."""
        g = np.maximum(reached, 0) / np.maximum(2 * lambdas, _TOLERANCE)
        g = np.maximum(np.minimum(g, highest), lowest)
        g = np.where(self.counts_errors[samples], g.round(), g)
        return g * (reached - lambdas * g)

    def _can_improve(self, samples: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        best = np.maximum(self.loss[samples], 0)
        return bounds > best + 100 * _TOLERANCE * (1 + best)


def _next_lambda(left: _Corners, right: _Corners, rows: np.ndarray) -> np.ndarray:
    """Take the slope between both corners, or else that of g * h at the one there is."""
    g, h = np.fmax(left.g[rows], right.g[rows]), np.fmax(left.h[rows], right.h[rows])
    width = np.maximum(right.g[rows] - left.g[rows], _TOLERANCE)
    chord = (left.h[rows] - right.h[rows]) / width
    return np.maximum(np.where(np.isnan(chord), h / np.maximum(g, 1), chord), 0)


def entries_to_change(gains: np.ndarray) -> np.ndarray:
    """Maximise the slack loss where entries are independent and errors cost alike.

    `gains[sample, entry]` is what the entry's best wrong value scores above the gold one.
    The best output with k errors changes the k largest gains, so a sort is exact.
    """
    order = np.argsort(-gains, axis=1, kind="stable")
    errors = np.arange(1, gains.shape[1] + 1)
    losses = errors * (1 + np.take_along_axis(gains, order, 1).cumsum(1))
    n_errors = np.where(losses.max(1) > 0, losses.argmax(1) + 1, 0)
    change = np.empty(gains.shape, bool)
    np.put_along_axis(change, order, errors <= n_errors[:, None], 1)
    return change
