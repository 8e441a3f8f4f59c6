"""The arrays that describe a network to the numba kernels, and the options with which the kernels are compiled.

A network is a list of operations. Each reads one *slot* of the workspace and writes another. A slot holds a
C-contiguous float32 matrix of shape (samples, width), and is addressed by the sum of the widths of the slots before it.
"""

from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from qtlc.kernel_cache import define_kernel
from qtlc.training.compiled.views import view_matrix

_OPTIONS = {
    # Every fast-math option but the assumption that values are finite, because a diverged fit must be detected.
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Counting references to array views would take most of a small step. Without it, a kernel cannot allocate.
    "_nrt": False,
}
compile_kernel = define_kernel(nogil=True, **_OPTIONS)
compile_helper = register_jitable(**_OPTIONS)
# Without reference counts, only inlined code may return a view.
compile_inline = numba.njit(inline="always")
# The exception is a view from `views`, which owns no memory. Calls to such a function compile faster than inlining.
compile_view = register_jitable(_nrt=True, forceinline=True, error_model="numpy", no_cfunc_wrapper=True)

INPUT_SLOT = -1  # the batch itself, which is not copied into the workspace
NO_PARAMETERS = -1

DENSE, ELEMENTWISE, DROPOUT, BATCH_NORM, COPY, EXPRESSION, TIME_STEP, RECURRENT_LAYER = range(8)
CELLS = ("rnn", "lstm", "gru")
RNN, LSTM, GRU = range(len(CELLS))
ACTIVATIONS = ("identity", "relu", "leaky_relu", "tanh", "sigmoid", "gelu")
IDENTITY, RELU, LEAKY_RELU, TANH, SIGMOID, GELU = range(len(ACTIVATIONS))
LOSSES = ("cross_entropy", "mse", "compress", "squared_error", "expression", "pair_expression")
CROSS_ENTROPY, MSE, COMPRESS, SQUARED_ERROR, WRITTEN_LOSS, PAIR_LOSS = range(len(LOSSES))

# The rows of `Network.parameters`.
WEIGHTS, WEIGHT_GRADIENTS, FIRST_MOMENTS, SECOND_MOMENTS, RATE_MULTIPLIERS, PENALTIES, PENALTY_CENTERS = range(7)
TRANSPOSED_WEIGHTS = 7  # of dense and recurrent layers, whose forward products read the weights by input
BATCH_MOMENTS = TRANSPOSED_WEIGHTS  # a batch normalisation keeps its inverse deviations and its means in that row
PARAMETER_ROW_COUNT = 8

# The rows of `Network.workspace`. SAVED is what an operation keeps for its backward pass, such as derivatives.
WORKSPACE_ROW_COUNT = 3
VALUES, SAVED, GRADIENTS = range(WORKSPACE_ROW_COUNT)

# The entries of the running totals of some steps.
LOSS_SUM, CORRECT_COUNT = range(2)

# A batch normalisation's state has two scalars, and then a row of one value per channel for each statistic.
BATCH_COUNT, HAS_BATCH_STATISTICS, BATCH_NORM_SCALAR_COUNT = range(3)
RUNNING_MEAN, RUNNING_VARIANCE, BATCH_NORM_ROW_COUNT = range(3)

# A class loss keeps this many vectors of one value per class in `Network.scratch`.
CLASS_LOSS_VECTOR_COUNT = 3

