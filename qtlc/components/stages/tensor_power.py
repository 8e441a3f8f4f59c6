"""The stage that `encode amplitude(copies=, pad=)` inserts before its circuit."""

from collections.abc import Mapping

import numpy as np

from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, width_of
from qtlc.ir.base.stage import Stage


class TensorPower(Stage):
    """Pads each sample to `size` elements with `padding`, and outputs the Kronecker product of `copies` copies of it.

    The amplitude encoding of the result is that many copies of the encoded sample. Each sample is first scaled so
    that its largest magnitude is 1, which does not change the state and prevents overflow.
    """

    word = "amplitude"

    size: int
    copies: int = 1
    padding: float = 0.0

    def output_shape(self, shape: Shape) -> Shape:
        input_count = width_of(shape)
        if input_count is not None and input_count > self.size:
            message = f"{input_count:,} inputs do not fit in the {self.size:,} amplitudes of one copy"
            self.raise_error(message, f"use {(input_count - 1).bit_length() * self.copies} qubits, or fewer inputs")
        return (self.size**self.copies,)

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        import torch

        samples = batch.flatten(1)
        samples = torch.nn.functional.pad(samples, (0, self.size - samples.shape[1]), value=self.padding)
        magnitudes = samples.abs().amax(1, keepdim=True)
        samples = samples / torch.where(magnitudes > 0, magnitudes, 1)
        product = samples
        for _ in range(self.copies - 1):
            product = (product[:, :, None] * samples[:, None, :]).flatten(1)
        return product

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_tensor_power, size=self.size, copies=self.copies, padding=self.padding)


def apply_tensor_power(batch: np.ndarray, _: Arrays, size: int, copies: int, padding: float) -> np.ndarray:
    """Return the Kronecker product of `copies` copies of each sample of `batch`, padded to `size` with `padding`."""
    samples = batch.reshape(len(batch), int(np.prod(batch.shape[1:])))
    samples = np.pad(samples, ((0, 0), (0, size - samples.shape[1])), constant_values=padding)
    magnitudes = np.abs(samples).max(axis=1, keepdims=True)
    samples = samples / np.where(magnitudes > 0, magnitudes, 1)
    product = samples
    for _copy in range(copies - 1):
        product = (product[:, :, None] * samples[:, None, :]).reshape(len(batch), product.shape[1] * size)
    return product
