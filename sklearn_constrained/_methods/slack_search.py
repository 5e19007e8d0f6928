"""The hull search of Choi and Stratos, "Handling Large Structural Costs in Neural Networks
with Slack Rescaling".

An output y is a point (g, h), with its cost g and its shortfall h = 1 + f(y) - f(gold).

    goal:    max g * h
    oracle:  max h + lambda * g, which is a corner of the points' convex hull
    repeat:  a corner with h > lambda * g lies left of the peak, and any other right of it;
             lambda <- the slope between the nearest corners on both sides
    stop:    when no new corner comes, or none could beat the best
"""

from typing import NamedTuple

import numpy as np

from sklearn_constrained._methods.candidates import Candidates

_TOLERANCE = 1e-10


def search_hull(
    rivals: Candidates, samples: np.ndarray, known: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return a bound on the loss between the last corners, and where those differ."""
    left, right = (
        _Corners.unknown(len(samples), rivals.gold.shape[1]) for _ in range(2)
    )
    lambdas = np.ones(len(samples))
    bounds = np.full(len(samples), np.inf)
    rows = np.arange(len(samples))
    while len(rows):
        active = samples[rows]
        slope = lambdas[rows]
        outputs = rivals.ask(active, slope, None if known is None else known[rows])
        g, h = rivals.consider(active, outputs)
        reached = h + slope * g
        before = np.fmax(left.value(rows, slope), right.value(rows, slope))
        is_new = ~(reached <= before + _TOLERANCE * (1 + abs(reached)))
        left.replace(rows, is_new & (h > slope * g), g, h, outputs)
        right.replace(rows, is_new & ~(h > slope * g), g, h, outputs)
        peak = _peak(
            reached, slope, left.g[rows], right.g[rows], rivals.counts_errors[active]
        )
        bounds[rows] = np.minimum(bounds[rows], peak)
        rows = rows[is_new & rivals.can_improve(active, bounds[rows])]
        lambdas[rows] = _next_lambda(left, right, rows)
    return bounds, left.outputs != right.outputs


class _Corners(NamedTuple):
    """For each branch a corner of its hull, with a NaN cost while none is known."""

    g: np.ndarray
    h: np.ndarray
    outputs: np.ndarray

    @classmethod
    def unknown(cls, n_branches: int, n_parts: int) -> "_Corners":
        g, h = np.full((2, n_branches), np.nan)
        return cls(g, h, np.zeros((n_branches, n_parts), np.int8))

    def value(self, rows: np.ndarray, lambdas: np.ndarray) -> np.ndarray:
        return self.h[rows] + lambdas * self.g[rows]

    def replace(self, rows: np.ndarray, where: np.ndarray, *corner: np.ndarray) -> None:
        for kept, new in zip(self, corner, strict=True):
            kept[rows[where]] = new[where]


def _peak(
    reached: np.ndarray,
    lambdas: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
    is_whole: np.ndarray,
) -> np.ndarray:
    """Bound g * h for g in a range, given that h + lambda * g <= `reached`."""
    g = np.maximum(reached, 0) / np.maximum(2 * lambdas, _TOLERANCE)
    g = np.maximum(np.fmin(g, highest), np.fmax(lowest, 1))
    g = np.where(is_whole, g.round(), g)
    return g * (reached - lambdas * g)


def _next_lambda(left: _Corners, right: _Corners, rows: np.ndarray) -> np.ndarray:
    """Take the slope between both corners, or else that of g * h at the one there is."""
    g = np.fmax(left.g[rows], right.g[rows])
    h = np.fmax(left.h[rows], right.h[rows])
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
