"""The rotation plan: a state-vector plan in which Clifford gates cost nothing and all other gates are Pauli
rotations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qtlc.analysis.bases import TIMES_I, SignedFlip
from qtlc.analysis.clifford_frame import (
    CliffordFrame,
    FrameRotation,
    conjugate_by_cliffords,
    find_diagonalizing_rotations,
)
from qtlc.analysis.factors import Factor
from qtlc.analysis.variables import AngleSlot
from qtlc.engine.planning.costs import INPUT_ENTRY_COST, PASS_COST, ROTATION_COST, STEP_COST, TABLE_ENTRY_COST, Cost
from qtlc.engine.planning.graph import TableShape
from qtlc.engine.planning.rotation_order import BinarySpan, commute_to_front, drop_unobservable_rotations, order_by_span
from qtlc.engine.planning.state_output import StateReadout, move_cliffords_to_readout
from qtlc.ir.circuit import Amplitudes, Circuit
from qtlc.ir.observables import PauliWord

_IMAGINARY = TIMES_I.x


class RotationStep(NamedTuple):
    """One rotation of a plan, and whether its angle depends on a trainable weight."""

    rotation: FrameRotation
    is_trained: bool
    bits: int  # only the first 2**bits entries of the state can be nonzero after it

    @property
    def flip(self) -> SignedFlip:
        """The operator -i P, where P is the rotation's Pauli word."""
        return self.rotation.flip

    def replace_flip(self, flip: SignedFlip, bits: int) -> RotationStep:
        """Return the same rotation about `flip`, on a state of `bits` index bits."""
        return RotationStep(self.rotation._replace(flip=flip), self.is_trained, bits)


class Outcomes(NamedTuple):
    """A measured distribution. Each bit of an outcome, most significant first, is 1 where its word is -1."""

    words: tuple[SignedFlip, ...]

    @property
    def size(self) -> int:
        """The number of outcomes."""
        return 1 << len(self.words)

    def compute_outcome_indices(self, bits: int) -> np.ndarray:
        """Return the outcome that each entry of the state contributes to, shape (2**bits,)."""
        indices = np.arange(1 << bits)
        outcomes = np.zeros(1 << bits, np.int64)
        for _, z, sign in self.words:
            outcomes = 2 * outcomes + (np.bitwise_count(indices & z) + (sign < 0) & 1)
        return outcomes


WordReadout = SignedFlip | Outcomes | StateReadout | None
"""None stands for a word whose expectation is always zero."""


class CopyPlan(NamedTuple):
    """The rotations and readouts of one copy of the circuit, on a state of 2**bits real entries."""

    steps: tuple[RotationStep, ...]
    readouts: tuple[WordReadout, ...]  # if empty, the outputs are the entries of the state as stored
    bits: int
    table: TableShape | None = None  # a matrix that multiplies the state after the steps

    @property
    def words(self) -> list[SignedFlip | None]:
        """The readouts that are expectations of Pauli words."""
        return [readout for readout in self.readouts if not isinstance(readout, Outcomes | StateReadout)]

    @property
    def measures_words(self) -> bool:
        """Whether every output is the expectation of a word directly after the steps."""
        return self.table is None and 0 < len(self.words) == len(self.readouts)


@dataclass(frozen=True, eq=False)
class RotationPlan:
    """A state-vector plan made of Pauli rotations.

    Attributes:
        copies: The plan of each copy of the circuit.
        num_direct_inputs: The number of leading state entries that a sample supplies. If 0, the state starts as |0⟩.
        num_outputs: The length of an output row.
    """

    copies: tuple[CopyPlan, ...]
    num_direct_inputs: int
    num_outputs: int

    @cached_property
    def reads_inputs(self) -> bool:
        """Whether the plan reads any per-sample angle."""
        variables = (step.rotation.variable for copy in self.copies for step in copy.steps)
        return any(variable and variable.per_sample for variable in variables)

    @cached_property
    def cost(self) -> Cost:
        """The estimated cost of one sample."""
        rotated_sizes = [2.0**step.bits for copy in self.copies for step in copy.steps]
        measured_sizes = [2.0**copy.bits for copy in self.copies for readout in copy.readouts if readout]
        units = (
            ROTATION_COST * sum(rotated_sizes)
            + PASS_COST * sum(measured_sizes)
            + STEP_COST * (len(rotated_sizes) / 2 + len(measured_sizes) + 1)
        )
        table_entries = sum(copy.table.size for copy in self.copies if copy.table)
        units += TABLE_ENTRY_COST * table_entries + INPUT_ENTRY_COST * self.num_direct_inputs
        sizes = [2.0**copy.bits for copy in self.copies]
        return Cost(
            2 * sum(rotated_sizes) + sum(measured_sizes) + table_entries, units, 8 * (sum(sizes) + 4 * max(sizes))
        )

    def split(self) -> tuple[RotationPlan, RotationPlan] | None:
        """Split the plan before its first trainable rotation.

        Returns:
            A prefix that outputs the state and a suffix that starts from it; None for several copies or an empty
            prefix.
        """
        (copy, *others) = self.copies
        cut = next((index for index, step in enumerate(copy.steps) if step.is_trained), len(copy.steps))
        if others or not cut:
            return None
        bits = copy.steps[cut - 1].bits
        prefix = RotationPlan((CopyPlan(copy.steps[:cut], (), bits),), self.num_direct_inputs, 1 << bits)
        return prefix, replace(self, copies=(copy._replace(steps=copy.steps[cut:]),), num_direct_inputs=1 << bits)


