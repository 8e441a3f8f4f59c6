"""Compares the models of `fellner_models.qtl` with the published errors of the benchmark of Fellner et al.

Each model is refitted in its published configuration, on the authors' series with their scaling and their split:

    python -m benchmarks.fellner DIRECTORY --out runs/fellner

DIRECTORY holds the published results and series in the layout that docs/fellner.md describes. Each finished fit is
appended to `fits.csv` in `--out` and is not repeated, so the command can be interrupted, or run for a few models at a
time. With an empty `--models`, it only prints the tables of docs/fellner.md.
"""

import argparse
import json
import time
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.calibration import run_study
from qtlc.diagnostics import format_count

WINDOW = 4
COMPONENT_COUNTS = {"henon": 2, "lorenz": 3, "mackey": 1}
CELL_COLUMNS = ["model", "series", "horizon"]

# The stages of each published model before its output layer, in terms of its published configuration.
STAGES = {
    "MLP": "relu_network {last_number}, {token_count}",
    "RNN": "rnn {hidden_size}, layers={last_number}",
    "LSTM": "lstm {hidden_size}, layers={last_number}",
    "d-QNN": "dressed_qnn {qubits}, {last_number}",
    "QRNN": "quantum_rnn {window}, {d}, {qubits}, {hidden_size}",
    "ru-QNN": "reuploading_qnn {window}, {d}, {qubits}, {tokens}",
    "le-QLSTM": "dressed_qlstm width={hidden_size}, size={qubits}, depth={last_number}, columns={d}",
    "QLSTM": "qlstm size={qubits}, depth={last_number}, columns={d}",
}


class FitResult(NamedTuple):
    """The outcome of one seed of one cell."""

    seed: int
    test_mse: float
    weight_count: int
    epoch_count: int
    cpu_seconds: float


def load_selected_rows(directory: Path) -> pd.DataFrame:
    """Return the published row of each model's selected configuration, for each task and window."""
    rows = pd.read_csv(directory / "fellner-results.csv", dtype={"qubits": "Int64", "hidden_size": "Int64"})
    return rows[rows.selected]


def format_model(row: pd.Series) -> str:
    """Return a spec that declares the published configuration `row` as the model `forecaster`."""
    tokens = row.ansatz.split("_")[1:]
    component_count = COMPONENT_COUNTS[row.series]
    stages = STAGES[row.model].format(
        **row, d=component_count, tokens=json.dumps(tokens), token_count=len(tokens), last_number=tokens[-1]
    )
    return (
        f'use "{files("qtlc.specs") / "fellner_models.qtl"}"\n'
        f"model forecaster {{ {stages}; dense {component_count}; head identity }}\n"
    )


def write_task(directory: Path, row: pd.Series, path: Path) -> None:
    """Write the windows of the task of `row` to `path`, scaled and split as in the paper."""
    points = pd.read_csv(directory / "fellner-data" / f"{row.series}_1000.csv").to_numpy()
    points = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    sample_count = len(points) - row.window - row.horizon
    split_starts = np.split(np.arange(sample_count), [int(0.6 * sample_count), int(0.8 * sample_count)])
    arrays = {}
    for split_name, starts in zip(("train", "validation", "test"), split_starts, strict=True):
        arrays[f"X_{split_name}"] = points[starts[:, None] + np.arange(row.window)]
        arrays[f"y_{split_name}"] = points[starts + row.window + row.horizon - 1]
    np.savez(path, **arrays)


def fit_cell(directory: Path, row: pd.Series, seed: int, output_directory: Path) -> FitResult:
    """Train and test the published configuration `row` with `seed`."""
    task_path = output_directory / f"{row.series}-{row.horizon}.npz"
    if not task_path.exists():
        write_task(directory, row, task_path)
    spec_path = output_directory / "cell.qtl"
    study_name = f"{row.model.replace('-', '_')}_{row.series}_{row.horizon}"
    spec_path.write_text(
        f"{format_model(row)}"
        f'data task = arrays("{task_path.name}", value=true, sequences=true)\n'
        f"study {study_name} {{ seeds 1, first={seed}; start forecaster; train_to_plateau task; test task }}\n"
    )
    start_seconds = time.process_time()
    results = run_study(spec_path)
    if results.failures:
        raise SystemExit(f"{study_name}: {results.failures[0]}")
    history = results.rows[0].fits[0].history
    # Under `head identity` the loss is the mean squared error in the targets' own units.
    test_mse = results.rows[0].evaluation.metrics["loss"]
    cpu_seconds = time.process_time() - start_seconds
    return FitResult(seed, test_mse, history.trained_weight_count, round(history.epoch_count), cpu_seconds)


