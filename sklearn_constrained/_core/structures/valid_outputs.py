"""Restrict a structure by a model's rules, and tell by name what goes wrong."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from sklearn_constrained._core.rules.bound_rules import BoundRules, bind
from sklearn_constrained._core.rules.protocol import (
    Constraints,
    Formula,
    Scope,
)
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.search import OutOfTime
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._data.columns import Context
from sklearn_constrained._logic.compiler.compiler import MAX_COMPILE_SECONDS
from sklearn_constrained._logic.compiler.diagnosis import (
    CHECK_SECONDS,
    find_contradiction,
    impossible_labels,
    smallest_conflict,
)
from sklearn_constrained._logic.compiler.propositions import conditions_in
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.conditions.thresholds import Facts
from sklearn_constrained._logic.inequalities import Statement
from sklearn_constrained._logic.structures.projection import Projection
from sklearn_constrained._utils.names import UnknownLabelError, abridged


def check_logic(rules: BoundRules, *, warn: bool) -> None:
    """Raise on contradictory rules, and warn of labels that they make impossible."""
    labels = rules.scope.labels
    formulas = (formula for rule in rules.rules for formula in rule.formulas)
    statements = [formula for formula in formulas if isinstance(formula, Statement)]
    conflict = find_contradiction(statements, labels)
    if conflict:
        raise contradiction([statement.name for statement in conflict])
    columns = warn and statements and impossible_labels(statements, labels)
    if columns:
        warnings.warn(
            f"The constraints make {len(columns)} of {len(labels)} labels impossible: "
            f"{abridged([repr(labels.keys[i]) for i in columns])}.",
            stacklevel=2,
        )


def bind_enforceable(constraints: Constraints, scope: Scope) -> BoundRules:
    """Bind the rules that prediction needs. The others may lack their data, or their code."""
    rules = bind(Rules(constraints).enforceable, scope)
    check_logic(rules, warn=False)
    return rules


class ValidOutputs:
    """The outputs of `space` that satisfy the enforceable ones among some rules.

    `unsummed` names the constraints that an earlier fit left out of the sum, and
    `unenforced` those built-in ones that are beyond this space.
    """

    def __init__(
        self, space: Structure, rules: BoundRules, unsummed: Sequence[str] | None = None
    ) -> None:
        self.space = space
        self.rules = rules
        self.labels = rules.scope.labels
        self._unsummed = unsummed
        wanted = rules.formulas_to_enforce()
        formulas = list(wanted.values())
        marks = space.enforceable(formulas)
        self.names = list(compress(wanted, marks))
        self.unenforced = [
            name for name, mark in zip(wanted, marks, strict=True) if not mark
        ]
        enforced = list(compress(formulas, marks))
        self.formulas = enforced
        self.statements = [x for x in enforced if isinstance(x, Statement)]
        self.conditions = _conditions_of(enforced)
        self._facts = Facts(self.conditions)

    @cached_property
    def structure(self) -> Structure:
        return self._restricted(self.formulas)

    def _restricted(self, formulas: Sequence[Formula]) -> Structure:
        return self.space.restrict(formulas) if formulas else self.space

    @cached_property
    def _summed(self) -> tuple[Structure, np.ndarray]:
        left_out_before = self._unsummed
        is_summed = ~np.isin(self.names, left_out_before or [])
        formulas = self.formulas
        wanted = list(compress(formulas, is_summed))
        structure = self.structure if is_summed.all() else self._restricted(wanted)
        # What fitted once must fit again, however busy the machine is.
        structure, dropped = structure.summable(
            MAX_COMPILE_SECONDS if left_out_before is None else None
        )
        left_out = set(map(id, dropped))
        is_kept = np.array([id(x) not in left_out for x in formulas], bool)
        return structure, is_summed & is_kept

    @property
    def summable(self) -> Structure:
        return self._summed[0]

    @cached_property
    def trained(self) -> Structure:
        """The summable outputs, without the rules that look names up in a list.

        A network would learn nothing from a name that is given.
        """
        summed = list(compress(self.formulas, self.is_summed))
        kept = [x for x in summed if not any(y.is_lookup for y in _conditions_of([x]))]
        return self.summable if len(kept) == len(summed) else self._restricted(kept)

    @property
    def is_summed(self) -> np.ndarray:
        return self._summed[1]

    @property
    def unsummed(self) -> list[str]:
        return list(compress(self.names, ~self.is_summed))

    @cached_property
    def projection(self) -> Projection:
        return Projection(self.statements, self.labels)

    def refuse_unenforced(self) -> None:
        if self.unenforced:
            raise ValueError(
                f"This estimator cannot enforce the constraint {self.unenforced[0]}: it is of "
                "another kind, or its tasks have too many combinations of tags. Wrap it in "
                "TrainOnly(...) to use it in training alone."
            )

    def facts(self, context: Context) -> dict[Any, np.ndarray]:
        try:
            return self._facts(context)
        except UnknownLabelError as error:
            readers = (
                name
                for name, formula in zip(self.names, self.formulas, strict=True)
                if any(error.key in x.columns for x in _conditions_of([formula]))
            )
            raise UnknownLabelError(
                f"The constraint {next(readers, self.names[0])} is guaranteed, and so needs "
                f"{error.key!r} for every sample. {error} Either pass it, or fit with the "
                f"rule in TrainOnly(...). inference='argmax' gives up all guarantees."
            ) from None

    def top_k(
        self, valid: Distribution, k: int, rows: np.ndarray, limit: float | None
    ) -> np.ndarray:
        """Return the k best valid outputs of the samples `rows`, or raise if one has none."""
        try:
            chosen = valid.argmax(limit)[:, None] if k == 1 else valid.top_k(k, limit)
        except OutOfTime as error:
            raise out_of_time(rows[error.row], limit) from None
        self.refuse_empty(has_no_output(chosen), valid, rows)
        return chosen

    def refuse_empty(
        self, has_none: np.ndarray, valid: Distribution, rows: np.ndarray
    ) -> None:
        """Raise for the first sample without a valid output, naming the rules at fault."""
        if not has_none.any():
            return
        sample = valid[[int(has_none.argmax())]]
        zeros = np.zeros(sample.scores.shape)

        formulas = self.formulas
        evidence = sample.evidence

        def is_satisfiable(positions: list[int]) -> bool:
            structure = self._restricted([formulas[k] for k in positions])
            try:
                return structure.maximise(zeros, evidence, CHECK_SECONDS).flat[0] >= 0
            except TimeoutError:
                return True

        conflict = smallest_conflict(range(len(formulas)), is_satisfiable)
        raise no_output(
            rows[has_none],
            [self.names[k] for k in conflict],
            evidence.known is not None,
        )


def _conditions_of(formulas: Sequence[Formula]) -> list[Condition]:
    exemptions = (getattr(formula, "unless", None) for formula in formulas)
    statements = (x for x in formulas if isinstance(x, Statement))
    codes = (getattr(formula, "codes", None) for formula in formulas)
    return [*conditions_in(statements), *filter(None, [*codes, *exemptions])]


class NoOutput(ValueError):
    """The rules leave no output for the samples `rows` of X."""

    rows: np.ndarray


def contradiction(names: list[str]) -> ValueError:
    return ValueError(
        "These constraints are contradictory, as no output satisfies them: "
        f"{abridged(names, 20, '; ')}."
    )


def out_of_time(
    row: int, time_limit: float | None, names: Sequence[str] = ()
) -> TimeoutError:
    so_far = f" Its outputs so far break {abridged(names)}." if names else ""
    so_far += " It may have no valid output." * bool(names)
    return TimeoutError(
        f"Constrained inference did not finish for X[{row}] within "
        f"inference_time_limit={time_limit} seconds.{so_far}"
    )


def no_output(rows: np.ndarray, names: Sequence[str], has_known: bool) -> NoOutput:
    demands = [*names, "what is known of it"] if has_known else names
    error = NoOutput(
        f"No output for X[{rows[0]}] satisfies all of {abridged(demands, 20)}."
    )
    error.rows = rows
    return error
