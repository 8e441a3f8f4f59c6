"""Render the summary of a study that `qtlc run` and `qtlc report` print."""

from collections.abc import Iterator, Sequence
from itertools import islice

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from qtlc.ir.reports import Compare, Controls, Report, Robustness, Table
from qtlc.report.document import Conclusion, Note, ReportBlock, ReportTable, TableCell
from qtlc.report.runs import RunSet
from qtlc.report.sections.means import build_results_section
from qtlc.report.sections.outline import build_report_section, is_small_study, select_reports
from qtlc.report.sections.problems import describe_flagged_results, list_saturation_notes
from qtlc.report.sections.shots import build_mitigation_section
from qtlc.report.sections.truncation import describe_truncation_error
from qtlc.report.sections.tuning import describe_grid_edges
from qtlc.store import StudyResults

_MAX_TABLES = 3
_MAX_ROWS = 30
_MAX_CONCLUSIONS = 12
_SUMMARY_METRICS = ("accuracy", "f1", "auc", "rmse", "mae", "r2")


def render_summary(results: StudyResults) -> RenderableType:
    """Return the main tables, the conclusions and the warnings of `results`, for a rich console."""
    runs = RunSet.from_results(results)
    if not runs:
        return Text("No test has finished.")
    reports = select_reports(results, runs)
    # One table beyond the limit is built, to find out whether any is omitted.
    tables = list(islice(_iterate_tables(runs, reports), _MAX_TABLES + 1))
    printed_tables = [table for table in tables if len(table.rows) <= _MAX_ROWS][:_MAX_TABLES]
    comparisons = [report for report in reports if isinstance(report, Compare | Controls)]
    conclusions = [block for block in _iterate_blocks(runs, comparisons) if isinstance(block, Conclusion | Note)]
    if mitigation := build_mitigation_section(runs):
        conclusions += [block for block in mitigation.blocks if isinstance(block, Conclusion)]
    warnings = [describe_truncation_error(runs), describe_grid_edges(runs), *list_saturation_notes(results)]
    if flagged_counts := describe_flagged_results(results):
        warnings.append(f"{flagged_counts} The report names them.")

    renderables: list[RenderableType] = []
    for table in printed_tables:
        renderables += _render_table(table)
    renderables += map(_render_sentence, conclusions[:_MAX_CONCLUSIONS])
    renderables += [Text(warning, "yellow") for warning in warnings if warning]
    if not printed_tables or len(tables) > len(printed_tables) or len(conclusions) > _MAX_CONCLUSIONS:
        renderables.append(Text("The report has the rest.", "dim"))
    return Group(*renderables)


def _iterate_tables(runs: RunSet, reports: Sequence[Report]) -> Iterator[ReportTable]:
    """Yield the table of every cell for a small study, or else the tables of means and drops among `reports`."""
    if is_small_study(runs):
        # Imbalanced classes add two columns, so the other metrics are dropped to keep the table narrow.
        is_imbalanced = any(run.row.evaluation.is_imbalanced for run in runs.pool_folds().members)
        blocks = iter(build_results_section(runs, ("accuracy",) if is_imbalanced else _SUMMARY_METRICS).blocks)
    else:
        blocks = _iterate_blocks(runs, [report for report in reports if isinstance(report, Table | Robustness)])
    return (block for block in blocks if isinstance(block, ReportTable))


def _iterate_blocks(runs: RunSet, reports: Sequence[Report]) -> Iterator[ReportBlock]:
    for report in reports:
        yield from build_report_section(runs, report).blocks


def _render_table(table: ReportTable) -> list[RenderableType]:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(table.header):
        grid.add_column(Text(heading), justify="right" if table.is_numeric(index) else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_render_cell, row))
    return [Text(table.title, "bold"), grid, Text(table.note, "dim"), Text()]


def _render_cell(cell: TableCell) -> Text:
    detail = f" {cell.detail}" if cell.detail else ""
    return Text.assemble((cell.text, "bold" if cell.is_bold else ""), (detail, "dim"))


def _render_sentence(block: Conclusion | Note) -> Text:
    if isinstance(block, Note):
        return Text(block.text, "yellow" if block.is_warning else "dim")
    question = f"{block.question} " if block.question else ""
    verdict_style = "bold cyan" if block.is_conclusive else "bold"
    return Text.assemble(question, (f"{block.verdict}. ", verdict_style), block.text)
