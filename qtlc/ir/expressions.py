"""Compiles the expressions of `compute` stages and written losses to straight-line programs, and differentiates them.

The expressions are trees of the nodes in `qtlc.ir.angles`, with a few more functions than a gate's angle may use. A
program evaluates each distinct subexpression once. Its derivative is another program, so a back end that can run
programs needs no derivative rules of its own.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from qtlc.ir.angles import (
    FUNCTIONS,
    OPERATORS,
    Angle,
    Arithmetic,
    FunctionCall,
    Input,
    Parameter,
    Weight,
)

ExpressionTree = Angle
"""An expression in which `Input` is a differentiable operand, `Weight` a weight and `Parameter` a sample's target."""

STAGE_FUNCTIONS = ("abs", "relu", "sigmoid", "softplus")
STAGE_OPERATORS = ("max", "min")
"""The functions and binary operators that an expression may use, but a gate's angle may not."""

LEAF_OPCODES = ("constant", "input", "weight", "target", "output_gradient")
# Only derivatives use "sign" and "mask". The latter gives 0 where its right operand is 0, even if its left one is NaN.
BINARY_OPCODES = (*OPERATORS, *STAGE_OPERATORS, "mask")
UNARY_OPCODES = (*FUNCTIONS, *STAGE_FUNCTIONS, "sign")
OPCODES = (*LEAF_OPCODES, *BINARY_OPCODES, *UNARY_OPCODES)

_VARIABLE_OPCODES: dict[type, str] = {
    Input: "input",
    Weight: "weight",
    Parameter: "target",
}


class ExpressionInstruction(NamedTuple):
    """One operation of a program. The instruction at index i writes register i.

    Attributes:
        opcode: One of `OPCODES`.
        left: The register of the first operand or, for a leaf, the index of the element that it loads.
        right: The register of the second operand.
        constant: The value of a "constant".
    """

    opcode: str
    left: int = 0
    right: int = 0
    constant: float = 0.0


class ExpressionProgram(NamedTuple):
    """The `instructions` that compute some values for one sample, and the registers of those `outputs`."""

    instructions: tuple[ExpressionInstruction, ...]
    outputs: tuple[int, ...]

    def count_elements(self, opcode: str) -> int:
        """Return one more than the highest index that the leaves with `opcode` load, or 0 if there are none."""
        return max(
            (leaf.left + 1 for leaf in self.instructions if leaf.opcode == opcode),
            default=0,
        )


def compile_expressions(expressions: Iterable[ExpressionTree]) -> ExpressionProgram:
    """Return the program whose outputs are `expressions`.

    Raises:
        ValueError: If an expression has an unknown function, operator or variable, or a constant that is not finite.
    """
    builder = _ProgramBuilder()
    outputs = tuple(builder.add_expression(expression) for expression in expressions)
    return ExpressionProgram(tuple(builder.instructions), outputs)


def differentiate_program(program: ExpressionProgram, input_count: int, weight_count: int) -> ExpressionProgram:
    """Return the program for the vector-Jacobian product of `program`, by reverse-mode differentiation.

    The result starts with the instructions of `program`, and loads the gradient of each output with an
    "output_gradient" leaf. Its outputs are the gradients of the `input_count` inputs, and then those of the
    `weight_count` weights. Where a function has a kink, the derivative is the one that torch uses.
    """
    builder = _ProgramBuilder(program.instructions)
    is_variable = _find_variable_registers(program)
    gradients: dict[int, int] = {}

    def accumulate_gradient(register: int, term: int) -> None:
        gradients[register] = builder.add("+", gradients[register], term) if register in gradients else term

    for output_index, register in enumerate(program.outputs):
        accumulate_gradient(register, builder.add("output_gradient", output_index))
    leaf_gradients: dict[tuple[str, int], int] = {}
    for register in reversed(range(len(program.instructions))):
        opcode, left, right, _ = program.instructions[register]
        if register not in gradients or not is_variable[register]:
            continue
        gradient = gradients[register]
        if opcode in LEAF_OPCODES:
            leaf_gradients[opcode, left] = gradient
        elif opcode in UNARY_OPCODES:
            accumulate_gradient(left, _differentiate_function(builder, opcode, left, register, gradient))
        else:
            if is_variable[left]:
                accumulate_gradient(
                    left,
                    _differentiate_left_operand(builder, opcode, left, right, gradient),
                )
            if is_variable[right]:
                term = _differentiate_right_operand(builder, opcode, left, right, register, gradient)
                accumulate_gradient(right, term)
    zero = builder.add_constant(0.0)
    input_gradients = [leaf_gradients.get(("input", index), zero) for index in range(input_count)]
    weight_gradients = [leaf_gradients.get(("weight", index), zero) for index in range(weight_count)]
    return ExpressionProgram(tuple(builder.instructions), (*input_gradients, *weight_gradients))


