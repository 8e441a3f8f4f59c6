"""A SIMD vector type for numba, with arithmetic operators, loads, stores and lane operations.

Memory is a NumPy array of records that each hold one vector. The scalar type and the lane count are therefore part of
the signature of every kernel, so a cached kernel cannot be called with a different vector type.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from qtlc.engine.cpu.instructions import TILE_RELATIVE
from qtlc.engine.cpu.kernels.llvm import (
    I32,
    I64,
    emit_add,
    emit_broadcast,
    emit_loads,
    emit_multiply,
    emit_parity,
    emit_subtract,
    emit_transposition,
)
from qtlc.engine.pointers import IntrinsicDefinition, get_data_pointer

# The CPU feature and the LLVM intrinsic that permute a vector in one instruction, by its number of 32-bit words.
_PERMUTE_INTRINSICS = {8: ("+avx2", "llvm.x86.avx2.permps"), 16: ("+avx512f", "llvm.x86.avx512.permvar.sf.512")}


@cache
def get_vector_dtype(scalar_dtype: np.dtype) -> np.dtype:
    """Return the record dtype of a vector of `scalar_dtype` that fills the widest register of this CPU."""
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        register_bytes = 64
    elif features.get("avx"):
        register_bytes = 32
    else:
        register_bytes = 16
    return np.dtype([("lanes", scalar_dtype, (register_bytes // scalar_dtype.itemsize,))])


def count_lanes(vector_dtype: np.dtype) -> int:
    """Return the number of scalars in one vector of `vector_dtype`."""
    return vector_dtype["lanes"].shape[0]


class VectorType(types.Type):
    """The numba type of a SIMD vector.

    Attributes:
        scalar_type: The numba type of one lane, float32 or float64.
        lane_count: The number of lanes.
        llvm_type: The corresponding LLVM vector type.
    """

    def __init__(self, scalar_type: types.Float, lane_count: int) -> None:
        self.scalar_type = scalar_type
        self.lane_count = lane_count
        self.llvm_type = ir.VectorType(ir.FloatType() if scalar_type.bitwidth == 32 else ir.DoubleType(), lane_count)
        super().__init__(f"Vector({scalar_type}, {lane_count})")

    @staticmethod
    def from_memory(memory: types.Array) -> VectorType:
        """Return the type of the vectors in an array of type `memory`."""
        lanes = memory.dtype.typeof("lanes")
        return VectorType(lanes.dtype, lanes.shape[0])


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def _register_operator(
    function: Callable[..., object], emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
) -> None:
    """Define the binary operator `function` for two vectors of one type."""

    def infer_type(left: types.Type, right: types.Type) -> VectorType | None:
        return left if isinstance(left, VectorType) and left == right else None

    type_callable(function)(lambda _: infer_type)
    lower_builtin(function, VectorType, VectorType)(lambda _, builder, __, operands: emit(builder, *operands))


_register_operator(operator.add, emit_add)
_register_operator(operator.sub, emit_subtract)
_register_operator(operator.mul, emit_multiply)


def emit_lane_permutation(context: BaseContext, builder: ir.IRBuilder, vector: ir.Value, mask: ir.Value) -> ir.Value:
    """Emit a vector whose lane i is lane i ^ `mask` of `vector`. Bits of `mask` above the lane index are ignored."""
    lane_count = vector.type.count
    word_count = lane_count * (1 if vector.type.element == ir.FloatType() else 2)
    feature, intrinsic_name = _PERMUTE_INTRINSICS.get(word_count, ("", ""))
    if intrinsic_name and feature in context.codegen().magic_tuple()[-1].split(","):
        words_type = ir.VectorType(ir.FloatType(), word_count)
        indices_type = ir.VectorType(I32, word_count)
        word_mask = builder.mul(builder.trunc(mask, I32), I32(word_count // lane_count))  # the CPU ignores high bits
        indices = builder.xor(indices_type(list(range(word_count))), emit_broadcast(builder, word_mask, word_count))
        function_type = ir.FunctionType(words_type, [words_type, indices_type])
        permute = cgutils.get_or_insert_function(builder.module, function_type, intrinsic_name)
        return builder.bitcast(builder.call(permute, [builder.bitcast(vector, words_type), indices]), vector.type)
    for bit in range(lane_count.bit_length() - 1):
        is_set = builder.icmp_unsigned("!=", builder.and_(mask, mask.type(1 << bit)), mask.type(0))
        vector = builder.select(is_set, _emit_constant_permutation(builder, vector, 1 << bit), vector)
    return vector


def _emit_constant_permutation(builder: ir.IRBuilder, vector: ir.Value, mask: int) -> ir.Value:
    """Emit a vector whose lane i is lane i ^ `mask` of `vector`, for a mask that is known at compile time."""
    lane_count = vector.type.count
    indices = ir.VectorType(I32, lane_count)([lane ^ mask for lane in range(lane_count)])
    return builder.shuffle_vector(vector, vector, indices)


def _emit_vector_pointer(
    context: BaseContext, builder: ir.IRBuilder, memory: types.Array, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Emit the pointer to a vector. `arguments` begins with the memory array and the address."""
    data = get_data_pointer(context, builder, memory, arguments[0])
    return builder.gep(builder.bitcast(data, VectorType.from_memory(memory).llvm_type.as_pointer()), [arguments[1]])


