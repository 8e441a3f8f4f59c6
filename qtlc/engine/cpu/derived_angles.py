"""Evaluates and differentiates derived angles, which are not affine in a single weight or input, without autograd."""

import math
from collections.abc import Sequence

import numpy as np

from qtlc.engine.compilation import compile_kernel
from qtlc.engine.cpu.vjp import ForwardFunction, VjpFunction
from qtlc.engine.planning.graph import SAMPLE
from qtlc.ir.angles import Angle, Arithmetic, FunctionCall, Input, Weight
from qtlc.kernel_cache import define_kernel

_LOAD_WEIGHT, _LOAD_INPUT, _LOAD_CONSTANT, _STORE_RESULT = range(4)
_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _POWER = range(4, 9)
_SIN, _COS, _TAN, _ASIN, _ACOS, _ATAN, _TANH, _EXP, _LOG, _SQRT = range(9, 19)
_OPCODES = {
    "+": _ADD,
    "-": _SUBTRACT,
    "*": _MULTIPLY,
    "/": _DIVIDE,
    "^": _POWER,
    "sin": _SIN,
    "cos": _COS,
    "tan": _TAN,
    "asin": _ASIN,
    "acos": _ACOS,
    "atan": _ATAN,
    "tanh": _TANH,
    "exp": _EXP,
    "log": _LOG,
    "sqrt": _SQRT,
}
_BLOCK_SIZE = 32  # the rows that one instruction processes at a time


