"""The head of a classifier of rows, with the places at which features act on it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from sklearn_constrained._core.head import Found
from sklearn_constrained._core.structures.distribution import Distribution
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._data.columns import Context
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_sets import LabelSets
from sklearn_constrained._tasks.classifier.listing import marginals_under_functions
from sklearn_constrained._tasks.label_head import LabelHead
from sklearn_constrained._utils.arrays import as_array, as_float64, like

# Added to a label's score, this outweighs all others, but no rule.
_FORCING = 1e6


class Shift(NamedTuple):
    """What a rule adds to a label's gain in each row. Probabilities stay as they are."""

    name: str
    label: int
    values: np.ndarray


class JointDecision(Protocol):
    """The decisions on all rows of a call, which depend on each other."""

    codes: np.ndarray

    def marginals(self) -> np.ndarray: ...

    def causes(self) -> dict[str, np.ndarray]:
        """Mark, for each rule, the rows that it has changed."""


# Takes the gains in chunks, and the probabilities under the rules on single rows.
DecideJointly = Callable[
    ["ClassHead", list[tuple[Tensor, Batch]], np.ndarray], JointDecision
]
# Takes the module's scores, and whether the best output will be the decision.
Link = Callable[["ClassHead", Structure, Tensor, Batch, bool], Distribution]


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassHead(LabelHead):
    # Makes the distribution from the module's scores, in place of their plain sum.
    link: Link | None = None
    # Changes the gains before a decision, and leaves the probabilities alone.
    refine: Callable[["ClassHead", Tensor], Tensor] | None = None
    shifters: tuple[Callable[[Found, Context], Iterable[Shift]], ...] = ()
    decide_jointly: DecideJointly | None = None

    @cached_property
    def _has_plain_loss(self) -> bool:
        """Whether the loss is the cross-entropy of one class, or of free labels."""
        loss = self.loss
        is_log_loss = not (loss.hinge or loss.margin) and loss.class_weights is None
        is_simple = isinstance(self.model, Classes | LabelSets) and not self.link
        return is_log_loss and is_simple

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        model = self.model
        is_valid = model is self.space or batch.source.is_whole_and_valid
        is_plain = self._has_plain_loss and is_valid and batch.weights is None
        if not is_plain or np.count_nonzero(batch.gold < 0):
            return super().__call__(scores, batch)
        # The same in one operation, since most steps come here.
        logits = self.parts_of(scores)
        gold = batch.tensor(batch.gold)
        if not isinstance(model, Classes):
            return functional.binary_cross_entropy_with_logits(
                logits, gold.to(logits.dtype), reduction="sum"
            )
        if model is not self.space:
            evidence = self.distribution(model, logits, batch).evidence
            logits, _ = model.masked(logits, evidence)
        return functional.cross_entropy(logits, gold.long(), reduction="sum")

    def parts_of(self, scores: Tensor) -> Tensor:
        """Add up the module's scores for each part."""
        return scores

    def part_scores(self, scores: Tensor) -> Tensor:
        return scores if self.link else self.parts_of(scores)

    def members_of(self, labels: Sequence[int]) -> np.ndarray:
        """Mark, for each of some labels, the parts that make it hold."""
        return np.equal.outer(labels, np.arange(self.n_parts))

    @property
    def class_members(self) -> np.ndarray | None:
        """Mark the labels of each class, if an output is one class."""
        if not isinstance(self.space, Classes):
            return None
        return self.members_of(range(len(self.labels))).T

    def distribution(
        self, structure: Structure, scores: Tensor, batch: Batch
    ) -> Distribution:
        if self.link:
            return self.link(self, structure, scores, batch, False)
        return super().distribution(structure, scores, batch)

    def choosing(
        self, structure: Structure, gains: Tensor, batch: Batch
    ) -> Distribution:
        if self.link:
            return self.link(self, structure, gains, batch, True)
        return super().distribution(structure, gains, batch)

    def adjusted(self, scores: Tensor) -> Tensor:
        offsets = self.found.get("offsets")
        if offsets is None:
            return scores
        is_binary = self.n_scores < len(offsets)
        return scores + like(np.diff(offsets) if is_binary else offsets, scores)

    def shifts(self, batch: Batch) -> list[Shift]:
        return [
            x for shifter in self.shifters for x in shifter(self.found, batch.context)
        ]

    def raised(
        self, gains: Tensor, labels: Sequence[int], values: np.ndarray
    ) -> Tensor:
        """Add to the gains of some labels, for each row."""
        n_labels = len(self.labels)
        added = torch.zeros(len(gains), n_labels, dtype=torch.float64)
        added[:, labels] = torch.as_tensor(values, dtype=torch.float64)
        is_binary = self.n_scores < n_labels
        if not is_binary:
            added = self.part_scores(added)
        return gains.cpu().double() + added

    def in_logits(self, gains: Tensor) -> Tensor:
        """Give gains the scale of logits, which under a threshold they have already."""
        return gains / self.temperature if self.cutoffs is None else gains

    def shifted(self, gains: Tensor, batch: Batch) -> Tensor:
        """Apply all that changes a decision and no probability."""
        if self.refine:
            gains = self.refine(self, gains)
        for shift in self.shifts(batch):
            gains = self.raised(gains, [shift.label], shift.values[:, None])
        return gains

    def decide(self, gains: Tensor, batch: Batch) -> np.ndarray:
        """Return the codes of each row's own decision."""
        return self.codes(self.chosen(self.shifted(gains, batch), batch))

    def predict(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        return self.decide(self.gains(scores), batch)

    def marginals(
        self, scores: Tensor, batch: Batch, *, given: bool = False
    ) -> np.ndarray:
        listed = marginals_under_functions(self, as_array(self.logits(scores)), batch)
        return super().marginals(scores, batch) if listed is None else listed

    def labels_in(self, chosen: np.ndarray) -> np.ndarray:
        """Turn the parts that hold into the labels that do."""
        return self.by_label(torch.from_numpy(chosen).double()).numpy()

    def forced(
        self, gains: Tensor, batch: Batch, labels: Sequence[int], wanted: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the best output with just the `wanted` ones of some labels, and its score."""
        forcing = np.where(wanted, _FORCING, -_FORCING)
        chosen = self.chosen(self.raised(gains, labels, forcing), batch)
        is_found = (self.labels_in(chosen)[:, labels] == wanted).all(1)
        scores = as_float64(self.deciding(gains, batch).scores)
        totals = np.where(chosen > 0, scores, 0).sum(1)
        return chosen, np.where(is_found, totals, -np.inf)


class TwoClassHead(ClassHead):
    """The module gives one logit, that of the second class against the first."""

    n_scores = 1

    def parts_of(self, scores: Tensor) -> Tensor:
        return functional.pad(scores, (1, 0))
