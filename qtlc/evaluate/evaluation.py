"""The `test` step: metrics, warnings and diagnostics of a checkpoint on held-out samples."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from qtlc.components.registry import compute_metrics
from qtlc.data import Split, Splits
from qtlc.data.lazy_array import SampleArray
from qtlc.evaluate.collapse import describe_collapse
from qtlc.evaluate.diagnostics import compute_bloch_vectors, compute_gradient_variances, compute_readout_probabilities
from qtlc.evaluate.effective_dimension import describe_effective_dimension
from qtlc.evaluate.encoding_errors import explain_encoding_errors
from qtlc.evaluate.state_ensembles import describe_state_ensembles
from qtlc.evaluate.truncation import estimate_truncation_error
from qtlc.ir.base.metric import ScoredSamples
from qtlc.ir.devices import select_coarsest_truncation
from qtlc.ir.steps import Test
from qtlc.ir.tasks import get_task
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.fidelity_kernel import list_concentration_warnings
from qtlc.runtime.forward import ArrayForwardPass
from qtlc.runtime.preprocessing import preprocess_split
from qtlc.runtime.saturation import describe_saturation
from qtlc.runtime.step_preparation import check_fitted, prepare_test
from qtlc.runtime.targets import encode_targets, get_target_codec
from qtlc.runtime.weights import initialize_missing_weights
from qtlc.store import Evaluation
from qtlc.store.checkpoint import Checkpoint
from qtlc.store.outcomes import pack_sample_results


class _SplitResult(NamedTuple):
    """The preprocessed `inputs` of one split, its `head_inputs`, and its predictions and losses."""

    inputs: SampleArray
    head_inputs: np.ndarray
    scored_samples: ScoredSamples


def evaluate_model(
    checkpoint: Checkpoint, step: Test, splits: Splits, context: RuntimeContext, diagnostics: Collection[str] = ()
) -> Evaluation:
    """Score `checkpoint` on the test split, and on any validation split with the same corruption and device.

    Args:
        checkpoint: The trained model.
        step: The test settings. A tuning trial gets only its metrics.
        splits: The data.
        context: The seed, back end, torch device and cache.
        diagnostics: The kinds of `Plot` whose data to compute.

    Raises:
        SpecError: If the checkpoint cannot be tested on these data.
        DivergenceError: If the model's outputs are not finite.
    """
    checkpoint, splits = prepare_test(checkpoint, step, splits)
    check_fitted(checkpoint, step.span)
    result = _score_split(checkpoint, step, splits.test, context)
    scored_samples = result.scored_samples
    has_classes = get_target_codec(checkpoint.target_kind).count_classes(checkpoint) > 0
    metrics = compute_metrics(scored_samples)
    confusion = scored_samples.confusion.tolist() if has_classes else []
    sample_results = pack_sample_results(scored_samples)
    if step.is_trial:
        return Evaluation(metrics, list(checkpoint.classes), confusion, per_item=sample_results)
    flags = list_concentration_warnings(checkpoint)
    if has_classes and _has_collapsed(scored_samples):
        class_index = int(scored_samples.predicted[0])
        flags.append(describe_collapse(checkpoint, step, result.inputs, class_index, splits, context))
    plot_kinds = set(diagnostics) if has_classes else set(diagnostics) - {"bloch"}
    diagnostic_values = _compute_diagnostics(checkpoint, step, result, context, plot_kinds)
    validation_metrics = {}
    if splits.validation and not step.on_validation:
        validation_metrics = compute_metrics(_score_split(checkpoint, step, splits.validation, context).scored_samples)
    return Evaluation(
        metrics,
        list(checkpoint.classes),
        confusion,
        validation=validation_metrics,
        flags=flags,
        diagnostics=diagnostic_values,
        per_item=sample_results,
    )


def _score_split(checkpoint: Checkpoint, step: Test, split: Split, context: RuntimeContext) -> _SplitResult:
    corrupted_split = split.apply_corruption(step.corrupt, context.seed)
    inputs = preprocess_split(checkpoint, corrupted_split, context)
    initialize_missing_weights(checkpoint, inputs.shape[1:], context)  # checks the shapes of the existing weights
    forward_pass = ArrayForwardPass(checkpoint, context, step.device, rng_labels.format_split_shots_label(split.key))
    with explain_encoding_errors(checkpoint, context, corrupted_split):
        head_inputs = forward_pass.compute_head_inputs(inputs)
    scored_samples = forward_pass.codec.score(checkpoint, head_inputs, encode_targets(split, checkpoint))
    return _SplitResult(inputs, head_inputs, scored_samples)


def _has_collapsed(scored_samples: ScoredSamples) -> bool:
    """Return whether samples of several classes all have the same predicted class."""
    return np.ptp(scored_samples.predicted) == 0 and np.ptp(scored_samples.labels) > 0


def _compute_diagnostics(
    checkpoint: Checkpoint, step: Test, result: _SplitResult, context: RuntimeContext, plot_kinds: Collection[str]
) -> dict[str, Any]:
    """Return the JSON diagnostics that apply to the test `result`, by their stored names."""
    model = checkpoint.model
    inputs, head_inputs, scored_samples = result
    labels = scored_samples.labels
    values: dict[str, Any] = {"saturation": describe_saturation(model, inputs)}
    if checkpoint.task and checkpoint.task.key != get_task(step.data.source).key:
        values["head_task"] = checkpoint.task.name
    truncated_device = select_coarsest_truncation(step.device, step.training_device)
    if truncated_device and model.circuits:
        values["truncation"] = estimate_truncation_error(
            checkpoint, inputs, head_inputs, scored_samples, context, truncated_device
        )
    if "bloch" in plot_kinds and not model.has_nested_blocks:
        values["bloch"] = compute_bloch_vectors(checkpoint, inputs, labels, context, step.device)
        values["readout"] = compute_readout_probabilities(checkpoint, inputs, labels, context, step.device)
    if "gradients" in plot_kinds:
        values["gradients"] = compute_gradient_variances(checkpoint, inputs, labels, context, step.device)
    if "expressibility" in plot_kinds or "entangling_capability" in plot_kinds:
        values["state_ensembles"] = describe_state_ensembles(checkpoint, inputs, context)
    if "effective_dimension" in plot_kinds:
        values["effective_dimension"] = describe_effective_dimension(checkpoint, inputs, context)
    return {name: value for name, value in values.items() if value is not None}
