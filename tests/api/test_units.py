"""With a leading `standardize`, the units of a table do not change any prediction."""

import numpy as np
import pandas as pd
import pytest

import qtlc
from qtlc.export import generate_standalone_module
from tests.model_helpers import parse_model
from tests.targets.routes import execute_source

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(("scale", "offset"), [(1e-19, 0), (1e12, 1e9), (1, -1e9)])
def test_regression_is_invariant_to_the_units_of_features_and_targets(scale, offset):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("abc"))
    targets = np.sin(table.a) + table.b
    regressor = qtlc.Regressor(parse_model("features standardize, pca(2); dense 4, tanh; head linear"), steps=30)
    expected = regressor.fit(table, targets).predict(table)
    converted = (table + offset) * scale
    regressor.fit(converted, (targets + offset) * scale).save("m.safetensors")
    converted.to_csv("t.csv", index=False)
    for predictions in (
        regressor.predict(converted),
        qtlc.predict("m.safetensors", "t.csv").y,
        execute_source(generate_standalone_module(regressor.checkpoint_, "qiskit"))["predict"](converted),
    ):
        np.testing.assert_allclose(predictions / scale - offset, expected, atol=1e-4)
