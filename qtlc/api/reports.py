"""Rebuild reports from stored results."""

from collections.abc import Callable, Iterator
from pathlib import Path

from qtlc.diagnostics import UserError
from qtlc.report import write_report
from qtlc.store import StudyResults, load_results, save_results
from qtlc.store.lock import lock_directory
from qtlc.store.manifest import RECORD_FILE


def rebuild_reports(directory: Path, log_message: Callable[[str], None]) -> Iterator[tuple[Path, StudyResults]]:
    """Rewrite the result files and the report of each study under `directory`.

    Args:
        directory: The directory of one study, or the `--out` directory of a run.
        log_message: Receives messages for the user, such as that another process holds a study's lock.

    Yields:
        Each study's directory and results, after its files are written.
    """
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory; give the --out directory of a run, or one study's in it")
    for study_directory in _find_study_directories(directory):
        with lock_directory(study_directory, log_message):
            results = load_results(study_directory)
            save_results(study_directory, results)
            write_report(study_directory)
        yield study_directory, results


def _find_study_directories(directory: Path) -> list[Path]:
    if _is_study_directory(directory):
        return [directory]
    study_directories = sorted(filter(_is_study_directory, directory.iterdir()))
    if not study_directories:
        raise UserError(f"{directory} holds no results; `qtlc run SPEC --out {directory}` makes them")
    return study_directories


def _is_study_directory(path: Path) -> bool:
    return (path / RECORD_FILE).exists() or (path / "steps").is_dir()
