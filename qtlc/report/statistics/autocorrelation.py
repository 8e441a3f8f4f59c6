"""The variance of a sum over a time series whose neighbouring terms may be correlated."""

import numpy as np

from qtlc.report.statistics.estimates import UnitVariance, compute_seed_overlap

_COSINE_FACTOR = 0.4  # in the rule 0.4 T^(2/3) for the number of cosines
_UNITS_PER_COSINE = 8


def estimate_long_run_variance(influences: np.ndarray) -> UnitVariance | None:
    """Return the equal-weighted cosine estimate of the long-run variance, or None for a single time.

    The lowest-frequency cosine coefficients of a series are nearly independent. The more persistent the series is, the
    fewer of them are used.

    Args:
        influences: The effect of the samples at each time on the value of each seed, of shape (seeds, times).
    """
    from scipy.fft import dct

    time_count = influences.shape[1]
    if time_count < 2:
        return None
    effective_count = time_count / estimate_correlation_time(influences.mean(axis=0))
    cosine_count = max(1, int(min(_COSINE_FACTOR * time_count ** (2 / 3), effective_count / _UNITS_PER_COSINE)))
    coefficients = dct(influences, norm="ortho")[:, 1 : cosine_count + 1] * np.sqrt(time_count / cosine_count)
    variance = float(np.square(coefficients.mean(axis=0)).sum())
    return UnitVariance(variance, cosine_count, effective_count, compute_seed_overlap(coefficients))


def estimate_correlation_time(series: np.ndarray) -> float:
    """Return the integrated autocorrelation time of the vector `series`, which is at least 1.

    It is the larger of two estimates, because a short series biases both downwards: the sum of the initial positive
    autocorrelations, and the time of a first-order autoregression with a bias-corrected coefficient.
    """
    centered = series - series.mean()
    if not centered.any():
        return 1.0
    centered /= np.abs(centered).max()
    power_spectrum = np.abs(np.fft.rfft(centered, 2 * len(centered))) ** 2
    autocovariances = np.fft.irfft(power_spectrum)[: len(centered) // 2 * 2]

    pair_sums = autocovariances.reshape(-1, 2).sum(axis=1) / autocovariances[0]
    is_initially_positive = np.logical_and.accumulate(pair_sums > 0)
    summed_time = 2 * float(pair_sums[is_initially_positive].sum()) - 1

    coefficient = float(autocovariances[1] / autocovariances[0])
    coefficient = min(coefficient + (1 + 3 * coefficient) / len(series), 1 - 1 / len(series))
    autoregression_time = (1 + coefficient) / (1 - coefficient)
    return max(1.0, summed_time, autoregression_time)
