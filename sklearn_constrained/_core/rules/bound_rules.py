"""All the constraints of a model, as one vector."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.functions import UserRule
from sklearn_constrained._core.rules.protocol import (
    BoundRule,
    BuiltInRule,
    Formula,
    Rule,
    Scope,
    TrainOnly,
)
from sklearn_constrained._core.rules.rules import blame, is_enforceable, unwrap
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import BoundLogic, LogicRule, Statement
from sklearn_constrained._logic.rules import AtMost, MutuallyExclusive

# On hard predictions, a value above this is a violation.
TOLERANCE = 1e-6


_Bound = TypeVar("_Bound", bound=BoundRule)


@dataclass(frozen=True, eq=False)
class BoundRules:
    """Rules with their labels looked up. Their K constraints lie side by side, in order."""

    rules: tuple[BoundRule, ...]
    # Those that `predict` can guarantee.
    to_enforce: tuple[BoundRule, ...]
    # With the groups that the rules found, and without the data.
    scope: Scope

    @cached_property
    def names(self) -> list[str]:
        return _distinct([name for rule in self.rules for name in rule.names])

    @cached_property
    def spans(self) -> dict[BoundRule, slice]:
        """The place of each rule among the K."""
        spans = {}
        end = 0
        for rule in self.rules:
            start = end
            end += len(rule.names)
            spans[rule] = slice(start, end)
        return spans

    def __len__(self) -> int:
        return len(self.names)

    def _spread(self, values: Iterable[float]) -> Tensor:
        """Repeat a value of each rule for each of its constraints."""
        sizes = [len(rule.names) for rule in self.rules]
        return torch.from_numpy(np.fromiter(values, np.float32).repeat(sizes))

    def where(self, holds: Callable[[BoundRule], bool]) -> Tensor:
        """Mark the constraints of some rules."""
        return self._spread(map(holds, self.rules)).bool()

    def of_kind(self, kind: type[_Bound]) -> list[_Bound]:
        return [x for x in self.rules if isinstance(x, kind)]

    @cached_property
    def is_aggregate(self) -> Tensor:
        return self.where(lambda rule: rule.is_aggregate)

    @cached_property
    def is_soft(self) -> Tensor:
        return self.where(lambda rule: rule.is_soft)

    @cached_property
    def slopes(self) -> Tensor:
        """How fast each value changes with a logit, and 0 for the user's own rules."""
        return self._spread(rule.slope or 0 for rule in self.rules)

    @cached_property
    def by_sample(self) -> np.ndarray:
        """The places of the constraints on single samples."""
        return np.flatnonzero(~self.is_aggregate.numpy())

    @cached_property
    def steers_aggregates(self) -> bool:
        """Whether any aggregate constraint can have a multiplier."""
        return any(x.is_aggregate and x.needs_multiplier for x in self.rules)

    def formulas_to_enforce(self) -> dict[str, Formula]:
        return {
            name: formula
            for rule in self.to_enforce
            for name, formula in zip(
                self.names[self.spans[rule]], rule.formulas, strict=True
            )
        }

    def totals(
        self,
        p: BaseProbabilities,
        skipped: Container[BoundRule] = (),
        of_function: Callable[[UserRule, BaseProbabilities], Tensor] | None = None,
    ) -> Tensor:
        """Return (K,): the hinged values, or in hard `p` the broken instances, summed.

        An aggregate is signed, and is credited to every sample, or word, of the batch.
        `of_function` gives the totals of the user's rules, which training also inspects.
        """
        totals = []
        for rule in self.rules:
            if rule in skipped:
                totals.append(p.tensor.new_zeros(len(rule.names)))
                continue
            if of_function and isinstance(rule, UserRule):
                totals.append(of_function(rule, p))
                continue
            total = rule.fast_totals(p)
            totals.append(added_up(rule, rule.values(p), p) if total is None else total)
        if len(totals) == 1:
            return totals[0]
        return torch.cat(totals) if totals else p.tensor.new_zeros(0)


def bind(rules: Iterable[Rule], scope: Scope) -> BoundRules:
    """Look up the labels and the columns of some rules."""
    bound = []
    to_enforce = []
    groups = dict(scope.groups)
    for rule, is_enforced in _bind(map(scope.adapted, rules), scope):
        bound.append(rule)
        groups |= rule.groups
        if is_enforced:
            to_enforce.append(rule)
    scope = replace(scope, groups=groups, context=None)
    return BoundRules(tuple(bound), tuple(to_enforce), scope)


