"""Imports a pytket circuit. A gate that the gate table lacks is expanded through pytket's own rebase."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import pytket
import sympy
from pytket import OpType, passes
from pytket.circuit import Conditional, Op
from pytket.pauli import QubitPauliString
from pytket.unit_id import UnitID
from pytket.utils import QubitPauliOperator

from qtlc.diagnostics import UserError
from qtlc.importers.assembler import CircuitAssembler, list_default_observables
from qtlc.importers.errors import UnsupportedImportError
from qtlc.importers.expressions import assign_variables, convert_expression, list_parameter_names
from qtlc.importers.observables import build_pauli_sum, parse_pauli_word
from qtlc.ir.angles import Angle
from qtlc.ir.circuit import Circuit
from qtlc.ir.gates import GATES
from qtlc.ir.observables import Observable, Probabilities

_GATE_NAMES = {gate.target_names["pytket"]: name for name, gate in GATES.items() if "pytket" in gate.target_names}
_IDENTITY_TYPES = (OpType.noop, OpType.Phase)


def import_pytket_circuit(
    source: pytket.Circuit,
    inputs: str | Iterable[object],
    weights: str | Iterable[object] | None,
    observables: object,
) -> Circuit:
    """Convert `source` to a circuit. `qtlc.from_pytket` documents the arguments."""
    if not isinstance(source, pytket.Circuit):
        raise UserError(f"`from_pytket` takes a pytket Circuit, not {type(source).__name__}")
    parameter_names = sorted(map(str, source.free_symbols()), key=_get_natural_sort_key)
    input_names = list_parameter_names(inputs, parameter_names)
    weight_names = None if weights is None else list_parameter_names(weights, parameter_names)
    variables, num_weights = assign_variables(parameter_names, input_names, weight_names)
    converter = _PytketConverter(source.n_qubits, variables)
    converter.add_circuit(source, range(source.n_qubits), source.bits)
    if observables is None:
        converted_observables = list_default_observables(source.n_qubits)
    else:
        operators = observables if isinstance(observables, list | tuple) else [observables]
        converted_observables = [_convert_observable(operator, source.qubits) for operator in operators]
    return converter.assembler.build_circuit(len(input_names), num_weights, converted_observables)


class _PytketConverter:
    """Adds the commands of pytket circuits to `assembler`. An argument is a qubit's index, or an outermost bit."""

    def __init__(self, num_qubits: int, variables: Mapping[str, Angle]) -> None:
        self.assembler = CircuitAssembler(num_qubits)
        self._variables = variables

    def add_circuit(self, source: pytket.Circuit, qubits: Sequence[int], bits: Sequence[UnitID]) -> None:
        """Add `source`, whose qubits and classical bits correspond in order to `qubits` and `bits`."""
        if source.has_implicit_wireswaps:
            source = source.copy()
            source.replace_implicit_wire_swaps()
        arguments_by_unit = dict(zip([*source.qubits, *source.bits], [*qubits, *bits], strict=True))
        for command in source.get_commands():
            self.assembler.count_operation()
            self._add_operation(command.op, [arguments_by_unit.get(unit, unit) for unit in command.args])

    def _add_operation(self, operation: Op, arguments: Sequence[int | UnitID]) -> None:
        qubits = [argument for argument in arguments if isinstance(argument, int)]
        bits = [argument for argument in arguments if not isinstance(argument, int)]
        name = operation.type.name
        if name in _GATE_NAMES:
            try:
                angles = [self._convert_angle(half_turns) for half_turns in operation.params]
            except UnsupportedImportError as error:
                raise error.add_context(name) from None
            self.assembler.add_gate(_GATE_NAMES[name], qubits, angles)
        elif operation.type == OpType.Barrier:
            self.assembler.add_barrier(qubits)
        elif operation.type == OpType.Measure:
            self.assembler.add_measurement(qubits[0], bits[0])
        elif operation.type == OpType.Reset:
            self.assembler.add_reset(qubits[0])
        elif isinstance(operation, Conditional):
            condition = {bit: operation.value >> index & 1 for index, bit in enumerate(bits[: operation.width])}
            with self.assembler.open_conditional(dict(condition)) as is_reachable:
                if is_reachable:
                    self._add_operation(operation.op, arguments[operation.width :])
        elif operation.type not in _IDENTITY_TYPES:
            with self.assembler.open_block(name):
                self.add_circuit(_decompose_operation(operation, len(qubits)), qubits, bits)

    def _convert_angle(self, half_turns: sympy.Expr | float) -> Angle:
        if isinstance(half_turns, sympy.Expr):
            return convert_expression(half_turns * math.pi, self._variables)
        return half_turns * math.pi


def _decompose_operation(operation: Op, qubit_count: int) -> pytket.Circuit:
    """Return the circuit of a box, or the gate `operation` rebased to CX, Rz and Rx."""
    subject = f"the operation `{operation.type.name}`"
    is_box = hasattr(operation, "get_circuit")
    if not is_box and (not operation.is_gate() or operation.type == OpType.Collapse):
        raise UnsupportedImportError(subject, "it has no decomposition into gates; remove or replace it")
    try:
        if is_box:
            return operation.get_circuit()
        circuit = pytket.Circuit(qubit_count).add_gate(operation, list(range(qubit_count)))
        passes.AutoRebase({OpType.CX, OpType.Rz, OpType.Rx}).apply(circuit)
    except (RuntimeError, ValueError) as error:
        raise UnsupportedImportError(subject, f"pytket cannot decompose it ({error})") from None
    return circuit


def _convert_observable(operator: object, qubits: Sequence[pytket.Qubit]) -> Observable:
    """Convert a pytket operator, a Pauli word in a spec's notation, or a list of qubits for their probabilities."""
    if isinstance(operator, list):
        return Probabilities(tuple(operator))
    if isinstance(operator, str):
        return parse_pauli_word(operator)
    if isinstance(operator, QubitPauliString):
        operator = QubitPauliOperator({operator: 1})
    if not isinstance(operator, QubitPauliOperator) or not all(
        sympy.sympify(coefficient).is_number for coefficient in operator.get_dict().values()
    ):
        raise UnsupportedImportError(
            f"the observable `{operator!s:.60}`", "it must be a QubitPauliString or a constant QubitPauliOperator"
        )
    unknown_qubits = operator.all_qubits - set(qubits)
    if unknown_qubits:
        raise UserError(f"an observable acts on {min(unknown_qubits)}, which is not a qubit of the circuit")
    terms = []
    for word, coefficient in operator.get_dict().items():
        terms.append((complex(coefficient), {qubits.index(qubit): pauli.name for qubit, pauli in word.map.items()}))
    return build_pauli_sum(terms)


def _get_natural_sort_key(name: str) -> list[str]:
    """Return a key that orders embedded numbers by value, so that `w_2` precedes `w_10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
