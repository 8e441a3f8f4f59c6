"""Runs one copy of a rotation plan as a sequence of kernel launches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
from numpy.typing import ArrayLike

from qtlc.analysis.bases import SignedFlip
from qtlc.analysis.variables import AngleSlot
from qtlc.engine.gpu import readout_kernels, rotation_kernels
from qtlc.engine.gpu.layouts import build_tables
from qtlc.engine.gpu.schedule import LANE_BITS, TileShape, schedule_passes
from qtlc.engine.planning.rotation_plan import RotationStep
from qtlc.engine.torch_ops.constants import ConstantFactory
from qtlc.engine.torch_ops.rotations import resize_state

MIN_STATE_BITS = 10  # a smaller state is padded with zeros, to fill one warp
BLOCK_SIZE = 256
_LARGE_STATE_SHAPE = TileShape(tile_bits=13, register_bits=5, row_bits=4)
_SMALL_STATE_SHAPE = TileShape(tile_bits=14, register_bits=5, row_bits=4)  # for a state that fits in one such tile
_FLOAT64_SHAPE = TileShape(tile_bits=12, register_bits=4, row_bits=3)


def select_tile_shape(state_bits: int, dtype: torch.dtype) -> TileShape:
    """Return the tile shape for a state of 2^`state_bits` values of `dtype`."""
    if dtype is torch.float64:
        shape = _FLOAT64_SHAPE
    else:
        shape = _SMALL_STATE_SHAPE if state_bits <= _SMALL_STATE_SHAPE.tile_bits else _LARGE_STATE_SHAPE
    return shape._replace(tile_bits=min(shape.tile_bits, state_bits))


def get_launch_options(shape: TileShape, dtype: torch.dtype) -> dict[str, int]:
    """Return the compile-time constants and the launch options of the rotation kernels for `shape` and `dtype`.

    The register limit is twice what a thread needs for its state and adjoint, which keeps several thread blocks
    resident.
    """
    constants = {name.upper(): value for name, value in shape._asdict().items()}
    warp_count = 1 << (shape.tile_bits - shape.register_bits - LANE_BITS)
    register_limit = min(255, dtype.itemsize << shape.register_bits)
    return constants | {"num_warps": warp_count, "num_stages": 1, "maxnreg": register_limit, "enable_fp_fusion": True}


def _encode_variable(slot: AngleSlot | None, direct_input_count: int) -> int:
    """Return 0 for a constant, 1 + k for shared variable k, and -1 - k for column k of a row."""
    if slot is None:
        return 0
    return -1 - (direct_input_count + slot.column) if slot.per_sample else 1 + slot.column


class _DevicePass(NamedTuple):
    """The tables of one pass on the device, and the arguments of its launches."""

    tables: tuple[torch.Tensor, ...]  # read by both the forward and the backward pass
    forward_sources: torch.Tensor
    backward_sources: torch.Tensor
    live_bits: int
    block_count: int
    steps: slice  # in the order of the schedule


class RotationProgram:
    """The scheduled rotations of one copy of a circuit, with their tables on the device.

    The methods take contiguous tensors on the current device, and never synchronize with the host.

    Args:
        steps: The rotations.
        words: The Pauli words to measure. None stands for a word whose expectation is always zero.
        state_bits: The base-2 logarithm of the number of real values in a state, before padding.
        direct_input_count: The number of leading columns of a row that hold the initial state, or 0 to start in |0…0⟩.
        constants: The factory of the tables.

    Attributes:
        state_bits: The base-2 logarithm of the size of a padded state.
        word_count: The number of words.
        step_count: The number of rotations.
    """

    def __init__(
        self,
        steps: Sequence[RotationStep],
        words: Sequence[SignedFlip | None],
        state_bits: int,
        direct_input_count: int,
        constants: ConstantFactory,
    ) -> None:
        self.state_bits = max(state_bits, MIN_STATE_BITS)
        self.word_count = len(words)
        self.step_count = len(steps)
        self._direct_input_count = direct_input_count
        self._constants = constants
        self._shape = shape = select_tile_shape(self.state_bits, constants.dtype)
        self._options = get_launch_options(shape, constants.dtype)
        self._input_bits = max(direct_input_count - 1, 0).bit_length()
        passes = schedule_passes([step.flip for step in steps], self._input_bits, self.state_bits, shape)
        self._passes: list[_DevicePass] = []
        order: list[int] = []
        for tile_pass in passes:
            first_step = len(order)
            order += [rotation.step_index for block in tile_pass.blocks for rotation in block.rotations]
            *tables, forward, backward = (self._copy_table(table) for table in build_tables(tile_pass, shape))
            counts = tile_pass.live_bits, len(tile_pass.blocks)
            self._passes.append(_DevicePass(tuple(tables), forward, backward, *counts, slice(first_step, len(order))))
        rotations = [steps[index].rotation for index in order]
        self._variable_codes = [_encode_variable(slot, direct_input_count) for _, _, slot in rotations]
        self._variables = self._copy_table([0, *self._variable_codes, 0])
        self._scales = constants.create_values([0, *(flip.sign * scale / 2 for flip, scale, _ in rotations), 0])
        self._words = self._copy_table([word or (0, 0, 0) for word in words])
        self._sparse_rows: dict[tuple[int, int], tuple[torch.Tensor, torch.Tensor]] = {}

    def run_forward(self, shared: torch.Tensor, samples: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Apply the rotations for `shared`, shape (variables,), and `samples`, shape (samples, columns).

        Returns:
            The final states, shape (samples, 2^state_bits), and the cosine and sine of each half angle, shape
            (samples, steps + 2, 2).
        """
        batch_size = len(samples)
        record_count = self.step_count + 2
        coefficients = samples.new_empty(batch_size, record_count, 2)
        readout_kernels.compute_coefficients[(triton.cdiv(batch_size * record_count, BLOCK_SIZE),)](
            coefficients, shared, samples, self._variables, self._scales, samples.shape[1], record_count, batch_size,
            BLOCK_SIZE, enable_fp_fusion=True,
        )  # fmt: skip
        if self._direct_input_count:
            state = resize_state(samples[:, : self._direct_input_count], 1 << self.state_bits)
            state = state.clone() if self._direct_input_count == 1 << self.state_bits else state
            live_bits = self._input_bits
        else:
            state = samples.new_empty(batch_size, 1 << self.state_bits)
            live_bits = -1
        for device_pass in self._passes:
            tile_count_bits = device_pass.live_bits - self._shape.tile_bits
            rotation_kernels.run_forward_pass[(batch_size << tile_count_bits,)](
                state, coefficients, *device_pass.tables, device_pass.forward_sources, self.state_bits, live_bits,
                tile_count_bits, device_pass.block_count, device_pass.steps.start, self.step_count, **self._options,
            )  # fmt: skip
            live_bits = device_pass.live_bits
        return state, coefficients

    def measure_words(self, state: torch.Tensor) -> torch.Tensor:
        """Return the expectation of each word in each row of `state`, shape (samples, words)."""
        segment_count = 1 << (self.state_bits - MIN_STATE_BITS)
        partial_sums = state.new_empty(len(state), segment_count, self.word_count)
        readout_kernels.measure_words[(len(state) * segment_count,)](
            partial_sums, state, self._words, self.state_bits, self.word_count, MIN_STATE_BITS,
            num_warps=1, enable_fp_fusion=True,
        )  # fmt: skip
        return partial_sums.sum(1)

    def initialize_adjoint(self, state: torch.Tensor, grad_outputs: torch.Tensor) -> torch.Tensor:
        """Return the gradient of `state` from `grad_outputs`, that of the expectations, shape (samples, words)."""
        adjoint = torch.empty_like(state)
        readout_kernels.initialize_adjoint[(len(state) << (self.state_bits - MIN_STATE_BITS),)](
            adjoint, state, grad_outputs, self._words, self.state_bits, self.word_count, MIN_STATE_BITS,
            num_warps=1, enable_fp_fusion=True,
        )  # fmt: skip
        return adjoint

    def run_backward(self, state: torch.Tensor, adjoint: torch.Tensor, coefficients: torch.Tensor) -> torch.Tensor:
        """Undo the rotations on `state` and its gradient `adjoint`, in place, with the `coefficients` of `run_forward`.

        Returns:
            The gradient of each half angle, shape (steps, samples).
        """
        batch_size = len(state)
        step_gradients = state.new_empty(self.step_count, batch_size)
        for device_pass in reversed(self._passes):
            tile_count_bits = device_pass.live_bits - self._shape.tile_bits
            warp_count = self._options["num_warps"] << tile_count_bits
            partial_sums = state.new_empty(device_pass.steps.stop - device_pass.steps.start, batch_size, warp_count)
            rotation_kernels.run_backward_pass[(batch_size << tile_count_bits,)](
                state, adjoint, partial_sums, coefficients, *device_pass.tables, device_pass.backward_sources,
                self.state_bits, tile_count_bits, device_pass.block_count, device_pass.steps.start, self.step_count,
                **self._options,
            )  # fmt: skip
            torch.sum(partial_sums, 2, out=step_gradients[device_pass.steps])
        return step_gradients

    def compute_shared_gradient(self, step_gradients: torch.Tensor, shared_count: int) -> torch.Tensor:
        """Return the gradient of the shared variables, shape (shared_count,), from the result of `run_backward`."""
        return self._sum_by_variable(step_gradients, 1, shared_count).sum(1)

    def compute_sample_gradients(self, step_gradients: torch.Tensor, adjoint: torch.Tensor, width: int) -> torch.Tensor:
        """Return the gradient of the rows, shape (samples, width), from the result and `adjoint` of `run_backward`."""
        gradients = self._sum_by_variable(step_gradients, -1, width).T
        gradients[:, : self._direct_input_count] = adjoint[:, : self._direct_input_count]
        return gradients

    def _sum_by_variable(self, step_gradients: torch.Tensor, code_sign: int, count: int) -> torch.Tensor:
        """Return a tensor (count, samples) whose row i sums the steps with the variable code `code_sign` * (i + 1)."""
        if (code_sign, count) not in self._sparse_rows:
            rows = code_sign * np.array(self._variable_codes, np.int64) - 1
            order = np.argsort(rows, kind="stable")
            starts = np.searchsorted(rows[order], np.arange(count + 1))
            self._sparse_rows[code_sign, count] = self._copy_table(starts), self._copy_table(order)
        batch_size = step_gradients.shape[1]
        gradients = step_gradients.new_empty(count, batch_size)
        readout_kernels.sum_step_gradients[(count,)](
            gradients, step_gradients, *self._sparse_rows[code_sign, count], self._scales, batch_size, BLOCK_SIZE,
            enable_fp_fusion=True,
        )  # fmt: skip
        return gradients

    def _copy_table(self, table: ArrayLike) -> torch.Tensor:
        return self._constants.create_indices(table, torch.int32)
