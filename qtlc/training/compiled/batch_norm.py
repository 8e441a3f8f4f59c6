"""The kernels of batch normalisation, for matrices of shape (samples, width). The tests compare them with torch."""

import math

import numpy as np

from qtlc.training.compiled.layout import (
    BATCH_COUNT,
    BATCH_MOMENTS,
    BATCH_NORM_ROW_COUNT,
    BATCH_NORM_SCALAR_COUNT,
    HAS_BATCH_STATISTICS,
    RUNNING_MEAN,
    RUNNING_VARIANCE,
    WEIGHT_GRADIENTS,
    WEIGHTS,
    compile_helper,
    compile_view,
)
from qtlc.training.compiled.vectors import LANE_COUNT, broadcast_scalar, load_vector, store_vector
from qtlc.training.compiled.views import view_matrix, view_vector


@compile_helper
def apply_batch_norm(
    operation: np.record,
    parameters: np.ndarray,
    state: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    normalized: np.ndarray,
) -> None:
    """Write the `normalized` vector `inputs` and its affine `outputs`, and update the running statistics."""
    sample_count, width = inputs.shape
    variances, means = _get_parameter_vectors(operation, parameters, BATCH_MOMENTS)
    if _uses_batch_statistics(operation, inputs):
        _compute_column_moments(inputs, means, variances)
    _update_statistics(operation, state, inputs, means, variances)
    inverse_deviations = variances
    for column in range(width):
        inverse_deviations[column] = 1 / math.sqrt(variances[column] + np.float32(operation.epsilon))
    scales, shifts = _get_parameter_vectors(operation, parameters, WEIGHTS)
    for column in range(0, width, LANE_COUNT):
        count = width - column
        mean = load_vector(means, column, count, LANE_COUNT)
        inverse_deviation = load_vector(inverse_deviations, column, count, LANE_COUNT)
        scale = load_vector(scales, column, count, LANE_COUNT)
        shift = load_vector(shifts, column, count, LANE_COUNT)
        for sample in range(sample_count):
            index = sample * width + column
            values = (load_vector(inputs, index, count, LANE_COUNT) - mean) * inverse_deviation
            store_vector(normalized, index, count, values)
            store_vector(outputs, index, count, values * scale + shift)


@compile_helper
def backpropagate_batch_norm(
    operation: np.record,
    parameters: np.ndarray,
    normalized: np.ndarray,
    output_gradient: np.ndarray,
    input_gradient: np.ndarray,
) -> None:
    """Write the gradients of a batch normalisation's parameters and inputs."""
    sample_count, width = output_gradient.shape
    scales, _ = _get_parameter_vectors(operation, parameters, WEIGHTS)
    inverse_deviations, _ = _get_parameter_vectors(operation, parameters, BATCH_MOMENTS)
    scale_gradients, shift_gradients = _get_parameter_vectors(operation, parameters, WEIGHT_GRADIENTS)
    # The batch's mean and variance depend on every input, and the running statistics on none.
    coupling = broadcast_scalar(_uses_batch_statistics(operation, normalized) / sample_count, LANE_COUNT)
    for column in range(0, width, LANE_COUNT):
        count = width - column
        scale_gradient = shift_gradient = broadcast_scalar(0, LANE_COUNT)
        for sample in range(sample_count):
            index = sample * width + column
            gradient = load_vector(output_gradient, index, count, LANE_COUNT)
            scale_gradient = scale_gradient + gradient * load_vector(normalized, index, count, LANE_COUNT)
            shift_gradient = shift_gradient + gradient
        store_vector(scale_gradients, column, count, scale_gradient)
        store_vector(shift_gradients, column, count, shift_gradient)
        if not operation.needs_source_gradient:
            continue
        gain = load_vector(scales, column, count, LANE_COUNT)
        gain = gain * load_vector(inverse_deviations, column, count, LANE_COUNT)
        for sample in range(sample_count):
            index = sample * width + column
            correction = shift_gradient + load_vector(normalized, index, count, LANE_COUNT) * scale_gradient
            gradient = load_vector(output_gradient, index, count, LANE_COUNT)
            store_vector(input_gradient, index, count, gain * (gradient - coupling * correction))


@compile_view
def _get_parameter_vectors(operation: np.record, parameters: np.ndarray, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the entries of `row` of `parameters` that belong to the scales and to the shifts."""
    start = row * parameters.shape[1]
    scales = view_matrix(parameters, start + operation.weight_offset, 1, operation.target_width)
    shifts = view_matrix(parameters, start + operation.bias_offset, 1, operation.target_width)
    return view_vector(scales), view_vector(shifts)


@compile_helper
def _uses_batch_statistics(operation: np.record, inputs: np.ndarray) -> bool:
    return operation.is_trainable and len(inputs) > 1


@compile_helper
def _count_batch(operation: np.record, state: np.ndarray, min_momentum: float) -> float:
    """Increment the batch count, and return the momentum that weights the first batches equally."""
    state[operation.state_offset + BATCH_COUNT] += 1
    return max(1 / state[operation.state_offset + BATCH_COUNT], min_momentum)


@compile_helper
def _update_statistics(
    operation: np.record, state: np.ndarray, inputs: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> None:
    """Update the running statistics. If the batch has no `means` and `variances` of its own, copy those to them."""
    sample_count, width = inputs.shape
    statistics = view_matrix(state, operation.state_offset + BATCH_NORM_SCALAR_COUNT, BATCH_NORM_ROW_COUNT, width)
    running_mean = statistics[RUNNING_MEAN]
    running_variance = statistics[RUNNING_VARIANCE]
    if _uses_batch_statistics(operation, inputs):
        state[operation.state_offset + HAS_BATCH_STATISTICS] = 1
        momentum = _count_batch(operation, state, operation.momentum)
        bias_correction = sample_count / (sample_count - 1)
        for column in range(width):
            running_mean[column] += momentum * (means[column] - running_mean[column])
            running_variance[column] += momentum * (variances[column] * bias_correction - running_variance[column])
        return
    if operation.is_trainable and not state[operation.state_offset + HAS_BATCH_STATISTICS]:
        momentum = _count_batch(operation, state, operation.single_sample_momentum)
        for column in range(width):
            deviation = inputs[0, column] - running_mean[column]
            running_mean[column] += momentum * deviation
            running_variance[column] = (running_variance[column] + momentum * deviation * deviation) * (1 - momentum)
    for column in range(width):
        means[column] = running_mean[column]
        variances[column] = running_variance[column]


@compile_helper
def _compute_column_moments(values: np.ndarray, means: np.ndarray, variances: np.ndarray) -> None:
    """Write the mean and the biased variance of each column of `values`.

    The sums are of differences from the first row, so a large or constant column loses no precision.
    """
    sample_count, width = values.shape
    inverse_count = broadcast_scalar(1 / sample_count, LANE_COUNT)
    for column in range(0, width, LANE_COUNT):
        count = width - column
        origin = load_vector(values, column, count, LANE_COUNT)
        total = variance = broadcast_scalar(0, LANE_COUNT)
        for sample in range(sample_count):
            total = total + (load_vector(values, sample * width + column, count, LANE_COUNT) - origin)
        mean = origin + total * inverse_count
        for sample in range(sample_count):
            deviation = load_vector(values, sample * width + column, count, LANE_COUNT) - mean
            variance = variance + deviation * inverse_count * deviation
        store_vector(means, column, count, mean)
        store_vector(variances, column, count, variance)
