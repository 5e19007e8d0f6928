"""The best tree of one sentence, by the cheapest method that is exact."""

import numpy as np
from numba import uint64

from sklearn_constrained._tasks.parser.structures.eisner import eisner
from sklearn_constrained._tasks.parser.structures.spanning_tree import spanning_tree
from sklearn_constrained._utils.kernel import kernel


@kernel
def best_tree(arcs: np.ndarray, n: int, projective: bool, heads: np.ndarray) -> bool:
    """Write the best tree of `arcs[dependent, head]` to `heads`; False if none."""
    if best_heads_form_a_tree(arcs, n, projective, heads):
        return True
    return eisner(arcs, n, heads) if projective else spanning_tree(arcs, n, heads)


@kernel
def best_heads_form_a_tree(
    arcs: np.ndarray, n: int, projective: bool, heads: np.ndarray
) -> bool:
    """Give each word its best head, and tell whether that is a tree, as it often is."""
    n_roots = 0
    for word in range(n):
        choice = -1
        best = np.float32(-np.inf)
        for head in range(n + 1):
            score = arcs[uint64(word), uint64(head)]
            if (score > best) & (head != word + 1):
                choice = head
                best = score
        n_roots += choice == 0
        if choice < 0 or n_roots > 1:
            return False
        heads[word] = choice
    return is_tree(heads, n, projective)


@kernel
def is_tree(heads: np.ndarray, n: int, projective: bool) -> bool:
    """Tell whether heads in 0 to n have one root, no cycle and, if asked, no crossing."""
    n_roots = 0
    first_walk = np.zeros(n + 1, np.int64)
    for start in range(1, n + 1):
        n_roots += heads[start - 1] == 0
        word = start
        while word != 0 and first_walk[word] == 0:
            first_walk[word] = start
            word = heads[word - 1]
        if word != 0 and first_walk[word] == start:
            return False
    if projective:
        for word in range(1, n + 1):
            head = heads[word - 1]
            left = min(word, head)
            right = max(word, head)
            # The words between the two lie at the positions from `left` on.
            for inner in range(left, right - 1):
                if not left <= heads[inner] <= right:
                    return False
    return n_roots == 1
