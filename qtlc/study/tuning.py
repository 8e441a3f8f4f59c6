"""Selects the best hyperparameter candidate of a run from its validation scores."""

from collections.abc import Mapping
from typing import NamedTuple

from qtlc.components.registry import METRICS
from qtlc.ir.base.metric import DEFAULT_METRIC, round_score
from qtlc.ir.study import Tuning
from qtlc.model.controls.baselines import CONTROL_HYPERPARAMETERS
from qtlc.model.controls.forecasts import LEAST_SQUARES_C
from qtlc.store import Evaluation, TunedValues
from qtlc.store.outcomes import StepRecord
from qtlc.store.pooling import pool_evaluations
from qtlc.study.task_graph import CandidateRun, Run


class TuningResult(NamedTuple):
    """The outcome of hyperparameter selection for one run.

    Attributes:
        best_candidate: The selected candidate, or None if no candidate has a score.
        tuned_values: The selected values, or None if the run tunes nothing or failed.
        failure: The reason why `best_candidate` is None.
    """

    best_candidate: CandidateRun | None
    tuned_values: TunedValues | None = None
    failure: str = ""


def select_best_candidate(run: Run, records: Mapping[str, StepRecord], tuning: Tuning) -> TuningResult:
    """Select the candidate whose trials score best on their pooled predictions.

    A tie goes to the first candidate. A candidate that fails in any trial is excluded.

    Args:
        run: A run whose trials have all ended. Without trials, its only candidate is selected.
        records: The records of the finished tasks, by key.
        tuning: The study's rules of selection.
    """
    if not run.trials:
        (candidate_run,) = run.candidates
        values = dict(candidate_run.candidate.values)
        return TuningResult(candidate_run, TunedValues(values) if values else None)
    evaluations = _pool_trials(run, records)
    metric = tuning.metric
    if metric == DEFAULT_METRIC and evaluations:
        first_evaluation = next(iter(evaluations.values()))
        metric = first_evaluation.target_kind.get_default_metric(first_evaluation.class_sizes)
    scores = {
        index: round_score(evaluation.metrics[metric] * METRICS[metric].improvement_sign)
        for index, evaluation in evaluations.items()
        if metric in evaluation.metrics
    }
    if not scores:
        cause = _find_first_failure(run, records) or f"`{metric}` is undefined on the validation samples"
        return TuningResult(None, failure=f"no candidate has a score: {cause}")
    best_candidate = run.candidates[max(scores, key=scores.__getitem__)]
    values = dict(best_candidate.candidate.values)
    tuned_values = TunedValues(
        values=values,
        candidate_count=len(run.candidates),
        failed_count=len(run.candidates) - len(scores),
        fold_count=best_candidate.inner_fold_count,
        metric=metric,
        grid_edge_names=[name for name, label in values.items() if _is_at_grid_edge(run, name, label)],
        is_shared=tuning.once,
    )
    return TuningResult(best_candidate, tuned_values)


def _pool_trials(run: Run, records: Mapping[str, StepRecord]) -> dict[int, Evaluation]:
    """Return the pooled evaluation of each candidate of `run` whose trials all succeeded, by candidate index."""
    pooled_evaluations = {}
    for index, candidate_run in enumerate(run.candidates):
        final_records = (records.get(trial[-1].task.key) for trial in candidate_run.trials)
        evaluations = [record.evaluation for record in final_records if record and record.evaluation]
        if evaluations and len(evaluations) == len(candidate_run.trials):
            pooled_evaluations[index] = pool_evaluations(evaluations)
    return pooled_evaluations


def _find_first_failure(run: Run, records: Mapping[str, StepRecord]) -> str | None:
    """Return the error message of the first failed task in the trials of `run`, or None."""
    for trial in run.trials:
        for reference in trial:
            record = records.get(reference.task.key)
            if record and record.failure:
                return record.failure
    return None


def _is_at_grid_edge(run: Run, name: str, label: str) -> bool:
    """Return whether `label` is the minimum or maximum of a grid of three or more numbers for the tuned `name`."""
    grid_labels = [dict(candidate.values).get(name) for candidate in run.cell.candidates]
    try:
        grid = {float(grid_label) for grid_label in grid_labels if grid_label is not None}
    except ValueError:  # the labels are not numbers
        return False
    if name in CONTROL_HYPERPARAMETERS and float(label) == LEAST_SQUARES_C:  # nothing lies beyond no penalty
        return False
    return len(grid) > 2 and float(label) in (min(grid), max(grid))
