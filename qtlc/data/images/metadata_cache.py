"""An index, in the cache directory, of the metadata of an image directory, so that each file is decoded only once."""

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

from qtlc.data.images.file_store import ImageMetadata, read_image_metadata
from qtlc.data.paths import get_cache_directory
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.records import compute_content_key

_INDEX_VERSION = 3
_MAX_THREAD_COUNT = 8
_FILES_PER_TASK = 64
_MAX_REPORTED_ERRORS = 10

# A file's signature, shape, white level, and its digest and thumbnail in hexadecimal.
_IndexEntry = tuple[tuple[int, ...], tuple[int, ...], int, str, str]


def load_image_metadata(root: Path, names: list[str], signatures: Mapping[str, tuple[int, ...]]) -> list[ImageMetadata]:
    """Return the metadata of each image, decoding only the files that are new or changed since the last call.

    Args:
        root: The image directory.
        names: The paths of the images, relative to `root`.
        signatures: The current signature of each file, by relative path.

    Raises:
        UserError: If any image is corrupt, whether or not a study would use it.
    """
    index_path = get_cache_directory() / "folders" / f"{compute_content_key(_INDEX_VERSION, str(root.resolve()))}.json"
    index = {name: entry for name, entry in _load_index(index_path).items() if tuple(entry[0]) == signatures.get(name)}
    new_names = [name for name in names if name not in index]
    errors = []

    def index_files(batch: tuple[str, ...]) -> None:
        for name in batch:
            try:
                shape, white_level, digest, thumbnail = read_image_metadata(f"{root}{os.sep}{name}")
                index[name] = (signatures[name], shape, white_level, digest.hex(), thumbnail.hex())
            except UserError as error:
                errors.append(str(error))

    if new_names:
        with ThreadPoolExecutor(min(_MAX_THREAD_COUNT, os.process_cpu_count() or 1)) as pool:
            list(pool.map(index_files, batched(new_names, _FILES_PER_TASK, strict=False)))
        _save_index(index_path, index)
    if errors:
        lines = sorted(errors)[:_MAX_REPORTED_ERRORS]
        if len(errors) > len(lines):
            lines.append(f"and {format_count(len(errors) - len(lines), 'more broken image')}")
        raise UserError("\n".join(lines))
    return [_parse_entry(index[name]) for name in names]


def _parse_entry(entry: _IndexEntry) -> ImageMetadata:
    _, shape, white_level, digest, thumbnail = entry
    return ImageMetadata(tuple(shape), white_level, bytes.fromhex(digest), bytes.fromhex(thumbnail))


def _load_index(index_path: Path) -> dict[str, _IndexEntry]:
    try:
        return json.loads(index_path.read_bytes())
    except OSError, ValueError:
        return {}


def _save_index(index_path: Path, index: dict[str, _IndexEntry]) -> None:
    with contextlib.suppress(OSError):  # without a writable cache, the next run decodes the files again
        index_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=index_path.parent, delete=False) as file:
            file.write(json.dumps(index))
        Path(file.name).replace(index_path)
