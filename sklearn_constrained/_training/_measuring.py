"""Measure the violations of a batch, and add them up over an epoch."""

from typing import Any

import torch
from torch import Tensor

from .._data._batches import Batch
from ..constraints._rule_set import RuleSet
from ._dual import Violations
from ._peers import Peers


class Meter:
    """Evaluates the rules on training batches, and keeps the totals of an epoch."""

    def __init__(self, rules: RuleSet, outputs: Any, peers: Peers) -> None:
        self.rules, self.outputs, self.peers = rules, outputs, peers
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
                totals = self.rules.totals(p, slopes if with_slopes else None)
                soft.append(0 * totals if batch.is_filler else totals)
            with torch.no_grad():
                best = self.outputs.decode(scores, batch)
                for p in self.outputs.indicators(best, batch):
                    totals = self.rules.totals(p)
                    counted.append(0 * totals if batch.is_filler else totals)
        size = sum(batch.total_size for _, batch in scored)
        own = sum(soft[1:], soft[0])
        sums = torch.stack([own.detach(), sum(counted[1:], counted[0]).to(own)])
        self.peers.add_up([sums])
        self._sums, self._size = self._sums + sums, self._size + size
        largest = None
        if with_slopes:
            self.peers.take_largest(largest := torch.stack(slopes).amax(0))
        soft_mean, counted_mean = sums / size
        return own / size, Violations(soft_mean, counted_mean, largest)

    def totals(self) -> dict[str, float]:
        """Return the entries of the epoch's history row."""
        if not self._size:
            return {"soft_violation": 0.0, "violations": 0}
        is_rate = self.rules.is_rate
        soft, counted = self._sums.cpu()
        row = {
            "soft_violation": float(soft.clamp(min=0).sum()) / self._size,
            "violations": round(float(counted[~is_rate].sum())),
        }
        if self.rules.has_rates:
            row["rate_excess"] = max(float(counted[is_rate].max()) / self._size, 0.0)
        return row
