"""Emits the instructions that apply one step of a state-vector plan, undo it, or differentiate it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import InputAngle, Matrix, SampleFactor, SharedFactor, invert_noise
from qtlc.engine.cpu import instructions as op
from qtlc.engine.cpu.codegen.assembler import Assembler, Buffer, Code, Operand, enumerate_offsets
from qtlc.engine.cpu.codegen.state_io import emit_overlap
from qtlc.engine.cpu.codegen.state_layout import LayoutStep, StateLayout, VectorFlip
from qtlc.engine.cpu.kernels.matrices import MatrixAllocation
from qtlc.engine.planning.state_plan import StatePlan, find_dense_blocks


class _MatrixBuffers(NamedTuple):
    value: Buffer
    gradient: Buffer | None


class GateEmitter:
    """Emits the steps of `plan` into `assembler`. Each step reads one state buffer and writes another.

    Args:
        assembler: The assembler to emit into.
        plan: The plan to which the steps belong.
        requires_weight_gradient: Whether trained gate matrices get a gradient buffer.
    """

    def __init__(self, assembler: Assembler, plan: StatePlan, requires_weight_gradient: bool) -> None:
        self._assembler = assembler
        self._plan = plan
        self._requires_weight_gradient = requires_weight_gradient
        self._matrices: dict[Matrix, _MatrixBuffers] = {}
        self._rotation_factors: dict[tuple[InputAngle, bytes], Buffer] = {}

    def emit_step(
        self, code: Code, step: LayoutStep, state: Buffer, result: Buffer, is_transposed: bool = False
    ) -> Buffer:
        """Write `step`, or its transpose, applied to `state` into `result`. Release `state` and return `result`."""
        assembler = self._assembler
        action, layout = step
        flip_header = op.APPLY_FLIP, result.address, state.address, state.address, state.size
        if isinstance(action, SharedFactor):
            for matrix, out, source in self._iterate_blocks(action, layout, self._get_matrix(action.matrix).value):
                if is_transposed:
                    matrix = matrix.transposed
                    out, source = source, out
                out = out._replace(buffer=result)
                assembler.emit_contraction(code, out, matrix, source._replace(buffer=state), accumulates=False)
        elif isinstance(action, SampleFactor):
            flip = _get_generator(action, layout)
            cosines = self._get_rotation_factors(action.input_angle, flip.lane_signs).address
            sines = cosines + 3 if is_transposed else cosines + 2
            code.append((*flip_header, *flip.masks, cosines, sines))
        else:
            # A scalar stays if its two bits are equal. Otherwise it comes from the index with both bits flipped.
            lane_mask = 1 << layout.lane_qubits.index(action.lane_qubit)
            stride = layout.get_stride(action.address_qubit)
            is_set = np.arange(layout.lane_count) & lane_mask > 0
            selectors = assembler.allocate_constant(np.array([~is_set, is_set, ~is_set])).address
            code.append((*flip_header, stride, stride, lane_mask, selectors, selectors + 1))
        assembler.release_buffer(state)
        return result

    def emit_inverse(self, code: Code, step: LayoutStep, state: Buffer, result: Buffer) -> Buffer:
        """Apply the inverse of `step`, as `emit_step` does. It equals the transpose unless the step has noise."""
        action = step.action
        if isinstance(action, SharedFactor):
            sequence = invert_noise(action.matrix.sequence)
            if sequence != action.matrix.sequence:
                inverse = action.matrix._replace(sequence=sequence)
                self._get_matrix(inverse, is_trainable=False)
                step = step._replace(action=action._replace(matrix=inverse))
        return self.emit_step(code, step, state, result, is_transposed=True)

    def emit_matrix_gradient(
        self, factor: SharedFactor, layout: StateLayout, input_state: Buffer, grad_output_state: Buffer
    ) -> None:
        """Add to the gradient of the factor's matrix, from the state before it and the state's gradient after it."""
        assembler = self._assembler
        gradient = self._get_matrix(factor.matrix).gradient
        assert gradient is not None
        for matrix, out, source in self._iterate_blocks(factor, layout, gradient):
            left = out._replace(buffer=grad_output_state)
            right = source._replace(buffer=input_state).transposed
            assembler.emit_contraction(assembler.backward.loop, matrix, left, right, accumulates=True)

    def emit_angle_gradient(
        self, factor: SampleFactor, layout: StateLayout, output_state: Buffer, grad_output_state: Buffer
    ) -> None:
        """Add to the gradient of the factor's input, from the state after the factor and the gradient of that state.

        The derivative of the state with respect to the angle is -i word / 2 times the state.
        """
        assembler = self._assembler
        column, scale = factor.input_angle
        flip = _get_generator(factor, layout)
        flip = flip._replace(lane_signs=flip.lane_signs * scale / 2)
        column += self._plan.num_direct_inputs
        emit_overlap(assembler, assembler.backward.loop, grad_output_state, output_state, flip, column)

    def _get_rotation_factors(self, angle: InputAngle, lane_signs: np.ndarray) -> Buffer:
        """Return a buffer with cos, cos, sin, -sin, sin of half of `angle`, and emit its computation on first use.

        The sines are multiplied by `lane_signs`. Vectors 2 and 3 apply the rotation, and vectors 3 and 4 undo it.
        """
        assembler = self._assembler
        key = angle, lane_signs.tobytes()
        if key not in self._rotation_factors:
            self._rotation_factors[key] = result = assembler.allocate_saved(5)
            column = self._plan.num_direct_inputs + angle.column
            sincos = assembler.emit_sincos(assembler.allocate_scratch(3), column, angle.scale / 2)
            one = np.ones_like(lane_signs)
            zero = np.zeros_like(lane_signs)
            rows = [(one, zero), (one, zero), (zero, lane_signs), (zero, -lane_signs), (zero, lane_signs)]
            selection = assembler.allocate_constant(np.concatenate(rows))
            assembler.emit_contraction(
                assembler.forward.loop,
                out=Operand(result, 0, (tuple(range(5)),), ()),
                left=Operand(selection, 0, (tuple(range(0, 10, 2)),), ((0, 1),)),
                right=Operand(sincos, 1, ((0, 1),), ()),
                accumulates=False,
            )
            assembler.release_buffer(sincos)
        return self._rotation_factors[key]

    def _iterate_blocks(
        self, factor: SharedFactor, layout: StateLayout, matrix_buffer: Buffer
    ) -> Iterator[tuple[Operand, Operand, Operand]]:
        """Yield each dense block of the factor's matrix, the view of a state that it writes, and the one it reads.

        The caller replaces the buffer of both state views.
        """
        basis = self._plan.basis
        sequence = factor.matrix.sequence
        dimension = basis.get_dimension(len(sequence[0].word))
        spectators = layout.get_spectator_axes(factor.wires)
        for rows, columns in find_dense_blocks(sequence, layout.is_real, basis):
            yield (
                Operand(matrix_buffer, 0, (tuple(dimension * row for row in rows),), (columns,)),
                Operand(matrix_buffer, 0, (layout.get_gate_offsets(factor.wires, rows, dimension),), spectators),
                Operand(matrix_buffer, 0, (layout.get_gate_offsets(factor.wires, columns, dimension),), spectators),
            )

    def _get_matrix(self, matrix: Matrix, is_trainable: bool = True) -> _MatrixBuffers:
        """Return the buffers of `matrix`, and allocate them on first use."""
        if matrix not in self._matrices:
            assembler = self._assembler
            plan = self._plan
            dimension = plan.basis.get_dimension(len(matrix.sequence[0].word))
            value = assembler.allocate_shared(dimension**2)
            gradient = None
            if is_trainable and self._requires_weight_gradient and plan.is_trained(matrix):
                gradient = assembler.allocate_shared_gradient(dimension**2)
            block_entries = [
                enumerate_offsets([tuple(dimension * row for row in rows), columns])
                for rows, columns in find_dense_blocks(matrix.sequence, plan.is_real, plan.basis)
            ]
            gradient_address = gradient.address if gradient else None
            assembler.matrices[matrix] = MatrixAllocation(
                value.address, gradient_address, np.concatenate(block_entries)
            )
            self._matrices[matrix] = _MatrixBuffers(value, gradient)
        return self._matrices[matrix]


def _get_generator(factor: SampleFactor, layout: StateLayout) -> VectorFlip:
    """Return -i times the Pauli word about which `factor` rotates."""
    flip = layout.convert_word(factor.wires, factor.word, power_of_i=-1)
    assert flip is not None, "a real plan has only real rotations"
    return flip