def _hinge(values: Tensor, p: BaseProbabilities) -> Tensor:
    if not p.hard:
        return values.relu()
    tolerance = TOLERANCE if p._tolerance is None else p._tolerance
    return torch.gt(values, tolerance, out=torch.empty_like(values))


def broken(rule: BoundRule, p: BaseProbabilities) -> Tensor:
    """Mark the broken instances with 1."""
    return _hinge(rule.values(p), p)


def per_sample(instances: Tensor) -> Tensor:
    return instances.flatten(1, -2).sum(1) if instances.ndim > 2 else instances


def added_up(rule: BoundRule, values: Tensor, p: BaseProbabilities) -> Tensor:
    """Return a rule's entries of `BoundRules.totals`."""
    if rule.is_aggregate:
        return _credited(values, p)
    by_sample = per_sample(_hinge(values, p))
    weights = p._weights
    return by_sample.sum(0) if weights is None else weights.to(by_sample) @ by_sample


def _credited(values: Tensor, p: BaseProbabilities) -> Tensor:
    """Count an aggregate once for each sample, or each word."""
    n_words = p.tensor.shape[1] if p.tensor.ndim > 2 else 1
    n_samples = len(p) if p._weights is None else p._weights.sum()
    return values * (n_words * n_samples)


def _bind(rules: Iterable[Rule], scope: Scope) -> Iterator[tuple[BoundRule, bool]]:
    """Yield each bound rule, and whether it is to be enforced."""

    def kind_of(item: Rule) -> tuple[str | None, bool]:
        rule = unwrap(item)
        is_plain = isinstance(rule, LogicRule) and not _new_name(item)
        return rule.form if is_plain else None, is_enforceable(item)

    # Neighbouring logic rules become one operation, however many there are.
    for (form, is_enforced), run in itertools.groupby(rules, key=kind_of):
        if form is not None:
            statements = []
            for rule in map(unwrap, run):
                with blame(rule):
                    statements += rule._resolve(scope.labels)
                    for last in statements[-1:]:
                        _check_conditions(last, scope)
                        _refuse_count_within_a_word(rule, last, scope)
            if statements:
                yield BoundLogic(statements, scope.labels, form), is_enforced
            continue
        for item in run:
            rule = unwrap(item)
            with blame(rule):
                is_built_in = isinstance(rule, BuiltInRule)
                bound = rule._bind(scope) if is_built_in else UserRule(rule)
            name = _new_name(item)
            names = bound.names
            if name:
                bound.names = (
                    [name] if len(names) == 1 else [f"{name}: {n}" for n in names]
                )
            if names:
                yield bound, is_enforced


def _new_name(item: Rule) -> str | None:
    return item.name if isinstance(item, TrainOnly) else None


def _check_conditions(statement: Statement, scope: Scope) -> None:
    """Report a faulty condition now, while the rule that has it is at hand."""
    context = scope.context
    for leaf in statement.leaves():
        if context and isinstance(leaf, Condition):
            leaf.check(context)
            if scope.is_new:
                leaf.refuse_idle(context.columns)


def _refuse_count_within_a_word(rule: Rule, statement: Statement, scope: Scope) -> None:
    is_count = isinstance(rule, AtMost | MutuallyExclusive)
    if not (is_count and scope.is_new and scope.unit in ("word", "arc")):
        return
    ((labels, _, bound),) = statement.inequalities
    is_arc = scope.unit == "arc" and all(isinstance(x, int) for x in labels)
    if bound >= 1 and (is_arc or scope.labels.are_exclusive(labels)):
        kind = "relation" if is_arc else "tag"
        remedy = "UniqueDependent" if is_arc else "AtMostOnce"
        raise ValueError(
            f"{rule} counts within one word, which has only one {kind}, so it can never be "
            f"broken. To count across words, use {remedy} or a function of your own."
        )


def _distinct(names: list[str]) -> list[str]:
    """Number the names that occur more than once."""
    taken = set(names)
    last_number: dict[str, int] = {}
    result = []
    for name in names:
        number = last_number.get(name, 0)
        unique = name
        while number and unique in taken:
            number += 1
            unique = f"{name}_{number}"
        last_number[name] = number or 1
        taken.add(unique)
        result.append(unique)
    return result
