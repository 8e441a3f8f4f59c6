"""The `conv1d` and `conv2d` stages."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from qtlc.components.activations import ACTIVATIONS, ActivationFunction, ActivationName, identity
from qtlc.components.stages.affine import AffineStage
from qtlc.components.stages.windows import add_channel_axis, count_windows, extract_windows
from qtlc.ir.base.arguments import Size, Whole
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.base.stage import WeightShapes


class _Convolution(AffineStage):
    """A convolution over `dimensions` spatial axes. Its `word` is also the name of torch's function."""

    dimensions: ClassVar[int]

    channels: Size
    kernel: Size = 3
    activation: ActivationName = "identity"
    stride: Size = 1
    padding: Whole = 0

    def output_shape(self, shape: Shape) -> Shape:
        if self.dimensions == 2:
            self.require_images(shape)
        lengths = self._to_channel_shape(shape)[1:]
        return (self.channels, *count_windows(self, lengths, self.kernel - 2 * self.padding, self.stride))

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        window = [self.kernel] * self.dimensions
        return self.build_weight_shapes((self.channels, self._to_channel_shape(shape)[0], *window))

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        import torch

        convolve = getattr(torch.nn.functional, self.word)
        batch = batch.reshape(len(batch), *self._to_channel_shape(batch.shape[1:]))
        sums = convolve(batch, weights["weight"], weights["bias"] if self.bias else None, self.stride, self.padding)
        return ACTIVATIONS[self.activation].in_torch(sums)

    def in_numpy(self) -> NumpyCall:
        activation = ACTIVATIONS[self.activation].in_numpy
        return NumpyCall(apply_convolution, stride=self.stride, padding=self.padding, activation=activation)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return ACTIVATIONS[self.activation].bounds

    def diagnose_collapse(self, inputs: np.ndarray, outputs: np.ndarray, location: str) -> str | None:
        return ACTIVATIONS[self.activation].diagnose_collapse(outputs, location)

    def get_signature(self) -> str:
        return self.format_signature(f"{self.channels}, {self.kernel}")

    def _to_channel_shape(self, shape: Shape) -> tuple[Any, ...]:
        return (None,) * (1 + self.dimensions) if shape is None else add_channel_axis(shape, self.dimensions)


class Conv1d(_Convolution):
    """A classical convolution along a vector, with `channels` output channels and windows of `kernel` elements."""

    word = "conv1d"
    dimensions = 1


class Conv2d(_Convolution):
    """A classical convolution over an image, with `channels` output channels and `kernel` by `kernel` windows."""

    word = "conv2d"
    dimensions = 2


def apply_convolution(
    batch: np.ndarray, weights: Arrays, stride: int, padding: int, activation: ActivationFunction = identity
) -> np.ndarray:
    """Convolve `batch` with the one- or two-dimensional filters in `weights`, and apply `activation`."""
    weight = weights["weight"]
    windows = extract_windows(batch, weight.ndim - 2, weight.shape[-1], stride, padding)
    sums = np.einsum("oci,ncxi->nxo" if weight.ndim == 3 else "ocij,ncyxij->nyxo", weight, windows)
    return activation(np.moveaxis(sums + weights.get("bias", 0), -1, 1))
