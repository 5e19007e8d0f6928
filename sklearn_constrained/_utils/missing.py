"""The ways in which data say "no value"."""

import numpy as np

# The number by which torch and Hugging Face mark a position without a tag.
IGNORED = -100


def is_missing(value: object) -> bool:
    """Tell None, NaN, NaT and pandas' NA, without importing pandas."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.generic) and bool(value != value)


def find_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype != object:
        return values != values
    flat = np.fromiter(map(is_missing, values.flat), bool, values.size)
    return flat.reshape(values.shape)
