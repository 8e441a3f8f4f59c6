"""The `minmax` feature."""

from collections.abc import Mapping

import numpy as np

from qtlc.components.features.standardize import rescale
from qtlc.components.features.statistics import is_constant_range
from qtlc.ir.base.arguments import Flag, Number
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor, ValueRange
from qtlc.ir.base.feature import Feature, TrainingSamples

_ROUNDING_TOLERANCE = 1e-6  # of an output, relative to the magnitude of the bounds


class MinMax(Feature):
    """Maps the range of the training split linearly onto `low` to `high`. Each column of a table has its own range,
    while pixels and principal components share one; `per_feature` overrides that. A feature that is constant on the
    training split, up to rounding, becomes `low`. Other samples may fall outside the range unless `clip` is true. If
    the outputs are rotation angles, values so far outside that they would alias other inputs are clipped, unless
    `periodic` says that the input wraps around too."""

    word = "minmax"
    preserves_columns = True

    low: Number = 0.0
    high: Number = 1.0
    per_feature: Flag | None = None
    clip: Flag = False
    periodic: Flag = False

    def validate_arguments(self) -> None:
        if self.low >= self.high:
            self.raise_error("`low` must be below `high`")

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def fit(self, samples: TrainingSamples) -> Arrays:
        values = samples.array()
        is_per_feature = samples.has_table_columns if self.per_feature is None else self.per_feature
        axis = 0 if is_per_feature else None
        minimum = values.min(axis)
        maximum = values.max(axis)
        extent = np.where(is_constant_range(minimum, maximum), np.inf, maximum.astype(np.float64) - minimum)
        weight = (self.high - self.low) / extent
        return {"weight": weight, "bias": self.low - minimum * weight}

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        values: Tensor = rescale(batch, fitted)
        clipped = values.clip(self.low, self.high)
        if self.clip:
            return clipped
        is_rounding_error = (values - clipped).abs() <= _ROUNDING_TOLERANCE * (abs(self.low) + abs(self.high))
        return clipped.where(is_rounding_error, values)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(scale_to_range, low=self.low, high=self.high, clip=self.clip)

    def infer_output_range(self, input_range: ValueRange) -> ValueRange:
        return self.low, self.high

    def get_unclipped_range(self) -> ValueRange:
        return None if self.clip or self.periodic else (self.low, self.high)


def scale_to_range(batch: np.ndarray, fitted: Arrays, low: float, high: float, clip: bool = False) -> np.ndarray:
    """Rescale `batch`, and clip to [`low`, `high`]: all values if `clip`, or else only those outside by rounding."""
    values = rescale(batch, fitted)
    clipped = values.clip(low, high)
    if clip:
        return clipped
    tolerance = 8 * np.spacing(np.abs(fitted["bias"])) + _ROUNDING_TOLERANCE * (abs(low) + abs(high))
    return np.where(np.abs(values - clipped) <= tolerance, clipped, values)
