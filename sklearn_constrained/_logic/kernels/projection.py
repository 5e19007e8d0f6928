"""The nearest point under linear inequalities, by Hildreth's method (1957)."""

import numpy as np

from sklearn_constrained._utils.kernel import kernel

_TOLERANCE = 1e-12
MAX_SWEEPS = 100_000
# A row that needs more than these is left to an exact solver.
_QUICK_SWEEPS = 200


@kernel
def project(
    points: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    coefficients: np.ndarray,
    bounds: np.ndarray,
) -> int:
    """Move each point to the nearest in the unit cube with `matrix @ point <= bounds`.

    The matrix is given in CSR form. Returns how many points had not settled at the limit.
    """
    n_unsettled = 0
    for point in points:
        # The point is the clipped `free`, which moves by each inequality's multiplier.
        free = point.copy()
        multipliers = np.zeros(len(bounds))
        for _ in range(MAX_SWEEPS):
            largest = 0.0
            for row in range(len(bounds)):
                excess = -bounds[row]
                norm = 0.0
                entries = range(starts[row], starts[row + 1])
                for i in entries:
                    excess += coefficients[i] * min(max(free[columns[i]], 0.0), 1.0)
                    norm += coefficients[i] ** 2
                step = max(excess / norm, -multipliers[row])
                if step != 0:
                    multipliers[row] += step
                    largest = max(largest, abs(step) * norm)
                    for i in entries:
                        free[columns[i]] -= step * coefficients[i]
            if largest <= _TOLERANCE:
                break
        n_unsettled += largest > _TOLERANCE
        for i in range(len(point)):
            point[i] = min(max(free[i], 0.0), 1.0)
    return n_unsettled


@kernel
def settle_multipliers(
    normals: np.ndarray, excess: np.ndarray, result: np.ndarray
) -> None:
    """Find each row's shortest `move = multipliers @ normals` with `normals @ move >= excess`.

    The multipliers go into `result` only if they meet the conditions of an optimum.
    """
    n_rules, n_axes = normals.shape
    move = np.empty(n_axes)
    multipliers = np.empty(n_rules)
    norms = np.zeros(n_rules)
    for rule in range(n_rules):
        for axis in range(n_axes):
            norms[rule] += normals[rule, axis] ** 2
    for row in range(len(excess)):
        move.fill(0.0)
        multipliers.fill(0.0)
        for _ in range(_QUICK_SWEEPS):
            largest = 0.0
            for rule in range(n_rules):
                lacking = excess[row, rule]
                for axis in range(n_axes):
                    lacking -= normals[rule, axis] * move[axis]
                if lacking > 0 or multipliers[rule] > 0:
                    step = max(lacking / norms[rule], -multipliers[rule])
                    multipliers[rule] += step
                    largest = max(largest, abs(step))
                    for axis in range(n_axes):
                        move[axis] += step * normals[rule, axis]
            if largest <= _TOLERANCE:
                for rule in range(n_rules):
                    result[row, rule] = multipliers[rule]
                break
