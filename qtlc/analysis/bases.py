"""The action of rotations and noise channels in the engine's two real bases, as 2 x 2 operations on pairs of rows.

The Pauli basis indexes k wires by words in I, X, Y, Z. The amplitude basis indexes them by k bits, followed by one
bit that selects the real or the imaginary part. The first wire is the most significant in both.
"""

from collections.abc import Iterator
from enum import Enum
from functools import cache, lru_cache
from itertools import product
from math import cos, sin, sqrt
from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import NoiseChannel, OperationSequence, PauliRotation

PAULIS = "IXYZ"
ROUNDING_TOLERANCE = 1e-12  # smaller entries of a product of rotations count as zero


class Basis(Enum):
    """A real representation of a quantum state: Pauli coefficients, or real and imaginary parts of amplitudes."""

    PAULI = "pauli"
    AMPLITUDE = "amplitude"

    def get_dimension(self, num_wires: int) -> int:
        """Return the number of real entries in a state of `num_wires` qubits."""
        return 4**num_wires if self is Basis.PAULI else 2 << num_wires

    @property
    def rotation_rate(self) -> float:
        """The angle by which a pair of rows rotates for each radian of a gate's angle."""
        return 1.0 if self is Basis.PAULI else 0.5


class RowOperation(NamedTuple):
    """A 2 x 2 operation that maps each pair of rows (u, v) to (a u + b v, c u + d v).

    Attributes:
        pairs: Row indices, shape (pair_count, 2).
        coefficients: The constants (a, b, c, d), which apply if `variable` is None.
        variable: The variable that sets the angle, if the operation is a parameterised rotation.
        rate: The rotation angle divided by the variable's value.
    """

    pairs: np.ndarray
    coefficients: tuple[float, float, float, float]
    variable: int | None = None
    rate: float = 0.0


class SignedFlip(NamedTuple):
    """A Pauli word times a power of i, as a signed permutation in the amplitude basis.

    It maps `out[k] = sign * (-1)**popcount(k & z) * in[k ^ x]`. Bit 0 of an index selects the imaginary part.
    """

    x: int
    z: int
    sign: int

    def __matmul__(self, right: SignedFlip) -> SignedFlip:
        sign = -1 if (self.x & right.z).bit_count() & 1 else 1
        return SignedFlip(self.x ^ right.x, self.z ^ right.z, sign * self.sign * right.sign)

    def __neg__(self) -> SignedFlip:
        return SignedFlip(self.x, self.z, -self.sign)

    def is_anticommuting(self, other: SignedFlip) -> bool:
        """Return whether this operator anticommutes with `other`."""
        return bool((self.x & other.z ^ self.z & other.x).bit_count() & 1)


def create_signed_flip(bits: tuple[int, ...], paulis: str, quarter_turns: int = 0) -> SignedFlip:
    """Return `i**quarter_turns` times the word `paulis`, whose factors act on the index bits `bits`."""
    x = sum(1 << bit for bit, pauli in zip(bits, paulis, strict=True) if pauli in "XY")
    z = sum(1 << bit for bit, pauli in zip(bits, paulis, strict=True) if pauli in "ZY")
    power = (quarter_turns - paulis.count("Y")) % 4  # Y is -i Z X
    return SignedFlip(x | power & 1, z | power & 1, -1 if power in (1, 2) else 1)


IDENTITY = create_signed_flip((), "")
TIMES_I = create_signed_flip((), "", quarter_turns=1)


def compute_rotation_coefficients(angle: float) -> tuple[float, float, float, float]:
    """Return the coefficients (a, b, c, d) of the `RowOperation` that rotates by `angle`."""
    return cos(angle), sin(angle), -sin(angle), cos(angle)


@cache
def list_rotated_row_pairs(word: str, basis: Basis) -> np.ndarray:
    """Return the pairs of rows that a rotation about the Pauli word `word` mixes in `basis`.

    Returns:
        Row indices (u, v), shape (pair_count, 2), ordered so that the rotation adds sin(angle) times v to u.
    """
    if basis is Basis.AMPLITUDE:
        x, z, sign = create_signed_flip(tuple(range(len(word), 0, -1)), word, quarter_turns=-1)
        rows = range(basis.get_dimension(len(word)))
        return np.array([(row, row ^ x) for row in rows if sign * (-1) ** (row & z).bit_count() > 0])
    axis = [PAULIS.index(pauli) for pauli in word]
    axis_row = sum(pauli << 2 * shift for shift, pauli in enumerate(reversed(axis)))
    pairs = []
    for row, row_paulis in enumerate(product(range(4), repeat=len(word))):
        # The product of the two words has the phase i**power, since XY = iZ, YZ = iX and ZX = iY.
        power = sum((0, 1, -1)[(q - p) % 3] for p, q in zip(axis, row_paulis, strict=True) if p and q)
        if power % 4 == 1:
            pairs.append((row ^ axis_row, row))
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def iterate_row_operations(sequence: OperationSequence, basis: Basis) -> Iterator[RowOperation]:
    """Yield the row operations that apply `sequence` in `basis`, in order."""
    for operation in sequence:
        if isinstance(operation, NoiseChannel):
            yield from _iterate_channel_operations(operation)
            continue
        pairs = list_rotated_row_pairs(operation.word, basis)
        rate = operation.scale * basis.rotation_rate
        if operation.variable is None:
            yield RowOperation(pairs, compute_rotation_coefficients(rate))
        else:
            yield RowOperation(pairs, compute_rotation_coefficients(0.0), operation.variable, rate)


