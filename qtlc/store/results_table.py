"""Builds the table of `results.csv`, and formats tables as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from qtlc.components.registry import METRICS
from qtlc.ir.reports import SHOTS_METRIC
from qtlc.ir.targets import CLASSIFICATION
from qtlc.store.results import Row, StudyResults

FORMULA_PATTERN = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)(\s*[=+\-@]|[\t\r])")
"""Matches the start of text that a spreadsheet would evaluate as a formula. A signed number does not match."""


def build_result_table(results: StudyResults) -> list[list[object]]:
    """Return the header and rows of `results.csv`. They hold no timings, so equal `results` give equal files."""
    test_metrics = _list_metric_names(results.rows)
    validation_metrics = test_metrics if any(row.evaluation.validation for row in results.rows) else []
    tuned_labels = [row.tuned_values.values if row.tuned_values else {} for row in results.rows]
    tuned_names = list(dict.fromkeys(name for labels in tuned_labels for name in labels))
    has_shot_counts = any(row.step_shots is not None for row in results.rows)  # older results have none
    step_names = list_sampled_steps(results.rows)

    header: list[object] = [axis.name for axis in results.axes]
    header += [*tuned_names, "seed"]
    if results.folds:
        header.append("fold")
    header += ["test", *test_metrics]
    header += [f"validation_{name}" for name in validation_metrics]
    header += ["checkpoint", "converged"]
    if has_shot_counts:
        header.append(SHOTS_METRIC)
    header += [f"shots: {name}" for name in step_names]

    table = [header]
    for row, labels in zip(results.rows, tuned_labels, strict=True):
        values: list[object] = [*row.labels, *map(labels.get, tuned_names), row.seed]
        if results.folds:
            values.append(row.fold)
        values += [row.test, *map(row.evaluation.metrics.get, test_metrics)]
        values += map(row.evaluation.validation.get, validation_metrics)
        values += [row.checkpoint, row.converged]
        if has_shot_counts:
            values.append(row.total_shots)
        values += [None if row.step_shots is None else row.step_shots.get(name, 0) for name in step_names]
        table.append(values)
    return table


def list_sampled_steps(rows: Iterable[Row]) -> list[str]:
    """Return the names of the steps that took shots for any of `rows`, with the test last."""
    names = dict.fromkeys(name for row in rows for name in row.step_shots or ())
    return sorted(names, key=lambda name: name == "test")


def _list_metric_names(rows: Sequence[Row]) -> list[str]:
    """Return the metrics that apply to any of `rows`, or those of classification if there are no rows."""
    kinds = {row.evaluation.target_kind for row in rows} or {CLASSIFICATION}
    return [name for name, metric in METRICS.items() if any(kind in metric.target_kinds for kind in kinds)]


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Return `rows` as CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA_PATTERN.match(value) else value