OPERATION_DTYPE = np.dtype(
    [
        ("kind", np.int64),
        ("source", np.int64),  # the slot that it reads
        ("source_width", np.int64),
        ("target", np.int64),  # the slot that it writes
        ("target_width", np.int64),
        ("is_trainable", np.bool_),
        ("needs_source_gradient", np.bool_),  # whether a trainable weight affects `source`
        ("weight_offset", np.int64),  # a column of `Network.parameters`, or NO_PARAMETERS
        ("bias_offset", np.int64),
        ("state_offset", np.int64),  # into `Extensions.state`
        ("activation", np.int64),  # DENSE and ELEMENTWISE
        ("factor", np.float64),  # ELEMENTWISE
        ("probability", np.float64),  # DROPOUT
        ("epsilon", np.float64),  # BATCH_NORM
        ("momentum", np.float64),
        ("single_sample_momentum", np.float64),
        ("source_column", np.int64),  # COPY: the first of a range of columns
        ("target_column", np.int64),
        ("column_count", np.int64),  # and TIME_STEP: the number of weights in the block
        ("is_first_copy", np.bool_),  # of its source, whose gradient it then clears for all copies to add to
        ("program", np.int64),  # EXPRESSION: an index into `Extensions.programs`
        ("is_first_step", np.bool_),  # TIME_STEP, whose source is the previous state and whose target the body's input
        ("cell", np.int64),  # RECURRENT_LAYER, whose source and target hold `step_count` steps
        ("gate_count", np.int64),
        ("step_count", np.int64),
        ("auxiliary", np.int64),  # the slot of the gates and the cell state
    ],
    align=True,
)

LOSS_DTYPE = np.dtype(
    [
        ("kind", np.int64),
        ("weight", np.float64),  # of an additional term. With 0, it only counts correct predictions
        ("source", np.int64),  # the slot of the outputs
        ("source_width", np.int64),
        ("target", np.int64),  # the slot that receives their gradient, which is `source` for the first term
        ("class_count", np.int64),
        ("reads_probabilities", np.bool_),  # whether the outputs are class probabilities, and not logits
        ("program", np.int64),  # WRITTEN_LOSS and PAIR_LOSS: an index into `Extensions.programs`
        ("argument_slot", np.int64),  # holds the program's arguments, and the gradient of its result
        ("basis_slot", np.int64),  # PAIR_LOSS: holds the states, and their products with i
        ("overlap_slot", np.int64),  # PAIR_LOSS: holds the real and imaginary parts of the states' overlaps
    ],
    align=True,
)

PROGRAM_DTYPE = np.dtype(
    [
        ("instruction_start", np.int64),  # into `Extensions.instructions`
        ("value_instruction_count", np.int64),  # the instructions that compute the outputs
        ("instruction_count", np.int64),  # with those that compute the gradients
        ("result_start", np.int64),  # into `Extensions.result_registers`
        ("weight_count", np.int64),
        ("has_failed", np.bool_),  # set when finite arguments give a value or gradient that is not finite
    ],
    align=True,
)

INSTRUCTION_DTYPE = np.dtype(
    [
        ("opcode", np.int64),
        ("left", np.int64),
        ("right", np.int64),
        ("constant", np.float64),
        ("affects_gradients", np.bool_),
    ],
    align=True,
)


class Network(NamedTuple):
    """The mutable arrays that every network has.

    Attributes:
        parameters: The weights and the optimiser's state, of shape (PARAMETER_ROW_COUNT, weights).
        workspace: The slots, of shape (WORKSPACE_ROW_COUNT, samples in a full batch * sum of the slots' widths).
        scratch: Float64 memory that a kernel may use until it returns.
    """

    parameters: np.ndarray
    workspace: np.ndarray
    scratch: np.ndarray


class Extensions(NamedTuple):
    """The arrays of the operations and losses beyond DENSE, ELEMENTWISE and the built-in losses.

    A network that has none of those passes None, for which numba omits their code. That halves its compilation time.

    Attributes:
        state: The float64 statistics of batch normalisations, the random counters of dropouts, and the sums of
            weight gradients over time steps.
        programs: A record of PROGRAM_DTYPE for each expression.
        instructions: The records of INSTRUCTION_DTYPE of all expressions.
        result_registers: For each program, the registers of its outputs, input gradients and weight gradients.
    """

    state: np.ndarray
    programs: np.ndarray
    instructions: np.ndarray
    result_registers: np.ndarray


@compile_inline
def get_slot(workspace: np.ndarray, row: int, slot: int, width: int, sample_count: int) -> np.ndarray:
    """Return the view of shape (`sample_count`, `width`) of `slot` in one `row` of `workspace`."""
    return view_matrix(workspace, row * workspace.shape[1] + slot * sample_count, sample_count, width)
