"""The `cross_entropy` loss."""

import numpy as np

from qtlc.components.heads.linear import compute_log_softmax
from qtlc.ir.base.component import Tensor
from qtlc.ir.base.loss import ClassLoss


class CrossEntropy(ClassLoss):
    """The negative log probability of the true class."""

    word = "cross_entropy"
    fused_name = "cross_entropy"
    trains_head_by_cross_entropy = True

    def per_item(self, logits: Tensor, labels: Tensor) -> Tensor:
        import torch

        return torch.nn.functional.cross_entropy(logits, labels, reduction="none")

    def in_numpy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return -compute_log_softmax(logits)[np.arange(len(labels)), labels]
