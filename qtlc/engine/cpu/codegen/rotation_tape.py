"""Generates the tapes of a rotation plan.

The forward pass rotates the state in place. The backward pass copies the final state, and undoes each rotation on that
copy and on its gradient.
"""

from collections import Counter
from itertools import dropwhile, groupby, zip_longest
from math import cos, sin

import numpy as np

from qtlc.analysis.bases import SignedFlip
from qtlc.analysis.clifford_frame import FrameRotation
from qtlc.analysis.variables import AngleSlot
from qtlc.engine.cpu import instructions as op
from qtlc.engine.cpu.codegen.assembler import Assembler, Buffer, Code, enumerate_offsets
from qtlc.engine.cpu.codegen.cache_blocking import RotationSweep, iterate_sweeps
from qtlc.engine.cpu.codegen.state_io import OutcomeMap, OutputPermutation, StateIO, StateMeasurement
from qtlc.engine.cpu.codegen.state_layout import VectorFlip
from qtlc.engine.cpu.codegen.table_product import TableMultiplier, as_column
from qtlc.engine.cpu.kernels.rotation import GRADIENT_OFFSET, LoopVariant
from qtlc.engine.cpu.kernels.simd import count_lanes
from qtlc.engine.planning.graph import SAMPLE, TRAINED
from qtlc.engine.planning.rotation_plan import CopyPlan, Outcomes, RotationPlan, RotationStep, WordReadout
from qtlc.engine.planning.state_output import StateReadout

_MAX_TILE_BYTES = 1 << 20  # larger states overflow the cache, and run faster with fewer samples in a tile
_MIN_ADDRESS_BITS = 3  # with fewer, most orbits are within one vector and are computed several times


