"""Makes a dry run of a study with placeholder weights, to find invalid steps and to estimate time and memory."""

import time
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import cycle
from math import prod

from qtlc.backends.dispatch import get_backend
from qtlc.backends.truncation_reference import TRUNCATION_SAMPLE_COUNT, choose_reference_simulator
from qtlc.data import Splits
from qtlc.data.lazy_array import MAX_MAPPED_BATCH_SIZE
from qtlc.evaluate.encoding_errors import check_patch_amplitudes
from qtlc.ir.base.component import width_of
from qtlc.ir.base.head import FittedHead
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device, Simulator
from qtlc.ir.rewriting import to_measurable_circuit
from qtlc.ir.steps import FitFeatures, Saved, Test, Train
from qtlc.model.shape_inference import DatasetInfo, TypedModel, TypedStage, infer_shapes
from qtlc.runtime.activation_memory import estimate_activation_bytes, list_activation_sizes
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.device_selection import count_gpu_workers, estimate_circuit
from qtlc.runtime.fidelity_kernel import get_binomial_shot_count
from qtlc.runtime.step_preparation import get_effective_frozen, prepare_teacher, simulate_step
from qtlc.runtime.targets import create_placeholder_targets
from qtlc.runtime.weights import measure_model_size
from qtlc.store.checkpoint import Checkpoint
from qtlc.study.execution.jobs import apply_setup_steps
from qtlc.study.preprocessing_costs import ASSUMED_FEATURE_COUNT, estimate_preprocessing_seconds
from qtlc.study.shots import count_inference_shots
from qtlc.study.task_graph import Task, TaskGraph
from qtlc.training.frozen_prefix import count_cacheable_stages
from qtlc.training.phases import TrainingPhase, estimate_length, list_phases
from qtlc.training.schedule import TrainingSchedule
from qtlc.training.shot_budget import TrainingShots
from qtlc.training.trainer import supports_numba_training
from qtlc.training.training_run import select_scored_splits

_BASE_WORKER_BYTES = 3 << 29  # for libraries, data sets and a full array cache, before any circuit

# Approximate costs on one core. They affect the progress bar and the number of workers, and never a result.
_TASK_SECONDS = 0.005
_NUMBA_STEP_SECONDS = 2e-6
_TORCH_STEP_SECONDS = 1e-3
_CIRCUIT_CALL_SECONDS = 6e-5  # for each circuit in a step of the numba trainer
_SECONDS_PER_WEIGHT = 1e-9  # for one sample
_SECONDS_PER_ACTIVATION = 1e-8
_PATCHES_STEP_SECONDS = 1.5e-3  # to index and gather the windows of one batch
_CIRCUIT_WINDOW_SECONDS = 3e-7  # to pass one window of `patches` between torch and a circuit
_SAMPLED_FIDELITY_SECONDS = 1e-6  # to estimate one fidelity from shots
_SAMPLED_OUTCOME_SECONDS = 1.5e-7  # in addition, for each basis state of that circuit
_EIGENDECOMPOSITION_SECONDS = 3e-10  # times the cubed row count of an estimated Gram matrix
_OVERLAP_SECONDS = 6e-11  # for each element of the states in one exact fidelity
_GRADIENT_FACTOR = 3  # the cost of outputs and gradient, relative to outputs alone
_CONVOLUTION_SPEEDUP = 8  # of a multiplication whose weight is reused
_SOLVER_ITERATIONS = 20


