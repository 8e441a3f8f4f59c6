"""A worker pool on a Dask cluster. Each job is sent with its data and files, so no shared file system is needed."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from qtlc import __version__
from qtlc.diagnostics import UserError
from qtlc.study.execution.cluster_worker import call_remotely, run_remote_job
from qtlc.study.execution.jobs import Job, JobResult
from qtlc.study.execution.pool import WorkerLostError, WorkerPool
from qtlc.study.split_cache import SplitCache

if TYPE_CHECKING:
    from distributed import Future as DaskFuture

_CONNECT_TIMEOUT_SECONDS = 10
_REFRESH_INTERVAL_SECONDS = 1.0
_MAX_SCATTERED_PER_WORKER = 8


class ClusterPool(WorkerPool):
    """The workers of the Dask scheduler at an address."""

    def __init__(self, address: str, split_cache: SplitCache) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UserError('--scheduler needs Dask: pip install "dask[distributed]"') from None
        try:
            self._client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            hint = "`dask scheduler` starts one, and prints its address"
            raise UserError(f"no Dask scheduler answers at {address} ({error}); {hint}") from None
        self._split_cache = split_cache
        self._scattered_data: dict[str, DaskFuture] = {}  # by content key, least recently used first
        self._workers: list[str] = []
        self._last_refresh_time = -_REFRESH_INTERVAL_SECONDS

    def list_workers(self) -> list[str]:
        if self._client.status != "running":
            raise ConnectionError("the connection to the Dask scheduler was lost")
        if time.monotonic() - self._last_refresh_time >= _REFRESH_INTERVAL_SECONDS:
            self._workers = sorted(self._client.nthreads())
            self._last_refresh_time = time.monotonic()
        return self._workers

    def submit_job(self, worker: str, job: Job) -> Future[JobResult]:
        try:
            splits = self._scatter_once(
                job.split_metadata.key,
                lambda: self._split_cache.get_splits(job.split_metadata).to_self_contained(),
                worker,
            )
            files = [
                self._scatter_once(digest, Path(path).read_bytes, worker) for path, digest in job.file_digests.items()
            ]
        except WorkerLostError as error:
            time.sleep(_REFRESH_INTERVAL_SECONDS)  # lets Dask drop the worker, so the retry goes to another
            future: Future[JobResult] = Future()
            future.set_exception(error)
            return future
        job = replace(job, local_rank=get_local_rank(worker, self._workers))
        return self._submit(worker, run_remote_job, job, splits, *files)

    def submit_call[T](self, worker: str, function: Callable[[], T]) -> Future[T]:
        return self._submit(worker, function)

    def close(self) -> None:
        with suppress(OSError):
            self._client.close()

    def _submit[T](self, worker: str, function: Callable[..., T], *arguments: object) -> Future[T]:
        """Start `function(*arguments)`, preferably on `worker`. Dask replaces each of its futures with its content."""
        future: Future[T] = Future()
        placement = {"workers": [worker], "allow_other_workers": True}
        dask_future = self._client.submit(call_remotely, __version__, function, *arguments, pure=False, **placement)
        # The callback's closure also keeps `dask_future` alive, without which Dask would drop the call.
        dask_future.add_done_callback(lambda _: _forward_result(dask_future, future))
        return future

    def _scatter_once(self, key: str, load_content: Callable[[], object], worker: str) -> DaskFuture:
        """Return the Dask future of the content `key`. Unless the cluster holds it, load it and send it to `worker`."""
        scattered = self._scattered_data.pop(key, None)
        if scattered is None or scattered.status != "finished":
            content = load_content()
            try:
                destinations = [worker] if worker in self._client.nthreads() else None
                [scattered] = self._client.scatter([content], workers=destinations, hash=False)
            except OSError as error:
                raise WorkerLostError(type(error).__name__) from error
        self._scattered_data[key] = scattered
        while len(self._scattered_data) > _MAX_SCATTERED_PER_WORKER * max(1, len(self._workers)):
            del self._scattered_data[next(iter(self._scattered_data))]
        return scattered


def get_local_rank(worker: str, workers: list[str]) -> int:
    """Return the index of the address `worker` among the sorted `workers` on the same host."""
    return sum(other < worker and urlsplit(other).hostname == urlsplit(worker).hostname for other in workers)


def _forward_result[T](dask_future: DaskFuture, future: Future[T]) -> None:
    """Copy the outcome of `dask_future` to `future`, and convert Dask's own errors to WorkerLostError."""
    try:
        future.set_result(dask_future.result())
    except (UserError, OSError) as error:
        future.set_exception(error)
    except ImportError as error:
        future.set_exception(UserError(f"a worker lacks a package ({error}); install qtlc on every machine"))
    except BaseException as error:  # Dask cancels a job whose data were lost with a worker
        future.set_exception(WorkerLostError(type(error).__name__))
