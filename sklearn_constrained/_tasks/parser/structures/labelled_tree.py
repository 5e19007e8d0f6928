"""The best labelled tree under built-in rules on its relations, by branch and bound.

On Wolof it is 3 times as fast as the general search, and for a barely trained parser 19 times.
"""

import heapq
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_constrained._logic.kernels.label_program import Infeasible
from sklearn_constrained._tasks.parser.structures.tree_oracle import best_tree
from sklearn_constrained._utils.deadline import Deadline

# Maps heads and labels that break a rule to two bans, of which a valid tree survives one.
Branch = Callable[[np.ndarray, np.ndarray], tuple[Any, Any] | None]


def compile_kernels(dtype: np.dtype) -> None:
    best_tree(np.zeros((1, 2), dtype), 1, True, np.empty(1, np.int64))


def best_labelled_tree(
    scores: np.ndarray,
    branch: Branch,
    projective: bool,
    deadline: Deadline,
    patience: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the heads and labels with the largest sum of `scores[label, word, head]`.

    A branch is a list of banned slices of `scores`, and its best tree bounds all of its
    trees. After `patience` branches only the best is followed, which soon gives a valid tree
    that may not be the best. Raises Infeasible or TimeoutError.
    """
    words = np.arange(scores.shape[1])
    arrival = itertools.count()
    branches: list[Any] = []

    def add_branch(bans: tuple[Any, ...]) -> None:
        deadline.check()
        lifted = [scores[ban].copy() for ban in bans]
        for ban in bans:
            scores[ban] = -np.inf
        arcs = scores.max(0)
        heads = np.empty(len(words), np.int64)
        if best_tree(arcs, len(words), projective, heads):
            labels = scores[:, words, heads].argmax(0)
            total = arcs[words, heads].sum(dtype=np.float64)
            heapq.heappush(branches, (-total, -next(arrival), bans, heads, labels))
        for ban, values in zip(bans, lifted, strict=True):
            scores[ban] = values

    add_branch(())
    while branches:
        *_, bans, heads, labels = heapq.heappop(branches)
        if (split := branch(heads, labels)) is None:
            return heads, labels
        if (patience := patience - 1) < 0:
            branches.clear()
        for ban in split:
            add_branch((*bans, ban))
    raise TimeoutError if patience < 0 else Infeasible
