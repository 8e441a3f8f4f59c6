"""`GroundStateProblem`, one state to compute, with its content key, its estimated cost and its disk cache."""

import hashlib
import io
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from qtlc.atomic import write_atomically
from qtlc.data.matrix_product_states import MatrixProductStates
from qtlc.data.paths import get_cache_directory
from qtlc.data.spin.dmrg_solver import solve_by_dmrg
from qtlc.data.spin.exact_solver import solve_exactly
from qtlc.diagnostics import UserError
from qtlc.ir.hamiltonians import Hamiltonian, are_real_words
from qtlc.ir.matrix_product import MatrixProductLayout
from qtlc.ir.observables import PauliWord
from qtlc.ir.records import compute_content_key

_SOLVER_VERSION = 1  # increment it whenever a solver would select another state for the same problem

# Approximate costs on one core, for `qtlc plan` and the number of workers.
_EXACT_SECONDS = 0.01
_EXACT_ELEMENT_SECONDS = 2e-7  # for each term and amplitude
_DMRG_UPDATES_PER_QUBIT = 8
_DMRG_UPDATE_SECONDS = 8e-3
_DMRG_ELEMENT_SECONDS = 3e-8  # in each update, times the operator's bond dimension and the state's cubed

_compute_words_key = lru_cache(maxsize=16)(compute_content_key)


@dataclass(frozen=True, eq=False)
class GroundStateProblem:
    """The ground state of `hamiltonian`, as a state vector or a matrix-product state.

    Attributes:
        hamiltonian: The Hamiltonian.
        bond_dimension: The largest bond dimension of a state from DMRG, or None for the exact solver.
        name: The Hamiltonian's name and parameters, for messages.
    """

    hamiltonian: Hamiltonian
    bond_dimension: int | None
    name: str

    @cached_property
    def digest(self) -> bytes:
        """A 16-byte hash of everything that determines the state."""
        hamiltonian = self.hamiltonian
        settings = (
            _SOLVER_VERSION,
            hamiltonian.qubit_count,
            self.bond_dimension,
            _compute_words_key(hamiltonian.words),
        )
        return hashlib.sha256(repr(settings).encode() + np.array(hamiltonian.coefficients, "<f8").tobytes()).digest()[
            :16
        ]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """The shape of the sample that `compute_sample` returns."""
        return get_sample_shape(self.hamiltonian.qubit_count, self.hamiltonian.words, self.bond_dimension)

    @property
    def is_cached(self) -> bool:
        """Whether the disk cache has a file for this state."""
        return self._cache_path.is_file()

    def estimate_seconds(self) -> float:
        """Return the approximate time of `compute_sample` on one core."""
        qubit_count = self.hamiltonian.qubit_count
        words = self.hamiltonian.words
        if self.bond_dimension is None:
            return _EXACT_SECONDS + _EXACT_ELEMENT_SECONDS * len(words) * 2**qubit_count
        crossing_changes = [0] * qubit_count
        for word in words:
            crossing_changes[word.qubits[0]] += 1
            crossing_changes[word.qubits[-1]] -= 1
        operator_dimension = 2 + min(3 * qubit_count, max(accumulate(crossing_changes)))
        update_seconds = _DMRG_UPDATE_SECONDS + _DMRG_ELEMENT_SECONDS * operator_dimension * self.bond_dimension**3
        return _DMRG_UPDATES_PER_QUBIT * qubit_count * update_seconds

    def compute_sample(self) -> np.ndarray:
        """Solve for the state, and return it in single precision, as a vector or a packed matrix-product state.

        Raises:
            UserError: If the solver does not converge.
        """
        try:
            if self.bond_dimension is None:
                vector = solve_exactly(self.hamiltonian).to_vector()
                return vector.astype(np.complex64 if np.iscomplexobj(vector) else np.float32)
            layout = _create_layout(self.hamiltonian.qubit_count, self.hamiltonian.words, self.bond_dimension)
            return MatrixProductStates([solve_by_dmrg(self.hamiltonian, self.bond_dimension)]).pack_samples(layout)[0]
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None

    def load_sample(self) -> np.ndarray:
        """Return the state from the disk cache. If its file is missing or damaged, compute and store it first."""
        try:
            with self._cache_path.open("rb") as file:
                return np.load(file)["state"]  # the archive's checksum covers the array
        except OSError, ValueError, LookupError, EOFError, BadZipFile, zlib.error:
            sample = self.compute_sample()
        self.save_sample(sample)
        return sample

    def save_sample(self, sample: np.ndarray) -> None:
        """Store the result `sample` of `compute_sample` in the disk cache, atomically.

        Raises:
            UserError: If the cache cannot be written.
        """
        path = self._cache_path
        archive = io.BytesIO()
        np.savez_compressed(archive, state=sample)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, archive.getvalue())
        except OSError as error:
            hint = "set QTLC_CACHE to a writable directory with free space"
            raise UserError(f"cannot store a ground state in {path.parent}: {error.strerror}; {hint}") from error

    @property
    def _cache_path(self) -> Path:
        return get_cache_directory() / "ground_states" / f"{self.digest.hex()}.npz"


def get_sample_shape(qubit_count: int, words: tuple[PauliWord, ...], bond_dimension: int | None) -> tuple[int, ...]:
    """Return the shape of a ground state of a sum of `words`. `bond_dimension` is None for a state vector."""
    if bond_dimension is None:
        return (2**qubit_count,)
    return _create_layout(qubit_count, words, bond_dimension).sample_shape


def _create_layout(qubit_count: int, words: tuple[PauliWord, ...], bond_dimension: int) -> MatrixProductLayout:
    return MatrixProductLayout(qubit_count, bond_dimension, is_complex=not are_real_words(words))
