"""Every registered component works with every consumer. A component without an example here fails."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import qtlc
from qtlc.api.request import make_request
from qtlc.api.studies import plan_studies
from qtlc.components.registry import BUILT_IN, get_metrics
from qtlc.data.series.window_store import WindowStore
from qtlc.editor.entries import list_builtin_entries
from qtlc.evaluate import predict
from qtlc.export.standalone_module import generate_standalone_module
from qtlc.ir.base.optimizer import Optimizer
from qtlc.ir.base.source import Source
from qtlc.ir.targets import get_target_kind
from qtlc.runtime.context import RuntimeContext
from qtlc.store.checkpoint import load_checkpoint
from tests.data.in_memory import create_split
from tests.data.sources.test_builtin import install_fake_cifar, write_idx_files
from tests.study_helpers import make_random_label_table, run_spec_text
from tests.targets.routes import execute_source

CIRCUIT = "qubits 3; encode angle(ry); apply crot, on=ring; measure"
TREE_HEADS = ("random_forest", "gradient_boosting")  # which have no form in torch
RECURRENT_LAYERS = ("rnn", "lstm", "gru")
PLAIN = "features pca(3); head linear"
MODELS = {
    **{word: f"features {word}(3); head linear" for word in ("pca", "autoencoder")},
    **{word: f"features {word}; head linear" for word in ("impute", "standardize")},
    "minmax": "features minmax(0, 1); head linear",
    "resize": "features resize(5, 5); head linear",
    "pretrained": 'features pretrained("test_resnet", weights="WEIGHTS"); head linear',
    "finetune": 'finetune "test_resnet", weights="WEIGHTS"; head linear',
    "dense": "dense 3, tanh; head linear",
    "activation": "dense 3, bias=false, init=glorot; activation gelu; head linear",
    "identity": "conv2d 2, 8, bias=false; head identity",
    "nearest_centroid": "features pca(3); head nearest_centroid",
    "scale": "scale 2; head linear",
    "conv1d": "features pca(6); conv1d 2; head linear",
    "transpose": "features pca(6); conv1d 2; transpose; head linear",
    "conv2d": "conv2d 2; head linear",
    "maxpool": "maxpool 2; head linear",
    "batchnorm": "batchnorm; head linear",
    "alignment": "features pca(3); qubits 3; apply rx; encode angle(ry); measure state; loss alignment; head ridge(fidelity)",
    "dropout": "dropout 0.5; head linear",
    **{word: f"{word} 3, layers=2; head linear" for word in RECURRENT_LAYERS},
    **{word: f"features pca(3); {CIRCUIT} Z(live); head {word}" for word in ("linear", "logistic", "svm", "ridge")},
    **{word: f"features pca(3); head {word}(3)" for word in TREE_HEADS},
    "direct": f"features pca(3); {CIRCUIT} probs([0]); head direct",
    **{word: f"{PLAIN}; loss {word}" for word in ("cross_entropy", "mse")},
    "compress": f"features pca(3); {CIRCUIT} Z(live); head linear; loss compress(0)",
}
SERIES_SOURCES = ("henon", "lorenz", "mackey_glass")
SOURCES = {
    "digits": "digits(classes=[0, 1], train=16, test=8)",
    **{word: word for word in ("mnist", "fashion_mnist", "cifar10", "breast_cancer")},
    "folder": 'folder("images")',
    "arrays": 'arrays("items.npz")',
    "csv": 'csv("items.csv", label="label")',
    "excel": 'excel("items.xlsx", label="label")',
    "parquet": 'parquet("items.parquet", label="label")',
    "arff": 'arff("items.arff", label="label")',
    "fourier": "fourier([1])",
    **{word: f"{word}(points=40)" for word in SERIES_SOURCES},
    "ising": "ising(3, train=16, test=8)",
    "linearly_separable": "linearly_separable(4, samples=30)",
    "hidden_manifold": "hidden_manifold(4, samples=30)",
    "two_curves": "two_curves(4, samples=30)",
    "hyperplanes": "hyperplanes(4, samples=30)",
    "bars_and_stripes": "bars_and_stripes(4, samples=30)",
}


def build_spec(component):
    data = SOURCES["digits"]
    body = PLAIN
    optimizer = "adam(0.001)"
    if issubclass(component, Source):
        data = SOURCES[component.word]
        body = {"ising": "qubits 3; encode state; measure Z(live); head linear", "fourier": "head linear"}.get(
            component.word, PLAIN
        )
    elif issubclass(component, Optimizer):
        optimizer = component.word if component.word == "lbfgs" else f"{component.word}(0.001)"
    else:
        body = MODELS[component.word]
        if component.word in RECURRENT_LAYERS:
            data = 'arrays("sequences.npz", sequences=true)'
    steps = f"start m; train d, optimizer={optimizer}, steps=2; test d"
    return f"data d = {data}\nmodel m {{ {body} }}\nstudy s {{ {steps} }}"


def write_sources():
    write_idx_files(".", "MNIST")
    write_idx_files(".", "FashionMNIST")
    table = make_random_label_table(40, 4)
    rng = np.random.default_rng(0)
    table.to_csv("items.csv", index=False)
    table.to_excel("items.xlsx", index=False)
    table.to_parquet("items.parquet")
    attributes = "".join(f"@attribute {name} numeric\n" for name in table.columns[:-1])
    rows = table.to_csv(index=False, header=False)
    Path("items.arff").write_text(f"@relation items\n{attributes}@attribute label {{a,b}}\n@data\n{rows}")
    np.savez("items.npz", X=table.iloc[:, :4], y=np.arange(40) % 2)
    for index in range(24):
        (class_directory := Path("images", "ab"[index % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8)).save(class_directory / f"{index}.png")


# A text feature needs a hub model, so test_hub_encoders.py takes it through the same routes.
# test_quantum_data.py does so for the feature that reads quantum states.
OFFLINE_COMPONENTS = [
    component
    for component in BUILT_IN
    if not (getattr(component, "accepts_text", False) or getattr(component, "accepts_states", False))
]


@pytest.mark.parametrize("component", OFFLINE_COMPONENTS, ids=lambda component: component.word)
def test_component_is_documented_planned_trained_stored_reported_and_exported(
    component, working_directory, tiny_network, monkeypatch
):
    if issubclass(component, Source):
        monkeypatch.setenv("QTLC_DATA", str(working_directory))
        monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=(fake_datasets := SimpleNamespace())))
        install_fake_cifar(fake_datasets)
        write_sources()
    if component.word in RECURRENT_LAYERS:
        np.savez("sequences.npz", X=np.random.default_rng(0).random((40, 8, 8)), y=np.arange(40) % 2)
    assert any(entry.signature.startswith(component.word) and entry.summary for entry in list_builtin_entries())
    rows = run_spec_text(build_spec(component).replace("WEIGHTS", str(tiny_network[1])))
    assert (
        all(word in rows for word in get_metrics(get_target_kind(component.word in ("fourier", *SERIES_SOURCES))))
        and np.isfinite(rows.loss[0])
        and Path("runs/s/report.html").exists()
    )
    assert plan_studies(make_request("spec.qtl"))
    checkpoint = load_checkpoint(rows.checkpoint[0])
    assert checkpoint.model.stages == qtlc.load("spec.qtl").model("m").stages or "WEIGHTS" in build_spec(component)
    if not issubclass(component, Source):
        images = np.random.default_rng(0).random((5, 1, 8, 8), np.float32)
        samples = images
        if component.word in RECURRENT_LAYERS:
            images = images[:, 0]
            samples = WindowStore.from_sequences(images)
        expected = predict(checkpoint, create_split(samples, np.zeros(5, int), checkpoint.classes), RuntimeContext())
        module = execute_source(generate_standalone_module(checkpoint, "qiskit"))
        np.testing.assert_allclose(module["predict_proba"](images), expected.probabilities, atol=1e-3)


@pytest.mark.parametrize("word", [word for word in MODELS if word not in TREE_HEADS])
def test_results_do_not_depend_on_the_default_torch_dtype(word, tiny_network, cache_directory):
    model = qtlc.loads(f"model m {{ {MODELS[word]} }}".replace("WEIGHTS", str(tiny_network[1]))).model("m")
    images = np.random.default_rng(0).random((8, 8, 8))
    outputs = []
    for dtype in torch.float64, torch.float32:
        torch.set_default_dtype(dtype)
        try:
            fitted = qtlc.Classifier(model, steps=2).fit(images, np.arange(8) % 2)
            outputs.append(
                [
                    fitted.predict_proba(images),
                    fitted.to_torch(include_training_data=True)(fitted.to_tensor(images)).detach(),
                ]
            )
        finally:
            torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(*outputs)
