"""Generates OpenQASM 2 and OpenQASM 3 programs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from textwrap import wrap

from qtlc import __version__
from qtlc.analysis.measurement_groups import MeasurementGroup, group_observables
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.angles import Angle, Arithmetic, FixedWeight, FunctionCall, Input, Variable, Weight, iter_variables
from qtlc.ir.circuit import Block, Circuit, Conditional, Operation, Reset
from qtlc.ir.conditionals import expose_measurements, flatten_conditionals
from qtlc.ir.gates import GATES
from qtlc.targets.notation import (
    MAX_LINE_LENGTH,
    Notation,
    format_constant,
    make_identifiers,
    sanitize_comment,
    wrap_list,
)
from qtlc.targets.subroutines import SubroutineTable

_VARIABLE_PREFIXES = {Input: "x", Weight: "w", FixedWeight: "f"}
_KEYWORDS = """
    angle arccos arcsin arctan array barrier bit bool box break cal case ceiling complex const continue cos creg
    ctrl def defcal default delay duration durationof else end euler exp extern false float floor for gate gphase id
    if im in include input int inv let ln log measure mod mutable negctrl opaque output phase cphase pi pow pragma
    qreg qubit readonly reset return sin sqrt stretch switch tan tau true u1 u2 uint void while c q cu
"""
# Gates that Qiskit or pytket add to their versions of `qelib1.inc`. Blocks must not take these names.
_EXTENDED_QELIB_GATES = (
    "u u0 csx csxdg cs csdg cv cvdg v vdg ecr rccx rc3x c3x c3sqrtx c4x tk2 phasedx zzmax iswapmax fsim bridge"
)


@dataclass(frozen=True)
class QasmVersion:
    """The syntax of one OpenQASM version.

    Attributes:
        target: The target name in the gate table.
        notation: The syntax of arithmetic in angles.
        header: The version and include statements.
        qubit_declaration: The format string that declares the quantum register, given its size.
        bit_declaration: The format string that declares a classical register, given `name` and `size`.
        measure_statement: The format string that measures `qubit` into bit `bit` of the register `name`.
        reserved: The names that blocks must not take, in addition to the keywords.
    """

    target: str
    notation: Notation
    header: tuple[str, str]
    qubit_declaration: str
    bit_declaration: str
    measure_statement: str
    reserved: tuple[str, ...] = ()


_COMMON_FUNCTIONS = {name: name for name in ("sin", "cos", "tan", "exp", "sqrt")}
QASM_VERSIONS = {
    "qasm2": QasmVersion(
        "qasm2",
        Notation("OpenQASM 2", _COMMON_FUNCTIONS | {"log": "ln"}, power="^"),
        ("OPENQASM 2.0;", 'include "qelib1.inc";'),
        "qreg q[{}];",
        "creg {name}[{size}];",
        "measure q[{qubit}] -> {name}[{bit}];",
        (*GATES, *_EXTENDED_QELIB_GATES.split()),
    ),
    "qasm3": QasmVersion(
        "qasm3",
        Notation(
            "OpenQASM 3", _COMMON_FUNCTIONS | {"log": "log", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}
        ),
        ("OPENQASM 3.0;", 'include "stdgates.inc";'),
        "qubit[{}] q;",
        "bit[{size}] {name};",
        "{name}[{bit}] = measure q[{qubit}];",
    ),
}


def generate_qasm_source(circuit: Circuit, target: str, name: str, notes: Sequence[str] = ()) -> str:
    """Generate an OpenQASM program whose parameters are the unbound inputs and weights of `circuit`.

    The program ends with measurements if a single measurement setting gives every output.

    Args:
        circuit: The circuit to write.
        target: "qasm2" or "qasm3".
        name: The model's name, for the header comment.
        notes: Further paragraphs for the header comment.

    Raises:
        UserError: If the circuit has unbound amplitudes, or if OpenQASM 2 would need free parameters.
    """
    circuit.reject_matrix_product("OpenQASM", "run the model in qtlc")
    if circuit.amplitudes:
        raise UserError("OpenQASM has no symbolic amplitudes: give one sample's inputs, or choose a Python target")
    circuit = flatten_conditionals(circuit)
    if circuit.num_copies == 1:
        circuit = next(circuit.iter_copies())
    if target == "qasm2":
        _check_no_free_parameters(circuit)
    groups = group_observables(circuit.observables)
    group = groups[0] if len(groups) == 1 else None
    operations = list(_unfold_unsupported_blocks(expose_measurements(circuit.operations)))
    if group:
        operations.extend(group.get_basis_rotations())
    writer = _QasmWriter(QASM_VERSIONS[target], circuit, operations)
    notes = [f"The circuit of `{name}`. Written by qtlc {__version__}.", *notes, *_describe_outputs(circuit, group)]
    comments = [f"// {line}" for note in notes for line in wrap(sanitize_comment(note), MAX_LINE_LENGTH - 3)]
    paragraphs = [comments, list(writer.version.header), *writer.format_definitions(), *writer.format_program(group)]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def list_outcome_registers(circuit: Circuit) -> list[str]:
    """Return the names of the one-bit registers, declared after `c`, that store mid-circuit outcomes."""
    operations = expose_measurements(flatten_conditionals(circuit).operations)
    conditionals = (operation for operation in operations if isinstance(operation.gate, Conditional))
    return sorted({f"m{int(operation.wires[0])}" for operation in conditionals})


def _check_no_free_parameters(circuit: Circuit) -> None:
    if circuit.ensembles:
        raise UserError(f"an OpenQASM 2 program cannot hold {circuit.num_copies:,} copies of a circuit; use OpenQASM 3")
    counts = {"input": circuit.num_inputs, "weight": circuit.num_weights}
    missing_options = [f"its {format_count(count, noun)} with --{noun}s" for noun, count in counts.items() if count]
    if missing_options:
        raise UserError(f"OpenQASM 2 has no free parameters; give {' and '.join(missing_options)}, or use OpenQASM 3")


def _describe_outputs(circuit: Circuit, group: MeasurementGroup | None) -> Iterator[str]:
    outputs = " ".join(str(observable).replace(" ", "") for observable in circuit.observables)
    yield f"Its outputs: {outputs}"
    if group is None:
        yield "No single measurement setting gives all outputs, so the program only prepares the state."
    if circuit.ensembles:
        yield f"It has {circuit.num_copies} copies, each with its own values of f0, f1, ...:"
        yield from (", ".join(map(format_constant, values)) for values in circuit.iter_fixed_values())


def _unfold_unsupported_blocks(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Unfold the blocks that importers reject as gate definitions, according to `_is_importable`."""
    for operation in operations:
        gate = operation.gate
        if isinstance(gate, str) or operation.has_measurement or operation.is_barrier or _is_importable(gate):
            yield operation
        else:
            yield from _unfold_unsupported_blocks(operation.unfold_block())


