"""The `autoencoder` feature: the encoder of a dense network that is trained to reconstruct its input."""

from collections.abc import Mapping

import numpy as np

from qtlc.components.activations import relu
from qtlc.components.stages.dense import Dense, apply_dense
from qtlc.ir.base.arguments import Counting, Size
from qtlc.ir.base.component import Arrays, NumpyCall, Shape, Tensor
from qtlc.ir.base.feature import Feature, TrainingSamples

_STEP_SECONDS = 5e-4
_WEIGHT_SECONDS = 2e-8


class Autoencoder(Feature):
    """The latent code of a dense autoencoder, trained for `steps` steps. The encoder and the decoder each have one
    layer of `hidden` units. With `hidden=none` it has only a `relu` code layer and a `sigmoid` output layer."""

    word = "autoencoder"
    is_random = True

    components: Size
    hidden: Size | None = 64
    steps: Counting = 1000

    def output_shape(self, shape: Shape) -> Shape:
        return (self.components,)

    def fit(self, samples: TrainingSamples) -> Arrays:
        points = samples.array().reshape(samples.shape[0], -1)
        if self.hidden is None:
            return self._fit_shallow(samples, points)
        return self._fit_deep(samples, points, self.hidden)

    def estimate_fit_seconds(self, sample_count: int, feature_count: int) -> float:
        return self.steps * (_STEP_SECONDS + _WEIGHT_SECONDS * feature_count * (self.hidden or self.components))

    def in_torch(self, batch: Tensor, fitted: Mapping[str, Tensor]) -> Tensor:
        rows = batch.flatten(1)
        if self.hidden is None:
            return (rows @ fitted["weight"].T + fitted["bias"]).relu()
        hidden = (rows @ fitted["hidden.weight"].T + fitted["hidden.bias"]).relu()
        return hidden @ fitted["weight"].T + fitted["bias"]

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_dense, activation=relu) if self.hidden is None else NumpyCall(apply_deep_encoder)

    def _fit_shallow(self, samples: TrainingSamples, points: np.ndarray) -> Arrays:
        """Train on `points` scaled to [0, 1], and fold that scaling into the code layer."""
        minimum = points.min()
        extent = np.ptp(points) or 1
        # The stage names seed the initial weights.
        stages = {"code": Dense(self.components, "relu"), "copy": Dense(points.shape[1], "sigmoid")}
        arrays = samples.train_reconstruction(stages, (points - minimum) / extent, self.steps)
        weight = arrays["code.weight"] / extent
        return {"weight": weight, "bias": arrays["code.bias"] - minimum * weight.sum(axis=1)}

    def _fit_deep(self, samples: TrainingSamples, points: np.ndarray, hidden_width: int) -> Arrays:
        """Train on `points` centred and scaled to unit variance, and fold that scaling into the first layer."""
        mean = points.mean(axis=0)
        std = (points - mean).std() or 1
        # The stage names seed the initial weights.
        stages = {
            "hidden": Dense(hidden_width, "relu"),
            "code": Dense(self.components),
            "widening": Dense(hidden_width, "relu"),
            "copy": Dense(points.shape[1]),
        }
        arrays = samples.train_reconstruction(stages, (points - mean) / std, self.steps)
        hidden_weight = arrays["hidden.weight"] / std
        return {
            "hidden.weight": hidden_weight,
            "hidden.bias": arrays["hidden.bias"] - hidden_weight @ mean,
            "weight": arrays["code.weight"],
            "bias": arrays["code.bias"],
        }


def apply_deep_encoder(batch: np.ndarray, fitted: Arrays) -> np.ndarray:
    """Apply the hidden layer and the code layer in `fitted` to `batch`."""
    hidden = apply_dense(batch, {"weight": fitted["hidden.weight"], "bias": fitted["hidden.bias"]}, relu)
    return apply_dense(hidden, fitted)
