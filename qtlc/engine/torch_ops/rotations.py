"""Runs a rotation plan as torch operations.

The backward pass undoes each rotation, so memory does not grow with depth.
"""

from collections.abc import Sequence

import torch

from qtlc.analysis.bases import SignedFlip
from qtlc.analysis.variables import AngleSlot
from qtlc.engine.planning.graph import TableShape
from qtlc.engine.planning.rotation_order import BinarySpan
from qtlc.engine.planning.rotation_plan import CopyPlan, Outcomes
from qtlc.engine.planning.state_output import StateReadout
from qtlc.engine.torch_ops.constants import ConstantFactory, FlipTable
from qtlc.engine.torch_ops.vjp import AutogradContext, TensorFunction


class RotationFunction:
    """One copy of a circuit as a `TensorFunction`.

    Args:
        copy: The rotations and the readouts of the copy.
        direct_input_count: The number of leading columns of a row that hold the initial state, or 0 to start in |0…0⟩.
        constants: The factory of the constants.
        uses_plain_autograd: Whether autograd differentiates each rotation, instead of the adjoint method.

    Attributes:
        steps: The rotations.
        flips: The table that applies their generators.
    """

    def __init__(
        self, copy: CopyPlan, direct_input_count: int, constants: ConstantFactory, uses_plain_autograd: bool
    ) -> None:
        self.steps = copy.steps
        self.flips = FlipTable(copy.bits, constants)
        self._direct_input_count = direct_input_count
        self._uses_plain_autograd = uses_plain_autograd
        self._reader = StateReader(copy, constants)
        slots = [step.rotation.variable for step in copy.steps]
        self._shared_count = max((slot.column + 1 for slot in slots if slot and not slot.per_sample), default=0)
        self._columns = constants.create_indices([self._locate_variable(slot) for slot in slots])
        self._scales = constants.create_values([step.rotation.scale / 2 for step in copy.steps])

    def __call__(self, shared: torch.Tensor, samples: torch.Tensor) -> torch.Tensor:
        ones = samples.new_ones(len(samples), 1)
        shared_columns = shared[: self._shared_count].expand(len(samples), -1)
        variables = torch.cat([ones, shared_columns, samples[:, self._direct_input_count :]], 1)
        half_angles = variables[:, self._columns] * self._scales
        initial_state = samples[:, : self._direct_input_count] if self._direct_input_count else ones
        if self._uses_plain_autograd:
            state = self.apply_rotations(initial_state, half_angles)
        else:
            state = _AdjointRotations.apply(initial_state, half_angles, self)
        return self._reader(shared, state)

    def apply_rotations(self, initial_state: torch.Tensor, half_angles: torch.Tensor) -> torch.Tensor:
        """Return `initial_state`, shape (samples, size), rotated by `half_angles`, shape (samples, steps)."""
        state = initial_state.clone()
        cosines = half_angles.cos()
        sines = half_angles.sin()
        for index, step in enumerate(self.steps):
            state = resize_state(state, max(state.shape[1], 1 << step.bits))
            state = cosines[:, index, None] * state + sines[:, index, None] * self.flips.apply_flip(state, step.flip)
        return state

    def _locate_variable(self, slot: AngleSlot | None) -> int:
        """Return the column of `slot` in the concatenation of 1, the shared variables and the sample's variables."""
        if slot is None:
            return 0
        return 1 + self._shared_count + slot.column if slot.per_sample else 1 + slot.column


