"""The interface between the scheduler and a set of workers."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from qtlc.study.execution.jobs import Job, JobResult


class WorkerLostError(Exception):
    """A worker died or disconnected before it returned a result."""


class WorkerPool(Protocol):
    """A set of workers, each of which runs one job at a time."""

    def list_workers(self) -> list[str]:
        """Return the names of the workers that are currently available."""

    def submit_job(self, worker: str, job: Job) -> Future[JobResult]:
        """Start `job` on the idle `worker`. The returned future raises WorkerLostError if that worker dies."""

    def submit_call[T](self, worker: str, function: Callable[[], T]) -> Future[T]:
        """Start the picklable `function` on the idle `worker`, as `submit_job` starts a job."""

    def close(self) -> None:
        """Release the workers, and abandon the jobs in progress."""
