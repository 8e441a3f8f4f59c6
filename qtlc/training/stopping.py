"""The stopping criteria of a `train` that has no stated budget."""

import math
from collections.abc import Mapping
from statistics import fmean

import numpy as np

from qtlc.components.registry import METRICS
from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.ir.steps import Convergence, EarlyStopping, Train

RELATIVE_TOLERANCE = 0.01
ABSOLUTE_TOLERANCE = 0.001  # every built-in loss is of order 1 before training
PROGRESS_TOLERANCE = 0.03  # of the improvement so far, so that steady progress at a low rate is no plateau
ROUNDING_TOLERANCE = 1e-6
STALLED_WINDOW_COUNT = 2


class PlateauDetector:
    """Detects that the mean training loss has not improved on its best value for `STALLED_WINDOW_COUNT` windows.

    Args:
        window: The number of steps or epochs over which the loss is averaged.
    """

    def __init__(self, window: int) -> None:
        self._window = window
        self._window_losses: list[float] = []
        self._initial_loss: float | None = None
        self._required_loss = math.inf
        self._stalled_window_count = 0

    def record_point(self, position: int, point: Mapping[str, float]) -> bool:
        """Record the curve `point` after `position` steps or epochs, and return whether training should stop."""
        self._window_losses.append(point["loss"])
        if self._initial_loss is None:
            self._initial_loss = point["loss"]
        if position % self._window:
            return False
        loss = fmean(self._window_losses)
        self._window_losses.clear()
        if loss < self._required_loss:
            tolerance = max(ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE * abs(loss))
            progress = abs(self._initial_loss - loss)
            self._required_loss = loss - min(tolerance, max(PROGRESS_TOLERANCE * progress, ROUNDING_TOLERANCE))
            self._stalled_window_count = 0
        else:
            self._stalled_window_count += 1
        return self._stalled_window_count >= STALLED_WINDOW_COUNT


class ValidationTracker:
    """Tracks the best value of a validation metric, and detects `max_stalled_epochs` epochs without a better one.

    Args:
        metric: The metric's name.
        span: The location of the error if the validation samples cannot give that metric.
        max_stalled_epochs: The number of epochs without improvement after which training stops.

    Attributes:
        best_position: The step or epoch of the best value so far.
    """

    def __init__(self, metric: str, span: Span | None, max_stalled_epochs: float = math.inf) -> None:
        self.best_position: int | None = None
        self._metric = metric
        self._span = span
        self._max_stalled_epochs = max_stalled_epochs
        self._best_score = -math.inf

    def record_point(self, position: int, point: Mapping[str, float]) -> bool:
        """Record the curve `point` after `position` steps or epochs, and return whether training should stop."""
        value = point.get(f"validation_{self._metric}")
        if value is None:
            message = f"selecting by `{self._metric}` needs validation samples of two classes or target values"
            raise SpecError(Diagnostic(message, self._span, "raise the data's `validation=` count"))
        score = value * METRICS[self._metric].improvement_sign
        if self.best_position is None or score > self._best_score:
            self.best_position = position
            self._best_score = score
        return position - self.best_position >= self._max_stalled_epochs


class DriftDetector:
    """Detects that the drift of a validation metric has become small compared with its fluctuation.

    Args:
        metric: The metric's name.
        block_length: The number of epochs in each of the two blocks whose means are compared.
        tolerance: The largest difference of the means, in standard deviations of the later block.
    """

    def __init__(self, metric: str, block_length: int, tolerance: float) -> None:
        self._curve_name = f"validation_{metric}"
        self._tolerance = tolerance
        self._blocks = np.zeros((2, block_length))
        self._point_count = 0

    def record_point(self, position: int, point: Mapping[str, float]) -> bool:
        """Record the curve `point` after `position` epochs, and return whether training should stop."""
        values = self._blocks.reshape(-1)
        values[:-1] = values[1:]
        values[-1] = point[self._curve_name]
        self._point_count += 1
        if self._point_count < len(values):
            return False
        earlier_mean, later_mean = self._blocks.mean(axis=1)
        return bool(abs(later_mean - earlier_mean) <= self._tolerance * self._blocks[1].std())


StoppingDetector = PlateauDetector | ValidationTracker | DriftDetector


def create_stopping_detector(step: Train, is_scored: bool) -> StoppingDetector | None:
    """Return the detector of the stopping criterion of `step`, or None if it always uses its whole budget.

    `is_scored` is whether the curve points include validation metrics.
    """
    match step.stopping_criterion:
        case Convergence(window):
            return PlateauDetector(window)
        case EarlyStopping(metric, epochs, tolerance=tolerance) if is_scored and tolerance is not None:
            return DriftDetector(metric, epochs, tolerance)
        case EarlyStopping(metric, epochs) if is_scored:
            return ValidationTracker(metric, step.span, epochs)
        case EarlyStopping(_, epochs):  # on a circuit's own loss, before the head can predict
            return PlateauDetector(epochs)
    return None
