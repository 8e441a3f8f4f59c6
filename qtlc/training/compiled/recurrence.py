"""The kernels of backpropagation through time: the boundaries of a `recurrent` block, and `rnn`, `lstm` and `gru`.

A sequence is stored time-major, as one slot of shape (samples, width) for each step. Consecutive slots are therefore
also one matrix of shape (steps * samples, width).

A RECURRENT_LAYER has an auxiliary slot with one such sequence for each gate, and then one for the cell state. In a
gate's sequence, the VALUES row holds its sums over the inputs and then its activations, the SAVED row its sums over the
previous outputs, and the GRADIENTS row the gradient of the former sums. The SAVED rows of the layer's source and target
are temporary memory.
"""

import numpy as np

from qtlc.training.compiled.elementary import compute_sigmoid32, compute_tanh32
from qtlc.training.compiled.layout import (
    GRADIENTS,
    GRU,
    LSTM,
    SAVED,
    TRANSPOSED_WEIGHTS,
    VALUES,
    WEIGHT_GRADIENTS,
    WEIGHTS,
    Network,
    compile_helper,
    compile_view,
)
from qtlc.training.compiled.matrices import add_bias, multiply_matrices, sum_rows, transpose_matrix
from qtlc.training.compiled.views import view_matrix, view_vector

_ZERO = np.float32(0)
_ONE = np.float32(1)
# A gradient that vanishes over many steps would become subnormal, and arithmetic on it many times slower.
_MIN_GRADIENT = np.float32(1e-25)
_CANDIDATE = 2  # the index of the tanh gate of `lstm` and `gru`. In `gru`, its two sums have different gradients


@compile_helper
def clear_matrix(matrix: np.ndarray) -> None:
    """Set every element of `matrix` to 0."""
    values = view_vector(matrix)
    for index in range(len(values)):
        values[index] = 0


@compile_helper
def start_time_steps(operation: np.record, parameters: np.ndarray, first_inputs: np.ndarray) -> None:
    """Clear the `first_inputs` of a block's body, whose state is zero, and the block's weight gradients."""
    clear_matrix(first_inputs)
    start = WEIGHT_GRADIENTS * parameters.shape[1] + operation.weight_offset
    clear_matrix(view_matrix(parameters, start, 1, operation.column_count))


@compile_helper
def backpropagate_time_step(
    operation: np.record, parameters: np.ndarray, state: np.ndarray, state_gradient: np.ndarray
) -> None:
    """Move the weight gradients of one time step into their sums in `state`, which the first step moves back."""
    gradients = parameters[WEIGHT_GRADIENTS, operation.weight_offset : operation.weight_offset + operation.column_count]
    sums = state[operation.state_offset : operation.state_offset + operation.column_count]
    for index in range(len(sums)):
        sums[index] += gradients[index]
        gradients[index] = 0
    if operation.is_first_step:
        for index in range(len(sums)):
            gradients[index] = sums[index]
            sums[index] = 0
    if operation.needs_source_gradient:
        _flush_small_gradients(state_gradient)


