"""The inner loops of the CONTRACT and BROADCAST_CONTRACT instructions.

A register tile is a block of the result whose sums stay in registers. One loop nest is generated for each tile shape.
Operands are addressed through tables of byte offsets, so no operand is ever transposed in memory.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from qtlc.engine.cpu.kernels.llvm import (
    I64,
    emit_add,
    emit_broadcast,
    emit_loads,
    emit_loop,
    emit_multiply,
    emit_switch,
)
from qtlc.engine.cpu.kernels.simd import VectorType
from qtlc.engine.pointers import IntrinsicDefinition, get_data_pointer

MAX_TILE_HEIGHT = 4
BROADCAST_TILE_HEIGHTS = (8, 4, 1)  # for one column; eight independent sums saturate both FMA units
BROADCAST_WIDE_TILE = (4, 4)  # for several columns, so that four multiplications share each broadcast
_FIELD_COUNT = 11


def get_max_tile_width(vector_bytes: int) -> int:
    """Return the largest tile width that leaves registers for the operands. AVX has 16; AVX-512 and NEON have 32."""
    return 3 if vector_bytes == 32 else 4


def encode_tile_shape(height: int, width: int) -> int:
    """Return the field of an instruction that selects the register tile of `height` x `width` vectors."""
    return 4 * (height - 1) + width - 1


@intrinsic
def run_contract(
    _: TypingContext,
    memory: types.Array,
    table: types.Array,
    tape: types.Array,
    first_field: types.Integer,
    out: types.Integer,
    left: types.Integer,
    right: types.Integer,
) -> IntrinsicDefinition:
    """Run the CONTRACT instruction whose fields start at index `first_field` of the flattened `tape`.

    `table` is the integer table. `out`, `left` and `right` are the absolute addresses OUT, A and B in `memory`.
    """
    vector_type = VectorType.from_memory(memory)
    max_width = get_max_tile_width(vector_type.lane_count * vector_type.scalar_type.bitwidth // 8)
    shapes = product(range(1, MAX_TILE_HEIGHT + 1), range(1, max_width + 1))
    emit = partial(_emit_instruction, {encode_tile_shape(*shape): shape for shape in shapes}, False)
    return types.void(memory, table, tape, *[types.int64] * 4), emit


@intrinsic
def run_broadcast_contract(
    _: TypingContext,
    memory: types.Array,
    table: types.Array,
    tape: types.Array,
    first_field: types.Integer,
    out: types.Integer,
    left: types.Integer,
    right: types.Integer,
) -> IntrinsicDefinition:
    """Run a BROADCAST_CONTRACT instruction. The arguments are those of `run_contract`."""
    shapes = [(height, 1) for height in BROADCAST_TILE_HEIGHTS] + [BROADCAST_WIDE_TILE]
    emit = partial(_emit_instruction, {encode_tile_shape(*shape): shape for shape in shapes}, True)
    return types.void(memory, table, tape, *[types.int64] * 4), emit


def _emit_instruction(
    tile_shapes: dict[int, tuple[int, int]],
    broadcasts_left: bool,
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Sequence[ir.Value],
) -> None:
    """Emit the decoding of the fields, and a switch with one loop nest for each code in `tile_shapes`."""
    llvm_type = VectorType.from_memory(signature.args[0]).llvm_type
    memory, table, tape = (get_data_pointer(context, builder, signature.args[i], arguments[i]) for i in range(3))
    first_field, *addresses = arguments[3:]
    tile_code, *fields = emit_loads(builder, tape, first_field, _FIELD_COUNT)
    vectors = builder.bitcast(memory, llvm_type.as_pointer())
    operands = [builder.bitcast(builder.gep(vectors, [address]), cgutils.voidptr_t) for address in addresses]
    offset_lists = [builder.gep(table, [table_index]) for table_index in fields[4:]]
    emit_nest = partial(_emit_loop_nest, builder, llvm_type, operands, fields[:4], offset_lists, broadcasts_left)
    emit_switch(builder, tile_code, {code: partial(emit_nest, *shape) for code, shape in tile_shapes.items()})


def _emit_loop_nest(
    builder: ir.IRBuilder,
    llvm_type: ir.VectorType,
    operands: Sequence[ir.Value],
    loop_fields: Sequence[ir.Value],
    offset_lists: Sequence[ir.Value],
    broadcasts_left: bool,
    height: int,
    width: int,
) -> None:
    """Emit the loops over rows, columns and terms for a register tile of `height` x `width` vectors.

    Args:
        builder: The builder, positioned where the loops go.
        llvm_type: The LLVM type of a vector.
        operands: Byte pointers to OUT, A and B.
        loop_fields: The accumulate flag, the row count, the column count and the term count.
        offset_lists: Pointers to the six lists of byte offsets, in the order of the instruction's fields.
        broadcasts_left: Whether each entry of A is a scalar.
        height: The number of rows in the tile.
        width: The number of columns in the tile.
    """
    out, left, right = operands
    accumulates, row_count, column_count, term_count = loop_fields
    left_rows, out_rows, right_columns, out_columns, left_terms, right_terms = offset_lists
    load_offsets = partial(emit_loads, builder)

    def get_vector_pointer(base: ir.Value, offset: ir.Value) -> ir.Value:
        return builder.bitcast(builder.gep(base, [offset]), llvm_type.as_pointer())

    def load_left_entry(base: ir.Value, offset: ir.Value) -> ir.Value:
        if not broadcasts_left:
            return builder.load(get_vector_pointer(base, offset))
        scalar_pointer = builder.bitcast(builder.gep(base, [offset]), llvm_type.element.as_pointer())
        return emit_broadcast(builder, builder.load(scalar_pointer), llvm_type.count)

    sums = {entry: cgutils.alloca_once(builder, llvm_type) for entry in product(range(height), range(width))}
    with emit_loop(builder, row_count, height) as row:
        left_bases = [builder.gep(left, [offset]) for offset in load_offsets(left_rows, row, height)]
        with emit_loop(builder, column_count, width) as column:
            right_bases = [builder.gep(right, [offset]) for offset in load_offsets(right_columns, column, width)]
            for total in sums.values():
                builder.store(llvm_type(None), total)
            with emit_loop(builder, term_count, 1) as term:
                (left_offset,) = load_offsets(left_terms, term, 1)
                (right_offset,) = load_offsets(right_terms, term, 1)
                right_entries = [builder.load(get_vector_pointer(base, right_offset)) for base in right_bases]
                for i, left_base in enumerate(left_bases):
                    left_entry = load_left_entry(left_base, left_offset)
                    for j, right_entry in enumerate(right_entries):
                        summand = emit_multiply(builder, left_entry, right_entry)
                        builder.store(emit_add(builder, summand, builder.load(sums[i, j])), sums[i, j])
            column_offsets = load_offsets(out_columns, column, width)
            out_bases = [builder.gep(out, [offset]) for offset in load_offsets(out_rows, row, height)]
            with builder.if_else(builder.icmp_unsigned("!=", accumulates, I64(0))) as branches:
                for is_accumulating, branch in zip((True, False), branches, strict=True):
                    with branch:
                        for (i, j), total in sums.items():
                            target = get_vector_pointer(out_bases[i], column_offsets[j])
                            value = builder.load(total)
                            if is_accumulating:
                                value = builder.fadd(value, builder.load(target))
                            builder.store(value, target)
