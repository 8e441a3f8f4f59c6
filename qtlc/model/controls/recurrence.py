"""Classical replacements for the circuits inside `recurrent`, whose outputs must keep their number and their bounds."""

from dataclasses import replace
from math import ceil

from qtlc.components.stages.dense import Dense
from qtlc.components.stages.tensor_power import TensorPower
from qtlc.ir.base.stage import Stage
from qtlc.ir.circuit import Circuit
from qtlc.ir.model import Model
from qtlc.model.shape_inference import infer_shapes


def find_recurrent_stage_indices(model: Model) -> set[int]:
    """Return the indices of the stages of `model` that run once for each time step."""
    if not model.has_nested_blocks:
        return set()
    return {index for index, stage in enumerate(infer_shapes(model).stages) if stage.time_loop is not None}


def replace_recurrent_circuits(model: Model, matches_weight_count: bool) -> Model:
    """Return `model` with a tanh layer of the same number of outputs in place of each circuit inside `recurrent`.

    With `matches_weight_count`, a hidden tanh layer precedes a layer that has fewer weights than its circuit.
    """
    recurrent_indices = find_recurrent_stage_indices(model)
    stages: list[Stage | Circuit] = []
    for index, stage in enumerate(model.stages):
        if index not in recurrent_indices or not isinstance(stage, Circuit):
            stages.append(stage)
            continue
        input_count = stage.num_inputs
        if isinstance(encoder := stages[-1], TensorPower):
            input_count = encoder.size
            stages.pop()
        output_count = stage.num_outputs
        layers = {weight.layer for weight in stage.weights}
        layer = layers.pop() if len(layers) == 1 else None
        if matches_weight_count and (input_count + 1) * output_count < stage.num_weights:
            hidden_count = ceil((stage.num_weights - output_count) / (input_count + 1 + output_count))
            stages.append(Dense(max(hidden_count, output_count), "tanh", layer=layer))
        stages.append(Dense(output_count, "tanh", layer=layer))
    return replace(model, stages=tuple(stages))
