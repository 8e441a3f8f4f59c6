"""The sections that qualify every result: failed, unfinished and flagged runs, and notes on the data."""

from qtlc.diagnostics import format_count
from qtlc.report.document import Note, ReportTable, Section
from qtlc.report.sections.formatting import join_sentences, join_title, make_text_cells
from qtlc.store import Failure, Row, StudyResults

_FAILURES_TITLE = "Failed and flagged runs"
_MAX_NAMED_FAILURES = 3


def build_notes_section(results: StudyResults) -> Section | None:
    """Return the warnings and notes that open the report, or None if there are none."""
    warnings = []
    if results.unfinished:
        unfinished_runs = format_count(results.unfinished, "run")
        warnings.append(f"The study stopped with {unfinished_runs} unfinished. The same command finishes it.")
    if results.failures:
        warnings.append(_describe_failures(results))
    if flagged_counts := describe_flagged_results(results):
        warnings.append(f"{flagged_counts} Means include them, and “{_FAILURES_TITLE}” names them.")
    warnings += list_saturation_notes(results)
    blocks = [Note(text, is_warning=True) for text in warnings] + [Note(text) for text in results.provenance.notes]
    return Section("Notes on this run", blocks) if blocks else None


def _describe_failures(results: StudyResults) -> str:
    names = [
        join_title(results.format_cell_name(failure.labels), f"seed {_format_seed(failure)}")
        for failure in results.failures[:_MAX_NAMED_FAILURES]
    ]
    ending = "; …" if len(results.failures) > len(names) else "."
    return (
        f"{format_count(len(results.failures), 'run')} failed: {'; '.join(names)}{ending} "
        "Means and pairs leave out the seeds that have a failure, which can favour a model that fails often."
    )


def list_saturation_notes(results: StudyResults) -> list[str]:
    """Return, for each test whose inputs were clipped by a scaler, the note of its first such run."""
    notes: dict[str, str] = {}
    for row in results.rows:
        if note := row.evaluation.diagnostics.get("saturation"):
            notes.setdefault(row.test, note)
    return [f"Test {test}: {note}" for test, note in notes.items()]


def describe_flagged_results(results: StudyResults) -> str:
    """Return sentences that count the results that predict a single class, and those with a concentrated kernel."""
    flagged_evaluations = [row.evaluation for row in results.rows if row.evaluation.flags]
    collapsed_count = sum(evaluation.is_collapsed for evaluation in flagged_evaluations)
    other_count = len(flagged_evaluations) - collapsed_count
    total = format_count(len(results.rows), "result")
    return join_sentences(
        f"{collapsed_count:,} of {total} collapsed to one class." if collapsed_count else "",
        f"{other_count:,} of {total} had a concentrated kernel." if other_count else "",
    )


def build_data_section(results: StudyResults) -> Section | None:
    """Return the summary of each data set that the study read, or None if it recorded none."""
    summaries = [Note(summary) for summary in results.provenance.data]
    return Section("Data", summaries) if summaries else None


def build_failures_section(results: StudyResults) -> Section | None:
    """Return the tables of failed runs and flagged results, or None if there are neither."""
    axes = [axis.name for axis in results.axes]
    failure_rows = [
        make_text_cells([*failure.labels, _format_seed(failure), failure.step, failure.message])
        for failure in results.failures
    ]
    seeds_by_flag: dict[tuple[tuple[str, ...], str, str], list[str]] = {}
    for row in results.rows:
        if row.evaluation.flags:
            key = (row.labels, row.test, " ".join(row.evaluation.flags))
            seeds_by_flag.setdefault(key, []).append(_format_seed(row))
    flag_rows = [
        make_text_cells([*labels, test, ", ".join(seeds), flags])
        for (labels, test, flags), seeds in seeds_by_flag.items()
    ]
    tables = []
    if failure_rows:
        tables.append(ReportTable("Failed runs", [*axes, "Seed", "Step", "Cause"], failure_rows))
    if flag_rows:
        tables.append(ReportTable("Flagged results", [*axes, "test", "Seeds", "Flag"], flag_rows))
    return Section(_FAILURES_TITLE, tables) if tables else None


def _format_seed(run: Row | Failure) -> str:
    return str(run.seed) if run.fold is None else f"{run.seed} (fold {run.fold})"