@compile_helper
def apply_recurrent_layer(operation: np.record, network: Network, sample_count: int) -> None:
    """Write the outputs of one `rnn`, `lstm` or `gru` layer at every time step, and clear their gradient."""
    workspace = network.workspace
    parameters = network.parameters
    step_count = operation.step_count
    width = operation.target_width // step_count
    input_width = operation.source_width // step_count
    row_count = step_count * sample_count
    inputs = _get_rows(workspace, VALUES, operation.source, input_width, sample_count, 0, row_count)
    clear_matrix(_get_rows(workspace, GRADIENTS, operation.target, width, sample_count, 0, row_count))
    for gate in range(operation.gate_count):
        sums = _get_rows(workspace, VALUES, operation.auxiliary, width, sample_count, gate * step_count, row_count)
        _transpose_gate_matrix(operation, parameters, gate, True)
        _transpose_gate_matrix(operation, parameters, gate, False)
        multiply_matrices(inputs, _get_gate_matrix(operation, parameters, TRANSPOSED_WEIGHTS, gate, False), sums)
        add_bias(_get_gate_bias(operation, parameters, WEIGHTS, gate, False), sums)
    zeros = _get_outputs(operation, workspace, SAVED, 0, sample_count)
    clear_matrix(zeros)
    previous_outputs = previous_cell_state = zeros
    for step in range(step_count):
        hidden_step = step if operation.cell == GRU else 0  # only its backward pass reads the hidden sums
        for gate in range(operation.gate_count):
            sums = _get_gate(operation, workspace, SAVED, gate, hidden_step, sample_count)
            if step:
                matrix = _get_gate_matrix(operation, parameters, TRANSPOSED_WEIGHTS, gate, True)
                multiply_matrices(previous_outputs, matrix, sums)
            else:
                clear_matrix(sums)
            add_bias(_get_gate_bias(operation, parameters, WEIGHTS, gate, True), sums)
        for gate in range(operation.gate_count):
            values = _get_gate(operation, workspace, VALUES, gate, step, sample_count)
            hidden_sums = _get_gate(operation, workspace, SAVED, gate, hidden_step, sample_count)
            if operation.cell == GRU and gate == _CANDIDATE:
                _add_product(_get_gate(operation, workspace, VALUES, 0, step, sample_count), hidden_sums, values)
            else:
                _add_matrix(hidden_sums, values)
            _apply_gate_activation(operation.gate_count == 1 or gate == _CANDIDATE, values)
        outputs = _get_outputs(operation, workspace, VALUES, step, sample_count)
        gates = _get_gates(operation, workspace, VALUES, step, sample_count)
        if operation.cell == LSTM:
            cell_state = _get_gate(operation, workspace, VALUES, operation.gate_count, step, sample_count)
            _apply_lstm_cell(gates, view_vector(previous_cell_state), view_vector(cell_state), view_vector(outputs))
            previous_cell_state = cell_state
        elif operation.cell == GRU:
            _apply_gru_cell(gates, view_vector(previous_outputs), view_vector(outputs))
        else:
            clear_matrix(outputs)
            _add_matrix(_get_gate(operation, workspace, VALUES, 0, step, sample_count), outputs)
        previous_outputs = outputs


@compile_helper
def backpropagate_recurrent_layer(operation: np.record, network: Network, sample_count: int) -> None:
    """Write the gradients of one layer's weights and inputs, from those of its outputs, which are overwritten."""
    workspace = network.workspace
    step_count = operation.step_count
    zeros = _get_outputs(operation, workspace, SAVED, 0, sample_count)
    clear_matrix(zeros)
    product = _get_gate(operation, workspace, SAVED, operation.gate_count, 0, sample_count)
    state_gradient = _get_gate(operation, workspace, GRADIENTS, operation.gate_count, 0, sample_count)
    clear_matrix(state_gradient)
    for step in range(step_count - 1, -1, -1):
        output_gradient = _get_outputs(operation, workspace, GRADIENTS, step, sample_count)
        _flush_small_gradients(output_gradient)
        gates = _get_gates(operation, workspace, VALUES, step, sample_count)
        gate_gradients = _get_gates(operation, workspace, GRADIENTS, step, sample_count)
        previous_state = zeros
        if operation.cell == LSTM:
            cell_state = _get_gate(operation, workspace, VALUES, operation.gate_count, step, sample_count)
            if step:
                previous_state = _get_gate(operation, workspace, VALUES, operation.gate_count, step - 1, sample_count)
            _backpropagate_lstm_cell(gates, previous_state, cell_state, output_gradient, gate_gradients, state_gradient)
            _flush_small_gradients(state_gradient)
        elif operation.cell == GRU:
            if step:
                previous_state = _get_outputs(operation, workspace, VALUES, step - 1, sample_count)
            hidden_sums = _get_gate(operation, workspace, SAVED, _CANDIDATE, step, sample_count)
            _backpropagate_gru_cell(gates, previous_state, hidden_sums, output_gradient, gate_gradients, state_gradient)
        else:
            _backpropagate_rnn_cell(gates[0], view_vector(output_gradient), gate_gradients[0])
        if not step:
            break
        previous_gradient = _get_outputs(operation, workspace, GRADIENTS, step - 1, sample_count)
        if operation.cell == GRU:
            _add_matrix(state_gradient, previous_gradient)
        for gate in range(operation.gate_count):
            gradient = _get_gate(operation, workspace, _get_hidden_row(operation, gate), gate, step, sample_count)
            multiply_matrices(gradient, _get_gate_matrix(operation, network.parameters, WEIGHTS, gate, True), product)
            _add_matrix(product, previous_gradient)
    _backpropagate_gate_sums(operation, network, sample_count)