class FramedCopy:
    """The rotations of one copy that can affect an output, with its Clifford gates moved into the observables."""

    def __init__(self, circuit: Circuit, factors: list[Factor], is_trained: Callable[[AngleSlot], bool]) -> None:
        self.width = circuit.num_qubits + 1
        self._observables = circuit.observables
        self._is_trained = is_trained
        self._state_readout: StateReadout | None = None
        if circuit.outputs_state:
            qubits = sorted(circuit.observables[0].qubits)
            self.rotations, self._state_readout = move_cliffords_to_readout(factors, qubits)
        else:
            rotations, self._measured = _move_cliffords_to_end(circuit, factors)
            measured_words = (word for words in self._measured for word in words)
            self.rotations = drop_unobservable_rotations(rotations, measured_words, self.width)

    def is_trained(self, rotation: FrameRotation) -> bool:
        """Return whether the angle of `rotation` depends on a trainable weight."""
        return rotation.variable is not None and self._is_trained(rotation.variable)

    def order_rotations(self, rotations: list[FrameRotation], span: BinarySpan) -> list[RotationStep]:
        """Return the steps for `rotations`, ordered to keep `span` small, and extend it to hold them."""
        return [
            RotationStep(rotation, self.is_trained(rotation), len(span.basis))
            for rotation in order_by_span(rotations, span, self.width)
        ]

    def restrict_steps(self, steps: list[RotationStep], span: BinarySpan) -> tuple[RotationStep, ...]:
        """Return `steps` for a state indexed by coordinates in `span`."""
        return tuple(step.replace_flip(span.restrict_flip(step.flip), step.bits) for step in steps)

    def build_readouts(self, span: BinarySpan) -> tuple[WordReadout, ...]:
        """Return the readout of each observable, for a state indexed by coordinates in `span`."""
        if self._state_readout:
            return (self._state_readout.restrict_to_span(span),)
        return tuple(
            span.try_restrict_flip(words[0])
            if isinstance(observable, PauliWord)
            else Outcomes(tuple(map(span.restrict_flip, words)))
            for observable, words in zip(self._observables, self._measured, strict=True)
        )


def plan_rotations(
    circuit: Circuit, copies: Sequence[list[Factor]], is_trained: Callable[[AngleSlot], bool], caches_prefix: bool
) -> RotationPlan:
    """Build the rotation plan from the factors of `copies`. If `caches_prefix`, frozen rotations go first."""
    copy_plans = tuple(
        _plan_copy(FramedCopy(circuit, factors, is_trained), circuit.amplitudes, caches_prefix) for factors in copies
    )
    return RotationPlan(copy_plans, circuit.amplitude_value_count, circuit.num_outputs)


def build_amplitude_span(amplitudes: Amplitudes) -> BinarySpan:
    """Return the span of the state indices that an amplitude encoding fills."""
    span = BinarySpan([_IMAGINARY] if amplitudes.is_complex else [])
    for qubit in reversed(amplitudes.qubits):
        span.add(2 << qubit)
    return span


def _plan_copy(copy: FramedCopy, amplitudes: Amplitudes | None, caches_prefix: bool) -> CopyPlan:
    stages: Sequence[list[FrameRotation]] = [copy.rotations]
    if caches_prefix:
        stages = commute_to_front(copy.rotations, lambda rotation: not copy.is_trained(rotation), copy.width)
    # If the state is ever complex, the real/imaginary bit comes first, since most words need it.
    is_complex = _IMAGINARY in BinarySpan(rotation.flip.x for rotation in copy.rotations)
    span = build_amplitude_span(amplitudes) if amplitudes else BinarySpan([_IMAGINARY] if is_complex else [])
    steps = [step for stage in stages for step in copy.order_rotations(stage, span)]
    return CopyPlan(copy.restrict_steps(steps, span), copy.build_readouts(span), len(span.basis))


def _move_cliffords_to_end(
    circuit: Circuit, factors: list[Factor]
) -> tuple[list[FrameRotation], list[list[SignedFlip]]]:
    """Return the rotations, and for each observable its conjugated word, or a diagonal word per outcome bit."""
    frame = CliffordFrame()
    rotations = list(frame.extract_rotations(factors))
    measured = []
    outcome_words = []
    for observable in circuit.observables:
        if isinstance(observable, PauliWord):
            measured.append([frame.conjugate_word(observable.qubits, observable.letters)])
        else:
            measured.append([frame.conjugate_word((qubit,), "Z") for qubit in observable.qubits])
            outcome_words += measured[-1]
    cliffords = find_diagonalizing_rotations(outcome_words)
    return rotations + cliffords, [[conjugate_by_cliffords(word, cliffords) for word in words] for words in measured]
