"""Imports a Qiskit circuit. A gate that the gate table lacks is expanded through Qiskit's own definition."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations

from qiskit import QuantumCircuit, transpile
from qiskit.circuit import (
    Barrier,
    BoxOp,
    BreakLoopOp,
    CircuitInstruction,
    ClassicalRegister,
    Clbit,
    ContinueLoopOp,
    ControlFlowOp,
    Delay,
    ForLoopOp,
    IfElseOp,
    Instruction,
    Measure,
    Parameter,
    ParameterExpression,
    Reset,
)
from qiskit.circuit.classical import expr
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparseObservable, SparsePauliOp

from qtlc.diagnostics import UserError
from qtlc.importers.assembler import CircuitAssembler, list_default_observables
from qtlc.importers.errors import UnsupportedImportError
from qtlc.importers.expressions import assign_variables, convert_constant, convert_expression, list_parameter_names
from qtlc.importers.observables import build_pauli_sum, parse_pauli_word
from qtlc.ir.angles import Angle
from qtlc.ir.circuit import Circuit
from qtlc.ir.gates import GATES
from qtlc.ir.observables import Observable, Probabilities

_GATE_NAMES = {gate.target_names["qiskit"]: name for name, gate in GATES.items() if "qiskit" in gate.target_names}
_IDENTITY_GATES = ("id", "global_phase")


def import_qiskit_circuit(
    source: QuantumCircuit,
    inputs: str | Iterable[object],
    weights: str | Iterable[object] | None,
    observables: object,
) -> Circuit:
    """Convert `source` to a circuit. `qtlc.from_qiskit` documents the arguments."""
    if not isinstance(source, QuantumCircuit):
        raise UserError(f"`from_qiskit` takes a QuantumCircuit, not {type(source).__name__}")
    parameter_names = [parameter.name for parameter in source.parameters]
    input_names = list_parameter_names(inputs, parameter_names)
    weight_names = None if weights is None else list_parameter_names(weights, parameter_names)
    variables, num_weights = assign_variables(parameter_names, input_names, weight_names)
    return convert_qiskit_circuit(source, variables, len(input_names), num_weights, observables)


def convert_qiskit_circuit(
    source: QuantumCircuit, variables: Mapping[str, Angle], num_inputs: int, num_weights: int, observables: object
) -> Circuit:
    """Convert `source`, in which `variables` gives the angle of each parameter by name, and measure `observables`."""
    converter = _QiskitConverter(source.num_qubits, variables)
    converter.add_circuit(source, range(source.num_qubits), source.clbits)
    if observables is None:
        converted_observables = list_default_observables(source.num_qubits)
    else:
        operators = observables if isinstance(observables, list | tuple) else [observables]
        converted_observables = [_convert_observable(operator, source.num_qubits) for operator in operators]
    return converter.assembler.build_circuit(num_inputs, num_weights, converted_observables)


class _QiskitConverter:
    """Adds the instructions of Qiskit circuits to `assembler`."""

    def __init__(self, num_qubits: int, variables: Mapping[str, Angle]) -> None:
        self.assembler = CircuitAssembler(num_qubits)
        self._variables = variables

    def add_circuit(self, source: QuantumCircuit, qubits: Sequence[int], bits: Sequence[Hashable]) -> None:
        """Add `source`, whose qubits and classical bits correspond in order to `qubits` and `bits`."""
        qubit_map = dict(zip(source.qubits, qubits, strict=True))
        bit_map = dict(zip(source.clbits, bits, strict=True))
        for instruction in source.data:
            self.assembler.count_operation()
            self._add_instruction(instruction, [qubit_map[qubit] for qubit in instruction.qubits], bit_map)

    def _add_instruction(
        self, instruction: CircuitInstruction, qubits: list[int], bit_map: Mapping[Clbit, Hashable]
    ) -> None:
        name = instruction.name
        if instruction.is_standard_gate() and name in _GATE_NAMES:
            try:
                angles = [self._convert_angle(value) for value in instruction.params]
            except UnsupportedImportError as error:
                raise error.add_context(name) from None
            self.assembler.add_gate(_GATE_NAMES[name], qubits, angles)
            return
        operation = instruction.operation
        bits = [bit_map[bit] for bit in instruction.clbits]
        if isinstance(operation, Delay) or (instruction.is_standard_gate() and name in _IDENTITY_GATES):
            return
        if isinstance(operation, Barrier):
            self.assembler.add_barrier(qubits)
        elif isinstance(operation, Measure):
            self.assembler.add_measurement(qubits[0], bits[0])
        elif isinstance(operation, Reset):
            self.assembler.add_reset(qubits[0])
        elif isinstance(operation, IfElseOp):
            values_by_bit, is_negated = _parse_condition(operation.condition)
            condition = {bit_map[bit]: value for bit, value in values_by_bit.items()}
            for body, is_else in zip(operation.blocks, (False, True), strict=False):
                with self.assembler.open_conditional(condition, is_negated=is_negated != is_else) as is_reachable:
                    if is_reachable:
                        self.add_circuit(body, qubits, bits)
        elif isinstance(operation, ForLoopOp):
            indices, loop_parameter, body = operation.params
            for index in indices:
                self.assembler.count_operation()
                values = {} if loop_parameter is None else {loop_parameter: index}
                self.add_circuit(body.assign_parameters(values, strict=False), qubits, bits)
        elif isinstance(operation, BoxOp):
            self.add_circuit(operation.body, qubits, bits)
        else:
            with self.assembler.open_block(name):
                self.add_circuit(_get_definition(operation), qubits, bits)

    def _convert_angle(self, value: float | ParameterExpression) -> Angle:
        if isinstance(value, Parameter):
            return self._variables[value.name]
        if isinstance(value, ParameterExpression) and value.parameters:
            return convert_expression(value.sympify(), self._variables)
        return convert_constant(complex(value))


def _get_definition(operation: Instruction) -> QuantumCircuit:
    """Return Qiskit's decomposition of `operation`, or raise `UnsupportedImportError` if it has no exact one."""
    subject = f"the operation `{operation.name}`"
    if isinstance(operation, ControlFlowOp | BreakLoopOp | ContinueLoopOp):
        raise UnsupportedImportError(subject, "the only supported control flow is `if` and a `for` of fixed length")
    if isinstance(operation, PauliEvolutionGate) and not _has_commuting_terms(operation):
        raise UnsupportedImportError(
            subject,
            "its terms do not commute, so its gates only approximate it; "
            "to accept that approximation, import `circuit.decompose()`",
        )
    try:
        definition = getattr(operation, "definition", None)
        if definition is not None:
            return definition
        # Only the transpiler can synthesize some operations, such as permutations and annotated operations.
        circuit = QuantumCircuit(operation.num_qubits, operation.num_clbits)
        circuit.append(operation, circuit.qubits, circuit.clbits)
        definition = transpile(
            circuit, basis_gates=list(_GATE_NAMES), optimization_level=0, qubits_initially_zero=False
        )
    except (QiskitError, TypeError, ValueError) as error:
        raise UnsupportedImportError(
            subject, f"Qiskit cannot decompose it; remove or replace it ({error!s:.120})"
        ) from None
    if operation.name in definition.count_ops():  # the transpiler matches gates by name, and keeps directives
        raise UnsupportedImportError(subject, "it has no decomposition into gates; remove or replace it")
    return definition


