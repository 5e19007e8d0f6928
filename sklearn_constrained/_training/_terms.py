"""The summands of the loss, which share one forward pass."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor, nn

from .._inputs import Batch
from .._outputs import Outputs


class ForwardPass:
    """The module's scores for a labelled batch, and on demand for its unlabelled one."""

    def __init__(self, module: nn.Module, batch: Batch) -> None:
        self.module, self.batch, self.scores = module, batch, module(batch.inputs)
        self._noisy: dict[int, object] = {}

    def noisy_scores(self, batch: Batch) -> object:
        if id(batch) not in self._noisy:
            self._noisy[id(batch)] = self.module(batch.source.with_noise(batch.inputs))
        return self._noisy[id(batch)]

    def scored_batches(self, *, allow_noise: bool) -> list[tuple[object, Batch]]:
        if (unlabelled := self.batch.unlabelled) is None:
            return [(self.scores, self.batch)]
        is_ready = allow_noise and id(unlabelled) in self._noisy
        scores = (
            self._noisy[id(unlabelled)] if is_ready else self.module(unlabelled.inputs)
        )
        return [(self.scores, self.batch), (scores, unlabelled)]


class Term(Protocol):
    def __call__(self, forward: ForwardPass) -> Tensor | None:
        """Return a mean over samples or words, or None if this step has nothing to add."""


@dataclass
class Prior:
    outputs: Outputs

    def __call__(self, forward: ForwardPass) -> Tensor | None:
        total = self.outputs.prior(forward.scores, forward.batch)
        return None if total is None else total * forward.batch.share
