"""Tests of training and prediction on the SDK back ends."""

import copy

import numpy as np
import pytest
import torch

import qtlc
from qtlc.backends import sdk as backends
from qtlc.backends.dispatch import get_backend
from qtlc.diagnostics import UserError
from qtlc.store.checkpoint import load_checkpoint
from tests.strategies import create_case
from tests.targets.routes import SDKS, create_sdk_evaluator

STUDY = """
data d = digits(classes=[0, 1], train=24, test=12)
model m {
  features pca(4); dense 4, tanh
  qubits 4; encode angle(ry)
  for i in 1..2 { layer { conv su4; pool generalized } }
  measure bloch(live); head logistic
}
study short {
  sweep net = [m]
  start net
  train d, optimizer=sgd(0.5), batch=4, steps=4
  freeze first(1)
  train d, optimizer=sgd(0.5), batch=4, steps=2
  test d
}
"""
POOLED = "model random { qubits 3; encode amplitude; conv crx; pool zx; measure bloch(live) }"


@pytest.fixture(scope="module")
def native_checkpoint(train_spec):
    return train_spec(STUDY)["m"]


@pytest.mark.parametrize("sdk", SDKS)
def test_sdk_study_matches_native_weights_and_predictions(train_spec, native_checkpoint, digit_files, monkeypatch, sdk):
    loaded_sdks = []
    load = backends.load_circuit_module
    monkeypatch.setattr(
        backends, "load_circuit_module", lambda circuit, name: loaded_sdks.append(name) or load(circuit, name)
    )
    checkpoint = train_spec(STUDY, backend=sdk)["m"]
    assert set(loaded_sdks) == {sdk}
    for name, array in load_checkpoint(native_checkpoint).arrays.items():
        np.testing.assert_allclose(load_checkpoint(checkpoint).arrays[name], array, atol=1e-4, err_msg=name)
    actual = qtlc.predict(checkpoint, digit_files, backend=sdk)
    expected = qtlc.predict(native_checkpoint, digit_files)
    assert list(actual["label"]) == list(expected["label"])
    np.testing.assert_allclose(actual["p(1)"], expected["p(1)"], atol=1e-4)


@pytest.mark.parametrize("sdk", SDKS)
def test_gradients_are_correct_when_batch_is_recomputed_in_chunks(monkeypatch, sdk):
    case = create_case(POOLED, batch=3)
    monkeypatch.setattr(backends, "_MAX_SAVED_AMPLITUDES", 1)
    arguments = [torch.tensor(array, requires_grad=True) for array in (case.weights, case.inputs)]
    assert torch.autograd.gradcheck(create_sdk_evaluator(case.circuit, sdk, torch.float64), arguments, fast_mode=True)


@pytest.mark.parametrize("sdk", SDKS)
def test_copied_layer_preserves_dtype_for_any_batch_size(sdk):
    layer = copy.deepcopy(qtlc.QuantumLayer(create_case(POOLED).circuit, backend=sdk))
    for batch_size in (0, 1, 2):
        outputs = layer(torch.ones(batch_size, 8))
        assert (outputs.shape, outputs.dtype) == ((batch_size, 6), torch.float32)


def test_too_many_qubits_are_rejected_before_training(run_qtlc, tmp_path):
    (tmp_path / "wide.qtl").write_text(STUDY.replace("dense 4", "dense 32").replace("qubits 4", "qubits 32"))
    captured = run_qtlc("run", tmp_path / "wide.qtl", "--backend", "qiskit", "--out", tmp_path / "runs", exit_code=2)
    assert "the circuit has 32 qubits, and the qiskit back end supports at most 24" in captured.err
    assert not list(tmp_path.rglob("*.safetensors"))


def test_misspelled_backend_name_gets_suggestion():
    with pytest.raises(UserError, match="did you mean `pennylane`"):
        get_backend("PennyLane")


@pytest.mark.parametrize("sdk", SDKS)
@pytest.mark.parametrize("weight", [torch.nan, torch.inf])
def test_non_finite_weights_give_nan_without_sdk_exception(sdk, weight):
    circuit = create_case(POOLED).circuit
    assert (
        create_sdk_evaluator(circuit, sdk)(torch.full((circuit.num_weights,), weight), torch.ones(2, 8)).isnan().all()
    )
