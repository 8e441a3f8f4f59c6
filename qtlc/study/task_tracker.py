"""Tracks which tasks of a study are pending and which have finished, in memory and in the step cache."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from qtlc.store.checksummed_json import CorruptFileError
from qtlc.store.outcomes import StepRecord
from qtlc.store.step_cache import StepCache
from qtlc.study.execution.jobs import Job, JobResult
from qtlc.study.task_graph import Run, Task, TaskGraph, TaskReference
from qtlc.study.tuning import TuningResult, select_best_candidate


class TaskTracker:
    """The execution state of a study's tasks.

    A tuned run requests its trials first, and the final tasks of its best candidate once all the trials have ended.

    Attributes:
        graph: The tasks of the study.
        records: The records of the finished and failed tasks, by key.
        pending: The requested tasks that have not finished and do not depend on a failure, by key, parents first.
        tuning_results: The selected candidate of each run whose trials have ended, or that has none.
        corrupt_step_count: The number of stored steps that were corrupt, and so are pending again.
    """

    def __init__(self, graph: TaskGraph, step_cache: StepCache) -> None:
        self.graph = graph
        self.records: dict[str, StepRecord] = {}
        self.pending: dict[str, Task] = {}
        self.tuning_results: dict[Run, TuningResult] = {}
        self.corrupt_step_count = 0
        self._step_cache = step_cache
        self._blocked_keys: set[str] = set()  # of the failed tasks and their descendants
        self._transient_failures: dict[str, str] = {}  # the messages of failures that a retry might avoid, by key
        self._waiting_runs: defaultdict[str, list[Run]] = defaultdict(list)  # by the key of a trial's last task
        self._pending_trial_counts: Counter[Run] = Counter()
        for run in graph.runs:
            for trial in run.trials:
                self._request_tasks(trial)
                if (key := trial[-1].task.key) in self.pending:
                    self._waiting_runs[key].append(run)
                    self._pending_trial_counts[run] += 1
            if not self._pending_trial_counts[run]:
                self._finish_tuning(run)

    def list_ready_tasks(self) -> list[Task]:
        """Return the pending tasks whose parents have finished."""
        return [task for task in self.pending.values() if self._is_ready(task)]

    def list_expected_tasks(self) -> list[Task]:
        """Return the pending tasks, and those that runs still being tuned would add if their first candidate won."""
        tasks = list(self.pending.values())
        for run in self.graph.runs:
            if run not in self.tuning_results:
                tasks += [task for _, _, task in run.candidates[0].final_tasks if task.key not in self.records]
        return list(dict.fromkeys(tasks))

    def create_job(self, task: Task) -> Job:
        """Return the job that runs `task`, with the checkpoints of its parent and its teacher."""
        teacher_task, teacher_setup_steps = task.teacher or (None, ())
        return Job(
            checkpoint=self._step_cache.read_checkpoint(task.parent.key) if task.parent else None,
            setup_steps=task.setup_steps,
            action=task.action,
            split_metadata=task.split_metadata,
            file_digests=task.file_digests,
            diagnostics=self.graph.diagnostics,
            settings=self.graph.settings,
            teacher_checkpoint=self._step_cache.read_checkpoint(teacher_task.key) if teacher_task else None,
            teacher_setup_steps=teacher_setup_steps,
        )

    def record_result(self, task: Task, result: JobResult) -> tuple[list[Task], list[Task]]:
        """Store the `result` of `task`, and finish the tuning of any run whose last trial it ends.

        Returns:
            The tasks that are no longer pending, which include the descendants of a failed task, and the tasks that
            have become ready.

        Raises:
            UserError: A file that `task` reads changed while it ran.
        """
        self.graph.start_resolver.check_files_unchanged(task.file_digests)
        record = result.record
        if result.is_cacheable:
            record = self._step_cache.save_step(task.key, record, result.checkpoint)
        self.records[task.key] = record

        ended_tasks = [task]
        if record.failure is not None:
            ended_tasks = list(_iterate_subtree(task))
            self._blocked_keys.update(ended_task.key for ended_task in ended_tasks)
            if not result.is_cacheable:
                self._transient_failures[task.key] = record.failure
        ended_tasks = [ended_task for ended_task in ended_tasks if ended_task.key in self.pending]
        for ended_task in ended_tasks:
            del self.pending[ended_task.key]

        previous_pending_count = len(self.pending)
        for ended_task in ended_tasks:
            for run in self._waiting_runs.pop(ended_task.key, ()):
                self._pending_trial_counts[run] -= 1
                if not self._pending_trial_counts[run]:
                    self._finish_tuning(run)
        added_tasks = islice(reversed(self.pending.values()), len(self.pending) - previous_pending_count)
        return ended_tasks, list(filter(self._is_ready, dict.fromkeys((*task.children, *added_tasks))))

    def _is_ready(self, task: Task) -> bool:
        return task.key in self.pending and (task.parent is None or task.parent.key not in self.pending)

    def _finish_tuning(self, run: Run) -> None:
        """Select the best candidate of `run`, and request its final tasks."""
        trial_keys = [reference.task.key for trial in run.trials for reference in trial]
        failures = [self._transient_failures[key] for key in trial_keys if key in self._transient_failures]
        if failures:  # selecting among the remaining candidates would make the result depend on the machine
            result = TuningResult(None, failure=failures[0])
        else:
            result = select_best_candidate(run, self.records, self.graph.study.tuning)
        self.tuning_results[run] = result
        if result.best_candidate is not None:
            self._request_tasks(result.best_candidate.final_tasks)

    def _request_tasks(self, references: Iterable[TaskReference]) -> None:
        """Load the stored record of each task in `references`, or mark it pending unless its parent is blocked."""
        for *_, task in references:
            if task.key in self.records or task.key in self.pending:
                continue
            if task.parent and task.parent.key in self._blocked_keys:
                self._blocked_keys.add(task.key)
            elif (record := self._load_record(task.key)) is None:
                self.pending[task.key] = task
            else:
                self.records[task.key] = record
                if record.failure is not None:
                    self._blocked_keys.add(task.key)

    def _load_record(self, key: str) -> StepRecord | None:
        try:
            return self._step_cache.load_step(key)
        except CorruptFileError:
            self.corrupt_step_count += 1
            return None


def _iterate_subtree(root: Task) -> Iterator[Task]:
    """Yield `root` and all its descendants."""
    stack = [root]
    while stack:
        task = stack.pop()
        yield task
        stack += task.children
