"""Temperature scaling (Guo et al., "On Calibration of Modern Neural Networks", 2017)."""

import math
from collections.abc import Callable

from scipy import optimize


def best_temperature(
    loss: Callable[[float], float], limits: tuple[float, float] = (0.05, 20)
) -> float:
    """Return the divisor of the scores under which held-out samples lose least."""
    result = optimize.minimize_scalar(
        lambda x: loss(math.exp(x)),
        bounds=tuple(map(math.log, limits)),
        options={"xatol": 0.01},
    )
    return math.exp(result.x)
