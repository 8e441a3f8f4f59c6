"""The block markers of `parallel`.

A `parallel` block's entry on the stack is a list: the shared input, followed by the outputs of each finished branch.
"""

from types import ModuleType
from typing import Any

import numpy as np

from qtlc.ir.base.component import NumpyCall, Shape, Tensor, ValueRange, width_of
from qtlc.ir.base.stage import BlockMarker, FusedBranch


class Parallel(BlockMarker):
    """Opens a `parallel` block."""

    word = "parallel"
    depth_change = 1

    def infer_nested_shape(self, shape: Shape, stack: list[Any]) -> Shape:
        return open_branches(shape, stack)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(open_branches)

    def to_fused(self) -> FusedBranch:
        return FusedBranch()

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return input_range


class Branch(BlockMarker):
    """Starts a branch, which receives the elements of the block's input at the indices `inputs`, or else all of it."""

    word = "branch"

    inputs: tuple[int, ...] | None = None

    def infer_nested_shape(self, shape: Shape, stack: list[Any]) -> Shape:
        stack[-1].append(shape)
        shared_shape = stack[-1][0]
        if self.inputs is None:
            return shared_shape
        input_count = width_of(shared_shape)
        if input_count is not None and max(self.inputs) >= input_count:
            message = f"there is no input {max(self.inputs)} among {input_count:,}"
            self.raise_error(message, "inputs are numbered from 0")
        return (len(self.inputs),)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(start_branch, inputs=self.inputs)

    def to_fused(self) -> FusedBranch:
        return FusedBranch(self.inputs)


class Join(BlockMarker):
    """Closes a `parallel` block, and concatenates the flattened outputs of its branches."""

    word = "join"
    depth_change = -1

    def infer_nested_shape(self, shape: Shape, stack: list[Any]) -> Shape:
        total = 0
        for branch_shape in [*stack.pop()[1:], shape]:
            output_count = width_of(branch_shape)
            if output_count is None:
                return (None,)
            total += output_count
        return (total,)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(join_branches)

    def to_fused(self) -> FusedBranch:
        return FusedBranch()


def open_branches(batch: Tensor, stack: list[Any], library: ModuleType = np) -> Tensor:
    """Push an empty entry onto `stack`, and return `batch` unchanged."""
    stack.append([])
    return batch


def start_branch(
    batch: Tensor, stack: list[Any], inputs: tuple[int, ...] | None = None, library: ModuleType = np
) -> Tensor:
    """Save `batch` on `stack`, and return the block's shared input, or its flattened elements at `inputs`."""
    stack[-1].append(batch)
    shared = stack[-1][0]
    return shared if inputs is None else shared.reshape(len(shared), -1)[:, list(inputs)]


def join_branches(batch: Tensor, stack: list[Any], library: ModuleType = np) -> Tensor:
    """Pop the earlier branches' outputs from `stack`, and concatenate them with `batch`, the last branch's outputs."""
    branch_outputs = [*stack.pop()[1:], batch]
    return library.concatenate([outputs.reshape(len(batch), -1) for outputs in branch_outputs], axis=1)
