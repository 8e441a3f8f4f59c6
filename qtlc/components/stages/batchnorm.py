"""The `batchnorm` stage."""

from collections.abc import Mapping

import numpy as np

from qtlc.ir.base.arguments import Positive
from qtlc.ir.base.component import Arrays, Module, NumpyCall, Shape, Tensor
from qtlc.ir.base.stage import FusedBatchNorm, Stage, WeightShapes

_MOMENTUM = 0.1
_SINGLE_SAMPLE_MOMENTUM = _MOMENTUM / 32  # averages over as many samples as _MOMENTUM does at the default batch size


class BatchNorm(Stage):
    """Batch normalization: standardizes each element of a vector, or each channel of an image, over the batch, and then
    scales and shifts it by trained weights. Tests and frozen layers use the running statistics from training. With
    `batch=1`, each sample updates those statistics and is standardized by them. `epsilon` is added to the variance.
    """

    word = "batchnorm"
    has_weights = True

    epsilon: Positive = 1e-5

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def weight_shapes(self, shape: Shape) -> WeightShapes:
        return dict.fromkeys(("weight", "bias"), (shape[0] if shape else None,))

    def initialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        ones = np.ones(shapes["weight"])
        zeros = np.zeros(shapes["weight"])
        statistics = {"running_mean": zeros, "running_var": ones, "num_batches_tracked": np.zeros((), np.int64)}
        return {"weight": ones, "bias": zeros, **statistics}

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor], is_training: bool = False) -> Tensor:
        """Normalize `batch` by its own statistics if `is_training`, and by the running statistics otherwise.

        The first batches count equally in the running statistics, so their arbitrary initial values have no effect.
        """
        import torch

        is_training = is_training and batch.numel() > batch.shape[1]
        running_statistics = (weights["running_mean"], weights["running_var"])
        affine = (weights["weight"], weights["bias"])
        if not is_training:
            return torch.nn.functional.batch_norm(batch, *running_statistics, *affine, eps=self.epsilon)
        batch_statistics = torch.zeros_like(running_statistics[0]), torch.zeros_like(running_statistics[1])
        outputs = torch.nn.functional.batch_norm(batch, *batch_statistics, *affine, True, 1.0, self.epsilon)
        momentum = _count_batch(weights, _MOMENTUM)
        for statistic, value in zip(running_statistics, batch_statistics, strict=True):
            statistic.lerp_(value, momentum)
        return outputs

    def build_module(self, tensors: dict[str, Tensor]) -> Module:
        import torch

        stage = self

        class BatchNormModule(torch.nn.BatchNorm1d):
            has_batch_statistics = False  # whether a batch of this fit had several values for each channel

            def forward(self, batch: Tensor) -> Tensor:
                if self.training and batch.numel() > batch.shape[1]:
                    self.has_batch_statistics = True
                elif self.training and not self.has_batch_statistics:
                    _update_running_statistics(self._buffers, batch.detach().flatten())
                return stage.forward(batch, self._parameters | self._buffers, self.training)

        module = BatchNormModule(len(tensors["weight"]), dtype=tensors["weight"].dtype)
        module.load_state_dict(tensors)
        return module

    def to_fused(self) -> FusedBatchNorm:
        return FusedBatchNorm(self.epsilon, _MOMENTUM, _SINGLE_SAMPLE_MOMENTUM)

    def in_numpy(self) -> NumpyCall:
        return NumpyCall(apply_batchnorm, epsilon=self.epsilon)


def _count_batch(buffers: Mapping[str, Tensor], min_momentum: float) -> Tensor:
    """Increment the count of batches, and return this batch's momentum as a tensor, which keeps a GPU asynchronous."""
    return buffers["num_batches_tracked"].add_(1).to(buffers["running_mean"].dtype).reciprocal().clamp(min=min_momentum)


def _update_running_statistics(buffers: Mapping[str, Tensor], sample: Tensor) -> None:
    """Update the exponentially weighted mean and variance with one `sample` of shape (channels,)."""
    momentum = _count_batch(buffers, _SINGLE_SAMPLE_MOMENTUM)
    deviation = sample - buffers["running_mean"]
    buffers["running_mean"].add_(momentum * deviation)
    buffers["running_var"].add_(momentum * deviation.square()).mul_(1 - momentum)


def apply_batchnorm(batch: np.ndarray, weights: Arrays, epsilon: float) -> np.ndarray:
    """Normalize `batch`, of shape (samples, channels, ...), by the running statistics in `weights`."""
    factors = weights["weight"] / np.sqrt(weights["running_var"] + epsilon)
    return np.moveaxis((np.moveaxis(batch, 1, -1) - weights["running_mean"]) * factors + weights["bias"], -1, 1)
