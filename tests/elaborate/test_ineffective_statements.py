"""Statements that could silently have no effect either work or raise an error that names the cause."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import qtlc
from qtlc.analysis import analyze_circuit
from qtlc.engine import NativeCircuit
from qtlc.ir.observables import State
from qtlc.ir.steps import Start, Train
from tests.strategies import generate_cases

PREAMBLE = """
data pair = digits(classes=[3, 8])
model probe(rate=0) { features pca(4); if rate == "long" { dense 2 }; head logistic }
let rates = [short: 0.001, long: 0.05]
"""
KERNEL = "model kernel_model { features pca(4); qubits 4; BODY; measure state; head svm(kernel=fidelity) }"


def load_cells(body, **options):
    return qtlc.loads(f"{PREAMBLE}study s {{ {body} }}", **options).study("s").cells


def count_long_fits(cells):
    return [sum(isinstance(step, Train) and step.steps == 300 for step in cell.steps) for cell in cells]


@pytest.mark.parametrize(
    ("sweep", "condition"),
    [
        ("rates", 'rate == "long"'),
        ("rates", '"long" == rate'),
        ("rates", 'not (rate != "long")'),
        ("rates", 'alias == "long"'),
        ("rates", "rate == 0.05"),
        ("rates", 'contains(["long"], rate)'),
        ("[short: 0.05, long: 0.05]", "is_long"),
        ('[a: "short", b: "long"]', 'rate == "long"'),
    ],
)
def test_swept_name_equals_its_label(sweep, condition):
    cells = load_cells(f"""
        sweep rate = {sweep}; let alias = rate; let is_long = rate == "long"
        start probe; train pair, steps=5; if {condition} {{ train pair, steps=300 }}
    """)
    assert count_long_fits(cells) == [0, 1]


def test_label_is_preserved_in_loops_and_model_arguments():
    loop = 'start probe; for rate in rates { if rate == "long" { train pair, steps=300 } }'
    assert count_long_fits(load_cells(loop)) == [1]
    cells = load_cells("sweep rate = [short: 1, long: 1]; start probe(rate); train pair")
    assert [len(step.model.stages) for cell in cells for step in cell.steps if isinstance(step, Start)] == [0, 1]


@pytest.mark.parametrize(
    ("sweep", "text", "message"),
    [
        ("rates", "lnog", "can never match.*did you mean `long`"),
        ("1..3", "two", "can never match"),
        ("[probe]", "prob", "can never match"),
        ('[a: "b", b: "c"]', "b", "label of one item .* value of another"),
    ],
)
def test_string_that_cannot_identify_one_item_is_an_error(sweep, text, message):
    with pytest.raises(qtlc.SpecError, match=f"(?s){message}"):
        load_cells(f'sweep rate = {sweep}; start probe; train pair; if rate == "{text}" {{ test pair }}')


def test_label_may_be_absent_from_an_overridden_or_dependent_list():
    branch = 'start probe; train pair, steps=5; if rate == "long" { train pair, steps=300 }'
    assert count_long_fits(load_cells(f"sweep rate = rates; {branch}", overrides={"rates": "[short: 1]"})) == [0]
    assert count_long_fits(load_cells(f"sweep n = [[short: 1], rates]; sweep rate = n; {branch}")) == [0, 0, 1]


def load_kernel_study(body, statements):
    return qtlc.loads(f"{PREAMBLE}{KERNEL.replace('BODY', body)}\nstudy s {{ start kernel_model; {statements} }}")


@pytest.mark.parametrize(
    ("body", "statements"),
    [
        ("encode angle(ry); strongly_entangling 2", "sweep count = [0, 100]; train pair, steps=count"),
        ("apply ry; encode angle(ry)", "train pair, epochs=1"),
        ("weights w[4]; for i in 0..3 { ry(input[i] + w[i]) i }", "train pair, steps=5"),
        ("layer first { apply rx }; encode angle(ry); apply rx", 'freeze "first"; train pair, steps=5'),
    ],
)
def test_steps_on_weights_that_all_cancel_are_rejected(body, statements):
    with pytest.raises(qtlc.SpecError, match=r"can change nothing.*cancels in the fidelity"):
        load_kernel_study(body, statements)


@pytest.mark.parametrize(
    ("body", "statements"),
    [
        ("encode angle(ry); strongly_entangling 2", "train pair, steps=0"),
        ("encode angle(ry); strongly_entangling 2", "train pair"),
        ("apply rx; encode angle(ry); apply rx", "train pair, steps=5"),
    ],
)
def test_cancelled_weights_are_otherwise_a_warning(body, statements):
    (warning,) = load_kernel_study(body, statements).warnings()
    assert warning.code == "dead_weights" and "cancel" in warning.hint


def test_steps_on_dead_weights_need_a_trainable_head():
    source = "model m { features pca(2); qubits 2; encode angle(ry); apply rz; measure Z(live); head HEAD }"
    study = f"{PREAMBLE}{source}\nstudy s {{ start m; train pair, steps=5 }}"
    assert [warning.code for warning in qtlc.loads(study.replace("HEAD", "logistic")).warnings()] == ["dead_weights"]
    with pytest.raises(qtlc.SpecError, match="can change nothing"):
        qtlc.loads(study.replace("HEAD", "svm"))


@settings(max_examples=15, derandomize=True)
@given(generate_cases(max_qubits=3, encoders=("angle", "iqp", "explicit"), fixed=False))
def test_weights_found_to_cancel_leave_the_fidelity_unchanged(case):
    circuit = case.circuit.replace_observables((State(tuple(range(case.circuit.num_qubits))),))
    scaled_weights = case.weights.copy()
    scaled_weights[list(analyze_circuit(circuit).dead_weights)] *= 0.6
    fidelities = []
    for weights in (case.weights, scaled_weights):
        states = NativeCircuit(circuit, torch.float64)(torch.tensor(weights), torch.tensor(case.inputs))
        first, second = torch.view_as_complex(states.reshape(2, -1, 2).contiguous())
        fidelities.append(abs(torch.vdot(first, second).item()) ** 2)
    assert fidelities[0] == pytest.approx(fidelities[1], abs=1e-9)


def test_smaller_state_is_padded_only_on_request():
    source = "model m { qubits 12; encode ENCODER; conv su4; measure bloch(11); head svm }\nstudy s { start m; train ising(8), steps=5 }"
    with pytest.raises(qtlc.SpecError, match="4,096 amplitudes here, and is given 256"):
        qtlc.loads(source.replace("ENCODER", "state"))
    assert qtlc.loads(source.replace("ENCODER", "state(pad=true)")).model("m").circuit.pads_inputs
    with pytest.raises(qtlc.UserError, match="list of 4 inputs"):
        qtlc.to_qiskit(
            qtlc.loads("model m { qubits 2; encode state; measure Z(0) }").model("m").circuit, inputs=np.ones(2)
        )


@pytest.mark.parametrize(
    ("body", "expected", "unexpected"),
    [
        ("dense 2; head linear; loss mae", "`cross_entropy`, `mse`", "quotes"),
        ("qubits 2; encode zz; measure state; loss fidelity", "`alignment`", "string"),
        ('dense 2; head linear; loss "mse"', "without quotes", "choose"),
        ("features pca(4); head random_fores", "`random_forest`", "random_frozen"),
        ("conv2d 4; relu; head linear", "activation=relu", "did you mean"),
    ],
)
def test_error_names_its_cause(body, expected, unexpected):
    with pytest.raises(qtlc.SpecError) as error:
        qtlc.loads(f"model m {{ {body} }}")
    assert expected in str(error.value) and unexpected not in str(error.value)


@pytest.mark.parametrize(
    ("body", "original", "replacement"),
    [
        ("encode zz; measure state; head svm(kernel=fidelity)", "minmax(0, pi)", "minmax(0, pi / 2)"),
        (
            "encode angle(rz); strongly_entangling 2; measure Z(live); head logistic",
            "encode angle(rz)",
            "encode angle(ry)",
        ),
    ],
)
def test_following_a_warnings_hint_removes_the_warning(body, original, replacement):
    source = f"model m {{ features pca(4), minmax(0, pi); qubits 4; {body} }}"
    (warning,) = qtlc.loads(source).warnings()
    assert f"`{replacement}`" in warning.hint
    assert not qtlc.loads(source.replace(original, replacement)).warnings()
