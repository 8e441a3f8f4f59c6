"""The preconditions of a verdict. Every comparison passes through `find_unmet_precondition`.

Each `_check_*` function returns the reason to withhold the verdict, or None if its precondition holds.
"""

from collections.abc import Sequence
from statistics import fmean

from qtlc.components.registry import METRICS
from qtlc.diagnostics import format_count
from qtlc.report.runs import ScoredRun
from qtlc.report.statistics.contrasts import Contrast
from qtlc.report.statistics.estimates import SIGNIFICANCE_LEVEL, Estimate
from qtlc.report.statistics.influences import count_class_evidence
from qtlc.report.statistics.truncation import explain_unbounded_error
from qtlc.store import Row

MIN_SEED_COUNT = 3
MIN_UNIT_COUNT = 6  # the fewest on which a sign test can reach p < 0.05
MIN_CLASS_UNIT_COUNT = 2  # the fewest that have a variance
_AT_CHANCE_PROPORTION = 0.75  # of both sides' runs together, which implies most runs of each side


def find_unmet_precondition(contrast: Contrast, estimate: Estimate, correction_factor: float) -> str | None:
    """Check whether a difference may get a verdict.

    Args:
        contrast: The weighted runs of the difference.
        estimate: The estimate of `contrast`.
        correction_factor: The factor by which the multiple-comparison correction multiplies its p-value.

    Returns:
        A clause that gives the reason to withhold the verdict and its fix, or None if every precondition holds.
    """
    if contrast.metric not in METRICS:  # time and model sizes are not measured on test samples
        return None
    runs = contrast.runs
    rows = [row for run in runs for row in run.source_rows]
    reason = (
        _check_selection(runs, rows)
        or _check_convergence(rows)
        or _check_approximation(rows)
        or _check_seed_count(rows, estimate)
        or _check_unit_count(runs, estimate, contrast.metric)
    )
    if reason is None and _is_significant(estimate, correction_factor):
        reason = _check_truncation_margin(contrast, estimate, correction_factor) or _check_fold_bias(runs)
    return reason


def _check_selection(runs: Sequence[ScoredRun], rows: Sequence[Row]) -> str | None:
    if any(row.is_selection_set for row in rows):
        return "the scored validation samples also selected the hyperparameters or the epoch; score the test samples"
    if any(run.is_selected_on_test for run in runs):
        return "the test samples also selected the cells that are compared; give the data a `validation=` count"
    return None


def _check_convergence(rows: Sequence[Row]) -> str | None:
    fits = {fit.key: fit for row in rows for fit in row.fits}
    unconverged_count = sum(fit.history.converged is False for fit in fits.values())
    if unconverged_count:
        return (
            f"{unconverged_count:,} of {format_count(len(fits), 'fit')} did not converge; `standardize` the features, "
            "raise the learning rate or the limit in `stop=`, or state a budget with `steps=`"
        )
    return None


def _check_approximation(rows: Sequence[Row]) -> str | None:
    for row in rows:
        if reason := explain_unbounded_error(row.evaluation):
            return reason
    return None


def _check_seed_count(rows: Sequence[Row], estimate: Estimate) -> str | None:
    if estimate.seed_count < MIN_SEED_COUNT and any(row.is_random for row in rows):
        return (
            f"the fits are random, and {format_count(estimate.seed_count, 'seed')} cannot measure their variance; "
            f"run at least {MIN_SEED_COUNT} seeds"
        )
    return None


def _check_unit_count(runs: Sequence[ScoredRun], estimate: Estimate, metric: str) -> str | None:
    if not all(run.has_predictions for run in runs):
        return None  # the units are unknown, and the variance is a conservative one from the sample counts
    if estimate.unit_count < MIN_UNIT_COUNT:
        units = format_count(max(1, int(estimate.unit_count)), "independent unit")
        is_time_ordered = any(run.is_time_ordered for run in runs)
        fix = "test on a longer period" if is_time_ordered else "test on more samples or groups, or use `folds`"
        return f"the test samples amount to {units}, and a test needs {MIN_UNIT_COUNT}; {fix}"
    if METRICS[metric].is_classwise:
        unit_counts, _ = count_class_evidence(runs, metric)
        if unit_counts.min() < MIN_CLASS_UNIT_COUNT:
            return f"one class has a single test unit, and {METRICS[metric].title} needs two of each; use `folds`"
    return None


def _check_truncation_margin(contrast: Contrast, estimate: Estimate, correction_factor: float) -> str | None:
    error_bound = contrast.truncation_error_bound
    if error_bound and not _is_significant(estimate.move_towards_zero(error_bound), correction_factor):
        return "the measured error of `truncated` could overturn the difference; use a larger `window`"
    return None


def _check_fold_bias(runs: Sequence[ScoredRun]) -> str | None:
    """Check for models at chance level on folds that lack a class.

    Such a fold shifts the training priors against its own test samples, which hurts a constant model most.
    """
    has_incomplete_folds = any(
        len(row.evaluation.class_sizes) < len(run.row.evaluation.class_sizes) for run in runs for row in run.source_rows
    )
    if has_incomplete_folds and fmean(run.row.evaluation.is_at_chance for run in runs) > _AT_CHANCE_PROPORTION:
        return (
            "both models are at chance, where folds that lack a class push some models below it; "
            "use fewer `folds`, so that each holds every class"
        )
    return None


def _is_significant(estimate: Estimate, correction_factor: float) -> bool:
    return estimate.p_value is not None and estimate.p_value * correction_factor < SIGNIFICANCE_LEVEL