def read_fits(path: Path) -> pd.DataFrame:
    """Return the finished fits in the file `path`, which is created if it does not exist."""
    if not path.exists():
        path.write_text(",".join([*CELL_COLUMNS, *FitResult._fields]) + "\n")
    return pd.read_csv(path)


def summarize_fits(fits: pd.DataFrame, rows: pd.DataFrame, seed_count: int) -> pd.DataFrame:
    """Return a row for each cell of `fits` that has `seed_count` seeds, with the published figures from `rows`."""
    cells = fits[fits.seed < seed_count].groupby(CELL_COLUMNS)
    cells = cells.agg(
        seed_count=("seed", "size"),
        test_mse=("test_mse", "median"),
        weight_count=("weight_count", "max"),
        epoch_count=("epoch_count", "median"),
        cpu_seconds=("cpu_seconds", "median"),
    )
    cells = cells[cells.seed_count == seed_count].join(rows.set_index(CELL_COLUMNS))
    cells["is_in_range"] = cells.test_mse.between(cells.test_mse_min, cells.test_mse_max)
    # Only a task on which every model has finished is ranked.
    is_ranked = cells.groupby(["series", "horizon"]).test_mse.transform("size") == len(STAGES)
    tasks = cells[is_ranked].groupby(["series", "horizon"])
    return cells.assign(rank=tasks.test_mse.rank(), published_rank=tasks.test_mse_median.rank())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `header` as a Markdown table, followed by an empty line."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")
    print()


def format_cell(cell: pd.Series) -> str:
    """Return the error of `cell` and, if it is outside the published range, that range."""
    if cell.is_in_range:
        return f"{cell.test_mse:.2e}"
    return f"**{cell.test_mse:.2e}** ({cell.test_mse_min:.2e} to {cell.test_mse_max:.2e})"


def print_summary(cells: pd.DataFrame, rows: pd.DataFrame) -> None:
    """Print the tables of docs/fellner.md for the finished `cells`, among the published `rows`."""
    assert (cells.weight_count == cells.parameter_count).all()
    ranked_tasks = format_count(cells["rank"].count() // len(STAGES), "task")
    print(
        f"Of the {len(rows)} cells, {len(cells)} have been run, and {cells.is_in_range.sum()} of those are within the "
        f"published range.\nThe ranks cover the {ranked_tasks} on which every model has been run.\n"
    )
    model_rows = []
    for model in STAGES:
        finished = cells[cells.index.get_level_values("model") == model]
        ranks = [f"{finished[column].mean():.1f}" for column in ("rank", "published_rank")]
        columns = ("epoch_count", "epochs_median", "cpu_seconds", "training_seconds_median")
        medians = [f"{finished[column].median():,.0f}" for column in columns]
        model_rows.append([model, f"{finished.is_in_range.sum()} of {len(finished)}", *ranks, *medians])
    print_table(["Model", "In range", "Rank", "Published", "Epochs", "Published", "Seconds", "Published"], model_rows)
    texts = {key: format_cell(cell) for key, cell in cells.iterrows()}
    tasks = sorted(set(zip(rows.series, rows.horizon, strict=True)))
    print_table(
        ["Series", "Horizon", *STAGES],
        [[*task, *(texts.get((model, *task), "") for model in STAGES)] for task in tasks],
    )


def main() -> None:
    """Run the missing fits of the requested models, and summarize every finished cell."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/fellner"))
    parser.add_argument("--models", nargs="*", choices=STAGES, default=list(STAGES))
    parser.add_argument("--series", nargs="+", choices=COMPONENT_COUNTS, default=list(COMPONENT_COUNTS))
    parser.add_argument("--horizons", nargs="+", type=int, help="the default is each series' three horizons")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    fits_path = options.out / "fits.csv"
    finished_fits = set(read_fits(fits_path)[[*CELL_COLUMNS, "seed"]].itertuples(index=False, name=None))
    rows = load_selected_rows(options.directory).query("window == @WINDOW")
    requested_rows = rows[rows.series.isin(options.series) & rows.horizon.isin(options.horizons or rows.horizon)]
    for model in options.models:
        for _, row in requested_rows[requested_rows.model == model].sort_values("epochs_median").iterrows():
            for seed in range(options.seeds):
                if (*row[CELL_COLUMNS], seed) not in finished_fits:
                    result = fit_cell(options.directory, row, seed, options.out)
                    with fits_path.open("a") as file:
                        print(*row[CELL_COLUMNS], *result, sep=",", file=file)
    print_summary(summarize_fits(read_fits(fits_path), rows, options.seeds), rows)


if __name__ == "__main__":
    main()
