"""The `per_pair` loss, and the weighted sum of losses that read one circuit."""

import numpy as np

from qtlc.components.expression_evaluation import evaluate_in_torch
from qtlc.ir.base.component import Tensor
from qtlc.ir.base.expression_component import ExpressionComponent
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.expressions import ExpressionTree
from qtlc.ir.observables import Observable


class PairLoss(CircuitLoss, ExpressionComponent):
    """The mean of `expression` over the pairs of distinct samples in a batch.

    In `expression`, `Input(0)` is the fidelity of the two states, and `Parameter(0)` is 1 if the classes are equal.
    """

    word = "per_pair"
    fused_name = "pair_expression"
    compares_states = True

    expression: ExpressionTree

    @property
    def expressions(self) -> tuple[ExpressionTree, ...]:
        return (self.expression,)

    def observables(self) -> tuple[Observable, ...]:
        return ()

    def targets(self, num_classes: int) -> np.ndarray:
        return np.eye(num_classes)

    def build_regression_targets(self, values: np.ndarray) -> np.ndarray:
        reads_classes = self.program.count_elements("target") > 0
        return super().build_regression_targets(values) if reads_classes else values

    def per_item(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each sample's mean over its pairs. A batch of one sample has no pairs, and a loss of 0."""
        import torch

        sample_count = len(outputs)
        states = torch.complex(outputs[:, 0::2], outputs[:, 1::2])
        fidelities = _drop_diagonal(torch.view_as_real(states.conj() @ states.T).square().sum(-1))
        same_class = _drop_diagonal(targets @ targets.T)
        losses = evaluate_in_torch(self, fidelities.clamp(max=1)[..., None], {"target": same_class[..., None]})
        return losses.sum((1, 2)) / max(1, sample_count - 1)


class CircuitLossSum(CircuitLoss):
    """The sum of `terms`, each a weight and a loss, which have the same circuit, observables and targets."""

    word = "loss"

    terms: tuple[tuple[float, CircuitLoss], ...]

    @property
    def compares_states(self) -> bool:  # type: ignore[override]
        """Whether the circuit must end with `measure state`."""
        return any(loss.compares_states for _, loss in self.terms)

    def observables(self) -> tuple[Observable, ...]:
        _, first_loss = self.terms[0]
        return first_loss.observables()

    def targets(self, num_classes: int) -> np.ndarray:
        return self._require_equal_targets([loss.targets(num_classes) for _, loss in self.terms])

    def build_regression_targets(self, values: np.ndarray) -> np.ndarray:
        return self._require_equal_targets([loss.build_regression_targets(values) for _, loss in self.terms])

    def per_item(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return sum(weight * loss.per_item(outputs, targets) for weight, loss in self.terms)

    def _require_equal_targets(self, tables: list[np.ndarray]) -> np.ndarray:
        if not all(np.array_equal(table, tables[0]) for table in tables):
            self.raise_error("these losses have different targets, so they cannot be added", "keep one of them")
        return tables[0]


def _drop_diagonal(matrix: Tensor) -> Tensor:
    """Return the off-diagonal entries of each row of the (n, n) `matrix`, with shape (n, n - 1)."""
    size = len(matrix)
    return matrix.flatten()[1:].view(size - 1, size + 1)[:, :-1].reshape(size, size - 1)
