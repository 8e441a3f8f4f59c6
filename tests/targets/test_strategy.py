"""Checks the coverage of the Hypothesis strategy that generates circuit specs."""

from hypothesis import given, settings

from qtlc.ir.angles import FUNCTIONS
from qtlc.ir.gates import GATES
from tests.strategies import generate_cases

CONSTRUCTS = (
    "fixed shifts",
    "fixed draw",
    "pool",
    "adjoint",
    "discard",
    "probs",
    "(tied)",
    "shared=false",
    "qubits 5",
    "qubits 1",
)
ENCODINGS = ("angle(", "dense_angle", "iqp", "zz", "basis", "amplitude", "state")


def test_generated_specs_cover_circuit_language():
    generated_cases = []

    @settings(max_examples=150)
    @given(generate_cases())
    def collect_case(case):
        generated_cases.append(case)

    collect_case()
    text = "".join(case.text for case in generated_cases)
    expected_constructs = [*CONSTRUCTS, *(f"encode {name}" for name in ENCODINGS), *(f"{name}(" for name in FUNCTIONS)]
    assert [construct for construct in expected_constructs if construct not in text] == []
    assert {gate.name for case in generated_cases for gate in case.circuit.iter_gates()} == set(GATES)
