"""The `mse` loss."""

import numpy as np

from qtlc.components.heads.linear import compute_log_softmax
from qtlc.ir.base.component import Tensor
from qtlc.ir.base.loss import ClassLoss


class Mse(ClassLoss):
    """The mean squared error between the class probabilities and the one-hot label, or between the predicted and true
    standardized regression targets.
    """

    word = "mse"
    fused_name = "mse"

    def per_item(self, logits: Tensor, labels: Tensor) -> Tensor:
        import torch

        one_hot_labels = torch.nn.functional.one_hot(labels, logits.shape[1])
        return (logits.softmax(1) - one_hot_labels).square().mean(1)

    def check_regression_support(self) -> None:
        """Accept regression, where this loss is the squared error."""

    def in_numpy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        one_hot_labels = np.eye(logits.shape[1])[labels]
        return np.square(np.exp(compute_log_softmax(logits)) - one_hot_labels).mean(axis=1)
