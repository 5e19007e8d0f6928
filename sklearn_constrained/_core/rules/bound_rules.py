"""All the constraints of a model, as one vector."""

import itertools
from collections import Counter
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
        ends = itertools.accumulate((len(x.names) for x in self.rules), initial=0)
        spans = itertools.starmap(slice, itertools.pairwise(ends))
        return dict(zip(self.rules, spans, strict=True))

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
        call: Callable[[UserRule, BaseProbabilities], Tensor] = UserRule.values,
    ) -> Tensor:
        """Return (K,): the hinged values, or in hard `p` the broken instances, summed.

        An aggregate is signed, and is credited to every sample, or word, of the batch.
        `call` gives the values of the user's rules, which training also inspects.
        """
        totals = []
        for rule in self.rules:
            if rule in skipped:
                totals.append(p.tensor.new_zeros(len(rule.names)))
                continue
            total = rule.fast_totals(p)
            if total is None:
                values = call(rule, p) if isinstance(rule, UserRule) else rule.values(p)
                total = (
                    _credited(values, p) if rule.is_aggregate else _summed(values, p)
                )
            totals.append(total)
        if len(totals) == 1:
            return totals[0]
        return torch.cat(totals) if totals else p.tensor.new_zeros(0)


def bind(rules: Iterable[Rule], scope: Scope) -> BoundRules:
    """Look up the labels and the columns of some rules."""
    pairs = list(_bind(map(scope.adapted, rules), scope))
    bound = tuple(rule for rule, _ in pairs)
    to_enforce = tuple(rule for rule, is_enforced in pairs if is_enforced)
    groups = scope.groups | {k: v for x in bound for k, v in x.groups.items()}
    return BoundRules(bound, to_enforce, replace(scope, groups=groups, context=None))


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


def _summed(values: Tensor, p: BaseProbabilities) -> Tensor:
    by_sample = per_sample(_hinge(values, p))
    return (
        by_sample.sum(0) if p._weights is None else p._weights.to(by_sample) @ by_sample
    )


def _credited(values: Tensor, p: BaseProbabilities) -> Tensor:
    n_words = p.tensor.shape[1] if p.tensor.ndim > 2 else 1
    return values * (n_words * (len(p) if p._weights is None else p._weights.sum()))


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
                    _check_conditions(statements[-1:], scope)
                    _refuse_count_within_a_word(rule, statements[-1:], scope)
            if statements:
                yield BoundLogic(statements, scope.labels, form), is_enforced
            continue
        for item in run:
            rule = unwrap(item)
            with blame(rule):
                is_built_in = isinstance(rule, BuiltInRule)
                bound = rule._bind(scope) if is_built_in else UserRule(rule)
            name = _new_name(item)
            if name:
                is_one = len(bound.names) == 1
                bound.names = (
                    [name] if is_one else [f"{name}: {n}" for n in bound.names]
                )
            if bound.names:
                yield bound, is_enforced


def _new_name(item: Rule) -> str | None:
    return item.name if isinstance(item, TrainOnly) else None


def _check_conditions(statements: list[Statement], scope: Scope) -> None:
    """Report a faulty condition now, while the rule that has it is at hand."""
    for leaf in (leaf for statement in statements for leaf in statement.leaves()):
        if scope.context and isinstance(leaf, Condition):
            leaf.check(scope.context)
            if scope.is_new:
                leaf.refuse_idle(scope.context.columns)


def _refuse_count_within_a_word(
    rule: Rule, statements: list[Statement], scope: Scope
) -> None:
    if not (
        scope.is_new
        and scope.unit in ("word", "arc")
        and isinstance(rule, AtMost | MutuallyExclusive)
    ):
        return
    ((labels, _, bound),) = statements[0].inequalities
    is_arc = scope.unit == "arc" and all(isinstance(x, int) for x in labels)
    if bound >= 1 and (is_arc or scope.labels.are_exclusive(labels)):
        kind, remedy = (
            ("relation", "UniqueDependent") if is_arc else ("tag", "AtMostOnce")
        )
        raise ValueError(
            f"{rule} counts within one word, which has only one {kind}, so it can never be "
            f"broken. To count across words, use {remedy} or a function of your own."
        )


def _distinct(names: list[str]) -> list[str]:
    taken = set(names)
    seen = Counter[str]()
    result = []
    for name in names:
        unique = name
        while seen[name] and unique in taken:
            seen[name] += 1
            unique = f"{name}_{seen[name]}"
        seen[name] = seen[name] or 1
        taken.add(unique)
        result.append(unique)
    return result