class StudyCosts:
    """The estimated cost of each task of a study. Constructing it raises UserError if the dry run finds an invalid
    step.

    Attributes:
        worker_bytes: The estimated peak memory of one worker.
        gpu_worker_limits: For each task that uses a GPU, the number of workers that can share that GPU.
        model_sizes: The size of each model, as in `Row.sizes`, by the key of its `start` step.
        planning_seconds: The measured duration of the dry run. A run spends it too, and so does each worker.
    """

    def __init__(self, graph: TaskGraph) -> None:
        self.worker_bytes = _BASE_WORKER_BYTES
        self.gpu_worker_limits: set[int] = set()
        self.model_sizes: dict[str, dict[str, int]] = {}
        self._graph = graph
        self._seconds: dict[str, float] = {}
        self._step_counts: dict[str, int] = {}
        self._shot_counts: dict[str, int] = {}
        self._context = RuntimeContext(backend=graph.settings.backend)
        self._get_circuit_seconds = cache(self._estimate_circuit_seconds)
        first_seed = graph.study.first_seed
        start_time = time.perf_counter()
        self._dry_run_tasks([task for task in graph.tasks.values() if task.seed == first_seed and task.parent is None])
        self.planning_seconds = time.perf_counter() - start_time
        self._copy_estimates_to_other_seeds()
        for key, seconds in estimate_preprocessing_seconds(graph).items():
            self._seconds[key] += seconds

    def sum_seconds(self, tasks: Iterable[Task]) -> float:
        """Return the estimated total time of `tasks` on one core."""
        return sum(self._seconds[task.key] for task in tasks)

    def get_step_count(self, task: Task) -> int:
        """Return the optimiser steps of `task`: exact under a stated budget, and typical under a stopping criterion."""
        return self._step_counts[task.key]

    def get_shot_count(self, task: Task) -> int:
        """Return the shots of `task`: an upper bound under a stated budget, and typical under a stopping criterion."""
        return self._shot_counts[task.key]

    def _dry_run_tasks(self, roots: list[Task]) -> None:
        """Validate and estimate `roots` and their descendants, depth first to keep few checkpoints in memory."""
        stack: list[tuple[Task, Checkpoint | None]] = [(task, None) for task in reversed(roots)]
        teacher_tasks = {task.teacher.task for task in self._graph.tasks.values() if task.teacher}
        teacher_checkpoints: dict[Task | None, Checkpoint] = {}
        while stack:
            task, parent_checkpoint = stack.pop()
            step = task.action
            splits = self._graph.split_cache.get_splits(task.split_metadata)
            initial_checkpoint = apply_setup_steps(parent_checkpoint, task.setup_steps, self._context)
            checkpoint = simulate_step(initial_checkpoint, step, splits)
            if task in teacher_tasks:
                teacher_checkpoints[task] = checkpoint
            if task.teacher and isinstance(step, Train):
                teacher_checkpoint = teacher_checkpoints.get(task.teacher.task)
                teacher = apply_setup_steps(teacher_checkpoint, task.teacher.setup_steps, self._context)
                prepare_teacher(teacher, step, splits)
            self._seconds[task.key] = _TASK_SECONDS
            self._step_counts[task.key] = 0
            self._shot_counts[task.key] = 0
            if not isinstance(step, FitFeatures):
                dataset_info = DatasetInfo(
                    task.split_metadata.input_schema.shape,
                    len(checkpoint.classes),
                    is_regression=checkpoint.target_kind.is_regression,
                )
                typed = infer_shapes(checkpoint.model, dataset_info)
                if isinstance(step, Train):
                    frozen = get_effective_frozen(initial_checkpoint, step, splits)
                    targets = create_placeholder_targets(checkpoint)
                    fits_head = isinstance(checkpoint.model.head, FittedHead) and not frozen.head
                    scored_count = sum(map(len, select_scored_splits(step, splits, fits_head).values()))
                    phases = list_phases(typed, step, frozen, targets)
                    self._add_training(
                        task, TrainingShots(typed, step, phases, len(splits.train), scored_count, fits_head)
                    )
                else:
                    self._shot_counts[task.key] = count_inference_shots(step, typed, splits, len(splits.train))
                self._add_scoring(task, typed)
                self._check_task(task, checkpoint, splits)
                self.model_sizes.setdefault(task.start.key, measure_model_size(checkpoint))
            stack += [(child, checkpoint) for child in reversed(task.children)]

    def _copy_estimates_to_other_seeds(self) -> None:
        """Copy the first seed's estimates to the other seeds, which have other samples but the same sample counts."""
        first_seed_keys: dict[tuple[int, int | None], list[str]] = {}
        for run in self._graph.runs:
            keys = []
            for candidate_run in run.candidates:
                for references in (*candidate_run.trials, candidate_run.final_tasks):
                    keys += [reference.task.key for reference in references]
            if run.seed == self._graph.study.first_seed:
                first_seed_keys[id(run.cell), run.fold] = keys
            for key, first_seed_key in zip(keys, cycle(first_seed_keys[id(run.cell), run.fold]), strict=False):
                self._seconds[key] = self._seconds[first_seed_key]
                self._step_counts[key] = self._step_counts[first_seed_key]
                self._shot_counts[key] = self._shot_counts[first_seed_key]

    def _check_task(self, task: Task, checkpoint: Checkpoint, splits: Splits) -> None:
        """Make the checks of `task` that `simulate_step` cannot, and add a note if `checkpoint` discloses samples."""
        step = task.action
        model = checkpoint.model
        if isinstance(task.start.step.model, Saved) and isinstance(step.device, Simulator):
            step.device.check_noise(model.circuits)  # the front end cannot see a saved model
        if not model.has_fitted_features:
            check_patch_amplitudes(checkpoint, splits.test if isinstance(step, Test) else splits.train, self._context)
        if isinstance(step, Train) and _stores_private_samples(checkpoint):
            note = f"the checkpoints of `{model.name}` hold training samples as their kernel's vectors"
            self._graph.split_cache.notes[f"{note}; share them only as you would the data"] = None

    def _add_training(self, task: Task, shots: TrainingShots) -> None:
        """Add the time, optimiser steps, shots and memory of `task`, whose step and phases `shots` holds."""
        step = shots.step
        sample_count = task.split_metadata.train_count
        batch_size = step.get_batch_size(sample_count)
        schedule = TrainingSchedule.from_step(step, sample_count)
        length = min(shots.find_max_length(), estimate_length(step, sample_count))
        self._shot_counts[task.key] = shots.count_shots(length)
        for phase in shots.phases:
            if phase.is_solved:
                self._seconds[task.key] += sample_count * self._estimate_solver_seconds(phase, step, sample_count)
                continue
            step_count = length * schedule.steps_per_unit
            self._step_counts[task.key] += step_count
            backend = get_backend(self._context.backend, step.device)
            prefix_length = count_cacheable_stages(phase.stages, phase.multipliers, sample_count, backend)
            frozen_stages = phase.stages[:prefix_length]
            trained_stages = phase.stages[prefix_length:]
            stages = [typed_stage.stage for typed_stage in trained_stages]
            if step.distill is None and supports_numba_training(
                trained_stages, phase.objective, step.optimizer, backend
            ):
                circuit_count = sum(typed.step_count for typed in trained_stages if isinstance(typed.stage, Circuit))
                step_seconds = _NUMBA_STEP_SECONDS + _CIRCUIT_CALL_SECONDS * circuit_count
            else:
                patches_count = sum(stage.extracts_patches for stage in stages)
                time_step_count = max((typed.step_count for typed in trained_stages), default=1)
                step_seconds = _TORCH_STEP_SECONDS * time_step_count + _PATCHES_STEP_SECONDS * patches_count
            step_seconds += batch_size * self._estimate_sample_seconds(trained_stages, step.device, batch_size)
            frozen_seconds = self._estimate_sample_seconds(frozen_stages, step.device, batch_size) / _GRADIENT_FACTOR
            self._seconds[task.key] += step_count * step_seconds + sample_count * frozen_seconds
            self._reserve_bytes(estimate_activation_bytes(trained_stages, batch_size, 0))

    def _estimate_solver_seconds(self, phase: TrainingPhase, step: Train, sample_count: int) -> float:
        """Return the seconds for each sample: one pass through the frozen stages, and the solver's iterations."""
        *frozen_stages, head = phase.stages
        batch_size = min(sample_count, MAX_MAPPED_BATCH_SIZE)
        forward_seconds = self._estimate_sample_seconds(frozen_stages, step.device, batch_size) / _GRADIENT_FACTOR
        return forward_seconds + _SOLVER_ITERATIONS * _SECONDS_PER_WEIGHT * _count_operations(head)

    def _add_scoring(self, task: Task, typed: TypedModel) -> None:
        """Add the forward pass that a test makes or that gives a fitted head its inputs, and that head's own cost."""
        step = task.action
        head = typed.model.head
        train_count = task.split_metadata.train_count
        sample_count = task.scored_count if isinstance(step, Test) else train_count
        self._reserve_bytes(estimate_activation_bytes(typed.point_stages, 0, sample_count))
        seconds = 0.0
        if isinstance(step, Test) or isinstance(head, FittedHead):
            batch_size = min(sample_count, MAX_MAPPED_BATCH_SIZE)
            seconds = sample_count * self._estimate_sample_seconds(typed.point_stages, step.device, batch_size)
        if isinstance(step, Test):
            seconds += self._estimate_reference_seconds(step, typed.point_stages)
        self._seconds[task.key] += seconds / _GRADIENT_FACTOR
        if typed.kernel_stage is not None:
            self._seconds[task.key] += self._estimate_kernel_seconds(task, typed.model.circuits[-1])
        if isinstance(head, FittedHead):
            feature_count = width_of(typed.head_input_shape) or ASSUMED_FEATURE_COUNT
            test_count = sample_count if isinstance(step, Test) else None
            self._seconds[task.key] += head.estimate_seconds(train_count, feature_count, test_count)
            self._reserve_bytes(head.estimate_gram_bytes(train_count))

    def _estimate_sample_seconds(
        self, typed_stages: Sequence[TypedStage], device: Device | None, batch_size: int
    ) -> float:
        """Return the seconds for one sample's outputs and gradient through `typed_stages`."""
        seconds = _SECONDS_PER_ACTIVATION * sum(list_activation_sizes(typed_stages))
        for typed_stage in typed_stages:
            stage = typed_stage.stage
            if isinstance(stage, Circuit):
                row_count = typed_stage.rows_per_sample
                seconds += typed_stage.runs_per_sample * self._get_circuit_seconds(
                    stage, device, batch_size * row_count
                )
                seconds += _CIRCUIT_WINDOW_SECONDS * (row_count - 1)
            else:
                seconds += stage.seconds_per_sample + _SECONDS_PER_WEIGHT * _count_operations(typed_stage)
                if self._graph.settings.gpu and stage.seconds_per_sample:
                    self.gpu_worker_limits.add(1)  # the memory of fine-tuning is not estimated
        return seconds

    def _reserve_bytes(self, byte_count: float) -> None:
        self.worker_bytes = max(self.worker_bytes, _BASE_WORKER_BYTES + int(byte_count))

    def _estimate_reference_seconds(self, step: Test, typed_stages: Sequence[TypedStage]) -> float:
        """Return the seconds of the reference simulation that measures the error of a test on `truncated`."""
        if not isinstance(step.device, Simulator) or not step.device.window or step.is_trial:
            return 0.0
        circuit_runs = _list_circuit_runs(typed_stages)
        reference = choose_reference_simulator([circuit for circuit, _ in circuit_runs], step.device)
        return TRUNCATION_SAMPLE_COUNT * sum(
            run_count * self._get_circuit_seconds(circuit, reference, TRUNCATION_SAMPLE_COUNT)
            for circuit, run_count in circuit_runs
        )

    def _estimate_kernel_seconds(self, task: Task, circuit: Circuit) -> float:
        """Return the seconds to compute the Gram matrix of `task` from the states that `circuit` prepares."""
        step = task.action
        train_count = task.split_metadata.train_count
        pair_count = count_overlaps(task)
        is_binomial = get_binomial_shot_count(circuit, self._context.backend, step.device) is not None
        if is_binomial or get_backend(self._context.backend, step.device).supports_states:
            state_count = train_count + task.scored_count if isinstance(step, Test) else train_count
            state_seconds = self._get_circuit_seconds(circuit, None, MAX_MAPPED_BATCH_SIZE)
            seconds = state_count * state_seconds + pair_count * circuit.num_outputs * _OVERLAP_SECONDS
            if is_binomial and not isinstance(step, Test):
                seconds += train_count**3 * _EIGENDECOMPOSITION_SECONDS
            return seconds
        overlap_circuit = to_measurable_circuit(circuit)
        pair_seconds = self._get_circuit_seconds(overlap_circuit, step.device, MAX_MAPPED_BATCH_SIZE) / _GRADIENT_FACTOR
        if isinstance(step.device, Simulator) and step.device.shots:
            pair_seconds += _SAMPLED_FIDELITY_SECONDS + _SAMPLED_OUTCOME_SECONDS * 2**circuit.num_qubits
        seconds = pair_count * pair_seconds
        if isinstance(step, Test):
            return seconds + task.scored_count * _TORCH_STEP_SECONDS
        return seconds + train_count * _TORCH_STEP_SECONDS + train_count**3 * _EIGENDECOMPOSITION_SECONDS

    def _estimate_circuit_seconds(self, circuit: Circuit, device: Device | None, batch_size: int) -> float:
        """Return the seconds for one sample's outputs and gradient of `circuit`, and record the memory that it needs.

        Raises:
            UserError: The back end or `device` cannot run `circuit`.
        """
        backend = get_backend(self._context.backend, device)
        backend.check_circuit(circuit)
        cost, on_gpu = estimate_circuit(backend, circuit, batch_size, self._graph.settings.gpu)
        if on_gpu:
            self.gpu_worker_limits.add(count_gpu_workers(cost.memory_bytes, batch_size))
        else:
            self._reserve_bytes(cost.memory_bytes)
        return cost.seconds


