"""Tests of `QuantumLayer` as a torch module."""

import copy
import pickle

import pytest
import torch

import qtlc
from qtlc.ir.devices import Simulator
from tests.model_helpers import QCNN, parse_model


def test_layer_follows_module_dtype():
    layer = qtlc.QuantumLayer(parse_model("qubits 1; encode angle(ry); apply ry; measure Z(live)").circuit)
    inputs = torch.linspace(0, 3, 5, dtype=torch.float64)[:, None]
    assert layer(inputs).dtype == torch.float32
    torch.testing.assert_close(layer.double()(inputs), (inputs + layer.weights).cos(), atol=1e-13, rtol=0)
    assert torch.autograd.gradcheck(layer, inputs.requires_grad_())


@pytest.mark.parametrize("run_on", [None, Simulator(shots=10)])
def test_deep_copy_and_pickle_preserve_outputs(run_on):
    layer = qtlc.QuantumLayer(parse_model(QCNN).circuit, run_on=run_on)
    inputs = torch.rand(3, 4)
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    expected = layer(inputs)
    assert all(torch.equal(layer_copy(inputs), expected) for layer_copy in copies)
    assert list(layer.state_dict()) == ["weights"]


@pytest.mark.parametrize(
    ("body", "input_count", "options"),
    [
        ("qubits 3; encode iqp; apply rot; apply cx, on=ring; measure Z(live)", 3, {}),
        ("qubits 2; weights t[2]; ry(t[0] * input[0]) 0; rx(sin(t[1]) + input[1]) 1; cx 0, 1; measure Z(live)", 2, {}),
        ("qubits 2; encode amplitude; apply su4, on=chain; measure probs(live)", 4, {}),
        ("qubits 2; encode amplitude; apply su4, on=chain; measure probs(live)", 3, {}),
        ("qubits 2; encode angle(ry); apply su4, on=chain; measure Z(live)", 2, {"run_on": Simulator(readout=0.1)}),
        ("qubits 2; encode angle(ry); apply su4, on=chain; measure Z(live)", 2, {"backend": "pennylane"}),
    ],
)
def test_vjp_matches_autograd_after_arguments_are_modified(body, input_count, options):
    layer = qtlc.QuantumLayer(parse_model(body).circuit, dtype=torch.float64, seed=0, **options)
    inputs = torch.linspace(0.1, 3, 5 * input_count, dtype=torch.float64).view(input_count, 5).T.requires_grad_()
    expected = layer(inputs)
    grad_outputs = torch.arange(expected.numel()).cos().view_as(expected).double()
    grad_weights, grad_inputs = torch.autograd.grad(expected, (layer.weights, inputs), grad_outputs)
    (outputs, vjp_function) = layer.vjp(inputs)
    (_, weights_vjp_function) = layer.vjp(inputs.detach())
    with torch.no_grad():
        layer.weights.zero_()
        inputs.zero_()
    assert not outputs.requires_grad
    torch.testing.assert_close(outputs, expected)
    torch.testing.assert_close(
        [vjp_function(grad_outputs), vjp_function(grad_outputs)], [(grad_weights, grad_inputs)] * 2
    )
    torch.testing.assert_close(weights_vjp_function(grad_outputs), (grad_weights, None))


def test_layer_uses_parametrized_weights():
    layer = qtlc.QuantumLayer(parse_model("qubits 1; encode angle(ry); apply ry; measure Z(live)").circuit)
    inputs = torch.ones(1, 1)
    raw = layer.weights.detach().clone()
    torch.nn.utils.parametrize.register_parametrization(layer, "weights", torch.nn.Tanh())
    torch.testing.assert_close(layer(inputs), (inputs + raw.tanh()).cos())


def test_layer_works_inside_torch_compile():
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), qtlc.QuantumLayer(parse_model(QCNN).circuit), torch.nn.Tanh())
    inputs = torch.linspace(0, 3, 6).view(2, 3)
    weights = list(network.parameters())
    actual = torch.compile(network, backend="aot_eager")(inputs)
    expected = network(inputs)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(outputs.sum(), weights) for outputs in (actual, expected)))


def test_initial_weights_follow_init_and_seed():
    body = "qubits 200; apply rx, init=normal(3, 0.1); apply ry; apply rz, init=uniform(-2, -1); measure Z([0])"
    circuit = parse_model(body).circuit
    normal, default, uniform = qtlc.QuantumLayer(circuit, seed=0).weights.detach().view(3, -1)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 0.1), abs=0.02)
    assert (default.min(), default.max(), uniform.min(), uniform.max()) == pytest.approx((0, 6.28, -2, -1), abs=0.15)
    weights_by_seed = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        weights_by_seed.append(qtlc.QuantumLayer(circuit).weights.tolist())
    assert weights_by_seed[0] == weights_by_seed[1] != weights_by_seed[2]


def test_amplitudes_are_padded_and_invalid_shapes_rejected():
    layer = qtlc.QuantumLayer(parse_model("qubits 2; encode amplitude; measure probs(live)").circuit)
    torch.testing.assert_close(layer(torch.tensor([[1, 2, 2]])), torch.tensor([[1, 4, 4, 0]]) / 9)
    for invalid_inputs in (torch.ones(1, 5), torch.ones(())):
        with pytest.raises(qtlc.UserError, match=r"shape \(\.\.\., 4\)"):
            layer(invalid_inputs)
    with pytest.raises(qtlc.UserError, match="only `encode state`"):
        layer(torch.ones(1, 4, dtype=torch.complex64))
