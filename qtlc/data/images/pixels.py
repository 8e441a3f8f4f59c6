"""Converting image arrays to a model's pixel scale and channel count. Exported modules copy this code."""

import numpy as np

from qtlc.diagnostics import UserError
from qtlc.ir.data import UNRECORDED_PIXEL_KIND, PixelScale

UINT8_PIXELS = PixelScale("whole", 255.0)
PIXEL_RANGE_HINT = "say what is black and what is white with `pixels=`, as in `pixels=[0, 255]`"
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue, from ITU-R BT.601
_MAX_CHANNEL_COUNT = 16


def scale_images(images: np.ndarray, pixels: PixelScale | None, name: str = "the data") -> np.ndarray:
    """Return a new float32 array of `images` in the scale of a model's training images.

    Args:
        images: The images, along the first axis.
        pixels: The pixel scale of the training images, or None to leave the values unchanged.
        name: The name of `images` in error messages.

    Raises:
        UserError: If the scale of an image is ambiguous.
    """
    result = images.astype(np.float32, order="C")
    if pixels is None or not len(images):
        return result
    if pixels.kind == "range":
        return (result - np.float32(pixels.low)) / np.float32(pixels.high - pixels.low)
    result /= np.float32(_infer_divisors(images, pixels, name)).reshape(-1, *[1] * (images.ndim - 1))
    return result


def scale_rows(rows: np.ndarray, pixels: PixelScale | None) -> np.ndarray:
    """Return a table's `rows` as float64, with the range of `pixels` mapped to [0, 1]. The result may be `rows`."""
    rows = np.ascontiguousarray(rows, np.float64)
    return rows if pixels is None else (rows - pixels.low) / (pixels.high - pixels.low)


def _infer_divisors(images: np.ndarray, pixels: PixelScale, name: str) -> np.ndarray | float:
    """Return the divisor that brings `images` to the training scale `pixels`: one number, or one for each image.

    An image's divisor never depends on the other images in its batch.
    """
    is_uint8 = images.dtype == np.uint8
    is_integer = images.dtype.kind in "iu"
    if pixels.kind == "raw":
        if is_uint8:
            raise UserError(f"{name} holds bytes, and the model was trained on unscaled numbers; {PIXEL_RANGE_HINT}")
        return 1.0
    if is_uint8 and (pixels.kind == "fractions" or pixels.high >= 255):
        return 255.0
    if pixels.kind == "fractions" and not is_integer:
        return 1.0
    flat_images = images.reshape(len(images), -1)
    minima = flat_images.min(axis=1)
    maxima = flat_images.max(axis=1)
    if pixels.kind == UNRECORDED_PIXEL_KIND:
        return _guess_divisors(minima, maxima, pixels.high, is_uint8)

    # Integer values are in the training units. Non-integer values cannot be, so they must be scaled already.
    if is_integer:
        has_fractions = np.zeros(len(images), bool)
    else:
        has_fractions = (flat_images % 1 != 0).any(axis=1) | (images.dtype == bool)
    divisors = np.where(has_fractions, 1.0, np.where(is_uint8 & (maxima > pixels.high), 255, pixels.high))
    is_ambiguous = (minima < 0) | (maxima > divisors)
    if not is_integer:  # floats that are all 0 or 1 could be in either scale
        is_ambiguous |= ~has_fractions & (maxima == 1)
    if is_ambiguous.any():
        index = is_ambiguous.argmax()
        training_scale = f"integers up to {pixels.high:g}" if pixels.kind == "whole" else "pixels from 0 to 1"
        raise UserError(
            f"{name}: sample {index} has {images.dtype.name} pixels from {minima[index]:g} to {maxima[index]:g}, "
            f"and the model was trained on {training_scale}; {PIXEL_RANGE_HINT}"
        )
    return divisors


def _guess_divisors(minima: np.ndarray, maxima: np.ndarray, white_level: float, is_uint8: bool) -> np.ndarray:
    """Choose each image's divisor from its `minima` and `maxima`, when only the training `white_level` is known."""
    divisors = np.where(maxima > white_level, 255, white_level)
    if is_uint8:
        return divisors
    if white_level == 1:
        return np.ones(len(maxima))
    if white_level == 255:
        return np.where((minima < 0) | (maxima < 2), 1, divisors)
    return np.where((minima >= 0) & (maxima <= 1), 1, divisors)


def check_bit_depth_scale(white_level: float, training_pixels: PixelScale | None, name: str) -> None:
    """Raise a `UserError` if dividing the file `name` by its `white_level` cannot match the scale `training_pixels`."""
    has_custom_scale = training_pixels is not None and training_pixels.kind in ("raw", "range")
    if has_custom_scale and training_pixels != PixelScale("range", float(white_level)):
        raise UserError(f"{name}: the model was trained on arrays with a scale of their own; {PIXEL_RANGE_HINT}")


def scale_decoded_image(
    image: np.ndarray, training_pixels: PixelScale | None, pixel_range: PixelScale | None, name: str
) -> np.ndarray:
    """Convert a decoded image file to float32.

    Args:
        image: The uint8 or uint16 pixels, shape (C, H, W).
        training_pixels: The pixel scale of the model's training images, or None to skip the check against it.
        pixel_range: The user's `pixels=` range. With None, the pixels are divided by the maximum of their dtype.
        name: The file's name, for error messages.
    """
    if pixel_range is not None:
        return scale_images(image, pixel_range)
    white_level = float(np.iinfo(image.dtype).max)
    check_bit_depth_scale(white_level, training_pixels, name)
    return scale_images(image, PixelScale("range", white_level))


def convert_channels(images: np.ndarray, channel_count: int) -> np.ndarray:
    """Convert `images` (..., C, H, W) between greyscale and RGB to have `channel_count` channels, if they need it."""
    if (images.shape[-3], channel_count) == (3, 1):
        return np.einsum("...chw,c->...hw", images, np.array(_LUMA_WEIGHTS, np.float32))[..., None, :, :]
    if (images.shape[-3], channel_count) == (1, 3):
        return images.repeat(3, axis=-3)
    return images


def to_channels_first(images: np.ndarray, location: str) -> np.ndarray:
    """Convert `images` of shape (N, H, W), (N, H, W, C) or (N, C, H, W) to (N, C, H, W).

    The channel axis is the shorter of the second and last axes.

    Raises:
        UserError: If the channel axis is ambiguous. The message begins with `location`.
    """
    if images.ndim == 3:
        return images[:, None]
    second_size = images.shape[1]
    last_size = images.shape[3]
    if min(second_size, last_size) > _MAX_CHANNEL_COUNT or (second_size == last_size and second_size > 1):
        raise UserError(
            f"{location} has shape {images.shape}, and neither its second nor its last axis is clearly channels"
        )
    return images.transpose(0, 3, 1, 2) if last_size < second_size else images
