"""The `maxpool` stage."""

from collections.abc import Mapping, Sequence

import numpy as np

from qtlc.components.stages.windows import add_channel_axis, count_windows, extract_windows
from qtlc.ir.base.arguments import Size
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.base.stage import Stage


class MaxPool(Stage):
    """Keeps the largest value in each non-overlapping window of `size` elements, or `size` by `size` pixels."""

    word = "maxpool"

    size: Size = 2

    def output_shape(self, shape: Shape) -> Shape:
        if shape is None:
            return None
        channels, *lengths = add_channel_axis(shape, _count_pooled_axes(shape))
        return (channels, *count_windows(self, lengths, self.size, self.size))

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        import torch

        dimensions = _count_pooled_axes(batch.shape[1:])
        pool = getattr(torch.nn.functional, f"max_pool{dimensions}d")
        return pool(batch.reshape(len(batch), *add_channel_axis(batch.shape[1:], dimensions)), self.size)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_max_pool, size=self.size)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return input_range


def apply_max_pool(batch: np.ndarray, _: Arrays, size: int) -> np.ndarray:
    """Return the maximum of each non-overlapping window of `batch` with sides of length `size`."""
    dimensions = _count_pooled_axes(batch.shape[1:])
    return extract_windows(batch, dimensions, size, size).max(axis=tuple(range(-dimensions, 0)))


def _count_pooled_axes(shape: Sequence[int | None]) -> int:
    return 2 if len(shape) == 3 else 1
