"""`Checkpoint`, the complete state of a model, and its safetensors file with JSON in the header.

docs/formats.md lists the arrays. The string keys in `Checkpoint.to_bytes` are part of the stored format.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qtlc.atomic import write_user_file
from qtlc.components.registry import resolve_stored_plug_in
from qtlc.diagnostics import SpecError, UserError
from qtlc.ir.data import InputSchema
from qtlc.ir.model import Model, Selection
from qtlc.ir.records import from_json, to_json
from qtlc.ir.targets import TargetKind, get_target_kind
from qtlc.ir.tasks import LearningTask
from qtlc.ir.training_sources import TrainingSources
from qtlc.ir.verification import verify_model
from qtlc.store.checksummed_arrays import (
    DECODING_ERRORS,
    ChecksummedArrays,
    decode_arrays,
    encode_arrays,
    select_arrays,
)
from qtlc.store.checksummed_json import to_compact_json
from qtlc.store.migrations import migrate_checkpoint

SUFFIX = ".safetensors"
TARGETS_PREFIX = "targets"  # of the names of the arrays that standardise regression targets
EMPTY_SELECTION = Selection((), head=False, features=False)
_HINT = "a run's `results.csv` names its checkpoints, and running the spec again remakes them"


class InactiveHead(NamedTuple):
    """A head that training on another task replaced. It becomes active again when its own task is used.

    Attributes:
        keyword: The DSL name of the head, such as "svm".
        classes: The names of its classes or regression targets, in output order.
        arrays: Its arrays, under the names that they have while it is active.
        task: The task that it was trained on, or None if that was not recorded.
    """

    keyword: str
    classes: tuple[str, ...]
    arrays: Mapping[str, np.ndarray]
    task: LearningTask | None = None

    @property
    def target_kind(self) -> TargetKind:
        """Whether the head predicts classes or regression targets."""
        return _infer_target_kind(self.arrays)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """An immutable model state: the architecture, its learned arrays, and a record of its training.

    Attributes:
        model: The architecture. Each `fixed draw` in it holds the seed of the run.
        arrays: The weights and fitted statistics, by name. An array is absent until data have determined its shape.
        classes: The names of the classes or regression targets, in the order of the head's outputs.
        input_schema: The schema of the most recent training samples.
        frozen: The layers that training must leave unchanged.
        step_count: The number of `train` and `reinit` steps so far. It gives each step its own random generators.
        inactive_heads: The heads of the tasks that the model was trained on earlier.
        training_sources: The data sources that the model was trained on.
        task: The task of the active head, or None if that was not recorded.
        is_head_trained: False while the head for `classes` still has its random initial weights.
    """

    model: Model
    arrays: Mapping[str, np.ndarray]
    classes: tuple[str, ...] = ()
    input_schema: InputSchema | None = None
    frozen: Selection = EMPTY_SELECTION
    step_count: int = 0
    inactive_heads: tuple[InactiveHead, ...] = ()
    training_sources: TrainingSources = field(default_factory=TrainingSources)
    task: LearningTask | None = None
    is_head_trained: bool = True

    @property
    def target_kind(self) -> TargetKind:
        """Whether the active head predicts classes or regression targets."""
        return _infer_target_kind(self.arrays)

    def get_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the arrays under `prefix`, such as "stages.0", keyed by the remainder of their names."""
        return select_arrays(self.arrays, prefix)

    def to_bytes(self) -> bytes:
        """Return the content of the checkpoint file. Equal checkpoints give equal bytes."""
        content = {
            "name": self.model.name,
            "classes": self.classes,
            "layout": to_json(self.input_schema),
            "frozen": to_json(self.frozen),
            "age": self.step_count,
            "model": _encode_model(self.model),
            "shelf": [[head.keyword, head.classes, to_json(head.task)] for head in self.inactive_heads],
            "seen": to_json(self.training_sources),
            "task": to_json(self.task),
            "is_head_trained": self.is_head_trained,
        }
        arrays = dict(self.arrays)
        for index, head in enumerate(self.inactive_heads):
            arrays |= {f"shelf.{index}.{name}": array for name, array in head.arrays.items()}
        return encode_arrays(content, arrays)

    @classmethod
    def from_bytes(cls, file_bytes: bytes, origin: object = "the checkpoint") -> Checkpoint:
        """Decode `file_bytes`, a checkpoint of any supported format. `origin` names the file in error messages.

        Raises:
            UserError: The bytes are corrupt, are not a checkpoint, have a newer format, or need a missing plug-in.
        """
        with _report_corruption(origin):
            return _decode_checkpoint(migrate_checkpoint(decode_arrays(file_bytes, origin, _HINT)))


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `path` atomically."""
    write_user_file(path, checkpoint.to_bytes())


def load_checkpoint(path: Path) -> Checkpoint:
    """Read the checkpoint at `path`. Raise UserError if it cannot be read or decoded."""
    return Checkpoint.from_bytes(_read_bytes(path), path)


def read_unmigrated_checkpoint(path: Path) -> ChecksummedArrays:
    """Return the content, arrays and checksum of the checkpoint at `path`, in the format of the file."""
    with _report_corruption(path):
        return decode_arrays(_read_bytes(path), path, _HINT)


def _infer_target_kind(arrays: Mapping[str, np.ndarray]) -> TargetKind:
    return get_target_kind(f"{TARGETS_PREFIX}.mean" in arrays)


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read the checkpoint {path}: {error.strerror}") from None


@contextmanager
def _report_corruption(origin: object) -> Iterator[None]:
    """Convert decoding errors to a UserError that names the file `origin`."""
    try:
        yield
    except UserError:
        raise
    except DECODING_ERRORS as error:
        raise UserError(f"{origin} is damaged, or is not a qtlc checkpoint; {_HINT}") from error


def _decode_checkpoint(stored: ChecksummedArrays) -> Checkpoint:
    content = stored.content
    arrays = stored.arrays
    inactive_heads = tuple(
        InactiveHead(keyword, tuple(classes), select_arrays(arrays, f"shelf.{index}"), from_json(task))
        for index, (keyword, classes, task) in enumerate(content["shelf"])
    )
    return Checkpoint(
        model=_decode_model(to_compact_json(content["model"]), content["name"]),
        arrays={name: array for name, array in arrays.items() if not name.startswith("shelf.")},
        classes=from_json(content["classes"]),
        input_schema=from_json(content["layout"]),
        frozen=from_json(content["frozen"]),
        step_count=content["age"],
        inactive_heads=inactive_heads,
        training_sources=from_json(content["seen"], resolve_stored_plug_in),
        task=from_json(content["task"]),
        is_head_trained=content["is_head_trained"],
    )


# A study writes and reads thousands of checkpoints of a few models.
_encode_model = lru_cache(maxsize=64)(to_json)


@lru_cache(maxsize=64)
def _decode_model(text: str, name: str) -> Model:
    """Return the model that the JSON `text` encodes, with `name`. Raise ValueError if its IR is malformed."""
    model = replace(from_json(json.loads(text), resolve_stored_plug_in), name=name)
    try:
        verify_model(model)
    except SpecError as error:
        raise ValueError(str(error)) from error
    return model
