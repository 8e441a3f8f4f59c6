"""The memory for one call of a tape program, and the calls of the kernels on that memory."""

from typing import NamedTuple

import numpy as np

from qtlc.engine.compilation import compile_kernel
from qtlc.engine.cpu.codegen.program import TapeProgram
from qtlc.engine.cpu.kernels.interpreter import run_tape
from qtlc.engine.cpu.kernels.matrices import MatrixProgram, run_matrix_program
from qtlc.engine.cpu.memory import allocate_aligned
from qtlc.engine.cpu.vjp import check_gradient_shape

ArrayShape = tuple[int, ...]


class CallShapes(NamedTuple):
    """The shapes of one call's arrays: (variables,), (samples, columns) and (samples, outputs)."""

    shared: ArrayShape
    samples: ArrayShape
    outputs: ArrayShape


class Workspace:
    """The memory in which one thread runs a program on arrays of fixed shapes.

    The shared variables and the samples must be C-contiguous and have the scalar dtype of the program. The constructor
    binds the kernels' arguments into tuples, so that a call does little work in Python.

    Args:
        program: The program to run.
        shapes: The shapes of the arrays in every call.
        saves_tiles: Whether each tile has its own memory region, which a backward pass requires.
    """

    def __init__(self, program: TapeProgram, shapes: CallShapes, saves_tiles: bool) -> None:
        self._dtype = program.scalar_dtype
        self._shapes = shapes
        self._tile_samples = program.tile_samples
        saved_tile_count = -(-shapes.samples[0] // program.tile_samples) if saves_tiles else 0
        size = program.shared_size + max(1, saved_tile_count) * program.tile_size
        memory = allocate_aligned(size, program.vector_dtype)
        for buffer, values in program.constants:
            memory["lanes"][buffer.address : buffer.address + buffer.size] = values

        tile_stride = program.tile_size if saved_tile_count else 0
        # numba specializes the interpreter on None, but not on False.
        features = [True if is_used else None for is_used in program.features]
        common_arguments = program.integer_table, program.coefficient_table, tile_stride, *features
        self._forward_arguments = memory, program.forward_tape, *common_arguments
        self._backward_arguments = memory, program.backward_tape, *common_arguments
        shared = np.zeros(0, self._dtype)
        samples = np.zeros((0, 0), self._dtype)
        self._run_tape = compile_kernel(run_tape, shared, samples, samples, 0, *self._forward_arguments)

        self._matrix_arguments: tuple[np.ndarray, ...] = ()
        if matrices := program.matrices:
            rows = allocate_matrix_rows(matrices, program.vector_dtype)
            coefficients = matrices.coefficients.copy()
            self._matrix_arguments = memory, rows, matrices.operations, coefficients, matrices.pairs, matrices.entries
            self._run_matrix_program = compile_kernel(run_matrix_program, shared, False, *self._matrix_arguments)

    def forward(self, shared: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Run the forward tape and return the outputs, shape (samples, outputs)."""
        outputs = np.zeros(self._shapes.outputs, self._dtype)
        if self._matrix_arguments:
            self._run_matrix_program(shared, False, *self._matrix_arguments)
        self._run_tape(shared, samples, outputs, 0, *self._forward_arguments)
        return outputs

    def backward(self, _lease: object, grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run the backward tape. It preserves the saved values, so it can run more than once.

        Args:
            _lease: Unused. A `partial` that binds it keeps this workspace reserved, without an extra Python call.
            grad_outputs: The gradient of the outputs, shape (samples, outputs).

        Returns:
            The gradients of the shared variables and of the samples.
        """
        dtype = self._dtype
        shared_shape, samples_shape, outputs_shape = self._shapes
        check_gradient_shape(grad_outputs, outputs_shape)
        grad_shared = np.zeros(shared_shape, dtype)
        grad_samples = np.zeros(samples_shape, dtype)
        self._run_backward_tape(grad_shared, np.ascontiguousarray(grad_outputs, dtype), grad_samples, 0)
        return grad_shared, grad_samples

    def backpropagate_chunks(self, grad_outputs: np.ndarray, chunk_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Run the backward tape separately on each chunk of `chunk_size` samples, which is a whole number of tiles.

        Returns:
            The gradient of the shared variables for each chunk, shape (chunks, variables), and that of the samples.
        """
        dtype = self._dtype
        shared_shape, samples_shape, _ = self._shapes
        starts = range(0, samples_shape[0], chunk_size)
        grad_outputs = np.ascontiguousarray(grad_outputs, dtype)
        grad_shared = np.zeros((len(starts), *shared_shape), dtype)
        grad_samples = np.zeros(samples_shape, dtype)
        for start in reversed(starts):  # the tiles saved last are still in the cache
            chunk = slice(start, start + chunk_size)
            self._run_backward_tape(
                grad_shared[start // chunk_size], grad_outputs[chunk], grad_samples[chunk], start // self._tile_samples
            )
        return grad_shared, grad_samples

    def _run_backward_tape(
        self, grad_shared: np.ndarray, grad_outputs: np.ndarray, grad_samples: np.ndarray, first_tile: int
    ) -> None:
        self._run_tape(grad_shared, grad_outputs, grad_samples, first_tile, *self._backward_arguments)
        if self._matrix_arguments:
            self._run_matrix_program(grad_shared, True, *self._matrix_arguments)


def allocate_matrix_rows(program: MatrixProgram, vector_dtype: np.dtype) -> np.ndarray:
    """Return the row buffer of `program`, in which each matrix starts as the identity."""
    rows = allocate_aligned(2 * program.size, vector_dtype)
    rows.view(vector_dtype["lanes"].base)[program.diagonal] = 1
    return rows
