"""The SIMD matrix kernels equal NumPy at every tile boundary, and write nothing outside their results."""

from itertools import product

import numpy as np

from qtlc.kernel_cache import define_kernel
from qtlc.training.compiled.matrices import add_bias, multiply_matrices, sum_rows, transpose_matrix

GUARD_SIZE = 64


@define_kernel()
def run_kernels(transposed_left, right, bias, left, first_product, second_product, row_sum):
    transpose_matrix(transposed_left, left)
    multiply_matrices(left, right, first_product)
    multiply_matrices(transposed_left.T, right, second_product)
    add_bias(bias, second_product)
    sum_rows(right, row_sum)


def test_kernels_equal_numpy_and_stay_in_bounds():
    rng = np.random.default_rng(0)
    for height, depth, width in product((1, 3, 4, 17), (1, 16, 35, 257), (1, 5, 16, 31, 32, 49, 64, 115)):
        operands = [rng.normal(size=shape).astype(np.float32) for shape in ((depth, height), (depth, width), width)]
        transposed_left, right, bias = operands
        left = transposed_left.T
        expected = [left, left @ right, left @ right + bias, right.sum(axis=0)]
        buffers = [np.full(array.size + GUARD_SIZE, np.nan, np.float32) for array in expected]
        results = [buffer[: array.size].reshape(array.shape) for buffer, array in zip(buffers, expected, strict=True)]
        run_kernels(*operands, *results)
        for result, buffer, array in zip(results, buffers, expected, strict=True):
            np.testing.assert_allclose(result, array, atol=1e-4)
            assert np.isnan(buffer[-GUARD_SIZE:]).all()
