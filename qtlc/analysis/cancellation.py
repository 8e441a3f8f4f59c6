"""Rotations that cannot affect a result: those that only set a global phase, and those that cancel in a fidelity."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from qtlc.ir.angles import Angle, Arithmetic, Input, Variable, Weight, iter_variables
from qtlc.ir.circuit import Circuit
from qtlc.ir.gates import GATES

PauliString = frozenset[tuple[int, str]]  # each qubit with its Pauli, which is never I


class _Rotation(NamedTuple):
    paulis: PauliString
    variables: frozenset[Variable]  # of its angle

    @property
    def reads_inputs(self) -> bool:
        return any(isinstance(variable, Input) for variable in self.variables)


def find_phase_only_inputs(circuit: Circuit) -> set[int]:
    """Return the indices of the inputs that only set a global phase.

    All gates of such an input rotate about Z on qubits that are still in state 0. `circuit` must not be dynamic.
    """
    rotations = list(_list_rotations(circuit))
    effective = _drop_global_phases(rotations, circuit)
    return _collect_indices(rotations, Input) - _collect_indices(effective, Input)


def find_cancelled_weights(circuit: Circuit) -> set[int]:
    """Return the indices of the weights that cannot change the fidelity between two samples' states.

    A rotation that reads no input and commutes to the end of the circuit acts equally on both states, and cancels.
    """
    remaining: list[_Rotation] = []
    paulis_by_qubit: dict[int, set[PauliString]] = defaultdict(set)
    for rotation in reversed(list(_drop_global_phases(_list_rotations(circuit), circuit))):
        later_strings = (paulis for qubit, _ in rotation.paulis for paulis in paulis_by_qubit[qubit])
        if rotation.reads_inputs or any(_is_anticommuting(rotation.paulis, paulis) for paulis in later_strings):
            remaining.append(rotation)
            for qubit, _ in rotation.paulis:
                paulis_by_qubit[qubit].add(rotation.paulis)
    return set(range(circuit.num_weights)) - _collect_indices(remaining, Weight)


def _list_rotations(circuit: Circuit) -> Iterator[_Rotation]:
    """Yield the Pauli rotations of `circuit`. A rotation by a sum yields one rotation for each term."""
    for gate in circuit.iter_gates():
        for rotation in GATES[gate.name].rotations:
            paulis = frozenset(pair for pair in zip(gate.wires, rotation.word, strict=True) if pair[1] != "I")
            for term in _split_sum(1.0 if rotation.angle is None else gate.angles[rotation.angle]):
                yield _Rotation(paulis, frozenset(iter_variables(term)))


def _split_sum(angle: Angle) -> list[Angle]:
    """Return the additive terms of `angle`, without their constant factors."""
    match angle:
        case Arithmetic("+" | "-", left, right):
            return [*_split_sum(left), *_split_sum(right)]
        case Arithmetic("*", float(), operand) | Arithmetic("*" | "/", operand, float()):
            return _split_sum(operand)
    return [angle]


def _drop_global_phases(rotations: Iterable[_Rotation], circuit: Circuit) -> Iterator[_Rotation]:
    rotated_qubits = set(circuit.amplitudes.qubits if circuit.amplitudes else ())
    for rotation in rotations:
        rotated_qubits.update(qubit for qubit, pauli in rotation.paulis if pauli != "Z")
        if any(qubit in rotated_qubits for qubit, _ in rotation.paulis):
            yield rotation


def _is_anticommuting(left: PauliString, right: PauliString) -> bool:
    right_by_qubit = dict(right)
    return sum(right_by_qubit.get(qubit, pauli) != pauli for qubit, pauli in left) % 2 == 1


def _collect_indices(rotations: Iterable[_Rotation], variable_type: type[Input] | type[Weight]) -> set[int]:
    return {
        variable.index
        for rotation in rotations
        for variable in rotation.variables
        if isinstance(variable, variable_type)
    }
