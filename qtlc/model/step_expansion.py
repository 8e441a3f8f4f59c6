"""Expansion of a cell's steps into the work that runs, including the fits that `on=` and `head=` imply."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from qtlc.ir.model import Model
from qtlc.ir.steps import Action, FitFeatures, FitHead, LayerUpdate, Start, Step, Train
from qtlc.model.distillation import TeacherMarker


def expand_steps(
    steps: Iterable[Step | TeacherMarker], get_model: Callable[[Start], Model]
) -> Iterator[Start | LayerUpdate | Action | TeacherMarker]:
    """Yield `steps` with the `FitFeatures` and `FitHead` steps that they imply.

    `get_model` returns the model that a `Start` begins, which it may have to read from a checkpoint.
    """
    for step in steps:
        if isinstance(step, Train) and step.head is not None:
            yield replace(step, head=None)
            yield FitHead(step.data, step.head, step.balance, step.device, span=step.span)
            continue
        yield step
        if isinstance(step, Start):
            model = get_model(step)
            if isinstance(step.model, Model):  # a checkpoint's features are already fitted
                yield from list_feature_fits(model)
        elif (
            isinstance(step, LayerUpdate)
            and step.action == "reinit"
            and model.resolve_selectors(step.selectors).features
        ):
            yield from list_feature_fits(model)


def list_feature_fits(model: Model) -> list[FitFeatures]:
    """Return the steps that fit those features of `model` that name their data with `on=`."""
    return [
        FitFeatures(data, feature_count, span=model.features[feature_count - 1].span)
        for feature_count, data in model.feature_fit_data.items()
    ]
