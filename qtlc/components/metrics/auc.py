"""The area under the ROC curve."""

import numpy as np

from qtlc.components.heads.linear import compute_log_softmax
from qtlc.ir.base.metric import SampleMetric, ScoredSamples


class Auc(SampleMetric):
    """The one-against-rest area under the ROC curve, macro-averaged over the classes that have samples."""

    word = "auc"
    title = "AUC"
    style = "decimal"
    is_classwise = True

    def compute_pseudo_values(self, samples: ScoredSamples) -> np.ndarray | None:
        """Return the pseudo-values from DeLong's placement values, or None with fewer than two classes."""
        present_classes = np.unique(samples.labels)
        if len(present_classes) < 2:
            return None
        # Samples are ranked on a log scale, because probabilities round to 1 long before their scores tie.
        scores = samples.scores
        log_scores = scores - scores[:, ::-1] if scores.shape[1] == 2 else compute_log_softmax(scores)
        pseudo_values = np.zeros(len(scores))
        for class_index in present_classes:
            is_positive = samples.labels == class_index
            positive_scores = log_scores[is_positive, class_index]
            negative_scores = log_scores[~is_positive, class_index]
            positive_placements = _compute_placements(positive_scores, negative_scores)
            negative_placements = _compute_placements(negative_scores, positive_scores)
            area = positive_placements.mean()
            pseudo_values[is_positive] += area + (positive_placements - area) / is_positive.mean()
            pseudo_values[~is_positive] += area + (1 - negative_placements - area) / (~is_positive).mean()
        return pseudo_values / len(present_classes)

    def score(self, samples: ScoredSamples) -> float | None:
        area = super().score(samples)
        return None if area is None else round(area, 12)  # so that a perfect ranking scores exactly 1


def _compute_placements(scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
    """Return, for each of `scores`, the fraction of `other_scores` that are lower. A tie counts as half."""
    other_scores = np.sort(other_scores)
    lower_counts = np.searchsorted(other_scores, scores, "left")
    lower_or_equal_counts = np.searchsorted(other_scores, scores, "right")
    return (lower_counts + lower_or_equal_counts) / (2 * len(other_scores))
