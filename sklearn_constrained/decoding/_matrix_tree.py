"""The sum over all trees with one root, crossing arcs allowed.

The matrix-tree theorem (Koo, Globerson, Carreras and Collins, EMNLP 2007) gives it as a
determinant. Plain elimination subtracts nearly equal numbers once a model is confident.
Here each pivot is instead the sum of its row, as in Grassmann, Taksar and Heyman
(Operations Research, 1985), so nothing is subtracted and all can be held in logs.
"""

import numpy as np
from numba import uint64

from ._kernel import kernel
from ._log_space import log_add, share


@kernel
def sum_spanning(
    scores: np.ndarray, lengths: np.ndarray, log_z: np.ndarray, marginals: np.ndarray
) -> None:
    """Write the log partition and the arc marginals of each sentence."""
    for row in range(len(scores)):
        n = lengths[row]
        # Words are eliminated from the last to the first; column 0 is the root.
        arcs, words = scores[row, :n, : n + 1].copy(), np.arange(n)
        pivots = np.empty(n)
        log_z[row] = _eliminate(arcs, words, pivots)
        if log_z[row] > -np.inf:
            flows = _differentiate(arcs, pivots)
            for i in range(n):
                for j in range(n + 1):
                    word, head = words[i], words[j - 1] + 1 if j else 0
                    if j != i + 1:
                        direct = share(scores[row, word, head] - arcs[i, j])
                        marginals[row, word, head] = min(
                            max(flows[i, j] * direct, 0), 1
                        )


@kernel
def _eliminate(arcs: np.ndarray, words: np.ndarray, pivots: np.ndarray) -> float:
    """Remove each word in turn, and let its dependents pass through it to its heads."""
    for k in range(len(arcs) - 1, 0, -1):
        pivots[k] = _log_sum(arcs[k, 1 : k + 1])
        if pivots[k] == -np.inf:
            # This word can only be the root, so it must stay to the end.
            _swap(arcs, words, 0, k)
            pivots[k] = _log_sum(arcs[k, 1 : k + 1])
            if pivots[k] == -np.inf:
                return -np.inf
        for i in range(k):
            through, own, onward = arcs[i, k + 1] - pivots[k], arcs[i], arcs[k]
            for j in range(uint64(k + 1)):
                own[j] = log_add(own[j], through + onward[j])
    pivots[0] = arcs[0, 0]
    return pivots.sum()


@kernel
def _differentiate(arcs: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """Return the derivative of the log partition by each entry that elimination left."""
    flows, passed = np.zeros(arcs.shape), np.empty(arcs.shape[1])
    flows[0, 0] = 1.0
    for k in range(1, len(arcs)):
        pivot_flow, onward, onward_flows = 1.0, arcs[k], flows[k]
        for i in range(k):
            through, own, own_flows = arcs[i, k + 1] - pivots[k], arcs[i], flows[i]
            for j in range(uint64(k + 1)):
                passed[j] = own_flows[j] * share(min(through + onward[j] - own[j], 0.0))
            total = 0.0
            for j in range(uint64(k + 1)):
                onward_flows[j] += passed[j]
                total += passed[j]
            own_flows[k + 1] += total
            pivot_flow -= total
        for j in range(1, k + 1):
            onward_flows[j] += pivot_flow * share(onward[j] - pivots[k])
    return flows


@kernel
def _log_sum(values: np.ndarray) -> float:
    largest, total = values.max(), 0.0
    for value in values:
        total += share(value - largest)
    return largest + np.log(total)


@kernel
def _swap(arcs: np.ndarray, words: np.ndarray, one: int, other: int) -> None:
    words[one], words[other] = words[other], words[one]
    for j in range(arcs.shape[1]):
        arcs[one, j], arcs[other, j] = arcs[other, j], arcs[one, j]
    for own in arcs:
        own[one + 1], own[other + 1] = own[other + 1], own[one + 1]
