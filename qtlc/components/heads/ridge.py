"""The `ridge` head."""

import numpy as np

from qtlc.components.heads.kernel_machine import (
    ELEMENT_SECONDS,
    FLOAT_BYTES,
    PAIR_SECONDS,
    KernelMachine,
    classify_indicators,
    compute_gamma,
    compute_kernel_matrix,
    compute_machine_outputs,
)
from qtlc.components.heads.linear_solvers import solve_least_squares
from qtlc.ir.base.arguments import Positive
from qtlc.ir.base.component import Arrays, NumpyCall
from qtlc.ir.fidelity_kernel import SUPPORT
from qtlc.ir.records import declare_added

_SOLVER_SECONDS = 2e-11  # times the cube of the sample count


class Ridge(KernelMachine):
    """Ridge regression with the L2 coefficient `penalty`, fitted after the stages are trained. For classification it
    fits each class's indicator variable, which estimates that class's probability. `width` multiplies the default
    width of the `rbf` or `poly` kernel, and `gamma` sets its coefficient directly."""

    word = "ridge"
    predicts_quantities = True

    penalty: Positive = 1.0
    width: Positive = 1.0
    gamma: Positive | None = declare_added(default=None, kw_only=True)

    def validate_arguments(self) -> None:
        self.check_kernel_scale(self.width, self.gamma)

    def fit_weighted(
        self, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Arrays:
        return self.fit_weighted_values(points, np.eye(class_count)[labels], sample_weights)

    def fit_values(self, points: np.ndarray, values: np.ndarray) -> Arrays:
        return self.fit_weighted_values(points, values, np.ones(len(points)))

    def fit_weighted_values(self, points: np.ndarray, values: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        """Return the solution of scikit-learn's `Ridge`, or of its `KernelRidge` on the centred `values`."""
        if self.kernel == "linear":
            return solve_least_squares(points, values, sample_weights, self.penalty)
        points = points.astype(np.float64)
        mean = np.average(values, axis=0, weights=sample_weights)
        if self.uses_fidelity_kernel:
            kernel_arrays = {SUPPORT: np.arange(len(points))}
            gram = points
        else:
            kernel_arrays = {"vectors": points, "gamma": np.array(self.gamma or compute_gamma(points, self.width))}
            gram = compute_kernel_matrix(self.kernel, points, points, kernel_arrays["gamma"])
        gram *= sample_weights[:, None]
        gram[np.diag_indices_from(gram)] += self.penalty
        weight = np.linalg.solve(gram, (values - mean) * sample_weights[:, None]).T
        return {"weight": weight, "bias": mean, **kernel_arrays}

    def decision(self, num_classes: int) -> NumpyCall:
        return NumpyCall(classify_indicators, kernel=self.kernel)

    def estimate(self) -> NumpyCall:
        return NumpyCall(compute_machine_outputs, kernel=self.kernel)

    def estimate_gram_bytes(self, train_count: int) -> int:
        return 0 if self.kernel == "linear" else 3 * FLOAT_BYTES * train_count**2

    def estimate_seconds(self, train_count: int, feature_count: int, test_count: int | None = None) -> float:
        if test_count:
            return 0.0 if self.kernel == "linear" else train_count * test_count * PAIR_SECONDS
        if self.kernel == "linear":
            return train_count * feature_count * min(train_count, feature_count) * ELEMENT_SECONDS
        return train_count**3 * _SOLVER_SECONDS + train_count**2 * PAIR_SECONDS
