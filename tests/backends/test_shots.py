"""Tests of the sampling statistics of shots, in outputs and in gradients."""

import numpy as np
import pytest
import torch

import qtlc
from qtlc.cli import main
from qtlc.components.optimizers.adam import Adam
from qtlc.components.optimizers.spsa import Spsa
from qtlc.ir.devices import Channel, NamedDevice, Simulator
from qtlc.ir.gates import GATES
from tests.model_helpers import (
    evaluate_small_model,
    make_blob_splits,
    parse_model,
    start_small_model,
    train_small_model,
)

LARGE_SHOT_COUNT = 10**14


def create_layer(body, **simulator):
    return qtlc.QuantumLayer(parse_model(body).circuit, dtype=torch.float64, run_on=Simulator(**simulator), seed=0)


@torch.no_grad()
def test_means_and_variances_are_binomial():
    sampled = create_layer("qubits 1; encode angle(ry); measure bloch(live)", shots=50)(torch.full((4000, 1), 1.0))
    exact = np.array([np.sin(1), 0, np.cos(1)])
    np.testing.assert_allclose(sampled.mean(0), exact, atol=0.01)
    np.testing.assert_allclose(sampled.var(0), (1 - exact**2) / 50, rtol=0.1)
    assert abs(np.corrcoef(sampled.T)[0, 2]) < 0.06


@torch.no_grad()
def test_commuting_observables_share_shots():
    bell = 'qubits 2; encode angle(rz); h 0; cx 0, 1; measure X(live), "X0 X1", Z(live)'
    x0, x1, parity, z0, z1 = create_layer(bell, shots=9)(torch.zeros(50, 2)).T
    assert torch.equal(x0, x1)
    assert torch.equal(z0, z1)
    assert parity.tolist() == pytest.approx([1] * 50)
    assert not torch.equal(x0, z0)


@pytest.mark.parametrize("noisy_gates", [(), ("h", "sx"), ("h", "sx", "rx", "ry"), ("h", "sx", "rx", "ry", "rot")])
@torch.no_grad()
def test_many_shots_converge_to_exact_noisy_outputs(noisy_gates):
    body = """qubits 3; encode angle(ry); apply rot; apply h; apply sx; apply cx, on=chain; fixed shifts { apply rx }
    measure paulis(2, identity=true), probs([2, 0])"""
    noise = {"noise": tuple(Channel(gate, "amplitude_damping", 0.1) for gate in noisy_gates), "readout": 0.03}
    inputs = torch.tensor([[0.3, 1.2, -2.0]])
    torch.testing.assert_close(
        create_layer(body, shots=LARGE_SHOT_COUNT, **noise)(inputs),
        create_layer(body, **noise)(inputs),
        atol=1e-6,
        rtol=0,
    )


def compute_gradients(module, inputs):
    inputs = inputs.clone().requires_grad_(module.circuit.amplitudes is None)
    outputs = module(inputs)
    (outputs * torch.arange(1, 1 + outputs.numel()).view_as(outputs).sin()).sum().backward()
    return module.weights.grad, inputs.grad


def test_parameter_shift_matches_exact_gradient_for_every_gate():
    gates = "\n".join(
        f"apply {name}, on=[{list(range(gate.num_wires))}]; h 0" for name, gate in GATES.items() if gate.num_angles
    )
    body = f"qubits 2; weights w[1]; encode angle(ry); {gates}\n"
    body += "crx(sin(w[0]) * input[0]) 1, 0; rx(w[0]^2) 0; measure probs(live)"
    inputs = torch.tensor([[0.3, 1.2], [-1.0, 2.0]]).double()
    noise = (Channel("crx", "depolarizing", 0.1),)
    sampled, exact = (
        compute_gradients(create_layer(body, shots=shots, noise=noise), inputs) for shots in (LARGE_SHOT_COUNT, None)
    )
    torch.testing.assert_close(sampled, exact, atol=1e-5, rtol=0)


def test_gradients_have_sampling_error():
    body = "qubits 1; encode amplitude; apply ry; measure Z(live)"
    inputs = torch.tensor([[0.6, 0.8]]).double()
    few_shot_gradient, many_shot_gradient, exact = (
        compute_gradients(create_layer(body, shots=shots), inputs)[0].item() for shots in (7, LARGE_SHOT_COUNT, None)
    )
    assert many_shot_gradient == pytest.approx(exact, abs=1e-5)
    assert few_shot_gradient != pytest.approx(exact, abs=1e-3)


def test_plan_rejects_shots_on_too_many_qubits(working_directory, capsys):
    (working_directory / "spec.qtl").write_text(
        """model m { features pca(21); qubits 21; encode angle(ry); apply ry; measure Z(live); head linear }
        study s { start m; train digits(), steps=1; test digits(), device=simulator(shots=10) }"""
    )
    assert main(["plan", "spec.qtl"]) == 2
    assert "21 qubits together" in capsys.readouterr().err


def test_unsupported_sampling_configurations_are_rejected():
    with pytest.raises(qtlc.SpecError, match="no gradient through an amplitude encoding"):
        create_layer("qubits 1; encode amplitude; measure Z(live)", shots=10)(torch.ones(1, 2, requires_grad=True))
    with pytest.raises(qtlc.SpecError, match="21 qubits together"):
        create_layer("qubits 21; encode angle(ry); measure Z(live)", shots=10)
    with pytest.raises(qtlc.SpecError, match="pennylane back end does not simulate"):
        qtlc.QuantumLayer(
            parse_model("qubits 1; h 0; measure Z(live)").circuit, "pennylane", run_on=Simulator(readout=0.1)
        )


ONE_QUBIT_MODEL = "features pca(1); qubits 1; encode angle(ry); apply ry; measure Z(live); head logistic"


def test_training_and_evaluation_with_shots_are_reproducible():
    splits = make_blob_splits()
    device = Simulator(shots=20)
    checkpoint, _ = train_small_model(
        start_small_model(ONE_QUBIT_MODEL), splits, device=device, optimizer=Adam(0.1), steps=60
    )
    evaluation = evaluate_small_model(checkpoint, splits, device=device)
    assert (
        evaluation
        == evaluate_small_model(checkpoint, splits, device=device)
        != evaluate_small_model(checkpoint, splits)
    )
    assert evaluation.metrics["accuracy"] > 0.8


def test_named_device_supports_spsa_training_and_evaluation():
    splits = make_blob_splits(count=4)
    device = NamedDevice("heavy-hex", shots=4000, noisy=False)
    with pytest.raises(qtlc.SpecError, match="gives no gradients"):
        train_small_model(start_small_model(ONE_QUBIT_MODEL), splits, device=device)
    settings = {"optimizer": Spsa(0.1), "steps": 1}
    (checkpoint, history), (_, exact) = (
        train_small_model(start_small_model(ONE_QUBIT_MODEL), splits, device=run_on, **settings)
        for run_on in (device, None)
    )
    assert 0 < abs(history.curves["loss"][0] - exact.curves["loss"][0]) < 0.02
    losses = [evaluate_small_model(checkpoint, splits, device=run_on).metrics["loss"] for run_on in (device, None)]
    assert 0 < abs(losses[0] - losses[1]) < 0.02
