"""Vectorized sine and cosine. The C library evaluates one lane at a time and takes ten times as long."""

from collections.abc import Sequence
from functools import partial
from math import factorial, pi

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from qtlc.engine.cpu.kernels.llvm import emit_add, emit_multiply
from qtlc.engine.cpu.kernels.simd import VectorType
from qtlc.engine.pointers import IntrinsicDefinition

MAX_ANGLE = 2.0**20
"""The range reduction is accurate for angles of a smaller magnitude."""

_PI_TERMS = 3.1415926534682512, 1.2154201013012384e-10  # sum to π; the first has 32 bits, so its multiples are exact
_TAYLOR_TERM_COUNTS = {32: 7, 64: 12}  # on [-π/2, π/2], by the bit width of the result


@intrinsic
def are_in_range(_: TypingContext, angles: VectorType) -> IntrinsicDefinition:
    """Return whether the magnitude of every lane of `angles` is below `MAX_ANGLE`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        squares = builder.fmul(arguments[0], arguments[0])
        is_in_range = builder.fcmp_ordered("<", squares, angles.llvm_type([MAX_ANGLE**2] * angles.lane_count))
        mask_type = ir.IntType(angles.lane_count)
        return builder.icmp_unsigned("==", builder.bitcast(is_in_range, mask_type), mask_type(-1))

    return types.boolean(angles), emit


@intrinsic
def compute_sine(_: TypingContext, angles: VectorType) -> IntrinsicDefinition:
    """Return the sine of each lane of `angles`."""
    return angles(angles), partial(_emit_shifted_sine, 0.0)


@intrinsic
def compute_cosine(_: TypingContext, angles: VectorType) -> IntrinsicDefinition:
    """Return the cosine of each lane of `angles`. It is never exactly zero, so ROTATE can divide by it."""
    return angles(angles), partial(_emit_shifted_sine, 0.5)


def _emit_shifted_sine(
    shift: float, context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Emit sin(angle + π `shift`) as a float64 Taylor series around the nearest zero of that function."""
    vector_type = signature.args[0]
    lane_count = vector_type.lane_count
    float64_type = ir.VectorType(ir.DoubleType(), lane_count)
    is_float32 = vector_type.llvm_type != float64_type
    rint_type = ir.FunctionType(float64_type, [float64_type])
    rint = cgutils.get_or_insert_function(builder.module, rint_type, f"llvm.rint.v{lane_count}f64")

    def to_vector(value: ir.Value | float) -> ir.Value:
        return float64_type([value] * lane_count) if isinstance(value, float) else value

    def add_product(addend: ir.Value | float, left: ir.Value | float, right: ir.Value | float) -> ir.Value:
        return emit_add(builder, emit_multiply(builder, to_vector(left), to_vector(right)), to_vector(addend))

    angle = builder.fpext(arguments[0], float64_type) if is_float32 else arguments[0]
    # The nearest zero is at π (zero_index - shift), and the slope there is (-1)^zero_index.
    zero_index = builder.call(rint, [add_product(shift, angle, 1 / pi)])
    multiple = add_product(-shift, zero_index, 1.0)
    for pi_term in _PI_TERMS:
        angle = add_product(angle, multiple, -pi_term)
    remainder = add_product(zero_index, builder.call(rint, [add_product(0.0, zero_index, 0.5)]), -2.0)  # -1, 0 or 1
    slope = add_product(1.0, emit_multiply(builder, remainder, remainder), -2.0)
    signed_angle = emit_multiply(builder, angle, slope)
    square = emit_multiply(builder, angle, angle)
    series = 0.0
    for term in reversed(range(_TAYLOR_TERM_COUNTS[vector_type.scalar_type.bitwidth])):
        series = add_product((-1) ** term / factorial(2 * term + 1), series, square)
    result = emit_multiply(builder, signed_angle, series)
    return builder.fptrunc(result, vector_type.llvm_type) if is_float32 else result
