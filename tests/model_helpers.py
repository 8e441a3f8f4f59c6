"""Builds small models and data, and runs the steps of a study one at a time, without the study runner."""

from pathlib import Path

import numpy as np

import qtlc
from qtlc import evaluate, training
from qtlc.components.optimizers.adam import Adam
from qtlc.data import SearchPaths, Splits, load_splits
from qtlc.data.sources.builtin import Digits
from qtlc.ir.data import Data
from qtlc.ir.steps import LayerUpdate, Start, Test, Train
from qtlc.runtime.context import RuntimeContext
from qtlc.training import start_model, update_layers
from tests.data.in_memory import create_split

PLACEHOLDER_DATA = Data(Digits(), name="points")
QCNN = """qubits 4; encode angle(ry)
for i in 1..2 { layer stage { conv su4; pool zx } }
measure bloch(live)
"""


def parse_model(body):
    """Return the model whose statements are `body`."""
    return qtlc.loads(f"model m {{\n{body}\n}}").model("m")


def make_blob_splits(classes="ab", count=48, shape=(4,), seed=0, validation=False):
    """Return splits of `count` samples each, drawn from overlapping Gaussian clusters.

    Each letter of `classes` names a class, whose centre depends only on that letter.
    """
    rng = np.random.default_rng(seed)
    centres = np.stack([np.random.default_rng(ord(name)).normal(size=shape) for name in classes])

    def sample_split():
        labels = np.arange(count) % len(classes)
        return create_split(centres[labels] + 0.5 * rng.normal(size=(count, *shape)), labels, tuple(classes))

    return Splits(sample_split(), sample_split() if validation else None, sample_split(), tuple(classes))


def start_small_model(body, seed=0):
    """Return the initial checkpoint of the model whose statements are `body`."""
    return start_model(Start(parse_model(body)), None, RuntimeContext(seed))


def train_small_model(checkpoint, splits, context=None, **settings):
    """Train `checkpoint` on `splits`, and return the new checkpoint and its history. `settings` go to `Train`."""
    budget = {} if "epochs" in settings else {"steps": 12}
    step = Train(PLACEHOLDER_DATA, **{"optimizer": Adam(), "batch": 16} | budget | settings)
    return training.train_model(checkpoint, step, splits, context or RuntimeContext())


def evaluate_small_model(checkpoint, splits, diagnostics=(), **settings):
    """Return the evaluation of `checkpoint` on `splits`. `settings` go to `Test`."""
    return evaluate.evaluate_model(
        checkpoint, Test(PLACEHOLDER_DATA, "t", **settings), splits, RuntimeContext(), diagnostics
    )


def run_study_steps(declarations, steps, seed=0):
    """Run the `steps` of a one-cell study, and return the checkpoint and the history or evaluation after each."""
    (cell,) = qtlc.loads(f"{declarations}\nstudy s {{\n{steps}\n}}").study("s").cells
    context = RuntimeContext(seed)
    checkpoint = None
    step_results = []
    for step in cell.steps:
        outcome = None
        if isinstance(step, Start):
            checkpoint = start_model(step, checkpoint, context)
        elif isinstance(step, LayerUpdate):
            checkpoint = update_layers(checkpoint, step, context)
        elif isinstance(step, Train):
            checkpoint, outcome = training.train_model(
                checkpoint, step, load_splits(step.data, seed, SearchPaths(Path())), context
            )
        else:
            outcome = evaluate.evaluate_model(
                checkpoint, step, load_splits(step.data, seed, SearchPaths(Path())), context
            )
        step_results.append((checkpoint, outcome))
    return step_results


def find_changed_arrays(before, after):
    """Return the names of the arrays that differ in any bit between the checkpoints `before` and `after`."""

    def read_bytes(checkpoint, name):
        return np.asarray(checkpoint.arrays.get(name, 0)).tobytes()

    names = before.arrays.keys() | after.arrays.keys()
    return {name for name in names if read_bytes(before, name) != read_bytes(after, name)}


def assert_checkpoints_close(first, second, tolerance=1e-4):
    assert first.arrays.keys() == second.arrays.keys()
    for name in first.arrays:
        np.testing.assert_allclose(first.arrays[name], second.arrays[name], atol=tolerance, err_msg=name)
