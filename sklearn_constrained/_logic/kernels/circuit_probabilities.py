"""Sum a circuit in probabilities, which needs no log or exponential at its gates.

On the rules of ROAD-R, that is 1.7 times as fast as the sum in logs.

Each variable's two literals are scaled to add up to 1, so that no value exceeds 1. The
root is then the chance that independent labels obey the rules, which can underflow.
"""

import numpy as np
from numba import uint64

from sklearn_constrained._logic.kernels.circuit import (
    FALSE,
    TRUE,
    empty_values,
    inputs_of,
    literal,
)
from sklearn_constrained._utils.kernel import kernel
from sklearn_constrained._utils.log_space import share

# Above this, whatever underflowed inside the circuit is a negligible part of its root.
_SMALLEST_ROOT = 1e-250
# A product of this many factors up to 2 stays within float64.
_FACTORS_PER_LOG = 512


@kernel
def sum_probabilities(
    gates: np.ndarray, scores: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's log partition and its marginals. The former is NaN on underflow."""
    n_rows, n_variables = scores.shape
    values = empty_values(gates, scores)
    width = values.shape[1]
    slopes = np.empty(values.shape)
    log_z = np.full(n_rows, np.nan)
    marginals = np.empty(scores.shape)
    for start in range(0, n_rows, width):
        lanes = min(width, n_rows - start)
        rows = slice(start, start + lanes)
        log_scales = _set_literals(values, scores[rows], known[rows])
        _multiply_upward(gates, values, lanes)
        roots = values[-1, :lanes]
        is_exact = (roots > _SMALLEST_ROOT) & np.isfinite(log_scales)
        if not is_exact.any():
            break
        slopes.fill(0.0)
        for row in np.flatnonzero(is_exact):
            log_z[start + row] = log_scales[row] + np.log(roots[row])
            slopes[-1, row] = 1 / roots[row]
        _differentiate_downward(gates, values, slopes, lanes)
        for variable in range(n_variables):
            on = uint64(literal(variable, True))
            for lane in range(uint64(lanes)):
                marginals[uint64(start) + lane, uint64(variable)] = (
                    slopes[on, lane] * values[on, lane]
                )
    return log_z, marginals


@kernel
def _set_literals(
    values: np.ndarray, scores: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Fill in the literals, and return the log of what each lane's were divided by."""
    lanes = uint64(len(scores))
    log_scales = np.zeros(lanes)
    scales = np.ones(lanes)
    logits = np.empty(lanes)
    values[FALSE] = 0.0
    values[TRUE] = 1.0
    for variable in range(scores.shape[1]):
        off = uint64(literal(variable, False))
        on = uint64(literal(variable, True))
        for i in range(lanes):
            score = scores[i, uint64(variable)]
            state = known[i, uint64(variable)]
            fixed = np.inf if state else -np.inf
            logit = score if state < 0 else fixed
            logits[i] = logit
            log_scales[i] += 0.0 if logit < 0 else score
        for i in range(lanes):
            logit = logits[i]
            odds = share(-abs(logit))
            likelier = 1 / (1 + odds)
            scales[i] *= 1 + odds
            values[on, i] = likelier * (odds if logit < 0 else 1.0)
            logits[i] = likelier * (1.0 if logit < 0 else odds)
        for i in range(lanes):
            values[off, i] = logits[i]
        if variable % _FACTORS_PER_LOG == _FACTORS_PER_LOG - 1:
            log_scales += np.log(scales)
            scales.fill(1.0)
    return log_scales + np.log(scales)


@kernel
def _multiply_upward(gates: np.ndarray, values: np.ndarray, lanes: int) -> None:
    first = uint64(len(values) - len(gates))
    for gate in range(uint64(len(gates))):
        a, b, c, d = inputs_of(gates, gate)
        for i in range(uint64(lanes)):
            values[first + gate, i] = (
                values[a, i] * values[b, i] + values[c, i] * values[d, i]
            )


@kernel
def _differentiate_downward(
    gates: np.ndarray, values: np.ndarray, slopes: np.ndarray, lanes: int
) -> None:
    """Fill in the derivative of the root's log by each value."""
    first = len(values) - len(gates)
    for gate in range(len(gates) - 1, -1, -1):
        node = uint64(first + gate)
        for side in range(uint64(2 if gates[gate, 2] == FALSE else 4)):
            factor = gates[gate, side]
            other = gates[gate, side ^ uint64(1)]
            for i in range(uint64(lanes)):
                slopes[factor, i] += slopes[node, i] * values[other, i]
