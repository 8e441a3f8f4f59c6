"""Imports OpenQASM 2, OpenQASM 3 and QPY, through Qiskit's parsers."""

import contextlib
import io
import operator
import re
from collections.abc import Iterable
from pathlib import Path

import openqasm3
import qiskit_qasm3_import
import sympy
from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError
from openqasm3.visitor import QASMTransformer
from qiskit import QuantumCircuit, qasm2, qpy
from qiskit.exceptions import QiskitError

from qtlc.diagnostics import UserError
from qtlc.importers.errors import UnsupportedImportError
from qtlc.importers.expressions import assign_variables, convert_constant, convert_expression, list_parameter_names
from qtlc.importers.qiskit_importer import convert_qiskit_circuit, import_qiskit_circuit
from qtlc.ir.circuit import Circuit

MAX_REGISTER_SIZE = 99_999
_COMMENT_PATTERN = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_REGISTER_SIZE_PATTERN = re.compile(r"\b(?:[qc]reg\s+\w+|(?:qu)?bit)\s*\[\s*(\d+)")
_QPY_SIGNATURE = b"QISKIT"
_CONSTANTS = {"pi": sympy.pi, "π": sympy.pi, "tau": 2 * sympy.pi, "τ": 2 * sympy.pi, "euler": sympy.E, "ℇ": sympy.E}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
_FUNCTIONS = {
    **{name: getattr(sympy, name) for name in ("sin", "cos", "tan", "exp", "log", "sqrt")},
    **{"arcsin": sympy.asin, "arccos": sympy.acos, "arctan": sympy.atan},
}


def import_circuit_file(path: Path, inputs: str | Iterable[str], observables: Iterable[str] | None) -> Circuit:
    """Import the OpenQASM or QPY file at `path`. `qtlc.from_qasm` documents the other arguments."""
    content = path.read_bytes()
    try:
        if content.startswith(_QPY_SIGNATURE):
            return import_qiskit_circuit(_load_qpy(content), inputs, None, observables)
        return import_qasm(content.decode("utf-8-sig"), inputs, observables)
    except UnicodeDecodeError:
        raise UserError(f"{path} is neither OpenQASM in UTF-8 nor QPY") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def import_qasm(text: str, inputs: str | Iterable[str], observables: object) -> Circuit:
    """Convert the OpenQASM program `text` to a circuit. `qtlc.from_qasm` documents the arguments."""
    code = _COMMENT_PATTERN.sub(" ", text)
    if not code.strip():
        raise UserError("the OpenQASM program is empty")
    if any(float(size) > MAX_REGISTER_SIZE for size in _REGISTER_SIZE_PATTERN.findall(code)):
        raise UserError(f"a register may have at most {MAX_REGISTER_SIZE:,} qubits or bits")
    if re.match(r"\s*OPENQASM\s+2", code) or (not re.search(r"\bOPENQASM\b", code) and "qelib1.inc" in code):
        return import_qiskit_circuit(_parse_qasm2(text, code), inputs, None, observables)

    program = _parse_qasm3(text)
    parameter_names = [
        statement.identifier.name
        for statement in program.statements
        if isinstance(statement, ast.IODeclaration) and statement.io_identifier == ast.IOKeyword.input
    ]
    input_names = list_parameter_names(inputs, parameter_names)
    variables, num_weights = assign_variables(parameter_names, input_names, None)
    extractor = _NonlinearAngleExtractor(parameter_names)
    program = extractor.visit(program)
    for name, expression in extractor.expressions.items():
        variables[name] = convert_expression(expression, variables)
        program.statements.insert(0, ast.IODeclaration(ast.IOKeyword.input, ast.FloatType(None), ast.Identifier(name)))
    try:
        source = qiskit_qasm3_import.convert(program)
    except (qiskit_qasm3_import.ConversionError, QiskitError, ArithmeticError, LookupError, TypeError) as error:
        raise UnsupportedImportError("the OpenQASM 3 program", str(error)) from None
    return convert_qiskit_circuit(source, variables, len(input_names), num_weights, observables)


def _load_qpy(content: bytes) -> QuantumCircuit:
    try:
        circuits = qpy.load(io.BytesIO(content))
    except Exception as error:  # a truncated file can raise almost any type
        raise UserError(f"Qiskit cannot read this QPY file ({error})") from None
    if len(circuits) != 1:
        raise UserError(f"the QPY file has {len(circuits)} circuits; save one circuit in each file")
    return circuits[0]


