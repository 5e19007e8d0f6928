"""The loss of a task, as its parameters choose it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sklearn_constrained._core.log_loss import log_loss
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import Evidence
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_sets import LabelSets
from sklearn_constrained._methods.hinge import Hinge, error_costs
from sklearn_constrained._utils.arrays import like
from sklearn_constrained._utils.sums import add_all

# Under a hinge loss, a lead of one margin counts as odds of about 50 to 1.
_LOGITS_PER_MARGIN = 4.0


def typical_cost(costs: float | np.ndarray) -> float:
    """Return the median of the costs above 0."""
    costs = np.ravel(costs)
    return float(np.median(costs[costs > 0])) if costs.any() else 1.0


@dataclass(frozen=True)
class TaskLoss:
    """The log loss if `hinge` is None. Each independent output has a loss of its own."""

    hinge: Hinge | None = None
    # That of any error, or a matrix `cost[true, predicted]`.
    cost: float | np.ndarray = 1.0
    # For each part, its weight where gold lacks it and where gold has it.
    class_weights: np.ndarray | None = None
    # What the log loss takes from the score of each gold part (Gimpel and Smith, 2010).
    margin: float = 0.0

    @property
    def temperature(self) -> float:
        """What scores are divided by to be logits. A hinge stops pushing at its margin."""
        if self.hinge is None:
            return 1.0
        costs = np.ravel(self.cost)
        is_cost = self.hinge.rescaling == "margin" and costs.any()
        smallest_margin = float(costs[costs > 0].min()) if is_cost else 1
        return smallest_margin / _LOGITS_PER_MARGIN

    def __call__(
        self,
        model: Distribution,
        gold: np.ndarray,
        counts: Counter[str] | None = None,
        *,
        is_one_valid_output: bool = False,
    ) -> Tensor:
        """Return each sample's loss. `gold` has 1 or 0 for each part, and -1 if unknown.

        `counts` gains the work of a hinge loss's search.
        """
        if self.margin:
            model = model.rescored(
                model.scores - self.margin * like(gold == 1, model.scores)
            )
        losses = []
        for factor, parts in model.factors():
            known = gold[..., parts]
            if len(factor.structure.independent_factors()) > 1:
                losses.append(self(factor, known, counts))
            elif self.class_weights is not None:
                table = self.class_weights[:, parts]
                losses.append(self._weighted(factor, known, counts, table))
            else:
                losses.append(self._plain(factor, known, counts, is_one_valid_output))
        return add_all(losses)

    def _plain(
        self,
        model: Distribution,
        gold: np.ndarray,
        counts: Counter[str] | None,
        is_one_valid_output: bool = False,
    ) -> Tensor:
        if self.hinge is None:
            return log_loss(model, gold, is_one_valid_output=is_one_valid_output)
        return self.hinge(
            model, gold, error_costs(model.structure, gold, self.cost), counts
        )

    def _weighted(
        self,
        model: Distribution,
        gold: np.ndarray,
        counts: Counter[str] | None,
        table: np.ndarray,
    ) -> Tensor:
        """Weigh each label's or output's own loss by its gold class."""
        structure = model.structure
        scores = model.scores
        absent, present = table
        weights = np.empty(gold.shape)
        for factor, parts in structure.unrestricted.independent_factors():
            by_part = np.where(gold[:, parts] == 1, present[parts], absent[parts])
            is_one_class = isinstance(factor, Classes)
            weights[:, parts] = (
                by_part.prod(1, keepdims=True) if is_one_class else by_part
            )
        if isinstance(structure, Classes):
            return like(weights[:, 0].copy(), scores) * self._plain(model, gold, counts)
        hinge = self.hinge
        if hinge is not None:
            if isinstance(structure, LabelSets) and hinge.rescaling == "margin":
                model = model.rescored(scores * like(weights, scores))
            return hinge(
                model, gold, error_costs(structure, gold, self.cost) * weights, counts
            )
        if isinstance(structure, LabelSets):
            return -structure.log_prob(scores, Evidence(gold), weights)
        # Under rules a label has no loss of its own. Training on shifted scores reaches the
        # optimum that weights would (Menon et al., "Long-tail learning via logit adjustment").
        if not table.all():
            raise ValueError(
                "In the valid space, class weights must be above 0. Or set output_space='all'."
            )
        shift = like(np.log(present / absent), scores)
        return self._plain(model.rescored(scores - shift), gold, counts)
