"""Every runtime operation that differs between classification and regression.

A model learns regression targets in standardised units. Their mean and standard deviation are arrays of its head, and
become inactive with that head.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from qtlc.components.features.statistics import compute_column_statistics
from qtlc.data import Split
from qtlc.ir.base.component import Arrays, NumpyCall, Tensor
from qtlc.ir.base.head import FittedHead, Head
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.base.metric import ScoredSamples
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.targets import CLASSIFICATION, REGRESSION, ClassLabels, RegressionTargets, TargetKind, Targets
from qtlc.model.shape_inference import TypedModel, TypedStage
from qtlc.runtime.objectives import (
    ClassificationObjective,
    Objective,
    SquaredError,
    TargetObjective,
    create_circuit_objective,
    create_written_objective,
)
from qtlc.runtime.weights import get_head_arrays, infer_checkpoint_model
from qtlc.store.checkpoint import TARGETS_PREFIX, Checkpoint, InactiveHead

_MAX_SCALE_RATIO = 10  # between a head's target scale and that of later training samples
_MEAN_ARRAY = f"{TARGETS_PREFIX}.mean"
_STD_ARRAY = f"{TARGETS_PREFIX}.spread"


class HeadOutputs(NamedTuple):
    """A head's predictions, with a row per sample and a column per class or regression target.

    Attributes:
        scores: Logits, an SVM's margins or votes, or the predicted regression targets in their own units.
        probabilities: The class probabilities. In regression this has no columns.
    """

    scores: np.ndarray
    probabilities: np.ndarray


class HeadCall(NamedTuple):
    """One NumPy function of a head's prediction, with its `arrays` and the `name` of their group."""

    function: NumpyCall
    name: str
    arrays: Arrays


class TargetCodec(ABC):
    """Converts between one kind of target and what a model's head learns and outputs.

    *Encoded targets* are class indices of shape (samples,), or regression values of shape (samples, targets). Both
    follow the order of the checkpoint's `classes`.

    Attributes:
        circuit_dtype: The precision of circuits during inference.
    """

    circuit_dtype: ClassVar[str]

    @abstractmethod
    def encode(self, split: Split, names: tuple[str, ...]) -> np.ndarray:
        """Return the encoded targets of `split`, for the classes or regression targets `names`."""

    @abstractmethod
    def create_targets(
        self,
        checkpoint: Checkpoint,
        encoded_targets: np.ndarray,
        user_weights: np.ndarray | None = None,
        balance: bool = False,
    ) -> Targets:
        """Return what the head of `checkpoint` trains on.

        Args:
            checkpoint: Supplies the class count or the target scaling.
            encoded_targets: The targets of the training samples.
            user_weights: The estimators' `sample_weight`, of shape (samples,).
            balance: Whether every class gets the same total weight.
        """

    @abstractmethod
    def create_placeholder_targets(self, target_count: int) -> Targets:
        """Return the targets of one dummy sample, with `target_count` classes or regression targets."""

    @abstractmethod
    def create_head_objective(self, typed_model: TypedModel, targets: Targets) -> Objective:
        """Return the objective on the outputs of `typed_model.training_stages`."""

    def create_model_objective(self, typed_model: TypedModel, targets: Targets) -> tuple[list[TypedStage], Objective]:
        """Return the stages whose outputs the model's `loss` reads, and the objective on those outputs."""
        loss = typed_model.model.loss
        if isinstance(loss, CircuitLoss):
            return create_circuit_objective(typed_model, loss, targets)
        head_objective = self.create_head_objective(typed_model, targets)
        if isinstance(loss, SampleLoss):
            return create_written_objective(typed_model, loss, targets, head_objective)
        return list(typed_model.training_stages), head_objective

    @abstractmethod
    def fit_scaling(self, checkpoint: Checkpoint, train: Split) -> Checkpoint:
        """Return `checkpoint` with any target scaling that its head lacks fitted on `train`."""

    @abstractmethod
    def can_train(self, head: InactiveHead, train: Split) -> bool:
        """Return whether `head`, which has the target names of `train`, can continue training on it."""

    @abstractmethod
    def can_predict(self, head: InactiveHead, test: Split) -> bool:
        """Return whether `head` predicts the targets of `test`."""

    @abstractmethod
    def list_head_calls(self, checkpoint: Checkpoint, head_arrays: Arrays) -> list[HeadCall]:
        """Return the functions that turn head inputs into predictions, in order. The head's takes `head_arrays`."""

    @abstractmethod
    def predict(self, checkpoint: Checkpoint, head_inputs: np.ndarray) -> HeadOutputs:
        """Return the predictions of the head of `checkpoint` for `head_inputs` of shape (samples, features)."""

    @abstractmethod
    def predict_in_torch(
        self,
        head: Head,
        head_inputs: Tensor,
        head_tensors: Mapping[str, Tensor],
        scaling_tensors: Mapping[str, Tensor],
        output_count: int,
    ) -> Tensor:
        """Return `HeadOutputs.scores` as a differentiable tensor of shape (samples, `output_count`).

        `head_tensors` are the arrays of a fitted `head`, and `scaling_tensors` are those of the target scaling.
        """

    @abstractmethod
    def score(self, checkpoint: Checkpoint, head_inputs: np.ndarray, encoded_targets: np.ndarray) -> ScoredSamples:
        """Return the predictions for `head_inputs`, with the head's own loss on `encoded_targets` for each sample."""

    @abstractmethod
    def count_classes(self, checkpoint: Checkpoint) -> int:
        """Return the number of classes that `checkpoint` predicts, which is 0 in regression."""


