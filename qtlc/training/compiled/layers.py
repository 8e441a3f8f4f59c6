"""The forward and backward kernels of classical layers, in float32. The tests compare them with torch.

Every kernel takes a record of `OPERATION_DTYPE`, and matrices of shape (samples, width).
"""

import math

import numpy as np

from qtlc.engine.pointers import get_pointer
from qtlc.engine.splitmix import hash_counter
from qtlc.training.compiled.elementary import compute_sigmoid32, compute_tanh32
from qtlc.training.compiled.layout import (
    IDENTITY,
    LEAKY_RELU,
    NO_PARAMETERS,
    RELU,
    SIGMOID,
    TANH,
    TRANSPOSED_WEIGHTS,
    WEIGHT_GRADIENTS,
    WEIGHTS,
    compile_helper,
    compile_inline,
)
from qtlc.training.compiled.matrices import (
    add_bias,
    is_small_matrix,
    multiply_matrices,
    multiply_with_blas,
    sum_rows,
    transpose_matrix,
)
from qtlc.training.compiled.views import view_matrix, view_vector

_ONE = np.float32(1)
_LEAKY_RELU_SLOPE = 0.01
_MIN_VECTORIZED_COLUMNS = 12  # with fewer, starting a vectorised loop for each row costs more than it saves


@compile_helper
def apply_activation(activation: int, values: np.ndarray, derivatives: np.ndarray) -> None:
    """Apply `activation` to the vector `values` in place, and write its `derivatives`."""
    if activation in (IDENTITY, RELU, LEAKY_RELU):
        negative_slope = _ONE
        if activation == RELU:
            negative_slope = np.float32(0)
        elif activation == LEAKY_RELU:
            negative_slope = np.float32(_LEAKY_RELU_SLOPE)
        for index in range(len(values)):
            derivatives[index] = _ONE if values[index] > 0 else negative_slope
            values[index] *= derivatives[index]
        return
    if activation == TANH:
        for index in range(len(values)):
            values[index] = compute_tanh32(values[index])
            derivatives[index] = _ONE - values[index] * values[index]
    elif activation == SIGMOID:
        for index in range(len(values)):
            values[index] = compute_sigmoid32(values[index])
            derivatives[index] = values[index] * (_ONE - values[index])
    else:
        for index in range(len(values)):
            x = values[index]
            normal_cdf = (1 + math.erf(x / math.sqrt(2))) / 2
            values[index] = x * normal_cdf
            derivatives[index] = normal_cdf + x * math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


