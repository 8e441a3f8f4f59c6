"""The block markers of `patches`. Between them, each window of each image is a row of the batch."""

from types import ModuleType
from typing import Any

import numpy as np

from qtlc.components.stages.windows import count_windows, extract_windows
from qtlc.ir.base.component import NumpyCall, Shape, Tensor, ValueRange, width_of
from qtlc.ir.base.stage import BlockMarker, PatchGrid


class Patches(BlockMarker):
    """Opens a `patches` block, with square windows of `size` pixels that are `stride` pixels apart."""

    word = "patches"
    depth_change = 1
    extracts_patches = True

    size: int
    stride: int

    def infer_nested_shape(self, shape: Shape, stack: list[Any]) -> Shape:
        self.require_images(shape)
        channel_count, *image_size = shape or (None, None, None)
        stack.append(PatchGrid(*count_windows(self, image_size, self.size, self.stride)))
        return channel_count, self.size, self.size

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(extract_patches, size=self.size, stride=self.stride)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return input_range


class MergePatches(BlockMarker):
    """Closes a `patches` block. Each window becomes a pixel, whose channels are that window's outputs."""

    word = "mosaic"
    depth_change = -1

    def infer_nested_shape(self, shape: Shape, stack: list[Any]) -> Shape:
        return width_of(shape), *stack.pop()

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(merge_patches)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return input_range


def extract_patches(images: Tensor, stack: list[Any], size: int, stride: int, library: ModuleType = np) -> Tensor:
    """Return the windows of `images`, of shape (windows, channels, size, size), and push their grid onto `stack`."""
    pixel_indices = np.arange(np.prod(images.shape[1:])).reshape(1, *images.shape[1:])
    window_indices = np.moveaxis(extract_windows(pixel_indices, 2, size, stride)[0], 0, 2)
    stack.append((len(images), *window_indices.shape[:2]))
    rows = images.reshape(len(images), -1)
    flat_indices = window_indices.flatten()
    pixels = rows.take(flat_indices, axis=1) if library is np else rows[:, flat_indices]
    return pixels.reshape(-1, *window_indices.shape[2:])


def merge_patches(outputs: Tensor, stack: list[Any], library: ModuleType = np) -> Tensor:
    """Pop the grid from `stack`, and return the windows' `outputs` in the shape (images, outputs, rows, columns)."""
    return library.moveaxis(outputs.reshape(*stack.pop(), -1), -1, 1)
