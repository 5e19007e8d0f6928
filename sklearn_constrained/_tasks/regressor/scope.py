"""What rules mean where the outputs are numbers."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_constrained._core.rules.bound_rules import bind
from sklearn_constrained._core.rules.protocol import BuiltInRule, Rule, Scope, TrainOnly
from sklearn_constrained._core.rules.rules import Rules, blame, name_of
from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._logic.conditions.column import _Comparison
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.operands import Node, leaves_of, resolve
from sklearn_constrained._logic.rules import AtLeastOne, Implies
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._tasks.regressor.valid_numbers import ValidNumbers


class NumberScope(Scope):
    is_discrete = False

    def adapted(self, rule: Any) -> Rule:
        """Turn a lone comparison into a linear rule, and refuse rules that need labels."""
        if isinstance(rule, TrainOnly):
            return replace(rule, rule=self.adapted(rule.rule))
        if self.is_new:
            _refuse_names_as_numbers(rule, self.labels.keys)
        if is_comparison(rule):
            with blame(rule):
                return replace(rule.labels[0].as_linear(), name=rule.name)
        if isinstance(rule, Implies) and isinstance(rule.b, _Comparison | _LinearRule):
            with blame(rule):
                linear = rule.b
                if isinstance(linear, _Comparison):
                    linear = linear.as_linear()
                condition = _on_the_input(rule.a, self)
                return replace(linear, name=rule._title(), condition=condition)
        if needs_labels(rule):
            raise ValueError(
                f"{name_of(rule)} is a rule about labels. A regressor takes linear rules "
                f"such as `a + b <= 1`, Increasing, Decreasing and your own functions."
            )
        return rule


def needs_labels(rule: object) -> bool:
    """Tell whether a rule is built in, and means nothing for numbers."""
    if isinstance(rule, _LinearRule) or is_comparison(rule):
        return False
    return isinstance(rule, BuiltInRule) and not rule._takes_numbers


def is_comparison(rule: object) -> bool:
    return (
        isinstance(rule, AtLeastOne)
        and len(rule.labels) == 1
        and isinstance(rule.labels[0], _Comparison)
    )


def _on_the_input(operand: object, scope: Scope) -> Node:
    condition = resolve(operand, scope.labels)
    context = scope.context
    for leaf in leaves_of(condition):
        if not isinstance(leaf, Condition) or set(leaf.columns) & set(
            scope.labels.keys
        ):
            raise ValueError(
                "Before `->`, a rule on numbers may read only input columns, and no output."
            )
        if context is not None:
            leaf.check(context)
            if scope.is_new:
                leaf.refuse_idle(context.columns)
    return condition


def _refuse_names_as_numbers(rule: Rule, outputs: list[Hashable]) -> None:
    numbers = {str(x) for x in getattr(rule, "_places", ()) if type(x) is int}
    is_linear = isinstance(rule, _LinearRule) or is_comparison(rule)
    if is_linear and outputs != list(range(len(outputs))):
        for name in (x for x in outputs if str(x) in numbers):
            written = (
                f"`{name}`" if isinstance(name, str) else f"Column({name}) in Python"
            )
            raise ValueError(
                f"In a rule, {name} is read as a number, but an output has that name too. "
                f"Write {written} for the output, or {name}.0 for the number."
            )


def valid_numbers(
    targets: NumberTargets, rules: Rules, basis: np.ndarray | None = None
) -> ValidNumbers:
    """Return the numbers that obey the linear ones among some rules."""
    bound = bind(rules.enforceable, NumberScope(targets.labels, "number"))
    return ValidNumbers(bound, targets.centre, targets.spread, basis)
