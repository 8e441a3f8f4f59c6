"""The sliding windows that convolution, pooling and `patches` share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qtlc.ir.base.component import describe_shape, width_of
from qtlc.ir.base.stage import Stage


def add_channel_axis(shape: Sequence[int | None], dimensions: int) -> tuple[Any, ...]:
    """Return a sample's `shape` as a channel axis followed by `dimensions` spatial axes.

    For one dimension, a vector has one channel, and the spatial axes of an image are flattened.
    """
    if dimensions == 2:
        return tuple(shape)
    if len(shape) == 1:
        return (1, *shape)
    return (shape[0], width_of(tuple(shape[1:])))


def count_windows(stage: Stage, lengths: Sequence[int | None], size: int, stride: int) -> list[int | None]:
    """Return the number of windows along axes of these `lengths`, or raise `SpecError` at `stage` if none fits."""
    if any(length is not None and length < size for length in lengths):
        message = f"this window does not fit into an input of {describe_shape(tuple(lengths))}"
        stage.raise_error(message, "use a smaller window, less pooling, or larger images")
    return [(length - size) // stride + 1 if length else length for length in lengths]


def extract_windows(batch: np.ndarray, dimensions: int, size: int, stride: int, padding: int = 0) -> np.ndarray:
    """Return a view of the zero-padded `batch` with the axes (sample, channel, *window index, *index in the window)."""
    batch = batch.reshape(len(batch), *add_channel_axis(batch.shape[1:], dimensions))
    batch = np.pad(batch, [(0, 0)] * 2 + [(padding, padding)] * dimensions)
    windows = np.lib.stride_tricks.sliding_window_view(batch, (size,) * dimensions, tuple(range(2, batch.ndim)))
    return windows[:, :, ::stride] if dimensions == 1 else windows[:, :, ::stride, ::stride]
