"""The sum over all trees with one root, crossing arcs allowed.

The matrix-tree theorem (Koo, Globerson, Carreras and Collins, EMNLP 2007) gives it as a
determinant. Plain elimination subtracts nearly equal numbers once a model is confident.
Here each pivot is instead the sum of its row, as in Grassmann, Taksar and Heyman
(Operations Research, 1985), so nothing is subtracted and all can be held in logs.

Scores and marginals are (sentence, dependent, head), where head 0 is the root.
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
        total = _sum_without_logs(scores[row], n, marginals[row])
        if not np.isfinite(total):
            total = _sum_in_logs(scores[row], n, marginals[row])
        log_z[row] = total


@kernel
def _sum_without_logs(scores: np.ndarray, n: int, marginals: np.ndarray) -> float:
    """Do `_sum_in_logs` on the exponentials, 3.4 times as fast, or return NaN if unsafe."""
    n_heads = n + 1
    weights = np.zeros((n, n_heads))
    log_z = 0.0
    for i in range(n):
        itself = i + 1
        largest = scores[i, 0]
        for j in range(n_heads):
            largest = largest if j == itself else max(largest, scores[i, j])
        for j in range(n_heads):
            if j != itself:
                behind = scores[i, j] - largest
                if not behind > -_WIDEST_GAP:
                    return np.nan
                weights[i, j] = np.exp(behind)
        log_z += largest
    arcs = weights.copy()
    pivots = np.empty(n)
    for k in range(n - 1, 0, -1):
        column = k + 1
        pivot = arcs[k, 1:column].sum()
        pivots[k] = pivot
        for i in range(k):
            through = arcs[i, column] / pivot
            for j in range(uint64(column)):
                arcs[i, j] += through * arcs[k, j]
    pivots[0] = arcs[0, 0]
    if not arcs[:, 0].max() < 1e100:
        return np.nan
    slopes = np.zeros((n, n_heads))
    slopes[0, 0] = 1 / pivots[0]
    for k in range(1, n):
        column = k + 1
        pivot = pivots[k]
        pivot_slope = 1.0
        for i in range(k):
            through = arcs[i, column] / pivot
            total = 0.0
            for j in range(uint64(column)):
                slope = slopes[i, j]
                slopes[k, j] += through * slope
                total += slope * arcs[k, j]
            slopes[i, column] += total / pivot
            pivot_slope -= total * through
        slopes[k, 1:column] += pivot_slope / pivot
    for i in range(n):
        for j in range(n_heads):
            marginals[i, j] = min(max(slopes[i, j] * weights[i, j], 0), 1)
    return log_z + np.log(pivots).sum()


@kernel
def _sum_in_logs(scores: np.ndarray, n: int, marginals: np.ndarray) -> float:
    """Write one sentence's marginals, and return its log partition.

    The words are removed from the last to the first, and the dependents of each pass through
    it to its heads.
    """
    n_heads = n + 1
    arcs = scores[:n, :n_heads].copy()
    words = np.arange(n)
    pivots = np.empty(n)
    for k in range(n - 1, 0, -1):
        column = k + 1
        onward = arcs[k]
        to_words = onward[1:column]
        pivot = _log_sum(to_words)
        if pivot == -np.inf:
            # This word can only be the root, so it must stay to the end.
            _swap(arcs, words, 0, k)
            pivot = _log_sum(to_words)
            if pivot == -np.inf:
                return pivot
        pivots[k] = pivot
        for i in range(k):
            direct = arcs[i]
            through = direct[column] - pivot
            for j in range(uint64(column)):
                direct[j] = log_add(direct[j], through + onward[j])
    pivots[0] = arcs[0, 0]
    log_z = pivots.sum()
    if log_z > -np.inf:
        flows = _differentiate(arcs, pivots)
        for i, word in enumerate(words):
            for j in range(n_heads):
                head = words[j - 1] + 1 if j else 0
                if j != i + 1:
                    own = share(scores[word, head] - arcs[i, j])
                    marginals[word, head] = min(max(flows[i, j] * own, 0), 1)
    return log_z


@kernel
def _differentiate(arcs: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """Return the derivative of the log partition by each entry that elimination left."""
    n, n_heads = arcs.shape
    flows = np.zeros((n, n_heads))
    passed = np.empty(n_heads)
    flows[0, 0] = 1.0
    for k in range(1, n):
        column = k + 1
        pivot = pivots[k]
        pivot_flow = 1.0
        onward = arcs[k]
        onward_flows = flows[k]
        for i in range(k):
            direct = arcs[i]
            own_flows = flows[i]
            through = direct[column] - pivot
            for j in range(uint64(column)):
                log_share = min(through + onward[j] - direct[j], 0.0)
                passed[j] = own_flows[j] * share(log_share)
            total = 0.0
            for j in range(uint64(column)):
                onward_flows[j] += passed[j]
                total += passed[j]
            own_flows[column] += total
            pivot_flow -= total
        for j in range(1, column):
            onward_flows[j] += pivot_flow * share(onward[j] - pivot)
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
    """Exchange two words, both as dependents and as heads."""
    words[one], words[other] = words[other], words[one]
    for j in range(arcs.shape[1]):
        arcs[one, j], arcs[other, j] = arcs[other, j], arcs[one, j]
    i = one + 1
    j = other + 1
    for row in arcs:
        row[i], row[j] = row[j], row[i]