@compile_helper
def _backpropagate_gate_sums(operation: np.record, network: Network, sample_count: int) -> None:
    """Write the gradients of a layer's weights and inputs from those of its gates' sums, for all steps at once."""
    workspace = network.workspace
    parameters = network.parameters
    step_count = operation.step_count
    width = operation.target_width // step_count
    input_width = operation.source_width // step_count
    row_count = step_count * sample_count
    inputs = _get_rows(workspace, VALUES, operation.source, input_width, sample_count, 0, row_count)
    earlier_outputs = _get_rows(workspace, VALUES, operation.target, width, sample_count, 0, row_count - sample_count)
    input_gradient = _get_rows(workspace, GRADIENTS, operation.source, input_width, sample_count, 0, row_count)
    for gate in range(operation.gate_count):
        first_step = gate * step_count
        gradient = _get_rows(workspace, GRADIENTS, operation.auxiliary, width, sample_count, first_step, row_count)
        if operation.is_trainable:
            matrix_gradient = _get_gate_matrix(operation, parameters, WEIGHT_GRADIENTS, gate, False)
            multiply_matrices(gradient.T, inputs, matrix_gradient)
            sum_rows(gradient, _get_gate_bias(operation, parameters, WEIGHT_GRADIENTS, gate, False))
            row = _get_hidden_row(operation, gate)
            hidden_gradient = _get_rows(workspace, row, operation.auxiliary, width, sample_count, first_step, row_count)
            sum_rows(hidden_gradient, _get_gate_bias(operation, parameters, WEIGHT_GRADIENTS, gate, True))
            if step_count > 1:
                later_gradient = view_matrix(hidden_gradient, sample_count * width, len(earlier_outputs), width)
                matrix_gradient = _get_gate_matrix(operation, parameters, WEIGHT_GRADIENTS, gate, True)
                multiply_matrices(later_gradient.T, earlier_outputs, matrix_gradient)
        if operation.needs_source_gradient:
            product = _get_rows(workspace, SAVED, operation.source, input_width, sample_count, 0, row_count)
            matrix = _get_gate_matrix(operation, parameters, WEIGHTS, gate, False)
            multiply_matrices(gradient, matrix, product if gate else input_gradient)
            if gate:
                _add_matrix(product, input_gradient)


type _Gates = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@compile_helper
def _apply_lstm_cell(gates: _Gates, previous_state: np.ndarray, state: np.ndarray, outputs: np.ndarray) -> None:
    input_gate, forget_gate, candidate, output_gate = gates
    for index in range(len(state)):
        state[index] = forget_gate[index] * previous_state[index] + input_gate[index] * candidate[index]
    for index in range(len(state)):
        outputs[index] = output_gate[index] * compute_tanh32(state[index])


