"""Scales the amplitudes of each sample to unit norm, and differentiates that scaling without autograd."""

import math

import numpy as np

from qtlc.diagnostics import UserError
from qtlc.engine.compilation import compile_kernel
from qtlc.engine.cpu.vjp import ForwardFunction, VjpFunction
from qtlc.engine.planning.graph import SAMPLE
from qtlc.kernel_cache import define_kernel


def add_row_normalization(inner: ForwardFunction, dtype: np.dtype) -> ForwardFunction:
    """Return a function that divides each row by its norm and calls `inner`. It raises `UserError` for a zero row."""
    example = np.zeros((0, 0), dtype)
    normalize_rows = compile_kernel(_normalize_rows, example, example, example)

    def run_forward(weights: np.ndarray, rows: np.ndarray, gradient_flags: int) -> tuple[np.ndarray, VjpFunction]:
        states = np.empty(rows.shape, dtype)
        norms = np.empty((len(rows), 1), dtype)
        zero_row = normalize_rows(rows, states, norms)
        if zero_row >= 0:
            raise create_zero_row_error(zero_row)
        outputs, inner_vjp = inner(weights, states, gradient_flags)

        def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            grad_weights, grad_states = inner_vjp(grad_outputs)
            return grad_weights, (grad_states - states * np.vecdot(states, grad_states)[:, None]) / norms

        return outputs, compute_vjp if gradient_flags & SAMPLE else inner_vjp

    return run_forward


def create_zero_row_error(row_index: int) -> UserError:
    """Return the error for a sample whose amplitudes are all zero, at `row_index` in its batch."""
    return UserError(
        f"sample {row_index} of this batch is all zeros, so it cannot be normalized to a quantum state; "
        "before `encode amplitude`, use features or an activation that cannot produce a row of zeros"
    )


@define_kernel(nogil=True, error_model="numpy", fastmath={"reassoc", "arcp"}, no_cfunc_wrapper=True)
def _normalize_rows(rows: np.ndarray, states: np.ndarray, norms: np.ndarray) -> int:
    """Fill `states` with the normalized `rows` and `norms` with their norms. Return the first zero row, or -1."""
    for row in range(rows.shape[0]):
        squared_norm = 0.0
        for column in range(rows.shape[1]):
            squared_norm += np.float64(rows[row, column]) ** 2
        if squared_norm == 0:
            return row
        norm = math.sqrt(squared_norm)
        norms[row, 0] = norm
        for column in range(rows.shape[1]):
            states[row, column] = rows[row, column] / norm
    return -1
