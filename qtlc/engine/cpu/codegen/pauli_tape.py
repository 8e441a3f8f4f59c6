"""Generates the tapes of a Pauli network: one contraction for each node, and its reverse-mode derivative.

Each entry of a tensor is one vector. A node that does not depend on the sample is computed once, in the prologue, and
its gradient is summed over the tiles and propagated once, in the epilogue.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import InputAngle, Matrix
from qtlc.analysis.transfer_tensors import ConstantArray
from qtlc.engine.cpu import instructions as op
from qtlc.engine.cpu.codegen.assembler import Assembler, AxisOffsets, Buffer, Code, Operand, enumerate_offsets
from qtlc.engine.cpu.codegen.table_product import TableMultiplier
from qtlc.engine.cpu.kernels.matrices import MatrixAllocation
from qtlc.engine.planning.graph import SAMPLE, TRAINED, Node, Summand, TableProduct, View
from qtlc.engine.planning.pauli_plan import PauliPlan

_MIN_PADDED_STRIDE = 64


class _TensorLayout(NamedTuple):
    strides: tuple[int, ...]
    size: int


def _compute_layout(node: Node) -> _TensorLayout:
    """Return a row-major layout. Long strides of a computed node are padded, to avoid cache set conflicts."""
    strides = []
    size = 1
    for length in reversed(node.shape):
        if size >= _MIN_PADDED_STRIDE and size % 4 == 0 and node.operands:
            size += 2
        strides.append(size)
        size *= length
    return _TensorLayout(tuple(reversed(strides)), size)


class PauliTapeGenerator:
    """Emits `plan` into `assembler`. A node gets a gradient if its flags intersect `gradient_flags`."""

    def __init__(self, assembler: Assembler, plan: PauliPlan, gradient_flags: int) -> None:
        self._assembler = assembler
        self._plan = plan
        self._layouts = {node: _compute_layout(node) for node in plan.nodes}
        self._differentiated = {node for node in plan.nodes if node.flags & gradient_flags}
        self._views: dict[Node, set[View]] = defaultdict(set)
        for node in plan.nodes:
            for view in node.views:
                self._views[view.node].add(view)
        self._values: dict[Node, Buffer] = {}
        self._tables = {
            node: TableMultiplier(assembler, node.value.table, bool(gradient_flags & TRAINED))
            for node in plan.nodes
            if isinstance(node.value, TableProduct)
        }
        self._gradients = {
            node: assembler.allocate_shared_gradient(self._layouts[node].size)
            for node in plan.nodes
            if node in self._differentiated and not node.flags & SAMPLE
        }

    def emit_tapes(self) -> None:
        """Emit the forward pass in topological order, and the backward pass in the reverse order."""
        self._emit_forward()
        for node in reversed(self._plan.nodes):
            if node in self._differentiated:
                self._emit_node_backward(node)

    def _get_operands(self, node: Node) -> tuple[Node, ...]:
        return () if node in self._plan.cached_nodes else node.operands

    def _find_saved_nodes(self) -> set[Node]:
        """Return the nodes whose values the backward pass reads."""
        saved = {node for node in self._differentiated if isinstance(node.value, InputAngle)}
        saved.update(node.operands[0] for node in self._tables if node in self._differentiated)
        for node in self._plan.nodes:
            if not self._get_operands(node):
                continue
            for contraction, _ in node.summands:
                if contraction.right.node in self._differentiated:
                    saved.add(contraction.left.node)
                if contraction.left.node in self._differentiated:
                    saved.add(contraction.right.node)
        return saved

    def _emit_forward(self) -> None:
        assembler = self._assembler
        remaining_uses = Counter(operand for node in self._plan.nodes for operand in self._get_operands(node))
        saved = self._find_saved_nodes()
        for node in self._plan.nodes:
            size = self._layouts[node].size
            if node.flags & SAMPLE:
                buffer = assembler.allocate_saved(size) if node in saved else assembler.allocate_scratch(size)
            elif isinstance(node.value, ConstantArray):
                buffer = assembler.allocate_constant(node.value.array.reshape(-1, 1))
            else:
                buffer = assembler.allocate_shared(size)
            self._values[node] = buffer
            self._emit_node_forward(node)
            if node in self._plan.readouts:
                self._emit_output_transfer(assembler.forward.loop, op.WRITE_COLUMNS, node, buffer)
            remaining_uses.subtract(self._get_operands(node))
            for candidate in dict.fromkeys((*self._get_operands(node), node)):
                if not remaining_uses[candidate] and candidate.flags & SAMPLE:
                    assembler.release_buffer(self._values[candidate])

    def _emit_node_forward(self, node: Node) -> None:
        assembler = self._assembler
        buffer = self._values[node]
        code = assembler.forward.loop if node.flags & SAMPLE else assembler.forward.prologue
        if node in self._plan.input_nodes:
            assembler.emit_zero(assembler.forward.loop, buffer)
            self._emit_input_transfer(assembler.forward.loop, op.READ_COLUMNS, node, buffer)
        elif isinstance(node.value, InputAngle):
            assembler.emit_sincos(buffer, self._plan.num_direct_inputs + node.value.column, node.value.scale)
        elif isinstance(node.value, Matrix):
            gradient_address = self._gradients[node].address if node in self._differentiated else None
            used_entries = self._find_used_entries(node)
            assembler.matrices[node.value] = MatrixAllocation(buffer.address, gradient_address, used_entries)
        elif node.summands:
            for index, summand in enumerate(node.summands):
                assembler.emit_contraction(code, *self._get_product_operands(node, summand), accumulates=index > 0)
        elif isinstance(node.value, TableProduct):
            self._tables[node].emit_product(self._as_operand(node.full_view), self._as_operand(node.value.vector))

    def _emit_node_backward(self, node: Node) -> None:
        assembler = self._assembler
        code = assembler.backward.loop if node.flags & SAMPLE else assembler.backward.epilogue
        if node in self._plan.readouts:
            target, _ = self._get_gradient_target(node, writes_all_entries=False)
            self._emit_output_transfer(assembler.backward.loop, op.READ_COLUMNS, node, target)
        gradient = self._gradients[node]
        if node in self._plan.input_nodes:
            self._emit_input_transfer(code, op.WRITE_COLUMNS, node, gradient)
        elif isinstance(node.value, InputAngle):
            self._emit_angle_gradient(node, node.value)
        elif node.summands:
            for summand in node.summands:
                self._emit_summand_gradients(code, node, summand)
        elif isinstance(node.value, TableProduct):
            view = node.value.vector
            vector = self._as_operand(view)
            grad_out = self._as_operand(node.full_view)._replace(buffer=gradient)
            self._tables[node].emit_table_gradient(grad_out, vector)
            if view.node in self._differentiated:
                target, accumulates = self._get_gradient_target(view.node, view == view.node.full_view)
                self._tables[node].emit_vector_gradient(grad_out, vector._replace(buffer=target), accumulates)
        if node.flags & SAMPLE:
            assembler.release_buffer(gradient)

    def _emit_summand_gradients(self, code: Code, node: Node, summand: Summand) -> None:
        """For out = left @ right, emit grad_left += grad_out @ right.T and grad_right += left.T @ grad_out."""
        out, left, right = self._get_product_operands(node, summand)
        grad_out = out._replace(buffer=self._gradients[node])
        for view, operand, factors in (
            (summand.contraction.left, left, (grad_out, right.transposed)),
            (summand.contraction.right, right, (left.transposed, grad_out)),
        ):
            if view.node in self._differentiated:
                target, accumulates = self._get_gradient_target(view.node, view == view.node.full_view)
                self._assembler.emit_contraction(code, operand._replace(buffer=target), *factors, accumulates)

    def _get_gradient_target(self, node: Node, writes_all_entries: bool) -> tuple[Buffer, bool]:
        """Return the buffer of the node's gradient, and whether the caller must add to it rather than overwrite it.

        A new buffer is set to zero unless the caller `writes_all_entries`.
        """
        if node in self._gradients:
            return self._gradients[node], True
        assembler = self._assembler
        self._gradients[node] = buffer = assembler.allocate_scratch(self._layouts[node].size)
        if writes_all_entries:
            return buffer, False
        return assembler.emit_zero(assembler.backward.loop, buffer), True

    def _get_product_operands(self, node: Node, summand: Summand) -> tuple[Operand, Operand, Operand]:
        """Return the matrices out, left and right for which `summand` of `node` is out = left @ right."""
        contraction = summand.contraction
        left = self._as_operand(contraction.left, contraction.left_axes)
        right = self._as_operand(contraction.right, contraction.right_axes).transposed
        _, node_axes = self._locate_view(node.full_view)
        axes = tuple(node_axes[axis] for axis in summand.axes)
        return Operand(self._values[node], 0, axes[: len(left.rows)], axes[len(left.rows) :]), left, right

    def _as_operand(self, view: View, column_axes: tuple[int, ...] = ()) -> Operand:
        """Return `view` as a matrix with `column_axes` as its columns and its other axes as its rows."""
        start, axes = self._locate_view(view)
        rows = tuple(axis for index, axis in enumerate(axes) if index not in column_axes)
        return Operand(self._values[view.node], start, rows, tuple(axes[index] for index in column_axes))

    def _locate_view(self, view: View) -> tuple[int, list[AxisOffsets]]:
        """Return the offset that the view's axes of length 1 contribute, and the offsets along its other axes."""
        strides = self._layouts[view.node].strides
        axes = [
            tuple(stride * index for index in indices) for stride, indices in zip(strides, view.indices, strict=True)
        ]
        return sum(axis[0] for axis in axes if len(axis) == 1), [axis for axis in axes if len(axis) > 1]

    def _find_used_entries(self, node: Node) -> np.ndarray:
        """Return the row-major indices of the entries of `node` that a view or a readout can read."""
        is_used = np.full(node.shape, node in self._plan.readouts)
        for view in self._views[node]:
            is_used[np.ix_(*view.indices)] = True
        return np.flatnonzero(is_used)

    def _get_scalar_indices(self, node: Node) -> np.ndarray:
        """Return the scalar index in the node's buffer of lane 0 of each entry, in row-major order."""
        _, axes = self._locate_view(node.full_view)
        return enumerate_offsets(axes) * self._assembler.lane_count

    def _emit_angle_gradient(self, node: Node, angle: InputAngle) -> None:
        """For the node (1, cos θ, sin θ), emit grad_θ = cos θ grad_sin - sin θ grad_cos."""
        assembler = self._assembler
        code = assembler.backward.loop
        value = self._values[node].address
        gradient = self._gradients[node].address
        terms = assembler.emit_zero(code, assembler.allocate_scratch(2))
        code.append((op.MULTIPLY_ADD, terms.address, value + 1, gradient + 2, 1))
        code.append((op.MULTIPLY_ADD, terms.address + 1, value + 2, gradient + 1, 1))
        column = self._plan.num_direct_inputs + angle.column
        scalar_indices = np.array([0, assembler.lane_count])
        factors = np.array([angle.scale, -angle.scale])
        assembler.emit_column_transfer(code, op.WRITE_COLUMNS, terms, column, scalar_indices, factors)
        assembler.release_buffer(terms)

    def _emit_input_transfer(self, code: Code, opcode: int, node: Node, buffer: Buffer) -> None:
        columns = self._plan.input_nodes[node] + np.arange(node.size)
        self._assembler.emit_column_transfer(code, opcode, buffer, columns, self._get_scalar_indices(node))

    def _emit_output_transfer(self, code: Code, opcode: int, node: Node, buffer: Buffer) -> None:
        entries, columns, coefficients = self._plan.readouts[node]
        scalar_indices = self._get_scalar_indices(node)[entries]
        self._assembler.emit_column_transfer(code, opcode, buffer, columns, scalar_indices, coefficients)
