"""The kernels that Python calls: forward and backward passes over a list of operations, and optimiser updates.

`operations` and `losses` are arrays of `OPERATION_DTYPE` and `LOSS_DTYPE`. `inputs` is one batch, as a C-contiguous
float32 matrix. The other arguments are as for `Trainer.run_steps`.
"""

import numpy as np

from qtlc.ir.base.optimizer import UpdateRule
from qtlc.training.compiled import layout
from qtlc.training.compiled.batch_norm import apply_batch_norm, backpropagate_batch_norm
from qtlc.training.compiled.expressions import apply_expression, backpropagate_expression, compute_written_loss
from qtlc.training.compiled.layers import (
    apply_dense,
    apply_dropout,
    apply_elementwise,
    backpropagate_copy,
    backpropagate_dense,
    copy_columns,
    multiply_elements,
)
from qtlc.training.compiled.layout import (
    GRADIENTS,
    SAVED,
    VALUES,
    Extensions,
    Network,
    compile_helper,
    compile_inline,
    compile_kernel,
    get_slot,
)
from qtlc.training.compiled.losses import compute_class_loss, compute_compress_loss, compute_squared_error
from qtlc.training.compiled.pairs import compute_pair_loss
from qtlc.training.compiled.recurrence import (
    apply_recurrent_layer,
    backpropagate_recurrent_layer,
    backpropagate_time_step,
    clear_matrix,
    start_time_steps,
)
from qtlc.training.update_rule import apply_update_rule

_ZERO = np.float32(0)
# The moments of a weight with no gradient decay to subnormal values, on which arithmetic is many times slower.
_MIN_MOMENT = np.float32(1e-35)

_apply_update_rule = compile_inline(apply_update_rule)


@compile_kernel
def update_weights(parameters: np.ndarray, updates: np.ndarray, step: int) -> None:
    """Apply the record `updates[step]` to every weight of `parameters`, with its gradient and L2 penalty."""
    weights = parameters[layout.WEIGHTS]
    gradients = parameters[layout.WEIGHT_GRADIENTS]
    first_moments = parameters[layout.FIRST_MOMENTS]
    second_moments = parameters[layout.SECOND_MOMENTS]
    multipliers = parameters[layout.RATE_MULTIPLIERS]
    penalties = parameters[layout.PENALTIES]
    centers = parameters[layout.PENALTY_CENTERS]
    # Copying the record to a tuple keeps its fields in registers, so that the loop vectorises.
    update = updates[step]
    learning_rate = update.learning_rate
    rule = UpdateRule(
        l2_penalty=update.l2_penalty,
        weight_decay=update.weight_decay,
        second_moment_decay=update.second_moment_decay,
        second_moment_gain=update.second_moment_gain,
        rms_scale=update.rms_scale,
        epsilon=update.epsilon,
        first_moment_decay=update.first_moment_decay,
        first_moment_gain=update.first_moment_gain,
        scaled_gradient_gain=update.scaled_gradient_gain,
        gradient_weight=update.gradient_weight,
        first_moment_weight=update.first_moment_weight,
        scaled_first_moment_weight=update.scaled_first_moment_weight,
    )
    for index in range(len(weights)):
        gradient = gradients[index] + penalties[index] * (weights[index] - centers[index])
        weights[index], first_moment, second_moment = _apply_update_rule(
            weights[index],
            gradient,
            first_moments[index],
            second_moments[index],
            multipliers[index],
            learning_rate,
            rule,
        )
        first_moments[index] = _ZERO if abs(first_moment) < _MIN_MOMENT else first_moment
        second_moments[index] = _ZERO if second_moment < _MIN_MOMENT else second_moment


@compile_kernel
def run_forward(operations: np.ndarray, network: Network, extensions: Extensions | None, inputs: np.ndarray) -> None:
    """Run `operations` in order, and write their values to the workspace."""
    workspace = network.workspace
    sample_count = len(inputs)
    for operation in operations:
        source = inputs
        if operation.source != layout.INPUT_SLOT:
            source = get_slot(workspace, VALUES, operation.source, operation.source_width, sample_count)
        target = get_slot(workspace, VALUES, operation.target, operation.target_width, sample_count)
        saved = get_slot(workspace, SAVED, operation.target, operation.target_width, sample_count)
        if operation.kind == layout.DENSE:
            apply_dense(operation, network.parameters, source, target, saved)
        elif operation.kind == layout.ELEMENTWISE:
            apply_elementwise(operation, source, target, saved)
        elif extensions is not None:
            if operation.kind == layout.DROPOUT:
                apply_dropout(operation, extensions.state, source, target, saved)
            elif operation.kind == layout.BATCH_NORM:
                apply_batch_norm(operation, network.parameters, extensions.state, source, target, saved)
            elif operation.kind == layout.EXPRESSION:
                apply_expression(operation, network, extensions, source, target)
            elif operation.kind == layout.RECURRENT_LAYER:
                apply_recurrent_layer(operation, network, sample_count)
            elif operation.kind == layout.TIME_STEP:
                if operation.is_first_step:
                    start_time_steps(operation, network.parameters, target)
            else:
                copy_columns(operation, source, target)
                if operation.is_first_copy and operation.needs_source_gradient:
                    clear_matrix(get_slot(workspace, GRADIENTS, operation.source, operation.source_width, sample_count))


