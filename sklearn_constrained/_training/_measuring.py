"""Measure the violations of a batch, and add them up over an epoch."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._inputs import Batch
from .._outputs import Outputs
from ..constraints import RuleSet
from ._peers import Peers


@dataclass
class Violations:
    """What one batch showed, for each constraint."""

    # What multipliers ascend on: the mean soft violation, or a rate's excess on predictions.
    signal: Tensor
    # A guess at how fast each rule's value changes with a logit, if one was asked for.
    slopes: Tensor | None


class Meter:
    """Evaluates the rules on training batches, and keeps the totals of an epoch.

    Constraints that the model cannot break, as `is_exact` marks them, count as 0.
    """

    def __init__(
        self, rules: RuleSet, outputs: Outputs, is_exact: Tensor, peers: Peers
    ) -> None:
        self.rules, self.outputs, self.peers = rules, outputs, peers
        pairs = zip(rules.rules, rules.spans, strict=True)
        self._skipped = {rule for rule, span in pairs if is_exact[span].all()}
        self._is_exact = is_exact if is_exact.any() else None
        self._sums: Any = 0
        self._size = 0

    def measure(
        self, scored: list[tuple[Any, Batch]], with_slopes: bool
    ) -> tuple[Tensor, Violations]:
        """Measure a labelled batch and any unlabelled one, as means over both.

        Returns this process's share of the soft violations, with a gradient, and the
        violations of all processes.
        """
        soft, counted, slopes = [], [], list[Tensor]()
        for scores, batch in scored:
            for p in self.outputs.probabilities(scores, batch):
                totals = self.rules.totals(
                    p, slopes if with_slopes else None, self._skipped
                )
                soft.append(0 * totals if batch.is_filler else totals)
            with torch.no_grad():
                best = self.outputs.decode(scores, batch)
                for p in self.outputs.indicators(best, batch):
                    totals = self.rules.totals(p, None, self._skipped)
                    counted.append(0 * totals if batch.is_filler else totals)
        size = sum(batch.total_size for _, batch in scored)
        own = sum(soft[1:], soft[0])
        if self._is_exact is not None:
            own = own.masked_fill(self._is_exact.to(own.device), 0)
        sums = torch.stack([own.detach(), sum(counted[1:], counted[0]).to(own)])
        self.peers.add_up([sums])
        self._sums, self._size = self._sums + sums, self._size + size
        largest = None
        if with_slopes:
            self.peers.take_largest(largest := torch.stack(slopes).amax(0))
        signal = sums[0]
        if self.rules.has_rates:
            signal = sums[1].where(self.rules.is_rate.to(signal.device), signal)
        return own / size, Violations(signal / size, largest)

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
