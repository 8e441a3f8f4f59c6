"""Tables of means: the results of every cell, and the section for `report table`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from qtlc.ir.base.metric import round_score
from qtlc.ir.reports import Table
from qtlc.ir.targets import CLASSIFICATION, REGRESSION
from qtlc.report.document import EMPTY_CELL, Figure, ReportBlock, ReportTable, Section, TableCell
from qtlc.report.metric_formats import get_metric_format
from qtlc.report.runs import TEST_AXIS, Labels, RunSet
from qtlc.report.sections.formatting import (
    join_names,
    join_sentences,
    join_title,
    make_estimate_cell,
    make_text_cells,
)
from qtlc.report.sections.method_notes import describe_averaging, describe_interval_limits, describe_intervals
from qtlc.report.sections.panels import (
    MAX_SERIES,
    MAX_TICKS,
    EstimateSeries,
    assign_styles,
    build_series_panel,
    build_strip_panel,
    make_marker_legend,
)
from qtlc.report.sections.scopes import EMPTY_SCOPE_NOTE, ResolvedScope, resolve_scope
from qtlc.report.statistics.contrasts import build_mean_contrast, estimate_metric_mean
from qtlc.report.statistics.estimates import Estimate

_DEFAULT_METRICS = ("accuracy", "precision", "recall", "f1", "auc", "rmse", "mae", "r2", "loss")
_CHANCE_METRICS = ("accuracy", "r2")  # the columns of the results table that count the runs at chance level
_CHANCE_DEFINITIONS = {
    CLASSIFICATION: "A run is at chance if guessing would reach its balanced accuracy one time in twenty.",
    REGRESSION: "A run is at chance if the mean of the test targets predicts them as well.",
}
_MAX_STRIPS = 10
_MAX_CHARTED_TABLES = 6


def build_results_section(runs: RunSet, requested_metrics: Sequence[str] = _DEFAULT_METRICS) -> Section:
    """Return a table with a row for each cell and a column for each of `requested_metrics` that any run has.

    A study with few cells and several seeds also gets a strip plot.
    """
    axes = runs.find_varying_axes() or [TEST_AXIS]
    runs = runs.pool_folds() or runs
    cells = runs.group_by(axes)
    metrics = _choose_metrics(runs, requested_metrics)
    rows = []
    for labels, cell in cells.items():
        row = make_text_cells(labels)
        for metric in metrics:
            estimate = estimate_metric_mean(cell, metric)
            row.append(_make_mean_cell(cell, metric, estimate, include_caveats=metric in _CHANCE_METRICS))
        rows.append(row)
    header = [*axes, *(get_metric_format(metric).heading for metric in metrics)]
    blocks: list[ReportBlock] = [ReportTable("Test results", header, rows, _describe_results(runs, metrics))]
    if len(cells) <= _MAX_STRIPS and runs.seed_count > 1:
        blocks.append(_build_strip_figure(axes, cells, runs.primary_metric))
    return Section("Results", blocks)


def _choose_metrics(runs: RunSet, requested_metrics: Sequence[str]) -> list[str]:
    """Return those of `requested_metrics` that any run has, with extra columns if a test is imbalanced."""
    metrics = list(requested_metrics)
    if any(run.row.evaluation.is_imbalanced for run in runs.members):
        metrics[1:1] = ["balanced_accuracy", "majority_rate"]
        if "recall" in metrics:  # mean recall equals balanced accuracy, so the recall of each class replaces it
            index = metrics.index("recall")
            metrics[index : index + 1] = ["sensitivity", "specificity"]
    return [metric for metric in metrics if any(metric in run.metrics for run in runs.members)]


def _describe_results(runs: RunSet, metrics: Sequence[str]) -> str:
    """Return the note under the table of `metrics` for every cell."""
    sentences = [describe_intervals(runs, get_metric_format(runs.primary_metric))]
    if runs.fold_count:
        sentences.append("Each seed's metrics are computed from its pooled out-of-fold predictions.")
    sentences.append(_describe_chance_level(runs))
    if "precision" in metrics:
        sentences.append("Precision, recall, F1 and AUC are averages over the classes.")
    if "sensitivity" in metrics:
        binary_runs = [run for run in runs.members if "sensitivity" in run.metrics]
        positive_classes = list(dict.fromkeys(run.row.evaluation.classes[1] for run in binary_runs))
        sentences.append(f"The positive class is the second: {join_names(positive_classes)}.")
    head_tasks = dict.fromkeys((run.row.test, run.row.evaluation.diagnostics.get("head_task")) for run in runs.members)
    sentences += [f"The test {test} used the head trained on {task}." for test, task in head_tasks if task]
    return join_sentences(*sentences, describe_interval_limits(runs))


def _build_strip_figure(axes: Sequence[str], cells: Mapping[Labels, RunSet], metric: str) -> Figure:
    metric_format = get_metric_format(metric)
    styles = assign_styles(list(dict.fromkeys(labels[-1] for labels in cells)))
    strips = {}
    for labels, cell in cells.items():
        # A numeric label is ambiguous without the name of its axis.
        names = [
            f"{axis} = {label}" if label[:1].isdigit() else label for axis, label in zip(axes, labels, strict=True)
        ]
        contrast = build_mean_contrast(cell, metric)
        estimate = contrast.estimate_mean() if contrast else None
        strips[", ".join(names)] = (list(contrast.values_by_seed.values()), estimate)
    panel = build_strip_panel(strips, [styles[labels[-1]]["color"] for labels in cells], metric_format)
    note = "A dot for each seed, with the mean and its 95% interval."
    return Figure(f"Test {metric_format.name}", [panel], note, panel_height=0.8 + 0.3 * len(cells))


def _make_mean_cell(runs: RunSet, metric: str, estimate: Estimate | None, include_caveats: bool) -> TableCell:
    """Return the cell for `estimate`, the mean of `metric` over `runs`.

    With `include_caveats`, the cell says if the scored samples were also used for selection. It also counts the runs
    at chance level, which a mean would hide.
    """
    cell = make_estimate_cell(estimate, get_metric_format(metric), runs.seed_count)
    if estimate is None or not include_caveats:
        return cell
    pooled_runs = runs.pool_folds().members
    if any(row.is_selection_set for run in pooled_runs for row in run.source_rows):
        cell = replace(cell, detail=join_sentences(cell.detail, "(selected on these samples)"))
    at_chance_count = sum(run.row.evaluation.is_at_chance for run in pooled_runs)
    if at_chance_count:
        detail = join_sentences(cell.detail, f"{at_chance_count}/{len(pooled_runs)} at chance")
        cell = replace(cell, detail=detail, values={**cell.values, "at chance": at_chance_count / len(pooled_runs)})
    return cell


def _describe_chance_level(runs: RunSet) -> str:
    """Return the definition of chance level for each kind of target on which one of `runs` is at that level."""
    evaluations = [run.row.evaluation for run in runs.pool_folds().members]
    kinds = {evaluation.target_kind for evaluation in evaluations if evaluation.is_at_chance}
    return join_sentences(*(definition for kind, definition in _CHANCE_DEFINITIONS.items() if kind in kinds))


def build_table_section(runs: RunSet, report: Table) -> Section:
    """Return the tables of means that `report` requests, with a plot if it has both rows and columns."""
    best_axes = report.scope.best
    row_axes = [report.rows] if report.rows else []
    if not report.rows and not report.columns:
        row_axes = runs.find_varying_axes(exclude=(*report.scope.by, *best_axes, TEST_AXIS))
    scope = resolve_scope(runs, report.scope, [*row_axes, report.columns])
    column_axis = report.columns
    if not column_axis and TEST_AXIS in scope.panel_axes and TEST_AXIS not in report.scope.by:
        # The columns are free, so each test gets a column instead of a table.
        column_axis = TEST_AXIS
        scope = replace(scope, panel_axes=report.scope.by)
    column_axes = [column_axis] if column_axis else []

    metric_format = scope.metric_format
    title = f"Best {metric_format.name} over {join_names(best_axes)}" if best_axes else metric_format.title
    if row_axes or column_axes:
        title += f" by {join_names(row_axes + column_axes)}"
    title = join_title(title, scope.qualifier)
    if not scope.runs:
        return Section(title, [EMPTY_SCOPE_NOTE])

    blocks: list[ReportBlock] = []
    entries_by_table = {}
    for table_name, table_runs in scope.group_panels().items():
        entries = table_runs.group_by(row_axes + column_axes)
        columns = list(table_runs.group_by(column_axes))
        rows = []
        for row_labels in table_runs.group_by(row_axes):
            row_entries = [entries.get(row_labels + column_labels) for column_labels in columns]
            rows.append(make_text_cells(row_labels) + _make_table_row(row_entries, scope, best_axes))
        note = join_sentences(
            "" if metric_format.style == "count" else describe_intervals(runs, metric_format),
            _describe_chance_level(table_runs) if metric_format.is_test_metric else "",
            describe_averaging(entries.values()),
            scope.note,
            "Its labels are in parentheses." if best_axes else "",
        )
        header = [*row_axes, *(labels[0] if labels else metric_format.heading for labels in columns)]
        blocks.append(ReportTable(join_title(metric_format.heading, table_name, scope.qualifier), header, rows, note))
        entries_by_table[table_name] = entries
    if report.rows and column_axis and not best_axes:
        figure = _build_table_figure(scope, title, report.rows, column_axis, entries_by_table)
        if figure is not None:
            blocks.append(figure)
    return Section(title, blocks)


def _make_table_row(
    entries: Sequence[RunSet | None], scope: ResolvedScope, best_axes: Sequence[str]
) -> list[TableCell]:
    """Return a cell for the mean of each of `entries`. The best of several means of a test metric is bold."""
    metric_format = scope.metric_format

    def compute_score(estimate: Estimate) -> float:
        return round_score(estimate.value * metric_format.improvement_sign)

    estimates = [estimate_metric_mean(runs, scope.metric) if runs else None for runs in entries]
    scores = [compute_score(estimate) for estimate in estimates if estimate]
    best_score = max(scores) if metric_format.is_test_metric and len(scores) > 1 else None
    row = []
    for runs, estimate in zip(entries, estimates, strict=True):
        if not runs or not estimate:
            row.append(EMPTY_CELL)
            continue
        cell = _make_mean_cell(runs, scope.metric, estimate, include_caveats=metric_format.is_test_metric)
        if best_axes:
            selection_counts = Counter(run.selected_labels for run in runs.members)
            selections = " / ".join(labels for labels, _ in selection_counts.most_common())
            detail = join_sentences(cell.detail, f"({selections})")
            cell = replace(cell, detail=detail, values={**cell.values, join_names(best_axes): selections})
        row.append(replace(cell, is_bold=compute_score(estimate) == best_score))
    return row


def _build_table_figure(
    scope: ResolvedScope,
    title: str,
    row_axis: str,
    column_axis: str,
    entries_by_table: Mapping[str, Mapping[Labels, RunSet]],
) -> Figure | None:
    """Return a panel for each table, with its rows as ticks and its columns as series, or None if unreadable."""
    ticks = list(scope.runs.group_by_label(row_axis))
    styles = assign_styles(list(scope.runs.group_by_label(column_axis)))
    if len(entries_by_table) > _MAX_CHARTED_TABLES or len(styles) > MAX_SERIES or not 2 <= len(ticks) <= MAX_TICKS:
        return None
    panels = []
    for table_name, entries in entries_by_table.items():
        series: EstimateSeries = {label: {} for label in styles}
        for (row_label, column_label), runs in entries.items():
            series[column_label][row_label] = estimate_metric_mean(runs, scope.metric)
        panels.append(build_series_panel(table_name, series, ticks, styles, row_axis, scope.metric_format))
    return Figure(title, panels, describe_intervals(scope.runs, scope.metric_format), make_marker_legend(styles))
