"""The rules of `start ..., keep=`: which weights and fitted features are copied from one model to the next."""

from typing import NamedTuple, NoReturn

import numpy as np

from qtlc.diagnostics import Diagnostic, SpecError, format_count
from qtlc.ir.base.component import width_of
from qtlc.ir.circuit import Circuit
from qtlc.ir.layers import Layer
from qtlc.ir.model import Model, Selection
from qtlc.ir.steps import Start
from qtlc.model.shape_inference import TypedStage, infer_shapes, select_stages

MaskedStage = tuple[TypedStage, np.ndarray]
"""A stage, and the mask of its selected weights."""


class TransferPlan(NamedTuple):
    """What a `Start` step copies.

    Attributes:
        weights: Pairs of the selected weights in the old model and their destination in the new model.
        feature_count: The number of leading features whose fitted arrays are copied.
        includes_head: Whether the head's arrays are copied.
    """

    weights: list[tuple[MaskedStage, MaskedStage]]
    feature_count: int
    includes_head: bool


def plan_transfer(step: Start, old_model: Model, new_model: Model) -> TransferPlan:
    """Return what `step` copies from `old_model` to `new_model`.

    Raises:
        SpecError: If something that `step.keep` selects has no counterpart of the same kind and shape.
    """
    selection = old_model.resolve_selectors(step.keep)
    # This raises an error for a layer name that the new model lacks.
    new_model.resolve_selectors(tuple(selector for selector in step.keep if selector.kind == "name"))
    common_count = _count_common_features(old_model, new_model)
    if selection.features and not common_count == len(old_model.features) == len(new_model.features):
        _raise_error(step, f"`{old_model.name}` and `{new_model.name}` have different features, so they cannot be kept")
    # A name without an index selects the indices that both models have, so that a circuit may shrink as well as grow.
    unindexed_names = {selector.name for selector in step.keep if selector.number is None}
    weights = []
    for layer in selection.layers:
        if layer is None or layer in new_model.layers:
            weights += _match_layer_weights(step, layer, old_model, new_model)
        elif layer.name not in unindexed_names:
            _raise_error(step, f"model `{new_model.name}` has no layer `{layer}` to take the kept weights")
    includes_head = selection.head and _can_transfer_head(step, old_model, new_model)
    # The copied weights were trained on the old features, so the common ones are copied too. A checkpoint has its own.
    includes_features = selection.features or isinstance(step.model, Model)
    return TransferPlan(weights, common_count if includes_features else 0, includes_head)


def find_layer_weights(model: Model, layer: Layer | None) -> list[MaskedStage]:
    """Return the stages of `model` that have weights in `layer`, or outside every layer if `layer` is None."""
    return select_stages(infer_shapes(model).stages, Selection((layer,), head=False, features=False))


def _can_transfer_head(step: Start, old_model: Model, new_model: Model) -> bool:
    """Return whether the heads are compatible. If they differ in kind, only `keep=all` may skip the head silently."""
    old_head = old_model.head
    new_head = new_model.head
    if old_head is not None and new_head is not None and old_head.can_transfer_to(new_head):
        return True
    if old_head != new_head and not any(selector.kind == "all" for selector in step.keep):
        _raise_error(step, "the two models' heads are of different kinds", "leave the head out of `keep=`")
    return False


def _count_common_features(old_model: Model, new_model: Model) -> int:
    """Return the length of the longest sequence of features that both models begin with."""
    count = 0
    for old_feature, new_feature in zip(old_model.features, new_model.features, strict=False):
        if not old_feature.can_transfer_to(new_feature):
            break
        count += 1
    return count


def _match_layer_weights(
    step: Start, layer: Layer | None, old_model: Model, new_model: Model
) -> list[tuple[MaskedStage, MaskedStage]]:
    """Pair the stages that hold the weights of `layer` in the two models, or raise `SpecError` if they differ."""
    old_stages = find_layer_weights(old_model, layer)
    new_stages = find_layer_weights(new_model, layer)
    if len(old_stages) != len(new_stages) or not all(map(_are_compatible, old_stages, new_stages, strict=True)):
        subject = f"layer `{layer}`" if layer else "what is outside the layers"
        message = (
            f"{subject} has {_describe_weights(old_stages)} in the old model "
            f"and {_describe_weights(new_stages)} in the new"
        )
        _raise_error(step, message, "`keep` needs the same shapes in both models")
    return list(zip(old_stages, new_stages, strict=True))


def _are_compatible(old: MaskedStage, new: MaskedStage) -> bool:
    """Return whether the signatures are equal, and the weight shapes too as far as they are known."""
    if _get_signature(*old) != _get_signature(*new):
        return False
    old_stage, _ = old
    new_stage, _ = new
    if isinstance(old_stage.stage, Circuit):  # its signature counts the selected weights
        return True
    for old_shape, new_shape in zip(old_stage.weight_shapes.values(), new_stage.weight_shapes.values(), strict=True):
        for old_size, new_size in zip(old_shape, new_shape, strict=False):
            if old_size is not None and new_size is not None and old_size != new_size:
                return False
    return True


def _get_signature(typed_stage: TypedStage, mask: np.ndarray) -> str:
    if isinstance(typed_stage.stage, Circuit):
        return format_count(int(mask.sum()), "circuit weight")
    return typed_stage.stage.get_signature()


def _describe_weights(masked_stages: list[MaskedStage]) -> str:
    descriptions = []
    for typed_stage, mask in masked_stages:
        signature = _get_signature(typed_stage, mask)
        input_count = None if isinstance(typed_stage.stage, Circuit) else width_of(typed_stage.input_shape)
        descriptions.append(f"{signature} from {input_count}" if input_count else signature)
    return ", ".join(descriptions) or "no weights"


def _raise_error(step: Start, message: str, hint: str | None = None) -> NoReturn:
    raise SpecError(Diagnostic(message, step.span, hint))
