"""The base classes of metrics, which score a model's predictions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from qtlc.ir.targets import CLASSIFICATION, TargetKind, get_target_kind

DEFAULT_METRIC = "default"  # a placeholder for the result of `get_default_metric`, until the class sizes are known


@dataclass(frozen=True, eq=False)
class ScoredSamples:
    """A model's outputs for some samples, with the true answers.

    Attributes:
        labels: True class indices of shape (samples,), or true regression targets of shape (samples, targets).
        scores: Class scores of shape (samples, classes), or predicted values of shape (samples, targets).
        losses: The head's loss, of shape (samples,).
    """

    labels: np.ndarray
    scores: np.ndarray
    losses: np.ndarray

    @property
    def target_kind(self) -> TargetKind:
        """Whether these are the results of classification or of regression."""
        return get_target_kind(self.labels.ndim == 2)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The predicted class indices or values, in the shape of `labels`."""
        return self.target_kind.select_predictions(self.scores)

    @cached_property
    def confusion(self) -> np.ndarray:
        """The confusion matrix of a classification."""
        return compute_confusion_matrix(self.labels, self.predicted, self.scores.shape[1])


class Metric(ABC):
    """A figure that scores predictions.

    Attributes:
        word: Its name in specs and in result columns.
        title: Its name inside a sentence.
        style: How reports format its values.
        improvement_sign: 1 if higher is better, and -1 if lower is better.
        bounds: Its lowest and highest possible value.
        target_kinds: The kinds of task that it can score.
        is_classwise: Whether it weights the classes equally, whatever their sizes.
        label: The index of the only class that it scores, if it ignores the others.
    """

    word: ClassVar[str]
    title: ClassVar[str]
    style: ClassVar[Literal["percent", "decimal", "significant"]] = "percent"
    improvement_sign: ClassVar[Literal[1, -1]] = 1
    bounds: ClassVar[tuple[float, float]] = (0, 1)
    target_kinds: ClassVar[tuple[TargetKind, ...]] = (CLASSIFICATION,)
    is_classwise: ClassVar[bool] = False
    label: ClassVar[int | None] = None

    @property
    def is_proportion(self) -> bool:
        """Whether its values lie in [0, 1]."""
        return self.bounds == (0, 1)

    @abstractmethod
    def score(self, samples: ScoredSamples) -> float | None:
        """Return the metric on `samples`, or None if it is undefined on them."""


class SampleMetric(Metric):
    """A metric that needs more of each sample than its predicted class."""

    @abstractmethod
    def compute_pseudo_values(self, samples: ScoredSamples) -> np.ndarray | None:
        """Return a pseudo-value for each of `samples`, or None if the metric is undefined on them.

        The mean of the pseudo-values is the metric, and their variance gives its sampling error.
        """

    def score(self, samples: ScoredSamples) -> float | None:
        pseudo_values = self.compute_pseudo_values(samples)
        return None if pseudo_values is None else float(pseudo_values.mean())


class ConfusionMetric(Metric):
    """A metric that depends only on the confusion matrix."""

    @abstractmethod
    def score_counts(self, correct: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> float | None:
        """Return the metric from counts of shape (classes,), or None if it is undefined on them.

        Args:
            correct: The number of correctly classified samples of each class.
            actual: The number of samples of each class. At least one is positive.
            predicted: The number of predictions of each class.
        """

    def score(self, samples: ScoredSamples) -> float | None:
        return self.score_confusion(samples.confusion)

    def score_confusion(self, confusion: np.ndarray) -> float | None:
        """Return the metric from the matrix `confusion`, or None if it is undefined on it."""
        value = self.score_counts(*_count_by_class(confusion))
        return None if value is None else float(value)

    def compute_influences(self, confusion: np.ndarray) -> np.ndarray:
        """Return the centred jackknife influence on the metric of one sample in each entry of `confusion`."""
        counts = _count_by_class(confusion)
        full_score = self.score_counts(*counts)
        sample_count = confusion.sum()
        influences = np.zeros(confusion.shape)
        if full_score is not None and sample_count > 1:
            for true_class, predicted_class in np.argwhere(confusion):
                correct, actual, predicted = (class_counts.copy() for class_counts in counts)
                if true_class == predicted_class:
                    correct[true_class] -= 1
                actual[true_class] -= 1
                predicted[predicted_class] -= 1
                reduced_score = self.score_counts(correct, actual, predicted)
                if reduced_score is not None:
                    change = full_score - reduced_score
                    influences[true_class, predicted_class] = change * (sample_count - 1) / sample_count
        return influences - (influences * confusion).sum() / sample_count


def get_default_metric(class_sizes: Sequence[int]) -> str:
    """Return the default metric for data with `class_sizes` samples of each class. Regression data have no sizes."""
    return get_target_kind(not class_sizes).get_default_metric(class_sizes)


def round_score(score: float) -> float:
    """Round `score` to 9 significant digits, so that rounding error does not break a tie, in any unit."""
    return float(f"{score:.8e}")


def compute_confusion_matrix(labels: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Return the sample counts, with a row for each class in `labels` and a column for each class in `predicted`."""
    flat_indices = labels.astype(np.int64) * class_count + predicted
    return np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, class_count)


def _count_by_class(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arguments of `ConfusionMetric.score_counts`."""
    return confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
