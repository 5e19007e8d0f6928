"""The best labelled tree under rules on its relations, by branch and bound."""

import heapq
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._label_program import Infeasible
from ._tree_oracle import best_tree

_ALL = slice(None)


def best_labelled_tree(
    scores: np.ndarray,
    unique: np.ndarray,
    leaf: np.ndarray,
    projective: bool,
    deadline: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the heads and labels with the largest sum of `scores[word, head, label]`.

    No head takes two dependents with one `unique` label, and no word with a `leaf`
    label is a head. A branch is a list of banned slices of `scores`, and its best tree
    bounds all of its trees. Raises Infeasible, or TimeoutError after the deadline.
    """
    words, arrival = np.arange(len(scores)), itertools.count()
    branches: list[Any] = []

    def add_branch(bans: tuple[Any, ...]) -> None:
        left = scores.copy()
        for ban in bans:
            left[ban] = -np.inf
        arcs, heads = left.max(-1), np.empty(len(words), np.int64)
        if best_tree(arcs, len(words), projective, heads):
            labels = left[words, heads].argmax(-1)
            total = arcs[words, heads].sum()
            heapq.heappush(branches, (-total, -next(arrival), bans, heads, labels))

    add_branch(())
    while branches:
        *_, bans, heads, labels = heapq.heappop(branches)
        split = next(_splits(heads, labels, unique, leaf), None)
        if split is None:
            return heads, labels
        if time.monotonic() > deadline:
            raise TimeoutError
        for ban in split:
            add_branch((*bans, ban))
    raise Infeasible


def _splits(
    heads: np.ndarray, labels: np.ndarray, unique: np.ndarray, leaf: np.ndarray
) -> Iterator[tuple[Any, Any]]:
    """Yield pairs of bans that both exclude this tree; a valid tree survives one."""
    is_head = np.bincount(heads, minlength=len(heads) + 1)[1:] > 0
    for word in np.flatnonzero(leaf[labels] & is_head):
        yield (word, _ALL, leaf), (_ALL, word + 1)
    taken = set()
    for word in np.flatnonzero(unique[labels]):
        slot = heads[word], labels[word]
        if slot in taken:
            yield (slice(word), *slot), (slice(word, None), *slot)
        taken.add(slot)
