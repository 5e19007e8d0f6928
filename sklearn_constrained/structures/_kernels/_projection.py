"""The nearest point under linear inequalities, by Hildreth's method (1957)."""

import numpy as np

from ..._utils import kernel

_TOLERANCE = 1e-12
MAX_SWEEPS = 100_000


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
        free, multipliers = point.copy(), np.zeros(len(bounds))
        for _ in range(MAX_SWEEPS):
            largest = 0.0
            for row in range(len(bounds)):
                excess, norm = -bounds[row], 0.0
                for i in range(starts[row], starts[row + 1]):
                    excess += coefficients[i] * min(max(free[columns[i]], 0.0), 1.0)
                    norm += coefficients[i] ** 2
                step = max(excess / norm, -multipliers[row])
                if step != 0:
                    multipliers[row] += step
                    largest = max(largest, abs(step) * norm)
                    for i in range(starts[row], starts[row + 1]):
                        free[columns[i]] -= step * coefficients[i]
            if largest <= _TOLERANCE:
                break
        n_unsettled += largest > _TOLERANCE
        for i in range(len(point)):
            point[i] = min(max(free[i], 0.0), 1.0)
    return n_unsettled