def _has_commuting_terms(gate: PauliEvolutionGate) -> bool:
    operators = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    paulis = [pauli for operator in operators for pauli in _to_sparse_pauli_op(operator).paulis]
    return all(first.commutes(second) for first, second in combinations(paulis, 2))


def _parse_condition(condition: object) -> tuple[dict[Clbit, int], bool]:
    """Return the value that each bit must have, and whether `condition` is the negation of that."""
    match condition:
        case (Clbit() as bit, value):
            return {bit: 1}, not value
        case (ClassicalRegister() as register, int(value)) if 0 <= value < 2**register.size:
            return {bit: value >> index & 1 for index, bit in enumerate(register)}, False
        case expr.Var(var=Clbit() as bit):
            return {bit: 1}, False
        case expr.Unary(op=expr.Unary.Op.LOGIC_NOT):
            values_by_bit, is_negated = _parse_condition(condition.operand)
            return values_by_bit, not is_negated
        case expr.Binary(op=expr.Binary.Op.EQUAL, left=expr.Var(), right=expr.Value()):
            return _parse_condition((condition.left.var, condition.right.value))
    raise UnsupportedImportError("the condition of an `if_else`", "it must compare one measured bit with a constant")


def _to_sparse_pauli_op(operator: object) -> SparsePauliOp:
    if isinstance(operator, SparseObservable):
        return SparsePauliOp.from_sparse_observable(operator)
    return SparsePauliOp(operator)


def _convert_observable(operator: object, num_qubits: int) -> Observable:
    """Convert a Qiskit operator, a Pauli word in a spec's notation, or a list of qubits for their probabilities."""
    if isinstance(operator, list):
        return Probabilities(tuple(reversed(operator)))
    if isinstance(operator, str) and (operator == "I" or any(map(str.isdigit, operator))):
        return parse_pauli_word(operator)
    try:
        pauli_sum = _to_sparse_pauli_op(operator)
        coefficients = [complex(coefficient) for coefficient in pauli_sum.coeffs]
    except QiskitError, TypeError, ValueError:
        raise UnsupportedImportError(
            f"the observable `{operator!s:.60}`", 'it must be a constant sum of Pauli operators, or a word like "X0 Z1"'
        ) from None
    if pauli_sum.num_qubits != num_qubits:
        raise UserError(f"an observable has {pauli_sum.num_qubits} qubits, and the circuit has {num_qubits}")
    paulis = (dict(enumerate(reversed(label))) for label in pauli_sum.paulis.to_labels())
    return build_pauli_sum(zip(coefficients, paulis, strict=True))
