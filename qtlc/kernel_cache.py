"""A disk cache for numba kernels whose key covers every source file that a kernel imports.

numba's own key covers only the file that defines the kernel, so a change to an imported file would leave a stale
kernel in the cache.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature

_PACKAGE_DIRECTORY = Path(__file__).parent
_IMPORT_PATTERN = re.compile(r"^\s*(?:from qtlc([\w.]*) import (\([^)]*\)|.*)|import qtlc([\w.]*))", re.MULTILINE)


def define_kernel(**options: object) -> Callable[[Callable[..., object]], Dispatcher]:
    """Return a decorator like `numba.njit(**options)` that caches the compiled kernel on disk.

    If no cache directory is writable, each process compiles the kernel again.
    """

    def create_dispatcher(function: Callable[..., object]) -> Dispatcher:
        dispatcher = numba.njit(**options)(function)
        with suppress(RuntimeError, OSError):  # no directory is writable, or the source files are not installed
            dispatcher._cache = _SourceKeyedCache(function)
        return dispatcher

    return create_dispatcher


class _SourceKeyedCache(FunctionCache):
    """numba's cache, with the hash of the transitive imports in place of the timestamp of one file."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        stamp = _hash_sources(Path(function.__code__.co_filename))
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        """Save `result` if possible. A failure, such as a full disk, only causes a later recompilation."""
        with suppress(OSError):
            super().save_overload(signature, result)


class _SourceSummary(NamedTuple):
    digest: bytes
    imported_paths: list[Path]  # within qtlc


@cache
def _hash_sources(path: Path) -> str:
    """Return a hash of the file at `path` and of every file of qtlc that it imports, directly or indirectly."""
    paths = [path]
    for source_path in paths:  # the list grows during this breadth-first search
        paths += [imported for imported in _scan_source(source_path).imported_paths if imported not in paths]
    return hashlib.sha256(b"".join(_scan_source(source_path).digest for source_path in paths)).hexdigest()


@cache
def _scan_source(path: Path) -> _SourceSummary:
    """Hash the file at `path` and find its imports. Any lowercase name in a `from` import may be a module."""
    text = path.read_text(encoding="utf-8")
    module_names = []
    for package, imported_names, module in _IMPORT_PATTERN.findall(text):
        module_names.append(package or module)
        module_names += [f"{package}.{name}" for name in re.findall(r"\b[a-z_]\w*", imported_names)]
    candidates = []
    for module_name in module_names:
        stem = _PACKAGE_DIRECTORY.joinpath(*module_name.split("."))
        candidates += [stem.with_suffix(".py"), stem / "__init__.py"]
    return _SourceSummary(hashlib.sha256(text.encode()).digest(), list(dict.fromkeys(filter(Path.is_file, candidates))))
