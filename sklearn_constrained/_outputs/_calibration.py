"""Temperature scaling (Guo et al., "On Calibration of Modern Neural Networks", 2017)."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from scipy import optimize
from torch import Tensor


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


def spread(tables: Iterable[tuple[Tensor, np.ndarray]]) -> float:
    """Return how far apart a typical word's scores lie, in padded batches with lengths."""
    by_word = []
    for scores, lengths in tables:
        is_word = np.arange(scores.shape[1]) < lengths[:, None]
        own = scores.cpu()[torch.from_numpy(is_word)].double()
        own = own.where(own.isfinite(), torch.nan)
        by_word.append((own - own.nanmean(1, keepdim=True)).abs().nanmean(1))
    return float(torch.cat(by_word).mean())
