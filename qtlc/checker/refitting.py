"""Finds features that are refitted while a layer that was trained on the previous fit is frozen."""

from collections.abc import Iterator, Sequence

from qtlc.checker.findings import Finding
from qtlc.ir.data import Data
from qtlc.ir.layers import Layer
from qtlc.ir.model import Model
from qtlc.ir.steps import LayerUpdate, Start, Step, Train
from qtlc.ir.study import Study
from qtlc.model.weight_transfer import find_layer_weights, plan_transfer


def find_refitted_features(study: Study) -> Iterator[Finding]:
    """Yield a finding for each step of `study` that causes features to be refitted before a trained, frozen layer."""
    distinct_sequences = {tuple(map(id, cell.steps)): cell.steps for cell in study.cells}
    findings: list[Finding] = []
    for steps in distinct_sequences.values():
        findings += _RefitTracker().check_steps(steps)
    yield from dict.fromkeys(findings)


class _RefitTracker:
    """Follows the state of the current model through the steps of one cell.

    In the sets of layers, None stands for the weights outside every layer.

    Attributes:
        model: The current model, or None if it is a stored one, whose layers the spec does not show.
        fit_data: The data on which the features were last fitted.
        resetting_step: The step that has reset the features since the last `train`, if there is one.
        retained_feature_count: The number of leading features that `resetting_step` left fitted.
    """

    def __init__(self) -> None:
        self.model: Model | None = None
        self.trained_layers: set[Layer | None] = set()
        self.frozen_layers: set[Layer | None] = set()
        self.fit_data: Data | None = None
        self.resetting_step: Start | LayerUpdate | None = None
        self.retained_feature_count = 0

    def check_steps(self, steps: Sequence[Step]) -> Iterator[Finding]:
        """Apply `steps` in order, and yield a finding for each harmful refit."""
        for step in steps:
            if isinstance(step, Start):
                self._apply_start(step)
            elif self.model and isinstance(step, LayerUpdate):
                self._apply_layer_update(step, self.model)
            elif self.model and isinstance(step, Train):
                yield from self._check_refit(step, self.model)
                self.trained_layers |= {*self.model.layers, None} - self.frozen_layers
                self.resetting_step = None

    def _apply_start(self, step: Start) -> None:
        previous_model = self.model
        self.model = step.model if isinstance(step.model, Model) else None
        self.frozen_layers = set()
        self.resetting_step = step
        self.retained_feature_count = 0
        if not (previous_model and self.model):
            self.trained_layers = set()
            self.fit_data = None
            return
        self.trained_layers &= set(previous_model.resolve_selectors(step.keep).layers)
        if self.trained_layers:
            self.retained_feature_count = plan_transfer(step, previous_model, self.model).feature_count
        if previous_model.features != self.model.features:
            self.fit_data = None

    def _apply_layer_update(self, step: LayerUpdate, model: Model) -> None:
        selection = model.resolve_selectors(step.selectors)
        if step.action == "reinit":
            self.trained_layers -= set(selection.layers)
            if selection.features:
                self.resetting_step = step
                self.retained_feature_count = 0
        elif step.action == "freeze":
            self.frozen_layers |= set(selection.layers)
        else:
            self.frozen_layers -= set(selection.layers)

    def _check_refit(self, step: Train, model: Model) -> Iterator[Finding]:
        """Record the features that `step` fits, and yield a finding if a frozen layer was trained on another fit."""
        reset_features = model.features[self.retained_feature_count :]
        refitted_features = [feature for feature in reset_features if feature.is_fitted and not feature.on]
        if self.resetting_step is None or not refitted_features:
            return
        has_same_data = step.data == self.fit_data
        self.fit_data = step.data
        if has_same_data:
            return
        for layer in (*model.layers, None):
            if layer in self.trained_layers and layer in self.frozen_layers and find_layer_weights(model, layer):
                subject = f"the frozen `{layer}`" if layer else "the frozen part outside the layers"
                message = f"`{refitted_features[0].word}` is fitted again, so {subject} gets inputs in another basis"
                hint = "keep the features, fit them once with `on=`, or let the layers train"
                yield Finding("refitted_features", self.resetting_step.span, message, hint)
                return
