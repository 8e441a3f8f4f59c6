"""Checkpoints of every format load without loss, and corrupt files are rejected."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.datasets import load_digits

import qtlc
from qtlc.evaluate import predict
from qtlc.ir.circuit import Circuit
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from tests.data.in_memory import create_split
from tests.model_helpers import find_changed_arrays, run_study_steps

FORMAT_1_FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoint-1"
FORMAT_2_FIXTURES = FORMAT_1_FIXTURES.with_name("checkpoint-2")
MODEL = """model named {
  features resize(6, 6), standardize, pca(3), minmax(0, pi)
  layer pre { dense 2, tanh; scale pi / 2 }
  qubits 2; encode angle(ry); fixed draw { apply rx }
  layer stage { conv su4; pool zx }
  measure bloch(live)
  head svm(kernel="rbf")
}"""
STEPS = "start named; train digits(classes=[0, 1, 7], train=30), steps=20; freeze pre"


@pytest.fixture(scope="module")
def checkpoint():
    return run_study_steps(MODEL, STEPS, seed=3)[-1][0]


def test_save_and_load_round_trip(checkpoint, tmp_path):
    save_checkpoint(tmp_path / "m", checkpoint)
    loaded = load_checkpoint(tmp_path / "m")
    assert vars(loaded) | {"arrays": 0} == vars(checkpoint) | {"arrays": 0}
    assert loaded.training_sources.builtin
    assert not find_changed_arrays(loaded, checkpoint)
    assert loaded.model.name == "named"
    assert loaded.to_bytes() == checkpoint.to_bytes()
    assert safetensors.numpy.load_file(tmp_path / "m").keys() == checkpoint.arrays.keys()


def test_format_1_loads_and_predicts():
    stored = load_checkpoint(FORMAT_1_FIXTURES / "model.safetensors")
    expected = json.loads((FORMAT_1_FIXTURES / "scores.json").read_text())
    assert (stored.classes, list(map(str, stored.frozen.layers))) == (("0", "1", "7"), ["pre[0]"])
    images = create_split(load_digits().images[:8] / 16)
    np.testing.assert_allclose(predict(stored, images, RuntimeContext()).scores, expected, atol=1e-3)


def test_truncation_and_bit_flips_are_rejected_or_harmless(checkpoint):
    file_bytes = checkpoint.to_bytes()
    rng = np.random.default_rng(0)
    for offset in [*range(12), *rng.integers(len(file_bytes), size=300)]:
        flipped = bytearray(file_bytes)
        flipped[offset] ^= 1 << rng.integers(8)
        for corrupt_bytes in (file_bytes[:offset], bytes(flipped)):
            try:
                assert Checkpoint.from_bytes(corrupt_bytes, "m.safetensors").to_bytes() == file_bytes
            except qtlc.UserError as error:
                assert str(error).startswith("m.safetensors ")


def test_error_distinguishes_newer_foreign_and_unreadable_files(checkpoint, tmp_path):
    for content, message in [
        (checkpoint.to_bytes().replace(rb"format\":3", rb"format\":9"), "has format 9.*upgrade qtlc"),
        (safetensors.numpy.save({"w": np.zeros(2)}), "holds weights, but is not a qtlc checkpoint"),
        (b"model m { head linear }", "is damaged, or is not a qtlc checkpoint"),
    ]:
        with pytest.raises(qtlc.UserError, match=message):
            Checkpoint.from_bytes(content)
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(qtlc.UserError, match="cannot read the checkpoint"):
            load_checkpoint(path)


@pytest.mark.parametrize(("name", "expected"), json.loads((FORMAT_1_FIXTURES / "predictions.json").read_text()).items())
def test_format_1_predictions_match_the_release_that_wrote_it(name, expected):
    predictions = qtlc.predict(
        FORMAT_1_FIXTURES / f"{name}.safetensors", np.array(expected["items"], expected["dtype"])
    )
    assert list(predictions.label) == expected["labels"]
    np.testing.assert_allclose(predictions.iloc[:, -1], expected["second"], atol=1e-5)


@pytest.mark.parametrize(("name", "expected"), json.loads((FORMAT_2_FIXTURES / "predictions.json").read_text()).items())
def test_format_2_predictions_match_the_release_that_wrote_it(name, expected):
    table = pd.read_csv(FORMAT_2_FIXTURES / "first.csv")
    images = np.load(FORMAT_2_FIXTURES / "images.npz")["x"]
    samples = images[:6] if name == "image_probe" else table.iloc[:6, :4]
    predictions = qtlc.predict(FORMAT_2_FIXTURES / f"{name}.safetensors", samples)
    np.testing.assert_allclose(predictions.iloc[:, -1], expected, atol=1e-5)


def test_format_1_linear_head_gets_no_penalty_from_the_svm_fields():
    """Format 1 stored the SVM's default `c=1` for every kind of head."""
    head = load_checkpoint(FORMAT_1_FIXTURES / "table.safetensors").model.head
    assert head.word in ("linear", "logistic") and head.c is None


def test_model_with_malformed_ir_is_rejected(checkpoint):
    stages = tuple(
        replace(stage, num_qubits=1) if isinstance(stage, Circuit) else stage for stage in checkpoint.model.stages
    )
    file_bytes = replace(checkpoint, model=replace(checkpoint.model, stages=stages)).to_bytes()
    with pytest.raises(qtlc.UserError, match=r"m\.safetensors is damaged"):
        Checkpoint.from_bytes(file_bytes, "m.safetensors")
