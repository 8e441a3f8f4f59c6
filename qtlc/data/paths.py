"""The directories in which data files are looked up, and the cache directory."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from qtlc.diagnostics import UserError, suggest_name

FileSignature = tuple[int, int, int]
"""A file's size, modification time and status change time."""


def get_cache_directory() -> Path:
    """Return the directory for downloads and cached features: `$QTLC_CACHE`, or else the user's cache directory."""
    return Path(os.environ.get("QTLC_CACHE") or platformdirs.user_cache_dir("qtlc")).expanduser()


@dataclass(frozen=True)
class SearchPaths:
    """The directories in which a spec's relative paths are looked up. qtlc writes to neither of them.

    Attributes:
        spec_directory: The directory that contains the spec file.
        data_directory: The value of `--data`. With None, `$QTLC_DATA` or else the cache directory is searched.
    """

    spec_directory: Path
    data_directory: Path | None = None

    @property
    def directories(self) -> tuple[Path, ...]:
        """The absolute directories, in search order and without repeats."""
        data_directory = self.data_directory or os.environ.get("QTLC_DATA") or get_cache_directory()
        directories = (self.spec_directory, data_directory)
        return tuple(dict.fromkeys(Path(directory).expanduser().absolute() for directory in directories))

    def find(self, path_text: str) -> Path:
        """Find a file or directory, first beside the spec and then in the data directory.

        Args:
            path_text: The path as written in the spec. It may be absolute, begin with `~` or contain backslashes.

        Returns:
            The first candidate that exists, as an absolute path.

        Raises:
            UserError: If no candidate exists.
        """
        path = Path(path_text.replace("\\", "/")).expanduser()
        candidates = list(dict.fromkeys(directory / path for directory in self.directories))
        for candidate in candidates:
            if os.path.exists(candidate):  # noqa: PTH110, as Path.exists raises on an overlong name
                return candidate
        sibling_names = [entry.name for candidate in candidates for entry in candidate.parent.glob("*")]
        hint = suggest_name(path.name, sibling_names) or "put it beside the spec, or name its directory with --data"
        raise UserError(f"cannot find `{path_text}`; looked for {' and '.join(map(str, candidates))}: {hint}")


def get_file_signature(path: Path | os.DirEntry[str]) -> FileSignature:
    """Return a value that changes whenever the file at `path` does, even if its modification time is restored."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
