"""The loss of a task, as its parameters choose it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from .._utils import like
from ..structures import Classes, Evidence, LabelSets, Structure
from ._hinge import Hinge
from ._log_loss import log_loss


@dataclass
class TaskLoss:
    """The log loss if `hinge` is None. Each independent output has a loss of its own."""

    hinge: Hinge | None = None
    # That of any error, or a matrix `cost[true, predicted]`.
    cost: float | np.ndarray = 1.0
    # For each part, its weight where gold lacks it and where gold has it.
    class_weights: np.ndarray | None = None

    @property
    def least_margin(self) -> float:
        """By how much the hinge loss wants gold to lead a rival with one error."""
        if self.hinge is None or self.hinge.rescaling != "margin":
            return 1.0
        costs = np.ravel(self.cost)
        return float(costs[costs > 0].min()) if costs.any() else 1.0

    def __call__(
        self,
        structure: Structure,
        scores: Tensor,
        evidence: Evidence,
        *,
        is_one_valid_output: bool = False,
    ) -> Tensor:
        factors = structure.independent_factors()
        losses = []
        for factor, columns in factors:
            own = (
                (scores, evidence)
                if len(factors) == 1
                else (scores[..., columns], evidence.of_parts(columns))
            )
            if len(factor.independent_factors()) > 1:
                losses.append(self(factor, *own))
            elif self.class_weights is not None:
                losses.append(
                    self._weighted(factor, *own, self.class_weights[:, columns])
                )
            else:
                losses.append(self._plain(factor, *own, is_one_valid_output))
        return sum(losses[1:], losses[0])

    def _plain(
        self,
        structure: Structure,
        scores: Tensor,
        evidence: Evidence,
        is_one_valid_output: bool = False,
    ) -> Tensor:
        if self.hinge is None:
            return log_loss(
                structure, scores, evidence, is_one_valid_output=is_one_valid_output
            )
        return self.hinge(
            structure, scores, evidence, self._costs(structure, evidence.known)
        )

    def _costs(self, structure: Structure, known: Any) -> np.ndarray:
        errors = structure.unrestricted.hamming_costs(known)
        if np.ndim(self.cost) == 0:
            return self.cost * errors
        # Where any of several tags would be right, the others cost what errors usually do.
        usual = np.sum(self.cost) / max(np.count_nonzero(self.cost), 1)
        return np.where(
            (known == 1).any(-1, keepdims=True),
            (known == 1) @ self.cost,
            usual * errors,
        )

    def _weighted(
        self,
        structure: Structure,
        scores: Tensor,
        evidence: Evidence,
        table: np.ndarray,
    ) -> Tensor:
        """Weigh each label's or output's own loss by its gold class."""
        known, weights = evidence.known_or_open(scores.shape), np.empty(scores.shape)
        for factor, columns in structure.unrestricted.independent_factors():
            own = np.where(known[:, columns] == 1, table[1, columns], table[0, columns])
            weights[:, columns] = (
                own.prod(1, keepdims=True) if isinstance(factor, Classes) else own
            )
        if isinstance(structure, Classes):
            return like(weights[:, 0].copy(), scores) * self._plain(
                structure, scores, evidence
            )
        if self.hinge is not None:
            if isinstance(structure, LabelSets) and self.hinge.rescaling == "margin":
                scores = scores * like(weights, scores)
            return self.hinge(
                structure, scores, evidence, self._costs(structure, known) * weights
            )
        if isinstance(structure, LabelSets):
            return -structure.log_prob(scores, evidence, weights)
        # Under rules a label has no loss of its own. Training on shifted scores reaches the
        # optimum that weights would (Menon et al., "Long-tail learning via logit adjustment").
        if not table.all():
            raise ValueError(
                "In the valid space, class weights must be above 0. Or set output_space='all'."
            )
        return self._plain(
            structure, scores - like(np.log(table[1] / table[0]), scores), evidence
        )
