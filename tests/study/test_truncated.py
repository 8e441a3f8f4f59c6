"""Studies on the `truncated` simulator: the error estimate of a test, and its effect on the report."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
import pennylane as qml
import pytest
from pytket.passes import DecomposeBoxes
from sklearn.datasets import load_digits

import qtlc
from qtlc.ir.devices import Simulator
from qtlc.ir.reports import Compare, Scope
from qtlc.store import load_results
from qtlc.store.outcomes import TruncationEstimate
from tests.report.synthetic import BuiltSection, generate_noise, make_results, make_row

SPEC = """
data pair = digits(classes=[0, 1], train=64, test=32)
model qcnn(height, width) {
  features resize(height, width)
  scale pi
  qubits height * width; encode angle(ry)
  for i in 1..ceil(log2(height * width)) { conv so4, on=brick(closed=height > 6); pool zx }
  measure bloch(live)
  batchnorm epsilon=1e-12; head logistic
}
study wide {
  seeds 1
  sweep net = ["36": qcnn(6, 6), "72": qcnn(8, 9)]
  start net
  train pair, optimizer=adam(0.03), steps=10, batch=16, device=truncated(2)
  test pair, device=truncated(2)
}
"""


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return qtlc.run(qtlc.loads(SPEC), tmp_path_factory.mktemp("runs"), jobs=1, progress=False).folders["wide"]


def test_reference_is_exact_when_cheap_and_otherwise_the_next_window(run_directory):
    narrow, wide = (result_row.evaluation.truncation for result_row in load_results(run_directory).rows)
    assert (narrow.reference_window, wide.reference_window, narrow.sample_count) == (None, 3, 32)
    report = (run_directory / "report.html").read_text()
    assert all(
        text in report
        for text in ("Truncation error", "window 3", "unknown", f"{narrow.change_rms / narrow.signal_rms:.1%}")
    )


def test_error_estimate_matches_the_two_simulators(run_directory):
    first = load_results(run_directory).rows[0]
    path = run_directory / first.checkpoint
    test_split = qtlc.data.load_splits(
        qtlc.loads(SPEC).study("wide").cells[0].steps[-1].data, 0, qtlc.data.SearchPaths(run_directory)
    ).test
    images = test_split.to_array()[:, 0]
    exact, truncated = (qtlc.predict(path, images, window=window)["label"] for window in (None, 2))
    assert first.evaluation.truncation.changed_label_count == (exact != truncated).sum()
    true_labels = np.array(test_split.classes)[test_split.labels]
    assert first.metrics["accuracy"] == (truncated == true_labels).mean()
    assert (
        abs((exact == true_labels).mean() - first.metrics["accuracy"])
        <= first.evaluation.truncation.error_bounds["accuracy"]
    )


def test_loaded_model_runs_truncated_in_torch(run_directory):
    model = qtlc.load_model(run_directory / load_results(run_directory).rows[1].checkpoint)
    model.set_params(run_on=Simulator(window=2))
    images = load_digits().images[:4] / 16
    network = model.to_torch().eval()
    np.testing.assert_allclose(
        network(model.to_tensor(images)).softmax(1).detach(), model.predict_proba(images), atol=1e-2
    )


@pytest.mark.parametrize(
    ("error_bound", "expected_verdict"), [(0.001, "a is better"), (0.004, "Withheld"), (0.02, "Withheld")]
)
def test_verdict_within_the_error_bound_is_withheld(error_bound, expected_verdict):
    """`a` leads by about 0.01, and the interval is about 0.003 to either side. Each side may move by `error_bound`."""
    error = {"truncation": TruncationEstimate(4, 5, 32, 1e-3, 1e-5, 0, {"accuracy": error_bound}, 0.02, 5).to_json()}
    rows = [
        make_row([net], seed, 0.7 + 0.002 * generate_noise(net, seed) + 0.01 * (net == "a"), diagnostics=error)
        for net in "ab"
        for seed in range(6)
    ]
    (conclusion,) = BuiltSection(make_results(["net"], rows), Compare(Scope(), "net")).conclusions
    assert (conclusion.verdict, conclusion.is_conclusive) == (expected_verdict, expected_verdict != "Withheld")
    exact = [replace(result_row, evaluation=replace(result_row.evaluation, diagnostics={})) for result_row in rows]
    assert BuiltSection(make_results(["net"], exact), Compare(Scope(), "net")).conclusions[0].verdict == "a is better"


def test_sdk_backend_rejects_truncated(tmp_path):
    with pytest.raises(qtlc.SpecError, match="no `truncated`"):
        qtlc.run(qtlc.loads(SPEC), tmp_path, backend="qiskit", progress=False)


def test_1024_qubit_circuit_exports_to_every_sdk():
    circuit = qtlc.load(files("qtlc.specs") / "very_wide_qcnn.qtl").model("qcnn", side=32).circuit
    values = {"weights": np.linspace(0, 3, circuit.num_weights), "inputs": np.linspace(0, 3, 1024)}
    two_qubit_gate_count = sum(len(gate.wires) == 2 for gate in circuit.iter_gates())
    qiskit_circuit = qtlc.to_qiskit(circuit, **values).circuit.decompose(["su4", "zx"])
    DecomposeBoxes().apply(pytket_circuit := qtlc.to_pytket(circuit, **values).circuit)
    tape = qml.workflow.construct_tape(qtlc.to_pennylane(circuit, **values).circuit)()
    assert qiskit_circuit.num_qubits == pytket_circuit.n_qubits == len(tape.wires) == 1024
    assert qiskit_circuit.num_nonlocal_gates() == pytket_circuit.n_2qb_gates() == two_qubit_gate_count
    assert sum(len(gate.wires) == 2 for gate in tape.operations) == two_qubit_gate_count
