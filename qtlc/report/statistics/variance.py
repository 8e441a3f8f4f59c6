"""The sampling variance of a weighted sum of runs, over test units and seeds."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from qtlc.components.registry import METRICS
from qtlc.ir.targets import REGRESSION
from qtlc.report.runs import Labels, ScoredRun
from qtlc.report.statistics.autocorrelation import estimate_long_run_variance
from qtlc.report.statistics.estimates import (
    UnitVariance,
    VarianceEstimate,
    add_seed_variance,
    compute_fold_inflation,
    estimate_seed_variance,
    estimate_unit_variance,
)
from qtlc.report.statistics.influences import align_times, align_units, compute_influences, count_class_evidence
from qtlc.store import Evaluation, TestSet

WeightedRun = tuple[float, ScoredRun]

_MAX_TAIL_FACTOR = 6.0
_NORMAL_KURTOSIS = 3.0


def estimate_contrast_variance(
    terms: Mapping[int, Sequence[WeightedRun]],
    seed_values: np.ndarray,
    metric: str,
    fold_count: int | None,
    is_difference: bool,
) -> VarianceEstimate | None:
    """Estimate the variance of the mean of `seed_values`.

    Args:
        terms: The weighted runs of each seed.
        seed_values: The weighted sum of `metric` for each seed, in the order of `terms`.
        metric: The name of the metric.
        fold_count: The number of folds that each run pools, or None.
        is_difference: Whether the weights form a difference, and not a mean.

    Returns:
        The variance, or None if the runs have too few seeds or test units to measure it.
    """
    if metric not in METRICS:  # time and model sizes do not depend on the test samples
        return estimate_seed_variance(seed_values)
    runs = [run for seed_terms in terms.values() for _, run in seed_terms]
    if not all(run.has_predictions for run in runs):
        return _estimate_variance_from_counts(terms, seed_values, metric)

    influences_by_seed = [_sum_influences(seed_terms, metric) for seed_terms in terms.values()]
    test_sets = frozenset(test_set for seed_influences in influences_by_seed for test_set in seed_influences)
    # Wilson's interval already accounts for the skewness of a single proportion.
    adjust_for_kurtosis = is_difference or not METRICS[metric].is_proportion
    components = _estimate_unit_variances(influences_by_seed, test_sets, adjust_for_kurtosis)
    if components is None:
        return None
    variance = VarianceEstimate(
        variance=_compute_inflation(runs, metric, fold_count) * sum(component.variance for component in components),
        degrees_of_freedom=min(component.degrees_of_freedom for component in components),
        unit_count=sum(component.unit_count for component in components),
        sample_count=align_units(test_sets).sample_count,
    )
    if METRICS[metric].is_classwise:
        variance = _limit_to_rarest_class(variance, runs, metric)
    return add_seed_variance(seed_values, variance, sum(component.seed_overlap for component in components))


def _sum_influences(terms: Sequence[WeightedRun], metric: str) -> dict[TestSet, np.ndarray]:
    """Return the weighted sum of the runs' influences on `metric`, for each sample of each test set."""
    sums: defaultdict[TestSet, np.ndarray] = defaultdict(lambda: np.zeros(()))
    for weight, run in terms:
        assert run.row.test_set is not None
        sums[run.row.test_set] = sums[run.row.test_set] + weight * compute_influences(run.row.evaluation, metric)
    return sums


def _estimate_unit_variances(
    influences_by_seed: Sequence[Mapping[TestSet, np.ndarray]], test_sets: frozenset[TestSet], adjust_for_kurtosis: bool
) -> list[UnitVariance] | None:
    """Return one variance for the unordered `test_sets` and one for the time series, or None if either has one unit."""
    ordered_sets = frozenset(test_set for test_set in test_sets if test_set.time_indices)
    unordered_sets = test_sets - ordered_sets
    components = []
    if unordered_sets:
        alignment = align_units(unordered_sets)
        matrix = _scatter_influences(influences_by_seed, alignment.unit_indices, alignment.unit_count)
        components.append(estimate_unit_variance(matrix, adjust_for_kurtosis))
    if ordered_sets:
        time_indices, time_count = align_times(ordered_sets)
        matrix = _scatter_influences(influences_by_seed, time_indices, time_count)
        components.append(estimate_long_run_variance(matrix))
    measured_components = [component for component in components if component is not None]
    return measured_components if len(measured_components) == len(components) else None


def _scatter_influences(
    influences_by_seed: Sequence[Mapping[TestSet, np.ndarray]],
    column_indices: Mapping[TestSet, np.ndarray],
    column_count: int,
) -> np.ndarray:
    """Return a matrix of shape (seeds, `column_count`) that sums each sample's influence into its column.

    Test sets that are absent from `column_indices` are ignored.
    """
    matrix = np.zeros((len(influences_by_seed), column_count))
    for matrix_row, seed_influences in zip(matrix, influences_by_seed, strict=True):
        for test_set, influences in seed_influences.items():
            if test_set in column_indices:
                matrix_row += np.bincount(column_indices[test_set], influences, column_count)
    return matrix


