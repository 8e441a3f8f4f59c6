"""Locates and hashes the files that a `start` step reads: a saved checkpoint, and local weights of backbones."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from qtlc.data import SearchPaths
from qtlc.data.paths import get_file_signature
from qtlc.diagnostics import Diagnostic, SpecError, UserError
from qtlc.ir.base.component import Component
from qtlc.ir.fingerprints import Fingerprints
from qtlc.ir.model import Model
from qtlc.ir.records import compute_content_key
from qtlc.ir.steps import Saved, Start
from qtlc.store.checkpoint import load_checkpoint
from qtlc.store.fingerprint_file import load_fingerprints


@dataclass(frozen=True, eq=False)
class ResolvedStart:
    """A `start` step whose files have been located and hashed.

    Attributes:
        step: The step, with absolute paths.
        model: The model that it starts, which is read from the checkpoint for `saved(...)`.
        file_digests: The SHA-256 digest of each file that it reads, by path.
        key: A content key that covers the step and those files.
        fingerprints: The fingerprints of a saved model's training samples.
    """

    step: Start
    model: Model
    file_digests: dict[str, str]
    key: str
    fingerprints: Fingerprints = field(default_factory=Fingerprints)


class StartResolver:
    """Resolves `start` steps, and hashes each of their files once."""

    def __init__(self, search_paths: SearchPaths) -> None:
        self._search_paths = search_paths
        self._digests: dict[str, str] = {}
        self._file_signatures: dict[str, object] = {}
        self._resolved_starts: dict[tuple[Start, str], ResolvedStart] = {}

    def resolve_start(self, step: Start) -> ResolvedStart:
        """Return the resolved form of `step`. Raise SpecError if one of its files is missing or invalid."""
        name = step.model.name if isinstance(step.model, Model) else ""
        if (resolved_start := self._resolved_starts.get((step, name))) is None:
            try:
                resolved_start = self._resolved_starts[step, name] = self._resolve_uncached(step)
            except UserError as error:
                raise SpecError(Diagnostic(str(error), step.span)) from error
        return resolved_start

    def check_files_unchanged(self, paths: Iterable[str]) -> None:
        """Raise UserError if a file in `paths` has changed since it was hashed.

        This prevents a result from being stored under the key of content that did not produce it.
        """
        for path in paths:
            if (
                get_file_signature(Path(path)) != self._file_signatures[path]
                and _hash_file(Path(path)) != self._digests[path]
            ):
                raise UserError(f"{path} changed while the study was running; run the same command again")

    def _resolve_uncached(self, step: Start) -> ResolvedStart:
        file_digests: dict[str, str] = {}

        def resolve_path(spec_path: str) -> str:
            path = str(self._search_paths.find(spec_path))
            if path not in self._digests:
                self._file_signatures[path] = get_file_signature(Path(path))
                self._digests[path] = _hash_file(Path(path))
            file_digests[path] = self._digests[path]
            return path

        step = map_start_paths(step, resolve_path)
        if isinstance(step.model, Model):
            return ResolvedStart(step, step.model, file_digests, compute_content_key(step, *file_digests.values()))
        checkpoint = load_checkpoint(Path(step.model.path))
        model = checkpoint.model
        # A checkpoint holds only the path of a frozen backbone's weights, so that file is part of the key.
        for feature in model.features:
            _map_component_paths(feature, resolve_path)
        key = compute_content_key(step.keep, model, *file_digests.values())
        return ResolvedStart(step, model, file_digests, key, load_fingerprints(Path(step.model.path)))


def map_start_paths(step: Start, map_path: Callable[[str], str]) -> Start:
    """Return `step` with `map_path` applied to each file path in it."""
    if isinstance(step.model, Saved):
        return replace(step, model=replace(step.model, path=map_path(step.model.path)))
    return replace(step, model=map_model_paths(step.model, map_path))


def map_model_paths(model: Model, map_path: Callable[[str], str]) -> Model:
    """Return `model` with `map_path` applied to each file path in its features and stages."""
    features = tuple(_map_component_paths(feature, map_path) for feature in model.features)
    stages = tuple(_map_component_paths(stage, map_path) for stage in model.stages)
    return replace(model, features=features, stages=stages)


def _map_component_paths[T](component: T, map_path: Callable[[str], str]) -> T:
    if not isinstance(component, Component):
        return component
    mapped_paths: dict[str, Any] = {
        name: map_path(path) for name in component.file_fields if (path := getattr(component, name))
    }
    return replace(component, **mapped_paths)


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
