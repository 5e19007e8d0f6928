"""A regressor's outputs. The module gives each in units of its spread."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.head import Choices, Outputs
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._features.monotone.effects import Locate, number_effects
from sklearn_constrained._features.monotone.rules import BoundMonotone
from sklearn_constrained._features.monotone.settled_numbers import SettledNumbers
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._tasks.regressor.valid_numbers import ValidNumbers
from sklearn_constrained._utils.arrays import as_float64, like
from sklearn_constrained._utils.devices import has_float64


class _Numbers(Probabilities):
    """What rules see: `p[name]` is the number in its own units."""

    def __init__(
        self, values: Tensor, outputs: "NumberOutputs", batch: Batch, *, hard: bool
    ) -> None:
        self._tensor = values
        self._labels = outputs.labels
        self._batch = batch
        self.hard = hard
        self._tables = {"p": values}
        self._weights = batch.weights
        self._spread = like(outputs.targets.spread, values)
        self.context = batch.context
        self.targets = None if batch.codes is None else like(batch.codes, values)

    @property
    def _unit(self) -> str:
        return "number"

    @property
    def inputs(self) -> object:
        return self._batch.inputs


class NumberOutputs(Outputs[Tensor]):
    """Distances are measured after `basis` is undone. By default it holds the spreads."""

    def __init__(
        self, targets: NumberTargets, choices: Choices, basis: np.ndarray | None = None
    ) -> None:
        super().__init__(targets.labels, "number", choices)
        self.targets = targets
        self.basis = targets.spread if basis is None else basis

    @cached_property
    def valid(self) -> ValidNumbers:
        if self.chain:
            return SettledNumbers(
                self.rules, self.targets.centre, self.targets.spread, self.chain
            )
        return ValidNumbers(
            self.rules, self.targets.centre, self.targets.spread, self.basis
        )

    def _modelled(self, scores: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        if not self.choices.on_valid:
            return scores, scores
        return self.valid.nearest(scores, batch.context, batch.rows)

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        gold = (batch.gold - self.targets.centre) / self.targets.spread
        balanced, valid = self._modelled(scores, batch)
        errors = valid - like(np.nan_to_num(gold), scores)
        if (is_unknown := np.isnan(gold)).any():
            errors = errors * like(~is_unknown, scores)
        losses = errors.square().sum(1) / 2
        if balanced is not valid:
            # Beyond a bound the projection has no gradient. This term brings back a score whose
            # gold lies inside, and makes the whole a Fenchel-Young loss (Blondel et al., 2020).
            losses = (
                losses + ((balanced - valid.detach()) * errors.detach()).sum(1).relu()
            )
        return batch.total(losses)

    def _in_units(self, scores: Tensor) -> np.ndarray:
        return self.targets.centre + as_float64(scores) * self.targets.spread

    def bare(self, scores: Tensor) -> np.ndarray:
        """Return the prediction without any rule."""
        return self._in_units(scores)

    def predict(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        if self.choices.enforces and self.valid.names:
            return self.valid.numbers(scores, batch.context, batch.rows)
        return self._in_units(scores)

    def likeliest(self, scores: Tensor, batch: Batch) -> np.ndarray:
        return self._in_units(self._modelled(scores, batch)[1])

    def probabilities(self, scores: Tensor, batch: Batch) -> Iterator[Probabilities]:
        if not torch.is_grad_enabled() and not self.training:
            values = self._exact(self.predict(scores, batch), batch)
        else:
            centre, spread = (
                like(x, scores) for x in (self.targets.centre, self.targets.spread)
            )
            values = centre + self._modelled(scores, batch)[1] * spread
        yield _Numbers(values, self, batch, hard=False)

    def _exact(self, codes: np.ndarray, batch: Batch) -> Tensor:
        is_exact = has_float64(batch.device) and not self.training
        return (
            torch.from_numpy(codes).to(batch.device)
            if is_exact
            else batch.tensor(codes)
        )

    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        yield _Numbers(self._exact(self.filled(codes), batch), self, batch, hard=True)

    def filled(self, codes: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(codes), self.targets.centre, codes)

    def is_known(self, codes: np.ndarray) -> np.ndarray:
        return ~np.isnan(codes)

    def are_finite(self, scores: Tensor) -> bool:
        return bool(scores.isfinite().all())

    def monotone_effects(
        self, rules: Sequence[BoundMonotone], locate: Locate
    ) -> dict[int, np.ndarray]:
        return number_effects(self, rules, locate)

    def monotone_chain(self, rules: Sequence[BoundMonotone]) -> list[int]:
        formulas: Any = self.rules.formulas_to_enforce().values()
        coupling = [x.factors for x in formulas if np.count_nonzero(x.factors) > 1]
        named = sorted({x.label for x in rules})
        return named if any(x[named].any() for x in coupling) else []
