"""What a model predicts: class labels or regression targets.

`get_target_kind` decides between the two. Other modules call the methods of the `TargetKind` that it returns, or of the
`Targets` that hold a training split's values, and do not test for regression themselves.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qtlc.ir.base.component import Arrays, Shape
from qtlc.ir.base.head import DescendedHead, FittedHead, Head, Solution
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.base.sample_loss import Loss, SampleLoss

_IMBALANCE_RATIO = 1.5


@dataclass(frozen=True)
class TargetKind(ABC):
    """The rules of one kind of supervised task. Its instances are `CLASSIFICATION` and `REGRESSION`.

    Attributes:
        noun: What the model predicts, for messages.
        is_regression: The flag that files and templates use for this kind.
        has_classes: Whether the samples have classes, which can be selected, counted and balanced.
        min_target_count: The lowest possible number of classes or regression targets.
    """

    noun: ClassVar[str]
    is_regression: ClassVar[bool]
    has_classes: ClassVar[bool]
    min_target_count: ClassVar[int]

    @abstractmethod
    def get_default_metric(self, class_sizes: Sequence[int] = ()) -> str:
        """Return the metric that compares and tunes models if the spec states none, given each class's sample count."""

    @abstractmethod
    def select_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Return the predictions that `scores`, of shape (samples, classes or targets), stand for."""

    @abstractmethod
    def check_model(self, head: Head | None, loss: Loss, head_input_shape: Shape, target_count: int | None) -> None:
        """Raise `SpecError` unless `head` and `loss` can learn `target_count` classes or regression targets."""

    @abstractmethod
    def is_loss_solvable(self, loss: Loss) -> bool:
        """Return whether the solver of a convex head minimizes the objective that `loss` gives the head."""


class _Classification(TargetKind):
    noun = "classes"
    is_regression = False
    has_classes = True
    min_target_count = 2

    def get_default_metric(self, class_sizes: Sequence[int] = ()) -> str:
        return "balanced_accuracy" if is_imbalanced(class_sizes) else "accuracy"

    def select_predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def check_model(self, head: Head | None, loss: Loss, head_input_shape: Shape, target_count: int | None) -> None:
        if target_count:
            loss.check_class_count(target_count)

    def is_loss_solvable(self, loss: Loss) -> bool:
        return loss.trains_head_by_cross_entropy


class _Regression(TargetKind):
    noun = "regression targets"
    is_regression = True
    has_classes = False
    min_target_count = 1

    def get_default_metric(self, class_sizes: Sequence[int] = ()) -> str:
        return "rmse"

    def select_predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def check_model(self, head: Head | None, loss: Loss, head_input_shape: Shape, target_count: int | None) -> None:
        if head is not None and not head.predicts_quantities:
            message = f"`head {head.word}` only classifies, and the data have regression targets"
            head.raise_error(message, "use `linear` or `ridge`")
        if head is not None:
            head.check_regression_input(head_input_shape, target_count)
        loss.check_regression_support()

    def is_loss_solvable(self, loss: Loss) -> bool:
        return True  # a regression head always minimizes the squared error


CLASSIFICATION: TargetKind = _Classification()
REGRESSION: TargetKind = _Regression()


def get_target_kind(is_regression: bool) -> TargetKind:
    """Return the kind that the flag `is_regression` of a source, a checkpoint or a stored result stands for."""
    return REGRESSION if is_regression else CLASSIFICATION


def is_imbalanced(class_sizes: Sequence[int]) -> bool:
    """Return whether the largest class is more than 1.5 times the size of the smallest."""
    return bool(class_sizes) and max(class_sizes) > _IMBALANCE_RATIO * min(class_sizes)


@dataclass(frozen=True, eq=False)
class ClassLabels:
    """The class labels of the training samples.

    Attributes:
        labels: Class indices, of shape (samples,).
        class_weights: The weight of a sample of each class, of shape (classes,).
        user_weights: The estimators' `sample_weight`, of shape (samples,), if it was given.
    """

    kind: ClassVar[TargetKind] = CLASSIFICATION

    labels: np.ndarray
    class_weights: np.ndarray
    user_weights: np.ndarray | None = None

    @property
    def sample_weights(self) -> np.ndarray:
        """Each sample's weight in the loss, of shape (samples,)."""
        weights = self.class_weights[self.labels]
        return weights if self.user_weights is None else weights * self.user_weights

    def solve_head(self, head: DescendedHead, points: np.ndarray) -> Solution:
        """Solve the convex `head` on `points`, of shape (samples, features)."""
        return head.solve_classes(points, self.labels, self.sample_weights, len(self.class_weights))

    def fit_head(self, head: FittedHead, points: np.ndarray, calibrate: bool) -> Arrays:
        """Fit `head` on `points`, of shape (samples, features), and calibrate its probabilities if `calibrate`."""
        if self.user_weights is None:
            fitted = head.fit(points, self.labels, self.class_weights)
        else:
            fitted = head.fit_weighted(points, self.labels, self.sample_weights, len(self.class_weights))
        if not calibrate:
            return fitted
        return {**fitted, **head.calibrate(fitted, points, self.labels, self.class_weights)}

    def build_circuit_targets(self, loss: CircuitLoss | SampleLoss) -> np.ndarray:
        """Return the table of target outputs for `loss`, whose rows `labels` index."""
        return loss.targets(len(self.class_weights))


@dataclass(frozen=True, eq=False)
class RegressionTargets:
    """The regression targets of the training samples.

    Attributes:
        values: Standardized targets, of shape (samples, targets).
        user_weights: The estimators' `sample_weight`, of shape (samples,), if it was given.
    """

    kind: ClassVar[TargetKind] = REGRESSION

    values: np.ndarray
    user_weights: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray:
        """Each sample's row index in `values`, which the trainers batch as they do class indices."""
        return np.arange(len(self.values))

    @property
    def sample_weights(self) -> np.ndarray:
        """Each sample's weight in the loss, of shape (samples,)."""
        weights = np.ones(len(self.values))
        return weights if self.user_weights is None else weights * self.user_weights

    def solve_head(self, head: DescendedHead, points: np.ndarray) -> Solution:
        """Solve the convex `head` on `points`, of shape (samples, features)."""
        return head.solve_values(points, self.values, self.sample_weights)

    def fit_head(self, head: FittedHead, points: np.ndarray, calibrate: bool) -> Arrays:
        """Fit `head` on `points`, of shape (samples, features). There are no probabilities to `calibrate`."""
        if self.user_weights is None:
            return head.fit_values(points, self.values)
        return head.fit_weighted_values(points, self.values, self.sample_weights)

    def build_circuit_targets(self, loss: CircuitLoss | SampleLoss) -> np.ndarray:
        """Return the table of target outputs for `loss`, whose rows `labels` index."""
        return loss.build_regression_targets(self.values)


Targets = ClassLabels | RegressionTargets
