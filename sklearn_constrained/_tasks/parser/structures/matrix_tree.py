"""The sum over all trees with one root, crossing arcs allowed.

The matrix-tree theorem (Koo, Globerson, Carreras and Collins, EMNLP 2007) gives it as a
determinant. Plain elimination subtracts nearly equal numbers once a model is confident.
Here each pivot is instead the sum of its row, as in Grassmann, Taksar and Heyman
(Operations Research, 1985), so nothing is subtracted and all can be held in logs.
"""

import numpy as np
from numba import uint64

from sklearn_constrained._utils.kernel import kernel
from sklearn_constrained._utils.log_space import log_add, share

# Where a word's scores lie this close together, their exponentials lose no precision.
_WIDEST_GAP = 60.0


@kernel
def sum_spanning(
    scores: np.ndarray, lengths: np.ndarray, log_z: np.ndarray, marginals: np.ndarray
) -> None:
    """Write the log partition and the arc marginals of each sentence."""
    for row in range(len(scores)):
        n = lengths[row]
        log_z[row] = _sum_without_logs(scores[row], n, marginals[row])
        if np.isfinite(log_z[row]):
            continue
        # Words are eliminated from the last to the first; column 0 is the root.
        arcs = scores[row, :n, : n + 1].copy()
        words = np.arange(n)
        pivots = np.empty(n)
        log_z[row] = _eliminate(arcs, words, pivots)
        if log_z[row] > -np.inf:
            flows = _differentiate(arcs, pivots)
            for i in range(n):
                for j in range(n + 1):
                    word = words[i]
                    head = words[j - 1] + 1 if j else 0
                    if j != i + 1:
                        direct = share(scores[row, word, head] - arcs[i, j])
                        marginals[row, word, head] = min(
                            max(flows[i, j] * direct, 0), 1
                        )


@kernel
def _sum_without_logs(scores: np.ndarray, n: int, marginals: np.ndarray) -> float:
    """Take the same steps on the exponentials, 3.4 times as fast, or return NaN if unsafe."""
    weights = np.zeros((n, n + 1))
    log_z = 0.0
    for i in range(n):
        largest = scores[i, 0]
        for j in range(n + 1):
            largest = largest if j == i + 1 else max(largest, scores[i, j])
        for j in range(n + 1):
            if j != i + 1:
                if not largest - scores[i, j] < _WIDEST_GAP:
                    return np.nan
                weights[i, j] = np.exp(scores[i, j] - largest)
        log_z += largest
    arcs = weights.copy()
    pivots = np.empty(n)
    for k in range(n - 1, 0, -1):
        pivots[k] = arcs[k, 1 : k + 1].sum()
        for i in range(k):
            through = arcs[i, k + 1] / pivots[k]
            for j in range(uint64(k + 1)):
                arcs[i, j] += through * arcs[k, j]
    pivots[0] = arcs[0, 0]
    if not arcs[:, 0].max() < 1e100:
        return np.nan
    slopes = np.zeros((n, n + 1))
    slopes[0, 0] = 1 / pivots[0]
    for k in range(1, n):
        pivot_slope = 1.0
        for i in range(k):
            through = arcs[i, k + 1] / pivots[k]
            total = 0.0
            for j in range(uint64(k + 1)):
                slopes[k, j] += through * slopes[i, j]
                total += slopes[i, j] * arcs[k, j]
            slopes[i, k + 1] += total / pivots[k]
            pivot_slope -= total * through
        slopes[k, 1 : k + 1] += pivot_slope / pivots[k]
    for i in range(n):
        for j in range(n + 1):
            marginals[i, j] = min(max(slopes[i, j] * weights[i, j], 0), 1)
    return log_z + np.log(pivots).sum()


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
            through = arcs[i, k + 1] - pivots[k]
            direct = arcs[i]
            onward = arcs[k]
            for j in range(uint64(k + 1)):
                direct[j] = log_add(direct[j], through + onward[j])
    pivots[0] = arcs[0, 0]
    return pivots.sum()


@kernel
def _differentiate(arcs: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """Return the derivative of the log partition by each entry that elimination left."""
    flows = np.zeros(arcs.shape)
    passed = np.empty(arcs.shape[1])
    flows[0, 0] = 1.0
    for k in range(1, len(arcs)):
        pivot_flow = 1.0
        onward = arcs[k]
        onward_flows = flows[k]
        for i in range(k):
            through = arcs[i, k + 1] - pivots[k]
            direct = arcs[i]
            own_flows = flows[i]
            for j in range(uint64(k + 1)):
                passed[j] = own_flows[j] * share(
                    min(through + onward[j] - direct[j], 0.0)
                )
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
    largest = values.max()
    total = 0.0
    for value in values:
        total += share(value - largest)
    return largest + np.log(total)


@kernel
def _swap(arcs: np.ndarray, words: np.ndarray, one: int, other: int) -> None:
    words[one], words[other] = words[other], words[one]
    for j in range(arcs.shape[1]):
        arcs[one, j], arcs[other, j] = arcs[other, j], arcs[one, j]
    for from_word in arcs:
        from_word[one + 1], from_word[other + 1] = (
            from_word[other + 1],
            from_word[one + 1],
        )
