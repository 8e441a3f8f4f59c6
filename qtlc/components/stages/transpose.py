"""The `transpose` stage."""

from collections.abc import Mapping

import numpy as np

from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange, describe_shape
from qtlc.ir.base.stage import Stage


class Transpose(Stage):
    """Swaps the two axes of each sample. It turns a sequence of shape (steps, columns) into the (channels, length) that
    `conv1d` reads, and back."""

    word = "transpose"

    def output_shape(self, shape: Shape) -> Shape:
        if shape is not None and len(shape) != 2:
            self.raise_error(f"`transpose` needs samples with two axes, and these are {describe_shape(shape)}")
        return shape and shape[::-1]

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        return batch.transpose(1, 2)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(transpose_samples)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return input_range


def transpose_samples(batch: np.ndarray, _: Arrays) -> np.ndarray:
    """Swap the last two axes of `batch`, which has shape (samples, rows, columns)."""
    return batch.swapaxes(1, 2)
