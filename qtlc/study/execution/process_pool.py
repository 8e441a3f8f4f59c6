"""A pool of worker processes on this machine.

Each worker is a new interpreter that imports only qtlc. `multiprocessing` would run the user's script again in it, and
loky would restart a worker whose caches grow.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from qtlc.study.execution.jobs import Job, JobResult
from qtlc.study.execution.pool import WorkerLostError, WorkerPool

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "RAYON_NUM_THREADS"), "1"
)


class ProcessPool(WorkerPool):
    """A fixed number of local worker processes. A dead worker is restarted when it is next given a job."""

    def __init__(self, worker_count: int) -> None:
        self._processes = {f"worker {index}": _start_worker() for index in range(worker_count)}
        self._threads = ThreadPoolExecutor(worker_count)

    def list_workers(self) -> list[str]:
        return list(self._processes)

    def submit_job(self, worker: str, job: Job) -> Future[JobResult]:
        job = replace(job, local_rank=self.list_workers().index(worker))
        return self._threads.submit(_run_in_process, self._get_live_process(worker), job)

    def submit_call[T](self, worker: str, function: Callable[[], T]) -> Future[T]:
        return self._threads.submit(_run_in_process, self._get_live_process(worker), function)

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()  # safe, because workers never write to the run directory
        self._threads.shutdown()
        for process in self._processes.values():
            process.wait()
            _close_pipes(process)

    def _get_live_process(self, worker: str) -> subprocess.Popen[bytes]:
        if self._processes[worker].poll() is not None:
            _close_pipes(self._processes[worker])
            self._processes[worker] = _start_worker()
        return self._processes[worker]


def _start_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "qtlc.study.execution.process_worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | SINGLE_THREAD_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        process_group=0,  # only the parent receives Ctrl-C, and it stops the workers
    )


def _run_in_process[T](process: subprocess.Popen[bytes], request: Job | Callable[[], T]) -> T:
    """Send `request` to `process` and wait for its result. Raise WorkerLostError if the process dies."""
    assert process.stdin is not None and process.stdout is not None
    try:
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        result: T | Exception = pickle.load(process.stdout)
    except OSError, EOFError, pickle.UnpicklingError:
        process.kill()
        raise WorkerLostError(f"exit code {process.wait()}") from None
    if isinstance(result, Exception):
        raise result
    return result


def _close_pipes(process: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
