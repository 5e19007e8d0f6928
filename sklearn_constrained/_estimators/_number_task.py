"""How the regressor reads y."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from sklearn.metrics import r2_score

from .._inputs import as_table
from .._outputs import NumberOutputs, Outputs
from .._targets import NumberTargets
from .._training import TrainingData
from .._utils import abridged, sample_weights
from ..constraints import RuleSet, list_rules
from ._arguments import required
from ._table_task import TableTask, check_lengths
from ._task import Given

if TYPE_CHECKING:
    from ._regressor import ConstrainedNeuralRegressor

# In spreads. Gold that lies further from the valid outputs is hardly just noisy.
_FAR = 0.5
_STEPS_ON_UNLABELLED = 2000


@dataclass
class NumberTask(TableTask):
    model: "ConstrainedNeuralRegressor"
    output_params = ("constraints", "output_space", "inference")
    # A teacher's numbers are no surer than its student's.
    has_teacher = False
    # Numbers vary smoothly, and must be met more closely than a boundary between classes.
    module_defaults: ClassVar = {"hidden_layer_sizes": (128, 128), "activation": "gelu"}

    def _training_targets(
        self, given: Given, n_rows: int, *, is_fresh: bool
    ) -> tuple[object, object]:
        model, y = self.model, required(self.model, given.y)
        if is_fresh:
            check_lengths(n_rows, as_table(y))
            weights = sample_weights(given.sample_weight, n_rows)
            model._targets = NumberTargets.learn(y, model.label_names, weights)
            model.label_names_ = model._targets.names
        codes = self._encode(y, n_rows)
        never = np.flatnonzero(np.isnan(codes).all(0))
        if is_fresh and len(never) and not list_rules(model.constraints):
            raise ValueError(
                f"y holds only NaN for {abridged([model.label_names_[i] for i in never])}, "
                f"and there is no rule to learn from."
            )
        return y, codes

    def _encode(self, y: Any, n_rows: int) -> np.ndarray:
        return check_lengths(n_rows, self.model._targets.encode(y))

    def _n_unknown(self, codes: np.ndarray) -> np.ndarray:
        return np.isnan(codes).sum(1)

    def new_outputs(self) -> NumberOutputs:
        return NumberOutputs(self.model._targets, self.model._choices(1.0))

    def set_aside(
        self, data: TrainingData, outputs: Outputs, rules: RuleSet, *, is_partial: bool
    ) -> None:
        super().set_aside(data, outputs, rules, is_partial=is_partial)
        if not isinstance(outputs, NumberOutputs) or not outputs.valid.names:
            return
        samples, targets = data.labelled.at_most(500), outputs.targets
        rows = samples.rows[~np.isnan(samples.targets[samples.rows]).any(1)]
        gold = torch.from_numpy(
            (samples.targets[rows] - targets.centre) / targets.spread
        )
        moves = (
            outputs.valid.nearest(gold, samples.context(rows), rows)[1] - gold
        ).abs()
        if len(rows) > 1 and (mean := moves.mean(0)).max() > _FAR:
            warnings.warn(
                f"y is far from obeying the rules: they move {targets.names[mean.argmax()]!r} "
                f"by {mean.max():.1f} standard deviations on average. Check their signs and "
                f"units.",
                stacklevel=5,
            )

    def averages(self, rules: RuleSet) -> bool:
        return True

    def automatic_epochs(self, data: TrainingData) -> int:
        least = _STEPS_ON_UNLABELLED / data.steps_per_epoch if data.unlabelled else 0
        return max(super().automatic_epochs(data), math.ceil(least))


def r2_of_known(
    targets: NumberTargets, predicted: np.ndarray, y: Any, sample_weight: Any
) -> float:
    gold = check_lengths(len(predicted), targets.encode(y))
    weights, predicted = (
        sample_weights(sample_weight, len(gold)),
        predicted.reshape(gold.shape),
    )
    scores = [
        r2_score(gold[known, i], predicted[known, i], sample_weight=weights[known])
        for i, known in enumerate(~np.isnan(gold.T))
        if known.any()
    ]
    if not scores:
        raise ValueError("y has no known number to score.")
    return float(np.mean(scores))
