"""Patterns, weights, encoders, observables and the standard library, in elaborated circuits."""

from math import pi

import numpy as np
import pytest

from qtlc.elaborate import loads
from qtlc.ir.angles import FixedWeight, Input, Weight, evaluate_angle
from qtlc.ir.circuit import DEFAULT_INIT, Amplitudes
from qtlc.ir.ensembles import RandomEnsemble, ShiftEnsemble
from qtlc.ir.gates import GATES
from qtlc.ir.layers import Initializer, Layer
from tests.elaborate.helpers import build_circuit


def format_wires(circuit):
    return " ".join("".join(map(str, operation.wires)) for operation in circuit.operations)


@pytest.mark.parametrize(
    ("pattern", "qubits", "edges"),
    [
        ("pairs", 5, "01 23"),
        ("chain", 4, "01 12 23"),
        ("ring", 4, "01 12 23 30"),
        ("ring", 2, "01"),
        ("ring", 1, ""),
        ("ring(stride=2)", 4, "02 13"),
        ("ring(stride=2)", 5, "02 13 24 30 41"),
        ("ring(stride=4)", 4, ""),
        ("brick", 6, "01 23 45 12 34 05"),
        ("brick", 3, "01 12 02"),
        ("brick", 2, "01"),
        ("brick(closed=false)", 4, "01 23 12"),
        ("all_pairs", 3, "01 02 12"),
        ("[[0, 7], [0, 1]]", 8, "07 01"),
    ],
)
def test_pattern_lists_its_edges_in_order(pattern, qubits, edges):
    assert format_wires(build_circuit(f"apply cz, on={pattern}", qubits)) == edges


def test_pattern_edges_index_the_live_qubits():
    circuit = build_circuit("pool none; apply cz, on=chain", 5, "Z(discarded), X(live)")
    assert format_wires(circuit) == "13 34"
    assert list(map(str, circuit.observables)) == ["Z0", "Z2", "X1", "X3", "X4"]


def test_weights_are_created_per_edge_unless_shared_or_bound():
    circuit = build_circuit("apply zx, on=pairs; conv crx, on=pairs; weights w[2]; conv zx(w), on=pairs; zx 0, 1")
    indices = [[angle.index for angle in operation.angles] for operation in circuit.operations]
    assert indices == [[0, 1], [2, 3], [4], [4], [5, 6], [5, 6], [7, 8]]
    assert circuit.num_weights == 9


def test_repeated_uses_share_one_block_object():
    circuit = build_circuit("conv su4; conv su4")
    assert len({id(operation.gate) for operation in circuit.operations}) == 1


def test_weight_has_the_innermost_initializer_and_its_enclosing_layer():
    preamble = "block f(q) { weights a, init=1; weights b; rx(a + b) q }"
    circuit = build_circuit(
        "layer s { f 0 }; layer s { apply f, on=[[0]], init=normal(0, 2) }; weights w", preamble=preamble
    )
    normal = Initializer("normal", 0.0, 2.0)
    assert [weight.init for weight in circuit.weights] == [
        Initializer("constant", 1.0),
        DEFAULT_INIT,
        normal,
        normal,
        DEFAULT_INIT,
    ]
    assert [weight.layer for weight in circuit.weights] == [Layer("s", 0)] * 2 + [Layer("s", 1)] * 2 + [None]


def test_angle_evaluates_arithmetic_in_weights_and_inputs():
    circuit = build_circuit("weights t[2]; ry(-t[1]^2 + 2 * sin(input[3]) / t[0]) 0; rx(1) 0")
    values = {Weight(0): 0.5, Weight(1): 3.0, Input(3): 0.2}
    assert evaluate_angle(circuit.operations[0].angles[0], values.get) == pytest.approx(-9 + 4 * np.sin(0.2))
    assert circuit.num_inputs == 4
    assert type(circuit.operations[1].angles[0]) is float


def test_fixed_replaces_weights_with_constants():
    circuit = build_circuit("fixed shifts(2) { apply ry }; apply rx; fixed draw([pi]) { apply rz }", 2)
    assert circuit.ensembles == (ShiftEnsemble(2, 2), RandomEnsemble(2, (pi,), seed="1"))
    angles = [operation.angles[0] for operation in circuit.operations]
    assert angles == [FixedWeight(0), FixedWeight(1), Weight(0), Weight(1), FixedWeight(2), FixedWeight(3)]
    assert circuit.num_outputs == 1 + 4 + 4


