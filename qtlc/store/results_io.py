"""Saves and loads a study's results: `record.json` holds all of them, and `results.csv` a table of the rows."""

from pathlib import Path

from qtlc.diagnostics import UserError
from qtlc.store.checksummed_json import CorruptFileError, read_checksummed_json, write_checksummed_json
from qtlc.store.manifest import RECORD_FILE, RESULTS_FILE, write_managed_files
from qtlc.store.migrations import migrate_record
from qtlc.store.results import StudyResults
from qtlc.store.results_table import build_result_table, format_csv
from qtlc.store.serialization import decode_results, encode_results
from qtlc.store.spec_files import list_spec_files


def save_results(directory: Path, results: StudyResults) -> None:
    """Write `results` to the run `directory` as `results.csv`, `spec/` and `record.json`."""
    files = {RESULTS_FILE: format_csv(build_result_table(results)).encode(), **list_spec_files(results.provenance)}
    write_managed_files(directory, files)
    write_checksummed_json(directory / RECORD_FILE, encode_results(results))


def load_results(folder: Path) -> StudyResults:
    """Read the results of one study from its `record.json`, in any supported format.

    Args:
        folder: The study's run directory, such as `Path("runs/transfer")`.

    Returns:
        The study's rows, failures and provenance.

    Raises:
        UserError: The record is missing or corrupt, or has a newer format.
    """
    path = folder / RECORD_FILE
    hint = "run the spec again, which reuses every finished step"
    try:
        return decode_results(migrate_record(read_checksummed_json(path)))
    except FileNotFoundError, NotADirectoryError:
        raise UserError(f"{folder} holds no results: {RECORD_FILE} is missing; {hint}") from None
    except CorruptFileError, KeyError, TypeError:
        raise UserError(f"{path} is damaged; {hint}") from None
