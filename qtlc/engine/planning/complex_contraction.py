"""Rewrite a graph of complex contractions, over a ket layer and a bra layer, as real contractions.

A complex tensor T is held as Re T + Im T and Re T − Im T. A tensor that contains the bra of each of its kets is
Hermitian, so the second of those is the first with the ket and bra axes exchanged, and costs nothing. The contractions
with a real state therefore cost what real ones do, although the Pauli Y is imaginary.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qtlc.engine.planning.graph import Contraction, ContractionGraph, GraphTensor, Node, View, sort_topologically
from qtlc.engine.planning.pauli_plan import NodeReadout


class LayerAxis(NamedTuple):
    """An axis of the ket or the bra layer. Its mirror image in the other layer has the same index."""

    index_in_layer: int
    is_bra: bool


class ComplexTensor(NamedTuple):
    """A complex tensor as real tensors with the same legs. Those that no output needs are left out of the plan.

    Attributes:
        plus: Re T + Im T.
        minus: Re T − Im T.
        real: Re T.
        imaginary: Im T, or None if it is zero.
        layer_axes: The legs that belong to the ket or the bra layer.
        unpaired_sites: The sites of which it contains the ket or the bra, and not both.
    """

    plus: GraphTensor
    minus: GraphTensor
    real: GraphTensor
    imaginary: GraphTensor | None
    layer_axes: Mapping[int, LayerAxis] = {}
    unpaired_sites: frozenset[int] = frozenset()

    def rename_legs(self, new_legs: Mapping[int, int]) -> ComplexTensor:
        """Return the tensor with each leg replaced by its entry in `new_legs`."""
        return ComplexTensor(
            _rename_legs(self.plus, new_legs),
            _rename_legs(self.minus, new_legs),
            _rename_legs(self.real, new_legs),
            self.imaginary and _rename_legs(self.imaginary, new_legs),
            {new_legs[leg]: axis for leg, axis in self.layer_axes.items()},
            self.unpaired_sites,
        )


class ComplexRewriter:
    """Adds the real form of complex contractions to `graph`."""

    def __init__(self, graph: ContractionGraph) -> None:
        self._graph = graph
        self._tensors: dict[Node, ComplexTensor] = {}  # the legs are the indices of the node's axes

    def define_leaf(self, node: Node, tensor: ComplexTensor) -> None:
        """Declare that the placeholder `node` stands for `tensor`, whose legs are the indices of the node's axes."""
        self._tensors[node] = tensor

    def create_from_parts(
        self,
        real: GraphTensor,
        imaginary: GraphTensor | None,
        layer_axes: Mapping[int, LayerAxis],
        unpaired_sites: frozenset[int] = frozenset(),
    ) -> ComplexTensor:
        """Return the tensor with the parts `real` and `imaginary`. The other parameters are its attributes."""
        if imaginary is None:
            return ComplexTensor(real, real, real, None, layer_axes, unpaired_sites)
        plus = self._graph.add_sum([real, imaginary])
        minus = self._graph.add_sum([real, self.scale_tensor(imaginary, -1)])
        return ComplexTensor(plus, minus, real, imaginary, layer_axes, unpaired_sites)

    def create_hermitian(self, plus: GraphTensor, layer_axes: Mapping[int, LayerAxis]) -> ComplexTensor:
        """Return the Hermitian tensor T for which `plus` is Re T + Im T."""
        if not layer_axes:
            return ComplexTensor(plus, plus, plus, None)
        legs_by_axis = {axis: leg for leg, axis in layer_axes.items()}
        mirrored_legs = {leg: legs_by_axis[axis._replace(is_bra=not axis.is_bra)] for leg, axis in layer_axes.items()}
        minus = GraphTensor(plus.view, tuple(mirrored_legs.get(leg, leg) for leg in plus.legs))
        return self._create_from_sums(plus, minus, layer_axes, frozenset())

    def scale_tensor(self, tensor: GraphTensor, factor: float) -> GraphTensor:
        """Return `tensor` times `factor`."""
        return self._graph.contract(tensor, self._graph.add_constant(np.array(float(factor)), ()))

    def rewrite_readouts(self, readouts: Mapping[Node, NodeReadout]) -> dict[Node, NodeReadout]:
        """Return the readouts of real nodes that give Re T + Im T for each node T of `readouts`."""
        for node in sort_topologically(readouts):
            if isinstance(node.value, Contraction) and any(operand in self._tensors for operand in node.operands):
                self._tensors[node] = self._rewrite_contraction(node.value)
        readouts_by_node: dict[Node, list[NodeReadout]] = {}
        for node, readout in readouts.items():
            if node in self._tensors:
                result = self._tensors[node].plus
                node = result.view.node
                entries = np.arange(node.size).reshape(node.shape)[np.ix_(*result.view.indices)]
                entries = entries.reshape(result.view.shape).transpose(np.argsort(result.legs))
                readout = readout._replace(entries=entries.ravel()[readout.entries])
            readouts_by_node.setdefault(node, []).append(readout)
        return {
            node: NodeReadout(*map(np.concatenate, zip(*node_readouts, strict=True)))
            for node, node_readouts in readouts_by_node.items()
        }

    def _rewrite_contraction(self, contraction: Contraction) -> ComplexTensor:
        left, right, left_axes, right_axes = contraction
        left_free_count = len(left.shape) - len(left_axes)
        return self._contract_tensors(
            self._get_operand(left, left_axes, 0), self._get_operand(right, right_axes, left_free_count)
        )

    def _get_operand(self, view: View, summed_axes: Sequence[int], first_free_leg: int) -> ComplexTensor:
        """Return `view` with negative legs on `summed_axes`, and legs from `first_free_leg` on its other axes."""
        axes = range(len(view.shape))
        free_axes = [axis for axis in axes if axis not in summed_axes]
        legs = {axis: first_free_leg + index for index, axis in enumerate(free_axes)}
        legs |= {axis: -1 - index for index, axis in enumerate(summed_axes)}
        if view.node in self._tensors:
            return self._tensors[view.node].rename_legs(legs)
        tensor = GraphTensor(view, tuple(legs[axis] for axis in axes))
        return ComplexTensor(tensor, tensor, tensor, None)

    def _contract_tensors(self, left: ComplexTensor, right: ComplexTensor) -> ComplexTensor:
        contract = self._graph.contract
        layer_axes = {leg: axis for leg, axis in {**left.layer_axes, **right.layer_axes}.items() if leg >= 0}
        unpaired_sites = left.unpaired_sites ^ right.unpaired_sites
        if left.imaginary is None and right.imaginary is None:
            return self.create_from_parts(contract(left.real, right.real), None, layer_axes, unpaired_sites)
        if not (layer_axes or left.unpaired_sites or right.unpaired_sites):
            # The symmetric part of either Hermitian operand is orthogonal to the antisymmetric part of the other.
            return self.create_hermitian(contract(left.plus, right.minus), layer_axes)
        # The parts of `factor` may have to be computed from its sums, so it is the real operand or the smaller one.
        tensor, factor = sorted((left, right), key=lambda operand: (operand.imaginary is None, -operand.plus.size))
        plus = contract(tensor.plus, factor.real)
        minus = contract(tensor.minus, factor.real)
        if factor.imaginary is not None:
            plus = self._graph.add_sum([plus, contract(tensor.minus, factor.imaginary)])
            minus = self._graph.add_sum([minus, contract(tensor.plus, self.scale_tensor(factor.imaginary, -1))])
        if not unpaired_sites:
            return self.create_hermitian(plus, layer_axes)
        return self._create_from_sums(plus, minus, layer_axes, unpaired_sites)

    def _create_from_sums(
        self, plus: GraphTensor, minus: GraphTensor, layer_axes: Mapping[int, LayerAxis], unpaired_sites: frozenset[int]
    ) -> ComplexTensor:
        half_plus = self.scale_tensor(plus, 0.5)
        real = self._graph.add_sum([half_plus, self.scale_tensor(minus, 0.5)])
        imaginary = self._graph.add_sum([half_plus, self.scale_tensor(minus, -0.5)])
        return ComplexTensor(plus, minus, real, imaginary, layer_axes, unpaired_sites)


def _rename_legs(tensor: GraphTensor, new_legs: Mapping[int, int]) -> GraphTensor:
    return GraphTensor(tensor.view, tuple(new_legs[leg] for leg in tensor.legs))
