"""Solvers for the soft-margin linear SVM: an interior-point method, and libsvm for few samples with many features.

Unlike liblinear, both leave the intercept unpenalized. docs/architecture.md has the timings.
"""

import warnings
from typing import NamedTuple

import numpy as np

_TOLERANCE = 1e-8  # of the duality gap, relative to the objective
_MAX_ITERATIONS = 100
_STEP_DAMPING = 0.995  # keeps the iterate strictly inside the feasible region
_MAX_NARROW_FEATURES = 64
_MAX_WIDE_SAMPLES_PER_FEATURE = 4


def solve_linear_svm(
    points: np.ndarray, signs: np.ndarray, penalties: np.ndarray, intercept: bool
) -> tuple[np.ndarray, float]:
    """Return the w and b that minimize |w|² / 2 + Σ penalty · max(0, 1 - sign · (w · point + b)).

    Args:
        points: The samples, of shape (samples, features).
        signs: Each sample's class, as -1 or 1.
        penalties: Each sample's `C`.
        intercept: Whether b is fitted. Otherwise it is 0.
    """
    sample_count, feature_count = points.shape
    is_wide = feature_count > _MAX_NARROW_FEATURES and sample_count <= _MAX_WIDE_SAMPLES_PER_FEATURE * feature_count
    if is_wide and intercept and (plane := _solve_with_libsvm(points, signs, penalties)):
        return plane
    centre = points.mean(axis=0) if intercept else np.zeros(feature_count)
    # w lies in the span of the points. In their principal axes, repeated columns cannot make a Newton step singular.
    axes = np.linalg.svd(points - centre, full_matrices=False)[2]
    design = axes @ (points - centre).T * signs
    regularization = np.ones(len(axes))
    if not intercept:
        return _solve_interior_point(design, regularization, penalties) @ axes, 0.0
    solution = _solve_interior_point(np.vstack([design, signs]), np.append(regularization, 0.0), penalties)
    normal = solution[:-1] @ axes
    return normal, float(solution[-1] - normal @ centre)


def _solve_with_libsvm(points: np.ndarray, signs: np.ndarray, penalties: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return w and b from libsvm, or None if it does not converge, as can happen on unscaled features."""
    from sklearn.svm import SVC

    with warnings.catch_warnings(action="ignore"):
        machine = SVC(kernel="linear", tol=1e-5, max_iter=100 * len(points)).fit(points, signs, penalties)
    return None if machine.fit_status_ else (machine.coef_[0], float(machine.intercept_[0]))


def _solve_interior_point(design: np.ndarray, regularization: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return the SVM's coefficients, by Mehrotra's predictor-corrector method.

    Args:
        design: Each sample's features times its sign, of shape (coefficients, samples).
        regularization: 1 for each penalized coefficient, and 0 for the intercept.
        penalties: Each sample's `C`.
    """
    sample_count = design.shape[1]
    solution = np.zeros(len(design))
    duals = np.full((2, sample_count), penalties / 2)  # α and C - α
    slacks = np.ones((2, sample_count))  # by how much each sample exceeds its margin, and violates it
    for _ in range(_MAX_ITERATIONS):
        complementarity = duals * slacks
        duality_error = complementarity.sum()
        dual_residual = regularization * solution - design @ duals[0]
        primal_residual = 1 - solution @ design + slacks[0] - slacks[1]
        objective = regularization @ solution**2 / 2 + (penalties * slacks[1]).sum()
        if duality_error <= _TOLERANCE * objective and np.abs(primal_residual).max() <= _TOLERANCE**0.5:
            break
        system = _NewtonSystem(design, regularization, duals, slacks, dual_residual, primal_residual)
        predictor = system.solve_direction(-complementarity)
        predicted_error = np.vdot(
            duals + predictor.max_step * predictor.duals, slacks + predictor.max_step * predictor.slacks
        )
        centring = (predicted_error / duality_error) ** 3 * duality_error / (2 * sample_count)
        corrector = system.solve_direction(centring - complementarity - predictor.duals * predictor.slacks)
        step = corrector.max_step * _STEP_DAMPING
        solution = solution + step * corrector.solution
        duals = duals + step * corrector.duals
        slacks = slacks + step * corrector.slacks
    return solution


class _NewtonDirection(NamedTuple):
    """The change in each variable, and the largest step up to 1 that keeps the duals and slacks nonnegative."""

    solution: np.ndarray
    duals: np.ndarray
    slacks: np.ndarray
    max_step: float


class _NewtonSystem:
    """The linearized optimality conditions, with all variables except the coefficients eliminated."""

    def __init__(
        self,
        design: np.ndarray,
        regularization: np.ndarray,
        duals: np.ndarray,
        slacks: np.ndarray,
        dual_residual: np.ndarray,
        primal_residual: np.ndarray,
    ) -> None:
        self.design = design
        self.slacks = slacks
        self.dual_residual = dual_residual
        self.primal_residual = primal_residual
        self.inverse_duals = 1 / duals
        self.slack_ratios = slacks * self.inverse_duals
        self.sample_scales = 1 / (self.slack_ratios[0] + self.slack_ratios[1])
        self.normal_matrix = np.diag(regularization) + (design * self.sample_scales) @ design.T

    def solve_direction(self, complementarity_change: np.ndarray) -> _NewtonDirection:
        """Return the direction that changes the products of duals and slacks by `complementarity_change`."""
        scaled_change = complementarity_change * self.inverse_duals
        residual = self.primal_residual + scaled_change[0] - scaled_change[1]
        right_side = self.design @ (residual * self.sample_scales) - self.dual_residual
        solution_change = np.linalg.solve(self.normal_matrix, right_side)
        alpha_change = (residual - solution_change @ self.design) * self.sample_scales
        dual_change = np.stack([alpha_change, -alpha_change])
        slack_change = scaled_change - self.slack_ratios * dual_change
        steepest_decline = min((dual_change * self.inverse_duals).min(), (slack_change / self.slacks).min(), -1.0)
        return _NewtonDirection(solution_change, dual_change, slack_change, -1 / steepest_decline)
