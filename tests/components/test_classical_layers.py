"""`activation`, and the `bias=`, `init=` and `bias_init=` arguments of classical layers."""

import numpy as np
import pytest
import torch

import qtlc
from qtlc.ir.records import to_json
from tests.model_helpers import assert_checkpoints_close, make_blob_splits, parse_model, start_small_model
from tests.model_helpers import train_small_model as train


def initialize_layer(statement, input_shape):
    (stage,) = parse_model(statement).stages
    return stage.initialize_weights(stage.weight_shapes(input_shape), np.random.default_rng(0))


def test_an_activation_stage_trains_as_the_activation_of_a_dense_layer_does():
    splits = make_blob_splits()
    separate, _ = train(start_small_model("dense 3; activation tanh; head linear"), splits)
    combined, _ = train(start_small_model("dense 3, tanh; scale 1; head linear"), splits)
    assert_checkpoints_close(separate, combined)


def test_a_bias_free_step_matches_torch():
    samples = np.random.default_rng(0).normal(size=(12, 4)).astype(np.float32)
    labels = np.arange(12) % 3
    model = parse_model("dense 3, bias=false; head identity")
    settings = {"optimizer": "sgd", "momentum": 0.0, "learning_rate": 0.5}
    before, after = (qtlc.Classifier(model, steps=steps, **settings).fit(samples, labels) for steps in (0, 1))
    weight = torch.tensor(before.checkpoint_.arrays["stages.0.weight"], requires_grad=True)
    torch.nn.functional.cross_entropy(torch.tensor(samples) @ weight.T, torch.tensor(labels)).backward()
    assert list(after.checkpoint_.arrays) == ["stages.0.weight"]
    expected = (weight - 0.5 * weight.grad).detach()
    np.testing.assert_allclose(after.checkpoint_.arrays["stages.0.weight"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("statement", "input_shape", "variance"),
    [
        ("dense 300, init=normal(0, 0.25)", (100,), 0.25**2),
        ("dense 300, init=uniform(-1, 1)", (100,), 1 / 3),
        ("dense 300, init=glorot", (100,), 2 / 400),
        ("dense 300, init=he", (100,), 2 / 100),
        ("conv2d 300, 5, init=lecun", (4, 8, 8), 1 / 100),
    ],
)
def test_initializers_have_their_variance(statement, input_shape, variance):
    arrays = initialize_layer(f"{statement}, bias_init=0", input_shape)
    assert np.square(arrays["weight"]).mean() == pytest.approx(variance, rel=0.03)
    assert not arrays["bias"].any()


def test_added_arguments_are_stored_only_when_stated():
    default, stated = parse_model("dense 2; dense 2, bias=false").stages
    assert to_json(stated).keys() - to_json(default).keys() == {"bias"}


def test_identity_and_activation_remain_usable_as_a_value_and_a_name():
    spec = qtlc.loads("model m(activation=identity) { dense 2, activation; activation activation; head identity }")
    dense, stage = spec.model("m").stages
    assert dense.activation == stage.function == "identity"


def test_a_layer_with_a_bias_cannot_be_kept_as_one_without():
    with pytest.raises(qtlc.SpecError, match="`dense 2` in the old model and `dense 2, bias=false` in the new"):
        qtlc.loads("""
            model m(has_bias) { layer { dense 2, bias=has_bias }; head linear }
            study s { start m(true); train digits; start m(false), keep=first(1); train digits; test digits }
        """).study("s")
