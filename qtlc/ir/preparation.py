"""State preparation in `ry`, `rz` and `cx`, after Möttönen, Vartiainen, Bergholm and Salomaa (2005).

Each qubit in turn gets a rotation that is uniformly controlled by the qubits before it. The gates do not depend on the
state, so one circuit serves a whole batch. Real amplitudes on n qubits take 2^n - n - 1 `cx`, and complex ones twice
as many. The functions on arrays take NumPy or torch as `library`.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from math import pi
from types import ModuleType
from typing import NamedTuple

from qtlc.ir.angles import Input
from qtlc.ir.base.component import Tensor
from qtlc.ir.circuit import Amplitudes, Circuit, Operation


class PreparationSize(NamedTuple):
    """The gate counts and the depth of a state preparation."""

    rotation_count: int
    cx_count: int
    depth: int


def measure_preparation(amplitudes: Amplitudes) -> PreparationSize:
    """Return the size of the circuit that prepares `amplitudes`, in closed form because it may be huge.

    A matrix-product state is an input that no gates prepare.
    """
    if amplitudes.matrix_product:
        return PreparationSize(0, 0, 0)
    qubit_count = len(amplitudes.qubits)
    axis_count = 2 if amplitudes.is_complex else 1
    cx_count = axis_count * (2**qubit_count - qubit_count - 1)
    # Every gate on a qubit, except its first rotation, depends on the preceding qubit.
    depth = 2 * cx_count + 1
    if amplitudes.is_complex:
        depth += qubit_count
    return PreparationSize(axis_count * (2**qubit_count - 1), cx_count, depth)


def decompose_preparation(circuit: Circuit) -> Circuit:
    """Return `circuit` with gates in place of its amplitude encoding, and `compute_preparation_angles` as inputs."""
    assert circuit.amplitudes is not None
    operations = (*_iter_preparation_gates(circuit.amplitudes), *circuit.operations)
    angle_count = measure_preparation(circuit.amplitudes).rotation_count
    return replace(circuit, num_inputs=angle_count, operations=operations, amplitudes=None)


def compute_preparation_angles(states: Tensor, is_complex: bool, library: ModuleType) -> Tensor:
    """Return the angles of the gates that prepare `states`, of shape (samples, rotations).

    Args:
        states: Amplitudes of shape (samples, 2^n), which need not be normalized.
        is_complex: Whether the preparation includes the phases.
        library: NumPy or torch.
    """
    magnitudes = abs(states) if is_complex else states
    phases = library.angle(states) if is_complex else None
    angles: list[Tensor] = []
    while magnitudes.shape[1] > 1:
        even = magnitudes[:, 0::2]
        odd = magnitudes[:, 1::2]
        is_empty = (even == 0) & (odd == 0)
        even = library.where(is_empty, 1.0, even)  # keeps the gradients finite
        polar = 2 * library.atan2(odd, even)
        magnitudes = library.where(is_empty, 0.0, library.hypot(even, odd))
        if phases is None:
            # The closing `cx` is omitted, so the target ends flipped wherever the first control is 1.
            half = (polar.shape[1] + 1) // 2
            angles.append(_demultiplex_angles(library.concat([polar[:, :half], pi - polar[:, half:]], 1), library))
        else:
            azimuthal = _demultiplex_angles(phases[:, 1::2] - phases[:, 0::2], library)
            angles += [library.flip(azimuthal, (1,)), _demultiplex_angles(polar, library)]
            phases = (phases[:, 0::2] + phases[:, 1::2]) / 2
    return library.concat(angles[::-1], 1)


def _iter_preparation_gates(amplitudes: Amplitudes) -> Iterator[Operation]:
    """Yield the gates. A qubit's `rz` sequence mirrors its `ry` sequence, so the two `cx` between them cancel."""
    angle_indices = count()
    rotation_gates = ("ry", "rz") if amplitudes.is_complex else ("ry",)
    for control_count, target in enumerate(amplitudes.qubits):
        for gate in rotation_gates:
            yield Operation(gate, (target,), (Input(next(angle_indices)),))
            for index in range(1, 2**control_count):
                changed_bit = (index & -index).bit_length()  # of the Gray code, counted from 1
                yield Operation("cx", (amplitudes.qubits[control_count - changed_bit], target))
                yield Operation(gate, (target,), (Input(next(angle_indices)),))


def _demultiplex_angles(angles: Tensor, library: ModuleType) -> Tensor:
    """Convert an angle for each state of the controls to those between the `cx`: a Walsh transform in Gray order."""
    row_count, size = angles.shape
    for bit in range(size.bit_length() - 1):
        pairs = angles.reshape(row_count, size >> (bit + 1), 2, 1 << bit)
        low = pairs[:, :, 0]
        high = pairs[:, :, 1]
        angles = library.stack([low + high, low - high], 2).reshape(row_count, size) / 2
    return angles[:, [index ^ (index >> 1) for index in range(size)]]