@compile_helper
def multiply_elements(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    """Write the elementwise product of the matrices `left` and `right` to `product`, which is distinct from both."""
    flat_left = view_vector(left)
    flat_right = view_vector(right)
    flat_product = view_vector(product)
    for index in range(len(flat_product)):
        flat_product[index] = flat_left[index] * flat_right[index]


@compile_inline
def _get_weight_matrix(operation: np.record, parameters: np.ndarray, row: int) -> np.ndarray:
    start = row * parameters.shape[1] + operation.weight_offset
    return view_matrix(parameters, start, operation.target_width, operation.source_width)


@compile_helper
def apply_dense(
    operation: np.record, parameters: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, derivatives: np.ndarray
) -> None:
    """Write the `outputs` of a dense layer for `inputs`, and the `derivatives` of its activation."""
    width = outputs.shape[1]
    weights = _get_weight_matrix(operation, parameters, WEIGHTS)
    if is_small_matrix(weights):
        start = TRANSPOSED_WEIGHTS * parameters.shape[1] + operation.weight_offset
        transposed = view_matrix(parameters, start, inputs.shape[1], width)
        transpose_matrix(weights, transposed)
        multiply_matrices(inputs, transposed, outputs)
    else:
        multiply_with_blas(inputs, weights.T, outputs)
    if operation.bias_offset != NO_PARAMETERS:
        add_bias(parameters[WEIGHTS, operation.bias_offset : operation.bias_offset + width], outputs)
    if operation.activation != IDENTITY:
        apply_activation(operation.activation, view_vector(outputs), view_vector(derivatives))


@compile_helper
def backpropagate_dense(
    operation: np.record,
    parameters: np.ndarray,
    inputs: np.ndarray,
    derivatives: np.ndarray,
    output_gradient: np.ndarray,
    input_gradient: np.ndarray,
) -> None:
    """Write the gradients of a dense layer's parameters and inputs. `output_gradient` is overwritten."""
    width = output_gradient.shape[1]
    if operation.activation != IDENTITY:
        flat_gradient = view_vector(output_gradient)
        flat_derivatives = view_vector(derivatives)
        for index in range(len(flat_gradient)):
            flat_gradient[index] *= flat_derivatives[index]
    if operation.is_trainable:
        multiply_matrices(output_gradient.T, inputs, _get_weight_matrix(operation, parameters, WEIGHT_GRADIENTS))
    if operation.is_trainable and operation.bias_offset != NO_PARAMETERS:
        sum_rows(output_gradient, parameters[WEIGHT_GRADIENTS, operation.bias_offset : operation.bias_offset + width])
    if operation.needs_source_gradient:
        multiply_matrices(output_gradient, _get_weight_matrix(operation, parameters, WEIGHTS), input_gradient)


@compile_helper
def apply_elementwise(operation: np.record, inputs: np.ndarray, outputs: np.ndarray, derivatives: np.ndarray) -> None:
    """Write activation(factor * `inputs`) to `outputs`, and its `derivatives`."""
    factor = operation.factor
    flat_inputs = view_vector(inputs)
    flat_outputs = view_vector(outputs)
    flat_derivatives = view_vector(derivatives)
    for index in range(len(flat_outputs)):
        flat_outputs[index] = flat_inputs[index] * factor
    apply_activation(operation.activation, flat_outputs, flat_derivatives)
    for index in range(len(flat_derivatives)):
        flat_derivatives[index] *= factor


@compile_helper
def _hash_index(index: int, low_key: np.uint32, high_key: np.uint32) -> np.uint32:
    """Return 32 random bits for `index` under a 64-bit key. It uses only 32-bit arithmetic, so it vectorises."""
    bits = np.uint32(np.uint32(index) + low_key)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x7FEB352D))
    bits = np.uint32(bits ^ high_key)
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x846CA68B))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@compile_helper
def apply_dropout(
    operation: np.record, state: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, mask: np.ndarray
) -> None:
    """Draw a new `mask` of zeros and 1 / (1 - probability), and write `inputs` times `mask` to `outputs`."""
    state[operation.state_offset] += 1
    key = hash_counter(np.int64(state[operation.state_offset]))
    low_key = np.uint32(key)
    high_key = np.uint32(key >> np.uint64(32))
    threshold = np.uint32(operation.probability * 2.0**32)
    scale = np.float32(1 / (1 - operation.probability))
    flat_mask = view_vector(mask)
    for index in range(len(flat_mask)):
        flat_mask[index] = scale if _hash_index(index, low_key, high_key) >= threshold else np.float32(0)
    multiply_elements(inputs, mask, outputs)


@compile_helper
def copy_columns(operation: np.record, inputs: np.ndarray, outputs: np.ndarray) -> None:
    """Copy the operation's range of columns from `inputs` to `outputs`."""
    _transfer_columns(inputs, operation.source_column, outputs, operation.target_column, operation.column_count, False)


@compile_helper
def backpropagate_copy(operation: np.record, output_gradient: np.ndarray, input_gradient: np.ndarray) -> None:
    """Add the gradient of the copied columns to `input_gradient`, which several copies may share."""
    _transfer_columns(
        output_gradient, operation.target_column, input_gradient, operation.source_column, operation.column_count, True
    )


@compile_inline
def _transfer_columns(
    source: np.ndarray, source_column: int, target: np.ndarray, target_column: int, column_count: int, adds: bool
) -> None:
    """Copy `column_count` columns of `source` to `target`, or add them, from the given first columns on."""
    sample_count, source_width = source.shape
    target_width = target.shape[1]
    source_values = get_pointer(source)
    target_values = get_pointer(target)
    if column_count == source_width == target_width:  # the matrices are contiguous, so they are one long row
        column_count *= sample_count
        sample_count = 1
    if column_count < _MIN_VECTORIZED_COLUMNS:
        for column in range(column_count):
            for sample in range(sample_count):
                index = sample * target_width + target_column + column
                value = source_values[sample * source_width + source_column + column]
                target_values[index] = target_values[index] + value if adds else value
        return
    for sample in range(sample_count):
        for column in range(column_count):
            index = sample * target_width + target_column + column
            value = source_values[sample * source_width + source_column + column]
            target_values[index] = target_values[index] + value if adds else value
