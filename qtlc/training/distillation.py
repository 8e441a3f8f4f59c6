"""Computes a teacher's soft labels for a student's training samples, and adds them to the student's objective."""

from dataclasses import replace

import numpy as np

from qtlc.data import Splits
from qtlc.evaluate.inference import predict
from qtlc.ir.steps import Train
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.objectives import DistillationLoss, TargetObjective
from qtlc.runtime.step_preparation import prepare_teacher
from qtlc.store.checkpoint import Checkpoint
from qtlc.training.phases import TrainingPhase


def compute_soft_labels(
    teacher: Checkpoint, step: Train, splits: Splits, classes: tuple[str, ...], context: RuntimeContext
) -> np.ndarray:
    """Return the probabilities of `teacher` at the temperature of `step`, with shape (training samples, classes).

    The teacher applies its own features to the training split of `splits`. Its probabilities are matched by name to
    the student's `classes`, and normalised over those.
    """
    assert step.distill is not None
    teacher, samples = prepare_teacher(teacher, step, splits)
    class_indices = [teacher.classes.index(name) for name in classes]
    probabilities = predict(teacher, samples, context).probabilities[:, class_indices].astype(np.float64)
    logits = np.log(np.maximum(probabilities, np.finfo(np.float64).tiny)) / step.distill.temperature
    soft_labels = np.exp(logits - logits.max(axis=1, keepdims=True))
    return soft_labels / soft_labels.sum(axis=1, keepdims=True)


def add_soft_labels(phase: TrainingPhase, step: Train, labels: np.ndarray, soft_labels: np.ndarray) -> TrainingPhase:
    """Return `phase` with the distillation loss of `step`, on each training sample's `labels` and `soft_labels`."""
    classifier = phase.objective.classifier
    assert step.distill is not None
    assert classifier is not None
    loss = DistillationLoss(phase.objective, classifier, step.distill.temperature, step.distill.weight)
    targets = np.column_stack([labels, soft_labels]).astype(np.float32)
    return replace(phase, objective=TargetObjective(loss, targets, classifier))
