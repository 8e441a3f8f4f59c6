"""Finds the ground states that a study must compute before its tasks run, and refuses too large a request."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

from qtlc.data.sources.ground_states import GroundStates, GroundStateStore
from qtlc.data.spin.dmrg_solver import check_dmrg_available
from qtlc.data.spin.problems import GroundStateProblem
from qtlc.diagnostics import Diagnostic, SpecError, UserError, format_count
from qtlc.ir.steps import Test
from qtlc.study.split_cache import SplitMetadata
from qtlc.study.task_graph import Task, TaskGraph

_MAX_CORE_HOURS = 200
_MAX_GIGABYTES = 20
_BYTES_PER_VALUE = 4


def list_unsolved_problems(
    graph: TaskGraph, tasks: Iterable[Task], includes_unread_splits: bool = False
) -> list[GroundStateProblem]:
    """Return the distinct ground states that `tasks` read and the disk cache lacks, the slowest first.

    Args:
        graph: The study.
        tasks: Some of its tasks.
        includes_unread_splits: Whether to include every split of the tasks' data, as a cluster receives them all.

    Raises:
        SpecError: If the states would take too long or too much space, or need TeNPy and it is not installed.
    """
    needed_splits: dict[tuple[SplitMetadata, bool], None] = {}
    for task in tasks:
        if isinstance(task.split_metadata.data.source, GroundStates):
            is_test = isinstance(task.action, Test) and not task.action.on_validation
            for reads_test in (False, True) if includes_unread_splits else (is_test,):
                needed_splits[task.split_metadata, reads_test] = None
    seen_digests = set()
    seconds_by_problem: dict[GroundStateProblem, float] = {}
    for metadata, reads_test in needed_splits:
        for problem in _iterate_problems(graph, metadata, reads_test):
            if problem.digest not in seen_digests and not problem.is_cached:
                seconds_by_problem[problem] = problem.estimate_seconds()
            seen_digests.add(problem.digest)
        try:
            _check_request(seconds_by_problem)
        except UserError as error:
            raise SpecError(Diagnostic(str(error), metadata.data.span)) from None
    return sorted(seconds_by_problem, key=seconds_by_problem.__getitem__, reverse=True)


def describe_problems(problems: Sequence[GroundStateProblem]) -> str:
    """Return a line with the number of `problems` that each solver takes."""
    dmrg_count = sum(problem.bond_dimension is not None for problem in problems)
    return (
        f"{format_count(len(problems), 'ground state')} to compute and cache: {len(problems) - dmrg_count:,} exactly "
        f"and {dmrg_count:,} by DMRG"
    )


def _iterate_problems(graph: TaskGraph, metadata: SplitMetadata, reads_test: bool) -> Iterator[GroundStateProblem]:
    """Yield the problems of the test split of `metadata` if `reads_test`, and otherwise those of its other splits."""
    splits = graph.split_cache.get_splits(metadata)
    for split in (splits.test,) if reads_test else (splits.train, splits.validation):
        if split is not None:
            assert isinstance(split.store, GroundStateStore)
            yield from map(split.store.problems.__getitem__, split.indices.tolist())


def _check_request(seconds_by_problem: dict[GroundStateProblem, float]) -> None:
    """Raise a `UserError` if the problems that are the keys of `seconds_by_problem` cannot be solved here."""
    subject = f"the {format_count(len(seconds_by_problem), 'ground state')} to compute"
    hint = "use a coarser grid, `train=` and `test=`, fewer qubits or a smaller `bond_dimension`"
    hours = sum(seconds_by_problem.values()) / 3600
    if hours > _MAX_CORE_HOURS:
        raise UserError(
            f"{subject} would take about {hours:,.0f} core-hours, and the limit is {_MAX_CORE_HOURS}; {hint}"
        )
    gigabytes = _BYTES_PER_VALUE * sum(prod(problem.sample_shape) for problem in seconds_by_problem) / 1e9
    if gigabytes > _MAX_GIGABYTES:
        raise UserError(f"{subject} would fill about {gigabytes:,.0f} GB, and the limit is {_MAX_GIGABYTES}; {hint}")
    if any(problem.bond_dimension is not None for problem in seconds_by_problem):
        check_dmrg_available()
