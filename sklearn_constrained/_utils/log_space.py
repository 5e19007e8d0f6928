"""Exponentials and logs that vectorise, which calls to the C library do not.

Both are accurate to about 1e-15.
"""

import math

import numpy as np

from sklearn_constrained._utils.kernel import inlined

_SMALLEST_EXPONENT = -700.0
# Adding this rounds a float64 to a whole number, which then lies in its lowest bits.
_ROUNDER = 1.5 * 2.0**52
_LOG_2 = math.log(2)
# The coefficients of each series, from the highest power down.
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(29, 0, -2))


@inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate by Horner's rule, with even and odd powers apart so that both run at once."""
    square = x * x
    even = coefficients[0]
    for coefficient in coefficients[2::2]:
        even = even * square + coefficient
    odd = coefficients[1]
    for coefficient in coefficients[3::2]:
        odd = odd * square + coefficient
    return even + odd * x


@inlined
def share(log_ratio: float) -> float:
    """Return the exponential of a number up to about 0; and 0 for the NaN of 0 / 0."""
    is_in_range = log_ratio > _SMALLEST_EXPONENT
    x = log_ratio if is_in_range else _SMALLEST_EXPONENT
    rounded = x * (1 / _LOG_2) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * _LOG_2
    bits = (np.float64(rounded).view(np.int64) + 1023) << 52
    power_of_two = np.int64(bits).view(np.float64)
    exponential = _polynomial(_EXP_SERIES, rest) * power_of_two
    return exponential if is_in_range else 0.0


@inlined
def log_one_plus(ratio: float) -> float:
    """Return log(1 + ratio) for a ratio from 0 to 1, by the series of atanh."""
    z = ratio / (2 + ratio)
    return z * _polynomial(_ATANH_SERIES, z * z)


@inlined
def log_add(one: float, other: float) -> float:
    larger, smaller = (one, other) if one > other else (other, one)
    return larger + log_one_plus(share(smaller - larger))
