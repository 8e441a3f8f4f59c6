"""Loaded checkpoints, model arguments as estimator parameters, and results as data frames."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from qiskit.quantum_info import Statevector
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV

import qtlc

SPEC = """model m(depth=1, n=2) {
  features standardize
  layer pre { dense n, tanh }
  qubits n; encode angle(ry)
  for i in 1..depth { layer stage { conv su4 } }
  measure Z(live); head linear
}"""
X, Y = load_iris(return_X_y=True)


@pytest.fixture
def saved_classifier(working_directory):
    classifier = qtlc.Classifier(qtlc.loads(SPEC).model("m", depth=2), epochs=5).fit(X, 10 - Y)
    classifier.save("m.safetensors")
    return classifier


def test_named_weights_and_exported_circuit_reproduce_the_model(saved_classifier):
    model = qtlc.load_model("m.safetensors")
    weights = model.named_weights()
    assert sorted(weights) == ["head.bias", "head.weight", "pre[0].bias", "pre[0].weight", "stage[0]", "stage[1]"]
    angles = np.tanh((X[:1] - X.mean(0)) / X.std(0) @ weights["pre[0].weight"].T + weights["pre[0].bias"])
    compiled = qtlc.to_qiskit("m.safetensors", inputs=angles[0])
    expectations = [
        Statevector(compiled.circuit).expectation_value(observable).real for observable in compiled.observables
    ]
    np.testing.assert_allclose(model.transform(X[:1])[0], expectations, atol=1e-5)
    np.testing.assert_allclose(
        model.decision_function(X[:1])[0], weights["head.weight"] @ expectations + weights["head.bias"], atol=1e-5
    )
    expected_source = qtlc.to_source(
        model.model.circuit, "qasm3", weights=np.append(weights["stage[0]"], weights["stage[1]"])
    )
    assert expected_source == qtlc.to_source(model, "qasm3") and model.score(X, 10 - Y) == saved_classifier.score(
        X, 10 - Y
    )


def test_warm_start_from_checkpoint_keeps_frozen_layers(saved_classifier):
    model = qtlc.load_model("m.safetensors").set_params(warm_start=True, frozen_layers=2, epochs=1)
    before = model.named_weights()
    after = model.fit(X, 10 - Y).named_weights()
    assert [name for name in sorted(before) if (before[name] == after[name]).all()] == [
        "pre[0].bias",
        "pre[0].weight",
        "stage[0]",
    ]


def test_torch_module_trains_and_restores_its_state_dict(saved_classifier):
    network = saved_classifier.to_torch(include_training_data=True)
    inputs = saved_classifier.to_tensor(X)
    labels = torch.tensor(2 - Y)
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    losses = []
    for _ in range(150):
        optimizer.zero_grad()
        losses.append(torch.nn.functional.cross_entropy(network(inputs), labels))
        losses[-1].backward()
        optimizer.step()
    (reloaded_network := saved_classifier.to_torch(include_training_data=True)).load_state_dict(network.state_dict())
    assert losses[-1] < losses[0] / 2 and torch.equal(reloaded_network(inputs), network(inputs))


def test_grid_search_varies_model_arguments():
    estimator = qtlc.Classifier(qtlc.loads(SPEC).model("m", n=3), epochs=1)
    search = GridSearchCV(estimator, {"model__depth": [2]}, cv=2).fit(X, Y)
    assert repr(search.best_estimator_) == "Classifier(epochs=1, model=m(n=3, depth=2))"
    assert "stage[1]" in search.best_estimator_.named_weights() and estimator.get_params()["model__n"] == 3
    with pytest.raises(qtlc.SpecError, match="dept"):
        estimator.set_params(model__dept=2)


def test_load_of_checkpoint_suggests_load_model(saved_classifier):
    with pytest.raises(qtlc.UserError, match="load_model` opens it"):
        qtlc.load("m.safetensors")


def test_numeric_axes_are_converted_unless_labels_would_merge(working_directory):
    sweeps = 'sweep n = [1, 2]; sweep rate = [0.00001, 0.5]; sweep tag = ["1.0", "1"]'
    Path("s.qtl").write_text(
        f"model m(n) {{ dense n; head linear }}\nstudy s {{ {sweeps}; start m(n); train digits, steps=1; test digits }}"
    )
    results = qtlc.run("s.qtl", progress=False, jobs=1)
    for frame in results["s"], results.curves("s"), results.predictions("s"):
        assert [frame[axis].unique().tolist() for axis in ("n", "rate", "tag")] == [[1, 2], [1e-5, 0.5], ["1.0", "1"]]


def test_notebook_runs(working_directory):
    cells = json.loads((Path(__file__).parents[2] / "docs" / "spec-to-torch.ipynb").read_text())["cells"]
    namespace = {}
    for cell in (cell for cell in cells if cell["cell_type"] == "code"):
        exec("".join(cell["source"]), namespace)
    assert namespace["accuracy"] > 0.9
