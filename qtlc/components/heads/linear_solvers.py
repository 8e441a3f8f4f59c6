"""Solvers for the convex problems of the linear heads. Neither penalises the intercept."""

import warnings

import numpy as np

from qtlc.ir.base.component import Arrays
from qtlc.ir.base.head import MIN_PROBABILITY, Solution

_MAX_HESSIAN_SIZE = 512  # the number of coefficients up to which Newton's method factorises the Hessian
_EXACT_TOLERANCE = 1e-8
_ITERATIVE_TOLERANCE = 1e-4  # scikit-learn's default
_MAX_ITERATIONS = 1000


def solve_least_squares(points: np.ndarray, values: np.ndarray, sample_weights: np.ndarray, penalty: float) -> Arrays:
    """Return the `weight` (outputs, features) and `bias` (outputs,) of scikit-learn's `Ridge(alpha=penalty)`."""
    mean = np.average(values, axis=0, weights=sample_weights)
    centre = sample_weights @ points / sample_weights.sum()
    root_weights = np.sqrt(sample_weights)[:, None]
    design = points - centre
    design *= root_weights
    left, singular_values, right = np.linalg.svd(design, full_matrices=False)
    shrinkage = singular_values / (singular_values**2 + penalty)
    weight = ((values - mean) * root_weights).T @ left * shrinkage @ right
    return {"weight": weight, "bias": mean - weight @ centre}


def solve_logistic_regression(
    points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int, c: float
) -> Solution:
    """Return the `weight` (classes, features) and `bias` (classes,) of scikit-learn's `LogisticRegression(C=c)`.

    A class without training samples gets a negligible probability.
    """
    present_classes = np.flatnonzero(np.bincount(labels, sample_weights, class_count))
    weight = np.zeros((class_count, points.shape[1]))
    bias = np.full(class_count, np.log(MIN_PROBABILITY))
    if len(present_classes) == 1:
        bias[present_classes] = 0
        return Solution({"weight": weight, "bias": bias})
    centre = points.mean(axis=0, dtype=np.float64)
    design = points - centre
    basis = None
    if len(points) < points.shape[1]:  # the solution lies in the span of the samples
        basis = np.linalg.svd(design, full_matrices=False)[2]
        design = design @ basis.T
    coefficients, intercepts, converged = _run_scikit_learn(design, labels, sample_weights, len(present_classes), c)
    weight[present_classes] = coefficients if basis is None else coefficients @ basis
    bias[present_classes] = intercepts - weight[present_classes] @ centre
    return Solution({"weight": weight, "bias": bias}, converged)


def _run_scikit_learn(
    design: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int, c: float
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return a row of coefficients and an intercept for each class, and whether the solver converged."""
    from sklearn.linear_model import LogisticRegression

    coefficient_count = design.shape[1] * (1 if class_count == 2 else class_count)
    if coefficient_count <= _MAX_HESSIAN_SIZE:
        solver = LogisticRegression(C=c, solver="newton-cholesky", tol=_EXACT_TOLERANCE, max_iter=_MAX_ITERATIONS)
    else:
        solver = LogisticRegression(C=c, solver="newton-cg", tol=_ITERATIVE_TOLERANCE, max_iter=_MAX_ITERATIONS)
    if not sample_weights.all():
        design, labels, sample_weights = (array[sample_weights > 0] for array in (design, labels, sample_weights))
    with warnings.catch_warnings(action="ignore"):  # convergence is reported through the result
        solver.fit(design, labels, sample_weights)
    converged = bool(solver.n_iter_.max() < _MAX_ITERATIONS)
    if class_count == 2:
        logit_factors = np.array([-0.5, 0.5])
        return logit_factors[:, None] * solver.coef_, logit_factors * solver.intercept_, converged
    return solver.coef_, solver.intercept_, converged
