"""Encodes arrays as compact strings, for storage in JSON."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable

import numpy as np


def pack_array(values: np.ndarray, dtype: str) -> str:
    """Encode `values` as `dtype`, a colon, and the base64 form of their zlib-compressed bytes.

    Args:
        values: An array of any shape. The shape is not stored.
        dtype: The NumPy type to convert to, with its byte order, such as "<u2".
    """
    compressed = zlib.compress(np.asarray(values).astype(dtype).tobytes(), level=1)
    return f"{dtype}:{b64encode(compressed).decode()}"


def unpack(text: str) -> np.ndarray:
    """Decode an array that `record.json` stores as a string.

    Args:
        text: A NumPy dtype, a colon, and base64-encoded zlib data.

    Returns:
        A read-only array of shape (element_count,).

    Examples:
        >>> unpack("<u1:eAFjZGIGAAANAAc=").tolist()
        [1, 2, 3]
    """
    dtype, _, content = text.partition(":")
    return np.frombuffer(zlib.decompress(b64decode(content)), dtype)


def concatenate_packed(texts: Iterable[str]) -> str:
    """Return the concatenation of the packed arrays `texts`, as one packed array."""
    values = np.concatenate([unpack(text) for text in texts])
    return pack_array(values, values.dtype.str)
