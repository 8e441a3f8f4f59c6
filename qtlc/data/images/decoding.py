"""Decoding image files to the pixels that a viewer would show. Exported modules copy this code."""

import io
from pathlib import Path

import numpy as np

from qtlc.diagnostics import UserError

# The suffixes that torchvision's ImageFolder accepts, and other spellings of the same formats.
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF")
_TIFF_PHOTOMETRIC_INTERPRETATION = 262
_TIFF_WHITE_IS_ZERO = 0
_UINT16_MAX = 65535
_UINT8_TO_UINT16_FACTOR = 257


def decode_image(path: str, content: bytes | None = None) -> np.ndarray:
    """Decode an image file, applying its EXIF rotation and compositing any transparency over white.

    Args:
        path: The file's path.
        content: The file's bytes. If they are given, `path` is used only in error messages.

    Returns:
        The pixels, shape (C, H, W). C is 1 if the image has no colour, and otherwise 3. The dtype is uint16 only if
        uint8 would lose information.

    Raises:
        UserError: If the file cannot be read or decoded.
    """
    from PIL import Image

    try:
        pixels = _decode_pixels(Path(path).read_bytes() if content is None else content)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = "it is empty or in no known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise UserError(f"cannot read the image {path}: {cause}; replace it or remove it") from error
    if pixels.dtype != np.uint8:
        if pixels.min() < 0 or pixels.max() > _UINT16_MAX:
            raise UserError(f"cannot read the image {path}: its pixels need more than 16 bits; replace it or remove it")
        if (pixels % _UINT8_TO_UINT16_FACTOR).any():
            pixels = pixels.astype(np.uint16)
        else:
            pixels = (pixels // _UINT8_TO_UINT16_FACTOR).astype(np.uint8)
    channels = np.atleast_3d(pixels).transpose(2, 0, 1)
    is_gray = all(np.array_equal(channels[0], channel) for channel in channels[1:])
    return np.ascontiguousarray(channels[:1] if is_gray else channels)


def _decode_pixels(content: bytes) -> np.ndarray:
    """Decode the file `content` to integers of shape (H, W) or (H, W, 3)."""
    from PIL import Image, ImageOps

    with Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS) as image:
        if image.mode == "F":
            raise ValueError("its pixels are floating-point numbers, with no fixed range")
        if image.mode in ("RGB", "RGBA") and any(map(_is_16_bit_tile, image.tile)):
            return _decode_16_bit_color(content)
        is_white_zero = getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC_INTERPRETATION) == _TIFF_WHITE_IS_ZERO
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow inverts WhiteIsZero samples only up to 8 bits
            return _UINT16_MAX - np.asarray(image, np.int64) if is_white_zero else np.asarray(image)
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, "white")
            return np.asarray(Image.alpha_composite(background, image.convert("RGBA")))[..., :3]
        return np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))


def _get_raw_mode(tile: tuple) -> str:
    """Return the raw mode, such as "RGB;16B", of one of Pillow's `tile` descriptors."""
    _, _, _, decoder_arguments = tile
    return str(decoder_arguments[0] if isinstance(decoder_arguments, tuple) else decoder_arguments)


def _is_16_bit_tile(tile: tuple) -> bool:
    decoder_name, _, _, decoder_arguments = tile
    if _get_raw_mode(tile).endswith((";16B", ";16L", ";16N")):
        return True
    return decoder_name == "ppm" and decoder_arguments[-1] > 255  # the last argument is the maximum value


def _decode_16_bit_color(content: bytes) -> np.ndarray:
    """Decode the 16-bit RGB or RGBA file `content` to uint16 pixels of shape (H, W, 3)."""
    pixels = 256 * _decode_one_byte(content, is_low_byte=False) + _decode_one_byte(content, is_low_byte=True)
    opacity = pixels[..., 3:] / _UINT16_MAX if pixels.shape[2] == 4 else 1
    return np.round(pixels[..., :3] * opacity + _UINT16_MAX * (1 - opacity)).astype(np.uint16)


def _decode_one_byte(content: bytes, is_low_byte: bool) -> np.ndarray:
    """Decode the high or the low byte of each 16-bit colour value in the file `content`.

    Pillow keeps only the high byte. If its tile descriptors state the opposite byte order, it keeps the low byte.
    """
    from PIL import Image, ImageOps

    with Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS) as image:
        raw_mode = _get_raw_mode(image.tile[0])
        if not raw_mode.startswith(("RGB;", "RGBA;")):
            raise ValueError("it has 16-bit samples in a form that is not read; save it as RGB or grey PNG")
        if is_low_byte:
            swapped_mode = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
            image.tile = [
                tile._replace(args=(swapped_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped_mode)
                for tile in image.tile
            ]
        return np.asarray(ImageOps.exif_transpose(image), np.int64)
