"""Exporting a circuit and importing the result preserves its outputs and gradients."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings

import qtlc
from qtlc.ir.observables import PauliWord
from tests.engine import reference_simulator
from tests.strategies import create_case, generate_cases

ANGLE_ENCODERS = ("angle", "zz", "explicit")


def convert_through_sdk(convert_to, convert_from, circuit):
    exported = convert_to(circuit)
    return convert_from(
        exported.circuit, inputs=exported.inputs, weights=exported.weights, observables=exported.observables
    )


def convert_through_pennylane(circuit):
    qnode = qtlc.to_pennylane(circuit).circuit
    return qtlc.from_pennylane(qnode, input_shape=circuit.num_inputs, weight_shapes={"weights": (circuit.num_weights,)})


def convert_through_qasm(circuit):
    # With two measurement settings, the program has no final change of basis.
    text = qtlc.to_source(circuit.replace_observables((PauliWord((0,), "X"), PauliWord((0,), "Z"))), "qasm3")
    return qtlc.from_qasm(text, inputs="x" if circuit.num_inputs else ()).replace_observables(circuit.observables)


def convert_through_spec(circuit):
    return qtlc.loads(qtlc.to_source(circuit, "qtl")).model("circuit").circuit


ROUND_TRIPS = {
    "qiskit": partial(convert_through_sdk, qtlc.to_qiskit, qtlc.from_qiskit),
    "pytket": partial(convert_through_sdk, qtlc.to_pytket, qtlc.from_pytket),
    "pennylane": convert_through_pennylane,
    "qasm3": convert_through_qasm,
    "qtl": convert_through_spec,
}


def assert_equivalent(converted, case):
    assert (converted.num_inputs, converted.num_weights) == (case.circuit.num_inputs, case.circuit.num_weights)
    reference_simulator.assert_same_function(
        partial(reference_simulator.simulate, converted), partial(reference_simulator.simulate, case.circuit), case
    )


@pytest.mark.parametrize("target", ROUND_TRIPS)
@settings(max_examples=4)
@given(generate_cases(max_qubits=3, batch=1, encoders=ANGLE_ENCODERS, fixed=False, lowered=True))
def test_export_then_import_is_identity(target, case):
    assert_equivalent(ROUND_TRIPS[target](case.circuit), case)


@settings(max_examples=15)
@given(generate_cases(max_qubits=4, fixed=False, lowered=True))
def test_spec_preserves_layers_initializers_and_observables(case):
    converted = convert_through_spec(case.circuit)
    assert converted.weights == case.circuit.weights
    assert converted.observables == case.circuit.observables


@pytest.mark.parametrize("convert", [convert_through_pennylane, convert_through_spec])
def test_amplitude_encoding_on_some_qubits_survives(convert):
    case = create_case("model random { qubits 3; discard 1; encode amplitude; apply ry; measure probs([0, 1, 2]) }")
    layers = [qtlc.QuantumLayer(circuit, weights=case.weights) for circuit in (case.circuit, convert(case.circuit))]
    torch.testing.assert_close(*(layer(torch.tensor(case.inputs).float()) for layer in layers))


def test_spec_has_blocks_and_loops():
    text = """OPENQASM 3.0; include "stdgates.inc";
    input float x0; input float x1; input float x2; input float a; input float b;
    gate twist(s, t) p, q { rx(s) p; crz(2 * t) p, q; }
    qubit[3] r; ry(x0) r[0]; ry(x1) r[1]; ry(x2) r[2]; twist(a, b) r[0], r[1]; twist(b, a) r[2], r[1];"""
    spec_text = qtlc.to_source(qtlc.from_qasm(text, inputs="x"), "qtl")
    assert spec_text.split("\n", 2)[2] == (
        "block twist_gate(a, b) {\n  weights t[2]\n  rx(t[0]) a\n  crz(2 * t[1]) a, b\n}\n\n"
        "model circuit {\n  qubits 3\n  weights w[2]\n  for i in 0..2 { ry(input[i]) i }\n"
        "  twist_gate(w[0], w[1]) 0, 1\n  twist_gate(w[1], w[0]) 2, 1\n  measure Z(live)\n}\n"
    )