@compile_helper
def _backpropagate_lstm_cell(
    gates: _Gates,
    previous_state: np.ndarray,
    state: np.ndarray,
    output_gradient: np.ndarray,
    gate_gradients: _Gates,
    state_gradient: np.ndarray,
) -> None:
    """Write `gate_gradients`, and replace the gradient of `state` in `state_gradient` by that of `previous_state`."""
    input_gate, forget_gate, candidate, output_gate = gates
    input_gate_gradient, forget_gate_gradient, candidate_gradient, output_gate_gradient = gate_gradients
    previous_values = view_vector(previous_state)
    values = view_vector(state)
    incoming = view_vector(output_gradient)
    carried = view_vector(state_gradient)
    for index in range(len(values)):
        squashed = compute_tanh32(values[index])
        gradient = incoming[index] * output_gate[index]
        output_gate_gradient[index] = gradient * squashed * (_ONE - output_gate[index])
        carried[index] += gradient * (_ONE - squashed * squashed)
    for index in range(len(values)):
        gradient = carried[index] * input_gate[index]
        value = candidate[index]
        input_gate_gradient[index] = gradient * value * (_ONE - input_gate[index])
        candidate_gradient[index] = gradient * (_ONE - value * value)
    for index in range(len(values)):
        gradient = carried[index] * forget_gate[index]
        forget_gate_gradient[index] = gradient * previous_values[index] * (_ONE - forget_gate[index])
        carried[index] = gradient


@compile_helper
def _apply_gru_cell(gates: _Gates, previous_outputs: np.ndarray, outputs: np.ndarray) -> None:
    _, update_gate, candidate, _ = gates
    for index in range(len(outputs)):
        outputs[index] = candidate[index] + update_gate[index] * (previous_outputs[index] - candidate[index])


@compile_helper
def _backpropagate_gru_cell(
    gates: _Gates,
    previous_outputs: np.ndarray,
    hidden_sums: np.ndarray,
    output_gradient: np.ndarray,
    gate_gradients: _Gates,
    direct_gradient: np.ndarray,
) -> None:
    """Write `gate_gradients`, and replace the candidate's `hidden_sums` by their gradient.

    `direct_gradient` receives the part of the gradient of `previous_outputs` that passes through no gate's sum.
    """
    reset_gate, update_gate, candidate, _ = gates
    reset_gate_gradient, update_gate_gradient, candidate_gradient, _ = gate_gradients
    previous_values = view_vector(previous_outputs)
    sums = view_vector(hidden_sums)
    incoming = view_vector(output_gradient)
    direct = view_vector(direct_gradient)
    for index in range(len(sums)):
        value = candidate[index]
        update = update_gate[index]
        gradient = incoming[index] * (_ONE - update)
        update_gate_gradient[index] = gradient * update * (previous_values[index] - value)
        candidate_gradient[index] = gradient * (_ONE - value * value)
        direct[index] = incoming[index] * update
    for index in range(len(sums)):
        gradient = candidate_gradient[index] * reset_gate[index]
        reset_gate_gradient[index] = gradient * sums[index] * (_ONE - reset_gate[index])
        sums[index] = gradient


@compile_helper
def _backpropagate_rnn_cell(outputs: np.ndarray, output_gradient: np.ndarray, sum_gradient: np.ndarray) -> None:
    for index in range(len(outputs)):
        sum_gradient[index] = output_gradient[index] * (_ONE - outputs[index] * outputs[index])


@compile_helper
def _apply_gate_activation(is_candidate: bool, sums: np.ndarray) -> None:
    """Apply tanh to `sums` in place if they belong to the candidate state, and otherwise the sigmoid."""
    values = view_vector(sums)
    if is_candidate:
        for index in range(len(values)):
            values[index] = compute_tanh32(values[index])
    else:
        for index in range(len(values)):
            values[index] = compute_sigmoid32(values[index])


@compile_helper
def _transpose_gate_matrix(operation: np.record, parameters: np.ndarray, gate: int, is_hidden: bool) -> None:
    matrix = _get_gate_matrix(operation, parameters, WEIGHTS, gate, is_hidden)
    transpose_matrix(matrix, _get_gate_matrix(operation, parameters, TRANSPOSED_WEIGHTS, gate, is_hidden))


