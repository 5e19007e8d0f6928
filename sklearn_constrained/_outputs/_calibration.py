"""Temperature scaling (Guo et al., "On Calibration of Modern Neural Networks", 2017)."""

import math
from collections.abc import Callable

from scipy import optimize

_RANGE = 0.05, 20.0


def best_temperature(log_loss: Callable[[float], float]) -> float:
    """Return the divisor of the scores under which held-out samples lose least."""
    result = optimize.minimize_scalar(
        lambda x: log_loss(math.exp(x)),
        bounds=tuple(map(math.log, _RANGE)),
        options={"xatol": 0.01},
    )
    return math.exp(result.x)