@compile_kernel
def run_backward(operations: np.ndarray, network: Network, extensions: Extensions | None, inputs: np.ndarray) -> None:
    """Run `operations` in reverse, from the gradients of their targets to those of their sources and weights."""
    workspace = network.workspace
    sample_count = len(inputs)
    for index in range(len(operations) - 1, -1, -1):
        operation = operations[index]
        if not (operation.is_trainable or operation.needs_source_gradient):
            continue
        source = inputs
        if operation.source != layout.INPUT_SLOT:
            source = get_slot(workspace, VALUES, operation.source, operation.source_width, sample_count)
        saved = get_slot(workspace, SAVED, operation.target, operation.target_width, sample_count)
        target_gradient = get_slot(workspace, GRADIENTS, operation.target, operation.target_width, sample_count)
        source_gradient = target_gradient  # a placeholder, which no kernel writes to unless the gradient is needed
        if operation.needs_source_gradient:
            source_gradient = get_slot(workspace, GRADIENTS, operation.source, operation.source_width, sample_count)
        if operation.kind == layout.DENSE:
            backpropagate_dense(operation, network.parameters, source, saved, target_gradient, source_gradient)
        elif operation.kind in (layout.ELEMENTWISE, layout.DROPOUT):
            multiply_elements(target_gradient, saved, source_gradient)
        elif extensions is not None:
            if operation.kind == layout.BATCH_NORM:
                backpropagate_batch_norm(operation, network.parameters, saved, target_gradient, source_gradient)
            elif operation.kind == layout.EXPRESSION:
                backpropagate_expression(operation, network, extensions, source, target_gradient, source_gradient)
            elif operation.kind == layout.RECURRENT_LAYER:
                backpropagate_recurrent_layer(operation, network, sample_count)
            elif operation.kind == layout.TIME_STEP:
                backpropagate_time_step(operation, network.parameters, extensions.state, source_gradient)
            else:
                backpropagate_copy(operation, target_gradient, source_gradient)


@compile_helper
def _compute_losses(
    losses: np.ndarray,
    network: Network,
    extensions: Extensions | None,
    labels: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add the batch's `losses` to `totals`, and write the gradient of the outputs that they read."""
    workspace = network.workspace
    sample_count = len(labels)
    width = losses[0].source_width
    outputs = get_slot(workspace, VALUES, losses[0].source, width, sample_count)
    output_gradient = get_slot(workspace, GRADIENTS, losses[0].source, width, sample_count)
    previous_correct_count = totals[layout.CORRECT_COUNT]
    for loss in losses:
        previous_loss_sum = totals[layout.LOSS_SUM]
        gradient = get_slot(workspace, GRADIENTS, loss.target, width, sample_count)
        if loss.kind == layout.COMPRESS:
            compute_compress_loss(outputs, labels, targets, sample_weights, gradient, totals)
        elif loss.kind == layout.SQUARED_ERROR:
            compute_squared_error(outputs, labels, targets, sample_weights, gradient, totals)
        elif loss.kind in (layout.CROSS_ENTROPY, layout.MSE):
            totals[layout.CORRECT_COUNT] = previous_correct_count  # every class loss counts the same predictions
            compute_class_loss(loss, outputs, labels, sample_weights, network.scratch, gradient, totals)
        elif extensions is not None:
            if loss.kind == layout.PAIR_LOSS:
                compute_pair_loss(loss, network, extensions, outputs, labels, sample_weights, gradient, totals)
            else:
                compute_written_loss(
                    loss, network, extensions, outputs, labels, targets, sample_weights, gradient, totals
                )
        if loss.target == loss.source:
            continue
        term_sum = totals[layout.LOSS_SUM] - previous_loss_sum
        totals[layout.LOSS_SUM] = previous_loss_sum
        if loss.weight:
            totals[layout.LOSS_SUM] += loss.weight * term_sum
            for sample in range(sample_count):
                for column in range(width):
                    output_gradient[sample, column] += loss.weight * gradient[sample, column]


@compile_kernel
def run_batches(
    operations: np.ndarray,
    losses: np.ndarray,
    network: Network,
    extensions: Extensions | None,
    inputs: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray,
    sample_weights: np.ndarray,
    totals: np.ndarray,
    batch_size: int,
    updates: np.ndarray,
) -> None:
    """For each batch of `inputs`, run `operations` forward, add `losses` to `totals`, run backward and update.

    `targets` has a row for each label. With no `updates` the weights stay unchanged, so that the caller can continue
    the backward pass of its one batch through a circuit.
    """
    for step, start in enumerate(range(0, len(labels), batch_size)):
        stop = start + batch_size
        run_forward(operations, network, extensions, inputs[start:stop])
        _compute_losses(losses, network, extensions, labels[start:stop], targets, sample_weights[start:stop], totals)
        run_backward(operations, network, extensions, inputs[start:stop])
        if len(updates):
            update_weights(network.parameters, updates, step)
