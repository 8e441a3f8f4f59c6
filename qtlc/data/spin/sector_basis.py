"""A basis of one symmetry sector of the state vectors, and the sparse matrix of a Hamiltonian in that basis."""

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np

from qtlc.data.spin.symmetries import PauliMasks
from qtlc.ir.hamiltonians import Hamiltonian

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Symmetry = PauliMasks | Literal["reflection", "translation"]
type SymmetryConstraints = tuple[tuple[Symmetry, int], ...]


class SectorBasis:
    """An orthonormal basis of the states in which each of some symmetries has a given eigenvalue.

    The symmetries permute the computational basis, up to phases. Each basis vector of the sector is supported on one
    orbit of these permutations. An Ising ring of 16 qubits has 1,162 orbits among its 65,536 states.

    Args:
        qubit_count: The number of qubits.
        constraints: Each symmetry with its eigenvalue. Each must preserve the sector of those before it, and the
            eigenvalue of a translation must be +1.
    """

    def __init__(self, qubit_count: int, constraints: SymmetryConstraints) -> None:
        self._qubit_count = qubit_count
        states = np.arange(1 << qubit_count, dtype=np.int32)
        # In the sector, the amplitude of a state is its phase times the amplitude of its representative.
        representatives = states
        phases = np.ones(len(states), np.float32)
        for symmetry, eigenvalue in constraints:
            images, factors = self._map_states(symmetry, states)
            for _ in range(qubit_count - 1 if symmetry == "translation" else 1):
                image_representatives = representatives[images]
                image_phases = eigenvalue * factors * phases[images]
                is_excluded = (image_representatives == representatives) & (image_phases != phases)
                phases = np.where(image_representatives < representatives, image_phases, phases)
                phases[is_excluded] = 0
                representatives = np.minimum(representatives, image_representatives)
        is_included = phases != 0
        is_representative = is_included & (representatives == states)
        self._representatives = states[is_representative]
        self._orbit_indices = np.where(
            is_included, np.cumsum(is_representative, dtype=np.int32)[representatives] - 1, 0
        )
        orbit_sizes = np.bincount(self._orbit_indices[is_included], minlength=1)
        self._amplitudes = phases / np.sqrt(np.maximum(orbit_sizes, 1))[self._orbit_indices]

    @property
    def dimension(self) -> int:
        """The number of basis vectors, which may be 0."""
        return len(self._representatives)

    @cached_property
    def is_reflection_invariant(self) -> bool:
        """Whether reversing the order of the qubits maps the sector to itself."""
        vector = self.expand_coordinates(np.random.default_rng(0).normal(size=self.dimension))
        reflected = reflect_vector(vector)
        coordinates = reflected[self._representatives] / self._amplitudes[self._representatives]
        return np.allclose(self.expand_coordinates(coordinates), reflected)

    def expand_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the state vector, of shape (2^qubits,), that has `coordinates` in this basis."""
        return self._amplitudes * coordinates[self._orbit_indices]

    def build_matrix(self, hamiltonian: Hamiltonian) -> csr_array:
        """Return `hamiltonian`, which must have the symmetries, in this basis and in units of its `energy_scale`."""
        from scipy.sparse import csr_array

        terms_by_flip: defaultdict[int, list[tuple[int, complex]]] = defaultdict(list)
        energy_scale = hamiltonian.energy_scale
        for word, coefficient in zip(hamiltonian.words, hamiltonian.coefficients, strict=True):
            if coefficient:
                masks = PauliMasks.from_word(word, self._qubit_count)
                terms_by_flip[masks.x].append((masks.z, masks.phase * coefficient / energy_scale))
        column_blocks = []
        value_blocks = []
        row_factors = 1 / self._amplitudes[self._representatives]
        for flip_mask, terms in terms_by_flip.items():
            sources = self._representatives ^ flip_mask
            elements = sum(coefficient * _compute_signs(sources, z_mask) for z_mask, coefficient in terms)
            column_blocks.append(self._orbit_indices[sources])
            value_blocks.append(elements * self._amplitudes[sources] * row_factors)
        row_starts = len(terms_by_flip) * np.arange(self.dimension + 1, dtype=np.int32)
        arrays = (np.column_stack(value_blocks).ravel(), np.column_stack(column_blocks).ravel(), row_starts)
        matrix = csr_array(arrays, shape=(self.dimension, self.dimension))
        matrix.eliminate_zeros()
        return matrix

    def _map_states(self, symmetry: Symmetry, states: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        """Return `images` and `factors` such that `symmetry` maps any `vector` to `factors * vector[images]`."""
        if isinstance(symmetry, PauliMasks):
            images = states ^ symmetry.x
            return images, symmetry.phase * _compute_signs(images, symmetry.z)
        if symmetry == "reflection":
            return reflect_vector(states), 1
        return (states >> 1) | ((states & 1) << (self._qubit_count - 1)), 1


get_sector_basis = lru_cache(maxsize=16)(SectorBasis)


def reflect_vector(vector: np.ndarray) -> np.ndarray:
    """Return `vector`, of shape (2^qubits,), with the order of its qubits reversed."""
    return vector.reshape((2,) * (len(vector).bit_length() - 1)).T.ravel()


def _compute_signs(states: np.ndarray, z_mask: int) -> np.ndarray:
    """Return the eigenvalue of each of the basis `states` under the Z operators in `z_mask`."""
    return 1.0 - 2.0 * (np.bitwise_count(states & z_mask) & 1)