def _list_gate_calls(operation: Operation) -> list[Operation]:
    """Return the gates that `operation` calls, inlining a block that measures, which no gate definition can do."""
    if operation.has_measurement:
        return list(_unfold_unsupported_blocks(operation.unfold_block()))
    return [operation]


def _is_importable(node: Block | Angle) -> bool:
    """Return whether `node` is a linear angle, or a block with no barrier, unused angle or nonlinear angle."""
    match node:
        case Block(_, _, angle_count, body):
            angles = [angle for operation in body for angle in operation.angles]
            nested_blocks = [operation.gate for operation in body if isinstance(operation.gate, Block)]
            uses_all_angles = len({variable for angle in angles for variable in iter_variables(angle)}) == angle_count
            return uses_all_angles and not node.has_barrier and all(map(_is_importable, [*angles, *nested_blocks]))
        case Arithmetic(symbol, left, right):
            if isinstance(right, float):
                is_linear = symbol in "*/"
            elif isinstance(left, float):
                is_linear = symbol == "*"
            else:
                is_linear = symbol in "+-"
            is_negation = symbol == "-" and left == 0.0
            return (is_linear or is_negation) and _is_importable(left) and _is_importable(right)
    return not isinstance(node, FunctionCall)


class _QasmWriter:
    """Formats `operations` as paragraphs of lines in one OpenQASM `version`."""

    def __init__(self, version: QasmVersion, circuit: Circuit, operations: list[Operation]) -> None:
        self.version = version
        self.num_qubits = int(circuit.num_qubits)
        self.operations = operations
        num_fixed = sum(ensemble.count for ensemble in circuit.ensembles)
        counts = {Input: circuit.num_inputs, Weight: circuit.num_weights, FixedWeight: num_fixed}
        self.free_parameters = {
            kind: _make_numbered_names(_VARIABLE_PREFIXES[kind], count) for kind, count in counts.items() if count
        }
        gate_names = [gate.target_names.get(version.target, "") for gate in GATES.values()]
        parameters = [name for names in self.free_parameters.values() for name in names]
        self.registers = list_outcome_registers(circuit)
        self.reserved = {*_KEYWORDS.split(), *version.reserved, *gate_names, *parameters, *self.registers}
        self.subroutines = SubroutineTable(
            [gate for operation in operations for gate in _list_gate_calls(operation)], version.target, self.reserved
        )

    def format_definitions(self) -> Iterator[list[str]]:
        """Yield the lines of the gate definition of each block."""
        for block, name in self.subroutines.names.items():
            angles = _make_numbered_names("t", block.num_angles)
            wires = make_identifiers(
                block.wires, self.reserved - {"c", "q"} | {*angles, *self.subroutines.names.values()}
            )
            body = [line for operation in block.body for line in self._format_call(operation, wires, angles)]
            yield _format_definition(name, angles, wires, body)

    def format_program(self, group: MeasurementGroup | None) -> Iterator[list[str]]:
        """Yield the declarations, each layer, and the final measurements of `group` if it is not None."""
        version = self.version
        qubits = [f"q[{index}]" for index in range(self.num_qubits)]
        parameter_names = [name for names in self.free_parameters.values() for name in names]
        register_sizes = ({"c": len(group.qubits)} if group else {}) | dict.fromkeys(self.registers, 1)
        yield [f"input float[64] {name};" for name in parameter_names]
        bit_declarations = [
            version.bit_declaration.format(name=name, size=size) for name, size in register_sizes.items()
        ]
        yield [version.qubit_declaration.format(self.num_qubits), *bit_declarations]
        yield from self._format_layers(qubits)
        if group:
            yield [
                version.measure_statement.format(qubit=int(qubit), name="c", bit=bit)
                for bit, qubit in enumerate(group.qubits)
            ]

    def _format_layers(self, wires: Sequence[str]) -> Iterator[list[str]]:
        for layer, layer_operations in groupby(self.operations, lambda operation: operation.layer):
            title = [f"// Layer {sanitize_comment(layer)}"] if layer else []
            yield title + [line for operation in layer_operations for line in self._format_statement(operation, wires)]

    def _format_statement(self, operation: Operation, wires: Sequence[str]) -> Iterator[str]:
        qubit = int(operation.wires[0])
        condition = ""
        if isinstance(operation.gate, Reset):
            yield f"reset {wires[qubit]};"
        elif isinstance(operation.gate, Conditional):
            yield self.version.measure_statement.format(qubit=qubit, name=f"m{qubit}", bit=0)
            condition = f"if (m{qubit} == {int(operation.gate.outcome)}) "
        for gate in _list_gate_calls(operation):
            first, *rest = self._format_call(gate, wires, [])
            yield from (condition + first, *rest)

    def _format_call(self, operation: Operation, wires: Sequence[str], block_angles: Sequence[str]) -> list[str]:
        def format_variable(variable: Variable) -> str:
            return self.free_parameters.get(type(variable), block_angles)[variable.index]

        name = self.subroutines.get_name(operation)
        wire_list = ", ".join(wires[wire] for wire in operation.wires)
        angles = [self.version.notation.format_angle(angle, format_variable) for angle in operation.angles]
        if not angles:
            return [f"{name} {wire_list};"]
        return wrap_list(f"{name}(", angles, f") {wire_list};", MAX_LINE_LENGTH - 4)


def _make_numbered_names(prefix: str, count: int) -> list[str]:
    """Return `count` names with zero-padded indices, so that an importer that sorts by name preserves their order."""
    return [f"{prefix}{index:0{len(str(count - 1))}}" for index in range(count)]


def _format_definition(name: str, angles: list[str], wires: list[str], body: list[str]) -> list[str]:
    ending = f" {', '.join(wires)} {{"
    header = wrap_list(f"gate {name}(", angles, f"){ending}") if angles else [f"gate {name}{ending}"]
    return [*header, *(f"    {line}" for line in body), "}"]
