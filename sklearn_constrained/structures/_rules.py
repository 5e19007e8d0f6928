"""Restrict a structure by a model's rules, and tell by name what goes wrong."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._utils import abridged
from ..constraints import (
    LabelIndex,
    RateConstraint,
    RuleSet,
    Scope,
    Statement,
    TrainOnly,
    is_enforceable,
    list_rules,
    name_of,
)
from ._compile._compiler import MAX_COMPILE_SECONDS
from ._compile._diagnosis import (
    find_contradiction,
    impossible_labels,
    smallest_conflict,
)
from ._compile._propositions import conditions_in
from ._projection import Projection
from ._structure import Evidence, OutOfTime, Structure


def refuse_callables(
    constraints: Any, subject: str, advice: str, *, and_rates: bool = False
) -> None:
    """Raise if a rule that is meant to be enforced cannot be."""
    exempt = TrainOnly if and_rates else TrainOnly | RateConstraint
    for rule in list_rules(constraints):
        if not is_enforceable(rule) and not isinstance(rule, exempt):
            reason = "a rate" if isinstance(rule, RateConstraint) else "not built in"
            raise ValueError(
                f"{subject} cannot enforce the constraint {name_of(rule)} as it "
                f"is {reason}. {advice}"
            )


def check_logic(rules: RuleSet, labels: LabelIndex, *, warn: bool) -> None:
    """Raise on contradictory rules, and warn of labels that they make impossible."""
    formulas = (formula for rule in rules.rules for formula in rule.formulas)
    statements = [formula for formula in formulas if isinstance(formula, Statement)]
    if conflict := find_contradiction(statements, labels):
        names = abridged([statement.name for statement in conflict], 20, "; ")
        raise ValueError(
            f"These constraints are contradictory, as no output satisfies them: {names}."
        )
    if warn and statements and (columns := impossible_labels(statements, labels)):
        warnings.warn(
            f"The constraints make {len(columns)} of {len(labels)} labels impossible: "
            f"{abridged([repr(labels.keys[i]) for i in columns])}.",
            stacklevel=2,
        )


class ValidOutputs:
    """The outputs of `space` that satisfy the enforceable ones among some constraints.

    `unsummed` names the constraints that an earlier fit left out of the sum.
    """

    def __init__(
        self,
        space: Structure,
        labels: LabelIndex,
        constraints: Any,
        unsummed: Sequence[str] | None = None,
    ) -> None:
        self.space, self.labels, self._unsummed = space, labels, unsummed
        own = list(filter(is_enforceable, list_rules(constraints)))
        self.rules = RuleSet(own, Scope(labels, space.unit))
        self.names = self.rules.names
        self.formulas = [
            formula for rule in self.rules.rules for formula in rule.formulas
        ]
        for name, formula in zip(self.names, self.formulas, strict=True):
            if not isinstance(formula, space.accepts):
                raise ValueError(
                    f"This estimator cannot enforce the constraint {name}. Wrap it in "
                    "TrainOnly(...) to use it in training alone."
                )
        check_logic(self.rules, labels, warn=False)
        self.statements = [x for x in self.formulas if isinstance(x, Statement)]
        exemptions = (getattr(formula, "unless", None) for formula in self.formulas)
        self.conditions = [*conditions_in(self.statements), *filter(None, exemptions)]
        self.structure = self._restricted(self.formulas)

    def _restricted(self, formulas: Sequence[Any]) -> Structure:
        return self.space.restrict(formulas) if formulas else self.space

    @cached_property
    def _summed(self) -> tuple[Structure, np.ndarray]:
        is_summed = ~np.isin(self.names, self._unsummed or [])
        wanted = [x for x, own in zip(self.formulas, is_summed, strict=True) if own]
        structure = self.structure if is_summed.all() else self._restricted(wanted)
        # What fitted once must fit again, however busy the machine is.
        structure, dropped = structure.summable(
            MAX_COMPILE_SECONDS if self._unsummed is None else None
        )
        left_out = set(map(id, dropped))
        return structure, is_summed & np.array(
            [id(x) not in left_out for x in self.formulas], bool
        )

    @property
    def summable(self) -> Structure:
        return self._summed[0]

    @property
    def is_summed(self) -> np.ndarray:
        return self._summed[1]

    @cached_property
    def projection(self) -> Projection:
        return Projection(self.statements, self.labels)

    def facts(self, context: Mapping[Hashable, Any]) -> dict[Any, np.ndarray]:
        return {condition: condition.holds(context) for condition in self.conditions}

    def best(
        self,
        scores: np.ndarray,
        evidence: Evidence,
        rows: np.ndarray,
        time_limit: float | None,
    ) -> np.ndarray:
        """Return the best valid outputs of the samples `rows`, or raise for one of them."""
        try:
            chosen = self.structure.maximise(scores, evidence, time_limit)
        except OutOfTime as error:
            raise out_of_time(rows[error.row], time_limit) from None
        self.refuse_empty(
            chosen.reshape(len(chosen), -1)[:, 0] < 0, scores, evidence, rows
        )
        return chosen

    def refuse_empty(
        self,
        is_empty: np.ndarray,
        scores: np.ndarray,
        evidence: Evidence,
        rows: np.ndarray,
    ) -> None:
        """Raise for the first sample without a valid output, naming the rules at fault."""
        if not is_empty.any():
            return
        i = is_empty.argmax()

        def is_satisfiable(positions: list[int]) -> bool:
            structure = self._restricted([self.formulas[k] for k in positions])
            return (
                structure.maximise(np.zeros_like(scores[[i]]), evidence[[i]]).flat[0]
                >= 0
            )

        conflict = smallest_conflict(range(len(self.formulas)), is_satisfiable)
        raise no_output(
            rows[i], [self.names[k] for k in conflict], evidence.known is not None
        )


def out_of_time(row: int, time_limit: float | None) -> TimeoutError:
    return TimeoutError(
        f"Constrained inference did not finish for X[{row}] within "
        f"inference_time_limit={time_limit} seconds."
    )


def no_output(row: int, names: Sequence[str], has_known: bool) -> ValueError:
    demands = abridged([*names, *["what is known of it"] * has_known], 20)
    return ValueError(f"No output for X[{row}] satisfies all of {demands}.")
