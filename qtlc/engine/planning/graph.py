"""A directed acyclic graph of pairwise tensor contractions, with common subexpressions shared."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import InputAngle, Matrix
from qtlc.analysis.pauli_network import InputState, SourceSlice
from qtlc.analysis.transfer_tensors import PAULI_INDICES, ConstantArray

SAMPLE = 1
TRAINED = 2
"""Bit flags for what a tensor depends on: the sample, and the weights that are not frozen."""

_MAX_VECTOR_WIDTH = 16  # scalars in a SIMD vector


class RowEntries(NamedTuple):
    """A tensor that is read from a sample's input row. The planner that requests it identifies it by `name`."""

    name: Hashable


Leaf = ConstantArray | Matrix | InputAngle | InputState | RowEntries


class View(NamedTuple):
    """The entries of `node` at `indices` along each axis. An axis with one entry is dropped."""

    node: Node
    indices: tuple[tuple[int, ...], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape without the dropped axes."""
        return tuple(len(axis_indices) for axis_indices in self.indices if len(axis_indices) > 1)


class Contraction(NamedTuple):
    """A tensor dot product. The result has the remaining axes of `left`, then those of `right`."""

    left: View
    right: View
    left_axes: tuple[int, ...]
    right_axes: tuple[int, ...]


class Summand(NamedTuple):
    """One contraction in a `Sum`."""

    contraction: Contraction
    axes: tuple[int, ...]  # of the sum, for each axis of the contraction's result


class Sum(NamedTuple):
    """A sum of contractions, each accumulated directly into the result."""

    summands: tuple[Summand, ...]


class TableShape(NamedTuple):
    """A matrix stored among the shared variables from column `offset`. Rows are padded to full SIMD vectors."""

    offset: int
    rows: int
    columns: int

    @property
    def stride(self) -> int:
        """The padded length of a row."""
        return -(-self.columns // _MAX_VECTOR_WIDTH) * _MAX_VECTOR_WIDTH

    @property
    def size(self) -> int:
        """The number of entries, padding included."""
        return self.rows * self.stride

    @property
    def end(self) -> int:
        """The first column after the table."""
        return self.offset + self.size


class TableProduct(NamedTuple):
    """The matrix `table` times the entries of `vector`, taken in row-major order."""

    vector: View
    table: TableShape


@dataclass(eq=False)
class Node:
    """A tensor in the graph: how it is computed, its shape, and its `SAMPLE` and `TRAINED` flags."""

    value: Leaf | Contraction | Sum | TableProduct
    shape: tuple[int, ...]
    flags: int

    @cached_property
    def size(self) -> int:
        """The number of entries."""
        return prod(self.shape)

    @cached_property
    def full_view(self) -> View:
        """The view of all entries."""
        return View(self, tuple(tuple(range(size)) for size in self.shape))

    @cached_property
    def summands(self) -> tuple[Summand, ...]:
        """The contractions that add up to this node. A single contraction is a sum of one."""
        if isinstance(self.value, Contraction):
            return (Summand(self.value, tuple(range(len(self.shape)))),)
        return self.value.summands if isinstance(self.value, Sum) else ()

    @property
    def views(self) -> tuple[View, ...]:
        """The views that this node reads."""
        if isinstance(self.value, TableProduct):
            return (self.value.vector,)
        return tuple(view for contraction, _ in self.summands for view in contraction[:2])

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        """The nodes that this node reads."""
        return tuple(view.node for view in self.views)

    @property
    def multiply_adds(self) -> int:
        """The number of multiply-adds that compute this node from its operands."""
        if isinstance(self.value, TableProduct):
            return self.value.table.size
        return self.size * sum(
            prod(contraction.left.shape[axis] for axis in contraction.left_axes) for contraction, _ in self.summands
        )


class GraphTensor(NamedTuple):
    """A view with a leg identifier for each axis. Tensors are contracted over equal identifiers."""

    view: View
    legs: tuple[int, ...]

    @property
    def flags(self) -> int:
        """The `SAMPLE` and `TRAINED` flags of the node."""
        return self.view.node.flags

    @property
    def size(self) -> int:
        """The number of entries in the view."""
        return prod(self.view.shape)

    @property
    def is_constant(self) -> bool:
        """Whether the entries are known at planning time."""
        return isinstance(self.view.node.value, ConstantArray)

    @property
    def array(self) -> np.ndarray:
        """The entries. The tensor must be constant."""
        value = self.view.node.value
        assert isinstance(value, ConstantArray)
        return value.array[np.ix_(*self.view.indices)].reshape(self.view.shape)

    def slice_leg(self, leg: int, entries: slice) -> GraphTensor:
        """Return the tensor restricted to `entries` along `leg`. The leg is dropped if one entry remains."""
        indices = list(self.view.indices)
        axis = [axis for axis, axis_indices in enumerate(indices) if len(axis_indices) > 1][self.legs.index(leg)]
        indices[axis] = indices[axis][entries]
        legs = tuple(other for other in self.legs if other != leg or len(indices[axis]) > 1)
        return GraphTensor(View(self.view.node, tuple(indices)), legs)


class ContractionGraph:
    """Builds nodes, returning the existing node wherever an equal one has been built."""

    def __init__(self, is_trained: Callable[[Matrix | InputAngle], bool]) -> None:
        self._is_trained = is_trained
        self._nodes: dict[tuple[type, object], Node] = {}

    def add_source(self, source_slice: SourceSlice) -> GraphTensor:
        """Return the leaf tensor for `source_slice`."""
        source = source_slice.source
        if isinstance(source, ConstantArray):
            return GraphTensor(self._get_node(source, source.shape, 0).full_view, source_slice.legs)
        flags = 0 if isinstance(source, Matrix) else SAMPLE
        if not isinstance(source, InputState) and self._is_trained(source):
            flags |= TRAINED
        node = self._get_node(source, (3,) if isinstance(source, InputAngle) else (4,) * len(source_slice.masks), flags)
        return GraphTensor(View(node, tuple(PAULI_INDICES[mask] for mask in source_slice.masks)), source_slice.legs)

    def add_slices(self, slices: Iterable[SourceSlice]) -> list[GraphTensor]:
        """Return the tensors of a pruned network that consists of `slices`."""
        return [self.add_source(source_slice) for source_slice in slices]

    def add_constant(self, array: np.ndarray, legs: tuple[int, ...]) -> GraphTensor:
        """Return the constant tensor `array`, whose axes are `legs`."""
        return self.add_source(SourceSlice(ConstantArray.from_array(array), (), legs))

    def add_row_entries(self, name: Hashable, sizes: Mapping[int, int]) -> GraphTensor:
        """Return the `RowEntries` leaf called `name`. `sizes` maps each leg to its length."""
        leg_sizes = {leg: size for leg, size in sizes.items() if size > 1}
        return GraphTensor(
            self._get_node(RowEntries(name), tuple(leg_sizes.values()), SAMPLE).full_view, tuple(leg_sizes)
        )

    def add_sum(self, terms: Sequence[GraphTensor]) -> GraphTensor:
        """Return the sum of `terms`, which must have the same legs, in any order."""
        if len(terms) == 1:
            return terms[0]
        legs = terms[0].legs
        summands = []
        flags = 0
        for view, term_legs in terms:
            contraction = view.node.value
            if not isinstance(contraction, Contraction) or view != view.node.full_view:
                contraction = Contraction(view, self.add_constant(np.ones(()), ()).view, (), ())
            summands.append(Summand(contraction, tuple(map(legs.index, term_legs))))
            flags |= view.node.flags
        return GraphTensor(self._get_node(Sum(tuple(summands)), terms[0].view.shape, flags).full_view, legs)

    def contract(self, left: GraphTensor, right: GraphTensor) -> GraphTensor:
        """Return the contraction of `left` and `right` over their common legs. Constants are folded."""
        shared = [leg for leg in left.legs if leg in right.legs]
        axes = tuple(map(left.legs.index, shared)), tuple(map(right.legs.index, shared))
        sizes = dict(zip(left.legs + right.legs, left.view.shape + right.view.shape, strict=True))
        legs = tuple(leg for leg in sizes if leg not in shared)
        if left.is_constant and right.is_constant:
            return self.add_constant(np.tensordot(left.array, right.array, axes), legs)
        shape = tuple(sizes[leg] for leg in legs)
        return GraphTensor(
            self._get_node(Contraction(left.view, right.view, *axes), shape, left.flags | right.flags).full_view, legs
        )

    def add_table_product(self, table: TableShape, vector: GraphTensor, sizes: Mapping[int, int]) -> GraphTensor:
        """Return `table` times `vector`. `sizes` maps the legs that index the rows to their lengths."""
        leg_sizes = {leg: size for leg, size in sizes.items() if size > 1}
        node = self._get_node(TableProduct(vector.view, table), tuple(leg_sizes.values()), SAMPLE | TRAINED)
        return GraphTensor(node.full_view, tuple(leg_sizes))

    def _get_node(self, value: Leaf | Contraction | Sum | TableProduct, shape: tuple[int, ...], flags: int) -> Node:
        key = type(value), value
        if key not in self._nodes:
            self._nodes[key] = Node(value, shape, flags)
        return self._nodes[key]


def sort_topologically(roots: Iterable[Node], leaves: Container[Node] = ()) -> list[Node]:
    """Return the nodes that `roots` depend on, operands first, without the operands of `leaves`."""
    ordered: dict[Node, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            ordered[node] = None
        elif node not in ordered:
            stack.append((node, True))
            stack += [(operand, False) for operand in (() if node in leaves else node.operands[::-1])]
    return list(ordered)
