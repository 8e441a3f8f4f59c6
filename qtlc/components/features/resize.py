"""The `resize` feature."""

from collections.abc import Mapping

import numpy as np

from qtlc.ir.base.arguments import Size
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor
from qtlc.ir.base.feature import Feature


class Resize(Feature):
    """Resizes images to `height` by `width` pixels, by bilinear interpolation with antialiasing."""

    word = "resize"
    is_fitted = False
    accepts_any_image_size = True

    height: Size
    width: Size

    def output_shape(self, shape: Shape) -> Shape:
        self.require_images(shape)
        channel_count = None if shape is None else shape[0]
        return (channel_count, self.height, self.width)

    def transform(self, batch: np.ndarray, fitted: Arrays) -> np.ndarray:
        import torch

        return self.in_torch(torch.from_numpy(batch), {}).numpy()

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        import torch

        return torch.nn.functional.interpolate(batch, (self.height, self.width), mode="bilinear", antialias=True)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(resize_images, height=self.height, width=self.width)


def resize_images(images: np.ndarray, _: Arrays, height: int, width: int) -> np.ndarray:
    """Resize `images`, of shape (images, channels, rows, columns), by bilinear interpolation with antialiasing."""
    row_weights = _build_interpolation_matrix(images.shape[2], height)
    column_weights = _build_interpolation_matrix(images.shape[3], width)
    return row_weights @ images @ column_weights.T


def _build_interpolation_matrix(old_size: int, new_size: int) -> np.ndarray:
    """Return the weight of each old pixel in each new pixel along one axis, of shape (new_size, old_size)."""
    distances = np.abs(np.arange(old_size) + 0.5 - (np.arange(new_size)[:, None] + 0.5) * old_size / new_size)
    weights = np.maximum(1 - distances / max(old_size / new_size, 1), 0)
    return weights / weights.sum(axis=1, keepdims=True)
