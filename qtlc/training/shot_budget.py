"""The shots of a `train` as a function of its length, and the length that `max_shots` allows."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.ir.base.optimizer import FullBatchOptimizer
from qtlc.ir.base.stage import FusedBatchNorm
from qtlc.ir.steps import Train
from qtlc.model.shape_inference import TypedModel
from qtlc.runtime.shot_counts import (
    count_forward_shots,
    count_gradient_shots,
    count_head_fit_shots,
    count_scoring_shots,
)
from qtlc.training.phases import TrainingPhase
from qtlc.training.schedule import TrainingSchedule

_SPSA_EVALUATION_COUNT = 2


def count_visit_shots(phase: TrainingPhase, step: Train) -> int:
    """Return the shots that one sample of a batch takes in `phase`: its loss, and any gradient."""
    forward_shots = count_forward_shots(phase.stages, step.device)
    if phase.is_solved or step.optimizer.is_full_batch:
        return forward_shots
    if step.optimizer.perturbation_size is not None:
        return _SPSA_EVALUATION_COUNT * forward_shots
    return forward_shots + count_gradient_shots(phase.stages, phase.multipliers, step.device)


@dataclass(frozen=True)
class TrainingShots:
    """Predicts the shots of one `train`. The prediction is an upper bound, which a run to full length usually attains.

    Attributes:
        typed_model: The model.
        step: The training settings.
        phases: The phases of `step`.
        sample_count: The number of training samples.
        scored_count: The number of held-out samples that each curve point scores.
        fits_head: Whether the step fits a `FittedHead`.
    """

    typed_model: TypedModel
    step: Train
    phases: Sequence[TrainingPhase]
    sample_count: int
    scored_count: int
    fits_head: bool

    def count_shots(self, length: int) -> int:
        """Return the shots of the step if each phase runs for `length` steps or epochs."""
        device = self.step.device
        head_shots = count_head_fit_shots(self.typed_model, device, self.sample_count) if self.fits_head else 0
        scoring_shots = count_scoring_shots(self.typed_model, device, self.scored_count, self.sample_count)
        schedule = replace(TrainingSchedule.from_step(self.step, self.sample_count), length=length)
        shot_count = head_shots
        for phase in self.phases:
            shot_count += self._count_visits(phase, schedule) * count_visit_shots(phase, self.step)
            if phase.is_solved:
                shot_count += scoring_shots if self.step.monitor else 0
            elif phase.is_scored and self.scored_count:
                interval = 1 if self.step.optimizer.is_full_batch else schedule.get_curve_interval()
                shot_count += ceil(length / interval) * (head_shots + scoring_shots)
        return shot_count

    def find_max_length(self) -> int:
        """Return the length of the step's schedule, reduced until its shots do not exceed `max_shots`.

        Raises:
            SpecError: If even one step or epoch exceeds `max_shots`.
        """
        schedule = TrainingSchedule.from_step(self.step, self.sample_count)
        max_shots = self.step.max_shots
        if max_shots is None or self.count_shots(schedule.length) <= max_shots:
            return schedule.length
        min_length = min(1, schedule.length)
        if (min_shots := self.count_shots(min_length)) > max_shots:
            is_optimized = min_length and not all(phase.is_solved for phase in self.phases)
            subject = f"one {schedule.unit} of this `train`" if is_optimized else "fitting the head"
            message = f"{subject} takes {min_shots:,} shots, and `max_shots` is {max_shots:,}"
            hint = "raise `max_shots`, or lower the device's `shots`"
            if is_optimized and self.step.optimizer.uses_exact_gradients:
                hint += "; `gradient=spsa` needs only two evaluations in a step"
            raise SpecError(Diagnostic(message, self.step.span, hint))
        # The number of curve points is not monotonic, but bisection still returns a length that it has tested.
        return bisect_right(range(schedule.length), max_shots, lo=min_length, key=self.count_shots) - 1

    def _count_visits(self, phase: TrainingPhase, schedule: TrainingSchedule) -> int:
        """Return how many times `phase` evaluates a training sample."""
        optimizer = self.step.optimizer
        if phase.is_solved:
            return self.sample_count
        if not (isinstance(optimizer, FullBatchOptimizer) and schedule.length):
            return schedule.length * schedule.samples_per_unit
        weight_count = 0
        for stage in phase.stages:
            multipliers = phase.multipliers[stage.name]
            weight_count += int(np.count_nonzero(multipliers)) * (1 if multipliers.ndim else stage.num_weights or 0)
        setup_count = optimizer.configure_solver(schedule.length, weight_count).setup_evaluation_count
        evaluation_count = 1 + setup_count + schedule.length
        if any(isinstance(stage.stage.to_fused(), FusedBatchNorm) for stage in phase.stages):
            evaluation_count += schedule.length + 1  # to restore the batch statistics of the best weights
        return evaluation_count * self.sample_count
