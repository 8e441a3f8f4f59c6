"""The values of expressions, and the scoping of names."""

import pytest

from qtlc.ir.angles import Weight
from tests.elaborate.helpers import build_circuit, build_study


def evaluate_to_label(expression, preamble=""):
    """Return the value of `expression`, formatted as the label of a sweep."""
    study = build_study(f"sweep v = [({expression})]; start m; test digits", f"{preamble}\nmodel m {{ head linear }}")
    return study.axes[0].labels[0]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-2^2", "-4"),
        ("2^3^2", "512"),
        ("2^-1", "0.5"),
        ("1 + 2 * 3 - 4 - 5", "-2"),
        ("[7 // 2, -7 % 3, 7 / 2, 8 / 2]", "[3, 2, 3.5, 4]"),
        ("12_000 + 1e3 + .5", "13000.5"),
        ("1..2 + 1", "[1, 2, 3]"),
        ("3..2", "[]"),
        ("-1..8 / 8", "[-1, 0, 1]"),
        ("[1] + (2..3)", "[1, 2, 3]"),
        ("[i * j for i in 1..3 if i != 2 for j in [1, 10]]", "[1, 10, 3, 30]"),
        ('[a: 1, "B-2": 2].a + [a: 1, "B-2": 2]["B-2"]', "3"),
        ("[a: 1, b: 2] + [a: 3]", "[b: 2, a: 3]"),
        ("[[4, 5, 6][-1], [4, 5, 6][0..1]]", "[6, [4, 5]]"),
        ("not 1 < 2 or 2 >= 2 and true", "true"),
        ("false and 1 / 0 == 1", "false"),
        ("[1 == 1.0, true == 1, [1, 2] == 1..2, none == none]", "[true, false, true, true]"),
        ('[zx == zx, zx == su4, zx == "zx", zx == none, adam(0.1) == adam(0.2)]', "[true, false, true, false, false]"),
        ("[ceil(log2(6)), floor(2.7), round(2.5), abs(-3), len(0..9)]", "[3, 2, 2, 3, 10]"),
        ("[min(3, [1, 2]), max(1..4), sum(1..100), sum([])]", "[1, 4, 5050, 0]"),
        ("[reverse(1..3), linspace(0, 1, 3), contains(1..3, 2)]", "[[3, 2, 1], [0, 0.5, 1], true]"),
        ("sin(pi / 2) + exp(0)", "2"),
        (r'"C:\new\" + text(2)', r"C:\new\2"),
    ],
)
def test_expression_evaluates_to_the_expected_value(expression, expected):
    assert evaluate_to_label(expression) == expected


def test_a_name_may_shadow_a_built_in_or_look_like_a_keyword():
    preamble = "let pi = 3; let len = 2; let model = 1; let format = 4; let index = 5; let θ = 6"
    assert evaluate_to_label("[pi, len([len]), model, format, index, θ]", preamble) == "[3, 1, 1, 4, 5, 6]"


def test_weights_named_like_a_gate_leave_the_gate_usable():
    circuit = build_circuit("weights t[1]; t 0; apply t, on=[[1]]; rx(t[0]) 0")
    assert [(operation.gate, operation.angles) for operation in circuit.operations] == [
        ("t", ()),
        ("t", ()),
        ("rx", (Weight(0),)),
    ]


def test_a_parameter_may_be_named_like_a_statement_or_stand_for_a_gate():
    preamble = "part stage(conv, pool, g) { conv conv; pool pool; g(0.1) live[0] }"
    names = [
        operation.name for operation in build_circuit("stage(cz, zx, rx)", qubit_count=2, preamble=preamble).operations
    ]
    assert names == ["cz", "zx", "rx"]


def test_scope_is_lexical_and_lets_in_a_part_are_local():
    preamble = "let q = 0\npart flip { x q; let q = 3; y q }"
    circuit = build_circuit("let q = 1; flip; z q; if true { let q = 2; h q }; s q", preamble=preamble)
    assert [(operation.gate, *operation.wires) for operation in circuit.operations] == [
        ("x", 0),
        ("y", 3),
        ("z", 1),
        ("h", 2),
        ("s", 1),
    ]


def test_statement_continues_in_brackets_after_commas_and_before_else():
    body = "cx 0, # control\n\n 1\nrx(\n0.5\n) 2\nif false { x 0 }\n# why\nelse if false { y 0 }\nelse { z 0 }"
    assert [operation.gate for operation in build_circuit(body).operations] == ["cx", "rx", "z"]
