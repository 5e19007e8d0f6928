"""The nodes of a taxonomy, and how to find one from a label or a path."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_constrained._core.rules.protocol import Constraints
from sklearn_constrained._core.rules.rules import Rules
from sklearn_constrained._data.tables.raw_targets import COLLECTIONS
from sklearn_constrained._features.taxonomy.hierarchy import Hierarchy
from sklearn_constrained._features.taxonomy.sources import (
    USUAL_SEPARATORS,
    as_label,
    is_empty,
    split_path,
)
from sklearn_constrained._utils.names import unknown


@dataclass(frozen=True)
class Taxonomy:
    nodes: list[Hashable]
    edges: list[tuple[Hashable, Hashable]]
    sep: str | None

    @classmethod
    def of(cls, constraints: Constraints) -> "Taxonomy | None":
        """Join the hierarchies among some constraints, other than those in `TrainOnly`."""
        rules = Rules(constraints).of_kind(Hierarchy)
        if not rules:
            return None
        nodes = list(dict.fromkeys(node for rule in rules for node in rule._nodes()))
        edges = list(dict.fromkeys(edge for rule in rules for edge in rule._pairs()))
        return cls(nodes, edges, next((rule.sep for rule in rules if rule.sep), None))

    @cached_property
    def position(self) -> dict[Hashable, int]:
        return {as_label(node): i for i, node in enumerate(self.nodes)}

    @cached_property
    def _links(self) -> set[tuple[Hashable, Hashable]]:
        """The edges, with None above each node that has no parent."""
        edges = {(as_label(child), as_label(parent)) for child, parent in self.edges}
        return edges | {
            (top, None) for top in self.position.keys() - dict(edges).keys()
        }

    @cached_property
    def root(self) -> int | None:
        """The node above all others, if there is one."""
        tops = [node for node, parent in self._links if parent is None]
        return self.position[tops[0]] if len(tops) == 1 and self.edges else None

    @cached_property
    def ancestry(self) -> sparse.csr_array:
        """Mark, in (node, node), each node and all that lie above it."""
        each = sparse.eye_array(len(self.nodes), dtype=bool, format="csr")
        return Hierarchy(self.edges).close(each, self.nodes) if self.edges else each

    @property
    def _separators(self) -> Sequence[str]:
        return [self.sep] if self.sep else USUAL_SEPARATORS

    def follow(self, steps: Sequence[object]) -> int | None:
        """Return the node at the end of a path from the top, or None if there is none."""
        end = self._follow_from(None, steps)
        if end is None and self.root is not None:
            # A path may leave out the root.
            return self._follow_from(as_label(self.nodes[self.root]), steps)
        return end

    def _follow_from(self, node: Hashable, steps: Sequence[object]) -> int | None:
        separators = self._separators
        for depth, step in enumerate(steps, start=1):
            if isinstance(step, list | set | np.ndarray):
                return None
            whole = (sep.join(map(str, steps[:depth])) for sep in separators)
            below = (x for x in (*_spellings(step), *whole) if (x, node) in self._links)
            node = next(below, None)
            if node is None:
                return None
        return self.position.get(node) if steps else None

    def find(self, value: object) -> int | None:
        """Return the node that a label or a path names."""
        if isinstance(value, tuple | list | np.ndarray):
            return self.follow(split_path(value, ""))
        for spelling in _spellings(as_label(value)):
            if spelling in self.position:
                return self.position[spelling]
        if isinstance(value, str):
            for sep in self._separators:
                node = self.follow(split_path(value, sep))
                if node is not None:
                    return node
        return None

    def locate(self, value: object, place: str) -> int:
        node = self.find(value)
        if node is None:
            kind = "path" if isinstance(value, tuple | list) else "label"
            raise ValueError(
                f"{place}, in the hierarchy: {unknown(kind, value, self.nodes)}"
            )
        return node

    def marks(self, y: Iterable[Any], name: str) -> sparse.csr_array:
        """Mark the nodes that each item names: a label, a path, or a set of either."""
        rows = []
        for row, item in enumerate(y):
            is_set = isinstance(item, set | frozenset)
            if isinstance(item, list | tuple | np.ndarray):
                is_set = self.find(item) is None
            items = [x for x in item if not _is_padding(x)] if is_set else [item]
            rows.append(sorted({self.locate(x, f"{name}[{row}]") for x in items}))
        starts = np.cumsum([0, *map(len, rows)])
        columns = np.array([node for nodes in rows for node in nodes], np.int64)
        return sparse.csr_array(
            (np.ones(len(columns), bool), columns, starts), (len(rows), len(self.nodes))
        )

    def closed(self, marks: sparse.csr_array) -> sparse.csr_array:
        return marks @ self.ancestry

    def most_specific(self, marks: sparse.csr_array) -> sparse.csr_array:
        above = self.ancestry > sparse.eye_array(len(self.nodes), dtype=bool)
        return marks > marks @ above

    def deepest(self, p: np.ndarray, min_probability: float) -> np.ndarray:
        """Return for each row of `p` the deepest node that is sure, as are all above it."""
        is_sure = ~((p < min_probability) @ self.ancestry.T)
        merit = np.where(is_sure, self.ancestry.sum(1) + p / 2, 0)
        names = np.fromiter([*self.nodes, None], object)
        return names[np.where(is_sure.any(1), merit.argmax(1), -1)]


def _spellings(label: object) -> list[Hashable]:
    """A code may have been read as text from one file, and as a number from another."""
    if isinstance(label, str) and label.isdecimal():
        return [label, int(label)]
    return [label, str(label)] if type(label) is int else [label]


def _is_padding(item: object) -> bool:
    return all(map(is_empty, item)) if isinstance(item, COLLECTIONS) else is_empty(item)
