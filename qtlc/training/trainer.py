"""The `Trainer` protocol, and the rule that chooses between its numba and torch implementations."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from qtlc.backends.dispatch import Backend, get_backend
from qtlc.data.lazy_array import SampleArray
from qtlc.ir.base.component import width_of
from qtlc.ir.base.optimizer import Optimizer
from qtlc.ir.base.stage import FusedBatchNorm
from qtlc.ir.circuit import Circuit
from qtlc.ir.steps import Train
from qtlc.ir.targets import Targets
from qtlc.model.shape_inference import TypedStage
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.objectives import Objective
from qtlc.store.checkpoint import Checkpoint
from qtlc.training.penalties import L2Penalty
from qtlc.training.phases import TrainingPhase
from qtlc.training.update_rule import has_update_rule

if TYPE_CHECKING:
    from qtlc.training.full_batch_solver import FullBatchSolver


class Trainer(Protocol):
    """Takes optimiser steps on its own copy of the weights of some stages."""

    def run_steps(
        self, inputs: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, batch_size: int, updates: np.ndarray
    ) -> np.ndarray:
        """Take one step on each consecutive batch of the samples.

        Args:
            inputs: The inputs of the first stage, of shape (samples, ...).
            labels: The objective's label for each sample, of shape (samples,).
            sample_weights: Each sample's weight in the loss, of shape (samples,).
            batch_size: The samples in each batch. The last batch may have fewer.
            updates: A record of `UPDATE_DTYPE` for each batch.

        Returns:
            Two float64 values: the weighted sum of the samples' losses, and the number classified correctly.
        """
        ...

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return copies of the current arrays, by full name."""
        ...


def supports_numba_training(
    stages: Sequence[TypedStage], objective: Objective, optimizer: Optimizer, backend: Backend, on_gpu: bool = False
) -> bool:
    """Return whether `NumbaTrainer` trains `stages`. Otherwise `TorchTrainer` does.

    The numba trainer runs on the CPU, and needs a compiled form of every stage, the head, the loss and the optimiser.
    This function imports neither numba nor torch, so cost estimates can call it.
    """
    if on_gpu or objective.loss.fused_name is None:
        return False
    if objective.classifier is not None and objective.classifier.head.fused_input is None:
        return False
    if any(term.loss.fused_name is None for _, term in objective.extra_terms):
        return False
    if optimizer.perturbation_size is not None or not has_update_rule(optimizer):
        return False
    return all(_has_compiled_form(stage, backend) for stage in stages)


def create_trainer(
    checkpoint: Checkpoint,
    phase: TrainingPhase,
    penalties: Mapping[str, L2Penalty],
    step: Train,
    batch_size: int,
    context: RuntimeContext,
) -> Trainer:
    """Return the trainer of the stages of `phase`, starting from the weights of `checkpoint`.

    Args:
        checkpoint: Supplies the weights, and the `step_count` that seeds the random generators.
        phase: The stages, their learning-rate multipliers and the objective.
        penalties: The L2 penalties, by full array name.
        step: Supplies the optimiser and the quantum device.
        batch_size: The maximum number of samples in a batch.
        context: The seed, back end and torch device.
    """
    backend = get_backend(context.backend, step.device)
    rng = context.create_rng(rng_labels.TRAINER, checkpoint.step_count)
    if supports_numba_training(phase.stages, phase.objective, step.optimizer, backend, context.device != "cpu"):
        from qtlc.training.compiled.lowering import LoweredNetwork
        from qtlc.training.numba_trainer import NumbaTrainer

        lowered_network = LoweredNetwork(
            phase.stages, checkpoint.arrays, phase.multipliers, phase.objective, penalties, batch_size, rng
        )
        return NumbaTrainer(lowered_network, backend)
    from qtlc.runtime.torch_modules import StageSequence
    from qtlc.training.torch_trainer import TorchTrainer

    shots_label = rng_labels.format_trainer_shots_label(checkpoint.step_count)
    module = StageSequence(phase.stages, checkpoint.arrays, context, step.device, shots_label)
    return TorchTrainer(module, phase.multipliers, phase.objective, penalties, step.optimizer, rng)


def create_full_batch_solver(
    checkpoint: Checkpoint,
    phase: TrainingPhase,
    penalties: Mapping[str, L2Penalty],
    step: Train,
    inputs: SampleArray,
    targets: Targets,
    context: RuntimeContext,
) -> FullBatchSolver:
    """Return the solver of `phase` on all `inputs` and `targets`. The other arguments are as for `create_trainer`."""
    from qtlc.runtime.torch_modules import StageSequence
    from qtlc.training.full_batch_solver import FullBatchSolver

    shots_label = rng_labels.format_trainer_shots_label(checkpoint.step_count)
    module = StageSequence(phase.stages, checkpoint.arrays, context, step.device, shots_label)
    rng = context.create_rng(rng_labels.BATCH_ORDER, checkpoint.step_count)
    return FullBatchSolver(module, phase, penalties, inputs, targets, rng)


def _has_compiled_form(stage: TypedStage, backend: Backend) -> bool:
    if not isinstance(stage.stage, Circuit):
        fused_stage = stage.stage.to_fused()
        if isinstance(fused_stage, FusedBatchNorm):  # its kernel handles neither channels nor time steps
            return stage.time_loop is None and (stage.input_shape is None or len(stage.input_shape) == 1)
        return fused_stage is not None
    needs_padding = stage.remainder_plan is None and (width_of(stage.input_shape) or 0) < stage.stage.num_inputs
    return backend.has_engine_circuit(stage.stage) and not needs_padding