class AngleProgram:
    """A straight-line program that copies each row and appends the values of some angle expressions.

    An instruction is (opcode, a, b). For arithmetic, a and b are the indices of earlier instructions. A load reads
    element b of its array, and a store writes the value of instruction a to column b. Equal subexpressions are one
    instruction.

    Args:
        angles: The expressions to evaluate.
        input_offset: The column of a row that holds input 0.
        row_width: The number of columns to copy, after which the results follow.
        dtype: The dtype of the weights and the rows.

    Attributes:
        reads_weights: Whether any expression contains a weight.
    """

    def __init__(self, angles: Sequence[Angle], input_offset: int, row_width: int, dtype: np.dtype) -> None:
        self._input_offset = input_offset
        self._row_width = row_width
        self._extended_width = row_width + len(angles)
        self._instructions: dict[tuple[int, int, int], int] = {}
        self._constants: dict[float, int] = {}
        for column, angle in enumerate(angles, row_width):
            self._emit(_STORE_RESULT, self._emit_expression(angle), column)
        self.reads_weights = any(opcode == _LOAD_WEIGHT for opcode, _, _ in self._instructions)
        self._code = np.array(list(self._instructions), np.int64), np.array(list(self._constants), float)
        weights = np.zeros(0, dtype)
        rows = np.zeros((0, 0), dtype)
        self._extend = compile_kernel(_extend_rows, *self._code, weights, rows, row_width, rows)
        self._backpropagate = compile_kernel(_backpropagate_rows, *self._code, weights, rows, rows, weights, rows)

    def extend_rows(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return `rows` with the angles appended, shape (samples, row_width + angles)."""
        extended = np.empty((len(rows), self._extended_width), rows.dtype)
        self._extend(*self._code, weights, rows, self._row_width, extended)
        return extended

    def backpropagate(
        self, weights: np.ndarray, extended: np.ndarray, grad_extended: np.ndarray, grad_weights: np.ndarray
    ) -> np.ndarray:
        """Backpropagate through a call of `extend_rows`.

        Args:
            weights: The weights of that call.
            extended: Its result.
            grad_extended: The gradient of `extended`.
            grad_weights: The array to which the gradient of `weights` is added.

        Returns:
            The gradient of the rows, shape (samples, row_width).
        """
        grad_rows = np.empty((len(extended), self._row_width), extended.dtype)
        self._backpropagate(*self._code, weights, extended, grad_extended, grad_weights, grad_rows)
        return grad_rows

    def _emit_expression(self, angle: Angle) -> int:
        """Emit the instructions of `angle` and return the index of the one that has its value."""
        match angle:
            case FunctionCall(function, argument):
                operand = self._emit_expression(argument)
                return self._emit(_OPCODES[function], operand, operand)
            case Arithmetic(symbol, left, right):
                return self._emit(_OPCODES[symbol], self._emit_expression(left), self._emit_expression(right))
            case Weight(index):
                return self._emit(_LOAD_WEIGHT, 0, index)
            case Input(index):
                return self._emit(_LOAD_INPUT, 0, self._input_offset + index)
        assert isinstance(angle, float | int)
        return self._emit(_LOAD_CONSTANT, 0, self._constants.setdefault(angle, len(self._constants)))

    def _emit(self, opcode: int, a: int, b: int) -> int:
        """Append an instruction unless an equal one exists, and return its index."""
        return self._instructions.setdefault((opcode, a, b), len(self._instructions))


def add_derived_columns(inner: ForwardFunction, program: AngleProgram) -> ForwardFunction:
    """Return a function that appends the angles of `program` to each row and calls `inner`."""

    def run_forward(weights: np.ndarray, rows: np.ndarray, gradient_flags: int) -> tuple[np.ndarray, VjpFunction]:
        extended = program.extend_rows(weights, rows)
        outputs, inner_vjp = inner(weights, extended, gradient_flags)
        if not (gradient_flags & SAMPLE or program.reads_weights):
            return outputs, inner_vjp
        weights = weights.copy()

        def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            grad_weights, grad_extended = inner_vjp(grad_outputs)
            return grad_weights, program.backpropagate(weights, extended, grad_extended, grad_weights)

        return outputs, compute_vjp

    return run_forward


def add_derived_weights(inner: ForwardFunction, program: AngleProgram) -> ForwardFunction:
    """Return a function that appends the angles of `program` to the weights, as to one row, and calls `inner`."""

    def run_forward(weights: np.ndarray, rows: np.ndarray, gradient_flags: int) -> tuple[np.ndarray, VjpFunction]:
        extended = program.extend_rows(weights, weights[None])
        outputs, inner_vjp = inner(extended[0], rows, gradient_flags)

        def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            grad_extended, grad_rows = inner_vjp(grad_outputs)
            indirect_gradient = np.zeros_like(weights)
            direct_gradient = program.backpropagate(extended[0], extended, grad_extended[None], indirect_gradient)[0]
            return direct_gradient + indirect_gradient, grad_rows

        return outputs, compute_vjp

    return run_forward


@define_kernel(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _evaluate_operation(opcode: int, a: float, b: float) -> tuple[float, float, float]:
    """Return the value of an arithmetic instruction and its derivatives with respect to `a` and `b`."""
    if opcode == _ADD:
        return a + b, 1.0, 1.0
    if opcode == _SUBTRACT:
        return a - b, 1.0, -1.0
    if opcode == _MULTIPLY:
        return a * b, b, a
    if opcode == _DIVIDE:
        return a / b, 1 / b, -a / (b * b)
    if opcode == _POWER:
        return a**b, b * a ** (b - 1) if b else 0.0, a**b * math.log(a) if a else 0.0
    if opcode == _SIN:
        return math.sin(a), math.cos(a), 0.0
    if opcode == _COS:
        return math.cos(a), -math.sin(a), 0.0
    if opcode == _TAN:
        return math.tan(a), 1 + math.tan(a) ** 2.0, 0.0
    if opcode == _ASIN:
        return math.asin(a), 1 / math.sqrt(1 - a * a), 0.0
    if opcode == _ACOS:
        return math.acos(a), -1 / math.sqrt(1 - a * a), 0.0
    if opcode == _ATAN:
        return math.atan(a), 1 / (1 + a * a), 0.0
    if opcode == _TANH:
        return math.tanh(a), 1 - math.tanh(a) ** 2.0, 0.0
    if opcode == _EXP:
        return math.exp(a), math.exp(a), 0.0
    if opcode == _LOG:
        return math.log(a), 1 / a, 0.0
    return math.sqrt(a), 0.5 / math.sqrt(a), 0.0


@define_kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _evaluate_block(
    instructions: np.ndarray, constants: np.ndarray, weights: np.ndarray, rows: np.ndarray, values: np.ndarray
) -> None:
    """Write the value of each instruction for each of `rows` to `values`, of shape (instructions, block size)."""
    row_count = len(rows)
    for index in range(len(instructions)):
        opcode, a, b = instructions[index, 0], np.uintp(instructions[index, 1]), np.uintp(instructions[index, 2])
        if opcode == _LOAD_INPUT:
            for row in range(row_count):
                values[index, row] = rows[row, b]
        elif opcode in (_LOAD_WEIGHT, _LOAD_CONSTANT):
            value = weights[b] if opcode == _LOAD_WEIGHT else constants[b]
            for row in range(row_count):
                values[index, row] = value
        elif opcode == _ADD:
            for row in range(row_count):
                values[index, row] = values[a, row] + values[b, row]
        elif opcode == _MULTIPLY:
            for row in range(row_count):
                values[index, row] = values[a, row] * values[b, row]
        elif opcode != _STORE_RESULT:
            for row in range(row_count):
                values[index, row] = _evaluate_operation(opcode, values[a, row], values[b, row])[0]


@define_kernel(nogil=True, no_cfunc_wrapper=True)
def _extend_rows(
    instructions: np.ndarray,
    constants: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    row_width: int,
    extended: np.ndarray,
) -> None:
    """Fill `extended` with the first `row_width` columns of `rows`, and the results of the program."""
    for row in range(len(rows)):
        for column in range(row_width):
            extended[row, column] = rows[row, column]
    values = np.empty((len(instructions), min(_BLOCK_SIZE, len(rows))))
    for start in range(0, len(rows), _BLOCK_SIZE):
        block = extended[start : start + _BLOCK_SIZE]
        _evaluate_block(instructions, constants, weights, block, values)
        for index in range(len(instructions)):
            opcode, a, b = instructions[index, 0], np.uintp(instructions[index, 1]), np.uintp(instructions[index, 2])
            if opcode == _STORE_RESULT:
                for row in range(len(block)):
                    block[row, b] = values[a, row]


@define_kernel(nogil=True, no_cfunc_wrapper=True)
def _backpropagate_rows(
    instructions: np.ndarray,
    constants: np.ndarray,
    weights: np.ndarray,
    extended: np.ndarray,
    grad_extended: np.ndarray,
    grad_weights: np.ndarray,
    grad_rows: np.ndarray,
) -> None:
    """Write `grad_rows` and add to `grad_weights`, as `AngleProgram.backpropagate` specifies."""
    for row in range(len(grad_rows)):
        for column in range(grad_rows.shape[1]):
            grad_rows[row, column] = grad_extended[row, column]
    values = np.empty((len(instructions), min(_BLOCK_SIZE, len(extended))))
    for start in range(0, len(extended), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        _evaluate_block(instructions, constants, weights, extended[block], values)
        _backpropagate_block(instructions, values, grad_extended[block], grad_weights, grad_rows[block])


@define_kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _backpropagate_block(
    instructions: np.ndarray,
    values: np.ndarray,
    grad_extended: np.ndarray,
    grad_weights: np.ndarray,
    grad_rows: np.ndarray,
) -> None:
    """Add one block's gradients to `grad_weights` and `grad_rows`, given the `values` from `_evaluate_block`."""
    row_count = len(grad_extended)
    gradients = np.zeros(values.shape)
    for index in range(len(instructions) - 1, -1, -1):
        opcode, a, b = instructions[index, 0], np.uintp(instructions[index, 1]), np.uintp(instructions[index, 2])
        if opcode == _STORE_RESULT:
            for row in range(row_count):
                gradients[a, row] += grad_extended[row, b]
        elif opcode == _LOAD_WEIGHT:
            total = 0.0
            for row in range(row_count):
                total += gradients[index, row]
            grad_weights[b] += total
        elif opcode == _LOAD_INPUT:
            for row in range(row_count):
                grad_rows[row, b] += gradients[index, row]
        elif opcode == _MULTIPLY:
            for row in range(row_count):
                gradients[a, row] += gradients[index, row] * values[b, row]
            for row in range(row_count):
                gradients[b, row] += gradients[index, row] * values[a, row]
        elif opcode != _LOAD_CONSTANT:
            for row in range(row_count):
                _, derivative_a, derivative_b = _evaluate_operation(opcode, values[a, row], values[b, row])
                gradients[a, row] += gradients[index, row] * derivative_a
                gradients[b, row] += gradients[index, row] * derivative_b
