"""The labels that `RuntimeContext.create_rng` hashes into its seeds.

Every string in this module is data. Changing one changes the random draws, and so the results, of existing studies.
"""

from typing import Literal

WEIGHT_INITIALIZATION = "weights"
BATCH_ORDER = "batches"
TRAINER = "descent"  # dropout masks and SPSA directions
RECONSTRUCTION_BATCH_ORDER = "autoencoder"
HEAD_SOLVER = "head solver"
GRADIENT_VARIANCE = "gradient variance"
STATE_ENSEMBLE = "state ensemble"
EFFECTIVE_DIMENSION = "effective dimension"
DEFAULT_SHOTS = "shots"

SplitRole = Literal["train", "validation", "test"]


def format_split_shots_label(split_key: str) -> str:
    """Return the label of the shots that evaluate the split whose content key is `split_key`."""
    return f"shots on {split_key}"


def format_trainer_shots_label(step_count: int) -> str:
    """Return the label of the shots of the optimiser steps that follow `Checkpoint.step_count` = `step_count`."""
    return f"shots of descent {step_count}"


def format_curve_shots_label(role: SplitRole, curve_position: int, step_count: int) -> str:
    """Return the label of the shots of a forward pass over a whole split during training.

    Args:
        role: The split.
        curve_position: The number of optimiser steps or epochs so far. Passes over the training split use 0.
        step_count: The checkpoint's `step_count`.
    """
    return f"shots on {role} items at {curve_position} of descent {step_count}"
