"""`compute` stages, written losses, amplitude copies and random circuits, from the spec to their values."""

import json
from functools import reduce

import numpy as np
import pytest
import torch

import qtlc
from qtlc.components.expression_evaluation import evaluate_in_torch
from qtlc.components.stages.compute import Compute
from qtlc.editor.assistance import get_hover_text, list_completions
from qtlc.ir.records import from_json, to_json
from qtlc.ir.verification import verify_model
from qtlc.model.shape_inference import infer_shapes
from qtlc.syntax.formatter import format_text
from tests.elaborate.helpers import build_circuit, build_study

CIRCUIT = "qubits 2; encode angle(ry); strongly_entangling"
STATES = f"{CIRCUIT}; encode angle(rx); measure state"


def build_model(body, preamble=""):
    """Elaborate a model, and check that it is valid IR that survives serialization."""
    model = qtlc.loads(f"{preamble}\nmodel m {{\n{body}\n}}").model("m")
    verify_model(model)
    assert from_json(json.loads(json.dumps(to_json(model)))) == model
    return model


def test_compute_gives_the_same_values_in_torch_and_numpy():
    body = "weights w[2]; output [w[i] * input[i] for i in 0..1], max(input); output softplus(w[0]), 3"
    stage = build_model(f"dense 3; compute {{ {body} }}").stages[-1]
    inputs = np.random.default_rng(0).normal(size=(5, 3))
    weights = np.array([0.5, -2.0])
    expected = np.column_stack([inputs[:, :2] * weights, inputs.max(1), [np.log1p(np.exp(0.5))] * 5, [3] * 5])
    np.testing.assert_allclose(stage.in_numpy()(inputs, {"weights": weights}), expected)
    np.testing.assert_allclose(
        stage.forward(torch.tensor(inputs), {"weights": torch.tensor(weights)}),
        expected,
    )


def test_compute_weights_follow_their_initializers_and_layer():
    model = build_model("layer a { compute { weights b, init=2; weights c[400]; output b + sum(c) * input[0] } }")
    [stage] = model.stages
    weights = stage.initialize_weights(stage.weight_shapes(None), np.random.default_rng(0))["weights"]
    assert (weights[0], str(stage.layer)) == (2, "a[0]")
    assert weights[1:].std() == pytest.approx(0.1, rel=0.15)


def test_non_finite_value_or_gradient_is_reported_at_its_line():
    [stage] = build_model("compute { output sqrt(input[0]) }").stages
    with pytest.raises(qtlc.SpecError, match=r":3:1: .*not finite"):
        stage.forward(-torch.ones(1, 1), {})
    with pytest.raises(qtlc.SpecError, match=r":3:1: .*not finite"):
        stage.forward(torch.zeros(1, 1, requires_grad=True), {}).sum().backward()
    with pytest.raises(qtlc.UserError, match=r"line 3 .*not finite"):
        stage.in_numpy()(-np.ones((1, 1)), {})
    assert stage.forward(torch.full((1, 1), torch.nan), {}).isnan().all()  # An earlier stage is the cause.
    assert torch.vmap(lambda batch: stage.forward(batch, {}))(torch.full((2, 1, 1), 4.0)).tolist() == [[[2.0]]] * 2


def test_sample_losses_are_added_with_their_weights():
    losses = "loss per_sample(max(0, 1 - output[0] * (2 * target - 1))); loss per_sample(output[1]^2), weight=0.5"
    loss = build_model(
        f"head linear; {losses}; loss cross_entropy, weight=2",
        "let output = 7; let target = 7",
    ).loss
    outputs = torch.tensor([[0.25, 2.0], [3.0, 0.0], [0.25, 0.0]])
    targets = torch.tensor([[1.0], [1.0], [0.0]])
    assert evaluate_in_torch(loss, outputs, {"target": targets})[:, 0].tolist() == [2.75, 0.0, 1.25]
    assert [(weight, term.word) for weight, term in loss.class_losses] == [(2.0, "cross_entropy")]


