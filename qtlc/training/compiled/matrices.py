"""Products, transposes and row-wise operations of float32 matrices, which are C-contiguous unless stated otherwise."""

from collections.abc import Callable

import numpy as np
from numba.extending import register_jitable

from qtlc.engine.pointers import get_pointer
from qtlc.training.compiled.layout import compile_helper
from qtlc.training.compiled.vectors import (
    LANE_COUNT,
    broadcast_scalar,
    get_first_pointer,
    load_vector,
    store_vector,
    transpose_block,
)

_MAX_SMALL_SIZE = 256  # of each dimension of the right operand; BLAS blocks a larger one for the cache
_TILE_HEIGHT = 4
_WIDE_TILE_WIDTH = (2 if LANE_COUNT == 8 else 4) * LANE_COUNT  # AVX has 16 registers; AVX-512 and NEON have 32
_MEDIUM_TILE_WIDTH = 2 * LANE_COUNT


@register_jitable(_nrt=True)  # numba's `dot` needs reference counts
def multiply_with_blas(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    """Write the matrix product of `left` and `right`, either of which may be transposed, to `product`."""
    np.dot(left, right, product)


@compile_helper
def is_small_matrix(matrix: np.ndarray) -> bool:
    """Return whether `multiply_matrices` is faster than BLAS with `matrix` as the right operand."""
    return max(matrix.shape[0], matrix.shape[1]) <= _MAX_SMALL_SIZE


@compile_helper
def multiply_matrices(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    """Write the matrix product of `left`, which may be transposed, and `right` to `product`."""
    if not is_small_matrix(right):
        multiply_with_blas(left, right, product)
        return
    operands = get_first_pointer(left), left.strides[0] // left.itemsize, left.strides[1] // left.itemsize
    column = 0
    while column < right.shape[1]:
        remaining_count = right.shape[1] - column
        if remaining_count >= _WIDE_TILE_WIDTH:
            column = _multiply_wide_panel(*operands, right, product, column)
        elif remaining_count >= _MEDIUM_TILE_WIDTH:
            column = _multiply_medium_panel(*operands, right, product, column)
        else:
            column = _multiply_narrow_panel(*operands, right, product, column)


def _define_panel_product(width: int) -> Callable[..., int]:
    """Define the kernel that computes up to `width` columns of a product, and returns the next column."""
    is_masked = width == LANE_COUNT

    def multiply_panel(
        left: np.ndarray, row_stride: int, term_stride: int, right: np.ndarray, product: np.ndarray, column: int
    ) -> int:
        row_count, column_count = product.shape
        count = column_count - column if is_masked else width
        for row_0 in range(0, row_count, _TILE_HEIGHT):
            # A tile that extends beyond the matrix repeats its last row.
            row_1 = min(row_0 + 1, row_count - 1)
            row_2 = min(row_0 + 2, row_count - 1)
            row_3 = min(row_0 + 3, row_count - 1)
            sum_0 = sum_1 = sum_2 = sum_3 = broadcast_scalar(0, width)
            for term in range(len(right)):
                vector = load_vector(right, term * column_count + column, count, width)
                offset = term * term_stride
                sum_0 = sum_0 + broadcast_scalar(left[row_0 * row_stride + offset], width) * vector
                sum_1 = sum_1 + broadcast_scalar(left[row_1 * row_stride + offset], width) * vector
                sum_2 = sum_2 + broadcast_scalar(left[row_2 * row_stride + offset], width) * vector
                sum_3 = sum_3 + broadcast_scalar(left[row_3 * row_stride + offset], width) * vector
            store_vector(product, row_0 * column_count + column, count, sum_0)
            store_vector(product, row_1 * column_count + column, count, sum_1)
            store_vector(product, row_2 * column_count + column, count, sum_2)
            store_vector(product, row_3 * column_count + column, count, sum_3)
        return column + width

    multiply_panel.__qualname__ += f"_{width}"  # numba derives the symbol from this name
    return compile_helper(multiply_panel)


_multiply_wide_panel = _define_panel_product(_WIDE_TILE_WIDTH)
_multiply_medium_panel = _define_panel_product(_MEDIUM_TILE_WIDTH)
_multiply_narrow_panel = _define_panel_product(LANE_COUNT)


@compile_helper
def transpose_matrix(matrix: np.ndarray, transposed: np.ndarray) -> None:
    """Write the transpose of `matrix` to `transposed`."""
    for row in range(0, matrix.shape[0], LANE_COUNT):
        for column in range(0, matrix.shape[1], LANE_COUNT):
            transpose_block(matrix, transposed, row, column)


@compile_helper
def add_bias(bias: np.ndarray, sums: np.ndarray) -> None:
    """Add the vector `bias` to each row of `sums`."""
    row_count, width = sums.shape
    vectorized_width = width - width % LANE_COUNT
    for column in range(0, vectorized_width, LANE_COUNT):
        addend = load_vector(bias, column, LANE_COUNT, LANE_COUNT)
        for row in range(row_count):
            index = row * width + column
            store_vector(sums, index, LANE_COUNT, load_vector(sums, index, LANE_COUNT, LANE_COUNT) + addend)
    # A masked load of a short row would overlap the store of the previous row, and wait for it to complete.
    values = get_pointer(sums)
    for column in range(vectorized_width, width):
        scalar = bias[column]
        for row in range(row_count):
            values[row * width + column] += scalar


@compile_helper
def sum_rows(matrix: np.ndarray, total: np.ndarray) -> None:
    """Write the sum of the rows of `matrix` to the vector `total`."""
    row_count, width = matrix.shape
    for column in range(0, width, LANE_COUNT):
        count = width - column
        sums = broadcast_scalar(0, LANE_COUNT)
        for row in range(row_count):
            sums = sums + load_vector(matrix, row * width + column, count, LANE_COUNT)
        store_vector(total, column, count, sums)
