"""Allocates buffers, builds the integer and coefficient tables, and emits instructions with checked offsets."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import Matrix
from qtlc.engine.cpu import instructions as op
from qtlc.engine.cpu.codegen.column_blocks import ColumnBlocks, find_column_blocks
from qtlc.engine.cpu.kernels.contraction import (
    BROADCAST_TILE_HEIGHTS,
    BROADCAST_WIDE_TILE,
    MAX_TILE_HEIGHT,
    encode_tile_shape,
    get_max_tile_width,
)
from qtlc.engine.cpu.kernels.matrices import MatrixAllocation
from qtlc.engine.cpu.kernels.simd import count_lanes

AxisOffsets = tuple[int, ...]
"""The offset of each entry along one axis, in vectors."""

Code = list[tuple[int, ...]]
"""A section of a tape. Each instruction is (opcode, OUT, A, B, *fields), without padding."""

_PANEL_BYTES = 128 << 10  # of the part of the right operand that a contraction reads repeatedly
_MIN_PANEL_TERMS = 32
_MAX_PANEL_COUNT = 4096
_BROADCAST_PANEL_BYTES = 16 << 10  # the same for BROADCAST_CONTRACT, whose panel stays in the L1 cache
_LARGE_BUFFER_SIZE = 32  # vectors
_BLOCK_OPCODES = {op.READ_COLUMNS: op.READ_BLOCKS, op.WRITE_COLUMNS: op.WRITE_BLOCKS}


class Buffer(NamedTuple):
    """A range of `size` vectors that starts at `address`."""

    address: int
    size: int

    @property
    def is_saved(self) -> bool:
        """Whether the buffer is in the region of the current tile."""
        return self.address >= op.TILE_RELATIVE


class Operand(NamedTuple):
    """A view of a buffer as a matrix whose row index and column index each range over several axes.

    The address of an entry is `buffer.address + start` plus one offset from each axis of `rows` and of `columns`.
    """

    buffer: Buffer
    start: int
    rows: tuple[AxisOffsets, ...]
    columns: tuple[AxisOffsets, ...]

    @property
    def transposed(self) -> Operand:
        """The same entries, with rows and columns exchanged."""
        return self._replace(rows=self.columns, columns=self.rows)

    @property
    def address(self) -> int:
        """The address to which the offsets are added."""
        return self.buffer.address + self.start


class Tape(NamedTuple):
    """The instructions of one pass: those that run once before the tiles, for each tile, and once after the tiles."""

    prologue: Code
    loop: Code
    epilogue: Code

    def pack_instructions(self, tile_samples: int, shared_size: int, is_reversed: bool) -> np.ndarray:
        """Return the tape as an int64 array, with the arguments as the last three fields of its header."""
        width = op.INSTRUCTION_WIDTH
        loop_start = 1 + len(self.prologue)
        loop_stop = loop_start + len(self.loop)
        header = loop_start * width, loop_stop * width, tile_samples, shared_size, is_reversed
        rows = (header, *self.prologue, *self.loop, *self.epilogue)
        return np.array([row + (0,) * (width - len(row)) for row in rows], np.int64)


class _OffsetList(NamedTuple):
    """A list of byte offsets in the integer table."""

    table_index: int
    length: int
    max_offset: int  # before the conversion to bytes


class _TileRange(NamedTuple):
    """A range of rows or columns of a product whose length is a multiple of the size of its register tile."""

    start: int
    length: int
    tile_size: int


class Assembler:
    """Collects the forward tape, the backward tape, the tables and the memory layout of one program.

    The `emit_` methods append to the section `code`, and raise `IndexError` for an offset outside its buffer.

    Attributes:
        vector_dtype: The record dtype of one vector.
        lane_count: The number of scalars in one vector.
        tile_samples: The number of samples in one tile. A generator may lower it before it emits an instruction.
        forward: The forward tape.
        backward: The backward tape.
        shared_size: The number of vectors in the shared region.
        tile_size: The number of vectors in the region of each tile.
        has_tables: Whether the tapes use the opcodes for batch tables.
        constants: The buffers that a workspace initializes, with their values.
        matrices: The gate matrices that are computed before each call.
        integer_arrays: The consecutive parts of the integer table.
        coefficient_arrays: The consecutive parts of the coefficient table.
    """

    def __init__(self, vector_dtype: np.dtype) -> None:
        self.vector_dtype = vector_dtype
        self.lane_count = count_lanes(vector_dtype)
        self.tile_samples = self.lane_count
        self.forward = Tape([], [], [])
        self.backward = Tape([], [], [])
        self.shared_size = 0
        self.tile_size = 0
        self.has_tables = False
        self.constants: list[tuple[Buffer, np.ndarray]] = []
        self.matrices: dict[Matrix, MatrixAllocation] = {}
        self.integer_arrays: list[np.ndarray] = [np.zeros(0, np.int64)]
        self.coefficient_arrays: list[np.ndarray] = [np.zeros(0)]
        self._integer_count = 0
        self._coefficient_count = 0
        self._offset_lists: dict[tuple[tuple[AxisOffsets, ...], int], _OffsetList] = {}
        self._free_buffers: dict[int, list[Buffer]] = defaultdict(list)

    def allocate_shared(self, size: int) -> Buffer:
        """Return a buffer of `size` vectors in the shared region, which is valid for a whole call."""
        buffer = Buffer(self.shared_size, size)
        self.shared_size += self._pad_size(size)
        return buffer

    def allocate_saved(self, size: int) -> Buffer:
        """Return a buffer in the region of each tile, which is valid from its forward pass to its backward pass."""
        buffer = Buffer(op.TILE_RELATIVE + self.tile_size, size)
        self.tile_size += self._pad_size(size)
        return buffer

    def allocate_scratch(self, size: int) -> Buffer:
        """Return an uninitialized buffer that each tile reuses. It is valid until `release_buffer` is called."""
        free_buffers = self._free_buffers[size]
        return free_buffers.pop() if free_buffers else self.allocate_shared(size)

    def allocate_constant(self, values: np.ndarray) -> Buffer:
        """Return a buffer that holds `values`, shape (vectors, lanes), or (vectors, 1) to broadcast each value."""
        buffer = self.allocate_shared(len(values))
        self.constants.append((buffer, values))
        return buffer

    def allocate_shared_gradient(self, size: int) -> Buffer:
        """Return a buffer for a sum over all tiles, which the prologue of the backward tape sets to zero."""
        return self.emit_zero(self.backward.prologue, self.allocate_shared(size))

    def release_buffer(self, buffer: Buffer) -> None:
        """Make a scratch buffer available for reuse. A saved buffer is ignored."""
        if not buffer.is_saved:
            self._free_buffers[buffer.size].append(buffer)

    def emit_zero(self, code: Code, buffer: Buffer) -> Buffer:
        """Emit an instruction that sets `buffer` to zero, and return `buffer`."""
        code.append((op.ZERO, buffer.address, 0, 0, buffer.size))
        return buffer

    def emit_column_transfer(
        self,
        code: Code,
        opcode: int,
        buffer: Buffer,
        columns: np.ndarray | int,
        scalar_indices: np.ndarray,
        factors: np.ndarray | float = 1.0,
    ) -> None:
        """Emit an instruction that adds columns of the caller's array to `buffer`, or the reverse.

        Args:
            code: The section to append to.
            opcode: READ_COLUMNS or WRITE_COLUMNS.
            buffer: The buffer to read or write.
            columns: The column of each transfer. It is broadcast against the next two arguments.
            scalar_indices: For each transfer, the scalar index in `buffer` of the first sample of the tile.
            factors: The factor of each transfer.
        """
        columns, scalar_indices, factors = map(np.ravel, np.broadcast_arrays(columns, scalar_indices, factors))
        last_vector = (scalar_indices.max(initial=0) + self.tile_samples - 1) // self.lane_count
        _check_bounds(buffer, scalar_indices.min(initial=0), last_vector)
        lane_count = self.lane_count
        if self.tile_samples == lane_count and len(columns) >= lane_count:
            blocks = find_column_blocks(columns, scalar_indices // lane_count, factors, lane_count)
            if len(blocks.entries):
                self._emit_block_transfer(code, _BLOCK_OPCODES[opcode], buffer, blocks)
            columns, scalar_indices, factors = (
                array[~blocks.is_covered] for array in (columns, scalar_indices, factors)
            )
        table_index = self._append_integers(np.column_stack([columns, scalar_indices]).ravel())
        code.append((opcode, buffer.address, 0, 0, len(columns), table_index, self._append_coefficients(factors)))

    def emit_sincos(self, buffer: Buffer, column: int, scale: float) -> Buffer:
        """Make the forward loop write 1, cos θ, sin θ to `buffer` for θ = `scale` times `column`; return `buffer`."""
        _check_bounds(buffer, 0, 2)
        self.emit_variable_instruction(self.forward.loop, op.SINCOS, buffer, column, scale)
        return buffer

    def emit_variable_instruction(
        self, code: Code, opcode: int, buffer: Buffer, variable: int, coefficient: float
    ) -> None:
        """Emit SINCOS, SHARED_SINCOS or SUM_LANES on `buffer`. `variable` is a column or a shared variable."""
        code.append((opcode, buffer.address, 0, 0, 1, variable, self._append_coefficients(np.array([coefficient]))))

    def emit_contraction(self, code: Code, out: Operand, left: Operand, right: Operand, accumulates: bool) -> None:
        """Emit `out = left @ right`, or with `accumulates` `out += left @ right`, in panels that fit in the cache."""
        if self._count_entries(out.rows) < self._count_entries(out.columns):
            out, left, right = out.transposed, right.transposed, left.transposed
        row_count = self._count_entries(out.rows)
        column_count = self._count_entries(out.columns)
        term_count = self._count_entries(left.columns)
        for operand in out, left, right:
            self._check_operand(operand)
        left_rows, out_rows, right_columns, out_columns, left_terms, right_terms = (
            self._register_offsets(axes).table_index
            for axes in (left.rows, out.rows, right.columns, out.columns, left.columns, right.rows)
        )
        vector_bytes = self.vector_dtype.itemsize
        max_width = get_max_tile_width(vector_bytes)
        panel_terms = min(term_count, max(_MIN_PANEL_TERMS, term_count // _MAX_PANEL_COUNT))
        panel_columns = max(1, _PANEL_BYTES // vector_bytes // panel_terms // max_width) * max_width
        header = op.CONTRACT, out.address, left.address, right.address
        for term in range(0, term_count, panel_terms):
            for columns in _split_into_tiles(column_count, max_width, panel_columns):
                for rows in _split_into_tiles(row_count, MAX_TILE_HEIGHT, row_count):
                    mode = encode_tile_shape(rows.tile_size, columns.tile_size), int(accumulates or term > 0)
                    counts = rows.length, columns.length, min(panel_terms, term_count - term)
                    row_lists = left_rows + rows.start, out_rows + rows.start
                    column_lists = right_columns + columns.start, out_columns + columns.start
                    code.append(
                        header + mode + counts + row_lists + column_lists + (left_terms + term, right_terms + term)
                    )

    def emit_broadcast_contraction(
        self, code: Code, out: Operand, left: Operand, right: Operand, accumulates: bool
    ) -> None:
        """Like `emit_contraction`, but each entry of `left` is one scalar and its offsets count scalars."""
        row_count = self._count_entries(out.rows)
        column_count = self._count_entries(out.columns)
        term_count = self._count_entries(right.rows)
        self._check_operand(out)
        self._check_operand(left, self.lane_count)
        self._check_operand(right)
        left_rows, left_terms = (
            self._register_offsets(axes, self.lane_count).table_index for axes in (left.rows, left.columns)
        )
        out_rows, right_columns, out_columns, right_terms = (
            self._register_offsets(axes).table_index for axes in (out.rows, right.columns, out.columns, right.rows)
        )
        panel_terms = _BROADCAST_PANEL_BYTES // self.vector_dtype.itemsize
        header = op.BROADCAST_CONTRACT, out.address, left.address, right.address
        shapes = [(height, 1) for height in BROADCAST_TILE_HEIGHTS]
        wide_width = BROADCAST_WIDE_TILE[1]
        if column_count % wide_width == 0 and wide_width <= get_max_tile_width(self.vector_dtype.itemsize):
            shapes.insert(0, BROADCAST_WIDE_TILE)
        row = 0
        for height, width in shapes:
            length = (row_count - row) // height * height
            if not length:
                continue
            for term in range(0, term_count, panel_terms):
                mode = encode_tile_shape(height, width), int(accumulates or term > 0)
                counts = length, column_count, min(panel_terms, term_count - term)
                lists = (
                    left_rows + row,
                    out_rows + row,
                    right_columns,
                    out_columns,
                    left_terms + term,
                    right_terms + term,
                )
                code.append(header + mode + counts + lists)
            row += length
        self.has_tables = True

    def emit_transpose(self, code: Code, vectors: Operand, row_width: int) -> Buffer:
        """Return a new buffer with a zero-padded row of `row_width` vectors for each lane of the column `vectors`."""
        result = self.allocate_shared(self.lane_count * row_width)
        offsets = self._register_offsets(vectors.rows)
        _check_bounds(vectors.buffer, vectors.start, vectors.start + offsets.max_offset)
        _check_bounds(result, 0, offsets.length - 1)
        code.append((op.TRANSPOSE, result.address, vectors.address, 0, offsets.length, offsets.table_index, row_width))
        return result

    def emit_block_copy(
        self, code: Code, state: Buffer, block: Buffer, origins: np.ndarray, offsets: np.ndarray, writes_back: bool
    ) -> None:
        """Emit a copy of the current block of `state` to `block`, or with `writes_back` the reverse.

        Vector k of block j is vector `origins[j] ^ offsets[k]` of `state`.
        """
        _check_bounds(state, 0, int(np.bitwise_or.reduce(np.concatenate([origins, offsets]))))
        _check_bounds(block, 0, len(offsets) - 1)
        table_indices = self._append_integers(origins), self._append_integers(offsets)
        code.append((op.COPY_BLOCK, block.address, state.address, 0, len(offsets), *table_indices, writes_back))

    def _emit_block_transfer(self, code: Code, opcode: int, buffer: Buffer, blocks: ColumnBlocks) -> None:
        """Emit READ_BLOCKS or WRITE_BLOCKS between `blocks` of the caller's array and `buffer`."""
        operands = buffer.address, 0, self._transposition_buffer.address
        table_index = self._append_integers(blocks.entries.ravel())
        coefficient_index = self._append_coefficients(blocks.factors.ravel())
        row_offsets = self._register_offsets((tuple(range(self.lane_count)),))
        code.append((opcode, *operands, len(blocks.entries), table_index, coefficient_index, row_offsets.table_index))

    @cached_property
    def _transposition_buffer(self) -> Buffer:
        return self.allocate_shared(self.lane_count)

    def _pad_size(self, size: int) -> int:
        """Round `size` up to whole cache lines. A large buffer gets an odd number, to avoid cache set conflicts."""
        vectors_per_line = op.CACHE_LINE_BYTES // self.vector_dtype.itemsize
        line_count = -(-size // vectors_per_line)
        if size > _LARGE_BUFFER_SIZE:
            line_count |= 1
        return line_count * vectors_per_line

    def _count_entries(self, axes: tuple[AxisOffsets, ...]) -> int:
        return self._register_offsets(axes).length

    def _check_operand(self, operand: Operand, offsets_per_vector: int = 1) -> None:
        last_row = self._register_offsets(operand.rows, offsets_per_vector).max_offset
        last_column = self._register_offsets(operand.columns, offsets_per_vector).max_offset
        _check_bounds(operand.buffer, operand.start, operand.start + (last_row + last_column) // offsets_per_vector)

    def _register_offsets(self, axes: tuple[AxisOffsets, ...], offsets_per_vector: int = 1) -> _OffsetList:
        """Return the list of the byte offsets of `axes`, and append it to the integer table on first use."""
        offset_list = self._offset_lists.get((axes, offsets_per_vector))
        if offset_list is None:
            offsets = enumerate_offsets(axes)
            table_index = self._append_integers(offsets * (self.vector_dtype.itemsize // offsets_per_vector))
            offset_list = _OffsetList(table_index, len(offsets), int(offsets.max()))
            self._offset_lists[axes, offsets_per_vector] = offset_list
        return offset_list

    def _append_coefficients(self, values: np.ndarray) -> int:
        """Append `values` to the coefficient table and return the index of the first."""
        self.coefficient_arrays.append(values)
        self._coefficient_count += len(values)
        return self._coefficient_count - len(values)

    def _append_integers(self, values: np.ndarray) -> int:
        """Append `values` to the integer table and return the index of the first."""
        self.integer_arrays.append(values)
        self._integer_count += len(values)
        return self._integer_count - len(values)


def enumerate_offsets(axes: Sequence[AxisOffsets]) -> np.ndarray:
    """Return every sum of one offset from each of `axes`, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for axis in axes:
        offsets = np.add.outer(offsets, axis).ravel()
    return offsets


def _split_into_tiles(count: int, tile_size: int, max_length: int) -> list[_TileRange]:
    """Cover `range(count)` with tiles of at most `tile_size`, in ranges of at most `max_length`.

    A remainder of 1 is merged with a full tile and split evenly, because two medium tiles are faster.
    """
    remainder = count % tile_size
    if remainder == 1 and count > tile_size:
        remainder += tile_size
    end = count - remainder
    ranges = [_TileRange(start, min(max_length, end - start), tile_size) for start in range(0, end, max_length)]
    if remainder > tile_size and remainder % 2:
        ranges += [_TileRange(end, remainder - 2, remainder - 2), _TileRange(count - 2, 2, 2)]
    elif remainder > tile_size:
        ranges.append(_TileRange(end, remainder, remainder // 2))
    elif remainder:
        ranges.append(_TileRange(end, remainder, remainder))
    return ranges


def _check_bounds(buffer: Buffer, min_offset: int, max_offset: int) -> None:
    """Raise `IndexError` unless both offsets are within `buffer`. The interpreter checks no bounds."""
    if min_offset < 0 or max_offset >= buffer.size:
        raise IndexError(f"offsets {min_offset} to {max_offset} are outside a buffer of {buffer.size} vectors")
