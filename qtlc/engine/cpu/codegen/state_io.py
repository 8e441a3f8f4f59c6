"""Emits the preparation and the measurement of a state vector, and the gradients of both."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from qtlc.engine.cpu import instructions as op
from qtlc.engine.cpu.codegen.assembler import Assembler, Buffer, Code, Operand
from qtlc.engine.cpu.codegen.cache_blocking import get_block_size
from qtlc.engine.cpu.codegen.state_layout import VectorFlip
from qtlc.engine.cpu.codegen.table_product import as_column, create_axis


class OutcomeMap(NamedTuple):
    """A probability distribution as a sum of squares of the scalars of a state.

    Attributes:
        size: The number of outcomes.
        outcomes: The outcome to which each square is added. It is broadcast against `scalar_indices`.
        scalar_indices: The indices of the scalars.
    """

    size: int
    outcomes: np.ndarray
    scalar_indices: np.ndarray


class OutputPermutation(NamedTuple):
    """A state as the only outputs: column `columns[k]` is `signs[k]` times the scalar `scalar_indices[k]`."""

    columns: np.ndarray
    scalar_indices: np.ndarray
    signs: np.ndarray

    @staticmethod
    def from_indices(scalar_indices: np.ndarray) -> OutputPermutation:
        """Return the permutation that copies the scalars `scalar_indices` to consecutive columns."""
        return OutputPermutation(np.arange(len(scalar_indices)), scalar_indices, np.ones(len(scalar_indices)))


StateMeasurement = VectorFlip | OutcomeMap | OutputPermutation | None
"""The expectation of a Pauli word, a distribution, the state, or None for a word whose expectation is always zero."""


class StateIO:
    """Emits the transfers between states and the caller's arrays. Measurements fill consecutive output columns.

    Args:
        assembler: The assembler to emit into.
        requires_gradient: Whether the program has a backward pass.
    """

    def __init__(self, assembler: Assembler, requires_gradient: bool) -> None:
        self._assembler = assembler
        self._requires_gradient = requires_gradient
        self._next_column = 0
        self._ones = assembler.allocate_constant(np.ones((2, 1)))

    def emit_preparation(self, state: Buffer, input_indices: np.ndarray) -> None:
        """Initialize `state` with the first columns of a sample at `input_indices`, or if that is empty to |0…0⟩."""
        assembler = self._assembler
        code = assembler.forward.loop
        assembler.emit_zero(code, state)
        if len(input_indices):
            self._emit_transfer(code, op.READ_COLUMNS, state, input_indices)
        else:
            first_vector = assembler.allocate_constant((np.arange(assembler.lane_count) < assembler.tile_samples)[None])
            code.append((op.MULTIPLY_ADD, state.address, first_vector.address, first_vector.address, 1))

    def emit_preparation_gradient(self, gradient: Buffer, input_indices: np.ndarray) -> None:
        """Write the scalars `input_indices` of the initial state's `gradient` to the gradient of the sample."""
        self._emit_transfer(self._assembler.backward.loop, op.WRITE_COLUMNS, gradient, input_indices)

    def emit_measurements(self, state: Buffer, measurements: Iterable[StateMeasurement]) -> Buffer | None:
        """Emit `measurements` of `state`. Return the scratch buffer of the state's gradient, if one is required."""
        assembler = self._assembler
        gradient = None
        if self._requires_gradient:
            gradient = assembler.emit_zero(assembler.backward.loop, assembler.allocate_scratch(state.size))
        words: dict[int, VectorFlip] = {}
        diagonal_words: dict[int, VectorFlip] = {}
        for measurement in measurements:
            if isinstance(measurement, OutputPermutation):
                assembler.emit_column_transfer(assembler.forward.loop, op.WRITE_COLUMNS, state, *measurement)
                if gradient:
                    assembler.emit_column_transfer(assembler.backward.loop, op.READ_COLUMNS, gradient, *measurement)
            elif isinstance(measurement, OutcomeMap):
                self._emit_distribution(measurement, state, gradient)
                self._next_column += measurement.size
            else:
                if measurement is not None:
                    is_diagonal = assembler.has_tables and measurement.x == 0
                    (diagonal_words if is_diagonal else words)[self._next_column] = measurement
                self._next_column += 1
        if diagonal_words:
            self._emit_diagonal_expectations(diagonal_words, state, gradient)
        # All words read one block of a large state while that block is in the cache.
        block_size = get_block_size(state.size, assembler.vector_dtype)
        for start in range(0, state.size, block_size):
            for column, flip in words.items():
                self._emit_expectation(flip, column, state, gradient, start, block_size)
        return gradient

    def _emit_diagonal_expectations(self, words: dict[int, VectorFlip], state: Buffer, gradient: Buffer | None) -> None:
        """Emit the expectations of `words` in I and Z, by output column, as a sign matrix times the squared state.

        This is several times faster than one pass for each word. It requires BROADCAST_CONTRACT and one sample in each
        lane, which every program with a batch table has.
        """
        assembler = self._assembler
        lane_count = assembler.lane_count
        assert assembler.tile_samples == lane_count
        row_count = 4 if len(words) <= 4 else -(-len(words) // 8) * 8  # whole register tiles
        signs = np.zeros((row_count, max(state.size, lane_count)))
        for row, flip in enumerate(words.values()):
            is_odd = np.bitwise_count(np.arange(state.size) & flip.z) & 1
            signs[row, : state.size] = np.where(is_odd, -flip.lane_signs, flip.lane_signs)
        sign_buffer = assembler.allocate_constant(signs.reshape(-1, lane_count))
        matrix = Operand(sign_buffer, 0, create_axis(row_count, signs.shape[1]), create_axis(state.size, 1))
        columns = np.array(list(words))
        scalar_indices = np.arange(len(words)) * lane_count
        entries = assembler.allocate_scratch(state.size)
        sums = assembler.allocate_scratch(row_count)

        code = assembler.forward.loop
        assembler.emit_zero(code, entries)
        code.append((op.MULTIPLY_ADD, entries.address, state.address, state.address, state.size))
        assembler.emit_broadcast_contraction(code, as_column(sums), matrix, as_column(entries), accumulates=False)
        assembler.emit_column_transfer(code, op.WRITE_COLUMNS, sums, columns, scalar_indices)
        if gradient:
            code = assembler.backward.loop
            grad_sums = assembler.emit_zero(code, Buffer(sums.address, len(words)))
            assembler.emit_column_transfer(code, op.READ_COLUMNS, grad_sums, columns, scalar_indices, 2.0)
            transposed = matrix._replace(rows=create_axis(len(words), signs.shape[1])).transposed
            assembler.emit_broadcast_contraction(
                code, as_column(entries), transposed, as_column(grad_sums), accumulates=False
            )
            code.append((op.MULTIPLY_ADD, gradient.address, entries.address, state.address, state.size))
        assembler.release_buffer(sums)
        assembler.release_buffer(entries)

    def _emit_expectation(
        self, flip: VectorFlip, column: int, state: Buffer, gradient: Buffer | None, start: int, size: int
    ) -> None:
        """Add the contribution of `size` vectors from `start` to the expectation of `flip` in the output `column`."""
        assembler = self._assembler
        block = Buffer(state.address + start, size)
        flipped_block = Buffer(state.address + (start ^ (flip.x & -size)), size)
        signs = flip.lane_signs * (-1) ** (start & flip.z).bit_count()
        block_flip = VectorFlip(flip.x % size, flip.z % size, flip.lane_mask, signs)
        emit_overlap(assembler, assembler.forward.loop, block, flipped_block, block_flip, column)
        if gradient:
            code = assembler.backward.loop
            factors = assembler.emit_zero(code, assembler.allocate_scratch(2))
            # An expectation is a quadratic form of the state, so its gradient has the factor 2.
            _emit_signed_transfer(assembler, code, op.READ_COLUMNS, factors, column, 2 * signs)
            target = gradient.address + start
            fields = size, *block_flip.masks, self._ones.address, factors.address
            code.append((op.APPLY_FLIP, target, target, flipped_block.address, *fields))
            assembler.release_buffer(factors)

    def _emit_distribution(self, distribution: OutcomeMap, state: Buffer, gradient: Buffer | None) -> None:
        assembler = self._assembler
        columns = self._next_column + distribution.outcomes
        code = assembler.forward.loop
        scratch = assembler.emit_zero(code, assembler.allocate_scratch(state.size))
        code.append((op.MULTIPLY_ADD, scratch.address, state.address, state.address, state.size))
        assembler.emit_column_transfer(code, op.WRITE_COLUMNS, scratch, columns, distribution.scalar_indices)
        if gradient:
            code = assembler.backward.loop
            assembler.emit_zero(code, scratch)
            assembler.emit_column_transfer(code, op.READ_COLUMNS, scratch, columns, distribution.scalar_indices, 2.0)
            code.append((op.MULTIPLY_ADD, gradient.address, scratch.address, state.address, state.size))
        assembler.release_buffer(scratch)

    def _emit_transfer(self, code: Code, opcode: int, buffer: Buffer, scalar_indices: np.ndarray) -> None:
        """Emit a transfer between column k and the scalar `scalar_indices[k]` of `buffer`, for every k."""
        self._assembler.emit_column_transfer(code, opcode, buffer, np.arange(len(scalar_indices)), scalar_indices)


def emit_overlap(assembler: Assembler, code: Code, left: Buffer, right: Buffer, flip: VectorFlip, column: int) -> None:
    """Emit into `code` the addition of ⟨`left`|`flip`|`right`⟩ to `column` of the destination array."""
    sums = assembler.emit_zero(code, assembler.allocate_scratch(2))
    code.append((op.OVERLAP, sums.address, left.address, right.address, left.size, *flip.masks))
    _emit_signed_transfer(assembler, code, op.WRITE_COLUMNS, sums, column, flip.lane_signs)
    assembler.release_buffer(sums)


def _emit_signed_transfer(
    assembler: Assembler, code: Code, opcode: int, pair: Buffer, column: int, lane_signs: np.ndarray
) -> None:
    """Emit a transfer between `column` and two vectors, with `lane_signs` for the first and their negation after."""
    scalar_indices = np.add.outer([0, assembler.lane_count], np.arange(len(lane_signs)) * assembler.tile_samples)
    assembler.emit_column_transfer(code, opcode, pair, column, scalar_indices, np.array([lane_signs, -lane_signs]))
