"""The verifier accepts whatever the front end and the rewrites produce, and names each kind of malformed IR."""

from dataclasses import replace

import pytest
from hypothesis import given, settings

import qtlc
from qtlc.components.heads.svm import Svm
from qtlc.components.losses.compress import Compress
from qtlc.components.stages.branches import Join, Parallel
from qtlc.components.stages.dense import Dense
from qtlc.ir.angles import Arithmetic, FixedWeight, FunctionCall, Input, Parameter, Weight
from qtlc.ir.circuit import Amplitudes, Block, Circuit, Conditional, Operation, WeightInfo
from qtlc.ir.ensembles import RandomEnsemble
from qtlc.ir.layers import Layer
from qtlc.ir.observables import PauliWord, Probabilities, State, WeightedSum
from qtlc.ir.preparation import decompose_preparation
from qtlc.ir.rewriting import decompose_to_cx, to_measurable_circuit
from qtlc.ir.verification import verify_circuit, verify_model
from tests.model_helpers import parse_model
from tests.strategies import generate_cases, generate_models

Z0 = PauliWord((0,), "Z")
CIRCUIT = Circuit(2, 1, (Operation("rx", (0,), (Input(0),)),), (Z0,), (WeightInfo(),))


def make_rotation(angle):
    return Operation("rx", (0,), (angle,))


@settings(max_examples=30)
@given(generate_cases())
def test_generated_circuits_and_their_rewrites_are_valid(case):
    circuit = case.circuit
    verify_circuit(circuit)
    verify_circuit(replace(circuit, operations=decompose_to_cx(circuit.operations)))
    if circuit.amplitudes:
        verify_circuit(decompose_preparation(circuit))


@settings(max_examples=15)
@given(generate_models())
def test_generated_models_are_valid(generated):
    body, _ = generated
    verify_model(parse_model(body))


def test_measurements_and_overlap_circuits_are_valid():
    dynamic = parse_model("qubits 2; encode angle(ry); if_measured 0 { x 1 }; reset 0; measure X(0)").circuit
    verify_circuit(dynamic)
    verify_circuit(qtlc.deferred(dynamic))
    verify_circuit(to_measurable_circuit(parse_model("qubits 2; encode zz; measure state").circuit))


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (Operation("cnot", (0, 1)), "there is no gate `cnot`"),
        (Operation("cx", (0,)), "takes 2 wires, not 1"),
        (Operation("cx", (0, 2)), "uses wire 2, and there are 2"),
        (Operation("cx", (0, -1)), "uses wire -1"),
        (Operation("cx", (1, 1)), "repeats a wire"),
        (Operation("rx", (0,)), "takes 1 angles, not 0"),
        (make_rotation(Input(1)), "uses Input 1, and there are 1"),
        (make_rotation(Arithmetic("+", 1.0, Weight(1))), "uses Weight 1"),
        (make_rotation(FunctionCall("sin", FixedWeight(0))), "uses FixedWeight 0, and there are 0"),
        (make_rotation(Parameter(0)), "uses Parameter 0"),
        (make_rotation(FunctionCall("gamma", 1.0)), "unknown function `gamma`"),
        (make_rotation(Arithmetic("%", 1.0, 2.0)), "unknown operator `%`"),
        (make_rotation(float("nan")), "not a finite number"),
        (Operation(Block("b", ("a",), 0, (make_rotation(Weight(0)),)), (0,)), "uses Weight 0, and there are 0"),
        (Operation(Block("b", ("a",), 0, (Operation("x", (1,)),)), (0,)), "uses wire 1, and there are 1"),
        (Operation(Conditional("if", ("a", "b"), 0, (), outcome=2), (0, 1)), "the outcome 2"),
    ],
)
def test_invalid_operations_are_rejected(operation, message):
    with pytest.raises(qtlc.SpecError, match=f"invalid circuit: .*{message}"):
        verify_circuit(replace(CIRCUIT, operations=(operation,)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observables": (Probabilities((2,)),)}, "uses qubit 2"),
        ({"observables": (PauliWord((1, 0), "ZZ"),)}, "ascending order"),
        ({"observables": (PauliWord((0,), "I"),)}, "not one of X, Y and Z"),
        ({"observables": (WeightedSum((1.0, 2.0), (Z0,)),)}, "1 terms and 2 coefficients"),
        ({"observables": (State((0, 1)), Z0)}, "the only observable"),
        ({"bit_inputs": (1,)}, "uses input 1"),
        ({"amplitudes": Amplitudes((0, 1)), "num_inputs": 5}, "4 amplitudes, not 5"),
        ({"amplitudes": Amplitudes((0, 1)), "num_inputs": 4}, "uses Input 0, and there are 0"),
        ({"ensembles": (RandomEnsemble(1, choices=(3,)),)}, "uses value 3"),
    ],
)
def test_invalid_observables_and_encodings_are_rejected(changes, message):
    with pytest.raises(qtlc.SpecError, match=message):
        verify_circuit(replace(CIRCUIT, **changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stages": (Parallel(),)}, "never closed"),
        ({"stages": (Join(), Parallel())}, "`join` is outside every block"),
        ({"stages": (Dense(2, layer=Layer("front")),)}, r"`front\[0\]` is not declared"),
        ({"layers": (Layer("front"), Layer("front"))}, "declared twice"),
        ({"loss": Compress((0,))}, "reads circuit -1, and there are 0"),
        ({"head": Svm("fidelity")}, "fidelity kernel"),
        ({"stages": (replace(CIRCUIT, num_inputs=0),)}, "invalid circuit"),
    ],
)
def test_invalid_models_are_rejected(changes, message):
    with pytest.raises(qtlc.SpecError, match=message):
        verify_model(replace(parse_model("head linear"), **changes))


def test_a_shared_block_is_verified_once():
    block = Block("b", ("a",), 0, (Operation("x", (0,)),))
    for _ in range(60):  # it unfolds to 2^60 gates
        block = Block("b", ("a",), 0, (Operation(block, (0,)),) * 2)
    assert verify_circuit(replace(CIRCUIT, operations=(Operation(block, (0,)),))) is None
