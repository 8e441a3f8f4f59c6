"""The regression metrics, each averaged over the targets. Their pseudo-values are first-order expansions."""

import numpy as np

from qtlc.ir.base.metric import SampleMetric, ScoredSamples
from qtlc.ir.targets import REGRESSION


class _RegressionError(SampleMetric):
    style = "significant"
    improvement_sign = -1
    bounds = (0, np.inf)
    target_kinds = (REGRESSION,)


class RootMeanSquaredError(_RegressionError):
    """The root mean squared error, in the targets' units."""

    word = "rmse"
    title = "RMSE"

    def compute_pseudo_values(self, samples: ScoredSamples) -> np.ndarray:
        squared_errors = np.square(samples.scores - samples.labels)
        rmse = np.sqrt(squared_errors.mean(axis=0))
        return (rmse + squared_errors / np.where(rmse > 0, rmse, 1)).mean(axis=1) / 2


class MeanAbsoluteError(_RegressionError):
    """The mean absolute error, in the targets' units."""

    word = "mae"
    title = "MAE"

    def compute_pseudo_values(self, samples: ScoredSamples) -> np.ndarray:
        return np.abs(samples.scores - samples.labels).mean(axis=1)


class R2Score(SampleMetric):
    """The coefficient of determination. It is undefined if any target is constant."""

    word = "r2"
    title = "R²"
    style = "decimal"
    bounds = (-np.inf, 1)
    target_kinds = (REGRESSION,)

    def compute_pseudo_values(self, samples: ScoredSamples) -> np.ndarray | None:
        if not np.ptp(samples.labels, axis=0).all():
            return None
        squared_errors = np.square(samples.scores - samples.labels)
        squared_deviations = np.square(samples.labels - samples.labels.mean(axis=0))
        variances = squared_deviations.mean(axis=0)
        unexplained = squared_errors.mean(axis=0) / variances
        return (1 - unexplained - (squared_errors - unexplained * squared_deviations) / variances).mean(axis=1)
