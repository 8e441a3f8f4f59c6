"""Assigns each qubit of a state vector to a bit of the address or to a bit of the lane index."""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np

from qtlc.analysis.bases import SignedFlip, create_signed_flip
from qtlc.analysis.factors import Factor, SharedFactor
from qtlc.engine.cpu.codegen.assembler import AxisOffsets, enumerate_offsets


class VectorFlip(NamedTuple):
    """A Pauli word in the form that the APPLY_FLIP and OVERLAP instructions take.

    Attributes:
        x: The part of the x mask within the address.
        z: The part of the z mask within the address.
        lane_mask: The part of the x mask within the lane index.
        lane_signs: The sign of each lane that one sample occupies, shape (lanes // tile_samples,).
    """

    x: int
    z: int
    lane_mask: int
    lane_signs: np.ndarray

    @property
    def masks(self) -> tuple[int, int, int]:
        """The fields X, Z and lane mask of an instruction."""
        return self.x, self.z, self.lane_mask

    @staticmethod
    def from_signed_flip(flip: SignedFlip, lane_count: int, tile_samples: int) -> VectorFlip:
        """Split `flip`, whose masks refer to scalar indices, into its address part and its lane part."""
        signs = [flip.sign * (-1) ** (lane & flip.z).bit_count() for lane in range(0, lane_count, tile_samples)]
        return VectorFlip(flip.x // lane_count, flip.z // lane_count, flip.x % lane_count, np.array(signs, float))


@dataclass(frozen=True)
class StateLayout:
    """The mapping from the qubits of a state to the bits of a scalar index.

    Attributes:
        address_qubits: The qubits in the address, from the lowest bit. Unless the state is real, one bit below them
            selects the real or the imaginary part.
        lane_qubits: The qubits in the lane index, from the lowest bit. They fill it, or there are none.
        is_real: Whether the imaginary parts are omitted.
        lane_count: The number of scalars in one vector.
    """

    address_qubits: tuple[int, ...]
    lane_qubits: tuple[int, ...]
    is_real: bool
    lane_count: int

    @property
    def size(self) -> int:
        """The number of vectors in the state."""
        return self._component_count << len(self.address_qubits)

    @property
    def _component_count(self) -> int:
        return 1 if self.is_real else 2

    def get_stride(self, qubit: int) -> int:
        """Return the distance in vectors between the two values of `qubit`, which is in the address."""
        return self._component_count << self.address_qubits.index(qubit)

    def swap_qubits(self, lane_qubit: int, address_qubit: int) -> StateLayout:
        """Return the layout in which `lane_qubit` and `address_qubit` have exchanged their bits."""
        return replace(
            self,
            address_qubits=tuple(lane_qubit if qubit == address_qubit else qubit for qubit in self.address_qubits),
            lane_qubits=tuple(address_qubit if qubit == lane_qubit else qubit for qubit in self.lane_qubits),
        )

    def get_gate_offsets(self, wires: tuple[int, ...], rows: tuple[int, ...], dimension: int) -> AxisOffsets:
        """Return the offsets in the state of `rows` of a gate matrix on `wires` that has `dimension` rows.

        If `dimension` exceeds 2^len(wires), the lowest bit of a row index selects the real or the imaginary part.
        """
        axes = [(0, self.get_stride(wire)) for wire in wires]
        if dimension > 1 << len(wires):
            axes.append((0, 1))
        return tuple(enumerate_offsets(axes)[list(rows)].tolist())

    def get_spectator_axes(self, wires: tuple[int, ...]) -> tuple[AxisOffsets, ...]:
        """Return an axis for each address qubit that is not in `wires`, from the highest bit."""
        return tuple((0, self.get_stride(qubit)) for qubit in reversed(self.address_qubits) if qubit not in wires)

    def get_scalar_indices(self, qubits: tuple[int, ...], includes_imaginary: bool) -> np.ndarray:
        """Return the scalar indices of the amplitudes of `qubits` with all other qubits 0.

        The first qubit is the most significant. With `includes_imaginary`, each imaginary part follows its real part.
        """
        axes = []
        for qubit in qubits:
            if qubit in self.lane_qubits:
                axes.append((0, 1 << self.lane_qubits.index(qubit)))
            else:
                axes.append((0, self.get_stride(qubit) * self.lane_count))
        if includes_imaginary:
            axes.append((0, self.lane_count))
        return enumerate_offsets(axes)

    def convert_word(self, qubits: tuple[int, ...], paulis: str, power_of_i: int = 0) -> VectorFlip | None:
        """Return i^`power_of_i` times the word `paulis` on `qubits`, or None if it makes a real state imaginary."""
        all_qubits = self.address_qubits + self.lane_qubits
        x, z, sign = create_signed_flip(tuple(1 + all_qubits.index(qubit) for qubit in qubits), paulis, power_of_i)
        if self.is_real:
            if x & 1:
                return None
            x >>= 1
            z >>= 1
        x, z = (mask % self.size * self.lane_count + mask // self.size for mask in (x, z))  # lane bits become lowest
        tile_samples = self.lane_count >> len(self.lane_qubits)
        return VectorFlip.from_signed_flip(SignedFlip(x, z, sign), self.lane_count, tile_samples)


class QubitSwap(NamedTuple):
    """A change of layout that moves `lane_qubit` into the address and `address_qubit` into the lane index."""

    lane_qubit: int
    address_qubit: int


class LayoutStep(NamedTuple):
    """A factor or a change of layout, with the layout of the state before it."""

    action: Factor | QubitSwap
    layout: StateLayout


def insert_qubit_swaps(factors: list[Factor], layout: StateLayout) -> tuple[list[LayoutStep], StateLayout]:
    """Return `factors` with the swaps that they require, and the final layout, starting from `layout`.

    A gate matrix requires its qubits in the address. A swap evicts the qubit whose next such use is the latest.
    """
    next_uses: dict[int, deque[int]] = defaultdict(deque)
    for index, factor in enumerate(factors):
        if isinstance(factor, SharedFactor):
            for wire in factor.wires:
                next_uses[wire].append(index)
    steps = []
    for factor in factors:
        if isinstance(factor, SharedFactor):
            for wire in [wire for wire in factor.wires if wire in layout.lane_qubits]:
                evicted = max(layout.address_qubits, key=lambda qubit: next_uses[qubit][0] if next_uses[qubit] else inf)
                steps.append(LayoutStep(QubitSwap(wire, evicted), layout))
                layout = layout.swap_qubits(wire, evicted)
            for wire in factor.wires:
                next_uses[wire].popleft()
        steps.append(LayoutStep(factor, layout))
    return steps, layout
