"""The section on the hyperparameters that `tune` selected in each cell, and the number of trials that it ran."""

from collections import Counter
from collections.abc import Sequence

from qtlc.diagnostics import format_count
from qtlc.report.document import Note, ReportBlock, ReportTable, Section, TableCell
from qtlc.report.metric_formats import get_metric_format
from qtlc.report.runs import TEST_AXIS, RunSet
from qtlc.report.sections.formatting import format_labels, join_names, make_number_cell, make_text_cells
from qtlc.store import TunedValues

_MAX_NAMED_EDGES = 6


def build_tuning_section(runs: RunSet) -> Section | None:
    """Return a table of the selected values of each cell, or None if nothing was tuned."""
    axes = runs.find_varying_axes(exclude=[TEST_AXIS])
    rows = []
    all_tunings: list[TunedValues] = []
    for labels, cell in runs.group_by(axes).items():
        # The tests of one seed and fold share one selection.
        tunings_by_fold = {(run.row.seed, run.row.fold): run.row.tuned_values for run in cell.members}
        tunings = [tuning for tuning in tunings_by_fold.values() if tuning is not None]
        rows.append(make_text_cells(labels) + _make_row(tunings))
        all_tunings += tunings
    if not all_tunings:
        return None
    fold_counts = sorted({tuning.fold_count for tuning in all_tunings if tuning.candidate_count > 1})
    bases = [f"{count} folds of the training samples" if count else "the validation samples" for count in fold_counts]
    selector = (
        "The first seed selects for all seeds"
        if any(tuning.is_shared for tuning in all_tunings)
        else "Each seed and fold selects"
    )
    note = (
        f"{selector} by {get_metric_format(all_tunings[0].metric).name}, on "
        f"{' or '.join(bases) or 'nothing'}, and only the best candidate is evaluated on the test samples. "
        "× counts the runs that selected a value. Trials are counted for one selection."
    )
    header = [*axes, "Candidates", "Trials", "Failed", "Chosen"]
    blocks: list[ReportBlock] = [ReportTable("Tuning", header, rows, note)]
    if warning := describe_grid_edges(runs):
        blocks.append(Note(warning, is_warning=True))
    return Section("Tuning", blocks)


def describe_grid_edges(runs: RunSet) -> str:
    """Return a sentence that names the values at an end of the grid that most of a cell's runs selected, if any."""
    axes = runs.find_varying_axes(exclude=[TEST_AXIS])
    edges = []
    for labels, cell in runs.group_by(axes).items():
        tunings = [run.row.tuned_values for run in cell.members if run.row.tuned_values]
        counts = Counter(f"{name} = {tuning.values[name]}" for tuning in tunings for name in tuning.grid_edge_names)
        cell_name = f" ({format_labels(axes, labels)})" if axes else ""
        edges += [value + cell_name for value, count in counts.items() if count > len(tunings) / 2]
    if not edges:
        return ""
    if len(edges) > _MAX_NAMED_EDGES:
        edges[_MAX_NAMED_EDGES:] = [format_count(len(edges) - _MAX_NAMED_EDGES, "other")]
    return f"Most runs chose {join_names(edges)} at the edge of the grid, so a wider one may do better."


def _make_row(tunings: Sequence[TunedValues]) -> list[TableCell]:
    """Return the cells that summarise the `tunings` of one cell's seeds and folds."""
    candidate_count = max((tuning.candidate_count for tuning in tunings), default=1)
    trial_count = max(
        (tuning.candidate_count * max(1, tuning.fold_count) for tuning in tunings if tuning.candidate_count > 1),
        default=0,
    )
    failed_count = sum(tuning.failed_count for tuning in tunings)
    value_counts: dict[str, Counter[str]] = {}
    for tuning in tunings:
        for name, value in tuning.values.items():
            value_counts.setdefault(name, Counter())[value] += 1
    selections = []
    for name, counts in value_counts.items():
        values = ", ".join(f"{value} ×{count}" for value, count in counts.most_common())
        selections.append(f"{name} {values}")
    count_cells = [make_number_cell(count) for count in (candidate_count, trial_count, failed_count)]
    return [*count_cells, TableCell("; ".join(selections) or "not tuned")]
