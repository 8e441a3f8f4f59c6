"""The `standardize` feature."""

from collections.abc import Mapping

import numpy as np

from qtlc.components.features.statistics import compute_column_statistics
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor
from qtlc.ir.base.feature import Feature, TrainingSamples


class Standardize(Feature):
    """Scales each feature to mean 0 and standard deviation 1 on the training split. A feature that is constant there,
    up to rounding, becomes 0 for every sample."""

    word = "standardize"
    preserves_columns = True

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def fit(self, samples: TrainingSamples) -> Arrays:
        statistics = compute_column_statistics(samples.array())
        weight = 1 / np.where(statistics.is_constant, np.inf, statistics.std)
        return {"weight": weight, "bias": -statistics.mean * weight}

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        return rescale(batch, fitted)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(rescale)


def rescale(batch: np.ndarray, fitted: Arrays) -> np.ndarray:
    """Multiply `batch` elementwise by `fitted["weight"]`, and add `fitted["bias"]`."""
    return batch * fitted["weight"] + fitted["bias"]
