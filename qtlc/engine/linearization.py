"""The exact outputs of a circuit with one angle shifted, for all of its angles at the cost of a few gradients.

A Pauli network is linear in each gate's transfer matrix. If an angle enters only the matrix M, then shifting it changes
an output by the inner product of ∂output/∂M with the change in M, however large the shift is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from qtlc.analysis.factors import InputAngle, Matrix
from qtlc.analysis.variables import AngleSlot, VariableTable
from qtlc.engine.cpu.transfer_matrices import TransferMatrices
from qtlc.engine.cpu.vjp import split_range
from qtlc.engine.planning.graph import SAMPLE, Contraction, Node, RowEntries, Sum, View
from qtlc.engine.planning.pauli_plan import PauliPlan
from qtlc.engine.runner import PlanRunner

_MAX_JACOBIAN_SIZE = 1 << 22  # entries that are computed at a time
_FORWARD_PASSES_PER_GRADIENT = 6  # a gradient with per-sample matrices, relative to an ordinary forward pass


class AngleShift(NamedTuple):
    """Adds `offset` to one weight, or to one input of every sample."""

    slot: AngleSlot
    offset: float


AngleLeaf = Matrix | InputAngle
"""The value of a node that reads angles directly: a gate matrix, or the vector (1, cos, sin) of an input."""


class _LeafShifts(NamedTuple):
    """The shifts that change one leaf: their `indices` among all shifts, and the round that applies each."""

    indices: np.ndarray
    rounds: np.ndarray


class _Schedule(NamedTuple):
    """Shifts grouped into rounds, each of which shifts at most one angle of every leaf.

    Attributes:
        offsets: What each round adds to the angles, of shape (rounds, angles). Round 0 shifts nothing.
        shifts_by_leaf: The shifts of each leaf that any shift changes.
    """

    offsets: np.ndarray
    shifts_by_leaf: dict[AngleLeaf, _LeafShifts]


class LinearizedPlans:
    """Evaluates shifted copies of the Pauli plans of one circuit in several measurement bases.

    Each plan becomes a network that reads the entries of all leaves from its input row: first those of the matrices,
    and then those of the input angles.

    Args:
        plans: Plans for which `can_linearize` is true. Their outputs must be probability distributions.
        dtype: float32 or float64.
    """

    def __init__(self, plans: Sequence[PauliPlan], dtype: np.dtype) -> None:
        self._dtype = dtype
        sizes = {
            node.value: node.size
            for plan in plans
            for node in plan.nodes
            if isinstance(node.value, AngleLeaf) and _list_slots(node.value)
        }
        matrices = [leaf for leaf in sizes if isinstance(leaf, Matrix)]
        self._angles = [leaf for leaf in sizes if isinstance(leaf, InputAngle)]
        self._matrices = TransferMatrices(matrices, dtype) if matrices else None
        self._columns: dict[AngleLeaf, slice] = {}
        self._column_count = 0
        leaves: list[AngleLeaf] = [*matrices, *self._angles]
        for leaf in leaves:
            self._columns[leaf] = slice(self._column_count, self._column_count + sizes[leaf])
            self._column_count += sizes[leaf]
        networks = [_read_leaves_from_rows(plan, self._columns, self._column_count) for plan in plans]
        self._runners = [PlanRunner(plan, VariableTable(0, 0), dtype, takes_amplitudes=False) for plan in networks]
        self._schedules: dict[tuple[AngleShift, ...], _Schedule] = {}

    def compute_shifted_outputs(
        self, weights: np.ndarray, inputs: np.ndarray, shifts: Sequence[AngleShift]
    ) -> list[np.ndarray]:
        """Compute the outputs under each of `shifts` alone.

        Args:
            weights: Shape (weights,). Each weight and each input must be the angle of one gate.
            inputs: Shape (samples, inputs).
            shifts: Shifts that are either all of weights or all of inputs.

        Returns:
            For each plan, an array of shape (shifts, samples, outputs). Its last axis has the largest stride, because
            NumPy's loops are slow along a short axis.
        """
        shifts_inputs = shifts[0].slot.per_sample
        key = tuple(shifts)
        schedule = self._schedules.get(key)
        if schedule is None:
            angle_count = inputs.shape[1] if shifts_inputs else len(weights)
            schedule = self._schedules[key] = _schedule_shifts(shifts, self._columns, angle_count)
        matrices = self._compute_matrices(weights[None] if shifts_inputs else weights + schedule.offsets)
        matrices[1:] -= matrices[0]
        output_counts = [runner.plan.num_outputs for runner in self._runners]
        results = [np.empty((count, len(shifts), len(inputs)), self._dtype) for count in output_counts]
        chunk_size = max(1, _MAX_JACOBIAN_SIZE // (sum(output_counts) * self._column_count))
        for chunk in split_range(len(inputs), chunk_size):
            angles = self._compute_angles(inputs[chunk] + (schedule.offsets[:, None] if shifts_inputs else [[[0]]]))
            angles[1:] -= angles[0]
            rows = np.hstack([matrices[:1].repeat(angles.shape[1], axis=0), angles[0]])
            outputs, jacobians = zip(*(_compute_jacobian(runner, rows) for runner in self._runners), strict=True)
            changes = angles if shifts_inputs else matrices
            output_changes = self._multiply_changes(schedule, len(shifts), changes, np.concatenate(jacobians))
            first_row = 0
            for result, plan_outputs in zip(results, outputs, strict=True):
                plan_changes = output_changes[first_row : first_row + len(result) - 1]
                first_row += len(plan_changes)
                result[:-1, :, chunk] = plan_outputs.T[:-1, None] + plan_changes
                result[-1, :, chunk] = plan_outputs[:, -1] - plan_changes.sum(axis=0)  # the total stays 1
        return [np.moveaxis(result, 0, -1) for result in results]

    def _compute_matrices(self, weight_vectors: np.ndarray) -> np.ndarray:
        """Return the entries of all matrices for each of `weight_vectors`, with shape (vectors, entries)."""
        if self._matrices is None:
            return np.empty((len(weight_vectors), 0), self._dtype)
        return self._matrices.compute_entries(weight_vectors)

    def _compute_angles(self, inputs: np.ndarray) -> np.ndarray:
        """Return 1, cos and sin of each input angle, with shape (..., entries), for `inputs` of shape (..., inputs)."""
        angles = inputs[..., [leaf.column for leaf in self._angles]] * [leaf.scale for leaf in self._angles]
        entries = np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=-1, dtype=self._dtype)
        return entries.reshape(*inputs.shape[:-1], -1)

    def _multiply_changes(
        self, schedule: _Schedule, shift_count: int, changes: np.ndarray, jacobian: np.ndarray
    ) -> np.ndarray:
        """Return the change in the outputs, with shape (outputs, shifts, samples).

        Args:
            schedule: The rounds of the shifts.
            shift_count: The number of shifts.
            changes: The change in the entries of the matrices, with shape (rounds, entries), or in those of the input
                angles, with shape (rounds, samples, entries).
            jacobian: The derivatives of the outputs, with shape (outputs, samples, columns).
        """
        output_changes = np.zeros((shift_count, *jacobian.shape[:2]), self._dtype)
        first_angle_column = self._column_count - changes.shape[-1]
        for leaf, (indices, rounds) in schedule.shifts_by_leaf.items():
            columns = self._columns[leaf]
            if isinstance(leaf, Matrix):
                products = changes[rounds, columns] @ jacobian.reshape(-1, self._column_count)[:, columns].T
            else:
                entries = slice(columns.start - first_angle_column, columns.stop - first_angle_column)
                products = np.einsum("sbe,obe->sob", changes[rounds, :, entries], jacobian[..., columns])
            output_changes[indices] += products.reshape(len(indices), *jacobian.shape[:2])
        return output_changes.swapaxes(0, 1)


def can_linearize(runner: PlanRunner, shifts_inputs: bool = True) -> bool:
    """Return whether `LinearizedPlans` supports the plan of `runner`, and is faster than running each shift.

    Without `shifts_inputs`, only weights may be shifted, and an input may enter several gates, as after folding.
    """
    plan = runner.plan
    if not isinstance(plan, PauliPlan) or plan.num_direct_inputs or runner.shared_angles or runner.sample_angles:
        return False
    leaf_counts = Counter(slot for node in plan.nodes for slot in _list_slots(node.value))
    if any(leaf_count > 1 for slot, leaf_count in leaf_counts.items() if shifts_inputs or not slot.per_sample):
        return False  # the outputs may be nonlinear in such an angle's leaves
    return _FORWARD_PASSES_PER_GRADIENT * plan.num_outputs < 2 * len(leaf_counts)


def _list_slots(value: object) -> list[AngleSlot]:
    """Return the angles that a node with `value` reads directly."""
    if isinstance(value, Matrix):
        return [AngleSlot(False, column) for column in value.variables]
    return [AngleSlot(True, value.column)] if isinstance(value, InputAngle) else []


def _schedule_shifts(shifts: Sequence[AngleShift], leaves: Iterable[AngleLeaf], angle_count: int) -> _Schedule:
    """Assign each of `shifts` to the first round in which no other shift changes any of its `leaves`."""
    leaves_by_slot: defaultdict[AngleSlot, list[AngleLeaf]] = defaultdict(list)
    for leaf in leaves:
        for slot in _list_slots(leaf):
            leaves_by_slot[slot].append(leaf)
    indices_by_round: defaultdict[AngleLeaf, dict[int, int]] = defaultdict(dict)
    offsets = [np.zeros(angle_count)]
    for index, (slot, offset) in enumerate(shifts):
        if slot not in leaves_by_slot:  # the angle is outside every light cone
            continue
        used_rounds = {round_index for leaf in leaves_by_slot[slot] for round_index in indices_by_round[leaf]}
        round_index = next(candidate for candidate in count(1) if candidate not in used_rounds)
        if round_index == len(offsets):
            offsets.append(np.zeros(angle_count))
        offsets[round_index][slot.column] = offset
        for leaf in leaves_by_slot[slot]:
            indices_by_round[leaf][round_index] = index
    shifts_by_leaf = {
        leaf: _LeafShifts(np.array(list(indices.values())), np.array(list(indices)))
        for leaf, indices in indices_by_round.items()
    }
    return _Schedule(np.array(offsets), shifts_by_leaf)


def _compute_jacobian(runner: PlanRunner, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs of `runner` for `rows`, and the derivatives of all but the last output.

    The derivatives have shape (outputs − 1, samples, columns).
    """
    output_count = runner.plan.num_outputs
    pass_count = output_count - 1
    outputs, vjp_function = runner.run(rows[0, :0], np.tile(rows, (pass_count, 1)), SAMPLE)
    _, grad_rows = vjp_function(np.eye(pass_count, output_count, dtype=rows.dtype).repeat(len(rows), axis=0))
    return outputs[: len(rows)], grad_rows.reshape(pass_count, len(rows), -1)


