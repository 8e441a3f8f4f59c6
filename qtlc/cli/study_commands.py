"""The commands that work on studies: `plan`, `run` and `report`. The docstrings are their help."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from qtlc.cli.options import BackendOption, OverridesOption, SpecArgument, parse_label_filters, parse_overrides

DataDirectoryOption = Annotated[
    Path | None,
    typer.Option("--data", metavar="DIR", help="The data directory. The default is $QTLC_DATA, then the cache."),
]
OnlyOption = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="AXIS=LABEL", help="Use only the cells with this label. Repeatable."),
]
StudiesOption = Annotated[
    list[str] | None, typer.Option("--study", metavar="NAME", help="Use only this study. Repeatable.")
]
SeedsOption = Annotated[
    int | None, typer.Option("--seeds", metavar="N", help="Use N seeds instead of the spec's number.")
]


def plan_spec(
    spec: SpecArgument,
    data: DataDirectoryOption = None,
    overrides: OverridesOption = None,
    only: OnlyOption = None,
    study: StudiesOption = None,
    seeds: SeedsOption = None,
    backend: BackendOption = "native",
    gpu: Annotated[bool, typer.Option("--gpu", help="Plan for a CUDA device, which need not be present.")] = False,
) -> None:
    """Estimate the work, time and memory of a run. It reads the data, and trains nothing."""
    from qtlc.api.request import make_request
    from qtlc.api.studies import plan_studies
    from qtlc.cli.study_output import print_plan

    request = make_request(
        spec, data, parse_overrides(overrides), parse_label_filters(only), study, seeds, backend, gpu
    )
    for plan in plan_studies(request):
        print_plan(plan)


def run_spec(
    spec: SpecArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="The directory in which each study gets a subdirectory.")
    ] = Path("runs"),
    data: DataDirectoryOption = None,
    overrides: OverridesOption = None,
    only: OnlyOption = None,
    study: StudiesOption = None,
    seeds: SeedsOption = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="The number of worker processes. The default depends on the work.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    backend: BackendOption = "native",
    gpu: Annotated[bool, typer.Option("--gpu", help="Train on a CUDA device.")] = False,
) -> None:
    """Run the studies of a spec and write their reports, resuming from any stored results."""
    from qtlc.api.progress import ConsoleProgress
    from qtlc.api.request import make_request
    from qtlc.api.studies import run_studies
    from qtlc.cli.study_output import print_results
    from qtlc.study.execution.scheduler import WorkerOptions
    from qtlc.study.runner import RESUME_HINT

    request = make_request(
        spec, data, parse_overrides(overrides), parse_label_filters(only), study, seeds, backend, gpu
    )
    workers = WorkerOptions(jobs, scheduler)
    has_failed = False
    try:
        for study_directory, results in run_studies(request, output_directory, workers, ConsoleProgress()):
            print_results(study_directory, results)
            has_failed |= bool(results.failures)
    except KeyboardInterrupt:
        print(f"Interrupted. {RESUME_HINT}", file=sys.stderr)
        has_failed = True
    if has_failed:
        raise typer.Exit(1)


def rebuild_study_reports(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The --out directory of a run, or one study's directory in it.")
    ],
) -> None:
    """Rebuild reports from stored results, without the spec, the data or any training."""
    from qtlc.api.reports import rebuild_reports
    from qtlc.cli.study_output import print_results

    for study_directory, results in rebuild_reports(directory, partial(typer.echo, err=True)):
        print_results(study_directory, results)
