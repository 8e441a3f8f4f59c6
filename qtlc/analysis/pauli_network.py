"""A circuit as a real tensor network in the Pauli basis, pruned to the entries that some outputs depend on.

Pruning is constraint propagation. Each leg has a mask of possible Paulis, and the masks are restricted by the
sparsity pattern of every factor until they reach a fixed point. This one mechanism finds light cones, folds Clifford
gates and detects outputs that are identically zero.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import reduce
from heapq import heapify, heappop, heappush
from itertools import repeat
from operator import or_
from typing import NamedTuple

from qtlc.analysis.bases import PAULIS
from qtlc.analysis.factors import Factor, InputAngle, Matrix, SharedFactor
from qtlc.analysis.transfer_tensors import (
    ALL_PAULIS_MASK,
    IDENTITY_MASK,
    PAULI_INDICES,
    ZERO_STATE,
    ConstantArray,
    Masks,
    TransferTensor,
    build_sample_transfer,
    build_shared_transfer,
)
from qtlc.ir.observables import Observable, PauliWord


class InputState(NamedTuple):
    """The Pauli coefficients of a state on `num_qubits` qubits that each sample supplies."""

    num_qubits: int


class SourceSlice(NamedTuple):
    """The entries of the tensor `source` that `masks` select.

    Only axes with more than one Pauli have an entry in `legs`. A constant source has no other axes, and no masks.
    """

    source: ConstantArray | Matrix | InputAngle | InputState
    masks: Masks
    legs: tuple[int, ...]


class PrunedNetwork(NamedTuple):
    """The tensor `coefficient` times the contraction of `slices`, with one axis for each of `open_legs`."""

    coefficient: float
    slices: tuple[SourceSlice, ...]
    open_legs: tuple[tuple[int, int], ...]  # (qubit, leg)
    output_masks: dict[int, int]  # for each measured qubit, the Paulis whose coefficients can be nonzero

    @property
    def is_product(self) -> bool:
        """Whether the network is a product of scalars, which needs no contraction."""
        return not any(source_slice.legs for source_slice in self.slices)

    def get_signature(self) -> frozenset[tuple[SourceSlice, int]]:
        """Return a key that is equal for closed networks that differ only in `coefficient`."""
        return frozenset(Counter(self.slices).items())


class _Node(NamedTuple):
    transfer: TransferTensor
    source: Matrix | InputAngle | None
    legs: tuple[int, ...]
    inputs: tuple[int, ...]


def collect_pauli_masks(observables: Iterable[Observable]) -> dict[int, int]:
    """Return, for each qubit that `observables` act on, the mask of all Paulis that they need there."""
    words = [
        dict(
            zip(
                observable.qubits,
                observable.letters if isinstance(observable, PauliWord) else repeat("IZ"),
                strict=False,
            )
        )
        for observable in observables
    ]
    return {
        qubit: sum({1 << PAULIS.index(pauli) for word in words for pauli in word.get(qubit, "I")})
        for qubit in sorted({qubit for word in words for qubit in word})
    }


class PauliNetwork:
    """The unpruned tensor network of one copy of a circuit."""

    def __init__(self, num_qubits: int, factors: Iterable[Factor], prepared_qubits: tuple[int, ...] = ()) -> None:
        """Build the network of `factors`. `prepared_qubits` start in the sample's state, and the others in 0."""
        self._nodes: list[_Node] = []
        self._reachable_masks: list[int] = [ALL_PAULIS_MASK] * len(
            prepared_qubits
        )  # each leg's mask, by forward propagation alone
        self._producer_indices: list[int | None] = [None] * len(prepared_qubits)
        self._num_prepared = len(prepared_qubits)
        self._ancestor_masks = [0] * num_qubits
        self._output_legs = {qubit: leg for leg, qubit in enumerate(prepared_qubits)}
        for qubit in range(num_qubits):
            if qubit not in self._output_legs:
                self._add_node(ZERO_STATE, None, (qubit,), ())
        for factor in factors:
            inputs = tuple(self._output_legs[wire] for wire in factor.wires)
            if isinstance(factor, SharedFactor):
                self._add_node(build_shared_transfer(factor.matrix.sequence), factor.matrix, factor.wires, inputs)
            else:
                self._add_node(build_sample_transfer(factor.word), factor.input_angle, factor.wires, inputs)

    def _add_node(
        self, transfer: TransferTensor, source: Matrix | InputAngle | None, wires: Masks, inputs: tuple[int, ...]
    ) -> None:
        first_leg = len(self._reachable_masks)
        has_angle_leg = isinstance(source, InputAngle)
        new_legs = tuple(range(first_leg, first_leg + len(wires) + has_angle_leg))
        self._reachable_masks += [ALL_PAULIS_MASK] * len(new_legs)
        self._producer_indices += [len(self._nodes)] * len(new_legs)
        legs = new_legs[: len(wires)] + inputs + new_legs[len(wires) :]
        for leg, mask in zip(
            legs, transfer.prune_masks(tuple(self._reachable_masks[leg] for leg in legs)), strict=True
        ):
            if leg >= first_leg:
                self._reachable_masks[leg] = mask
        self._output_legs.update(zip(wires, new_legs, strict=False))
        ancestors = self.get_ancestor_mask(wires) | 1 << len(self._nodes)
        for wire in wires:
            self._ancestor_masks[wire] = ancestors
        self._nodes.append(_Node(transfer, source, legs, inputs))

    def get_ancestor_mask(self, qubits: Iterable[int]) -> int:
        """Return the light cone of `qubits` before pruning, as a bit mask of node indices."""
        return reduce(or_, (self._ancestor_masks[qubit] for qubit in qubits), 0)

    def prune(self, output_masks: Mapping[int, int]) -> PrunedNetwork | None:
        """Return the network that measures the Paulis in `output_masks`, by qubit, and traces out the other qubits.

        The result is None if that network is identically zero.
        """
        masks = {
            self._output_legs[qubit]: mask & self._reachable_masks[self._output_legs[qubit]]
            for qubit, mask in output_masks.items()
        }
        cone = self._trace_light_cone(masks) if all(masks.values()) else None
        if cone is None or not self._propagate_masks(cone, masks):
            return None
        return self._assemble_network(cone, masks, output_masks)

    def _trace_light_cone(self, masks: dict[int, int]) -> list[_Node] | None:
        """Propagate `masks` backwards from the measurement, in place, and return the nodes reached, in circuit order.

        A factor whose outputs are all I has inputs that are all I, and is dropped. The result is None if a mask is
        empty.
        """
        heap = [
            -p
            for leg, mask in masks.items()
            if mask != IDENTITY_MASK and (p := self._producer_indices[leg]) is not None
        ]
        heapify(heap)
        cone = []
        previous_index = None
        while heap:
            if (index := -heappop(heap)) == previous_index:
                continue
            node = self._nodes[index]
            previous_index = index
            output_count = len(node.inputs) or 1
            output_masks = [masks.get(leg, IDENTITY_MASK) for leg in node.legs[:output_count]]
            pruned_masks = node.transfer.prune_masks(
                (*output_masks, *(self._reachable_masks[leg] for leg in node.legs[output_count:]))
            )
            if not pruned_masks[0]:
                return None
            masks.update(zip(node.legs, pruned_masks, strict=True))
            for leg in node.inputs:
                if masks[leg] != IDENTITY_MASK and (producer := self._producer_indices[leg]) is not None:
                    heappush(heap, -producer)
            cone.append(node)
        return cone[::-1]

    @staticmethod
    def _propagate_masks(cone: list[_Node], masks: dict[int, int]) -> bool:
        """Restrict `masks` forwards and backwards to a fixed point. Return False if one becomes empty."""
        order = cone
        has_changed = True
        while has_changed:
            has_changed = False
            for node in order:
                old_masks = tuple([masks[leg] for leg in node.legs])
                if (new_masks := node.transfer.prune_masks(old_masks)) != old_masks:
                    if not new_masks[0]:
                        return False
                    masks.update(zip(node.legs, new_masks, strict=True))
                    has_changed = True
            order = order[::-1]
        return True

    def _assemble_network(
        self, cone: list[_Node], masks: dict[int, int], output_masks: Mapping[int, int]
    ) -> PrunedNetwork:
        new_leg_ids: dict[int, int] = {}  # legs are renamed in order, so that equal networks compare equal

        def create_slice(source: ConstantArray | Matrix | InputAngle | InputState, legs: Iterable[int]) -> SourceSlice:
            leg_masks = [(leg, masks.get(leg, IDENTITY_MASK)) for leg in legs]
            kept_legs = tuple(
                [
                    new_leg_ids.setdefault(leg, len(new_leg_ids))
                    for leg, mask in leg_masks
                    if len(PAULI_INDICES[mask]) > 1
                ]
            )
            return SourceSlice(
                source, () if isinstance(source, ConstantArray) else tuple(mask for _, mask in leg_masks), kept_legs
            )

        coefficient = 1.0
        slices = []
        if any(masks.get(leg, IDENTITY_MASK) != IDENTITY_MASK for leg in range(self._num_prepared)):
            slices.append(create_slice(InputState(self._num_prepared), range(self._num_prepared)))
        for transfer, source, legs, _ in cone:
            constant = transfer.get_constant_entries(tuple([masks[leg] for leg in legs]))
            if isinstance(constant, float):
                coefficient *= constant
            elif tensor := constant or source:
                slices.append(create_slice(tensor, legs))
            if isinstance(source, InputAngle) and masks[legs[-1]] != IDENTITY_MASK:
                slices.append(create_slice(source, legs[-1:]))
        output_legs = {qubit: self._output_legs[qubit] for qubit in output_masks}
        open_legs = tuple((qubit, new_leg_ids[leg]) for qubit, leg in output_legs.items() if leg in new_leg_ids)
        return PrunedNetwork(
            coefficient, tuple(slices), open_legs, {qubit: masks[leg] for qubit, leg in output_legs.items()}
        )
