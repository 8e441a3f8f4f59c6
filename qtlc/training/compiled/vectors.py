"""Explicit float32 SIMD operations for the kernels of classical layers.

A row of a small layer fills one or two registers, and a loop that LLVM vectorizes spends longer on its set-up than on
such a row. An `index` is a flat index from the first element of an array, and no bounds are checked. A vector may span
several registers. A `count` below its lane count masks the other lanes, which load as zero.
"""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from qtlc.engine.cpu.kernels.llvm import I32, I64, emit_broadcast, emit_transposition
from qtlc.engine.cpu.kernels.simd import VectorType, count_lanes, get_vector_dtype
from qtlc.engine.pointers import IntrinsicDefinition, get_data_pointer

LANE_COUNT = count_lanes(get_vector_dtype(np.dtype(np.float32)))
"""The number of float32 values in one register."""

_HAS_MASK_INSTRUCTIONS = LANE_COUNT >= 8  # AVX and AVX-512
_ALIGNMENT = 4


@intrinsic
def get_first_pointer(_: TypingContext, array: types.Array) -> IntrinsicDefinition:
    """Return the pointer to the first element of `array`, whose layout may be any."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        return get_data_pointer(context, builder, array, arguments[0])

    return types.CPointer(array.dtype)(array), emit


@intrinsic(prefer_literal=True)
def broadcast_scalar(_: TypingContext, value: types.Number, lane_count: types.Integer) -> IntrinsicDefinition:
    """Return a vector with `value` in each lane. `lane_count` must be a constant."""
    vector_type = VectorType(types.float32, lane_count.literal_value)

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        return emit_broadcast(builder, arguments[0], vector_type.lane_count)

    return vector_type(types.float32, lane_count), emit


@intrinsic(prefer_literal=True)
def load_vector(
    _: TypingContext, array: types.Array, index: types.Integer, count: types.Integer, lane_count: types.Integer
) -> IntrinsicDefinition | None:
    """Return up to `count` elements of `array` from `index`, as a vector. `lane_count` must be a constant."""
    vector_type = VectorType(types.float32, lane_count.literal_value)

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        pointer = builder.gep(get_data_pointer(context, builder, array, arguments[0]), [arguments[1]])
        return _emit_load(builder, pointer, arguments[2], vector_type.llvm_type)

    return (vector_type(array, types.int64, types.int64, lane_count), emit) if array.dtype == types.float32 else None


@intrinsic
def store_vector(
    _: TypingContext, array: types.Array, index: types.Integer, count: types.Integer, vector: VectorType
) -> IntrinsicDefinition | None:
    """Write up to `count` lanes of `vector` to `array` from `index`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> None:
        pointer = builder.gep(get_data_pointer(context, builder, array, arguments[0]), [arguments[1]])
        _emit_store(builder, pointer, arguments[2], arguments[3])

    return (types.void(array, types.int64, types.int64, vector), emit) if array.dtype == types.float32 else None


@intrinsic
def transpose_block(
    _: TypingContext, source: types.Array, target: types.Array, row: types.Integer, column: types.Integer
) -> IntrinsicDefinition | None:
    """Transpose the block of `source` at (`row`, `column`) to `target`. It has up to `LANE_COUNT` rows and columns."""
    llvm_type = VectorType(types.float32, LANE_COUNT).llvm_type

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> None:
        matrix = context.make_array(source)(context, builder, arguments[0])
        height, width = cgutils.unpack_tuple(builder, matrix.shape)
        first_row, first_column = arguments[2:]

        def locate_rows(
            data: ir.Value, top: ir.Value, left: ir.Value, row_count: ir.Value, column_count: ir.Value
        ) -> list[tuple[ir.Value, ir.Value]]:
            """Return the pointer to each row of a block and its element count, which is 0 beyond the matrix."""
            rows = []
            for offset in range(LANE_COUNT):
                index = builder.add(top, I64(offset))
                count = builder.select(
                    builder.icmp_signed("<", index, row_count), builder.sub(column_count, left), I64(0)
                )
                rows.append((builder.gep(data, [builder.add(builder.mul(index, column_count), left)]), count))
            return rows

        source_rows = locate_rows(matrix.data, first_row, first_column, height, width)
        vectors = emit_transposition(builder, [_emit_load(builder, *row, llvm_type) for row in source_rows])
        target_data = get_data_pointer(context, builder, target, arguments[1])
        for row, vector in zip(locate_rows(target_data, first_column, first_row, width, height), vectors, strict=True):
            _emit_store(builder, *row, vector)

    is_supported = all(array.dtype == types.float32 and array.layout == "C" for array in (source, target))
    return (types.void(source, target, types.int64, types.int64), emit) if is_supported else None


def _emit_load(builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value, llvm_type: ir.VectorType) -> ir.Value:
    """Emit a load of `count` lanes."""
    pointer = builder.bitcast(pointer, llvm_type.as_pointer())
    result = cgutils.alloca_once(builder, llvm_type)

    def emit_masked_load(mask: ir.Value) -> None:
        arguments = [pointer, I32(_ALIGNMENT), mask, llvm_type(None)]
        builder.store(_emit_masked_call(builder, "load", llvm_type, llvm_type, arguments), result)

    _emit_access(builder, count, llvm_type.count, emit_masked_load)
    return builder.load(result)


def _emit_store(builder: ir.IRBuilder, pointer: ir.Value, count: ir.Value, vector: ir.Value) -> None:
    """Emit a store of `count` lanes of `vector`."""
    pointer = builder.bitcast(pointer, vector.type.as_pointer())

    def emit_masked_store(mask: ir.Value) -> None:
        _emit_masked_call(builder, "store", vector.type, ir.VoidType(), [vector, pointer, I32(_ALIGNMENT), mask])

    _emit_access(builder, count, vector.type.count, emit_masked_store)


def _emit_access(builder: ir.IRBuilder, count: ir.Value, lane_count: int, emit: Callable[[ir.Value], None]) -> None:
    """Call `emit` with the mask of `count` lanes. A CPU that emulates masks gets a branch with a constant full mask."""
    lanes = ir.VectorType(I32, lane_count)(list(range(lane_count)))
    mask = builder.icmp_signed("<", lanes, emit_broadcast(builder, builder.trunc(count, I32), lane_count))
    if _HAS_MASK_INSTRUCTIONS:
        emit(mask)
        return
    with builder.if_else(builder.icmp_signed(">=", count, I64(lane_count))) as (full, partial):
        with full:
            emit(mask.type([1] * lane_count))
        with partial:
            emit(mask)


def _emit_masked_call(
    builder: ir.IRBuilder, operation: str, llvm_type: ir.VectorType, result_type: ir.Type, arguments: list[ir.Value]
) -> ir.Value:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    name = f"llvm.masked.{operation}.v{llvm_type.count}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)
