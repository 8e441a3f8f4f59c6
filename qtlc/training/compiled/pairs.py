"""The kernel of the `per_pair` loss. Two matrix products give all overlaps of a batch's states, and their gradient."""

import math

import numpy as np

from qtlc.training.compiled.expressions import are_values_finite, run_program
from qtlc.training.compiled.layout import (
    GRADIENTS,
    LOSS_SUM,
    SAVED,
    VALUES,
    WEIGHTS,
    Extensions,
    Network,
    compile_helper,
    get_slot,
)
from qtlc.training.compiled.matrices import multiply_matrices, multiply_with_blas
from qtlc.training.compiled.views import view_matrix, view_vector


@compile_helper
def compute_pair_loss(
    loss: np.record,
    network: Network,
    extensions: Extensions,
    states: np.ndarray,
    labels: np.ndarray,
    sample_weights: np.ndarray,
    gradient: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Compute the pair `loss`, with the conventions of the kernels in `losses`.

    `states` has shape (samples, 2 * amplitudes), with real and imaginary parts interleaved. The expression is symmetric
    in the two samples, so it runs once for each unordered pair, with the sum of their weights.
    """
    program = extensions.programs[loss.program]
    workspace = network.workspace
    sample_count, width = states.shape
    basis_slot = get_slot(workspace, VALUES, loss.basis_slot, 2 * width, sample_count)
    basis = view_matrix(basis_slot, 0, 2 * sample_count, width)
    _stack_states(states, basis)
    # Row i holds the real parts of its overlaps with all states, and then the imaginary parts.
    overlaps = get_slot(workspace, VALUES, loss.overlap_slot, 2 * sample_count, sample_count)
    multiply_with_blas(states, basis.T, overlaps)

    fidelities = get_slot(workspace, VALUES, loss.argument_slot, 1, sample_count)
    same_class = get_slot(workspace, SAVED, loss.argument_slot, 1, sample_count)
    pair_weights = get_slot(workspace, GRADIENTS, loss.argument_slot, 1, sample_count)
    no_weights = network.parameters[WEIGHTS, :0]
    loss_register = extensions.result_registers[program.result_start]
    derivative_register = extensions.result_registers[program.result_start + 1]
    loss_sum = 0.0
    for row in range(sample_count):
        for column in range(row):
            fidelity = overlaps[row, column] ** 2 + overlaps[row, sample_count + column] ** 2
            fidelities[column, 0] = 1 if fidelity > 1 else fidelity
            same_class[column, 0] = labels[row] == labels[column]
            pair_weights[column, 0] = (sample_weights[row] + sample_weights[column]) / (sample_count - 1)
        registers = view_matrix(network.scratch, 0, program.instruction_count, row)
        run_program(extensions, program, registers, fidelities, no_weights, same_class, pair_weights, True)
        for column in range(row):
            loss_sum += pair_weights[column, 0] * registers[loss_register, column]
            # A fidelity of 1 is a maximum, so its gradient is 0.
            factor = 2 * registers[derivative_register, column] / sample_count if fidelities[column, 0] < 1 else 0.0
            for offset in (0, sample_count):
                overlaps[row, offset + column] *= factor
                overlaps[column, offset + row] *= factor
        overlaps[row, row] = 0
        overlaps[row, sample_count + row] = 0
    multiply_matrices(overlaps, basis, gradient)
    totals[LOSS_SUM] += loss_sum
    if not (math.isfinite(np.float32(loss_sum)) and are_values_finite(gradient)) and are_values_finite(states):
        program.has_failed = True


@compile_helper
def _stack_states(states: np.ndarray, basis: np.ndarray) -> None:
    """Fill `basis`, of shape (2 * samples, 2 * amplitudes), with `states` and then their products with i."""
    source = view_vector(states)
    target = view_vector(basis)
    size = len(source)
    for index in range(size):
        target[index] = source[index]
    for index in range(size // 2):
        target[size + 2 * index] = -source[2 * index + 1]
        target[size + 2 * index + 1] = source[2 * index]
