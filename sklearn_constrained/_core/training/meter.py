"""Measure the violations of a batch, and add them up over an epoch."""

import math
from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.head import Head
from sklearn_constrained._core.rules.base_probabilities import BaseProbabilities
from sklearn_constrained._core.rules.bound_rules import TOLERANCE, BoundRules, added_up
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
from sklearn_constrained._utils.arrays import as_array
from sklearn_constrained._utils.sums import add_all

# The scores and the values of constraints that are counted at once.
_MOST_WAITING = 2**17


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
        self.tightening: np.ndarray | None = None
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
        # The steepest that the present batch has shown.
        self._slopes: np.ndarray | None = None
        # Over the epoch: the violations by the probabilities, and on the predictions.
        self._soft = np.zeros(len(rules))
        self._counted = np.zeros(len(rules))
        self._is_aggregate = rules.is_aggregate.numpy()
        self._size = 0
        # Scores whose predictions are still to be counted, which is faster for many at once.
        self._waiting: list[tuple[Tensor, Batch]] = []
        is_alone = process_group.size == 1
        self._may_wait = (
            is_alone and rules.scope.is_discrete and not rules.steers_aggregates
        )

    def measure(self, forward: ForwardPass) -> Violations:
        """Measure a labelled batch and any unlabelled one, as means over both."""
        head = forward.head
        labelled = forward.batch
        scored = forward.scored_batches(allow_noise=self._allows_noise)
        size = sum([batch.total_size for _, batch in scored])
        self._slopes = None
        is_plain = len(scored) == 1 and labelled.lengths is None
        if self._may_wait and is_plain and head.loss.hinge is None:
            total, soft = self._measure_plain(forward)
            strict = soft / size
        else:
            total, soft, counted = self._measure_and_count(head, scored, size)
            self._counted += counted
            strict = np.where(self._is_aggregate, counted, soft) / size
        self._soft += soft
        self._size += size
        if self.tightening is not None:
            strict += self.tightening
        if not self.has_seen_violation:
            self.has_seen_violation = bool(strict.max() > 0)
        if not (self.rules.steers_aggregates or np.count_nonzero(soft)):
            # The gradient is 0, so the backward pass can spare the rules.
            total = total.detach()
        slopes = self._slopes
        if self.process_group.size > 1 and self.step.needs_slopes:
            guesses = [x for x in self.process_group.gather(slopes) if x is not None]
            slopes = np.max(guesses, 0) if guesses else None
        return Violations(total, size, strict, slopes)

    def _measure_plain(self, forward: ForwardPass) -> tuple[Tensor, np.ndarray]:
        """Add up the violations of some rows, and leave their predictions for later."""
        head = forward.head
        scores = forward.scores
        (p,) = head.probabilities(scores, forward.batch)
        total = self._penalized(self._totals(p, None))
        self._waiting.append((scores.detach().clone(), forward.batch))
        n_numbers = scores.numel() + len(scores) * len(self.rules)
        if len(self._waiting) * n_numbers > _MOST_WAITING:
            self._count_waiting(head)
        return total, as_array(total)

    def _measure_and_count(
        self,
        head: Head,
        scored: list[tuple[object, Batch]],
        size: int,
    ) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """Return this process's violations, and those of all: soft, and on the predictions."""
        rules = self.rules
        soft = []
        counted = []
        for (scores, batch), share in zip(scored, self._shares, strict=False):
            factor: Tensor | float = float(not batch.is_filler)
            if len(scored) > 1 and rules.steers_aggregates:
                # An aggregate is about the population, and not about these two batches.
                by_rule = torch.where(
                    self._counts_all_rows, share * size / batch.total_size, 1
                )
                factor = factor * by_rule.to(batch.device)
            likeliest = _likeliest(head, scores, batch)
            for i, p in enumerate(head.probabilities(scores, batch)):
                # Under a hinge loss close outputs tie, so that probabilities can obey a rule
                # which the prediction breaks.
                predicted = likeliest[i] if head.loss.hinge else None
                soft.append(_times(factor, self._totals(p, predicted)))
            counted += [
                _times(factor, x) for x in self._count(head, likeliest, scores, batch)
            ]
        total = self._penalized(add_all(soft))
        sums = torch.stack([total.detach(), add_all(counted).to(total)])
        self.process_group.add_up([sums])
        all_soft, all_counted = as_array(sums)
        return total, all_soft, all_counted

    def _totals(self, p: Probabilities, predicted: Probabilities | None) -> Tensor:
        return self.rules.totals(
            p, self._skipped, partial(self._of_function, predicted)
        )

    def _penalized(self, totals: Tensor) -> Tensor:
        if self._left_out is None:
            return totals
        return totals.masked_fill(self._left_out.to(totals.device), 0)

    def _of_function(
        self, predicted: Probabilities | None, rule: UserRule, p: BaseProbabilities
    ) -> Tensor:
        """Add up one of the user's rules, and note its slopes if the dual step needs them.

        Where `predicted` breaks it, it counts in full, with the gradient of `p`.
        """
        own = rule.unchecked(p)
        values = own
        if predicted is not None and not rule.is_aggregate:
            counted = rule.values(predicted)
            shortfall = (counted - own.detach()).relu()
            values = own + shortfall.where(counted > TOLERANCE, 0)
        totals = added_up(rule, values, p)
        overall = sum(totals.tolist())
        if not math.isfinite(overall):
            values = rule.finite(own, p)
            totals = added_up(rule, values, p)
        # A rule on labels that the batch obeys shows neither a gradient nor a slope.
        if overall == 0 and self.rules.scope.is_discrete and not rule.is_aggregate:
            return totals
        self._check(rule, own, p)
        if self.step.needs_slopes and values.numel():
            if self._slopes is None:
                self._slopes = np.zeros(len(self.rules))
            slopes = self._slopes[self.rules.spans[rule]]
            np.maximum(slopes, as_array(guess_slopes(rule, values, p)), out=slopes)
        return totals

    def _count_waiting(self, head: Head) -> None:
        if not self._waiting:
            return
        parts, batches = zip(*self._waiting, strict=True)
        scores = torch.cat(parts)
        batch = batches[0].source.take(
            np.concatenate([x.rows for x in batches]), scores.device
        )
        (counted,) = self._count(head, _likeliest(head, scores, batch), scores, batch)
        self._counted += as_array(counted)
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
        is_aggregate = self._is_aggregate
        counted = self._counted
        size = self._size
        soft = self._soft.clip(min=0).sum()
        n_broken = round(float(counted[~is_aggregate].sum()))
        row = {
            "soft_violation": float(soft) / size,
            "violations": n_broken,
            "violation_rate": n_broken / size,
        }
        if rules.steers_aggregates:
            row["excess"] = max(float(counted[is_aggregate].max()) / size, 0.0)
        self._soft[:] = 0
        self._counted[:] = 0
        self._size = 0
        return row


@torch.no_grad()
def _likeliest(head: Head, scores: object, batch: Batch) -> list[Probabilities]:
    return list(head.indicators(head.likeliest(scores, batch), batch))


def _times(factor: Tensor | float, totals: Tensor) -> Tensor:
    """Multiply, but spend no step on a factor of 1."""
    return totals if isinstance(factor, float) and factor == 1 else factor * totals
