"""Raw pointers to arrays in numba kernels. They compile faster than arrays and skip the test for a negative index."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

IntrinsicDefinition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]]
"""What a function decorated with `intrinsic` returns: a signature, and the function that emits the LLVM IR."""


def get_data_pointer(context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value) -> ir.Value:
    """Return the LLVM pointer to the first element of `array`."""
    return context.make_array(array_type)(context, builder, array).data


@intrinsic
def get_pointer(_: TypingContext, array: types.Array) -> IntrinsicDefinition | None:
    """Return a pointer to the elements of `array` in row-major order. Only a C-contiguous array passes typing."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        return get_data_pointer(context, builder, array, arguments[0])

    return (types.CPointer(array.dtype)(array), emit) if array.layout == "C" else None
