"""Matrix-product states through studies, predictions, `QuantumLayer` and estimators."""

import contextlib

import numpy as np
import pytest
import torch

import qtlc
from tests.study_helpers import run_spec_text

MODEL = """
model m(n) {
  qubits n; encode state
  layer first { conv so4, on=pairs; pool zx }
  layer second { apply ry, shared=true }
  measure Z(live[0]), X(live[1])
  head logistic
}
"""
STUDY = """
study s {
  start m(4); train arrays("4.npz"), adam(rate=0.1), steps=60
  start m(18), keep=[first, second, head]; train arrays("18.npz"), steps=1
  start m(30), keep=[first, second, head]
  reinit second; freeze first; train arrays("30.npz"), adam(rate=0.1), steps=60
  test arrays("30.npz"), name="tuned"
  test arrays("complex.npz"), name="complex"
  test arrays("30.npz"), name="noisy", device=simulator(shots=1000, noise=[cx: depolarizing(0.01)])
  test arrays("30.npz"), name="truncated", device=truncated(window=2)
}
"""


def draw_labelled_states(qubit_count, bond_dimension=2, phase=1, count=24):
    """Return weakly entangled states near one of two product states, and which one."""
    rng = np.random.default_rng(qubit_count + bond_dimension)
    labels = np.arange(count) % 2
    tensors = 0.1 * phase * rng.normal(size=(count, qubit_count, bond_dimension, 2, bond_dimension))
    tensors[:, :, 0, 0, 0] += 1
    tensors[:, :, 0, 1, 0] += 2 * labels[:, None]
    return qtlc.MatrixProductStates([chain[0, :1], *chain[1:-1], chain[-1, :, :, :1]] for chain in tensors), labels


def load_circuit(qubit_count):
    return qtlc.loads(MODEL).model("m", n=qubit_count).circuit


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("states")
    for name, arguments in {"4": (4,), "18": (18,), "30": (30,), "complex": (30, 3, 1j)}.items():
        states, labels = draw_labelled_states(*arguments)
        np.savez(directory / f"{name}.npz", X=states, y=labels)
    return directory


@pytest.fixture(scope="module")
def rows(directory):
    with contextlib.chdir(directory):
        rows = run_spec_text(MODEL + STUDY)
        return rows.assign(checkpoint=[path.absolute() for path in rows.checkpoint]).set_index("test")


def test_weights_transfer_from_vectors_to_wide_states(rows):
    assert rows.accuracy.to_dict() == dict.fromkeys(["tuned", "complex", "noisy", "truncated"], 1.0)
    assert rows.loss["truncated"] == pytest.approx(rows.loss["tuned"], rel=0.05)


def test_prediction_accepts_files_and_other_bond_dimensions(rows, directory):
    states, labels = draw_labelled_states(30, 3, 1j)
    checkpoint = rows.checkpoint["tuned"]
    for inputs in states, directory / "complex.npz":
        assert qtlc.predict(checkpoint, inputs).label.astype(int).tolist() == labels.tolist()
    with pytest.raises(qtlc.SpecError, match="states of 30 qubits here, and is given 31"):
        qtlc.predict(checkpoint, draw_labelled_states(31)[0])
    with pytest.raises(qtlc.UserError, match="takes matrix-product states of 30 qubits"):
        qtlc.predict(checkpoint, np.ones((2, 60)))


@pytest.mark.parametrize("qubit_count", [6, 17])
def test_layer_matches_state_vectors(qubit_count):
    states, _ = draw_labelled_states(qubit_count, phase=1j, count=2)
    layer = qtlc.QuantumLayer(load_circuit(qubit_count), dtype=torch.float64, seed=0)
    expected = layer(torch.from_numpy(states.to_vectors()))
    outputs, vjp_function = layer.vjp(states)
    torch.testing.assert_close(layer(states), expected, rtol=0, atol=1e-10)
    expected_gradient = torch.autograd.grad(expected.sum(), layer.weights)[0]
    torch.testing.assert_close(vjp_function(torch.ones_like(outputs))[0], expected_gradient, rtol=0, atol=1e-10)


def test_wide_layer_takes_padded_tensors_and_no_rows():
    states, _ = draw_labelled_states(30, count=2)
    layer = qtlc.QuantumLayer(load_circuit(30), seed=0)
    torch.testing.assert_close(layer(3 * torch.from_numpy(states.tensors)), layer(states))
    with pytest.raises(qtlc.UserError, match=r"takes `qtlc\.MatrixProductStates`"):
        layer(torch.ones(2, 60))


@pytest.mark.parametrize("phase", [1, 1j])
def test_classifier_fits_wide_states(phase):
    states, labels = draw_labelled_states(30, phase=phase)
    classifier = qtlc.Classifier(qtlc.loads(MODEL).model("m", n=30), steps=60, random_state=0).fit(states, labels)
    assert classifier.score(*draw_labelled_states(30, 3, phase)) == 1


@pytest.mark.parametrize(
    ("create", "feature"),
    [
        (lambda circuit: qtlc.to_source(circuit, "qiskit"), "the qiskit target"),
        (lambda circuit: qtlc.to_source(circuit, "qasm3"), "OpenQASM"),
        (lambda circuit: qtlc.QuantumLayer(circuit, "pennylane"), "the pennylane back end"),
    ],
)
def test_features_that_need_vectors_are_rejected_by_name(create, feature):
    with pytest.raises(qtlc.SpecError, match=f"{feature} needs state vectors"):
        create(load_circuit(30))


def test_fidelity_kernel_is_rejected():
    states, labels = draw_labelled_states(18)
    model = qtlc.loads("model k { qubits 18; encode state; measure state; head svm(kernel=fidelity) }").model("k")
    with pytest.raises(qtlc.SpecError, match="`measure state` needs state vectors"):
        qtlc.Classifier(model).fit(states, labels)
