"""The base classes of heads, which turn the outputs of a model's last stage into predictions."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import field
from typing import ClassVar, Literal, NamedTuple, cast

import numpy as np

from qtlc.ir.base.component import Arrays, Component, NumpyCall, Shape, Tensor
from qtlc.ir.base.stage import Stage
from qtlc.ir.circuit import Circuit
from qtlc.ir.layers import Layer

MIN_PROBABILITY = 1e-7  # probabilities are clipped to this before their logarithm is taken


class Solution(NamedTuple):
    """The result of solving a convex head.

    Attributes:
        arrays: The weights of the head's last layer, by name.
        converged: Whether the solver met its tolerance.
    """

    arrays: Arrays
    converged: bool = True


class BaseHead(Component):
    """The interface that `DescendedHead` and `FittedHead` share. Subclass one of those two.

    Attributes:
        predicts_quantities: Whether the head supports regression as well as classification.
        standardizes_targets: Whether regression targets are scaled to mean 0 and standard deviation 1 for this head.
        is_random: Whether its solver draws random numbers. Such a `FittedHead` defines `reseed`.
        layer: The `layer` block that it belongs to. qtlc sets it.
    """

    predicts_quantities: ClassVar[bool] = False
    standardizes_targets: ClassVar[bool] = True
    is_random: ClassVar[bool] = False

    layer: Layer | None = field(default=None, kw_only=True)

    @property
    def uses_fidelity_kernel(self) -> bool:
        """Whether the head compares the states of the last circuit. Only the built-in kernel machines do."""
        return False

    @property
    def stores_samples(self) -> bool:
        """Whether its arrays contain preprocessed training samples, as support vectors do."""
        return False

    @abstractmethod
    def decision(self, num_classes: int) -> NumpyCall:
        """Provide the classification rule in NumPy.

        Args:
            num_classes: The number of classes.

        Returns:
            A call that maps a batch of shape (samples, features) and the head's arrays to the scores and the
            probabilities, each of shape (samples, classes). The class with the highest score is the prediction.
        """

    def estimate(self) -> NumpyCall:
        """Provide the regression rule in NumPy. A head with `predicts_quantities` must define this.

        Returns:
            A call that maps a batch of shape (samples, features) and the head's arrays to standardized predictions of
            shape (samples, targets).
        """
        raise NotImplementedError

    def check_input(self, last_stage: Stage | Circuit | None, shape: Shape, num_classes: int | None) -> None:
        """Call `raise_error` if the head cannot read the outputs of the model's last stage.

        Args:
            last_stage: That stage, or None if the model has no stages.
            shape: The shape of one input sample of the head.
            num_classes: The number of classes or regression targets, or None while it is unknown.
        """

    def check_regression_input(self, shape: Shape, target_count: int | None) -> None:
        """Call `raise_error` if the head cannot predict the regression targets. `check_input` is called as well.

        Args:
            shape: The shape of one input sample of the head.
            target_count: The number of regression targets, or None while it is unknown.
        """

    def get_decision_plane(self, arrays: Arrays) -> np.ndarray | None:
        """Describe the hyperplane by which the head separates two classes.

        Args:
            arrays: The head's trained arrays.

        Returns:
            The normal vector, pointing towards the second class, followed by the offset: shape (features + 1,). None if
            the decision boundary is not a hyperplane.
        """
        return None

    def can_transfer_to(self, other: Head) -> bool:
        """Decide whether `keep=head` can copy this head's arrays.

        Args:
            other: The head of the new model.

        Returns:
            By default, whether the two heads have the same type.
        """
        return type(other) is type(self)

    def to_classical(self) -> Head:
        """Choose the head of the controls that remove the circuit.

        Returns:
            A head that does not depend on a circuit. The default is this head.
        """
        return cast("Head", self)


class DescendedHead(BaseHead):
    """A head that is trained by gradient descent together with the stages.

    A subclass defines `last_layer` and `decision`. `decision` and `estimate` receive the outputs of the last layer.

    Attributes:
        fused_input: How the numba trainer interprets the last layer's outputs. With None, the model trains through
            torch.
        is_solvable: Whether it defines `solve_classes` and, for regression, `solve_values`. qtlc then calls those in
            place of the optimizer when only the head is trainable and `train` states no budget.
    """

    fused_input: ClassVar[Literal["logits", "probabilities"] | None] = None
    is_solvable: ClassVar[bool] = False

    @property
    def explicit_penalty(self) -> float | None:
        """The L2 coefficient that the spec states for the last layer's `weight`, on the scale of the summed loss."""
        return None

    @abstractmethod
    def last_layer(self, num_classes: int) -> Stage | None:
        """Provide the layer that holds the head's weights.

        Args:
            num_classes: The number of classes or regression targets.

        Returns:
            A stage such as `Dense(num_classes)`, or None if the head has no weights.
        """

    def compute_logits(self, outputs: Tensor, num_classes: int) -> Tensor:
        """Convert the last layer's outputs to the logits that the loss receives, in torch.

        Args:
            outputs: A tensor of shape (samples, outputs).
            num_classes: The number of classes.

        Returns:
            A tensor of shape (samples, classes). The default is `outputs`.
        """
        return outputs

    def solve_classes(
        self, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Solution:
        """Minimize the penalized cross-entropy over the last layer's weights.

        Args:
            points: The head's inputs, of shape (samples, features).
            labels: Class indices, of shape (samples,).
            sample_weights: Each sample's weight in the loss, of shape (samples,).
            class_count: The number of classes.

        Returns:
            The last layer's arrays, and whether the solver converged.
        """
        raise NotImplementedError

    def solve_values(self, points: np.ndarray, values: np.ndarray, sample_weights: np.ndarray) -> Solution:
        """Minimize the penalized squared error over the last layer's weights.

        Args:
            points: The head's inputs, of shape (samples, features).
            values: Standardized regression targets, of shape (samples, targets).
            sample_weights: Each sample's weight in the loss, of shape (samples,).

        Returns:
            The last layer's arrays, and whether the solver converged.
        """
        raise NotImplementedError


class FittedHead(BaseHead):
    """A head that is fitted by its own solver after the stages have been trained.

    During gradient descent, a temporary logistic or linear layer replaces it. A subclass defines `fit` and `decision`.
    For regression it also sets `predicts_quantities`, and defines `fit_values` and `estimate`.
    """

    @abstractmethod
    def fit(self, points: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> Arrays:
        """Fit the head for classification.

        Args:
            points: The head's inputs, of shape (samples, features).
            labels: Class indices, of shape (samples,).
            class_weights: The weight of a sample of each class, of shape (classes,). All are 1 without `balance=`.

        Returns:
            At least one array, by name. Checkpoints store them, and `decision` receives them.
        """

    def fit_weighted(
        self, points: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, class_count: int
    ) -> Arrays:
        """Fit the head for classification with sample weights. Only the estimators' `sample_weight` needs this.

        Args:
            points: The head's inputs, of shape (samples, features).
            labels: Class indices, of shape (samples,).
            sample_weights: Each sample's weight, of shape (samples,).
            class_count: The number of classes.

        Returns:
            The same arrays as `fit`.

        Raises:
            SpecError: Unless a subclass defines this method.
        """
        self.raise_error(f"`head {self.word}` does not support sample weights")

    def fit_values(self, points: np.ndarray, values: np.ndarray) -> Arrays:
        """Fit the head for regression.

        Args:
            points: The head's inputs, of shape (samples, features).
            values: Standardized regression targets, of shape (samples, targets).

        Returns:
            At least one array, by name. `estimate` receives them.
        """
        raise NotImplementedError

    def fit_weighted_values(self, points: np.ndarray, values: np.ndarray, sample_weights: np.ndarray) -> Arrays:
        """Fit the head for regression with sample weights. Only the estimators' `sample_weight` needs this.

        Args:
            points: The head's inputs, of shape (samples, features).
            values: Standardized regression targets, of shape (samples, targets).
            sample_weights: Each sample's weight, of shape (samples,).

        Returns:
            The same arrays as `fit_values`.

        Raises:
            SpecError: Unless a subclass defines this method.
        """
        self.raise_error(f"`head {self.word}` does not support sample weights")

    def reseed(self, seed: int) -> FittedHead:
        """Prepare a head with `is_random` for one fit.

        Args:
            seed: An integer below 2^32, which follows from the run's seed.

        Returns:
            The head whose `fit` draws its random numbers from that seed.
        """
        return self

    def calibrate(self, fitted: Arrays, points: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> Arrays:
        """Calibrate the probabilities. It is called after the final fit, and not after the fits during training.

        Args:
            fitted: The arrays from `fit`.
            points: The inputs of `fit`.
            labels: The labels of `fit`.
            class_weights: The class weights of `fit`.

        Returns:
            Further arrays for `decision`, by name. The default is none.
        """
        return {}

    def compute_losses(self, points: np.ndarray, fitted: Arrays, labels: np.ndarray, num_classes: int) -> np.ndarray:
        """Compute each sample's loss, for the `loss` metric.

        Args:
            points: The head's inputs, of shape (samples, features).
            fitted: The arrays from `fit`.
            labels: Class indices, of shape (samples,).
            num_classes: The number of classes.

        Returns:
            An array of shape (samples,). The default is the cross-entropy of the probabilities from `decision`.
        """
        _, probabilities = self.decision(num_classes)(points, fitted)
        return -np.log(probabilities[np.arange(len(labels)), labels].clip(MIN_PROBABILITY))

    def in_torch(self, points: Tensor, fitted: Mapping[str, Tensor], num_classes: int | None) -> Tensor:
        """Apply the head in torch. Only the estimators' `to_torch` needs this.

        Args:
            points: The head's inputs, of shape (samples, features).
            fitted: The arrays from `fit`, as tensors.
            num_classes: The number of classes, or None for regression.

        Returns:
            Scores of shape (samples, classes), or standardized predictions of shape (samples, targets).

        Raises:
            SpecError: Unless a subclass defines this method.
        """
        self.raise_error(f"`head {self.word}` has no form in torch", "use `transform`, and a head of your own")

    def to_classical(self) -> FittedHead:
        return self

    def project_coefficients(self, fitted: Arrays, basis: np.ndarray) -> Arrays:
        """Make a head with a fidelity kernel ignore the noise in sampled fidelities.

        Args:
            fitted: The arrays from `fit`.
            basis: Orthonormal columns that span the signal, of shape (training samples, rank).

        Returns:
            Arrays that ignore the part of a kernel row that is outside that span.
        """
        return fitted

    def get_fitted_feature_count(self, fitted: Arrays) -> int | None:
        """Recover the input width, so that a transferred head can be checked against its new model.

        Args:
            fitted: The arrays from `fit`.

        Returns:
            The number of features that the head was fitted on, or None if the arrays do not show it.
        """
        return None

    def estimate_gram_bytes(self, train_count: int) -> int:
        """Estimate the memory that grows quadratically, so that an oversized fit is rejected before training.

        Args:
            train_count: The number of training samples.

        Returns:
            The size in bytes of the Gram matrices that `fit` holds at once.
        """
        return 0

    def estimate_seconds(self, train_count: int, feature_count: int, test_count: int | None = None) -> float:
        """Estimate the duration of fitting or scoring, for `qtlc plan`.

        Args:
            train_count: The number of training samples.
            feature_count: The number of features of one sample.
            test_count: The number of samples to score, or None to estimate the fit.

        Returns:
            The approximate time in seconds.
        """
        return 0.0


Head = DescendedHead | FittedHead
