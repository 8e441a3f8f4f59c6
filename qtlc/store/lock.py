"""The lock that allows one writer at a time in a run directory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from qtlc.atomic import remove_partial_files
from qtlc.store.manifest import back_up_modified_files, check_output_directory


@contextmanager
def lock_directory(directory: Path, log_message: Callable[[str], None]) -> Iterator[None]:
    """Create and lock the run `directory`, waiting for any other holder, and prepare it for writing.

    Preparing removes temporary files and backs up files that the user modified. `log_message` receives the notices for
    the user. The operating system releases the lock if this process dies.

    Raises:
        UserError: Writing to `directory` would replace files that qtlc did not write.
    """
    check_output_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log_message(f"Another run is using {directory}. Waiting for it, to reuse what it finishes.")
        lock.acquire(poll_interval=0.2)
    try:
        remove_partial_files(directory)
        back_up_modified_files(directory, log_message)
        yield
    finally:
        lock.release()
