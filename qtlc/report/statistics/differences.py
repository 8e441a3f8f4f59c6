"""Paired differences between two labels of an axis, and their correction as one family of tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qtlc.report.metric_formats import MetricFormat
from qtlc.report.runs import RunSet
from qtlc.report.statistics.contrasts import Contrast, ContrastPair, average_pairs, match_cells, subtract_contrasts
from qtlc.report.statistics.estimates import SIGNIFICANCE_LEVEL, Estimate, apply_holm_correction
from qtlc.report.statistics.preconditions import find_unmet_precondition


@dataclass(frozen=True)
class Difference:
    """The mean of a metric at `first_label` minus its mean at `second_label`.

    Attributes:
        first_label: The label of the minuend.
        second_label: The label of the subtrahend.
        run_keys: The set of row keys of each side. It has a single element if both sides are the same runs.
        means: The mean of each side over the paired runs. None if the sides have no seed in common.
        estimate: The estimate of the difference. None in the same case.
        contrast: The weighted runs of the difference. None in the same case.
        corrected_p_value: The Holm-corrected p-value, which `correct_family` sets if the difference has a p-value.
        withheld_reason: The unmet precondition, if `correct_family` found one.
    """

    first_label: str
    second_label: str
    run_keys: frozenset[frozenset[str]]
    means: tuple[float, float] | None = None
    estimate: Estimate | None = None
    contrast: Contrast | None = None
    corrected_p_value: float | None = None
    withheld_reason: str | None = None

    @property
    def name(self) -> str:
        """The difference as text, such as "a − b"."""
        return f"{self.first_label} − {self.second_label}"

    @property
    def p_value(self) -> float | None:
        """The uncorrected p-value, or None if the difference cannot be tested."""
        return None if self.estimate is None else self.estimate.p_value

    @property
    def has_identical_runs(self) -> bool:
        """Whether both labels refer to the same runs."""
        return len(self.run_keys) == 1

    @property
    def is_withheld(self) -> bool:
        """Whether a precondition of the test fails."""
        return self.withheld_reason is not None

    @property
    def is_significant(self) -> bool:
        """Whether the preconditions hold and the corrected p-value is below `SIGNIFICANCE_LEVEL`."""
        if self.is_withheld or self.corrected_p_value is None:
            return False
        return self.corrected_p_value < SIGNIFICANCE_LEVEL

    def is_first_better(self, metric_format: MetricFormat) -> bool:
        """Return whether the first label has the better mean, by the improvement sign of `metric_format`."""
        return self.estimate is not None and self.estimate.value * metric_format.improvement_sign > 0

    def format_verdict(self, metric_format: MetricFormat) -> str:
        """Return the verdict as a short phrase, such as "a is better" or "inconclusive"."""
        if self.is_significant:
            better_label = self.first_label if self.is_first_better(metric_format) else self.second_label
            return f"{better_label} is {'better' if metric_format.is_test_metric else 'lower'}"
        if self.is_withheld:
            return "withheld"
        return "the same runs" if self.has_identical_runs else "inconclusive"


def compute_difference(first: RunSet, second: RunSet, axis: str, metric: str) -> Difference:
    """Return the uncorrected difference in `metric` between two labels of `axis`, over the cells that both have."""
    pairs = match_cells(first, second, axis, metric)
    return compute_paired_difference(first, second, axis, average_pairs(pairs) if pairs else None)


def compute_paired_difference(first: RunSet, second: RunSet, axis: str, contrasts: ContrastPair | None) -> Difference:
    """Return the uncorrected difference between a contrast of each of two labels.

    Args:
        first: The runs of one label of `axis`.
        second: The runs of another label.
        axis: The axis that is compared.
        contrasts: The contrasts of `first` and of `second`, or None if they have no seed in common.
    """
    difference = Difference(
        first_label=first.members[0].labels[axis],
        second_label=second.members[0].labels[axis],
        run_keys=frozenset(frozenset(run.row.key for run in side.members) for side in (first, second)),
    )
    if contrasts is None:
        return difference
    first_contrast, second_contrast = contrasts
    contrast = subtract_contrasts(first_contrast, second_contrast)
    estimate = Estimate(0.0, contrast.seed_count) if difference.has_identical_runs else contrast.estimate_difference()
    means = (first_contrast.value, second_contrast.value)
    return replace(difference, means=means, estimate=estimate, contrast=contrast)


def correct_family(family: Sequence[Difference]) -> list[Difference]:
    """Return the differences of `family` with their Holm-corrected p-values and any reasons to withhold a verdict.

    A comparison that recurs because several cells share the same runs counts as one test.
    """
    p_values = {difference.run_keys: difference.p_value for difference in family if difference.p_value is not None}
    corrected_p_values = dict(zip(p_values, apply_holm_correction(list(p_values.values())), strict=True))
    return [
        _apply_preconditions(replace(difference, corrected_p_value=corrected_p_values.get(difference.run_keys)))
        for difference in family
    ]


def _apply_preconditions(difference: Difference) -> Difference:
    """Return `difference` with its `withheld_reason` set, if a precondition fails."""
    if difference.contrast is None or difference.estimate is None or difference.has_identical_runs:
        return difference
    correction_factor = 1.0
    if difference.corrected_p_value and difference.p_value:
        correction_factor = difference.corrected_p_value / difference.p_value
    reason = find_unmet_precondition(difference.contrast, difference.estimate, correction_factor)
    return replace(difference, withheld_reason=reason)
