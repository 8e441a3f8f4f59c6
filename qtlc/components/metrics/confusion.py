"""The metrics that follow from a confusion matrix. Macro averages are over the classes that have samples."""

from typing import ClassVar

import numpy as np

from qtlc.ir.base.metric import ConfusionMetric


class Accuracy(ConfusionMetric):
    """The fraction of samples that are classified correctly."""

    word = "accuracy"
    title = "accuracy"

    def score_counts(self, correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> float:
        return correct.sum() / actual.sum()


class Precision(ConfusionMetric):
    """The macro-averaged precision. A class that is never predicted has precision 0."""

    word = "precision"
    title = "precision"
    is_classwise = True

    def score_counts(self, correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> float:
        return (correct / np.maximum(predicted, 1))[actual > 0].mean()


class Recall(ConfusionMetric):
    """The macro-averaged recall."""

    word = "recall"
    title = "recall"
    is_classwise = True

    def score_counts(self, correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> float:
        return (correct / np.maximum(actual, 1))[actual > 0].mean()


class BalancedAccuracy(Recall):
    """The macro-averaged recall, under its other common name."""

    word = "balanced_accuracy"
    title = "balanced accuracy"


class F1Score(ConfusionMetric):
    """The macro-averaged F1 score."""

    word = "f1"
    title = "F1"
    is_classwise = True

    def score_counts(self, correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> float:
        return (2 * correct / np.maximum(actual + predicted, 1))[actual > 0].mean()


class Sensitivity(ConfusionMetric):
    """The recall of the positive class, which is the second of exactly two classes."""

    word = "sensitivity"
    title = "sensitivity"
    is_classwise = True
    label: ClassVar[int] = 1

    def score_counts(self, correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> float | None:
        if len(actual) != 2 or not actual[self.label]:
            return None
        return correct[self.label] / actual[self.label]


class Specificity(Sensitivity):
    """The recall of the negative class, which is the first of exactly two classes."""

    word = "specificity"
    title = "specificity"
    label = 0
