"""Solves the dual problem of a support-vector machine on a Gram matrix, by sequential minimal optimization.

The selection of pairs and the stopping criterion are those of libsvm (Fan, Chen and Lin, "Working set selection using
second order information for training support vector machines", 2005). Unlike libsvm, the solver reads the matrix in
place with vectorized loops, so a pair of classes or a calibration fold needs no copy of it.

The variables are the dual coefficients, each with the sign of its sample's class. A sample's *residual* is its sign
minus its margin without the bias. At the optimum, no coefficient that can increase has a higher residual than one that
can decrease.
"""

from typing import NamedTuple

import numpy as np

from qtlc.kernel_cache import define_kernel

_TOLERANCE = 1e-3  # of the optimality condition, as in scikit-learn
_MIN_CURVATURE = 1e-12
_SHRINKING_INTERVAL = 1000  # iterations
_MAX_ACTIVE_FRACTION = 0.7  # of the variables, for a subproblem to be worth solving
_MAGNITUDE_BITS = np.int64(0x7FFF_FFFF_FFFF_FFFF)


class _DualProblem(NamedTuple):
    """The vectors of a dual problem, each with shape (variables,). The solver updates the last two in place."""

    indices: np.ndarray  # of each variable's row and column in the Gram matrix
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray
    coefficients: np.ndarray
    residuals: np.ndarray


def solve_precomputed_svm(
    gram: np.ndarray, indices: np.ndarray, signs: np.ndarray, penalties: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the signed dual coefficients, of shape (samples,), and the bias of a two-class machine.

    Args:
        gram: A finite, symmetric float64 matrix.
        indices: The row of `gram` of each sample, with shape (samples,).
        signs: The class of each sample, as 1.0 or -1.0. Both must occur.
        penalties: The positive `C` of each sample.
    """
    gram = np.ascontiguousarray(gram)
    bounds = signs * penalties
    problem = _DualProblem(indices, np.minimum(bounds, 0), np.maximum(bounds, 0), np.zeros(len(signs)), signs.copy())
    _solve_dual(gram, problem)
    is_free = (problem.lower_bounds < problem.coefficients) & (problem.coefficients < problem.upper_bounds)
    bias = problem.residuals[is_free].mean() if is_free.any() else sum(_find_extreme_residuals(problem)) / 2
    return problem.coefficients, float(bias)


def _find_extreme_residuals(problem: _DualProblem) -> tuple[float, float]:
    """Return the lowest residual of a coefficient that can decrease, and the highest of one that can increase."""
    lowest = problem.residuals[problem.coefficients > problem.lower_bounds].min()
    highest = problem.residuals[problem.coefficients < problem.upper_bounds].max()
    return lowest, highest


def _solve_dual(gram: np.ndarray, problem: _DualProblem) -> None:
    """Optimize `problem` in place. Variables that are in no violating pair are fixed temporarily, as in libsvm."""
    while not _optimize_pairs(gram, *problem, _SHRINKING_INTERVAL):
        lowest, highest = _find_extreme_residuals(problem)
        active = np.flatnonzero((lowest <= problem.residuals) & (problem.residuals <= highest))
        if not 0 < len(active) <= _MAX_ACTIVE_FRACTION * len(problem.indices):
            continue
        indices, *vectors = (vector[active] for vector in problem)
        subproblem = _DualProblem(np.arange(len(active)), *vectors)
        _solve_dual(gram[np.ix_(indices, indices)], subproblem)
        changes = subproblem.coefficients - problem.coefficients[active]
        for changed in np.flatnonzero(changes):
            problem.residuals[:] -= changes[changed] * gram[indices[changed]].astype(np.float32)[problem.indices]
        problem.coefficients[active] = subproblem.coefficients


@define_kernel(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
def _find_maximum(values: np.ndarray) -> int:
    """Return the index of the last maximum of float64 `values`. LLVM vectorizes only a maximum of integers."""
    bits = values.view(np.int64)
    max_key = ~_MAGNITUDE_BITS
    for index in range(len(bits)):
        max_key = max(max_key, bits[index] ^ (bits[index] >> 63 & _MAGNITUDE_BITS))
    max_bits = max_key ^ (max_key >> 63 & _MAGNITUDE_BITS)
    max_index = 0
    for index in range(len(bits)):
        max_index = max(max_index, index if bits[index] == max_bits else 0)
    return max_index


@define_kernel(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
def _optimize_pairs(
    gram: np.ndarray,
    indices: np.ndarray,
    lower_bounds: np.ndarray,
    upper_bounds: np.ndarray,
    coefficients: np.ndarray,
    residuals: np.ndarray,
    max_iterations: int,
) -> bool:
    """Update pairs of `coefficients` and all `residuals`, and return whether they converged in `max_iterations`."""
    count = len(indices)
    diagonal = np.empty(count)
    first_row = np.empty(count, np.float32)  # libsvm rounds to this precision too
    second_row = np.empty(count, np.float32)
    scores = np.empty(count)
    for k in range(count):
        diagonal[k] = gram[indices[k], indices[k]]
    for _ in range(max_iterations):
        for k in range(count):
            residual = residuals[k]
            scores[k] = residual if coefficients[k] < upper_bounds[k] else -np.inf
        first = _find_maximum(scores)
        highest = scores[first]
        first_diagonal = diagonal[first]
        row = gram[indices[first]]
        for k in range(count):
            first_row[k] = row[np.uint64(indices[k])]

        violation_count = 0
        for k in range(count):
            gap = highest - residuals[k]
            curvature = first_diagonal + diagonal[k] - 2 * first_row[k]
            gain = gap * gap / (curvature if curvature > 0 else _MIN_CURVATURE)
            can_decrease = coefficients[k] > lower_bounds[k]
            scores[k] = gain if can_decrease & (gap > 0) else 0.0
            violation_count += can_decrease & (gap >= _TOLERANCE)
        if not violation_count:
            return True
        second = _find_maximum(scores)

        curvature = first_diagonal + diagonal[second] - 2 * first_row[second]
        max_increase = upper_bounds[first] - coefficients[first]
        max_decrease = coefficients[second] - lower_bounds[second]
        step = (highest - residuals[second]) / (curvature if curvature > 0 else _MIN_CURVATURE)
        step = min(step, min(max_increase, max_decrease))
        coefficients[first] = upper_bounds[first] if step == max_increase else coefficients[first] + step
        coefficients[second] = lower_bounds[second] if step == max_decrease else coefficients[second] - step
        row = gram[indices[second]]
        for k in range(count):
            second_row[k] = row[np.uint64(indices[k])]
        for k in range(count):
            residuals[k] -= step * (np.float64(first_row[k]) - np.float64(second_row[k]))
    return False
