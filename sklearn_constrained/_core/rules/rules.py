"""Read the `constraints` parameter."""

import copy
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import UnionType
from typing import Any

from sklearn_constrained._core.rules.forms import SampleRule
from sklearn_constrained._core.rules.protocol import (
    BuiltInRule,
    Constraints,
    Parameters,
    RateConstraint,
    Rule,
    Scope,
    TrainOnly,
    check_nesting,
)
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._logic.conditions.column import _Comparison
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.operands import Node, leaves_of, resolve
from sklearn_constrained._logic.rules import AtLeastOne, Implies
from sklearn_constrained._logic.text.grammar import parse_lines
from sklearn_constrained._utils.names import UnknownLabelError


class NamedRule(TrainOnly):
    """Only gives a name to a rule of the user's, and exempts it from nothing."""


def list_rules(constraints: Constraints) -> list[Rule]:
    """Turn a rule, text, or a list or a dict of them into a list of callables."""
    if isinstance(constraints, Mapping):
        return [
            _renamed(rule, str(name))
            for name, item in constraints.items()
            for rule in _rules_in(item, f"constraints[{name!r}]")
        ]
    if not isinstance(constraints, list | tuple):
        return [] if constraints is None else _rules_in(constraints, "constraints")
    return [
        rule
        for position, item in enumerate(constraints)
        for rule in _rules_in(item, f"constraints[{position}]")
    ]


def _rules_in(item: Any, place: str) -> list[Rule]:
    if isinstance(rule := unwrap(item), str):
        parsed = _parse(rule, "" if place == "constraints" else f"{place}, ")
        return [x if rule is item else replace(item, rule=x) for x in parsed]
    if isinstance(rule, _Comparison):
        whole = AtLeastOne([rule])
        return [whole if rule is item else replace(item, rule=whole)]
    if not callable(rule) or isinstance(rule, type):
        raise ValueError(
            f"{place} must be text, a function or an instance of a rule, got {item!r}."
        )
    if isinstance(rule, Parameters):
        check_nesting(rule)
    elif name_of(rule) == "<lambda>" and not getattr(item, "name", None):
        return [_renamed(item, "constraints[0]" if place == "constraints" else place)]
    return [item]


def _renamed(rule: object, name: str) -> Rule:
    renamed = (
        copy.copy(rule)
        if isinstance(rule, BuiltInRule | TrainOnly)
        else NamedRule(rule)
    )
    renamed.name = name
    return renamed


def _parse(text: str, origin: str) -> list[BuiltInRule]:
    rules = parse_lines(text, origin)
    for rule in rules:
        check_nesting(rule)
    return rules


def unwrap(rule: object) -> Any:
    return unwrap(rule.rule) if isinstance(rule, TrainOnly) else rule


def is_enforceable(rule: object) -> bool:
    """Tell a built-in rule on single samples, which `TrainOnly` does not wrap."""
    return isinstance(rule, SampleRule | _LinearRule)


def own_functions(constraints: Constraints) -> list[Rule]:
    """List the user's own rules on single samples, but for those in `TrainOnly`."""
    return [
        item
        for item in list_rules(constraints)
        if not isinstance(unwrap(item), BuiltInRule | RateConstraint)
        and (isinstance(item, NamedRule) or not isinstance(item, TrainOnly))
    ]


def rules_of_kind(constraints: Constraints, kind: type | UnionType) -> list[Any]:
    """List the rules of a kind, but for those in `TrainOnly`."""
    return [x for x in list_rules(constraints) if isinstance(x, kind)]


def has_rule(constraints: Constraints, kind: type | UnionType) -> bool:
    return any(isinstance(unwrap(x), kind) for x in list_rules(constraints))


def is_comparison(rule: object) -> bool:
    return (
        isinstance(rule, AtLeastOne)
        and len(rule.labels) == 1
        and isinstance(rule.labels[0], _Comparison)
    )


def for_numbers(item: Any, scope: Scope) -> Rule:
    """Turn a lone comparison into a linear rule, and refuse other rules that need labels."""
    if isinstance(item, TrainOnly):
        return replace(item, rule=for_numbers(item.rule, scope))
    if scope.is_new:
        _refuse_names_as_numbers(item, scope.labels.keys)
    if is_comparison(item):
        with blame(item):
            return replace(item.labels[0].as_linear(), name=item.name)
    if isinstance(item, Implies) and isinstance(item.b, _Comparison | _LinearRule):
        with blame(item):
            rule = item.b.as_linear() if isinstance(item.b, _Comparison) else item.b
            return replace(
                rule, name=item._title(), condition=_on_the_input(item.a, scope)
            )
    if isinstance(item, BuiltInRule) and not isinstance(
        item, _LinearRule | MonotoneRule
    ):
        raise ValueError(
            f"{name_of(item)} is a rule about labels. A regressor takes linear rules such as "
            f"`a + b <= 1`, Increasing, Decreasing and your own functions."
        )
    return item


def _on_the_input(operand: object, scope: Scope) -> Node:
    condition = resolve(operand, scope.labels)
    for leaf in leaves_of(condition):
        if not isinstance(leaf, Condition) or set(leaf.columns) & set(
            scope.labels.keys
        ):
            raise ValueError(
                "Before `->`, a rule on numbers may read only input columns, and no output."
            )
        if scope.context is not None:
            leaf.check(scope.context)
            if scope.is_new:
                leaf.refuse_idle(scope.context.columns)
    return condition


def _refuse_names_as_numbers(rule: Rule, outputs: list[Any]) -> None:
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


def monotone_names(constraints: Constraints) -> list[str]:
    return [x._title() for x in rules_of_kind(constraints, MonotoneRule)]


def rules_of_the_fit(constraints: Constraints) -> list[str]:
    """Describe the built-in rules that can act only in a fit: rates, shares and heuristics."""
    rules = (x for x in list_rules(constraints) if isinstance(x, BuiltInRule))
    return [
        repr(x) for x in rules if not (is_enforceable(x) or isinstance(x, MonotoneRule))
    ]


def name_of(rule: Rule) -> str:
    if isinstance(rule, BuiltInRule):
        return rule._title()
    if isinstance(rule, functools.partial):
        return name_of(rule.func)
    return getattr(rule, "__name__", type(rule).__name__)


@contextmanager
def blame(rule: Rule) -> Iterator[None]:
    """Make any error name the rule."""
    try:
        yield
    except UnknownLabelError as error:
        key = error.key[-1] if isinstance(error.key, tuple) else error.key
        place = getattr(rule, "_places", {}).get(key)
        origin = f" ({place})" if place else ""
        raise UnknownLabelError(
            f"Constraint {name_of(rule)}{origin}: {error}"
        ) from error
    except Exception as error:
        error.add_note(f"Raised by the constraint {name_of(rule)}.")
        raise
