"""Run or plan the studies of a spec, from validation to reports."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from qtlc.api.progress import ConsoleProgress
from qtlc.api.request import PathLike, RunRequest, check_positive_count, make_request
from qtlc.diagnostics import UserError, render_diagnostic
from qtlc.elaborate import Spec
from qtlc.report import remove_report, write_report
from qtlc.store import StudyResults
from qtlc.store.lock import lock_directory
from qtlc.store.manifest import check_output_directory
from qtlc.study.execution.gpus import check_gpu
from qtlc.study.execution.scheduler import WorkerOptions
from qtlc.study.observer import ProgressObserver
from qtlc.study.plan import StudyPlan, plan_study
from qtlc.study.runner import StudyRunner
from qtlc.study.split_cache import SplitCache
from qtlc.study.task_graph import TaskGraph

if TYPE_CHECKING:
    from qtlc.api.results import Results


_MAX_DATA_SUMMARIES = 12


def run(
    spec: Spec | PathLike,
    out: PathLike = "runs",
    *,
    data: PathLike | None = None,
    set: Mapping[str, object] | None = None,
    only: Mapping[str, object] | None = None,
    study: str | Iterable[str] | None = None,
    seeds: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    backend: str = "native",
    gpu: bool = False,
    progress: bool = True,
) -> "Results":
    """Run the studies of a spec and write their results and reports, as `qtlc run` does.

    Steps whose results are already in the output directory are not repeated. A failed fit does not stop the others. It
    causes a warning, and a row in the result's `failures`.

    Args:
        spec: A loaded spec, or the path of a `.qtl` file.
        out: The directory in which each study gets a subdirectory.
        data: The directory to search for data files that are not beside the spec. The default is `$QTLC_DATA`.
        set: New values for top-level `let` names. A string is parsed as QTL, as on the command line.
        only: For some axes, the label or list of labels to run.
        study: The name or names of the studies to run. The default is all of them.
        seeds: The number of seeds, which overrides the spec.
        jobs: The number of worker processes. With 1, everything runs in this process. The default depends on the
            estimated work.
        scheduler: The address of a Dask scheduler to run on, instead of local workers.
        backend: The simulator: `"native"`, `"pennylane"`, `"qiskit"` or `"pytket"`.
        gpu: Whether to use a CUDA device for the work that is faster there.
        progress: Whether to print progress and the checker's warnings to standard error.

    Returns:
        A dictionary from each study's name to its `results.csv` as a data frame.

    Raises:
        UserError: If the spec, the data or an option is invalid. Every study is checked before the first one trains.

    Examples:
        >>> import qtlc
        >>> spec = qtlc.loads('''
        ... data pair = digits(classes=[3, 8])
        ... model probe(n) { features pca(n); head logistic }
        ... study widths { sweep n = [2, 8]; seeds 1; start probe(n); train pair; test pair; report table }
        ... ''')
        >>> results = qtlc.run(spec, jobs=1, progress=False)
        >>> results["widths"][["n", "seed", "test"]]
           n  seed  test
        0  2     0  pair
        1  8     0  pair
    """
    from qtlc.api.results import Results

    request = make_request(spec, data, set, only, study, seeds, backend, gpu)
    observer = ConsoleProgress() if progress else ProgressObserver()
    results = Results(run_studies(request, Path(out), WorkerOptions(jobs, scheduler), observer))
    if len(results.failures):
        warnings.warn(f"{len(results.failures):,} runs failed; the result's `failures` says why", stacklevel=2)
    return results


def run_studies(
    request: RunRequest, output_directory: Path, workers: WorkerOptions, observer: ProgressObserver
) -> Iterator[tuple[Path, StudyResults]]:
    """Run each study of `request` in a subdirectory of `output_directory`, and write its report.

    Every study is validated before the first one trains.

    Yields:
        Each study's directory and results, as it finishes.
    """
    check_positive_count("--jobs", workers.jobs)
    if workers.jobs and workers.scheduler:
        raise UserError("--jobs counts local workers and --scheduler uses a cluster's; give one of them")
    if request.settings.gpu and not workers.scheduler:
        check_gpu()
    directories = [output_directory.expanduser() / study.name for study in request.studies]
    for directory in directories:
        check_output_directory(directory)
    runners = [
        StudyRunner(study, request.settings, directory)
        for study, directory in zip(request.studies, directories, strict=True)
    ]
    split_caches = [runner.graph.split_cache for runner in runners]
    diagnostics = request.spec.warnings(lambda data: all(cache.has_validation_split(data) for cache in split_caches))
    provenance = replace(request.provenance, warnings=list(map(render_diagnostic, diagnostics)))
    for message in (*provenance.warnings, *_list_data_messages(split_caches)):
        observer.log_message(message)
    for runner in runners:
        with lock_directory(runner.output_directory, observer.log_message):
            remove_report(runner.output_directory)
            results = runner.run(workers, provenance, observer)
            write_report(runner.output_directory)
        yield runner.output_directory, results


def _list_data_messages(split_caches: Sequence[SplitCache]) -> list[str]:
    """Return the distinct summaries of the data in `split_caches`, up to a limit, followed by all notes on them."""
    summaries = list(dict.fromkeys(summary for cache in split_caches for summary in cache.summaries))
    if len(summaries) > _MAX_DATA_SUMMARIES:
        listed_count = _MAX_DATA_SUMMARIES - 1
        summaries[listed_count:] = [f"{len(summaries) - listed_count} more, which the report lists"]
    notes = dict.fromkeys(note for cache in split_caches for note in cache.notes)
    return [f"data: {summary}" for summary in summaries] + [f"note: {note}" for note in notes]


def plan_studies(request: RunRequest) -> list[StudyPlan]:
    """Return the estimated work, time and memory of each study of `request`, without training."""
    return [plan_study(TaskGraph(study, request.settings)) for study in request.studies]
