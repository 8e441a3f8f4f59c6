"""Compiles a circuit with symbolic angles to a device's native gates and connectivity, and converts it back to the IR.

Gate folding and calibrated noise both need the gates that the device runs, including the swaps that routing adds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from math import pi

from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit import ParameterExpression

from qtlc.devices.emulators import PHYSICAL_GATES, RoutedCircuit
from qtlc.diagnostics import UserError
from qtlc.ir.angles import Angle, Arithmetic, Weight
from qtlc.ir.circuit import RESET, Barrier, Circuit, Conditional, Operation, Reset, WeightInfo, make_barrier
from qtlc.ir.conditionals import create_conditional, flatten_conditionals
from qtlc.ir.preparation import decompose_preparation
from qtlc.targets.python_source import load_circuit_module

_GATE_NAMES = {"u": "u3", **{name: name for name in PHYSICAL_GATES}}
_READOUT_REGISTER = "readout"


def route_circuit(circuit: Circuit, transpile: Callable[[QuantumCircuit], QuantumCircuit]) -> RoutedCircuit:
    """Compile `circuit` for a device with `transpile`. The result is valid for all weights and inputs."""
    circuit = flatten_conditionals(decompose_preparation(circuit) if circuit.amplitudes else circuit)
    angles: list[Angle] = []
    operations = tuple(_replace_angles_by_weights(circuit.operations, angles))
    template = Circuit(circuit.num_qubits, 0, operations, circuit.observables, (WeightInfo(),) * len(angles))
    program = _move_measurements_into_branches(load_circuit_module(template, "qiskit").circuit())
    # The measurements make the layout depend on readout errors. The barrier keeps the state valid in every basis.
    measured_qubits = sorted({qubit for observable in circuit.observables for qubit in observable.qubits})
    register = ClassicalRegister(len(measured_qubits), _READOUT_REGISTER)
    program.add_register(register)
    program.barrier(label=_READOUT_REGISTER)
    program.measure(measured_qubits, register)
    transpiled = transpile(program)

    final_qubits = transpiled.layout.final_index_layout() if transpiled.layout else range(circuit.num_qubits)
    used_qubits = (transpiled.find_bit(qubit).index for instruction in transpiled.data for qubit in instruction.qubits)
    physical_qubits = tuple(dict.fromkeys([*final_qubits, *used_qubits]))
    wires = [physical_qubits.index(qubit) if qubit in physical_qubits else -1 for qubit in range(transpiled.num_qubits)]
    routed_operations = tuple(_convert_instructions(transpiled, wires, angles))
    return RoutedCircuit(
        replace(circuit, num_qubits=len(physical_qubits), operations=routed_operations), physical_qubits
    )


def _replace_angles_by_weights(operations: Iterable[Operation], angles: list[Angle]) -> Iterator[Operation]:
    """Unfold blocks, and replace each variable angle by the `Weight` of the index at which it is added to `angles`."""

    def register_angle(angle: Angle) -> Angle:
        if isinstance(angle, float):
            return angle
        angles.append(angle)
        return Weight(len(angles) - 1)

    for operation in operations:
        if isinstance(operation.gate, str | Barrier | Reset):
            yield Operation(operation.gate, operation.wires, tuple(map(register_angle, operation.angles)))
            continue
        body = _replace_angles_by_weights(operation.unfold_block(), angles)
        if isinstance(operation.gate, Conditional):
            yield create_conditional(operation.wires[0], operation.gate.outcome, list(body))
        else:
            yield from body


def _move_measurements_into_branches(program: QuantumCircuit) -> QuantumCircuit:
    """Make each measurement the first instruction of the branch that follows it, so that routing keeps them together.

    The result is only a representation of the IR's conditionals, and is never run.
    """
    result = program.copy_empty_like()
    instructions = iter(program.data)
    for instruction in instructions:
        if instruction.name != "measure":
            result.append(instruction)
            continue
        branch = next(instructions)
        with result.if_test(branch.operation.condition):
            for inner in [instruction, *branch.operation.blocks[0].data]:  # a built block has the bits of `program`
                result.append(inner)
    return result


def _convert_instructions(
    program: QuantumCircuit, wires: Sequence[int], angles: Sequence[Angle]
) -> Iterator[Operation]:
    """Yield the operations of `program`, whose qubits are `wires` and whose parameters are indices into `angles`."""
    for instruction in program.data:
        name = instruction.name
        qubits = tuple(wires[program.find_bit(qubit).index] for qubit in instruction.qubits)
        if name == "if_else":
            body = instruction.operation.blocks[0]
            measurement = next(inner for inner in body.data if inner.name == "measure")
            measured_qubit = qubits[body.find_bit(measurement.qubits[0]).index]
            outcome = int(instruction.operation.condition[1])
            yield create_conditional(measured_qubit, outcome, list(_convert_instructions(body, qubits, angles)))
        elif name == "reset":
            yield Operation(RESET, qubits)
        elif name == "barrier":
            if instruction.label != _READOUT_REGISTER:
                yield Operation(make_barrier(len(qubits)), qubits)
        elif name not in ("measure", "id"):
            yield from _convert_gate(name, qubits, instruction.params, angles)


def _convert_gate(
    name: str, qubits: tuple[int, ...], parameters: Sequence[float | ParameterExpression], angles: Sequence[Angle]
) -> Iterator[Operation]:
    """Yield the gates of the table that equal Qiskit's gate `name`. Only the last physical one has its errors."""
    if name in ("rz", "u1"):
        # One gate for each term keeps the weights out of the angles that the engine computes for each sample.
        yield from (Operation("rz", qubits, (term,)) for term in _list_terms(parameters[0], angles))
    elif name == "u2":
        yield from _convert_gate("rz", qubits, [parameters[1] - pi / 2], angles)
        yield Operation("sx", qubits)
        yield from _convert_gate("rz", qubits, [parameters[0] + pi / 2], angles)
    elif name == "ecr":
        yield Operation("rz", qubits[:1], (pi / 2,))
        yield Operation("rx", qubits[:1], (pi,))
        yield Operation("rx", qubits[1:], (-pi / 2,))
        yield Operation("cx", qubits)
    elif name in _GATE_NAMES:
        yield Operation(
            _GATE_NAMES[name], qubits, tuple(_add_terms(_list_terms(value, angles)) for value in parameters)
        )
    else:
        raise UserError(f"the device's native gate `{name}` supports neither mitigation nor `calibration=`")


def _list_terms(value: float | ParameterExpression, angles: Sequence[Angle]) -> list[Angle]:
    """Return the nonzero terms of `value`, which is affine in its parameters."""
    if not isinstance(value, ParameterExpression):
        return [float(value)] if value else []
    parameters = sorted(value.parameters, key=lambda parameter: parameter.index)
    terms = _list_terms(float(value.bind(dict.fromkeys(parameters, 0))), angles)
    for parameter in parameters:
        coefficient = complex(value.gradient(parameter)).real
        angle = angles[parameter.index]
        terms.append(angle if coefficient == 1 else Arithmetic("*", coefficient, angle))
    return terms


def _add_terms(terms: Sequence[Angle]) -> Angle:
    total = terms[0] if terms else 0.0
    for term in terms[1:]:
        total = Arithmetic("+", total, term)
    return total
