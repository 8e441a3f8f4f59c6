"""Model selection for `best=`, arranged so that a test sample does not score a selection that it made."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from qtlc.ir.base.metric import round_score
from qtlc.report.metric_formats import get_metric_format
from qtlc.report.runs import Labels, RunSet, ScoredRun
from qtlc.report.statistics.contrasts import build_mean_contrast
from qtlc.report.statistics.influences import compute_influences, get_first_half_mask
from qtlc.report.statistics.splicing import splice_evaluations

BEST_LABEL = "best"  # replaces the selected label on each axis of `best=`
_BASIS_DESCRIPTIONS = {
    "validation": "selected on validation data",
    "halves": "selected on each half of the test samples and scored on the other",
    "test": "selected on test data",
    "cost": "the lowest",
}

RunScorer = Callable[[ScoredRun], float | None]
"""Return the value of a run's metric for selection, or None if it has none."""


@dataclass(frozen=True)
class ModelSelector:
    """Ranks candidate sets of runs by their mean of one metric.

    Attributes:
        metric: The name of the metric.
        basis: The data on which candidates are ranked. `halves` uses each half of the test samples in turn, and `cost`
            is for time and model sizes, which need no data.
    """

    metric: str
    basis: Literal["validation", "halves", "test", "cost"]

    @classmethod
    def from_runs(cls, runs: RunSet, metric: str) -> ModelSelector:
        """Return a selector that uses validation data if all of `runs` have some, and test data otherwise."""
        if not get_metric_format(metric).is_test_metric:
            return cls(metric, "cost")
        has_validation = all(metric in run.row.evaluation.validation for run in runs.members)
        return cls(metric, "validation" if has_validation else "test")

    @property
    def description(self) -> str:
        """A phrase that tells the reader of a report how candidates were selected."""
        return _BASIS_DESCRIPTIONS[self.basis]

    def score_runs(self, runs: RunSet, scorer: RunScorer | None = None) -> float | None:
        """Return the mean metric of `runs`, signed so that higher is better, or None if no seed has it in every cell.

        `scorer` replaces the metric on this selector's basis as the value of each run.
        """
        scorer = scorer or self._get_selection_value
        rescored_runs = []
        for run in runs.pool_folds().members:
            value = scorer(run)
            rescored_runs.append(replace(run, metrics={} if value is None else {self.metric: value}))
        contrast = build_mean_contrast(replace(runs, members=rescored_runs), self.metric)
        if not contrast:
            return None
        return round_score(contrast.value * get_metric_format(self.metric).improvement_sign)

    def select_best(self, candidates: Mapping[Labels, RunSet], scorer: RunScorer | None = None) -> Labels | None:
        """Return the labels of the first of `candidates` with the highest score, or None if none has a score."""
        scores = {}
        for labels, runs in candidates.items():
            score = self.score_runs(runs, scorer)
            if score is not None:
                scores[labels] = score
        return max(scores, key=lambda labels: scores[labels], default=None)

    def _get_selection_value(self, run: ScoredRun) -> float | None:
        metrics = run.row.evaluation.validation if self.basis == "validation" else run.metrics
        return metrics.get(self.metric)


def select_best_runs(
    runs: RunSet, selected_axes: Sequence[str], group_axes: Sequence[str], metric: str, on_test: bool
) -> tuple[RunSet, ModelSelector]:
    """Keep only the runs at the best labels of `selected_axes`.

    Args:
        runs: The candidate runs.
        selected_axes: The axes of `best=`. Their labels become `BEST_LABEL` in the result.
        group_axes: Each combination of labels of these axes makes its own selection.
        metric: The name of the metric that ranks the candidates.
        on_test: Whether to select on all the test samples, even if an unbiased basis is available.

    Returns:
        The selected runs, and the selector that was used.
    """
    selector = ModelSelector.from_runs(runs, metric)
    if on_test and selector.basis == "validation":
        selector = ModelSelector(metric, "test")
    if selector.basis != "validation":
        runs = runs.pool_folds()
    other_axes = [axis for axis in runs.axes if axis not in selected_axes]
    has_common_samples = runs.has_predictions and runs.is_determined_by(other_axes, _get_test_sample_key)
    if selector.basis == "test" and not on_test and has_common_samples:
        selector = ModelSelector(metric, "halves")
    selected_runs = []
    for group in runs.group_by(group_axes).values():
        selected_runs += _select_in_group(group, selected_axes, other_axes, selector)
    return _collapse_axes(replace(runs, members=selected_runs), selected_axes), selector


def _get_test_sample_key(run: ScoredRun) -> object:
    """Return a value that is equal for runs that were tested on the same samples with the same labels."""
    return run.row.test_set, run.row.evaluation.per_item["label"]


