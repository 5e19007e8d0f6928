"""Hold out some of the training samples."""

import math

import numpy as np

# Below this, one held-out part is too small to calibrate a rate: at 6,000 rows of Adult it
# cannot promise a gap of 0.03, and folds can.
MOST_FOR_FOLDS = 10_000


def hold_out(
    rows: np.ndarray, fraction: float, seed: int, strata: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Split rows into training and validation, evenly over any strata, however rare."""
    n_rows = len(rows)
    if n_rows < 2:
        raise ValueError(
            "early_stopping needs X_val, or more than one sample to split."
        )
    order = np.random.default_rng(seed).permutation(n_rows)
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    n_held = min(math.ceil(fraction * n_rows), n_rows - 1)
    evenly_spaced = (np.arange(n_held) + 0.5) * n_rows / n_held
    is_held = np.zeros(n_rows, bool)
    is_held[order[evenly_spaced.astype(int)]] = True
    return rows[~is_held], rows[is_held]
