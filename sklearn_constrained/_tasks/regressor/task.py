"""How the regressor reads y."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.metrics import r2_score

from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.head import Choices, Outputs
from sklearn_constrained._core.rules.protocol import RateConstraint
from sklearn_constrained._core.rules.rules import list_rules
from sklearn_constrained._core.structures.valid_outputs import refuse_unenforceable
from sklearn_constrained._core.task import FitArguments, Split
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.tables.inputs import as_table
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._features.monotone.rules import MonotoneRule
from sklearn_constrained._tasks.regressor.head import NumberOutputs
from sklearn_constrained._tasks.regressor.quantiles import QuantileOutputs
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._tasks.tables.task import TableTask, check_lengths
from sklearn_constrained._utils.arrays import sample_weights
from sklearn_constrained._utils.names import abridged

# In spreads. Gold that lies further from the valid outputs is hardly just noisy.
_FAR = 0.5


class NumberTask(TableTask):
    output_params = ("constraints", "output_space", "inference")
    architecture_params = (*TableTask.architecture_params, "quantiles")
    unit = "number"
    # Numbers vary smoothly, and must be met more closely than a boundary between classes.
    module_defaults: ClassVar = {"hidden_layer_sizes": (128, 128), "activation": "gelu"}

    def _training_targets(
        self, given: FitArguments, n_rows: int, *, is_fresh: bool
    ) -> tuple[object, object]:
        params = self.params
        y = required(self.name, given.y)
        if is_fresh:
            check_lengths(n_rows, as_table(y))
            weights = sample_weights(given.sample_weight, n_rows)
            self.targets = NumberTargets.learn(y, params.label_names, weights)
        codes = self._encode(y, n_rows)
        never = np.flatnonzero(np.isnan(codes).all(0))
        if is_fresh and len(never) and not list_rules(params.constraints):
            raise ValueError(
                f"y holds only NaN for {abridged([self.targets.names[i] for i in never])}, "
                f"and there is no rule to learn from."
            )
        return y, codes

    def _encode(self, y: Any, n_rows: int) -> np.ndarray:
        return check_lengths(n_rows, self.targets.encode(y))

    def _n_unknown(self, codes: np.ndarray) -> np.ndarray:
        return np.isnan(codes).sum(1)

    def new_outputs(self) -> NumberOutputs:
        if self.params.inference == "constrained":
            advice = "On numbers, only linear rules can be enforced."
            kinds = MonotoneRule | RateConstraint
            refuse_unenforceable(
                self.params.constraints, "inference='constrained'", advice, kinds
            )
        if (quantiles := self.architecture.get("quantiles")) is None:
            return self._with_chain(NumberOutputs(self.targets, self._choices(1.0)))
        levels = np.asarray(quantiles, float)
        if levels.ndim != 1 or not 0 < len(levels) == len(
            set(levels[(levels > 0) & (levels < 1)])
        ):
            raise ValueError(
                f"quantiles must be distinct numbers between 0 and 1, got {quantiles!r}."
            )
        return QuantileOutputs(self.targets, self._choices(1.0), levels)

    def public_attributes(self) -> dict[str, object]:
        return {"label_names_": self.targets.names}

    def split(self, given: FitArguments) -> Split:
        is_fresh = self.inputs is None
        split = super().split(given)
        table = split.labelled.at_most(500)
        gold = table.targets[table.rows]
        if is_fresh and (is_never := np.isnan(gold).all(0)).any():
            self._scale_by_rules(table, gold, is_never)
        return split

    def _scale_by_rules(
        self, table: Samples, gold: np.ndarray, is_never: np.ndarray
    ) -> None:
        """Give outputs that were never measured the scale that the linear rules imply."""
        targets = self.targets
        basis = targets.spread * np.where(is_never, 1e6, 1)
        outputs = NumberOutputs(targets, Choices(self.params.constraints), basis)
        if outputs.valid.names:
            z = torch.from_numpy(np.nan_to_num((gold - targets.centre) / basis))
            implied = outputs.valid.numbers(z, table.context(table.rows), table.rows)
            self.targets = replace(
                targets,
                centre=np.where(is_never, implied.mean(0), targets.centre),
                spread=np.where(
                    is_never & (implied.std(0) > 0), implied.std(0), targets.spread
                ),
            )

    def fit_loss(self, outputs: Outputs, labelled: Table) -> None:
        if not isinstance(outputs, NumberOutputs) or not outputs.valid.names:
            return
        samples = labelled.at_most(500)
        targets = outputs.targets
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


def r2_of_known(
    targets: NumberTargets, predicted: np.ndarray, y: Any, sample_weight: Any
) -> float:
    gold = check_lengths(len(predicted), targets.encode(y))
    weights = sample_weights(sample_weight, len(gold))
    predicted = predicted.reshape(gold.shape)
    scores = [
        r2_score(gold[known, i], predicted[known, i], sample_weight=weights[known])
        for i, known in enumerate(~np.isnan(gold.T))
        if known.any()
    ]
    if not scores:
        raise ValueError("y has no known number to score.")
    return float(np.mean(scores))
