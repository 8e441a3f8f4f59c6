"""Protects users' files in a run directory from being overwritten.

The manifest maps the path of each result and report file that qtlc wrote to the digests that its content may have.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from qtlc.atomic import write_atomically
from qtlc.diagnostics import UserError
from qtlc.store.checksummed_json import CorruptFileError, compute_sha256, read_checksummed_json
from qtlc.store.output_files import find_backup_path
from qtlc.store.spec_files import SPEC_DIRECTORY

RECORD_FILE = "record.json"
RESULTS_FILE = "results.csv"
REPORT_FILE = "report.html"
_MANIFEST_FILE = ".written.json"
_REPORT_ASSET_PATTERN = re.compile(
    r"tables/table-\d+\.(csv|tex)|figures/figure-\d+\.(svg|pdf)|figures/circuit-\d+\.svg"
)
_STEP_FILE_GLOB = "[0-9a-f]" * 32 + ".json"


def list_report_files(directory: Path) -> list[str]:
    """Return the relative paths of the files in `directory` that are named like a report, table or figure."""
    names = [REPORT_FILE] if (directory / REPORT_FILE).exists() else []
    asset_paths = [*directory.glob("tables/*"), *directory.glob("figures/*")]
    asset_names = [path.relative_to(directory).as_posix() for path in asset_paths]
    return names + sorted(filter(_REPORT_ASSET_PATTERN.fullmatch, asset_names))


def check_output_directory(directory: Path) -> None:
    """Raise UserError if qtlc has never written to `directory`, and a run would replace a file in it."""
    if (directory / _MANIFEST_FILE).exists() or _has_record(directory):
        return
    if any(directory.glob(f"steps/{_STEP_FILE_GLOB}")):
        return
    conflicts = [name for name in (RECORD_FILE, RESULTS_FILE) if (directory / name).exists()]
    conflicts += list_report_files(directory)
    if conflicts:
        raise UserError(
            f"{directory} holds {', '.join(conflicts[:4])}, which qtlc did not write and would replace; "
            "choose another --out, or rename the study"
        )


def back_up_modified_files(directory: Path, log_message: Callable[[str], None]) -> None:
    """Rename each result or report file in `directory` that differs from the manifest, and log its new name.

    Without a manifest, modifications cannot be detected and nothing is renamed.
    """
    manifest = _read_manifest(directory)
    if manifest is None:
        return
    for name in (RESULTS_FILE, *list_report_files(directory)):
        path = directory / name
        if path.exists() and compute_sha256(path.read_bytes()) not in manifest.get(name, ()):
            backup_path = path.rename(find_backup_path(path))
            log_message(f"{path} was modified after qtlc wrote it, so it is kept as {backup_path.name}")


def write_managed_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write `files`, a mapping from relative paths to content, into `directory`, and record them in the manifest.

    The manifest is written first, with the digests of both the old and the new content, so it stays valid if the
    process stops between the writes. A modified copy of a spec is backed up.
    """
    manifest = _read_manifest(directory)
    if manifest is None:
        manifest = {name: [compute_sha256((directory / name).read_bytes())] for name in list_report_files(directory)}
    for name, content in files.items():
        path = directory / name
        if name.startswith(f"{SPEC_DIRECTORY}/") and path.is_file():
            existing = path.read_bytes()
            if existing != content and compute_sha256(existing) not in manifest.get(name, ()):
                path.rename(find_backup_path(path))
        manifest[name] = [compute_sha256(content)]
        if path.is_file():
            manifest[name].append(compute_sha256(path.read_bytes()))
    write_atomically(directory / _MANIFEST_FILE, json.dumps(manifest).encode())
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(directory / name, content)


def _read_manifest(directory: Path) -> dict[str, list[str]] | None:
    """Return the allowed digests of each file in `directory`, or None if it has no manifest."""
    try:
        return dict(json.loads((directory / _MANIFEST_FILE).read_bytes()))
    except FileNotFoundError:
        return None
    except ValueError, TypeError:
        return {}  # with a corrupt manifest, every file counts as the user's


def _has_record(directory: Path) -> bool:
    with suppress(OSError, CorruptFileError):
        read_checksummed_json(directory / RECORD_FILE)
        return True
    return False
