"""Each statement has its documented effect, or is reported if it would have none."""

import math
import runpy

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import qtlc
from qtlc.cli import main
from qtlc.evaluate import predict
from qtlc.ir.devices import Channel, Simulator
from qtlc.ir.gates import GATES
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checkpoint import load_checkpoint
from tests.model_helpers import (
    find_changed_arrays,
    make_blob_splits,
    parse_model,
    run_study_steps,
    start_small_model,
    train_small_model,
)
from tests.study_helpers import run_spec_text

RING = "features pca(2), minmax(0, pi); qubits 2; encode angle(ry); layer c { conv u_13; pool zx }"
DATA = "data source = digits(classes=[0, 1, 2])\ndata target = digits(classes=[3, 4], train=12)\n"
QUANTUM = f"{DATA}model m {{ {RING}; measure bloch(live); head linear }}\n"


def list_warning_codes(text):
    return [(warning.code, warning.span.text) for warning in qtlc.loads(text).warnings()]


def format_noisy_spec(noise):
    return f"{QUANTUM}study s {{ start m; train source; test source, device=simulator(noise=[{noise}]) }}"


def test_noise_on_an_absent_gate_is_an_error():
    with pytest.raises(qtlc.SpecError, match=r"(?s)the noise is for `cx`, and the circuit has no such gate.*crz"):
        qtlc.loads(format_noisy_spec("cx: depolarizing(0.5)"))
    quantum = qtlc.loads(QUANTUM).model("m")
    device = Simulator(noise=(Channel("cx", "bit_flip", 0.1),))
    with pytest.raises(qtlc.SpecError, match="no such gate"):
        qtlc.QuantumLayer(quantum.circuit, run_on=device)
    with pytest.raises(qtlc.SpecError, match="no such gate"):
        qtlc.Classifier(quantum, run_on=device).fit(np.eye(4), [0, 1, 0, 1])


def test_noiseless_entangling_gates_and_unused_devices_are_reported():
    [warning] = [
        candidate
        for candidate in qtlc.loads(format_noisy_spec("crz: dephasing(0.1)")).warnings()
        if candidate.code == "clean_gates"
    ]
    assert "does not apply to `crx`" in warning.message
    assert "clean_gates" not in dict(list_warning_codes(format_noisy_spec("two_qubit: dephasing(0.1)")))
    classical = "model m { head linear }\nstudy s { start m; train digits, device=simulator(10) }"
    assert [code for code, _ in list_warning_codes(classical)] == ["idle_device"]


@pytest.mark.parametrize("shots", [None, 10**6])
def test_noise_by_arity_follows_every_gate_of_that_arity(shots):
    circuit = parse_model(
        "qubits 2; ry(input[0]) 0; h 1; cz 0, 1; cy 0, 1; cy 0, 1; cz 0, 1; measure Z(0), X(1)"
    ).circuit
    noise = (Channel("one_qubit", "depolarizing", 0.1), Channel("two_qubit", "depolarizing", 0.2))
    with torch.no_grad():
        outputs = qtlc.QuantumLayer(circuit, run_on=Simulator(shots, noise), seed=0)(torch.tensor([[0.4]]))
    np.testing.assert_allclose(outputs[0], np.array([math.cos(0.4), 1]) * 0.9 * 0.8**4, atol=4e-3 if shots else 1e-6)


def test_a_pattern_with_no_edge_is_reported_at_its_line():
    body = "qubits 4; encode angle(ry); for i in 1..2 { conv su4, on=ring(2); pool zx }; measure bloch(live)"
    assert ("empty_pattern", "conv su4, on=ring(2)") in list_warning_codes(f"model m {{ {body} }}")
    assert not list_warning_codes("model m { qubits 1; encode angle(ry); basic_entangler; measure Z(0) }")


@pytest.mark.parametrize("statement", ["thaw features", "train source, rates=[features: 2]"])
def test_features_cannot_be_trained_by_gradients(statement):
    with pytest.raises(qtlc.SpecError, match="reinit features"):
        qtlc.loads(f"{QUANTUM}study s {{ start m; train source; {statement} }}")


def test_transferred_layers_keep_their_features_until_reinit():
    steps = "start m; train source, steps=5; start m, keep=c; {}train target, steps=5"
    for intermediate_steps, is_refitted in (("", False), ("reinit features; ", True)):
        results = run_study_steps(QUANTUM, steps.format(intermediate_steps))
        assert ("features.0.weight" in find_changed_arrays(results[1][0], results[-1][0])) == is_refitted


def test_scratch_control_differs_only_in_its_weights(working_directory):
    direct = f"{DATA}model m {{ {RING}; measure probs(live); head direct }}\n"
    steps = "start m; train digits(classes=[0, 1]), steps=20; train target, steps=0; test target"
    rows = run_spec_text(f"{direct}study s {{ seeds 1; {steps}; controls [scratch] }}")
    transferred, scratch = map(load_checkpoint, rows.checkpoint)
    assert find_changed_arrays(transferred, scratch) == {"stages.0.weights"}


