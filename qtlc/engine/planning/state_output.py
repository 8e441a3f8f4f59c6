"""Recover the true state from a rotation plan, whose Clifford gates have been moved to the end of the circuit.

At most one π/2 rotation for each qubit reduces the product of those gates to an operator that maps each basis state to
another, times a power of i. That operator is a signed permutation of the real entries of the state, so it costs nothing
beyond the copy to the outputs. The global phase is preserved, so every plan of a circuit outputs the same state.
"""

from cmath import phase
from collections.abc import Iterable, Iterator, Sequence
from math import pi
from typing import NamedTuple

import numpy as np

from qtlc.analysis.bases import IDENTITY, TIMES_I, SignedFlip, create_signed_flip
from qtlc.analysis.clifford_frame import (
    CliffordFrame,
    FrameRotation,
    conjugate_by_cliffords,
    count_quarter_turns,
    find_diagonalizing_rotations,
    iterate_rotations,
)
from qtlc.analysis.factors import Factor
from qtlc.engine.planning.rotation_order import BinarySpan


class StateReadout(NamedTuple):
    """The whole state as outputs, in the order of a state plan: real and imaginary parts alternate.

    Output j is entry 0 of the state after the `generators` that the bits of j select, and then `origin`.
    """

    origin: SignedFlip
    generators: tuple[SignedFlip, ...]

    def restrict_to_span(self, span: BinarySpan) -> StateReadout:
        """Return the readout of a state indexed by coordinates in `span`. Entries outside it get higher indices."""
        full_span = BinarySpan([*span.basis, *(flip.x for flip in (self.origin, *self.generators))])
        origin, *generators = map(full_span.restrict_flip, (self.origin, *self.generators))
        return StateReadout(origin, tuple(generators))

    def locate_outputs(self, bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the output columns that a state of 2**bits entries fills, and the entry and the sign of each."""
        indices = np.array([self.origin.x])
        signs = np.array([float(self.origin.sign)])
        for x, z, sign in self.generators:
            signs = np.concatenate([signs, np.where(np.bitwise_count(indices & z) & 1, -sign, sign) * signs])
            indices = np.concatenate([indices, indices ^ x])
        columns = np.flatnonzero(indices < 1 << bits)
        return columns, indices[columns], signs[columns]


def move_cliffords_to_readout(
    factors: Sequence[Factor], qubits: Sequence[int]
) -> tuple[list[FrameRotation], StateReadout]:
    """Return the rotations and the readout that give the state of `qubits`, in ascending order, after `factors`."""
    frame = CliffordFrame()
    rotations = list(frame.extract_rotations(factors))
    diagonalizing = find_diagonalizing_rotations([frame.conjugate_word((qubit,), "Z") for qubit in qubits])
    rotations += diagonalizing
    x_words = (conjugate_by_cliffords(frame.conjugate_word((qubit,), "X"), diagonalizing) for qubit in reversed(qubits))
    generators = -TIMES_I, *x_words  # the imaginary part of z is the real part of -i z

    # The remaining operator maps exp(i π eighths / 4) |index⟩ to |0⟩.
    preimage = _StabilizerState(qubits)
    inverse_flips = [-flip for flip in _iterate_clifford_flips(factors)][::-1]
    for flip in (*inverse_flips, *(rotation.flip for rotation in diagonalizing)):
        preimage.apply_rotation(flip)
    eighths = round(phase(preimage.amplitude) / (pi / 4)) % 8
    if eighths % 2:
        rotations.append(FrameRotation(-TIMES_I, pi / 2, None))
    origin = SignedFlip(preimage.index, 0, 1)
    for _ in range(eighths // 2):
        origin = origin @ -TIMES_I
    return rotations, StateReadout(origin, generators)


def _iterate_clifford_flips(factors: Iterable[Factor]) -> Iterator[SignedFlip]:
    """Yield the Clifford gates of `factors` in order, each as the flip F of a rotation (1 + F) / √2."""
    for factor in factors:
        for word, scale, variable in iterate_rotations(factor):
            quarter_turns = count_quarter_turns(scale, variable)
            if quarter_turns:
                flip = create_signed_flip(tuple(wire + 1 for wire in factor.wires), word, quarter_turns=-1)
                yield from [flip if quarter_turns > 0 else -flip] * (abs(quarter_turns) % 8)


class _StabilizerState:
    """A stabilizer state that starts as |0⟩. Its stabilizers fix it up to a global phase, and one amplitude fixes that.

    Attributes:
        index: The index of the real part of one nonzero amplitude.
        amplitude: That amplitude, scaled to magnitude 1.
    """

    def __init__(self, qubits: Iterable[int]) -> None:
        self._stabilizers = [create_signed_flip((qubit + 1,), "Z") for qubit in qubits]
        self.index = 0
        self.amplitude: complex = 1

    def apply_rotation(self, flip: SignedFlip) -> None:
        """Multiply the state by (1 + `flip`) / √2."""
        partner = self._compute_partner_amplitude(flip.x)
        amplitude = self.amplitude + _get_matrix_entry(flip, self.index) * partner
        if abs(amplitude) < 0.5:  # it is 0, or at least 1
            self.index ^= flip.x & ~1
            amplitude = partner + _get_matrix_entry(flip, self.index) * self.amplitude
        self.amplitude = amplitude / abs(amplitude)
        self._stabilizers = [flip @ word if flip.is_anticommuting(word) else word for word in self._stabilizers]

    def _compute_partner_amplitude(self, x_mask: int) -> complex:
        """Return the amplitude at `index` ^ `x_mask`. It is nonzero only if a stabilizer has that x mask."""
        span = BinarySpan()
        basis_words = []
        for word in self._stabilizers:
            if word.x >> 1 not in span:
                span.add(word.x >> 1)
                basis_words.append(word)
        if x_mask >> 1 not in span:
            return 0
        coordinates = span.get_coordinates(x_mask >> 1)
        stabilizer = IDENTITY
        for bit, word in enumerate(basis_words):
            if coordinates >> bit & 1:
                stabilizer = stabilizer @ word
        return self.amplitude / _get_matrix_entry(stabilizer, self.index)


def _get_matrix_entry(flip: SignedFlip, index: int) -> complex:
    """Return the nonzero entry of `flip`, as a complex matrix, in the row whose real part has `index`."""
    sign = -flip.sign if (index & flip.z).bit_count() & 1 else flip.sign
    return sign * -1j if flip.x & 1 else sign
