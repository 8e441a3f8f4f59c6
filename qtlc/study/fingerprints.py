"""Writes the fingerprint file of each checkpoint that needs one. It runs in the main process, never on a worker."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from qtlc.data.dataset import load_dataset
from qtlc.data.fingerprints import create_split_fingerprints
from qtlc.diagnostics import UserError
from qtlc.ir.fingerprints import Fingerprints
from qtlc.ir.steps import Start, Test
from qtlc.ir.training_sources import describe_training_source
from qtlc.store.fingerprint_file import get_fingerprint_path, save_fingerprints
from qtlc.store.step_cache import get_checkpoint_name
from qtlc.study.split_cache import MAX_CACHED_SPLITS, SplitMetadata
from qtlc.study.task_graph import Task
from qtlc.study.task_tracker import TaskTracker


def save_study_fingerprints(tracker: TaskTracker, output_directory: Path) -> None:
    """Write the missing fingerprint files for the checkpoints of `tracker` in `output_directory`.

    The checkpoints of tuning trials get none.
    """
    graph = tracker.graph

    @lru_cache(maxsize=MAX_CACHED_SPLITS)
    def get_split_fingerprints(metadata: SplitMetadata) -> Fingerprints:
        if not describe_training_source(metadata.data).needs_fingerprints:
            return Fingerprints()
        return create_split_fingerprints(
            load_dataset(metadata.data.source, graph.settings.search_paths), graph.split_cache.get_splits(metadata)
        )

    def collect_fingerprints(task: Task) -> Fingerprints:
        fingerprints = collect_fingerprints(task.parent) if task.parent else Fingerprints()
        teacher_setup_steps = task.teacher.setup_steps if task.teacher else ()
        for step in (*task.setup_steps, *teacher_setup_steps):
            if isinstance(step, Start):
                fingerprints |= graph.start_resolver.resolve_start(step).fingerprints
        if not isinstance(task.action, Test):
            fingerprints |= get_split_fingerprints(task.split_metadata)
        return fingerprints

    tasks: set[Task] = set()
    for result in tracker.tuning_results.values():
        if result.best_candidate is not None:
            tasks.update(reference.task for reference in result.best_candidate.final_tasks)
    for task in sorted(tasks, key=lambda task: task.creation_index):
        path = output_directory / get_checkpoint_name(task.key)
        if path.exists() and not get_fingerprint_path(path).exists():
            # If the data changed during the run, the file stays missing, and `saved(...)` then asks for `unseen=true`.
            with suppress(UserError):
                fingerprints = collect_fingerprints(task)
                if fingerprints.splits:
                    save_fingerprints(path, fingerprints)
