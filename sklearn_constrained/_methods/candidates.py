"""Ask an oracle for rivals of gold, and keep the one with the largest slack loss.

Outputs are rows of 0/1 parts. `known` fixes parts at 0 or 1, and leaves those at -1 open.
"""

from collections.abc import Callable

import numpy as np

# Maps the samples, their scores and `known` to the best outputs; -1 where there is none.
Oracle = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]


class Candidates:
    """The best rival so far of each sample. Costs count in units of its least one."""

    def __init__(
        self, oracle: Oracle, scores: np.ndarray, gold: np.ndarray, costs: np.ndarray
    ) -> None:
        self.oracle = oracle
        self.scores = scores
        self.gold = gold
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

    def can_improve(self, samples: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        best = np.maximum(self.loss[samples], 0)
        return bounds > best + 1e-8 * (1 + best)
