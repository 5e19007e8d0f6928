"""The structured hinge losses."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._utils import as_float64, like
from ..structures import Evidence, Structure, most_violating


def margin_loss(margin: Tensor, cost: Tensor) -> Tensor:
    """Demand a margin as large as the cost."""
    return (cost - margin).relu()


def slack_loss(margin: Tensor, cost: Tensor) -> Tensor:
    """Demand a margin of 1, and charge the cost for each unit that is missing."""
    return cost * (1 - margin).relu()


@dataclass
class Hinge:
    rescaling: str
    exact: bool
    # The samples, the oracle calls, and the searches that reached their limit.
    counts: Counter[str] = field(default_factory=Counter)

    def __call__(
        self,
        structure: Structure,
        scores: Tensor,
        evidence: Evidence,
        costs: np.ndarray,
    ) -> Tensor:
        """Compare gold with its most violating rival; `costs` are those of each part.

        Where the evidence leaves entries open, gold is the best output that agrees with it.
        """
        values = as_float64(scores)
        gold = structure.maximise(values, evidence)
        if (breaks_rules := gold.reshape(len(gold), -1)[:, 0] < 0).any():
            own = values[breaks_rules], evidence[breaks_rules]
            gold[breaks_rules] = structure.unrestricted.maximise(*own)

        def oracle(rows: np.ndarray, flat: np.ndarray, known: Any) -> np.ndarray:
            own = flat.reshape(-1, *values.shape[1:])
            given = evidence[rows].knowing(
                known if known is None else known.reshape(own.shape)
            )
            return structure.maximise(own, given).reshape(flat.shape)

        for_slack = None
        if self.rescaling != "margin":
            for_slack = structure.slack_maximiser(values, gold, costs)
        rivals = most_violating(
            oracle,
            _rows(values),
            _rows(gold),
            _rows(costs),
            self.rescaling,
            exact=self.exact,
            for_slack=None if for_slack is None else _rows(for_slack),
        )
        self.counts.update(
            samples=len(values),
            oracle_calls=int(rivals.oracle_calls.sum()),
            limit_reached=int(rivals.limit_reached.sum()),
        )
        change = rivals.outputs - _rows(gold)
        cost = like(np.einsum("ij,ij->i", _rows(costs), change), scores)
        signs = like(change, scores)
        margin = -(scores.flatten(1).where(signs != 0, 0) * signs).sum(1)
        by_slack = torch.from_numpy(rivals.by_slack).to(scores.device)
        return torch.where(
            by_slack, slack_loss(margin, cost), margin_loss(margin, cost)
        )


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1)
