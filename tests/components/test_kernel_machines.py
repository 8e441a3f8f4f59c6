"""Fidelity kernels and ridge regression, against Qiskit, PennyLane and scikit-learn."""

from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.svm import SVC

import qtlc
from qtlc.components.losses.alignment import Alignment
from qtlc.ir.devices import Channel, NamedDevice, Simulator
from qtlc.runtime import fidelity_kernel as module
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.fidelity_kernel import compute_fidelities
from qtlc.store.checkpoint import Checkpoint, load_checkpoint
from tests.engine import reference_simulator
from tests.model_helpers import parse_model
from tests.study_helpers import run_spec_text

ZZ = "qubits {n}; encode zz; measure state; head svm(kernel=fidelity, c=3)"
RNG = np.random.default_rng(0)
X = (0.3 * RNG.random((60, 3))).astype(np.float32)
CLASSES = np.digitize(X[:, 0] + X[:, 1] * RNG.random(60), [0.15, 0.28])


def compute_qiskit_gram(rows, columns):
    circuit = zz_feature_map(rows.shape[1], reps=2)
    row_states, column_states = (
        np.array([Statevector(circuit.assign_parameters(x)).data for x in samples.tolist()])
        for samples in (rows, columns)
    )
    return np.abs(row_states.conj() @ column_states.T) ** 2


def compute_gram(rows, columns=None, backend="native", device=None):
    checkpoint = Checkpoint(parse_model(ZZ.format(n=rows.shape[1])), {"stages.0.weights": np.zeros(0, np.float32)})
    return compute_fidelities(checkpoint, rows, columns, RuntimeContext(backend=backend), device, "shots")


@pytest.mark.parametrize("qubits", [2, 5, 9])
def test_the_gram_matrix_matches_qiskit(qubits, monkeypatch):
    monkeypatch.setattr(module, "_CPU_BATCH_ELEMENTS", 10 << qubits)  # several blocks of rows
    rows = RNG.uniform(0, 2, (12, qubits)).astype(np.float32)
    np.testing.assert_allclose(compute_gram(rows), compute_qiskit_gram(rows, rows), atol=1e-9, rtol=0)
    np.testing.assert_allclose(
        compute_gram(rows[:7], rows[3:]), compute_qiskit_gram(rows[:7], rows[3:]), atol=1e-9, rtol=0
    )


@pytest.mark.parametrize(
    ("backend", "device", "tolerance"),
    [
        *((sdk, None, 1e-9) for sdk in ("pennylane", "qiskit", "pytket")),
        ("native", Simulator(10_000), 0.02),
        ("native", NamedDevice("heavy-hex", 2500, noisy=False), 0.04),
    ],
)
def test_overlap_circuits_give_the_same_gram_matrix(backend, device, tolerance):
    np.testing.assert_allclose(
        compute_gram(X[:3], None, backend, device), compute_qiskit_gram(X[:3], X[:3]), atol=tolerance, rtol=0
    )


def test_shot_noise_is_binomial_and_the_gram_matrix_stays_symmetric():
    samples = RNG.uniform(0, 0.3, (150, 2))
    exact = compute_gram(samples)
    sampled = compute_gram(samples, device=Simulator(20))
    np.testing.assert_array_equal(sampled, sampled.T)
    np.testing.assert_array_equal(sampled.diagonal(), 1)
    np.testing.assert_allclose(20 * sampled, np.round(20 * sampled), atol=1e-12)
    assert abs((sampled - exact).mean()) < 0.003
    assert np.square(sampled - exact).mean() == pytest.approx((exact * (1 - exact)).mean() / 20, rel=0.05)


def test_full_depolarization_gives_uniform_overlap_probabilities():
    device = Simulator(noise=(Channel("h", "depolarizing", 1.0),))
    np.testing.assert_allclose(compute_gram(X[:2], X[2:5], device=device), 1 / 8)


