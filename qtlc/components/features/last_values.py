"""The feature of the control `persistence`."""

from collections.abc import Mapping

import numpy as np

from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor
from qtlc.ir.base.feature import Feature


class LastValues(Feature):
    """The first `count` columns of the last step of a sequence. It is not a keyword of the language."""

    word = "last_values"
    is_fitted = False
    accepts_missing_values = True  # in the other columns

    count: int = 1

    def output_shape(self, shape: Shape) -> Shape:
        return (self.count,)

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        return select_last_values(batch, fitted, self.count)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(select_last_values, count=self.count)


def select_last_values(batch: np.ndarray, _: Arrays, count: int) -> np.ndarray:
    """Return the first `count` columns of the last step of each sequence in `batch`."""
    return batch[:, -1, :count]