@intrinsic
def load(_: TypingContext, memory: types.Array, address: types.Integer) -> IntrinsicDefinition:
    """Return the vector at `address` in `memory`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        return builder.load(_emit_vector_pointer(context, builder, memory, arguments))

    return VectorType.from_memory(memory)(memory, types.int64), emit


@intrinsic
def store(_: TypingContext, memory: types.Array, address: types.Integer, vector: VectorType) -> IntrinsicDefinition:
    """Write `vector` to `address` in `memory`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> None:
        builder.store(arguments[2], _emit_vector_pointer(context, builder, memory, arguments))

    return types.void(memory, types.int64, vector), emit


def _emit_unaligned_pointer(builder: ir.IRBuilder, vector_type: VectorType, arguments: Sequence[ir.Value]) -> ir.Value:
    """Emit the pointer to a vector. `arguments` begins with a pointer to scalars and an index."""
    return builder.bitcast(builder.gep(arguments[0], [arguments[1]]), vector_type.llvm_type.as_pointer())


@intrinsic
def load_unaligned(
    _: TypingContext, scalars: types.CPointer, index: types.Integer, memory: types.Array
) -> IntrinsicDefinition:
    """Return the vector that starts at `scalars[index]`. `memory` only determines the vector type."""
    vector_type = VectorType.from_memory(memory)

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        return builder.load(_emit_unaligned_pointer(builder, vector_type, arguments), align=1)

    return vector_type(scalars, types.int64, memory), emit


@intrinsic
def store_unaligned(
    _: TypingContext, scalars: types.CPointer, index: types.Integer, vector: VectorType
) -> IntrinsicDefinition:
    """Write the lanes of `vector` to consecutive elements from `scalars[index]`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> None:
        builder.store(arguments[2], _emit_unaligned_pointer(builder, vector, arguments), align=1)

    return types.void(scalars, types.int64, vector), emit


@intrinsic
def broadcast(_: TypingContext, memory: types.Array, value: types.Float) -> IntrinsicDefinition:
    """Return a vector with `value` in every lane. `memory` only determines the vector type."""
    vector_type = VectorType.from_memory(memory)

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        return emit_broadcast(builder, arguments[1], vector_type.lane_count)

    return vector_type(memory, vector_type.scalar_type), emit


@intrinsic
def get_scalar_view(_: TypingContext, memory: types.Array) -> IntrinsicDefinition:
    """Return a pointer to the scalars of `memory`, and the lane count as a compile-time constant."""
    vector_type = VectorType.from_memory(memory)
    result_type = types.Tuple([types.CPointer(vector_type.scalar_type), types.int64])

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        data = get_data_pointer(context, builder, memory, arguments[0])
        pointer = builder.bitcast(data, vector_type.llvm_type.element.as_pointer())
        return context.make_tuple(builder, result_type, [pointer, I64(vector_type.lane_count)])

    return result_type(memory), emit


@intrinsic
def resolve_address(_: TypingContext, address: types.Integer, tile_address: types.Integer) -> IntrinsicDefinition:
    """Return `address` as an absolute address, where the region of the current tile starts at `tile_address`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        address, tile_address = arguments
        relocated = builder.add(builder.sub(address, I64(TILE_RELATIVE)), tile_address)
        return builder.select(builder.icmp_signed("<", address, I64(TILE_RELATIVE)), address, relocated)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def permute_lanes(_: TypingContext, vector: VectorType, mask: types.Integer) -> IntrinsicDefinition:
    """Return a vector whose lane i is lane i ^ `mask` of `vector`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        return emit_lane_permutation(context, builder, *arguments)

    return vector(vector, types.int64), emit


@intrinsic
def sum_lanes(_: TypingContext, vector: VectorType) -> IntrinsicDefinition:
    """Return the sum of the lanes of `vector`, added pairwise in a fixed order."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        total = arguments[0]
        for bit in reversed(range(vector.lane_count.bit_length() - 1)):
            total = builder.fadd(total, _emit_constant_permutation(builder, total, 1 << bit))
        return builder.extract_element(total, I32(0))

    return vector.scalar_type(vector), emit


@intrinsic
def transpose_vectors(
    _: TypingContext,
    memory: types.Array,
    source: types.Integer,
    table: types.Array,
    table_index: types.Integer,
    target: types.Integer,
    target_stride: types.Integer,
) -> IntrinsicDefinition:
    """Transpose a square block of `memory` in registers.

    Row i of the block is the vector at the byte offset `table[table_index + i]` from the address `source`. Column i is
    written to the address `target + i * target_stride`.
    """
    llvm_type = VectorType.from_memory(memory).llvm_type
    lanes = range(llvm_type.count)

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> None:
        array, source, table_array, table_index, target, target_stride = arguments
        base = builder.bitcast(_emit_vector_pointer(context, builder, memory, [array, source]), cgutils.voidptr_t)
        offsets = emit_loads(builder, get_data_pointer(context, builder, table, table_array), table_index, len(lanes))
        rows = [
            builder.load(builder.bitcast(builder.gep(base, [offset]), llvm_type.as_pointer())) for offset in offsets
        ]
        for index, row in enumerate(emit_transposition(builder, rows)):
            address = builder.add(target, builder.mul(target_stride, I64(index)))
            builder.store(row, _emit_vector_pointer(context, builder, memory, [array, address]))

    return types.void(memory, types.int64, table, types.int64, types.int64, types.int64), emit


@intrinsic
def compute_parity(_: TypingContext, bits: types.Integer) -> IntrinsicDefinition:
    """Return the number of set bits in `bits`, modulo 2."""

    def emit(context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Sequence[ir.Value]) -> ir.Value:
        return emit_parity(builder, arguments[0])

    return types.int64(types.int64), emit
