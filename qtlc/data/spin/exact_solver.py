"""The ground state of a small system, from SciPy's sparse eigensolver in each symmetry sector."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qtlc.data.spin.sector_basis import SectorBasis, SymmetryConstraints, get_sector_basis
from qtlc.data.spin.symmetries import (
    DEGENERACY_TOLERANCE,
    PauliSymmetries,
    find_pauli_symmetries,
    has_reflection_symmetry,
    has_translation_symmetry,
    select_sector,
)
from qtlc.diagnostics import UserError
from qtlc.ir.hamiltonians import Hamiltonian

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_EXACT_QUBITS = 20

_MAX_DENSE_DIMENSION = 128
_SCREENING_TOLERANCE = 1e-4  # the relative residual at which sectors are first compared
_TOLERANCE = 1e-10
_MAX_RESTARTS = 2000


class SectorState(NamedTuple):
    """A normalized state, as its `coordinates` in the `basis` of its symmetry sector."""

    basis: SectorBasis
    coordinates: np.ndarray

    def to_vector(self) -> np.ndarray:
        """Return the amplitudes, of shape (2^qubits,), with qubit 0 as the most significant bit."""
        return self.basis.expand_coordinates(self.coordinates)


class _Eigenpair(NamedTuple):
    energy: float
    coordinates: np.ndarray


def solve_exactly(hamiltonian: Hamiltonian) -> SectorState:
    """Return the ground state of `hamiltonian`, with its largest amplitude positive.

    `qtlc.data.spin.symmetries` states which of several degenerate ground states this is.

    Raises:
        UserError: If the eigensolver does not converge.
    """
    bases = {
        tuple(eigenvalue for _, eigenvalue in constraints): basis
        for constraints in _list_candidate_sectors(hamiltonian)
        if (basis := get_sector_basis(hamiltonian.qubit_count, constraints)).dimension
    }
    matrices = {sector: basis.build_matrix(hamiltonian) for sector, basis in bases.items()}
    tolerance = _TOLERANCE if len(bases) == 1 else _SCREENING_TOLERANCE
    eigenpairs = {sector: _find_lowest_eigenpair(matrix, tolerance) for sector, matrix in matrices.items()}
    if len(bases) > 1:
        lowest_energy = min(eigenpair.energy for eigenpair in eigenpairs.values())
        # The margin is 10 times the residual, which bounds the distance from an estimate to an eigenvalue.
        threshold = lowest_energy + 10 * tolerance * abs(lowest_energy) + DEGENERACY_TOLERANCE
        eigenpairs = {
            sector: _find_lowest_eigenpair(matrices[sector], _TOLERANCE, estimate.coordinates)
            for sector, estimate in eigenpairs.items()
            if estimate.energy <= threshold
        }
    sector = select_sector({sector: eigenpair.energy for sector, eigenpair in eigenpairs.items()})
    coordinates = eigenpairs[sector].coordinates
    return SectorState(bases[sector], coordinates / np.sign(coordinates[np.abs(coordinates).argmax()]))


def _list_candidate_sectors(hamiltonian: Hamiltonian) -> Iterator[SymmetryConstraints]:
    """Yield the symmetries and eigenvalues of each sector that may hold the ground state of `hamiltonian`."""
    symmetries = find_pauli_symmetries(hamiltonian.words, hamiltonian.qubit_count)
    is_reflection_symmetric = has_reflection_symmetry(hamiltonian)
    constraints: SymmetryConstraints
    if _has_symmetric_ground_state(hamiltonian, symmetries):
        constraints = tuple((symmetry, 1) for symmetry in symmetries.commuting)
        if has_translation_symmetry(hamiltonian):
            constraints += (("translation", 1),)
        yield (*constraints, ("reflection", 1)) if is_reflection_symmetric else constraints
        return
    for sector in symmetries.list_sectors():
        constraints = tuple(zip(symmetries.commuting, sector, strict=True))
        if is_reflection_symmetric and get_sector_basis(hamiltonian.qubit_count, constraints).is_reflection_invariant:
            yield (*constraints, ("reflection", 1))
            yield (*constraints, ("reflection", -1))
        else:
            yield constraints


def _has_symmetric_ground_state(hamiltonian: Hamiltonian, symmetries: PauliSymmetries) -> bool:
    """Return whether `hamiltonian` must have a ground state in which every symmetry has the eigenvalue +1.

    If no off-diagonal element is positive, some ground state has no negative amplitude (Perron-Frobenius). Its sum
    over any symmetries that only permute the basis states is then nonzero.
    """
    is_stoquastic = all(
        set(word.letters) == {"Z"} or (set(word.letters) == {"X"} and coefficient <= 0)
        for word, coefficient in zip(hamiltonian.words, hamiltonian.coefficients, strict=True)
    )
    are_permutations = not symmetries.partners and not any(symmetry.z for symmetry in symmetries.commuting)
    return is_stoquastic and are_permutations and symmetries.is_complete


def _find_lowest_eigenpair(matrix: csr_array, tolerance: float, start: np.ndarray | None = None) -> _Eigenpair:
    """Return the lowest eigenpair of `matrix`, to the relative residual `tolerance`, iterating from `start`."""
    from scipy.sparse.linalg import ArpackError, eigsh

    dimension = matrix.shape[0]
    if dimension <= _MAX_DENSE_DIMENSION or not matrix.nnz:
        values, vectors = np.linalg.eigh(matrix[:_MAX_DENSE_DIMENSION, :_MAX_DENSE_DIMENSION].toarray())
        return _Eigenpair(float(values[0]), np.pad(vectors[:, 0], (0, dimension - len(vectors))))
    generator = np.random.default_rng(0)
    if start is None:
        start = generator.normal(size=dimension).astype(matrix.dtype)
    try:
        values, vectors = eigsh(matrix, k=1, which="SA", v0=start, tol=tolerance, maxiter=_MAX_RESTARTS, rng=generator)
    except ArpackError as error:
        raise UserError(
            f"the sparse eigensolver did not converge ({error}); add a weak field that separates the lowest energies"
        ) from None
    return _Eigenpair(float(values[0]), vectors[:, 0])
