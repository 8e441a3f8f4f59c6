"""Rewrites of circuits: decomposition into other gates, inversion, and the overlap circuit of a fidelity kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.ir.angles import Angle, Arithmetic, Input, Variable
from qtlc.ir.circuit import Block, Circuit, Operation
from qtlc.ir.gates import GATES
from qtlc.ir.observables import Probabilities

# A gate's inverse is the same gate with negated angles, except as these two tables say.
_INVERSE_GATES = {"s": "sdg", "sdg": "s", "t": "tdg", "tdg": "t", "sx": "sxdg", "sxdg": "sx"}
_INVERSE_ANGLE_ORDERS = {"rot": (2, 1, 0), "crot": (2, 1, 0), "u3": (0, 2, 1), "cu3": (0, 2, 1)}


@cache
def decompose_gate(name: str) -> Block:
    """Return the decomposition of the gate `name` from `GATES`, as a block."""
    gate = GATES[name]
    body = tuple(Operation(step.gate, step.wires, step.angles) for step in gate.decomposition)
    return Block(name, tuple("abc"[: gate.num_wires]), gate.num_angles, body)


def invert_operations(
    operations: Sequence[Operation], block_cache: dict[int, Block] | None = None
) -> tuple[Operation, ...]:
    """Return the inverse of `operations`, which must not measure. `block_cache` maps a block's id to its inverse."""
    inverse_blocks = {} if block_cache is None else block_cache

    def invert_operation(operation: Operation) -> Operation:
        if operation.is_barrier:
            return operation
        gate = decompose_gate("iswap") if operation.gate == "iswap" else operation.gate
        if isinstance(gate, str):
            angle_order = _INVERSE_ANGLE_ORDERS.get(gate, range(len(operation.angles)))
            angles = tuple(_negate_angle(operation.angles[index]) for index in angle_order)
            return replace(operation, gate=_INVERSE_GATES.get(gate, gate), angles=angles)
        if id(gate) not in inverse_blocks:
            body = invert_operations(gate.body, inverse_blocks)
            inverse_blocks[id(gate)] = replace(gate, name=f"{gate.name}_dg", body=body)
        return replace(operation, gate=inverse_blocks[id(gate)])

    return tuple(map(invert_operation, reversed(operations)))


def decompose_to_cx(
    operations: Iterable[Operation], block_cache: dict[int, Block] | None = None
) -> tuple[Operation, ...]:
    """Return `operations` in `cx` and one-qubit gates, without cancelling any.

    `block_cache` maps a block's id to its decomposition.
    """
    decomposed_blocks = {} if block_cache is None else block_cache

    def decompose_operation(operation: Operation) -> Operation:
        gate = operation.gate
        if isinstance(gate, str):
            if gate == "cx" or len(operation.wires) == 1:
                return operation
            gate = decompose_gate(gate)
        if id(gate) not in decomposed_blocks:
            decomposed_blocks[id(gate)] = replace(gate, body=decompose_to_cx(gate.body, decomposed_blocks))
        return replace(operation, gate=decomposed_blocks[id(gate)])

    return tuple(map(decompose_operation, operations))


def to_measurable_circuit(circuit: Circuit) -> Circuit:
    """Return `circuit`, or its overlap circuit if it ends with `measure state`, which no hardware can do.

    The overlap circuit takes the inputs of two samples. It applies `circuit` to the first and its inverse to the
    second, so its first output, the probability of all zeros, is their fidelity.

    Raises:
        SpecError: If an overlap circuit would have to invert an amplitude encoding.
    """
    if not circuit.outputs_state:
        return circuit
    if circuit.amplitudes:
        message = "an overlap circuit cannot undo encoded amplitudes, so this kernel runs only exactly and natively"
        raise SpecError(Diagnostic(message, circuit.measure_span, "encode the inputs as angles"))
    offset = circuit.num_inputs

    def shift_input(variable: Variable) -> Angle:
        return Input(variable.index + offset) if isinstance(variable, Input) else variable

    inverse = invert_operations([operation.substitute_variables(shift_input) for operation in circuit.operations])
    return replace(
        circuit,
        num_inputs=2 * offset,
        operations=circuit.operations + inverse,
        observables=(Probabilities(circuit.observables[0].qubits),),
        bit_inputs=(*circuit.bit_inputs, *(index + offset for index in circuit.bit_inputs)),
    )


def _negate_angle(angle: Angle) -> Angle:
    return -angle if isinstance(angle, float) else Arithmetic("*", -1.0, angle)
