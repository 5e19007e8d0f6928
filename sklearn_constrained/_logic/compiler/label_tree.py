"""Logic that describes a tree of labels, which has a circuit of linear size."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from sklearn_constrained._logic.inequalities import (
    Statement,
    as_implication,
    implications_in,
    inequalities_in,
)
from sklearn_constrained._logic.kernels.circuit import FALSE, TRUE
from sklearn_constrained._logic.structures.circuit import CircuitBuilder

# The node above the roots, which is always chosen.
_TOP = -1


@dataclass
class LabelTree:
    """Labels that need their parent, which may need a child or allow only one."""

    children: dict[int, list[int]]
    needs_child: set[int]
    one_child: set[int]
    top_down: list[int]

    @classmethod
    def recognise(
        cls, statements: Sequence[Statement], variables: np.ndarray
    ) -> "LabelTree | None":
        """Read a tree from statements that hang together; None if they say anything else."""
        parent: dict[int, int] = {}
        groups = []
        for inequality in inequalities_in(statements):
            child, above = as_implication(inequality) or (_TOP, _TOP)
            if (
                child != above
                and parent.get(child, above) == above
                and parent.get(above) != child
            ):
                parent[child] = above
            else:
                groups.append(inequality)
        children = defaultdict(list)
        for variable in variables.tolist():
            children[parent.get(variable, _TOP)].append(variable)

        needs_child = set()
        one_child = set()
        for left, right, bound in groups:
            group = right or left
            owner = parent.get(group[0], _TOP) if group else _TOP
            siblings = children[owner]
            if len(group) != len(siblings) or set(group) != set(siblings):
                return None
            # The left side and the bound that say: with the owner on, so is a child.
            demand = ((), -1) if owner == _TOP else ((owner,), 0)
            if not right and bound == 1:
                one_child.add(owner)
            elif right and (left, bound) == demand:
                needs_child.add(owner)
            else:
                return None
        top_down = [_TOP]
        for node in top_down:
            top_down.extend(children[node])
        # The labels on a cycle are never reached from the top.
        if len(top_down) <= len(variables):
            return None
        return cls(children, needs_child, one_child, top_down)

    @staticmethod
    def largest_among(statements: Sequence[Statement]) -> list[int]:
        """Return the positions of implications that give each label at most one parent."""
        connected = DisjointSet()
        has_parent = set()
        kept = []
        for position, statement in enumerate(statements):
            edge, *others = implications_in([statement])
            if not edge or others:
                continue
            child, parent = edge
            connected.add(child)
            connected.add(parent)
            if child not in has_parent and connected.merge(child, parent):
                has_parent.add(child)
                kept.append(position)
        return kept

    def as_forest(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the arguments of `sum_forest`, if labels only imply their parents."""
        if self.needs_child or self.one_child:
            return None
        labels = np.array(self.top_down[1:], np.uint32)
        parents = np.empty_like(labels)
        for node, children in self.children.items():
            parents[children] = len(labels) if node == _TOP else node
        return labels, parents

    def build(self, builder: CircuitBuilder) -> int:
        """Add the tree to a circuit, and return its gate."""
        # For each node, its subtree with the node off, with it on, and with either.
        subtrees: dict[int, tuple[int, int, int]] = {}
        for node in reversed(self.top_down):
            needs = node in self.needs_child
            only_one = node in self.one_child
            # The children so far: with none on, and in any way that the node allows.
            none = TRUE
            allowed = FALSE if needs else TRUE
            for off, on, either in map(subtrees.pop, self.children[node]):
                if only_one:
                    allowed = builder.gate(allowed, off, none, on)
                elif needs:
                    allowed = builder.gate(allowed, either, none, on)
                else:
                    allowed = builder.gate(allowed, either)
                none = builder.gate(none, off)
            if node != _TOP:
                subtrees[node] = (
                    builder.gate(builder.off(node), none),
                    builder.gate(builder.on(node), allowed),
                    builder.decide(node, none, allowed),
                )
        return allowed
