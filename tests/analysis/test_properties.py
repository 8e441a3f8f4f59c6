"""Static circuit properties, checked against published counts and the reference simulator."""

from functools import partial
from pathlib import Path

import numpy as np
from hypothesis import given, settings

from qtlc import elaborate
from qtlc.analysis import analyze_circuit
from qtlc.ir.observables import PauliWord
from tests.engine.reference_simulator import compute_value_and_gradients, simulate
from tests.strategies import generate_cases

SPEC = elaborate.load(Path(__file__).parents[2] / "specs/circuits.qtl")


def test_words_with_odd_y_count_are_zero_on_real_states():
    circuit = SPEC.model("local_paulis", n=8, trainable=False).circuit
    odd_y_outputs = tuple(index for index, word in enumerate(circuit.observables) if word.letters.count("Y") % 2)
    assert analyze_circuit(circuit).zero_outputs == odd_y_outputs
    assert (len(odd_y_outputs), circuit.num_outputs) == (72, 102)


def test_last_pooling_weights_are_dead_when_only_discarded_qubits_are_measured():
    circuit = SPEC.model("qcnn", n=8).circuit
    compressing = circuit.replace_observables(tuple(PauliWord((qubit,), "Z") for qubit in range(7)))
    assert {49, 50} <= set(analyze_circuit(compressing).dead_weights) <= set(range(34, 51))
    assert analyze_circuit(circuit).dead_weights == ()


def test_duplicate_outputs_and_unread_inputs_are_detected():
    text = 'model m { qubits 3; encode angle(ry); cx 0, 1; x 0; measure Z([0]), "Z1", "Z0 Z1", Z([1]) }'
    properties = analyze_circuit(elaborate.loads(text).model("m").circuit)
    assert properties.duplicate_outputs == ((3, 1),)
    assert properties.unread_inputs == (2,)


@settings(max_examples=40)
@given(generate_cases(max_qubits=4))
def test_detected_properties_hold_in_reference_simulation(case):
    properties = analyze_circuit(case.circuit)
    outputs, grad_weights, grad_inputs = compute_value_and_gradients(
        partial(simulate, case.circuit), case.weights, case.inputs
    )
    np.testing.assert_allclose(outputs[:, list(properties.zero_outputs)], 0, atol=1e-10)
    np.testing.assert_allclose(grad_weights[list(properties.dead_weights)], 0, atol=1e-10)
    np.testing.assert_allclose(grad_inputs[:, list(properties.unread_inputs)], 0, atol=1e-10)
    for output, earlier in properties.duplicate_outputs:
        np.testing.assert_allclose(abs(outputs[:, output]), abs(outputs[:, earlier]), atol=1e-10)
