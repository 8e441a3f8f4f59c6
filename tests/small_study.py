"""A fast transfer study, and helpers that observe and interrupt its runs. tests/conftest.py has its fixtures."""

import csv
from pathlib import Path

import numpy as np

from qtlc.api.request import make_request
from qtlc.api.studies import run_studies
from qtlc.study.execution.scheduler import WorkerOptions
from qtlc.study.observer import ProgressObserver

SPEC = """
let rate = 0.05
data source = csv("source.csv", label="kind")
data target(size) = csv("target.csv", label="kind", train=size)

model quantum {
  features pca(4), minmax(0, pi)
  qubits 4
  encode angle(ry)
  for i in 1..2 { layer stage { conv su4; pool zx } }
  measure bloch(live)
  head logistic
}

model classical {
  layer { dense 4, tanh; dropout 0.1 }
  layer { head logistic }
}

study small {
  sweep net = [quantum, classical]
  sweep size = [10, 30]
  seeds 2

  start net
  train source, optimizer=adam(0.05), batch=8, steps=10
  freeze first(1)
  train target(size), optimizer=adam(rate), batch=8, steps=10
  test target(size), name="target"
}
"""
PRETRAINING_COUNT = 4
RUN_COUNT = 8
STEP_COUNT = PRETRAINING_COUNT + 2 * RUN_COUNT


def write_table(path, seed, classes=("cat", "dog")):
    points = np.random.default_rng(seed).normal(size=(60, 6))
    points[30:, :3] += 1.5
    rows = [[*point.round(4), classes[index // 30]] for index, point in enumerate(points)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([[*"abcdef", "kind"], *rows])


def write_study(directory, text=SPEC):
    write_table(directory / "source.csv", 1)
    write_table(directory / "target.csv", 2, ("ant", "bee"))
    (directory / "small.qtl").write_text(text)
    return directory / "small.qtl"


class RecordingObserver(ProgressObserver):
    """Records messages and counts finished steps. It calls `callback` when that count equals `trigger_count`."""

    def __init__(self, trigger_count=None, callback=None):
        self.step_count = 0
        self.messages = []
        self.results = None
        self._trigger_count = trigger_count
        self._callback = callback

    def log_message(self, message):
        self.messages.append(message)

    def start_study(self, study_name, step_count, estimated_seconds):
        self.record_progress(0, 0)

    def record_progress(self, step_count, estimated_seconds):
        self.step_count += step_count
        if self.step_count == self._trigger_count:
            self._callback()


def run_and_observe(
    spec_path, output_directory, observer=None, jobs=1, scheduler=None, overrides=None, only=None, seeds=None
):
    """Run the spec, and return `observer` with the first study's results as its `results`."""
    observer = observer or RecordingObserver()
    request = make_request(spec_path, overrides=overrides, only=only, seeds=seeds)
    workers = WorkerOptions(scheduler=scheduler) if scheduler else WorkerOptions(jobs=jobs)
    study_results = [results for _, results in run_studies(request, Path(output_directory), workers, observer)]
    observer.results = study_results[0]
    return observer


def read_outputs(directory):
    """Return the bytes of the files in the run `directory` that must not depend on how the study was executed."""
    paths = [directory / "results.csv", *directory.glob("checkpoints/*")]
    return {path.name: path.read_bytes() for path in paths}


def read_result_rows(directory):
    with (directory / "results.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
