"""The main program of a local worker: pickled jobs or functions arrive on standard input, and results on its output."""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import BinaryIO

from qtlc.diagnostics import UserError
from qtlc.study.execution.jobs import Job


def main() -> None:
    """Run jobs until the parent process closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows sends Ctrl-C to every process of the console
    # Reserve the pipes for jobs and results. Libraries then print to standard error, and read from the null device.
    job_pipe = os.fdopen(os.dup(0), "rb")
    result_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    jobs: SimpleQueue[Job | Callable[[], object]] = SimpleQueue()
    Thread(target=_receive_jobs, args=(job_pipe, jobs), daemon=True).start()

    from qtlc.study.execution.job_executor import JobExecutor

    executor = JobExecutor()
    while True:
        request = jobs.get()
        try:
            pickle.dump(executor.run_job(request) if isinstance(request, Job) else request(), result_pipe)
        except (UserError, OSError) as error:
            pickle.dump(error, result_pipe)
        result_pipe.flush()


def _receive_jobs(job_pipe: BinaryIO, jobs: SimpleQueue[Job | Callable[[], object]]) -> None:
    """Move jobs from `job_pipe` to the queue `jobs`.

    The pipe closes when the parent dies. This process then exits at once, even during a fit.
    """
    try:
        while True:
            jobs.put(pickle.load(job_pipe))
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
