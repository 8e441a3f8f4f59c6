"""Runs a job on a cluster worker, where local copies replace the files that it reads."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from qtlc import __version__
from qtlc.data import Splits, get_cache_directory
from qtlc.diagnostics import UserError
from qtlc.ir.records import compute_content_key
from qtlc.ir.steps import LayerUpdate, Saved, Start
from qtlc.store import write_atomically
from qtlc.store.checkpoint import Checkpoint
from qtlc.study.execution.jobs import Job, JobResult
from qtlc.study.start_resolution import map_model_paths, map_start_paths

if TYPE_CHECKING:
    from qtlc.study.execution.job_executor import JobExecutor

_EXECUTION_LOCK = Lock()  # caches and random states are per process, and Dask may run several threads


def call_remotely[T](version: str, function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)`, or raise UserError unless this worker has the sender's `version` of qtlc."""
    if version != __version__:
        raise UserError(f"a worker has qtlc {__version__}, and this machine has {version}; install the same on both")
    return function(*arguments)


def run_remote_job(job: Job, splits: Splits, *contents: bytes) -> JobResult:
    """Run `job` in this process, and return a result whose checkpoint refers to the sender's paths.

    Args:
        job: The job, with the sender's paths.
        splits: The samples of the job.
        *contents: The content of each file in `job.file_digests`, in order.
    """
    with _EXECUTION_LOCK:
        local_paths = _store_local_copies(job, dict(zip(job.file_digests, contents, strict=True)))
        local_job = replace(
            job,
            setup_steps=_map_setup_paths(job.setup_steps, local_paths),
            checkpoint=job.checkpoint and _map_checkpoint_paths(job.checkpoint, local_paths),
            teacher_setup_steps=_map_setup_paths(job.teacher_setup_steps, local_paths),
            teacher_checkpoint=job.teacher_checkpoint and _map_checkpoint_paths(job.teacher_checkpoint, local_paths),
        )
        result = _get_executor().run_job(local_job, splits)
    if result.checkpoint is None:
        return result
    original_paths = {local_path: path for path, local_path in local_paths.items()}
    return replace(result, checkpoint=_map_checkpoint_paths(result.checkpoint, original_paths))


@cache
def _get_executor() -> JobExecutor:
    from qtlc.study.execution.job_executor import JobExecutor

    return JobExecutor()


def _store_local_copies(job: Job, contents: dict[str, bytes]) -> dict[str, str]:
    """Write the `contents` of the files of `job` to the cache, and return each local path by its original path.

    A saved model refers to its backbone's file, so its copy is rewritten to refer to the copy of that file.
    """
    setup_steps = (*job.setup_steps, *job.teacher_setup_steps)
    checkpoint_paths = {
        step.model.path for step in setup_steps if isinstance(step, Start) and isinstance(step.model, Saved)
    }
    local_weight_paths = {
        path: _store_received_file(job.file_digests[path] + Path(path).suffix, contents[path])
        for path in contents.keys() - checkpoint_paths
    }
    files_key = compute_content_key(*job.file_digests.values())
    return local_weight_paths | {
        path: _store_received_file(
            f"{job.file_digests[path]}-{files_key}", _map_checkpoint_paths(contents[path], local_weight_paths)
        )
        for path in checkpoint_paths
    }


def _store_received_file(name: str, content: bytes) -> str:
    """Write `content` to the cache as `name`, unless that file exists, and return its path."""
    path = get_cache_directory() / "received" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    return str(path)


def _map_setup_paths(steps: tuple[Start | LayerUpdate, ...], paths: dict[str, str]) -> tuple[Start | LayerUpdate, ...]:
    """Return `steps` with each file path replaced according to `paths`."""
    return tuple(map_start_paths(step, paths.__getitem__) if isinstance(step, Start) else step for step in steps)


def _map_checkpoint_paths(checkpoint_bytes: bytes, paths: dict[str, str]) -> bytes:
    """Return `checkpoint_bytes` with each file path in its model replaced according to `paths`."""
    if not paths:
        return checkpoint_bytes
    checkpoint = Checkpoint.from_bytes(checkpoint_bytes)
    return replace(checkpoint, model=map_model_paths(checkpoint.model, lambda path: paths.get(path, path))).to_bytes()
