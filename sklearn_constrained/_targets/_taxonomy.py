"""Targets that name places in a taxonomy: labels, paths, levels or sets of labels."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._utils import plain, unknown
from ..constraints import Hierarchy, is_empty, list_rules, split_path

_USUAL_SEPARATORS = (">", "/", "::", "|")


class Taxonomy:
    def __init__(
        self, nodes: list[Hashable], edges: list[Any], sep: str | None
    ) -> None:
        self.nodes, self.edges, self.sep = nodes, edges, sep
        self.position = {node: i for i, node in enumerate(nodes)}
        self._edges = set(edges)
        self._children = {child for child, _ in edges}

    @classmethod
    def of(cls, constraints: Any) -> "Taxonomy | None":
        """Join the hierarchies among some constraints."""
        own = [rule for rule in list_rules(constraints) if isinstance(rule, Hierarchy)]
        if not own:
            return None
        nodes = list(dict.fromkeys(node for rule in own for node in rule._nodes()))
        edges = list(dict.fromkeys(edge for rule in own for edge in rule._pairs()))
        return cls(nodes, edges, next((rule.sep for rule in own if rule.sep), None))

    def state(self) -> dict[str, Any]:
        return {"nodes": self.nodes, "edges": self.edges, "sep": self.sep}

    @cached_property
    def ancestry(self) -> sparse.csr_array:
        """Mark, in (node, node), each node and all that lie above it."""
        each = sparse.eye_array(len(self.nodes), dtype=bool, format="csr")
        return Hierarchy(self.edges).close(each, self.nodes) if self.edges else each

    def follow(self, steps: Sequence[Any]) -> int | None:
        """Return the node at the end of a path from the top, or None if there is none."""
        node = None
        for depth, step in enumerate(steps, start=1):
            separators = [self.sep] if self.sep else _USUAL_SEPARATORS
            names = [step, *(sep.join(map(str, steps[:depth])) for sep in separators)]
            is_next = (
                (lambda name: name in self.position and name not in self._children)
                if depth == 1
                else (lambda name, above=node: (name, above) in self._edges)  # type: ignore[misc]
            )
            if (node := next(filter(is_next, names), None)) is None:
                return None
        return self.position.get(node)

    def find(self, value: Any) -> int | None:
        """Return the node that a label or a path names."""
        if isinstance(value, tuple | list | np.ndarray):
            return self.follow(split_path(value, ""))
        if (value := plain(value)) in self.position or not isinstance(value, str):
            return self.position.get(value)
        paths = (
            split_path(value, sep)
            for sep in ([self.sep] if self.sep else _USUAL_SEPARATORS)
        )
        return next(
            (node for node in map(self.follow, paths) if node is not None), None
        )

    def locate(self, value: Any, place: str) -> int:
        if (node := self.find(value)) is None:
            kind = "path" if isinstance(value, tuple | list) else "label"
            raise ValueError(
                f"{place}, in the hierarchy: {unknown(kind, value, self.nodes)}"
            )
        return node

    def marks(self, y: Iterable[Any], name: str) -> sparse.csr_array:
        """Mark the nodes that each item names: a label, a path, or a set of either."""
        rows = []
        for row, item in enumerate(y):
            is_group = isinstance(item, set | frozenset | list | tuple | np.ndarray)
            is_set = is_group and (
                isinstance(item, set | frozenset) or self.find(item) is None
            )
            items = [x for x in item if not is_empty(x)] if is_set else [item]
            rows.append(sorted({self.locate(x, f"{name}[{row}]") for x in items}))
        starts = np.cumsum([0, *map(len, rows)])
        columns = np.array([node for own in rows for node in own], np.int64)
        return sparse.csr_array(
            (np.ones(len(columns), bool), columns, starts), (len(rows), len(self.nodes))
        )

    def closed(self, marks: sparse.csr_array) -> sparse.csr_array:
        return marks @ self.ancestry

    def most_specific(self, marks: sparse.csr_array) -> sparse.csr_array:
        above = self.ancestry > sparse.eye_array(len(self.nodes), dtype=bool)
        return marks > marks @ above
