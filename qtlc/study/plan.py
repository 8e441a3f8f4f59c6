"""Summarises the work and the estimated cost of a study without running it, for `qtlc plan`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from qtlc.analysis.measurement_groups import group_observables
from qtlc.devices.emulation import estimate_device_cost
from qtlc.ir.devices import NamedDevice
from qtlc.ir.model import Model
from qtlc.ir.rewriting import to_measurable_circuit
from qtlc.ir.steps import Test, Train
from qtlc.ir.study import Axis
from qtlc.study.cost_estimation import StudyCosts, count_circuit_runs, count_overlaps
from qtlc.study.execution.ground_state_solving import choose_solver_count
from qtlc.study.execution.scheduler import WORKER_START_SECONDS, choose_worker_count
from qtlc.study.ground_states import describe_problems, list_unsolved_problems
from qtlc.study.step_names import describe_step
from qtlc.study.task_graph import Task, TaskGraph


@dataclass(frozen=True)
class ModelPlan:
    """The size and estimated cost of one distinct model of a study.

    Attributes:
        name: The name of the model in the spec.
        labels: The labels, as "axis=label", that every cell with this model has, on axes with more than one label.
        sizes: The size of the model, as in `Row.sizes`.
        measurement_group_count: The number of groups of observables that can be measured together.
        fit_count: The number of distinct fits.
        seconds: The estimated time of its fits and tests on one core.
    """

    name: str
    labels: tuple[str, ...]
    sizes: dict[str, int]
    measurement_group_count: int
    fit_count: int
    seconds: float


@dataclass(frozen=True)
class StepShots:
    """The shots of one statement of a study, over all of its distinct fits or tests.

    Attributes:
        description: The statement, such as "train digits (line 12)".
        task_shots: The shots of each fit or test.
        is_estimate: Whether a stopping criterion decides the number, so that `task_shots` are typical values.
    """

    description: str
    task_shots: tuple[int, ...]
    is_estimate: bool


@dataclass(frozen=True)
class StudyPlan:
    """The size and estimated cost of a study.

    Attributes:
        name: The name of the study.
        axes: The swept axes.
        cell_count: The number of cells.
        seed_count: The number of seeds.
        fold_count: The number of cross-validation folds, or None.
        requested_fit_count: The number of fits that the runs request, before equal fits are merged.
        fit_count: The number of distinct fits.
        test_count: The number of distinct tests.
        models: The plan of each distinct model.
        core_seconds: The estimated time on one core.
        worker_count: The number of workers that a run would use on this machine.
        wall_seconds: The estimated time with those workers, including their start-up.
        worker_bytes: The estimated peak memory of one worker.
        step_shots: The shots of each statement that takes any.
        data_summaries: A summary of each data set and its splits.
        notes: Notes on the data, the cost of the steps on named devices, and the ground states to compute.
    """

    name: str
    axes: tuple[Axis, ...]
    cell_count: int
    seed_count: int
    fold_count: int | None
    requested_fit_count: int
    fit_count: int
    test_count: int
    models: tuple[ModelPlan, ...]
    core_seconds: float
    worker_count: int
    wall_seconds: float
    worker_bytes: int
    step_shots: tuple[StepShots, ...]
    data_summaries: tuple[str, ...]
    notes: tuple[str, ...]


def plan_study(graph: TaskGraph) -> StudyPlan:
    """Return the plan of the study in `graph`. Raise UserError if its dry run finds an invalid step."""
    study = graph.study
    tasks = graph.list_expected_tasks()
    costs = StudyCosts(graph)
    fit_count = _count_fits(tasks)
    seconds = costs.sum_seconds(tasks)
    worker_count = choose_worker_count(fit_count, seconds, costs.worker_bytes)
    wall_seconds = WORKER_START_SECONDS + costs.planning_seconds * min(worker_count, 2) + seconds / worker_count
    notes = [*graph.split_cache.notes, *describe_device_costs(tasks, costs)]
    if problems := list_unsolved_problems(graph, tasks):
        solver_seconds = sum(problem.estimate_seconds() for problem in problems)
        seconds += solver_seconds
        wall_seconds += solver_seconds / choose_solver_count(problems)
        notes.append(describe_problems(problems))
    return StudyPlan(
        name=study.name,
        axes=study.axes,
        cell_count=len(study.cells),
        seed_count=study.seeds,
        fold_count=study.folds,
        requested_fit_count=_count_fits(reference.task for run in graph.runs for reference in run.expected_references),
        fit_count=fit_count,
        test_count=sum(isinstance(task.action, Test) for task in tasks),
        models=tuple(_plan_models(graph, costs)),
        core_seconds=seconds,
        worker_count=worker_count,
        wall_seconds=wall_seconds,
        worker_bytes=costs.worker_bytes,
        step_shots=tuple(_plan_shots(graph, costs)),
        data_summaries=tuple(graph.split_cache.summaries),
        notes=tuple(notes),
    )


def describe_device_costs(tasks: Iterable[Task], costs: StudyCosts) -> Iterator[str]:
    """Yield, for each circuit that `tasks` run on a named device, a line with its circuit, gate and shot counts."""
    run_counts: Counter[tuple[Model, int, NamedDevice]] = Counter()
    for task in tasks:
        device = task.action.device
        if not isinstance(device, NamedDevice):
            continue
        model = task.start.model
        for index, run_count in enumerate(_count_device_runs(task, costs.get_shot_count(task) // device.shots)):
            run_counts[model, index, device] += run_count
    for (model, index, device), run_count in run_counts.items():
        yield f"{model.name}: {estimate_device_cost(to_measurable_circuit(model.circuits[index]), device, run_count)}"


def _count_device_runs(task: Task, measured_circuit_count: int) -> list[int]:
    """Divide the measured circuits of `task` among the model's circuits, and return how often each of those runs."""
    circuits = task.start.model.circuits
    runs_per_sample = count_circuit_runs(task)
    circuits_per_sample = sum(
        run_count * circuit.num_copies * len(group_observables(circuit.observables))
        for circuit, run_count in zip(circuits, runs_per_sample, strict=True)
        if not circuit.outputs_state
    )
    if not circuits_per_sample:
        return [measured_circuit_count] * len(circuits)
    overlap_count = min(count_overlaps(task), measured_circuit_count) if circuits[-1].outputs_state else 0
    sample_count = (measured_circuit_count - overlap_count) // circuits_per_sample
    return [
        overlap_count if circuit.outputs_state else run_count * sample_count
        for circuit, run_count in zip(circuits, runs_per_sample, strict=True)
    ]


