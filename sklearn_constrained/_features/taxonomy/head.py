"""A head whose classes are places in a taxonomy."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sklearn_constrained._core.rules.base_probabilities import on_scale
from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._data.batches import Batch, Part
from sklearn_constrained._logic.compiler.propositions import Propositions, conditions_in
from sklearn_constrained._tasks.classifier.head import ClassHead


@dataclass(frozen=True, eq=False, kw_only=True)
class PathHead(ClassHead):
    """A class scores the sum of the nodes on its path, which `members` marks."""

    members: sparse.csr_array

    @cached_property
    def n_parts(self) -> int:
        return self.members.shape[0]

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(0, self.n_parts)]

    @cached_property
    def _pairs(self) -> Tensor:
        """The class and the node of each mark in `members`."""
        return torch.from_numpy(np.array(self.members.nonzero(), np.int64))

    def parts_of(self, scores: Tensor) -> Tensor:
        classes, nodes = self._pairs.to(scores.device)
        return _add_up(scores, nodes, classes, self.n_parts)

    def by_label(self, by_part: Tensor) -> Tensor:
        classes, nodes = self._pairs.to(by_part.device)
        return _add_up(by_part, classes, nodes, len(self.labels))

    def members_of(self, labels: Sequence[int]) -> np.ndarray:
        return self.members[:, labels].toarray().T > 0

    def exact_constraints(self) -> list[str]:
        """Name the exact constraints: without a sum over rules, those that all classes obey."""
        if self.choices.on_valid:
            return super().exact_constraints()
        pairs = zip(self.valid.names, self.valid.statements, strict=True)
        plain = {name: x for name, x in pairs if not conditions_in([x])}
        logic = Propositions(list(plain.values()), len(self.labels))
        is_obeyed = logic.broken_in(self.members.toarray()).sum(0) == 0
        return list(itertools.compress(plain, is_obeyed))

    def _soft(self, scores: Tensor, batch: Batch, scale: str) -> Tensor:
        return on_scale(super()._soft(scores, batch, "p"), scale)

    def view(
        self, part: Part, compute: Callable[[str], Tensor], *, hard: bool
    ) -> Probabilities:
        p = super().view(part, compute, hard=hard)
        batch = part.batch
        codes = batch.codes
        if codes is not None:
            nodes = self.by_label(batch.tensor(self.known(codes) == 1))
            p.targets = nodes.masked_fill(batch.tensor(codes)[:, None] < 0, -1)
        return p


def _add_up(values: Tensor, sources: Tensor, targets: Tensor, width: int) -> Tensor:
    return values.new_zeros(len(values), width).index_add(
        1, targets, values.index_select(1, sources)
    )
