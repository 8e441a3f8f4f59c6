"""Assertions that hold for any checkpoint that is loaded in Python."""

import numpy as np
import torch

import qtlc
from qtlc.ir.devices import Simulator


def assert_loads_and_trains_further(path, window=None):
    """Assert that the estimator, `qtlc.predict` and the torch module agree on the checkpoint at `path`, and that the
    module trains.
    """
    model = qtlc.load_model(path)
    generator = np.random.default_rng(0)
    model.set_params(run_on=window and Simulator(window=window))
    schema = model.checkpoint_.input_schema
    X = generator.random((4, *(side or 32 for side in schema.shape)), np.float32)
    X = np.moveaxis(X, 1, -1) if schema.kind == "image" else X.astype(np.complex64) if schema.kind == "state" else X
    expected = qtlc.predict(path, X, window=window)
    network = model.to_torch(include_training_data=True)
    outputs = network(model.to_tensor(X))
    if isinstance(model, qtlc.Regressor):
        np.testing.assert_allclose(model.predict(X).reshape(4, -1), expected.iloc[:, 1:])
        np.testing.assert_allclose(outputs.detach(), expected.iloc[:, 1:], atol=1e-3, rtol=1e-3)
    else:
        assert list(map(str, model.predict(X))) == expected.label.tolist()
        np.testing.assert_allclose(model.predict_proba(X), expected[[f"p({name})" for name in model.classes_]])
        scores = outputs.detach().numpy()
        decision_values = scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores
        np.testing.assert_allclose(
            decision_values, model.decision_function(X), atol=2e-3 * (1 + np.abs(decision_values).max())
        )
    initial_parameters = [parameter.detach().clone() for parameter in network.parameters()]
    (outputs * torch.arange(1, 1 + outputs.shape[1])).sum().backward()
    torch.optim.SGD(network.parameters(), lr=0.1).step()
    assert any(not torch.equal(old, new) for old, new in zip(initial_parameters, network.parameters(), strict=True))
    assert qtlc.predict(path, X, window=window).equals(expected)


def get_expected_failures(_):
    """Return the estimator checks that fail, which are those that scikit-learn's `SGDClassifier` fails."""
    return {"check_sample_weight_equivalence_on_dense_data": "repeated rows change the batches and the fitted features"}
