"""Assembles the results of a study from the records of its tasks."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from qtlc.data import render_preview
from qtlc.ir.circuit import Circuit
from qtlc.ir.data import Corruption
from qtlc.ir.records import to_json
from qtlc.ir.reports import CONTROL_AXIS, CONTROL_NAMES, ORIGINAL_LABEL
from qtlc.ir.steps import Start, Test
from qtlc.store import CorruptionPreview, Evaluation, Failure, Fit, Provenance, Row, StudyResults
from qtlc.store.outcomes import SCORES_KEY
from qtlc.store.step_cache import get_checkpoint_name
from qtlc.study.lineage import depends_on_seed, is_selection_set
from qtlc.study.shots import MitigationIdentities, count_step_shots
from qtlc.study.step_names import describe_step
from qtlc.study.task_graph import Run, TaskGraph
from qtlc.study.task_tracker import TaskTracker

# Limits on the circuits that a report draws.
_MAX_CIRCUITS = 12
_MAX_OPERATIONS = 400


def collect_results(tracker: TaskTracker, provenance: Provenance) -> StudyResults:
    """Return the results of the tasks that `tracker` has finished, with a completed `provenance`.

    Only the tasks of the current graph are read, so a result of an earlier spec or of earlier data cannot appear.
    """
    graph = tracker.graph
    study = graph.study
    rows: list[Row] = []
    failures: list[Failure] = []
    unfinished_count = 0
    identities = MitigationIdentities(study)
    for run in graph.runs:
        run_results = _collect_run(tracker, run, identities)
        rows += run_results.rows
        failures += run_results.failures
        if not run_results.is_finished:
            unfinished_count += 1
    distinct_steps = dict.fromkeys(step for cell in study.cells for step in cell.steps)
    return StudyResults(
        name=study.name,
        axes=study.axes,
        seeds=study.seeds,
        rows=tuple(rows),
        reports=study.reports,
        failures=tuple(failures),
        samples=tuple(_create_corruption_previews(graph)),
        provenance=replace(
            provenance,
            versions=_collect_versions(tracker),
            notes=list(graph.split_cache.notes),
            data=list(graph.split_cache.summaries),
            steps=list(map(to_json, distinct_steps)),
        ),
        unfinished=unfinished_count,
        folds=study.folds,
        circuits=_collect_circuits(tracker),
    )


class _RunResults(NamedTuple):
    rows: list[Row]
    failures: list[Failure]
    is_finished: bool


def _collect_run(tracker: TaskTracker, run: Run, identities: MitigationIdentities) -> _RunResults:
    """Return the rows and failures of `run`, up to its first unfinished task."""
    tuning_result = tracker.tuning_results.get(run)
    if tuning_result is None:
        return _RunResults([], [], is_finished=False)
    candidate_run = tuning_result.best_candidate
    if candidate_run is None:
        failure = Failure(run.cell.labels, run.seed, "tune", tuning_result.failure, run.fold)
        return _RunResults([], [failure], is_finished=True)

    graph = tracker.graph
    rows: list[Row] = []
    failures: list[Failure] = []
    fits_by_key: dict[str, tuple[Fit, ...]] = {}  # for each successful fit, the `train` steps up to and including it
    for step, model_name, task in candidate_run.final_tasks:
        if task.parent and task.parent.key not in fits_by_key:  # an ancestor failed
            continue
        # The fits of a teacher are ancestors of its student's, and are not part of the student's training.
        is_new_model = any(isinstance(setup, Start) and not setup.keep for setup in task.setup_steps)
        fits = fits_by_key[task.parent.key] if task.parent and not is_new_model else ()
        metadata = task.split_metadata
        record = tracker.records.get(task.key)
        if record is None:
            return _RunResults(rows, failures, is_finished=False)
        if record.failure is not None:
            failure = Failure(run.cell.labels, run.seed, describe_step(step), record.failure, run.fold)
            if failure not in failures:  # a teacher's tasks are listed again before its student's
                failures.append(failure)
        elif record.history is not None:
            fit = Fit(task.key, step.data.name, metadata.train_key, record.seconds, record.history)
            fits_by_key[task.key] = (*fits, fit)
        elif not isinstance(step, Test):
            fits_by_key[task.key] = fits
        elif record.evaluation is not None:
            validation_key = metadata.validation_key if step.on_validation else None
            identity = identities.get_identity(run.cell, step.name)
            row = Row(
                labels=run.cell.labels,
                seed=run.seed,
                test=step.name,
                evaluation=record.evaluation if graph.study.folds else _drop_scores(record.evaluation),
                fits=fits,
                data_key=validation_key or metadata.test_key,
                model=model_name,
                sizes=record.sizes,
                checkpoint=get_checkpoint_name(task.key if record.checkpoint_digest else task.checkpoint_key),
                key=task.key,
                fold=run.fold,
                tuned_values=tuning_result.tuned_values,
                test_set=graph.split_cache.get_test_set(metadata, step.on_validation),
                is_random=depends_on_seed(task, candidate_run, tracker.records),
                is_selection_set=is_selection_set(task, candidate_run),
                step_shots=count_step_shots(task, run, candidate_run, tracker.records),
                mitigation=identity.mitigation,
                unmitigated_key=identity.unmitigated_key,
            )
            rows.append(row)
    return _RunResults(rows, failures, is_finished=True)


def _drop_scores(evaluation: Evaluation) -> Evaluation:
    """Return `evaluation` without the class scores, which only the pooling of folds reads."""
    return replace(evaluation, per_item={key: text for key, text in evaluation.per_item.items() if key != SCORES_KEY})


def _collect_versions(tracker: TaskTracker) -> dict[str, str]:
    """Return the versions of each library, comma-separated. Steps from different runs or machines may differ."""
    versions_by_library: defaultdict[str, set[str]] = defaultdict(set)
    for record in tracker.records.values():
        for name, version in record.versions.items():
            versions_by_library[name].add(version)
    return {name: ", ".join(sorted(versions)) for name, versions in versions_by_library.items()}


def _collect_circuits(tracker: TaskTracker) -> tuple[tuple[str, Circuit], ...]:
    """Return the titled circuits that the first seed tested, except those of controls, which derive from them."""
    study = tracker.graph.study
    titles: dict[Circuit, str] = {}
    visited_start_keys: set[str] = set()
    for run in tracker.graph.runs:
        tuning_result = tracker.tuning_results.get(run)
        if run.seed != study.first_seed or tuning_result is None or tuning_result.best_candidate is None:
            continue
        axis_labels = zip(study.axes, run.cell.labels, strict=True)
        labels = {axis.name: label for axis, label in axis_labels if len(axis.labels) > 1}
        if labels.pop(CONTROL_AXIS, ORIGINAL_LABEL) in CONTROL_NAMES:
            continue
        candidate_run = tuning_result.best_candidate
        settings = ", ".join(f"{name} = {label}" for name, label in (*labels.items(), *candidate_run.candidate.values))
        for step, model_name, task in candidate_run.final_tasks:
            if isinstance(step, Test) and task.start.key not in visited_start_keys and len(titles) < _MAX_CIRCUITS:
                visited_start_keys.add(task.start.key)
                title = f"Model {model_name}, as at {settings}" if settings else f"Model {model_name}"
                for circuit in task.start.model.circuits:
                    titles.setdefault(circuit, title)
    return tuple((title, circuit) for circuit, title in titles.items() if len(circuit.operations) <= _MAX_OPERATIONS)


def _create_corruption_previews(graph: TaskGraph) -> Iterator[CorruptionPreview]:
    """Yield a preview for each distinct pair of test name and corruption, from the first seed's samples."""
    visited_tests: set[tuple[str, Corruption]] = set()
    for run in graph.runs:
        if run.seed != graph.study.first_seed:
            continue
        for step, _, task in run.candidates[0].final_tasks:
            if not isinstance(step, Test) or step.corrupt is None or (step.name, step.corrupt) in visited_tests:
                continue
            visited_tests.add((step.name, step.corrupt))
            split = graph.split_cache.get_splits(task.split_metadata).test
            yield CorruptionPreview(
                test=step.name,
                corruption=f"{step.corrupt.kind}({step.corrupt.amount:g})",
                clean=b64encode(render_preview(split)).decode(),
                corrupted=b64encode(render_preview(split.apply_corruption(step.corrupt, 0))).decode(),
            )
