"""Estimates of how much a metric degrades between a large and a small setting of one axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from qtlc.ir.reports import Robustness
from qtlc.report.runs import RunSet
from qtlc.report.statistics.contrasts import (
    Contrast,
    ContrastPair,
    average_pairs,
    combine_contrasts,
    match_cells,
    subtract_contrasts,
)
from qtlc.report.statistics.differences import Difference, compute_paired_difference
from qtlc.report.statistics.estimates import Estimate, compute_absolute_value_bias


@dataclass(frozen=True)
class Degradation:
    """The degradation of a metric. It is computed for each cell from its means over seeds, then averaged over cells.

    Attributes:
        cell_count: The number of cells that have runs at both settings.
        large: The mean at the large setting.
        small: The mean at the small setting.
        signed_drop: `large` minus `small`.
        summary: The absolute drop for `report drop`, or the ratio small / large for `report retention`.
    """

    cell_count: int
    large: Estimate
    small: Estimate
    signed_drop: Estimate
    summary: Estimate


def estimate_degradation(runs: RunSet, report: Robustness) -> Degradation | None:
    """Return the degradation of `runs` from `report.large` to `report.small`, or None if no cell has both."""
    large_runs = runs.filter_by_label(report.axis, report.large)
    small_runs = runs.filter_by_label(report.axis, report.small)
    pairs = match_cells(large_runs, small_runs, report.axis, report.scope.metric)
    if not pairs:
        return None
    large, small = average_pairs(pairs)
    return Degradation(
        cell_count=len(pairs),
        large=large.estimate_mean(),
        small=small.estimate_mean(),
        signed_drop=subtract_contrasts(large, small).estimate_difference(),
        summary=_estimate_absolute_drop(pairs) if report.kind == "drop" else _estimate_retention(pairs),
    )


def _estimate_absolute_drop(pairs: Sequence[ContrastPair]) -> Estimate:
    """Return the mean of |large − small| over the (large, small) `pairs`.

    Noise alone produces a positive absolute drop, so the lower end of the interval is extended by the estimated bias.
    """
    drops = [subtract_contrasts(large, small) for large, small in pairs]
    absolute_mean = combine_contrasts((math.copysign(1 / len(drops), drop.value), drop) for drop in drops)
    estimate = absolute_mean.estimate_difference()
    if estimate.interval is None:
        return estimate
    bias = fmean(compute_absolute_value_bias(drop.estimate_difference()) for drop in drops)
    low, high = estimate.interval
    return replace(estimate, interval=(low - bias, high)).clip_interval(0, math.inf)


def _estimate_retention(pairs: Sequence[ContrastPair]) -> Estimate:
    """Return the mean of small / large over the (large, small) `pairs`, with an interval by the delta method."""
    if any(large.value == 0 for large, _ in pairs):
        return Estimate(math.nan, pairs[0][0].seed_count)
    derivatives: list[tuple[float, Contrast]] = []
    for large, small in pairs:
        derivatives.append((1 / large.value / len(pairs), small))
        derivatives.append((-small.value / large.value**2 / len(pairs), large))
    retention = fmean(small.value / large.value for large, small in pairs)
    return combine_contrasts(derivatives).estimate_by_delta_method(retention).clip_interval(0, math.inf)


def compute_drop_difference(first: RunSet, second: RunSet, axis: str, report: Robustness) -> Difference:
    """Return the drop of `first` minus the drop of `second`, which are the runs of two labels of `axis`.

    At each setting, both drops use only the cells that both labels have.
    """

    def match_setting(setting: str) -> list[ContrastPair]:
        first_runs = first.filter_by_label(report.axis, setting)
        second_runs = second.filter_by_label(report.axis, setting)
        return match_cells(first_runs, second_runs, axis, report.scope.metric)

    large_pairs = match_setting(report.large)
    small_pairs = match_setting(report.small)
    if not large_pairs or not small_pairs:
        return compute_paired_difference(first, second, axis, None)
    first_large, second_large = average_pairs(large_pairs)
    first_small, second_small = average_pairs(small_pairs)
    drops = (subtract_contrasts(first_large, first_small), subtract_contrasts(second_large, second_small))
    return compute_paired_difference(first, second, axis, drops)
