"""The structured hinge losses of Choi and Stratos, "Handling Large Structural Costs in Neural
Networks with Slack Rescaling".

With the margin `m(y) = score(gold) - score(y)` and the cost `D(y)` of an output y:

    margin:        max over y of  D(y) - m(y)
    slack:         max over y of  D(y) * (1 - m(y))
    slack-margin:  the slack loss where that is above 0, and else the margin loss
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.structures.distribution import (
    Distribution,
    has_no_output,
)
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._methods.slack_search import MostViolating, most_violating
from sklearn_constrained._utils.arrays import as_float64, like
from sklearn_constrained._utils.frames import by_names
from sklearn_constrained._utils.names import abridged


def margin_loss(margin: Tensor, cost: Tensor) -> Tensor:
    """Demand a margin as large as the cost."""
    return (cost - margin).relu()


def slack_loss(margin: Tensor, cost: Tensor) -> Tensor:
    """Demand a margin of 1, and charge the cost for each unit that is missing."""
    return cost * (1 - margin).relu()


def error_costs(
    structure: Structure, known: np.ndarray, cost: float | np.ndarray
) -> np.ndarray:
    """Return what each part costs against gold. `cost` may be a matrix [true, predicted]."""
    errors = structure.unrestricted.hamming_costs(known)
    if np.ndim(cost) == 0:
        return cost * errors
    # Where any of several tags would be right, the others cost what errors usually do.
    usual = np.sum(cost) / max(np.count_nonzero(cost), 1)
    is_gold = known == 1
    return np.where(is_gold.any(-1, keepdims=True), is_gold @ cost, usual * errors)


@dataclass(frozen=True)
class Hinge:
    rescaling: str
    exact: bool

    def most_violating(
        self, model: Distribution, gold: np.ndarray, costs: np.ndarray
    ) -> MostViolating:
        """Find the outputs with the largest loss; `costs` are those of each part."""
        structure = model.structure
        values = as_float64(model.scores)

        def oracle(
            rows: np.ndarray, flat: np.ndarray, fixed: np.ndarray | None
        ) -> np.ndarray:
            shape = -1, *values.shape[1:]
            known = None if fixed is None else fixed.reshape(shape)
            given = model.evidence[rows].knowing(known)
            return structure.maximise(flat.reshape(shape), given).reshape(flat.shape)

        for_slack = None
        if self.rescaling != "margin":
            for_slack = structure.slack_maximiser(values, gold, costs)
        return most_violating(
            oracle,
            _rows(values),
            _rows(gold),
            _rows(costs),
            self.rescaling,
            exact=self.exact,
            for_slack=None if for_slack is None else _rows(for_slack),
        )

    def __call__(
        self,
        model: Distribution,
        known: np.ndarray,
        costs: np.ndarray,
        counts: Counter[str] | None = None,
    ) -> Tensor:
        """Return each sample's loss against its most violating output.

        Where `known` leaves entries open, gold is the best output that agrees with it.
        `counts` gains the samples, the oracle calls, and the searches that reached their limit.
        """
        scores = model.scores
        gold = model.given(known).argmax()
        breaks_rules = has_no_output(gold)
        if breaks_rules.any():
            gold[breaks_rules] = model.unrestricted.given(known)[breaks_rules].argmax()
        worst = self.most_violating(model, gold, costs)
        if counts is not None:
            counts.update(
                samples=len(gold),
                oracle_calls=int(worst.oracle_calls.sum()),
                limit_reached=int(worst.limit_reached.sum()),
            )
        change = worst.outputs - _rows(gold)
        cost = like(np.einsum("ij,ij->i", _rows(costs), change), scores)
        signs = like(change, scores)
        margin = -(scores.flatten(1).where(signs != 0, 0) * signs).sum(1)
        by_slack = torch.as_tensor(worst.by_slack, device=scores.device)
        return torch.where(
            by_slack, slack_loss(margin, cost), margin_loss(margin, cost)
        )


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def unit_cost(cost: object, classes: Sequence[Hashable] | None) -> float | np.ndarray:
    """Check `cost`. A matrix needs a single output, whose `classes` any names must be."""
    if cost is None or isinstance(cost, Real):
        return 1.0 if cost is None else float(cost)
    if classes is None:
        raise ValueError("cost can be a matrix only for one output of classes or tags.")
    n_classes = len(classes)
    cost = by_names(cost)
    if isinstance(cost, Mapping):
        try:
            cost = [
                [cost[true][predicted] for predicted in classes] for true in classes
            ]
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"cost must name its rows and columns by the classes {abridged(classes)}, "
                f"but lacks {error}."
            ) from None
    matrix = np.array(cost, dtype=float)
    if matrix.shape != (n_classes, n_classes):
        raise ValueError(
            f"cost must have the shape ({n_classes}, {n_classes}), a row for each true "
            f"and a column for each predicted class, got {matrix.shape}."
        )
    if not np.isfinite(matrix).all() or (matrix < 0).any() or matrix.diagonal().any():
        raise ValueError("cost must be finite, not negative, and 0 on its diagonal.")
    return matrix
