"""The best tree with one root, crossing arcs allowed, in O(n^2).

Tarjan, "Finding Optimum Branchings" (Networks, 1977). Stanojevic and Cohen, "A Root of
a Problem" (EMNLP 2021), get a single root by lowering the root's arcs by a large
constant. Taking a root arc only where no other is left is the limit of that, and loses
no precision.
"""

import numpy as np
from numba import uint64

from sklearn_constrained._utils.kernel import kernel

_UNSEEN, _ON_PATH, _ROOTED = range(3)


@kernel
def spanning_tree(arcs: np.ndarray, n: int, heads: np.ndarray) -> bool:
    """Write the best tree of `arcs[dependent, head]` to `heads`; False if none."""
    # Nodes 0 to n - 1 are the words, and later ones are contracted cycles.
    # `entering[node, head]` scores the best arc into the node from that head.
    most_nodes = 2 * n
    n_heads = n + 1
    entering = np.empty((most_nodes, n_heads))
    tables = np.zeros((5, most_nodes), np.int64)
    head_of = tables[0]
    cycle_of = tables[1]
    status = tables[2]
    path = tables[3]
    outermost = tables[4]
    for word in range(n):
        for head in range(uint64(n_heads)):
            entering[word, head] = arcs[word, head]
        entering[word, word + 1] = -np.inf
        outermost[word] = word

    n_nodes = n
    has_root = False
    for word in range(n):
        node = outermost[word]
        depth = 0
        while status[node] == _UNSEEN:
            status[node] = _ON_PATH
            path[depth] = node
            depth += 1
            choice = _best_word(entering[node])
            head_of[node] = choice
            if choice == 0:
                if has_root or entering[node, 0] == -np.inf:
                    return False
                has_root = True
                break
            node = outermost[choice - 1]
            if status[node] == _ON_PATH:
                cycle = n_nodes
                member = -1
                n_nodes += 1
                entering[cycle] = -np.inf
                while member != node:
                    depth -= 1
                    member = path[depth]
                    cycle_of[member] = cycle
                    _merge(entering[cycle], entering[member], head_of[member])
                for inner in range(n):
                    if cycle_of[outermost[inner]] == cycle:
                        outermost[inner] = cycle
                        entering[cycle, inner + 1] = -np.inf
                node = cycle
        for step in range(depth):
            status[path[step]] = _ROOTED

    # Outermost first, the arc into a cycle displaces that of the member it enters.
    for cycle in range(n_nodes - 1, n - 1, -1):
        head = head_of[cycle]
        best_member = 0
        best = -np.inf
        for member in range(cycle):
            if cycle_of[member] == cycle:
                gain = entering[member, head] - entering[member, head_of[member]]
                if gain > best:
                    best_member = member
                    best = gain
        head_of[best_member] = head
    for word in range(n):
        heads[word] = head_of[word]
    return True


@kernel
def _best_word(entering: np.ndarray) -> int:
    """Return the best head other than the root, or 0 if all are forbidden."""
    choice = 0
    best = -np.inf
    for head in range(1, len(entering)):
        if entering[head] > best:
            choice = head
            best = entering[head]
    return choice


@kernel
def _merge(cycle: np.ndarray, member: np.ndarray, displaced_head: int) -> None:
    """Score arcs into a cycle by their gain over the arc that they would displace."""
    displaced = member[displaced_head]
    for head in range(uint64(len(cycle))):
        cycle[head] = max(cycle[head], member[head] - displaced)