@compile_helper
def _add_matrix(addend: np.ndarray, total: np.ndarray) -> None:
    addend_values = view_vector(addend)
    total_values = view_vector(total)
    for index in range(len(total_values)):
        total_values[index] += addend_values[index]


@compile_helper
def _add_product(left: np.ndarray, right: np.ndarray, total: np.ndarray) -> None:
    left_values = view_vector(left)
    right_values = view_vector(right)
    total_values = view_vector(total)
    for index in range(len(total_values)):
        total_values[index] += left_values[index] * right_values[index]


@compile_helper
def _flush_small_gradients(gradient: np.ndarray) -> None:
    values = view_vector(gradient)
    for index in range(len(values)):
        values[index] = _ZERO if abs(values[index]) < _MIN_GRADIENT else values[index]


@compile_helper
def _get_hidden_row(operation: np.record, gate: int) -> int:
    """Return the workspace row that holds the gradient of the sums of `gate` over the previous outputs."""
    return SAVED if operation.cell == GRU and gate == _CANDIDATE else GRADIENTS


@compile_view
def _get_rows(
    workspace: np.ndarray, row: int, slot: int, width: int, sample_count: int, first_step: int, row_count: int
) -> np.ndarray:
    """Return `row_count` rows of the sequence at `slot`, from `first_step` on."""
    start = row * workspace.shape[1] + (slot + first_step * width) * sample_count
    return view_matrix(workspace, start, row_count, width)


@compile_view
def _get_outputs(operation: np.record, workspace: np.ndarray, row: int, step: int, sample_count: int) -> np.ndarray:
    """Return the matrix of shape (samples, width) at `step` in the layer's target slot."""
    width = operation.target_width // operation.step_count
    return _get_rows(workspace, row, operation.target, width, sample_count, step, sample_count)


@compile_view
def _get_gate(
    operation: np.record, workspace: np.ndarray, row: int, gate: int, step: int, sample_count: int
) -> np.ndarray:
    """Return the matrix of shape (samples, width) of `gate` at `step` in the auxiliary slot."""
    width = operation.target_width // operation.step_count
    first_step = gate * operation.step_count + step
    return _get_rows(workspace, row, operation.auxiliary, width, sample_count, first_step, sample_count)


@compile_view
def _get_gates(operation: np.record, workspace: np.ndarray, row: int, step: int, sample_count: int) -> _Gates:
    """Return the vectors of four gates at `step`. Those beyond the cell's `gate_count` must not be accessed."""
    return (
        view_vector(_get_gate(operation, workspace, row, 0, step, sample_count)),
        view_vector(_get_gate(operation, workspace, row, 1, step, sample_count)),
        view_vector(_get_gate(operation, workspace, row, 2, step, sample_count)),
        view_vector(_get_gate(operation, workspace, row, 3, step, sample_count)),
    )


@compile_view
def _get_gate_matrix(operation: np.record, parameters: np.ndarray, row: int, gate: int, is_hidden: bool) -> np.ndarray:
    """Return the matrix of `gate` that multiplies the previous outputs if `is_hidden`, and otherwise the inputs."""
    width = operation.target_width // operation.step_count
    column_count = operation.source_width // operation.step_count
    start = row * parameters.shape[1] + operation.weight_offset
    if is_hidden:
        start += operation.gate_count * width * column_count
        column_count = width
    start += gate * width * column_count
    if row == TRANSPOSED_WEIGHTS:
        return view_matrix(parameters, start, column_count, width)
    return view_matrix(parameters, start, width, column_count)


@compile_view
def _get_gate_bias(operation: np.record, parameters: np.ndarray, row: int, gate: int, is_hidden: bool) -> np.ndarray:
    """Return the bias that goes with the matrix that `_get_gate_matrix` returns."""
    width = operation.target_width // operation.step_count
    start = row * parameters.shape[1] + operation.bias_offset + (is_hidden * operation.gate_count + gate) * width
    return view_vector(view_matrix(parameters, start, 1, width))
