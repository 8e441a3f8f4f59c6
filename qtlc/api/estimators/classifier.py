"""A model as a scikit-learn classifier."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from qtlc import evaluate
from qtlc.api.estimators.base import ModelEstimator
from qtlc.data import Split, Splits, create_training_splits
from qtlc.data.input_conversion import parse_pixel_range
from qtlc.data.names import format_class_name
from qtlc.diagnostics import UserError
from qtlc.ir.devices import Device
from qtlc.ir.fingerprints import Fingerprints
from qtlc.ir.model import Model
from qtlc.ir.steps import Train
from qtlc.store.checkpoint import Checkpoint

_INTEGER_NAME = re.compile(r"0|-?[1-9][0-9]{0,17}")  # at most 18 digits, which fit in an int64


class Classifier(ClassifierMixin, ModelEstimator):
    """A scikit-learn classifier that trains a whole model, with its preprocessing and head, as a study's `train` does.

    Args:
        model: The model to train, from `Spec.model`.
        optimizer: `"adam"`, `"adamw"`, `"sgd"`, `"nesterov"`, `"rmsprop"`, `"adagrad"`, `"spsa"` or a plug-in's name.
        learning_rate: The learning rate. None means 0.01, and one hundredth of that for a `finetune` backbone.
        momentum: The momentum, for optimizers that have one. None means 0.9 for `"sgd"` and `"nesterov"`, and 0 for
            `"rmsprop"`.
        weight_decay: The weight decay. None means 0.01 for `"adamw"`, and otherwise 0.
        batch_size: The number of samples in one optimizer step.
        epochs: The number of passes over the training samples. With neither `epochs` nor `steps`, training runs to
            convergence.
        steps: The number of optimizer steps. It overrides `epochs`.
        warm_start: Whether `fit` continues from the previous fit. The preprocessing then stays as it was first fitted,
            and different classes get a new head.
        frozen_layers: The number of leading layers that `fit` leaves unchanged.
        pixels: The values of `X` that are mapped to 0 and 1. If None, only images of bytes are scaled.
        backend: The simulator: `"native"`, `"pennylane"`, `"qiskit"` or `"pytket"`.
        run_on: A `Simulator` or `NamedDevice` for the circuits. None means exact simulation.
        random_state: The seed of the initial weights, the batches and the shots, or a source of such a seed.
        class_weight: `"balanced"` weights each class inversely to its size, as `balance=true` does in a study. A
            dictionary gives the weight of each label.

    Attributes:
        classes_ (numpy.ndarray): The sorted class labels, of shape `(classes,)`.
        checkpoint_ (Checkpoint): The fitted model and its weights.
        history_ (History): The training curves of the last fit.

    Examples:
        >>> import qtlc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> spec = qtlc.loads(
        ...     "model m { features minmax(0, pi); qubits 4; encode angle(ry); apply ry; measure Z(live); "
        ...     "head logistic }"
        ... )
        >>> classifier = qtlc.Classifier(spec.model("m"), steps=50).fit(X, y)
        >>> classifier.predict_proba(X[:5]).shape
        (5, 3)
        >>> classifier.predict(X[:2])
        array([0, 0])
    """

    def __init__(
        self,
        model: Model,
        *,
        optimizer: str = "adam",
        learning_rate: float | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        batch_size: int = 32,
        epochs: int | None = None,
        steps: int | None = None,
        warm_start: bool = False,
        frozen_layers: int = 0,
        pixels: tuple[float, float] | None = None,
        backend: str = "native",
        run_on: Device | None = None,
        random_state: int | np.random.RandomState | None = 0,
        class_weight: Literal["balanced"] | dict[Hashable, float] | None = None,
    ) -> None:
        # scikit-learn discovers an estimator's parameters from this signature, so it must repeat all of them.
        super().__init__(
            model,
            optimizer=optimizer,
            learning_rate=learning_rate,
            momentum=momentum,
            weight_decay=weight_decay,
            batch_size=batch_size,
            epochs=epochs,
            steps=steps,
            warm_start=warm_start,
            frozen_layers=frozen_layers,
            pixels=pixels,
            backend=backend,
            run_on=run_on,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the model, starting from new weights or, with `warm_start`, from the previous fit.

        Args:
            X: The samples: a table of shape `(N, F)` or a data frame, images of shape `(N, H, W)` or `(N, H, W, C)`,
                or complex state vectors of shape `(N, D)` for `encode state`.
            y: The class labels, of shape `(N,)`. They may be numbers or strings.
            sample_weight: Non-negative factors on each sample's loss, of shape `(N,)`. Samples of weight 0 are left
                out. The preprocessing is fitted to the other samples without weights.

        Returns:
            This classifier.

        Raises:
            ValueError: If a parameter or the data are invalid. qtlc's own checks raise the subclass `UserError`.
        """
        super().fit(X, y, sample_weight)
        self.classes_ = self._pending_classes  # set last, so that a failed fit leaves the previous fit usable
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict class labels.

        Args:
            X: `N` samples, in any form that `fit` accepts.

        Returns:
            The element of `classes_` with the highest score for each sample, of shape `(N,)`.
        """
        scores = self._compute_prediction(X).scores
        return self.classes_[scores.argmax(axis=1)]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Compute the head's class scores, such as logits or margins.

        Args:
            X: `N` samples, in any form that `fit` accepts.

        Returns:
            Scores of shape `(N, classes)`. With two classes the shape is `(N,)`, and a positive score predicts
            `classes_[1]`.
        """
        scores = self._compute_prediction(X).scores
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Predict class probabilities.

        Args:
            X: `N` samples, in any form that `fit` accepts.

        Returns:
            Probabilities of shape `(N, classes)`, in the order of `classes_`.
        """
        return self._compute_prediction(X).probabilities

    def _make_splits(self, X: ArrayLike, y: ArrayLike) -> Splits:
        samples, targets = self._validate_training_data(X, y)
        check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) < 2:
            raise UserError("`y` holds only one class, and a classifier needs two")
        class_names = tuple(map(format_class_name, classes))
        splits = create_training_splits(samples, labels, class_names, parse_pixel_range(self.pixels))
        if len(set(splits.classes)) < len(classes):
            raise UserError(
                "`y` has labels that differ only in spacing or in zeros after a point; spell each class one way"
            )
        self._pending_classes = classes
        return splits

    def _apply_class_weight(
        self, step: Train, samples: Split, weights: np.ndarray | None
    ) -> tuple[Train, np.ndarray | None]:
        classes = self._pending_classes
        if self.class_weight == "balanced":
            step = replace(step, balance=True)
        elif self.class_weight is not None:
            class_weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
            if not (np.isfinite(class_weights) & (class_weights >= 0)).all():
                raise UserError(f"`class_weight` must hold finite weights of at least 0, and is {self.class_weight}")
            factors = class_weights[samples.labels]
            weights = factors if weights is None else factors * weights
        if weights is not None and weights.any():
            unweighted_labels = np.setdiff1d(samples.labels, samples.labels[weights > 0])
            if len(unweighted_labels):
                class_name = classes[unweighted_labels[0]]
                raise UserError(f"class {class_name} has no sample with a positive weight; leave it out of `y`")
        return step, weights

    def _compute_prediction(self, X: ArrayLike) -> evaluate.Prediction:
        prediction = super()._compute_prediction(X)
        indices = self._get_output_indices()
        return evaluate.Prediction(prediction.scores[:, indices], prediction.probabilities[:, indices])

    def _get_output_indices(self) -> list[int]:
        return [self.checkpoint_.classes.index(format_class_name(label)) for label in self.classes_]

    def _restore_checkpoint(self, checkpoint: Checkpoint, fingerprints: Fingerprints) -> None:
        super()._restore_checkpoint(checkpoint, fingerprints)
        names = checkpoint.classes
        are_integers = all(_INTEGER_NAME.fullmatch(name) for name in names)
        self.classes_ = np.unique([int(name) for name in names] if are_integers else names)
