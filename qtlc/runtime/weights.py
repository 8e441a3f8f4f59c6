"""Initialises, counts and groups the arrays of a checkpoint.

An array's full name is its owner's name, a dot and its own name: `features.0.weight`, `stages.2.weights`, `head.bias`.
The text before the first dot is its group.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qtlc.analysis.resources import count_resources
from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.ir.base.component import Arrays, Shape, width_of
from qtlc.ir.base.head import FittedHead
from qtlc.ir.base.stage import WeightShapes
from qtlc.ir.circuit import Circuit
from qtlc.ir.matrix_product import infer_matrix_product_layout
from qtlc.model.shape_inference import HEAD_NAME, DatasetInfo, TypedModel, TypedStage, infer_shapes
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checkpoint import Checkpoint

FEATURES_GROUP = "features"
STAGES_GROUP = "stages"
BODY_GROUPS = (FEATURES_GROUP, STAGES_GROUP)  # the arrays of every other group belong to the head

_MAX_LAYER_WEIGHTS = 100_000_000  # a trainer allocates at least five values per weight


def infer_checkpoint_model(checkpoint: Checkpoint, stage_input_shape: Shape = None) -> TypedModel:
    """Return the typed model of `checkpoint`, for its current classes or regression targets.

    With `stage_input_shape`, the shape of one preprocessed sample, every shape in the result is exact.
    """
    target_count = len(checkpoint.classes) or None
    dataset_info = DatasetInfo(num_classes=target_count, is_regression=checkpoint.target_kind.is_regression)
    schema = checkpoint.input_schema
    if schema and checkpoint.model.accepts_states and infer_matrix_product_layout(schema.shape):
        dataset_info = dataset_info._replace(shape=schema.shape)  # it selects the circuit's plan
    return infer_shapes(checkpoint.model, dataset_info, stage_input_shape)


def get_feature_name(index: int) -> str:
    """Return the prefix of the names of the arrays of the model's feature at `index`."""
    return f"{FEATURES_GROUP}.{index}"


