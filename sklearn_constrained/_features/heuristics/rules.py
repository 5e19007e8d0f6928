"""Heuristics: logic rules that hold in most rows. They teach, and are never enforced."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.protocol import BoundRule, BuiltInRule, Scope
from sklearn_constrained._data.columns import Context
from sklearn_constrained._logic.conditions.column import Column, _Comparison
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import BoundLogic, LogicRule, Statement
from sklearn_constrained._logic.operands import Not, _Group
from sklearn_constrained._logic.text.grammar import in_rule_text, parse_lines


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
        if not isinstance(self.confidence, Real) or not 0.5 < self.confidence <= 1:
            raise ValueError(
                "The confidence of Usually must be above 0.5 and at most 1, got "
                f"{self.confidence!r}."
            )
        self._logic()

    def _logic(self) -> LogicRule:
        rules = (
            parse_lines(self.rule, "") if isinstance(self.rule, str) else [self.rule]
        )
        if len(rules) != 1 or not isinstance(rules[0], LogicRule):
            raise ValueError(f"Usually takes one logic rule, got {self.rule!r}.")
        return rules[0]

    def __str__(self) -> str:
        confidence = (
            "" if self.confidence == Usually.confidence else f", {self.confidence}"
        )
        return f"usually({replace(self._logic(), name=None)}{confidence})"

    def _title(self) -> str:
        name = self._logic().name if self.name is None else self.name
        return str(self if name is None else name)

    def _bind(self, scope: Scope) -> "BoundHeuristic":
        statements = self._logic()._resolve(scope.labels)
        for leaf in (leaf for x in statements for leaf in x.leaves()):
            if scope.context and isinstance(leaf, Condition):
                leaf.check(scope.context)
        names = [f"{self._title()}: {x.name}" for x in statements]
        logic = BoundLogic(statements, scope.labels, "linear")
        return BoundHeuristic(
            names if len(names) > 1 else [self._title()], logic, float(self.confidence)
        )


class CastVotes(NamedTuple):
    """The rows in which a heuristic rules out some class, and the classes that it leaves."""

    rows: np.ndarray
    allowed: np.ndarray


class BoundHeuristic(BoundRule):
    needs_multiplier = False
    is_heuristic = True

    def __init__(self, names: list[str], logic: BoundLogic, confidence: float) -> None:
        self.names = names
        self.logic = logic
        self.confidence = confidence

    def values(self, p: BaseProbabilities) -> Tensor:
        return self.logic.values(p)

    def applies(self, p: BaseProbabilities) -> Tensor:
        return self.logic.applies(p)

    def cast_votes(
        self, context: Context, n_rows: int, members: np.ndarray
    ) -> Iterator[CastVotes]:
        """Yield one for each of `names`. `members` marks the labels of each class."""
        return (_cast_votes(x, context, n_rows, members) for x in self.logic.statements)


def _cast_votes(
    statement: Statement, context: Context, n_rows: int, members: np.ndarray
) -> CastVotes:
    leaves = statement.leaves()
    labels = {x: members[:, x] for x in leaves if isinstance(x, int)}
    facts = {x: context.passes(x) for x in leaves if isinstance(x, Condition)}
    # In most rows no condition is true, and most heuristics then say nothing.
    if np.all(statement.holds(labels | dict.fromkeys(facts, False))):
        rows = np.flatnonzero(np.any(list(facts.values()), 0))
    else:
        rows = np.arange(n_rows)
    holds = statement.holds(labels | {k: x[rows, None] for k, x in facts.items()})
    allowed = np.broadcast_to(holds, (len(rows), len(members)))
    decides = allowed.any(1) & ~allowed.all(1)
    return CastVotes(rows[decides], allowed[decides])


def labels_named(rule: LogicRule | Usually) -> Iterator[Hashable]:
    """Yield the labels in a rule, before any model has looked them up."""

    def inside(operand: object) -> Iterator[Hashable]:
        if isinstance(operand, Not | _Group):
            for inner in [operand.x] if isinstance(operand, Not) else operand.labels:
                yield from inside(inner)
        elif not isinstance(operand, _Comparison | Column):
            yield operand

    for statement in (
        rule._logic() if isinstance(rule, Usually) else rule
    )._statements():
        for left, right, _ in statement.inequalities:
            for operand in (*left, *right):
                yield from inside(operand)
