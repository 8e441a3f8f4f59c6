"""Write a job for hardware from a checkpoint and new samples, and predict from the counts that the job measured."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from qtlc.api.predict import PredictionInputs, PredictionTable, read_samples
from qtlc.devices.bundle import BundleModel, BundleRequest, write_bundle
from qtlc.devices.bundle_results import BundleResults, read_bundle_results
from qtlc.devices.job_file import TrainedCircuit
from qtlc.diagnostics import UserError, format_count
from qtlc.evaluate.replay import ReplayResult, compute_replay_inputs, replay_model
from qtlc.export import DeployedCircuit, check_deployable, prepare_deployed_circuit
from qtlc.export.consent import check_export_consent
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device, NamedDevice
from qtlc.ir.records import compute_content_key
from qtlc.ir.rewriting import to_measurable_circuit
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checkpoint import Checkpoint

_NEXT_JOB_OPTIONS = "the same inputs, --device, --counts {directory} and --bundle NEW_DIRECTORY"


def write_job_bundle(
    checkpoint: Checkpoint,
    inputs: PredictionInputs,
    device: Device | None,
    directory: Path,
    previous_directory: Path | None = None,
    include_training_data: bool = False,
) -> str:
    """Write every circuit whose inputs are known into a job, and return a description of its cost and the next step.

    Args:
        checkpoint: The trained model.
        inputs: The samples.
        device: The vendor's machine.
        directory: The new bundle.
        previous_directory: The bundle with the counts of the previous job, if circuits read other circuits' outputs.
        include_training_data: Whether a fidelity kernel's programs may encode a user's training samples.
    """
    if not isinstance(device, NamedDevice):
        raise UserError("--bundle needs the machine's name, such as --device H2-1 or --device ibm_fez")
    deployed_circuits = _deploy_circuits(checkpoint)
    model = _describe_model(checkpoint, deployed_circuits)
    if checkpoint.model.fidelity_kernel is not None:
        check_export_consent(checkpoint, include_training_data)
    sample_names, samples = read_samples(checkpoint, inputs)
    earlier_outputs = {}
    if previous_directory is not None:
        results = read_bundle_results(previous_directory, model)
        _check_same_samples(sample_names, results, previous_directory)
        earlier_outputs = _unfold_outputs(results, deployed_circuits)
    replay_inputs = compute_replay_inputs(checkpoint, samples, RuntimeContext())
    replay = replay_model(checkpoint, replay_inputs, earlier_outputs)
    if not replay.ready_calls:
        _check_finite_inputs(replay)
        raise UserError(f"every circuit has run; leave out --bundle to predict from {previous_directory}")
    request = BundleRequest(list(sample_names), replay_inputs.shape[1:], replay.ready_calls, earlier_outputs)
    summary = write_bundle(directory, model, request, device)
    next_step = f"use --counts {directory}"
    if replay.blocked_call_count:
        calls = format_count(replay.blocked_call_count, "later circuit call")
        summary += f"\nThat excludes {calls}, whose inputs depend on these results."
        next_step = f"write the next job with {_NEXT_JOB_OPTIONS.format(directory=directory)}"
    return f"{summary}\nWrote {directory}. Its submit.py says how to send it; then {next_step}"


def predict_from_counts(checkpoint: Checkpoint, directory: Path, inputs: PredictionInputs) -> PredictionTable:
    """Predict from the measured counts in the bundle `directory`.

    The bundle names its samples, so `inputs` may be empty unless a classical branch reads them. If it is not empty, it
    must have the same samples.
    """
    deployed_circuits = _deploy_circuits(checkpoint)
    results = read_bundle_results(directory, _describe_model(checkpoint, deployed_circuits))
    if inputs.source:
        sample_names, samples = read_samples(checkpoint, inputs)
        _check_same_samples(sample_names, results, directory)
        replay_inputs = compute_replay_inputs(checkpoint, samples, RuntimeContext())
    else:
        replay_inputs = np.full((len(results.sample_names), *results.input_shape), np.nan, np.float32)
    replay = replay_model(checkpoint, replay_inputs, _unfold_outputs(results, deployed_circuits))
    if replay.prediction is not None:
        return PredictionTable(results.sample_names, checkpoint.classes, replay.prediction)
    if inputs.source and not replay.ready_calls:
        _check_finite_inputs(replay)
    if replay.ready_calls or replay.blocked_call_count:
        options = _NEXT_JOB_OPTIONS.format(directory=directory)
        raise UserError(f"later circuits of the model read the results of {directory}; write their job with {options}")
    raise UserError(
        "a classical branch of the model reads the samples, so give the bundle's inputs as well as --counts"
    )


def _deploy_circuits(checkpoint: Checkpoint) -> list[DeployedCircuit]:
    check_deployable(checkpoint)
    model = checkpoint.model
    if not model.circuits:
        raise UserError(f"model `{model.name}` has no circuit; leave out --bundle and --counts")
    indices = [index for index, stage in enumerate(model.stages) if isinstance(stage, Circuit)]
    return [prepare_deployed_circuit(checkpoint, index) for index in indices]


def _describe_model(checkpoint: Checkpoint, deployed_circuits: Sequence[DeployedCircuit]) -> BundleModel:
    """Return the circuits as a device runs them. Only the first output of an overlap circuit is a fidelity."""
    circuits = [
        TrainedCircuit(
            to_measurable_circuit(deployed.circuit), deployed.weights, 1 if deployed.circuit.outputs_state else None
        )
        for deployed in deployed_circuits
    ]
    # The names of the arrays are left out, because a later release may migrate them.
    digests = sorted(hashlib.sha256(array.tobytes()).hexdigest() for array in checkpoint.arrays.values())
    return BundleModel(circuits, compute_content_key(*digests))


def _unfold_outputs(results: BundleResults, deployed_circuits: Sequence[DeployedCircuit]) -> dict[int, np.ndarray]:
    """Return the outputs of all calls so far, as the model's own circuits would give them."""
    outputs_by_call = dict(results.earlier_outputs)
    for call, outputs in results.measured_outputs:
        outputs_by_call[call.index] = deployed_circuits[call.circuit].unfold_outputs(outputs)
    return outputs_by_call


def _check_same_samples(sample_names: Sequence[str], results: BundleResults, directory: Path) -> None:
    if [Path(name).name for name in sample_names] != [Path(name).name for name in results.sample_names]:
        raise UserError(f"{directory} holds the counts of other inputs; give the inputs that its job.json names")


def _check_finite_inputs(replay: ReplayResult) -> None:
    """Raise `UserError` if `replay`, which had the samples and has no ready call, still has no prediction."""
    if replay.prediction is None:
        raise UserError("a stage of the model gives values that are not finite for these inputs")
