"""The `ising` source: ground states of the transverse-field Ising ring, H = −Σ Z_i Z_{i+1} − h Σ X_i."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.hashing import compute_digest, pack_digests
from qtlc.data.spin.exact_solver import MAX_EXACT_QUBITS, SectorState, solve_exactly
from qtlc.data.targets import create_targets
from qtlc.ir.base.arguments import make_integer_type
from qtlc.ir.base.source import Source, SourceFacts
from qtlc.ir.data import InputSchema
from qtlc.ir.hamiltonians import Hamiltonian, create_pauli_word
from qtlc.ir.observables import PauliWord

FIELD_STRENGTHS = (np.arange(400) + 0.5) / 200  # evenly spaced over (0, 2), around the phase transition at h = 1
_CACHED_STATE_COUNT = 4 * len(FIELD_STRENGTHS)


class Ising(Source):
    """Ground states of a transverse-field Ising ring, labelled by phase, for `encode state`."""

    word = "ising"
    is_builtin = True
    size_fields = ("qubits",)

    qubits: Annotated[int, make_integer_type(2, MAX_EXACT_QUBITS)]

    def facts(self) -> SourceFacts:
        return SourceFacts("state", (2**self.qubits,), ("ferromagnetic", "paramagnetic"))

    def get_parameters(self) -> dict[str, list[float]]:
        return {"h": FIELD_STRENGTHS.tolist()}

    def read(self, location: None) -> RawDataset:
        # The parameters identify a state, so no state is solved just to hash it.
        digests = pack_digests(
            compute_digest(b"ising ring", f"{self.qubits} {strength:.4f}".encode()) for strength in FIELD_STRENGTHS
        )
        phases = np.where(FIELD_STRENGTHS < 1, "ferromagnetic", "paramagnetic")
        store = IsingRingStore(self.qubits, FIELD_STRENGTHS)
        return RawDataset(self.word, store, digests, create_targets(phases), is_builtin=True)


@dataclass(frozen=True, eq=False)
class IsingRingStore:
    """A `SampleStore` of the ground states of `spin_count` spins at `field_strengths`, each solved on first use."""

    spin_count: int
    field_strengths: np.ndarray
    value_range = (-1.0, 1.0)

    @cached_property
    def schema(self) -> InputSchema:
        """The schema of state vectors on `spin_count` qubits."""
        return InputSchema("state", self.get_shape(0))

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of a state vector, which is the same for every `index`."""
        return (2**self.spin_count,)

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Return the ground states at `indices`, as complex64 of shape (N, 2^`spin_count`)."""
        states = np.empty((len(indices), 2**self.spin_count), np.complex64)
        for state, field_strength in zip(states, self.field_strengths[indices].tolist(), strict=True):
            state[:] = _solve_ring(self.spin_count, field_strength).to_vector()
        return states

    def extract_subset(self, indices: np.ndarray) -> IsingRingStore:
        """Return a store of the states at `indices`."""
        return IsingRingStore(self.spin_count, self.field_strengths[indices])


@lru_cache(maxsize=_CACHED_STATE_COUNT)
def _solve_ring(spin_count: int, field_strength: float) -> SectorState:
    """Return the ring's ground state. Its coordinates are few enough to keep in memory: 1,162 at 16 spins."""
    terms: defaultdict[PauliWord, float] = defaultdict(float)
    for spin in range(spin_count):
        terms[create_pauli_word("ZZ", (spin, (spin + 1) % spin_count))] -= 1
        terms[create_pauli_word("X", (spin,))] -= field_strength
    return solve_exactly(Hamiltonian(spin_count, tuple(terms), tuple(terms.values())))