def _parse_qasm2(text: str, code: str) -> QuantumCircuit:
    """Parse `text`, with Qiskit's extra gates unless `code`, the text without comments, defines their names."""
    defined_names = set(re.findall(r"\b(?:gate|opaque|qreg|creg)\s+(\w+)", code))
    extra_gates = [
        qasm2.CustomInstruction(gate.name, gate.num_params, gate.num_qubits, gate.constructor, builtin=True)
        for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS
        if gate.name not in defined_names and gate.builtin
    ]
    try:
        return qasm2.loads(
            text, include_path=(), custom_instructions=extra_gates, custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL
        )
    except (QiskitError, RecursionError) as error:
        raise UserError(f"invalid OpenQASM 2: {getattr(error, 'message', error)}") from None


def _parse_qasm3(text: str) -> ast.Program:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # ANTLR also prints its errors
            return openqasm3.parse(text)
    except (QASM3ParsingError, RecursionError) as error:
        # A syntax error has no message, and its cause holds the token at which the parser stopped.
        cause_arguments = error.__cause__.args if error.__cause__ else ()
        token = getattr(cause_arguments[0], "offendingToken", None) if cause_arguments else None
        description = f"line {token.line}, column {token.column + 1}: unexpected `{token.text}`" if token else error
        raise UserError(f"invalid OpenQASM 3: {description}") from None


class _NonlinearAngleExtractor(QASMTransformer):
    """Replaces each function call and power of a program's inputs by a new input, since Qiskit converts neither.

    Attributes:
        expressions: The expression that each new input stands for, by name.
    """

    def __init__(self, parameter_names: Iterable[str]) -> None:
        self._symbols = _CONSTANTS | {name: sympy.Symbol(name) for name in parameter_names}
        self.expressions: dict[str, sympy.Expr] = {}

    def visit_QuantumGateDefinition(self, node: ast.QuantumGateDefinition) -> ast.QuantumGateDefinition:
        return node  # its names are the gate's own parameters

    def visit_QuantumGate(self, node: ast.QuantumGate) -> ast.QuantumGate:
        node.arguments = [self._extract(argument) for argument in node.arguments]
        return node

    def _extract(self, node: ast.Expression) -> ast.Expression:
        if isinstance(node, ast.FunctionCall) or (isinstance(node, ast.BinaryExpression) and node.op.name == "**"):
            name = f"qtlc_expression_{len(self.expressions)}"
            self.expressions[name] = self._convert_to_sympy(node)
            return ast.Identifier(name)
        if isinstance(node, ast.BinaryExpression):
            node.lhs = self._extract(node.lhs)
            node.rhs = self._extract(node.rhs)
        elif isinstance(node, ast.UnaryExpression):
            node.expression = self._extract(node.expression)
        return node

    def _convert_to_sympy(self, node: ast.Expression) -> sympy.Expr:
        """Convert `node`. Constants are rounded to floats at once, because SymPy would compute any power exactly."""
        expression = self._convert_node(node)
        return sympy.Float(convert_constant(complex(expression))) if expression.is_number else expression

    def _convert_node(self, node: ast.Expression) -> sympy.Expr:
        match node:
            case ast.IntegerLiteral() | ast.FloatLiteral():
                return sympy.Float(node.value)
            case ast.Identifier() if node.name in self._symbols:
                return self._symbols[node.name]
            case ast.UnaryExpression() if node.op.name == "-":
                return -self._convert_to_sympy(node.expression)
            case ast.BinaryExpression() if node.op.name in _OPERATORS and not _is_integer_division(node):
                return _OPERATORS[node.op.name](self._convert_to_sympy(node.lhs), self._convert_to_sympy(node.rhs))
            case ast.FunctionCall() if node.name.name in _FUNCTIONS and len(node.arguments) == 1:
                return _FUNCTIONS[node.name.name](self._convert_to_sympy(node.arguments[0]))
        raise UnsupportedImportError(
            f"the expression `{openqasm3.dumps(node)}`",
            f"a power, or a call of {', '.join(_FUNCTIONS)}, may use only inputs and real arithmetic",
        )


def _is_integer_division(node: ast.BinaryExpression) -> bool:
    """Return whether `node` divides integers, which OpenQASM 3 truncates."""
    return node.op.name == "/" and all(isinstance(operand, ast.IntegerLiteral) for operand in (node.lhs, node.rhs))
