"""Linear combinations of runs, formed within each seed. Every reported value with an interval is one of these."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qtlc.components.registry import METRICS
from qtlc.report.runs import TEST_AXIS, Labels, RunSet, ScoredRun
from qtlc.report.statistics.estimates import (
    Estimate,
    VarianceEstimate,
    make_proportion_difference_estimate,
    make_proportion_estimate,
    make_t_estimate,
)
from qtlc.report.statistics.variance import WeightedRun, estimate_contrast_variance


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of one metric over runs, averaged over seeds. It is false if it has no seed.

    Attributes:
        metric: The name of the metric.
        terms: The weighted runs of each seed. Their folds are already pooled.
        fold_count: The number of folds that each run pools, or None.
    """

    metric: str
    terms: Mapping[int, Sequence[WeightedRun]]
    fold_count: int | None = None

    def __bool__(self) -> bool:
        return bool(self.terms)

    @property
    def seed_count(self) -> int:
        """The number of seeds that have every term."""
        return len(self.terms)

    @cached_property
    def values_by_seed(self) -> dict[int, float]:
        """The weighted sum for each seed."""
        return {
            seed: math.fsum(weight * run.metrics[self.metric] for weight, run in seed_terms)
            for seed, seed_terms in self.terms.items()
        }

    @property
    def value(self) -> float:
        """The mean of the weighted sums over seeds."""
        return math.fsum(self.values_by_seed.values()) / self.seed_count

    @property
    def runs(self) -> list[ScoredRun]:
        """The runs of all seeds."""
        return [run for seed_terms in self.terms.values() for _, run in seed_terms]

    @property
    def truncation_error_bound(self) -> float:
        """How far the measured error of the `truncated` simulator could move `value`. It is 0 for exact runs."""
        total = 0.0
        for seed_terms in self.terms.values():
            for weight, run in seed_terms:
                truncations = [row.evaluation.truncation for row in run.source_rows]
                bounds = [truncation.error_bounds.get(self.metric, 0) for truncation in truncations if truncation]
                total += abs(weight) * sum(bounds) / len(run.source_rows)
        return total / self.seed_count

    def estimate_mean(self) -> Estimate:
        """Return the estimate of a contrast whose weights sum to 1, with an interval inside the metric's range."""
        variance = self._estimate_variance(is_difference=False)
        if self._is_proportion:
            return make_proportion_estimate(self.value, self.seed_count, variance)
        bounds = METRICS[self.metric].bounds if self.metric in METRICS else (0, math.inf)
        return make_t_estimate(self.value, self.seed_count, variance).clip_interval(*bounds)

    def estimate_difference(self) -> Estimate:
        """Return the estimate of a contrast that is one mean minus another."""
        variance = self._estimate_variance(is_difference=True)
        if self._is_proportion:
            return make_proportion_difference_estimate(self.value, self.seed_count, variance)
        return make_t_estimate(self.value, self.seed_count, variance)

    def estimate_by_delta_method(self, function_value: float) -> Estimate:
        """Return the estimate of a nonlinear function of the runs, whose partial derivatives are the weights."""
        return make_t_estimate(function_value, self.seed_count, self._estimate_variance(is_difference=True))

    def select_seeds(self, seeds: Iterable[int]) -> Contrast:
        """Return this contrast with only the terms of `seeds`."""
        return replace(self, terms={seed: self.terms[seed] for seed in seeds})

    @property
    def _is_proportion(self) -> bool:
        return self.metric in METRICS and METRICS[self.metric].is_proportion

    def _estimate_variance(self, is_difference: bool) -> VarianceEstimate | None:
        seed_values = np.array(list(self.values_by_seed.values()))
        return estimate_contrast_variance(self.terms, seed_values, self.metric, self.fold_count, is_difference)


ContrastPair = tuple[Contrast, Contrast]


