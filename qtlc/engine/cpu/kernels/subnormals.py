"""Switches the CPU to flush subnormal results to zero while a kernel runs.

Noise and `reset` shrink values and gradients exponentially with depth, and x86 processors take about a hundred cycles
for each operation that produces a subnormal number. On other processors these intrinsics do nothing.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from qtlc.engine.cpu.kernels.llvm import I32
from qtlc.engine.pointers import IntrinsicDefinition

_FLUSH_TO_ZERO_BIT = 1 << 15  # of the register MXCSR


@intrinsic
def enable_flush_to_zero(_: TypingContext) -> IntrinsicDefinition:
    """Enable flushing in the current thread, and return the previous mode for `restore_float_mode`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        previous_mode = _emit_register_transfer(context, builder, "stmxcsr", I32(0))
        _emit_register_transfer(context, builder, "ldmxcsr", builder.or_(previous_mode, I32(_FLUSH_TO_ZERO_BIT)))
        return previous_mode

    return types.int32(), emit


@intrinsic
def restore_float_mode(_: TypingContext, mode: types.Integer) -> IntrinsicDefinition:
    """Restore the `mode` that `enable_flush_to_zero` returned."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> None:
        _emit_register_transfer(context, builder, "ldmxcsr", arguments[0])

    return types.void(types.int32), emit


def _emit_register_transfer(context: BaseContext, builder: ir.IRBuilder, instruction: str, value: ir.Value) -> ir.Value:
    """Emit the x86 `instruction` on a stack slot that holds `value`, and return the slot's content afterwards."""
    if not context.codegen().magic_tuple()[0].startswith("x86_64"):
        return value
    slot = cgutils.alloca_once_value(builder, value)
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.x86.sse.{instruction}")
    builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])
    return builder.load(slot)
