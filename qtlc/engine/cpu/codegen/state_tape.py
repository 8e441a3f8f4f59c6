"""Generates the tapes of a state-vector plan of dense gate matrices.

The backward pass uses the adjoint method: it recovers each state by undoing a gate, so memory does not grow with depth.
"""

from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import SampleFactor, SharedFactor
from qtlc.engine.cpu.codegen.assembler import Assembler, Buffer
from qtlc.engine.cpu.codegen.state_gates import GateEmitter
from qtlc.engine.cpu.codegen.state_io import OutcomeMap, OutputPermutation, StateIO, StateMeasurement
from qtlc.engine.cpu.codegen.state_layout import LayoutStep, StateLayout, insert_qubit_swaps
from qtlc.engine.cpu.kernels.simd import count_lanes
from qtlc.engine.planning.graph import SAMPLE, TRAINED
from qtlc.engine.planning.state_plan import MAX_FACTOR_WIDTH, StatePlan, find_checkpoint_steps
from qtlc.ir.circuit import Amplitudes
from qtlc.ir.observables import Observable, PauliWord

_MAX_SAVED_STATES_BYTES = 2 << 20
_MAX_TILE_STATE_BYTES = 512 << 10  # the states of a tile of this size no longer fit in the L2 cache
_MIN_LANE_OCCUPANCY = 0.7


class StateMode(NamedTuple):
    """The choices for a state-vector program that depend on the batch size.

    Attributes:
        has_lane_qubits: Whether the lanes hold several qubits of one sample, instead of one sample each.
        saves_all_states: Whether every intermediate state is saved, so that the backward pass undoes no gate.
    """

    has_lane_qubits: bool
    saves_all_states: bool


def select_state_mode(plan: StatePlan, vector_dtype: np.dtype, batch_size: int) -> StateMode:
    """Return the fastest mode in which to run `plan` on `batch_size` samples."""
    lane_count = count_lanes(vector_dtype)
    tile_state_bytes = plan.state_size * vector_dtype.itemsize
    prefers_lane_qubits = batch_size < _MIN_LANE_OCCUPANCY * lane_count or tile_state_bytes >= _MAX_TILE_STATE_BYTES
    max_width = MAX_FACTOR_WIDTH
    if plan.io_indices:
        max_width = max((len(factor.wires) for copy in plan.copies for factor in copy), default=MAX_FACTOR_WIDTH)
    has_lane_qubits = prefers_lane_qubits and 1 << len(plan.qubits) >= lane_count << max_width
    padded_batch_size = batch_size if has_lane_qubits else max(batch_size, lane_count)
    saved_bytes = padded_batch_size * sum(map(len, plan.copies)) * tile_state_bytes // lane_count
    return StateMode(has_lane_qubits, saved_bytes <= _MAX_SAVED_STATES_BYTES)


