"""Computes the batch tables of a plan once for each call, and appends their entries to the shared variables."""

from collections.abc import Sequence

import numpy as np

from qtlc.engine.cpu.tape_function import TapeFunction
from qtlc.engine.cpu.vjp import ForwardFunction, VjpFunction
from qtlc.engine.planning.graph import TRAINED
from qtlc.engine.planning.tables import BatchTable


def add_batch_tables(inner: ForwardFunction, tables: Sequence[BatchTable], dtype: np.dtype) -> ForwardFunction:
    """Return a function that computes `tables` and calls `inner` with their entries after the shared variables.

    Calls that need no gradient of the weights reuse the tables while the weights are unchanged, because a data set is
    evaluated in several batches.
    """
    table_functions = [_TableFunction(table, dtype) for table in tables]
    shared_count = tables[0].shape.offset
    variable_count = tables[-1].shape.end
    cache_entry: tuple[bytes, np.ndarray] | None = None  # one tuple, so that threads replace it atomically

    def compute_tables(shared: np.ndarray, gradient_flags: int) -> tuple[np.ndarray, list[VjpFunction]]:
        variables = np.zeros(variable_count, dtype)
        variables[:shared_count] = shared
        return variables, [function.write_entries(shared, variables, gradient_flags) for function in table_functions]

    def run_forward(shared: np.ndarray, samples: np.ndarray, gradient_flags: int) -> tuple[np.ndarray, VjpFunction]:
        nonlocal cache_entry
        table_vjps: list[VjpFunction] = []
        if gradient_flags & TRAINED:
            variables, table_vjps = compute_tables(shared, TRAINED)
        else:
            key = shared.tobytes()
            entry = cache_entry
            if entry is None or entry[0] != key:
                entry = cache_entry = key, compute_tables(shared, 0)[0]
            variables = entry[1]
        outputs, inner_vjp = inner(variables, samples, gradient_flags)

        def compute_vjp(grad_outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            grad_variables, grad_samples = inner_vjp(grad_outputs)
            grad_shared = grad_variables[:shared_count].copy()
            for function, table_vjp in zip(table_functions, table_vjps, strict=False):
                grad_shared += table_vjp(function.read_entries(grad_variables))[0]
            return grad_shared, grad_samples

        return outputs, compute_vjp

    return run_forward


class _TableFunction:
    """Computes one table. The constructor locates its entries, because a small circuit's step takes microseconds."""

    def __init__(self, table: BatchTable, dtype: np.dtype) -> None:
        shape = table.shape
        self._run_plan = TapeFunction(table.plan, dtype).run_forward
        self._rows = table.rows.astype(dtype)
        self._offset = shape.offset * dtype.itemsize
        # The entries without padding, in the order of the plan's outputs.
        axis_order = slice(None, None, -1 if table.is_transposed else 1)
        self._shape = (shape.rows, shape.columns)[axis_order]
        self._strides = (shape.stride * dtype.itemsize, dtype.itemsize)[axis_order]

    def write_entries(self, shared: np.ndarray, variables: np.ndarray, gradient_flags: int) -> VjpFunction:
        """Compute the table from `shared`, write it to `variables`, and return the VJP function of its plan."""
        entries, vjp_function = self._run_plan(shared, self._rows, gradient_flags)
        self._get_view(variables)[...] = entries.reshape(self._shape)
        return vjp_function

    def read_entries(self, variables: np.ndarray) -> np.ndarray:
        """Return the table's entries in `variables`, with the shape of its plan's outputs."""
        return self._get_view(variables).reshape(len(self._rows), -1)

    def _get_view(self, variables: np.ndarray) -> np.ndarray:
        return np.ndarray(self._shape, variables.dtype, variables, self._offset, self._strides)