class _AdjointRotations(torch.autograd.Function):
    """`RotationFunction.apply_rotations` with a backward pass that saves no intermediate state."""

    @staticmethod
    def forward(
        ctx: AutogradContext, initial_state: torch.Tensor, half_angles: torch.Tensor, function: RotationFunction
    ) -> torch.Tensor:
        state = function.apply_rotations(initial_state, half_angles)
        ctx.save_for_backward(state, initial_state, half_angles)
        ctx.function = function
        return state

    @staticmethod
    def backward(ctx: AutogradContext, adjoint: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        state, initial_state, half_angles = ctx.saved_tensors
        if torch.is_grad_enabled():  # the gradient will be differentiated again, so autograd must record it
            return *torch.func.vjp(ctx.function.apply_rotations, initial_state, half_angles)[1](adjoint), None
        cosines = half_angles.cos()
        sines = half_angles.sin()
        grad_half_angles = torch.zeros_like(half_angles)
        apply_flip = ctx.function.flips.apply_flip
        for index, step in reversed(list(enumerate(ctx.function.steps))):
            state = state[:, : 1 << step.bits]
            adjoint = adjoint[:, : 1 << step.bits]
            flipped = apply_flip(state, step.flip)
            cosine = cosines[:, index, None]
            sine = sines[:, index, None]
            grad_half_angles[:, index] = (adjoint * flipped).sum(1)
            state = cosine * state - sine * flipped
            adjoint = cosine * adjoint - sine * apply_flip(adjoint, step.flip)
        return adjoint[:, : initial_state.shape[1]], grad_half_angles, None


class StateReader:
    """Computes the outputs of `copy` from its state after the rotations: its table product, then its readouts."""

    def __init__(self, copy: CopyPlan, constants: ConstantFactory) -> None:
        self._copy = copy
        has_words = any(isinstance(readout, SignedFlip) for readout in copy.readouts)
        self._flips = FlipTable(copy.bits if has_words else 0, constants)
        self._distributions = {
            readout: _group_by_outcome(readout, copy.bits, constants)
            for readout in copy.readouts
            if isinstance(readout, Outcomes)
        }
        self._permutations = {
            readout: _create_permutation(readout, copy.bits, constants)
            for readout in copy.readouts
            if isinstance(readout, StateReadout)
        }

    def __call__(self, shared: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        """Return the outputs, shape (samples, outputs), or the final state if there are no readouts."""
        copy = self._copy
        if copy.table:
            state = multiply_by_table(resize_state(state, copy.table.columns), copy.table, shared)
        state = resize_state(state, 1 << copy.bits)
        outputs = []
        for readout in copy.readouts:
            if isinstance(readout, Outcomes):
                order, outcomes = self._distributions[readout]
                sums = state.index_select(1, order).square().unflatten(1, (len(outcomes), -1)).sum(2)
                outputs.append(state.new_zeros(len(state), readout.size).index_copy(1, outcomes, sums))
            elif isinstance(readout, StateReadout):
                columns, indices, signs = self._permutations[readout]
                values = state.index_select(1, indices) * signs
                outputs.append(state.new_zeros(len(state), 1 << len(readout.generators)).index_copy(1, columns, values))
            else:
                flipped = self._flips.apply_flip(state, readout) if readout else 0
                outputs.append((state * flipped).sum(1, keepdim=True))
        return torch.cat(outputs, 1) if outputs else state


def concatenate_outputs(functions: Sequence[TensorFunction]) -> TensorFunction:
    """Return a function whose output columns are those of all `functions`, in order."""
    if len(functions) == 1:
        return functions[0]
    return lambda shared, samples: torch.cat([function(shared, samples) for function in functions], 1)


def multiply_by_table(rows: torch.Tensor, table: TableShape, shared: torch.Tensor) -> torch.Tensor:
    """Return `table`, whose entries are in `shared`, times each of `rows`; the shape is (samples, table.rows)."""
    return rows @ shared[table.offset : table.end].reshape(table.rows, -1)[:, : table.columns].T


def resize_state(state: torch.Tensor, size: int) -> torch.Tensor:
    """Return `state` with each row truncated or zero-padded to `size` values."""
    return state if state.shape[1] == size else torch.nn.functional.pad(state, (0, size - state.shape[1]))


def _create_permutation(readout: StateReadout, bit_count: int, constants: ConstantFactory) -> tuple[torch.Tensor, ...]:
    """Return the arrays of `readout.locate_outputs` on the device."""
    columns, indices, signs = readout.locate_outputs(bit_count)
    return constants.create_indices(columns), constants.create_indices(indices), constants.create_values(signs)


def _group_by_outcome(
    readout: Outcomes, bit_count: int, constants: ConstantFactory
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a permutation that makes the state indices of each possible outcome contiguous, and those outcomes.

    The outcome is an affine function of the index over GF(2), so the groups are the cosets of its kernel. Summing them
    needs no scatter, whose order of additions is nondeterministic on a GPU.
    """
    words = readout.words[::-1]
    image = BinarySpan()
    pivots: list[int] = []
    kernel: list[int] = []
    for bit in range(bit_count):
        column = sum((word.z >> bit & 1) << index for index, word in enumerate(words))
        if column in image:
            coordinates = image.get_coordinates(column)
            kernel.append(1 << bit | sum(pivot for index, pivot in enumerate(pivots) if coordinates >> index & 1))
        else:
            image.add(column)
            pivots.append(1 << bit)
    offset = sum(1 << index for index, word in enumerate(words) if word.sign < 0)
    return constants.enumerate_span(kernel + pivots), constants.enumerate_span(image.basis) ^ offset
