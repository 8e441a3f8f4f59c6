"""The base classes of losses, which gradient-based training minimizes."""

from abc import abstractmethod
from dataclasses import field
from typing import ClassVar

import numpy as np

from qtlc.ir.base.component import Component, Tensor
from qtlc.ir.observables import Observable


class ClassLoss(Component):
    """A loss on the head's logits. A subclass defines `per_item`.

    Attributes:
        fused_name: The name of its implementation in the numba trainer. With None, the model trains through torch.
        trains_head_by_cross_entropy: Whether it is the cross-entropy, which the solver of a convex head minimizes.
    """

    fused_name: ClassVar[str | None] = None
    trains_head_by_cross_entropy: ClassVar[bool] = False

    @abstractmethod
    def per_item(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Compute each sample's loss in torch.

        Args:
            logits: A tensor of shape (samples, classes).
            labels: Class indices, as an int64 tensor of shape (samples,).

        Returns:
            A differentiable tensor of shape (samples,).
        """

    def in_numpy(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
        """Compute each sample's loss in NumPy, so that scoring does not have to load torch.

        Args:
            logits: An array of shape (samples, classes).
            labels: Class indices, of shape (samples,).

        Returns:
            The same values as `per_item`, or None to have `per_item` called.
        """
        return None

    def check_class_count(self, class_count: int) -> None:
        """Call `raise_error` if the loss cannot train this many classes.

        Args:
            class_count: The number of classes in the data.
        """

    def check_regression_support(self) -> None:
        """Check the loss against data with regression targets, which always train by squared error.

        Raises:
            SpecError: If the spec names this loss. The default loss, which has no location in the spec, is accepted.
        """
        if self.span is not None:
            self.raise_error(f"`{self.word}` needs classes", "leave it out: regression trains by squared error")


class CircuitLoss(Component):
    """A loss on the outputs of one circuit.

    A subclass defines `observables`, `targets` and `per_item`. The loss trains that circuit and the stages before it.
    The stages after the circuit, and the head, are then trained by cross-entropy, or by squared error for regression.

    Attributes:
        fused_name: The name of its implementation in the numba trainer. With None, the model trains through torch.
        compares_states: Whether the circuit must end with `measure state`.
        circuit: The circuit's index among the model's circuits. qtlc sets it to the last one before the `loss`.
    """

    fused_name: ClassVar[str | None] = None
    compares_states: ClassVar[bool] = False
    trains_head_by_cross_entropy: ClassVar[bool] = True

    circuit: int = field(default=-1, kw_only=True)

    @abstractmethod
    def observables(self) -> tuple[Observable, ...]:
        """Choose what the circuit measures while this loss trains it.

        Returns:
            Observables such as `PauliWord((0,), "Z")`, or an empty tuple to keep those of the circuit's `measure`.
        """

    @abstractmethod
    def targets(self, num_classes: int) -> np.ndarray:
        """Choose the target outputs for classification.

        Args:
            num_classes: The number of classes.

        Returns:
            A row for each class, usually of shape (classes, outputs) with the target value of each output.
        """

    def build_regression_targets(self, values: np.ndarray) -> np.ndarray:
        """Choose the target outputs for regression.

        Args:
            values: Standardized regression targets, of shape (samples, targets).

        Returns:
            A row for each sample, with the columns of `targets`.

        Raises:
            SpecError: Unless a subclass defines this method.
        """
        self.raise_error(f"this `{self.word}` needs classes, and the data have regression targets")

    @abstractmethod
    def per_item(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute each sample's loss in torch.

        Args:
            outputs: The circuit's outputs, of shape (samples, outputs).
            targets: For each sample, the row of `targets` for its class, or its row of `build_regression_targets`.

        Returns:
            A differentiable tensor of shape (samples,).
        """

    def check_class_count(self, class_count: int) -> None:
        """Check that the loss can train this many classes.

        Args:
            class_count: The number of classes in the data.

        Raises:
            SpecError: If `targets` raises it.
        """
        self.targets(class_count)

    def check_regression_support(self) -> None:
        """Check that the loss can train on regression targets.

        Raises:
            SpecError: If `build_regression_targets` raises it.
        """
        self.build_regression_targets(np.zeros((1, 1)))