class _ClassificationCodec(TargetCodec):
    circuit_dtype = "float32"

    def encode(self, split: Split, names: tuple[str, ...]) -> np.ndarray:
        class_indices = {name: index for index, name in enumerate(names)}
        return np.array([class_indices[name] for name in split.classes], dtype=np.int64)[split.labels]

    def create_targets(
        self,
        checkpoint: Checkpoint,
        encoded_targets: np.ndarray,
        user_weights: np.ndarray | None = None,
        balance: bool = False,
    ) -> Targets:
        class_weights = np.ones(len(checkpoint.classes))
        if balance:
            class_sizes = np.bincount(encoded_targets, user_weights, len(checkpoint.classes))
            class_weights = class_sizes.mean() / np.where(class_sizes > 0, class_sizes, 1)
        return ClassLabels(encoded_targets, class_weights, user_weights)

    def create_placeholder_targets(self, target_count: int) -> Targets:
        return ClassLabels(np.zeros(1, np.int64), np.ones(target_count))

    def create_head_objective(self, typed_model: TypedModel, targets: Targets) -> Objective:
        return _create_classification_objective(typed_model)

    def fit_scaling(self, checkpoint: Checkpoint, train: Split) -> Checkpoint:
        return checkpoint

    def can_train(self, head: InactiveHead, train: Split) -> bool:
        return head.target_kind is CLASSIFICATION

    def can_predict(self, head: InactiveHead, test: Split) -> bool:
        return head.target_kind is CLASSIFICATION and set(test.classes) <= set(head.classes)

    def list_head_calls(self, checkpoint: Checkpoint, head_arrays: Arrays) -> list[HeadCall]:
        head = _require_head(checkpoint)
        return [HeadCall(head.decision(len(checkpoint.classes)), head.word, head_arrays)]

    def predict(self, checkpoint: Checkpoint, head_inputs: np.ndarray) -> HeadOutputs:
        (call,) = self.list_head_calls(checkpoint, get_head_arrays(checkpoint))
        return HeadOutputs(*call.function(head_inputs, call.arrays))

    def predict_in_torch(
        self,
        head: Head,
        head_inputs: Tensor,
        head_tensors: Mapping[str, Tensor],
        scaling_tensors: Mapping[str, Tensor],
        output_count: int,
    ) -> Tensor:
        if isinstance(head, FittedHead):
            return _apply_fitted_head(head, head_inputs, head_tensors, output_count)
        return head.compute_logits(head_inputs, output_count)

    def score(self, checkpoint: Checkpoint, head_inputs: np.ndarray, encoded_targets: np.ndarray) -> ScoredSamples:
        head = _require_head(checkpoint)
        scores = self.predict(checkpoint, head_inputs).scores
        if isinstance(head, FittedHead):
            head_arrays = get_head_arrays(checkpoint)
            losses = head.compute_losses(head_inputs, head_arrays, encoded_targets, len(checkpoint.classes))
        else:
            objective = _create_classification_objective(infer_checkpoint_model(checkpoint))
            losses = objective.compute_losses_from_arrays(head_inputs, scores, encoded_targets)
        return ScoredSamples(encoded_targets, scores, losses)

    def count_classes(self, checkpoint: Checkpoint) -> int:
        return len(checkpoint.classes)


