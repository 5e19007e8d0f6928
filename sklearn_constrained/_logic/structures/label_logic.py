"""The labels that satisfy some logic, each group of rules by the method that suits it."""

import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sklearn_constrained._core.rules.protocol import Formula
from sklearn_constrained._core.structures.cuts import Cuts
from sklearn_constrained._core.structures.product import Product
from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._core.structures.structure import Evidence, Parts, Structure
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
from sklearn_constrained._logic.compiler.linear_forms import build_program
from sklearn_constrained._logic.compiler.propositions import Component, Propositions
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.kernels.forest import sum_forest
from sklearn_constrained._logic.kernels.label_program import (
    Infeasible,
    LabelProgram,
    Unfinished,
)
from sklearn_constrained._logic.structures.circuit import CircuitBuilder, TooLarge
from sklearn_constrained._logic.structures.listed_outputs import ListedOutputs
from sklearn_constrained._utils.deadline import Deadline

# With no more labels and conditions than these, all outputs are listed.
_MOST_LISTED = 8


def _budget(seconds: float | None) -> Deadline:
    """Set a deadline in processor time, so that a busy machine compiles the same rules."""
    return Deadline(seconds, time.process_time)


def _sort_or_cut(component: Component) -> Structure | None:
    """Return a maximiser that needs no circuit, if there is one and it is the faster."""
    variables, _, statements = component
    if LabelTree.recognise(statements, variables):
        return None
    own = component.standalone()
    return AtMostK.recognise(own) or Closure.recognise(own, len(variables))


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
        logic = Propositions([*axioms, *formulas], n_labels)
        self.logic = logic
        self.n_labels = n_labels
        self.n_variables = logic.n_variables
        self.components = logic.components()
        self._is_listed = logic.n_variables <= _MOST_LISTED
        if self._is_listed:
            self._circuit = ListedOutputs(logic)

    @property
    def unrestricted(self) -> Structure:
        return self._unrestricted

    def _compile(
        self, builder: CircuitBuilder, component: Component, deadline: Deadline
    ) -> int:
        """Return the gate of a component, or raise TooLarge."""
        variables, _, statements = component
        tree = LabelTree.recognise(statements, variables)
        if tree:
            return tree.build(builder)
        count = AtMostK.recognise(statements)
        if count:
            return count.build(builder, variables.tolist())
        return compile_logic(builder, statements, self.n_labels, deadline)

    def _largest_summable(self, component: Component, n_fitted: int) -> list[int]:
        """Return the positions of the statements to keep, of a component that is too large.

        They are the first ones, which had fitted, or else a tree of implications.
        """
        _, positions, statements = component
        fitted = positions[:n_fitted]
        others = [position for position in positions if position < len(self.axioms)]
        if not others:
            others = [positions[i] for i in LabelTree.largest_among(statements)]
        return max(others, fitted, key=len)

    def summable(self, time_limit: float | None) -> tuple[Structure, list[Formula]]:
        if self._is_listed:
            return self, []
        builder = CircuitBuilder(self.n_variables)
        deadline = _budget(time_limit)
        roots = []
        dropped = set()
        for component in self.components:
            try:
                roots.append(self._compile(builder, component, deadline))
            except TooLarge as error:
                kept = self._largest_summable(component, error.n_fitted)
                dropped |= set(component.positions) - set(kept)
        if not dropped:
            self._circuit = builder.finish(roots, self._outside(self.components))
            return self, []
        formulas = dict(enumerate(self.formulas, len(self.axioms)))
        left_out = [formulas.pop(position) for position in sorted(dropped)]
        smaller, more = self.unrestricted.restrict([*formulas.values()]).summable(None)
        return smaller, left_out + more

    def _outside(self, components: list[Component]) -> list[int]:
        """List the variables that are in none of these components."""
        inside = {x for variables, _, _ in components for x in variables.tolist()}
        return [x for x in range(self.n_variables) if x not in inside]

    @cached_property
    def _circuit(self) -> Structure | None:
        """All statements as one circuit; None if they are too tangled."""
        builder = CircuitBuilder(self.n_variables)
        deadline = _budget(MAX_COMPILE_SECONDS)
        try:
            roots = [self._compile(builder, x, deadline) for x in self.components]
        except TooLarge:
            return None
        return builder.finish(roots, self._outside(self.components))

    @cached_property
    def _forest(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The arguments of `sum_forest`; None if the rules are no forest."""
        if self._is_listed or self.logic.conditions:
            return None
        tree = LabelTree.recognise(self.logic.statements, np.arange(self.n_labels))
        return tree.as_forest() if tree else None

    @cached_property
    def _maximiser(self) -> Structure:
        """The quickest way to the best output: a sort or a cut, a circuit, or a program."""
        builder = CircuitBuilder(self.n_variables)
        deadline = _budget(MAX_COMPILE_SECONDS)
        roots = []
        uncompiled = []
        factors: list[tuple[Structure, Parts]] = []
        for component in self.components:
            variables = component.variables
            solver = _sort_or_cut(component)
            if solver is None:
                try:
                    roots.append(self._compile(builder, component, deadline))
                    continue
                except TooLarge:
                    solver = IntegerProgram(component.standalone(), len(variables))
            uncompiled.append(component)
            factors.append((solver, variables))
        free = self._outside(self.components)
        if not factors:
            return builder.finish(roots, free)
        rest = self._outside(uncompiled)
        if rest:
            factors.append((builder.finish(roots, free, rest), np.array(rest)))
        return Product(factors, self.n_variables)

    def _with_conditions(
        self, scores: np.ndarray, evidence: Evidence
    ) -> tuple[np.ndarray, Evidence]:
        """Append a column for each condition: a score of 0, and its value as known."""
        facts = [evidence.facts[condition] for condition in self.logic.conditions]
        if not facts:
            return scores, evidence
        known = np.column_stack([evidence.known_or_open(scores.shape), *facts])
        padded = np.pad(scores, ((0, 0), (0, len(facts))))
        return padded, Evidence(known.astype(np.int8))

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
        return log_z, marginals[:, : self.n_labels]

    def covariance(
        self, scores: np.ndarray, evidence: Evidence, direction: np.ndarray
    ) -> np.ndarray:
        direction = self._with_conditions(direction, evidence)[0]
        problem = self._with_conditions(scores, evidence)
        return self._summing().covariance(*problem, direction)[:, : self.n_labels]

    def maximise(
        self, scores: np.ndarray, evidence: Evidence, time_limit: float | None = None
    ) -> np.ndarray:
        solver = vars(self).get("_circuit") or self._maximiser
        chosen = solver.maximise(*self._with_conditions(scores, evidence), time_limit)
        return chosen[:, : self.n_labels]

    @cached_property
    def _program(self) -> LabelProgram:
        return build_program(self.logic.statements, self.n_variables)

    def best_under(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        cuts: Cuts,
        groups: np.ndarray | None,
        deadline: Deadline,
    ) -> np.ndarray | None:
        scores, evidence = self._with_conditions(scores, evidence)
        known = evidence.known_or_open(scores.shape)
        program = self._program.under(*cuts)
        try:
            chosen = program.best(scores[0], deadline.limit, known[0])
        except Infeasible:
            return None
        except Unfinished as error:
            raise OutOfTime(0, error.best[: self.n_labels]) from None
        return chosen[: self.n_labels].view(np.int8)

    def top_k(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        k: int,
        time_limit: float | None = None,
    ) -> np.ndarray:
        solver = self._circuit or self._maximiser
        chosen = solver.top_k(*self._with_conditions(scores, evidence), k, time_limit)
        return chosen[..., : self.n_labels]
