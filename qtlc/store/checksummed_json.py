"""JSON files with a format version and a checksum, so that a corrupt file is never read as a result."""

import hashlib
import json
from pathlib import Path
from typing import Any

from qtlc.atomic import write_atomically
from qtlc.diagnostics import UserError

FORMAT_VERSION = 3

type JsonObject = dict[str, Any]


class CorruptFileError(Exception):
    """A stored file is malformed, or does not match its checksum."""


def compute_sha256(content: bytes) -> str:
    """Return the SHA-256 digest of `content`, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def to_compact_json(content: object) -> str:
    """Return `content` as JSON without whitespace, which is the form that checksums cover."""
    return json.dumps(content, separators=(",", ":"))


def check_format_version(version: int, origin: object) -> None:
    """Raise UserError if the file named `origin` has a format `version` that is newer than this release reads."""
    if version > FORMAT_VERSION:
        raise UserError(f"{origin} has format {version}, and this qtlc reads up to {FORMAT_VERSION}; upgrade qtlc")


def write_checksummed_json(path: Path, content: JsonObject) -> None:
    """Write `content` to `path` atomically, with the current format version and its checksum."""
    body = to_compact_json(content).encode()
    checksum = compute_sha256(body).encode()
    write_atomically(path, b'{"format":%d,"sha256":"%s","content":%s}\n' % (FORMAT_VERSION, checksum, body))


def read_checksummed_json(path: Path) -> JsonObject:
    """Return the content of the file at `path`, after verifying its checksum.

    Raises:
        CorruptFileError: The file is malformed, or does not match its checksum.
        UserError: The file has a newer format.
        OSError: The file cannot be read.
    """
    try:
        document = json.loads(path.read_bytes())
        check_format_version(document["format"], path)
        if compute_sha256(to_compact_json(document["content"]).encode()) != document["sha256"]:
            raise CorruptFileError
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise CorruptFileError from error
    return document["content"]
