"""Measure the violations of a batch, and add them up over an epoch."""

from typing import Any

import torch
from torch import Tensor

from ..constraints._rule_set import RuleSet
from ._batches import Batch
from ._dual import Violations


class Meter:
    """Evaluates the rules on training batches, and keeps the totals of an epoch."""

    def __init__(self, rules: RuleSet, outputs: Any) -> None:
        self.rules, self.outputs = rules, outputs
        self._soft: Any = 0
        self._counted: Any = 0
        self._size = 0

    def measure(self, scored: list[tuple[Any, Batch]], with_peak: bool) -> Violations:
        """Return the means over a labelled batch and any unlabelled one."""
        soft, counted, peaks = [], [], []
        for scores, batch in scored:
            for p in self.outputs.probabilities(scores, batch):
                values = self.rules.soft(p)
                soft.append(_weighted_sum(values, batch))
                if with_peak:
                    peaks.append(values.detach().abs().amax(0))
            with torch.no_grad():
                best = self.outputs.decode(scores, batch)
                for p in self.outputs.indicators(best, batch):
                    counted.append(_weighted_sum(self.rules.counted(p), batch))
        size = sum(batch.size for _, batch in scored)
        soft_sum, counted_sum = sum(soft[1:], soft[0]), sum(counted[1:], counted[0])
        counted_sum = counted_sum.to(soft_sum)
        self._soft = self._soft + soft_sum.detach()
        self._counted = self._counted + counted_sum
        self._size += size
        peak = torch.stack(peaks).amax(0) if with_peak else torch.zeros_like(counted_sum)
        return Violations(soft_sum / size, counted_sum / size, peak)

    def totals(self) -> dict[str, float]:
        """Return the entries of the epoch's history row."""
        if not self._size:
            return {"soft_violation": 0.0, "violations": 0}
        is_rate = self.rules.is_rate
        soft, counted = self._soft.cpu() / self._size, self._counted.cpu()
        row = {
            "soft_violation": float(soft.clamp(min=0).sum()),
            "violations": round(float(counted[~is_rate].sum())),
        }
        if self.rules.has_rates:
            row["rate_excess"] = max(float(counted[is_rate].max()) / self._size, 0.0)
        return row


def _weighted_sum(values: Tensor, batch: Batch) -> Tensor:
    return values.sum(0) if batch.weights is None else batch.weights @ values
