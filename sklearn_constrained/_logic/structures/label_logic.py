"""The labels that satisfy some logic, each group of rules by the method that suits it."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.product import Product
from sklearn_constrained._core.structures.structure import Evidence, Structure
from sklearn_constrained._logic.compiler.compiler import (
    MAX_COMPILE_SECONDS,
    compile_logic,
)
from sklearn_constrained._logic.compiler.label_solvers import (
    AtMostK,
    Closure,
    IntegerProgram,
)
from sklearn_constrained._logic.compiler.label_tree import LabelTree
from sklearn_constrained._logic.compiler.propositions import Propositions, renumbered
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.kernels.forest import sum_forest
from sklearn_constrained._logic.structures.circuit import CircuitBuilder, TooLarge
from sklearn_constrained._logic.structures.listed_outputs import ListedOutputs
from sklearn_constrained._utils.deadline import Deadline

# With no more labels and conditions than these, all outputs are listed.
_MOST_LISTED = 8


def _budget(seconds: float | None) -> Deadline:
    """Count the processor's time, so that a busy machine compiles the same rules."""
    return Deadline(seconds, time.process_time)


class LabelLogic(Structure):
    """Labels under `formulas`, and under `axioms`, which no sum may drop.

    Each condition on the input is one more variable, which the evidence fixes. Groups of
    statements that share no variable are solved apart.
    """

    def __init__(
        self,
        unrestricted: Structure,
        n_labels: int,
        formulas: Sequence[Statement],
        axioms: list[Statement],
    ) -> None:
        self._unrestricted = unrestricted
        self.formulas = formulas
        self.axioms = axioms
        self.logic = Propositions([*axioms, *formulas], n_labels)
        self.components = self.logic.components()
        self._is_listed = self.logic.n_variables <= _MOST_LISTED
        if self._is_listed:
            self._circuit = ListedOutputs(self.logic)

    @property
    def unrestricted(self) -> Structure:
        return self._unrestricted

    def _statements(self, positions: Sequence[int]) -> list[Statement]:
        return [self.logic.statements[position] for position in positions]

    def _compile(
        self, builder: CircuitBuilder, component: Any, deadline: Deadline
    ) -> int:
        """Return the gate of a component, or raise TooLarge."""
        variables, positions = component
        statements = self._statements(positions)
        if tree := LabelTree.recognise(statements, variables):
            return tree.build(builder)
        if count := AtMostK.recognise(statements):
            return count.build(builder, variables.tolist())
        root, n_compiled = compile_logic(
            builder, statements, self.logic.n_labels, deadline
        )
        if n_compiled < len(positions):
            raise TooLarge(positions[:n_compiled])
        return root

    def _largest_summable(self, component: Any, compiled: list[int]) -> list[int]:
        """Choose between the statements that compiled, and a tree of implications."""
        axioms = [position for position in component[1] if position < len(self.axioms)]
        if axioms:
            return compiled if len(compiled) > len(axioms) else axioms
        tree = LabelTree.largest_among(self._statements(component[1]))
        return max([component[1][i] for i in tree], compiled, key=len)

    def summable(self, time_limit: float | None) -> tuple[Structure, list[Formula]]:
        if self._is_listed:
            return self, []
        builder = CircuitBuilder(self.logic.n_variables)
        deadline = _budget(time_limit)
        roots = []
        dropped = set()
        for component in self.components:
            try:
                roots.append(self._compile(builder, component, deadline))
            except TooLarge as error:
                kept = self._largest_summable(component, error.compiled)
                dropped |= set(component[1]) - set(kept)
        if not dropped:
            self._circuit = builder.finish(roots, self._unnamed())
            return self, []
        formulas = dict(enumerate(self.formulas, len(self.axioms)))
        left_out = [formulas.pop(position) for position in sorted(dropped)]
        smaller, more = self.unrestricted.restrict([*formulas.values()]).summable(None)
        return smaller, left_out + more

    def _unnamed(self) -> list[int]:
        named = [np.zeros(0, int), *(variables for variables, _ in self.components)]
        return np.setdiff1d(
            np.arange(self.logic.n_variables), np.concatenate(named)
        ).tolist()

    @cached_property
    def _circuit(self) -> Structure | None:
        """All statements as one circuit; None if they are too tangled."""
        builder = CircuitBuilder(self.logic.n_variables)
        deadline = _budget(MAX_COMPILE_SECONDS)
        try:
            roots = [
                self._compile(builder, component, deadline)
                for component in self.components
            ]
        except TooLarge:
            return None
        return builder.finish(roots, self._unnamed())

    @cached_property
    def _forest(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self._is_listed or self.logic.conditions:
            return None
        labels = np.arange(self.logic.n_labels)
        tree = LabelTree.recognise(self.logic.statements, labels)
        return tree.as_forest() if tree else None

    @cached_property
    def _maximiser(self) -> Structure:
        """Compile only what no sort or cut solves, and search what does not compile."""
        builder = CircuitBuilder(self.logic.n_variables)
        deadline = _budget(MAX_COMPILE_SECONDS)
        roots = []
        searched = list[tuple[Structure, Any]]()
        for variables, positions in self.components:
            numbers = {variable: i for i, variable in enumerate(variables.tolist())}
            statements = self._statements(positions)
            solver: Structure | None = None
            if not LabelTree.recognise(statements, variables):
                statements = renumbered(statements, numbers)
                solver = AtMostK.recognise(statements) or Closure.recognise(
                    statements, len(numbers)
                )
            if solver is None:
                try:
                    roots.append(
                        self._compile(builder, (variables, positions), deadline)
                    )
                    continue
                except TooLarge:
                    solver = IntegerProgram(statements, len(numbers))
            searched.append((solver, variables))
        if not searched:
            return builder.finish(roots, self._unnamed())
        taken = np.concatenate([variables for _, variables in searched])
        rest = np.setdiff1d(np.arange(self.logic.n_variables), taken)
        if len(rest):
            searched.append((builder.finish(roots, self._unnamed(), rest), rest))
        return Product(searched, self.logic.n_variables)

    def _with_conditions(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, Evidence]:
        if not self.logic.conditions:
            return scores, evidence
        facts = [evidence.facts[condition] for condition in self.logic.conditions]
        known = np.column_stack([evidence.known_or_open(scores.shape), *facts])
        return np.pad(scores, ((0, 0), (0, len(facts)))), Evidence(
            known.astype(np.int8)
        )

    def _summing(self) -> Structure:
        if self._circuit is None:
            raise ValueError(
                "These rules are too tangled to sum over: their circuit would pass the "
                "limit on its size, or on the time to compile. They can still be maximised."
            )
        return self._circuit

    def add_up(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, np.ndarray]:
        if evidence.known is None and self._forest is not None:
            return sum_forest(*self._forest, np.require(scores, np.float64, ["C", "W"]))
        log_z, marginals = self._summing().add_up(
            *self._with_conditions(scores, evidence)
        )
        return log_z, marginals[:, : self.logic.n_labels]

    def covariance(
        self, scores: np.ndarray, evidence: Evidence, direction: np.ndarray
    ) -> np.ndarray:
        direction = self._with_conditions(direction, evidence)[0]
        problem = self._with_conditions(scores, evidence)
        return self._summing().covariance(*problem, direction)[:, : self.logic.n_labels]

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        solver = vars(self).get("_circuit") or self._maximiser
        chosen = solver.maximise(*self._with_conditions(scores, evidence), time_limit)
        return chosen[:, : self.logic.n_labels]

    def top_k(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        k: int,
        time_limit: float | None = None,
    ) -> np.ndarray:
        solver = self._circuit or self._maximiser
        chosen = solver.top_k(*self._with_conditions(scores, evidence), k, time_limit)
        return chosen[..., : self.logic.n_labels]
