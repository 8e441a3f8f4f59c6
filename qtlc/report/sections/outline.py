"""Decide which sections a study's report has, and in what order."""

from dataclasses import replace

from qtlc.ir.base.metric import DEFAULT_METRIC
from qtlc.ir.reports import CONTROL_AXIS, Compare, Controls, Plot, Report, Robustness, Scope, Table
from qtlc.ir.targets import CLASSIFICATION, REGRESSION
from qtlc.report.document import CircuitDrawing, Note, Section
from qtlc.report.runs import TEST_AXIS, RunSet
from qtlc.report.sections.bloch import build_bloch_section
from qtlc.report.sections.comparisons import build_comparison_section
from qtlc.report.sections.controls import build_controls_section
from qtlc.report.sections.costs import build_sizes_section, build_training_section
from qtlc.report.sections.curves import build_curves_section, build_epochs_section
from qtlc.report.sections.descriptors import (
    build_effective_dimension_section,
    build_entangling_capability_section,
    build_expressibility_section,
)
from qtlc.report.sections.forecasts import build_forecasts_section, select_forecast_runs
from qtlc.report.sections.gradients import build_gradients_section
from qtlc.report.sections.means import build_results_section, build_table_section
from qtlc.report.sections.methods import build_methods_section
from qtlc.report.sections.phase_diagrams import build_phase_diagram_section
from qtlc.report.sections.plots import build_boxes_section, build_confusion_section, build_predictions_section
from qtlc.report.sections.problems import build_data_section, build_failures_section, build_notes_section
from qtlc.report.sections.robustness import build_robustness_section
from qtlc.report.sections.shots import build_mitigation_section, build_shots_section
from qtlc.report.sections.truncation import build_truncation_section
from qtlc.report.sections.tuning import build_tuning_section
from qtlc.store import StudyResults

_MAX_SMALL_STUDY_CELLS = 24
_MAX_DEFAULT_PANELS = 6
_DEFAULT_PLOTS = {CLASSIFICATION: Plot(Scope(), "confusion"), REGRESSION: Plot(Scope(), "predictions")}
_PLOT_BUILDERS = {
    "curves": build_curves_section,
    "boxes": build_boxes_section,
    "confusion": build_confusion_section,
    "predictions": build_predictions_section,
    "forecasts": build_forecasts_section,
    "phase_diagram": build_phase_diagram_section,
    "bloch": build_bloch_section,
    "gradients": build_gradients_section,
    "expressibility": build_expressibility_section,
    "entangling_capability": build_entangling_capability_section,
    "effective_dimension": build_effective_dimension_section,
}


def build_sections(results: StudyResults) -> list[Section]:
    """Return every section of the report on `results`, in order."""
    runs = RunSet.from_results(results)
    sections = [build_notes_section(results)]
    if runs:
        sections += _build_result_sections(results, runs)
    else:
        sections.append(Section("Results", [Note("No test has finished.", is_warning=True)]))
    sections += [build_data_section(results), build_failures_section(results)]
    return [section for section in sections if section is not None]


def _build_result_sections(results: StudyResults, runs: RunSet) -> list[Section | None]:
    """Return the sections that need at least one finished run, with None for each that does not apply."""
    requested_sections = [build_report_section(runs, report) for report in select_reports(results, runs)]
    sections: list[Section | None]
    if is_small_study(runs):
        sections = [build_results_section(runs), *requested_sections, build_sizes_section(runs)]
    else:  # the table of every cell is long, so it follows the requested sections
        sections = [build_sizes_section(runs), *requested_sections, build_results_section(runs)]
    drawings = [CircuitDrawing(title, circuit) for title, circuit in results.circuits]
    return [
        *sections,
        build_mitigation_section(runs),
        build_shots_section(runs),
        build_truncation_section(runs),
        build_tuning_section(runs),
        Section("Circuits", drawings) if drawings else None,
        build_epochs_section(runs),
        Section("Corrupted test images", results.samples) if results.samples else None,
        build_training_section(runs),
        build_methods_section(results, runs),
    ]


def is_small_study(runs: RunSet) -> bool:
    """Return whether `runs` has few enough cells and tests to show each of them prominently."""
    return len(runs.group_by(runs.axes)) <= _MAX_SMALL_STUDY_CELLS


def select_reports(results: StudyResults, runs: RunSet) -> list[Report]:
    """Return the `report` statements of the study or, if it has none, defaults that suit its axes and size.

    A small study of forecasts always gets their plot.
    """
    reports = list(results.reports) or _select_default_reports(runs)
    has_forecast_plot = any(isinstance(report, Plot) and report.kind == "forecasts" for report in reports)
    forecast_runs = select_forecast_runs(runs)
    if forecast_runs and not has_forecast_plot:
        axes = forecast_runs.find_varying_axes(exclude=(TEST_AXIS, CONTROL_AXIS))
        model_axes = forecast_runs.find_determining_axes(lambda run: run.row.model)
        line_axis = next((axis for axis in model_axes if axis in axes), None)
        if len(forecast_runs.group_by([axis for axis in axes if axis != line_axis])) <= _MAX_DEFAULT_PANELS:
            reports.append(Plot(Scope(DEFAULT_METRIC), "forecasts", line_axis))
    return reports


def _select_default_reports(runs: RunSet) -> list[Report]:
    reports: list[Report] = []
    axes = runs.find_varying_axes(exclude=(TEST_AXIS, CONTROL_AXIS))
    if axes:
        model_axes = runs.find_determining_axes(lambda run: run.row.model)
        compared_axis = next((axis for axis in model_axes if axis in axes), axes[-1])
        other_axes = tuple(axis for axis in axes if axis != compared_axis)
        if other_axes:
            scope = Scope(runs.primary_metric, by=other_axes[:-1])
            reports.append(Table(scope, rows=other_axes[-1], columns=compared_axis))
        if is_small_study(runs):
            reports.append(Compare(Scope(DEFAULT_METRIC, by=other_axes), compared_axis))
    if is_small_study(runs) and any(fit.history.curves for run in runs.members for fit in run.row.fits):
        reports.append(Plot(Scope(metric="loss"), "curves"))
    if len(runs.group_by(runs.axes)) <= _MAX_DEFAULT_PANELS:
        reports.append(_DEFAULT_PLOTS[runs.target_kind])
    return reports


def build_report_section(runs: RunSet, report: Report) -> Section:
    """Return the section that one `report` statement requests."""
    report = _resolve_metric(runs, report)
    match report:
        case Table():
            return build_table_section(runs, report)
        case Compare():
            return build_comparison_section(runs, report)
        case Robustness():
            return build_robustness_section(runs, report)
        case Controls():
            return build_controls_section(runs, report)
        case Plot():
            return _PLOT_BUILDERS[report.kind](runs, report)


def _resolve_metric(runs: RunSet, report: Report) -> Report:
    """Return `report` with the default metric for `runs`, if it states none."""
    if report.scope.metric != DEFAULT_METRIC:
        return report
    is_display_only = isinstance(report, Table | Plot) and not report.scope.best
    metric = runs.primary_metric if is_display_only else runs.get_comparison_metric()
    return replace(report, scope=replace(report.scope, metric=metric))
