"""Spin Hamiltonians as sums of Pauli words, and the grids of them that a data set holds."""

from qtlc.ir.observables import PauliWord
from qtlc.ir.records import record


def create_pauli_word(letters: str, qubits: tuple[int, ...]) -> PauliWord:
    """Return the product of `letters` on the distinct `qubits`, which may be in any order. Each I is omitted."""
    factors = sorted((qubit, letter) for qubit, letter in zip(qubits, letters, strict=True) if letter != "I")
    return PauliWord(tuple(qubit for qubit, _ in factors), "".join(letter for _, letter in factors))


def are_real_words(words: tuple[PauliWord, ...]) -> bool:
    """Return whether the matrix of each of `words` is real."""
    return all(word.letters.count("Y") % 2 == 0 for word in words)


@record("Hamiltonian")
class Hamiltonian:
    """The sum of `coefficients[k]` times `words[k]`, on `qubit_count` qubits.

    The words are distinct. A word whose coefficient is 0 still restricts the symmetries that select among
    degenerate ground states, so that the selected state is continuous where a coupling passes through 0.
    """

    qubit_count: int
    words: tuple[PauliWord, ...]
    coefficients: tuple[float, ...]

    @property
    def energy_scale(self) -> float:
        """The largest absolute coefficient."""
        return max(map(abs, self.coefficients))


@record("HamiltonianGrid")
class HamiltonianGrid:
    """The Hamiltonians of one declaration at N points of its parameters.

    Attributes:
        qubit_count: The number of qubits, which is the same at every point.
        words: The Pauli words that occur at any point.
        coefficient_columns: The distinct columns of N coefficients. A uniform chain has one for each kind of term.
        column_indices: For each of `words`, the index of its column.
        parameter_names: The parameters that are numbers at every point.
        parameter_rows: For each point, the values of those parameters.
    """

    qubit_count: int
    words: tuple[PauliWord, ...]
    coefficient_columns: tuple[tuple[float, ...], ...]
    column_indices: tuple[int, ...]
    parameter_names: tuple[str, ...]
    parameter_rows: tuple[tuple[float, ...], ...]

    def __len__(self) -> int:
        return len(self.parameter_rows)

    def get_hamiltonian(self, index: int) -> Hamiltonian:
        """Return the Hamiltonian at the point `index`."""
        values = [column[index] for column in self.coefficient_columns]
        return Hamiltonian(self.qubit_count, self.words, tuple(map(values.__getitem__, self.column_indices)))
