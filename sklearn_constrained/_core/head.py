"""A task's loss, predictions and probabilities, as functions of the module's scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_constrained._core.loss import TaskLoss
from sklearn_constrained._core.rules.bound_rules import BoundRules
from sklearn_constrained._core.rules.enforcing import Enforcer
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import Scope
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import (
    TIME_LIMIT,
    Evidence,
    Structure,
)
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._data.batches import Batch, Part, Samples
from sklearn_constrained._utils.types import Device

# What the module returns.
Scores = TypeVar("Scores")
# What a fit has found beside the weights, by name. It is plain data, which model files hold.
Found = Mapping[str, Any]
# Turns a distribution into the marginals that a network should learn.
Sharpen = Callable[[Distribution, Batch], Tensor]

_NO_FUNCTIONS = Enforcer(())


class Choices(NamedTuple):
    """What the estimator's parameters choose."""

    rules: Rules = Rules()
    # The user's own rules that predictions obey.
    functions: Enforcer = _NO_FUNCTIONS
    # Whether the model lives on the valid outputs.
    on_valid: bool = False
    # Whether predictions obey the rules, and the seconds that this may take for a sample.
    enforces: bool = True
    time_limit: float | None = TIME_LIMIT
    # Whether a long search may end with a valid output that is not the best.
    may_settle: bool = False


class Guarantees(Protocol):
    """The built-in constraints that predictions can obey."""

    rules: BoundRules
    names: list[str]
    # The built-in constraints that are beyond these outputs.
    unenforced: list[str]

    def refuse_unenforced(self) -> None:
        """Raise if there is any of those."""

    @property
    def unsummed(self) -> list[str]:
        """The constraints that only `predict` enforces, since training cannot."""


@dataclass(frozen=True, eq=False)
class Head(ABC, Generic[Scores]):
    """Turns a module's scores into a loss, predictions, and what rules see.

    Predictions are codes, laid out like `batch.codes`. A head never changes: `replace` makes
    one with other findings, or one for training.
    """

    valid: Guarantees
    choices: Choices = Choices()  # noqa: RUF009
    _: KW_ONLY
    loss: TaskLoss = field(default_factory=TaskLoss)
    found: Found = field(default_factory=dict)
    # The constraints that a feature guarantees.
    promised: tuple[str, ...] = ()
    is_training: bool = False

    @cached_property
    def scope(self) -> Scope:
        return self.valid.rules.scope

    @cached_property
    def labels(self) -> LabelIndex:
        return self.scope.labels

    @property
    def n_scores(self) -> int:
        return len(self.labels)

    @property
    def enforced(self) -> list[str]:
        """The constraints on single samples that `predict` enforces."""
        built_in = self.valid.names if self.choices.enforces else []
        return built_in + self.choices.functions.names

    def exact_constraints(self) -> list[str]:
        """Name the constraints that the model cannot break, even in training."""
        if not self.choices.on_valid:
            return []
        unsummed = set(self.valid.unsummed)
        return [name for name in self.valid.names if name not in unsummed]

    @property
    def temperature(self) -> float | np.ndarray:
        """What scores are divided by to be logits, for all parts or for each."""
        return (
            self.loss.temperature
            if self.is_training
            else self.found.get("temperature", 1.0)
        )

    def scored(
        self, module: nn.Module, samples: Samples, device: Device
    ) -> Iterator[tuple[Scores, Batch]]:
        """Yield the module's own scores for some samples, in chunks."""
        for batch in samples.batches(len(self.labels), device):
            yield batch.scored_by(module), batch

    @abstractmethod
    def __call__(self, scores: Scores, batch: Batch) -> Tensor:
        """Return the loss, summed over the batch."""

    @abstractmethod
    def predict(
        self, scores: Scores, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        """Return the best outputs; if `given`, those that agree with the targets."""

    @abstractmethod
    def likeliest(self, scores: Scores, batch: Batch) -> np.ndarray:
        """Return the model's best outputs, without any rule that takes a search."""

    @abstractmethod
    def probabilities(self, scores: Scores, batch: Batch) -> Iterator[Probabilities]:
        """Yield what rules see in training, for each of `batch.parts`."""

    @abstractmethod
    def indicators(self, codes: np.ndarray, batch: Batch) -> Iterator[Probabilities]:
        """Yield outputs as 0/1 probabilities, for each of `batch.parts`."""

    @abstractmethod
    def are_finite(self, scores: Scores) -> bool: ...

    def adjusted(self, scores: Scores) -> Scores:
        """Apply what the fit corrected after training, for prediction."""
        return scores

    def loss_toward(
        self, scores: Scores, others: Scores, batch: Batch, sharpen: Sharpen | None
    ) -> Tensor:
        """Return the loss against the outputs that other scores favour under the rules."""
        return self(scores, batch.with_codes(self.likeliest(others, batch)))

    def probe_functions(self, part: Part) -> None:
        """Raise if one of the functions cannot be enforced."""

    def gold(self, batch: Batch) -> Iterator[tuple[Probabilities, Tensor]]:
        """Yield the targets as 0/1 probabilities, and which samples are fully known."""
        for part, p in zip(
            batch.parts, self.indicators(batch.gold, batch), strict=True
        ):
            is_known = self.is_known(part.of(batch.gold)).reshape(len(p), -1).all(1)
            yield p, torch.from_numpy(is_known).to(batch.device)

    def is_known(self, codes: np.ndarray) -> np.ndarray:
        """Mark, among the entries that make an output whole, those that are known."""
        return codes >= 0

    def filled(self, codes: np.ndarray) -> np.ndarray:
        """Put some value in the place of each unknown entry."""
        return np.maximum(codes, 0)

    def breaks_rules(self, batch: Batch) -> np.ndarray:
        """Mark the samples whose gold agrees with no output of the model."""
        return np.zeros(len(batch), bool)


@dataclass(frozen=True, eq=False)
class StructuredHead(Head[Scores]):
    """A head whose outputs are discrete, so that scores give a distribution over them."""

    valid: ValidOutputs

    @cached_property
    def space(self) -> Structure:
        """All outputs, valid or not."""
        return self.valid.space

    @property
    def model(self) -> Structure:
        """The outputs that the model's probabilities are over."""
        return self.valid.summable if self.choices.on_valid else self.space

    def distribution(
        self, structure: Structure, scores: Tensor, batch: Batch
    ) -> Distribution:
        """Bind the scores of the parts to `space`, or to a structure that rules restrict."""
        facts = {} if structure is self.space else self.valid.facts(batch.context)
        return Distribution(structure, scores, Evidence(None, batch.lengths, facts))