@pytest.mark.parametrize("source_training", ["", "train source, steps=0; "])
def test_source_head_is_restored_for_its_task(working_directory, source_training):
    steps = f'train source, steps=50; test source, name="before"; freeze c; train target, steps=9; {source_training}test source'
    before, after = run_spec_text(f"{QUANTUM}study s {{ start m; {steps} }}").loss
    assert before == after


def test_weightless_head_needs_no_training_and_keeps_its_class_order(working_directory):
    rows = run_spec_text(f"""{DATA}model a {{ {RING}; measure probs(live); head direct }}
    model b {{ {RING}; measure bloch(live); head linear }}
    study s {{ start a; train digits(classes=[1, 0]), steps=30; test digits(classes=[0, 1])
      start b, keep=c; freeze c; train target, steps=5; start a, keep=c; test digits(classes=[0, 1]) }}""")
    assert rows.loss[0] == rows.loss[1]


def test_reinit_gives_a_finetuned_network_random_weights(tiny_network):
    network, path = tiny_network
    declarations = f'model m {{ layer network {{ finetune "test_resnet", weights="{path}" }}; head linear }}'
    train = "train digits(classes=[0, 1], train=4), steps=0"
    for steps, is_pretrained in (("", True), ("reinit all; ", False), (f"{train}; reinit network; ", False)):
        arrays = run_study_steps(declarations, f"start m; {steps}{train}")[-1][0].arrays
        weight = arrays["stages.0.network.layer1.0.conv1.weight"]
        assert np.array_equal(weight, network.state_dict()["layer1.0.conv1.weight"]) == is_pretrained


@pytest.mark.parametrize(
    ("optimizer", "expected_change"), [("", 1e-4), (", optimizer=adam", 1e-4), (", optimizer=adam(0.01)", 1e-2)]
)
def test_default_rate_is_reduced_for_a_pretrained_network(tiny_network, optimizer, expected_change):
    """Adam's first step moves a weight by its rate."""
    network, path = tiny_network
    declarations = f'model m {{ finetune "test_resnet", weights="{path}"; head linear }}'
    arrays = run_study_steps(declarations, f"start m; train digits(classes=[0, 1], train=4), steps=1{optimizer}")[-1][
        0
    ].arrays
    changes = arrays["stages.0.network.layer1.0.conv1.weight"] - network.state_dict()["layer1.0.conv1.weight"].numpy()
    assert np.abs(changes).max() == pytest.approx(expected_change, rel=0.01)


def test_backbone_and_corruption_reject_unscaled_pixels(working_directory, tiny_network):
    digits = load_digits()
    np.savez("raw.npz", X=digits.images[:40], y=digits.target[:40] % 2)
    backbone = f'features pretrained("test_resnet", weights="{tiny_network[1]}"); '
    for features, corrupt in ((backbone, ""), ("", ", corrupt=gaussian_noise(0.1)")):
        spec = f'data d = arrays("raw.npz"%s)\nmodel m {{ {features}head linear }}\nstudy s {{ start m; train d; test d{corrupt} }}'
        with pytest.raises(qtlc.UserError, match=r"run from 0 to 16.*`pixels=`"):
            run_spec_text(spec % "")
        assert len(run_spec_text(spec % ", pixels=[0, 16]")) == 1


def test_two_circuits_draw_independent_constants():
    circuit = "qubits 8; encode angle(ry); fixed draw { apply ry; apply rx }; measure Z(live)"
    for drawn_model in (parse_model(f"{circuit}; {circuit}"), start_small_model(f"{circuit}; {circuit}", seed=5).model):
        first, second = (next(drawn_circuit.iter_fixed_values()) for drawn_circuit in drawn_model.circuits)
        assert first != second


def test_state_dict_includes_the_drawn_constants():
    circuit = parse_model(
        "qubits 4; encode angle(ry); fixed draw { apply ry; apply rx }; apply ry; measure Z(live)"
    ).circuit
    saved = qtlc.QuantumLayer(circuit, seed=1)
    loaded = qtlc.QuantumLayer(circuit, seed=2)
    x = torch.rand(3, 4)
    assert not torch.equal(saved.fixed_draw, loaded.fixed_draw)
    torch.nn.Sequential(loaded).load_state_dict(torch.nn.Sequential(saved).state_dict())
    assert torch.equal(saved(x), loaded(x))


@pytest.mark.parametrize(
    "options", [{}, {"backend": "qiskit"}, {"backend": "pytket"}, {"run_on": Simulator(100)}, {"backend": "pennylane"}]
)
def test_second_derivative_is_correct_or_rejected(options):
    layer = qtlc.QuantumLayer(
        parse_model("qubits 1; encode angle(ry); apply ry, init=0.2; measure Z(0)").circuit, **options
    )
    x = torch.tensor([[0.3]], requires_grad=True)
    y = layer(x).sum()
    if options in ({}, {"backend": "pennylane"}):
        (y + torch.autograd.grad(y, x, create_graph=True)[0].sum()).backward()
        assert layer.weights.grad.item() == pytest.approx(-math.sin(0.5) - math.cos(0.5), abs=1e-5)
    else:
        with pytest.raises(RuntimeError, match="first derivatives only"):
            torch.autograd.grad(y, x, create_graph=True)


