"""The `nearest_centroid` head."""

from typing import Annotated

import numpy as np

from qtlc.components.heads.kernel_machine import (
    PAIR_SECONDS,
    KernelMachine,
    classify_indicators,
    compute_gamma,
    compute_machine_outputs,
)
from qtlc.components.heads.linear import from_logits
from qtlc.ir.base.arguments import one_of
from qtlc.ir.base.component import Arrays, NumpyCall
from qtlc.ir.fidelity_kernel import SUPPORT

_ABSENT_CLASS_LOGIT = -1e30


class NearestCentroid(KernelMachine):
    """Predicts the class whose mean training sample is nearest, in Euclidean distance. With the `fidelity` or `rbf`
    kernel, it predicts the class whose training samples have the highest mean kernel value with the sample. It is
    fitted after the stages are trained."""

    word = "nearest_centroid"

    kernel: Annotated[str, one_of(("linear", "rbf", "fidelity"))] = "linear"

    def fit_weighted(
        self, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Arrays:
        points = points.astype(np.float64, copy=False)
        class_totals = np.bincount(labels, sample_weights, class_count)
        averaging = np.zeros((class_count, len(points)))  # each class's row gives its weighted mean
        averaging[labels, np.arange(len(points))] = sample_weights / np.where(class_totals, class_totals, 1)[labels]
        if self.kernel == "linear":
            return _fit_linear_scores(points, labels, sample_weights, averaging)
        arrays = {"weight": averaging, "bias": np.zeros(class_count)}
        if self.uses_fidelity_kernel:
            return arrays | {SUPPORT: np.arange(len(points))}
        return arrays | {"vectors": points, "gamma": np.array(compute_gamma(points, 1.0))}

    def decision(self, num_classes: int) -> NumpyCall:
        if self.kernel == "linear":
            return NumpyCall(classify_by_centroid, num_classes=num_classes)
        return NumpyCall(classify_indicators, kernel=self.kernel)

    def estimate_seconds(self, train_count: int, feature_count: int, test_count: int | None = None) -> float:
        return 0.0 if self.kernel == "linear" else train_count * (test_count or 0) * PAIR_SECONDS


def _fit_linear_scores(
    points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, averaging: np.ndarray
) -> Arrays:
    """Return the affine map to the log likelihoods of spherical Gaussians at the centroids, up to a common term.

    The Gaussians share the pooled within-class variance, so the probabilities do not depend on the data's units.
    """
    origin = np.average(points, axis=0, weights=sample_weights)
    centred = points - origin
    centroids = averaging @ centred
    within_variance = np.average(np.square(centred - centroids[labels]).mean(axis=1), weights=sample_weights)
    # With one sample in each class, the within-class variance is 0 or rounding error.
    variance = max(within_variance, 1e-6 * np.square(centroids).mean()) or 1.0
    weight = centroids / variance
    bias = -(weight * centroids).sum(axis=1) / 2 - weight @ origin
    return {"weight": weight, "bias": np.where(averaging.any(axis=1), bias, _ABSENT_CLASS_LOGIT)}


def classify_by_centroid(batch: np.ndarray, fitted: Arrays, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and probabilities of the classes for `batch`, from the affine map in `fitted`."""
    return from_logits(compute_machine_outputs(batch, fitted, "linear"), fitted, num_classes)
