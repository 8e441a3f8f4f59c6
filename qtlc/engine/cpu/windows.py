"""Runs a window plan. Each pass gathers its rows from the store of each sample, and appends its outputs to the store.

A store is one row of values: the plan's constants, then the sample's variables, then the outputs of each pass.
"""

from functools import partial

import numpy as np

from qtlc.engine.cpu.tape_function import MAX_SAVED_BYTES, TapeFunction
from qtlc.engine.cpu.vjp import ForwardFunction, VjpFunction, check_gradient_shape, split_range, sum_chunk_gradients
from qtlc.engine.planning.graph import SAMPLE, TRAINED
from qtlc.engine.planning.window_plan import CONSTANTS, WindowPlan
from qtlc.engine.threads import map_in_parallel
from qtlc.kernel_cache import define_kernel

_CHUNK_SIZE = 16  # the largest lane count, so that a pass with one window fills every lane


def build_window_function(plan: WindowPlan, dtype: np.dtype) -> ForwardFunction:
    """Return the function that runs `plan` on arrays of `dtype`. Its backward pass recomputes each pass."""
    functions = {pass_plan: TapeFunction(pass_plan, dtype) for pass_plan, _ in plan.passes}
    variable_columns = slice(len(CONSTANTS), len(CONSTANTS) + plan.num_variables)
    passes: list[tuple[TapeFunction, np.ndarray, slice]] = []
    column_count = variable_columns.stop
    for pass_plan, sources in plan.passes:
        result_columns = slice(column_count, column_count + len(sources) * pass_plan.num_outputs)
        passes.append((functions[pass_plan], sources, result_columns))
        column_count = result_columns.stop

    def compute_store(shared: np.ndarray, samples: np.ndarray) -> np.ndarray:
        store = np.empty((len(samples), column_count), dtype)
        store[:, : variable_columns.start] = CONSTANTS
        store[:, variable_columns] = samples[:, : plan.num_variables]
        for function, sources, result_columns in passes:
            results = function.run_forward(shared, _gather_rows(store, sources), 0)[0]
            store[:, result_columns] = results.reshape(len(store), -1)
        return store

    def backpropagate_store(
        shared: np.ndarray, store: np.ndarray, grad_outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        grad_shared = np.zeros_like(shared)
        grad_store = np.zeros_like(store)
        _scatter_add_rows(grad_store, plan.outputs[None], grad_outputs)
        for function, sources, result_columns in reversed(passes):
            rows = _gather_rows(store, sources)
            grad_results = grad_store[:, result_columns].reshape(len(rows), -1)
            pass_grad_shared, grad_rows = function.compute_gradients(shared, rows, grad_results, TRAINED | SAMPLE)
            grad_shared += pass_grad_shared
            _scatter_add_rows(grad_store, sources, grad_rows)
        return grad_shared, grad_store[:, variable_columns]

    def run_forward(shared: np.ndarray, samples: np.ndarray, gradient_flags: int) -> tuple[np.ndarray, VjpFunction]:
        shared = shared.copy()
        if gradient_flags:
            samples = samples.copy()
        chunks = split_range(len(samples), _CHUNK_SIZE)
        saves_stores = gradient_flags and len(samples) * column_count * dtype.itemsize <= MAX_SAVED_BYTES
        saved_stores: dict[int, np.ndarray] = {}
        outputs = np.empty((len(samples), plan.num_outputs), dtype)

        def run_chunk_forward(chunk: slice) -> None:
            store = compute_store(shared, samples[chunk])
            outputs[chunk] = store[:, plan.outputs]
            if saves_stores:
                saved_stores[chunk.start] = store

        def run_chunk_backward(grad_outputs: np.ndarray, chunk: slice) -> tuple[np.ndarray, np.ndarray]:
            store = saved_stores[chunk.start] if saves_stores else compute_store(shared, samples[chunk])
            return backpropagate_store(shared, store, np.ascontiguousarray(grad_outputs[chunk], dtype))

        def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            check_gradient_shape(grad_outputs, outputs.shape)
            return sum_chunk_gradients(chunks, partial(run_chunk_backward, grad_outputs), shared, samples)

        map_in_parallel(run_chunk_forward, chunks)
        return outputs, compute_vjp

    return run_forward


@define_kernel(nogil=True)
def _gather_rows(store: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return `store[:, sources]` with shape (samples * windows, width), for `sources` of shape (windows, width)."""
    window_count, width = sources.shape
    rows = np.empty((len(store) * window_count, width), store.dtype)
    for window in range(window_count):
        for sample in range(len(store)):
            row = rows[sample * window_count + window]
            values = store[sample]
            columns = sources[window]
            for index in range(width):
                row[index] = values[np.uint64(columns[index])]  # an unsigned index skips the test for a negative one
    return rows


@define_kernel(nogil=True)
def _scatter_add_rows(grad_store: np.ndarray, sources: np.ndarray, grad_rows: np.ndarray) -> None:
    """Add `grad_rows` to the columns `sources` of `grad_store`. This is the transpose of `_gather_rows`."""
    window_count, width = sources.shape
    for window in range(window_count):
        for sample in range(len(grad_store)):
            row = grad_rows[sample * window_count + window]
            values = grad_store[sample]
            columns = sources[window]
            for index in range(width):
                values[np.uint64(columns[index])] += row[index]