def count_circuit_runs(task: Task) -> list[int]:
    """Return the number of times that each circuit of the model of `task` runs for one sample."""
    model = task.start.model
    if not model.has_nested_blocks:
        return [1] * len(model.circuits)
    typed = infer_shapes(model, DatasetInfo(task.split_metadata.input_schema.shape))
    return [run_count for _, run_count in _list_circuit_runs(typed.stages)]


def _list_circuit_runs(typed_stages: Sequence[TypedStage]) -> list[tuple[Circuit, int]]:
    """Return each circuit in `typed_stages`, with the number of times that it runs for one sample."""
    return [(typed.stage, typed.runs_per_sample) for typed in typed_stages if isinstance(typed.stage, Circuit)]


def count_overlaps(task: Task) -> int:
    """Return an upper bound on the number of state overlaps that a kernel head needs in `task`."""
    train_count = task.split_metadata.train_count
    if isinstance(task.action, Test):
        return train_count * task.scored_count
    return train_count * (train_count - 1) // 2


def _stores_private_samples(checkpoint: Checkpoint) -> bool:
    """Return whether the head of `checkpoint` stores training samples that come from a user's data."""
    head = checkpoint.model.head
    if head is None or not head.stores_samples:
        return False
    return checkpoint.task is not None and not checkpoint.task.is_builtin


def _count_operations(typed_stage: TypedStage) -> float:
    """Return the multiplications by weights for one sample. A convolution uses each weight at every position."""
    weight_count = typed_stage.num_weights
    if weight_count is None:
        weight_count = sum(
            prod(side or ASSUMED_FEATURE_COUNT for side in shape) for shape in typed_stage.weight_shapes.values()
        )
    position_count = prod(side or 1 for side in (typed_stage.output_shape or ())[1:])
    return typed_stage.runs_per_sample * weight_count * max(1, position_count / _CONVOLUTION_SPEEDUP)
