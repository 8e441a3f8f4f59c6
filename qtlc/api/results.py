"""The results of `qtlc.run`, as pandas data frames."""

import re
from collections.abc import Iterable
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from qtlc.ir.targets import CLASSIFICATION, REGRESSION
from qtlc.report.runs import RunSet
from qtlc.store import Evaluation, Row, StudyResults
from qtlc.store.manifest import REPORT_FILE
from qtlc.store.packed import unpack
from qtlc.store.results_table import build_result_table

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-][0-9]+)?")


class Results(dict[str, pd.DataFrame]):
    """A dictionary from each study's name to the rows of its `results.csv`. `qtlc.run` returns it.

    A data frame has one row for each cell, seed, fold and test. In every frame, an axis whose labels are all numbers
    has a numeric column. A notebook displays each study's `summary`.

    Attributes:
        folders: The output directory of each study, to which its `checkpoint` column is relative.
    """

    def __init__(self, studies: Iterable[tuple[Path, StudyResults]]) -> None:
        self.folders: dict[str, Path] = {}
        self._stored_results: dict[str, StudyResults] = {}
        for directory, results in studies:
            header, *rows = build_result_table(results)
            metric_columns = header[header.index("test") + 1 : header.index("checkpoint")]
            column_types = {**dict.fromkeys(metric_columns, "float64"), "converged": "boolean"}
            column_types |= dict.fromkeys(header[header.index("converged") + 1 :], "Int64")  # the shot counts
            self[results.name] = _convert_numeric_axes(pd.DataFrame(rows, columns=header).astype(column_types))
            self.folders[results.name] = directory
            self._stored_results[results.name] = results

    @property
    def failures(self) -> pd.DataFrame:
        """The failed runs of all studies, with the columns `study`, `cell`, `seed`, `step` and `message`."""
        rows = [
            (results.name, results.format_cell_name(failure.labels), failure.seed, failure.step, failure.message)
            for results in self._stored_results.values()
            for failure in results.failures
        ]
        return pd.DataFrame(rows, columns=["study", "cell", "seed", "step", "message"])

    def summary(self, study: str) -> pd.DataFrame:
        """Summarize the accuracy, or the RMSE for regression, over seeds. The folds of each seed are pooled first.

        Args:
            study: The name of the study.

        Returns:
            A frame that is indexed by the axes and `test`, with the columns `mean`, `std` and `seeds`.
        """
        results = self._stored_results[study]
        runs = RunSet.from_results(results)
        metric = runs.primary_metric
        axis_names = [axis.name for axis in results.axes]
        rows = [
            (*run.row.labels, run.row.seed, run.row.test, run.metrics.get(metric)) for run in runs.pool_folds().members
        ]
        frame = pd.DataFrame(rows, columns=[*axis_names, "seed", "test", metric]).astype({metric: float})
        groups = _convert_numeric_axes(frame).groupby([*axis_names, "test"], sort=False)
        return groups[metric].agg(mean="mean", std="std", seeds="count")

    def curves(self, study: str) -> pd.DataFrame:
        """Return the training curves in long form, with one row for each point.

        Args:
            study: The name of the study.

        Returns:
            A frame with a column for each axis, `seed` and any `fold`. These are followed by `fit` (the index of the
            `train` in its cell, from 0), `data` (the name of its data), `curve` (such as `loss`), `at` (the step or
            epoch) and `value`.
        """
        results = self._stored_results[study]
        fits = {}  # the rows of several tests share their fits
        for row in results.rows:
            for fit_index, fit in enumerate(row.fits):
                fits[_get_run_values(row), fit.key] = (fit_index, fit)
        rows = []
        for (run_values, _), (fit_index, fit) in fits.items():
            for curve_name, values in fit.history.curves.items():
                for point, value in zip(fit.history.curve_points, values, strict=True):
                    rows.append((*run_values, fit_index, fit.data_name, curve_name, point, value))
        columns = [*_list_run_columns(results), "fit", "data", "curve", "at", "value"]
        return _convert_numeric_axes(pd.DataFrame(rows, columns=columns))

    def predictions(self, study: str) -> pd.DataFrame:
        """Return the true and the predicted value of every test sample in every run.

        Args:
            study: The name of the study.

        Returns:
            A frame with a column for each axis, `seed` and any `fold`. These are followed by `test`, `item` (the
            sample's index in its source, from 0), `label` and `predicted`. Regression has one row for each sample and
            target, and the target's name in the column `quantity`.
        """
        results = self._stored_results[study]
        rows: list[tuple[object, ...]] = []
        for row in results.rows:
            assert row.test_set is not None
            list_columns = _PREDICTION_COLUMN_BUILDERS[row.evaluation.target_kind]
            columns = list_columns(row.evaluation, unpack(row.test_set.sample_indices))
            run_values = (*_get_run_values(row), row.test)
            rows += [(*run_values, *values) for values in zip(*(column.tolist() for column in columns), strict=True)]
        header = [*_list_run_columns(results), "test", "item", "label", "predicted", "quantity"]
        frame = pd.DataFrame(rows, columns=header)
        has_target_names = frame.iloc[:, -1].notna().any()
        return _convert_numeric_axes(frame if has_target_names else frame.iloc[:, :-1])

    def __repr__(self) -> str:
        return "\n\n".join(f"{self._format_heading(study)}\n{self.summary(study).round(4)}" for study in self)

    def _repr_html_(self) -> str:
        tables = {study: self.summary(study).round(4).to_html(max_rows=60) for study in self}
        return "\n".join(f"<p>{escape(self._format_heading(study))}</p>\n{table}" for study, table in tables.items())

    def _format_heading(self, study: str) -> str:
        results = self._stored_results[study]
        metric = RunSet.from_results(results).primary_metric
        heading = f"{study}: {metric} (report: {self.folders[study] / REPORT_FILE})"
        return f"{heading}, {len(results.failures):,} failed" if results.failures else heading


