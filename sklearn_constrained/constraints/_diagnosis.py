"""Checks of the rules themselves, before training and before enforcing them."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ._inequalities import BoundLogic
from ._labels import LabelIndex
from ._logic_solver import LogicSolver
from ._probabilities import Probabilities
from ._protocol import BuiltInRule, RateConstraint, Rule, TrainOnly
from ._rule_set import RuleSet, list_rules, name_of
from ._tally import Tally

# Gold labels break a rule "often" above this share of the cases where it applies.
_OFTEN, _AT_LEAST = 0.1, 3


def abridged(items: Sequence[Any], most: int = 5) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def logic_solver(rules: RuleSet, labels: LabelIndex) -> LogicSolver:
    bound = [rule for rule in rules.rules if isinstance(rule, BoundLogic)]
    return LogicSolver([s for rule in bound for s in rule.statements], labels)


def check_logic(rules: RuleSet, labels: LabelIndex) -> None:
    """Raise on contradictory rules, and warn of labels that they make impossible."""
    solver = logic_solver(rules, labels)
    if not solver.statements:
        return
    solver.check_consistent()
    if impossible := [repr(labels.keys[i]) for i in solver.impossible_labels()]:
        warnings.warn(
            f"The constraints make {len(impossible)} of {len(labels)} labels "
            f"impossible: {abridged(impossible)}.",
            stacklevel=2,
        )


def check_gold(rules: RuleSet, gold: Iterable[tuple[Probabilities, Tensor]]) -> None:
    """Warn of rules that the fully labelled samples often break."""
    gold = list(gold)
    if not any(rules.totals(p)[~rules.is_rate].any() for p, _ in gold):
        return
    tally = Tally(rules)
    for p, is_complete in gold:
        tally.add(p, is_complete)
    broken = np.where(rules.is_built_in.numpy(), tally.instances, tally.samples)
    shares = broken / np.maximum(tally.applied, 1)
    often = np.flatnonzero((shares > _OFTEN) & (broken >= _AT_LEAST))
    if len(often):
        worst = sorted(often, key=lambda k: -broken[k])
        cases = [
            f"{rules.names[k]} ({broken[k]} of {tally.applied[k]} times)" for k in worst
        ]
        warnings.warn(
            f"The gold labels often break {abridged(cases)}. Training will pull against "
            "them; check the rule's direction, and that y holds all implied labels.",
            stacklevel=2,
        )


def rules_to_enforce(constraints: Any, enforceable: tuple[type, ...]) -> list[Rule]:
    """Return the per-sample rules, and raise if one of them cannot be enforced."""
    rules = [
        r
        for r in list_rules(constraints)
        if not isinstance(r, TrainOnly | RateConstraint)
    ]
    for rule in rules:
        if not isinstance(rule, enforceable):
            reason = (
                "on this estimator"
                if isinstance(rule, BuiltInRule)
                else "as it is not built in"
            )
            raise ValueError(
                f"inference='constrained' cannot enforce the constraint {name_of(rule)} "
                f"{reason}. Wrap it in TrainOnly(...) to use it in training alone."
            )
    return rules
