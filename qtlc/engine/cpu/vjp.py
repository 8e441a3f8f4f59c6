"""The signature of a differentiable function on the CPU, and the summation of gradients over chunks of a batch."""

from collections.abc import Callable, Sequence

import numpy as np

from qtlc.diagnostics import UserError
from qtlc.engine.threads import map_in_parallel

VjpFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A vector-Jacobian product: maps the gradient of the outputs to the gradients of the weights and of the rows.

Each gradient has the shape of its array. One that the gradient flags did not request has unspecified values.
"""

ForwardFunction = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, VjpFunction]]
"""Maps the weights, the rows and the gradient flags to the outputs and their `VjpFunction`.

The weights have shape (variables,), the rows (samples, columns) and the outputs (samples, outputs). The flags have
`TRAINED` set if the gradient of the weights is required, and `SAMPLE` if that of the rows is.
"""

MAX_CHUNK_COUNT = 32
"""The largest number of chunks whose gradients are held at one time."""


def split_range(count: int, chunk_size: int) -> list[slice]:
    """Return consecutive slices of `chunk_size` indices that cover `range(count)`."""
    return [slice(start, start + chunk_size) for start in range(0, count, chunk_size)]


def sum_chunk_gradients(
    chunks: Sequence[slice],
    compute_gradients: Callable[[slice], tuple[np.ndarray, np.ndarray]],
    shared: np.ndarray,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the gradients of the chunks of a batch in parallel, and combine them in a fixed order.

    Args:
        chunks: Slices that partition the rows.
        compute_gradients: Returns the gradients of `shared` and of the rows in one chunk.
        shared: The shared variables, of which only the shape and dtype are used.
        rows: The rows of the batch, of which only the shape and dtype are used.

    Returns:
        The gradients of `shared` and of `rows`.
    """
    grad_shared = np.zeros_like(shared)
    grad_rows = np.empty_like(rows)

    def process_chunk(chunk: slice) -> np.ndarray:
        chunk_grad_shared, grad_rows[chunk] = compute_gradients(chunk)
        return chunk_grad_shared

    for group in split_range(len(chunks), MAX_CHUNK_COUNT):
        grad_shared += sum(map_in_parallel(process_chunk, chunks[group]))
    return grad_shared, grad_rows


def check_gradient_shape(grad_outputs: np.ndarray, output_shape: tuple[int, ...]) -> None:
    """Raise `UserError` unless `grad_outputs` has the shape `output_shape`."""
    if grad_outputs.shape != output_shape:
        raise UserError(
            f"the outputs have the shape {output_shape}, so their gradient cannot have the shape {grad_outputs.shape}"
        )
