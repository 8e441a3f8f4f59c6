"""Print a study's plan or results in the terminal."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from qtlc.api.progress import format_duration
from qtlc.report import render_summary
from qtlc.store import StudyResults
from qtlc.store.manifest import REPORT_FILE, RESULTS_FILE

if TYPE_CHECKING:
    from qtlc.study.plan import StudyPlan

_MAX_PRINTED_FAILURES = 10
_MAX_PRINTED_LABELS = 12
_SIZE_COLUMNS = {
    "weights": "weights",
    "qubits": "qubits",
    "depth": "depth",
    "gates": "gates",
    "two_qubit_gates": "2-qubit",
}


def print_results(study_directory: Path, results: StudyResults) -> None:
    """Print the summary of `results` and the paths of its files. Failures and unfinished runs go to standard error."""
    Console().print(render_summary(results))
    print(f"Results: {study_directory / RESULTS_FILE}\nReport:  {study_directory / REPORT_FILE}", flush=True)
    for failure in results.failures[:_MAX_PRINTED_FAILURES]:
        run_name = ", ".join(filter(None, (results.format_cell_name(failure.labels), f"seed {failure.seed}")))
        print(f"failed: {run_name}: {failure.step}: {failure.message}", file=sys.stderr)
    omitted_count = len(results.failures) - _MAX_PRINTED_FAILURES
    if omitted_count > 0:
        print(f"failed: {omitted_count:,} more, which the report names", file=sys.stderr)
    if results.unfinished:
        print(f"unfinished runs: {results.unfinished:,}; `qtlc run` resumes them", file=sys.stderr)


def print_plan(plan: StudyPlan) -> None:
    """Print the cells, the distinct work, the models and the estimated time and memory of `plan`."""
    folds = f" × {plan.fold_count} folds" if plan.fold_count else ""
    run_count = plan.cell_count * plan.seed_count * (plan.fold_count or 1)
    print(f"study {plan.name}: {plan.cell_count:,} cells × {plan.seed_count:,} seeds{folds} = {run_count:,} runs")
    for axis in plan.axes:
        ellipsis = ", ..." if len(axis.labels) > _MAX_PRINTED_LABELS else ""
        print(f"  {axis.name}: {', '.join(axis.labels[:_MAX_PRINTED_LABELS])}{ellipsis}")
    print(
        f"  {plan.fit_count:,} distinct fits (of {plan.requested_fit_count:,} asked for) "
        f"and {plan.test_count:,} distinct tests"
    )

    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    table.add_column("model", overflow="fold")
    for heading in (*_SIZE_COLUMNS.values(), "groups", "fits", "time"):
        table.add_column(heading, justify="right", no_wrap=True)
    for model in plan.models:
        counts = [*map(model.sizes.get, _SIZE_COLUMNS), model.measurement_group_count or None, model.fit_count]
        cells = ["" if count is None else f"{count:,}" for count in counts]
        table.add_row(" ".join(model.labels) or model.name, *cells, format_duration(model.seconds))
    Console(markup=False, emoji=False).print(table)

    print(
        f"  time: about {format_duration(plan.wall_seconds)} with --jobs {plan.worker_count} "
        f"({format_duration(plan.core_seconds)} of work on one core)"
    )
    print(f"  memory: up to about {plan.worker_bytes / 1e9:.1f} GB a worker")
    _print_shots(plan)
    for summary in plan.data_summaries:
        print(f"  data: {summary}")
    for note in plan.notes:
        print(f"  note: {note}")


def _print_shots(plan: StudyPlan) -> None:
    if not plan.step_shots:
        return
    total = sum(sum(step.task_shots) for step in plan.step_shots)
    print(f"  shots: {'about' if any(step.is_estimate for step in plan.step_shots) else 'up to'} {total:,} in total")
    for step in plan.step_shots:
        extremes = dict.fromkeys((min(step.task_shots), max(step.task_shots)))
        counts = " to ".join(f"{count:,}" for count in extremes)
        print(f"    {step.description}: {len(step.task_shots):,} × {'about ' if step.is_estimate else ''}{counts}")