def test_measured_states_and_their_gradients_match_the_reference():
    circuit = parse_model("qubits 3; encode angle(ry); conv su4, on=[[0, 1]]; measure state").circuit
    layer = qtlc.QuantumLayer(circuit, dtype=torch.float64, seed=0)
    x = torch.tensor(X[:2]).double()
    probabilities = parse_model("qubits 3; encode angle(ry); conv su4, on=[[0, 1]]; measure probs(live)").circuit
    actual = layer(x).reshape(2, 8, 2).square().sum(2)
    expected = reference_simulator.simulate(probabilities, layer.weights, x)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(outputs[:, :3].sum(), layer.weights) for outputs in (actual, expected))
    )


def test_the_fidelity_svm_matches_scikit_learn_on_the_qiskit_kernel():
    classifier = qtlc.Classifier(parse_model(ZZ.format(n=3))).fit(X[:40], CLASSES[:40])
    reference = SVC(C=3, kernel="precomputed").fit(compute_qiskit_gram(X[:40], X[:40]), CLASSES[:40])
    np.testing.assert_allclose(
        classifier.decision_function(X[40:]),
        reference.decision_function(compute_qiskit_gram(X[40:], X[:40])),
        atol=1e-3,
    )
    assert classifier.checkpoint_.arrays["svm.vectors"].shape == (len(reference.support_), 3)


def test_ridge_matches_scikit_learn():
    y = np.column_stack([np.sin(9 * X[:, 0]), 50 + X[:, 1]])
    wide = X.astype(float)
    mean = y[:40].mean(axis=0)
    gamma = 1 / (3 * wide[:40].var() * 4)
    kernel_ridge = KernelRidge(alpha=0.2, kernel="precomputed").fit(compute_qiskit_gram(X[:40], X[:40]), y[:40] - mean)
    expected = {
        "head ridge(penalty=0.2)": Ridge(0.2).fit(wide[:40], y[:40]).predict(wide[40:]),
        "head ridge(rbf, 0.2, width=2)": mean
        + KernelRidge(0.2, kernel="rbf", gamma=gamma).fit(wide[:40], y[:40] - mean).predict(wide[40:]),
        "qubits 3; encode zz; measure state; head ridge(fidelity, 0.2)": mean
        + kernel_ridge.predict(compute_qiskit_gram(X[40:], X[:40])),
    }
    for body, values in expected.items():
        np.testing.assert_allclose(
            qtlc.Regressor(parse_model(body)).fit(X[:40], y[:40]).predict(X[40:]), values, atol=1e-8
        )
    labels = qtlc.Classifier(parse_model("head ridge(penalty=0.2)")).fit(X, CLASSES).predict(X)
    assert labels.tolist() == RidgeClassifier(0.2).fit(X, CLASSES).predict(X).tolist()


def test_alignment_matches_pennylane():
    labels = np.array([0, 0, 1, 0, 1, 0, 0])
    circuit = parse_model("qubits 3; encode zz; measure state").circuit
    states = qtlc.QuantumLayer(circuit, dtype=torch.float64)(torch.tensor(X[:7]).double())
    loss = Alignment().per_item(states, torch.tensor(Alignment().targets(2)[labels])).mean()
    matrix = compute_qiskit_gram(X[:7], X[:7])
    assert 1 - loss.item() == pytest.approx(
        qml.kernels.target_alignment(range(7), 2 * labels - 1, lambda a, b: matrix[a, b])
    )


EMBEDDING = """data one = digits(classes=[0, 1], train=40, test=20); data other = digits(classes=[3, 8], train=12, test=6)
model m(c=1, top=pi) {
  features pca(3), minmax(0, top); qubits 3
  layer embedding { encode angle(ry); real_amplitudes(1); encode angle(ry) }
  measure state; head svm(kernel=fidelity, c=c)
}
"""


