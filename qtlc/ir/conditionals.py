"""Builds conditionals, and rewrites them so that only unitary gates depend on a measurement.

IBM's machines, PennyLane and OpenQASM 2 support no nested conditions, and the first two support no conditional reset.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from qtlc.ir.angles import Angle, Parameter
from qtlc.ir.circuit import RESET, Circuit, Conditional, Operation, Reset


def create_conditional(measured_qubit: int, outcome: int, body: Sequence[Operation]) -> Operation:
    """Return the operation that measures `measured_qubit`, and applies `body` if the result is `outcome`."""
    wires = tuple(dict.fromkeys([measured_qubit, *(wire for operation in body for wire in operation.wires)]))
    angles: list[Angle] = []
    block_body = []
    for operation in body:
        parameters = tuple(map(Parameter, range(len(angles), len(angles) + len(operation.angles))))
        block_body.append(Operation(operation.gate, tuple(map(wires.index, operation.wires)), parameters))
        angles += operation.angles
    wire_names = ("measured", *(f"q{index}" for index in range(len(wires) - 1)))
    return Operation(
        Conditional("if_measured", wire_names, len(angles), tuple(block_body), outcome), wires, tuple(angles)
    )


def expose_measurements(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Yield `operations` with blocks unfolded just until every `Conditional` and `Reset` is at the top level."""
    for operation in operations:
        if operation.has_measurement and not isinstance(operation.gate, Conditional | Reset):
            yield from expose_measurements(operation.unfold_block())
        else:
            yield operation


def flatten_conditionals(circuit: Circuit) -> Circuit:
    """Return a circuit with the outputs of `circuit`, in which the body of every conditional is unitary.

    A nested outcome, or a state that a conditional reset discards, is moved to an auxiliary qubit. Auxiliary qubits are
    reused, so their number depends only on the nesting depth. The result is `circuit` itself if it needs no rewrite.
    """
    if not circuit.is_dynamic:
        return circuit
    operations = list(expose_measurements(circuit.operations))
    if not any(map(_has_nested_measurement, operations)):
        return circuit
    flattener = _ConditionalFlattener(circuit.num_qubits)
    flat_operations = []
    for operation in operations:
        if _has_nested_measurement(operation):
            flat_operations += [
                replace(flat_operation, layer=operation.layer, span=operation.span)
                for flat_operation in flattener.flatten_conditional(operation)
            ]
        else:
            flat_operations.append(operation)
    return replace(circuit, num_qubits=flattener.qubit_count, operations=tuple(flat_operations))


def _has_nested_measurement(operation: Operation) -> bool:
    return isinstance(operation.gate, Conditional) and any(inner.has_measurement for inner in operation.gate.body)


class _ConditionalFlattener:
    """Rewrites conditionals with auxiliary qubits, which follow the first `qubit_count` qubits."""

    def __init__(self, qubit_count: int) -> None:
        self.qubit_count = qubit_count
        self._first_auxiliary_qubit = qubit_count

    def flatten_conditional(self, conditional: Operation) -> Iterator[Operation]:
        """Yield the operations that replace the top-level `conditional`."""
        assert isinstance(conditional.gate, Conditional)
        control = conditional.wires[0]
        free_qubit = self._first_auxiliary_qubit
        if conditional.acts_on_measured_qubit:
            yield from self._prepare_auxiliary_qubit(free_qubit)
            yield Operation("cx", (control, free_qubit))
            control = free_qubit
            free_qubit += 1
        yield from self._flatten_body(conditional, control, conditional.gate.outcome, free_qubit)

    def _flatten_body(self, conditional: Operation, control: int, outcome: int, free_qubit: int) -> Iterator[Operation]:
        """Yield the body of `conditional`, applied if `control`, on which the body does not act, gives `outcome`."""
        body = expose_measurements(conditional.unfold_block())
        for has_measurement, operations in groupby(body, lambda operation: operation.has_measurement):
            if not has_measurement:
                yield create_conditional(control, outcome, list(operations))
                continue
            for operation in operations:
                qubit = operation.wires[0]
                gates = [Operation("cx", (qubit, free_qubit))]
                if isinstance(operation.gate, Reset):
                    gates.append(Operation("cx", (free_qubit, qubit)))
                elif isinstance(operation.gate, Conditional) and not operation.gate.outcome:
                    gates.append(Operation("x", (free_qubit,)))
                yield from self._prepare_auxiliary_qubit(free_qubit)
                yield create_conditional(control, outcome, gates)
                yield from self._flatten_body(operation, free_qubit, 1, free_qubit + 1)

    def _prepare_auxiliary_qubit(self, qubit: int) -> list[Operation]:
        """Return the operations that put `qubit` in the state 0, and add it to the circuit if it is new."""
        if qubit < self.qubit_count:
            return [Operation(RESET, (qubit,))]
        self.qubit_count = qubit + 1
        return []
