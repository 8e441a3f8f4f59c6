"""Validates a study step against a checkpoint and data, and prepares both for running it.

These checks need the checkpoint's state. `qtlc.model.validation` has those that need only the model.
"""

from dataclasses import replace

import numpy as np

from qtlc.data import Split, Splits
from qtlc.data.images.augmentation import check_augmentable
from qtlc.diagnostics import Diagnostic, Span, SpecError
from qtlc.ir.base.component import width_of
from qtlc.ir.base.head import FittedHead
from qtlc.ir.model import Selection
from qtlc.ir.steps import Action, FitFeatures, FitHead, Test, Train
from qtlc.ir.tasks import get_task
from qtlc.ir.training_sources import describe_training_source
from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from qtlc.model.validation import check_data_step, check_feature_fit, require_fitted_head, require_head
from qtlc.runtime.activation_memory import check_activation_memory
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.fidelity_kernel import check_kernel_memory, check_same_kernel, check_scoring_memory
from qtlc.runtime.heads import (
    can_current_head_predict,
    has_head_weights,
    is_current_head,
    select_test_head,
    select_training_head,
)
from qtlc.runtime.input_validation import align_columns, check_samples, format_names
from qtlc.runtime.targets import get_target_codec
from qtlc.runtime.weights import (
    drop_array_groups,
    get_feature_name,
    get_head_arrays,
    infer_checkpoint_model,
    initialize_missing_weights,
    list_array_names,
)
from qtlc.store.checkpoint import Checkpoint


def simulate_step(checkpoint: Checkpoint, step: Action, splits: Splits) -> Checkpoint:
    """Raise the errors of `step` without running the model.

    Returns:
        A checkpoint with placeholder arrays, which is valid only for simulating the next step.
    """
    match step:
        case FitFeatures():
            checkpoint, _ = prepare_feature_fit(checkpoint, step, splits)
            return _add_placeholder_features(checkpoint, step.count)
        case FitHead():
            checkpoint, splits = prepare_head_fit(checkpoint, step, splits)
        case Test():
            checkpoint, splits = prepare_test(checkpoint, step, splits)
            splits.test.apply_corruption(step.corrupt, seed=0)
        case Train():
            checkpoint, splits = prepare_training(checkpoint, step, splits)
            checkpoint = _add_placeholder_features(checkpoint)
    typed_model = infer_shapes(checkpoint.model, _describe_data(splits))
    stage_input_shape = typed_model.feature_shapes[-1]
    shapes = (stage_input_shape, *(stage.output_shape for stage in typed_model.stages))
    if any(width_of(shape) is None for shape in shapes):
        return checkpoint
    return initialize_missing_weights(checkpoint, stage_input_shape, RuntimeContext())


def prepare_test(checkpoint: Checkpoint, step: Test, splits: Splits) -> tuple[Checkpoint, Splits]:
    """Validate `step`, and return `checkpoint` with the head for its data and `splits` with aligned columns."""
    splits = _validate_data_step(checkpoint, step, splits)
    if step.on_validation and splits.validation:
        splits = replace(splits, test=splits.validation)
    checkpoint = select_test_head(checkpoint, get_task(step.data.source), splits.test)
    check_testable(checkpoint, splits.classes, step.span)
    if not can_current_head_predict(checkpoint, splits.test):
        message = f"the head of model `{checkpoint.model.name}` has not been trained on the targets of these data"
        raise SpecError(Diagnostic(message, step.span, "`train` it on them first"))
    check_scoring_memory(checkpoint, len(splits.test), step.span)
    # Weights that were transferred into a model of another size learn their input schema only here.
    schema = splits.test.schema
    trained_schema = checkpoint.input_schema
    if trained_schema is None or (trained_schema.shape != schema.shape and not checkpoint.model.features):
        checkpoint = replace(checkpoint, input_schema=schema)
    return checkpoint, splits


