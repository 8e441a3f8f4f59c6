"""Limits scaled features that become rotation angles, so that a far outlier does not alias another input."""

import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import pi

import numpy as np

from qtlc.data.lazy_array import SampleArray
from qtlc.diagnostics import format_count
from qtlc.ir.angles import Input, Variable, evaluate_angle, iter_variables
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.stage import BlockMarker
from qtlc.ir.circuit import Circuit
from qtlc.ir.model import Model

_MAX_ANGLE_RANGE = 1.5 * pi  # between the limits, which leaves a quarter of a period unused
_MIN_MARGIN = 0.1  # as a fraction of the training range, which ordinary test samples exceed by this much
_GRID_SIZE = 33
_GRID_OFFSET = 7  # between consecutive inputs, in grid points


class Saturation(Feature):
    """The implicit last preprocessing step, which clips to [`low`, `high`]. It is not a keyword of the language."""

    word = "clip_to_limits"
    is_fitted = False
    preserves_columns = True

    low: float = 0.0
    high: float = 1.0

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def transform(self, batch: np.ndarray, fitted: Arrays) -> np.ndarray:
        return batch.clip(self.low, self.high)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(clip_to_limits, low=self.low, high=self.high)

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        return batch.clip(self.low, self.high)


def clip_to_limits(x: np.ndarray, _: Arrays, low: float, high: float) -> np.ndarray:
    """Clip `x` to [`low`, `high`], with a warning. Outside that range a rotation would alias another input."""
    if (x < low).any() or (x > high).any():
        warnings.warn("a sample lies far outside the training range, and its features were clipped", stacklevel=2)
    return x.clip(low, high)


@lru_cache(maxsize=64)
def get_saturation_limits(model: Model) -> tuple[float, float] | None:
    """Return the limits of the last feature's outputs, if it is an unclipped scaler that feeds rotations directly."""
    training_range = model.features[-1].get_unclipped_range() if model.features else None
    if training_range is None:
        return None
    fed_circuits = _find_directly_fed_circuits(model, training_range)
    angle_range = max((_measure_angle_range(circuit, *bounds) for circuit, bounds in fed_circuits), default=0.0)
    if not angle_range:
        return None
    low, high = training_range
    margin = (high - low) * max(_MIN_MARGIN, (_MAX_ANGLE_RANGE / angle_range - 1) / 2)
    return low - margin, high + margin


def describe_saturation(model: Model, inputs: SampleArray) -> str | None:
    """Return a sentence that counts the clipped samples among the preprocessed `inputs`, or None if there are none."""
    limits = get_saturation_limits(model)
    if limits is None or not isinstance(inputs, np.ndarray):
        return None
    low, high = np.array(limits, np.float32)
    is_clipped = (inputs <= low) | (inputs >= high)
    clipped_count = int(is_clipped.reshape(len(inputs), -1).any(axis=1).sum())
    if not clipped_count:
        return None
    return (
        f"{format_count(clipped_count, 'sample')} of {len(inputs):,} lay so far outside the training range of "
        f"`{model.features[-1].word}` that the rotations would alias other inputs, and had those features clipped to "
        f"[{low:.3g}, {high:.3g}]."
    )


def warn_about_saturation(model: Model, inputs: SampleArray) -> None:
    """Issue a warning if any of the preprocessed `inputs` were clipped."""
    if message := describe_saturation(model, inputs):
        warnings.warn(message, stacklevel=2)


def _find_directly_fed_circuits(model: Model, bounds: ValueRange) -> Iterator[tuple[Circuit, tuple[float, float]]]:
    """Yield each circuit that receives features within `bounds` through stages without weights, and its input range."""
    block_input_bounds: list[ValueRange] = []
    for stage in model.stages:
        if isinstance(stage, BlockMarker):
            if stage.depth_change > 0:
                block_input_bounds.append(bounds)
            elif stage.depth_change < 0:
                block_input_bounds.pop()
            else:
                bounds = block_input_bounds[-1]
        elif bounds is None:
            continue
        elif isinstance(stage, Circuit):
            yield stage, bounds
            bounds = None
        elif stage.has_weights:
            bounds = None
        else:
            bounds = stage.infer_output_range(bounds) or bounds


def _measure_angle_range(circuit: Circuit, low: float, high: float) -> float:
    """Return the widest interval, in radians, that an angle covers for inputs from `low` to `high`. Weights are 1."""
    grid = np.linspace(low, high, _GRID_SIZE)

    def get_values(variable: Variable) -> np.ndarray | np.float64:
        if not isinstance(variable, Input):
            return np.float64(1)
        # In the second half, different inputs have different values, so that their differences vary too.
        return np.concatenate([grid, np.roll(grid, variable.index * _GRID_OFFSET)])

    angles = {angle for gate in next(circuit.iter_copies()).iter_gates() for angle in gate.angles}
    max_range = 0.0
    for angle in angles:
        if not any(isinstance(variable, Input) for variable in iter_variables(angle)):
            continue
        with np.errstate(all="ignore"):
            values = evaluate_angle(angle, get_values, np)
        finite_values = values[np.isfinite(values)]
        if len(finite_values):
            max_range = max(max_range, float(np.ptp(finite_values)))
    return max_range
