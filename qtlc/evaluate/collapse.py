"""Diagnoses why a model predicts the same class for every test sample."""

from dataclasses import replace

import numpy as np

from qtlc.data import Splits
from qtlc.data.lazy_array import SampleArray, select_evenly_spaced
from qtlc.ir.base.head import FittedHead
from qtlc.ir.circuit import compute_max_spread
from qtlc.ir.devices import Simulator, get_truncation_window
from qtlc.ir.steps import Test
from qtlc.model.shape_inference import HEAD_NAME
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.stages import run_stages
from qtlc.runtime.weights import infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint

_PROBE_SAMPLE_COUNT = 64
_MAJORITY_RATIO = 1.2  # of a class's frequency to the mean frequency, above which it counts as the majority


def describe_collapse(
    checkpoint: Checkpoint, step: Test, inputs: SampleArray, class_index: int, splits: Splits, context: RuntimeContext
) -> str:
    """Return a warning, with the likely cause, that all preprocessed test `inputs` are assigned to `class_index`."""
    class_name = checkpoint.classes[class_index]
    cause = _diagnose_collapse(checkpoint, step, inputs, class_name, splits, context)
    return f"Every test sample is classified as {class_name}. Likely cause: {cause}."


def _diagnose_collapse(
    checkpoint: Checkpoint, step: Test, inputs: SampleArray, class_name: str, splits: Splits, context: RuntimeContext
) -> str:
    """Return the first stage that makes a subset of `inputs` indistinguishable, or else a cause outside the stages."""
    probe_inputs = inputs[select_evenly_spaced(len(inputs), _PROBE_SAMPLE_COUNT)]
    if compute_max_spread(probe_inputs) == 0:
        return "the features are the same for every sample"
    noiseless_device = Simulator(window=get_truncation_window(step.device))
    stages = [stage for stage in infer_checkpoint_model(checkpoint).point_stages if stage.name != HEAD_NAME]
    outputs = probe_inputs
    for index, stage in enumerate(stages):
        stage_inputs = outputs
        outputs = run_stages(stages[: index + 1], checkpoint.arrays, probe_inputs, context, noiseless_device)
        location = f"layer {stage.stage.layer}" if stage.stage.layer else f"stage {index + 1}"
        if cause := stage.stage.diagnose_collapse(stage_inputs, outputs, location):
            return cause
    if step.corrupt is not None:
        return f"`{step.corrupt.kind}` moves every sample to one side of a boundary that was learnt on clean ones"
    if step.device is not None and step.device != replace(noiseless_device, shots=step.device.shots):
        return "the device's noise shrinks the outputs onto one side of the boundary; train with that noise"
    if class_name in splits.classes:
        class_counts = np.bincount(splits.train.labels, minlength=len(splits.classes))
        frequency = class_counts[splits.classes.index(class_name)] / class_counts.sum()
        if frequency > _MAJORITY_RATIO / len(class_counts):
            return (
                f"{class_name} is the majority class, with {frequency:.0%} of the training samples, "
                "and the model has learnt only that"
            )
    head = checkpoint.model.head
    if isinstance(head, FittedHead):
        spread = compute_max_spread(outputs)
        return f"the inputs of `{head.word}` vary by only {spread:.2g} or ignore the classes; regularise it less"
    return "the head's bias outweighs its inputs; train it on these data for longer, or at another learning rate"
