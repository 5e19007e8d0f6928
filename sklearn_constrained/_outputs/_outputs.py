"""What the engine and the estimators ask of a task's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._inputs import Batch, Context, Part
from .._losses import TaskLoss
from ..constraints import LabelIndex, Probabilities, safe_log
from ..structures import TIME_LIMIT, Evidence, Structure, ValidOutputs
from ._adjustments import Adjustments
from ._calibration import spread

# Under a hinge loss, rules take a lead of one margin for odds of about 50 to 1.
_LOGITS_PER_MARGIN = 4.0


@dataclass
class Choices:
    """What the estimator's parameters choose."""

    constraints: Any
    loss: TaskLoss = field(default_factory=TaskLoss)
    # Whether the model lives on the valid outputs, and what its fit left out of their sum.
    on_valid: bool = False
    unsummed: Sequence[str] | None = None
    # Whether predictions obey the rules, and the seconds that this may take for a sample.
    enforces: bool = True
    time_limit: float | None = TIME_LIMIT
    # Whether a long search may end with a valid output that is not the best.
    may_settle: bool = False


class Outputs(nn.Module, ABC):
    """The criterion of the net. `scores` is whatever the module returns.

    Predictions are codes, laid out like `batch.codes`.
    """

    def __init__(self, labels: LabelIndex, space: Structure, choices: Choices) -> None:
        super().__init__()
        self.labels, self.space, self.choices = labels, space, choices
        self.loss = choices.loss
        self.adjustments = Adjustments()

    @cached_property
    def valid(self) -> ValidOutputs:
        return ValidOutputs(
            self.space, self.labels, self.choices.constraints, self.choices.unsummed
        )

    @property
    def model(self) -> Structure:
        """The outputs that the model's probabilities are over."""
        return self.valid.summable if self.choices.on_valid else self.space

    def exact_constraints(self) -> np.ndarray:
        """Mark, among the constraints of `valid`, those that `model` cannot break."""
        return (
            self.valid.is_summed
            if self.choices.on_valid
            else np.zeros(len(self.valid.names), bool)
        )

    def evidence(self, batch: Batch, valid: ValidOutputs | None = None) -> Evidence:
        """Return what a batch's inputs settle, for `valid` or else for `model`."""
        valid = self.valid if valid is None and self.choices.on_valid else valid
        return Evidence(
            None, batch.lengths, valid.facts(batch.context) if valid else {}
        )

    @abstractmethod
    def forward(self, scores: Any, batch: Batch) -> Tensor:
        """Return the loss, summed over the batch."""

    @abstractmethod
    def decode(self, scores: Any, batch: Batch, *, given: bool = False) -> np.ndarray:
        """Return the bare network's outputs; if `given`, those that agree with the targets."""

    @abstractmethod
    def enforce(self, scores: Any, batch: Batch, *, given: bool = False) -> np.ndarray:
        """Return the best outputs that satisfy all enforceable rules."""

    def predict(self, scores: Any, batch: Batch, *, given: bool = False) -> np.ndarray:
        method = self.enforce if self.choices.enforces else self.decode
        return method(scores, batch, given=given)

    def likeliest(self, scores: Any, batch: Batch) -> np.ndarray:
        """Return the best outputs of `model`, which takes no search."""
        return self.decode(scores, batch)

    def prior(self, scores: Any, batch: Batch) -> Tensor | float:
        """Return any penalty on the scores themselves, summed over the batch."""
        return 0.0

    @property
    def scale_for_rules(self) -> float:
        """What turns scores into logits. A hinge loss stops pushing at a margin of 1."""
        return (
            1.0
            if self.loss.hinge is None
            else _LOGITS_PER_MARGIN / self.loss.least_margin
        )

    @abstractmethod
    def teaching_loss(
        self, student: Any, teacher: Any, batch: Batch, sharpen: Any
    ) -> Tensor:
        """Return the student's loss against the teacher's outputs under the rules."""

    @abstractmethod
    def probabilities(self, scores: Any, batch: Batch) -> Iterator[Probabilities]:
        """Yield what rules see in training, for each of `batch.parts`."""

    @abstractmethod
    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        """Yield outputs as 0/1 probabilities, for each of `batch.parts`."""

    @abstractmethod
    def are_finite(self, scores: Any) -> bool: ...

    def gold(self, batch: Batch) -> Iterator[tuple[Probabilities, Tensor]]:
        """Yield the targets as 0/1 probabilities, and which samples are fully known."""
        codes: Any = batch.codes
        for part, p in zip(batch.parts, self.indicators(codes, batch), strict=True):
            is_known = self.required(part.of(codes)) >= 0
            yield (
                p,
                torch.from_numpy(is_known.reshape(len(p), -1).all(1)).to(batch.device),
            )

    def required(self, codes: np.ndarray) -> np.ndarray:
        """Select the entries that make an output whole."""
        return codes

    def breaks_rules(self, batch: Batch) -> np.ndarray:
        """Mark the samples whose gold agrees with no output of `model`."""
        return np.zeros(len(batch), bool)

    def adjusted(self, scores: Any) -> Any:
        """Apply what the fit corrected on held-out samples, for prediction."""
        return scores

    def calibrate(self, scored: list[tuple[Any, Batch]]) -> None:
        """Choose the temperatures that fit these held-out sentences best."""
        self.adjustments.spread, self.adjustments.growth = self._spread(scored), 1.0

    def note_growth(self, scored: list[tuple[Any, Batch]]) -> None:
        """Let the temperatures follow the scores, which have spread since `calibrate`."""
        if earlier := self.adjustments.spread:
            self.adjustments.growth = self._spread(scored) / earlier

    def _spread(self, scored: list[tuple[Any, Batch]]) -> float:
        return spread((scores, batch.lengths) for scores, batch in scored)

    def pop_statistics(self, gather: Callable[[Any], list[Any]]) -> dict[str, float]:
        """Return entries for the epoch's history row, and start counting anew."""
        if (hinge := self.loss.hinge) is None:
            return {}
        counts = sum(gather(hinge.counts.copy()), type(hinge.counts)())
        hinge.counts.clear()
        return {
            "oracle_calls": counts["oracle_calls"] / max(counts["samples"], 1),
            "search_limit_reached": counts["limit_reached"],
        }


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
        self._computed: dict[str, Tensor] = {}
        self._tables = self._computed
        self._weights = part.batch.weights

    @cached_property
    def targets(self) -> Tensor | None:  # type: ignore[override]
        return self._part.of(self._part.batch.targets)

    @cached_property
    def context(self) -> Context:  # type: ignore[override]
        batch = self._part.batch
        return (
            batch.context
            if len(batch.parts) == 1
            else batch.source.context(self._part.rows, batch.device)
        )

    @property
    def _unit(self) -> str:
        return "sample" if self._part.length is None else "word"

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
                self._computed[scale] = safe_log(
                    values if scale == "log" else 1 - values
                )
            else:
                self._computed[scale] = self._compute(scale)
        return self._tables[scale]

    def _select(self, scale: str, columns: int | list[int] | slice) -> Tensor:
        table = self._table(scale)
        return table if columns == slice(None) else table[..., columns]
