"""3 × 3 convolutions with a quarter of the multiplications, by Winograd's F(4, 3) (Lavin and Gray, arXiv:1509.09308).

Each 6 × 6 tile of an image and each filter is treated as a polynomial. The two are evaluated at 36 points and
multiplied pointwise, and the products are transformed back into a 4 × 4 tile of outputs.
"""

from functools import cached_property
from math import ceil

import numpy as np
import torch

from qtlc.kernel_cache import define_kernel

_POINTS = np.array([1, -1, 0, 0.5, -2])  # and infinity; these give less rounding error than the usual ±2
_TILE_SIZE = 6
_OUTPUT_TILE_SIZE = 4
_POINT_COUNT = _TILE_SIZE**2
_MAX_CHUNK_TILES = 256  # so that a chunk stays in the CPU cache
_MIN_CHANNELS = 48  # with fewer, transforming the tiles costs more than the products save


def _build_evaluation_matrix(term_count: int) -> np.ndarray:
    """Return the matrix that maps the `term_count` coefficients of a polynomial to its value at each point."""
    return np.vstack([np.vander(_POINTS, term_count, increasing=True), np.eye(term_count)[-1]])


_FILTER_TRANSFORM = torch.from_numpy(np.kron(_build_evaluation_matrix(3), _build_evaluation_matrix(3))).float()
_INPUT_TRANSFORM = np.ascontiguousarray(np.linalg.inv(_build_evaluation_matrix(_TILE_SIZE)).T, np.float32)
_OUTPUT_TRANSFORM = np.ascontiguousarray(_build_evaluation_matrix(_OUTPUT_TILE_SIZE).T, np.float32)


def use_winograd(network: torch.nn.Module) -> None:
    """Convert the suitable convolutions of `network` in place. They then have fixed weights and no gradients."""
    for module in network.modules():
        if (
            type(module) is torch.nn.Conv2d
            and module.kernel_size == (3, 3)
            and module.stride == module.dilation == module.padding == (1, 1)
            and module.groups == 1
            and module.padding_mode == "zeros"
            and min(module.in_channels, module.out_channels) >= _MIN_CHANNELS
        ):
            module.__class__ = _WinogradConv2d


class _WinogradConv2d(torch.nn.Conv2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_cpu or input.dtype != torch.float32:
            return super().forward(input)
        image_count, channel_count, height, width = input.shape
        row_count = ceil(height / _OUTPUT_TILE_SIZE)
        column_count = ceil(width / _OUTPUT_TILE_SIZE)
        right_padding = column_count * _OUTPUT_TILE_SIZE + 1 - width
        bottom_padding = row_count * _OUTPUT_TILE_SIZE + 1 - height
        padded = torch.nn.functional.pad(input.permute(0, 2, 3, 1), (0, 0, 1, right_padding, 1, bottom_padding))
        images = padded.contiguous().numpy()
        tile_indices = np.argwhere(np.ones((image_count, row_count, column_count)))
        corners = tile_indices * (1, _OUTPUT_TILE_SIZE, _OUTPUT_TILE_SIZE)
        chunks = np.array_split(corners, ceil(len(corners) / _MAX_CHUNK_TILES))
        # Every chunk uses a buffer of the same size, so that the matrix products round every tile alike.
        tiles = input.new_zeros(len(chunks[0]), _TILE_SIZE, _TILE_SIZE, channel_count)
        outputs = input.new_empty(image_count, height, width, self.out_channels)
        for chunk in chunks:
            _transform_inputs(_INPUT_TRANSFORM, images, chunk, tiles.numpy())
            _transform_products(_OUTPUT_TRANSFORM, self._multiply_filters(tiles).numpy(), chunk, outputs.numpy())
        return outputs.permute(0, 3, 1, 2)

    @cached_property
    def _filters(self) -> torch.Tensor:
        """The filters at each point, of shape (points, input channels, output channels)."""
        filters = _FILTER_TRANSFORM @ self.weight.detach().reshape(-1, 9).T
        return filters.view(_POINT_COUNT, self.out_channels, self.in_channels).transpose(1, 2).contiguous()

    def _multiply_filters(self, tiles: torch.Tensor) -> torch.Tensor:
        """Map `tiles`, of shape (tiles, 6, 6, input channels), to products of shape (tiles, 6, 6, output channels)."""
        products = torch.bmm(tiles.view(len(tiles), _POINT_COUNT, -1).transpose(0, 1), self._filters)
        if self.bias is not None:  # the first point is 1, so a value added there reaches every output unchanged
            products[0] += self.bias.detach()
        return products.transpose(0, 1).contiguous().view(len(tiles), _TILE_SIZE, _TILE_SIZE, -1)


@define_kernel(nogil=True)
def _transform_inputs(matrix: np.ndarray, images: np.ndarray, corners: np.ndarray, tiles: np.ndarray) -> None:
    """Fill `tiles` with the transform of the tile of `images` at each (image, top, left) in `corners`."""
    scratch = np.empty_like(tiles[0, 0])
    for tile, (image, top, left) in enumerate(corners):
        _transform_tile(matrix, images[image], top, left, scratch, tiles[tile], np.int64(0), np.int64(0))


@define_kernel(nogil=True)
def _transform_products(matrix: np.ndarray, tiles: np.ndarray, corners: np.ndarray, images: np.ndarray) -> None:
    """Write the transform of each of `tiles` into `images`, at its (image, top, left) in `corners`."""
    scratch = np.empty_like(tiles[0, 0])
    for tile, (image, top, left) in enumerate(corners):
        _transform_tile(matrix, tiles[tile], np.int64(0), np.int64(0), scratch, images[image], top, left)


@define_kernel(fastmath={"contract"})
def _transform_tile(
    matrix: np.ndarray,
    source: np.ndarray,
    source_top: int,
    source_left: int,
    scratch: np.ndarray,
    target: np.ndarray,
    target_top: int,
    target_left: int,
) -> None:
    """Write matrix · tile · matrixᵀ for every channel of one tile of `source` to `target`, clipped at its edges."""
    for row in range(min(len(matrix), target.shape[0] - target_top)):
        for column in range(_TILE_SIZE):
            for channel in range(scratch.shape[1]):
                total = np.float32(0)
                for term in range(_TILE_SIZE):
                    value = source[np.uint64(source_top + term), np.uint64(source_left + column), channel]
                    total += matrix[row, term] * value
                scratch[column, channel] = total
        for column in range(min(len(matrix), target.shape[1] - target_left)):
            for channel in range(scratch.shape[1]):
                total = np.float32(0)
                for term in range(_TILE_SIZE):
                    total += matrix[column, term] * scratch[term, channel]
                target[np.uint64(target_top + row), np.uint64(target_left + column), channel] = total
