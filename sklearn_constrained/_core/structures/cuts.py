"""The best output of any structure under linear inequalities, by its own decoder.

A multiplier on each inequality moves the scores, so that the decoder's best output bounds all
outputs that obey them. Branching closes the gap that is left.
"""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sklearn_constrained._core.structures.search import (
    OutOfTime,
    lowering,
    others,
    split,
)
from sklearn_constrained._utils.deadline import Deadline

# Scores that agree to so many decimals are a tie.
_DECIMALS = 7
_TIE = 10.0**-_DECIMALS
_SWEEPS = 3
# A multiplier that outweighs any score.
_DECISIVE = 1e9


class Cuts(NamedTuple):
    """`matrix @ output.ravel() <= bounds`, for one sample."""

    matrix: sparse.csr_array
    bounds: np.ndarray

    def __or__(self, more: "Cuts") -> "Cuts":
        matrix = sparse.vstack([self.matrix, more.matrix], "csr")
        return Cuts(matrix, np.append(self.bounds, more.bounds))

    @classmethod
    def changing(cls, output: np.ndarray, parts: np.ndarray | bool = True) -> "Cuts":
        """Demand that at least one of some parts differs from `output`."""
        signs = ((2.0 * output - 1) * parts).reshape(1, -1)
        return cls(sparse.csr_array(signs), (signs > 0).sum(1) - 1.0)

    def excess(self, outputs: np.ndarray) -> np.ndarray:
        """Return (output, cut). At most 0 means that it holds."""
        return (self.matrix @ outputs.reshape(len(outputs), -1).T).T - self.bounds


class Relaxation:
    """One sample's search. `maximise` takes its scores, and some versions of the evidence."""

    def __init__(
        self,
        maximise: Callable[[np.ndarray, np.ndarray], np.ndarray],
        scores: np.ndarray,
        known: np.ndarray,
        cuts: Cuts,
        deadline: Deadline,
    ) -> None:
        self.maximise = maximise
        self.scores = scores
        self.known = known
        self.cuts = cuts
        self.deadline = deadline
        self.best: np.ndarray | None = None
        self.best_total = -np.inf

    def solve(self, groups: np.ndarray | None) -> np.ndarray | None:
        """Return the best output, or None if there is none."""
        cuts = self.cuts
        multipliers = self._multipliers()
        moved = self._moved(multipliers)
        heap: list[tuple[float, int, np.ndarray, np.ndarray]] = []
        # Among ties, the least fixed of the latest branches leads down to a valid output.
        arrival = itertools.count(step=-1)
        branches = self.known[None]
        while True:
            outputs = self._decode(moved, branches) if len(branches) else branches
            for output, known in zip(outputs[::-1], branches[::-1], strict=True):
                if output.flat[0] >= 0:
                    bound = _total(moved, output) + multipliers @ cuts.bounds
                    key = -round(bound, _DECIMALS)
                    heapq.heappush(heap, (key, next(arrival), output, known))
            if not heap or -heap[0][0] <= self.best_total + _TIE:
                return self.best
            _, _, output, known = heapq.heappop(heap)
            (excess,) = cuts.excess(output[None])
            if excess.max() > 0:
                changes = lowering(output, self._factors(excess.argmax()), groups)
                branches = split(known, output, changes, groups)[:-1]
            else:
                branches = others(known, output)

    def _decode(self, scores: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Maximise, and remember the best output so far that obeys all cuts."""
        if self.deadline.remaining < 0:
            raise OutOfTime(0, self.best)
        outputs = self.maximise(scores, known)
        for output in outputs[(self.cuts.excess(outputs) <= 0).all(1)]:
            total = _total(self.scores, output)
            if total > self.best_total and output.flat[0] >= 0:
                self.best = output
                self.best_total = total
        return outputs

    def _factors(self, cut: int) -> np.ndarray:
        return self.cuts.matrix[cut].toarray().reshape(self.scores.shape)

    def _moved(self, multipliers: np.ndarray) -> np.ndarray:
        return self.scores - (multipliers @ self.cuts.matrix).reshape(self.scores.shape)

    def _multipliers(self) -> np.ndarray:
        """Lower the bound by one multiplier at a time. Any multipliers give a true bound."""
        multipliers = np.zeros(len(self.cuts.bounds))
        n_searches = np.zeros(len(multipliers))
        output = self._decode(self.scores, self.known[None])[0]
        while True:
            (excess,) = self.cuts.excess(output[None])
            is_open = (excess > 0) & (n_searches < _SWEEPS)
            if not is_open.any():
                return multipliers
            cut = int(np.where(is_open, n_searches, np.inf).argmin())
            n_searches[cut] += 1
            step, output = self._line_search(self._moved(multipliers), cut, output)
            multipliers[cut] += step

    def _line_search(
        self, scores: np.ndarray, cut: int, breaking: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return the least multiplier under which a best output obeys a cut, and that output.

        The next to try is always that at which an obeying and a breaking output tie.
        """
        factors = self._factors(cut)
        bound = self.cuts.bounds[cut]
        known = self.known[None]
        obeying = self._decode(scores - _DECISIVE * factors, known)[0]
        if _total(factors, obeying) > bound:
            return 0.0, breaking
        while True:
            lead = _total(scores, breaking) - _total(scores, obeying)
            step = max(lead, 0) / (_total(factors, breaking) - _total(factors, obeying))
            moved = scores - step * factors
            output = self._decode(moved, known)[0]
            if _total(moved, output) <= _total(moved, obeying) + _TIE:
                return step, obeying
            if _total(factors, output) > bound:
                if _total(moved, output) <= _total(moved, breaking) + _TIE:
                    return step, obeying
                breaking = output
            else:
                obeying = output


def _total(scores: np.ndarray, output: np.ndarray) -> float:
    return float(scores[output == 1].sum())