class _RegressionCodec(TargetCodec):
    # A circuit's float32 rounding depends on its plan, and so on the batch size. That would show in a predicted value.
    circuit_dtype = "float64"

    def encode(self, split: Split, names: tuple[str, ...]) -> np.ndarray:
        assert split.regression_targets is not None
        return split.regression_targets[:, [split.classes.index(name) for name in names]]

    def create_targets(
        self,
        checkpoint: Checkpoint,
        encoded_targets: np.ndarray,
        user_weights: np.ndarray | None = None,
        balance: bool = False,
    ) -> Targets:
        return RegressionTargets(_standardize_targets(encoded_targets, checkpoint), user_weights)

    def create_placeholder_targets(self, target_count: int) -> Targets:
        return RegressionTargets(np.zeros((1, target_count)))

    def create_head_objective(self, typed_model: TypedModel, targets: Targets) -> Objective:
        assert isinstance(targets, RegressionTargets)
        return TargetObjective(SquaredError(), targets.values.astype(np.float32, order="C"))

    def fit_scaling(self, checkpoint: Checkpoint, train: Split) -> Checkpoint:
        if checkpoint.target_kind is REGRESSION:
            return checkpoint
        statistics = compute_column_statistics(self.encode(train, checkpoint.classes))
        scaling = {_MEAN_ARRAY: statistics.mean, _STD_ARRAY: np.where(statistics.is_constant, 1, statistics.std)}
        if checkpoint.model.head is not None and not checkpoint.model.head.standardizes_targets:
            scaling = {_MEAN_ARRAY: np.zeros_like(statistics.mean), _STD_ARRAY: np.ones_like(statistics.mean)}
        return replace(checkpoint, arrays={**checkpoint.arrays, **scaling})

    def can_train(self, head: InactiveHead, train: Split) -> bool:
        """Return whether the scaling of `head` suits the targets of `train`. Targets in other units need a new head."""
        if head.target_kind is not REGRESSION:
            return not head.arrays
        mean = head.arrays[_MEAN_ARRAY]
        std = head.arrays[_STD_ARRAY]
        statistics = compute_column_statistics(self.encode(train, head.classes))
        is_shifted = np.abs(statistics.mean - mean) > _MAX_SCALE_RATIO * std
        is_wider = statistics.std > _MAX_SCALE_RATIO * std
        is_narrower = ~statistics.is_constant & (statistics.std < std / _MAX_SCALE_RATIO)
        return not (is_shifted | is_wider | is_narrower).any()

    def can_predict(self, head: InactiveHead, test: Split) -> bool:
        return head.target_kind is REGRESSION and set(test.classes) == set(head.classes)

    def list_head_calls(self, checkpoint: Checkpoint, head_arrays: Arrays) -> list[HeadCall]:
        head = _require_head(checkpoint)
        return [
            HeadCall(head.estimate(), head.word, head_arrays),
            HeadCall(NumpyCall(unstandardize_targets), TARGETS_PREFIX, checkpoint.get_arrays(TARGETS_PREFIX)),
        ]

    def predict(self, checkpoint: Checkpoint, head_inputs: np.ndarray) -> HeadOutputs:
        values = head_inputs
        for call in self.list_head_calls(checkpoint, get_head_arrays(checkpoint)):
            values = call.function(values, call.arrays)
        return HeadOutputs(values, values[:, :0])

    def predict_in_torch(
        self,
        head: Head,
        head_inputs: Tensor,
        head_tensors: Mapping[str, Tensor],
        scaling_tensors: Mapping[str, Tensor],
        output_count: int,
    ) -> Tensor:
        values = head_inputs
        if isinstance(head, FittedHead):
            values = _apply_fitted_head(head, head_inputs, head_tensors, None)
        return unstandardize_targets(values, scaling_tensors).to(values)

    def score(self, checkpoint: Checkpoint, head_inputs: np.ndarray, encoded_targets: np.ndarray) -> ScoredSamples:
        values = self.predict(checkpoint, head_inputs).scores
        errors = _standardize_targets(values, checkpoint) - _standardize_targets(encoded_targets, checkpoint)
        return ScoredSamples(encoded_targets, values, np.square(errors).mean(axis=1))

    def count_classes(self, checkpoint: Checkpoint) -> int:
        return 0


