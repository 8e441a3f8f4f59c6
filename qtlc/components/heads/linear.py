"""The `linear` and `logistic` heads."""

from typing import ClassVar

import numpy as np

from qtlc.components.heads.linear_solvers import solve_least_squares, solve_logistic_regression
from qtlc.components.stages.dense import Dense
from qtlc.ir.base.arguments import Positive
from qtlc.ir.base.component import Arrays, NumpyCall, Tensor
from qtlc.ir.base.head import DescendedHead, Solution
from qtlc.ir.base.stage import Stage

DEFAULT_C = 1.0


class Linear(DescendedHead):
    """A linear layer with one logit for each class, or one output for each regression target. If nothing else is
    trainable and `train` states no budget, a solver replaces the optimizer. `c` is the inverse L2 penalty, as in
    scikit-learn; a solved head has `c=1` by default."""

    word = "linear"
    fused_input = "logits"
    predicts_quantities: ClassVar[bool] = True
    is_solvable = True

    c: Positive | None = None

    @property
    def explicit_penalty(self) -> float | None:
        return None if self.c is None else 1 / self.c

    def count_outputs(self, class_count: int) -> int:
        """Return the width of the last layer for `class_count` classes or regression targets."""
        return class_count

    def last_layer(self, num_classes: int) -> Stage:
        return Dense(self.count_outputs(num_classes))

    def compute_logits(self, outputs: Tensor, num_classes: int) -> Tensor:
        return pad_logits(outputs, num_classes)

    def solve_classes(
        self, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Solution:
        solution = solve_logistic_regression(points, labels, sample_weights, class_count, self.c or DEFAULT_C)
        if self.count_outputs(class_count) == 1:
            return solution._replace(arrays={name: rows[1:] - rows[:1] for name, rows in solution.arrays.items()})
        return solution

    def solve_values(self, points: np.ndarray, values: np.ndarray, sample_weights: np.ndarray) -> Solution:
        return Solution(solve_least_squares(points, values, sample_weights, 1 / (self.c or DEFAULT_C)))

    def decision(self, num_classes: int) -> NumpyCall:
        return NumpyCall(from_logits, num_classes=num_classes)

    def estimate(self) -> NumpyCall:
        return NumpyCall(return_outputs)

    def get_decision_plane(self, arrays: Arrays) -> np.ndarray:
        rows = np.column_stack([arrays["weight"], arrays["bias"]]).astype(np.float64)
        return rows[1] - rows[0] if len(rows) == 2 else rows[0]


class Logistic(Linear):
    """As `linear`, but for classification only, and with a single logit for two classes."""

    word = "logistic"
    predicts_quantities = False

    def count_outputs(self, class_count: int) -> int:
        return 1 if class_count == 2 else class_count


def pad_logits(outputs: Tensor, num_classes: int) -> Tensor:
    """Return the tensor `outputs` with a logit for each class. A lone logit is the second class's, against 0."""
    import torch

    return torch.nn.functional.pad(outputs, (num_classes - outputs.shape[1], 0))


def return_outputs(outputs: np.ndarray, _: Arrays) -> np.ndarray:
    """Return the last layer's `outputs`, which are already the standardized predictions."""
    return outputs


def from_logits(logits: np.ndarray, _: Arrays, num_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Classify by softmax. A head's `decision` can return `NumpyCall(from_logits, num_classes=num_classes)`.

    Args:
        logits: An array of shape (samples, classes). With two classes it may have one column, which is the logit of
            the second class against the first.
        _: The head's arrays, which are not used.
        num_classes: The number of classes.

    Returns:
        The scores and the probabilities, each of shape (samples, classes).

    Examples:
        >>> from_logits(np.zeros((1, 1)), {}, num_classes=2)[1]
        array([[0.5, 0.5]])
    """
    scores = np.pad(logits.astype(np.float64), [(0, 0), (num_classes - logits.shape[1], 0)])
    return scores, np.exp(compute_log_softmax(scores))


def compute_log_softmax(scores: np.ndarray) -> np.ndarray:
    """Return the log-softmax of each row of `scores`, without overflow."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
