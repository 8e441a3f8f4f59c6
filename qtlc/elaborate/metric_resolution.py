"""Checks the metrics and parameters that a study's tuning and reports name against the study's data."""

from collections.abc import Iterable
from dataclasses import replace

from qtlc.components.registry import METRICS, get_metrics
from qtlc.diagnostics import Span, format_names, suggest_name
from qtlc.elaborate.errors import SemanticError
from qtlc.ir.base.metric import DEFAULT_METRIC
from qtlc.ir.reports import Plot, Report
from qtlc.ir.steps import Step, Test, Train
from qtlc.ir.study import Study, Tuning
from qtlc.ir.targets import TargetKind


def resolve_tuning_metric(study: Study) -> Tuning:
    """Return the tuning options of `study`, with a metric that applies to the last `train` of each tuned cell.

    Raises:
        SemanticError: If the metric cannot score those data.
    """
    target_kinds = set()
    for cell in study.cells:
        if len(cell.candidates) > 1:
            last_training = next(step for step in reversed(cell.steps) if isinstance(step, Train))
            target_kinds.add(last_training.data.source.target_kind)
    if len(target_kinds) > 1 and study.tuning.metric != "loss":
        message = f"this study tunes on both {' and '.join(sorted(kind.noun for kind in target_kinds))}"
        raise SemanticError(message, study.span, "split it in two, or write `tuning metric=loss`")
    return replace(study.tuning, metric=_resolve_metric(study.tuning.metric, target_kinds, study.span))


def resolve_report_metric[R: Report](report: R, target_kinds: set[TargetKind]) -> R:
    """Return `report` with a metric that applies to one of the tested `target_kinds`.

    Raises:
        SemanticError: If the report's metric applies to none of them.
    """
    if isinstance(report, Plot) and report.kind == "curves":  # These can show data that are trained on but not tested.
        return report
    metric = _resolve_metric(report.scope.metric, target_kinds, report.scope.span)
    return replace(report, scope=replace(report.scope, metric=metric))


def check_plot_parameters(report: Report, steps: Iterable[Step]) -> None:
    """Raise a `SemanticError` if `report` is a plot over parameters that the data of no test among `steps` have."""
    if not isinstance(report, Plot) or not report.parameters:
        return
    span = report.scope.span
    if len(set(report.parameters)) < len(report.parameters):
        raise SemanticError(f"`{report.kind}` is given `{report.parameters[0]}` twice", span, "name it once")
    name_sets = [list(step.data.source.get_parameters()) for step in steps if isinstance(step, Test)]
    if not any(set(names) >= set(report.parameters) for names in name_sets):
        known_names = max(name_sets, key=len, default=[])
        missing_name = next(name for name in report.parameters if name not in known_names)
        hint = "it draws tests on `ground_states` or `ising`"
        if known_names:
            hint = suggest_name(missing_name, known_names) or f"they have {format_names(known_names, 'and')}"
        raise SemanticError(f"the tested data have no parameter `{missing_name}`", span, hint)


def collect_tested_target_kinds(steps: Iterable[Step]) -> set[TargetKind]:
    """Return the target kinds of the data in the tests among `steps`."""
    return {step.data.source.target_kind for step in steps if isinstance(step, Test)}


def _resolve_metric(metric: str, target_kinds: set[TargetKind], span: Span | None) -> str:
    if len(target_kinds) != 1:
        return metric
    [kind] = target_kinds
    if metric == DEFAULT_METRIC:
        # For classes, the default depends on their sizes, so it is resolved once the data have been read.
        return metric if kind.has_classes else kind.get_default_metric()
    if metric in METRICS and metric not in get_metrics(kind):
        raise SemanticError(f"`{metric}` does not score {kind.noun}", span, f"use {format_names(get_metrics(kind))}")
    return metric
