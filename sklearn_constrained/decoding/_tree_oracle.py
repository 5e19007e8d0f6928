"""The best tree of one sentence, by the cheapest method that is exact."""

import numpy as np

from ._eisner import eisner
from ._kernel import kernel
from ._spanning_tree import spanning_tree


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
    """Give each word its best head, which under a trained model is often enough."""
    for word in range(n):
        choice, best = -1, -np.inf
        for head in range(n + 1):
            if arcs[word, head] > best and head != word + 1:
                choice, best = head, arcs[word, head]
        if choice < 0 or (0 < choice <= word and heads[choice - 1] == word + 1):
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
            left, right = min(word, heads[word - 1]), max(word, heads[word - 1])
            for inner in range(left + 1, right):
                if not left <= heads[inner - 1] <= right:
                    return False
    return n_roots == 1
