"""All the constraints of a model, as one vector."""

import itertools
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.functions import UserRule, guess_slopes
from sklearn_constrained._core.rules.protocol import (
    BoundRule,
    BuiltInRule,
    Constraints,
    Formula,
    Rule,
    Scope,
    TrainOnly,
)
from sklearn_constrained._core.rules.rules import (
    blame,
    for_numbers,
    is_enforceable,
    list_rules,
    unwrap,
)
from sklearn_constrained._logic.conditions.condition import Condition
from sklearn_constrained._logic.inequalities import BoundLogic, LogicRule, Statement
from sklearn_constrained._logic.rules import AtMost, MutuallyExclusive

# On hard predictions, a value above this is a violation.
TOLERANCE = 1e-6


class RuleSet:
    """Bound rules whose K constraints lie side by side, in the user's order."""

    def __init__(self, constraints: Constraints, scope: Scope) -> None:
        bound = list(_bind(list_rules(constraints), scope))
        self.labels = scope.labels
        self.rules = [rule for rule, _ in bound]
        self.names = _distinct([name for rule in self.rules for name in rule.names])
        ends = list(itertools.accumulate((len(r.names) for r in self.rules), initial=0))
        self.spans = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.is_rate = self.spread([rule.is_rate for rule in self.rules]).bool()
        self.is_built_in = self.spread([r.slope is not None for r in self.rules]).bool()
        self._to_enforce = {rule for rule, is_enforced in bound if is_enforced}
        self.slopes = self.spread([rule.slope or 0 for rule in self.rules])
        # The places of the constraints on single samples.
        self.by_sample = np.flatnonzero(~self.is_rate.numpy())
        self.is_heuristic = self.spread([x.is_heuristic for x in self.rules]).bool()
        # Whether multipliers must steer any rate.
        self.has_rates = any(x.is_rate and x.needs_multiplier for x in self.rules)
        self.needs_multiplier = self.spread(
            [x.needs_multiplier for x in self.rules]
        ).bool()
        self.are_all_enforceable = all(
            x in self._to_enforce or not x.needs_multiplier for x in self.rules
        )
        self.groups = scope.groups | {
            k: v for x in self.rules for k, v in x.groups.items()
        }

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[tuple[BoundRule, slice]]:
        """Yield each rule with its place among the K."""
        return zip(self.rules, self.spans, strict=True)

    @property
    def to_enforce(self) -> list[BoundRule]:
        return [rule for rule in self.rules if rule in self._to_enforce]

    def formulas_to_enforce(self) -> dict[str, Formula]:
        return {
            name: formula
            for rule, span in self
            if rule in self._to_enforce
            for name, formula in zip(self.names[span], rule.formulas, strict=True)
        }

    def spread(self, values: list[Any]) -> Tensor:
        sizes = [len(rule.names) for rule in self.rules]
        return torch.from_numpy(np.repeat(np.array(values, np.float32), sizes))

    def totals(
        self,
        p: BaseProbabilities,
        slopes: list[Tensor] | None = None,
        skipped: Container[BoundRule] = (),
        predicted: BaseProbabilities | None = None,
    ) -> Tensor:
        """Return (K,): the hinged values, or in hard `p` the broken instances, summed.

        A rate is signed, and is credited to every sample, or word, of the batch. If
        given, `slopes` gets a guess for each of the user's constraints, and else 0.
        Where `predicted` breaks one of those, it counts in full, with the gradient of `p`.
        """
        totals = []
        guesses = []
        for rule in self.rules:
            if rule in skipped:
                total = p.tensor.new_zeros(len(rule.names))
            elif (fast := rule.fast_totals(p)) is not None:
                total = fast
            else:
                values = rule.values(p)
                if (
                    predicted is not None
                    and isinstance(rule, UserRule)
                    and not rule.is_rate
                ):
                    values = _at_least(values, rule.values(predicted))
                total = _credited(values, p) if rule.is_rate else _summed(values, p)
            totals.append(total)
            if slopes is not None:
                is_known = (
                    rule.slope is not None or rule in skipped or not values.numel()
                )
                guesses.append(
                    torch.zeros_like(total)
                    if is_known
                    else guess_slopes(rule, values, p)
                )
        if slopes is not None:
            slopes.append(torch.cat(guesses))
        if len(totals) == 1:
            return totals[0]
        return torch.cat(totals) if totals else p.tensor.new_zeros(0)


def _at_least(values: Tensor, counted: Tensor) -> Tensor:
    shortfall = (counted - values.detach()).relu()
    return values + shortfall.where(counted > TOLERANCE, 0)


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


def _credited(rates: Tensor, p: BaseProbabilities) -> Tensor:
    n_words = p.tensor.shape[1] if p.tensor.ndim > 2 else 1
    return rates * (n_words * (len(p) if p._weights is None else p._weights.sum()))


def _bind(rules: list[Rule], scope: Scope) -> Iterator[tuple[BoundRule, bool]]:
    """Yield each bound rule, and whether it is to be enforced."""

    def kind_of(item: Any) -> tuple[str | None, bool]:
        is_plain = isinstance(unwrap(item), LogicRule) and not _new_name(item)
        return unwrap(item).form if is_plain else None, is_enforceable(item)

    if scope.unit == "number":
        rules = [for_numbers(item, scope) for item in rules]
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
            with blame(rule := unwrap(item)):
                is_built_in = isinstance(rule, BuiltInRule)
                bound = rule._bind(scope) if is_built_in else UserRule(rule)
            if name := _new_name(item):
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
