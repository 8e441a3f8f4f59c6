"""Expands the cells, seeds and folds of a study into a forest of distinct tasks.

A task's key is a hash of everything that determines its result, so equal work is one task however many runs request it.
Keys name the stored steps, and tests/golden pins them.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from qtlc.data.sources.builtin import Digits
from qtlc.diagnostics import Diagnostic, SpecError
from qtlc.ir.base.head import FittedHead
from qtlc.ir.data import Data, Fold, InnerFold
from qtlc.ir.records import compute_content_key
from qtlc.ir.reports import DIAGNOSTIC_KINDS, Plot
from qtlc.ir.steps import Action, LayerUpdate, Saved, Start, Step, Test, Train
from qtlc.ir.study import Candidate, Cell, Study
from qtlc.ir.tasks import get_task
from qtlc.model.controls.baselines import CONTROL_HYPERPARAMETERS
from qtlc.model.distillation import TeacherMarker, insert_teacher_steps, split_lineages
from qtlc.model.step_expansion import expand_steps
from qtlc.model.tuning import select_training_steps
from qtlc.study.settings import RunSettings
from qtlc.study.split_cache import SplitCache, SplitMetadata
from qtlc.study.start_resolution import ResolvedStart, StartResolver

NUMERICS_VERSION = 5  # part of every key; increment it when a change makes stored results stale
_PLACEHOLDER_DATA = Data(Digits())  # replaces the data of a step in its key

type _FoldAssigner = Callable[[Data], Data]


@dataclass(eq=False, slots=True)
class Task:
    """One fit or test, with the setup steps that lead to it from its parent's checkpoint.

    Attributes:
        key: The step key.
        creation_index: The order in which the graph created the task.
        parent: The fit whose checkpoint the task continues from, or None. It is never a test. A student's first task
            has its teacher's last fit as its parent, although its `start` discards that checkpoint.
        setup_steps: The `start`, `freeze`, `thaw` and `reinit` steps that are applied before `action`.
        action: The fit or test.
        split_metadata: The splits that `action` reads.
        start: The most recent `start` step, which gives the model.
        file_digests: The digest of each file that a `start` of this task or an ancestor reads, by path.
        teacher: The model that `action` distils from, if any.
        children: The tasks whose parent this is.
    """

    key: str
    creation_index: int
    parent: Task | None
    setup_steps: tuple[Start | LayerUpdate, ...]
    action: Action
    split_metadata: SplitMetadata
    start: ResolvedStart
    file_digests: dict[str, str]
    teacher: TeacherReference | None = None
    children: list[Task] = field(default_factory=list)

    @property
    def seed(self) -> int:
        """The seed of the task's run."""
        return self.split_metadata.seed

    @property
    def scored_count(self) -> int:
        """The number of samples in the split that a test scores."""
        on_validation = isinstance(self.action, Test) and self.action.on_validation
        return self.split_metadata.validation_count if on_validation else self.split_metadata.test_count

    @property
    def checkpoint_key(self) -> str:
        """The key of the task whose checkpoint holds the model after this task."""
        is_model_unchanged = isinstance(self.action, Test) and not self.setup_steps
        return self.parent.key if self.parent and is_model_unchanged else self.key


class TeacherReference(NamedTuple):
    """The teacher of a task: the checkpoint of its ancestor `task`, if any, after `setup_steps`."""

    task: Task | None
    setup_steps: tuple[Start | LayerUpdate, ...]


class TaskReference(NamedTuple):
    """One cell's reference to a task. It carries the names, which are in no key and may differ between cells.

    Attributes:
        step: The task's action, as this cell wrote it.
        model_name: This cell's name for the model.
        task: The shared task.
    """

    step: Action
    model_name: str
    task: Task


class CandidateRun(NamedTuple):
    """The tasks of one hyperparameter candidate in one run.

    Attributes:
        candidate: The tuned values and the steps that they give.
        trials: The tasks of each trial, which ends with a test on validation samples. Empty if nothing is selected.
        final_tasks: The tasks that run if this candidate is selected.
    """

    candidate: Candidate
    trials: list[list[TaskReference]]
    final_tasks: list[TaskReference]

    @property
    def inner_fold_count(self) -> int:
        """The number of inner folds, or 0 if the single trial uses the data's validation split."""
        return len(self.trials) if self.trials[0][-1].task.split_metadata.data.inner else 0


