"""Choose and weigh the training samples."""

import math

import numpy as np


def hold_out(
    rows: np.ndarray, fraction: float, seed: int, strata: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Split rows into training and validation, evenly over any strata, however rare."""
    if len(rows) < 2:
        raise ValueError(
            "early_stopping needs X_val, or more than one sample to split."
        )
    order = np.random.default_rng(seed).permutation(len(rows))
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    count = min(math.ceil(fraction * len(rows)), len(rows) - 1)
    is_held = np.zeros(len(rows), bool)
    is_held[order[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]] = True
    return rows[~is_held], rows[is_held]
