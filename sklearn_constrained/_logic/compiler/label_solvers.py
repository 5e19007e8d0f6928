"""Maximisers for logic that needs no circuit, or has none: a sort, a cut, a program."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._logic.compiler.compiler import MAX_GATES
from sklearn_constrained._logic.compiler.linear_forms import build_program
from sklearn_constrained._logic.compiler.propositions import Propositions
from sklearn_constrained._logic.inequalities import (
    Statement,
    implications_in,
    inequalities_in,
)
from sklearn_constrained._logic.kernels.circuit import FALSE, TRUE
from sklearn_constrained._logic.kernels.closure import best_closure
from sklearn_constrained._logic.kernels.label_program import Infeasible
from sklearn_constrained._logic.structures.circuit import CircuitBuilder, TooLarge

# Counting takes a gate for each label and each count. It may use this many.
MAX_COUNTING_GATES = 10 * MAX_GATES


class AtMostK(Structure):
    """At most k of all the variables."""

    def __init__(self, k: int) -> None:
        self.k = k

    @classmethod
    def recognise(cls, statements: Sequence[Statement]) -> "AtMostK | None":
        (left, right, bound), *others = inequalities_in(statements)
        is_plain = not others and not right and set(map(type, left)) == {int}
        return cls(bound) if is_plain and len(set(left)) == len(left) else None

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        k = self.k
        known = evidence.known_or_open(scores.shape)
        scores = np.where(known < 0, scores, np.where(known, np.inf, -np.inf))
        chosen = (scores > 0).view(np.int8)
        if k < scores.shape[1]:
            others = np.argpartition(-scores, k, axis=1)[:, k:]
            np.put_along_axis(chosen, others, 0, axis=1)
        chosen[(known == 1).sum(1) > k] = -1
        return chosen

    def build(self, builder: CircuitBuilder, variables: list[int]) -> int:
        """Add a counter to a circuit, and return its gate."""
        k = min(self.k, len(variables))
        if len(variables) * k > MAX_COUNTING_GATES:
            raise TooLarge
        # `within[c + 1]` holds where at most c of the variables so far are on.
        within = [FALSE] + [TRUE] * (k + 1)
        for variable in variables:
            within[1:] = [
                builder.decide(variable, if_off, if_on)
                for if_on, if_off in pairwise(within)
            ]
        return within[-1]


class _RowByRow(Structure):
    """Solves, one at a time, the rows whose best labels break a rule."""

    @abstractmethod
    def _best(
        self, scores: np.ndarray, known: np.ndarray, seconds: float | None
    ) -> np.ndarray:
        """Solve one row, or raise Infeasible or TimeoutError."""

    @abstractmethod
    def _hold_in(self, models: np.ndarray) -> np.ndarray: ...

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        known = evidence.known_or_open(scores.shape)
        chosen = np.where(known < 0, scores > 0, known).astype(np.int8)
        for row in np.flatnonzero(~self._hold_in(chosen)).tolist():
            try:
                chosen[row] = self._best(
                    scores[row].astype(np.float64), known[row], time_limit
                )
            except Infeasible:
                chosen[row] = -1
            except TimeoutError:
                raise OutOfTime(row) from None
        return chosen


class Closure(_RowByRow):
    """Plain implications in any graph."""

    def __init__(self, pairs: np.ndarray, n_variables: int) -> None:
        self.pairs = pairs
        tails = pairs.ravel()
        starts = np.append(0, np.cumsum(np.bincount(tails, minlength=n_variables)))
        self._graph = starts, np.argsort(tails, kind="stable"), pairs[:, ::-1].ravel()

    @classmethod
    def recognise(
        cls, statements: Sequence[Statement], n_variables: int
    ) -> "Closure | None":
        pairs = implications_in(statements)
        return None if None in pairs else cls(np.array(pairs), n_variables)

    def _hold_in(self, models: np.ndarray) -> np.ndarray:
        premises, conclusions = self.pairs.T
        return np.all(models[:, premises] <= models[:, conclusions], axis=1)

    def _best(
        self, scores: np.ndarray, known: np.ndarray, seconds: float | None
    ) -> np.ndarray:
        is_open = (known < 0) & (scores > -np.inf)
        decisive = 1 + 2 * abs(scores[is_open]).sum()
        is_on = known == 1
        forced = np.where(is_on, decisive, -decisive)
        chosen = best_closure(np.where(is_open, scores, forced), *self._graph)
        if (chosen != is_on)[~is_open].any():
            raise Infeasible
        return chosen


class IntegerProgram(_RowByRow):
    """Any logic, at a cost that can be exponential."""

    def __init__(self, statements: Sequence[Statement], n_variables: int) -> None:
        self.logic = Propositions(statements, n_variables)
        self.program = build_program(statements, n_variables)

    def _hold_in(self, models: np.ndarray) -> np.ndarray:
        return self.logic.hold_in(models)

    def _best(
        self, scores: np.ndarray, known: np.ndarray, seconds: float | None
    ) -> np.ndarray:
        return self.program.best(scores, seconds, known)
