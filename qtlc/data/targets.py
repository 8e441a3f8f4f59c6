"""The targets of a whole data set. This module owns all that differs between classification and regression data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from qtlc.data.class_order import sort_classes
from qtlc.data.class_selection import ClassSelection, select_classes
from qtlc.data.names import format_class_name, format_name_list
from qtlc.data.statistics import compute_explained_variance, standardize_columns
from qtlc.diagnostics import UserError
from qtlc.ir.targets import CLASSIFICATION, REGRESSION, get_target_kind

_MAX_DESCRIBED_NAMES = 12
_MIN_DETERMINED_VARIANCE = 0.95


@dataclass(frozen=True, eq=False)
class DatasetTargets(ABC):
    """The class labels or regression targets of N samples.

    Regression data are treated as a single class, so that stratified sampling needs no special case.

    Attributes:
        values: The targets as the source gave them: labels of shape (N,), or regression targets of shape (N, T).
        labels: Each sample's class index, shape (N,). In regression every index is 0.
        names: The class names, or the names of the T regression targets.
        has_named_classes: Whether `labels` are real classes, which a column could sort or separate.
    """

    values: np.ndarray
    labels: np.ndarray
    names: tuple[str, ...]
    has_named_classes: ClassVar[bool]

    @classmethod
    @abstractmethod
    def from_values(cls, values: np.ndarray, names: tuple[str, ...]) -> Self:
        """Create the targets from a source's `values`. `names` are those of the regression targets, if any."""

    @classmethod
    @abstractmethod
    def from_encoded(cls, values: np.ndarray, names: tuple[str, ...]) -> Self:
        """Create the targets from `values` that are indices into `names`, or a column for each of `names`."""

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the targets of the samples at `rows`, with the same class indices."""
        return replace(self, values=self.values[rows], labels=self.labels[rows])

    @property
    @abstractmethod
    def classes(self) -> tuple[str, ...]:
        """The class names. Regression data have none."""

    @property
    @abstractmethod
    def continuous_values(self) -> np.ndarray:
        """The regression targets, shape (N, T). T is 0 in classification."""

    @abstractmethod
    def get_regression_targets(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the regression targets of the samples at `rows`, or None in classification."""

    @abstractmethod
    def to_matrix(self) -> np.ndarray:
        """Return a numeric row for each sample, such that two samples have equal rows if they have equal targets."""

    @abstractmethod
    def check_class_count(self, dataset_name: str, notes: Sequence[str]) -> None:
        """Raise a `UserError` that includes `notes` if the data set `dataset_name` has too few classes to learn."""

    @abstractmethod
    def select_classes(
        self, requested: tuple[str, ...] | None, aliases: Mapping[str, str], dataset_name: str
    ) -> ClassSelection:
        """Resolve the `classes=` argument.

        Args:
            requested: The value of `classes=`, or None for all classes.
            aliases: Alternative names, each mapped to its class name.
            dataset_name: The data set's name, for error messages.
        """

    @abstractmethod
    def describe_selection(self, names: tuple[str, ...], class_sizes: np.ndarray) -> str:
        """Return the phrase of a data set's summary for the selected targets `names`, with `class_sizes` samples."""

    @abstractmethod
    def discretize_values(self) -> np.ndarray:
        """Return a class index for each sample. In regression it says whether the first target is above its mean."""

    @abstractmethod
    def are_determined_by(self, groups: np.ndarray, has_pure_classes: bool) -> bool:
        """Return whether each sample's index in `groups` determines its target.

        Args:
            groups: Each sample's group index.
            has_pure_classes: Whether every group has one value of `discretize_values`, beyond what chance explains.
        """

    @abstractmethod
    def encode_for_scoring(self) -> np.ndarray:
        """Return a matrix with a row for each sample, which the regression models of the dependence test can fit."""

    @abstractmethod
    def score_predictions(self, expected: np.ndarray, predictions: np.ndarray) -> float:
        """Score `predictions` of the rows `expected` of `encode_for_scoring`, and return at least the chance level."""