@lru_cache(maxsize=4096)
def compute_min_gain(sequence: OperationSequence) -> float:
    """Return a lower bound on the smallest singular value of `sequence` in the Pauli basis.

    Inverting the sequence's noise amplifies rounding errors by at most the reciprocal of this gain.
    """
    gain = 1.0
    for operation in sequence:
        if isinstance(operation, NoiseChannel):
            gain *= np.linalg.svd(evaluate_at_generic_points((operation,), Basis.PAULI)[0], compute_uv=False)[-1]
    return float(gain)


def _iterate_channel_operations(noise: NoiseChannel) -> Iterator[RowOperation]:
    """Yield the row operations of `noise` in its `form`. They commute, so one order suits every form."""
    rows = np.arange(4 ** len(noise.word)).reshape((4,) * len(noise.word))
    control_changes = []
    if "C" in noise.word:
        # This involution maps the I and Z rows of the control to those of its states 0 and 1.
        control_axis = noise.word.index("C")
        pairs = np.moveaxis(rows.take([0, 3], control_axis), control_axis, -1).reshape(-1, 2)
        control_changes.append(RowOperation(pairs, (sqrt(0.5), sqrt(0.5), sqrt(0.5), -sqrt(0.5))))
        rows = rows.take([3], control_axis)
    yield from control_changes
    for pairs, (a, b, c, d), *_ in _iterate_forward_channel_operations(noise, rows):
        if noise.form == "inverse":
            a, b, c, d = (entry / (a * d - b * c) for entry in (d, -b, -c, a))
        yield RowOperation(pairs, (a, c, b, d) if noise.form == "transposed" else (a, b, c, d))
    yield from control_changes


def _iterate_forward_channel_operations(noise: NoiseChannel, rows: np.ndarray) -> Iterator[RowOperation]:
    """Yield the row operations of `noise`, ignoring its `form`, on `rows`, which has one axis for each wire."""
    p = noise.probability
    wires = [wire for wire, letter in enumerate(noise.word) if letter == "N"]
    if noise.kind == "depolarizing":
        rows_by_word = np.moveaxis(rows, wires, range(len(wires))).reshape(4 ** len(wires), -1)
        yield RowOperation(rows_by_word[:2].T, (1, 0, 0, 1 - p))
        yield RowOperation(rows_by_word[2:].reshape(-1, 2), (1 - p, 0, 0, 1 - p))
        return
    for wire in wires:
        i, x, y, z = np.moveaxis(rows, wire, 0).reshape(4, -1)
        is_damping = noise.kind == "amplitude_damping"
        attenuation = sqrt(1 - p) if is_damping else 1 - 2 * p
        yield RowOperation(
            np.stack([y, z if noise.kind == "bit_flip" else x], axis=1), (attenuation, 0, 0, attenuation)
        )
        if is_damping:
            yield RowOperation(np.stack([i, z], axis=1), (1, 0, p, 1 - p))


@lru_cache(maxsize=4096)
def evaluate_at_generic_points(sequence: OperationSequence, basis: Basis) -> np.ndarray:
    """Evaluate the matrix of `sequence` in `basis` at two generic values of its variables.

    Each entry is a trigonometric polynomial. With probability one, it is therefore zero at a generic point only if it
    is identically zero, and equal at two such points only if it is constant. No actual weight value is involved.

    Returns:
        The two matrices, shape (2, dimension, dimension).
    """
    min_scales: dict[int | None, float] = {}
    for operation in sequence:
        if isinstance(operation, PauliRotation):
            min_scales[operation.variable] = min(abs(operation.scale), min_scales.get(operation.variable, np.inf))
    matrices = np.stack([np.eye(basis.get_dimension(len(sequence[0].word)))] * 2)
    for pairs, coefficients, variable, rate in iterate_row_operations(sequence, basis):
        if variable is None:
            block = np.reshape(coefficients, (2, 2))
        else:
            points = (0.4 + 2.2 * (sqrt(2 + (2 * variable + k) * np.pi) * 1e3 % 1) for k in range(2))
            block = np.reshape(
                [compute_rotation_coefficients(rate * point / min_scales[variable]) for point in points], (2, 1, 2, 2)
            )
        matrices[:, pairs] = block @ matrices[:, pairs]
    matrices[abs(matrices) < ROUNDING_TOLERANCE] = 0.0
    return matrices
