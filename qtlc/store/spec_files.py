"""The copies of a spec and of every file that it uses, which a run directory keeps under `spec/`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from qtlc.store.results import Provenance

SPEC_DIRECTORY = "spec"
_UNNAMED_SPEC = "spec.qtl"


def record_spec_files(provenance: Provenance, spec_path: Path | None, used_files: Mapping[Path, str]) -> Provenance:
    """Return `provenance` with the spec's path and the text of each file that it uses.

    Paths are made relative to the files' common directory, which keeps every relative `use` valid.

    Args:
        provenance: The provenance to extend.
        spec_path: The path of the spec, or None if it was given as a string.
        used_files: The text of each `use`d file, by path.
    """
    main_path = Path(os.path.abspath(spec_path or _UNNAMED_SPEC))  # noqa: PTH100  # without following links
    paths = {Path(os.path.abspath(path)): text for path, text in used_files.items()}  # noqa: PTH100
    root = Path(os.path.commonpath([path.parent for path in (main_path, *paths)]))
    return replace(
        provenance,
        spec_path=main_path.relative_to(root).as_posix(),
        used_files={path.relative_to(root).as_posix(): text for path, text in paths.items()},
    )


def list_spec_files(provenance: Provenance) -> dict[str, bytes]:
    """Return the files of `spec/` that `provenance` records, by their paths in the run directory."""
    if not provenance.spec_path:
        return {}
    texts = {provenance.spec_path: provenance.spec_text, **provenance.used_files}
    return {f"{SPEC_DIRECTORY}/{path}": text.encode() for path, text in texts.items() if _is_contained(path)}


def _is_contained(path: str) -> bool:
    """Return whether the relative `path` stays inside its directory.

    A record is untrusted input, and must not make `qtlc report` write outside the run directory.
    """
    return not PurePosixPath(path).is_absolute() and not Path(path).anchor and ".." not in Path(path).parts