class ClassTargets(DatasetTargets):
    """The class labels of a classification data set. Predictions are scored by balanced accuracy."""

    has_named_classes = True

    @classmethod
    def from_values(cls, values: np.ndarray, names: tuple[str, ...]) -> Self:
        distinct_values, codes = np.unique(values, return_inverse=True)
        distinct_names = [format_class_name(value) for value in distinct_values.tolist()]
        classes = sort_classes(distinct_names)
        indices_by_name = {name: index for index, name in enumerate(classes)}
        labels = np.array([indices_by_name[name] for name in distinct_names], np.int64)[codes]
        return cls(values, labels, classes)

    @classmethod
    def from_encoded(cls, values: np.ndarray, names: tuple[str, ...]) -> Self:
        return cls(values, values.astype(np.int64), names)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.names

    @property
    def continuous_values(self) -> np.ndarray:
        return np.empty((len(self.labels), 0))

    def get_regression_targets(self, rows: np.ndarray) -> None:
        return None

    def to_matrix(self) -> np.ndarray:
        return self.labels[:, None]

    def check_class_count(self, dataset_name: str, notes: Sequence[str]) -> None:
        if len(self.names) < 2:
            problem = f"{dataset_name} holds one class only ({format_name_list(self.names)}), and needs at least two"
            raise UserError("; ".join((problem, *notes)))

    def select_classes(
        self, requested: tuple[str, ...] | None, aliases: Mapping[str, str], dataset_name: str
    ) -> ClassSelection:
        return select_classes(self.names, requested, aliases, len(self.labels), dataset_name)

    def describe_selection(self, names: tuple[str, ...], class_sizes: np.ndarray) -> str:
        phrases = [f"{name} ({size:,})" for name, size in zip(names, class_sizes, strict=True)]
        return f"in classes {_join_phrases(phrases)}"

    def discretize_values(self) -> np.ndarray:
        return np.unique(self.values, return_inverse=True)[1]

    def are_determined_by(self, groups: np.ndarray, has_pure_classes: bool) -> bool:
        return has_pure_classes

    def encode_for_scoring(self) -> np.ndarray:
        # Dividing each class indicator by the frequency of its class balances the classes.
        indicators = self.labels[:, None] == np.unique(self.labels)
        return indicators / indicators.mean(axis=0)

    def score_predictions(self, expected: np.ndarray, predictions: np.ndarray) -> float:
        sample_count, class_count = expected.shape
        is_correct = predictions.argmax(axis=1) == expected.argmax(axis=1)
        return max(1 / class_count, float((is_correct @ expected).mean() / sample_count))


class ContinuousTargets(DatasetTargets):
    """The targets of a regression data set. Predictions are scored by R²."""

    has_named_classes = False

    @classmethod
    def from_values(cls, values: np.ndarray, names: tuple[str, ...]) -> Self:
        return cls(values, np.zeros(len(values), np.int64), names)

    @classmethod
    def from_encoded(cls, values: np.ndarray, names: tuple[str, ...]) -> Self:
        return cls.from_values(values, names)

    @property
    def classes(self) -> tuple[str, ...]:
        return ()

    @property
    def continuous_values(self) -> np.ndarray:
        return self.values

    def get_regression_targets(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]

    def to_matrix(self) -> np.ndarray:
        return self.values

    def check_class_count(self, dataset_name: str, notes: Sequence[str]) -> None:
        return None

    def select_classes(
        self, requested: tuple[str, ...] | None, aliases: Mapping[str, str], dataset_name: str
    ) -> ClassSelection:
        return ClassSelection(self.names, [0])

    def describe_selection(self, names: tuple[str, ...], class_sizes: np.ndarray) -> str:
        ranges = zip(names, self.values.min(axis=0), self.values.max(axis=0), strict=True)
        phrases = [f"`{name}` from {minimum:g} to {maximum:g}" for name, minimum, maximum in ranges]
        return f"with {_join_phrases(phrases)}"

    def discretize_values(self) -> np.ndarray:
        first_target = self.values[:, 0]
        return np.unique(first_target > first_target.mean(), return_inverse=True)[1]

    def are_determined_by(self, groups: np.ndarray, has_pure_classes: bool) -> bool:
        return compute_explained_variance(self.values[:, 0], groups) > _MIN_DETERMINED_VARIANCE

    def encode_for_scoring(self) -> np.ndarray:
        standardized = standardize_columns(self.values)
        return standardized if standardized.size else np.zeros((len(self.values), 1))

    def score_predictions(self, expected: np.ndarray, predictions: np.ndarray) -> float:
        return max(0.0, 1 - float(np.square(predictions - expected).mean()))


_TARGET_TYPES = {CLASSIFICATION: ClassTargets, REGRESSION: ContinuousTargets}


def create_targets(values: np.ndarray, regression_names: tuple[str, ...] = ()) -> DatasetTargets:
    """Create the targets of a data set from the `values` that its source read.

    Args:
        values: Numeric or text labels of shape (N,), or regression targets of shape (N, T).
        regression_names: The names of the T regression targets. It is empty for classification.
    """
    return _TARGET_TYPES[get_target_kind(bool(regression_names))].from_values(values, regression_names)


def create_encoded_targets(values: np.ndarray, names: tuple[str, ...] = ()) -> DatasetTargets:
    """Create targets from `values` that are class indices (N,) into `names`, or regression targets (N, T)."""
    return _TARGET_TYPES[get_target_kind(values.ndim == 2)].from_encoded(values, names)


def _join_phrases(phrases: list[str]) -> str:
    if len(phrases) > _MAX_DESCRIBED_NAMES:
        phrases = [*phrases[:_MAX_DESCRIBED_NAMES], "..."]
    return ", ".join(phrases)