def _limit_to_rarest_class(variance: VarianceEstimate, runs: Sequence[ScoredRun], metric: str) -> VarianceEstimate:
    """Cap the degrees of freedom and the sample count of `variance` by the size of the rarest class.

    A metric that weights the classes equally is no more precise than its rarest class allows.
    """
    unit_counts, sample_counts = count_class_evidence(runs, metric)
    inverse_counts = 1 / unit_counts
    welch_degrees = inverse_counts.sum() ** 2 / (inverse_counts**2 / np.maximum(unit_counts - 1, 1)).sum()
    return variance._replace(
        degrees_of_freedom=min(variance.degrees_of_freedom, float(welch_degrees)),
        sample_count=min(variance.sample_count, len(sample_counts) * float(sample_counts.min())),
    )


def _compute_inflation(runs: Sequence[ScoredRun], metric: str, fold_count: int | None) -> float:
    """Return the factor on the variance over test units that accounts for the variance due to the training samples.

    It is Nadeau and Bengio's: 1 + (test samples / training samples), for each of the independent training sets.
    """
    # If the two halves of the test samples select for each other, they are correlated as two folds are.
    min_inflation = 2.0 if any(run.is_cross_selected for run in runs) else 1.0
    if fold_count:
        return max(min_inflation, compute_fold_inflation(fold_count))
    trained_runs = [run for run in runs if run.row.fits]
    if not trained_runs:
        return min_inflation
    test_count = np.mean([run.row.evaluation.sample_count for run in trained_runs])
    training_count = np.mean([run.row.fits[-1].history.sample_count for run in trained_runs])
    data_keys_by_cell: defaultdict[Labels, set[str]] = defaultdict(set)
    for run in trained_runs:
        data_keys_by_cell[run.row.labels].add(run.row.fits[-1].data_key)
    training_set_count = min(map(len, data_keys_by_cell.values()))
    size_ratio = float(test_count / (training_count * training_set_count))
    if METRICS[metric].is_proportion and not any(run.is_time_ordered for run in runs):
        # The test of a proportion keeps its level unless a single shared training set is smaller than the test set.
        excess = min(1.0, size_ratio - 1) if training_set_count == 1 else 0.0
    else:
        excess = min(1.0, size_ratio) * _compute_tail_factor(trained_runs)
    return max(min_inflation, 1 + excess)


def _compute_tail_factor(runs: Sequence[ScoredRun]) -> float:
    """Return the kurtosis of the residuals of `runs` relative to a normal distribution, or 1 if they have none.

    Heavy tails raise the variance due to the training samples, because outliers move a fit.
    """
    kurtoses = []
    for run in runs:
        evaluation = run.row.evaluation
        if evaluation.target_kind == REGRESSION:
            residuals = evaluation.get_regression_values("predicted") - evaluation.get_regression_values("label")
            scales = np.abs(residuals).max(axis=0)
            squares = np.square(residuals[:, scales > 0] / scales[scales > 0])
            kurtoses += list(np.square(squares).mean(axis=0) / np.square(squares.mean(axis=0)))
    return float(np.clip(np.mean(kurtoses) / _NORMAL_KURTOSIS, 1, _MAX_TAIL_FACTOR)) if kurtoses else 1.0


def _estimate_variance_from_counts(
    terms: Mapping[int, Sequence[WeightedRun]], seed_values: np.ndarray, metric: str
) -> VarianceEstimate | None:
    """Return a conservative variance for runs without per-sample predictions, or None unless `metric` is a proportion.

    All runs whose weights have the same sign count as one test, and the two signs count as unpaired.
    """
    if not METRICS[metric].is_proportion:
        return None
    positive_error = 0.0
    negative_error = 0.0
    sample_count = math.inf
    for seed_terms in terms.values():
        for weight, run in seed_terms:
            error = abs(weight) * _compute_binomial_error(run.row.evaluation, metric) / len(terms)
            if weight < 0:
                negative_error += error
            else:
                positive_error += error
            sample_count = min(sample_count, sum(run.row.evaluation.class_sizes))
    variance = VarianceEstimate(
        variance=positive_error**2 + negative_error**2,
        degrees_of_freedom=max(1, sample_count - 1),
        unit_count=sample_count,
        sample_count=sample_count,
    )
    return add_seed_variance(seed_values, variance)


def _compute_binomial_error(evaluation: Evaluation, metric: str) -> float:
    """Return the binomial standard error of the proportion `metric`, on the fewest samples that it may depend on."""
    class_sizes = evaluation.class_sizes
    if metric == "accuracy":
        sample_count = sum(class_sizes)
    elif metric in ("sensitivity", "specificity"):
        sample_count = min(class_sizes)
    else:
        sample_count = 2 * min(class_sizes)
    value = evaluation.metrics[metric]
    return (value * (1 - value) / sample_count) ** 0.5