def _list_classification_columns(evaluation: Evaluation, sample_indices: np.ndarray) -> list[np.ndarray]:
    """Return the columns `item`, `label`, `predicted` and `quantity`, with one entry for each sample."""
    class_names = np.array(evaluation.classes)
    labels = class_names[unpack(evaluation.per_item["label"])]
    predictions = class_names[unpack(evaluation.per_item["predicted"])]
    return [sample_indices, labels, predictions, np.full(len(sample_indices), None)]


def _list_regression_columns(evaluation: Evaluation, sample_indices: np.ndarray) -> list[np.ndarray]:
    """Return the columns `item`, `label`, `predicted` and `quantity`, with one entry for each sample and target."""
    return [
        sample_indices.repeat(len(evaluation.classes)),
        unpack(evaluation.per_item["label"]),
        unpack(evaluation.per_item["predicted"]),
        np.tile(evaluation.classes, len(sample_indices)),
    ]


_PREDICTION_COLUMN_BUILDERS = {CLASSIFICATION: _list_classification_columns, REGRESSION: _list_regression_columns}


def _convert_numeric_axes(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert to numbers each column of `frame` before `seed`, which are the axes and tuned names, where possible.

    A column stays text if the conversion would merge labels, such as "1.0" and "1".
    """
    for name in frame.columns[: list(frame.columns).index("seed")]:
        labels = frame[name].dropna()
        if all(_NUMBER.fullmatch(label) for label in labels) and pd.to_numeric(labels).nunique() == labels.nunique():
            frame[name] = pd.to_numeric(frame[name])
    return frame


def _list_run_columns(results: StudyResults) -> list[str]:
    """Return the names of the columns that identify a run."""
    columns = [*(axis.name for axis in results.axes), "seed"]
    return [*columns, "fold"] if results.folds else columns


def _get_run_values(row: Row) -> tuple[str | int, ...]:
    """Return the values of `row` under `_list_run_columns`."""
    return (*row.labels, row.seed) if row.fold is None else (*row.labels, row.seed, row.fold)
