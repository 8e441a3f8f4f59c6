"""Workspace sharing and recomputation between forward and backward passes."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import qtlc
from qtlc import elaborate
from qtlc.diagnostics import UserError
from qtlc.engine import NativeCircuit
from qtlc.engine.cpu import tape_function
from qtlc.engine.cpu.codegen import state_tape
from qtlc.engine.planning.planner import lower_circuit
from qtlc.engine.torch_ops import executor
from tests.engine.reference_simulator import assert_same_function, compute_value_and_gradients, simulate
from tests.strategies import create_case

SPEC = (Path(__file__).parents[2] / "specs/circuits.qtl").read_text()
DEEP = """model random {
  qubits 7
  for i in 1..2 { encode angle(rx); apply u3, on=each; apply crx, on=ring }
  measure "X0 Y1 Z6", Y([5]), probs([6, 2])
}"""
for_each_lowering = pytest.mark.parametrize("lowering", ["pauli", "state", "rotations"])


def create_qcnn(lowering):
    circuit = elaborate.loads(SPEC).model("qcnn", n=5).circuit
    generator = torch.Generator().manual_seed(0)
    weights, inputs = (torch.randn(shape, dtype=torch.float64, generator=generator) for shape in (51, (37, 5)))
    return NativeCircuit(circuit, torch.float64, lowering=lowering), weights.requires_grad_(), inputs


def compute_gradient(outputs, weights, **options):
    return torch.autograd.grad(outputs.square().sum(), weights, **options)[0]


@for_each_lowering
def test_overlapping_passes_use_separate_workspaces(lowering):
    circuit, weights, inputs = create_qcnn(lowering)
    expected_gradients = [compute_gradient(circuit(scale * weights, inputs), weights) for scale in (1, 2, 3)]
    pending = [circuit(scale * weights, inputs) for scale in (1, 2, 3)]
    for _ in range(2):
        for outputs, expected in zip(pending, expected_gradients, strict=True):
            assert torch.equal(compute_gradient(outputs, weights, retain_graph=True), expected)


@for_each_lowering
def test_batch_matches_per_sample_calls(lowering):
    circuit, weights, inputs = create_qcnn(lowering)
    per_sample_outputs = torch.cat([circuit(weights, row[None]) for row in inputs])
    torch.testing.assert_close(circuit(weights, inputs), per_sample_outputs)
    torch.testing.assert_close(
        compute_gradient(circuit(weights, inputs), weights), compute_gradient(per_sample_outputs, weights)
    )
    assert circuit(weights, inputs[:0]).shape == (0, 3)
    assert not compute_gradient(circuit(weights, inputs[:0]), weights).any()


@for_each_lowering
def test_recomputation_uses_the_values_of_the_forward_pass(lowering, monkeypatch):
    circuit, weights, inputs = create_qcnn(lowering)
    leaves = weights, inputs.requires_grad_()
    expected = torch.autograd.grad(circuit(*leaves).square().sum(), leaves)
    monkeypatch.setattr(tape_function, "MAX_SAVED_BYTES", 0)
    monkeypatch.setattr(tape_function, "_RECOMPUTED_BYTES", 0)
    outputs = copy.deepcopy(circuit)(weights, inputs)
    weights.data.zero_()
    inputs.data.zero_()
    torch.testing.assert_close(torch.autograd.grad(outputs.square().sum(), leaves), expected)


@for_each_lowering
def test_torch_executor_recomputes_large_batches_in_chunks(lowering, monkeypatch):
    circuit, weights, inputs = create_qcnn(lowering)
    expected = compute_gradient(circuit(weights, inputs[:3]), weights)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(executor, "MAX_SAVED_BYTES", 0)
    torch.testing.assert_close(compute_gradient(circuit(weights, inputs[:3]), weights), expected)


@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize("saves_all", [False, True])
@pytest.mark.parametrize("text", [DEEP, DEEP.replace("rx", "ry").replace("u3", "ry")], ids=["complex", "real"])
def test_every_state_vector_mode_matches_reference(text, spread, saves_all, monkeypatch):
    monkeypatch.setattr(tape_function, "select_state_mode", lambda *_: state_tape.StateMode(spread, saves_all))
    case = create_case(text)
    assert_same_function(
        NativeCircuit(case.circuit, torch.float64, lowering="state"), partial(simulate, case.circuit), case
    )


@pytest.mark.parametrize("lane_bits", range(3))
@pytest.mark.parametrize("text", [DEEP, DEEP.replace("rx", "ry").replace("u3", "ry")], ids=["complex", "real"])
def test_every_lane_bit_count_matches_reference(text, lane_bits, monkeypatch):
    monkeypatch.setattr(tape_function, "get_vector_dtype", lambda scalar: np.dtype([("lanes", scalar, (4,))]))
    monkeypatch.setattr(tape_function, "select_lane_bit_count", lambda *_: lane_bits)
    case = create_case(text, batch=3)
    assert_same_function(
        NativeCircuit(case.circuit, torch.float64, lowering="rotations"), partial(simulate, case.circuit), case
    )


@pytest.mark.parametrize("batch", [1, 4, 19])
def test_float32_rotations_are_accurate_at_multiples_of_pi(batch):
    """`encode basis` produces these angles, at which the tangent of the half angle diverges."""
    circuit = create_case(DEEP).circuit
    rng = np.random.default_rng(0)
    weights, inputs = (np.pi * rng.choice([-3, -1, 0, 0.3, 1], size) for size in (circuit.num_weights, (batch, 7)))
    actual = compute_value_and_gradients(NativeCircuit(circuit, lowering="rotations"), weights, inputs)
    expected = compute_value_and_gradients(NativeCircuit(circuit, torch.float64, lowering="state"), weights, inputs)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=2e-5)


@pytest.mark.parametrize("batch", [1, 4])
def test_merged_diagonal_gates_match_reference(batch):
    body = "qubits 8; encode angle(rx); apply rzz, on=all_pairs; apply cz, on=ring; apply crx, on=chain"
    case = create_case(f"model random {{ {body}; measure bloch([0, 7]) }}", batch=batch)
    assert len(lower_circuit(case.circuit, only="state").plan.copies[0]) < 8 + 28 + 8 + 7 - 15
    assert_same_function(
        NativeCircuit(case.circuit, torch.float64, lowering="state"), partial(simulate, case.circuit), case
    )


@pytest.mark.parametrize("batch", [1, 4])
def test_merged_controlled_gates_match_reference(batch):
    case = create_case(
        "model random { qubits 8; encode angle(rx); conv su4; pool zx; measure bloch(live) }", batch=batch
    )
    assert len(lower_circuit(case.circuit, only="state").plan.copies[0]) == 8 + 8 + 1
    assert_same_function(
        NativeCircuit(case.circuit, torch.float64, lowering="state"), partial(simulate, case.circuit), case
    )


@for_each_lowering
def test_nan_input_affects_only_its_own_sample(lowering):
    circuit, weights, inputs = create_qcnn(lowering)
    expected = circuit(weights, inputs)
    expected_gradient = compute_gradient(circuit(weights, inputs), weights)
    inputs_with_nan = inputs.index_fill(0, torch.tensor([36]), np.nan)
    assert torch.equal(circuit(weights, inputs_with_nan)[:36], expected[:36])
    assert compute_gradient(circuit(weights, inputs_with_nan), weights).isnan().any()
    assert torch.equal(compute_gradient(circuit(weights, inputs), weights), expected_gradient)


@pytest.mark.parametrize("max_saved_bytes", [0, tape_function.MAX_SAVED_BYTES])
def test_output_gradient_of_wrong_shape_raises_error(max_saved_bytes, monkeypatch):
    monkeypatch.setattr(tape_function, "MAX_SAVED_BYTES", max_saved_bytes)
    monkeypatch.setattr(tape_function, "_RECOMPUTED_BYTES", 0)
    circuit, weights, inputs = create_qcnn(None)
    with pytest.raises(UserError, match=r"outputs have the shape \(37, 3\)"):
        circuit.compute_tensor_vjp(weights, inputs)[1](torch.ones(38, 3))


@pytest.mark.parametrize("is_cpu", [True, False])
def test_wrong_weight_or_input_count_raises_error(is_cpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", is_cpu)
    circuit, weights, inputs = create_qcnn(None)
    for arguments in (weights[:-1], inputs), (weights, inputs[:, :-1]):
        with pytest.raises(ValueError, match="expected 51 weights and rows of 5"):
            circuit(*arguments)


@pytest.mark.parametrize(("encoder", "message"), [("amplitude", "sample 1 .* all zeros"), ("basis", "0 or 1")])
def test_invalid_encoder_inputs_raise_error(encoder, message):
    circuit = elaborate.loads(f"model m {{ qubits 1; encode {encoder}; measure Z(live) }}").model("m").circuit
    with pytest.raises(UserError, match=message):
        NativeCircuit(circuit)(torch.zeros(0), torch.tensor([[0.5, 0.5], [0.0, 0.0]])[:, : circuit.num_inputs])


def test_layer_vjp_builds_no_autograd_graph(monkeypatch):
    circuit, _, inputs = create_qcnn(None)
    layer = qtlc.QuantumLayer(circuit.circuit, seed=0).double()
    expected = compute_gradient(layer(inputs), layer.weights)
    monkeypatch.delattr(torch.autograd, "grad")
    outputs, vjp_function = layer.vjp(inputs)
    torch.testing.assert_close(vjp_function(2 * outputs)[0], expected)
