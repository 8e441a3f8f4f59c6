"""The `impute` feature."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np

from qtlc.ir.base.arguments import one_of
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor
from qtlc.ir.base.feature import Feature, TrainingSamples


class Impute(Feature):
    """Replaces a table's missing values by the `median` or `mean` of their column on the training split. It must be the
    first feature."""

    word = "impute"
    preserves_columns = True
    accepts_missing_values = True

    strategy: Annotated[str, one_of(("median", "mean"))] = "median"

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def fit(self, samples: TrainingSamples) -> Arrays:
        values = samples.array()
        values = np.where(np.isnan(values).all(axis=0), 0, values)  # a column without any value is filled with 0
        compute_statistic = np.nanmedian if self.strategy == "median" else np.nanmean
        return {"fill": compute_statistic(values, axis=0)}

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        return fitted["fill"].where(batch.isnan(), batch)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(fill_missing_values)


def fill_missing_values(batch: np.ndarray, fitted: Arrays) -> np.ndarray:
    """Replace each NaN in `batch` by its column's value in `fitted["fill"]`."""
    return np.where(np.isnan(batch), fitted["fill"], batch)