def test_compress_trains_its_enclosing_circuit_and_keeps_its_curve():
    first = "qubits 4; encode angle(ry); conv su4; pool zx; loss compress(discarded); measure Z(live)"
    second = "qubits 2; encode angle(ry); apply rx; measure Z(live); head linear"
    first_only, first_history = train_small_model(start_small_model(first), make_blob_splits())
    combined, history = train_small_model(start_small_model(f"{first}; {second}"), make_blob_splits())
    np.testing.assert_array_equal(combined.arrays["stages.0.weights"], first_only.arrays["stages.0.weights"])
    assert history.curves["compress_loss"] == first_history.curves["loss"] != history.curves["loss"]


@pytest.mark.parametrize("head", ["svm", "svm(rbf)", "svm(rbf, c=100)"])
@pytest.mark.parametrize("classes", ["ab", "abcd"])
def test_svm_probabilities_match_its_labels_and_are_calibrated(head, classes):
    splits = make_blob_splits(classes, count=1200, shape=(2,))
    prediction = predict(train_small_model(start_small_model(f"head {head}"), splits)[0], splits.test, RuntimeContext())
    assert (prediction.probabilities.argmax(axis=1) == prediction.labels).all()
    np.testing.assert_allclose(prediction.probabilities.sum(axis=1), 1)
    assert prediction.probabilities.max(axis=1).mean() == pytest.approx(
        (prediction.labels == splits.test.labels).mean(), abs=0.05
    )


def test_svm_overfitted_to_noise_has_low_confidence():
    rng = np.random.default_rng(0)
    fitted = qtlc.Classifier(parse_model("head svm(rbf, c=1000)")).fit(rng.normal(size=(300, 20)), np.arange(300) % 2)
    assert fitted.predict_proba(rng.normal(size=(300, 20))).max(axis=1).mean() < 0.6


def test_asin_after_minmax_fits_and_reports_a_sample_outside_its_domain(working_directory):
    body = "features minmax(-1, 1{}); qubits 1; ry(asin(input[0])) 0; apply ry; measure Z(0); head logistic"
    for seed in range(20):
        X = np.random.default_rng(seed).normal(1000 * (seed % 2), 3, (8, 1))
        fitted = qtlc.Classifier(parse_model(body.format("")), epochs=1).fit(X, [0, 1] * 4)
    outside = [[X.mean()], [X.max() + 1]]
    with pytest.raises(qtlc.UserError, match=r"sample 1: 1\.\d+ is outside the domain of `asin`"):
        fitted.predict(outside)
    fitted.save("m.safetensors")
    assert main(["compile", "m.safetensors", "--to", "pennylane", "-o", "m.py"]) == 0
    with pytest.raises(ValueError, match="outside the domain"), np.errstate(invalid="ignore"):
        runpy.run_path("m.py")["predict"](outside)
    clipped = qtlc.Classifier(parse_model(body.format(", clip=true")), epochs=1).fit(X, [0, 1] * 4)
    np.testing.assert_array_equal(clipped.predict_proba(outside[1:]), clipped.predict_proba([[X.max()]]))


def test_estimator_adamw_has_the_default_weight_decay():
    X = np.eye(4)
    y = [0, 1, 0, 1]
    settings = ({}, {"optimizer": "adamw"}, {"optimizer": "adamw", "weight_decay": 0.01})
    adam, adamw, explicit = (
        qtlc.Classifier(parse_model("head linear"), epochs=5, **options).fit(X, y).checkpoint_ for options in settings
    )
    assert find_changed_arrays(adam, adamw)
    assert not find_changed_arrays(adamw, explicit)


@pytest.mark.parametrize(
    ("gate", "periods"), [("ry", [1]), ("crx", [2]), ("cp", [1]), ("cu3", [2, 1, 1]), ("crot", [2, 2, 2]), ("rzz", [1])]
)
def test_gate_periods_match_textbook_values(gate, periods):
    assert [GATES[gate].compute_period(angle) / math.tau for angle in range(len(periods))] == pytest.approx(periods)


def test_cu3_gets_no_false_wrapped_angle():
    text = "model m { features minmax(0, 3 * pi); qubits 2; h 0; cu3(input[0], 0, 0) 0, 1; measure X(0), Z(1) }"
    assert "wrapped_angle" not in dict(list_warning_codes(text))


def test_weights_transferred_to_a_wider_circuit_can_be_exported(working_directory):
    rows = run_spec_text("""model m(n) { qubits n; encode state; layer c { conv su4 }; measure probs([0]); head direct }
    study s { start m(3); train ising(3), steps=2; start m(4), keep=all; test ising(4) }""")
    assert main(["compile", str(rows.checkpoint[0]), "--to", "qiskit", "-o", "m.py"]) == 0
    states = np.eye(16, dtype=complex)[:3]
    assert runpy.run_path("m.py")["predict"](states) == list(qtlc.predict(rows.checkpoint[0], states).label)
