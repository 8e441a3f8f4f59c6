"""The `loss` metric."""

import numpy as np

from qtlc.ir.base.metric import SampleMetric, ScoredSamples
from qtlc.ir.targets import CLASSIFICATION, REGRESSION


class MeanLoss(SampleMetric):
    """The head's loss, averaged over the samples."""

    word = "loss"
    title = "loss"
    style = "decimal"
    improvement_sign = -1
    bounds = (0, np.inf)
    target_kinds = (CLASSIFICATION, REGRESSION)

    def compute_pseudo_values(self, samples: ScoredSamples) -> np.ndarray:
        return samples.losses
