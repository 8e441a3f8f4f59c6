"""`evolve`, against the matrix exponential."""

import numpy as np
import pytest
import torch
from scipy.linalg import expm

import qtlc
from qtlc.diagnostics import SpecError
from tests.data.spin.hamiltonians import build_pauli_matrix

TERMS = {"XYZ": 0.7, "YIY": -0.4, "IZX": 0.9, "IYI": 0.3}
DECLARATION = "hamiltonian mixed(x) { " + "; ".join(f'term {c} * x, "{w}", 0' for w, c in TERMS.items()) + " }"
STATE = np.random.default_rng(0).normal(size=(8, 2)) @ [1, 1j]
STATE /= np.linalg.norm(STATE)
WORDS = [first + second + third for first in "IXYZ" for second in "IXYZ" for third in "IXYZ"][1:]


def measure_error(statements, unitary):
    """Return the largest difference in any Pauli expectation between the circuit `statements` and `unitary`."""
    observables = ", ".join('"' + " ".join(f"{p}{q}" for q, p in enumerate(word) if p != "I") + '"' for word in WORDS)
    spec = qtlc.loads(f"{DECLARATION}\nmodel m {{ qubits 3; encode state; {statements}; measure {observables} }}")
    outputs = qtlc.QuantumLayer(spec.model("m").circuit)(torch.from_numpy(STATE[None]).to(torch.complex64))
    evolved = unitary @ STATE
    expected = [np.vdot(evolved, build_pauli_matrix(word) @ evolved).real for word in WORDS]
    return np.abs(outputs.detach().numpy()[0] - expected).max()


def test_one_step_is_the_product_of_the_terms_exponentials_with_trainable_arguments():
    unitary = np.eye(8)
    for word, coefficient in TERMS.items():
        unitary = expm(-0.6j * coefficient * build_pauli_matrix(word)) @ unitary
    assert measure_error("weights x, init=2; weights t, init=0.3; evolve mixed(x), time=t", unitary) < 1e-5


@pytest.mark.parametrize("order", [1, 2])
def test_trotter_error_falls_with_the_stated_order(order):
    unitary = expm(-1j * sum(coefficient * build_pauli_matrix(word) for word, coefficient in TERMS.items()))
    coarse, fine = (measure_error(f"evolve mixed(1), steps={steps}, order={order}", unitary) for steps in (4, 8))
    assert coarse / fine == pytest.approx(2**order, rel=0.2)


def test_library_hamiltonian_takes_weights_and_acts_on_the_live_qubits():
    body = "qubits 4; encode angle; discard 0, 2; weights t[2]; evolve annni(2, t[0], t[1]); measure Z(live)"
    circuit = qtlc.loads(f"model m {{ {body} }}").model("m").circuit
    assert [(gate.gate, gate.wires) for gate in circuit.operations[4:]] == [("rxx", (1, 3)), ("rz", (1,)), ("rz", (3,))]


def test_hamiltonian_wider_than_the_circuit_is_rejected():
    with pytest.raises(SpecError, match="acts on 3 qubits, and 2 are live"):
        qtlc.loads("model m { qubits 2; evolve xxz(3, 1); measure Z(0) }")
