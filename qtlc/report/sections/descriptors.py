"""The sections for `report expressibility`, `report entangling_capability` and `report effective_dimension`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from qtlc.ir.reports import Plot
from qtlc.report.document import EMPTY_CELL, Note, ReportBlock, ReportTable, Section, TableCell
from qtlc.report.metric_formats import MetricFormat
from qtlc.report.runs import TEST_AXIS, RunSet
from qtlc.report.sections.formatting import (
    format_labels,
    join_sentences,
    join_title,
    make_mean_and_range_cell,
    make_number_cell,
    make_text_cells,
)
from qtlc.report.sections.scopes import resolve_scope

_VALUE_FORMAT = MetricFormat("value", "decimal")
_COUNT_FORMAT = MetricFormat("count", "count")
_ENSEMBLE_NOTE = (
    "Each run samples 2,000 states with weights that are uniform in [0, 2π), without noise. The ansatz has every input "
    "at 0, and with data each state encodes a random test sample."
)
_SUMMARY_NOTE = "Entries are means over seeds and folds, with the minimum and the maximum."


class _Measurement(NamedTuple):
    """One run's values for a model or for one of its circuits.

    Attributes:
        subject: The name of the circuit if the model has several, and otherwise "".
        counts: Sizes that describe the subject, by column heading.
        values: The measured values, by column heading.
        reason: Why nothing was measured, if so.
    """

    subject: str
    counts: dict[str, int]
    values: dict[str, float]
    reason: str | None


def build_expressibility_section(runs: RunSet, report: Plot) -> Section:
    """Return a table of the expressibility of each cell's circuits."""
    note = (
        "The Kullback-Leibler divergence of the states' pairwise fidelities, in 75 bins, from those of Haar-random "
        "states (Sim, Johnson and Aspuru-Guzik, 2019). Lower is more expressive. Compare only equal numbers of qubits."
    )
    read = partial(_read_ensembles, "expressibility")
    return _build_section(runs, report, "Expressibility", read, join_sentences(note, _ENSEMBLE_NOTE))


def build_entangling_capability_section(runs: RunSet, report: Plot) -> Section:
    """Return a table of the entangling capability of each cell's circuits."""
    note = "The mean Meyer-Wallach measure, from 0 for product states to 1 (Sim, Johnson and Aspuru-Guzik, 2019)."
    read = partial(_read_ensembles, "entangling_capability")
    return _build_section(runs, report, "Entangling capability", read, join_sentences(note, _ENSEMBLE_NOTE))


def build_effective_dimension_section(runs: RunSet, report: Plot) -> Section:
    """Return a table of the effective dimension of each cell's model."""
    note = (
        "The global effective dimension for n training samples (Abbas et al., 2021), with all weights uniform in "
        "[−1, 1] and without noise. The Fisher information is averaged over the listed test samples, so its rank is at "
        "most that number times one less than the number of classes."
    )
    return _build_section(runs, report, "Effective dimension", _read_effective_dimension, note)


def _read_ensembles(descriptor: str, diagnostics: dict[str, Any]) -> Iterator[_Measurement]:
    """Yield the values of `descriptor` for each circuit in an evaluation's `diagnostics`."""
    entries = diagnostics.get("state_ensembles", [])
    for number, entry in enumerate(entries, start=1):
        ensembles = {"Ansatz": entry.get("ansatz"), "With data": entry.get("data")}
        values = {heading: ensemble[descriptor] for heading, ensemble in ensembles.items() if ensemble}
        subject = f"circuit {number}" if len(entries) > 1 else ""
        yield _Measurement(subject, {"Qubits": entry["qubits"]}, values, entry.get("reason"))


def _read_effective_dimension(diagnostics: dict[str, Any]) -> Iterator[_Measurement]:
    entry = diagnostics.get("effective_dimension")
    if entry is None:
        return
    if "reason" in entry:
        yield _Measurement("", {}, {}, entry["reason"])
    else:
        values = {f"n = {size:,}": value for size, value in zip(entry["data_sizes"], entry["dimensions"], strict=True)}
        yield _Measurement("", {"Weights": entry["weights"], "Samples": entry["samples"]}, values, None)


def _build_section(
    runs: RunSet,
    report: Plot,
    name: str,
    read_measurements: Callable[[dict[str, Any]], Iterator[_Measurement]],
    note: str,
) -> Section:
    """Return a table with a row for each cell and subject, and a warning for each reason that some were skipped."""
    scope = resolve_scope(runs, report.scope, [])
    title = join_title(name, scope.qualifier)
    axes = list(dict.fromkeys((*scope.panel_axes, *scope.runs.find_varying_axes()))) or [TEST_AXIS]
    measurements_by_row: dict[tuple[str, ...], list[_Measurement]] = {}
    skipped_names: dict[str, dict[str, None]] = {}
    for labels, cell in scope.runs.group_by(axes).items():
        for run in cell.members:
            for measurement in read_measurements(run.row.evaluation.diagnostics):
                if measurement.reason is None:
                    measurements_by_row.setdefault((*labels, measurement.subject), []).append(measurement)
                else:
                    skipped_name = join_title(format_labels(axes, labels), measurement.subject)
                    skipped_names.setdefault(measurement.reason, {})[skipped_name] = None
    blocks: list[ReportBlock] = []
    if measurements_by_row:
        blocks.append(_build_table(title, axes, measurements_by_row, join_sentences(note, _SUMMARY_NOTE, scope.note)))
    for reason, names in skipped_names.items():
        first_name, *other_names = names
        others = f" and {len(other_names):,} more" if other_names else ""
        blocks.append(Note(f"Not measured for {first_name}{others}, because {reason}.", is_warning=True))
    return Section(title, blocks or [Note("No finished run has a model that this report applies to.", is_warning=True)])


def _build_table(
    title: str, axes: Sequence[str], measurements_by_row: dict[tuple[str, ...], list[_Measurement]], note: str
) -> ReportTable:
    """Return the table of `measurements_by_row`, whose keys are the labels of `axes` followed by the subject."""
    all_measurements = [measurement for group in measurements_by_row.values() for measurement in group]
    count_headings = list(all_measurements[0].counts)
    value_headings = list(dict.fromkeys(heading for measurement in all_measurements for heading in measurement.values))
    name_headings = [*axes, "Circuit"] if any(key[-1] for key in measurements_by_row) else list(axes)
    rows = []
    for key, measurements in measurements_by_row.items():
        row = make_text_cells(key[: len(name_headings)])
        for heading in count_headings:
            row.append(_make_summary_cell([entry.counts[heading] for entry in measurements], _COUNT_FORMAT))
        for heading in value_headings:
            values = [entry.values[heading] for entry in measurements if heading in entry.values]
            row.append(_make_summary_cell(values, _VALUE_FORMAT) if values else EMPTY_CELL)
        rows.append(row)
    return ReportTable(title, [*name_headings, *count_headings, *value_headings], rows, note)


def _make_summary_cell(values: Sequence[float], value_format: MetricFormat) -> TableCell:
    """Return a cell with the mean of `values`, and their range unless they are all equal."""
    if min(values) == max(values):
        return make_number_cell(values[0], value_format.format_value)
    return make_mean_and_range_cell(values, value_format)
