"""The state plan: dense factors applied to a state vector, restricted to the light cone of the measured qubits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import atan2
from typing import ClassVar

import numpy as np

from qtlc.analysis.bases import ROUNDING_TOLERANCE, Basis, compute_min_gain, evaluate_at_generic_points
from qtlc.analysis.factors import (
    Factor,
    InputAngle,
    Matrix,
    OperationSequence,
    PauliRotation,
    SampleFactor,
    SharedFactor,
    select_light_cone,
)
from qtlc.analysis.fusion import merge_factor_pair
from qtlc.engine.planning.costs import INPUT_ENTRY_COST, PASS_COST, STEP_COST, Cost
from qtlc.ir.circuit import Amplitudes, Circuit
from qtlc.ir.observables import Observable

MAX_FACTOR_WIDTH = 3
_MIN_MERGING_QUBITS = 8  # below this, building a wider matrix costs more than a pass over the state
_MAX_MERGING_QUBITS = 30  # wider states exceed the limits anyway
_MIN_GAIN = 0.1
_ADJOINT_OVERHEAD = 4 / 3  # the backward pass also undoes each gate


@dataclass(frozen=True, eq=False)
class StatePlan:
    """A state-vector plan made of small dense matrices and per-sample rotations.

    Attributes:
        qubits: The simulated qubits, most significant first.
        amplitudes: The amplitude encoding, or None if the state starts as |0⟩.
        num_direct_inputs: The number of real entries of an input row that are amplitudes.
        copies: The factors of each copy of the circuit.
        observables: What is measured. If empty, the outputs are the state itself.
        is_real: Whether all amplitudes stay real, so that no imaginary parts are stored.
        is_trained: Whether a source depends on a trainable weight.
    """

    qubits: tuple[int, ...]
    amplitudes: Amplitudes | None
    num_direct_inputs: int
    copies: tuple[list[Factor], ...]
    observables: tuple[Observable, ...]
    is_real: bool
    is_trained: Callable[[Matrix | InputAngle], bool]

    basis: ClassVar[Basis] = Basis.AMPLITUDE

    @property
    def io_indices(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The state indices of the inputs and of the outputs, if both are subsets of the state."""
        return None

    @property
    def num_outputs(self) -> int:
        """The length of an output row."""
        return len(self.copies) * sum(observable.size for observable in self.observables) or self.state_size

    @property
    def state_size(self) -> int:
        """The number of real entries in the state."""
        return (1 if self.is_real else 2) << len(self.qubits)

    @cached_property
    def reads_inputs(self) -> bool:
        """Whether the plan reads any per-sample angle."""
        return any(isinstance(factor, SampleFactor) for copy in self.copies for factor in copy)

    @cached_property
    def cost(self) -> Cost:
        """The estimated cost of one sample."""
        multiply_adds = [
            _count_multiply_adds(factor, self.is_real, self.basis) for copy in self.copies for factor in copy
        ]
        readout_count = len(self.copies) * len(self.observables)
        size = float(min(self.state_size, 2**1000))
        units = _ADJOINT_OVERHEAD * (
            size * (sum(multiply_adds) + PASS_COST * len(multiply_adds)) + STEP_COST * len(multiply_adds)
        )
        units += readout_count * (PASS_COST * size + STEP_COST) + INPUT_ENTRY_COST * self.num_direct_inputs
        checkpoint_count = sum(len(find_checkpoint_steps(copy)) for copy in self.copies)
        return Cost(
            size * (sum(multiply_adds) + readout_count), units, 8 * size * (len(self.copies) + checkpoint_count + 4)
        )

    def split(self) -> tuple[StatePlan, StatePlan] | None:
        """Split off the factors that no trainable factor precedes.

        Returns:
            A prefix that outputs the state and a suffix that starts from it; None for several copies or an empty
            prefix.
        """
        if len(self.copies) > 1:
            return None
        prefix_factors = []
        suffix_factors = []
        trained_qubits: set[int] = set()
        for factor in self.copies[0]:
            if trained_qubits.isdisjoint(factor.wires) and not self.is_trained(factor[-1]):
                prefix_factors.append(factor)
            else:
                suffix_factors.append(factor)
                trained_qubits.update(factor.wires)
        if not prefix_factors:
            return None
        initial_state = Amplitudes(self.qubits, is_complex=not self.is_real)
        suffix = replace(self, amplitudes=initial_state, num_direct_inputs=self.state_size, copies=(suffix_factors,))
        return replace(self, copies=(prefix_factors,), observables=()), suffix


def plan_state(
    circuit: Circuit, copies: Sequence[list[Factor]], is_trained: Callable[[Matrix | InputAngle], bool]
) -> StatePlan:
    """Build the state plan of `circuit` from the factors of its `copies`."""
    amplitudes = circuit.amplitudes
    observables = circuit.observables
    measured_qubits = {qubit for observable in observables for qubit in observable.qubits}
    cones = tuple(
        [_restore_real_phase(factor) for factor in select_light_cone(copy, measured_qubits)] for copy in copies
    )
    active_qubits = measured_qubits.union(
        amplitudes.qubits if amplitudes else (), *(factor.wires for cone in cones for factor in cone)
    )
    is_real = not (amplitudes and amplitudes.is_complex) and all(
        _is_real_factor(factor) for cone in cones for factor in cone
    )
    if circuit.outputs_state:
        observables = ()
        is_real = False
    if _MIN_MERGING_QUBITS <= len(active_qubits) <= _MAX_MERGING_QUBITS:
        cones = tuple(_merge_neighbouring_factors(cone, is_real, is_trained) for cone in cones)
    num_direct_inputs = circuit.amplitude_value_count
    return StatePlan(
        tuple(sorted(active_qubits)), amplitudes, num_direct_inputs, cones, observables, is_real, is_trained
    )


