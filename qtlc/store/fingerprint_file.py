"""Reads and writes the fingerprints of a checkpoint's training samples. docs/formats.md lists the file's arrays."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from qtlc.atomic import write_user_file
from qtlc.diagnostics import UserError
from qtlc.ir.fingerprints import Fingerprints, RowSketch, SplitFingerprints
from qtlc.store.checkpoint import load_checkpoint, read_unmigrated_checkpoint, save_checkpoint
from qtlc.store.checksummed_arrays import (
    DECODING_ERRORS,
    ChecksummedArrays,
    decode_arrays,
    encode_arrays,
    select_arrays,
)
from qtlc.store.migrations import extract_embedded_fingerprints

SUFFIX = ".fingerprints"
_HINT = "restore it, or delete it and write `saved(..., unseen=true)`"


def get_fingerprint_path(checkpoint_path: Path) -> Path:
    """Return the path of the fingerprint file that belongs to the checkpoint at `checkpoint_path`."""
    return checkpoint_path.with_name(checkpoint_path.name + SUFFIX)


def save_fingerprints(checkpoint_path: Path, fingerprints: Fingerprints) -> None:
    """Write `fingerprints` next to the checkpoint at `checkpoint_path`, which the file identifies by checksum."""
    arrays: dict[str, np.ndarray] = {}
    splits = []
    for index, split in enumerate(fingerprints.splits):
        entry: dict[str, object] = {"role": split.role, "columns": split.sketch and split.sketch.columns}
        if split.last_date is not None:
            entry["last_date"] = split.last_date
        splits.append(entry)
        arrays[f"{index}.hashes"] = split.hashes
        if split.thumbnails is not None:
            arrays[f"{index}.thumbnails"] = split.thumbnails
        if split.sketch is not None:
            arrays[f"{index}.mean"] = split.sketch.mean
            arrays[f"{index}.std"] = split.sketch.std
            arrays[f"{index}.resolution"] = split.sketch.resolution
            arrays[f"{index}.points"] = split.sketch.points
    checksum = read_unmigrated_checkpoint(checkpoint_path).checksum
    content = {"checkpoint": checksum, "splits": splits, "is_complete": fingerprints.is_complete}
    write_user_file(get_fingerprint_path(checkpoint_path), encode_arrays(content, arrays))


def load_fingerprints(checkpoint_path: Path) -> Fingerprints:
    """Return the fingerprints of the checkpoint at `checkpoint_path`.

    They are marked incomplete if the model needs a fingerprint file, and that is missing or is another model's.
    """
    sources = load_checkpoint(checkpoint_path).training_sources
    stored = read_unmigrated_checkpoint(checkpoint_path)
    fingerprints = extract_embedded_fingerprints(stored) or _read_fingerprint_file(checkpoint_path, stored.checksum)
    return replace(fingerprints or Fingerprints(is_complete=not sources.needs_fingerprints), sources=sources)


def strip_fingerprints(path: Path, output_path: Path) -> Path | None:
    """Copy the checkpoint at `path` to `output_path` in the current format, which embeds no fingerprints.

    Returns:
        The path of the separate fingerprint file, or None if the checkpoint has no fingerprints.
    """
    checkpoint = load_checkpoint(path)
    fingerprints = load_fingerprints(path)
    save_checkpoint(output_path, checkpoint)
    if not fingerprints.splits:
        return None
    save_fingerprints(output_path, fingerprints)
    return get_fingerprint_path(output_path)


def _read_fingerprint_file(checkpoint_path: Path, checksum: str) -> Fingerprints | None:
    """Return the stored fingerprints, or None if their file is missing or has another checkpoint's `checksum`."""
    path = get_fingerprint_path(checkpoint_path)
    if not path.is_file():
        return None
    try:
        document = decode_arrays(path.read_bytes(), path, _HINT)
        return _decode_fingerprints(document) if document.content["checkpoint"] == checksum else None
    except UserError:
        raise
    except DECODING_ERRORS as error:
        raise UserError(f"{path} is damaged; {_HINT}") from error


def _decode_fingerprints(document: ChecksummedArrays) -> Fingerprints:
    splits = []
    for index, entry in enumerate(document.content["splits"]):
        arrays = select_arrays(document.arrays, str(index))
        sketch = None
        if entry["columns"] is not None:
            sketch = RowSketch(
                tuple(entry["columns"]), arrays["mean"], arrays["std"], arrays["resolution"], arrays["points"]
            )
        thumbnails = arrays.get("thumbnails")
        splits.append(SplitFingerprints(entry["role"], arrays["hashes"], thumbnails, sketch, entry.get("last_date")))
    return Fingerprints(tuple(splits), document.content["is_complete"])
