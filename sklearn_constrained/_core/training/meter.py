"""Measure the violations of a batch, and add them up over an epoch."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.head import Head
from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.bound_rules import TOLERANCE, BoundRules
from sklearn_constrained._core.rules.functions import (
    GradientCheck,
    UserRule,
    guess_slopes,
)
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.training.forward_pass import ForwardPass
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._methods.primal_dual import DualStep, Violations
from sklearn_constrained._utils.sums import add_all

# Rows times constraints.
_MOST_WAITING = 2048


class Meter:
    """Evaluates the rules on training batches for `step`, and keeps the totals of an epoch.

    A constraint that is not penalized counts as 0.
    """

    def __init__(
        self,
        rules: BoundRules,
        is_penalized: Tensor,
        step: DualStep,
        process_group: ProcessGroup,
        unlabelled_share: float,
    ) -> None:
        self.rules = rules
        self.step = step
        self.process_group = process_group
        # What is added to the excess of each aggregate, so that it holds on new data too.
        self.tightening: Tensor | None = None
        self.has_seen_violation = False
        self._skipped = {
            x for x, span in rules.spans.items() if not is_penalized[span].any()
        }
        self._left_out = None if is_penalized.all() else ~is_penalized
        self._shares = 1 - unlabelled_share, unlabelled_share
        self._counts_all_rows = rules.where(lambda rule: rule.counts_all_rows)
        # A rule that may read the input must not be judged on a noisy copy of it.
        with_multiplier = {x for x in rules.rules if x.needs_multiplier}
        self._allows_noise = with_multiplier.issubset(rules.to_enforce)
        self._check = GradientCheck()
        # Over the epoch: the violations by the probabilities, and on the predictions.
        self._soft: list[Tensor] = []
        self._counted = torch.zeros(len(rules))
        self._size = 0
        # Scores whose predictions are still to be counted, which is faster for many at once.
        self._waiting: list[tuple[Tensor, Batch]] = []
        self._may_wait = process_group.size == 1 and not rules.steers_aggregates

    def measure(self, forward: ForwardPass) -> Violations:
        """Measure a labelled batch and any unlabelled one, as means over both."""
        head = forward.head
        rules = self.rules
        scored = forward.scored_batches(allow_noise=self._allows_noise)
        size = sum(batch.total_size for _, batch in scored)
        # Under a hinge loss close outputs tie, so that probabilities can obey a rule which the
        # prediction breaks. The prediction is then needed at once.
        has_hinge = head.loss.hinge is not None
        has_unlabelled = len(scored) > 1
        labelled = forward.batch
        is_plain = not has_unlabelled and labelled.lengths is None and not has_hinge
        waits = self._may_wait and is_plain and head.scope.is_discrete
        slopes = None
        n_constraints = len(rules)
        if self.step.needs_slopes:
            slopes = labelled.tensor(np.zeros(n_constraints))
        soft = []
        counted = []
        for (scores, batch), share in zip(scored, self._shares, strict=False):
            factor: Tensor | float = float(not batch.is_filler)
            if has_unlabelled and rules.steers_aggregates:
                # An aggregate is about the population, and not about these two batches.
                by_rule = torch.where(
                    self._counts_all_rows, share * size / batch.total_size, 1
                )
                factor = factor * by_rule.to(batch.device)
            likeliest = [] if waits else _likeliest(head, scores, batch)
            for i, p in enumerate(head.probabilities(scores, batch)):
                predicted = likeliest[i] if has_hinge else None
                call = partial(self._values, predicted, slopes)
                soft.append(_times(factor, rules.totals(p, self._skipped, call)))
            if not waits:
                counted += [
                    _times(factor, x)
                    for x in self._count(head, likeliest, scores, batch)
                ]
        total = add_all(soft)
        if self._left_out is not None:
            total = total.masked_fill(self._left_out.to(total.device), 0)
        violation = total / size
        total = total.detach()
        group = self.process_group
        if waits:
            strict = violation.detach()
            self._soft.append(total)
            self._waiting.append((forward.scores.detach().clone(), labelled))
            if len(self._waiting) * size * n_constraints > _MOST_WAITING:
                self._count_waiting(head)
        else:
            sums = torch.stack([total, add_all(counted).to(total)])
            group.add_up([sums])
            all_soft, all_counted = sums
            self._soft = [add_all([*self._soft, all_soft])]
            self._counted = self._counted + all_counted.cpu()
            is_aggregate = rules.is_aggregate.to(total.device)
            strict = all_counted.where(is_aggregate, all_soft) / size
        self._size += size
        if slopes is not None:
            group.take_largest(slopes)
        if self.tightening is not None:
            strict = strict + self.tightening.to(strict)
        self.has_seen_violation = self.has_seen_violation or bool(strict.max() > 0)
        return Violations(violation, strict, slopes)

    def _values(
        self,
        predicted: Probabilities | None,
        slopes: Tensor | None,
        rule: UserRule,
        p: BaseProbabilities,
    ) -> Tensor:
        """Call one of the user's rules, and raise its `slopes` to what this batch shows.

        Where `predicted` breaks it, it counts in full, with the gradient of `p`.
        """
        values = self._check(rule, p)
        if predicted is not None and not rule.is_aggregate:
            counted = rule.values(predicted)
            shortfall = (counted - values.detach()).relu()
            values = values + shortfall.where(counted > TOLERANCE, 0)
        if slopes is not None and values.numel():
            slopes[self.rules.spans[rule]].clamp_(min=guess_slopes(rule, values, p))
        return values

    def _count_waiting(self, head: Head) -> None:
        if not self._waiting:
            return
        parts, batches = zip(*self._waiting, strict=True)
        scores = torch.cat(parts)
        batch = batches[0].source.take(
            np.concatenate([x.rows for x in batches]), scores.device
        )
        (counted,) = self._count(head, _likeliest(head, scores, batch), scores, batch)
        self._counted = self._counted + counted.cpu()
        self._soft = [add_all(self._soft)]
        self._waiting = []

    @torch.no_grad()
    def _count(
        self, head: Head, likeliest: list[Probabilities], scores: object, batch: Batch
    ) -> list[Tensor]:
        """Count on the likeliest outputs, but an aggregate on what `predict` would say."""
        rules = self.rules
        totals = partial(rules.totals, skipped=self._skipped)
        counted = list(map(totals, likeliest))
        if not (rules.steers_aggregates and head.choices.enforces and head.valid.names):
            return counted
        is_aggregate = rules.is_aggregate.to(batch.device)
        enforced = head.indicators(head.predict(scores, batch), batch)
        return [
            totals(p).where(is_aggregate, count)
            for p, count in zip(enforced, counted, strict=True)
        ]

    @torch.no_grad()
    def count_violations(
        self, head: Head, scored: Iterable[tuple[object, Batch]]
    ) -> int:
        """Count what the likeliest outputs of some other samples break."""
        totals = [
            self.rules.totals(p, self._skipped)
            for scores, batch in scored
            for p in _likeliest(head, scores, batch)
        ]
        return round(float(add_all(totals).cpu()[~self.rules.is_aggregate].sum()))

    def pop_totals(self, head: Head) -> dict[str, float]:
        """Return the entries of the epoch's history row, and start counting anew."""
        self._count_waiting(head)
        rules = self.rules
        is_aggregate = rules.is_aggregate
        counted = self._counted
        size = self._size
        soft = add_all(self._soft).cpu().relu().sum()
        n_broken = round(float(counted[~is_aggregate].sum()))
        row = {
            "soft_violation": float(soft) / size,
            "violations": n_broken,
            "violation_rate": n_broken / size,
        }
        if rules.steers_aggregates:
            row["excess"] = max(float(counted[is_aggregate].max()) / size, 0.0)
        self._soft = []
        self._counted = 0 * counted
        self._size = 0
        return row


@torch.no_grad()
def _likeliest(head: Head, scores: object, batch: Batch) -> list[Probabilities]:
    return list(head.indicators(head.likeliest(scores, batch), batch))


def _times(factor: Tensor | float, totals: Tensor) -> Tensor:
    """Multiply, but spend no step on a factor of 1."""
    return totals if isinstance(factor, float) and factor == 1 else factor * totals
