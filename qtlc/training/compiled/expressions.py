"""The interpreter of expression programs. Each instruction runs on a whole batch, in float64."""

import math

import numpy as np

from qtlc.ir.expressions import OPCODES
from qtlc.training.compiled.elementary import compute_atan64, compute_sigmoid64, compute_tanh64
from qtlc.training.compiled.layout import (
    GRADIENTS,
    LOSS_SUM,
    VALUES,
    WEIGHT_GRADIENTS,
    WEIGHTS,
    Extensions,
    Network,
    compile_helper,
    get_slot,
)
from qtlc.training.compiled.views import view_matrix, view_vector

_CONSTANT = OPCODES.index("constant")
_INPUT = OPCODES.index("input")
_WEIGHT = OPCODES.index("weight")
_TARGET = OPCODES.index("target")
_OUTPUT_GRADIENT = OPCODES.index("output_gradient")
_ADD = OPCODES.index("+")
_SUBTRACT = OPCODES.index("-")
_MULTIPLY = OPCODES.index("*")
_DIVIDE = OPCODES.index("/")
_POWER = OPCODES.index("^")
_MAX = OPCODES.index("max")
_MIN = OPCODES.index("min")
_MASK = OPCODES.index("mask")
_SIN = OPCODES.index("sin")
_COS = OPCODES.index("cos")
_TAN = OPCODES.index("tan")
_ASIN = OPCODES.index("asin")
_ACOS = OPCODES.index("acos")
_ATAN = OPCODES.index("atan")
_TANH = OPCODES.index("tanh")
_EXP = OPCODES.index("exp")
_LOG = OPCODES.index("log")
_SQRT = OPCODES.index("sqrt")
_ABS = OPCODES.index("abs")
_RELU = OPCODES.index("relu")
_SIGMOID = OPCODES.index("sigmoid")
_SOFTPLUS = OPCODES.index("softplus")
_SIGN = OPCODES.index("sign")


@compile_helper
def apply_expression(
    operation: np.record, network: Network, extensions: Extensions, inputs: np.ndarray, outputs: np.ndarray
) -> None:
    """Write the `outputs` of a `compute` stage for `inputs`. Both have shape (samples, width)."""
    program = extensions.programs[operation.program]
    weights = network.parameters[WEIGHTS, operation.weight_offset : operation.weight_offset + program.weight_count]
    registers = view_matrix(network.scratch, 0, program.value_instruction_count, len(inputs))
    run_program(extensions, program, registers, inputs, weights, inputs, inputs, True)
    _store_registers(registers, extensions.result_registers[program.result_start :], outputs)
    if not are_values_finite(outputs) and are_values_finite(inputs) and are_values_finite(weights):
        program.has_failed = True


@compile_helper
def backpropagate_expression(
    operation: np.record,
    network: Network,
    extensions: Extensions,
    inputs: np.ndarray,
    output_gradient: np.ndarray,
    input_gradient: np.ndarray,
) -> None:
    """Write the gradients of a `compute` stage's weights and inputs, from its `inputs` and `output_gradient`."""
    program = extensions.programs[operation.program]
    columns = slice(operation.weight_offset, operation.weight_offset + program.weight_count)
    weights = network.parameters[WEIGHTS, columns]
    weight_gradient = network.parameters[WEIGHT_GRADIENTS, columns]
    registers = view_matrix(network.scratch, 0, program.instruction_count, len(inputs))
    run_program(extensions, program, registers, inputs, weights, inputs, output_gradient, False)
    gradient_registers = extensions.result_registers[program.result_start + operation.target_width :]
    has_finite_gradients = True
    if operation.needs_source_gradient:
        _store_registers(registers, gradient_registers, input_gradient)
        has_finite_gradients = are_values_finite(input_gradient)
    if operation.is_trainable:
        for index in range(program.weight_count):
            total = 0.0
            for value in registers[gradient_registers[operation.source_width + index]]:
                total += value
            weight_gradient[index] = total
        has_finite_gradients = has_finite_gradients and are_values_finite(weight_gradient)
    if (
        not has_finite_gradients
        and are_values_finite(inputs)
        and are_values_finite(weights)
        and are_values_finite(output_gradient)
    ):
        program.has_failed = True


