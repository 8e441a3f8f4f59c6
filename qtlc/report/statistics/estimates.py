"""Variance estimators, confidence intervals and p-values, as functions of plain numbers and arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

SIGNIFICANCE_LEVEL = 0.05
ROUNDING_TOLERANCE = 1e-12  # relative to the magnitude of the estimated value
_DISCORDANT_PSEUDO_COUNT = 2  # as in Bonett and Price's (2012) interval for paired proportions


class VarianceEstimate(NamedTuple):
    """The sampling variance of a mean over seeds, with the amount of evidence behind it.

    Attributes:
        variance: The squared standard error.
        degrees_of_freedom: The degrees of freedom of `variance`.
        unit_count: The number of independent test units. It is infinite if the test samples do not affect the mean.
        sample_count: The number of distinct test samples, which is infinite in the same case.
    """

    variance: float
    degrees_of_freedom: float
    unit_count: float = math.inf
    sample_count: float = math.inf


class UnitVariance(NamedTuple):
    """The component of a sampling variance that comes from the test units.

    Attributes:
        variance: The variance over test units.
        degrees_of_freedom: The degrees of freedom of `variance`.
        unit_count: The number of independent units, or the effective sample size of a time series.
        seed_overlap: The part of `variance` that the variance over seeds also contains.
    """

    variance: float
    degrees_of_freedom: float
    unit_count: float
    seed_overlap: float


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its uncertainty.

    Attributes:
        value: The point estimate.
        seed_count: The number of seeds that it averages over.
        standard_error: The standard error, or None if the runs cannot measure it.
        degrees_of_freedom: The degrees of freedom of the t distribution for tests and intervals.
        interval: The ends of the 95% confidence interval, or None without a standard error.
        unit_count: The number of independent test units.
    """

    value: float
    seed_count: int
    standard_error: float | None = None
    degrees_of_freedom: float = math.inf
    interval: tuple[float, float] | None = None
    unit_count: float = 0.0

    @property
    def t_statistic(self) -> float | None:
        """The t statistic against a true value of zero, or None if the standard error is zero or unknown."""
        return self.value / self.standard_error if self.standard_error else None

    @property
    def p_value(self) -> float | None:
        """The two-sided p-value of `t_statistic`."""
        if self.t_statistic is None:
            return None
        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.t_statistic)))

    def move_towards_zero(self, distance: float) -> Estimate:
        """Return an estimate whose absolute value is smaller by `distance`, down to 0. It has no interval."""
        return replace(self, value=max(0.0, abs(self.value) - distance), interval=None)

    def clip_interval(self, lower_bound: float, upper_bound: float) -> Estimate:
        """Return this estimate with its interval restricted to [`lower_bound`, `upper_bound`]."""
        if self.interval is None:
            return self
        low, high = self.interval
        return replace(self, interval=(max(lower_bound, low), min(upper_bound, high)))


def estimate_seed_variance(seed_values: np.ndarray) -> VarianceEstimate | None:
    """Return the variance of the mean of `seed_values`, which has one value for each seed, or None for one seed."""
    seed_count = len(seed_values)
    if seed_count < 2:
        return None
    return VarianceEstimate(float(seed_values.var(ddof=1)) / seed_count, seed_count - 1)


def compute_seed_overlap(influences: np.ndarray) -> float:
    """Return the variance that two-way clustering would count twice, for `influences` of shape (seeds, units)."""
    seed_count = len(influences)
    return float(influences.var(axis=0, ddof=1).sum()) / seed_count if seed_count > 1 else 0.0


def estimate_unit_variance(influences: np.ndarray, adjust_for_kurtosis: bool = True) -> UnitVariance | None:
    """Return the variance over independent test units, or None if there is only one unit.

    Together with `add_seed_variance`, this is two-way clustering (Cameron, Gelbach and Miller, 2011), which is the
    closed form of a bootstrap over both units and seeds.

    Args:
        influences: The effect of each unit on the value of each seed, of shape (seeds, units).
        adjust_for_kurtosis: Whether to lower the degrees of freedom to Satterthwaite's. They are few if a few units
            dominate, because the variance is then itself uncertain.
    """
    unit_count = influences.shape[1]
    if unit_count < 2:
        return None
    squares = np.square(influences.mean(axis=0))
    degrees_of_freedom = float(unit_count - 1)
    if adjust_for_kurtosis and squares.any():
        dispersion = float(np.square(squares / squares.sum() - 1 / unit_count).sum())
        if dispersion:
            degrees_of_freedom = min(degrees_of_freedom, 2 / dispersion)
    variance = unit_count / (unit_count - 1) * float(squares.sum())
    return UnitVariance(variance, degrees_of_freedom, unit_count, compute_seed_overlap(influences))


