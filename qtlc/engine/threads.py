"""Distributes the chunks of one call among threads.

Callers choose their chunks independently of the thread count, so results are bit-identical for any number of threads.
"""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

_THREAD_LIMIT: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Make the engine use `count` threads within the `with` block, in the current context only."""
    token = _THREAD_LIMIT.set(count)
    try:
        yield
    finally:
        _THREAD_LIMIT.reset(token)


def get_thread_count() -> int:
    """Return the count that `limit_threads` set; otherwise that of torch if it is imported; otherwise the default."""
    torch = sys.modules.get("torch")
    return _THREAD_LIMIT.get() or (torch.get_num_threads() if torch else get_default_thread_count())


def get_default_thread_count() -> int:
    """Return OMP_NUM_THREADS if it is a positive integer, and otherwise the number of usable cores."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return int(requested) if requested.isdecimal() and int(requested) else count_usable_cores()


@cache
def count_usable_cores() -> int:
    """Return the number of cores on which this process may run, limited by the CPU quota of its container."""
    core_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # there is no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        core_count = min(core_count, math.ceil(quota / period))
    return core_count


def map_in_parallel[A, R](function: Callable[[A], R], arguments: Sequence[A]) -> list[R]:
    """Apply `function` to each of `arguments` on up to `get_thread_count()` threads, and return the results in order.

    `function` must release the GIL to gain from the threads. A nested call runs on one thread.
    """
    thread_count = min(get_thread_count(), len(arguments))
    if thread_count < 2:
        return list(map(function, arguments))

    def run_partition(thread_index: int) -> list[R]:
        with limit_threads(1):
            return list(map(function, arguments[thread_index::thread_count]))

    futures = [_get_pool().submit(run_partition, thread_index) for thread_index in range(1, thread_count)]
    try:
        partitions = [run_partition(0)]
    finally:
        wait(futures)  # the other threads write to the caller's memory
    partitions += [future.result() for future in futures]
    return [partitions[index % thread_count][index // thread_count] for index in range(len(arguments))]


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "qtlc")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # a child process inherits no threads