def test_an_aligned_embedding_is_frozen_and_reused_with_shots(working_directory):
    steps = "train one, optimizer=adam(0.1), steps=40; test one; freeze embedding"
    rows = run_spec_text(
        f"{EMBEDDING}study s {{ start m; {steps}; train other, device=simulator(shots=500); test other }}"
    )
    source, target = map(load_checkpoint, rows.checkpoint)
    curve = qtlc.run("spec.qtl", progress=False).curves("s").query("curve == 'loss'").value.to_numpy()
    assert curve[-3:].mean() < curve[0] - 0.1
    assert source.arrays["stages.0.weights"].tobytes() == target.arrays["stages.0.weights"].tobytes()
    assert target.classes == ("3", "8")
    with pytest.raises(qtlc.SpecError, match="only the exact native simulator gives a state"):
        run_spec_text(f"{EMBEDDING}study s {{ start m; train one, device=simulator(shots=500); test one }}")


def test_a_frozen_prefix_does_not_change_the_alignment_gradient():
    body = "qubits 3; layer { encode zz; strongly_entangling(4) }; layer { apply ry; encode angle(rx) }; measure state"
    settings = {"optimizer": "sgd", "momentum": 0.0, "steps": 1, "batch_size": 60}
    unfrozen, partly_frozen = (
        qtlc.Classifier(parse_model(f"{body}; head svm(fidelity)"), frozen_layers=count, learning_rate=1.0, **settings)
        .fit(5 * X, CLASSES)
        .checkpoint_.arrays["stages.0.weights"]
        for count in (0, 1)
    )
    np.testing.assert_allclose(partly_frozen[-3:], unfrozen[-3:], atol=1e-5)
    assert np.abs(partly_frozen[:-3] - unfrozen[:-3]).max() > 1e-3


def test_every_penalty_shares_one_gram_matrix(working_directory, monkeypatch):
    grams = []
    compute = module._compute_from_states
    monkeypatch.setattr(
        module,
        "_compute_from_states",
        lambda *arguments: grams.append(arguments[2] is arguments[3]) or compute(*arguments),
    )
    run_spec_text(
        f"{EMBEDDING}study s {{ seeds 1; sweep c = [1, 10, 100]; start m(c); freeze embedding; train one; test one }}"
    )
    assert sum(grams) == 1


def test_a_kernel_above_the_memory_limit_is_rejected_before_training(working_directory, monkeypatch):
    monkeypatch.setenv("QTLC_MAX_GIB", "0.01")
    with pytest.raises(qtlc.SpecError, match=r"this kernel needs .* GiB for 1,3\d\d training samples"):
        run_spec_text(f"{EMBEDDING}study s {{ start m; train digits; test digits }}")
    assert not list(Path().rglob("*.safetensors"))


@pytest.mark.parametrize(("top", "is_flagged"), [(0.02, False), (3, True)])
def test_the_report_flags_a_concentrated_kernel(working_directory, top, is_flagged):
    body = f"features pca(10), minmax(0, {top}); {ZZ.format(n=10)}"
    run_spec_text(f"{EMBEDDING}model k {{ {body} }}\nstudy s {{ start k; train one; test one }}")
    assert ("concentrated near the identity" in Path("runs/s/report.html").read_text()) == is_flagged


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("measure state; head linear", "only a fidelity kernel reads a state"),
        ("measure Z(0); head svm(kernel=fidelity)", "only a fidelity kernel reads a state"),
        ("measure state; dense 2", "only a fidelity kernel reads a state"),
        ("measure state, Z(0)", "`state` cannot be measured together"),
        ("measure Z(0); loss alignment", "`alignment` compares states"),
        ("measure state; loss mse", "`mse` cannot train a state"),
    ],
)
def test_invalid_uses_of_a_state_are_rejected(body, message):
    with pytest.raises(qtlc.SpecError, match=message):
        parse_model(f"qubits 2; encode zz; {body}")
