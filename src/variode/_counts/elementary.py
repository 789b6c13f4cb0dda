"""Exponentials and logarithms that the compiler can vectorise.

A call to the C library keeps a loop scalar. These are branch-free polynomials, accurate to about 1e-14.
"""

import math

import numpy as np

from variode._arrays import Floats
from variode._counts.compiled import inlined

_LN2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SERIES_BELOW = 0.01

# Taylor coefficients, lowest power first.
_EXP = np.array([1 / math.factorial(k) for k in range(12)])
_ATANH = np.array([2 / (2 * k + 1) for k in range(12)])
_RATIO_CURVATURE = np.array([(-1) ** k * (k + 1) * (k + 2) / (k + 3) for k in range(8)])


@inlined
def _cubic(c: Floats, first: int, x: float) -> float:
    """Four terms of a series, in pairs: Horner's rule would make each product wait for the one before."""
    return float((c[first] + c[first + 1] * x) + (c[first + 2] + c[first + 3] * x) * (x * x))


@inlined
def _twelve_terms(c: Floats, x: float) -> float:
    fourth = (x * x) * (x * x)
    return _cubic(c, 0, x) + (_cubic(c, 4, x) + _cubic(c, 8, x) * fourth) * fourth


@inlined
def exp(x: float) -> float:
    """Exponential, for ``|x| < 700``."""
    power = np.rint(x * (1 / _LN2))
    return float(_twelve_terms(_EXP, x - power * _LN2) * np.int64((np.int32(power) + 1023) << 52).view(np.float64))


@inlined
def log(x: float) -> float:
    """Natural logarithm of a positive, normal number."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (power << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    return float(_twelve_terms(_ATANH, s * s) * s + np.int32(power) * _LN2)


@inlined
def log1p_ratio(u: float) -> tuple[float, float, float]:
    """``log(1 + u) / u`` and its first two derivatives, for ``u >= 0``; smooth through 0, the Poisson limit."""
    r = 1 / (1 + u)
    series = _cubic(_RATIO_CURVATURE, 0, u) + _cubic(_RATIO_CURVATURE, 4, u) * (u * u) * (u * u)
    series_slope = -0.5 * (r * r + u * series)

    inverse = 1 / max(u, _SERIES_BELOW)
    value = log(1 + u) * inverse
    slope = (r - value) * inverse
    if u < _SERIES_BELOW:
        return r - u * series_slope, series_slope, series
    return value, slope, -(r * r + 2 * slope) * inverse
