"""Outputs that are few enough to list. They need no kernel, and so no time to compile."""

import itertools

import numpy as np

from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._logic.compiler.propositions import Propositions


def best_columns(totals: np.ndarray, k: int) -> np.ndarray:
    """List each row's k largest columns in order, and -1 once no finite one is left."""
    padded = np.pad(totals, ((0, 0), (0, k)), constant_values=-np.inf)
    order = np.argsort(-padded, axis=1, kind="stable")[:, :k]
    return np.where(np.take_along_axis(padded, order, 1) == -np.inf, -1, order)


class ListedOutputs(Structure):
    """All 0/1 vectors that satisfy some logic, as the rows of a table."""

    def __init__(self, logic: Propositions) -> None:
        every = np.array(
            list(itertools.product([0, 1], repeat=logic.n_variables)), np.int8
        )
        valid = every[logic.hold_in(every)]
        # One more row, which stands for no output.
        self._rows = np.vstack([valid, np.full(logic.n_variables, -1, np.int8)])
        self._outputs = valid.astype(np.float64)

    def _totals(self, scores: np.ndarray, evidence: Evidence) -> np.ndarray:
        """Return (sample, output): each score, or minus infinity if it is ruled out."""
        outputs = self._outputs
        is_barred = scores == -np.inf
        totals = np.where(is_barred, 0, scores) @ outputs.T
        known = evidence.known
        if known is not None:
            totals[(known == 1) @ (1 - outputs).T > 0] = -np.inf
            is_barred |= known == 0
        if is_barred.any():
            totals[is_barred @ outputs.T > 0] = -np.inf
        return totals

    def _probabilities(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log partitions, and the probability of each output."""
        totals = self._totals(scores, evidence)
        best = totals.max(1, initial=-np.inf)
        weights = np.exp(totals - np.where(best > -np.inf, best, 0)[:, None])
        sums = np.maximum(weights.sum(1), 1)
        return best + np.log(sums), weights / sums[:, None]

    def add_up(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        log_z, p = self._probabilities(scores, evidence)
        return log_z, p @ self._outputs

    def covariance(
        self, scores: np.ndarray, evidence: Evidence, direction: np.ndarray
    ) -> np.ndarray:
        p = self._probabilities(scores, evidence)[1]
        along = direction @ self._outputs.T
        return (p * (along - (p * along).sum(1, keepdims=True))) @ self._outputs

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        if not len(self._outputs):
            return np.full(scores.shape, -1, np.int8)
        totals = self._totals(scores, evidence)
        return self._rows[np.where(totals.max(1) > -np.inf, totals.argmax(1), -1)]

    def top_k(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        k: int,
        time_limit: float | None = None,
    ) -> np.ndarray:
        return self._rows[best_columns(self._totals(scores, evidence), k)]
