"""Listing the files below an image directory."""

import os
from collections.abc import Iterator
from pathlib import Path

from qtlc.data.images.decoding import IMAGE_SUFFIXES
from qtlc.data.names import get_natural_sort_key
from qtlc.data.paths import get_file_signature
from qtlc.diagnostics import UserError

DirectoryListing = tuple[tuple[str, tuple[int, ...]], ...]
"""Each file's relative path with its signature, and each empty directory's path, ending in a slash, with `()`."""

_SYSTEM_FILE_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"}


def list_directory(root: Path) -> DirectoryListing:
    """List the files and empty directories below `root`, except hidden and system files.

    Raises:
        UserError: If `root` is a file, or if a symbolic link forms a cycle.
    """
    if not root.is_dir():
        raise UserError(f"{root} is a file, and `folder` needs a directory; unpack an archive first")
    return tuple(_walk_directory(str(root), "", frozenset()))


def list_image_names(listing: DirectoryListing) -> list[str]:
    """Return the relative paths in `listing` that have an image suffix, in natural order."""
    return sorted((name for name, _ in listing if name.lower().endswith(IMAGE_SUFFIXES)), key=get_natural_sort_key)


def _walk_directory(directory: str, prefix: str, ancestors: frozenset[str]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the listing of `directory`, with `prefix` before each path. `ancestors` are the real paths above it."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        raise UserError(f"{directory} is a link to a directory that holds it; remove the link")
    with os.scandir(directory) as scan:
        entries = [entry for entry in scan if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_FILE_NAMES]
    if not entries:
        yield prefix, ()
    for entry in entries:
        if entry.is_dir():
            yield from _walk_directory(entry.path, f"{prefix}{entry.name}/", ancestors | {real_path})
        else:
            yield prefix + entry.name, get_file_signature(entry)
