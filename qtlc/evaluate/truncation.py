"""Estimates the error of the `truncated` simulator, which has no a priori bound.

A subset of the test samples runs again on a more accurate reference simulator.
"""

from typing import Any, NamedTuple

import numpy as np

from qtlc.backends.truncation_reference import TRUNCATION_SAMPLE_COUNT, choose_reference_simulator, get_correlation_span
from qtlc.components.registry import compute_metrics
from qtlc.data.lazy_array import SampleArray, select_evenly_spaced
from qtlc.ir.base.metric import ScoredSamples
from qtlc.ir.devices import Simulator
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.forward import ArrayForwardPass
from qtlc.runtime.stages import run_stages
from qtlc.runtime.targets import get_target_codec
from qtlc.runtime.weights import infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint
from qtlc.store.outcomes import TruncationEstimate

_EXTRAPOLATION_FACTOR = 2  # the total error over the next window's change, if each larger window halves the error
_ROUNDING_ERROR = 1e-6  # of a circuit's output in float32


class _SimulatedOutputs(NamedTuple):
    circuit_outputs: np.ndarray
    head_inputs: np.ndarray


def estimate_truncation_error(
    checkpoint: Checkpoint,
    inputs: SampleArray,
    head_inputs: np.ndarray,
    scored_samples: ScoredSamples,
    context: RuntimeContext,
    device: Simulator,
) -> dict[str, Any]:
    """Return a `TruncationEstimate` as JSON.

    Args:
        checkpoint: The tested model.
        inputs: All preprocessed test samples.
        head_inputs: Their head inputs in the test.
        scored_samples: Their predictions and losses in the test.
        context: The seed, back end, torch device and cache.
        device: The truncated simulator.
    """
    assert device.window is not None
    circuits = infer_checkpoint_model(checkpoint).circuits
    codec = get_target_codec(checkpoint.target_kind)
    indices = select_evenly_spaced(len(inputs), TRUNCATION_SAMPLE_COUNT)
    probe_inputs = inputs[indices]
    reference_device = choose_reference_simulator(circuits, device)
    truncated = _simulate_outputs(checkpoint, probe_inputs, context, device.remove_shots())
    reference = _simulate_outputs(checkpoint, probe_inputs, context, reference_device)
    changed_label_count = None
    if codec.count_classes(checkpoint):
        truncated_labels = codec.predict(checkpoint, truncated.head_inputs).scores.argmax(axis=1)
        reference_labels = codec.predict(checkpoint, reference.head_inputs).scores.argmax(axis=1)
        changed_label_count = int((truncated_labels != reference_labels).sum())
    extrapolation = _EXTRAPOLATION_FACTOR if reference_device.window else 1
    head_input_errors = (reference.head_inputs - truncated.head_inputs) * extrapolation
    estimate = TruncationEstimate(
        window=device.window,
        reference_window=reference_device.window,
        sample_count=len(indices),
        signal_rms=_compute_rms(reference.circuit_outputs - reference.circuit_outputs.mean(axis=0)),
        change_rms=_compute_rms(reference.circuit_outputs - truncated.circuit_outputs),
        changed_label_count=changed_label_count,
        error_bounds=_compute_metric_error_bounds(checkpoint, head_inputs, scored_samples, head_input_errors),
        max_output_error=_compute_max_output_error(truncated.circuit_outputs, reference.circuit_outputs)
        * extrapolation,
        correlation_span=max(get_correlation_span(circuit, device) for circuit in circuits),
    )
    return estimate.to_json()


def _compute_max_output_error(outputs: np.ndarray, reference_outputs: np.ndarray) -> float:
    """Return the largest RMS error of any output relative to its own spread, since a head can amplify the weakest."""
    errors = np.sqrt(np.square(outputs - reference_outputs).mean(axis=0))
    signals = np.maximum(reference_outputs.std(axis=0), _ROUNDING_ERROR)
    return float(np.max(errors / signals, where=errors > _ROUNDING_ERROR, initial=0.0))


def _simulate_outputs(
    checkpoint: Checkpoint, inputs: SampleArray, context: RuntimeContext, device: Simulator
) -> _SimulatedOutputs:
    """Return the last circuit's outputs and the head inputs for `inputs` on `device`.

    The head inputs stand for both if the model has nested blocks, or if the circuit outputs a state.
    """
    model = checkpoint.model
    if model.has_nested_blocks or model.circuits[-1].outputs_state:
        head_inputs = ArrayForwardPass(checkpoint, context, device).compute_head_inputs(inputs)
        return _SimulatedOutputs(head_inputs, head_inputs)
    stage_count = model.get_circuit_stage_index(-1) + 1
    stages = infer_checkpoint_model(checkpoint).stages[:stage_count]
    circuit_outputs = run_stages(stages, checkpoint.arrays, inputs, context, device)
    head_inputs = ArrayForwardPass(checkpoint, context).compute_head_inputs(circuit_outputs, stage_count)
    return _SimulatedOutputs(circuit_outputs.astype(np.float64), head_inputs)


def _compute_metric_error_bounds(
    checkpoint: Checkpoint, head_inputs: np.ndarray, scored_samples: ScoredSamples, head_input_errors: np.ndarray
) -> dict[str, float]:
    """Return, by metric name, the largest change when every sample's loss is pushed down, or every sample's up.

    Each row of `head_inputs` is shifted by the row of `head_input_errors`, of either sign, that changes its loss most.
    """
    codec = get_target_codec(checkpoint.target_kind)
    targets = scored_samples.labels
    shifts = np.concatenate([head_input_errors, -head_input_errors])
    losses = np.array([codec.score(checkpoint, head_inputs + shift, targets).losses for shift in shifts])
    extreme_metrics = [
        compute_metrics(codec.score(checkpoint, head_inputs + shifts[shift_indices], targets))
        for shift_indices in (losses.argmin(axis=0), losses.argmax(axis=0))
    ]
    return {
        name: max(abs(metrics.get(name, value) - value) for metrics in extreme_metrics)
        for name, value in compute_metrics(scored_samples).items()
    }


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))
