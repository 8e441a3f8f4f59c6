"""The rule for when a `train` step solves a convex head instead of running its optimizer."""

from qtlc.ir.base.head import DescendedHead
from qtlc.ir.model import Model
from qtlc.ir.steps import Convergence, Train
from qtlc.ir.targets import TargetKind


def is_head_solvable(model: Model, step: Train, target_kind: TargetKind) -> bool:
    """Return whether `step` solves the head of `model` on data of `target_kind`, if nothing else is trainable."""
    return (
        isinstance(step.stopping_criterion, Convergence)
        and step.best is None
        and not step.augment
        and step.distill is None
        and isinstance(model.head, DescendedHead)
        and model.head.is_solvable
        and target_kind.is_loss_solvable(model.loss)
        and not any(stage.is_random for stage in model.stages)
    )
