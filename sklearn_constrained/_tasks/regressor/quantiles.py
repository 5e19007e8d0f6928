"""Several quantiles of each of a regressor's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sklearn_constrained._core.head import Choices
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._features.monotone.effects import Locate
from sklearn_constrained._features.monotone.rules import BoundMonotone
from sklearn_constrained._tasks.regressor.head import NumberOutputs
from sklearn_constrained._tasks.regressor.targets import NumberTargets
from sklearn_constrained._utils.arrays import as_float64, like


class QuantileOutputs(NumberOutputs):
    """The module gives all outputs at each of `levels`, among which is the median."""

    def __init__(
        self, targets: NumberTargets, choices: Choices, quantiles: Any
    ) -> None:
        super().__init__(targets, choices)
        self.levels = np.union1d(quantiles, 0.5)
        self.n_scores, self._wanted = (
            len(self.levels) * len(self.labels),
            self.levels.searchsorted(quantiles),
        )
        for formula in self.valid.formulas:
            if np.count_nonzero(formula.factors) > 1:
                raise ValueError(
                    f"{formula.name} relates several outputs, which their quantiles "
                    f"need not obey. Leave it out."
                )

    def _by_level(self, scores: Tensor) -> Tensor:
        return scores.unflatten(1, (len(self.levels), -1))

    def _median(self, scores: Tensor) -> Tensor:
        return self._by_level(scores).sort(1).values[:, self.levels.searchsorted(0.5)]

    def _modelled(self, scores: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        return super()._modelled(self._median(scores), batch)

    def _errors(self, scores: Tensor, batch: Batch) -> Tensor:
        return like((batch.gold - self.targets.centre) / self.targets.spread, scores)[
            :, None
        ] - self._by_level(scores)

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the pinball loss."""
        errors = self._errors(scores, batch).masked_fill(
            like(batch.gold, scores).isnan()[:, None], 0
        )
        losses = (
            errors * (like(self.levels[:, None], scores) - (errors < 0).to(errors))
        ).sum((1, 2))
        return batch.total(losses)

    def calibrate(self, scored: list[tuple[Tensor, Batch]]) -> None:
        """Shift each quantile until its share of the held-out rows lies below it."""
        errors = np.concatenate([as_float64(self._errors(*x)) for x in scored])
        weights = np.concatenate(
            [
                np.ones(len(x)) if x.weights is None else as_float64(x.weights)
                for _, x in scored
            ]
        )
        self.adjustments.offsets = offsets = np.zeros(errors.shape[1:])
        for i, k in np.argwhere(~np.isnan(errors).all(0)):
            offsets[i, k] = np.nanquantile(
                errors[:, i, k], self.levels[i], weights=weights, method="inverted_cdf"
            )

    def adjusted(self, scores: Tensor) -> Tensor:
        offsets = self.adjustments.offsets
        return scores if offsets is None else scores + like(offsets.ravel(), scores)

    def bare(self, scores: Tensor) -> np.ndarray:
        return super().bare(self._median(scores))

    def predict(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        return super().predict(self._median(scores), batch)

    def quantiles(self, scores: Tensor, batch: Batch) -> np.ndarray:
        """Return (sample, output, quantile). Sorting keeps monotone rules and bounds."""
        by_level = [
            NumberOutputs.predict(self, x, batch)
            for x in self._by_level(scores).unbind(1)
        ]
        return np.sort(np.stack(by_level, -1))[..., self._wanted]

    def monotone_effects(
        self, rules: Sequence[BoundMonotone], locate: Locate
    ) -> dict[int, np.ndarray]:
        return {
            k: np.tile(x, len(self.levels))
            for k, x in super().monotone_effects(rules, locate).items()
        }
