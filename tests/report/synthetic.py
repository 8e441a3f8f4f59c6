"""Builders of stored results with chosen values, so that reports can be tested without training."""

import zlib
from dataclasses import replace
from itertools import product

import numpy as np

from qtlc.components.registry import compute_metrics
from qtlc.ir.base.metric import ScoredSamples
from qtlc.ir.study import Axis
from qtlc.report.document import Conclusion, Figure, Note, ReportTable
from qtlc.report.runs import RunSet
from qtlc.report.sections.outline import build_report_section
from qtlc.store import Evaluation, Fit, History, Row, StudyResults, TestSet
from qtlc.store.outcomes import pack_sample_results
from qtlc.store.packed import pack_array

HUGE_SAMPLE_COUNT = 4 * 10**15  # so many test samples that only the seeds contribute variance
CLASS_NAMES = ["0", "8"]


def generate_noise(*key):
    """Return a standard normal number that depends only on `key`."""
    return float(np.random.default_rng(zlib.crc32(repr(key).encode())).standard_normal())


def generate_accuracy(*key):
    """Return an accuracy near 0.8 that depends only on `key`."""
    return 0.8 + 0.03 * generate_noise(*key)


def make_fit(key, data_name="target", data_key="", curves=None, **history_fields):
    """Return a fit of half a second. `history_fields` override the defaults of its history."""
    if curves is None:
        curves = {"loss": [0.7, 0.4, 0.3]}
    point_count = max(map(len, curves.values()), default=0)
    defaults = {"sample_count": 40, "step_count": 30, "epoch_count": 24.0, "trained_weight_count": 6}
    history = History(curve_points=list(range(1, point_count + 1)), curves=curves, **(defaults | history_fields))
    return Fit(key, data_name, data_key, 0.5, history)


def make_row(
    labels,
    seed,
    accuracy,
    test="target",
    key=None,
    validation=None,
    flags=(),
    diagnostics=None,
    sample_count=HUGE_SAMPLE_COUNT,
    **row_fields,
):
    """Return a row without per-sample predictions. `validation` is its validation accuracy, if it has one."""
    key = key or repr((labels, seed, test))
    metrics = {"accuracy": accuracy, "loss": 1 - accuracy}
    validation_metrics = {} if validation is None else {"accuracy": validation, "loss": 1 - validation}
    confusion = [[sample_count * count // 40 for count in counts] for counts in ([18, 2], [seed, 20 - seed])]
    evaluation = Evaluation(metrics, CLASS_NAMES, confusion, validation_metrics, list(flags), diagnostics or {})
    defaults = {
        "fits": (make_fit(key, data_key=str(seed)),),
        "data_key": str(seed),
        "sizes": {"weights": 6},
        "is_random": False,
    }
    return Row(tuple(labels), seed, test, evaluation, key=key, **(defaults | row_fields))


def make_row_with_predictions(labels, seed, true_labels, margins, unit_ids=None, **row_fields):
    """Return a row that predicts the second class where `margins` is positive. By default each sample is one unit."""
    scores = np.column_stack([np.zeros(len(true_labels)), margins])
    samples = ScoredSamples(true_labels, scores, np.logaddexp(0, np.where(true_labels, -margins, margins)))
    evaluation = Evaluation(
        compute_metrics(samples), CLASS_NAMES, samples.confusion.tolist(), per_item=pack_sample_results(samples)
    )
    indices = np.arange(len(true_labels))
    test_set = TestSet(pack_array(indices, "<u4"), pack_array(indices if unit_ids is None else unit_ids, "<u8"))
    fit = make_fit(repr((labels, seed)), data_key=str(seed), sample_count=3 * len(true_labels))
    row = make_row(labels, seed, 0, **({"fits": (fit,)} | row_fields))
    return replace(row, evaluation=evaluation, test_set=test_set)


def make_results(axis_names, rows, **result_fields):
    """Return the results of a study. The labels of its axes and its seed count are taken from `rows`."""
    rows = tuple(rows)
    axes = tuple(
        Axis(name, tuple(dict.fromkeys(row.labels[index] for row in rows))) for index, name in enumerate(axis_names)
    )
    seed_count = 1 + max((row.seed for row in rows), default=0)
    return StudyResults("study", axes, seed_count, rows, **result_fields)


def make_sweep_results(seed_count, get_accuracy, **labels_by_axis):
    """Return results with a row for every cell and seed for which `get_accuracy(*labels, seed)` is not None."""
    rows = []
    for labels in product(*labels_by_axis.values()):
        for seed in range(seed_count):
            accuracy = get_accuracy(*labels, seed)
            if accuracy is not None:
                rows.append(make_row(labels, seed, accuracy))
    return make_results(labels_by_axis, rows)


class BuiltSection:
    """The blocks of the section that `report` gives for `results`, by type."""

    def __init__(self, results, report):
        blocks = build_report_section(RunSet.from_results(results), report).blocks
        self.tables = [block for block in blocks if isinstance(block, ReportTable)]
        self.figures = [block for block in blocks if isinstance(block, Figure)]
        self.conclusions = [block for block in blocks if isinstance(block, Conclusion)]
        self.notes = [block for block in blocks if isinstance(block, Note)]

    def get_cell(self, labels, heading, table_index=0):
        """Return the cell under `heading`, in the one row that starts with `labels`."""
        table = self.tables[table_index]
        (row,) = (row for row in table.rows if [cell.text for cell in row[: len(labels)]] == list(labels))
        return row[list(table.header).index(heading)]

    def get_value(self, labels, heading, table_index=0):
        """Return the unrounded value of the cell that `get_cell` selects."""
        return self.get_cell(labels, heading, table_index).values[""]

    @property
    def text(self):
        """All the prose of the section."""
        notes = [block.note for block in self.tables + self.figures]
        return " ".join(notes + [block.text for block in self.conclusions + self.notes])
