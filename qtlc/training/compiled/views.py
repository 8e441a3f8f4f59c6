"""Array views for the numba kernels. They cost a pointer addition, whereas `reshape` calls a C function."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from qtlc.engine.pointers import IntrinsicDefinition, get_data_pointer


@intrinsic
def view_matrix(
    _: TypingContext, array: types.Array, start: types.Integer, row_count: types.Integer, column_count: types.Integer
) -> IntrinsicDefinition | None:
    """Return the matrix at the flat index `start` of the C-contiguous `array`, which must outlive it."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        array_value, start_value, *shape = arguments
        data = builder.gep(get_data_pointer(context, builder, array, array_value), [start_value])
        return _emit_view(context, builder, array.copy(ndim=2), data, shape)

    signature = array.copy(ndim=2)(array, types.intp, types.intp, types.intp)
    return (signature, emit) if array.layout == "C" else None


@intrinsic
def view_vector(_: TypingContext, array: types.Array) -> IntrinsicDefinition | None:
    """Return all elements of the C-contiguous `array`, which must outlive them, as a vector."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        source = context.make_array(array)(context, builder, arguments[0])
        return _emit_view(context, builder, array.copy(ndim=1), source.data, [source.nitems])

    return (array.copy(ndim=1)(array), emit) if array.layout == "C" else None


def _emit_view(
    context: BaseContext, builder: ir.IRBuilder, view_type: types.Array, data: ir.Value, shape: Sequence[ir.Value]
) -> ir.Value:
    """Emit a C-contiguous array of `shape` at the pointer `data`, which does not own its memory."""
    item_size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(view_type.dtype)))
    strides = [item_size]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    view = context.make_array(view_type)(context, builder)
    context.populate_array(view, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return view._getvalue()
