"""Heuristics: logic rules that hold in most rows. They teach, and are never enforced."""

import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from sklearn_constrained._core.rules.protocol import BuiltInRule, Scope
from sklearn_constrained._features.heuristics.bound import BoundHeuristic
from sklearn_constrained._logic.conditions.column import Column, _Comparison
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import BoundLogic, LogicRule
from sklearn_constrained._logic.operands import Not, _Group
from sklearn_constrained._logic.text.grammar import in_rule_text, parse_lines


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> list[BuiltInRule]:
    """Parse a heuristic's text once, though naming and binding it each need the rule."""
    return parse_lines(text, "")


@in_rule_text
@dataclass(repr=False)
class Usually(BuiltInRule):
    """A logic rule that holds in most rows where it applies.

    It is evidence for rows without a label, is never enforced, and may contradict other
    heuristics. Where there are labels, they correct its confidence.

    Parameters
    ----------
    rule : logic rule or str
        Such as ``text contains "prize" -> spam``.
    confidence : float, default=0.8
        How often it is right where it applies: above 0.5, and at most 1.
    name : str, default=None
        Shown in reports, plots and errors.

    Examples
    --------
    >>> print(Usually('text contains "prize" -> spam', 0.9))
    usually(text contains "prize" -> spam, 0.9)
    """

    rule: Any
    confidence: float = 0.8
    # Which of its arguments in rule text is a rule.
    _place_of_rule = 0

    def __post_init__(self) -> None:
        confidence = self.confidence
        if not isinstance(confidence, Real) or not 0.5 < confidence <= 1:
            raise ValueError(
                "The confidence of Usually must be above 0.5 and at most 1, got "
                f"{confidence!r}."
            )
        self._logic()

    def _logic(self) -> LogicRule:
        given = self.rule
        rules = _parsed(given) if isinstance(given, str) else [given]
        if len(rules) != 1 or not isinstance(rules[0], LogicRule):
            raise ValueError(f"Usually takes one logic rule, got {given!r}.")
        return rules[0]

    def __str__(self) -> str:
        confidence = (
            "" if self.confidence == Usually.confidence else f", {self.confidence}"
        )
        return f"usually({replace(self._logic(), name=None)}{confidence})"

    def _title(self) -> str:
        name = self._logic().name if self.name is None else self.name
        return str(self if name is None else name)

    def _bind(self, scope: Scope) -> BoundHeuristic:
        statements = self._logic()._resolve(scope.labels)
        for statement in statements:
            for leaf in statement.leaves():
                if scope.context and isinstance(leaf, Condition):
                    leaf.check(scope.context)
        title = self._title()
        names = [f"{title}: {x.name}" for x in statements]
        logic = BoundLogic(statements, scope.labels, "linear")
        return BoundHeuristic(
            names if len(names) > 1 else [title], logic, float(self.confidence)
        )


def labels_named(rule: LogicRule | Usually) -> Iterator[Hashable]:
    """Yield the labels in a rule, before any model has looked them up."""

    def inside(operand: object) -> Iterator[Hashable]:
        if isinstance(operand, Not):
            yield from inside(operand.x)
        elif isinstance(operand, _Group):
            for inner in operand.labels:
                yield from inside(inner)
        elif not isinstance(operand, _Comparison | Column):
            yield operand

    logic = rule._logic() if isinstance(rule, Usually) else rule
    for statement in logic._statements():
        for left, right, _ in statement.inequalities:
            for operand in (*left, *right):
                yield from inside(operand)
