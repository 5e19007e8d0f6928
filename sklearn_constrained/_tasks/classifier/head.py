"""The outputs of a classifier, for each kind of target."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.rules.base_probabilities import safe_log
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._data.batches import Batch, Part
from sklearn_constrained._logic.compiler.propositions import Propositions, conditions_in
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._logic.structures.label_sets import LabelSets, SeveralClasses
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._tasks.classifier.targets import TableTargets
from sklearn_constrained._tasks.label_head import LabelOutputs


class TwoClassOutputs(LabelOutputs):
    """The module gives one logit, that of the second class against the first."""

    def __init__(self, labels: LabelIndex, choices: Choices, threshold: float) -> None:
        super().__init__(labels, Classes(2), choices)
        self.n_scores = 1
        self.cutoffs = np.array([0, special.logit(threshold)])

    def parts_of(self, scores: Tensor) -> Tensor:
        return functional.pad(scores, (1, 0))

    def label_offsets(self, offsets: np.ndarray) -> np.ndarray:
        return offsets[1:] - offsets[:1]


class PathOutputs(LabelOutputs):
    """A class is a place in a taxonomy, and scores the sum of the nodes on its path."""

    def __init__(
        self, targets: ClassTargets, choices: Choices, threshold: object
    ) -> None:
        members: Any = targets.members
        super().__init__(targets.labels, Classes(members.shape[0], members), choices)
        self._members = members
        self.n_parts = members.shape[0]
        if threshold != 0.5:
            self.cutoffs = np.array([0, special.logit(threshold)])
        self.spans = [slice(0, self.n_parts)]
        self._classes, self._nodes = (
            torch.from_numpy(x.astype(np.int64)) for x in members.nonzero()
        )

    def _add_up(
        self, values: Tensor, sources: Tensor, targets: Tensor, width: int
    ) -> Tensor:
        chosen = values.index_select(1, sources.to(values.device))
        return values.new_zeros(len(values), width).index_add(
            1, targets.to(values.device), chosen
        )

    def parts_of(self, scores: Tensor) -> Tensor:
        return self._add_up(scores, self._nodes, self._classes, self.n_parts)

    def members_of(self, labels: Sequence[int]) -> np.ndarray:
        return self._members[:, labels].toarray().T > 0

    def by_label(self, by_part: Tensor) -> Tensor:
        return self._add_up(by_part, self._classes, self._nodes, len(self.labels))

    def exact_constraints(self) -> list[str]:
        """Without a sum over rules, those that every class obeys are still exact."""
        if self.choices.on_valid:
            return super().exact_constraints()
        pairs = zip(self.valid.names, self.valid.statements, strict=True)
        plain = {name: x for name, x in pairs if not conditions_in([x])}
        logic = Propositions(list(plain.values()), len(self.labels))
        return list(
            itertools.compress(
                plain, logic.broken_in(self._members.toarray()).sum(0) == 0
            )
        )

    def _soft(self, scores: Tensor, batch: Batch, scale: str) -> Tensor:
        p = super()._soft(scores, batch, "p")
        return p if scale == "p" else safe_log(p if scale == "log" else 1 - p)

    def view(
        self, part: Part, compute: Callable[[str], Tensor], *, hard: bool
    ) -> Probabilities:
        p = super().view(part, compute, hard=hard)
        if (codes := part.batch.codes) is not None:
            nodes = self.by_label(part.batch.tensor(self.known(codes) == 1))
            p.targets = nodes.masked_fill(part.batch.tensor(codes)[:, None] < 0, -1)
        return p


def table_outputs(
    targets: TableTargets, choices: Choices, threshold: Any = 0.5
) -> LabelOutputs:
    labels = targets.labels
    threshold = targets.thresholds(threshold)
    if isinstance(targets, LabelTargets):
        return LabelOutputs(labels, LabelSets(len(labels)), choices, threshold)
    if not isinstance(targets, ClassTargets):
        return LabelOutputs(labels, SeveralClasses(labels), choices)
    if targets.members is not None:
        return PathOutputs(targets, choices, threshold)
    if len(labels) == 2:
        return TwoClassOutputs(labels, choices, threshold)
    return LabelOutputs(labels, Classes(len(labels)), choices)