class StateTapeGenerator:
    """Emits `plan` into `assembler`, in `mode` and with a backward tape for `gradient_flags`."""

    def __init__(self, assembler: Assembler, plan: StatePlan, gradient_flags: int, mode: StateMode) -> None:
        self._assembler = assembler
        self._plan = plan
        self._gradient_flags = gradient_flags
        self._saves_all_states = mode.saves_all_states
        lane_qubit_count = assembler.lane_count.bit_length() - 1 if mode.has_lane_qubits else 0
        assembler.tile_samples = assembler.lane_count >> lane_qubit_count
        qubits = plan.qubits[::-1] or (0,)
        layout = StateLayout(qubits[lane_qubit_count:], qubits[:lane_qubit_count], plan.is_real, assembler.lane_count)
        self._initial_layout = layout
        self._state_size = layout.size
        self._gates = GateEmitter(assembler, plan, bool(gradient_flags & TRAINED))
        self._io = StateIO(assembler, bool(gradient_flags))
        if plan.io_indices:
            self._input_indices = layout.get_scalar_indices(plan.qubits, includes_imaginary=False)[plan.io_indices[0]]
        else:
            amplitudes = plan.amplitudes or Amplitudes(())
            indices = layout.get_scalar_indices(amplitudes.qubits, amplitudes.is_complex)
            self._input_indices = indices[: plan.num_direct_inputs]

    def emit_tapes(self) -> None:
        """Emit the forward pass and the backward pass of each copy of the circuit."""
        plan = self._plan
        for factors in plan.copies:
            steps, layout = insert_qubit_swaps(factors, self._initial_layout)
            first_differentiated = next((i for i, step in enumerate(steps) if self._needs_gradient(step)), len(steps))
            states = self._emit_forward(steps, self._select_saved_states(steps, first_differentiated))
            measurements = [_convert_observable(observable, layout) for observable in plan.observables]
            if not plan.observables:
                output_indices = layout.get_scalar_indices(plan.qubits, includes_imaginary=not layout.is_real)
                if plan.io_indices:
                    output_indices = output_indices[plan.io_indices[1]]
                measurements.append(OutputPermutation.from_indices(output_indices))
            gradient = self._io.emit_measurements(states[-1], measurements)
            if gradient:
                self._emit_backward(steps, first_differentiated, states, gradient)
            self._assembler.release_buffer(states[-1])

    def _select_saved_states(self, steps: list[LayoutStep], first_differentiated: int) -> set[int]:
        """Return the indices of the states to save. State k precedes step k."""
        if not self._gradient_flags:
            return set()
        if self._saves_all_states:
            return set(range(first_differentiated, len(steps) + 1))
        checkpoints = find_checkpoint_steps([step.action for step in steps])
        return {index for index in checkpoints if index >= first_differentiated} | {len(steps)}

    def _emit_forward(self, steps: list[LayoutStep], saved_indices: set[int]) -> list[Buffer]:
        """Return the buffer of the state before each step, followed by that of the final state."""
        assembler = self._assembler

        def allocate_state(index: int) -> Buffer:
            allocate = assembler.allocate_saved if index in saved_indices else assembler.allocate_scratch
            return allocate(self._state_size)

        states = [allocate_state(0)]
        self._io.emit_preparation(states[0], self._input_indices)
        for index, step in enumerate(steps, 1):
            states.append(self._gates.emit_step(assembler.forward.loop, step, states[-1], allocate_state(index)))
        return states

    def _emit_backward(
        self, steps: list[LayoutStep], first_differentiated: int, states: list[Buffer], gradient: Buffer
    ) -> None:
        """Propagate `gradient`, that of the final state, back to the first step that needs it, and release it."""
        assembler = self._assembler
        code = assembler.backward.loop
        needs_input_gradient = bool(self._plan.amplitudes and self._gradient_flags & SAMPLE)
        state = states[-1]
        for index in reversed(range(0 if needs_input_gradient else first_differentiated, len(steps))):
            step = steps[index]
            needs_gradient = self._needs_gradient(step)
            if needs_gradient and isinstance(step.action, SampleFactor):
                self._gates.emit_angle_gradient(step.action, step.layout, state, gradient)
            if states[index].is_saved:
                assembler.release_buffer(state)
                state = states[index]
            elif index >= first_differentiated:
                state = self._gates.emit_inverse(code, step, state, assembler.allocate_scratch(self._state_size))
            if needs_gradient and isinstance(step.action, SharedFactor):
                self._gates.emit_matrix_gradient(step.action, step.layout, state, gradient)
            if index > first_differentiated or needs_input_gradient:
                result = assembler.allocate_scratch(self._state_size)
                gradient = self._gates.emit_step(code, step, gradient, result, is_transposed=True)
        if needs_input_gradient:
            self._io.emit_preparation_gradient(gradient, self._input_indices)
        assembler.release_buffer(state)
        assembler.release_buffer(gradient)

    def _needs_gradient(self, step: LayoutStep) -> bool:
        """Return whether the gradient of the step's angle or matrix is required."""
        action = step.action
        needs_weight_gradient = bool(self._gradient_flags & TRAINED)
        if isinstance(action, SampleFactor):
            if self._gradient_flags & SAMPLE:
                return True
            return needs_weight_gradient and self._plan.is_trained(action.input_angle)
        return isinstance(action, SharedFactor) and needs_weight_gradient and self._plan.is_trained(action.matrix)


def _convert_observable(observable: Observable, layout: StateLayout) -> StateMeasurement:
    if isinstance(observable, PauliWord):
        return layout.convert_word(observable.qubits, observable.letters)
    unmeasured = tuple(qubit for qubit in layout.address_qubits + layout.lane_qubits if qubit not in observable.qubits)
    indices = layout.get_scalar_indices(observable.qubits + unmeasured, includes_imaginary=not layout.is_real)
    return OutcomeMap(observable.size, np.arange(observable.size)[:, None], indices.reshape(observable.size, -1))
