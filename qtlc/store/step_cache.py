"""Stores finished steps by key: a record in `steps/` and, if the step changed the model, a file in `checkpoints/`."""

from dataclasses import replace
from pathlib import Path

from qtlc.atomic import write_atomically
from qtlc.store.checksummed_json import CorruptFileError, compute_sha256, read_checksummed_json, write_checksummed_json
from qtlc.store.migrations import migrate_step_record
from qtlc.store.outcomes import StepRecord
from qtlc.store.serialization import decode_step_record, encode_step_record


def has_step_record(directory: Path, key: str) -> bool:
    """Return whether the run `directory` has a record of the step `key`, without verifying it."""
    return _get_record_path(directory, key).exists()


def get_checkpoint_name(key: str) -> str:
    """Return the path of the checkpoint of the step `key`, relative to its run directory."""
    return f"checkpoints/{key}.safetensors"


class StepCache:
    """The finished steps in one run directory. A step that a sibling directory holds is copied in on demand.

    Attributes:
        directory: The run directory.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._sibling_directories = {
            path.stem: path.parents[1]
            for path in directory.parent.glob("*/steps/*.json")
            if path.parents[1] != directory
        }

    def load_step(self, key: str) -> StepRecord | None:
        """Return the record of the step `key`, or None if that step has not finished.

        Raises:
            CorruptFileError: The record or its checkpoint does not match its checksum.
        """
        if stored_step := _read_step(self.directory, key):
            return stored_step[0]
        if key in self._sibling_directories and (stored_step := _read_step(self._sibling_directories[key], key)):
            return self.save_step(key, *stored_step)
        return None

    def save_step(self, key: str, record: StepRecord, checkpoint: bytes | None) -> StepRecord:
        """Store the `record` and any `checkpoint` of the step `key`, and return the record with its digest set.

        The record is written last, so a step that has a record is complete.
        """
        if checkpoint is not None:
            (self.directory / "checkpoints").mkdir(exist_ok=True)
            write_atomically(self.directory / get_checkpoint_name(key), checkpoint)
            record = replace(record, checkpoint_digest=compute_sha256(checkpoint))
        (self.directory / "steps").mkdir(exist_ok=True)
        write_checksummed_json(_get_record_path(self.directory, key), encode_step_record(record, key))
        return record

    def read_checkpoint(self, key: str) -> bytes:
        """Return the bytes of the checkpoint of the step `key`."""
        return (self.directory / get_checkpoint_name(key)).read_bytes()


def _get_record_path(directory: Path, key: str) -> Path:
    return directory / "steps" / f"{key}.json"


def _read_step(directory: Path, key: str) -> tuple[StepRecord, bytes | None] | None:
    """Return the verified record and checkpoint bytes of the step `key`, or None if `directory` has no record."""
    try:
        content = read_checksummed_json(_get_record_path(directory, key))
    except FileNotFoundError:
        return None
    try:
        record, stored_key = decode_step_record(migrate_step_record(content))
    except (KeyError, TypeError) as error:
        raise CorruptFileError from error
    if stored_key != key:
        raise CorruptFileError
    if record.checkpoint_digest is None:
        return record, None
    path = directory / get_checkpoint_name(key)
    if not path.exists():
        raise CorruptFileError
    checkpoint = path.read_bytes()
    if compute_sha256(checkpoint) != record.checkpoint_digest:
        raise CorruptFileError
    return record, checkpoint
