"""Measure the power of the report's tests and the coverage of its intervals: `python -m benchmarks.power`.

Two models read different columns, of which the first model's are more informative. The true accuracy of a design is its
mean over all data sets, so an interval must also cover the variance due to training.
"""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import qtlc
from qtlc.report.runs import RunSet
from qtlc.report.statistics.contrasts import estimate_metric_mean
from qtlc.report.statistics.differences import compute_difference, correct_family
from qtlc.store import load_results

SPEC = """
model reads(k) {{
  features standardize
  qubits 2; ry(0.5 * input[k]) 0; ry(0.5 * input[k + 1]) 1; ry(0 * input[3]) 0
  measure X(live); head logistic
}}
study s {{
  sweep n = 0..{last}; sweep net = [a: reads(0), b: reads(2)]; seeds 5; {statements}
  let d = arrays("d" + text(n) + ".npz"{arguments})
  start net; train d, optimizer=adam(rate), steps=50; test d
  report table(rows=net)
}}
"""
CLASS_SHIFTS = (0.9, 0.9, 0.3, 0.3)  # between the class means, in each column


class PowerDesign(NamedTuple):
    unit_count: int = 400
    rows_per_unit: int = 1
    arguments: str = ""
    statements: str = "let rate = 0.1"


DESIGNS = {
    "shared": PowerDesign(),
    "drawn": PowerDesign(800, arguments=", train=80, test=60"),
    "folds": PowerDesign(200, statements="let rate = 0.1; folds 5"),
    "grouped": PowerDesign(100, rows_per_unit=6, arguments=', group="subject"'),
    "tuned": PowerDesign(statements="tune rate = [0.003, 0.03, 0.3]"),
}


class Rates(NamedTuple):
    power: float
    coverage: float  # of the 95% intervals on accuracy


def run_design(design: PowerDesign, data_set_count: int, directory: Path, jobs: int = 1) -> None:
    """Generate `data_set_count` data sets of `design` in `directory`, and run one study over all of them."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(data_set_count):
        np.savez(directory / f"d{index}.npz", **generate_data(design, np.random.default_rng(index)))
    (directory / "spec.qtl").write_text(SPEC.format(last=data_set_count - 1, **design._asdict()))
    qtlc.run(directory / "spec.qtl", directory, jobs=jobs, progress=False)


def measure_rates(directory: Path) -> Rates:
    """Return the power and coverage of the study that `run_design` left in `directory`."""
    data_sets = RunSet.from_results(load_results(directory / "s")).group_by(["n"]).values()
    pairs = [list(runs.group_by(["net"]).values()) for runs in data_sets]
    differences = [correct_family([compute_difference(*pair, "net", "accuracy")])[0] for pair in pairs]
    estimates = [[estimate_metric_mean(side, "accuracy") for side in pair] for pair in pairs]
    true_accuracies = np.mean([[estimate.value for estimate in pair] for pair in estimates], axis=0)
    intervals = np.array([[estimate.interval for estimate in pair] for pair in estimates])
    is_covered = (intervals[..., 0] <= true_accuracies) & (true_accuracies <= intervals[..., 1])
    return Rates(
        np.mean([difference.is_significant and difference.estimate.value > 0 for difference in differences]),
        is_covered.mean(),
    )


def generate_data(design: PowerDesign, generator: np.random.Generator) -> dict[str, np.ndarray]:
    labels = generator.integers(2, size=design.unit_count)
    centers = generator.normal(size=(design.unit_count, 4)) + labels[:, None] * np.array(CLASS_SHIFTS)
    if design.rows_per_unit == 1:
        return {"X": centers, "y": labels}
    subjects = np.arange(design.unit_count).repeat(design.rows_per_unit)
    features = centers[subjects] + 0.3 * generator.normal(size=(len(subjects), 4))
    return {"X": features, "y": labels[subjects], "subject": subjects}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, help="keep the runs in this directory")
    options = parser.parse_args()
    print("| Design | Power | Coverage |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name, design in DESIGNS.items():
            directory = (options.out or Path(temporary_directory)) / name
            run_design(design, options.data_sets, directory, options.jobs)
            print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in measure_rates(directory))} |", flush=True)


if __name__ == "__main__":
    main()
