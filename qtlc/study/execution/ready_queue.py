"""The queue that decides which ready task each worker runs next."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable

from qtlc.study.task_graph import Task


class ReadyQueue:
    """A priority queue of the tasks whose parents have finished, with seed affinity.

    A worker stays with one seed, and within it with one data set at a time. Its next task can then reuse the splits and
    fitted features in its caches, and other workers do not compute them again.
    """

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._heaps_by_seed: defaultdict[int, list[tuple[int, int, Task]]] = defaultdict(list)
        self._worker_seeds: dict[str, int] = {}
        for task in tasks:
            self.push_task(task)

    def __bool__(self) -> bool:
        return bool(self._heaps_by_seed)

    def __len__(self) -> int:
        return sum(map(len, self._heaps_by_seed.values()))

    def push_task(self, task: Task) -> None:
        """Add `task` to the queue."""
        heapq.heappush(self._heaps_by_seed[task.seed], (task.split_metadata.creation_index, task.creation_index, task))

    def pop_task(self, worker: str) -> Task:
        """Remove and return the next task for `worker`. The queue must not be empty."""
        seed = self._worker_seeds.pop(worker, None)
        if seed is None or seed not in self._heaps_by_seed:
            seed = self._find_least_busy_seed()
        self._worker_seeds[worker] = seed
        *_, task = heapq.heappop(self._heaps_by_seed[seed])
        if not self._heaps_by_seed[seed]:
            del self._heaps_by_seed[seed]
        return task

    def _find_least_busy_seed(self) -> int:
        """Return the first seed with ready tasks that has the fewest workers."""
        worker_counts = Counter(self._worker_seeds.values())
        unassigned_seed = next((seed for seed in self._heaps_by_seed if seed not in worker_counts), None)
        return min(self._heaps_by_seed, key=worker_counts.__getitem__) if unassigned_seed is None else unassigned_seed
