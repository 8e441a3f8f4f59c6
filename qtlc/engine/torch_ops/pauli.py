"""Runs a Pauli network as torch operations."""

from functools import reduce
from math import prod

import torch

from qtlc.analysis.bases import Basis
from qtlc.analysis.factors import InputAngle, Matrix
from qtlc.analysis.transfer_tensors import ConstantArray
from qtlc.engine.planning.graph import SAMPLE, Node, Summand, TableProduct, View
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.torch_ops.constants import ConstantFactory, MatrixBuilder
from qtlc.engine.torch_ops.rotations import multiply_by_table


class PauliFunction:
    """`plan` as a `TensorFunction`. Each node's value has a leading batch axis, of length 1 if all samples share it."""

    def __init__(self, plan: PauliPlan, constants: ConstantFactory) -> None:
        self._plan = plan
        matrices = [node.value for node in plan.nodes if isinstance(node.value, Matrix)]
        self._matrix_builder = MatrixBuilder(matrices, Basis.PAULI, constants)
        self._arrays = {
            node: constants.create_values(node.value.array)
            for node in plan.nodes
            if isinstance(node.value, ConstantArray)
        }
        index_lists = {indices for node in plan.nodes for view in node.views for indices in view.indices}
        self._index_tensors = {indices: constants.create_indices(indices) for indices in index_lists}
        self._readouts = [
            (
                node,
                constants.create_indices(entries),
                constants.create_indices(columns),
                constants.create_values(coefficients),
            )
            for node, (entries, columns, coefficients) in plan.readouts.items()
        ]

    def __call__(self, shared: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
        plan = self._plan
        matrices = self._matrix_builder.compute_matrices(shared)
        values: dict[Node, torch.Tensor] = {}
        for node in plan.nodes:
            source = node.value
            if node in plan.input_nodes:
                first_column = plan.input_nodes[node]
                value = samples[:, first_column : first_column + node.size]
            elif node.summands:
                value = reduce(torch.add, (self._compute_summand(node, summand, values) for summand in node.summands))
            elif isinstance(source, TableProduct):
                value = multiply_by_table(self._select_view(source.vector, values).flatten(1), source.table, shared)
            elif isinstance(source, InputAngle):
                angle = source.scale * samples[:, plan.num_direct_inputs + source.column]
                value = torch.stack([torch.ones_like(angle), angle.cos(), angle.sin()], 1)
            else:
                value = matrices[source] if isinstance(source, Matrix) else self._arrays[node]
            values[node] = value.reshape(len(samples) if node.flags & SAMPLE else 1, *node.shape)
        outputs = samples.new_zeros(len(samples), plan.num_outputs)
        for node, entries, columns, coefficients in self._readouts:
            outputs[:, columns] = values[node].reshape(-1, node.size)[:, entries] * coefficients
        return outputs

    def _select_view(self, view: View, values: dict[Node, torch.Tensor]) -> torch.Tensor:
        value = values[view.node]
        for axis, indices in enumerate(view.indices, 1):
            if len(indices) < value.shape[axis]:
                value = value.index_select(axis, self._index_tensors[indices])
        return value.reshape(len(value), *view.shape)

    def _compute_summand(self, node: Node, summand: Summand, values: dict[Node, torch.Tensor]) -> torch.Tensor:
        """Return the contraction of `summand`, with its axes in the order of those of `node`."""
        (left, right, left_axes, right_axes), axes = summand
        left_matrices = _reshape_to_matrices(self._select_view(left, values), left_axes)
        right_matrices = _reshape_to_matrices(self._select_view(right, values), right_axes)
        value = torch.einsum("bik,bjk->bij", left_matrices, right_matrices)
        value = value.reshape(len(value), *(node.shape[axis] for axis in axes))
        return value.permute(0, *(1 + axes.index(axis) for axis in range(len(axes))))


def _reshape_to_matrices(tensor: torch.Tensor, summed_axes: tuple[int, ...]) -> torch.Tensor:
    """Return `tensor` with shape (batch, free entries, summed entries). `summed_axes` do not count the batch axis."""
    summed = [axis + 1 for axis in summed_axes]
    free = [axis for axis in range(1, tensor.ndim) if axis not in summed]
    row_count = prod(tensor.shape[axis] for axis in free)
    column_count = prod(tensor.shape[axis] for axis in summed)
    return tensor.permute(0, *free, *summed).reshape(len(tensor), row_count, column_count)
