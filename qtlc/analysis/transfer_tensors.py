"""The Pauli transfer tensor of one factor, and its restriction to subsets of Paulis on each leg.

A subset of Paulis is a bit mask: 1 is I, 2 is X, 4 is Y and 8 is Z.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from qtlc.analysis.bases import ROUNDING_TOLERANCE, Basis, evaluate_at_generic_points, list_rotated_row_pairs
from qtlc.analysis.factors import OperationSequence

IDENTITY_MASK = 0b0001
ALL_PAULIS_MASK = 0b1111
PAULI_INDICES = tuple(tuple(pauli for pauli in range(4) if mask >> pauli & 1) for mask in range(16))
Masks = tuple[int, ...]


class ConstantArray(NamedTuple):
    """A hashable float64 array."""

    shape: tuple[int, ...]
    data: bytes

    @staticmethod
    def from_array(array: np.ndarray) -> ConstantArray:
        """Return the hashable form of `array`, rounded to 14 decimals."""
        # Rounding lets equal tensors from different products compare equal; adding zero removes -0.
        return ConstantArray(array.shape, (array.round(14) + 0.0).tobytes())

    @property
    def array(self) -> np.ndarray:
        """A read-only NumPy view of the data."""
        return np.frombuffer(self.data).reshape(self.shape)


class TransferTensor:
    """A parameterised tensor, represented by its values at generic points, stacked along the first axis."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values
        self._support = 1 << np.argwhere(values.any(axis=0))
        self._pruned_masks: dict[Masks, Masks] = {}
        self._constants: dict[Masks, ConstantArray | float | None] = {}

    def prune_masks(self, masks: Masks) -> Masks:
        """Return, for each leg, the Paulis that occur in a nonzero entry that `masks` allow."""
        if masks not in self._pruned_masks:
            allowed_entries = self._support[(self._support & masks).all(axis=1)]
            self._pruned_masks[masks] = tuple(np.bitwise_or.reduce(allowed_entries).tolist())
        return self._pruned_masks[masks]

    def get_constant_entries(self, masks: Masks) -> ConstantArray | float | None:
        """Return the entries that `masks` select, or None if they depend on a weight.

        Axes of length one are dropped, and a single entry is returned as a float.
        """
        if masks not in self._constants:
            values = self._values[np.ix_(range(len(self._values)), *(PAULI_INDICES[mask] for mask in masks))]
            entries = values[0].squeeze()
            constant = ConstantArray.from_array(entries) if entries.ndim else round(float(entries), 14)
            self._constants[masks] = constant if abs(values - values[0]).max() < ROUNDING_TOLERANCE else None
        return self._constants[masks]


ZERO_STATE = TransferTensor(np.array([[1.0, 0.0, 0.0, 1.0]]))


@lru_cache(maxsize=4096)
def build_shared_transfer(sequence: OperationSequence) -> TransferTensor:
    """Return the transfer tensor of `sequence`. Its legs are the output wires, then the input wires."""
    return TransferTensor(
        evaluate_at_generic_points(sequence, Basis.PAULI).reshape((2,) + (4, 4) * len(sequence[0].word))
    )


@cache
def build_sample_transfer(word: str) -> TransferTensor:
    """Return the transfer tensor of a per-sample rotation about `word`.

    The tensor is constant. Its extra, last leg is contracted with the sample's vector (1, cos θ, sin θ).
    """
    u, v = list_rotated_row_pairs(word, Basis.PAULI).T
    values = np.zeros((4 ** len(word),) * 2 + (3,))
    values[..., 0] = np.eye(len(values))
    values[u, u] = values[v, v] = 0, 1, 0
    values[u, v, 2] = 1
    values[v, u, 2] = -1
    return TransferTensor(values.reshape((1,) + (4, 4) * len(word) + (3,)))