def _collapse_axes(runs: RunSet, axes: Sequence[str]) -> RunSet:
    """Return `runs` with `BEST_LABEL` as the only label of each of `axes`."""
    best_labels = dict.fromkeys(axes, BEST_LABEL)
    cooccurring_labels = {}
    for key, label_sets in runs.cooccurring_labels.items():
        cooccurring_labels[key] = [
            {BEST_LABEL} if axis in axes else label_set for axis, label_set in zip(runs.axes, label_sets, strict=False)
        ]
    return replace(
        runs,
        label_indices={**runs.label_indices, **{axis: {BEST_LABEL: 0} for axis in axes}},
        cooccurring_labels=cooccurring_labels,
        members=[replace(run, labels={**run.labels, **best_labels}) for run in runs.members],
    )


def _select_in_group(
    group: RunSet, selected_axes: Sequence[str], other_axes: Sequence[str], selector: ModelSelector
) -> list[ScoredRun]:
    """Return the runs of `group` at its best labels of `selected_axes`."""
    if selector.basis == "halves":
        return _select_on_halves(group.group_by(selected_axes), other_axes, selector)
    if selector.basis != "validation" or not group.fold_count:
        return _select_candidate(group.group_by(selected_axes), selector)
    # One fold's validation samples are another fold's test samples, so each seed and fold selects separately.
    runs_by_fold: defaultdict[tuple[int, int | None], list[ScoredRun]] = defaultdict(list)
    for run in group.members:
        runs_by_fold[run.row.seed, run.row.fold].append(run)
    selected_runs = []
    for fold_runs in runs_by_fold.values():
        fold_group = replace(group, members=fold_runs, fold_count=None)
        selected_runs += _select_candidate(fold_group.group_by(selected_axes), selector)
    return selected_runs


def _select_candidate(candidates: Mapping[Labels, RunSet], selector: ModelSelector) -> list[ScoredRun]:
    """Return the runs of the best of `candidates`, marked with its labels."""
    labels = selector.select_best(candidates)
    if labels is None:
        return []
    is_on_test = selector.basis == "test" and len(candidates) > 1
    return [
        replace(run, selected_labels=", ".join(labels), is_selected_on_test=run.is_selected_on_test or is_on_test)
        for run in candidates[labels].members
    ]


def _select_on_halves(
    candidates: Mapping[Labels, RunSet], other_axes: Sequence[str], selector: ModelSelector
) -> list[ScoredRun]:
    """Return runs in which each half of the test samples is predicted by the candidate that the other half selected."""
    first_half_choice = selector.select_best(candidates, _make_half_scorer(selector.metric, is_first_half=True))
    second_half_choice = selector.select_best(candidates, _make_half_scorer(selector.metric, is_first_half=False))
    if first_half_choice is None or second_half_choice is None:
        return []

    def get_pairing_key(run: ScoredRun) -> tuple[Labels, int, int | None]:
        return run.get_labels(other_axes), run.row.seed, run.row.fold

    distinct_choices = dict.fromkeys((first_half_choice, second_half_choice))
    selected_labels = " / ".join(", ".join(labels) for labels in distinct_choices)
    second_half_runs = {get_pairing_key(run): run for run in candidates[first_half_choice].members}
    selected_runs = []
    for first_half_run in candidates[second_half_choice].members:
        second_half_run = second_half_runs.get(get_pairing_key(first_half_run))
        if second_half_run is None:
            continue
        run = first_half_run if len(distinct_choices) == 1 else _splice_runs(first_half_run, second_half_run)
        selected_runs.append(replace(run, selected_labels=selected_labels, is_cross_selected=len(candidates) > 1))
    return selected_runs


def _make_half_scorer(metric: str, is_first_half: bool) -> RunScorer:
    """Return a function that gives the mean pseudo-value of `metric` over one half of a run's test samples."""

    def score_half(run: ScoredRun) -> float | None:
        assert run.row.test_set is not None
        if metric not in run.metrics:
            return None
        mask = get_first_half_mask(run.row.test_set) == is_first_half
        if not mask.any():
            return 0.0
        return run.metrics[metric] + compute_influences(run.row.evaluation, metric)[mask].mean() * len(mask)

    return score_half


def _splice_runs(first: ScoredRun, second: ScoredRun) -> ScoredRun:
    """Return a run with the predictions of `first` on the first half of the test samples, and of `second` elsewhere."""
    assert first.row.test_set is not None
    mask = get_first_half_mask(first.row.test_set)
    evaluation = splice_evaluations(first.row.evaluation, second.row.evaluation, mask)
    row = replace(first.row, evaluation=evaluation, key=f"{first.row.key}/{second.row.key}")
    return replace(first, row=row, metrics=row.metrics, merged_rows=(*first.source_rows, *second.source_rows))
