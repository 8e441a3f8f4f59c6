"""The steps and models of the cells that `controls` adds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import qtlc
from qtlc.analysis.properties import analyze_circuit
from qtlc.components.heads.linear import Linear
from qtlc.components.heads.svm import Svm
from qtlc.ir.reports import Controls
from qtlc.ir.steps import Convergence, LayerUpdate, Start, Test, Train
from qtlc.model.shape_inference import infer_shapes
from tests.elaborate.helpers import build_study

CLASSIFICATION_CONTROLS = [
    "scratch",
    "random_frozen",
    "no_entanglement",
    "no_circuit",
    "rbf_svm",
    "matched_mlp",
    "low_weight",
]
MODELS = """
data source = digits(classes=[1, 2])
data target = digits(classes=[0, 8])
model quantum(ending=linear) {
  features pca(4), minmax(0, pi)
  qubits 4
  encode iqp
  for i in 1..2 { layer stage { conv su4; pool zx } }
  measure probs(live)
  head ending
}
model classical { features pca(4); layer stage { dense 3 }; layer stage { dense 2 }; head linear }
model phases { qubits 4; encode state; layer stage { conv su4 }; measure Z(0); head logistic }
"""
TRANSFER = "train source; test source; freeze stage; thaw stage[1]; train target; thaw all; train target; test target"


def build_control_steps(body):
    study = build_study(f"{body}; controls", MODELS)
    assert study.axes[-1].name == "control"
    assert isinstance(study.reports[-1], Controls)
    return {cell.labels[-1]: cell.candidates[0].steps for cell in study.cells}


def summarize_steps(steps):
    summaries = []
    for step in steps:
        if isinstance(step, Start):
            summaries.append("start")
        elif isinstance(step, LayerUpdate):
            summaries.append(step.action)
        else:
            summaries.append(f"{type(step).__name__.lower()} {step.data.name}")
    return ", ".join(summaries)


@pytest.fixture(scope="module")
def cells():
    return build_control_steps(f"start quantum(direct); {TRANSFER}")


def test_original_cell_is_unchanged(cells):
    assert list(cells) == ["model", *CLASSIFICATION_CONTROLS]
    assert cells["model"] == build_study(f"start quantum(direct); {TRANSFER}", MODELS).cells[0].steps
    assert all(steps[-1] == cells["model"][-1] for steps in cells.values())


def test_scratch_restarts_just_before_the_target_training(cells):
    assert summarize_steps(cells["scratch"]).endswith("restart, train target, train target, test target")
    assert cells["scratch"][0] == cells["model"][0]


def test_random_frozen_reinitializes_only_the_frozen_layers(cells):
    steps = cells["random_frozen"]
    assert steps[:5] + steps[6:] == cells["model"]
    assert steps[5].action == "reinit"
    assert list(map(str, steps[0].model.resolve_selectors(steps[5].selectors).layers)) == ["stage[0]"]


def test_no_entanglement_keeps_the_weights_on_single_qubits(cells):
    control, original = (cells[name][0].model.circuit for name in ("no_entanglement", "model"))
    assert {len(gate.wires) for gate in control.iter_gates()} == {1}
    assert replace(control, operations=original.operations, observables=original.observables) == original
    assert analyze_circuit(control).unread_inputs == ()
    assert {angle for gate in control.iter_gates() for angle in gate.angles} == {
        angle for gate in original.iter_gates() for angle in gate.angles
    }


def test_classical_controls_keep_the_features_and_their_fit_data(cells):
    for name, head in [("no_circuit", Linear(c=1.0)), ("rbf_svm", Svm("rbf"))]:
        model = cells[name][0].model
        assert (model.features, model.stages, model.head) == (cells["model"][0].model.features, (), head)
        assert next(step for step in cells[name] if isinstance(step, Train)).data.name == "source"
        assert [step.name for step in cells[name] if isinstance(step, Test)] == ["source", "target"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"start classical; {TRANSFER}", ["scratch", "random_frozen", "rbf_svm"]),
        ("start quantum; freeze first(1); train target; test target", CLASSIFICATION_CONTROLS[2:]),
        ("start classical; train source; train target; test target", ["scratch", "rbf_svm"]),
        ("start phases; train ising(4); test ising(4)", ["no_entanglement", "low_weight", "shadows"]),
        ('start saved("old"); freeze stage; train target; test target', ["scratch", "random_frozen"]),
        (
            "start quantum; train source; start quantum(svm), keep=stage; freeze all; train source; test source",
            CLASSIFICATION_CONTROLS,
        ),
    ],
)
def test_inapplicable_control_is_omitted(body, expected):
    assert list(build_control_steps(body))[1:] == expected


def test_only_cells_that_run_the_statement_get_controls():
    body = f"sweep net = [quantum, classical]; start net; {TRANSFER}; if net == quantum {{ controls scratch }}"
    labels = [cell.labels for cell in build_study(body, MODELS).cells]
    assert labels == [("quantum", "model"), ("quantum", "scratch"), ("classical", "model")]


def test_low_weight_control_reads_only_the_encoded_state():
    body = "qubits 2; encode angle(ry); apply crot, on=chain; measure Z(live); head logistic"
    study = qtlc.loads(
        f"model m {{ features pca(2); {body} }}\nstudy s {{ start m; train digits; test digits; controls }}"
    )
    circuit = study.study("s").cells[-1].steps[0].model.circuit
    angles = np.array([0.4, 1.3])
    outputs = qtlc.QuantumLayer(circuit)(torch.tensor(angles[None]).float())[0]
    first, second = ([np.sin(angle), 0, np.cos(angle)] for angle in angles)
    np.testing.assert_allclose(outputs.detach(), [*first, *second, *np.outer(first, second).ravel()], atol=1e-6)


def get_control_steps(model_body, study_body, name):
    spec = qtlc.loads(f"model m {{ {model_body} }}\nstudy s {{ start m; {study_body}; controls {name} }}")
    return spec.study("s").cells[-1].candidates[0].steps


def test_no_entanglement_keeps_a_readout_that_already_covers_every_input():
    body = "features pca(3); qubits 3; encode angle(ry); strongly_entangling; measure Z(live); head linear"
    start = get_control_steps(body, "train digits; test digits", "no_entanglement")[0]
    assert [str(observable) for observable in start.model.circuit.observables] == ["Z0", "Z1", "Z2"]


def test_no_entanglement_maps_a_widened_readout_to_the_inputs_of_the_next_circuit():
    first = "qubits 2; encode angle(ry); real_amplitudes; measure Z(1)"
    body = f"features pca(2); {first}; qubits 1; encode angle(ry); measure Z(0); head linear"
    model = get_control_steps(body, "train digits; test digits", "no_entanglement")[0].model
    assert [typed_stage.output_shape for typed_stage in infer_shapes(model).stages] == [(6,), (1,), (1,)]


@pytest.mark.parametrize("name", ["no_entanglement", "no_circuit", "matched_mlp", "low_weight", "rbf_svm"])
def test_a_control_of_the_model_trains_to_convergence(name):
    steps = build_control_steps(
        "start quantum; train source, steps=5; train target, epochs=2, decay=cosine; test target"
    )[name]
    assert [step.stopping_criterion for step in steps if isinstance(step, Train)] == [Convergence()] * 2


@pytest.mark.parametrize("name", ["scratch", "random_frozen"])
def test_a_control_of_transfer_shares_the_pretraining_and_converges_on_the_target(name):
    steps = build_control_steps(
        "start quantum; train source, steps=5; freeze first(1); train target, steps=5; test target"
    )[name]
    assert [step.steps for step in steps if isinstance(step, Train)] == [5, None]
