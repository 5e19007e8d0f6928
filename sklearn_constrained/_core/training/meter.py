"""Measure the violations of a batch, and add them up over an epoch."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.head import Outputs
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.training.forward_pass import ForwardPass
from sklearn_constrained._core.training.process_group import ProcessGroup
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._methods.primal_dual import Violations

# Rows times constraints.
_MOST_WAITING = 2048


class Meter:
    """Evaluates the rules on training batches, and keeps the totals of an epoch.

    A constraint without `needs_multiplier` counts as 0.
    """

    def __init__(
        self,
        rules: RuleSet,
        outputs: Outputs,
        needs_multiplier: Tensor,
        process_group: ProcessGroup,
        unlabelled_share: float,
    ) -> None:
        self.rules = rules
        self.outputs = outputs
        self.process_group = process_group
        # What held-out samples add to the excess of each rate.
        self.tightening: Tensor | None = None
        self._skipped = {rule for rule, x in rules if not needs_multiplier[x].any()}
        self._left_out = None if needs_multiplier.all() else ~needs_multiplier
        self._shares = 1 - unlabelled_share, unlabelled_share
        self._counts_all_rows = rules.spread(
            [x.counts_all_rows for x in rules.rules]
        ).bool()
        # Over the epoch: the violations by the probabilities, and on the predictions.
        self._soft: Any = 0
        self._counted: Any = torch.zeros(len(rules))
        self._size = 0
        # Scores whose predictions are still to be counted, which is faster for many at once.
        self._waiting: list[tuple[Tensor, Batch]] = []
        self._may_wait = (
            outputs.unit == "sample"
            and process_group.size == 1
            and not (rules.has_rates or outputs.loss.hinge)
        )
        self.has_seen_violation = False

    def measure(self, forward: ForwardPass, *, with_slopes: bool) -> Violations:
        """Measure a labelled batch and any unlabelled one, as means over both."""
        # A rule that may read the input must not be judged on a student's noisy one.
        scored = forward.scored_batches(allow_noise=self.rules.are_all_enforceable)
        soft = []
        counted = []
        slopes = list[Tensor]()
        size = sum(batch.total_size for _, batch in scored)
        waits = self._may_wait and len(scored) == 1
        for (scores, batch), share in zip(scored, self._shares, strict=False):
            factor: Tensor | float = float(not batch.is_filler)
            if len(scored) > 1 and self.rules.has_rates:
                # A rate is a share of the population, not of these two batches.
                by_rule = torch.where(
                    self._counts_all_rows, share * size / batch.total_size, 1
                )
                factor = factor * by_rule.to(batch.device)
            likeliest: list[Any] = [None] if waits else self._likeliest(scores, batch)
            for p, hard in zip(
                self.outputs.probabilities(scores, batch), likeliest, strict=True
            ):
                # Under a hinge loss close rivals tie, so that probabilities can obey a rule
                # which the prediction breaks.
                predicted = hard if self.outputs.loss.hinge else None
                totals = self.rules.totals(
                    p, slopes if with_slopes else None, self._skipped, predicted
                )
                soft.append(_times(factor, totals))
            if not waits:
                counted += [
                    _times(factor, x) for x in self._count(likeliest, scores, batch)
                ]
        total = sum(soft[1:], soft[0])
        if self._left_out is not None:
            total = total.masked_fill(self._left_out.to(total.device), 0)
        violation = total / size
        if waits:
            self._waiting.append(
                (cast(Tensor, forward.scores).detach().clone(), forward.batch)
            )
            strict = violation.detach()
            self._soft = self._soft + total.detach()
            if len(self._waiting) * size * len(self.rules) > _MOST_WAITING:
                self._count_waiting()
        else:
            sums = torch.stack([total.detach(), sum(counted[1:], counted[0]).to(total)])
            self.process_group.add_up([sums])
            self._soft, self._counted = (
                self._soft + sums[0],
                self._counted + sums[1].cpu(),
            )
            strict = sums[1].where(self.rules.is_rate.to(total.device), sums[0]) / size
        largest = None
        self._size = self._size + size
        if with_slopes:
            self.process_group.take_largest(largest := torch.stack(slopes).amax(0))
        if self.tightening is not None:
            strict = strict + self.tightening.to(strict)
        self.has_seen_violation = self.has_seen_violation or bool(strict.max() > 0)
        return Violations(violation, strict, largest)

    @torch.no_grad()
    def _likeliest(self, scores: object, batch: Batch) -> list[Probabilities]:
        return list(
            self.outputs.indicators(self.outputs.likeliest(scores, batch), batch)
        )

    def _count_waiting(self) -> None:
        if self._waiting:
            parts, batches = zip(*self._waiting, strict=True)
            rows = np.concatenate([x.rows for x in batches])
            scores = torch.cat(parts)
            batch = batches[0].source.take(rows, scores.device)
            self._waiting = []
            self._counted = (
                self._counted
                + self._count(self._likeliest(scores, batch), scores, batch)[0].cpu()
            )

    @torch.no_grad()
    def _count(
        self, likeliest: list[Probabilities], scores: object, batch: Batch
    ) -> list[Tensor]:
        """Count on the model's likeliest outputs, but a rate on what `predict` would say."""
        outputs = self.outputs
        counted = [self.rules.totals(p, None, self._skipped) for p in likeliest]
        if not (
            self.rules.has_rates and outputs.choices.enforces and outputs.valid.names
        ):
            return counted
        is_rate = self.rules.is_rate.to(batch.device)
        enforced = outputs.indicators(outputs.predict(scores, batch), batch)
        pairs = zip(
            (self.rules.totals(p, None, self._skipped) for p in enforced),
            counted,
            strict=True,
        )
        return [torch.where(is_rate, rate, count) for rate, count in pairs]

    def pop_totals(self) -> dict[str, float]:
        """Return the entries of the epoch's history row, and start counting anew."""
        self._count_waiting()
        is_rate = self.rules.is_rate
        size = self._size
        soft = self._soft.cpu()
        counted = self._counted
        self._soft = 0
        self._counted = 0 * counted
        self._size = 0
        row = {
            "soft_violation": float(soft.clamp(min=0).sum()) / size,
            "violations": round(float(counted[~is_rate].sum())),
        }
        if self.rules.has_rates:
            row["rate_excess"] = max(float(counted[is_rate].max()) / size, 0.0)
        return row


def _times(factor: Tensor | float, totals: Tensor) -> Tensor:
    return totals if isinstance(factor, float) and factor == 1 else factor * totals
