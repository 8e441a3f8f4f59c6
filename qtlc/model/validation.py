"""Validation of a step against its model and its data.

The front end validates with what the spec declares about the data, and a run validates again with the loaded data.
Every function here raises `SpecError` for the first problem that it finds.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NoReturn, assert_never

from qtlc.components.registry import get_metrics
from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.ir.base.head import FittedHead
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.base.sample_loss import SampleLoss
from qtlc.ir.base.stage import Stage
from qtlc.ir.devices import GATE_SIZES, Device, NamedDevice, Simulator
from qtlc.ir.model import Model, Selector
from qtlc.ir.steps import Action, FitFeatures, LayerUpdate, Saved, Start, Step, Test, Train
from qtlc.ir.study import Study
from qtlc.model.shape_inference import DatasetInfo, TypedModel, infer_shapes
from qtlc.model.step_expansion import list_feature_fits
from qtlc.model.weight_transfer import plan_transfer


def check_step(step: Step, current_model: Model | Saved | None) -> None:
    """Check `step` against the model that is current before it, without reading any data."""
    if current_model is None and (not isinstance(step, Start) or step.keep):
        hint = "`keep` copies from the model before" if isinstance(step, Start) else "put `start <model>` above this"
        _raise_error("no model has been started", step.span, hint)
    match step:
        case Start():
            if isinstance(step.model, Model):
                if isinstance(current_model, Model) and step.keep:
                    plan_transfer(step, current_model, step.model)
                for fit in list_feature_fits(step.model):
                    check_feature_fit(fit, step.model, DatasetInfo.from_declaration(fit.data))
        case LayerUpdate():
            if isinstance(current_model, Model):
                _check_selectors(step.selectors, step, current_model, must_be_trainable=step.action == "thaw")
        case Train() | Test():
            may_have_validation = step.data.validation is not None or not step.data.source.is_builtin
            check_data_step(step, current_model, DatasetInfo.from_declaration(step.data), may_have_validation)
        case _:
            assert_never(step)


def check_data_step(
    step: Train | Test, model: Model | Saved | None, dataset_info: DatasetInfo, has_validation: bool
) -> None:
    """Check the arguments of `step` against its data, and against `model` unless that is an unread checkpoint.

    Args:
        step: The step.
        model: The current model.
        dataset_info: What is known about the step's data.
        has_validation: Whether the data have, or may have, a validation split.
    """
    if isinstance(step, Train):
        _check_train_arguments(step, dataset_info, has_validation)
        _check_gradient_support(step, model)
        if step.distill is not None:
            _check_distillation(step, model, dataset_info)
        if step.augment:
            _check_augmentation(step, model, dataset_info)
        if step.optimizer.is_full_batch:
            _check_full_batch_training(step, model)
    else:
        _check_test_arguments(step, dataset_info, has_validation)
    if not isinstance(model, Model):
        return
    if isinstance(step, Train):
        _check_selectors([selector for selector, _ in step.rates], step, model, must_be_trainable=True)
        if step.head is not None:
            require_fitted_head(model, step.span)
    if isinstance(step, Test) or step.validation_metric or model.loss_stage_count is None:
        require_head(model, step.span)
    infer_shapes_for_step(step, model, dataset_info)


def check_feature_fit(step: FitFeatures, model: Model, dataset_info: DatasetInfo) -> None:
    """Check that the features of `model` that `step` fits accept its data. Later features need not accept them."""
    with _report_errors_at_step(step, model):
        shape = dataset_info.shape
        for feature in model.features[: step.count]:
            shape = feature.output_shape(shape)


def infer_shapes_for_step(step: Train | Test, model: Model, dataset_info: DatasetInfo) -> TypedModel:
    """Infer the shapes of `model`, and report a mismatch at `step`, which is where the data meet the model."""
    with _report_errors_at_step(step, model):
        return infer_shapes(model, dataset_info)


def require_head(model: Model, span: Span | None) -> None:
    """Check that `model` has a head, for the step at `span`."""
    if model.head is None:
        _raise_error(f"model `{model.name}` has no head", span, "end the model with `head linear`, say")


def require_fitted_head(model: Model, span: Span | None) -> FittedHead:
    """Return the head of `model`, which must be a `FittedHead` for the `head=` argument at `span` to replace it."""
    if not isinstance(model.head, FittedHead):
        message = f"`head=` replaces a head that is fitted after training, and model `{model.name}` has none"
        _raise_error(message, span, "end the model with `head svm`, or give it `head=none`")
    return model.head


def check_devices(study: Study) -> None:
    """Check that the noise of each simulator in `study` applies to some gate, and that `max_shots` has an effect.

    Noise for named gates must apply to each model that uses it. Noise by gate size need only apply to one of the models
    that use it in the same statement, so that a sweep can include a circuit without two-qubit gates.
    """
    _check_shot_budgets(study)
    uses_by_statement: dict[Span | None, dict[tuple[int, int], tuple[Model, Device | None]]] = {}
    for model, step in study.iter_device_steps():
        uses = uses_by_statement.setdefault(step.span, {})
        uses[id(model), id(step.device)] = model, step.device
    for uses in uses_by_statement.values():
        all_circuits = [circuit for model, _ in uses.values() for circuit in model.circuits]
        for model, device in uses.values():
            if isinstance(device, Simulator) and model.circuits:
                is_by_size = all(channel.gate in GATE_SIZES for channel in device.noise)
                device.check_noise(all_circuits if is_by_size else model.circuits)


def _check_shot_budgets(study: Study) -> None:
    """Check that each `train` with `max_shots` has a device with shots in some cell."""
    steps = [step for cell in study.cells for step in cell.steps if isinstance(step, Train) and step.max_shots]
    sampled_spans = {step.span for step in steps if step.device and step.device.shots}
    for step in steps:
        if step.span not in sampled_spans:
            hint = "add `device=simulator(shots=1000)`, say"
            _raise_error("this `train` takes no shots, so `max_shots` would have no effect", step.span, hint)


def _check_train_arguments(step: Train, dataset_info: DatasetInfo, has_validation: bool) -> None:
    metric = step.validation_metric
    target_kind = dataset_info.target_kind
    if metric and not has_validation:
        argument = "best" if step.best else "early_stopping"
        hint = "add `validation=n` to the data; choosing an epoch on test data would bias the result"
        _raise_error(f"`{argument}` needs a validation split, and `{step.data.name}` has none", step.span, hint)
    if metric and metric not in get_metrics(target_kind):
        _raise_error(f"`{metric}` does not score the {target_kind.noun} of `{step.data.name}`", step.span)
    if step.balance and not target_kind.has_classes:
        _raise_error(f"`balance` weights classes, and `{step.data.name}` holds {target_kind.noun}", step.span)


def _check_distillation(step: Train, model: Model | Saved | None, dataset_info: DatasetInfo) -> None:
    target_kind = dataset_info.target_kind
    if not target_kind.has_classes:
        message = f"`soft_labels` are class probabilities, and `{step.data.name}` holds {target_kind.noun}"
        _raise_error(message, step.span, "remove `distill=`")
    if step.augment:
        message = "the teacher scores only the original images, so `distill` cannot be combined with `augment`"
        _raise_error(message, step.span, "remove one of them, or use them in separate `train` steps")
    if not isinstance(model, Model):
        return
    if isinstance(model.head, FittedHead):
        message = f"`head {model.head.word}` is fitted on the labels alone, so `distill` cannot train it"
        _raise_error(message, step.span, "give the student `head linear`, or remove `distill=`")
    loss = model.loss
    if isinstance(loss, CircuitLoss) or (isinstance(loss, SampleLoss) and loss.stage_index is not None):
        message = f"`distill` needs a loss on the head's outputs, and `loss {loss.word}` reads an earlier stage"
        _raise_error(message, step.span, "give the student `loss cross_entropy`, or remove `distill=`")


def _check_augmentation(step: Train, model: Model | Saved | None, dataset_info: DatasetInfo) -> None:
    if dataset_info.kind not in (None, "image"):
        _raise_error(f"`augment` acts on images, and `{step.data.name}` holds none", step.span, "remove `augment=`")
    if step.optimizer.is_full_batch:
        message = f"`{step.optimizer.word}` needs the same samples at every step, and `augment` changes them"
        _raise_error(message, step.span, "use an optimiser such as `adam`, or remove `augment=`")
    if isinstance(model, Model) and isinstance(model.head, FittedHead) and not model.stages:
        message = f"`{model.head.word}` is fitted on the original images, so `augment` would have no effect"
        _raise_error(message, step.span, "remove `augment=` for this model, or use `head linear`")


def _check_gradient_support(step: Train, model: Model | Saved | None) -> None:
    if not isinstance(step.device, NamedDevice) or not step.optimizer.uses_exact_gradients:
        return
    if isinstance(model, Model) and model.fidelity_kernel is not None:  # its head is fitted without gradients
        return
    _raise_error("a named device gives no gradients", step.span, "train with `optimizer=spsa`, or on `simulator`")


def _check_full_batch_training(step: Train, model: Model | Saved | None) -> None:
    """Check that `step` has no setting that a full-batch solver would ignore, and no noise that would mislead it."""
    word = step.optimizer.word
    if step.batch != Train.batch or step.decay is not None:
        message = f"`{word}` reads all training samples in every step, and chooses its own step sizes"
        _raise_error(message, step.span, "leave out `batch=` and `decay=`")
    if step.optimizer.perturbation_size is not None:
        _raise_error(f"`{word}` cannot use SPSA's gradient estimates", step.span, "use `adam`, or remove `gradient=`")
    if step.optimizer.needs_gradients and isinstance(step.device, Simulator) and step.device.shots:
        _raise_error(f"the line search of `{word}` fails under shot noise", step.span, "use `adam`, `spsa` or `cobyla`")
    for stage in model.stages if isinstance(model, Model) else ():
        if isinstance(stage, Stage) and stage.is_random:
            message = f"`{word}` needs a loss that does not vary at random, and `{stage.word}` makes it vary"
            _raise_error(message, step.span, f"remove the `{stage.word}`, or use `adam`")


def _check_test_arguments(step: Test, dataset_info: DatasetInfo, has_validation: bool) -> None:
    if step.corrupt and dataset_info.kind not in (None, "image"):
        _raise_error(f"`corrupt` acts on pixels, and `{step.data.name}` holds no images", step.span)
    if step.on_validation and not has_validation:
        message = f"`on=validation` needs a validation split, and `{step.data.name}` has none"
        _raise_error(message, step.span, "add `validation=n` to the data")


def _check_selectors(selectors: Sequence[Selector], step: Step, model: Model, must_be_trainable: bool) -> None:
    """Check that `selectors` resolve in `model` and, if `must_be_trainable`, that they do not select its features."""
    selection = model.resolve_selectors(tuple(selectors))
    if must_be_trainable and selection.features and not any(selector.name == "features" for selector in selectors):
        _raise_error("training never changes `features`", step.span, "`reinit features` fits them again")


@contextmanager
def _report_errors_at_step(step: Action, model: Model) -> Iterator[None]:
    """Move a `SpecError` from its location in `model` to `step`, and name the original line in the message."""
    try:
        yield
    except SpecError as error:
        if step.span is None:
            raise
        diagnostic = error.diagnostics[0]
        location = f"`{model.name}`, line {diagnostic.span.line}" if diagnostic.span else f"`{model.name}`"
        message = f"`{step.data.name}` does not fit {location}: {diagnostic.message}"
        raise SpecError(replace(diagnostic, message=message, span=step.span)) from None


def _raise_error(message: str, span: Span | None, hint: str | None = None) -> NoReturn:
    raise SpecError(Diagnostic(message, span, hint))
