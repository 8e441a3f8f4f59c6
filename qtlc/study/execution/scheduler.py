"""Runs the pending tasks of a study in this process, on local worker processes or on a Dask cluster."""

import math
import time
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import psutil

from qtlc.engine.threads import count_usable_cores, get_default_thread_count
from qtlc.ir.steps import Test
from qtlc.store.outcomes import StepRecord
from qtlc.study.cost_estimation import StudyCosts
from qtlc.study.execution.cluster_pool import ClusterPool
from qtlc.study.execution.interruptible_thread import InterruptibleThread
from qtlc.study.execution.jobs import JobResult
from qtlc.study.execution.pool import WorkerLostError, WorkerPool
from qtlc.study.execution.process_pool import ProcessPool
from qtlc.study.execution.ready_queue import ReadyQueue
from qtlc.study.observer import ProgressObserver
from qtlc.study.task_graph import Task
from qtlc.study.task_tracker import TaskTracker

WORKER_START_SECONDS = 3.0  # mostly imports
MAX_ATTEMPTS = 3
POLL_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class WorkerOptions:
    """Where tasks run, which never affects a result. By default the scheduler chooses a number of local workers.

    Attributes:
        jobs: The number of local workers.
        scheduler: The address of a Dask scheduler.
    """

    jobs: int | None = None
    scheduler: str | None = None


def choose_worker_count(max_parallelism: int, seconds: float, worker_bytes: int) -> int:
    """Return the number of local workers that finishes some work soonest. 1 means this process, with no start-up.

    Args:
        max_parallelism: The number of tasks that can run at once.
        seconds: The estimated time of the work on one core.
        worker_bytes: The estimated peak memory of one worker.
    """
    max_by_work = math.ceil(2 * seconds / WORKER_START_SECONDS)
    worker_count = min(
        max_parallelism, max_by_work, count_usable_cores(), psutil.virtual_memory().available // worker_bytes
    )
    return worker_count if worker_count > 1 and WORKER_START_SECONDS + seconds / worker_count < seconds else 1


class Scheduler:
    """Assigns the pending tasks of a `TaskTracker` to workers, and records their results."""

    def __init__(self, tracker: TaskTracker, costs: StudyCosts, observer: ProgressObserver) -> None:
        self._tracker = tracker
        self._costs = costs
        self._observer = observer
        self._ready_queue = ReadyQueue(tracker.list_ready_tasks())
        self._expected_tasks = tracker.list_expected_tasks()
        self._remaining_seconds = costs.sum_seconds(self._expected_tasks)

    def run_tasks(self, workers: WorkerOptions) -> None:
        """Run tasks where `workers` specifies, until none is pending."""
        self._observer.start_study(self._tracker.graph.study.name, len(self._expected_tasks), self._remaining_seconds)
        try:
            if workers.scheduler is not None:
                self._run_on_pool(ClusterPool(workers.scheduler, self._tracker.graph.split_cache))
                return
            with closing(InterruptibleThread()) as thread:
                worker_count = self._run_in_process(workers.jobs, thread)
            if worker_count > 1:
                self._run_on_pool(ProcessPool(worker_count))
        finally:
            self._observer.finish_study()

    def _run_in_process(self, jobs: int | None, thread: InterruptibleThread) -> int:
        """Run tasks on `thread` until none remains or workers would be faster, and return the number of workers."""
        worker_count = self._choose_worker_count(jobs, self._remaining_seconds)
        if worker_count > 1:
            return worker_count
        from qtlc.study.execution.job_executor import JobExecutor

        executor = JobExecutor(jobs or get_default_thread_count())
        initial_seconds = self._remaining_seconds
        start_time = time.monotonic()
        last_check_time = start_time
        while self._ready_queue:
            now = time.monotonic()
            if now - last_check_time > WORKER_START_SECONDS:
                # Rescale the estimate by the speed measured so far. The first seconds are warm-up, and do not count.
                last_check_time = now
                slowdown = (now - start_time - WORKER_START_SECONDS) / (initial_seconds - self._remaining_seconds)
                worker_count = self._choose_worker_count(jobs, self._remaining_seconds * slowdown)
                if worker_count > 1:
                    return worker_count
            task = self._ready_queue.pop_task("main process")
            splits = self._tracker.graph.split_cache.get_splits(task.split_metadata)
            result = thread.call_function(partial(executor.run_job, self._tracker.create_job(task), splits))
            self._finish_task(task, result)
        return 1

    def _choose_worker_count(self, jobs: int | None, seconds: float) -> int:
        """Return the number of workers for `seconds` of remaining work, or at most `jobs` if the user set that."""
        max_parallelism = len(self._ready_queue)
        for task in self._tracker.pending.values():
            max_parallelism += max(0, _count_slow_children(task) - 1)
        if jobs is not None:
            return min(jobs, max_parallelism)
        max_parallelism = min([max_parallelism, *self._costs.gpu_worker_limits])
        return choose_worker_count(max_parallelism, seconds, self._costs.worker_bytes)

    def _run_on_pool(self, pool: WorkerPool) -> None:
        """Run the remaining tasks on `pool`, one on each worker at a time, and then close it."""
        running: dict[Future[JobResult], tuple[str, Task]] = {}
        loss_counts: Counter[str] = Counter()
        is_waiting = False
        with closing(pool):
            while self._ready_queue or running:
                busy_workers = {worker for worker, _ in running.values()}
                for worker in pool.list_workers():
                    if self._ready_queue and worker not in busy_workers:
                        task = self._ready_queue.pop_task(worker)
                        running[pool.submit_job(worker, self._tracker.create_job(task))] = worker, task
                if not running:
                    if not is_waiting:
                        self._observer.log_message("The cluster has no workers. Waiting for one.")
                    time.sleep(POLL_INTERVAL_SECONDS)
                is_waiting = not running
                for future in wait(running, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                    _, task = running.pop(future)
                    try:
                        self._finish_task(task, future.result())
                    except WorkerLostError as error:
                        loss_counts[task.key] += 1
                        self._handle_worker_loss(task, error, loss_counts[task.key])

    def _handle_worker_loss(self, task: Task, error: WorkerLostError, attempt_count: int) -> None:
        """Requeue `task` after its worker died, or fail it once `attempt_count` reaches the limit."""
        if attempt_count < MAX_ATTEMPTS:
            self._observer.log_message(f"A worker died ({error}). Its step will run again.")
            self._ready_queue.push_task(task)
        else:
            hint = "if memory ran out, try fewer --jobs or a smaller batch"
            message = f"its worker died {attempt_count} times ({error}); {hint}"
            self._finish_task(task, JobResult(StepRecord(failure=message), is_cacheable=False))

    def _finish_task(self, task: Task, result: JobResult) -> None:
        ended_tasks, ready_tasks = self._tracker.record_result(task, result)
        for ready_task in ready_tasks:
            self._ready_queue.push_task(ready_task)
        estimated_seconds = self._costs.sum_seconds(ended_tasks)
        self._remaining_seconds = max(0.0, self._remaining_seconds - estimated_seconds)
        self._observer.record_progress(len(ended_tasks), estimated_seconds)


def _count_slow_children(task: Task) -> int:
    """Return how many children of `task` justify a worker: fits, and tests on a stated device."""
    return sum(not isinstance(child.action, Test) or child.action.device is not None for child in task.children)
