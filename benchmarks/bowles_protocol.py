"""Substitutes parts of the protocol of Bowles et al. for qtlc's, to measure their effect on accuracy."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from qtlc.components.heads.nearest_centroid import NearestCentroid
from qtlc.ir.base.component import Arrays
from qtlc.training import schedule, training_run
from qtlc.training.schedule import TrainingSchedule

WINDOW = 200  # steps
REFERENCE_SAMPLE_COUNT = 32  # of each class


class PublishedStoppingDetector:
    """Detects that the mean losses of the last two windows differ by at most half a standard error."""

    def __init__(self) -> None:
        self._losses: list[float] = []

    def record_point(self, position: int, point: Mapping[str, float]) -> bool:
        """Record the loss `point` of the step `position`, and return whether training should stop."""
        self._losses.append(point["loss"])
        if position < 2 * WINDOW + 2:
            return False
        earlier_losses, later_losses = np.reshape(self._losses[-2 * WINDOW :], (2, WINDOW))
        return bool(abs(later_losses.mean() - earlier_losses.mean()) <= later_losses.std() / np.sqrt(WINDOW) / 2)


@contextmanager
def use_published_training() -> Iterator[None]:
    """Sample batches with replacement, and stop by the published rule without annealing, in this process only."""

    def sample_indices(self: TrainingSchedule, min_count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.sample_count, size=min_count)

    with (
        patch.object(schedule, "_POINTS_PER_WINDOW", (WINDOW,)),  # gives the detector the loss of every step
        patch.object(training_run, "create_stopping_detector", lambda *_: PublishedStoppingDetector()),
        patch.object(TrainingSchedule, "_shuffle_indices", sample_indices),
        patch.object(TrainingSchedule, "create_annealing", lambda self, *_: replace(self, length=0)),
    ):
        yield


@contextmanager
def use_published_prediction() -> Iterator[None]:
    """Fit `nearest_centroid` on `REFERENCE_SAMPLE_COUNT` random samples of each class, in this process only."""
    fit_all_samples = NearestCentroid.fit_weighted

    def fit_random_samples(
        self: NearestCentroid, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Arrays:
        rng = np.random.default_rng(zlib.crc32(points.tobytes()))  # `points` differ between seeds
        subset_weights = np.zeros_like(sample_weights)
        for label in range(class_count):
            subset_weights[rng.choice(np.flatnonzero(labels == label), REFERENCE_SAMPLE_COUNT, replace=False)] = 1
        return fit_all_samples(self, points, labels, subset_weights, class_count)

    with patch.object(NearestCentroid, "fit_weighted", fit_random_samples):
        yield


SUBSTITUTIONS = {"training": use_published_training, "prediction": use_published_prediction}