def find_required_registers(program: ExpressionProgram) -> set[int]:
    """Return the registers of the outputs of `program`, and all registers that they depend on."""
    registers = set(program.outputs)
    for register in reversed(range(len(program.instructions))):
        opcode, left, right, _ = program.instructions[register]
        if register in registers and opcode not in LEAF_OPCODES:
            registers.update((left, right) if opcode in BINARY_OPCODES else (left,))
    return registers


def run_expression_program(
    instructions: Sequence[tuple[str, int, int, float]],
    outputs: Sequence[int],
    variables: Mapping[str, Any],
    library: ModuleType,
) -> Any:
    """Run a program on a batch, in NumPy or torch. Exported modules contain a copy of this function.

    Args:
        instructions: The program's instructions.
        outputs: The registers of its outputs.
        variables: An array of shape (..., elements) for each kind of leaf. The leading axes of "input" are the batch,
            and those of the other arrays must broadcast to them.
        library: `numpy` or `torch`.

    Returns:
        An array of shape (*batch, outputs).
    """
    zeros = library.zeros_like(variables["input"][..., 0])
    registers: list[Any] = []
    for opcode, left, right, constant in instructions:
        if opcode == "constant":
            result = zeros + constant
        elif opcode == "input":
            result = variables[opcode][..., left]
        elif opcode in variables:
            result = zeros + variables[opcode][..., left]
        else:
            result = _apply_opcode(opcode, registers[left], registers[right], zeros, library)
        registers.append(result)
    return library.stack([registers[register] for register in outputs], -1)


def _apply_opcode(opcode: str, left: Any, right: Any, zeros: Any, library: ModuleType) -> Any:
    """Apply the operator `opcode` to the arrays `left` and `right`, or the function `opcode` to `left`."""
    match opcode:
        case "+":
            return left + right
        case "-":
            return left - right
        case "*":
            return left * right
        case "/":
            return left / right
        case "^":
            return left**right
        case "max":
            return library.maximum(left, right)
        case "min":
            return library.minimum(left, right)
        case "mask":
            return library.where(right == 0, zeros, left)
        case "relu":
            return library.where(left <= 0, zeros, left)
        case "softplus":
            return library.logaddexp(zeros, left)
        case "sigmoid":
            return library.exp(-library.logaddexp(zeros, -left))
    return getattr(library, opcode)(left)


class _ProgramBuilder:
    """Appends instructions to a copy of `instructions`, and reuses the register of one that is already present."""

    def __init__(self, instructions: Sequence[ExpressionInstruction] = ()) -> None:
        self.instructions = list(instructions)
        self._registers = {instruction: register for register, instruction in enumerate(instructions)}

    def add(self, opcode: str, left: int = 0, right: int = 0, constant: float = 0.0) -> int:
        """Return the register of the instruction with these fields."""
        instruction = ExpressionInstruction(opcode, left, right, constant)
        register = self._registers.setdefault(instruction, len(self.instructions))
        if register == len(self.instructions):
            self.instructions.append(instruction)
        return register

    def add_constant(self, value: float) -> int:
        return self.add("constant", constant=float(value))

    def add_expression(self, expression: ExpressionTree) -> int:
        match expression:
            case Arithmetic("^", base, 2.0):
                register = self.add_expression(base)
                return self.add("*", register, register)
            case Arithmetic(operator, left, right) if operator in OPERATORS or operator in STAGE_OPERATORS:
                return self.add(operator, self.add_expression(left), self.add_expression(right))
            case FunctionCall(function, argument) if function in FUNCTIONS or function in STAGE_FUNCTIONS:
                return self.add(function, self.add_expression(argument))
            case Input(index) | Weight(index) | Parameter(index) if index >= 0:
                return self.add(_VARIABLE_OPCODES[type(expression)], index)
            case int() | float() if math.isfinite(expression):
                return self.add_constant(expression)
        raise ValueError(f"an expression contains {expression!r}")

    def negate(self, register: int) -> int:
        return self.add("-", self.add_constant(0.0), register)

    def subtract_from_one(self, register: int) -> int:
        return self.add("-", self.add_constant(1.0), register)


