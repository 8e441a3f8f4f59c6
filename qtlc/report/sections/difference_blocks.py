"""Paired differences as table cells, sentences and forest plots, for every section that compares labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from qtlc.diagnostics import format_count
from qtlc.report.document import EMPTY_CELL, Figure, TableCell
from qtlc.report.metric_formats import MetricFormat
from qtlc.report.runs import RunSet
from qtlc.report.sections.formatting import join_sentences, make_number_cell
from qtlc.report.sections.method_notes import describe_evidence
from qtlc.report.sections.panels import build_forest_panel
from qtlc.report.statistics.differences import Difference
from qtlc.report.statistics.estimates import SIGNIFICANCE_LEVEL, Estimate

DIFFERENCE_HEADER = ("Pair", "Difference", "95% interval", "Seeds", "t", "p", "Holm p", "Verdict")


def make_difference_cells(difference: Difference, metric_format: MetricFormat) -> list[TableCell]:
    """Return the cells of `difference` under `DIFFERENCE_HEADER`."""
    name_cell = TableCell(difference.name)
    verdict_cell = TableCell(difference.format_verdict(metric_format), is_bold=difference.is_significant)
    estimate = difference.estimate
    if estimate is None:
        return [name_cell, *[EMPTY_CELL] * (len(DIFFERENCE_HEADER) - 2), verdict_cell]
    value_cell = make_number_cell(estimate.value, partial(metric_format.format_value, sign="+"))
    seeds_cell = make_number_cell(estimate.seed_count, str)
    if difference.is_withheld:  # a reader would take an interval or a p-value as a verdict
        interval_cell = TableCell(EMPTY_CELL.text, values={"low": None, "high": None})
        test_cells = [EMPTY_CELL] * 3
    else:
        low, high = estimate.interval or (None, None)
        interval_cell = TableCell(_format_interval(estimate, metric_format), values={"low": low, "high": high})
        test_cells = [
            make_number_cell(estimate.t_statistic, lambda t_statistic: f"{t_statistic:.2f}".replace("-", "−")),
            make_number_cell(difference.p_value, _format_p_value),
            make_number_cell(difference.corrected_p_value, _format_p_value),
        ]
    return [name_cell, value_cell, interval_cell, seeds_cell, *test_cells, verdict_cell]


def format_evidence(difference: Difference, metric_format: MetricFormat) -> str:
    """Return a phrase with the value of `difference`, its interval, its corrected p-value and its seed count."""
    estimate = difference.estimate
    if estimate is None:
        return "no seed has both"
    value = metric_format.format_value(estimate.value, "+") + metric_format.difference_unit
    seeds = format_count(estimate.seed_count, "seed")
    if difference.is_withheld:
        return f"{value} ({seeds}; not tested)"
    if difference.corrected_p_value is None:
        return f"{value} ({seeds}; its variance cannot be measured, so there is no test)"
    p_value = _format_p_value(difference.corrected_p_value)
    test = f"p {p_value}" if p_value.startswith("<") else f"p = {p_value}"
    return f"{value} (95% interval {_format_interval(estimate, metric_format)}; Holm {test}; {seeds})"


def explain_withheld(family: Sequence[Difference]) -> str:
    """Return a sentence for each distinct reason for which a verdict of `family` is withheld."""
    reason_counts = Counter(difference.withheld_reason for difference in family if difference.is_withheld)
    sentences = []
    for reason, count in reason_counts.items():
        subject = "The verdict" if len(family) == 1 else format_count(count, "verdict")
        sentences.append(f"{subject} {'is' if count == 1 else 'are'} withheld because {reason}.")
    return join_sentences(*sentences)


def describe_test_method(family: Sequence[Difference], runs: RunSet, metric_format: MetricFormat) -> str:
    """Return the note that explains the tests of `family`, their correction and any withheld verdicts."""
    evidence = describe_evidence(runs) if metric_format.is_test_metric else "seeds"
    sentences = [f"Two-sided paired t-tests over {evidence}; a verdict needs Holm p < {SIGNIFICANCE_LEVEL}."]
    test_count = len({difference.run_keys for difference in family if difference.p_value is not None})
    if test_count > 1:
        sentences.append(f"Holm p corrects for {test_count} distinct comparisons, and intervals are uncorrected.")
    return join_sentences(*sentences, explain_withheld(family))


def build_forest_figure(
    title: str, differences_by_panel: Mapping[str, Sequence[Difference]], metric_format: MetricFormat
) -> Figure:
    """Return a forest plot in which every panel has the same rows. Withheld differences are not drawn."""
    names = list(dict.fromkeys(difference.name for family in differences_by_panel.values() for difference in family))
    panels = []
    for panel_title, differences in differences_by_panel.items():
        rows: dict[str, tuple[Estimate | None, bool]] = dict.fromkeys(names, (None, False))
        for difference in differences:
            if not difference.is_withheld:
                rows[difference.name] = (difference.estimate, difference.is_significant)
        panels.append(build_forest_panel(panel_title, rows, metric_format))
    note = "Mean and 95% interval. Filled points are significant after Holm's correction."
    return Figure(title, panels, note, panel_height=0.8 + 0.2 * len(names), shared_axes="xy")


def _format_interval(estimate: Estimate, metric_format: MetricFormat) -> str:
    if estimate.interval is None:
        return EMPTY_CELL.text
    return " to ".join(metric_format.format_value(end, "+") for end in estimate.interval)


def _format_p_value(p_value: float) -> str:
    if p_value < 0.001:
        return "< 0.001"
    return f"{p_value:.3f}" if p_value < 0.1 else f"{p_value:.2f}"
