"""The `alignment` loss."""

import numpy as np

from qtlc.ir.base.component import Tensor
from qtlc.ir.base.head import MIN_PROBABILITY
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.observables import Observable


class Alignment(CircuitLoss):
    """One minus the kernel-target alignment of each batch. That is the cosine similarity between the batch's matrix of
    fidelities and the matrix of inner products of its centred one-hot labels or regression targets. It follows
    `measure state`."""

    word = "alignment"
    compares_states = True

    def observables(self) -> tuple[Observable, ...]:
        return ()

    def targets(self, num_classes: int) -> np.ndarray:
        return np.eye(num_classes)

    def build_regression_targets(self, values: np.ndarray) -> np.ndarray:
        return values

    def per_item(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each sample's term, from its row of the two matrices. The mean of the terms is the batch's loss."""
        import torch

        states = torch.complex(outputs[:, 0::2], outputs[:, 1::2])
        centred_targets = targets - targets.mean(0)
        fidelities = torch.view_as_real(states.conj() @ states.T).square().sum(-1)
        target_kernel = centred_targets @ centred_targets.T
        row_terms = len(states) * (fidelities * target_kernel).sum(1)
        return 1 - row_terms / (fidelities.norm() * target_kernel.norm().clamp_min(MIN_PROBABILITY))
