"""The study steps that need no data: `start`, `freeze`, `thaw` and `reinit`."""

from dataclasses import replace
from pathlib import Path
from typing import assert_never

import numpy as np

from qtlc.ir.circuit import Circuit
from qtlc.ir.matrix_product import infer_matrix_product_layout
from qtlc.ir.model import Model, Selection
from qtlc.ir.steps import LayerUpdate, Saved, Start
from qtlc.model.shape_inference import HEAD_NAME, infer_shapes, select_stages
from qtlc.model.validation import check_step
from qtlc.model.weight_transfer import plan_transfer
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.heads import has_head_weights, list_trained_heads
from qtlc.runtime.weights import (
    BODY_GROUPS,
    FEATURES_GROUP,
    drop_array_groups,
    get_feature_name,
    infer_checkpoint_model,
    initialize_stage_weights,
    list_array_names,
    select_array_groups,
)
from qtlc.store.checkpoint import EMPTY_SELECTION, Checkpoint, load_checkpoint


def start_model(step: Start, current: Checkpoint | None, context: RuntimeContext) -> Checkpoint:
    """Return the checkpoint of the model of `step`, with initial or saved weights and nothing frozen.

    The layers that `keep=` selects are copied from `current`, the checkpoint before this step.
    """
    source = current if step.keep else None
    if isinstance(step.model, Saved):
        checkpoint = replace(load_checkpoint(Path(step.model.path)), frozen=EMPTY_SELECTION)
    else:
        checkpoint = _create_checkpoint(step.model, context, source.step_count if source else 0)
    if current is None:
        check_step(step, None)
    if source is not None:
        checkpoint = _transfer_weights(source, checkpoint, step)
    features = tuple(feature.pin_version() for feature in checkpoint.model.features)
    if features == checkpoint.model.features:
        return checkpoint
    return replace(checkpoint, model=replace(checkpoint.model, features=features))


def update_layers(checkpoint: Checkpoint, step: LayerUpdate, context: RuntimeContext) -> Checkpoint:
    """Return `checkpoint` after `step` has frozen, unfrozen or reinitialised the layers that it selects."""
    selection = checkpoint.model.resolve_selectors(step.selectors)
    match step.action:
        case "restart":
            arrays = select_array_groups(checkpoint.arrays, FEATURES_GROUP)
            arrays |= _initialize_circuit_weights(checkpoint.model, context, step_count=0)
            return replace(checkpoint, arrays=arrays, classes=(), task=None, frozen=EMPTY_SELECTION, inactive_heads=())
        case "reinit":
            return _reinitialize_layers(replace(checkpoint, step_count=checkpoint.step_count + 1), selection, context)
        case "freeze" | "thaw":
            return _set_frozen(checkpoint, selection, is_frozen=step.action == "freeze")
        case _:
            assert_never(step.action)


def _set_frozen(checkpoint: Checkpoint, selection: Selection, is_frozen: bool) -> Checkpoint:
    frozen_layers = set(checkpoint.frozen.layers)
    if is_frozen:
        frozen_layers.update(selection.layers)
    else:
        frozen_layers.difference_update(selection.layers)
    ordered_layers = tuple(layer for layer in (*checkpoint.model.layers, None) if layer in frozen_layers)
    is_head_frozen = is_frozen if selection.head else checkpoint.frozen.head
    return replace(checkpoint, frozen=Selection(ordered_layers, is_head_frozen, features=False))


def _create_checkpoint(model: Model, context: RuntimeContext, step_count: int) -> Checkpoint:
    stages = tuple(
        stage.reseed_draws(context.seed) if isinstance(stage, Circuit) and stage.ensembles else stage
        for stage in model.stages
    )
    model = replace(model, stages=stages)
    return Checkpoint(model, _initialize_circuit_weights(model, context, step_count), step_count=step_count)


def _initialize_circuit_weights(model: Model, context: RuntimeContext, step_count: int) -> dict[str, np.ndarray]:
    """Return the initial weights of the circuits. The shapes of other stages' weights depend on the data."""
    arrays: dict[str, np.ndarray] = {}
    for stage in infer_shapes(model).stages:
        if isinstance(stage.stage, Circuit):
            arrays |= initialize_stage_weights(stage, stage.weight_shapes, context, step_count)
    return arrays


def _reinitialize_layers(checkpoint: Checkpoint, selection: Selection, context: RuntimeContext) -> Checkpoint:
    """Return `checkpoint` with random weights for `selection`, and without the fitted arrays that it covers."""
    arrays = dict(checkpoint.arrays)
    if selection.head:
        arrays = select_array_groups(arrays, *BODY_GROUPS, HEAD_NAME)
    if selection.features:
        arrays = drop_array_groups(arrays, FEATURES_GROUP)
    for stage, mask in select_stages(infer_checkpoint_model(checkpoint).training_stages, selection):
        # Absent weights will be initialised at random anyway, unless they are pretrained and so have no known shapes.
        if stage.weight_shapes and not list_array_names(stage, arrays):
            continue
        shapes = {name: arrays[f"{stage.name}.{name}"].shape for name in stage.weight_shapes}
        new_arrays = initialize_stage_weights(stage, shapes, context, checkpoint.step_count, discard_pretrained=True)
        for name, new_array in new_arrays.items():
            arrays[name] = np.where(mask, new_array, arrays.get(name, new_array))
    resets_schema = selection.features and None in selection.layers
    resets_head_weights = selection.head and has_head_weights(checkpoint, checkpoint.classes)
    return replace(
        checkpoint,
        arrays=arrays,
        input_schema=None if resets_schema else checkpoint.input_schema,
        inactive_heads=() if selection.head else checkpoint.inactive_heads,
        is_head_trained=checkpoint.is_head_trained and not resets_head_weights,
    )


def _transfer_weights(source: Checkpoint, target: Checkpoint, step: Start) -> Checkpoint:
    """Return `target` with the layers, features and head of `source` that the `keep=` of `step` selects."""
    plan = plan_transfer(step, source.model, target.model)
    arrays = dict(target.arrays)
    for (source_stage, source_mask), (target_stage, target_mask) in plan.weights:
        for name, array in source.get_arrays(source_stage.name).items():
            full_name = f"{target_stage.name}.{name}"
            if isinstance(target_stage.stage, Circuit):  # its one array holds the weights of several layers
                arrays[full_name] = arrays[full_name].copy()
                arrays[full_name][target_mask] = array[source_mask]
            else:
                arrays[full_name] = array
    for feature_name in map(get_feature_name, range(plan.feature_count)):
        arrays |= {f"{feature_name}.{name}": array for name, array in source.get_arrays(feature_name).items()}
    features = source.model.features[: plan.feature_count] + target.model.features[plan.feature_count :]
    schema = source.input_schema
    if schema and target.model.accepts_states and infer_matrix_product_layout(schema.shape):
        schema = None  # it would bind the new circuit to states of the old width
    target = replace(
        target,
        model=replace(target.model, features=features),  # with the versions that the kept weights were trained on
        arrays=arrays,
        input_schema=schema or target.input_schema,
        training_sources=target.training_sources | source.training_sources,
        inactive_heads=tuple(head for head in list_trained_heads(source) if not head.arrays),
    )
    if not plan.includes_head:
        return target
    return replace(
        target,
        arrays=select_array_groups(arrays, *BODY_GROUPS) | drop_array_groups(source.arrays, *BODY_GROUPS),
        classes=source.classes,
        task=source.task,
        is_head_trained=source.is_head_trained,
        inactive_heads=source.inactive_heads,
    )