def prepare_training(checkpoint: Checkpoint, step: Train, splits: Splits) -> tuple[Checkpoint, Splits]:
    """Validate `step`, and return `checkpoint` as training begins and `splits` with aligned columns."""
    splits = _validate_data_step(checkpoint, step, splits)
    check_augmentable(splits.train, step.augment)
    for index in list_unfitted_features(checkpoint):
        checkpoint.model.features[index].check_sample_count(len(splits.train))
    check_kernel_memory(checkpoint.model, len(splits.train), len(splits.validation or ()), step.span)
    frozen = get_effective_frozen(checkpoint, step, splits)
    checkpoint = select_training_head(checkpoint, get_task(step.data.source), splits.train)
    checkpoint = get_target_codec(splits.train.target_kind).fit_scaling(checkpoint, splits.train)
    _check_trainable(checkpoint, step, frozen)
    checkpoint = replace(
        _record_training_data(checkpoint, step, splits),
        step_count=checkpoint.step_count + 1,
        is_head_trained=checkpoint.is_head_trained or _is_head_trained_by(checkpoint, step),
    )
    return checkpoint, splits


def prepare_teacher(teacher: Checkpoint, step: Train, splits: Splits) -> tuple[Checkpoint, Split]:
    """Check that `teacher` can score the training samples of `step`.

    Returns:
        `teacher` with the head for these classes, and the training split of `splits` with the teacher's columns.
    """
    scored_splits = replace(splits, validation=None, test=splits.train)
    try:
        teacher, scored_splits = prepare_test(teacher, Test(step.data, "", span=step.span), scored_splits)
    except SpecError as error:
        diagnostic = error.diagnostics[0]
        message = f"the teacher `{teacher.model.name}` cannot score `{step.data.name}`: {diagnostic.message}"
        hint = "use a teacher that was trained on data with these inputs and all of these classes"
        raise SpecError(Diagnostic(message, step.span, hint)) from None
    return teacher, scored_splits.test


def get_effective_frozen(checkpoint: Checkpoint, step: Train, splits: Splits) -> Selection:
    """Return what `step` leaves unchanged. `freeze` protects only a trained head that is already active."""
    is_active = is_current_head(checkpoint, get_task(step.data.source), splits.train)
    return replace(checkpoint.frozen, head=checkpoint.frozen.head and checkpoint.is_head_trained and is_active)


def prepare_feature_fit(checkpoint: Checkpoint, step: FitFeatures, splits: Splits) -> tuple[Checkpoint, Splits]:
    """Validate `step`, and return `checkpoint` with its data recorded and `splits` with aligned columns."""
    splits = align_columns(checkpoint, splits, step)
    check_feature_fit(step, checkpoint.model, _describe_data(splits))
    check_samples(checkpoint, splits.train, step.span)
    for index in list_unfitted_features(checkpoint, step.count):
        checkpoint.model.features[index].check_sample_count(len(splits.train))
    return _record_training_data(checkpoint, step, splits), splits


def prepare_head_fit(checkpoint: Checkpoint, step: FitHead, splits: Splits) -> tuple[Checkpoint, Splits]:
    """Validate `step`, and return `checkpoint` with the step's head, unfitted, and `splits` with aligned columns.

    The inactive heads remain only if their arrays are valid for the new head.
    """
    old_head = require_fitted_head(checkpoint.model, step.span)
    check_same_kernel(old_head, step.head, step.span)
    model = replace(checkpoint.model, head=replace(step.head, layer=old_head.layer))
    checkpoint = replace(
        checkpoint,
        model=model,
        arrays=drop_array_groups(checkpoint.arrays, old_head.word),
        inactive_heads=checkpoint.inactive_heads if old_head.can_transfer_to(step.head) else (),
    )
    infer_shapes(model, _describe_data(splits))
    check_kernel_memory(model, len(splits.train), len(splits.validation or ()), step.span)
    return checkpoint, align_columns(checkpoint, splits, step)


def check_testable(checkpoint: Checkpoint, classes: tuple[str, ...], span: Span | None) -> None:
    """Raise a SpecError at `span` unless the features are fitted and the head is trained on all of `classes`."""
    model = checkpoint.model
    require_head(model, span)
    if not checkpoint.classes or not checkpoint.is_head_trained:
        hint = "`train` it for at least one step after any `reinit head`, or `keep=` a trained one"
        raise SpecError(Diagnostic(f"the head of model `{model.name}` has not been trained", span, hint))
    if list_unfitted_features(checkpoint):
        message = f"the features of model `{model.name}` are not fitted"
        raise SpecError(Diagnostic(message, span, "`train` it first, or `keep=` them"))
    unknown_names = [name for name in classes if name not in checkpoint.classes]
    if unknown_names:
        message = (
            f"the head knows the {checkpoint.target_kind.noun} {format_names(checkpoint.classes)}, "
            f"and these data have {format_names(unknown_names)}"
        )
        hint = "labels match by name; `freeze all` and `train` on these classes fits only a new head"
        raise SpecError(Diagnostic(message, span, hint))