def _find_variable_registers(program: ExpressionProgram) -> list[bool]:
    """Return whether each register of `program` depends on an input or a weight."""
    is_variable: list[bool] = []
    for opcode, left, right, _ in program.instructions:
        if opcode in LEAF_OPCODES:
            is_variable.append(opcode in ("input", "weight"))
        else:
            is_variable.append(is_variable[left] or (opcode in BINARY_OPCODES and is_variable[right]))
    return is_variable


def _differentiate_function(builder: _ProgramBuilder, function: str, argument: int, result: int, gradient: int) -> int:
    """Return the register of the gradient of `argument`, given the `gradient` of `result = function(argument)`."""
    add = builder.add
    match function:
        case "sin":
            return add("*", gradient, add("cos", argument))
        case "cos":
            return builder.negate(add("*", gradient, add("sin", argument)))
        case "tan":
            return add(
                "*",
                gradient,
                add("+", builder.add_constant(1.0), add("*", result, result)),
            )
        case "asin" | "acos":
            quotient = add(
                "/",
                gradient,
                add("sqrt", builder.subtract_from_one(add("*", argument, argument))),
            )
            return quotient if function == "asin" else builder.negate(quotient)
        case "atan":
            return add(
                "/",
                gradient,
                add("+", builder.add_constant(1.0), add("*", argument, argument)),
            )
        case "tanh":
            return add("*", gradient, builder.subtract_from_one(add("*", result, result)))
        case "exp":
            return add("*", gradient, result)
        case "log":
            return add("/", gradient, argument)
        case "sqrt":
            return add("/", gradient, add("+", result, result))
        case "abs":
            return add("*", gradient, add("sign", argument))
        case "relu":
            return add("mask", gradient, result)
        case "sigmoid":
            return add("*", gradient, add("*", result, builder.subtract_from_one(result)))
    assert function == "softplus", function
    return add("*", gradient, add("sigmoid", argument))


def _differentiate_left_operand(builder: _ProgramBuilder, operator: str, left: int, right: int, gradient: int) -> int:
    """Return the register of the gradient of `left`, given the `gradient` of `left operator right`."""
    add = builder.add
    match operator:
        case "+" | "-":
            return gradient
        case "*":
            return add("*", gradient, right)
        case "/":
            return add("/", gradient, right)
        case "^":
            power = add("^", left, add("-", right, builder.add_constant(1.0)))
            return add("mask", add("*", gradient, add("*", right, power)), right)
    # The selected operand of `max` or `min` gets the gradient, and tied operands get half each.
    margin = add("-", left, right) if operator == "max" else add("-", right, left)
    half = builder.add_constant(0.5)
    fraction = add("+", half, add("*", half, add("sign", margin)))
    return add("mask", add("*", gradient, fraction), fraction)


def _differentiate_right_operand(
    builder: _ProgramBuilder,
    operator: str,
    left: int,
    right: int,
    result: int,
    gradient: int,
) -> int:
    """Return the register of the gradient of `right`, given the `gradient` of `result = left operator right`."""
    add = builder.add
    match operator:
        case "-":
            return builder.negate(gradient)
        case "/":
            return builder.negate(add("*", gradient, add("/", result, right)))
        case "^":
            return add("*", gradient, add("mask", add("*", result, add("log", left)), left))
    return _differentiate_left_operand(builder, operator, right, left, gradient)  # The others are commutative.
