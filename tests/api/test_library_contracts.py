"""Estimators and modules behave as scikit-learn's, torch's and timm's tools expect."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.fx.experimental.proxy_tensor import make_fx

import qtlc
from qtlc.components.backbones.cpu_optimization import optimize_for_inference
from qtlc.components.backbones.networks import Backbone
from qtlc.ir.devices import Simulator
from tests.model_helpers import QCNN, parse_model

pytestmark = pytest.mark.usefixtures("cache_directory")
CIRCUIT = "qubits 2; encode angle(ry); apply ry; measure Z(live)"
RANDOM_CIRCUIT = "qubits 2; encode angle(ry); fixed draw { apply ry; cx 0, 1; apply ry }; measure Z(live)"
X = np.random.default_rng(0).normal(size=(60, 2))
LABELS = np.arange(60) % 2


@pytest.mark.parametrize(
    ("estimator_type", "body"),
    [
        (qtlc.Classifier, "dense 3; head logistic"),
        (qtlc.Regressor, "head ridge"),
        (qtlc.Classifier, "qubits 2; encode angle(ry); measure state; head svm(fidelity)"),
    ],
)
def test_pipeline_set_output_gives_data_frames(estimator_type, body):
    pipeline = make_pipeline(StandardScaler(), estimator_type(parse_model(body), steps=1)).set_output(
        transform="pandas"
    )
    frame = pipeline.fit(X, LABELS).transform(X)
    assert list(frame.columns) == [f"{estimator_type.__name__.lower()}{index}" for index in range(frame.shape[1])]


def test_autocast_does_not_lower_a_circuits_precision():
    layer = qtlc.QuantumLayer(parse_model(QCNN).circuit, seed=0)
    inputs = torch.linspace(0, 3, 32).reshape(1, 8, 4)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = torch.vmap(layer)(inputs)  # `vmap` selects the executor that a GPU uses
    torch.testing.assert_close(outputs, layer(inputs))


def test_make_fx_records_the_circuit_and_not_its_output():
    layer = qtlc.QuantumLayer(parse_model(RANDOM_CIRCUIT).circuit, seed=0)
    inputs = torch.tensor(X).float()
    torch.testing.assert_close(make_fx(layer)(inputs.flip(0))(inputs), layer(inputs))
    with pytest.raises(qtlc.UserError, match="can be traced"):
        make_fx(qtlc.QuantumLayer(layer.circuit, run_on=Simulator(100)))(inputs)


def test_layer_reads_fixed_draw_buffer_on_every_call():
    first, second = (qtlc.QuantumLayer(parse_model(RANDOM_CIRCUIT).circuit, seed=seed) for seed in (0, 1))
    inputs = torch.tensor(X).float()
    first_outputs = first(inputs)
    expected = second(inputs)
    assert not torch.allclose(first_outputs, expected)

    def call_first_layer(state, samples):
        return torch.func.functional_call(first, state, (samples,))

    torch.testing.assert_close(call_first_layer(second.state_dict(), inputs), expected)
    gradient = torch.func.grad(lambda samples: call_first_layer(second.state_dict(), samples).sum())(inputs)
    torch.testing.assert_close(gradient, torch.func.grad(lambda samples: second(samples).sum())(inputs))
    torch.testing.assert_close(first(inputs), first_outputs)
    ensemble = torch.vmap(call_first_layer, (0, None))
    torch.testing.assert_close(ensemble(torch.func.stack_module_state([second, second])[1], inputs)[1], expected)
    with pytest.raises(qtlc.UserError, match="cannot batch"):
        ensemble(torch.func.stack_module_state([first, second])[1], inputs)
    first.fixed_draw.copy_(second.fixed_draw)
    assert first.circuit.ensembles[0].draw_value_indices() == second.circuit.ensembles[0].draw_value_indices()
    torch.testing.assert_close(first(inputs), expected)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (f"features impute, standardize, pca(2), minmax(0, pi); {CIRCUIT}; head linear", (3,)),
        ("features resize(3, 3), autoencoder(2, steps=2); head svm", (6, 6)),
    ],
)
def test_torch_export_includes_preprocessing(body, shape):
    train, test = np.random.default_rng(0).random((2, 20, *shape))
    classifier = qtlc.Classifier(parse_model(body), steps=3).fit(train / 2, LABELS[:20])
    module = classifier.to_torch()
    inputs = classifier.to_tensor(test)
    scores = torch.export.export(module, (inputs.flip(0),)).module()(inputs).detach()
    torch.testing.assert_close(scores, module(inputs).detach(), atol=1e-5, rtol=1e-4)


def test_transformer_backbone_is_unchanged_by_inference_optimization():
    import timm

    arguments = {"img_size": 32, "window_size": 2, "embed_dim": 8, "depths": (2, 2), "num_heads": (1, 1)}
    network = timm.create_model("swin_tiny_patch4_window7_224", num_classes=0, **arguments).eval()
    network.register_buffer("five_dimensional", torch.zeros(1, 1, 1, 1, 1))
    images = torch.linspace(0, 1, 3 * 32 * 32).reshape(1, 3, 32, 32)
    with torch.no_grad():
        expected = network(images)
        torch.testing.assert_close(optimize_for_inference(network)(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 1, "b": 5}])
@pytest.mark.parametrize("has_sample_weight", [False, True])
def test_class_and_sample_weights_match_scikit_learn(class_weight, has_sample_weight):
    rng = np.random.default_rng(1)
    labels = np.where(X[:, 0] + rng.normal(size=60) > 1, "b", "a")
    weights = rng.integers(0, 4, 60) if has_sample_weight else None
    reference = LogisticRegression(class_weight=class_weight, tol=1e-10).fit(X, labels, weights)
    classifier = qtlc.Classifier(parse_model("head logistic"), class_weight=class_weight).fit(X, labels, weights)
    np.testing.assert_allclose(classifier.predict_proba(X), reference.predict_proba(X), atol=1e-3)


def test_regressor_sample_weights_match_scikit_learn():
    targets = X[:, 0] ** 3
    weights = np.arange(60) % 5
    regressor = qtlc.Regressor(parse_model("head ridge")).fit(X, targets, weights)
    np.testing.assert_allclose(regressor.predict(X), Ridge().fit(X, targets, weights).predict(X), atol=1e-4)


def test_backbone_averages_encoder_tokens():
    import timm

    backbone = Backbone(timm.create_model("test_vit", num_classes=0, global_pool=""))
    with torch.no_grad():
        assert backbone(torch.ones(2, 1, 8, 8)).shape == (2, backbone.feature_count)