_CODECS = {CLASSIFICATION: _ClassificationCodec(), REGRESSION: _RegressionCodec()}


def get_target_codec(kind: TargetKind) -> TargetCodec:
    """Return the codec for targets of `kind`."""
    return _CODECS[kind]


def encode_targets(split: Split, checkpoint: Checkpoint) -> np.ndarray:
    """Return the class indices or regression values of `split`, in the order of the checkpoint's `classes`."""
    return get_target_codec(split.target_kind).encode(split, checkpoint.classes)


def create_training_targets(checkpoint: Checkpoint, train: Split, balance: bool) -> Targets:
    """Return the targets of `train` for the head of `checkpoint`. With `balance`, classes get equal total weight."""
    codec = get_target_codec(checkpoint.target_kind)
    return codec.create_targets(checkpoint, encode_targets(train, checkpoint), train.sample_weights, balance)


def create_placeholder_targets(checkpoint: Checkpoint) -> Targets:
    """Return the targets of one dummy sample for the head of `checkpoint`, to plan training without data."""
    return get_target_codec(checkpoint.target_kind).create_placeholder_targets(len(checkpoint.classes))


def unstandardize_targets(x: Tensor, scaling: Mapping[str, Tensor]) -> Tensor:
    """Return the standardised regression targets `x`, an array or a tensor, in their original units."""
    return x * scaling["spread"] + scaling["mean"]


def _standardize_targets(values: np.ndarray, checkpoint: Checkpoint) -> np.ndarray:
    return (values - checkpoint.arrays[_MEAN_ARRAY]) / checkpoint.arrays[_STD_ARRAY]


def _create_classification_objective(typed_model: TypedModel) -> ClassificationObjective:
    return ClassificationObjective(typed_model.class_loss, typed_model.trainable_head, typed_model.num_classes or 0)


def _apply_fitted_head(
    head: FittedHead, head_inputs: Tensor, head_tensors: Mapping[str, Tensor], class_count: int | None
) -> Tensor:
    """Apply `head` in the precision of its arrays, and return the result in the precision of `head_inputs`."""
    points = head_inputs.to(head_tensors.get("weight", head_inputs))
    return head.in_torch(points, head_tensors, class_count).to(head_inputs)


def _require_head(checkpoint: Checkpoint) -> Head:
    assert checkpoint.model.head is not None
    return checkpoint.model.head