def check_fitted(checkpoint: Checkpoint, span: Span | None) -> None:
    """Raise a SpecError at `span` if a stage or the fitted head of `checkpoint` has no arrays yet."""
    has_uninitialized_stage = any(
        stage.has_weights and not list_array_names(stage, checkpoint.arrays)
        for stage in infer_checkpoint_model(checkpoint).scoring_stages
    )
    has_unfitted_head = isinstance(checkpoint.model.head, FittedHead) and not get_head_arrays(checkpoint)
    if has_uninitialized_stage or has_unfitted_head:
        message = f"part of model `{checkpoint.model.name}` has never been fitted"
        raise SpecError(Diagnostic(message, span, "`train` it first"))


def list_unfitted_features(checkpoint: Checkpoint, feature_count: int | None = None) -> list[int]:
    """Return the indices of the features that still need fitting, among the first `feature_count` or all."""
    return [
        index
        for index, feature in enumerate(checkpoint.model.features[:feature_count])
        if feature.is_fitted and not checkpoint.get_arrays(get_feature_name(index))
    ]


def _record_training_data(checkpoint: Checkpoint, step: Train | FitFeatures, splits: Splits) -> Checkpoint:
    training_sources = checkpoint.training_sources | describe_training_source(step.data)
    return replace(checkpoint, input_schema=splits.train.schema, training_sources=training_sources)


def _has_zero_budget(step: Train) -> bool:
    return step.steps == 0 or step.epochs == 0


def _is_head_trained_by(checkpoint: Checkpoint, step: Train) -> bool:
    """Return whether a head that is not frozen is usable after `step`."""
    needs_steps = not isinstance(checkpoint.model.head, FittedHead) and has_head_weights(checkpoint, checkpoint.classes)
    return not (needs_steps and _has_zero_budget(step))


def _check_trainable(checkpoint: Checkpoint, step: Train, frozen: Selection) -> None:
    """Raise a SpecError if `step` can change nothing. A budget of 0 asks for no change, and is allowed."""
    if _has_zero_budget(step) or list_unfitted_features(checkpoint):
        return
    model = checkpoint.model
    if isinstance(model.head, FittedHead) and not frozen.head:
        return
    for stage in infer_checkpoint_model(checkpoint).scoring_stages:
        if stage.has_weights and not stage.compute_selection_mask(frozen).all():
            return
    message = f"this `train` has nothing to train: model `{model.name}` has no weight that is not frozen"
    hint = "`thaw` a layer, `reinit head` to fit the head again, or remove the `train`"
    raise SpecError(Diagnostic(message, step.span, hint))


def _add_placeholder_features(checkpoint: Checkpoint, feature_count: int | None = None) -> Checkpoint:
    """Return `checkpoint` with an empty array that marks each of its first `feature_count` features as fitted."""
    indices = list_unfitted_features(checkpoint, feature_count)
    placeholders = {f"{get_feature_name(index)}.placeholder": np.empty(0) for index in indices}
    return replace(checkpoint, arrays={**checkpoint.arrays, **placeholders})


def _describe_data(splits: Splits) -> DatasetInfo:
    schema = splits.train.schema
    return DatasetInfo(schema.shape, len(splits.classes), schema.kind, splits.train.target_kind.is_regression)


def _validate_data_step(checkpoint: Checkpoint, step: Train | Test, splits: Splits) -> Splits:
    """Run the checks that `train` and `test` share, and return `splits` with aligned columns."""
    splits = align_columns(checkpoint, splits, step)
    dataset_info = _describe_data(splits)
    check_data_step(step, checkpoint.model, dataset_info, splits.validation is not None)
    for split in (splits.train if isinstance(step, Train) else None, splits.validation, splits.test):
        if split:
            check_samples(checkpoint, split, step.span)
    if checkpoint.model.has_nested_blocks:
        batch_size = 0
        if isinstance(step, Train) and not _has_zero_budget(step):
            batch_size = min(step.batch, len(splits.train))
        check_activation_memory(infer_shapes(checkpoint.model, dataset_info).stages, batch_size, step.span)
    return splits
