"""The syntax of each Python SDK for gates, observables and angles, and its bit order.

The rest of a generated module comes from the SDK's file in `templates/`. Gate names come from the gate table.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from math import pi

from qtlc.diagnostics import UserError, suggest_name
from qtlc.ir.angles import FUNCTIONS, Angle, Arithmetic, iter_variables
from qtlc.ir.circuit import Operation
from qtlc.ir.observables import Observable, PauliWord, WeightedSum
from qtlc.targets.notation import Notation, find_multiple_of_pi, format_float, indent_lines

MAX_SIMULATED_QUBITS = 24  # for an SDK's simulator; the state vector then takes 268 MB

_INVERSE_FUNCTION_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}


class Dialect(ABC):
    """The Python syntax of one SDK.

    Attributes:
        name: The target name, which is also the name of the SDK's template.
        notation: The syntax of arithmetic in angles.
        builder_parameters: The parameters that a block's function takes before its angles.
        input_template: The format string that reads one input by index.
        qubit_0_is_low_bit: Whether qubit 0 is the least significant bit of a state index.
        reset_template: The format string that resets one qubit.
    """

    name: str
    notation: Notation
    builder_parameters: tuple[str, ...] = ("qc",)
    input_template = "inputs[{}]"
    qubit_0_is_low_bit = False
    reset_template: str

    def find_unsupported_gates(self, operations: Iterable[Operation]) -> set[str]:
        """Return the names of gates that the SDK has, but cannot run with the angles in `operations`."""
        return set()

    def convert_angle(self, angle: Angle) -> Angle:
        """Convert `angle` from radians to the unit of the SDK's gates."""
        return angle

    def format_gate(self, gate_name: str, angles: list[str], wires: list[str]) -> tuple[str, list[str]]:
        """Return the function and the arguments that apply the SDK's gate `gate_name` with `angles` to `wires`."""
        return f"qc.{gate_name}", angles + wires

    def format_observable(self, observable: Observable, num_qubits: int) -> str:
        """Return the expression for `observable`. Probabilities are written as the list of their qubits."""
        if isinstance(observable, PauliWord):
            return self.format_pauli_word(observable, num_qubits)
        if isinstance(observable, WeightedSum):
            words = [self.format_pauli_word(word, num_qubits) for word in observable.words]
            return self.format_weighted_sum(list(map(format_float, observable.coefficients)), words)
        qubits = [int(qubit) for qubit in observable.qubits]
        if self.qubit_0_is_low_bit:
            qubits.reverse()
        return str(qubits)

    def format_weighted_sum(self, coefficients: list[str], words: list[str]) -> str:
        """Return the expression for the sum of `words` weighted by `coefficients`, which are both source text."""
        return " + ".join(f"{coefficient} * {word}" for coefficient, word in zip(coefficients, words, strict=True))

    @abstractmethod
    def format_pauli_word(self, word: PauliWord, num_qubits: int) -> str:
        """Return the expression for the Pauli operator `word` in a circuit of `num_qubits` qubits."""

    @abstractmethod
    def format_conditional(self, wire: str, outcome: int, body: list[str]) -> list[str]:
        """Return the lines that measure `wire` and execute the lines of `body` if the result is `outcome`."""


class PennyLaneDialect(Dialect):
    """PennyLane, in which gates are queued by calling them and inputs may have batch dimensions."""

    name = "pennylane"
    notation = Notation(
        "PennyLane", {name: f"qml.math.{_INVERSE_FUNCTION_NAMES.get(name, name)}" for name in FUNCTIONS}
    )
    builder_parameters = ()
    input_template = "inputs[..., {}]"
    reset_template = "qml.measure({}, reset=True)"

    def find_unsupported_gates(self, operations: Iterable[Operation]) -> set[str]:
        """Return the gates whose angles depend on different variable types.

        A PennyLane gate fails if one of its angles is a tensor and another is a float.
        """

        def get_variable_types(angle: Angle) -> frozenset[type]:
            return frozenset(map(type, iter_variables(angle)))

        gates = (gate for operation in operations for gate in operation.iter_gates())
        return {gate.name for gate in gates if len(set(map(get_variable_types, gate.angles))) > 1}

    def format_gate(self, gate_name: str, angles: list[str], wires: list[str]) -> tuple[str, list[str]]:
        return f"qml.{gate_name}", [*angles, f"wires={wires[0]}" if len(wires) == 1 else f"wires=[{', '.join(wires)}]"]

    def format_pauli_word(self, word: PauliWord, num_qubits: int) -> str:
        return " @ ".join(f"qml.{pauli}({qubit})" for qubit, pauli in _get_paulis_by_qubit(word).items()) or "qml.I(0)"

    def format_weighted_sum(self, coefficients: list[str], words: list[str]) -> str:
        return f"qml.dot([{', '.join(coefficients)}], [{', '.join(words)}])"

    def format_conditional(self, wire: str, outcome: int, body: list[str]) -> list[str]:
        return [
            "def apply_branch():",
            *indent_lines(body),
            "",
            f"qml.cond(qml.measure({wire}) == {outcome}, apply_branch)()",
        ]


