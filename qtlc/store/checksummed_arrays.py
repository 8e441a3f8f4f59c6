"""Encodes arrays and JSON content as one safetensors file with a format version and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from qtlc.diagnostics import UserError
from qtlc.store.checksummed_json import FORMAT_VERSION, check_format_version, to_compact_json

DECODING_ERRORS = (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError)
"""The exceptions that a corrupt file can raise, in `decode_arrays` or while its content is interpreted."""


class ChecksummedArrays(NamedTuple):
    """A decoded file.

    Attributes:
        version: The format version in the file's header.
        content: The JSON content.
        arrays: The arrays, by name.
        checksum: The SHA-256 digest of `content` and `arrays`, in hexadecimal.
    """

    version: int
    content: dict[str, Any]
    arrays: dict[str, np.ndarray]
    checksum: str


def encode_arrays(content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the bytes of a file with the JSON `content` and the named `arrays`. The output is deterministic."""
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    document = {"format": FORMAT_VERSION, "sha256": _compute_checksum(content, contiguous), "content": content}
    return safetensors.numpy.save(contiguous, {"qtlc": to_compact_json(document)})


def decode_arrays(file_bytes: bytes, origin: object, hint: str) -> ChecksummedArrays:
    """Decode `file_bytes` and verify the checksum. A malformed file raises one of `DECODING_ERRORS`.

    Args:
        file_bytes: The output of `encode_arrays`.
        origin: The file's name, for error messages.
        hint: The fix that error messages suggest.

    Raises:
        UserError: The file is not qtlc's, has a newer format, or does not match its checksum.
    """
    arrays = safetensors.numpy.load(file_bytes)
    header = json.loads(file_bytes[8 : 8 + int.from_bytes(file_bytes[:8], "little")])
    if "qtlc" not in header.get("__metadata__", {}):
        raise UserError(f"{origin} holds weights, but is not a qtlc checkpoint; {hint}")
    document = json.loads(header["__metadata__"]["qtlc"])
    check_format_version(document["format"], origin)
    if _compute_checksum(document["content"], arrays) != document["sha256"]:
        raise UserError(f"{origin} is damaged: its checksum does not match; {hint}")
    return ChecksummedArrays(document["format"], document["content"], arrays, document["sha256"])


def select_arrays(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the `arrays` whose names begin with `prefix` and a dot, keyed by the remainder of their names."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def _compute_checksum(content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(to_compact_json(content).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
