"""The best labels under a tree-shaped hierarchy, by dynamic programming."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ._kernel import kernel


@dataclass
class LabelForest:
    """Labels that need their parent, which may need or limit its children.

    Nodes beyond the labels stand above groups of roots, and are always chosen.
    """

    parent: np.ndarray
    needs_child: np.ndarray
    one_child: np.ndarray
    top_down: np.ndarray

    @classmethod
    def recognise(
        cls, matrix: sparse.csr_array, bounds: np.ndarray
    ) -> "LabelForest | None":
        """Read a forest from `matrix @ x <= bounds`; None if it says anything else."""
        if (abs(matrix.data) != 1).any():
            return None
        parent = [-1] * matrix.shape[1]
        children: dict[int, set[int]] = defaultdict(set)
        group_rows = []
        for row, bound in enumerate(bounds.tolist()):
            entries = slice(*matrix.indptr[row : row + 2])
            columns, signs = matrix.indices[entries], matrix.data[entries]
            left, right = columns[signs > 0].tolist(), columns[signs < 0].tolist()
            is_edge = len(left) == len(right) == 1 and bound == 0
            if (
                is_edge
                and parent[left[0]] in (-1, *right)
                and parent[right[0]] != left[0]
            ):
                parent[left[0]] = right[0]
                children[right[0]].add(left[0])
            else:
                group_rows.append((left, right, bound))

        needs_child, one_child = set(), set()
        for left, right, bound in group_rows:
            group = right or left
            if not group:
                return None
            if not (left and right) and all(parent[label] == -1 for label in group):
                for label in group:
                    parent[label] = len(parent)
                children[len(parent)] = set(group)
                parent.append(-1)
            owner = parent[group[0]]
            is_always_chosen = owner >= matrix.shape[1]
            if children[owner] != set(group):
                return None
            if not right and bound == 1:
                one_child.add(owner)
            elif right and (left, bound) == (
                ([], -1) if is_always_chosen else ([owner], 0)
            ):
                needs_child.add(owner)
            else:
                return None

        top_down = [node for node, above in enumerate(parent) if above == -1]
        for node in top_down:
            top_down.extend(children[node])
        if len(top_down) < len(parent):
            return None
        nodes = np.arange(len(parent))
        flags = np.isin(nodes, list(needs_child)), np.isin(nodes, list(one_child))
        return cls(np.array(parent), *flags, np.array(top_down))

    def best(self, gains: np.ndarray) -> np.ndarray:
        return _solve(
            gains, self.parent, self.needs_child, self.one_child, self.top_down
        )


@kernel
def _solve(
    gains: np.ndarray,
    parent: np.ndarray,
    needs_child: np.ndarray,
    one_child: np.ndarray,
    top_down: np.ndarray,
) -> np.ndarray:
    # `worth` is the best total of a subtree whose top is chosen.
    worth = np.zeros(len(parent))
    best_child = np.full(len(parent), -1)
    for node in top_down[::-1]:
        if best_child[node] >= 0:
            best = worth[best_child[node]]
            if one_child[node] or best <= 0:
                worth[node] = best if needs_child[node] else max(best, 0.0)
        if node < len(gains):
            worth[node] += gains[node]
        above = parent[node]
        if above >= 0:
            worth[above] += max(worth[node], 0.0)
            if best_child[above] < 0 or worth[node] > worth[best_child[above]]:
                best_child[above] = node

    chosen = np.zeros(len(parent), np.bool_)
    for node in top_down:
        above = parent[node]
        if above < 0:
            chosen[node] = node >= len(gains) or worth[node] > 0
        elif chosen[above] and node == best_child[above]:
            chosen[node] = needs_child[above] or worth[node] > 0
        elif chosen[above]:
            chosen[node] = not one_child[above] and worth[node] > 0
    return chosen[: len(gains)]
