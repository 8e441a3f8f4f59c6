"""`parallel`, `patches` and `batchnorm`, against the same networks written in torch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings

import qtlc
from qtlc.engine.array_circuit import ArrayCircuit
from qtlc.export.standalone_module import generate_standalone_module
from qtlc.store.checkpoint import Checkpoint
from tests.api.trained_models import assert_loads_and_trains_further
from tests.model_helpers import parse_model
from tests.strategies import generate_models
from tests.targets.routes import execute_source

FILTER = "qubits 4; encode angle(ry); layer filter { strongly_entangling }; measure Z(live)"
RNG = np.random.default_rng(0)
IMAGES = RNG.random((24, 5, 7), np.float32)
LABELS = np.arange(24) % 3


def train_one_step(body, X):
    """Return the initial weights as tensors, and the classifier after one full-batch gradient step."""
    settings = {"optimizer": "sgd", "momentum": 0.0, "learning_rate": 0.5, "batch_size": len(X)}
    before, after = (qtlc.Classifier(parse_model(body), steps=steps, **settings).fit(X, LABELS) for steps in (0, 1))
    return {
        name: torch.tensor(array).requires_grad_(array.ndim > 0) for name, array in before.checkpoint_.arrays.items()
    }, after


def assert_same_step(logits, weights, after):
    torch.nn.functional.cross_entropy(logits, torch.tensor(LABELS)).backward()
    updated_weights = {
        name: (weight - 0.5 * weight.grad).detach() for name, weight in weights.items() if weight.grad is not None
    }
    assert len(updated_weights) >= 5
    for name, expected in updated_weights.items():
        np.testing.assert_allclose(after.checkpoint_.arrays[name], expected, atol=1e-5, err_msg=name)


def apply_filter_circuit(weights, inputs):
    return torch.func.functional_call(qtlc.QuantumLayer(parse_model(FILTER).circuit), {"weights": weights}, inputs)


def apply_linear(x, weights, name):
    return x.flatten(1) @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def test_quanvolution_matches_a_circuit_over_torch_unfold():
    w, after = train_one_step(f"patches 2, stride=2 {{ scale pi; {FILTER} }}; conv2d 2, 2; head linear", IMAGES)
    windows = torch.nn.functional.unfold(torch.tensor(IMAGES)[:, None], 2, stride=2).transpose(1, 2)
    filtered = (
        apply_filter_circuit(w["stages.2.weights"], torch.pi * windows.reshape(-1, 4))
        .reshape(24, 2, 3, 4)
        .permute(0, 3, 1, 2)
    )
    assert_same_step(
        apply_linear(torch.conv2d(filtered, w["stages.4.weight"], w["stages.4.bias"]), w, "head"), w, after
    )


def test_branches_are_joined_in_order_and_normalised():
    body = f"parallel {{ branch inputs=[5, 0, 2, 3] {{ {FILTER} }}; branch {{ dense 2 }}; branch {{ }} }}"
    x = torch.tensor(IMAGES[:, 0])
    w, after = train_one_step(f"{body}; batchnorm; head linear", x.numpy())
    joined = torch.cat(
        [apply_filter_circuit(w["stages.2.weights"], x[:, [5, 0, 2, 3]]), apply_linear(x, w, "stages.4"), x], 1
    )
    normalised = (joined - joined.mean(0)) / (joined.var(0, unbiased=False) + 1e-5).sqrt()
    assert_same_step(apply_linear(normalised * w["stages.7.weight"] + w["stages.7.bias"], w, "head"), w, after)
    np.testing.assert_allclose(after.checkpoint_.arrays["stages.7.running_var"], joined.var(0).detach(), rtol=1e-4)


def test_batchnorm_accepts_a_batch_of_one_and_keeps_its_statistics_when_frozen():
    fitted = qtlc.Classifier(parse_model("layer { batchnorm }; head linear"), batch_size=23, epochs=2, warm_start=True)
    before = fitted.fit(IMAGES, LABELS).checkpoint_.get_arrays("stages.0")
    after = fitted.set_params(frozen_layers=1).fit(IMAGES / 2, LABELS).checkpoint_.get_arrays("stages.0")
    assert before["num_batches_tracked"] == 4 and all((before[name] == after[name]).all() for name in before)


def test_a_frozen_filter_evaluates_each_window_once(monkeypatch):
    rows = []
    values = ArrayCircuit.compute_outputs
    monkeypatch.setattr(ArrayCircuit, "compute_outputs", lambda self, w, x: rows.append(len(x)) or values(self, w, x))
    monkeypatch.setattr(
        ArrayCircuit,
        "get_runner",
        lambda self, batch, runner=ArrayCircuit.get_runner: rows.append(-batch) or runner(self, batch),
    )
    qtlc.Classifier(parse_model(f"patches 2 {{ {FILTER} }}; conv2d 2, 2; head linear"), epochs=5, frozen_layers=1).fit(
        IMAGES, LABELS
    )
    assert rows == [24 * 6, -24 * 6]


@settings(max_examples=20)
@given(generate_models())
def test_generated_models_train_save_and_export(tmp_path_factory, generated):
    body, is_regressor = generated
    X = IMAGES[:9, :4, :4]
    y = RNG.normal(5, 3, (9, 2)) if is_regressor else LABELS[:9]
    fitted = (qtlc.Regressor if is_regressor else qtlc.Classifier)(parse_model(body), steps=2, batch_size=5).fit(X, y)
    module = execute_source(
        generate_standalone_module(Checkpoint.from_bytes(fitted.checkpoint_.to_bytes()), "qiskit", True)
    )
    method = "predict" if is_regressor else "predict_proba"
    new_images = IMAGES[-1:, :4, :4]
    np.testing.assert_allclose(module[method](new_images), getattr(fitted, method)(new_images), atol=2e-3)
    fitted.save(path := tmp_path_factory.mktemp("models") / "m.safetensors")
    assert_loads_and_trains_further(path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("branch { }", "belongs directly inside `parallel"),
        ("parallel { }", "has no `branch`"),
        ("parallel { branch { }; dense 2 }", "contains only branches"),
        ("parallel { branch { branch { } } }", "belongs directly inside `parallel"),
        ("parallel { branch { qubits 2 } }", "never measured"),
        ("parallel { branch { head linear } }", "a head cannot be inside"),
        ("dense 3; parallel { branch inputs=[3] { } }", "there is no input 3 among 3"),
        ("dense 3; patches 2 { }", "`patches` needs images"),
        (f"patches 2 {{ {FILTER}; loss compress(0) }}", "cannot read a circuit inside"),
        (
            f"features resize(6, 6); conv2d 1; patches 3 {{ {FILTER} }}",
            "takes 4 inputs for 4 live qubits, and the circuit is given 9",
        ),
    ],
)
def test_invalid_blocks_are_rejected(body, message):
    with pytest.raises(qtlc.SpecError, match=message):
        parse_model(body)