@dataclass(eq=False, slots=True)
class Run:
    """One cell with one seed and fold.

    Attributes:
        cell: The combination of swept values.
        seed: The seed.
        fold: The index of the fold, or None without cross-validation.
        candidates: The hyperparameter candidates. An untuned run has exactly one.
    """

    cell: Cell
    seed: int
    fold: int | None
    candidates: list[CandidateRun]

    @property
    def trials(self) -> list[list[TaskReference]]:
        """The trials of all the candidates."""
        return [trial for candidate_run in self.candidates for trial in candidate_run.trials]

    @property
    def expected_references(self) -> list[TaskReference]:
        """The tasks that the run executes if its first candidate is selected."""
        return [reference for references in (*self.trials, self.candidates[0].final_tasks) for reference in references]


class TaskGraph:
    """The distinct tasks of a study, and the runs that refer to them.

    Building the graph reads the data and checks it for leakage, so it raises UserError for invalid data or files.

    Attributes:
        study: The study.
        settings: The options that affect results.
        split_cache: The splits that the tasks read.
        diagnostics: The names of the optional measurements that the study's reports need from each test.
        tasks: Every task by key, parents before children.
        start_resolver: Locates and hashes the files of `start` steps.
        runs: The runs, ordered by cell, then seed, then fold.
    """

    def __init__(self, study: Study, settings: RunSettings) -> None:
        self.study = study
        self.settings = settings
        self.split_cache = SplitCache(settings.search_paths, study.first_seed)
        plot_kinds = {report.kind for report in study.reports if isinstance(report, Plot)}
        self.diagnostics = tuple(sorted(plot_kinds & DIAGNOSTIC_KINDS))
        self.tasks: dict[str, Task] = {}
        self.start_resolver = StartResolver(settings.search_paths)
        self._templates: dict[tuple[int, bool], list[_TaskTemplate]] = {}
        self._get_action_key = cache(self._compute_action_key)
        folds = [Fold(index, study.folds) for index in range(study.folds)] if study.folds else [None]
        # Build by seed and fold rather than by cell: each has its own splits, and the cache holds few of them.
        runs_by_repetition = [
            [self._build_run(cell, seed, fold) for cell in study.cells] for seed in study.seed_numbers for fold in folds
        ]
        self.runs = [run for cell_runs in zip(*runs_by_repetition, strict=True) for run in cell_runs]

    def list_expected_tasks(self) -> list[Task]:
        """Return the distinct tasks that run if the first candidate of every run is selected."""
        return list(dict.fromkeys(reference.task for run in self.runs for reference in run.expected_references))

    def _build_run(self, cell: Cell, seed: int, fold: Fold | None) -> Run:
        candidates = cell.candidates
        # Seeds that share a search have the same trial tasks, and so select the same candidate.
        search_seed = self.study.first_seed if self.study.tuning.once else seed
        max_candidate_count = self.study.tuning.trials
        if max_candidate_count and max_candidate_count < len(candidates):
            indices = np.random.default_rng(search_seed).choice(len(candidates), max_candidate_count, replace=False)
            candidates = tuple(candidates[index] for index in sorted(indices))
        run = Run(cell, seed, fold.index if fold else None, [])
        for candidate in candidates:
            assign_fold = _make_fold_assigner(candidate, fold)
            trials = self._build_trials(candidate, search_seed, assign_fold) if len(candidates) > 1 else []
            final_tasks = list(self._instantiate_tasks(self._get_templates(candidate), seed, assign_fold))
            run.candidates.append(CandidateRun(candidate, trials, final_tasks))
            if not trials:
                break
        return run

    def _build_trials(self, candidate: Candidate, seed: int, assign_fold: _FoldAssigner) -> list[list[TaskReference]]:
        """Return the trials that score `candidate`: one on the validation split, or else one for each inner fold."""
        templates = self._get_templates(candidate, is_trial=True)
        scored_data = assign_fold(templates[-1].action.data)
        metadata = self.split_cache.get_metadata(scored_data, seed)
        if metadata.validation_key is not None:
            return [list(self._instantiate_tasks(templates, seed, assign_fold))]
        fold_count = min(self.study.tuning.folds, self.split_cache.get_max_fold_count(metadata))
        if fold_count < 2 and dict(candidate.values).keys() <= CONTROL_HYPERPARAMETERS:
            return []  # the user did not request this tuning, so the control uses its default values
        if fold_count < 2:
            message = f"`tune` needs two training samples or groups of each class, and `{scored_data.name}` has one"
            raise SpecError(Diagnostic(message, scored_data.span, "raise `train=`"))

        def build_trial(inner: InnerFold) -> list[TaskReference]:
            return list(self._instantiate_tasks(templates, seed, lambda data: replace(assign_fold(data), inner=inner)))

        return [build_trial(InnerFold(scored_data, Fold(index, fold_count))) for index in range(fold_count)]

    def _get_templates(self, candidate: Candidate, is_trial: bool = False) -> list[_TaskTemplate]:
        """Return the cached templates of the steps of `candidate`, or of its fits and a validation test for a trial."""
        key = (id(candidate), is_trial)
        if key not in self._templates:
            steps = select_training_steps(candidate.steps) if is_trial else candidate.steps
            if is_trial and isinstance(fit := steps[-1], Train):
                test = Test(fit.data, "", device=fit.device, on_validation=True, is_trial=True, span=fit.span)
                steps = (*steps, test)
            self._templates[key] = [
                template for lineage in split_lineages(steps) for template in self._build_templates(lineage)
            ]
        return self._templates[key]

    def _build_templates(self, lineage: Sequence[Step]) -> Iterator[_TaskTemplate]:
        """Yield a template for each fit and test in `lineage`, with the setup steps since the previous fit.

        The fits of its teachers come first, so they are ancestors that enter its keys and leakage checks.
        """
        teachers: dict[tuple[Step, ...], _TeacherTemplate] = {}
        fit_count = 0
        has_fitted_weights = False  # whether the current model continues from the latest fit
        setup_steps: list[Start | LayerUpdate] = []
        setup_keys: list[str] = []
        saved_starts: list[ResolvedStart] = []
        file_digests: dict[str, str] = {}
        steps = insert_teacher_steps(lineage)
        for step in expand_steps(steps, lambda start: self.start_resolver.resolve_start(start).model):
            if isinstance(step, TeacherMarker):
                fit_index = fit_count - 1 if has_fitted_weights else None
                teachers[step.steps] = _TeacherTemplate(fit_index, tuple(setup_steps))
            elif isinstance(step, Start):
                resolved_start = self.start_resolver.resolve_start(step)
                if not step.keep:
                    setup_steps = []
                    has_fitted_weights = False
                if isinstance(step.model, Saved):
                    saved_starts.append(resolved_start)
                setup_steps.append(resolved_start.step)
                setup_keys.append(resolved_start.key)
                file_digests = file_digests | resolved_start.file_digests
            elif isinstance(step, LayerUpdate):
                setup_steps.append(step)
                setup_keys.append(compute_content_key(step))
            else:
                key = compute_content_key(*setup_keys, self._get_action_key(step))
                teacher = teachers[step.distill.teacher] if isinstance(step, Train) and step.distill else None
                yield _TaskTemplate(
                    key,
                    fit_count == 0,
                    tuple(setup_steps),
                    step,
                    resolved_start,
                    file_digests,
                    tuple(saved_starts),
                    teacher,
                )
                if not isinstance(step, Test):
                    setup_steps = []
                    setup_keys = []
                    saved_starts = []
                    fit_count += 1
                    has_fitted_weights = True

    def _compute_action_key(self, step: Action) -> str:
        """Return the key of the settings of `step`. It omits a test's name, and the data, which are keyed later."""
        anonymous_step = replace(step, data=_PLACEHOLDER_DATA)
        diagnostics: tuple[str, ...] = ()
        if isinstance(anonymous_step, Test):
            anonymous_step = replace(anonymous_step, name="")
            if not anonymous_step.is_trial:
                diagnostics = self.diagnostics
        learning_task = get_task(step.data.source)  # selects the head
        return compute_content_key(
            NUMERICS_VERSION, self.settings.backend, self.settings.gpu, anonymous_step, diagnostics, learning_task
        )

    def _instantiate_tasks(
        self, templates: list[_TaskTemplate], seed: int, assign_fold: _FoldAssigner
    ) -> Iterator[TaskReference]:
        """Yield the task of each template for `seed` and a fold, after a leakage check. New tasks join the graph."""
        fits: list[Task] = []
        training_sources: list[SplitMetadata | ResolvedStart] = []
        for template in templates:
            if template.is_root:
                fits = []
                training_sources = []
            parent = fits[-1] if fits else None
            step = template.action
            metadata = self.split_cache.get_metadata(assign_fold(step.data), seed)
            training_sources += template.saved_starts
            if isinstance(step, Train | Test):
                for training_source in training_sources:
                    self.split_cache.check_no_leakage(training_source, metadata, _uses_test_split(step))
            key = _compute_task_key(parent, template, metadata)
            task = self.tasks.get(key)
            if task is None:
                task = Task(
                    key=key,
                    creation_index=len(self.tasks),
                    parent=parent,
                    setup_steps=template.setup_steps,
                    action=step,
                    split_metadata=metadata,
                    start=template.start,
                    file_digests=template.file_digests,
                    teacher=_resolve_teacher(template, fits),
                )
                self.tasks[key] = task
                if parent:
                    parent.children.append(task)
            yield TaskReference(step, template.start.model.name, task)
            if not isinstance(step, Test):
                fits.append(task)
                training_sources.append(metadata)


