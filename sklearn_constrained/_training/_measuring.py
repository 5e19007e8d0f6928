"""Measure the violations of a batch, and add them up over an epoch."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._inputs import Batch
from .._outputs import Outputs
from ..constraints import Probabilities, RuleSet
from ._peers import Peers
from ._terms import ForwardPass


@dataclass
class Violations:
    """What one batch showed, for each constraint."""

    # This process's share of the mean soft violations, with their gradient.
    soft: Tensor
    # What multipliers ascend on: the mean soft violation, or a rate's excess on predictions.
    signal: Tensor
    # A guess at how fast each rule's value changes with a logit, if one was asked for.
    slopes: Tensor | None


class Meter:
    """Evaluates the rules on training batches, and keeps the totals of an epoch.

    Constraints that the model cannot break, as `is_exact` marks them, count as 0.
    """

    def __init__(
        self,
        rules: RuleSet,
        outputs: Outputs,
        is_exact: Tensor,
        peers: Peers,
        unlabelled_share: float,
        *,
        guesses_slopes: bool,
    ) -> None:
        self.rules, self.outputs, self.peers = rules, outputs, peers
        self._guesses_slopes = guesses_slopes and not rules.is_built_in.all()
        # What held-out samples add to the excess of each rate.
        self.margins: Tensor | None = None
        self._skipped = {rule for rule, span in rules if is_exact[span].all()}
        self._is_exact = is_exact if is_exact.any() else None
        self._shares = 1 - unlabelled_share, unlabelled_share
        self._counts_all_rows = rules.spread(
            [x.counts_all_rows for x in rules.rules]
        ).bool()
        self._sums: Any = 0
        self._size = 0

    def measure(self, forward: ForwardPass) -> Violations:
        """Measure a labelled batch and any unlabelled one, as means over both."""
        # A rule that may read the input must not be judged on a student's noisy one.
        scored = forward.scored_batches(allow_noise=self.rules.are_all_enforceable)
        soft, counted, slopes, with_slopes = (
            [],
            [],
            list[Tensor](),
            self._guesses_slopes,
        )
        size = sum(batch.total_size for _, batch in scored)
        for (scores, batch), share in zip(scored, self._shares, strict=False):
            factor: Tensor | float = float(not batch.is_filler)
            if len(scored) > 1 and self.rules.has_rates:
                # A rate is a share of the population, not of these two batches.
                by_rule = torch.where(
                    self._counts_all_rows, share * size / batch.total_size, 1
                )
                factor = factor * by_rule.to(batch.device)
            with torch.no_grad():
                codes = self.outputs.likeliest(scores, batch)
                likeliest = list(self.outputs.indicators(codes, batch))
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
            counted += [
                _times(factor, x) for x in self._count(likeliest, scores, batch)
            ]
        total = sum(soft[1:], soft[0])
        if self._is_exact is not None:
            total = total.masked_fill(self._is_exact.to(total.device), 0)
        sums = torch.stack([total.detach(), sum(counted[1:], counted[0]).to(total)])
        self.peers.add_up([sums])
        self._sums, self._size = self._sums + sums, self._size + size
        largest = None
        if with_slopes:
            self.peers.take_largest(largest := torch.stack(slopes).amax(0))
        signal = sums[0]
        if self.rules.has_rates:
            signal = sums[1].where(self.rules.is_rate.to(signal.device), signal)
        signal = signal / size
        if self.margins is not None:
            signal = signal + self.margins.to(signal)
        return Violations(total / size, signal, largest)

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
        if not self._size:
            return {"soft_violation": 0.0, "violations": 0}
        is_rate, size = self.rules.is_rate, self._size
        (soft, counted), self._sums, self._size = self._sums.cpu(), 0, 0
        row = {
            "soft_violation": float(soft.clamp(min=0).sum()) / size,
            "violations": round(float(counted[~is_rate].sum())),
        }
        if self.rules.has_rates:
            row["rate_excess"] = max(float(counted[is_rate].max()) / size, 0.0)
        return row


def _times(factor: Tensor | float, totals: Tensor) -> Tensor:
    return totals if isinstance(factor, float) and factor == 1 else factor * totals
