"""Holds the constants of a plan as tensors on one device, and builds sign tables and gate matrices from them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from qtlc.analysis.bases import Basis, SignedFlip, iterate_row_operations
from qtlc.analysis.factors import Matrix, OperationSequence


class ConstantFactory(NamedTuple):
    """Creates tensors on `device`. Floating-point tensors have `dtype`."""

    device: torch.device
    dtype: torch.dtype

    def create_values(self, values: ArrayLike) -> torch.Tensor:
        """Copy `values` to a floating-point tensor."""
        return torch.tensor(np.asarray(values), dtype=self.dtype, device=self.device)

    def create_indices(self, indices: ArrayLike, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        """Copy `indices` to a contiguous tensor of the integer `dtype`."""
        return torch.tensor(np.ascontiguousarray(indices), dtype=dtype, device=self.device)

    def enumerate_span(self, basis: Sequence[int]) -> torch.Tensor:
        """Return `spans.enumerate_span(basis)`, computed on the device because it can be as large as a state."""
        values = torch.zeros(1, dtype=torch.int64, device=self.device)
        for vector in basis:
            values = torch.cat([values, values ^ vector])
        return values


class FlipTable:
    """Applies signed flips to states of at most 2^`bit_count` real values."""

    def __init__(self, bit_count: int, constants: ConstantFactory) -> None:
        self._indices = torch.arange(1 << bit_count, device=constants.device)
        self._signs = constants.create_values([1])  # entry k is -1 to the number of set bits in k
        for _ in range(bit_count):
            self._signs = torch.cat([self._signs, -self._signs])

    def apply_flip(self, states: torch.Tensor, flip: SignedFlip) -> torch.Tensor:
        """Return `flip` applied to each row of `states`, shape (samples, size)."""
        indices = self._indices[: states.shape[1]]
        return states.index_select(1, indices ^ flip.x) * (flip.sign * self._signs[indices & flip.z])


class _DeviceRowOperation(NamedTuple):
    row_pairs: torch.Tensor  # shape (pairs, 2)
    operand: torch.Tensor  # the four coefficients; or, with a rate, the variable index for each matrix
    rate: float | None


class _MatrixGroup(NamedTuple):
    matrices: list[Matrix]
    identities: torch.Tensor  # shape (matrices, dimension, dimension)
    operations: list[_DeviceRowOperation]


class MatrixBuilder:
    """Computes `matrices` in `basis`. Matrices with the same operation sequence are computed as one batch."""

    def __init__(self, matrices: Iterable[Matrix], basis: Basis, constants: ConstantFactory) -> None:
        matrices_by_sequence: dict[OperationSequence, list[Matrix]] = defaultdict(list)
        for matrix in dict.fromkeys(matrices):
            matrices_by_sequence[matrix.sequence].append(matrix)
        self._groups: list[_MatrixGroup] = []
        for sequence, group in matrices_by_sequence.items():
            operations = []
            for pairs, coefficients, variable, rate in iterate_row_operations(sequence, basis):
                row_pairs = constants.create_indices(pairs)
                if variable is None:
                    operations.append(_DeviceRowOperation(row_pairs, constants.create_values(coefficients), None))
                else:
                    variables = constants.create_indices([matrix.variables[variable] for matrix in group])
                    operations.append(_DeviceRowOperation(row_pairs, variables, rate))
            identity = constants.create_values(np.eye(basis.get_dimension(len(sequence[0].word))))
            self._groups.append(_MatrixGroup(group, identity.expand(len(group), -1, -1), operations))

    def compute_matrices(self, shared: torch.Tensor) -> dict[Matrix, torch.Tensor]:
        """Return each matrix, shape (dimension, dimension), for the shared variables `shared`."""
        matrices: dict[Matrix, torch.Tensor] = {}
        for group, stack, operations in self._groups:
            for row_pairs, operand, rate in operations:
                coefficients = operand
                if rate is not None:
                    angles = rate * shared[operand]
                    cosines = angles.cos()
                    sines = angles.sin()
                    coefficients = torch.stack([cosines, sines, -sines, cosines], 1)
                rows = row_pairs.flatten()
                pairs = stack.index_select(1, rows).unflatten(1, (len(row_pairs), 2))
                stack = stack.index_copy(1, rows, (coefficients.reshape(-1, 1, 2, 2) @ pairs).flatten(1, 2))
            matrices.update(zip(group, stack, strict=True))
        return matrices
