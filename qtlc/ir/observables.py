"""The observables that a circuit measures at its end."""

from collections.abc import Iterable

import numpy as np

from qtlc.ir.records import record


@record("PauliWord")
class PauliWord:
    """The expectation value of a Pauli string.

    Attributes:
        qubits: The qubits that it acts on, in ascending order. The identity has none.
        letters: X, Y or Z for each of `qubits`.

    Examples:
        >>> print(PauliWord((0, 2), "XZ"))
        X0 Z2
    """

    qubits: tuple[int, ...]
    letters: str

    @property
    def size(self) -> int:
        """The number of outputs."""
        return 1

    @property
    def factors(self) -> list[tuple[int, str]]:
        """Each qubit with its Pauli operator."""
        return list(zip(self.qubits, self.letters, strict=True))

    def __str__(self) -> str:
        return " ".join(f"{letter}{qubit}" for qubit, letter in self.factors) or "I"


@record("Probabilities")
class Probabilities:
    """The probability of each basis state of some qubits.

    Attributes:
        qubits: The measured qubits. The first is the most significant bit of a basis state's index.
    """

    qubits: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of outputs."""
        return 1 << len(self.qubits)

    def __str__(self) -> str:
        return f"probs({list(self.qubits)})"


@record("WeightedSum")
class WeightedSum:
    """The expectation value of a linear combination of the Pauli strings `words`."""

    coefficients: tuple[float, ...]
    words: tuple[PauliWord, ...]

    @property
    def qubits(self) -> tuple[int, ...]:
        """The qubits that any of the terms acts on, in ascending order."""
        return tuple(sorted({qubit for word in self.words for qubit in word.qubits}))

    @property
    def size(self) -> int:
        """The number of outputs."""
        return 1

    def __str__(self) -> str:
        terms = (f"{coefficient:+g} {word}" for coefficient, word in zip(self.coefficients, self.words, strict=True))
        return " ".join(terms).removeprefix("+")


@record("State")
class State:
    """The real and imaginary part of each amplitude, up to a global phase. `qubits` are all of the circuit's qubits."""

    qubits: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of outputs."""
        return 2 << len(self.qubits)

    def __str__(self) -> str:
        return "state"


Observable = PauliWord | Probabilities | WeightedSum | State


def expand_sums(observables: Iterable[Observable]) -> tuple[Observable, ...]:
    """Return `observables` with each `WeightedSum` replaced by its Pauli strings."""
    terms: list[Observable] = []
    for observable in observables:
        if isinstance(observable, WeightedSum):
            terms.extend(observable.words)
        else:
            terms.append(observable)
    return tuple(terms)


def map_terms_to_outputs(observables: Iterable[Observable]) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each output of `expand_sums(observables)`, the index of the output it adds to and its coefficient."""
    coefficients_by_output: list[tuple[float, ...]] = []
    for observable in observables:
        if isinstance(observable, WeightedSum):
            coefficients_by_output.append(observable.coefficients)
        else:
            coefficients_by_output.extend([(1.0,)] * observable.size)
    term_counts = [len(coefficients) for coefficients in coefficients_by_output]
    return np.repeat(np.arange(len(term_counts)), term_counts), np.concatenate(coefficients_by_output)