def _resolve_teacher(template: _TaskTemplate, fits: Sequence[Task]) -> TeacherReference | None:
    """Return the teacher of `template`, given the `fits` of its ancestors. Raise SpecError if it is uncalibrated."""
    if template.teacher is None:
        return None
    fit_index, setup_steps = template.teacher
    if fit_index is None:
        return TeacherReference(None, setup_steps)
    task = fits[fit_index]
    data = task.split_metadata.data
    is_inner_fold = data.inner is not None and data.inner.data == replace(data, inner=None)
    if is_inner_fold and isinstance(task.start.model.head, FittedHead):
        message = f"`tune` does not calibrate the fitted head of the teacher `{task.start.model.name}` on inner folds"
        hint = f"add `validation=n` to `{data.name}`, or give the teacher `head linear`"
        raise SpecError(Diagnostic(message, template.action.span, hint))
    return TeacherReference(task, setup_steps)


def _uses_test_split(step: Action) -> bool:
    if isinstance(step, Test):
        return not step.on_validation
    return isinstance(step, Train) and step.monitor


def _compute_task_key(parent: Task | None, template: _TaskTemplate, metadata: SplitMetadata) -> str:
    """Return the step key, which covers the parent, the template, the seed and only the splits that the step reads."""
    split_keys = (
        None if isinstance(template.action, Test) else metadata.train_key,
        metadata.validation_key,
        metadata.test_key if _uses_test_split(template.action) else None,
    )
    parent_key = None if parent is None else parent.key
    return hashlib.sha256(repr((parent_key, template.key, metadata.seed, split_keys)).encode()).hexdigest()[:32]


