"""A contraction graph in which the input state of a Pauli network is a matrix-product state.

The state's Pauli coefficients are a chain of a ket, a bra and a Pauli matrix for each site. The state is
right-canonical, so the sites to the right of a light cone contract to the identity. Those to its left contract to an
environment, which one sweep computes for all light cones.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import InputAngle, Matrix
from qtlc.analysis.pauli_network import InputState, SourceSlice
from qtlc.analysis.transfer_tensors import IDENTITY_MASK, PAULI_INDICES
from qtlc.engine.planning.complex_contraction import ComplexRewriter, ComplexTensor, LayerAxis
from qtlc.engine.planning.graph import SAMPLE, ContractionGraph, GraphTensor, Node, RowEntries, View, sort_topologically
from qtlc.engine.planning.pauli_plan import NodeReadout, PauliPlan
from qtlc.ir.matrix_product import MatrixProductLayout

_PAULI_MATRICES = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


class _RowSlice(NamedTuple):
    """The name of a leaf that is read from the input row."""

    first_column: int


class MatrixProductGraph(ContractionGraph):
    """Builds the contractions of Pauli networks with placeholders for complex tensors, and then their real plan.

    Args:
        is_trained: Whether a source depends on a weight that is not frozen.
        layout: The layout of the input row.
        is_segment: Whether the row holds only some consecutive sites of a longer chain. All their bonds then have the
            full bond dimension, and the left environment follows them, as `plan_environments` outputs it.
    """

    def __init__(
        self, is_trained: Callable[[Matrix | InputAngle], bool], layout: MatrixProductLayout, is_segment: bool = False
    ) -> None:
        super().__init__(is_trained)
        self._layout = layout
        self._is_segment = is_segment
        self._rewriter = ComplexRewriter(self)
        self._placeholders: dict[Hashable, Node] = {}
        self._environments = [self._add_first_environment()]

    def add_slices(self, slices: Iterable[SourceSlice]) -> list[GraphTensor]:
        tensors: list[GraphTensor] = []
        for source_slice in slices:
            if isinstance(source_slice.source, InputState):
                tensors += self._expand_state(source_slice)
            else:
                tensors.append(self.add_source(source_slice))
        return tensors

    def build_real_plan(self, readouts: Mapping[Node, NodeReadout], num_outputs: int) -> PauliPlan:
        """Return the plan that computes `readouts`, which may depend on placeholders, in real arithmetic."""
        real_readouts = self._rewriter.rewrite_readouts(readouts)
        input_nodes = {
            node: node.value.name.first_column
            for node in sort_topologically(real_readouts)
            if isinstance(node.value, RowEntries) and isinstance(node.value.name, _RowSlice)
        }
        environment_size = self._layout.bond_dimension**2 if self._is_segment else 0
        return PauliPlan(real_readouts, num_outputs, self._layout.value_count + environment_size, input_nodes)

    def plan_environments(self) -> PauliPlan:
        """Return the plan that outputs the left environment of each site, as a square of the bond dimension."""
        bond_dimension = self._layout.bond_dimension
        columns = np.arange(self._layout.site_count * bond_dimension**2).reshape(-1, bond_dimension, bond_dimension)
        readouts = {}
        for site, site_columns in enumerate(columns):
            size = self._get_bond_size(site)
            readout = NodeReadout(np.arange(size**2), site_columns[:size, :size].ravel(), np.ones(size**2))
            readouts[self._get_environment(site).view.node] = readout
        return self.build_real_plan(readouts, columns.size)

    def _get_environment(self, bond: int) -> GraphTensor:
        """Return the contraction of the sites to the left of `bond`. Its legs are the ket's and the bra's bonds."""
        for site in range(len(self._environments) - 1, bond):
            environment = self._environments[-1]
            for is_bra in (False, True):
                environment = self.contract(environment, self._add_site(site, is_bra, is_measured=False))
            self._environments.append(environment)
        return self._environments[bond]

    def _expand_state(self, state: SourceSlice) -> Iterator[GraphTensor]:
        """Yield the tensors, from left to right, whose contraction is the slice `state` of the Pauli coefficients."""
        measured_sites = [site for site, mask in enumerate(state.masks) if mask != IDENTITY_MASK]
        pauli_legs = iter(state.legs)
        environment = self._get_environment(measured_sites[0])
        if environment.legs:  # a scalar is the norm, which is 1
            yield environment
        for site in range(measured_sites[0], measured_sites[-1] + 1):
            mask = state.masks[site]
            if mask != IDENTITY_MASK:
                yield self._add_paulis(site, mask, next(pauli_legs) if len(PAULI_INDICES[mask]) > 1 else 0)
            for is_bra in (False, True):
                yield self._add_site(site, is_bra, mask != IDENTITY_MASK, is_last=site == measured_sites[-1])

    def _get_bond_size(self, bond: int) -> int:
        return self._layout.bond_dimension if self._is_segment else self._layout.get_bond_size(bond)

    def _add_first_environment(self) -> GraphTensor:
        size = self._get_bond_size(0)
        if size == 1:
            return self.add_constant(np.ones(()), ())
        entries = self.add_row_entries(_RowSlice(self._layout.value_count), {0: size, 1: size})
        axes = {0: _get_bond_axis(0, is_bra=False), 1: _get_bond_axis(0, is_bra=True)}
        tensor = self._rewriter.create_hermitian(entries, axes)
        if not self._layout.is_complex:
            tensor = self._rewriter.create_from_parts(entries, None, axes)
        node = self._add_placeholder("environment", lambda: tensor)
        return GraphTensor(node.full_view, tuple(map(_get_leg, axes.values())))

    def _add_site(self, site: int, is_bra: bool, is_measured: bool, is_last: bool = False) -> GraphTensor:
        """Return the ket or the bra of `site`.

        The two share the leg of their bit unless `is_measured`, and that of their right bond if `is_last`.
        """
        sizes = (self._get_bond_size(site), 2, self._get_bond_size(site + 1))
        axes = (_get_bond_axis(site, is_bra), _get_bit_axis(site, is_bra), _get_bond_axis(site + 1, is_bra))
        is_shared = (False, not is_measured, is_last)
        legs = [
            _get_leg(axis._replace(is_bra=False) if shared else axis)
            for axis, shared in zip(axes, is_shared, strict=True)
        ]
        kept = [index for index, size in enumerate(sizes) if size > 1]
        node = self._add_placeholder(
            (site, is_bra), lambda: self._load_site(site, is_bra, sizes, [axes[index] for index in kept])
        )
        return GraphTensor(node.full_view, tuple(legs[index] for index in kept))

    def _load_site(self, site: int, is_bra: bool, sizes: Sequence[int], axes: Sequence[LayerAxis]) -> ComplexTensor:
        """Return the leading `sizes` entries of the tensor of `site` in the row, conjugated if `is_bra`."""
        _, *padded_shape = self._layout.sample_shape
        name = _RowSlice(site * prod(padded_shape))
        node = self._get_node(RowEntries(name), tuple(padded_shape), SAMPLE)
        indices = tuple(tuple(range(size)) for size in sizes)
        legs = tuple(range(len(axes)))
        real = GraphTensor(View(node, (*indices, (0,))), legs)
        imaginary = None
        if self._layout.is_complex:
            imaginary = GraphTensor(View(node, (*indices, (1,))), legs)
            if is_bra:
                imaginary = self._rewriter.scale_tensor(imaginary, -1)
        return self._rewriter.create_from_parts(real, imaginary, dict(enumerate(axes)), frozenset([site]))

    def _add_paulis(self, site: int, mask: int, pauli_leg: int) -> GraphTensor:
        """Return the Pauli matrices in `mask`, between the bra and the ket of `site`."""
        axes = {0: _get_bit_axis(site, is_bra=True), 1: _get_bit_axis(site, is_bra=False)}

        def create_tensor() -> ComplexTensor:
            matrices = np.moveaxis(_PAULI_MATRICES[list(PAULI_INDICES[mask])], 0, -1).squeeze()
            legs = tuple(range(matrices.ndim))
            imaginary = self.add_constant(matrices.imag, legs) if matrices.imag.any() else None
            return self._rewriter.create_from_parts(self.add_constant(matrices.real, legs), imaginary, axes)

        node = self._add_placeholder(("paulis", site, mask), create_tensor)
        return GraphTensor(node.full_view, (*map(_get_leg, axes.values()), pauli_leg)[: len(node.shape)])

    def _add_placeholder(self, name: Hashable, create_tensor: Callable[[], ComplexTensor]) -> Node:
        """Return the leaf called `name`, which stands for the result of `create_tensor`."""
        if name not in self._placeholders:
            tensor = create_tensor()
            node = Node(RowEntries(name), tensor.plus.view.shape, tensor.plus.flags)
            self._rewriter.define_leaf(node, tensor)
            self._placeholders[name] = node
        return self._placeholders[name]


def _get_bond_axis(bond: int, is_bra: bool) -> LayerAxis:
    return LayerAxis(2 * bond, is_bra)


def _get_bit_axis(site: int, is_bra: bool) -> LayerAxis:
    return LayerAxis(2 * site + 1, is_bra)


def _get_leg(axis: LayerAxis) -> int:
    """Return the leg of `axis`. It is negative, unlike those of a pruned network."""
    return -1 - 2 * axis.index_in_layer - axis.is_bra
