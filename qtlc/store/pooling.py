"""Pools the results of the folds of a cross-validation, so that metrics cover all the out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from qtlc.store.outcomes import Evaluation, concatenate_evaluations
from qtlc.store.packed import concatenate_packed
from qtlc.store.results import Row, TestSet


def pool_rows(rows: Sequence[Row]) -> Row:
    """Return one row that pools `rows`, the folds of one cell, seed and test."""
    test_sets = [row.test_set for row in rows if row.test_set is not None]
    return replace(
        rows[0],
        evaluation=pool_evaluations([row.evaluation for row in rows]),
        test_set=_concatenate_test_sets(test_sets) if test_sets else None,
        key="+".join(row.key for row in rows),
        fold=None,
    )


def pool_evaluations(evaluations: Sequence[Evaluation]) -> Evaluation:
    """Return the evaluation of the samples of all `evaluations` together. Validation metrics are averaged."""
    validation_metrics = {}
    for name in evaluations[0].validation:
        if all(name in evaluation.validation for evaluation in evaluations):
            validation_metrics[name] = fmean(evaluation.validation[name] for evaluation in evaluations)
    return replace(concatenate_evaluations(evaluations), validation=validation_metrics)


def _concatenate_test_sets(test_sets: Sequence[TestSet]) -> TestSet:
    time_indices = [test_set.time_indices for test_set in test_sets]
    targets = [test_set.target_times for test_set in test_sets if test_set.target_times]
    target_times = None
    if targets:
        times = concatenate_packed([target.times for target in targets])
        series_indices = concatenate_packed([target.series_indices for target in targets])
        target_times = replace(targets[0], times=times, series_indices=series_indices)
    return TestSet(
        sample_indices=concatenate_packed([test_set.sample_indices for test_set in test_sets]),
        leakage_group_ids=concatenate_packed([test_set.leakage_group_ids for test_set in test_sets]),
        time_indices=concatenate_packed(time_indices) if time_indices[0] else "",
        target_times=target_times,
        parameters=tuple(
            (name, concatenate_packed(dict(test_set.parameters)[name] for test_set in test_sets))
            for name, _ in test_sets[0].parameters
        ),
    )
