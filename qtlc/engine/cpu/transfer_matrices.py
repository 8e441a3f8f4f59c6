"""Computes the Pauli transfer matrices of gates for many weight vectors, without a tape."""

from collections.abc import Sequence

import numpy as np

from qtlc.analysis.bases import Basis
from qtlc.analysis.factors import Matrix
from qtlc.engine.compilation import compile_kernel
from qtlc.engine.cpu.kernels.matrices import MatrixAllocation, build_matrix_program, run_matrix_program
from qtlc.engine.cpu.kernels.simd import count_lanes, get_vector_dtype
from qtlc.engine.cpu.workspace import allocate_matrix_rows


class TransferMatrices:
    """Computes the entries of `matrices`, at least one, in `dtype`. Each matrix is in row-major order."""

    def __init__(self, matrices: Sequence[Matrix], dtype: np.dtype) -> None:
        self._dtype = dtype
        self._vector_dtype = get_vector_dtype(dtype)
        allocations = {}
        for matrix in matrices:
            dimension = Basis.PAULI.get_dimension(len(matrix.sequence[0].word))
            allocations[matrix] = MatrixAllocation(0, None, np.arange(dimension**2))
        self._program = build_matrix_program(allocations, Basis.PAULI, count_lanes(self._vector_dtype))
        self._scalar_indices = self._program.entries[:, 0].copy()

    def compute_entries(self, weight_vectors: np.ndarray) -> np.ndarray:
        """Return the concatenated entries, shape (vectors, entries), for `weight_vectors` (vectors, weights)."""
        program = self._program
        rows = allocate_matrix_rows(program, self._vector_dtype)
        scalars = rows.view(self._dtype)
        # With no entries to copy, the kernel leaves the matrices in `rows` and never accesses the memory of a tape.
        tables = program.operations, program.coefficients.copy(), program.pairs, program.entries[:0]
        arguments = False, rows, rows, *tables
        run_program = compile_kernel(run_matrix_program, np.zeros(0, self._dtype), *arguments)
        entries = np.empty((len(weight_vectors), len(self._scalar_indices)), self._dtype)
        for weights, row in zip(np.ascontiguousarray(weight_vectors, self._dtype), entries, strict=True):
            run_program(weights, *arguments)
            scalars.take(self._scalar_indices, out=row, mode="clip")  # the default mode buffers `out`
        return entries
