"""The sections on the shots of each step, and on whether mitigation helped at equal shots."""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose
from statistics import fmean
from typing import NamedTuple

from qtlc.ir.reports import CONTROL_AXIS, ORIGINAL_LABEL, SHOTS_METRIC
from qtlc.report.document import Conclusion, Note, ReportBlock, ReportTable, Section
from qtlc.report.metric_formats import MetricFormat, get_metric_format
from qtlc.report.runs import TEST_AXIS, RunSet
from qtlc.report.sections.costs import make_range_cell
from qtlc.report.sections.difference_blocks import (
    DIFFERENCE_HEADER,
    describe_test_method,
    explain_withheld,
    format_evidence,
    make_difference_cells,
)
from qtlc.report.sections.formatting import join_sentences, make_text_cells
from qtlc.report.sections.method_notes import describe_budgets
from qtlc.report.statistics.contrasts import build_mean_contrast
from qtlc.report.statistics.differences import Difference, compute_paired_difference, correct_family
from qtlc.store.results_table import list_sampled_steps

_SHOT_TOLERANCE = 0.05  # the relative difference up to which two totals count as equal
_UNEQUAL_SHOTS_REASON = "the two sides trained with different numbers of shots; state `steps=` or `max_shots=`"


class _MitigationPair(NamedTuple):
    """The runs of one cell and test with mitigation, and the runs that differ from them only by having none."""

    mitigated: RunSet
    unmitigated: RunSet


def build_shots_section(runs: RunSet) -> Section | None:
    """Return a table of the shots of each step, or None if no step took any."""
    step_names = list_sampled_steps(run.row for run in runs.members)
    if not step_names:
        return None
    runs = runs.filter(lambda run: run.row.step_shots is not None)
    axes = runs.find_determining_axes(lambda run: tuple((run.row.step_shots or {}).items()))
    rows = []
    for labels, group in runs.group_by(axes).items():
        step_shots = [run.row.step_shots or {} for run in group.members]
        row = make_text_cells(labels)
        row += [make_range_cell([shots.get(name, 0) for shots in step_shots]) for name in step_names]
        row.append(make_range_cell([sum(shots.values()) for shots in step_shots]))
        rows.append(row)
    note = "The shots behind one result, including gradients, validation scores and calibration circuits."
    return Section("Shots", [ReportTable("The shots of each step", [*axes, *step_names, "Total"], rows, note)])


def build_mitigation_section(runs: RunSet) -> Section | None:
    """Return the comparison of each mitigated result with its unmitigated counterpart, or None without mitigation."""
    runs = runs.filter(lambda run: run.labels.get(CONTROL_AXIS, ORIGINAL_LABEL) == ORIGINAL_LABEL)
    runs = runs.filter_by_target_kind(runs.target_kind)
    cells = list(runs.group_by(runs.axes).values())
    mitigated_cells = [cell for cell in cells if cell.members[0].row.mitigation]
    if not mitigated_cells:
        return None
    baselines = {cell.members[0].row.unmitigated_key: cell for cell in cells if not cell.members[0].row.mitigation}
    pairs = [
        _MitigationPair(cell, baselines[key])
        for cell in mitigated_cells
        if (key := cell.members[0].row.unmitigated_key) in baselines
    ]
    blocks = _build_comparison_blocks(runs, pairs) if pairs else []
    if unpaired_count := len(mitigated_cells) - len(pairs):
        text = f"{unpaired_count:,} of {len(mitigated_cells):,} mitigated results are not compared."
        blocks.append(Note(f"{text} To compare one, also run its steps without `mitigation=`."))
    return Section("Mitigation", blocks)


def _build_comparison_blocks(runs: RunSet, pairs: Sequence[_MitigationPair]) -> list[ReportBlock]:
    """Return the conclusion and the table of `pairs`, which are corrected as one family."""
    metric = runs.get_comparison_metric()
    metric_format = get_metric_format(metric)
    family = correct_family([_compute_gain(pair, metric) for pair in pairs])
    for index, pair in enumerate(pairs):
        if not isclose(*(fmean(_list_total_shots(side)) for side in pair), rel_tol=_SHOT_TOLERANCE):
            family[index] = replace(family[index], withheld_reason=_UNEQUAL_SHOTS_REASON)
    mitigated = replace(runs, members=[run for pair in pairs for run in pair.mitigated.members])
    unmitigated = replace(runs, members=[run for pair in pairs for run in pair.unmitigated.members])
    axes = mitigated.find_varying_axes()
    rows = []
    for pair, difference in zip(pairs, family, strict=True):
        run = pair.mitigated.members[0]
        row = make_text_cells([*run.get_labels(axes), run.row.mitigation])
        row.append(make_range_cell(_list_total_shots(pair.mitigated)))
        rows.append(row + make_difference_cells(difference, metric_format)[1:])
    title = metric_format.make_difference_format(f"{metric_format.name} with mitigation minus without").heading
    header = [*axes, "Methods", "Total shots", *DIFFERENCE_HEADER[1:]]
    table = ReportTable(title, header, rows, describe_test_method(family, runs, metric_format))
    conclusion = _draw_conclusion(family, metric_format)
    budgets = describe_budgets({"mitigated": mitigated, "unmitigated": unmitigated})
    condition = "at equal shots" if any(_list_total_shots(mitigated)) else "without shot noise"
    text = join_sentences(conclusion.text, explain_withheld(family), budgets)
    return [replace(conclusion, text=text, question=f"Did mitigation help {condition}?"), table]


def _compute_gain(pair: _MitigationPair, metric: str) -> Difference:
    first, second = (build_mean_contrast(side, metric) for side in pair)
    seeds = sorted(first.terms.keys() & second.terms.keys())
    contrasts = (first.select_seeds(seeds), second.select_seeds(seeds)) if seeds else None
    difference = compute_paired_difference(pair.mitigated, pair.unmitigated, TEST_AXIS, contrasts)
    return replace(difference, first_label="mitigated", second_label="unmitigated")


def _list_total_shots(runs: RunSet) -> list[float]:
    return [run.metrics.get(SHOTS_METRIC, 0) for run in runs.members]


def _draw_conclusion(family: Sequence[Difference], metric_format: MetricFormat) -> Conclusion:
    significant = [difference for difference in family if difference.is_significant]
    better_count = sum(difference.is_first_better(metric_format) for difference in significant)
    worse_count = len(significant) - better_count
    if better_count:
        verdict = "Yes" if better_count == len(family) else "In some settings"
    elif worse_count:
        verdict = "No, it hurt" if worse_count == len(family) else "It hurt in some settings"
    else:
        verdict = "Withheld" if all(difference.is_withheld for difference in family) else "Inconclusive"
    if len(family) == 1:
        text = f"Mitigation changed {metric_format.name} by {format_evidence(family[0], metric_format)}."
    else:
        text = (
            f"After correction, {metric_format.name} is significantly better with mitigation in {better_count:,} of "
            f"{len(family):,} comparisons, and significantly worse in {worse_count:,}."
        )
    return Conclusion(verdict, text, bool(significant))
