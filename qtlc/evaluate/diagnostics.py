"""Computes the data of `report bloch_sphere` and `report gradients`, as JSON values."""

from typing import Any

import numpy as np

from qtlc.data.lazy_array import SampleArray, select_evenly_spaced
from qtlc.evaluate.bloch import compute_bloch_plane, list_bloch_observables
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device, Simulator
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.device_selection import select_device_for_stages
from qtlc.runtime.stages import run_stages
from qtlc.runtime.targets import get_target_codec
from qtlc.runtime.weights import infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint

_BLOCH_SAMPLE_COUNT = 300
_GRADIENT_SAMPLE_COUNT = 8
_GRADIENT_INITIALIZATION_COUNT = 100


def compute_bloch_vectors(
    checkpoint: Checkpoint, inputs: SampleArray, labels: np.ndarray, context: RuntimeContext, run_on: Device | None
) -> dict[str, Any] | None:
    """Return the Bloch vectors of a subset of the preprocessed `inputs`, their `labels`, and any decision plane.

    The vectors belong to the last qubit whose X, Y and Z the last circuit all measures. They include the noise of
    `run_on`, and no sampling error. The result is None if there is no such qubit.
    """
    model = checkpoint.model
    observables = model.circuits[-1].observables if model.circuits else ()
    measured_qubits = [qubit for observable in observables for qubit in observable.qubits]
    bloch_qubits = [
        qubit for qubit in measured_qubits if all(pauli in observables for pauli in list_bloch_observables(qubit))
    ]
    if not bloch_qubits:
        return None
    qubit = bloch_qubits[-1]
    offsets = np.cumsum([0, *(observable.size for observable in observables)])
    columns = [offsets[observables.index(pauli)] for pauli in list_bloch_observables(qubit)]
    indices = select_evenly_spaced(len(inputs), _BLOCH_SAMPLE_COUNT)
    stages = infer_checkpoint_model(checkpoint).stages[: model.get_circuit_stage_index(-1) + 1]
    outputs = run_stages(stages, checkpoint.arrays, inputs[indices], context, _remove_shots(run_on))
    plane = compute_bloch_plane(checkpoint)
    return {
        "qubit": qubit,
        "vectors": outputs[:, columns].astype(np.float64).round(5).tolist(),
        "labels": labels[indices].tolist(),
        "normal": None if plane is None else plane.normal.tolist(),
        "threshold": None if plane is None else plane.threshold,
    }


def compute_readout_probabilities(
    checkpoint: Checkpoint, inputs: SampleArray, labels: np.ndarray, context: RuntimeContext, run_on: Device | None
) -> dict[str, float] | None:
    """Return, by class name, the median probability that one shot along the decision plane's normal is correct.

    The median is over a subset of the preprocessed `inputs`, whose class indices are `labels`. The result is None if
    `checkpoint` has no decision plane.
    """
    plane = compute_bloch_plane(checkpoint)
    if plane is None:
        return None
    indices = select_evenly_spaced(len(inputs), _BLOCH_SAMPLE_COUNT)
    vectors = run_stages(infer_checkpoint_model(checkpoint).stages, checkpoint.arrays, inputs[indices], context, run_on)
    labels = labels[indices]
    probabilities = (1 + np.where(labels, 1, -1) * (vectors @ plane.normal)) / 2
    return {checkpoint.classes[label]: float(np.median(probabilities[labels == label])) for label in np.unique(labels)}


def compute_gradient_variances(
    checkpoint: Checkpoint,
    inputs: SampleArray,
    encoded_targets: np.ndarray,
    context: RuntimeContext,
    run_on: Device | None,
) -> dict[str, Any] | None:
    """Return the variance of the loss gradient over random circuit weights, averaged over each layer's weights.

    The loss is that of a few of the preprocessed `inputs` and their `encoded_targets`, with the noise of `run_on` and
    no sampling error. The result also has the number of qubits, and is None if no circuit has weights.
    """
    import torch

    from qtlc.runtime.torch_modules import StageSequence

    codec = get_target_codec(checkpoint.target_kind)
    targets = codec.create_targets(checkpoint, encoded_targets)
    stages, objective = codec.create_model_objective(infer_checkpoint_model(checkpoint), targets)
    needs_states = any(circuit.outputs_state for circuit in checkpoint.model.circuits)
    simulator = Simulator() if needs_states else _remove_shots(run_on)  # only the ideal simulator provides states
    work = _GRADIENT_SAMPLE_COUNT * _GRADIENT_INITIALIZATION_COUNT
    context = select_device_for_stages(context, stages, simulator, _GRADIENT_SAMPLE_COUNT, work)
    module = StageSequence(stages, checkpoint.arrays, context, simulator)
    circuits = []
    parameters = []
    for stage, stage_module in module.iterate_stage_modules():
        if isinstance(stage.stage, Circuit) and stage.has_weights:
            circuits.append(stage.stage)
            parameters.append(next(stage_module.parameters()))
    if not circuits:
        return None
    indices = select_evenly_spaced(len(inputs), _GRADIENT_SAMPLE_COUNT)
    batch = torch.from_numpy(inputs[indices]).to(context.device)
    labels = torch.from_numpy(targets.labels[indices]).to(context.device)
    rng = context.create_rng(rng_labels.GRADIENT_VARIANCE)
    gradients = []
    for _ in range(_GRADIENT_INITIALIZATION_COUNT):
        for circuit, parameter in zip(circuits, parameters, strict=True):
            parameter.data.copy_(torch.from_numpy(circuit.draw_initial_weights(rng)))
        loss = objective.compute_losses(module(batch), labels).mean()
        gradients.append(torch.cat(torch.autograd.grad(loss, parameters, materialize_grads=True)))
    variances = torch.stack(gradients).double().var(dim=0).numpy(force=True)
    layer_names = np.array([str(weight.layer or "circuit") for circuit in circuits for weight in circuit.weights])
    distinct_names = dict.fromkeys(layer_names.tolist())
    return {
        "qubits": max(circuit.num_qubits for circuit in circuits),
        "variances": {name: float(variances[layer_names == name].mean()) for name in distinct_names},
    }


def _remove_shots(run_on: Device | None) -> Simulator:
    """Return the simulator `run_on` with its noise and without shots, or the ideal one for any other device."""
    return run_on.remove_shots() if isinstance(run_on, Simulator) else Simulator()
