"""The controls of transfer, `scratch` and `random_frozen`, which discard what pretraining has learnt."""

from collections.abc import Sequence

from qtlc.ir.layers import Layer
from qtlc.ir.model import Selector
from qtlc.ir.steps import LayerUpdate, Saved, Start, Step, Test, Train
from qtlc.model.weight_transfer import find_layer_weights


def build_scratch_steps(steps: tuple[Step, ...]) -> tuple[Step, ...] | None:
    """Return `steps` with the target training begun from the initial weights, or None if nothing is pretrained.

    Nothing is frozen. The pretraining steps stay, so that the features are fitted on the same data as the model's.
    """
    target_index = find_target_training(steps)
    if not _is_pretrained(steps[:target_index]):
        return None
    pretraining_steps = (step for step in steps[:target_index] if not isinstance(step, Test))
    target_steps = (step for step in steps[target_index:] if not _is_freeze_or_thaw(step))
    return (*pretraining_steps, LayerUpdate("restart", ()), *target_steps)


def build_random_frozen_steps(steps: tuple[Step, ...]) -> tuple[Step, ...] | None:
    """Return `steps` with the frozen layers reinitialized before the target training, or None if there are none."""
    target_index = find_target_training(steps)
    if not _is_pretrained(steps[:target_index]):
        return None
    selectors = _select_frozen_layers(steps[:target_index])
    if not selectors:
        return None
    return (*steps[:target_index], LayerUpdate("reinit", selectors), *steps[target_index:])


def find_target_training(steps: Sequence[Step]) -> int:
    """Return the index of the first `Train` in the last sequence of `steps` that trains one model on one data set."""
    trainings = [(index, step) for index, step in enumerate(steps) if isinstance(step, Train)]
    first_index, last_training = trainings[-1]
    for index in reversed(range(first_index)):
        step = steps[index]
        if isinstance(step, Start):
            break
        if isinstance(step, Train):
            if step.data != last_training.data:
                break
            first_index = index
    return first_index


def _is_freeze_or_thaw(step: Step) -> bool:
    return isinstance(step, LayerUpdate) and step.action != "reinit"


def _is_pretrained(steps: Sequence[Step]) -> bool:
    """Return whether the model after `steps` can hold trained weights."""
    for step in reversed(steps):
        if isinstance(step, Train) or (isinstance(step, Start) and isinstance(step.model, Saved)):
            return True
        if isinstance(step, Start) and not step.keep:
            break
    return False


def _select_frozen_layers(steps: Sequence[Step]) -> tuple[Selector, ...]:
    """Return selectors for the layers that have weights and are frozen after `steps`."""
    starts = [(index, step) for index, step in enumerate(steps) if isinstance(step, Start)]
    start_index, start = starts[-1]
    updates = [step for step in steps[start_index:] if isinstance(step, LayerUpdate) and step.action != "reinit"]
    model = start.model
    if isinstance(model, Saved):  # its layers are unknown, so the selectors cannot be resolved
        if any(update.action != "freeze" for update in updates):
            return ()
        return tuple(selector for update in updates for selector in update.selectors if selector.kind != "features")
    frozen_layers: set[Layer | None] = set()
    for update in updates:
        layers = set(model.resolve_selectors(update.selectors).layers)
        if update.action == "freeze":
            frozen_layers |= layers
        else:
            frozen_layers -= layers
    if None in frozen_layers and find_layer_weights(model, None):
        return (Selector("all"),)  # no other selector includes the weights outside every layer
    return tuple(
        Selector("name", layer.index, layer.name)
        for layer in model.layers
        if layer in frozen_layers and find_layer_weights(model, layer)
    )
