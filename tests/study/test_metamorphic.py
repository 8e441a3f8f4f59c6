"""Metamorphic tests: transformations of a generated study that must change neither its verdicts nor its metrics."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.calibration import run_study
from qtlc.report.metric_formats import get_metric_format
from qtlc.report.runs import RunSet
from qtlc.report.statistics.contrasts import estimate_metric_mean
from qtlc.report.statistics.differences import compute_difference, correct_family

CIRCUIT = "dense 2, tanh; qubits 2; encode angle(ry); real_amplitudes; measure Z(live); head linear"
SOLVED_MODELS = ("head linear(c=setting)", "head ridge(penalty=setting)", "head ridge(rbf, penalty=setting)")
TRAINED_MODELS = ("dense 4, tanh; head linear(c=setting)", f"{CIRCUIT}(c=setting)")
WRITTEN_MODEL = (
    "dense 2; compute { weights gain, init=1; output gain * tanh(input[0]) + input[1] }; "
    "loss per_sample(sqrt(1 + (output[0] - target)^2)); head linear(c=setting)"
)
FEATURES = list("abcd")


@dataclass(frozen=True)
class GeneratedStudy:
    table: pd.DataFrame
    is_regression: bool
    bodies: dict[str, str]
    tuning: str
    target_scale: float = 1.0


def generate_study(seed, only_solved):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(160, 4))
    latent = 1.5 * features[:, 0] + np.sin(2 * features[:, 1]) + 0.4 * rng.normal(size=160)
    is_regression = seed % 2 == 0
    target = latent if is_regression else (latent > rng.uniform(0, 0.5)).astype(int)
    split = np.where(np.arange(160) % 5 < 3, "train", "test")
    table = pd.DataFrame(features, columns=FEATURES).assign(target=target, split=split)
    bodies = {
        "first": str(rng.choice(SOLVED_MODELS if only_solved else TRAINED_MODELS)),
        "second": str(rng.choice(SOLVED_MODELS)),
        "weak": "head ridge(rbf, penalty=setting, width=0.01)",
    }
    tuning = "tune setting = [1, 300]" if seed % 4 >= 2 else "let setting = 1"
    return GeneratedStudy(table, is_regression, bodies, tuning)


def summarize_study(study, directory):
    """Return each pair's verdict, and each model's metrics with their intervals in the original unit."""
    directory.mkdir()
    study.table.to_csv(directory / "t.csv", index=False)
    models = "\n".join(
        f"model {name}_net(setting) {{ features standardize; {body} }}" for name, body in study.bodies.items()
    )
    cells = ", ".join(f"{name}: {name}_net" for name in study.bodies)
    (directory / "s.qtl").write_text(f"""
        {models}
        data d = csv("t.csv", {"value" if study.is_regression else "label"}="target")
        study s {{
          seeds 3; sweep net = [{cells}]; {study.tuning}; start net(setting)
          train d; test d
        }}""")
    runs_by_model = {
        label: runs for (label,), runs in RunSet.from_results(run_study(directory / "s.qtl")).group_by(["net"]).items()
    }
    units = (
        {"rmse": study.target_scale, "r2": 1} if study.is_regression else dict.fromkeys(("auc", "balanced_accuracy"), 1)
    )
    verdicts = {}
    estimates = {}
    for metric, unit in units.items():
        pairs = [("first", "second"), ("first", "weak")]
        for pair, difference in zip(
            pairs,
            correct_family(
                [
                    compute_difference(runs_by_model[first], runs_by_model[second], "net", metric)
                    for first, second in pairs
                ]
            ),
            strict=True,
        ):
            verdicts[metric, pair] = difference.format_verdict(get_metric_format(metric))
        for label, runs in runs_by_model.items():
            estimate = estimate_metric_mean(runs, metric)
            estimates |= {
                (metric, label, name): value / unit
                for name, value in zip(("mean", "low", "high"), (estimate.value, *estimate.interval), strict=True)
            }
    return verdicts, estimates


def make_rescaling(factor):
    def transform(study):
        columns = [*FEATURES, "target"] if study.is_regression else FEATURES
        return replace(study, table=study.table.assign(**study.table[columns] * factor), target_scale=factor)

    return transform


def add_offset(study):
    columns = [*FEATURES, "target"] if study.is_regression else FEATURES
    return replace(study, table=study.table.assign(**study.table[columns] + 1e9 * study.table[columns].std()))


def rename_labels(study):
    if study.is_regression:
        return study
    return replace(study, table=study.table.assign(target=study.table.target.map({0: "Negative", 1: "Positive"})))


def reorder_cells(study):
    return replace(study, bodies=dict(reversed(study.bodies.items())))


def permute_columns(study):
    return replace(study, table=study.table[["c", "target", "a", "d", "split", "b"]])


TRANSFORMS = {
    "scale 1e-19": make_rescaling(1e-19),
    "scale 1e12": make_rescaling(1e12),
    "offset": add_offset,
    "labels": rename_labels,
    "cells": reorder_cells,
}


def assert_invariant(study, transforms, directory):
    expected_verdicts, expected_estimates = summarize_study(study, directory / "original")
    assert any("is better" in verdict for verdict in expected_verdicts.values())
    for name, transform in transforms.items():
        verdicts, estimates = summarize_study(transform(study), directory / name)
        assert verdicts == expected_verdicts, name
        assert estimates == pytest.approx(expected_estimates, abs=1e-4), name


@pytest.mark.parametrize("only_solved", [True, False], ids=["solved", "trained"])
@pytest.mark.parametrize("seed", range(4))
def test_verdicts_and_metrics_are_invariant(working_directory, seed, only_solved):
    study = generate_study(seed if only_solved else 4 * seed + seed % 2, only_solved)
    assert_invariant(study, TRANSFORMS | ({"columns": permute_columns} if only_solved else {}), working_directory)


@pytest.mark.parametrize(("seed", "head"), [(0, "gradient_boosting"), (1, "random_forest")])
def test_written_models_trees_and_partial_searches_are_invariant(working_directory, seed, head):
    study = generate_study(seed, only_solved=True)
    bodies = study.bodies | {"first": WRITTEN_MODEL, "second": f"head {head}(trees=4, depth=setting)"}
    study = replace(study, bodies=bodies, tuning="tune setting = [1, 3, 300]; tuning folds=2, trials=2, once=true")
    transforms = {name: TRANSFORMS[name] for name in ("scale 1e12", "labels" if seed else "scale 1e-19", "cells")}
    assert_invariant(study, transforms, working_directory)
