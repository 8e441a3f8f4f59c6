"""Runs whole studies through the public API, and generates tables whose labels carry no signal."""

from pathlib import Path

import numpy as np
import pandas as pd

import qtlc

OVERFITTING_MODEL = "model m { features standardize; dense 32, relu; head logistic }"


def run_spec_text(text, **options):
    """Run the only study of the spec `text`, and return its rows, with usable paths in the `checkpoint` column.

    It writes to the current directory, so the test must use the `working_directory` fixture.
    """
    Path("spec.qtl").write_text(text)
    results = qtlc.run("spec.qtl", progress=False, jobs=1, **options)
    (name,) = results
    return results[name].assign(checkpoint=lambda rows: [results.folders[name] / path for path in rows.checkpoint])


def measure_accuracy(data, model=OVERFITTING_MODEL, budget="epochs=40"):
    """Return the test accuracy of `model` on the DSL expression `data`, after training for `budget`."""
    return run_spec_text(f"data d = {data}\n{model}\nstudy s {{ start m; train d, {budget}; test d }}").accuracy[0]


def make_random_label_table(rows=400, columns=20, seed=0):
    """Return a table whose `label` column is independent of its features."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, columns)).round(4), columns=[f"f{index}" for index in range(columns)])
    return table.assign(label=rng.choice(["a", "b"], rows))


def make_patient_table(patient_count=80, rows_per_patient=6, seed=0):
    """Return a table with several similar rows for each patient, whose ID is in `who` and whose label is random."""
    rng = np.random.default_rng(seed)
    patient_indices = np.repeat(np.arange(patient_count), rows_per_patient)
    table = make_random_label_table(patient_count, 10, seed).iloc[patient_indices].reset_index(drop=True)
    table.iloc[:, :10] += 0.2 * rng.normal(size=(len(patient_indices), 10))
    return table.round(4).assign(who=patient_indices + 1000)


def is_chance_level(score, independent_count):
    """Return whether `score` is within 3.5 standard errors of 0.5, for `independent_count` independent samples."""
    return abs(score - 0.5) < 3.5 * 0.5 / independent_count**0.5
