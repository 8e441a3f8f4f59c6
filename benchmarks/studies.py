"""Measures how complete studies scale, where their time goes, and the speedup of a second worker. Needs Linux or macOS.

    python benchmarks/studies.py [data] [cells] [profile] [workers] [--whole]

`profile` and `workers` run a subset of specs/low_data.qtl, or all of it with --whole, and need MNIST in $QTLC_DATA.
"""

import argparse
import contextlib
import io
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import numpy as np

LOW_DATA = str(Path(__file__).parents[1] / "specs" / "low_data.qtl")
SUBSET_OPTIONS = ["--only", "task=III", "--seeds", "2"]

MODELS = """
model quantum {
  features pca(8), minmax(0, pi)
  qubits 8
  encode angle(ry)
  for i in 1..3 { layer stage { conv su4; pool zx } }
  measure bloch(live)
  head svm
}
model classical { features pca(8), minmax(0, pi); dense 4, tanh; head logistic }
"""
DATA_SIZE_STUDY = """
data images = arrays("images.npz")
study s { sweep net = [quantum, classical]; seeds 4; start net; train images, batch=25, epochs=5; test images }
"""
CELL_COUNT_STUDY = """
data images = digits(classes=[0, 8])
study s {{
  sweep net = [quantum, classical]
  sweep k = 1..{rates}
  seeds 5
  start net
  train images, optimizer=adam(k / 100_000), batch=25, steps=5
  test images
}}
"""


@dataclass(frozen=True)
class RunMeasurement:
    wall: float
    cpu: float
    megabytes: float  # the peak of the largest process


def measure_run(spec: str | Path, *options: str) -> RunMeasurement:
    """Measure one `qtlc run` into an empty directory, including start-up and the report."""
    with tempfile.TemporaryDirectory() as output_directory, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        command = [sys.executable, "-m", "qtlc", "run", spec, "--out", output_directory, *options]
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        wall = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    return RunMeasurement(
        wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    )


def print_scaling(unit: str, measurements: dict[int, RunMeasurement]) -> None:
    """Print the measurements by size. Scaling is linear if the marginal time for each `unit` is constant."""
    print(f"\n| {unit}s | wall (s) | CPU (s) | CPU per further {unit} (ms) | peak memory (MB) |\n|---|---|---|---|---|")
    min_size = min(measurements)
    for size, run in measurements.items():
        marginal_milliseconds = (
            f"{1e3 * (run.cpu - measurements[min_size].cpu) / (size - min_size):.2f}" if size > min_size else ""
        )
        print(
            f"| {size:,} | {run.wall:.1f} | {run.cpu:.1f} | {marginal_milliseconds} | {run.megabytes:,.0f} |",
            flush=True,
        )


def benchmark_data(directory: Path, _: list[str]) -> None:
    spec = directory / "data.qtl"
    measurements = {}
    spec.write_text(MODELS + DATA_SIZE_STUDY)
    for size in (120, 12_000, 120_000):
        labels = np.arange(size + 400) % 2
        images = np.random.default_rng(0).integers(0, 200, (len(labels), 28, 28), np.uint8)
        images[labels == 1, 10] += 50
        arrays = {"x_train": images[:size], "y_train": labels[:size], "x_test": images[size:], "y_test": labels[size:]}
        np.savez(directory / "images.npz", **arrays)
        if not measurements:
            measure_run(spec, "--jobs", "1")  # fills the caches of compiled kernels
        measurements[size] = measure_run(spec, "--jobs", "1")
    print_scaling("image", measurements)


def benchmark_cells(directory: Path, _: list[str]) -> None:
    spec = directory / "cells.qtl"
    measurements = {}
    for runs in (10, 1_000, 10_000):
        spec.write_text(MODELS + CELL_COUNT_STUDY.format(rates=runs // 10))
        measurements[runs] = measure_run(spec, "--jobs", "1")
    print_scaling("run", measurements)


def benchmark_profile(directory: Path, options: list[str]) -> None:
    """Print a sampling profile, which gives a lower bound on the time in numerical code.

    Python handles a timer signal only between its own instructions, so a delayed signal indicates one long compiled
    call. Shorter compiled calls are counted as Python.
    """
    from qtlc.cli import main

    interval = 1e-4
    seconds = Counter[str]()
    last_time = time.thread_time()

    def record_sample(_: int, frame: FrameType | None) -> None:
        nonlocal last_time
        elapsed = time.thread_time() - last_time
        seconds[_classify_activity(frame, is_long=elapsed > 2 * interval)] += elapsed
        last_time = time.thread_time()
        signal.setitimer(signal.ITIMER_REAL, interval)

    signal.signal(signal.SIGALRM, record_sample)
    signal.setitimer(signal.ITIMER_REAL, interval)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as log:
        code = main(["run", LOW_DATA, "--out", str(directory / "profile"), "--jobs", "1", *options])
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    if code:
        sys.exit(log.getvalue())
    print("\n| activity | CPU (s) | share |\n|---|---|---|")
    for activity, activity_seconds in seconds.most_common():
        print(f"| {activity} | {activity_seconds:.1f} | {activity_seconds / seconds.total():.1%} |", flush=True)


def _classify_activity(frame: FrameType | None, is_long: bool) -> str:
    stack = ""
    while frame:
        stack = stack + frame.f_code.co_filename
        frame = frame.f_back
    for marker, activity in (("<frozen importlib", "imports"), ("engine/planning", "planning contractions")):
        if marker in stack:
            return activity
    if "qtlc/train" in stack or "qtlc/evaluate" in stack:
        return "numerical work" if is_long else "Python, and short numerical calls, in fits and tests"
    return "the report" if "qtlc/report" in stack else "spec, data, keys, scheduling and storage"


def benchmark_workers(_: Path, options: list[str]) -> None:
    one_worker, two_workers = (measure_run(LOW_DATA, *options, "--jobs", jobs) for jobs in "12")
    print("\n| workers | wall (s) | CPU (s) | peak memory of a process (MB) |\n|---|---|---|---|")
    for jobs, run in enumerate((one_worker, two_workers), 1):
        print(f"| {jobs} | {run.wall:.1f} | {run.cpu:.1f} | {run.megabytes:,.0f} |")
    speedup = one_worker.wall / two_workers.wall
    print(f"\nTwo workers are {speedup:.2f} times as fast as one, start-up and report included.")


BENCHMARKS = {
    "data": benchmark_data,
    "cells": benchmark_cells,
    "workers": benchmark_workers,
    "profile": benchmark_profile,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK")
    parser.add_argument("--whole", action="store_true")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark: {', '.join(unknown_names)}")
    with tempfile.TemporaryDirectory() as directory:
        for name, run_benchmark in BENCHMARKS.items():
            if name in (arguments.names or BENCHMARKS):
                run_benchmark(Path(directory), [] if arguments.whole else SUBSET_OPTIONS)


if __name__ == "__main__":
    main()
