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
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(29, 0, -2))


@inlined
def share(log_ratio: float) -> float:
    """Return the exponential of a number up to about 0; and 0 for the NaN of 0 / 0."""
    x = log_ratio if log_ratio > _SMALLEST_EXPONENT else _SMALLEST_EXPONENT
    rounded = x * (1 / _LOG_2) + _ROUNDER
    rest = x - (rounded - _ROUNDER) * _LOG_2
    c = _EXP_SERIES
    square = rest * rest
    even = (((c[0] * square + c[2]) * square + c[4]) * square + c[6]) * square + c[8]
    even = (even * square + c[10]) * square + c[12]
    odd = (((c[1] * square + c[3]) * square + c[5]) * square + c[7]) * square + c[9]
    odd = odd * square + c[11]
    bits = (np.float64(rounded).view(np.int64) + 1023) << 52
    power_of_two = np.int64(bits).view(np.float64)
    return (even + odd * rest) * power_of_two if log_ratio > _SMALLEST_EXPONENT else 0.0


@inlined
def log_one_plus(ratio: float) -> float:
    """Return log(1 + ratio) for a ratio from 0 to 1, by the series of atanh."""
    z = ratio / (2 + ratio)
    c = _ATANH_SERIES
    square = z * z
    fourth = square * square
    even = (((c[0] * fourth + c[2]) * fourth + c[4]) * fourth + c[6]) * fourth + c[8]
    even = ((even * fourth + c[10]) * fourth + c[12]) * fourth + c[14]
    odd = (((c[1] * fourth + c[3]) * fourth + c[5]) * fourth + c[7]) * fourth + c[9]
    odd = (odd * fourth + c[11]) * fourth + c[13]
    return z * (even + odd * square)


@inlined
def log_add(one: float, other: float) -> float:
    larger, smaller = (one, other) if one > other else (other, one)
    return larger + log_one_plus(share(smaller - larger))
