"""What the engine and the estimators ask of a task's outputs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.adjustments import Adjustments
from sklearn_constrained._core.loss import TaskLoss
from sklearn_constrained._core.rules.bound_rules import RuleSet
from sklearn_constrained._core.rules.enforcing import Enforcer
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import Constraints, Scope
from sklearn_constrained._core.rules.rules import own_functions
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import (
    TIME_LIMIT,
    Evidence,
    Structure,
)
from sklearn_constrained._core.structures.valid_outputs import (
    ValidOutputs,
    bind_enforceable,
)
from sklearn_constrained._data.batches import Batch, Part
from sklearn_constrained._features.monotone.effects import Locate
from sklearn_constrained._features.monotone.rules import BoundMonotone

# What the module returns.
Scores = TypeVar("Scores")
# Turns the teacher's distribution into the marginals that the student learns.
Sharpen = Callable[[Distribution, Batch], Tensor]


@dataclass
class Choices:
    """What the estimator's parameters choose."""

    constraints: Constraints
    loss: TaskLoss = field(default_factory=TaskLoss)
    # Whether the model lives on the valid outputs, and what its fit left out of their sum.
    on_valid: bool = False
    unsummed: Sequence[str] | None = None
    # Whether predictions obey the rules, and the seconds that this may take for a sample.
    enforces: bool = True
    time_limit: float | None = TIME_LIMIT
    # Whether a long search may end with a valid output that is not the best.
    may_settle: bool = False
    # Whether predictions obey the user's own functions too.
    enforces_functions: bool = False


class Guarantees(Protocol):
    """The constraints that predictions obey."""

    names: list[str]

    @property
    def unsummed(self) -> list[str]:
        """Those that only `predict` enforces, since training cannot."""

    def refuse_unenforced(self) -> None:
        """Raise if a built-in rule is beyond these outputs."""


class Outputs(ABC, Generic[Scores]):
    """Turns a module's scores into a loss, predictions, and what rules see.

    Predictions are codes, laid out like `batch.codes`.
    """

    def __init__(self, labels: LabelIndex, unit: str, choices: Choices) -> None:
        self.labels = labels
        self.unit = unit
        self.choices = choices
        self.loss = choices.loss
        self.adjustments = Adjustments()
        self.n_scores = len(labels)
        self.training = False
        # The monotone labels that are settled before all others, in order, and whether they
        # are grades.
        self.chain = list[int]()
        self.is_graded = False

    @cached_property
    def rules(self) -> RuleSet:
        """A fit puts all of its rules here, so that they are bound only once."""
        return bind_enforceable(self.choices.constraints, self.labels, self.unit)

    @cached_property
    def functions(self) -> Enforcer:
        """The user's own rules that predictions obey."""
        choices = self.choices
        own = own_functions(choices.constraints) if choices.enforces_functions else None
        return Enforcer(RuleSet(own, Scope(self.labels, self.unit)).rules)

    def probe_functions(self, part: Part) -> None:
        """Raise if one of `functions` cannot be enforced."""

    @property
    @abstractmethod
    def valid(self) -> Guarantees: ...

    def exact_constraints(self) -> list[str]:
        """Name the constraints that the model cannot break, even in training."""
        if not self.choices.on_valid:
            return []
        unsummed = set(self.valid.unsummed)
        return [name for name in self.valid.names if name not in unsummed]

    @property
    def temperature(self) -> float | np.ndarray:
        return self.loss.temperature if self.training else self.adjustments.temperature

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

    def teaching_loss(
        self, student: Scores, teacher: Scores, batch: Batch, sharpen: Sharpen | None
    ) -> Tensor:
        """Return the student's loss against the teacher's outputs under the rules."""
        return self(student, batch.with_codes(self.likeliest(teacher, batch)))

    @property
    def class_members(self) -> np.ndarray | None:
        """Mark the labels of each class, if an output is one class."""
        return None

    def voting_loss(
        self, scores: Scores, votes: np.ndarray, weights: np.ndarray, batch: Batch
    ) -> Tensor:
        """Return the weighted log loss against each row's votes for the valid classes."""
        raise NotImplementedError

    def prior(self, scores: Scores, batch: Batch) -> Tensor | None:
        """Return any penalty on the scores themselves, as a mean over the batch."""
        return None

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

    def monotone_chain(self, rules: Sequence[BoundMonotone]) -> list[int]:
        """Return the `chain` that a new network needs for some rules."""
        raise NotImplementedError

    def monotone_effects(
        self, rules: Sequence[BoundMonotone], locate: Locate
    ) -> dict[int, np.ndarray]:
        """Tell what each monotone column may do to each score, or raise if nothing is safe."""
        raise NotImplementedError

    def adjusted(self, scores: Scores) -> Scores:
        """Apply what the fit corrected on held-out samples, for prediction."""
        return scores

    def calibrate(self, scored: list[tuple[Scores, Batch]]) -> None:
        """Choose the temperatures that fit these held-out samples best."""

    def pop_statistics(
        self, gather: Callable[[Counter[str]], list[Counter[str]]]
    ) -> dict[str, float]:
        """Return entries for the epoch's history row, and start counting anew."""
        if (hinge := self.loss.hinge) is None:
            return {}
        counts = sum(gather(hinge.counts.copy()), Counter[str]())
        hinge.counts.clear()
        return {
            "oracle_calls": counts["oracle_calls"] / max(counts["samples"], 1),
            "search_limit_reached": counts["limit_reached"],
        }


class StructuredOutputs(Outputs[Scores]):
    """Outputs that are discrete, so that scores give a distribution over them."""

    def __init__(self, labels: LabelIndex, space: Structure, choices: Choices) -> None:
        super().__init__(labels, space.unit, choices)
        self.space = space

    @cached_property
    def valid(self) -> ValidOutputs:
        return ValidOutputs(self.space, self.rules, self.choices.unsummed)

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
