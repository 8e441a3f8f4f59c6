"""The section for `report drop` and `report retention`."""

from collections.abc import Mapping
from dataclasses import replace

from qtlc.ir.reports import Robustness
from qtlc.report.document import Figure, Note, ReportBlock, ReportTable, Section, TableCell
from qtlc.report.metric_formats import MetricFormat
from qtlc.report.runs import TEST_AXIS, Labels, RunSet
from qtlc.report.sections.difference_blocks import DIFFERENCE_HEADER, describe_test_method, make_difference_cells
from qtlc.report.sections.formatting import (
    format_range,
    join_sentences,
    join_title,
    make_estimate_cell,
    make_number_cell,
    make_text_cells,
)
from qtlc.report.sections.method_notes import describe_averaging, describe_budgets, describe_intervals
from qtlc.report.sections.panels import (
    MAX_PANELS,
    EstimateSeries,
    assign_styles,
    build_bar_panel,
    build_series_panel,
    make_marker_legend,
)
from qtlc.report.sections.scopes import ResolvedScope, resolve_scope
from qtlc.report.statistics.degradation import Degradation, compute_drop_difference, estimate_degradation
from qtlc.report.statistics.differences import correct_family

_RETENTION_FORMAT = MetricFormat("retention", "decimal")
_DEFINITIONS = {
    "drop": "The drop is large − small; the absolute drop is the magnitude of each cell's mean drop.",
    "retention": "Retention is small / large, of each cell's means. A model at chance retains everything.",
}


def build_robustness_section(runs: RunSet, report: Robustness) -> Section:
    """Return the figure and tables of the drop or retention that `report` requests."""
    row_axes = [axis for axis in (report.columns, report.along) if axis]
    displayed_axes = [*row_axes, TEST_AXIS] if report.axis == TEST_AXIS else row_axes
    scope = resolve_scope(runs, report.scope, displayed_axes, subtracted_axis=report.axis)
    metric_format = scope.metric_format
    subject = f"Drop in {metric_format.name}" if report.kind == "drop" else f"Retention of {metric_format.name}"
    title = join_title(f"{subject} from {report.axis} = {report.large} to {report.small}", scope.qualifier)

    degradations_by_panel: dict[str, dict[Labels, Degradation]] = {}
    tables = []
    for panel_name, panel_runs in scope.group_panels().items():
        entries = panel_runs.group_by(row_axes)
        degradations = {}
        rows = []
        for labels, entry in entries.items():
            if degradation := estimate_degradation(entry, report):
                degradations[labels] = degradation
                rows.append(make_text_cells(labels) + _make_row(degradation, report, scope))
        if not degradations:
            continue
        degradations_by_panel[panel_name] = degradations
        averaging = describe_averaging(entry.filter_by_label(report.axis, report.large) for entry in entries.values())
        note = join_sentences(describe_intervals(runs, metric_format), _DEFINITIONS[report.kind], averaging, scope.note)
        header = [*row_axes, *_make_header(report, metric_format)]
        tables.append(ReportTable(join_title(title, panel_name), header, rows, note))
    if not tables:
        warning = join_sentences(scope.note, "No cell has finished runs at both labels.")
        return Section(title, [Note(warning, is_warning=True)])

    blocks: list[ReportBlock] = []
    if passes := _describe_passes(scope.runs, report):
        blocks.append(Note(passes))
    if row_axes and len(tables) <= MAX_PANELS:
        blocks.append(_build_figure(title, degradations_by_panel, report, scope))
    blocks += tables
    if comparison_table := _build_drop_comparison_table(scope, report):
        blocks.append(comparison_table)
    return Section(title, blocks)