def _read_leaves_from_rows(plan: PauliPlan, columns: dict[AngleLeaf, slice], column_count: int) -> PauliPlan:
    """Return a copy of `plan` that reads each leaf from its `columns` of rows of `column_count` entries."""
    copies: dict[Node, Node] = {}
    cached_nodes = {}

    def copy_contraction(contraction: Contraction) -> Contraction:
        left, right = (View(copies[view.node], view.indices) for view in (contraction.left, contraction.right))
        return contraction._replace(left=left, right=right)

    for node in plan.nodes:
        if isinstance(node.value, AngleLeaf) and node.value in columns:
            copies[node] = Node(RowEntries(node.value), node.shape, SAMPLE)
            cached_nodes[copies[node]] = columns[node.value].start
        elif node.summands:
            summands = [
                summand._replace(contraction=copy_contraction(summand.contraction)) for summand in node.summands
            ]
            is_per_sample = any(copies[operand].flags & SAMPLE for operand in node.operands)
            copies[node] = Node(Sum(tuple(summands)), node.shape, SAMPLE if is_per_sample else 0)
        else:
            copies[node] = node
    readouts = {copies[node]: readout for node, readout in plan.readouts.items()}
    return PauliPlan(readouts, plan.num_outputs, column_count, cached_nodes)