@pytest.mark.parametrize(
    ("options", "counts"), [("adjacent=true, distinct=true", [24, 66, 102]), ("identity=true", [25, 277, 1789])]
)
def test_pauli_sets_have_the_published_sizes(options, counts):
    assert [build_circuit("", 8, f"paulis({locality}, {options})").num_outputs for locality in (1, 2, 3)] == counts


def test_observables_keep_their_order():
    circuit = build_circuit("discard 1", 4, '"z3 X0", probs([2, 0]), bloch(1), paulis(2, words=["ZX", "Y", "XX"])')
    expected = "X0 Z3,probs([2, 0]),X1,Y1,Z1,Y0,Y2,Y3,X0 X2,Z0 X2,X0 X3,Z0 X3,X2 X3,Z2 X3"
    assert ",".join(map(str, circuit.observables)) == expected


def test_encoders_determine_the_input_count():
    dense = build_circuit("encode dense_angle", 2)
    assert [(operation.gate, *operation.wires, operation.angles[0].index) for operation in dense.operations] == [
        ("ry", 0, 0),
        ("rz", 0, 1),
        ("ry", 1, 2),
        ("rz", 1, 3),
    ]
    assert build_circuit("encode angle(u3); encode angle(rot)", 2).num_inputs == 6
    assert build_circuit("encode basis", 3).bit_inputs == (0, 1, 2)
    assert build_circuit("encode state(pad=true)", 3).amplitudes == Amplitudes((0, 1, 2), is_complex=True)
    assert build_circuit("encode amplitude", 3).num_inputs == 8
    padded = loads("model m { dense 5; qubits 3; encode amplitude; measure Z(0) }").model("m")
    assert padded.circuit.num_inputs == 5


def list_expected_gates(circuit, values):
    return [
        (
            operation.name,
            list(operation.wires),
            [
                pytest.approx(evaluate_angle(angle, lambda variable: values[variable.index]))
                for angle in operation.angles
            ],
        )
        for operation in circuit.iter_gates()
    ]


@pytest.mark.parametrize(
    ("statement", "template", "shape"),
    [
        ("basic_entangler(2)", "BasicEntanglerLayers", (2, 4)),
        ("strongly_entangling(4)", "StronglyEntanglingLayers", (4, 4, 3)),
        ("encode iqp", "IQPEmbedding", (4,)),
    ],
)
def test_layers_match_pennylanes_templates(statement, template, shape):
    import pennylane as qml

    gate_names = {gate.target_names.get("pennylane"): name for name, gate in GATES.items()} | {"MultiRZ": "rzz"}
    values = np.random.default_rng(0).normal(size=shape)
    reference = getattr(qml, template)(values, wires=range(4)).decomposition()
    expected = [
        (gate_names[operation.name], list(operation.wires), [float(angle) for angle in operation.parameters])
        for operation in reference
    ]
    assert list_expected_gates(build_circuit(statement), values.ravel()) == expected


@pytest.mark.parametrize(
    ("part", "function_name", "options"),
    [
        ("real_amplitudes(2)", "real_amplitudes", {"entanglement": "linear"}),
        ("real_amplitudes(2, on=reverse_chain)", "real_amplitudes", {}),
        ("hardware_efficient(2)", "efficient_su2", {}),
        ("hardware_efficient(2, on=chain)", "efficient_su2", {"entanglement": "linear"}),
    ],
)
def test_layers_match_qiskits_library(part, function_name, options):
    from qiskit.circuit import library

    reference = getattr(library, function_name)(4, reps=2, **options)
    values = np.random.default_rng(0).normal(size=reference.num_parameters)
    bound = reference.assign_parameters(values)
    expected = [
        (operation.name, [bound.find_bit(qubit).index for qubit in operation.qubits], list(operation.params))
        for operation in bound.data
    ]
    assert list_expected_gates(build_circuit(part), values) == expected


def test_convolution_blocks_have_the_published_weight_counts():
    counts = {"ttn": 2, "u_9": 2, "u_15": 4, "u_13": 6, "u_14": 6, "so4": 6, "u_5": 10, "u_6": 10, "su4": 15}
    assert {name: build_circuit(f"conv {name}").num_weights for name in counts} == counts