def find_checkpoint_steps(actions: Sequence[object]) -> set[int]:
    """Return the indices of the `actions` before which the forward pass must save the state.

    The backward pass recovers earlier states by inverting each action. A checkpoint is needed where inverting the noise
    since the next checkpoint would amplify rounding errors by more than 1 / `_MIN_GAIN`.
    """
    indices = set()
    gain = 1.0
    for index, action in reversed(list(enumerate(actions))):
        gain *= compute_min_gain(action.matrix.sequence) if isinstance(action, SharedFactor) else 1
        if gain < _MIN_GAIN:
            indices.add(index)
            gain = 1.0
    return indices


def _merge_neighbouring_factors(
    factors: list[Factor], is_real: bool, is_trained: Callable[[Matrix | InputAngle], bool]
) -> list[Factor]:
    """Merge neighbours, such as a gate and a controlled gate, whose product is no denser than one of them."""
    merged: list[Factor] = []
    last_index_by_wire: dict[int, int] = {}
    for factor in factors:
        index = max(last_index_by_wire.get(wire, -1) for wire in factor.wires)
        previous = merged[index] if index >= 0 else None
        if (
            isinstance(previous, SharedFactor)
            and isinstance(factor, SharedFactor)
            and len({*previous.wires, *factor.wires}) <= MAX_FACTOR_WIDTH
            and len({is_trained(operand.matrix) for operand in (previous, factor) if operand.matrix.variables}) < 2
            and _count_multiply_adds(product := merge_factor_pair(previous, factor), is_real)
            <= max(_count_multiply_adds(previous, is_real), _count_multiply_adds(factor, is_real))
        ):
            merged[index] = product
        else:
            index = len(merged)
            merged.append(factor)
        last_index_by_wire.update(dict.fromkeys(factor.wires, index))
    return merged


def _count_multiply_adds(factor: Factor, is_real: bool, basis: Basis = Basis.AMPLITUDE) -> float:
    """Return the multiply-adds that `factor` needs for each entry of the state."""
    if isinstance(factor, SampleFactor):
        return 2
    blocks = find_dense_blocks(factor.matrix.sequence, is_real, basis)
    return sum(len(rows) * len(columns) for rows, columns in blocks) / sum(len(rows) for rows, _ in blocks)


@lru_cache(maxsize=4096)
def find_dense_blocks(
    sequence: OperationSequence, is_real: bool, basis: Basis
) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Return the rows and columns of the blocks that cover all nonzero entries of the matrix of `sequence`.

    A controlled gate has one block for each value of its control, and a permutation has one for each row.
    """
    pattern = abs(evaluate_at_generic_points(sequence, basis)).max(axis=0) > 0
    pattern |= np.diag(~pattern.any(axis=0) | ~pattern.any(axis=1))  # entries that noise erases are still written
    linked = np.linalg.matrix_power(pattern @ pattern.T, len(pattern))
    stride = 2 if is_real and basis is Basis.AMPLITUDE else 1
    groups = dict.fromkeys(tuple(np.flatnonzero(row).tolist()) for row in linked[::stride])
    return [(rows, tuple(np.flatnonzero(pattern[list(rows)].any(axis=0)).tolist())) for rows in groups]


def _restore_real_phase(factor: Factor) -> Factor:
    if isinstance(factor, SampleFactor):
        return factor
    return factor._replace(matrix=factor.matrix._replace(sequence=_make_real_if_possible(factor.matrix.sequence)))


@lru_cache(maxsize=4096)
def _make_real_if_possible(sequence: OperationSequence) -> OperationSequence:
    """Append the global phase that makes the matrix of `sequence` real, if there is one."""
    real, imaginary = evaluate_at_generic_points(sequence, Basis.AMPLITUDE)[0, :, 0].reshape(-1, 2).T
    largest = np.hypot(real, imaginary).argmax()
    rephased = (*sequence, PauliRotation("I" * len(sequence[0].word), 2 * atan2(imaginary[largest], real[largest])))
    return rephased if not _is_real_sequence(sequence) and _is_real_sequence(rephased) else sequence


def _is_real_sequence(sequence: OperationSequence) -> bool:
    return bool(abs(evaluate_at_generic_points(sequence, Basis.AMPLITUDE)[:, 1::2, ::2]).max() < ROUNDING_TOLERANCE)


def _is_real_factor(factor: Factor) -> bool:
    return (
        factor.word.count("Y") % 2 == 1
        if isinstance(factor, SampleFactor)
        else _is_real_sequence(factor.matrix.sequence)
    )