def _plan_shots(graph: TaskGraph, costs: StudyCosts) -> Iterator[StepShots]:
    """Yield the shots of each statement that takes any. A task that statements share counts under the first."""
    descriptions: dict[Task, str] = {}
    for run in graph.runs:
        for step, _, task in run.expected_references:
            if costs.get_shot_count(task):
                descriptions.setdefault(task, describe_step(step))
    for description in dict.fromkeys(descriptions.values()):
        tasks = [task for task in descriptions if descriptions[task] == description]
        is_estimate = any(
            isinstance(task.action, Train) and not task.action.has_budget and costs.get_step_count(task)
            for task in tasks
        )
        yield StepShots(description, tuple(map(costs.get_shot_count, tasks)), is_estimate)


def _count_fits(tasks: Iterable[Task]) -> int:
    return sum(not isinstance(task.action, Test) for task in tasks)


def _plan_models(graph: TaskGraph, costs: StudyCosts) -> Iterator[ModelPlan]:
    """Yield the plan of each distinct model in `graph`."""
    swept_axes = [(index, axis.name) for index, axis in enumerate(graph.study.axes) if len(axis.labels) > 1]
    tasks_by_model: dict[object, dict[Task, None]] = {}
    labels_by_model: dict[object, list[str]] = {}
    for run in graph.runs:
        cell_labels = [f"{name}={run.cell.labels[index]}" for index, name in swept_axes]
        for _, name, task in run.expected_references:
            # All the candidates of a tuned model are one entry, which shows the size of the first.
            key: object = (id(run.cell), name) if run.trials else task.start.key
            tasks_by_model.setdefault(key, {})[task] = None
            labels_by_model[key] = [label for label in labels_by_model.get(key, cell_labels) if label in cell_labels]
    for key, tasks in tasks_by_model.items():
        start = next(iter(tasks)).start
        model = start.model
        sizes = costs.model_sizes.get(start.key, {})
        group_count = sum(len(group_observables(circuit.observables)) for circuit in model.circuits)
        yield ModelPlan(
            model.name, tuple(labels_by_model[key]), sizes, group_count, _count_fits(tasks), costs.sum_seconds(tasks)
        )
