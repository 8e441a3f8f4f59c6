"""The L2 penalties that a trainer adds to the loss."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qtlc.data.lazy_array import SampleArray, select_evenly_spaced
from qtlc.ir.base.head import DescendedHead
from qtlc.ir.circuit import Circuit
from qtlc.ir.model import Model
from qtlc.ir.steps import Convergence, Train
from qtlc.model.shape_inference import HEAD_NAME, TypedStage
from qtlc.runtime.objectives import Objective, SquaredError, TargetObjective

_PROBE_SAMPLE_COUNT = 256
_NOISE_FACTOR = 20
_PROBE_PENALTIES = (1e-3, 1e-2, 0.1, 1.0)
_PROBE_RBF_GAMMAS = (0.5, 5.0)
_INTERCEPT_VARIANCE = 100.0
_HEAD_WEIGHT = f"{HEAD_NAME}.weight"


class L2Penalty(NamedTuple):
    """The term `coefficient` * |w - center|² / 2 of the mean loss.

    Attributes:
        coefficient: The strength of the penalty.
        is_anchored: Whether the center is the weights at the start of this training. Otherwise it is zero.
    """

    coefficient: float = 0.0
    is_anchored: bool = False


def compute_penalties(
    model: Model,
    stages: Sequence[TypedStage],
    objective: Objective,
    step: Train,
    inputs: SampleArray,
    total_sample_weight: float,
) -> dict[str, L2Penalty]:
    """Return the penalty of each array that has one, by full name.

    Args:
        model: The model, whose head may state a penalty.
        stages: The stages that the trainer runs.
        objective: The objective that the penalties are added to.
        step: Its stopping criterion decides whether the classical weight matrices are penalised.
        inputs: The training inputs of the first of `stages`.
        total_sample_weight: The sum of the samples' weights, which is their count if they are unweighted.
    """
    penalties = {}
    criterion = step.stopping_criterion
    if isinstance(criterion, Convergence) and (names := _list_penalized_arrays(stages)):
        coefficient = _compute_default_coefficient(criterion, objective, inputs, total_sample_weight)
        # In the body, a pull towards zero would erase pretrained weights, and features that only a later task needs.
        penalties = {name: L2Penalty(coefficient, is_anchored=name != _HEAD_WEIGHT) for name in names}
    if isinstance(model.head, DescendedHead) and model.head.explicit_penalty is not None:
        # Ridge regression has no factor of 1/2 in its penalty, and sums the squared error over the targets.
        factor = 1.0
        if isinstance(objective, TargetObjective) and objective.classifier is None:
            factor = 2 / objective.targets.shape[1]
        penalties[_HEAD_WEIGHT] = L2Penalty(factor * model.head.explicit_penalty / total_sample_weight)
    return penalties


def estimate_noise_fraction(points: np.ndarray, values: np.ndarray) -> float:
    """Return the fraction of the variance of `values` that kernel ridge regression on `points` cannot predict.

    It is the minimum leave-one-out error over a few kernels and penalties.

    Args:
        points: An array of shape (samples, features), whose columns have a mean variance of 1.
        values: An array of shape (samples, targets).
    """
    total_variance = float(values.var(axis=0).mean())
    if total_variance == 0:
        return 0.0
    centered_points = points.astype(np.float64) - points.mean(axis=0)
    linear_kernel = centered_points @ centered_points.T / centered_points.shape[1]
    squared_distances = linear_kernel.diagonal()[:, None] + linear_kernel.diagonal() - 2 * linear_kernel
    rbf_kernels = [np.exp(-gamma * squared_distances) for gamma in _PROBE_RBF_GAMMAS]
    errors = [total_variance]
    for kernel in (linear_kernel, *rbf_kernels):
        eigenvalues, eigenvectors = np.linalg.eigh(kernel + _INTERCEPT_VARIANCE)
        for penalty in _PROBE_PENALTIES:
            residual_operator = (eigenvectors * (penalty / (eigenvalues + penalty))) @ eigenvectors.T
            residuals = residual_operator @ values / residual_operator.diagonal()[:, None]
            errors.append(float(np.square(residuals).mean()))
    return min(errors) / total_variance


def _compute_default_coefficient(
    criterion: Convergence, objective: Objective, inputs: SampleArray, total_sample_weight: float
) -> float:
    """Return the coefficient that gives the loss a finite minimum, from a subset of `inputs`."""
    indices = select_evenly_spaced(len(inputs), _PROBE_SAMPLE_COUNT)
    points = inputs[indices].reshape(len(indices), -1)
    variance = float(points.var(axis=0).mean())
    # Inputs of a small scale need large weights, which a fixed coefficient would force to zero.
    coefficient = criterion.penalty * min(1.0, variance) / math.sqrt(total_sample_weight)
    if isinstance(objective, TargetObjective) and isinstance(objective.loss, SquaredError) and variance > 0:
        # Squared error fits noise far more readily than cross-entropy does, above all on few samples.
        noise_fraction = estimate_noise_fraction(points / math.sqrt(variance), objective.targets[indices])
        coefficient *= 1 + _NOISE_FACTOR * noise_fraction**2 * len(indices) / len(inputs)
    return coefficient


def _list_penalized_arrays(stages: Sequence[TypedStage]) -> list[str]:
    """Return the weight matrices before the first circuit. Later layers must amplify that circuit's small outputs."""
    names = []
    for stage in stages:
        if isinstance(stage.stage, Circuit):
            break
        if not stage.stage.is_pretrained:
            names += [f"{stage.name}.{name}" for name, shape in stage.weight_shapes.items() if len(shape) > 1]
    return names
