"""Measures the rate of false verdicts on random walks, which nothing forecasts better than persistence.

    python -m benchmarks.random_walks --studies 1000

Each study has a random design and two comparisons. A fitted model must not beat `persistence`. That test is lenient,
because fitting noise makes the model worse. So two forecasts that add opposite offsets to the last value, and therefore
have equal expected errors, must not differ either. Their errors are correlated over the whole horizon.
"""

import argparse
import tempfile
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.calibration import run_study
from qtlc.report.metric_formats import get_metric_format
from qtlc.report.runs import RunSet
from qtlc.report.statistics.differences import compute_difference, correct_family

# The stages and head of each fitted model, and its training arguments.
MODELS = {
    "linear": ("features standardize; head linear(c=1000)", ""),
    "network": ("features standardize; dense 4, tanh; head linear", ", optimizer=adam(0.03), steps=300, decay=cosine"),
    "gru": ("features standardize; gru 3; head linear", ", optimizer=adam(0.03), steps=100, decay=cosine"),
    "recurrent_circuit": (
        "features minmax; recurrent state=2 { dense 2; qubits 2; encode angle(ry); real_amplitudes; measure Z(live) }; "
        "head linear",
        ", optimizer=adam(0.05), steps=50, decay=cosine",
    ),
}
_SPEC = """
data walks = csv("walks.csv", value="level", time="day", group="walk", window={window}, horizon={horizon})
model fitted {{ {body} }}
model shifted(offset) {{ compute {{ output input[{window} - 1] + offset }}; head identity }}
study null {{
  seeds 3; {folds}
  sweep forecast = ["fitted", "high", "low"]
  if forecast == "fitted" {{ start fitted; train walks{training}; controls [persistence] }}
  else {{ start shifted([high: {offset}, low: -{offset}][forecast]); train walks, steps=0 }}
  test walks
}}
"""


@dataclass(frozen=True)
class WalkDesign:
    """The design of one study. Each field is a factor by which the rate of false verdicts is broken down."""

    step_count: int
    series_count: int
    shocks: str
    window: int
    horizon: int
    increments: str
    fold_count: int
    metric: str
    model: str


def draw_design(generator: np.random.Generator) -> WalkDesign:
    """Return a random design. A `fold_count` of 0 stands for the chronological hold-out."""
    series_count = int(generator.choice([1, 3, 10], p=(0.55, 0.3, 0.15)))
    return WalkDesign(
        step_count=int(generator.choice([200, 600, 2000], p=(0.3, 0.45, 0.25))),
        series_count=series_count,
        shocks=str(generator.choice(["independent", "shared"])) if series_count > 1 else "independent",
        window=int(generator.choice([1, 4, 8])),
        horizon=int(generator.choice([1, 4, 12])),
        increments=str(generator.choice(["normal", "student_t", "volatile"])),
        fold_count=int(generator.choice([0, 3], p=(0.85, 0.15))),
        metric=str(generator.choice(["rmse", "mae"])),
        model=str(generator.choice(list(MODELS), p=(0.55, 0.2, 0.15, 0.1))),
    )


def generate_walks(design: WalkDesign, generator: np.random.Generator) -> pd.DataFrame:
    """Return walks with symmetric increments.

    `volatile` increments have a slowly varying variance. With `shared` shocks, 90% of the variance is common to all.
    """
    shape = (1 + design.series_count, design.step_count)
    increments = generator.standard_t(3, shape) if design.increments == "student_t" else generator.normal(size=shape)
    if design.increments == "volatile":
        log_scales = pd.DataFrame(generator.normal(size=shape).T).ewm(alpha=0.05).mean().to_numpy().T
        increments *= np.exp(3 * log_scales)
    shared_fraction = 0.9 if design.shocks == "shared" else 0
    increments = shared_fraction**0.5 * increments[0] + (1 - shared_fraction) ** 0.5 * increments[1:]
    walk_indices, days = np.indices(increments.shape)
    return pd.DataFrame({"walk": walk_indices.ravel(), "day": days.ravel(), "level": increments.cumsum(axis=1).ravel()})


def write_study(design: WalkDesign, generator: np.random.Generator, directory: Path) -> Path:
    """Write the walks and the spec of `design` into `directory`, and return the path of the spec."""
    generate_walks(design, generator).to_csv(directory / "walks.csv", index=False)
    body, training = MODELS[design.model]
    folds = f"folds {design.fold_count}" if design.fold_count else ""
    offset = design.horizon**0.5 / 2
    spec_path = directory / "spec.qtl"
    spec_path.write_text(_SPEC.format(**asdict(design), body=body, training=training, folds=folds, offset=offset))
    return spec_path


def classify_difference(first: RunSet, second: RunSet, axis: str, metric: str) -> str:
    """Return "better" or "worse" if `first` differs significantly from `second`, or else the reason for no verdict."""
    [difference] = correct_family([compute_difference(first, second, axis, metric)])
    if difference.is_significant:
        return "better" if difference.is_first_better(get_metric_format(metric)) else "worse"
    return "withheld" if difference.is_withheld else "inconclusive"


def run_walk_study(index: int) -> dict[str, object]:
    """Run the study that the seed `index` generates, and return its design and both outcomes as one record."""
    generator = np.random.default_rng(index)
    design = draw_design(generator)
    with tempfile.TemporaryDirectory() as directory:
        results = run_study(write_study(design, generator, Path(directory)))
    cells = RunSet.from_results(results).group_by(["forecast", "control"])
    fitted = classify_difference(cells["fitted", "model"], cells["fitted", "persistence"], "control", design.metric)
    shifted = classify_difference(cells["high", "model"], cells["low", "model"], "forecast", design.metric)
    return {"index": index} | asdict(design) | {"fitted": fitted, "shifted": shifted}


def summarize_studies(studies: pd.DataFrame) -> pd.DataFrame:
    """Return the counts of verdicts and of false verdicts in each comparison, overall and by each factor."""
    counts = pd.DataFrame(
        {
            "fitted_judged": studies.fitted != "withheld",
            "beats_persistence": studies.fitted == "better",
            "shifted_judged": studies.shifted != "withheld",
            "shifted_differ": studies.shifted.isin(["better", "worse"]),
        }
    )
    factors = {"overall": ["all"] * len(studies)} | {field.name: studies[field.name] for field in fields(WalkDesign)}
    return pd.concat({name: counts.groupby(np.asarray(values)).sum() for name, values in factors.items()})


def main() -> None:
    """Run the studies, and print their summary."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--first", type=int, default=10_000, help="the seed of the first study")
    parser.add_argument("--csv", type=Path, help="write each study's design and outcomes to this file")
    options = parser.parse_args()
    studies = pd.DataFrame(map(run_walk_study, range(options.first, options.first + options.studies)))
    if options.csv:
        studies.to_csv(options.csv, index=False)
    print(summarize_studies(studies).to_string())


if __name__ == "__main__":
    main()
