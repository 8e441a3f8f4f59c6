"""Atomic file writes: after any interruption, a file has either its old content or its new content."""

import errno
import os
import re
from pathlib import Path
from uuid import uuid4

_PARTIAL_FILE_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file, and rename that to `path`.

    Raises:
        OSError: The write failed, for example on a full disk. The error names `path`, whose old content is intact.
    """
    partial_path = path.with_name(f".{uuid4().hex}.partial")
    try:
        partial_path.write_bytes(content)
        partial_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        partial_path.unlink(missing_ok=True)


def write_user_file(path: Path, content: bytes) -> None:
    """Write `content` to a `path` that the user chose, atomically if it is a regular file.

    A symbolic link is followed and stays a link, and an existing file keeps its permissions.

    Raises:
        OSError: The file is read-only, or the write failed.
    """
    if not path.exists():
        write_atomically(path.resolve(), content)
    elif not path.is_file():
        path.write_bytes(content)  # a pipe or a device
    elif not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    else:
        mode = path.stat().st_mode
        write_atomically(path.resolve(), content)
        path.chmod(mode)


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files that interrupted writes left in `directory` and its direct subdirectories."""
    for path in [*directory.glob(".*.partial"), *directory.glob("*/.*.partial")]:
        if _PARTIAL_FILE_PATTERN.fullmatch(path.name):
            path.unlink()
