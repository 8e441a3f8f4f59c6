"""Commute a circuit's Clifford gates to its end, where they only change the measured observables.

What remains is a list of rotations about Pauli words, which may span any number of qubits. Qubit q is bit q + 1 of
every `SignedFlip`.
"""

from collections.abc import Iterable, Iterator
from math import pi
from typing import NamedTuple

from qtlc.analysis.bases import IDENTITY, ROUNDING_TOLERANCE, TIMES_I, SignedFlip, create_signed_flip
from qtlc.analysis.factors import Factor, PauliRotation, SampleFactor
from qtlc.analysis.variables import AngleSlot


class FrameRotation(NamedTuple):
    """The rotation cos(θ / 2) + sin(θ / 2) `flip`, where θ is `scale`, multiplied by `variable` if not None."""

    flip: SignedFlip  # -i times the word
    scale: float
    variable: AngleSlot | None


class CliffordFrame:
    """The product C of the Clifford gates so far, stored as the images C† X C and C† Z C for each qubit."""

    def __init__(self) -> None:
        self._images: dict[tuple[int, str], SignedFlip] = {}

    def extract_rotations(self, factors: Iterable[Factor]) -> Iterator[FrameRotation]:
        """Absorb the Clifford gates of the noiseless `factors`, and yield the other rotations, conjugated."""
        for factor in factors:
            for word, scale, variable in iterate_rotations(factor):
                quarter_turns = count_quarter_turns(scale, variable)
                if quarter_turns is not None:
                    self._append_clifford(factor.wires, word, quarter_turns % 4)
                else:
                    yield FrameRotation(-TIMES_I @ self.conjugate_word(factor.wires, word), scale, variable)

    def conjugate_word(self, qubits: tuple[int, ...], paulis: str) -> SignedFlip:
        """Return C† P C, where P is the word `paulis` on `qubits`."""
        image = IDENTITY
        for qubit, pauli in zip(qubits, paulis, strict=True):
            if pauli == "Y":
                image = image @ TIMES_I @ self._conjugate_pauli(qubit, "X") @ self._conjugate_pauli(qubit, "Z")
            elif pauli != "I":
                image = image @ self._conjugate_pauli(qubit, pauli)
        return image

    def _conjugate_pauli(self, qubit: int, pauli: str) -> SignedFlip:
        return self._images.get((qubit, pauli)) or create_signed_flip((qubit + 1,), pauli)

    def _append_clifford(self, qubits: tuple[int, ...], paulis: str, quarter_turns: int) -> None:
        """Append a rotation by `quarter_turns` times π/2 about the word `paulis` on `qubits`.

        Each rotation by π/2 multiplies the Paulis that anticommute with its word by i times that word.
        """
        generator = TIMES_I @ self.conjugate_word(qubits, paulis)
        multiplier = (IDENTITY, generator, -IDENTITY, -generator)[quarter_turns]
        for qubit, pauli in zip(qubits, paulis, strict=True):
            for basis_pauli in "XZ".replace(pauli, "") if pauli != "I" else "":
                self._images[qubit, basis_pauli] = multiplier @ self._conjugate_pauli(qubit, basis_pauli)


def count_quarter_turns(scale: float, variable: AngleSlot | None) -> int | None:
    """Return the angle `scale` times `variable` in units of π/2 if the rotation is a Clifford gate, or else None."""
    quarter_turns = scale / (pi / 2)
    if variable is None and abs(quarter_turns - round(quarter_turns)) < ROUNDING_TOLERANCE:
        return round(quarter_turns)
    return None


def find_diagonalizing_rotations(words: list[SignedFlip]) -> list[FrameRotation]:
    """Return rotations by π/2 that conjugate the commuting `words` to words in I and Z."""
    cliffords: list[FrameRotation] = []
    for word in words:
        conjugated = conjugate_by_cliffords(word, cliffords)
        if conjugated.x:
            cliffords.append(
                FrameRotation(conjugated @ create_signed_flip((conjugated.x.bit_length() - 1,), "Z"), pi / 2, None)
            )
    return cliffords


def conjugate_by_cliffords(word: SignedFlip, cliffords: Iterable[FrameRotation]) -> SignedFlip:
    """Return the word to measure after the π/2 rotations `cliffords`, to obtain `word` before them."""
    for clifford in cliffords:
        if clifford.flip.is_anticommuting(word):
            word = clifford.flip @ word
    return word


def iterate_rotations(factor: Factor) -> Iterator[tuple[str, float, AngleSlot | None]]:
    """Yield the Pauli word, scale and variable of each rotation in a noiseless `factor`."""
    if isinstance(factor, SampleFactor):
        yield factor.word, factor.input_angle.scale, AngleSlot(True, factor.input_angle.column)
        return
    sequence, variables = factor.matrix
    for operation in sequence:
        assert isinstance(operation, PauliRotation), "a state vector carries no noise"
        yield (
            operation.word,
            operation.scale,
            None if operation.variable is None else AngleSlot(False, variables[operation.variable]),
        )
