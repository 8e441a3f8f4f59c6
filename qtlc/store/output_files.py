"""Writes the file that a command's `-o` option names. Checksums in the cache directory identify qtlc's own outputs."""

import os
from contextlib import suppress
from pathlib import Path

from qtlc.atomic import write_atomically, write_user_file
from qtlc.data.paths import get_cache_directory
from qtlc.diagnostics import UserError
from qtlc.store.checksummed_json import compute_sha256

_SIGNATURE = b"Written by qtlc "  # near the start of generated source
_SIGNATURE_SEARCH_BYTES = 1024


def check_replaceable(path: Path) -> None:
    """Raise UserError if `path` holds content that qtlc did not write."""
    if not _has_content(path) or _get_checksum_path(path).exists():
        return
    with path.open("rb") as file:
        if _SIGNATURE not in file.read(_SIGNATURE_SEARCH_BYTES):
            raise UserError(f"{path} exists, and qtlc has no record of writing it; delete it, or choose another name")


def write_output(path: Path, content: bytes) -> Path | None:
    """Write `content` to `path`, after backing up any file there that the user modified.

    Returns:
        The path of the backup, or None if none was needed.
    """
    checksum_path = _get_checksum_path(path)
    backup_path = None
    if _has_content(path) and os.access(path, os.W_OK):
        previous_content = path.read_bytes()
        is_unmodified = checksum_path.exists() and checksum_path.read_text() == compute_sha256(previous_content)
        if previous_content != content and not is_unmodified:
            backup_path = find_backup_path(path)
            write_atomically(backup_path, previous_content)
    write_user_file(path, content)
    with suppress(OSError):  # without the checksum, the next command rejects the file or backs it up
        checksum_path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(checksum_path, compute_sha256(content).encode())
    return backup_path


def find_backup_path(path: Path) -> Path:
    """Return the first unused path among NAME.edited.SUFFIX, NAME.edited-2.SUFFIX, and so on, for `path`."""
    backup_path = path.with_stem(f"{path.stem}.edited")
    number = 1
    while backup_path.exists():
        number += 1
        backup_path = path.with_stem(f"{path.stem}.edited-{number}")
    return backup_path


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _get_checksum_path(path: Path) -> Path:
    return get_cache_directory() / "outputs" / compute_sha256(os.fsencode(path.resolve()))