@pytest.mark.parametrize(
    ("body", "stage_count"),
    [
        ("dense 2; head linear; LOSS", None),
        ("dense 2; LOSS; head linear", 1),
        ("dense 2; LOSS; dense 3; head linear", 1),
        ("dense 2; head svm; LOSS", 1),
        (f"{CIRCUIT}; measure probs(0); LOSS; head direct", None),
    ],
)
def test_sample_loss_reads_the_stage_or_head_above_it(body, stage_count):
    assert build_model(body.replace("LOSS", "loss per_sample(output[0]^2)")).loss_stage_count == stage_count


def test_swept_losses_that_differ_only_in_a_variable_give_different_models():
    body = "sweep scale = [1, 2]; start m(per_sample(scale * output[0]^2)); test digits"
    cells = build_study(body, "model m(objective) { head linear; loss objective }").cells
    assert cells[0].steps[0].model != cells[1].steps[0].model


def test_pair_loss_is_the_mean_over_distinct_pairs():
    loss = build_model(f"{STATES}; loss per_pair((fidelity - same_class)^2)").loss
    rng = np.random.default_rng(0)
    states = rng.normal(size=(5, 4)) + 1j * rng.normal(size=(5, 4))
    states /= np.linalg.norm(states, axis=1, keepdims=True)
    labels = np.array([0, 1, 1, 2, 0])
    pairs = [(left, right) for left in range(5) for right in range(left)]
    expected = np.mean([(abs(np.vdot(states[i], states[j])) ** 2 - (labels[i] == labels[j])) ** 2 for i, j in pairs])
    outputs = torch.tensor(states.view(np.float64))
    targets = torch.tensor(loss.targets(3)[labels])
    assert loss.per_item(outputs, targets).mean().item() == pytest.approx(expected)
    assert loss.per_item(outputs[:1], targets[:1]).tolist() == [0]

    total = build_model(f"{STATES}; loss alignment; loss per_pair((fidelity - same_class)^2), weight=3").loss
    alignment = build_model(STATES).loss.per_item(outputs, targets).mean().item()
    assert total.per_item(outputs, targets).mean().item() == pytest.approx(alignment + 3 * expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("dense 2; compute { output input[2] }", "outside a list of 2"),
        ("compute { output inptu[0] }", "did you mean `input`"),
        ("compute { }", "has no outputs"),
        ("compute { weights w[2]; output w[0] }", "1 of its 2 weights"),
        ("compute { output input[-1] }", "cannot be negative"),
        ("compute { output input[0] / 0 }", "divides by zero"),
        ("compute { h 0 }", "not in a `compute` body"),
        ("output 1", "belongs in a `compute` body"),
        (
            "qubits 1; weights w; ry(w) 0; measure Z(0); compute { output w }",
            "of another stage",
        ),
        (
            "qubits 1; ry(abs(input[0])) 0; measure Z(0)",
            "angle of a gate cannot use `abs`",
        ),
        (
            "qubits 1; ry(max(input[0], 0)) 0; measure Z(0)",
            "angle of a gate cannot use `max`",
        ),
        ("dense 2; loss per_sample(output)", "one number"),
        ("dense 2; loss per_sample(target)", "does not depend on `output`"),
        ("dense 2; loss per_sample(same_class)", "unknown name `same_class`"),
        ("loss per_sample(output[0]); head linear", "no outputs to read"),
        (
            "dense 2; loss per_sample(output[0]); head linear; loss mse",
            "cannot be added",
        ),
        (f"{CIRCUIT}; measure Z(0); loss per_pair(fidelity)", "measure state"),
        (f"{STATES}; loss per_sample(output[0])", "cannot train a state"),
        ("qubits 3; encode amplitude(copies=2); measure Z(0)", "multiple of 2"),
        ("dense 5; qubits 4; encode amplitude(copies=2); measure Z(0)", "use 6 qubits"),
    ],
)
def test_invalid_expression_is_reported_at_its_line(body, message):
    with pytest.raises(qtlc.SpecError, match=message) as caught:
        build_model(body)
    assert [diagnostic.span.line for diagnostic in caught.value.diagnostics] == [3]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "compute { output input[64] }; head linear",
            r"reads `input\[64\]`, and is given 64",
        ),
        (
            "head linear; loss per_sample(output[3])",
            r"reads `output\[3\]`, and is given 3",
        ),
        (
            "head linear; loss per_sample(output[0] - target[1])",
            "reads 2 targets, and a sample has 1",
        ),
    ],
)
def test_size_that_depends_on_the_data_is_checked_in_a_study(body, message):
    with pytest.raises(qtlc.SpecError, match=message):
        build_study("start m; train digits(classes=0..2)", f"model m {{ {body} }}")


