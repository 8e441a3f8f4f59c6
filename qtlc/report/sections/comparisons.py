"""The section for `report compare`."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from qtlc.ir.reports import Compare
from qtlc.report.document import Conclusion, Note, ReportBlock, ReportTable, Section
from qtlc.report.runs import TEST_AXIS, Labels, RunSet
from qtlc.report.sections.difference_blocks import (
    DIFFERENCE_HEADER,
    build_forest_figure,
    describe_test_method,
    explain_withheld,
    format_evidence,
    make_difference_cells,
)
from qtlc.report.sections.formatting import format_labels, join_sentences, join_title, make_text_cells
from qtlc.report.sections.method_notes import (
    describe_averaging,
    describe_budgets,
    describe_conditions,
    describe_interval_limits,
)
from qtlc.report.sections.scopes import ResolvedScope, resolve_scope
from qtlc.report.statistics.differences import Difference, compute_difference, correct_family

_MAX_INDIVIDUAL_CONCLUSIONS = 3
_MAX_PLOTTED_DIFFERENCES = 60
_MAX_FOREST_PANELS = 6


class _ComparedPair(NamedTuple):
    """The runs of two labels of the compared axis, within the `by=` group that has `group_labels`."""

    group_labels: Labels
    first: RunSet
    second: RunSet


def build_comparison_section(runs: RunSet, report: Compare) -> Section:
    """Return the conclusions, table and forest plot of the paired differences that `report` requests."""
    scope = resolve_scope(runs, report.scope, [report.axis])
    against = f" against {report.against}" if report.against else ""
    title = join_title(f"{scope.metric_format.title} compared across {report.axis}{against}", scope.qualifier)
    blocks: list[ReportBlock] = []
    for test_runs in scope.runs.group_by([TEST_AXIS] if TEST_AXIS in scope.panel_axes else []).values():
        blocks += _build_family_blocks(test_runs, scope, report)
    if not blocks:
        blocks.append(Note(f"The finished runs hold no two labels of {report.axis} to compare.", is_warning=True))
    elif note := describe_interval_limits(scope.runs):
        blocks.append(Note(note))
    return Section(title, blocks)


def _build_family_blocks(runs: RunSet, scope: ResolvedScope, report: Compare) -> list[ReportBlock]:
    """Return the blocks for the `runs` of one test, whose comparisons are corrected as one family."""
    group_axes = [axis for axis in scope.panel_axes if axis != TEST_AXIS]
    test_name = f"test = {runs.members[0].row.test}" if TEST_AXIS in scope.panel_axes else ""
    pairs = _list_compared_pairs(runs, group_axes, report)
    if not pairs:
        return []
    family = correct_family([compute_difference(pair.first, pair.second, report.axis, scope.metric) for pair in pairs])
    entries = list(runs.group_by([*group_axes, report.axis]).values())
    metric_format = scope.metric_format

    blocks: list[ReportBlock] = []
    if len(family) <= _MAX_INDIVIDUAL_CONCLUSIONS:
        for pair, difference in zip(pairs, family, strict=True):
            group_name = join_title(format_labels(group_axes, pair.group_labels), test_name)
            blocks.append(_build_conclusion(difference, pair, group_name, scope))
    else:
        budgets = describe_budgets(runs.group_by_label(report.axis))
        blocks.append(_summarize_family(family, test_name, describe_conditions(entries, scope), budgets))

    rows = []
    differences_by_panel: dict[str, list[Difference]] = {}
    for pair, difference in zip(pairs, family, strict=True):
        rows.append(make_text_cells(pair.group_labels) + make_difference_cells(difference, metric_format))
        differences_by_panel.setdefault(format_labels(group_axes, pair.group_labels), []).append(difference)
    averaging = describe_averaging(entries)
    if averaging:
        averaging += " Each pair uses the cells that both have."
    note = join_sentences(describe_test_method(family, runs, metric_format), averaging, scope.note)
    heading = metric_format.make_difference_format(f"paired differences in {metric_format.name}").heading
    title = join_title(heading, test_name, scope.qualifier)
    blocks.append(ReportTable(title, [*group_axes, *DIFFERENCE_HEADER], rows, note))
    if 1 < len(family) <= _MAX_PLOTTED_DIFFERENCES and len(differences_by_panel) <= _MAX_FOREST_PANELS:
        blocks.append(build_forest_figure(title, differences_by_panel, metric_format))
    return blocks


def _list_compared_pairs(runs: RunSet, group_axes: Sequence[str], report: Compare) -> list[_ComparedPair]:
    """Return, within each group, every pair of labels of `report.axis`, or each label with `report.against`."""
    pairs = []
    for group_labels, group in runs.group_with_unswept(group_axes).items():
        sides = group.group_by_label(report.axis)
        if report.against is None:
            pairs += [_ComparedPair(group_labels, first, second) for first, second in combinations(sides.values(), 2)]
        elif report.against in sides:
            baseline = sides.pop(report.against)
            pairs += [_ComparedPair(group_labels, side, baseline) for side in sides.values()]
    return pairs


def _build_conclusion(difference: Difference, pair: _ComparedPair, group_name: str, scope: ResolvedScope) -> Conclusion:
    """Return the verdict on one `difference`, with the means of both sides of `pair`."""
    metric_format = scope.metric_format
    first_label = difference.first_label
    second_label = difference.second_label
    verdict = difference.format_verdict(metric_format)
    if not difference.is_significant:  # a significant verdict starts with a label, whose case must not change
        verdict = verdict.capitalize()
    prefix = f"At {group_name}, " if group_name else ""
    if difference.means is None:
        return Conclusion(verdict, f"{prefix}{first_label} and {second_label} have no seed in common.")
    unit = "%" if metric_format.style == "percent" else ""
    first_mean, second_mean = (metric_format.format_value(mean) + unit for mean in difference.means)
    subject = f"{prefix}mean" if prefix else "Mean"
    text = (
        f"{subject} {metric_format.name} is {first_mean} for {first_label} and {second_mean} for {second_label}"
        f"{describe_conditions([pair.first, pair.second], scope)}, "
        f"a difference of {format_evidence(difference, metric_format)}."
    )
    caveat = explain_withheld([difference]) or describe_budgets({first_label: pair.first, second_label: pair.second})
    return Conclusion(verdict, join_sentences(text, caveat), difference.is_significant)


def _summarize_family(family: Sequence[Difference], test_name: str, conditions: str, budgets: str) -> Conclusion:
    """Return one conclusion that counts the significant differences of a large `family`."""
    withheld_reasons = explain_withheld(family)
    if withheld_reasons and all(difference.is_withheld or difference.has_identical_runs for difference in family):
        return Conclusion("Withheld", withheld_reasons)
    significant_count = sum(difference.is_significant for difference in family)
    subject = f"{significant_count} of {len(family)} differences"
    if test_name:
        subject += f" at {test_name}"
    if conditions:
        subject += f"{conditions},"
    text = f"{subject} {'is' if significant_count == 1 else 'are'} significant after correction."
    verdict = "Some differ" if significant_count else "Inconclusive"
    return Conclusion(verdict, join_sentences(text, withheld_reasons, budgets), significant_count > 0)
