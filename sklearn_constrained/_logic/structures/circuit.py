"""A compiled circuit as a structure, and the means to build one."""

from collections.abc import Iterable, Sequence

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
    """Compiling passed a limit. `compiled` lists the statements that had fitted."""

    def __init__(self, compiled: Sequence[int] = ()) -> None:
        self.compiled = list(compiled)


class Circuit(Structure):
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
        if (rest := np.isnan(log_z)).any():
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
    """Numbers each distinct gate once. `_kernels._circuit` describes the layout."""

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
        if a == FALSE or b == FALSE:
            a = c
            b = d
            c = FALSE
            d = FALSE
        if c == FALSE or d == FALSE:
            if a == FALSE or b == FALSE:
                return FALSE
            if a == TRUE or b == TRUE:
                return b if a == TRUE else a
            c = d = FALSE
        return self._numbers.setdefault((a, b, c, d), self._first + len(self._numbers))

    def decide(self, variable: int, if_off: int, if_on: int) -> int:
        return self.gate(self.off(variable), if_off, self.on(variable), if_on)

    def product(self, gates: Iterable[int]) -> int:
        total = TRUE
        for gate in gates:
            total = self.gate(total, gate)
        return total

    def finish(
        self, roots: list[int], free: list[int], variables: np.ndarray | None = None
    ) -> Circuit:
        """Join the roots and the free variables, over only `variables` if given."""
        root = self.product([*roots, *(self.decide(v, TRUE, TRUE) for v in free)])
        gates = [*self._numbers, (root, TRUE, FALSE, FALSE)]
        is_used = [False] * (self._first + len(gates) - 1) + [True]
        for number in range(len(gates) - 1, -1, -1):
            if is_used[self._first + number]:
                for operand in gates[number]:
                    is_used[operand] = True
        is_kept = np.array(is_used)
        is_kept[: self._first] = variables is None
        if variables is not None:
            is_kept[[FALSE, TRUE, *self.off(variables), *self.on(variables)]] = True  # type: ignore[arg-type, misc]
        kept = np.array(gates)[is_kept[self._first :]]
        return Circuit((np.cumsum(is_kept) - 1)[kept].astype(np.uint32))
