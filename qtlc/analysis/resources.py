"""Depth and gate counts of a circuit, in the spec's own gates plus those of amplitude preparation."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qtlc.ir.angles import FixedWeight, Weight, iter_variables
from qtlc.ir.circuit import Circuit, Operation
from qtlc.ir.preparation import PreparationSize, measure_preparation


@dataclass(frozen=True)
class Resources:
    """The size of one copy of a circuit, with blocks expanded. Measurements and barriers are not counted."""

    depth: int
    gates: int
    two_qubit_gates: int  # includes three-qubit gates
    ansatz_depth: int  # of the part that starts at the first weight, trainable or fixed


class _Instruction(NamedTuple):
    wires: tuple[int, ...]
    is_gate: bool  # False for a barrier


def count_resources(circuit: Circuit) -> Resources:
    """Return the depth and gate counts of one copy of `circuit`."""
    operations = circuit.operations
    start = next((index for index, operation in enumerate(operations) if _uses_weights(operation)), len(operations))
    qubits = range(circuit.num_qubits)
    ansatz = list(_list_instructions(operations[start:], qubits))
    instructions = [*_list_instructions(operations[:start], qubits), *ansatz]
    gate_widths = [len(wires) for wires, is_gate in instructions if is_gate]
    preparation = measure_preparation(circuit.amplitudes) if circuit.amplitudes else PreparationSize(0, 0, 0)
    initial_depths = dict.fromkeys(circuit.amplitudes.qubits if circuit.amplitudes else (), preparation.depth)
    return Resources(
        depth=_compute_depth(instructions, initial_depths),
        gates=len(gate_widths) + preparation.rotation_count + preparation.cx_count,
        two_qubit_gates=sum(width > 1 for width in gate_widths) + preparation.cx_count,
        ansatz_depth=_compute_depth(ansatz, {}),
    )


def count_gates(operations: Sequence[Operation]) -> int:
    """Return the number of gates in `operations`, with blocks expanded. It is faster than `count_resources`."""
    return sum(1 if isinstance(operation.gate, str) else count_gates(operation.gate.body) for operation in operations)


def _uses_weights(operation: Operation) -> bool:
    return any(
        isinstance(variable, Weight | FixedWeight) for angle in operation.angles for variable in iter_variables(angle)
    )


def _list_instructions(operations: Sequence[Operation], qubits: Sequence[int]) -> Iterator[_Instruction]:
    for operation in operations:
        wires = tuple(qubits[wire] for wire in operation.wires)
        if isinstance(operation.gate, str) or operation.is_barrier:
            yield _Instruction(wires, not operation.is_barrier)
        else:
            yield from _list_instructions(operation.gate.body, wires)


def _compute_depth(instructions: Sequence[_Instruction], initial_depths: Mapping[int, int]) -> int:
    depths = Counter(initial_depths)
    for wires, is_gate in instructions:
        depth = is_gate + max(depths[wire] for wire in wires)
        for wire in wires:
            depths[wire] = depth
    return max(depths.values(), default=0)
