"""The forms of y that name places in a taxonomy: nodes, paths, leaves and sets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_constrained._core.head import Choices
from sklearn_constrained._core.rules.labels import LabelIndex
from sklearn_constrained._core.structures.structure import Structure
from sklearn_constrained._core.structures.valid_outputs import ValidOutputs
from sklearn_constrained._data.tables.raw_targets import known_items
from sklearn_constrained._features.taxonomy.head import PathHead
from sklearn_constrained._features.taxonomy.taxonomy import Taxonomy
from sklearn_constrained._logic.structures.classes import Classes
from sklearn_constrained._tasks.classifier.arranging import arranged, picked
from sklearn_constrained._tasks.classifier.class_targets import ClassTargets
from sklearn_constrained._tasks.classifier.label_targets import LabelTargets
from sklearn_constrained._utils.arrays import dense, object_array


@dataclass(frozen=True, kw_only=True)
class _InTaxonomy:
    """Rules know all nodes as labels, and each node implies its ancestors."""

    taxonomy: Taxonomy

    def _labels(self) -> LabelIndex:
        return LabelIndex({None: self.taxonomy.nodes}, exclusive=False)


@dataclass(frozen=True, kw_only=True)
class NodeTargets(_InTaxonomy, ClassTargets):
    """Each class is a node."""

    @cached_property
    def members(self) -> sparse.csr_array:
        """Mark the nodes of each class."""
        marks = self.taxonomy.marks(self.class_names, "classes_")
        return self.taxonomy.closed(marks).astype(np.float32)

    def ordered_like(self, y: object) -> Self:
        return self

    def _space(self) -> Structure:
        return Classes(len(self.classes), self.members)

    def head(
        self, valid: ValidOutputs, choices: Choices, threshold: object = 0.5
    ) -> PathHead:
        return PathHead(
            valid, choices, threshold=self.thresholds(threshold), members=self.members
        )


@dataclass(frozen=True, kw_only=True)
class PathTargets(NodeTargets):
    """Each class is a tuple of steps. y had a column for each of `n_levels`, or else paths."""

    is_plain = False

    n_levels: int | None
    filler: str | None
    as_lists: bool

    def encode(
        self, y: object, missing_label: Hashable, *, unseen: int | None
    ) -> np.ndarray:
        items, is_known = known_items(y, missing_label)
        taxonomy = self.taxonomy
        position = {taxonomy.find(path): i for i, path in enumerate(self.classes)}
        codes = np.full(len(items), -1)
        for row in np.flatnonzero(is_known):
            item = items[row]
            place = f"y[{row}]"
            code = position.get(taxonomy.locate(item, place), unseen)
            if code is None:
                raise ValueError(
                    f"{place} is {item!r}, which is not among the classes."
                )
            codes[row] = code
        return codes

    def decode(self, codes: np.ndarray) -> np.ndarray:
        if self.n_levels is None:
            paths = self.classes[codes]
            return object_array(list(map(list, paths))) if self.as_lists else paths
        rows = [[*x, *[self.filler] * (self.n_levels - len(x))] for x in self.classes]
        return np.array(rows, object)[codes]

    def by_part(
        self, answer: object, classes: Any, order: object, never: float
    ) -> np.ndarray:
        """Arrange the answers of a classifier that knows paths by number, end or level."""
        numbers = list(range(len(self.classes)))
        if isinstance(answer, list):
            steps = self.decode(np.array(numbers)).T.tolist()
            levels = [
                picked(*x, never) for x in zip(answer, classes, steps, strict=True)
            ]
            return np.prod(levels, 0) if never == 0 else np.sum(levels, 0)
        if set(np.asarray(classes).tolist()) <= set(numbers):
            return arranged(answer, classes, numbers, never)
        find = self.taxonomy.find
        return arranged(
            answer, list(map(find, classes)), list(map(find, self.classes)), never
        )


@dataclass(frozen=True, kw_only=True)
class _NodeLabels(_InTaxonomy, LabelTargets):
    """Labels in a taxonomy, of which predictions may show only some."""

    def shown(self, codes: np.ndarray) -> np.ndarray:
        return self.encode(self.decode(codes), None, unseen=None)


@dataclass(frozen=True, kw_only=True)
class LeafTargets(_NodeLabels):
    """A 0/1 column for each leaf. The other nodes follow them."""

    @property
    def _ancestry(self) -> sparse.csr_array:
        return self.taxonomy.ancestry[: len(self.names)]

    def encode(
        self, y: object, missing_label: Hashable, *, unseen: int | None
    ) -> np.ndarray:
        codes = dense(super().encode(y, missing_label, unseen=unseen))
        ancestry = self._ancestry
        is_open = ((codes < 0) @ ancestry).view(np.int8)
        return np.where((codes == 1) @ ancestry, 1, -is_open).astype(np.int8)

    def by_part(
        self,
        answer: object,
        classes: Sequence[object],
        order: Sequence[int] | None,
        never: float,
    ) -> np.ndarray:
        """Give each node the largest value of any leaf below it."""
        values = super().by_part(answer, classes, order, never)
        return np.column_stack(
            [values[:, x].max(1) for x in self._ancestry.T.tolil().rows]
        )


@dataclass(frozen=True, kw_only=True)
class SetTargets(_NodeLabels):
    """Sets or lists of the nodes of a taxonomy, which `names` spells as y did."""

    is_plain = False

    with_ancestors: bool
    as_lists: bool
    # A node above all others that y never names, and that predictions leave out too.
    unnamed_root: int | None = None

    def encode(
        self, y: object, missing_label: Hashable, *, unseen: int | None
    ) -> np.ndarray:
        items, is_known = known_items(y, missing_label)
        pairs = zip(items, is_known, strict=True)
        marks = self.taxonomy.marks(
            [item if known else () for item, known in pairs], "y"
        )
        codes = self.taxonomy.closed(marks).toarray().astype(np.int8)
        codes[~is_known] = -1
        return codes

    def decode(self, codes: np.ndarray) -> np.ndarray:
        marks = sparse.csr_array((codes == 1) & (self.classes_ != self.unnamed_root))
        marks = marks if self.with_ancestors else self.taxonomy.most_specific(marks)
        make = list if self.as_lists else set
        sets = np.split(marks.sorted_indices().indices, marks.indptr[1:-1])
        return object_array(
            [make(self.names[node] for node in nodes) for nodes in sets]
        )
