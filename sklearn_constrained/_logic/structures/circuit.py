"""A compiled circuit as a structure, and the means to build one."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._logic.kernels.circuit import (
    FALSE,
    TRUE,
    best_models,
    sum_models,
    top_models,
)
from sklearn_constrained._logic.kernels.circuit_probabilities import sum_probabilities


class TooLarge(Exception):
    """Compiling passed a limit, after the first `n_fitted` statements had fitted."""

    def __init__(self, n_fitted: int = 0) -> None:
        self.n_fitted = n_fitted


class Circuit(Structure):
    """The models of a circuit, as outputs."""

    def __init__(self, gates: np.ndarray) -> None:
        self.gates = gates

    def _problem(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, ...]:
        known = np.require(evidence.known_or_open(scores.shape), np.int8, ["C", "W"])
        return self.gates, np.require(scores, np.float64, ["C", "W"]), known

    def add_up(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        gates, scores, known = self._problem(scores, evidence)
        log_z, marginals = sum_probabilities(gates, scores, known)
        rest = np.isnan(log_z)
        if rest.any():
            log_z[rest], marginals[rest] = sum_models(
                gates, scores[rest], known[rest], np.empty((0, 0))
            )
        return log_z, marginals

    def covariance(
        self, scores: np.ndarray, evidence: Evidence, direction: np.ndarray
    ) -> np.ndarray:
        return sum_models(*self._problem(scores, evidence), direction)[1]

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        return best_models(*self._problem(scores, evidence))

    def top_k(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        k: int,
        time_limit: float | None = None,
    ) -> np.ndarray:
        return top_models(*self._problem(scores, evidence), k)


class CircuitBuilder:
    """Numbers each distinct gate once. `kernels.circuit` describes the layout."""

    def __init__(self, n_variables: int) -> None:
        self._first = self.off(n_variables)
        self._numbers: dict[tuple[int, int, int, int], int] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    @staticmethod
    def off(variable: int) -> int:
        return 2 + 2 * variable

    @staticmethod
    def on(variable: int) -> int:
        return 3 + 2 * variable

    def gate(self, a: int, b: int, c: int = FALSE, d: int = FALSE) -> int:
        """Return `a * b + c * d`. Where both tie, a search takes the first product."""
        if FALSE in (a, b):
            a = c
            b = d
            c = d = FALSE
        if FALSE in (a, b):
            return FALSE
        if FALSE in (c, d):
            if TRUE in (a, b):
                return b if a == TRUE else a
            c = d = FALSE
        return self._numbers.setdefault((a, b, c, d), self._first + len(self._numbers))

    def decide(self, variable: int, if_off: int, if_on: int) -> int:
        """Return the gate that is one of two others, by the value of a variable."""
        return self.gate(self.off(variable), if_off, self.on(variable), if_on)

    def finish(
        self, roots: list[int], free: list[int], variables: Iterable[int] | None = None
    ) -> Circuit:
        """Join the roots and the free variables, over only `variables` if given."""
        either_way = [self.decide(variable, TRUE, TRUE) for variable in free]
        root = reduce(self.gate, roots + either_way, TRUE)
        gates = [*self._numbers, (root, TRUE, FALSE, FALSE)]
        first = self._first
        is_used = [False] * (first + len(self)) + [True]
        for number, inputs in reversed(list(enumerate(gates, first))):
            if is_used[number]:
                for operand in inputs:
                    is_used[operand] = True
        is_kept = np.array(is_used)
        is_kept[:first] = variables is None
        if variables is not None:
            literals = [x for v in variables for x in (self.off(v), self.on(v))]
            is_kept[[FALSE, TRUE, *literals]] = True
        kept = np.array(gates)[is_kept[first:]]
        return Circuit((np.cumsum(is_kept) - 1)[kept].astype(np.uint32))
