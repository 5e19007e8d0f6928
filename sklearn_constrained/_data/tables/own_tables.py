"""The samples of a module of the user's, which is called as skorch would call it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._data.batches import BatchSize
from sklearn_constrained._data.tables.table import CHUNK_IMAGES, Table
from sklearn_constrained._data.tables.torch_inputs import TorchInput
from sklearn_constrained._utils.arrays import dense, like
from sklearn_constrained._utils.types import Device


@dataclass(frozen=True)
class Convention:
    """What a module takes and returns."""

    keeps_integers: bool = False
    # "logits", or probabilities: "softmax" for classes, and "sigmoid" for independent labels.
    returns: str = "logits"
    # Whether two classes have a score each, where the estimator needs only their difference.
    has_two_scores: bool = False
    # The names of several outputs, if the module gives the scores of each apart.
    heads: list[Hashable] | None = None
    # What it `returns` in training mode. None means the same.
    returns_in_training: str | None = None
    # Whether it gets keywords, if that is known, and whether it copes with a batch of one row.
    takes_dict: bool | None = None
    takes_one_row: bool = False
    # For numbers: the factors and the offsets that standardise them.
    units: tuple[list[float], list[float]] | None = None

    def scores(self, output: object, *, is_training: bool = False) -> Tensor:
        """Turn what the module returns into logits, or into standardised numbers."""
        scores = as_matrix(output, self.heads)
        if self.units:
            factors, offsets = like(np.array(self.units), scores)
            return scores * factors + offsets
        returns = (is_training and self.returns_in_training) or self.returns
        if returns == "softmax":
            scores = scores.clamp(min=torch.finfo(scores.dtype).tiny).log()
        elif returns == "sigmoid":
            scores = scores.logit(torch.finfo(scores.dtype).eps)
        return scores[:, 1:] - scores[:, :1] if self.has_two_scores else scores


@dataclass
class OwnTable(Table):
    """Arrays, a dict of arrays or a Dataset, under the module's `convention`."""

    convention: Convention = Convention()

    def split_for_prediction(self, width: int) -> list[np.ndarray]:
        # An id or an item says nothing of the size of the layers that it passes.
        if self.convention.keeps_integers or isinstance(self.features, TorchInput):
            return self.split(BatchSize(CHUNK_IMAGES))
        return super().split_for_prediction(width)

    def inputs_of(self, rows: np.ndarray, device: Device) -> Any:
        features = self.features
        if isinstance(features, TorchInput):
            return self._tensors(features.read(rows, self.visible), device)
        if self.stays_sparse or not self.convention.keeps_integers:
            return super().inputs_of(rows, device)
        return self._tensors(self._visible_columns(dense(features[rows])), device)

    def _tensors(self, values: object, device: Device) -> object:
        if isinstance(values, Mapping):
            return {key: self._tensors(item, device) for key, item in values.items()}
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            values = torch.from_numpy(np.ascontiguousarray(values))
        if not isinstance(values, Tensor):
            return values
        is_kept = self.convention.keeps_integers and not values.is_floating_point()
        return (values if is_kept else values.to(self.dtype)).to(device)

    def with_noise(self, inputs: object) -> Any:
        """Hide some of the input, but no whole numbers, since they may be ids or masks."""
        if isinstance(inputs, Mapping):
            return {key: self.with_noise(item) for key, item in inputs.items()}
        if not (isinstance(inputs, Tensor) and inputs.is_floating_point()):
            return inputs
        noisy = super().with_noise(inputs)
        if inputs.is_sparse:
            return noisy
        is_whole = (inputs == inputs.round()).all(0)
        return inputs.where(is_whole, noisy)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.features, TorchInput):
            return np.zeros(1), np.zeros(1)
        return super().moments()

    def scores_of(self, module: Callable[..., object], inputs: object) -> Tensor:
        convention = self.convention
        is_training = getattr(module, "training", False)
        is_doubled = not convention.takes_one_row and _n_rows(inputs) == 1
        output = called(module, _twice(inputs) if is_doubled else inputs)
        scores = convention.scores(output, is_training=is_training)
        return scores[:1] if is_doubled else scores


def _n_rows(inputs: Any) -> int:
    is_dict = isinstance(inputs, Mapping)
    return _n_rows(next(iter(inputs.values()))) if is_dict else len(inputs)


def _twice(inputs: object) -> object:
    if isinstance(inputs, Mapping):
        return {key: _twice(item) for key, item in inputs.items()}
    if isinstance(inputs, Tensor):
        return torch.cat([inputs, inputs])
    return np.concatenate([inputs, inputs])


def called(module: Callable[..., object], inputs: object) -> object:
    return module(**inputs) if isinstance(inputs, dict) else module(inputs)


def by_head(output: object, heads: list[Hashable]) -> list[Any]:
    """List the scores of each output, from a dict, a tuple or (batch, output, class)."""
    if isinstance(output, Mapping):
        return [output.get(name) for name in heads]
    if isinstance(output, Tensor) and output.ndim == 3:
        return list(output.unbind(1))
    return list(output) if isinstance(output, tuple | list) else [output]


def as_matrix(output: object, heads: list[Hashable] | None = None) -> Any:
    """Take an output's `heads`, its `logits` or the first of a tuple."""
    if heads:
        return torch.cat(by_head(output, heads), 1)
    if isinstance(output, Mapping):
        output = output.get("logits", output)
    elif isinstance(output, tuple | list):
        output = output[0]
    if isinstance(output, Tensor) and output.ndim == 1:
        return output[:, None]
    return output
