"""All the outputs of an estimator: its loss, and what its rules see."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._data._batches import Batch, Part
from .._training._peers import Peers
from ..constraints._labels import LabelIndex
from ..constraints._probabilities import Context, Probabilities, safe_log
from ._classes import Classes
from ._space import LocalSpace, LossSettings


class Outputs(nn.Module, ABC):
    """The criterion of the net. `scores` is whatever the module returns."""

    def __init__(self, labels: LabelIndex, settings: LossSettings) -> None:
        super().__init__()
        self.labels, self.settings = labels, settings

    @abstractmethod
    def forward(self, scores: Any, batch: Batch) -> Tensor:
        """Return the loss, summed over the batch."""

    @abstractmethod
    def decode(self, scores: Any, batch: Batch) -> Tensor:
        """Return the best outputs, laid out like `batch.targets`."""

    @abstractmethod
    def probabilities(self, scores: Any, batch: Batch) -> Iterator[Probabilities]:
        """Yield what rules see in training, for each of `batch.parts`."""

    @abstractmethod
    def indicators(self, output: Tensor, batch: Batch) -> Iterator[Probabilities]:
        """Yield outputs as 0/1 probabilities, for each of `batch.parts`."""

    @abstractmethod
    def are_finite(self, scores: Any) -> bool: ...

    def gold(self, batch: Batch) -> Iterator[tuple[Probabilities, Tensor]]:
        """Yield the targets as 0/1 probabilities, and which samples are fully known."""
        targets: Any = batch.targets
        for part, p in zip(batch.parts, self.indicators(targets, batch), strict=True):
            yield p, (self._required(part.of(targets)) >= 0).reshape(len(p), -1).all(1)

    def _required(self, targets: Tensor) -> Tensor:
        return targets

    def state(self) -> Any:
        """Return what was learned in training, as plain data."""
        return None

    def restore(self, state: Any) -> None:
        """Take over the result of `state`."""

    def synchronise(self, peers: Peers) -> None:
        """Pool the epoch's state and statistics with those of other processes."""

    def pop_statistics(self) -> dict[str, float]:
        """Return entries for the epoch's history row, and start counting anew."""
        return {}


class PartProbabilities(Probabilities):
    """The probabilities of one part of a batch, each scale computed on first use."""

    def __init__(
        self,
        part: Part,
        labels: LabelIndex,
        compute: Callable[[str], Tensor],
        *,
        hard: bool,
    ) -> None:
        self._part, self._labels, self._compute, self.hard = part, labels, compute, hard
        self._tables: dict[str, Tensor] = {}
        self._weights = part.batch.weights
        self.targets = part.of(part.batch.targets)

    @property
    def context(self) -> Context:  # type: ignore[override]
        return Context(self._part.batch.source.context_names, self._fetch_context)

    def _fetch_context(self, name: Hashable) -> Any:
        values = self._part.batch.source.context(name, self._part.rows)
        if self._part.length is not None:
            values = values.reshape(-1, self._part.length)
        if values.dtype.kind not in "biuf":
            return values
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.tensor.device)

    @property
    def inputs(self) -> Any:
        inputs = self._part.batch.inputs
        return inputs if self._part.length is None else inputs._select(self._part.span)

    @property
    def tensor(self) -> Tensor:
        return self._table("p")

    def _table(self, scale: str) -> Tensor:
        if scale not in self._tables:
            if self.hard and scale != "p":
                values = self._table("p")
                self._tables[scale] = safe_log(values if scale == "log" else 1 - values)
            else:
                self._tables[scale] = self._compute(scale)
        return self._tables[scale]

    def _select(self, scale: str, columns: int | list[int] | slice) -> Tensor:
        table = self._table(scale)
        return table if columns == slice(None) else table[..., columns]


class SideBySide(Outputs):
    """Spaces that share the last axis of one score tensor.

    The targets of several spaces are stacked on a last axis of their own.
    """

    def __init__(
        self,
        spaces: list[LocalSpace],
        labels: LabelIndex,
        settings: LossSettings,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(labels, settings)
        self.spaces, self.dtype = spaces, dtype
        self.widths = [space.n_scores for space in spaces]

    def by_space(self, scores: Tensor) -> list[tuple[LocalSpace, Tensor]]:
        if len(self.spaces) == 1:
            return [(self.spaces[0], scores)]
        return list(zip(self.spaces, scores.split(self.widths, -1), strict=True))

    def _unstack(self, output: Any) -> tuple[Tensor, ...]:
        return (output,) if len(self.spaces) == 1 else output.unbind(-1)

    def forward(self, scores: Tensor, batch: Batch) -> Tensor:
        pairs = zip(self.by_space(scores), self._unstack(batch.targets), strict=True)
        losses = [space.loss(own, gold, self.settings) for (space, own), gold in pairs]
        total = sum(losses[1:], losses[0])
        return total.sum() if batch.loss_weights is None else batch.loss_weights @ total

    def decode(self, scores: Tensor, batch: Batch) -> Tensor:
        return _join(
            torch.stack, [space.best(own) for space, own in self.by_space(scores)]
        )

    def gains(self, scores: Tensor) -> Tensor:
        return _join(
            torch.cat, [space.gains(own) for space, own in self.by_space(scores)]
        )

    def from_indicators(self, indicators: Tensor) -> Tensor:
        spans = zip(self.spaces, self.labels.spans.values(), strict=True)
        return _join(
            torch.stack, [s.from_indicators(indicators[..., span]) for s, span in spans]
        )

    def probabilities(self, scores: Tensor, batch: Batch) -> Iterator[Probabilities]:
        def compute(part: Part, scale: str) -> Tensor:
            pairs = self.by_space(part.of(scores))
            return _join(
                torch.cat, [space.probabilities(own, scale) for space, own in pairs]
            )

        for part in batch.parts:
            yield PartProbabilities(
                part, self.labels, partial(compute, part), hard=False
            )

    def indicators(self, output: Tensor, batch: Batch) -> Iterator[Probabilities]:
        def compute(part: Part, scale: str) -> Tensor:
            pairs = zip(self.spaces, self._unstack(part.of(output)), strict=True)
            return _join(torch.cat, [s.indicators(own) for s, own in pairs]).to(
                self.dtype
            )

        for part in batch.parts:
            yield PartProbabilities(
                part, self.labels, partial(compute, part), hard=True
            )

    def pop_statistics(self) -> dict[str, float]:
        if not self.settings.exact or not isinstance(space := self.spaces[0], Classes):
            return {}
        count, space.n_limit_reached = space.n_limit_reached, 0
        return {"search_limit_reached": count}

    def are_finite(self, scores: Tensor) -> bool:
        return not scores.isnan().any()


def _join(join: Callable[..., Tensor], tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else join(tensors, dim=-1)
