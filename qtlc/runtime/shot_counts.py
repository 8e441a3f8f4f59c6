"""Counts the shots that a device needs for forward passes and gradients.

Mitigation divides a circuit's shots and adds none, so it changes no count.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from qtlc.analysis.measurement_groups import group_observables
from qtlc.analysis.shift_rules import get_shift_terms
from qtlc.ir.angles import Input, Weight, iter_variables
from qtlc.ir.base.stage import BlockMarker
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device, Simulator
from qtlc.model.shape_inference import TypedModel, TypedStage
from qtlc.runtime.fidelity_kernel import get_kernel_samples
from qtlc.store.checkpoint import Checkpoint


def get_shots_per_circuit(device: Device | None) -> int:
    """Return the shots of each measured circuit on `device`, or 0 if it gives exact values."""
    return (device and device.shots) or 0


def count_forward_shots(stages: Sequence[TypedStage], device: Device | None) -> int:
    """Return the shots of one sample's pass through `stages`."""
    return sum(_count_stage_shots(stage, device) for stage in stages)


def count_gradient_shots(
    stages: Sequence[TypedStage], multipliers: Mapping[str, np.ndarray], device: Device | None
) -> int:
    """Return the shots of the shifted circuits of one sample's parameter-shift gradient.

    Args:
        stages: The stages, in order.
        multipliers: The learning-rate multipliers by stage name. An angle that depends only on weights whose multiplier
            is 0 is not shifted.
        device: The device.
    """
    shot_count = 0
    for stage, has_trained_inputs in zip(stages, _find_trained_inputs(stages, multipliers), strict=True):
        if stage_shots := _count_stage_shots(stage, device):
            assert isinstance(stage.stage, Circuit)
            circuit = device.decompose_circuit(stage.stage) if isinstance(device, Simulator) else stage.stage
            is_trained = np.broadcast_to(multipliers[stage.name] != 0, circuit.num_weights)
            shot_count += stage_shots * _count_shifted_circuits(circuit, is_trained, has_trained_inputs)
    return shot_count


def count_scoring_shots(typed_model: TypedModel, device: Device | None, sample_count: int, stored_count: int) -> int:
    """Return the shots that predict `sample_count` samples. A fidelity kernel compares each with `stored_count`."""
    sample_shots = count_forward_shots(typed_model.point_stages, device)
    return sample_count * (sample_shots + stored_count * _count_overlap_shots(typed_model, device))


def count_head_fit_shots(typed_model: TypedModel, device: Device | None, sample_count: int) -> int:
    """Return the shots that give a `FittedHead` its inputs, or its Gram matrix, for `sample_count` samples."""
    pair_count = sample_count * (sample_count - 1) // 2
    sample_shots = count_forward_shots(typed_model.point_stages, device)
    return sample_count * sample_shots + pair_count * _count_overlap_shots(typed_model, device)


def count_kernel_samples(checkpoint: Checkpoint) -> int:
    """Return the number of samples that the fitted head of `checkpoint` stores, or 0 without a fidelity kernel."""
    return 0 if checkpoint.model.fidelity_kernel is None else len(get_kernel_samples(checkpoint))


def _count_stage_shots(stage: TypedStage, device: Device | None) -> int:
    circuit = stage.stage
    shots = get_shots_per_circuit(device)
    if not (shots and isinstance(circuit, Circuit)):
        return 0
    return shots * stage.runs_per_sample * circuit.num_copies * len(group_observables(circuit.observables))


def _count_overlap_shots(typed_model: TypedModel, device: Device | None) -> int:
    return 0 if typed_model.kernel_stage is None else get_shots_per_circuit(device)


def _count_shifted_circuits(circuit: Circuit, is_trained: np.ndarray, has_trained_inputs: bool) -> int:
    circuit_count = 0
    for gate in circuit.iter_gates():
        for index, angle in enumerate(gate.angles):
            variables = list(iter_variables(angle))
            reads_trained_weight = any(isinstance(value, Weight) and is_trained[value.index] for value in variables)
            reads_trained_input = has_trained_inputs and any(isinstance(value, Input) for value in variables)
            if reads_trained_weight or reads_trained_input:
                circuit_count += 2 * len(get_shift_terms(gate.name, index))
    return circuit_count


def _find_trained_inputs(stages: Sequence[TypedStage], multipliers: Mapping[str, np.ndarray]) -> list[bool]:
    """Return, for each of `stages`, whether its inputs depend on a weight that trains."""
    flags: list[bool] = []
    open_blocks: list[tuple[int, bool]] = []  # the first index, and whether an earlier branch depends on such a weight
    is_dependent = False
    for stage in stages:
        flags.append(is_dependent)
        marker = stage.stage
        if not isinstance(marker, BlockMarker):
            is_dependent |= bool(multipliers[stage.name].any())
        elif marker.depth_change > 0:
            open_blocks.append((len(flags) - 1, False))
        else:
            first_index, is_earlier_dependent = open_blocks.pop()
            is_dependent |= is_earlier_dependent
            if marker.depth_change == 0:  # the next branch reads the block's inputs
                open_blocks.append((first_index, is_dependent))
                is_dependent = flags[first_index]
            elif marker.repeats_block and is_dependent:  # the block reads its own outputs
                flags[first_index + 1 :] = [True] * (len(flags) - first_index - 1)
    return flags
