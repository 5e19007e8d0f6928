"""How the regressor reads y."""

import warnings
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.metrics import r2_score

from sklearn_constrained._core.arguments import required
from sklearn_constrained._core.feature import FitArguments
from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.loss import TaskLoss
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.task import Split
from sklearn_constrained._data.batches import Samples
from sklearn_constrained._data.tables.inputs import as_table
from sklearn_constrained._data.tables.own_tables import OwnTable
from sklearn_constrained._data.tables.table import Table
from sklearn_constrained._tasks.regressor.head import NumberHead
from sklearn_constrained._tasks.regressor.own_units import standardising
from sklearn_constrained._tasks.regressor.quantiles import NumberParams, QuantileHead
from sklearn_constrained._tasks.regressor.scope import NumberScope, valid_numbers
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._tasks.regressor.valid_numbers import ValidNumbers
from sklearn_constrained._tasks.tables.own_module import traced
from sklearn_constrained._tasks.tables.task import TableTask, check_lengths
from sklearn_constrained._utils.arrays import sample_weights
from sklearn_constrained._utils.devices import own_device
from sklearn_constrained._utils.names import abridged

# In spreads. Gold that lies further from the valid outputs is hardly just noisy.
_FAR = 0.5
_TRIAL_ROWS = 32


class NumberTask(TableTask):
    params: NumberParams
    targets: NumberTargets
    head_params = ("constraints", "output_space", "inference")
    architecture_params = (*TableTask.architecture_params, "quantiles")
    # Numbers vary smoothly, and must be met more closely than a boundary between classes.
    module_defaults: ClassVar = {"hidden_layer_sizes": (128, 128), "activation": "gelu"}

    @property
    def quantiles(self) -> ArrayLike | None:
        """Those of the first fit."""
        try:
            return self.first_params["quantiles"]
        except KeyError:
            return None

    def _training_targets(
        self, given: FitArguments, n_rows: int, *, is_fresh: bool
    ) -> tuple[object, object]:
        y = required(self.name, given.y)
        if is_fresh:
            check_lengths(n_rows, as_table(y))
            weights = sample_weights(given.sample_weight, n_rows)
            self.targets = NumberTargets.learn(y, self.params.label_names, weights)
        codes = check_lengths(n_rows, self._encode(y))
        never = np.flatnonzero(np.isnan(codes).all(0))
        if is_fresh and len(never) and not self.rules:
            raise ValueError(
                f"y holds only NaN for {abridged([self.targets.names[i] for i in never])}, "
                f"and there is no rule to learn from."
            )
        return y, codes

    def _encode(self, y: object) -> np.ndarray:
        return self.targets.encode(y)

    def _n_unknown(self, codes: np.ndarray) -> np.ndarray:
        return np.isnan(codes).sum(1)

    def scope(self) -> Scope:
        return NumberScope(self.targets.labels, "number")

    def new_valid(
        self, rules: BoundRules, unsummed: list[str] | None = None
    ) -> ValidNumbers:
        return ValidNumbers(rules, self.targets.centre, self.targets.spread)

    def head_of(self, valid: ValidNumbers, choices: Choices) -> NumberHead:
        quantiles = self.quantiles
        if quantiles is None:
            return NumberHead(valid, choices)
        wanted = np.asarray(quantiles, float)
        inside = set(wanted[(wanted > 0) & (wanted < 1)])
        if wanted.ndim != 1 or not 0 < len(wanted) == len(inside):
            raise ValueError(
                f"quantiles must be distinct numbers between 0 and 1, got {quantiles!r}."
            )
        return QuantileHead(valid, choices, wanted=wanted)

    def public_attributes(self) -> dict[str, object]:
        return {"label_names_": self.targets.names}

    def split(self, given: FitArguments) -> Split:
        is_fresh = self.inputs is None
        split = super().split(given)
        if is_fresh:
            self._scale_by_rules(split.labelled.at_most(500))
            self._find_units(split)
        return split

    def _find_units(self, split: Split) -> None:
        """Note in which units a module of the user's gives its numbers."""
        table = split.labelled
        if not isinstance(table, OwnTable):
            return
        device = own_device(self.params.device)
        module = self.new_module(table).to(device).eval()
        rows = np.resize(table.at_most(_TRIAL_ROWS).rows, _TRIAL_ROWS)
        output = traced(module, table.inputs_of(rows, device))
        units = standardising(output, table.targets[rows], self.targets)
        convention = replace(table.convention, units=units)
        self.inputs = replace(self.inputs, convention=convention)
        for part in split:
            if isinstance(part, OwnTable):
                part.convention = convention

    def _scale_by_rules(self, table: Samples) -> None:
        """Give outputs that were never measured the scale that the linear rules imply."""
        rows = table.rows
        gold = table.targets[rows]
        is_never = np.isnan(gold).all(0)
        if not is_never.any():
            return
        targets = self.targets
        basis = targets.spread * np.where(is_never, 1e6, 1)
        valid = valid_numbers(targets, self.rules, basis)
        if valid.names:
            z = torch.from_numpy(np.nan_to_num((gold - targets.centre) / basis))
            implied = valid.numbers(z, table.context(rows), rows)
            centre = np.where(is_never, implied.mean(0), targets.centre)
            deviation = implied.std(0)
            spread = np.where(is_never & (deviation > 0), deviation, targets.spread)
            self.targets = replace(targets, centre=centre, spread=spread)

    def fit_loss(self, head: NumberHead, labelled: Table) -> TaskLoss:
        """Warn of targets that the valid numbers cannot come near."""
        valid = head.valid
        if not valid.names:
            return head.loss
        samples = labelled.at_most(500)
        numbers = samples.targets[samples.rows]
        is_whole = head.is_known(numbers).all(1)
        rows = samples.rows[is_whole]
        gold = torch.from_numpy(head.standardised(numbers[is_whole]))
        _, nearest = valid.nearest(gold, samples.context(rows), rows)
        largest, output = (nearest - gold).abs().mean(0).max(0)
        if len(rows) > 1 and largest > _FAR:
            name = self.targets.names[output]
            warnings.warn(
                f"y is far from obeying the rules: they move {name!r} "
                f"by {largest:.1f} standard deviations on average. Check their signs and "
                f"units.",
                stacklevel=5,
            )
        return head.loss


def r2_of_known(
    targets: NumberTargets, predicted: np.ndarray, y: object, sample_weight: object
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