def select_lane_bit_count(plan: RotationPlan, vector_dtype: np.dtype, batch_size: int) -> int:
    """Return the number of bits of the state index to put in the lane index. Its other bits select the sample."""
    if any(copy.table for copy in plan.copies):
        return 0
    state_bits = max(copy.bits for copy in plan.copies)
    lane_bits = count_lanes(vector_dtype).bit_length() - 1
    unused_bits = lane_bits - (batch_size - 1).bit_length()
    overflow_bits = ((vector_dtype.itemsize << state_bits) // _MAX_TILE_BYTES).bit_length() - 1
    return max(0, min(max(unused_bits, overflow_bits), lane_bits, state_bits - _MIN_ADDRESS_BITS))


def _get_encoding_key(copy: CopyPlan) -> object:
    """Return a key that is equal for copies whose tables read the same state, and unique for a copy with no table."""
    return (copy.steps, copy.bits, copy.table.columns) if copy.table else object()


class _BitLayout:
    """Maps the bits of a state index to those of a scalar index. The bits flipped least often go to the lane index.

    Attributes:
        size: The number of vectors in the state.
    """

    def __init__(self, copy: CopyPlan, lane_bit_count: int, tile_samples: int) -> None:
        bits = range(max(copy.bits, lane_bit_count + 1))
        flip_counts = Counter(bit for step in copy.steps for bit in bits if step.flip.x >> bit & 1)
        lane_bits = sorted(bits, key=lambda bit: (flip_counts[bit], -bit))[:lane_bit_count]
        self._address_bits = [bit for bit in bits if bit not in lane_bits]
        self._lane_count = tile_samples << lane_bit_count
        self._tile_samples = tile_samples
        self._strides = {bit: tile_samples << index for index, bit in enumerate(lane_bits + self._address_bits)}
        self.size = 1 << len(self._address_bits)

    def get_scalar_indices(self, bit_count: int) -> np.ndarray:
        """Return the scalar indices of the first 2^`bit_count` values of the state."""
        return enumerate_offsets([(0, self._strides[bit]) for bit in reversed(range(bit_count))])

    def convert_step(self, step: RotationStep) -> RotationStep:
        """Return `step` with its masks and its `bits` in terms of scalar indices."""
        address_bit_count = sum(bit < step.bits for bit in self._address_bits)
        return step.replace_flip(self._convert_flip(step.flip), address_bit_count + self._lane_count.bit_length() - 1)

    def convert_readout(self, readout: WordReadout, bit_count: int) -> StateMeasurement:
        """Return `readout` of a state of 2^`bit_count` values in terms of scalar indices."""
        if readout is None:
            return None
        if isinstance(readout, StateReadout):
            columns, indices, signs = readout.locate_outputs(bit_count)
            return OutputPermutation(columns, self.get_scalar_indices(bit_count)[indices], signs)
        if isinstance(readout, Outcomes):
            outcomes = readout.compute_outcome_indices(bit_count)
            return OutcomeMap(readout.size, outcomes, self.get_scalar_indices(bit_count))
        return VectorFlip.from_signed_flip(self._convert_flip(readout), self._lane_count, self._tile_samples)

    def _convert_flip(self, flip: SignedFlip) -> SignedFlip:
        return SignedFlip(self._convert_mask(flip.x), self._convert_mask(flip.z), flip.sign)

    def _convert_mask(self, mask: int) -> int:
        return sum(stride for bit, stride in self._strides.items() if mask >> bit & 1)


class RotationTapeGenerator:
    """Emits `plan` into `assembler`, with a backward tape for `gradient_flags`.

    `lane_bit_count` is the number of bits of the state index that are in the lane index.
    """

    def __init__(self, assembler: Assembler, plan: RotationPlan, gradient_flags: int, lane_bit_count: int) -> None:
        self._assembler = assembler
        self._plan = plan
        self._gradient_flags = gradient_flags
        self._lane_bit_count = lane_bit_count
        assembler.tile_samples = assembler.lane_count >> lane_bit_count
        self._io = StateIO(assembler, bool(gradient_flags))
        self._sincos_buffers: dict[tuple[float, AngleSlot | None], Buffer] = {}
        self._angle_gradients: dict[tuple[float, AngleSlot], Buffer] = {}
        self._sign_buffers: dict[tuple[int, int], Buffer] = {}

    def emit_tapes(self) -> None:
        """Emit the forward pass and the backward pass of each copy of the circuit."""
        for _, group in groupby(self._plan.copies, _get_encoding_key):
            copies = list(group)
            self._emit_copies(copies, _BitLayout(copies[0], self._lane_bit_count, self._assembler.tile_samples))
        for (scale, variable), gradient in self._angle_gradients.items():
            self._emit_variable_gradient(scale, variable, gradient)

    def _emit_copies(self, copies: list[CopyPlan], layout: _BitLayout) -> None:
        """Emit one copy, or several that apply their own tables to the same rotated state."""
        assembler = self._assembler
        copy = copies[0]
        input_count = self._plan.num_direct_inputs
        rotated_state = self._allocate_state(copy.table.columns if copy.table else layout.size)
        input_indices = layout.get_scalar_indices((input_count - 1).bit_length())[:input_count]
        self._io.emit_preparation(rotated_state, input_indices)
        sweeps = list(iterate_sweeps([layout.convert_step(step) for step in copy.steps], assembler.vector_dtype))
        for sweep in sweeps:
            self._emit_sweep(assembler.forward.loop, sweep, rotated_state)
        needs_input_gradient = bool(input_count and self._gradient_flags & SAMPLE)
        if not needs_input_gradient:
            sweeps = list(dropwhile(lambda sweep: not any(map(self._needs_gradient, sweep.steps)), sweeps))
        if copy.table:
            gradient = self._emit_tables(copies, layout, rotated_state, bool(sweeps) or needs_input_gradient)
        else:
            gradient = self._emit_readouts(copy, layout, rotated_state)
        if gradient:
            self._emit_backward(sweeps, rotated_state, gradient)
            if needs_input_gradient:
                self._io.emit_preparation_gradient(gradient, input_indices)
            assembler.release_buffer(gradient)
        assembler.release_buffer(rotated_state)

    def _emit_tables(
        self, copies: list[CopyPlan], layout: _BitLayout, state: Buffer, needs_state_gradient: bool
    ) -> Buffer | None:
        """Emit the table and the readouts of each of `copies`, and return the gradient of `state` if there is one."""
        assembler = self._assembler
        gradient: Buffer | None = None
        for copy in copies:
            assert copy.table is not None
            final_state = self._allocate_state(layout.size)
            table = TableMultiplier(assembler, copy.table, bool(self._gradient_flags & TRAINED))
            table.emit_product(as_column(final_state), as_column(state))
            if final_gradient := self._emit_readouts(copy, layout, final_state):
                table.emit_table_gradient(as_column(final_gradient), as_column(state))
                if needs_state_gradient:
                    accumulates = gradient is not None
                    gradient = gradient or assembler.allocate_scratch(state.size)
                    table.emit_vector_gradient(as_column(final_gradient), as_column(gradient), accumulates)
                assembler.release_buffer(final_gradient)
            assembler.release_buffer(final_state)
        return gradient

    def _emit_readouts(self, copy: CopyPlan, layout: _BitLayout, state: Buffer) -> Buffer | None:
        """Emit the readouts of `copy` on its final `state`, and return the gradient of `state` if there is one."""
        measurements = [layout.convert_readout(readout, copy.bits) for readout in copy.readouts]
        if not copy.readouts:
            measurements.append(OutputPermutation.from_indices(layout.get_scalar_indices(copy.bits)))
        return self._io.emit_measurements(state, measurements)

    def _allocate_state(self, size: int) -> Buffer:
        assembler = self._assembler
        return assembler.allocate_saved(size) if self._gradient_flags else assembler.allocate_scratch(size)

    def _emit_backward(self, sweeps: list[RotationSweep], state: Buffer, gradient: Buffer) -> None:
        """Undo `sweeps` on `gradient` and on a copy of `state`, which stays valid for another backward pass."""
        if not sweeps:
            return
        assembler = self._assembler
        code = assembler.backward.loop
        state_copy = assembler.allocate_scratch(state.size)
        factors = assembler.allocate_constant(np.array([[1], [0]])).address  # OUT = 1 A + 0 B
        operands = state_copy.address, state.address, state.address
        code.append((op.APPLY_FLIP, *operands, state.size, 0, 0, 0, factors, factors + 1))
        for sweep in reversed(sweeps):
            self._emit_sweep(code, sweep, state_copy, gradient)
        assembler.release_buffer(state_copy)

    def _emit_sweep(self, code: Code, sweep: RotationSweep, state: Buffer, gradient: Buffer | None = None) -> None:
        """Apply `sweep` to `state`; or, with `gradient`, undo it on both."""
        assembler = self._assembler
        steps, blocks = sweep
        pairs = list(zip_longest(steps[::2], steps[1::2]))
        if blocks is None:
            self._emit_rotation_pair(code, *pairs[0], state, gradient)
            return
        buffers = [state]
        if gradient:
            buffers.append(gradient)
            pairs.reverse()
        body_start = len(code)
        block_buffers = [assembler.allocate_scratch(len(blocks.offsets)) for _ in buffers]
        for buffer, block in zip(buffers, block_buffers, strict=True):
            assembler.emit_block_copy(code, buffer, block, blocks.origins, blocks.offsets, writes_back=False)
        for first, second in pairs:
            self._emit_rotation_pair(code, first, second, *block_buffers)
        for buffer, block in zip(buffers, block_buffers, strict=True):
            assembler.emit_block_copy(code, buffer, block, blocks.origins, blocks.offsets, writes_back=True)
            assembler.release_buffer(block)
        code.append((op.NEXT_BLOCK, 0, 0, 0, len(blocks.offsets), len(blocks.origins), len(code) - body_start))

    def _emit_rotation_pair(
        self,
        code: Code,
        first: RotationStep,
        second: RotationStep | None,
        state: Buffer,
        gradient: Buffer | None = None,
    ) -> None:
        """Emit one ROTATE instruction. If `second` is None, a rotation by zero takes its slot."""
        lane_count = self._assembler.lane_count
        second = second or RotationStep(FrameRotation(first.flip, 0.0, None), False, first.bits)
        a, b = first.flip, second.flip
        variant = LoopVariant(
            is_backward=gradient is not None, has_equal_masks=a.x == b.x, permutes_lanes=bool((a.x | b.x) % lane_count)
        )
        pivots = _find_pivot_bits(a.x & -lane_count, b.x & -lane_count)
        size = (1 << second.bits) // lane_count
        assert max(a.x, b.x) < size * lane_count <= state.size * lane_count, "the interpreter checks no bounds"
        vectors_per_orbit = 1 << pivots.bit_count()
        multiplicity = (2 if variant.has_equal_masks else 4) // vectors_per_orbit
        operands = state.address, self._get_sincos(first).address, self._get_sincos(second).address
        fields = variant.code, size // vectors_per_orbit, pivots, gradient.address if gradient else 0, multiplicity
        masks = a.x, a.z, self._get_signs(a).address, b.x, b.z, self._get_signs(b).address
        code.append((op.ROTATE, *operands, *fields, *masks))

    def _get_sincos(self, step: RotationStep) -> Buffer:
        """Return the buffer with 1, cos, sin and the gradient sum of the step's half angle; create it on first use."""
        assembler = self._assembler
        _, scale, variable = step.rotation
        if (scale, variable) not in self._sincos_buffers:
            half_scale = scale / 2
            if variable is None:
                buffer = assembler.allocate_constant(np.array([[1], [cos(half_scale)], [sin(half_scale)], [0]]))
            elif variable.per_sample:
                column = self._plan.num_direct_inputs + variable.column
                buffer = assembler.emit_sincos(assembler.allocate_saved(4), column, half_scale)
            else:
                buffer = assembler.allocate_shared(4)
                prologue = assembler.forward.prologue
                assembler.emit_variable_instruction(prologue, op.SHARED_SINCOS, buffer, variable.column, half_scale)
            self._sincos_buffers[scale, variable] = buffer
            if variable and self._needs_gradient(step):
                self._angle_gradients[scale, variable] = Buffer(buffer.address + GRADIENT_OFFSET, 1)
        return self._sincos_buffers[scale, variable]

    def _emit_variable_gradient(self, scale: float, variable: AngleSlot, angle_gradient: Buffer) -> None:
        """Add `angle_gradient` times `scale` / 2 to the gradient of `variable`, and zero it for the next pass."""
        assembler = self._assembler
        if variable.per_sample:
            code = assembler.backward.loop
            column = self._plan.num_direct_inputs + variable.column
            scalar_indices = np.arange(0, assembler.lane_count, assembler.tile_samples)
            assembler.emit_column_transfer(code, op.WRITE_COLUMNS, angle_gradient, column, scalar_indices, scale / 2)
            assembler.emit_zero(code, angle_gradient)
        else:
            code = assembler.backward.epilogue
            assembler.emit_variable_instruction(code, op.SUM_LANES, angle_gradient, variable.column, scale / 2)

    def _get_signs(self, flip: SignedFlip) -> Buffer:
        """Return two vectors with the sign of each lane as a signed zero, for an even and an odd address parity."""
        lane_count = self._assembler.lane_count
        key = flip.z % lane_count, flip.sign
        if key not in self._sign_buffers:
            zeros = 0.0 * VectorFlip.from_signed_flip(flip, lane_count, tile_samples=1).lane_signs
            self._sign_buffers[key] = self._assembler.allocate_constant(np.array([zeros, -zeros]))
        return self._sign_buffers[key]

    def _needs_gradient(self, step: RotationStep) -> bool:
        variable = step.rotation.variable
        if variable is None:
            return False
        if variable.per_sample and self._gradient_flags & SAMPLE:
            return True
        return step.is_trained and bool(self._gradient_flags & TRAINED)


def _find_pivot_bits(mask_a: int, mask_b: int) -> int:
    """Return a set of bits such that exactly one vector of each orbit of the two masks has all of them clear."""
    return _get_highest_bit(mask_a) | _get_highest_bit(min(mask_b, mask_a ^ mask_b))


def _get_highest_bit(mask: int) -> int:
    return 1 << mask.bit_length() >> 1