@compile_helper
def compute_written_loss(
    loss: np.record,
    network: Network,
    extensions: Extensions,
    outputs: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    gradient: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Compute the written `loss`, with the conventions of the kernels in `losses`."""
    program = extensions.programs[loss.program]
    sample_count = len(outputs)
    sample_targets = get_slot(network.workspace, VALUES, loss.argument_slot, targets.shape[1], sample_count)
    loss_gradient = get_slot(network.workspace, GRADIENTS, loss.argument_slot, 1, sample_count)
    for sample in range(sample_count):
        loss_gradient[sample, 0] = sample_weights[sample] / sample_count
        for column in range(targets.shape[1]):
            sample_targets[sample, column] = targets[labels[sample], column]
    no_weights = network.parameters[WEIGHTS, :0]
    registers = view_matrix(network.scratch, 0, program.instruction_count, sample_count)
    run_program(extensions, program, registers, outputs, no_weights, sample_targets, loss_gradient, True)
    losses = registers[extensions.result_registers[program.result_start]]
    loss_sum = 0.0
    for sample in range(sample_count):
        loss_sum += sample_weights[sample] * losses[sample]
    totals[LOSS_SUM] += loss_sum
    _store_registers(registers, extensions.result_registers[program.result_start + 1 :], gradient)
    if not (math.isfinite(np.float32(loss_sum)) and are_values_finite(gradient)) and are_values_finite(outputs):
        program.has_failed = True


@compile_helper
def run_program(
    extensions: Extensions,
    program: np.record,
    registers: np.ndarray,
    inputs: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    output_gradient: np.ndarray,
    needs_values: bool,
) -> None:
    """Fill `registers`, of shape (instructions, samples), by running the first instructions of `program`.

    The other array arguments are what its leaves load. One that no leaf loads may be any array of the same type.
    Unless `needs_values` is true, it skips the instructions that no gradient depends on.
    """
    instruction_count, sample_count = registers.shape
    for register in range(instruction_count):
        instruction = extensions.instructions[program.instruction_start + register]
        if not (needs_values or instruction.affects_gradients):
            continue
        opcode = instruction.opcode
        left = instruction.left
        right = instruction.right
        if opcode in (_CONSTANT, _WEIGHT):
            value = instruction.constant if opcode == _CONSTANT else weights[left]
            for sample in range(sample_count):
                registers[register, sample] = value
        elif opcode in (_INPUT, _TARGET, _OUTPUT_GRADIENT):
            matrix = inputs
            if opcode == _TARGET:
                matrix = targets
            elif opcode == _OUTPUT_GRADIENT:
                matrix = output_gradient
            for sample in range(sample_count):
                registers[register, sample] = matrix[sample, left]
        elif opcode == _ADD:
            for sample in range(sample_count):
                registers[register, sample] = registers[left, sample] + registers[right, sample]
        elif opcode == _SUBTRACT:
            for sample in range(sample_count):
                registers[register, sample] = registers[left, sample] - registers[right, sample]
        elif opcode == _MULTIPLY:
            for sample in range(sample_count):
                registers[register, sample] = registers[left, sample] * registers[right, sample]
        elif opcode == _DIVIDE:
            for sample in range(sample_count):
                registers[register, sample] = registers[left, sample] / registers[right, sample]
        elif opcode == _TANH:
            for sample in range(sample_count):
                registers[register, sample] = compute_tanh64(registers[left, sample])
        elif opcode == _SIGMOID:
            for sample in range(sample_count):
                registers[register, sample] = compute_sigmoid64(registers[left, sample])
        elif opcode == _ATAN:
            for sample in range(sample_count):
                registers[register, sample] = compute_atan64(registers[left, sample])
        else:
            for sample in range(sample_count):
                registers[register, sample] = _apply_opcode(opcode, registers[left, sample], registers[right, sample])


@compile_helper
def _apply_opcode(opcode: int, left: float, right: float) -> float:
    """Apply the operator `opcode` to `left` and `right`, or the function `opcode` to `left`. NaN propagates."""
    if opcode == _POWER:
        return left**right
    if opcode == _MAX:
        return np.maximum(left, right)
    if opcode == _MIN:
        return np.minimum(left, right)
    if opcode == _MASK:
        return 0.0 if right == 0 else left
    if opcode == _SIN:
        return np.sin(left)
    if opcode == _COS:
        return np.cos(left)
    if opcode == _TAN:
        return np.tan(left)
    if opcode == _ASIN:
        return np.arcsin(left)
    if opcode == _ACOS:
        return np.arccos(left)
    if opcode == _EXP:
        return np.exp(left)
    if opcode == _LOG:
        return np.log(left)
    if opcode == _SQRT:
        return np.sqrt(left)
    if opcode == _ABS:
        return abs(left)
    if opcode == _RELU:
        return 0.0 if left <= 0 else left
    if opcode == _SOFTPLUS:
        return np.maximum(left, 0.0) + np.log1p(np.exp(-abs(left)))
    return np.sign(left) if opcode == _SIGN else np.nan


@compile_helper
def _store_registers(registers: np.ndarray, register_indices: np.ndarray, matrix: np.ndarray) -> None:
    """Fill each column of `matrix` from the register that the same entry of `register_indices` names."""
    sample_count, width = matrix.shape
    for column in range(width):
        for sample in range(sample_count):
            matrix[sample, column] = registers[register_indices[column], sample]


@compile_helper
def are_values_finite(values: np.ndarray) -> bool:
    """Return whether no element of `values` is infinite or NaN."""
    flat_values = view_vector(values)
    is_finite = True
    for index in range(len(flat_values)):
        is_finite &= abs(flat_values[index]) < math.inf
    return is_finite