def _build_drop_comparison_table(scope: ResolvedScope, report: Robustness) -> ReportTable | None:
    """Return the tests of each column's drop against that of `report.against`, as one family, or None without any."""
    if report.columns is None or report.against is None:
        return None
    group_axes = [*scope.panel_axes, report.along] if report.along else list(scope.panel_axes)
    row_labels = []
    differences = []
    for labels, group in scope.runs.group_by(group_axes).items():
        sides = group.group_by_label(report.columns)
        if baseline := sides.pop(report.against, None):
            for side in sides.values():
                row_labels.append(labels)
                differences.append(compute_drop_difference(side, baseline, report.columns, report))
    if not differences:
        return None
    family = correct_family(differences)
    # These settings make a verdict read "a is lower", which says nothing about which model is better.
    drop_format = replace(scope.metric_format.make_difference_format("drop"), improvement_sign=-1, is_test_metric=False)
    rows = [
        make_text_cells(labels) + make_difference_cells(difference, drop_format)
        for labels, difference in zip(row_labels, family, strict=True)
    ]
    budgets = describe_budgets(scope.runs.group_by_label(report.columns))
    note = join_sentences(describe_test_method(family, scope.runs, scope.metric_format), budgets, scope.note)
    title = join_title(f"{drop_format.heading} against that of {report.against}", scope.qualifier)
    return ReportTable(title, [*group_axes, *DIFFERENCE_HEADER], rows, note)


def _get_summary_format(report: Robustness, metric_format: MetricFormat) -> MetricFormat:
    """Return the format of `Degradation.summary`."""
    return metric_format.make_difference_format("absolute drop") if report.kind == "drop" else _RETENTION_FORMAT


def _make_header(report: Robustness, metric_format: MetricFormat) -> list[str]:
    header = [f"{metric_format.heading} at {label}" for label in (report.large, report.small)]
    if report.kind == "drop":
        header.append(metric_format.make_difference_format("drop").heading)
    return [*header, _get_summary_format(report, metric_format).heading, "Cells"]


def _make_row(degradation: Degradation, report: Robustness, scope: ResolvedScope) -> list[TableCell]:
    """Return the cells of `degradation` under `_make_header`."""
    estimates = [degradation.large, degradation.small]
    if report.kind == "drop":
        estimates.append(degradation.signed_drop)
    seed_count = scope.runs.seed_count
    cells = [make_estimate_cell(estimate, scope.metric_format, seed_count) for estimate in estimates]
    cells.append(make_estimate_cell(degradation.summary, _get_summary_format(report, scope.metric_format), seed_count))
    return [*cells, make_number_cell(degradation.cell_count, str)]


def _describe_passes(runs: RunSet, report: Robustness) -> str:
    """Return a sentence on the passes over the training set at both settings, or "" if either took no step.

    An equal number of steps on fewer samples means more passes, which favours the small setting.
    """
    clauses = []
    for label in (report.large, report.small):
        setting_runs = runs.filter_by_label(report.axis, label).members
        last_histories = [run.row.fits[-1].history for run in setting_runs if run.row.fits]
        epoch_counts = [history.epoch_count for history in last_histories if history.step_count]
        if not epoch_counts:
            return ""
        clauses.append(f"{format_range(epoch_counts, '{:,.1f}'.format)} passes at {report.axis} = {label}")
    return f"Over its training set, the last fit made {' and '.join(clauses)}."


def _build_figure(
    title: str,
    degradations_by_panel: Mapping[str, Mapping[Labels, Degradation]],
    report: Robustness,
    scope: ResolvedScope,
) -> Figure:
    """Return a plot of `Degradation.summary`: lines against `report.along` if it is set, and bars otherwise."""
    summary_format = _get_summary_format(report, scope.metric_format)
    # Styles cover the whole axis, so that a model keeps its colour when a filter leaves other models out.
    styles = assign_styles(list(scope.runs.label_indices[report.columns]) if report.columns else [summary_format.title])
    note = join_sentences(describe_intervals(scope.runs, scope.metric_format), _DEFINITIONS[report.kind], scope.note)
    panels = []
    if report.along is None:
        for panel_name, degradations in degradations_by_panel.items():
            bars = {labels[0]: degradation.summary for labels, degradation in degradations.items()}
            panels.append(build_bar_panel(panel_name, bars, styles, summary_format))
        return Figure(title, panels, note)
    reference_value = 1 if report.kind == "retention" else None
    for panel_name, degradations in degradations_by_panel.items():
        series: EstimateSeries = {label: {} for label in styles}
        for labels, degradation in degradations.items():
            series_label = labels[0] if report.columns else summary_format.title
            series[series_label][labels[-1]] = degradation.summary
        present_ticks = {labels[-1] for labels in degradations}
        ticks = [tick for tick in scope.runs.label_indices[report.along] if tick in present_ticks]
        panels.append(
            build_series_panel(panel_name, series, ticks, styles, report.along, summary_format, reference_value)
        )
    return Figure(title, panels, note, make_marker_legend(styles) if report.columns else {})
