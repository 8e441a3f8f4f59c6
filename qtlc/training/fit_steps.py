"""The study steps that fit a model's stages and head."""

from dataclasses import replace

from qtlc.data import Splits
from qtlc.data.lazy_array import compute_array_key
from qtlc.evaluate.encoding_errors import explain_encoding_errors
from qtlc.ir.base.head import FittedHead
from qtlc.ir.records import compute_content_key
from qtlc.ir.steps import FitHead, Train
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.forward import ArrayForwardPass
from qtlc.runtime.preprocessing import preprocess_split
from qtlc.runtime.step_preparation import get_effective_frozen, prepare_head_fit, prepare_training
from qtlc.runtime.targets import create_training_targets
from qtlc.runtime.weights import BODY_GROUPS, infer_checkpoint_model, initialize_missing_weights, select_array_groups
from qtlc.store import History
from qtlc.store.checkpoint import Checkpoint
from qtlc.training.distillation import add_soft_labels, compute_soft_labels
from qtlc.training.feature_fitting import fit_features
from qtlc.training.phases import list_phases
from qtlc.training.training_run import TrainingRun


def train_model(
    checkpoint: Checkpoint, step: Train, splits: Splits, context: RuntimeContext, teacher: Checkpoint | None = None
) -> tuple[Checkpoint, History]:
    """Fit any unfitted features, train the weights that are not frozen, and fit a `FittedHead`.

    Args:
        checkpoint: The model before the step. It is not modified.
        step: The training settings.
        splits: The data. Only `monitor` reads the test split, and only for the history.
        context: The seed, back end, torch device and cache.
        teacher: The model that `step` distils from. It is required if `step.distill` is set.

    Returns:
        The trained checkpoint, and its learning curves and counts.

    Raises:
        SpecError: If the step is not valid for this checkpoint and these data.
        DivergenceError: If a loss, weight or output is not finite.
    """
    frozen = get_effective_frozen(checkpoint, step, splits)
    unaligned_splits = splits
    checkpoint, splits = prepare_training(checkpoint, step, splits)
    soft_labels = None
    if step.distill is not None:
        assert teacher is not None
        soft_labels = compute_soft_labels(teacher, step, unaligned_splits, checkpoint.classes, context)
        checkpoint = replace(checkpoint, training_sources=checkpoint.training_sources | teacher.training_sources)
    checkpoint = fit_features(checkpoint, splits.train, context)
    input_shape = preprocess_split(checkpoint, splits.train, context).shape[1:]
    checkpoint = initialize_missing_weights(checkpoint, input_shape, context)
    fits_head = isinstance(checkpoint.model.head, FittedHead) and not frozen.head
    typed_model = infer_checkpoint_model(checkpoint, input_shape)
    run = TrainingRun(checkpoint, typed_model, step, splits, context, fits_head)
    phases = list_phases(typed_model, step, frozen, run.targets)
    run.apply_shot_budget(phases)
    encoded_splits = [split for split in (splits.train, splits.validation) if split]
    with explain_encoding_errors(checkpoint, context, *encoded_splits):
        for phase in phases:
            if soft_labels is None:
                run.run_phase(phase)
            else:
                run.run_phase(add_soft_labels(phase, step, run.targets.labels, soft_labels))
        return run.finish()


def fit_head(checkpoint: Checkpoint, step: FitHead, splits: Splits, context: RuntimeContext) -> Checkpoint:
    """Return `checkpoint` with its head replaced by that of `step`, fitted on the training split of `splits`.

    Nothing else changes, not even the random draws of later steps. The points are cached in `context`, so steps that
    differ only in their head share them.
    """
    checkpoint, splits = prepare_head_fit(checkpoint, step, splits)
    shots_label = rng_labels.format_curve_shots_label("train", 0, checkpoint.step_count)
    forward_pass = ArrayForwardPass(checkpoint, context, step.device, shots_label)
    body_arrays = select_array_groups(checkpoint.arrays, *BODY_GROUPS)
    weights_key = compute_array_key(*(body_arrays[name] for name in sorted(body_arrays)))
    model = checkpoint.model
    body_key = compute_content_key(model.features, model.stages, step.device, checkpoint.step_count)
    points = context.cache.get_or_compute(
        ("points", splits.train.key, body_key, weights_key, context.seed, context.backend),
        lambda: forward_pass.compute_points(preprocess_split(checkpoint, splits.train, context)),
    )
    targets = create_training_targets(checkpoint, splits.train, step.balance)
    return forward_pass.fit_head(points, targets, calibrate=not splits.is_inner_fold)
