"""Sum over the label sets in which each label implies its parent, and nothing else holds.

With a label on, its subtree is worth `a = score + sum over children of softplus(a)`, in logs.
Given its parent, the label is then on with the probability `sigmoid(a)`. This needs one pass
each way, where the same forest as a circuit has three gates a label.
"""

import numpy as np
from numba import uint64

from sklearn_constrained._utils.kernel import kernel
from sklearn_constrained._utils.log_space import log_one_plus, share

# Several rows advance together, so that the inner loops vectorise.
_LANES = 32


@kernel
def sum_forest(
    top_down: np.ndarray, parents: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log partitions and the marginals. Roots have the parent `len(parents)`."""
    n_rows = len(scores)
    top = len(parents)
    log_z = np.empty(n_rows)
    marginals = np.empty(scores.shape)
    values = np.zeros((top + 1, _LANES))
    gains = np.empty(_LANES)
    for start in range(0, n_rows, _LANES):
        lanes = uint64(min(_LANES, n_rows - start))
        for i in range(lanes):
            row = scores[uint64(start) + i]
            for label in range(uint64(len(row))):
                values[label, i] = row[label]
            values[top, i] = 0.0
        for place in range(top - 1, -1, -1):
            label = uint64(top_down[place])
            parent = uint64(parents[label])
            for i in range(lanes):
                a = values[label, i]
                odds = share(-abs(a))
                gains[i] = (a if a > 0 else 0.0) + log_one_plus(odds)
                values[label, i] = (1.0 if a > 0 else odds) / (1 + odds)
            for i in range(lanes):
                values[parent, i] += gains[i]
        for i in range(lanes):
            log_z[uint64(start) + i] = values[top, i]
            values[top, i] = 1.0
        for place in range(top):
            label = uint64(top_down[place])
            parent = uint64(parents[label])
            for i in range(lanes):
                gains[i] = values[parent, i]
            for i in range(lanes):
                values[label, i] *= gains[i]
        for i in range(lanes):
            row = marginals[uint64(start) + i]
            for label in range(uint64(len(row))):
                row[label] = values[label, i]
    return log_z, marginals
