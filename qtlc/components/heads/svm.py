"""The `svm` head: a one-against-one classifier, whose margin for each pair of classes i < j is positive for j."""

from collections.abc import Mapping
from itertools import combinations
from math import ceil
from typing import Annotated

import numpy as np

from qtlc.components.heads.kernel_machine import (
    ELEMENT_SECONDS,
    PAIR_SECONDS,
    POLYNOMIAL_DEGREE,
    KernelMachine,
    compute_gamma,
    compute_machine_outputs,
)
from qtlc.components.heads.linear import compute_log_softmax
from qtlc.components.heads.linear_svm import solve_linear_svm
from qtlc.ir.base.arguments import Flag, Positive, one_of
from qtlc.ir.base.component import Arrays, NumpyCall, Tensor
from qtlc.ir.fidelity_kernel import SUPPORT
from qtlc.ir.records import declare_added

_HARD_MARGIN_PENALTY = 1e7  # for points of unit variance; it resolves margins of 0.001 and ignores rounding error
_CALIBRATION_FOLDS = 5
_CALIBRATION_SAMPLES = 400  # calibration stops after the fold that brings its held-out samples to this many
_CALIBRATION_BISECTIONS = 20
_SAFE_SAMPLES_PER_FEATURE = 10  # with this many, a linear machine does not overfit its training margins
_FOLD_COST = 0.64  # of fitting 4/5 of the samples, relative to all of them
_LINEAR_SOLVER_SECONDS = 2e-3
_LINEAR_SAMPLE_SECONDS = 2e-6
_PLATT_SCALE = "sharpness"  # the name of that array in checkpoints