def get_head_arrays(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """Return the current head's arrays, by their own names. A fitted head's group is its keyword."""
    head = checkpoint.model.head
    return checkpoint.get_arrays(head.word if isinstance(head, FittedHead) else HEAD_NAME)


def initialize_stage_weights(
    stage: TypedStage, shapes: WeightShapes, context: RuntimeContext, step_count: int, discard_pretrained: bool = False
) -> dict[str, np.ndarray]:
    """Return the initial arrays of `stage`, by full name, with float64 arrays cast to float32.

    Args:
        stage: The stage.
        shapes: The shape of each array, by its own name.
        context: Supplies the seed.
        step_count: The checkpoint's `step_count`, so that each reinitialisation draws new values.
        discard_pretrained: Whether a pretrained stage gets random weights too.
    """
    rng = context.create_rng(rng_labels.WEIGHT_INITIALIZATION, stage.name, step_count)
    initialize = stage.stage.reinitialize_weights if discard_pretrained else stage.stage.initialize_weights
    return {
        f"{stage.name}.{name}": array.astype(np.float32) if array.dtype == np.float64 else array
        for name, array in initialize(shapes, rng).items()
    }


def initialize_missing_weights(checkpoint: Checkpoint, stage_input_shape: Shape, context: RuntimeContext) -> Checkpoint:
    """Return `checkpoint` with initial weights for each stage that has none.

    Raises:
        SpecError: If the existing arrays do not fit preprocessed samples of `stage_input_shape`.
    """
    typed_model = infer_checkpoint_model(checkpoint, stage_input_shape)
    head = checkpoint.model.head
    if isinstance(head, FittedHead) and (head_arrays := get_head_arrays(checkpoint)):
        fitted_count = head.get_fitted_feature_count(head_arrays)
        actual_count = width_of(typed_model.head_input_shape)
        if fitted_count not in (None, actual_count):
            message = f"this `{head.word}` was fitted on {fitted_count} features, and receives {actual_count}"
            head.raise_error(message, "`reinit head`, or leave it out of `keep=`")
    arrays = add_missing_weights(checkpoint.arrays, typed_model.training_stages, context, checkpoint.step_count)
    return replace(checkpoint, arrays=arrays)


def add_missing_weights(
    arrays: Arrays, stages: Sequence[TypedStage], context: RuntimeContext, step_count: int
) -> dict[str, np.ndarray]:
    """Return `arrays` plus the initial weights, for `step_count`, of each of `stages` that has none.

    Raises:
        SpecError: If a stage has too many weights, or an existing array does not have the stage's shape.
    """
    all_arrays = dict(arrays)
    for stage in stages:
        if not stage.has_weights:
            continue
        weight_count = stage.num_weights or 0
        if weight_count > _MAX_LAYER_WEIGHTS:
            message = f"this layer would have {weight_count:,} weights, and the limit is {_MAX_LAYER_WEIGHTS:,}"
            raise SpecError(Diagnostic(message, stage.stage.span, "make it narrower, or `resize` or pool its inputs"))
        if not list_array_names(stage, arrays):
            all_arrays |= initialize_stage_weights(stage, stage.weight_shapes, context, step_count)
        _check_weight_shapes(stage, all_arrays)
    return all_arrays


def _check_weight_shapes(stage: TypedStage, arrays: Arrays) -> None:
    for name, expected_shape in stage.weight_shapes.items():
        actual_shape = arrays[f"{stage.name}.{name}"].shape
        if actual_shape != expected_shape:
            noun = "head" if stage.name == HEAD_NAME else "layer"
            message = f"this {noun} has weights of shape {actual_shape}, and needs {expected_shape} here"
            hint = "give it inputs of the size that it was trained on, or leave it out of a `start ..., keep=`"
            raise SpecError(Diagnostic(message, stage.stage.span, hint))


def measure_model_size(checkpoint: Checkpoint) -> dict[str, int]:
    """Return the size metrics of `checkpoint`, by their names in results.

    `weights` counts the gradient-trained weights that inference uses. A model with circuits also has `qubits`, the
    maximum over its circuits, and `depth`, `gates` and `two_qubit_gates`, which are sums.
    """
    model = checkpoint.model
    groups = [STAGES_GROUP] if isinstance(model.head, FittedHead) else [STAGES_GROUP, HEAD_NAME]
    arrays = select_array_groups(checkpoint.arrays, *groups)
    sizes = {"weights": sum(array.size for name, array in arrays.items() if not is_running_statistic(name))}
    if model.circuits:
        circuit_resources = [count_resources(circuit) for circuit in infer_checkpoint_model(checkpoint).circuits]
        sizes["qubits"] = max(circuit.num_qubits for circuit in model.circuits)
        sizes["depth"] = sum(resources.depth for resources in circuit_resources)
        sizes["gates"] = sum(resources.gates for resources in circuit_resources)
        sizes["two_qubit_gates"] = sum(resources.two_qubit_gates for resources in circuit_resources)
    return sizes


def group_weights_by_layer(checkpoint: Checkpoint) -> dict[str, np.ndarray]:
    """Return copies of the stage and head arrays, with keys such as `stage[0]`, `pre[0].weight` and `head.bias`.

    An array keeps its full name if it is outside every layer, or if its layer already has an array of that name.
    """
    layer_arrays: dict[str, np.ndarray] = {}
    for stage in infer_checkpoint_model(checkpoint).stages:
        for name, array in checkpoint.get_arrays(stage.name).items():
            full_name = f"{stage.name}.{name}"
            if isinstance(stage.stage, Circuit):
                weight_layers = [weight.layer for weight in stage.stage.weights]
                for layer in dict.fromkeys(weight_layers):
                    key = str(layer or full_name)
                    mask = [weight_layer == layer for weight_layer in weight_layers]
                    layer_arrays[key] = np.concatenate([layer_arrays.get(key, array[:0]), array[mask]])
            else:
                key = f"{stage.stage.layer or stage.name}.{name}"
                layer_arrays[full_name if key in layer_arrays else key] = array.copy()
    for name, array in get_head_arrays(checkpoint).items():
        layer_arrays[f"{HEAD_NAME}.{name}"] = array.copy()
    return layer_arrays


def list_array_names(stage: TypedStage, arrays: Arrays) -> list[str]:
    """Return the full names of the `arrays` that belong to `stage`."""
    return [name for name in arrays if name.startswith(f"{stage.name}.")]


def select_array_groups(arrays: Arrays, *groups: str) -> dict[str, np.ndarray]:
    """Return the `arrays` that are in one of `groups`."""
    return {name: array for name, array in arrays.items() if name.partition(".")[0] in groups}


def drop_array_groups(arrays: Arrays, *groups: str) -> dict[str, np.ndarray]:
    """Return the `arrays` that are in none of `groups`."""
    return {name: array for name, array in arrays.items() if name.partition(".")[0] not in groups}


def is_running_statistic(name: str) -> bool:
    """Return whether the array `name` is a batch-normalisation statistic, which is stored but has no gradient."""
    return name.endswith((".running_mean", ".running_var", ".num_batches_tracked"))
