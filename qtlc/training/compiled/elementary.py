"""Elementary functions without branches or calls, so that a loop over them vectorises. The C library's do not.

Each is accurate to a few units in the last place in float32, and to about 1e-13 in float64. NaN propagates.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

_inline = numba.njit(forceinline=True, error_model="numpy", fastmath={"contract"}, no_cfunc_wrapper=True)

_ATAN_TERM_COUNT = 16  # of its Taylor series, for |x| <= tan(π/8)
_ATAN_COEFFICIENTS = np.array([(-1) ** term / (2 * term + 1) for term in reversed(range(_ATAN_TERM_COUNT))])
_LOWER_ATAN_THRESHOLD = math.tan(math.pi / 8)
_UPPER_ATAN_THRESHOLD = math.tan(3 * math.pi / 8)


class _SquashingFunctions(NamedTuple):
    tanh: Callable[[float], float]
    sigmoid: Callable[[float], float]


def _define_squashing_functions(real: type, integer: type, degree: int) -> _SquashingFunctions:
    """Define tanh and sigmoid for the type `real`, from a series of `degree`. `integer` has the same bit width."""
    limits = np.finfo(real)
    mantissa_bits = limits.nmant
    max_argument = real((limits.maxexp - 4) * math.log(2))  # the exponential and its reciprocal are normal numbers
    # Adding this to an integral value leaves the biased exponent in the low bits of the sum.
    exponent_offset = real(2**mantissa_bits + limits.maxexp - 1)
    coefficients: np.ndarray = np.array([1 / math.factorial(term) for term in range(degree, 0, -1)], real)
    one, two, log2_e = real(1), real(2), real(1 / math.log(2))
    log_2_high = real(355 / 512)  # its products with small integers are exact
    log_2_low = real(math.log(2) - 355 / 512)

    @_inline
    def split_exponential(x: float) -> tuple[float, float]:
        """Return a power of two and a fraction, such that exp(`x`) = power * (1 + fraction)."""
        x = max_argument if x > max_argument else x
        x = -max_argument if x < -max_argument else x
        exponent = np.rint(x * log2_e)
        remainder = x - exponent * log_2_high - exponent * log_2_low
        series = coefficients[0]
        for index in range(1, degree):
            series = series * remainder + coefficients[index]
        power = integer(real(exponent + exponent_offset).view(integer) << mantissa_bits).view(real)
        return power, series * remainder

    @_inline
    def compute_tanh(x: float) -> float:
        power, fraction = split_exponential(two * x)
        exponential_minus_one = power * fraction + (power - one)
        return exponential_minus_one / (exponential_minus_one + two)

    @_inline
    def compute_sigmoid(x: float) -> float:
        power, fraction = split_exponential(-x)
        return one / (power * fraction + (power + one))

    return _SquashingFunctions(compute_tanh, compute_sigmoid)


compute_tanh32, compute_sigmoid32 = _define_squashing_functions(np.float32, np.int32, degree=7)
compute_tanh64, compute_sigmoid64 = _define_squashing_functions(np.float64, np.int64, degree=11)


@_inline
def compute_atan64(x: float) -> float:
    """Return the arc tangent of the float64 `x`."""
    magnitude = abs(x)
    numerator, denominator, offset = magnitude, 1.0, 0.0
    if magnitude > _UPPER_ATAN_THRESHOLD:
        numerator, denominator, offset = -1.0, magnitude, math.pi / 2
    elif magnitude > _LOWER_ATAN_THRESHOLD:
        numerator, denominator, offset = magnitude - 1, magnitude + 1, math.pi / 4
    reduced = numerator / denominator
    square = reduced * reduced
    series = 0.0
    for index in range(_ATAN_TERM_COUNT):
        series = series * square + _ATAN_COEFFICIENTS[index]
    return math.copysign(offset + series * reduced, x)
