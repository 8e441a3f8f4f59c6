"""Inputs that a circuit cannot represent, or that exceed the memory limit, are clipped or rejected."""

from math import pi

import numpy as np
import pytest

import qtlc
from qtlc.cli import main
from qtlc.export import generate_standalone_module
from qtlc.runtime import activation_memory
from qtlc.runtime.saturation import get_saturation_limits
from qtlc.store import load_results
from tests.model_helpers import parse_model
from tests.study_helpers import run_spec_text
from tests.targets.routes import execute_source

pytestmark = pytest.mark.usefixtures("working_directory")
ROTATION = "qubits 1; encode angle(ry); measure bloch(0); head logistic"
TRAIN = np.linspace(0, 10, 40)[:, None]
LABELS = np.where(TRAIN[:, 0] > 5, "high", "low")


def test_a_far_outlier_is_predicted_like_the_nearest_end_of_the_range():
    classifier = qtlc.Classifier(parse_model(f"features minmax(0, pi); {ROTATION}")).fit(TRAIN, LABELS)
    outliers = np.array([[20.0], [17], [1e6], [-10], [-13]])
    expected = ["high"] * 3 + ["low"] * 2
    with pytest.warns(UserWarning, match="5 samples of 5"):
        assert list(classifier.predict(outliers)) == expected
    with pytest.warns(UserWarning, match="far outside"):
        assert (
            execute_source(generate_standalone_module(classifier.checkpoint_, "qiskit"))["predict"](outliers)
            == expected
        )
    assert list(classifier.classes_[classifier.to_torch()(classifier.to_tensor(outliers)).argmax(1)]) == expected
    np.testing.assert_allclose(classifier.transform([[12.0]])[0, 2], np.cos(1.2 * pi), atol=1e-6)


def test_a_study_clips_far_outliers_and_counts_them(working_directory):
    np.savez("t.npz", x_train=TRAIN, y_train=LABELS, x_test=[[20.0], [-10], [1]], y_test=["high", "low", "low"])
    data = 'data d = arrays("t.npz", keep="1")'
    rows = run_spec_text(
        f"{data}\nmodel m {{ features minmax(0, pi); {ROTATION} }}\nstudy s {{ start m; train d; test d }}"
    )
    assert rows.accuracy[0] == 1
    assert (
        load_results(working_directory / "runs/s")
        .rows[0]
        .evaluation.diagnostics["saturation"]
        .startswith("2 samples of 3")
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"features minmax(0, pi); {ROTATION}", (-pi / 4, 5 * pi / 4)),
        (f"features minmax; scale pi; {ROTATION}", (-0.25, 1.25)),
        ("features minmax; qubits 1; ry(pi * input[0]) 0; measure Z(0)", (-0.25, 1.25)),
        ("features minmax; qubits 1; ry(4 * pi * input[0]) 0; measure Z(0)", (-0.1, 1.1)),
        (f"features minmax(0, pi, periodic=true); {ROTATION}", None),
        (f"features minmax; dense 1, tanh; {ROTATION}", None),
        ("features minmax; qubits 1; encode amplitude; measure Z(0)", None),
        ("features minmax; head linear", None),
    ],
)
def test_only_rotations_limit_the_range(body, expected):
    assert get_saturation_limits(parse_model(body)) == pytest.approx(expected)


@pytest.mark.parametrize("features", ["", "features minmax;"])
def test_all_zero_patches_are_reported_by_sample(features, working_directory):
    spec = f"""data d = digits(classes=[0, 1], train=4, test=4)
    model m {{ {features} patches 2 {{ qubits 2; encode amplitude; measure Z(live) }}; head linear }}
    study s {{ start m; train d; test d }}"""
    with pytest.raises(qtlc.SpecError, match=r"digits, sample \d+: \d+ of its 16 patches are all zeros"):
        run_spec_text(spec)
    if not features:
        assert main(["plan", "spec.qtl"]) == 2


def test_patches_beyond_the_memory_limit_are_rejected_before_training():
    np.savez("t.npz", X=np.random.default_rng(0).random((12, 224, 224)), y=np.arange(12) % 2)
    body = "patches 100, stride=1 { dense 2 }; head logistic"
    with pytest.raises(qtlc.SpecError, match=r"windows of `patches` need \d+\.\d GiB"):
        run_spec_text(f'model m {{ {body} }}\nstudy s {{ start m; train arrays("t.npz"); test arrays("t.npz") }}')


def test_chunked_scoring_preserves_results(monkeypatch):
    images = np.random.default_rng(0).random((10, 6, 6))
    classifier = qtlc.Classifier(parse_model("patches 3, stride=1 { dense 2 }; head logistic"), steps=1)
    expected = classifier.fit(images, np.arange(10) % 2).decision_function(images)
    monkeypatch.setattr(activation_memory, "_CHUNK_ELEMENTS", 500)
    np.testing.assert_allclose(classifier.decision_function(images), expected, atol=1e-6)
