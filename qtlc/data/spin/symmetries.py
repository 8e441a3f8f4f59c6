"""The symmetries of a Hamiltonian, and the rule by which they select one of several degenerate ground states.

A sector is a tuple of eigenvalues, +1 or −1, of commuting symmetries: first the Pauli symmetries, and then the
reflection of the chain where it preserves their eigenvalues. Among the sectors whose lowest energies are within
`DEGENERACY_TOLERANCE`, both solvers select the one that sorts last, so +1 is preferred for each symmetry in turn.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from qtlc.ir.hamiltonians import Hamiltonian, are_real_words, create_pauli_word
from qtlc.ir.observables import PauliWord

type Sector = tuple[int, ...]

DEGENERACY_TOLERANCE = 1e-6
"""The difference below which two energies are equal, in units of the largest coefficient."""

_MAX_SYMMETRY_COUNT = 4  # the solvers compare 2^4 sectors at most


class PauliMasks(NamedTuple):
    """A Pauli word as the bit masks of its X and Z factors. Y sets both, and qubit 0 is the most significant bit."""

    x: int
    z: int

    @classmethod
    def from_word(cls, word: PauliWord, qubit_count: int) -> PauliMasks:
        """Return the masks of `word` in a register of `qubit_count` qubits."""
        bits = [1 << (qubit_count - 1 - qubit) for qubit in word.qubits]
        x = sum(bit for bit, letter in zip(bits, word.letters, strict=True) if letter != "Z")
        z = sum(bit for bit, letter in zip(bits, word.letters, strict=True) if letter != "X")
        return cls(x, z)

    @property
    def phase(self) -> complex:
        """The factor by which the Hermitian word differs from X^x Z^z. It is an int if it is real."""
        return (1, 1j, -1, -1j)[(self.x & self.z).bit_count() % 4]

    def commutes_with(self, other: PauliMasks) -> bool:
        """Return whether this word commutes with `other`."""
        return ((self.x & other.z) ^ (self.z & other.x)).bit_count() % 2 == 0


class PauliSymmetries(NamedTuple):
    """Independent Pauli words that commute with every term of a Hamiltonian.

    Attributes:
        commuting: Those that define the sectors, in order of precedence.
        partners: Those that anticommute with one of `commuting`, and so map a sector to another of equal energy.
        is_complete: Whether the two together generate every Pauli symmetry.
    """

    commuting: tuple[PauliMasks, ...]
    partners: tuple[PauliMasks, ...]
    is_complete: bool

    def list_sectors(self) -> list[Sector]:
        """Return every sector of `commuting`, starting with the preferred one."""
        return list(product((1, -1), repeat=len(self.commuting)))


@lru_cache(maxsize=16)
def find_pauli_symmetries(words: tuple[PauliWord, ...], qubit_count: int) -> PauliSymmetries:
    """Return the symmetries of any sum of `words` on `qubit_count` qubits, by Gaussian elimination over GF(2).

    Longer words take precedence, and then words of X. For a Hamiltonian with an odd number of Y in no term, only
    real symmetries are returned, so that its ground state is real.
    """
    bits = [1 << index for index in range(qubit_count)]
    basis = [PauliMasks(bit, 0) for bit in bits] + [PauliMasks(0, bit) for bit in bits]
    for word in words:
        term = PauliMasks.from_word(word, qubit_count)
        violations = [index for index, candidate in enumerate(basis) if not candidate.commutes_with(term)]
        if violations:
            pivot = basis[violations[0]]
            for index in violations[1:]:
                basis[index] = PauliMasks(basis[index].x ^ pivot.x, basis[index].z ^ pivot.z)
            del basis[violations[0]]
    basis.sort(key=lambda masks: (-(masks.x | masks.z).bit_count(), masks.z.bit_count(), -masks.x, -masks.z))
    is_real = are_real_words(words)
    usable = [masks for masks in basis if not (is_real and masks.phase.imag)][:_MAX_SYMMETRY_COUNT]
    commuting: list[PauliMasks] = []
    partners: list[PauliMasks] = []
    for masks in usable:
        group = commuting if all(map(masks.commutes_with, commuting)) else partners
        group.append(masks)
    return PauliSymmetries(tuple(commuting), tuple(partners), len(usable) == len(basis))


def has_reflection_symmetry(hamiltonian: Hamiltonian) -> bool:
    """Return whether reversing the order of the qubits leaves `hamiltonian` unchanged."""
    return _is_invariant(hamiltonian, lambda qubit: hamiltonian.qubit_count - 1 - qubit)


def has_translation_symmetry(hamiltonian: Hamiltonian) -> bool:
    """Return whether moving every qubit one site around a ring leaves `hamiltonian` unchanged."""
    return _is_invariant(hamiltonian, lambda qubit: (qubit + 1) % hamiltonian.qubit_count)


def select_sector(energies: Mapping[Sector, float], energy_error: float = 0.0) -> Sector:
    """Return the preferred sector among those of lowest energy.

    Args:
        energies: The lowest energy of each sector, in units of the largest coefficient.
        energy_error: The uncertainty of `energies`, which widens `DEGENERACY_TOLERANCE`.
    """
    threshold = min(energies.values()) + DEGENERACY_TOLERANCE + energy_error
    return max(sector for sector, energy in energies.items() if energy <= threshold)


def _is_invariant(hamiltonian: Hamiltonian, map_qubit: Callable[[int], int]) -> bool:
    terms = dict(zip(hamiltonian.words, hamiltonian.coefficients, strict=True))
    return all(
        terms.get(create_pauli_word(word.letters, tuple(map(map_qubit, word.qubits)))) == coefficient
        for word, coefficient in terms.items()
    )