def combine_contrasts(weighted_contrasts: Iterable[tuple[float, Contrast]]) -> Contrast:
    """Return the weighted sum of the (weight, contrast) pairs in `weighted_contrasts`.

    The sum has only the seeds that every contrast has, so a missing run cannot bias it.
    """
    pairs = list(weighted_contrasts)
    contrasts = [contrast for _, contrast in pairs]
    terms: dict[int, list[WeightedRun]] = {seed: [] for seed in _find_common_seeds(contrasts)}
    for seed, seed_terms in terms.items():
        for contrast_weight, contrast in pairs:
            seed_terms.extend((contrast_weight * run_weight, run) for run_weight, run in contrast.terms[seed])
    return replace(contrasts[0], terms=terms)


def subtract_contrasts(minuend: Contrast, subtrahend: Contrast) -> Contrast:
    """Return `minuend` minus `subtrahend`, on the seeds that both have."""
    return combine_contrasts([(1, minuend), (-1, subtrahend)])


def average_contrasts(contrasts: Sequence[Contrast]) -> Contrast:
    """Return the unweighted mean of `contrasts`, on the seeds that all of them have."""
    if len(contrasts) == 1:
        return contrasts[0]
    return combine_contrasts((1 / len(contrasts), contrast) for contrast in contrasts)


def average_pairs(pairs: Sequence[ContrastPair]) -> ContrastPair:
    """Return the mean of the first contrasts of `pairs`, and the mean of the second."""
    return average_contrasts([first for first, _ in pairs]), average_contrasts([second for _, second in pairs])


def build_mean_contrast(runs: RunSet, metric: str) -> Contrast:
    """Return the mean of `metric` over the cells of `runs`, after pooling folds and dropping non-finite values.

    Cells are averaged within each seed, so additional cells, or cells that share runs, add no evidence by themselves.
    """
    terms_by_cell: dict[Labels, dict[int, list[WeightedRun]]] = {}
    for run in runs.pool_folds().members:
        if math.isfinite(run.metrics.get(metric, math.nan)):
            terms_by_cell.setdefault(run.get_labels(runs.label_indices), {})[run.row.seed] = [(1.0, run)]
    cell_contrasts = [Contrast(metric, terms, runs.fold_count) for terms in terms_by_cell.values()]
    return average_contrasts(cell_contrasts) if cell_contrasts else Contrast(metric, {})


def estimate_metric_mean(runs: RunSet, metric: str) -> Estimate | None:
    """Return the mean of `metric` over `runs` with its interval, or None if no seed has all the cells."""
    contrast = build_mean_contrast(runs, metric)
    return contrast.estimate_mean() if contrast else None


def match_cells(first: RunSet, second: RunSet, axis: str, metric: str) -> list[ContrastPair]:
    """Pair the cells of two labels of `axis`.

    Each side is first averaged over any axis on which the two sides have no label in common.

    Args:
        first: The runs of one label of `axis`.
        second: The runs of another label.
        axis: The axis that is compared.
        metric: The name of the metric.

    Returns:
        A pair of contrasts for each combination of the other axes' labels that both sides have, restricted to the seeds
        that all the pairs have. The list is empty if there is no such seed.
    """
    if not first or not second:
        return []
    disjoint_axes = first.find_disjoint_axes(axis, first.members[0].labels[axis], second.members[0].labels[axis])
    matched_axes = [other for other in first.axes if other not in (axis, TEST_AXIS, *disjoint_axes)]
    first_cells = _build_cell_contrasts(first, matched_axes, metric)
    second_cells = _build_cell_contrasts(second, matched_axes, metric)
    pairs = [(first_cells[labels], second_cells[labels]) for labels in first_cells if labels in second_cells]
    seeds = _find_common_seeds([contrast for pair in pairs for contrast in pair])
    if not seeds:
        return []
    return [(first_cell.select_seeds(seeds), second_cell.select_seeds(seeds)) for first_cell, second_cell in pairs]


def _build_cell_contrasts(runs: RunSet, axes: Sequence[str], metric: str) -> dict[Labels, Contrast]:
    """Return the non-empty mean contrast of each group of `runs` by `axes`."""
    contrasts = {labels: build_mean_contrast(group, metric) for labels, group in runs.group_by(axes).items()}
    return {labels: contrast for labels, contrast in contrasts.items() if contrast}


def _find_common_seeds(contrasts: Sequence[Contrast]) -> list[int]:
    if not contrasts:
        return []
    return sorted(set.intersection(*(set(contrast.terms) for contrast in contrasts)))