class QiskitDialect(Dialect):
    """Qiskit, in which qubit 0 is the least significant bit."""

    name = "qiskit"
    # NumPy delegates these functions to ParameterExpression, which has neither sqrt nor tanh.
    notation = Notation(
        "Qiskit", {f: f"np.{_INVERSE_FUNCTION_NAMES.get(f, f)}" for f in FUNCTIONS if f not in ("sqrt", "tanh")}
    )
    qubit_0_is_low_bit = True
    reset_template = "qc.reset({})"

    def format_pauli_word(self, word: PauliWord, num_qubits: int) -> str:
        paulis_by_qubit = _get_paulis_by_qubit(word)
        return 'SparsePauliOp("{}")'.format(
            "".join(paulis_by_qubit.get(qubit, "I") for qubit in reversed(range(num_qubits)))
        )

    def format_conditional(self, wire: str, outcome: int, body: list[str]) -> list[str]:
        return [f"qc.measure({wire}, {wire})", f"with qc.if_test(({wire}, {outcome})):", *indent_lines(body)]


class PytketDialect(Dialect):
    """pytket, in which symbolic angles are SymPy expressions in half-turns."""

    name = "pytket"
    notation = Notation("pytket", {name: f"sympy.{name}" for name in FUNCTIONS})
    reset_template = "qc.Reset({})"

    def format_gate(self, gate_name: str, angles: list[str], wires: list[str]) -> tuple[str, list[str]]:
        return super().format_gate(
            gate_name, angles, [f"[{', '.join(wires)}]"] if gate_name == "add_barrier" else wires
        )

    def convert_angle(self, angle: Angle) -> Angle:
        """Convert `angle` from radians to half-turns."""
        if isinstance(angle, float) and (ratio := find_multiple_of_pi(angle)):
            return float(ratio)
        return Arithmetic("/", angle, pi)

    def format_pauli_word(self, word: PauliWord, num_qubits: int) -> str:
        entries = ", ".join(f"Qubit({qubit}): Pauli.{pauli}" for qubit, pauli in _get_paulis_by_qubit(word).items())
        return f"QubitPauliString({{{entries}}})"

    def format_weighted_sum(self, coefficients: list[str], words: list[str]) -> str:
        entries = ", ".join(f"{word}: {coefficient}" for coefficient, word in zip(coefficients, words, strict=True))
        return f"QubitPauliOperator({{{entries}}})"

    def format_conditional(self, wire: str, outcome: int, body: list[str]) -> list[str]:
        condition = f"condition_bits=[bit], condition_value={outcome}"
        return [
            "outer_qc = qc",
            "qc = Circuit(outer_qc.n_qubits)",
            f'bit = Bit("m", {wire})',
            *body,
            f"outer_qc.Measure(Qubit({wire}), bit)",
            "for command in qc.get_commands():",
            f"    outer_qc.add_gate(command.op, command.args, {condition})",
        ]


DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect for dialect in (PennyLaneDialect(), QiskitDialect(), PytketDialect())
}


def get_dialect(sdk: str) -> Dialect:
    """Return the dialect of the SDK named `sdk`, or raise `UserError` if there is none."""
    if sdk not in DIALECTS:
        raise UserError(f"there is no SDK `{sdk}`; {suggest_name(sdk, DIALECTS) or 'choose ' + ', '.join(DIALECTS)}")
    return DIALECTS[sdk]


def _get_paulis_by_qubit(word: PauliWord) -> dict[int, str]:
    return {int(qubit): pauli for qubit, pauli in zip(word.qubits, word.letters, strict=True)}