def test_existing_part_or_block_may_have_the_name_of_a_new_statement():
    circuit = build_circuit(
        "compute 0; output(q=1)",
        preamble="block compute(q) { x q }; part output(q) { y q }",
    )
    assert [gate.name for gate in circuit.iter_gates()] == ["x", "y"]


@pytest.mark.parametrize("scale", [1.0, 1e30])
def test_amplitude_copies_are_a_tensor_power_of_the_padded_state(scale):
    stage, circuit = build_model("qubits 6; encode amplitude(copies=3, pad=0.25); measure probs(live)").stages
    inputs = (scale * np.array([[0.3, -1.0, 2.0]])).astype(np.float32)
    state = np.append(inputs[0].astype(np.float64), 0.25)
    expected = reduce(np.kron, [state / np.linalg.norm(state)] * 3) ** 2
    layer = qtlc.QuantumLayer(circuit)
    for amplitudes in (
        stage.forward(torch.tensor(inputs), {}),
        torch.tensor(stage.in_numpy()(inputs, {})),
    ):
        np.testing.assert_allclose(layer(amplitudes).detach()[0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("distribution", "mean", "deviation"),
    [("uniform(1, 3)", 2, 3**-0.5), ("normal(1, 2)", 1, 2)],
)
def test_continuous_draw_follows_its_distribution_and_the_seed(distribution, mean, deviation):
    circuit = build_model(
        f"qubits 1; fixed draw({distribution}) {{ weights w[4000]; ry(w[0]) 0 }}; measure Z(0)"
    ).circuit
    first, again, second = (next(circuit.reseed_draws(seed).ensembles[0].iter_vectors()) for seed in (0, 0, 1))
    assert first == again != second
    assert (np.mean(first), np.std(first)) == pytest.approx((mean, deviation), abs=0.1)


def test_random_layers_have_the_stated_gate_frequencies_and_depend_on_their_seed():
    circuit = build_circuit("random_layers(150)")
    names = [operation.name for operation in circuit.operations]
    assert circuit.num_weights == 600
    assert [names.count(name) for name in ("cx", "rx", "ry", "rz")] == pytest.approx([180, 200, 200, 200], abs=35)
    assert (
        build_circuit("random_layers(3)")
        == build_circuit("random_layers(3)")
        != build_circuit("random_layers(3, seed=1)")
    )
    assert len(build_circuit("random_layers(3)", qubit_count=1).operations) == 3


def test_controls_of_a_written_model_have_valid_shapes_and_read_the_whole_readout():
    circuit = "qubits 4; encode amplitude(copies=2); strongly_entangling; measure Z(0)"
    ending = "loss per_sample(output[0]^2); compute { weights b; output input[0] + b }; head logistic"
    study = build_study(
        "start m; train digits(classes=0..1); test digits(classes=0..1); controls",
        f"model m {{ features pca(3); {circuit}; {ending} }}",
    )
    models = {cell.labels[-1]: cell.steps[0].model for cell in study.cells}
    for model in models.values():
        verify_model(model)
    assert models["no_circuit"].stages == ()
    assert not any(isinstance(stage, Compute) for stage in models["matched_mlp"].stages)
    separable = models["no_entanglement"]
    assert [stage.output_shape for stage in infer_shapes(separable).stages] == [
        (16,),
        (12,),
        (1,),
        (1,),
    ]
    assert separable.loss_stage_count == 3


def test_formatter_and_editor_support_expressions():
    text = "model m {\n  compute { weights b; output -input[0] + b, [b] }\n  loss per_sample((output[0] - target)^2), weight=2\n}\n"
    assert format_text(text.replace(" + ", "+").replace("=", " = "), "m.qtl") == text
    in_body = {completion.text for completion in list_completions(text, text.index("weights"))}
    assert {"weights", "output"} <= in_body and "dense" not in in_body
    assert "target" in {completion.text for completion in list_completions(text, text.index("target"))}
    assert "class index" in get_hover_text(text, text.index("target"))
