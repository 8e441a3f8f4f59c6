"""Compares the models of `bowles_models.qtl` with the published accuracies of Bowles, Ahmed and Schuld's benchmark.

Each model is refitted with its published hyperparameters on the authors' own data sets:

    python -m benchmarks.bowles DIRECTORY --out runs/bowles

DIRECTORY holds the published results and data in the layout that docs/bowles.md describes. Finished fits in `--out` are
reused, so the command can be interrupted, or run for a few models at a time.
"""

import argparse
import json
from contextlib import nullcontext
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd

import qtlc
from benchmarks.bowles_protocol import SUBSTITUTIONS

FAMILIES = (
    "linearly_separable",
    "hidden_manifold",
    "two_curves",
    "hidden_manifold_diff",
    "two_curves_diff",
    "hyperplanes_diff",
)
_ADAM = "train_with_adam table, {learning_rate}"
_SOLVER = "train table"

# The `start` and `train` statements of each published model, in terms of its published hyperparameters.
# The published IQP results have `rzz` gates in the first repeat only.
STATEMENTS = {
    "SVC": ("svc({gamma}, {C})", _SOLVER),
    "MLPClassifier": ("mlp({hidden_layer_sizes})", "train_with_adam table, {learning_rate_init}, {alpha} / 32"),
    "IQPKernelClassifier": ("iqp_kernel({d}, {repeats}, {C}, rzz_repeats=1)", _SOLVER),
    "SeparableKernelClassifier": ("separable_kernel({d}, {encoding_layers}, {C})", _SOLVER),
    "ProjectedQuantumKernel": ("projected_kernel({d}, {trotter_steps}, {t}, {gamma_factor}, {C})", _SOLVER),
    "TreeTensorClassifier": ("tree_tensor({d})", _ADAM),
    "DataReuploadingClassifier": ('data_reuploading({d}, {n_layers}, "{observable_type}")', _ADAM),
    "SeparableVariationalClassifier": ("separable_variational({d}, {encoding_layers})", _ADAM),
    "DressedQuantumCircuitClassifier": ("dressed_circuit({d}, {n_layers})", _ADAM),
    "IQPVariationalClassifier": ("iqp_variational({d}, {n_layers}, {repeats}, rzz_repeats=1)", _ADAM),
    "CircuitCentricClassifier": ("circuit_centric({d}, {n_layers}, {n_input_copies})", _ADAM),
    "QuantumMetricLearner": ("metric_learner({d}, {n_layers})", _ADAM),
}


def load_published_rows(directory: Path, families: list[str], max_features: int) -> pd.DataFrame:
    """Return the published rows of `families` that have a valid test accuracy and at most `max_features` features."""
    rows = pd.read_csv(directory / "bowles-results.csv")
    is_valid = (rows.runs > 0) & ~rows.test_equals_train
    return rows[is_valid & rows.family.isin(families) & (rows.dimension <= max_features)]


def write_data_sets(directory: Path, rows: pd.DataFrame, output_directory: Path) -> None:
    """Write each data set of `rows` to its own file in `output_directory`, with the authors' split."""
    for family, family_rows in rows.groupby("family"):
        with np.load(directory / "bowles-data" / f"{family}.npz") as archive:
            for name in family_rows.data_set.unique():
                arrays = {key: archive[f"{name}/{key}"] for key in ("X_train", "y_train", "X_test", "y_test")}
                np.savez(output_directory / f"{family}-{name}.npz", **arrays)


def build_spec(study_name: str, rows: pd.DataFrame, seed_count: int) -> str:
    """Return a spec with one cell for each of `rows`, labelled by its index."""
    lines = [
        f'use "{files("qtlc.specs") / "bowles_models.qtl"}"',
        f"study {study_name} {{",
        f"seeds {seed_count}; sweep row = {rows.index.tolist()}",
    ]
    for row in rows.itertuples():
        hyperparameters = json.loads(row.best_hyperparameters) | {"d": row.dimension}
        model, training = (template.format(**hyperparameters) for template in STATEMENTS[row.model])
        data = f'arrays("{row.family}-{row.data_set}.npz", independent=true)'
        lines.append(f'if row == {row.Index} {{ let table = {data}; start {model}; {training}; test table, name="t" }}')
    return "\n".join([*lines, "}"])


def measure_accuracies(rows: pd.DataFrame, seed_count: int, output_directory: Path, jobs: int | None) -> pd.Series:
    """Refit the winner of each of `rows`, which share a model, and return each one's mean accuracy."""
    study_name = rows.model.iloc[0]
    spec_path = output_directory / f"{study_name}.qtl"
    spec_path.write_text(build_spec(study_name, rows, seed_count))
    results = qtlc.run(spec_path, output_directory, jobs=jobs, progress=False)
    return results[study_name].groupby("row").accuracy.mean()


def main() -> None:
    """Print, for each model and family, the mean accuracy, the published mean and their difference."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/bowles"))
    parser.add_argument("--models", nargs="+", choices=STATEMENTS, default=list(STATEMENTS))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--max-features", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--published", choices=SUBSTITUTIONS, help="use this part of the authors' protocol")
    options = parser.parse_args()
    if options.published:  # step keys do not cover the substitution, and workers do not inherit it
        options.out /= f"published-{options.published}"
        options.jobs = 1
    published_rows = load_published_rows(options.directory, options.families, options.max_features)
    options.out.mkdir(parents=True, exist_ok=True)
    write_data_sets(options.directory, published_rows, options.out)
    print("model,family,data_sets,seeds,accuracy,published,difference")
    for model in options.models:
        rows = published_rows[published_rows.model == model]
        with SUBSTITUTIONS[options.published]() if options.published else nullcontext():
            rows = rows.assign(accuracy=measure_accuracies(rows, options.seeds, options.out, options.jobs))
        for family, family_rows in rows.groupby("family"):
            accuracy = family_rows.accuracy.mean(skipna=False)
            published = family_rows.test_accuracy_mean.mean()
            figures = f"{accuracy:.3f},{published:.3f},{accuracy - published:+.3f}"
            print(f"{model},{family},{len(family_rows)},{options.seeds},{figures}", flush=True)


if __name__ == "__main__":
    main()