def add_seed_variance(
    seed_values: np.ndarray, unit_variance: VarianceEstimate, seed_overlap: float = 0.0
) -> VarianceEstimate:
    """Return `unit_variance` plus the variance over `seed_values`, less the `seed_overlap` that both contain.

    The degrees of freedom are the harmonic mean of those of the two parts, weighted by variance. Satterthwaite's
    formula would give too many for 2 or 3 seeds.
    """
    seed_variance = estimate_seed_variance(seed_values)
    if seed_variance is None:
        return unit_variance
    added_variance = seed_variance.variance - seed_overlap
    if added_variance <= (ROUNDING_TOLERANCE * np.abs(seed_values).max()) ** 2:
        return unit_variance
    variance = unit_variance.variance + added_variance
    degrees_of_freedom = variance / (
        unit_variance.variance / unit_variance.degrees_of_freedom + added_variance / seed_variance.degrees_of_freedom
    )
    return unit_variance._replace(variance=variance, degrees_of_freedom=degrees_of_freedom)


def compute_fold_inflation(fold_count: int) -> float:
    """Return Nadeau and Bengio's (2003) variance factor for k folds: 1 + k · (test samples / training samples)."""
    return 1 + fold_count / (fold_count - 1)


def make_t_estimate(value: float, seed_count: int, variance: VarianceEstimate | None) -> Estimate:
    """Return `value` with Student's t interval, or with no interval if `variance` is unknown or infinite."""
    if variance is None or not math.isfinite(variance.variance):
        return Estimate(value, seed_count)
    standard_error = math.sqrt(variance.variance)
    if standard_error <= ROUNDING_TOLERANCE * abs(value):
        standard_error = 0.0
    margin = _compute_critical_value(variance) * standard_error
    interval = (value - margin, value + margin)
    return Estimate(value, seed_count, standard_error, variance.degrees_of_freedom, interval, variance.unit_count)


def make_proportion_estimate(value: float, seed_count: int, variance: VarianceEstimate | None) -> Estimate:
    """Return the proportion `value` with Wilson's interval on the effective sample size (Korn and Graubard).

    The effective size is the binomial variance of one sample over `variance`, and never exceeds the actual size.
    """
    if variance is None:
        return Estimate(value, seed_count)
    binomial_variance = max(0.0, value * (1 - value))
    if min(binomial_variance, variance.variance) > ROUNDING_TOLERANCE:
        effective_count = min(variance.sample_count, binomial_variance / variance.variance)
    else:
        effective_count = min(variance.unit_count, variance.sample_count)
    critical_value = _compute_critical_value(variance)
    critical_square = critical_value**2
    center = value + critical_square / (2 * effective_count)
    half_width = critical_value * math.sqrt(
        binomial_variance / effective_count + critical_square / (4 * effective_count**2)
    )
    denominator = 1 + critical_square / effective_count
    interval = (min(value, (center - half_width) / denominator), max(value, (center + half_width) / denominator))
    return replace(make_t_estimate(value, seed_count, variance), interval=interval).clip_interval(0, 1)


def make_proportion_difference_estimate(value: float, seed_count: int, variance: VarianceEstimate | None) -> Estimate:
    """Return `value`, a paired difference of proportions, with a t interval inside [-1, 1].

    The variance includes discordant pseudo-observations, because two models that agree on every observed sample may
    still disagree on others.
    """
    if variance is not None:
        variance = variance._replace(variance=variance.variance + _DISCORDANT_PSEUDO_COUNT / variance.sample_count**2)
    return make_t_estimate(value, seed_count, variance).clip_interval(-1, 1)


def compute_absolute_value_bias(estimate: Estimate) -> float:
    """Return the expected amount that normal noise adds to the absolute value of `estimate`.

    To be conservative, the true absolute value is assumed to be one standard error below the observed one.
    """
    if not estimate.standard_error:
        return 0.0
    z = max(0.0, abs(estimate.value) / estimate.standard_error - 1)
    return estimate.standard_error * (math.sqrt(2 / math.pi) * math.exp(-(z**2) / 2) - z * math.erfc(z / math.sqrt(2)))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` after Holm's step-down correction, in their original order."""
    order = np.argsort(p_values)
    multipliers = np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * multipliers)
    return corrected.clip(max=1).tolist()


def _compute_critical_value(variance: VarianceEstimate) -> float:
    """Return the quantile of the t distribution for a two-sided interval at `SIGNIFICANCE_LEVEL`."""
    return float(stdtrit(variance.degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2))
