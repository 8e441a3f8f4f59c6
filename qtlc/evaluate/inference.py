"""Predicts classes or regression targets for new samples."""

from dataclasses import dataclass

import numpy as np

from qtlc.data import Split
from qtlc.data.lazy_array import SampleArray
from qtlc.evaluate.bloch import compute_bloch_plane
from qtlc.evaluate.encoding_errors import check_angle_domains, explain_encoding_errors
from qtlc.ir.base.head import FittedHead
from qtlc.ir.devices import Device
from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.forward import ArrayForwardPass
from qtlc.runtime.input_validation import check_samples
from qtlc.runtime.preprocessing import preprocess_split
from qtlc.runtime.saturation import warn_about_saturation
from qtlc.runtime.stages import run_stages
from qtlc.runtime.step_preparation import check_fitted, check_testable
from qtlc.runtime.weights import infer_checkpoint_model, initialize_missing_weights
from qtlc.store.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's outputs, with a row per sample and a column per class or regression target of its checkpoint.

    Attributes:
        scores: Logits, an SVM's margins or votes, or the predicted regression targets.
        probabilities: The class probabilities. In regression this has no columns.
        zero_probabilities: If a linear head can be folded into one qubit, the probability of measuring 0 on that qubit,
            of shape (samples,).
    """

    scores: np.ndarray
    probabilities: np.ndarray
    zero_probabilities: np.ndarray | None = None

    @property
    def labels(self) -> np.ndarray:
        """The index of each sample's predicted class."""
        return self.scores.argmax(axis=1)


def predict(
    checkpoint: Checkpoint, samples: Split, context: RuntimeContext, device: Device | None = None
) -> Prediction:
    """Return the predictions of `checkpoint` for `samples`, with its circuits run on the quantum `device`.

    Raises:
        UserError: If the checkpoint is not fully trained, or cannot read or encode the samples.
    """
    inputs = preprocess_samples(checkpoint, samples, context)
    forward_pass = ArrayForwardPass(checkpoint, context, device, rng_labels.format_split_shots_label(samples.key))
    with explain_encoding_errors(checkpoint, context, samples):
        return _create_prediction(checkpoint, forward_pass, inputs)


def transform_samples(
    checkpoint: Checkpoint, samples: Split, context: RuntimeContext, device: Device | None = None
) -> np.ndarray:
    """Return what the head receives for `samples`, before any layer of its own, with shape (samples, features)."""
    inputs = preprocess_samples(checkpoint, samples, context)
    shots_label = rng_labels.format_split_shots_label(samples.key)
    return ArrayForwardPass(checkpoint, context, device, shots_label).transform(inputs)


def compute_circuit_inputs(checkpoint: Checkpoint, samples: Split, context: RuntimeContext) -> np.ndarray:
    """Return the inputs of the model's only circuit for `samples`, with shape (samples, inputs)."""
    earlier_stages = infer_checkpoint_model(checkpoint).stages[: _get_circuit_index(checkpoint)]
    inputs = preprocess_samples(checkpoint, samples, context)
    circuit_inputs = run_stages(earlier_stages, checkpoint.arrays, inputs, context)
    check_angle_domains(checkpoint, samples, context)
    return circuit_inputs.reshape(len(circuit_inputs), -1)


def predict_from_outputs(checkpoint: Checkpoint, outputs: np.ndarray) -> Prediction:
    """Return the predictions for externally measured `outputs` of the only circuit, of shape (samples, outputs)."""
    forward_pass = ArrayForwardPass(checkpoint, RuntimeContext())
    return _create_prediction(checkpoint, forward_pass, outputs.astype(np.float32), _get_circuit_index(checkpoint) + 1)


def _create_prediction(
    checkpoint: Checkpoint, forward_pass: ArrayForwardPass, inputs: SampleArray, first_stage_index: int = 0
) -> Prediction:
    return predict_from_head_inputs(
        checkpoint, forward_pass, forward_pass.compute_head_inputs(inputs, first_stage_index)
    )


def predict_from_head_inputs(
    checkpoint: Checkpoint, forward_pass: ArrayForwardPass, head_inputs: np.ndarray
) -> Prediction:
    """Return the predictions of the head of `forward_pass` for `head_inputs`, of shape (samples, features)."""
    scores, probabilities = forward_pass.apply_head(head_inputs)
    plane = compute_bloch_plane(checkpoint) if isinstance(checkpoint.model.head, FittedHead) else None
    if plane is None:
        return Prediction(scores, probabilities)
    return Prediction(scores, probabilities, (1 + np.clip(head_inputs @ plane.normal, -1, 1)) / 2)


def preprocess_samples(checkpoint: Checkpoint, samples: Split, context: RuntimeContext) -> SampleArray:
    """Return the inputs of the first stage for `samples`, or raise `UserError` if `checkpoint` cannot predict them."""
    check_testable(checkpoint, (), None)
    check_fitted(checkpoint, None)
    infer_shapes(checkpoint.model, DatasetInfo(samples.schema.shape, kind=samples.schema.kind))
    check_samples(checkpoint, samples, None)
    inputs = preprocess_split(checkpoint, samples, context)
    initialize_missing_weights(checkpoint, inputs.shape[1:], context)  # checks the shapes of the existing weights
    warn_about_saturation(checkpoint.model, inputs)
    return inputs


def _get_circuit_index(checkpoint: Checkpoint) -> int:
    return checkpoint.model.stages.index(checkpoint.model.circuit)
