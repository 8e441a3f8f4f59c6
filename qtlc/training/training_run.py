"""Runs the phases of one `train`, and records their learning curves."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Literal

import numpy as np

from qtlc.backends.dispatch import get_backend
from qtlc.components.registry import compute_metrics
from qtlc.data import Split, Splits
from qtlc.data.images.augmentation import create_augmented_split
from qtlc.data.lazy_array import SampleArray
from qtlc.diagnostics import format_count
from qtlc.ir.base.component import Arrays
from qtlc.ir.base.head import DescendedHead
from qtlc.ir.base.optimizer import FullBatchOptimizer
from qtlc.ir.steps import Convergence, Train
from qtlc.model.shape_inference import HEAD_NAME, TypedModel
from qtlc.runtime import rng_labels
from qtlc.runtime.context import DivergenceError, RuntimeContext
from qtlc.runtime.device_selection import select_device_for_stages
from qtlc.runtime.forward import ArrayForwardPass
from qtlc.runtime.objectives import get_objective_labels
from qtlc.runtime.preprocessing import preprocess_split
from qtlc.runtime.rng_labels import SplitRole
from qtlc.runtime.shot_counts import (
    count_forward_shots,
    count_head_fit_shots,
    count_kernel_samples,
    count_scoring_shots,
)
from qtlc.runtime.stages import run_stages
from qtlc.runtime.targets import create_training_targets, encode_targets
from qtlc.runtime.weights import is_running_statistic, list_array_names
from qtlc.store import History
from qtlc.store.checkpoint import Checkpoint
from qtlc.training.frozen_prefix import MIN_PASSES_TO_CACHE, count_cacheable_stages, precompute_frozen_gates
from qtlc.training.penalties import L2Penalty, compute_penalties
from qtlc.training.phases import TrainingPhase
from qtlc.training.schedule import TrainingSchedule
from qtlc.training.shot_budget import TrainingShots, count_visit_shots
from qtlc.training.stopping import StoppingDetector, ValidationTracker, create_stopping_detector
from qtlc.training.trainer import Trainer, create_full_batch_solver, create_trainer

if TYPE_CHECKING:
    from qtlc.training.full_batch_solver import FullBatchSolver

_DENSE_CURVE_ITERATIONS = 100  # a full-batch solver's curves get one iteration sparser after each this many
_FIRST_PHASE_LOSS_CURVE = "compress_loss"  # the stored name of a circuit's own loss, if a second phase follows it

_InputRole = SplitRole | Literal["augmented"]


@dataclass
class _Optimization[T: Trainer | FullBatchSolver]:
    """The state of the optimiser in one phase.

    Attributes:
        phase: The phase.
        trainer: Holds the current weights.
        inputs: The trainer's inputs for every training sample, or for every augmented view of one.
        batch_rng: Shuffles the samples.
        is_scored: Whether each curve point includes the metrics of held-out splits.
        best_tracker: Finds the curve point with the best validation metric, if the step selects weights by one.
        best_checkpoint: The weights at that point.
        positions: The step or epoch of each curve point so far.
        curves: The values at those points, by curve name.
        visit_count: The number of samples in all batches so far.
    """

    phase: TrainingPhase
    trainer: T
    inputs: SampleArray
    batch_rng: np.random.Generator
    is_scored: bool
    best_tracker: ValidationTracker | None
    best_checkpoint: Checkpoint | None = None
    positions: list[int] = field(default_factory=list)
    curves: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    visit_count: int = 0

    def select_view_rows(self, indices: np.ndarray, sample_count: int) -> np.ndarray:
        """Return the rows of `inputs` for the next `indices` into `sample_count` samples. Each pass takes one view."""
        view_count = len(self.inputs) // sample_count
        if view_count == 1:
            return indices
        pass_indices = (self.visit_count + np.arange(len(indices))) // sample_count
        self.visit_count += len(indices)
        return indices + sample_count * (pass_indices % view_count)

    @property
    def completed_length(self) -> int:
        """The number of steps or epochs so far."""
        return self.positions[-1] if self.positions else 0


class TrainingRun:
    """One `train` in progress. Call `run_phase` for each of its phases, and then `finish`.

    Args:
        checkpoint: The model, with fitted features and initial weights.
        typed_model: The model with exact shapes.
        step: The training settings.
        splits: The data. Only `monitor` reads the test split.
        context: The seed, back end, torch device and cache.
        fits_head: Whether the model has a `FittedHead` that is not frozen.

    Attributes:
        checkpoint: The model after the phases so far.
        targets: The targets of the training samples.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        typed_model: TypedModel,
        step: Train,
        splits: Splits,
        context: RuntimeContext,
        fits_head: bool,
    ) -> None:
        self.checkpoint = checkpoint
        self.targets = create_training_targets(checkpoint, splits.train, step.balance)
        self._typed_model = typed_model
        self._step = step
        self._context = replace(context, engine_circuits={})  # held-out samples are scored at every curve point
        self._fits_head = fits_head
        # A fit on an inner fold is only ever scored, and no metric reads a probability.
        self._calibrates = not splits.is_inner_fold
        self._schedule = TrainingSchedule.from_step(step, len(splits.train))
        self._history = History(len(splits.train), unit=self._schedule.unit, converged=True)
        self._is_limited_by_shots = False
        scored_splits = select_scored_splits(step, splits, fits_head)
        self._scored_targets = {role: encode_targets(split, checkpoint) for role, split in scored_splits.items()}
        self._inputs: dict[_InputRole, SampleArray] = {"train": preprocess_split(checkpoint, splits.train, context)}
        for role, split in scored_splits.items():
            self._inputs[role] = preprocess_split(checkpoint, split, context)
        self._optimized_role: _InputRole = "augmented" if step.augment else "train"  # the optimiser's inputs
        if step.augment:
            views = create_augmented_split(
                splits.train, step.augment, step.count_views(len(splits.train)), context.seed
            )
            self._inputs["augmented"] = preprocess_split(checkpoint, views, context)
        self._cached_stage_count = 0  # the leading frozen stages that `_inputs` have already passed through

    def apply_shot_budget(self, phases: Sequence[TrainingPhase]) -> None:
        """Shorten the schedule so that `phases`, which are all of the step's, stay within its `max_shots`.

        Raises:
            SpecError: If even one step or epoch exceeds `max_shots`.
        """
        scored_count = sum(map(len, self._scored_targets.values()))
        sample_count = self._schedule.sample_count
        shots = TrainingShots(self._typed_model, self._step, phases, sample_count, scored_count, self._fits_head)
        length = shots.find_max_length()
        self._is_limited_by_shots = length < self._schedule.length
        self._schedule = replace(self._schedule, length=length)

    def run_phase(self, phase: TrainingPhase) -> None:
        """Minimise the objective of `phase`, and update the checkpoint and the history.

        Raises:
            DivergenceError: If a loss or weight is not finite.
        """
        if phase.is_solved:
            self._solve_phase(phase)
        else:
            self._optimize_phase(phase)
        trained_weight_count = self._history.trained_weight_count + self._count_trained_weights(phase)
        self._history = replace(self._history, trained_weight_count=trained_weight_count)

    def finish(self) -> tuple[Checkpoint, History]:
        """Fit any `FittedHead`, and return the trained checkpoint and its history."""
        if not self._fits_head:
            return self.checkpoint, self._history
        return self._fit_head(self.checkpoint, self._calibrates), self._history

    def _solve_phase(self, phase: TrainingPhase) -> None:
        """Replace the head's weights by the minimum of the convex objective of `phase`."""
        checkpoint = self.checkpoint
        head = checkpoint.model.head
        assert isinstance(head, DescendedHead)
        shots_label = rng_labels.format_curve_shots_label("train", 0, checkpoint.step_count)
        body = phase.stages[self._cached_stage_count : -1]
        points = run_stages(
            body, checkpoint.arrays, self._inputs["train"], self._context, self._step.device, shots_label
        )
        self._add_shots(len(points) * count_forward_shots(body, self._step.device))
        if not np.isfinite(points).all():
            raise DivergenceError("the inputs of the head are not finite; `standardize` the features")
        solution = self.targets.solve_head(head, points.reshape(len(points), -1))
        arrays = {f"{HEAD_NAME}.{name}": array.astype(np.float32) for name, array in solution.arrays.items()}
        self.checkpoint = self._merge_trained_weights(arrays, phase)
        self._history = replace(self._history, converged=self._history.converged and solution.converged)
        if self._step.monitor and not self._history.curves:
            curves = {name: [value] for name, value in self._compute_scores(self.checkpoint, 0).items()}
            self._history = replace(self._history, curve_points=[0], curves=curves)

    def _optimize_phase(self, phase: TrainingPhase) -> None:
        """Run the optimiser on `phase` until its budget is used or its stopping criterion is met."""
        optimizer = self._step.optimizer
        optimization: _Optimization
        if isinstance(optimizer, FullBatchOptimizer):
            optimization = self._start_optimization(phase, self._create_solver)
            has_stopped = self._run_solver(optimization, optimizer)
            visit_count = optimization.trainer.evaluation_count * self._schedule.sample_count
        else:
            optimization = self._start_optimization(phase, self._create_trainer)
            has_stopped = self._run_trainer(optimization)
            visit_count = optimization.completed_length * self._schedule.samples_per_unit
        self._add_shots(visit_count * count_visit_shots(phase, self._step))
        if optimization.best_checkpoint is None:
            self.checkpoint = self._merge_trained_weights(optimization.trainer.get_arrays(), phase)
        else:
            self.checkpoint = optimization.best_checkpoint
        self._record_history(optimization, has_stopped)

    def _run_trainer(self, optimization: _Optimization[Trainer]) -> bool:
        """Take the steps of the schedule, anneal after convergence, and return whether the criterion was met."""
        step = self._step
        criterion = step.stopping_criterion
        detector = create_stopping_detector(step, optimization.is_scored)
        has_stopped = self._run_schedule(optimization, self._schedule, detector)
        if has_stopped and isinstance(criterion, Convergence):
            annealing = self._schedule.create_annealing(optimization.completed_length, criterion.window, step.decay)
            self._run_schedule(optimization, annealing, None)
        return has_stopped

    def _run_solver(self, optimization: _Optimization[FullBatchSolver], optimizer: FullBatchOptimizer) -> bool:
        """Run `optimizer`, whose own test replaces `convergence`, and return whether it stopped before its limit."""
        if not self._schedule.length:
            return False
        detector = None
        if not isinstance(self._step.stopping_criterion, Convergence):
            detector = create_stopping_detector(self._step, optimization.is_scored)
        points = []

        def handle_iteration(point: dict[str, float]) -> bool:
            points.append(point)
            position = len(points)
            if detector is None and position % (1 + position // _DENSE_CURVE_ITERATIONS):
                return False
            self._record_point(optimization, position, point)
            return detector is not None and detector.record_point(position, point)

        has_stopped = optimization.trainer.minimize(optimizer, self._schedule.length, handle_iteration)
        if optimization.completed_length < len(points):
            self._record_point(optimization, len(points), points[-1])
        return has_stopped

    def _create_trainer(
        self, phase: TrainingPhase, penalties: Mapping[str, L2Penalty], inputs: SampleArray, context: RuntimeContext
    ) -> Trainer:
        return create_trainer(self.checkpoint, phase, penalties, self._step, self._schedule.batch_size, context)

    def _create_solver(
        self, phase: TrainingPhase, penalties: Mapping[str, L2Penalty], inputs: SampleArray, context: RuntimeContext
    ) -> FullBatchSolver:
        return create_full_batch_solver(self.checkpoint, phase, penalties, self._step, inputs, self.targets, context)

    def _start_optimization[T: Trainer | FullBatchSolver](
        self,
        phase: TrainingPhase,
        create: Callable[[TrainingPhase, Mapping[str, L2Penalty], SampleArray, RuntimeContext], T],
    ) -> _Optimization[T]:
        """Precompute the frozen prefix of `phase` where that saves time, and `create` the trainer of the rest."""
        step = self._step
        schedule = self._schedule
        caches_prefix = schedule.pass_count >= MIN_PASSES_TO_CACHE
        if caches_prefix:
            self._cache_frozen_stages(phase)
        stages = phase.stages[self._cached_stage_count :]
        inputs = self._inputs[self._optimized_role]
        sample_count = schedule.pass_count * schedule.sample_count
        context = select_device_for_stages(self._context, stages, step.device, schedule.batch_size, sample_count)
        if caches_prefix:
            backend = get_backend(context.backend, step.device)
            multipliers = phase.multipliers[stages[0].name]
            stages[0], inputs = precompute_frozen_gates(
                stages[0], self.checkpoint.arrays, multipliers, inputs, backend, context, schedule.batch_size
            )
        total_weight = self.targets.sample_weights.sum()
        penalties = compute_penalties(self.checkpoint.model, stages, phase.objective, step, inputs, total_weight)
        remaining_phase = replace(phase, stages=stages)
        return _Optimization(
            phase,
            create(remaining_phase, penalties, inputs, context),
            inputs,
            batch_rng=context.create_rng(rng_labels.BATCH_ORDER, self.checkpoint.step_count),
            is_scored=phase.is_scored and bool(self._scored_targets),
            best_tracker=ValidationTracker(step.validation_metric, step.span) if step.validation_metric else None,
        )

    def _cache_frozen_stages(self, phase: TrainingPhase) -> None:
        """Replace the inputs of every split by the outputs of the leading frozen stages of `phase`."""
        run_on = self._step.device
        backend = get_backend(self._context.backend, run_on)
        stages = phase.stages[self._cached_stage_count :]
        stage_count = count_cacheable_stages(
            stages, phase.multipliers, len(self._inputs[self._optimized_role]), backend
        )
        if not stage_count:
            return
        self._inputs = {
            role: run_stages(stages[:stage_count], self.checkpoint.arrays, inputs, self._context, run_on)
            for role, inputs in self._inputs.items()
        }
        self._cached_stage_count += stage_count

    def _run_schedule(
        self, optimization: _Optimization, schedule: TrainingSchedule, detector: StoppingDetector | None
    ) -> bool:
        """Continue `optimization` through `schedule`, and return whether `detector` stopped it."""
        offset = optimization.completed_length
        for position, point in self._generate_curve_points(optimization, schedule):
            self._record_point(optimization, offset + position, point)
            if detector is not None and detector.record_point(position, point):
                return True
        return False

    def _generate_curve_points(
        self, optimization: _Optimization, schedule: TrainingSchedule
    ) -> Iterator[tuple[int, dict[str, float]]]:
        """Take the steps of `schedule`, and yield each curve position with the training means since the last one."""
        inputs = optimization.inputs
        labels = get_objective_labels(optimization.phase.objective, self.targets)
        sample_weights = self.targets.sample_weights
        sample_weights = sample_weights / sample_weights.mean()
        totals = np.zeros(2)
        sample_count = 0
        for chunk in schedule.generate_chunks(prod(inputs.shape[1:]), optimization.batch_rng):
            indices = chunk.sample_indices
            rows = optimization.select_view_rows(indices, schedule.sample_count)
            totals += optimization.trainer.run_steps(
                inputs[rows], labels[indices], sample_weights[indices], schedule.batch_size, chunk.updates
            )
            sample_count += len(indices)
            loss_sum, correct_count = totals.tolist()
            if not np.isfinite(loss_sum):
                raise self._create_divergence_error()
            if chunk.curve_position is None:
                continue
            point = {"loss": loss_sum / sample_count}
            if optimization.phase.objective.classifier is not None:
                point["accuracy"] = correct_count / sample_count
            yield chunk.curve_position, point
            totals = np.zeros(2)
            sample_count = 0

    def _record_point(self, optimization: _Optimization, position: int, point: dict[str, float]) -> None:
        """Append `point`, with any held-out metrics added to it, to the curves at `position`."""
        if optimization.is_scored:
            self._add_scores(optimization, position, point)
        optimization.positions.append(position)
        for name, value in point.items():
            optimization.curves[name].append(value)

    def _add_scores(self, optimization: _Optimization, position: int, point: dict[str, float]) -> None:
        """Add the held-out metrics at `position` to the curve `point`, and keep the weights if they are the best."""
        checkpoint = self._merge_trained_weights(optimization.trainer.get_arrays(), optimization.phase)
        if self._fits_head:
            checkpoint = self._fit_head(checkpoint, calibrate=False)
        point.update(self._compute_scores(checkpoint, position))
        if optimization.best_tracker is not None:
            optimization.best_tracker.record_point(position, point)
            if optimization.best_tracker.best_position == position:
                optimization.best_checkpoint = checkpoint

    def _record_history(self, optimization: _Optimization, has_stopped: bool) -> None:
        """Add the finished `optimization` to the history. `has_stopped` is whether it met its stopping criterion."""
        history = self._history
        completed = replace(self._schedule, length=optimization.completed_length)
        has_criterion = self._step.stopping_criterion is not None
        budget = "" if has_criterion else format_count(self._schedule.length, self._schedule.unit)
        if self._is_limited_by_shots and not has_stopped:
            budget = format_count(self._step.max_shots or 0, "shot")
        earlier_curves = {_FIRST_PHASE_LOSS_CURVE: history.curves["loss"]} if history.curves else {}
        self._history = replace(
            history,
            step_count=history.step_count + completed.length * completed.steps_per_unit,
            epoch_count=history.epoch_count + completed.pass_count,
            curve_points=optimization.positions,
            curves={**earlier_curves, **optimization.curves},
            best_point=optimization.best_tracker.best_position if optimization.best_tracker else None,
            converged=None if budget else (history.converged and has_stopped),
            budget=budget or history.budget,
        )

    def _add_shots(self, shot_count: int) -> None:
        self._history = replace(self._history, shot_count=self._history.shot_count + shot_count)

    def _merge_trained_weights(self, trained_arrays: Arrays, phase: TrainingPhase) -> Checkpoint:
        """Return the checkpoint with `trained_arrays` wherever `phase` trains. A frozen weight keeps every bit."""
        arrays = dict(self.checkpoint.arrays)
        for stage in phase.stages:
            for name in list_array_names(stage, trained_arrays):
                arrays[name] = np.where(phase.multipliers[stage.name] != 0, trained_arrays[name], arrays[name])
                if not np.isfinite(arrays[name]).all():
                    raise self._create_divergence_error()
        return replace(self.checkpoint, arrays=arrays)

    def _fit_head(self, checkpoint: Checkpoint, calibrate: bool) -> Checkpoint:
        forward_pass = self._create_forward_pass(checkpoint, "train", 0)
        points = forward_pass.compute_points(self._inputs["train"], self._cached_stage_count)
        self._add_shots(count_head_fit_shots(self._typed_model, self._step.device, len(points)))
        return forward_pass.fit_head(points, self.targets, calibrate)

    def _compute_scores(self, checkpoint: Checkpoint, position: int) -> dict[str, float]:
        """Return the metrics of `checkpoint` on the scored splits at the curve `position`, by curve name."""
        scores: dict[str, float] = {}
        for role, encoded_targets in self._scored_targets.items():
            forward_pass = self._create_forward_pass(checkpoint, role, position)
            scored_samples = forward_pass.score(self._inputs[role], encoded_targets, self._cached_stage_count)
            stored_count = count_kernel_samples(checkpoint)
            self._add_shots(
                count_scoring_shots(self._typed_model, self._step.device, len(encoded_targets), stored_count)
            )
            scores |= {f"{role}_{name}": value for name, value in compute_metrics(scored_samples).items()}
        return scores

    def _create_forward_pass(self, checkpoint: Checkpoint, role: SplitRole, position: int) -> ArrayForwardPass:
        shots_label = rng_labels.format_curve_shots_label(role, position, checkpoint.step_count)
        return ArrayForwardPass(checkpoint, self._context, self._step.device, shots_label)

    def _count_trained_weights(self, phase: TrainingPhase) -> int:
        """Return the number of weights that `phase` changes, excluding the surrogate layer of a fitted head."""
        arrays = self.checkpoint.arrays
        weight_count = 0
        for stage in phase.stages:
            if stage.name == HEAD_NAME and self._fits_head:
                continue
            for name in list_array_names(stage, arrays):
                if not is_running_statistic(name):
                    multipliers = np.broadcast_to(phase.multipliers[stage.name], arrays[name].shape)
                    weight_count += int(np.count_nonzero(multipliers))
        return weight_count

    def _create_divergence_error(self) -> DivergenceError:
        optimizer = self._step.optimizer
        return DivergenceError(
            "the fit diverged: its loss or weights are not finite; "
            f"lower the rate of {optimizer.word}({optimizer.rate:g}), or `standardize` the features"
        )


def select_scored_splits(step: Train, splits: Splits, fits_head: bool) -> dict[SplitRole, Split]:
    """Return the held-out splits on which `step` computes metrics at each curve point."""
    # Scoring a fitted head means fitting it, and an inner fold's curves are never shown, so both need a request.
    is_requested = step.validation_metric or step.monitor
    scored_splits: dict[SplitRole, Split] = {}
    if splits.validation and (is_requested or not (fits_head or splits.is_inner_fold)):
        scored_splits["validation"] = splits.validation
    if step.monitor and splits.test:
        scored_splits["test"] = splits.test
    return scored_splits
