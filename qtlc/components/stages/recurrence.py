"""The block markers of `recurrent`. The stages between them run once for each time step, with the same weights.

A `recurrent` block's entry on the stack is the list of its remaining time steps, with the next one last.
"""

from types import ModuleType
from typing import Any

import numpy as np

from qtlc.diagnostics import format_count
from qtlc.ir.base.component import Component, NumpyCall, Shape, Tensor, ValueRange, describe_shape, width_of
from qtlc.ir.base.stage import BlockMarker, FusedRecurrence, TimeLoop


class Recurrent(BlockMarker):
    """Opens a `recurrent` block with `state_size` values of state, for sequences of `column_count` columns if given."""

    word = "recurrent"
    depth_change = 1
    reads_sequences = True

    state_size: int
    column_count: int | None = None

    def infer_nested_shape(self, shape: Shape, stack: list[Any]) -> Shape:
        if any(isinstance(entry, TimeLoop) for entry in stack):
            self.raise_error("this `recurrent` is inside another", "the body of a `recurrent` reads one time step")
        step_count, column_count = get_sequence_shape(self, shape)
        if column_count is None:
            column_count = self.column_count
        elif self.column_count not in (None, column_count):
            message = f"this `recurrent` has `columns={self.column_count}`"
            self.raise_error(
                f"{message}, and the sequences have {format_count(column_count, 'column')}",
                f"pass `columns={column_count}`",
            )
        stack.append(TimeLoop(step_count, self.state_size))
        return (None if column_count is None else column_count + self.state_size,)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(start_recurrence, state_size=self.state_size)

    def to_fused(self) -> FusedRecurrence:
        return FusedRecurrence()


class NextStep(BlockMarker):
    """Closes a `recurrent` block, and repeats it until the last time step."""

    word = "next_step"
    depth_change = -1
    repeats_block = True

    def infer_nested_shape(self, shape: Shape, stack: list[Any]) -> Shape:
        state_size = stack.pop().state_size
        output_count = width_of(shape)
        if output_count not in (None, state_size):
            self.raise_error(
                f"the body of this `recurrent` has {format_count(output_count, 'output')}, and `state={state_size}`",
                f"its outputs are the next state; end it with `dense {state_size}`, or write `state={output_count}`",
            )
        return (state_size,)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(advance_recurrence)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return input_range

    def to_fused(self) -> FusedRecurrence:
        return FusedRecurrence()


def get_sequence_shape(component: Component, shape: Shape) -> tuple[int | None, int | None]:
    """Return the numbers of time steps and columns in `shape`, which are None while unknown.

    Raises:
        SpecError: At `component`, if `shape` is known and is not (time steps, columns).
    """
    if shape is None:
        return None, None
    if len(shape) != 2:
        component.raise_error(
            f"`{component.word}` needs sequences, and is given {describe_shape(shape)} numbers",
            "give the data a `window=`, and put this ahead of `pca`, `dense` and the like",
        )
    return shape[0], shape[1]


def start_recurrence(sequences: Tensor, stack: list[Any], state_size: int, library: ModuleType = np) -> Tensor:
    """Push the time steps of `sequences` onto `stack`, and return the first, followed by `state_size` zeros.

    `sequences` has shape (samples, time steps, columns), and the result (samples, columns + `state_size`).
    """
    remaining_steps = list(library.moveaxis(sequences, 1, 0))[::-1]
    stack.append(remaining_steps)
    first_step = remaining_steps.pop()
    return library.concatenate([first_step, library.tile(library.zeros_like(first_step[:, :1]), (1, state_size))], 1)


def advance_recurrence(state: Tensor, stack: list[Any], library: ModuleType = np) -> Tensor:
    """Return the next time step followed by `state`. After the last one, pop `stack` and return `state` alone."""
    state = state.reshape(len(state), -1)
    if not stack[-1]:
        stack.pop()
        return state
    return library.concatenate([stack[-1].pop(), state], 1)
