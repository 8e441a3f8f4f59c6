"""Training objectives: a loss, applied to the outputs of a model's stages."""

from dataclasses import dataclass, field, replace

import numpy as np

from qtlc.components.expression_evaluation import evaluate_in_torch
from qtlc.ir.base.component import Tensor
from qtlc.ir.base.head import DescendedHead
from qtlc.ir.base.loss import CircuitLoss, ClassLoss
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.targets import Targets
from qtlc.model.shape_inference import TypedModel, TypedStage


@dataclass(frozen=True, eq=False)
class ClassificationObjective:
    """A `loss` on the logits that `head` computes for `num_classes` classes."""

    loss: ClassLoss
    head: DescendedHead
    num_classes: int

    @property
    def classifier(self) -> ClassificationObjective:
        """The objective whose logits give the training accuracy, which is this one."""
        return self

    @property
    def extra_terms(self) -> tuple[tuple[float, Objective], ...]:
        """The weighted losses that are added to `loss`, of which there are none."""
        return ()

    def compute_logits(self, outputs: Tensor) -> Tensor:
        """Return the logits, of shape (samples, classes), for the `outputs` of the last stage."""
        return self.head.compute_logits(outputs.flatten(1), self.num_classes)

    def compute_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return each sample's loss, from the last stage's `outputs` and the class indices `labels`."""
        return self.loss.per_item(self.compute_logits(outputs), labels)

    def compute_losses_from_arrays(self, outputs: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return `compute_losses` for arrays. It avoids torch if the loss can be computed from the head's `scores`."""
        losses = self.loss.in_numpy(scores, labels) if self.head.fused_input else None
        if losses is not None:
            return losses
        import torch

        return self.compute_losses(torch.from_numpy(outputs).double(), torch.from_numpy(labels)).numpy()


class SquaredError:
    """The loss on standardised regression targets, with the interface of a `CircuitLoss`."""

    fused_name = "squared_error"

    def per_item(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each sample's mean squared difference between `outputs` and `targets`."""
        return (outputs.flatten(1) - targets).square().mean(1)


@dataclass(frozen=True, eq=False)
class DistillationLoss:
    """Hinton's loss: (1 - `weight`) * `label_objective` + `weight` * T² * KL(teacher || student) at `temperature` T.

    The student's logits are those of `classifier`. A row of targets is a class index followed by the soft labels.
    """

    fused_name = None

    label_objective: Objective
    classifier: ClassificationObjective
    temperature: float
    weight: float

    def per_item(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each sample's loss, from the last stage's `outputs` and `targets` of shape (samples, 1 + classes)."""
        soft_labels = targets[:, 1:]
        log_probabilities = (self.classifier.compute_logits(outputs) / self.temperature).log_softmax(1)
        divergences = (soft_labels.xlogy(soft_labels) - soft_labels * log_probabilities).sum(1)
        label_losses = self.label_objective.compute_losses(outputs, targets[:, 0].long())
        return (1 - self.weight) * label_losses + self.weight * self.temperature**2 * divergences


@dataclass(frozen=True, eq=False)
class TargetObjective:
    """A `loss` between each sample's outputs and the row of `targets` that its label selects.

    Attributes:
        loss: The loss.
        targets: A float32 array of shape (labels, outputs). In regression and distillation, each sample's label is
            its own index.
        classifier: If the outputs are those of a classifier's head, the objective whose logits give the accuracy.
        extra_terms: The weight and objective of each other loss on the same outputs that is added to `loss`.
    """

    loss: CircuitLoss | SampleLoss | SquaredError | DistillationLoss
    targets: np.ndarray
    classifier: ClassificationObjective | None = None
    extra_terms: tuple[tuple[float, Objective], ...] = ()
    _tensors: dict[object, Tensor] = field(default_factory=dict, init=False)  # `targets`, by device and dtype

    def compute_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return each sample's loss, from the last stage's `outputs` and the row indices `labels`."""
        targets = self.select_targets(outputs, labels)
        if isinstance(self.loss, SampleLoss):
            losses = evaluate_in_torch(self.loss, outputs.flatten(1), {"target": targets})[:, 0]
        else:
            losses = self.loss.per_item(outputs, targets)
        for weight, term in self.extra_terms:
            losses = losses + weight * term.compute_losses(outputs, labels)
        return losses

    def select_targets(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the rows `labels` of `targets`, with the device and dtype of `outputs`."""
        key = (outputs.device, outputs.dtype)
        if key not in self._tensors:
            self._tensors[key] = outputs.new_tensor(self.targets)
        return self._tensors[key][labels]


Objective = ClassificationObjective | TargetObjective


def get_objective_labels(objective: Objective, targets: Targets) -> np.ndarray:
    """Return the label that `objective` expects for each training sample of `targets`."""
    return np.arange(len(targets.labels)) if isinstance(objective.loss, DistillationLoss) else targets.labels


def count_correct_predictions(objective: Objective, outputs: Tensor, labels: Tensor) -> Tensor:
    """Return how many samples the classifier of `objective` predicts correctly, given their `outputs` and `labels`."""
    assert objective.classifier is not None
    if isinstance(objective, TargetObjective) and isinstance(objective.loss, DistillationLoss):
        labels = objective.select_targets(outputs, labels)[:, 0]
    return (objective.classifier.compute_logits(outputs).argmax(1) == labels).sum()


def create_circuit_objective(
    typed_model: TypedModel, loss: CircuitLoss, targets: Targets
) -> tuple[list[TypedStage], TargetObjective]:
    """Return the stages up to the circuit that `loss` reads, and the objective on that circuit's outputs.

    In the returned stages, the circuit measures the observables of `loss`.
    """
    model = typed_model.model
    index = model.get_circuit_stage_index(loss.circuit)
    circuit = model.training_circuits[loss.circuit]
    circuit_targets = np.tile(targets.build_circuit_targets(loss), circuit.num_copies).astype(np.float32)
    circuit_stage = replace(typed_model.stages[index], stage=circuit, output_shape=(circuit.num_outputs,))
    return [*typed_model.stages[:index], circuit_stage], TargetObjective(loss, circuit_targets)


def create_written_objective(
    typed_model: TypedModel, loss: SampleLoss, targets: Targets, head_objective: Objective
) -> tuple[list[TypedStage], TargetObjective]:
    """Return the stages whose outputs the written `loss` reads, and the objective on those outputs.

    `head_objective` is the default objective of the head, which supplies the accuracy and the built-in terms of `loss`.
    """
    target_table = targets.build_circuit_targets(loss).astype(np.float32, order="C")
    if loss.stage_index is not None:
        stage_count = len(typed_model.stages) + loss.stage_index + 1
        return list(typed_model.stages[:stage_count]), TargetObjective(loss, target_table)
    classifier = head_objective.classifier
    # Without classes, the only built-in term is the squared error, which is the head's default objective.
    extra_terms = tuple(
        (weight, head_objective if classifier is None else replace(classifier, loss=class_loss))
        for weight, class_loss in loss.class_losses
    )
    return list(typed_model.training_stages), TargetObjective(loss, target_table, classifier, extra_terms)
