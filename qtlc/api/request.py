"""Validate a spec and the options of `run` or `plan`, and resolve them to the studies to execute."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from qtlc.backends.dispatch import BACKEND_NAMES
from qtlc.data import SearchPaths
from qtlc.diagnostics import UserError
from qtlc.elaborate import Spec, load, loads
from qtlc.ir.study import Study
from qtlc.store import Provenance
from qtlc.store.spec_files import record_spec_files
from qtlc.study.selection import require_known_name, select_studies
from qtlc.study.settings import RunSettings

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class RunRequest:
    """The validated input of `run` and `plan`.

    Attributes:
        spec: The spec, with the overrides applied.
        studies: The selected studies, with only the selected cells and seeds.
        settings: The search paths, the back end and the GPU flag.
        provenance: The spec's text and the options that change results, to store with those results.
    """

    spec: Spec
    studies: list[Study]
    settings: RunSettings
    provenance: Provenance


def make_request(
    spec: Spec | PathLike,
    data: PathLike | None = None,
    overrides: Mapping[str, object] | None = None,
    only: Mapping[str, object] | None = None,
    study: str | Iterable[str] | None = None,
    seeds: int | None = None,
    backend: str = "native",
    gpu: bool = False,
) -> RunRequest:
    """Load `spec` and apply the options, which are those of `qtlc.run`. `overrides` is its `set`.

    Raises:
        UserError: If the spec or an option is invalid, or the spec has no study.
    """
    require_known_name(backend, BACKEND_NAMES, "--backend: there is no back end")
    check_positive_count("--seeds", seeds)
    data_directory = None if data is None else Path(data).expanduser().absolute()
    if data_directory is not None and not data_directory.is_dir():
        raise UserError(f"--data: {data} is not a directory")
    if gpu and backend != "native":
        raise UserError(f"--gpu works with the native back end, and not with {backend}")

    spec = _load_with_overrides(spec, overrides or {})
    spec_name = spec.path.name if spec.path else "the spec"
    if not spec.study_names:
        raise UserError(f"{spec_name} has no `study`, so there is nothing to run; `qtlc new` writes an example")
    label_filters = {axis: _to_text_list(labels) for axis, labels in (only or {}).items()}
    study_names = dict.fromkeys(_to_text_list(study or spec.study_names))
    studies = select_studies([spec.study(name) for name in study_names], label_filters, seeds)

    recorded_options = {"backend": backend}
    if gpu:
        recorded_options["gpu"] = "true"
    if seeds:
        recorded_options["seeds"] = str(seeds)
    recorded_options |= {f"set {name}": text for name, text in spec.overrides.items()}
    recorded_options |= {f"only {axis}": ", ".join(labels) for axis, labels in label_filters.items()}
    provenance = record_spec_files(Provenance(spec_name, spec.text, recorded_options), spec.path, spec.used_files)
    settings = RunSettings(SearchPaths(spec.directory, data_directory), backend, gpu)
    return RunRequest(spec, studies, settings, provenance)


def check_positive_count(option: str, count: int | None) -> None:
    """Raise `UserError` unless `count`, the value of the command-line `option`, is None or a positive integer."""
    if count is not None and (not isinstance(count, int) or count < 1):
        raise UserError(f"{option} takes a positive integer, not {count!r}")


def _load_with_overrides(spec: Spec | PathLike, overrides: Mapping[str, object]) -> Spec:
    """Return `spec`, loaded if it is a path, with `overrides` added to any that it already has."""
    override_texts = {name: _to_text(value) for name, value in overrides.items()}
    if not isinstance(spec, Spec):
        return load(spec, override_texts)
    return loads(spec.text, spec.overrides | override_texts, spec.path) if override_texts else spec


def _to_text_list(value: object) -> list[str]:
    """Return `_to_text` of each element of `value`, or of `value` itself if it is a string or not iterable."""
    elements = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [_to_text(element) for element in elements]


def _to_text(value: object) -> str:
    """Return `value` as it would be typed on the command line: a string unchanged, and anything else as QTL."""
    return value if isinstance(value, str) else _format_qtl_value(value)


def _format_qtl_value(value: object) -> str:
    """Return the QTL literal for the Python `value`."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | os.PathLike):
        return f'"{os.fspath(value)}"'
    if isinstance(value, Mapping):
        return "[" + ", ".join(f'"{label}": {_format_qtl_value(element)}' for label, element in value.items()) + "]"
    if isinstance(value, Iterable):
        return f"[{', '.join(map(_format_qtl_value, value))}]"
    return str(value)
