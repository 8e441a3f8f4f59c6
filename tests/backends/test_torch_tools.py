"""Tests of `QuantumLayer` under torch's transforms, against PennyLane and the reference simulator."""

from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from hypothesis import given, settings

import qtlc
from qtlc.engine import NativeCircuit
from qtlc.ir.devices import Channel, Simulator
from tests.engine import reference_simulator
from tests.model_helpers import parse_model
from tests.strategies import generate_cases

CIRCUIT = parse_model("qubits 3; encode angle(ry); strongly_entangling(2); measure Z(live)").circuit
INPUTS = torch.rand(4, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def layers():
    """Return a `QuantumLayer` and a PennyLane `TorchLayer` with the same circuit and weights."""

    @qml.qnode(qml.device("default.qubit", wires=3), interface="torch")
    def run_qnode(inputs, weights):
        qml.AngleEmbedding(inputs, range(3), "Y")
        qml.StronglyEntanglingLayers(weights, range(3))
        return [qml.expval(qml.Z(qubit)) for qubit in range(3)]

    qtlc_layer = qtlc.QuantumLayer(CIRCUIT, dtype=torch.float64, seed=0)
    pennylane_layer = qml.qnn.TorchLayer(run_qnode, {"weights": (2, 3, 3)}).double()
    pennylane_layer.weights.data = qtlc_layer.weights.data.reshape(2, 3, 3).clone()
    return qtlc_layer, pennylane_layer


def compute_physics_informed_gradient(layer):
    """Return the weight gradient of a loss on second input derivatives, which is a third derivative."""
    x = INPUTS.clone().requires_grad_()
    (first_derivatives,) = torch.autograd.grad(layer(x)[:, 0].sum(), x, create_graph=True)
    (second_derivatives,) = torch.autograd.grad(first_derivatives[:, 0].sum(), x, create_graph=True)
    return torch.autograd.grad(second_derivatives.square().sum(), layer.weights)[0].flatten()


def compute_jacobian(layer):
    return torch.autograd.functional.jacobian(layer, INPUTS)


TRANSFORMS = {
    "one sample": (lambda layer: layer(INPUTS[0]), None),
    "a sequence": (lambda layer: layer(INPUTS.reshape(2, 2, 3)), None),
    "grad": (
        lambda layer: torch.func.grad(lambda x: layer(x).sum())(INPUTS),
        lambda layer: compute_jacobian(layer).sum((0, 1)),
    ),
    "jacrev": (lambda layer: torch.func.jacrev(layer)(INPUTS), compute_jacobian),
    "jacfwd": (lambda layer: torch.func.jacfwd(layer)(INPUTS), compute_jacobian),
    "vmap": (lambda layer: torch.vmap(layer)(INPUTS), lambda layer: layer(INPUTS)),
    "export": (
        lambda layer: torch.export.export(layer, (INPUTS.flip(0),)).module()(INPUTS),
        lambda layer: layer(INPUTS),
    ),
    "hessian": (lambda layer: torch.autograd.functional.hessian(lambda x: layer(x).square().sum(), INPUTS[0]), None),
    "physics-informed": (compute_physics_informed_gradient, None),
}


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")  # which torch's own `jacfwd` calls
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_matches_pennylane_torch_layer(layers, name):
    (qtlc_layer, pennylane_layer) = layers
    (transform, reference) = TRANSFORMS[name]
    torch.testing.assert_close(transform(qtlc_layer), (reference or transform)(pennylane_layer))
    torch.testing.assert_close(
        qtlc_layer(INPUTS), pennylane_layer(INPUTS)
    )  # the transform has not changed the layer's state


def test_vmap_computes_ensembles_and_per_sample_gradients(layers):
    qtlc_layer, pennylane_layer = layers
    stacked = torch.stack([qtlc_layer.weights.detach(), qtlc_layer.weights.detach() / 2])
    call = partial(torch.func.functional_call, qtlc_layer)
    ensemble = torch.vmap(lambda weights: call({"weights": weights}, INPUTS))(stacked)
    torch.testing.assert_close(ensemble[1], reference_simulator.simulate(CIRCUIT, stacked[1], INPUTS))
    per_sample_gradients = torch.vmap(torch.func.grad(lambda w, x: call({"weights": w}, x).sum()), (None, 0))(
        stacked[0], INPUTS
    )
    torch.testing.assert_close(
        per_sample_gradients[2],
        torch.autograd.grad(pennylane_layer(INPUTS[2]).sum(), pennylane_layer.weights)[0].flatten(),
    )


@settings(max_examples=12)
@given(generate_cases(max_qubits=3, encoders=("angle", "zz", "amplitude", "explicit"), fixed=False))
@pytest.mark.parametrize(
    ("lowering", "noise"),
    [
        ("pauli", (Channel("ry", "dephasing", 0.1),)),
        *((name, ()) for name in ("state", "rotations", "unitary", "heisenberg")),
    ],
)
def test_every_lowering_supports_second_derivatives_and_vmap(lowering, noise, case):
    def compute_second_derivatives(function):
        leaves = [torch.tensor(array, requires_grad=True) for array in (case.weights, case.inputs)]
        first_derivatives = torch.autograd.grad(
            function(*leaves).sin().sum() + sum(x.square().sum() for x in leaves), leaves, create_graph=True
        )
        return torch.autograd.grad(sum(gradient.cos().sum() for gradient in first_derivatives), leaves)

    native_circuit = NativeCircuit(case.circuit, torch.float64, noise, lowering=lowering)
    reference = partial(reference_simulator.simulate, case.circuit, noise=noise)
    torch.testing.assert_close(
        compute_second_derivatives(native_circuit), compute_second_derivatives(reference), atol=1e-8, rtol=1e-8
    )
    weights = torch.tensor(case.weights)
    inputs = torch.tensor(case.inputs)
    torch.testing.assert_close(
        torch.vmap(native_circuit, (0, None))(weights[None], inputs)[0], reference(weights, inputs)
    )


def test_layer_uses_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert qtlc.QuantumLayer(CIRCUIT)(INPUTS).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_data_loader_workers_and_epochs_draw_independent_shots():
    layer = qtlc.QuantumLayer(CIRCUIT, run_on=Simulator(1000), seed=0).requires_grad_(False)
    loader = torch.utils.data.DataLoader(
        [INPUTS.float()] * 2, None, num_workers=2, collate_fn=layer, multiprocessing_context="fork"
    )
    actual = np.array([outputs.flatten().tolist() for _ in range(2) for outputs in loader])
    assert len(np.unique(actual, axis=0)) == 4 and np.ptp(actual, axis=0).max() < 0.2
