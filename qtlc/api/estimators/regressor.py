"""A model as a scikit-learn regressor."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from qtlc.api.estimators.base import ModelEstimator
from qtlc.data import Splits, create_training_splits
from qtlc.data.input_conversion import parse_pixel_range
from qtlc.data.sources.arrays import create_target_names


class Regressor(RegressorMixin, ModelEstimator):
    """A scikit-learn regressor that trains a whole model, with its preprocessing and head, as a study's `train` does.

    It takes the parameters of `Classifier`, except `class_weight`. The model's head must support regression, as
    `linear` and `ridge` do. A warm start on targets in clearly different units gets a new head.

    Attributes:
        checkpoint_ (Checkpoint): The fitted model and its weights.
        history_ (History): The training curves of the last fit.

    Examples:
        >>> import qtlc
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = qtlc.loads("model m { features standardize; head ridge }").model("m")
        >>> regressor = qtlc.Regressor(model).fit(X[:300], y[:300])
        >>> round(regressor.score(X[300:], y[300:]), 1)
        0.5
    """

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict regression targets.

        Args:
            X: `N` samples, in any form that `fit` accepts.

        Returns:
            Predictions in the units of `y`, of shape `(N,)` for one target and `(N, T)` for `T` targets.
        """
        predictions = self._compute_prediction(X).scores
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _make_splits(self, X: ArrayLike, y: ArrayLike) -> Splits:
        samples, targets = self._validate_training_data(X, y, multi_output=True, y_numeric=True)
        target_matrix = np.asarray(targets, np.float64).reshape(len(targets), -1)
        target_names = create_target_names(target_matrix.shape[1])
        return create_training_splits(samples, target_matrix, target_names, parse_pixel_range(self.pixels))
