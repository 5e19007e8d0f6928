"""A regressor's head. The module gives each output in units of its spread."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.head import Head
from sklearn_constrained._core.rules.bound_rules import TOLERANCE
from sklearn_constrained._core.rules.part_probabilities import ReadsTargets
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._data.batches import Batch, Part
from sklearn_constrained._tasks.regressor.laws import Laws
from sklearn_constrained._tasks.regressor.valid_numbers import ValidNumbers
from sklearn_constrained._utils.arrays import as_float64, like
from sklearn_constrained._utils.devices import has_float64
from sklearn_constrained._utils.names import abridged


class _Numbers(Probabilities):
    """What rules see: `p[name]` is the number in its own units."""

    _unit = "number"
    _is_typed = True

    def __init__(
        self, values: Tensor, head: "NumberHead", batch: Batch, *, hard: bool
    ) -> None:
        self._tensor = values
        self._labels = head.labels
        self._batch = batch
        self._rows = batch.rows
        self.hard = hard
        self._tables = {"p": values}
        self._weights = batch.weights
        self._spread = like(head.valid.spread, values)
        self.context = batch.context

    @cached_property
    def targets(self) -> Tensor | None:  # type: ignore[override]
        if not self._shows_targets:
            raise ReadsTargets
        codes = self._batch.codes
        return None if codes is None else like(codes, self._tensor)

    @property
    def inputs(self) -> object:
        return self._batch.inputs


@dataclass(frozen=True, eq=False)
class NumberHead(Head[Tensor]):
    valid: ValidNumbers

    def _modelled(self, scores: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the model's numbers under the equalities, and under all rules."""
        if not self.choices.on_valid:
            return scores, scores
        return self.valid.nearest(scores, batch.context, batch.rows)

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        gold = self.standardised(batch.gold)
        balanced, valid = self._modelled(scores, batch)
        errors = valid - like(np.nan_to_num(gold), scores)
        is_unknown = np.isnan(gold)
        if is_unknown.any():
            errors = errors * like(~is_unknown, scores)
        losses = errors.square().sum(1) / 2
        if balanced is not valid:
            # Beyond a bound the projection has no gradient. This term brings back a score whose
            # gold lies inside, and makes the whole a Fenchel-Young loss (Blondel et al., 2020).
            losses = (
                losses + ((balanced - valid.detach()) * errors.detach()).sum(1).relu()
            )
        return batch.total(losses)

    def standardised(self, numbers: np.ndarray) -> np.ndarray:
        return (numbers - self.valid.centre) / self.valid.spread

    def _in_units(self, scores: Tensor) -> np.ndarray:
        return self.valid.centre + as_float64(scores) * self.valid.spread

    def bare(self, scores: Tensor) -> np.ndarray:
        """Return the prediction without any rule."""
        return self._in_units(scores)

    def predict(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        if self.choices.functions.rules:
            return self._under_laws(as_float64(scores), batch)
        if self.choices.enforces and self.valid.names:
            return self.valid.numbers(scores, batch.context, batch.rows)
        return self._in_units(scores)

    def _under_laws(self, points: np.ndarray, batch: Batch) -> np.ndarray:
        functions = self.choices.functions
        self.probe_functions(batch.parts[0])

        def values_at(numbers: Tensor, some: Batch) -> Tensor:
            return functions.instances(self._trial(numbers, some), is_trial=True)

        numbers = Laws(values_at, self.valid).nearest(points, batch)
        is_broken = functions.broken(self._trial(torch.from_numpy(numbers), batch))
        if is_broken.any():
            row = is_broken.any(1).argmax()
            names = [*compress(functions.names, is_broken[row])]
            beside = " beside the linear rules" * bool(self.valid.names)
            raise ValueError(
                f"No numbers were found for X[{batch.rows[row]}] that meet {abridged(names)} "
                f"to {TOLERANCE}{beside}. There may be none, or none near the model's own. "
                "If its terms are in the billions, divide the function by their size. "
                "TrainOnly(...) gives up the guarantee."
            )
        return numbers

    def _trial(self, numbers: Tensor, batch: Batch) -> Probabilities:
        return _Numbers(numbers.to(batch.device), self, batch, hard=True)

    def probe_functions(self, part: Part) -> None:
        valid = self.valid

        def view(some: Part, places: object, values: Tensor) -> Probabilities:
            numbers = like(valid.centre, values) + values * like(valid.spread, values)
            return self._trial(numbers, some.batch)

        self.choices.functions.probe(part, view, (len(self.labels),))

    def likeliest(self, scores: Tensor, batch: Batch) -> np.ndarray:
        _, modelled = self._modelled(scores, batch)
        return self._in_units(modelled)

    def probabilities(self, scores: Tensor, batch: Batch) -> Iterator[Probabilities]:
        if not torch.is_grad_enabled() and not self.is_training:
            values = self._exact(self.predict(scores, batch), batch)
        else:
            _, modelled = self._modelled(scores, batch)
            valid = self.valid
            values = like(valid.centre, scores) + modelled * like(valid.spread, scores)
        yield _Numbers(values, self, batch, hard=False)

    def _exact(self, codes: np.ndarray, batch: Batch) -> Tensor:
        """Make a tensor of numbers, in float64 outside of training if the device has it."""
        if has_float64(batch.device) and not self.is_training:
            return torch.as_tensor(codes, device=batch.device)
        return batch.tensor(codes)

    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        yield _Numbers(self._exact(self.filled(codes), batch), self, batch, hard=True)

    def filled(self, codes: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(codes), self.valid.centre, codes)

    def is_known(self, codes: np.ndarray) -> np.ndarray:
        return ~np.isnan(codes)

    def are_finite(self, scores: Tensor) -> bool:
        return bool(scores.isfinite().all())