class Svm(KernelMachine):
    """A support-vector machine, fitted after the stages are trained. `c` is the penalty on margin violations. `width`
    multiplies the default width of the `rbf` or `poly` kernel, which follows the variance of the training samples.
    `gamma` instead sets the γ of exp(-γ‖x - y‖²) or (γ x·y)³ directly. A `hard` margin is the limit of a large `c`:
    the separating hyperplane with the widest margin or, if the classes are not separable, the hyperplane with the
    lowest hinge loss.
    """

    word = "svm"

    c: Positive = 1.0
    intercept: Flag = True
    width: Positive = 1.0
    margin: Annotated[str, one_of(("soft", "hard"), "A margin of `svm`.")] = "soft"
    gamma: Positive | None = declare_added(default=None, kw_only=True)

    def validate_arguments(self) -> None:
        if not self.intercept and self.kernel != "linear":
            self.raise_error("`intercept=false` needs the linear kernel")
        if self.margin == "hard" and self.kernel != "linear":
            self.raise_error("`margin=hard` needs the linear kernel", "give another kernel a large `c`")
        if self.margin == "hard" and self.c != 1:
            self.raise_error("a hard margin has no penalty to set", "leave out `c=` or `margin=`")
        self.check_kernel_scale(self.width, self.gamma)

    def fit_weighted(
        self, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Arrays:
        """Return the solution of scikit-learn's `SVC` with the same `kernel` and `C`."""
        points = points.astype(np.float64, copy=False)
        if self.uses_fidelity_kernel:
            return self._fit_on_gram(points, labels, sample_weights, class_count)
        if self.kernel != "linear":
            return self._fit_with_kernel(points, labels, sample_weights, class_count)
        normals = []
        offsets = []
        for first, second in combinations(range(class_count), 2):
            in_pair = ((labels == first) | (labels == second)) & (sample_weights > 0)
            signs = np.where(labels[in_pair] == second, 1.0, -1.0)
            penalties = self._compute_penalty(points[in_pair]) * sample_weights[in_pair]
            normal, offset = solve_linear_svm(points[in_pair], signs, penalties, self.intercept)
            normals.append(normal)
            offsets.append(offset)
        return {"weight": np.array(normals), "bias": np.array(offsets)}

    def calibrate(self, fitted: Arrays, points: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> Arrays:
        """Return the Platt scale, which turns margins into log odds, fitted on held-out training samples."""
        num_classes = len(class_weights)
        pair_margins, held_out_labels = self._compute_held_out_margins(fitted, points, labels, class_weights)
        margins = _compute_worst_margins(pair_margins, num_classes)
        smoothing = 1 / (len(held_out_labels) + 2)  # Platt's label smoothing
        soft_labels = np.where(np.eye(num_classes)[held_out_labels], 1 - smoothing, smoothing / (num_classes - 1))
        observed_total = (margins * soft_labels).sum()
        # The log loss is convex in the scale, so bisection on the sign of its derivative finds the minimum.
        log_low, log_high = np.log(np.array([1e-3, 1e3]) / (np.abs(margins).mean() or 1))
        for _ in range(_CALIBRATION_BISECTIONS):
            log_scale = (log_low + log_high) / 2
            expected_total = (margins * np.exp(compute_log_softmax(np.exp(log_scale) * margins))).sum()
            if expected_total < observed_total:
                log_low = log_scale
            else:
                log_high = log_scale
        return {_PLATT_SCALE: np.array(np.exp(log_low))}

    def decision(self, num_classes: int) -> NumpyCall:
        return NumpyCall(classify_margins, kernel=self.kernel, num_classes=num_classes)

    def in_torch(self, points: Tensor, fitted: Mapping[str, Tensor], num_classes: int | None) -> Tensor:
        """Return the scores of `decision`. Votes have no gradient, so the gradient is that of the summed margins."""
        assert num_classes is not None
        pair_margins = super().in_torch(points, fitted, num_classes)
        signs = pair_margins.new_tensor(_build_pair_signs(num_classes))
        margin_sums = pair_margins @ signs
        if num_classes == 2:
            scores = pair_margins * signs.clamp_min(0)
        else:
            second_wins = (pair_margins > 0).to(margin_sums)
            votes = second_wins @ signs.clamp_min(0) + (1 - second_wins) @ (-signs).clamp_min(0)
            scores = votes + margin_sums / (3 * (margin_sums.abs() + 1))
        return scores.detach() + (margin_sums - margin_sums.detach())

    def compute_losses(self, points: np.ndarray, fitted: Arrays, labels: np.ndarray, num_classes: int) -> np.ndarray:
        """Return each sample's hinge loss, averaged over the pairs of classes that include its class."""
        signs = _build_pair_signs(num_classes).T[labels]
        hinge_losses = np.maximum(0, 1 - signs * compute_machine_outputs(points, fitted, self.kernel))
        return np.where(signs != 0, hinge_losses, 0).sum(axis=1) / (num_classes - 1)

    def get_decision_plane(self, arrays: Arrays) -> np.ndarray | None:
        return np.append(arrays["weight"], arrays["bias"]) if self.kernel == "linear" else None

    def estimate_seconds(self, train_count: int, feature_count: int, test_count: int | None = None) -> float:
        """Estimate the time, assuming that half of the samples become support vectors of a nonlinear kernel."""
        if self.kernel != "linear":
            if test_count is not None:
                return train_count * test_count * PAIR_SECONDS / 2
            fit_seconds = train_count**2 * (PAIR_SECONDS + ELEMENT_SECONDS * feature_count)
        elif test_count:
            return 0.0
        else:
            rank = min(train_count, feature_count)
            sample_seconds = _LINEAR_SAMPLE_SECONDS + ELEMENT_SECONDS * rank * (feature_count + 5 * rank)
            fit_seconds = _LINEAR_SOLVER_SECONDS + train_count * sample_seconds
        if not self._can_overfit(train_count, feature_count):
            return fit_seconds
        return fit_seconds * (1 + _FOLD_COST * _count_calibration_fits(train_count))

    def _can_overfit(self, sample_count: int, feature_count: int) -> bool:
        return self.kernel != "linear" or sample_count < _SAFE_SAMPLES_PER_FEATURE * feature_count

    def _compute_penalty(self, points: np.ndarray) -> float:
        """Return the `C` of the linear machine for one pair of classes, whose samples are `points`."""
        if self.margin == "soft":
            return self.c
        centred = points - points.mean(axis=0) if self.intercept else points
        return _HARD_MARGIN_PENALTY / (np.square(centred).sum(axis=1).mean() or 1)

    def _compute_held_out_margins(
        self, fitted: Arrays, points: np.ndarray, labels: np.ndarray, class_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the pair margins and the labels of some training samples, from cross-validation.

        If the machine cannot overfit, or a class is too small to split, the margins are those of `fitted` itself.
        """
        if not self._can_overfit(*points.shape) or np.bincount(labels).min() < 2:
            stride = 1 + len(points) // (5 * _CALIBRATION_SAMPLES)
            return self._compute_margins(fitted, points, np.arange(0, len(points), stride)), labels[::stride]
        folds = np.empty(len(labels), np.int64)
        folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _CALIBRATION_FOLDS
        margins = []
        held_out_labels = []
        for fold in range(min(_count_calibration_fits(len(labels)), len(labels))):
            is_training = folds != fold
            if self.uses_fidelity_kernel:
                fold_weights = class_weights[labels] * is_training
                fold_arrays = self._fit_on_gram(points, labels, fold_weights, len(class_weights))
            else:
                fold_arrays = self.fit(points[is_training], labels[is_training], class_weights)
            margins.append(self._compute_margins(fold_arrays, points, np.flatnonzero(~is_training)))
            held_out_labels.append(labels[~is_training])
        return np.concatenate(margins), np.concatenate(held_out_labels)

    def _compute_margins(self, fitted: Arrays, points: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the pair margins of the rows `indices` of `points`, which are the inputs of `fit`."""
        rows = points[np.ix_(indices, fitted[SUPPORT])] if self.uses_fidelity_kernel else points[indices]
        return compute_machine_outputs(rows, fitted, self.kernel)

    def _fit_on_gram(
        self, gram: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Arrays:
        """Fit each pair of classes on the samples of `gram` whose `sample_weights` are positive."""
        from qtlc.components.heads.precomputed_svm import solve_precomputed_svm

        class_indices = [np.flatnonzero((labels == label) & (sample_weights > 0)) for label in range(class_count)]
        pairs = list(combinations(range(class_count), 2))
        weight = np.zeros((len(pairs), len(labels)))
        bias = np.empty(len(pairs))
        for row, (first, second) in enumerate(pairs):
            # This order and these signs are libsvm's, so the solver takes the same steps until rounding breaks a tie.
            indices = np.concatenate([class_indices[first], class_indices[second]])
            signs = np.where(labels[indices] == first, 1.0, -1.0)
            penalties = self.c * sample_weights[indices]
            weight[row, indices], bias[row] = solve_precomputed_svm(gram, indices, signs, penalties)
        support = np.concatenate([indices[weight[:, indices].any(axis=0)] for indices in class_indices])
        return {"weight": -weight[:, support], "bias": -bias, SUPPORT: support}

    def _fit_with_kernel(
        self, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, num_classes: int
    ) -> Arrays:
        """Fit libsvm, and convert its dual coefficients to a row of `weight` for each pair of classes."""
        from sklearn.svm import SVC

        gamma = self.gamma or compute_gamma(points, self.width)
        machine = SVC(C=self.c, kernel=self.kernel, degree=POLYNOMIAL_DEGREE, gamma=gamma)
        machine.fit(points, labels, sample_weights)
        ends = np.cumsum(machine.n_support_)
        class_slices = [slice(end - count, end) for end, count in zip(ends, machine.n_support_, strict=True)]
        weight = np.zeros((len(machine.intercept_), ends[-1]))
        for row, (first, second) in zip(weight, combinations(range(num_classes), 2), strict=True):
            row[class_slices[first]] = machine.dual_coef_[second - 1, class_slices[first]]
            row[class_slices[second]] = machine.dual_coef_[first, class_slices[second]]
        sign = 1 if num_classes == 2 else -1  # with more classes, scikit-learn's margins are positive for the first
        arrays = {"weight": sign * weight, "bias": sign * machine.intercept_}
        return arrays | {"vectors": machine.support_vectors_, "gamma": np.array(gamma)}


def classify_margins(batch: np.ndarray, fitted: Arrays, kernel: str, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and probabilities of the classes for `batch`.

    The probabilities use Platt scaling without an offset, so the most probable class is the prediction. For a machine
    that has not been calibrated, they are the softmax of the scores.
    """
    pair_margins = compute_machine_outputs(batch, fitted, kernel)
    scores = compute_class_scores(pair_margins, num_classes)
    if _PLATT_SCALE in fitted:
        logits = fitted[_PLATT_SCALE] * _compute_worst_margins(pair_margins, num_classes)
    else:
        logits = scores
    return scores, np.exp(compute_log_softmax(logits))


def compute_class_scores(pair_margins: np.ndarray, num_classes: int) -> np.ndarray:
    """Return each class's votes, with ties broken by its summed `pair_margins`. Two classes score 0 and the margin."""
    if num_classes == 2:
        return np.hstack([np.zeros_like(pair_margins), pair_margins])
    signs = _build_pair_signs(num_classes)
    votes = (pair_margins > 0) @ np.maximum(signs, 0) + (pair_margins <= 0) @ np.maximum(-signs, 0)
    margin_sums = pair_margins @ signs
    return votes + margin_sums / (3 * (np.abs(margin_sums) + 1))


def _compute_worst_margins(pair_margins: np.ndarray, num_classes: int) -> np.ndarray:
    """Return each class's lowest margin against another class, of shape (samples, classes).

    The predicted class is raised above the others, so that it has the highest value even if the votes are cyclic.
    """
    class_signs = _build_pair_signs(num_classes).T
    margins = np.column_stack([(pair_margins * signs)[:, signs != 0].min(axis=1) for signs in class_signs])
    predicted_classes = compute_class_scores(pair_margins, num_classes).argmax(axis=1)
    margins[np.arange(len(margins)), predicted_classes] = margins.max(axis=1) + 1e-6
    return margins


def _build_pair_signs(num_classes: int) -> np.ndarray:
    """Return an array of shape (pairs, classes) with -1 for each pair's first class and 1 for its second."""
    first, second = np.triu_indices(num_classes, 1)
    return np.eye(num_classes)[second] - np.eye(num_classes)[first]


def _count_calibration_fits(sample_count: int) -> int:
    return min(_CALIBRATION_FOLDS, ceil(_CALIBRATION_SAMPLES * _CALIBRATION_FOLDS / sample_count))