def _make_fold_assigner(candidate: Candidate, fold: Fold | None) -> _FoldAssigner:
    """Return a function that assigns `fold` to any data that could share a sample with a test of `candidate`.

    Other data are left without a fold, so pretraining on them is one task for all the folds.
    """
    if fold is None:
        return lambda data: data
    test_data = [step.data for step in candidate.steps if isinstance(step, Test)]

    def assign_fold(data: Data) -> Data:
        if any(_can_share_samples(data, other) for other in test_data):
            return replace(data, fold=fold)
        return data

    return assign_fold


def _can_share_samples(first: Data, second: Data) -> bool:
    if first.source != second.source:
        return False
    if not first.source.is_builtin:  # in a user's file, a group may span two classes
        return True
    return not (first.classes and second.classes and set(first.classes).isdisjoint(second.classes))


class _TeacherTemplate(NamedTuple):
    """A `TeacherReference` whose task is the fit at `fit_index` among the ancestors, counted from the root."""

    fit_index: int | None
    setup_steps: tuple[Start | LayerUpdate, ...]


class _TaskTemplate(NamedTuple):
    """The part of a task that is the same for every seed and fold.

    Attributes:
        key: The content key of the setup steps and the action.
        is_root: Whether the task is independent of the fits before it.
        setup_steps: As in `Task`.
        action: As in `Task`.
        start: As in `Task`.
        file_digests: As in `Task`.
        saved_starts: The setup steps that start a saved model.
        teacher: The model that `action` distils from, if any.
    """

    key: str
    is_root: bool
    setup_steps: tuple[Start | LayerUpdate, ...]
    action: Action
    start: ResolvedStart
    file_digests: dict[str, str]
    saved_starts: tuple[ResolvedStart, ...]
    teacher: _TeacherTemplate | None
