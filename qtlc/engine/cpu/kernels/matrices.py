"""Computes the gate matrices that all samples share, and their gradients, once for each call.

A matrix starts as the identity, with its columns in the lanes of one or more vectors for each row. Each row operation
multiplies pairs of rows by a 2 x 2 matrix. It writes its results to new vectors, so the backward pass has every
intermediate value and inverts no operation, which matters for noise channels.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qtlc.analysis.bases import ROUNDING_TOLERANCE, Basis, iterate_row_operations
from qtlc.analysis.factors import Matrix, OperationSequence
from qtlc.engine.cpu.kernels.simd import broadcast, get_scalar_view, load, store, sum_lanes
from qtlc.engine.pointers import get_pointer
from qtlc.kernel_cache import define_kernel


class MatrixAllocation(NamedTuple):
    """The location of a gate matrix in the memory of a tape, with one vector for each entry in row-major order.

    Attributes:
        address: The address of the entries.
        gradient_address: The address of their gradients, or None if those are not required.
        used_entries: The indices of the entries that the tape reads.
    """

    address: int
    gradient_address: int | None
    used_entries: np.ndarray


class MatrixProgram(NamedTuple):
    """The row operations that compute a set of matrices, as the arrays that `run_matrix_program` reads.

    The rows are in a buffer apart from the memory of the tape. It has `size` vectors of values, followed by `size`
    vectors of gradients.

    Attributes:
        operations: For each row operation, its number of pairs and its shared variable or -1, shape (operations, 2).
        coefficients: The entries a, b, c, d of each 2 x 2 matrix and the factor of its variable, shape (operations, 5).
        pairs: For each pair, the addresses of both operands and of the first result, shape (pairs, 3).
        entries: For each used entry of a matrix, its scalar index in the row buffer, its address in the memory of the
            tape, and the address of its gradient or -1, shape (entries, 3).
        diagonal: The scalar indices in the row buffer that are initialized to 1.
        size: The number of vectors that hold values.
    """

    operations: np.ndarray
    coefficients: np.ndarray
    pairs: np.ndarray
    entries: np.ndarray
    diagonal: np.ndarray
    size: int


@lru_cache(maxsize=4096)
def _build_template(sequence: OperationSequence, basis: Basis, lane_count: int) -> MatrixProgram:
    """Return the program of one matrix, with variables numbered as in `sequence`.

    Its `entries` has only the scalar index of every entry, shape (dimension²,).
    """
    dimension = basis.get_dimension(len(sequence[0].word))
    indices = np.arange(dimension)
    vectors_per_row = -(-dimension // lane_count)
    addresses = np.arange(dimension * vectors_per_row).reshape(dimension, -1)  # of the current value of each row
    diagonal = addresses[:, 0] * lane_count + indices
    is_nonzero = np.arange(vectors_per_row) == indices[:, None] // lane_count  # a pair of zero vectors is skipped
    operations, coefficients, pairs = [], [], []
    size = addresses.size
    for operation in iterate_row_operations(sequence, basis):
        pair_indices, vector_indices = np.nonzero(is_nonzero[operation.pairs].any(axis=1))
        selection = operation.pairs[pair_indices], vector_indices[:, None]
        operands = addresses[selection]
        addresses[selection] = size + np.arange(operands.size).reshape(operands.shape)
        pattern = (np.abs(operation.coefficients).reshape(2, 2) > ROUNDING_TOLERANCE) | (operation.variable is not None)
        is_nonzero[selection] = is_nonzero[selection] @ pattern.T
        pairs.append(np.column_stack([operands, addresses[selection][:, 0]]))
        operations.append((len(operands), -1 if operation.variable is None else operation.variable))
        coefficients.append((*operation.coefficients, operation.rate))
        size += operands.size
    entries = (addresses[:, indices // lane_count] * lane_count + indices % lane_count).ravel()
    return MatrixProgram(np.array(operations), np.array(coefficients), np.concatenate(pairs), entries, diagonal, size)


def build_matrix_program(matrices: Mapping[Matrix, MatrixAllocation], basis: Basis, lane_count: int) -> MatrixProgram:
    """Return the program that computes `matrices`, at least one, in `basis` and writes each to its allocation."""
    operations, coefficients, pairs, entries, diagonals = [], [], [], [], []
    size = 0
    for (sequence, variables), (address, gradient_address, used) in matrices.items():
        template = _build_template(sequence, basis, lane_count)
        pair_counts, variable_indices = template.operations.T
        operations.append(np.column_stack([pair_counts, np.array([*variables, -1])[variable_indices]]))
        coefficients.append(template.coefficients)
        pairs.append(template.pairs + size)
        gradient_addresses = np.full(len(used), -1) if gradient_address is None else gradient_address + used
        entries.append(
            np.column_stack([template.entries[used] + size * lane_count, address + used, gradient_addresses])
        )
        diagonals.append(template.diagonal + size * lane_count)
        size += template.size

    def concatenate(arrays: list[np.ndarray], dtype: type = np.int64) -> np.ndarray:
        return np.ascontiguousarray(np.concatenate(arrays), dtype)

    return MatrixProgram(
        operations=concatenate(operations),
        coefficients=concatenate(coefficients, np.float64),
        pairs=concatenate(pairs),
        entries=concatenate(entries),
        diagonal=concatenate(diagonals),
        size=size,
    )


@define_kernel(nogil=True, no_cfunc_wrapper=True)
def run_matrix_program(
    shared: np.ndarray,
    is_backward: bool,
    memory: np.ndarray,
    rows: np.ndarray,
    operations: np.ndarray,
    coefficients: np.ndarray,
    pairs: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Compute the matrices from the shared variables, or backpropagate their gradients to those variables.

    Args:
        shared: The shared variables; with `is_backward`, the array to which their gradients are added.
        is_backward: Whether to run the backward pass, which must follow a forward pass on the same arrays.
        memory: The memory of the tape, which holds the finished matrices and their gradients.
        rows: The row buffer.
        operations: See `MatrixProgram`.
        coefficients: See `MatrixProgram`. The forward pass stores its sines and cosines here, so each workspace needs
            a copy.
        pairs: See `MatrixProgram`.
        entries: See `MatrixProgram`.
    """
    scalars, lane_count = get_scalar_view(rows)
    variables = get_pointer(shared)
    operation_data = get_pointer(operations)
    factors = get_pointer(coefficients)
    pair_data = get_pointer(pairs)
    entry_data = get_pointer(entries)
    gradients = rows.size >> 1  # the offset from a value to its gradient
    for entry in range(0, entries.size if is_backward else 0, 3):
        total = sum_lanes(load(memory, entry_data[entry + 2])) if entry_data[entry + 2] >= 0 else 0.0
        scalars[gradients * lane_count + entry_data[entry]] = total
    pair = pairs.size if is_backward else 0
    for iteration in range(operations.shape[0]):
        operation = operations.shape[0] - 1 - iteration if is_backward else iteration
        length = 3 * operation_data[2 * operation]
        variable = operation_data[2 * operation + 1]
        first = 5 * operation
        if variable >= 0 and not is_backward:
            angle = factors[first + 4] * variables[variable]
            factors[first] = factors[first + 3] = math.cos(angle)
            factors[first + 1] = math.sin(angle)
            factors[first + 2] = -factors[first + 1]
        a, b = broadcast(rows, factors[first]), broadcast(rows, factors[first + 1])
        c, d = broadcast(rows, factors[first + 2]), broadcast(rows, factors[first + 3])
        angle_gradient = broadcast(rows, 0.0)
        stop = pair - length if is_backward else pair + length
        while pair < stop:  # forward
            u, v = load(rows, pair_data[pair]), load(rows, pair_data[pair + 1])
            result = pair_data[pair + 2]
            store(rows, result, a * u + b * v)
            store(rows, result + 1, c * u + d * v)
            pair += 3
        while pair > stop:  # backward
            pair -= 3
            result = pair_data[pair + 2]
            u, v = load(rows, gradients + result), load(rows, gradients + result + 1)
            angle_gradient = angle_gradient + (u * load(rows, result + 1) - v * load(rows, result))
            store(rows, gradients + pair_data[pair], a * u + c * v)
            store(rows, gradients + pair_data[pair + 1], b * u + d * v)
        if variable >= 0 and is_backward:
            variables[variable] += factors[first + 4] * sum_lanes(angle_gradient)
    for entry in range(0, 0 if is_backward else entries.size, 3):
        store(memory, entry_data[entry + 1], broadcast(rows, scalars[entry_data[entry]]))
