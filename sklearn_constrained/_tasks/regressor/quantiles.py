"""Several quantiles of each of a regressor's outputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from sklearn_constrained._core.feature import Feature, Fit
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._core.unseen import unseen_rows
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.tables.own_tables import OwnTable
from sklearn_constrained._tasks.regressor.head import NumberHead
from sklearn_constrained._tasks.tables.network import TableParams
from sklearn_constrained._utils.arrays import as_float64, like

# The share of the rows that calibrate the quantiles. A small table gives up more, for a count.
_HELD_SHARE = 0.15
_LARGEST_SHARE = 0.3
_WANTED_HELD = 50
# A smaller one has none to spare.
_FEWEST_ROWS = 30
_MOST_HELD = 3000


class NumberParams(TableParams):
    quantiles: ArrayLike | None


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileHead(NumberHead):
    """The module gives all outputs at each of `levels`, among which is the median."""

    wanted: np.ndarray

    def __post_init__(self) -> None:
        for name in self.choices.functions.names:
            raise ValueError(
                f"{name} cannot be enforced beside quantiles, which need not obey a law that "
                "the numbers do. Wrap it in TrainOnly(...)."
            )
        for formula in self.valid.formulas:
            if np.count_nonzero(formula.factors) > 1:
                raise ValueError(
                    f"{formula.name} relates several outputs, which their quantiles "
                    f"need not obey. Leave it out."
                )

    @cached_property
    def levels(self) -> np.ndarray:
        return np.union1d(self.wanted, 0.5)

    @property
    def n_scores(self) -> int:
        return len(self.levels) * len(self.labels)

    def _by_level(self, scores: Tensor) -> Tensor:
        return scores.unflatten(1, (len(self.levels), -1))

    def _median(self, scores: Tensor) -> Tensor:
        return self._by_level(scores).sort(1).values[:, self.levels.searchsorted(0.5)]

    def _modelled(self, scores: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        return super()._modelled(self._median(scores), batch)

    def errors(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return (sample, level, output): by how much gold lies above each quantile."""
        gold = like(self.standardised(batch.gold), scores)
        return gold[:, None] - self._by_level(scores)

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the pinball loss."""
        is_unknown = like(batch.gold, scores).isnan()
        errors = self.errors(scores, batch).masked_fill(is_unknown[:, None], 0)
        slopes = like(self.levels[:, None], scores) - (errors < 0).to(errors)
        return batch.total((errors * slopes).sum((1, 2)))

    def adjusted(self, scores: Tensor) -> Tensor:
        offsets = self.found.get("offsets")
        if offsets is None:
            return scores
        shifted = scores + like(offsets.ravel(), scores)
        if "range" not in self.found:
            return shifted
        low, high = like(np.tile(self.found["range"], len(self.levels)), scores)
        return shifted.clamp(scores.minimum(low), scores.maximum(high))

    def bare(self, scores: Tensor) -> np.ndarray:
        return super().bare(self._median(scores))

    def predict(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        return super().predict(self._median(scores), batch)

    def quantiles(self, scores: Tensor, batch: Batch) -> np.ndarray:
        """Return (sample, output, quantile). Sorting keeps bounds and trends."""
        by_level = [
            NumberHead.predict(self, x, batch) for x in self._by_level(scores).unbind(1)
        ]
        in_order = np.sort(np.stack(by_level, -1))
        return in_order[..., self.levels.searchsorted(self.wanted)]


class QuantileShifts(Feature):
    """Shifts each quantile until its share of some held-out rows lies below it."""

    params: NumberParams

    def applies(self) -> bool:
        return self.params.quantiles is not None

    def held_out_share(self, n_rows: int, *, has_validation: bool) -> float:
        count = np.clip(_HELD_SHARE * n_rows, _WANTED_HELD, _MOST_HELD)
        return min(count / n_rows, _LARGEST_SHARE) * (n_rows >= _FEWEST_ROWS)

    def prepare(self, fit: Fit) -> Fit:
        earlier = (fit.earlier or {}).get("mark")
        self.unseen, self.mark = unseen_rows(fit, earlier, "the quantiles")
        return fit

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        held = self.unseen
        if held is None or not is_last:
            return {}
        head = net.head
        assert isinstance(head, QuantileHead)
        scored = head.scored(net.module_, held, net.device)
        errors = np.concatenate([as_float64(head.errors(*x)) for x in scored])
        weights = held.take(held.rows, "cpu").row_weights
        offsets = np.zeros(errors.shape[1:])
        for i, k in np.argwhere(~np.isnan(errors).all(0)):
            # A new row is one more, so n rows have n + 1 gaps for it to fall into.
            n = np.count_nonzero(~np.isnan(errors[:, i, k]))
            level = np.clip((head.levels[i] * (n + 1) - 0.5) / n, 0, 1)
            offsets[i, k] = np.nanquantile(
                errors[:, i, k], level, weights=weights, method="inverted_cdf"
            )
        found = {"offsets": offsets, "mark": self.mark}
        if isinstance(held, OwnTable) and held.convention.units:
            # A module that speaks in the units of y may have bounds, which a shift must keep.
            has_units = np.any(np.array(held.convention.units).T != (1, 0), 1)
            gold = head.standardised(held.targets)
            ends = np.fmin.reduce(gold), np.fmax.reduce(gold)
            is_kept = has_units[: gold.shape[1]] & ~np.isnan(ends[0])
            found["range"] = np.where(is_kept, ends, [[-np.inf], [np.inf]])
        return found
