"""`exp`, `log`, sine and cosine on vectors, to about 1e-15."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fastpem.kernels.compiler import lanes
from fastpem.kernels.compiler.jit import inlined
from fastpem.kernels.compiler.lanes import Vector, add_to_bits, fma

_LN2 = math.log(2.0)
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023

# Results under exp(-300) become 0, so that no later product is a slow subnormal number.
NEAR_UNDERFLOW = -300.0


def _economised(taylor: list[float], low: float, high: float, degree: int) -> tuple[float, ...]:
    """Shorten a Taylor series on an interval. Returns coefficients, the highest power first."""
    series = Polynomial(taylor).convert(kind=Chebyshev, domain=[low, high])
    return tuple(map(float, series.cutdeg(degree).convert(kind=Polynomial).coef[::-1]))


# (exp(r) - 1) / r for |r| <= ln(2) / 2, and 2 atanh(s) / s in powers of s^2 for |s| < 0.172.
_EXP_SERIES = _economised([1 / math.factorial(n + 1) for n in range(16)], -_LN2 / 2, _LN2 / 2, 9)
_LOG_SERIES = _economised([2 / (2 * n + 1) for n in range(14)], 0.0, 0.0295, 7)
# sin(x) / x and cos(x) in powers of x^2, for |x| <= pi / 2.
_SINE_SERIES, _COSINE_SERIES = (
    _economised([(-1) ** n / math.factorial(2 * n + odd) for n in range(14)], 0.0, 2.47, 8)
    for odd in (1, 0)
)

# Adding this rounds a double to an integer n and leaves n + bias in its lowest bits.
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS + _EXPONENT_BIAS

_BITS_OF_ONE, _BITS_OF_ROOT_HALF, _BITS_OF_2_TO_52 = map(
    int, np.array([1.0, math.sqrt(0.5), 2.0**_MANTISSA_BITS]).view(np.int64)
)


@inlined
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    value = fma(x, coefficients[0], coefficients[1])
    for index in range(2, len(coefficients)):
        value = fma(value, x, coefficients[index])
    return value


@inlined
def exp(x: Vector, lowest: float) -> Vector:
    """e^x for x < 700, as 2^n e^r with a small r, or 0 unless x is above `lowest`."""
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    rest = fma(rounded - _ROUNDER, -_LN2, x)
    power_of_two = lanes.shift_bits_left(rounded, _MANTISSA_BITS)
    value = fma(_polynomial(rest, _EXP_SERIES), rest, 1.0) * power_of_two
    return lanes.where_greater(x, lowest, value, 0.0)


@inlined
def log(x: Vector) -> Vector:
    """ln x for a positive, normal x, as n ln 2 + ln m with m between sqrt(1/2) and sqrt(2)."""
    shifted = add_to_bits(x, _BITS_OF_ONE - _BITS_OF_ROOT_HALF)
    mantissa = add_to_bits(lanes.mask_bits(shifted, 2**_MANTISSA_BITS - 1), _BITS_OF_ROOT_HALF)
    biased = add_to_bits(lanes.shift_bits_right(shifted, _MANTISSA_BITS), _BITS_OF_2_TO_52)
    exponent = biased - (2.0**_MANTISSA_BITS + _EXPONENT_BIAS)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return fma(exponent, _LN2, s * _polynomial(s * s, _LOG_SERIES))


@inlined
def sine_and_cosine(turns: Vector) -> tuple[Vector, Vector]:
    """Of 2 pi times a number between -1/2 and 1/2, from those of half that angle."""
    half = turns * math.pi
    sine = half * _polynomial(half * half, _SINE_SERIES)
    return 2.0 * sine * _polynomial(half * half, _COSINE_SERIES), fma(-2.0 * sine, sine, 1.0)
