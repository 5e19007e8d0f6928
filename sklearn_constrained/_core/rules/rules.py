"""The `constraints` parameter, read once."""

import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import UnionType
from typing import Any, TypeVar

from sklearn_constrained._core.rules.forms import SampleRule
from sklearn_constrained._core.rules.protocol import (
    BuiltInRule,
    Constraint,
    Constraints,
    Parameters,
    Rule,
    TrainOnly,
    check_nesting,
)
from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._logic.conditions.column import _Comparison
from sklearn_constrained._logic.rules import AtLeastOne
from sklearn_constrained._logic.text.grammar import parse_lines
from sklearn_constrained._utils.names import UnknownLabelError


class NamedRule(TrainOnly):
    """Only gives a name to a rule of the user's, and exempts it from nothing."""


_Kind = TypeVar("_Kind")


class Rules(tuple[Rule, ...]):
    """The user's constraints as callables, with their text parsed. They never change.

    It takes a rule, text, or a list or a dict of them. `bind` looks up their labels.
    """

    __slots__ = ()

    def __new__(cls, constraints: Constraints = None) -> "Rules":
        if isinstance(constraints, Rules):
            return constraints
        return super().__new__(cls, _listed(constraints))

    def where(self, is_kept: Callable[[Rule], bool]) -> "Rules":
        """Keep some of the rules."""
        return tuple.__new__(Rules, filter(is_kept, self))

    def of_kind(self, kind: type[_Kind]) -> list[_Kind]:
        """List the rules of a kind, but for those in `TrainOnly`."""
        return [x for x in self if isinstance(x, kind)]

    def count_of(self, kind: type | UnionType) -> int:
        """Count the rules of a kind, with those in `TrainOnly`."""
        return sum(isinstance(unwrap(x), kind) for x in self)

    @property
    def built_in(self) -> list[BuiltInRule]:
        """The built-in rules, with those in `TrainOnly`."""
        return [x for x in map(unwrap, self) if isinstance(x, BuiltInRule)]

    @property
    def enforceable(self) -> "Rules":
        """The built-in rules on single samples, which `predict` can guarantee."""
        return self.where(is_enforceable)

    @property
    def functions(self) -> "Rules":
        """The user's own rules on single samples, but for those in `TrainOnly`."""
        return self.where(is_function)

    @property
    def group_columns(self) -> list[Hashable]:
        """The columns by whose values some rule groups the samples."""
        return [x for rule in self.built_in for x in rule._group_columns]

    def refuse_unenforceable(self, subject: str, advice: str) -> None:
        """Raise for a rule that is neither enforceable nor in `TrainOnly`."""
        for item in self:
            if is_enforceable(item) or type(item) is TrainOnly:
                continue
            name = getattr(item, "name", None) or name_of(unwrap(item))
            raise ValueError(
                f"{subject} cannot enforce the constraint {name}. {advice} Or wrap it in "
                "TrainOnly(...), which is counted and not enforced."
            )


def is_function(item: Rule) -> bool:
    """Tell a rule of the user's on single samples, which `TrainOnly` does not wrap."""
    rule = unwrap(item)
    if isinstance(rule, BuiltInRule) or is_aggregate(rule):
        return False
    return isinstance(item, NamedRule) or item is rule


def is_aggregate(rule: object) -> bool:
    """Tell whether a rule has one value for a whole batch."""
    return isinstance(rule, Constraint) and rule._is_aggregate


def _listed(constraints: Constraints) -> list[Rule]:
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
    rule = unwrap(item)
    is_bare = rule is item
    is_alone = place == "constraints"
    if isinstance(rule, str):
        parsed = _parse(rule, "" if is_alone else f"{place}, ")
        return [x if is_bare else replace(item, rule=x) for x in parsed]
    if isinstance(rule, _Comparison):
        whole = AtLeastOne([rule])
        return [whole if is_bare else replace(item, rule=whole)]
    if not is_bare and isinstance(rule, list | tuple):
        return [replace(item, rule=x) for x in _listed(rule)]
    if not callable(rule) or isinstance(rule, type):
        raise ValueError(
            f"{place} must be text, a function or an instance of a rule, got {item!r}."
        )
    if isinstance(rule, Parameters):
        check_nesting(rule)
    elif name_of(rule) == "<lambda>" and not getattr(item, "name", None):
        return [_renamed(item, "constraints[0]" if is_alone else place)]
    return [item]


def _renamed(rule: object, name: str) -> Rule:
    if not isinstance(rule, BuiltInRule | TrainOnly):
        return NamedRule(rule, name=name)
    renamed = copy.copy(rule)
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
        key = error.key
        label = key[-1] if isinstance(key, tuple) else key
        place = getattr(rule, "_places", {}).get(label)
        origin = f" ({place})" if place else ""
        raise UnknownLabelError(
            f"Constraint {name_of(rule)}{origin}: {error}"
        ) from error
    except Exception as error:
        error.add_note(f"Raised by the constraint {name_of(rule)}.")
        raise
