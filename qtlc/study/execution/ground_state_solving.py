"""Computes ground states in this process, on local workers or on a cluster, and stores them in this machine's cache."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from functools import partial

import numpy as np
import scipy.linalg  # noqa: F401  # loads SciPy's BLAS, so that its threads can be limited
from threadpoolctl import threadpool_limits

from qtlc.data.spin.problems import GroundStateProblem
from qtlc.diagnostics import UserError
from qtlc.study.execution.cluster_pool import ClusterPool
from qtlc.study.execution.pool import WorkerLostError, WorkerPool
from qtlc.study.execution.process_pool import ProcessPool
from qtlc.study.execution.scheduler import MAX_ATTEMPTS, POLL_INTERVAL_SECONDS, WorkerOptions, choose_worker_count
from qtlc.study.ground_states import describe_problems, list_unsolved_problems
from qtlc.study.observer import ProgressObserver
from qtlc.study.task_tracker import TaskTracker

_WORKER_BYTES = 1 << 30

type _Solutions = Iterator[tuple[GroundStateProblem, np.ndarray]]


def solve_ground_states(tracker: TaskTracker, workers: WorkerOptions, observer: ProgressObserver) -> None:
    """Compute and cache the ground states that the pending tasks of `tracker` read. Each is stored as it arrives.

    Raises:
        UserError: If a solver does not converge, or a worker dies repeatedly.
    """
    graph = tracker.graph
    problems = list_unsolved_problems(graph, tracker.list_expected_tasks(), workers.scheduler is not None)
    if not problems:
        return
    seconds = sum(problem.estimate_seconds() for problem in problems)
    worker_count = min(workers.jobs or choose_solver_count(problems), len(problems))
    observer.log_message(f"{graph.study.name}: {describe_problems(problems)}")
    observer.start_study("ground states", len(problems), seconds)
    try:
        if workers.scheduler is not None:
            solutions = _solve_on_pool(problems, ClusterPool(workers.scheduler, graph.split_cache))
        elif worker_count > 1:
            solutions = _solve_on_pool(problems, ProcessPool(worker_count))
        else:
            solutions = ((problem, _solve_on_one_thread(problem)) for problem in problems)
        for problem, sample in solutions:
            problem.save_sample(sample)
            observer.record_progress(1, problem.estimate_seconds())
    finally:
        observer.finish_study()


def choose_solver_count(problems: Sequence[GroundStateProblem]) -> int:
    """Return the number of local workers that solves `problems` soonest."""
    return choose_worker_count(len(problems), sum(problem.estimate_seconds() for problem in problems), _WORKER_BYTES)


def _solve_on_one_thread(problem: GroundStateProblem) -> np.ndarray:
    """Return the sample of `problem`. With one BLAS thread, its bits do not depend on the number of workers."""
    with threadpool_limits(limits=1):
        return problem.compute_sample()


def _solve_on_pool(problems: Sequence[GroundStateProblem], pool: WorkerPool) -> _Solutions:
    """Yield each of `problems` with its sample as a worker of `pool` finishes it, and then close `pool`."""
    queue = deque(problems)
    running: dict[Future[np.ndarray], tuple[str, GroundStateProblem]] = {}
    loss_counts: Counter[GroundStateProblem] = Counter()
    with closing(pool):
        while queue or running:
            busy_workers = {worker for worker, _ in running.values()}
            for worker in pool.list_workers():
                if queue and worker not in busy_workers:
                    problem = queue.popleft()
                    running[pool.submit_call(worker, partial(_solve_on_one_thread, problem))] = worker, problem
            if not running:
                time.sleep(POLL_INTERVAL_SECONDS)
            for future in wait(running, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                _, problem = running.pop(future)
                try:
                    yield problem, future.result()
                except WorkerLostError as error:
                    loss_counts[problem] += 1
                    if loss_counts[problem] == MAX_ATTEMPTS:
                        hint = "if memory ran out, try fewer --jobs or a smaller `bond_dimension`"
                        raise UserError(f"{problem.name}: its worker died repeatedly ({error}); {hint}") from None
                    queue.append(problem)
