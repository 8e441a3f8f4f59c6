"""End-to-end tests of regression, from the data file to the report."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import qtlc
from qtlc.cli import main
from qtlc.components.registry import METRICS
from qtlc.ir.base.metric import ScoredSamples
from qtlc.store.checkpoint import load_checkpoint
from tests.api.trained_models import get_expected_failures
from tests.model_helpers import parse_model
from tests.study_helpers import run_spec_text
from tests.targets.routes import execute_source

pytestmark = pytest.mark.usefixtures("working_directory")
DRESSED_CIRCUIT = "features standardize; dense 2, tanh; qubits 2; encode angle(ry); conv su4; measure bloch(live)\n"
HOUSES = 'data d = csv("houses.csv", value=["price", "Rent"])\nmodel m(p=0.01) { features standardize; head ridge(penalty=p) }\n'


@pytest.fixture
def houses(working_directory):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.integers(400, 9000, 120), "age": rng.uniform(0, 80, 120).round(2)})
    table["price"] = (100 * table.area - 2000 * table.age + rng.normal(0, 9000, 120)).round(2)
    table["rent"] = (0.001 * table.age + rng.normal(0, 0.01, 120)).round(4)
    table.to_csv("houses.csv", index=False)
    return table


@parametrize_with_checks(
    [
        qtlc.Regressor(parse_model(DRESSED_CIRCUIT + head), epochs=20, learning_rate=0.05)
        for head in ("head linear", "head ridge")
    ],
    expected_failed_checks=get_expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_three_uploads_fit_three_frequencies_and_two_uploads_miss_the_third():
    """The third frequency contributes (0.3² + 0.6²) / 2 to the variance of the target."""
    spec = Path(__file__).parents[2] / "specs" / "fourier.qtl"
    rows = qtlc.run(spec, study="frequencies", only={"uploads": [2, 3]}, seeds=1, progress=False, jobs=1)["frequencies"]
    assert rows.rmse.tolist() == pytest.approx([0.225**0.5, 0], abs=0.03)


def test_metrics_and_predictions_match_scikit_learn_in_original_units(houses):
    rows = run_spec_text(HOUSES + "study s { start m; train d; test d }")
    predictions = qtlc.run("spec.qtl", progress=False).predictions("s").pivot(index="item", columns="quantity")
    X = houses[["area", "age"]]
    y = houses[["price", "rent"]]
    test_indices = predictions.index
    scaled = (X - X.drop(test_indices).mean()) / X.drop(test_indices).std(ddof=0)
    expected = Ridge(0.01).fit(scaled.drop(test_indices), y.drop(test_indices)).predict(scaled.loc[test_indices])
    np.testing.assert_allclose(predictions.predicted, expected, rtol=1e-3)
    for metric_name, score in (
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ):
        assert rows[metric_name][0] == pytest.approx(score(y.loc[test_indices], predictions.predicted))
    assert "accuracy" not in rows and "Predicted against true values" in Path("runs/s/report.html").read_text()


@pytest.mark.parametrize("metric_name", ["rmse", "mae", "r2"])
def test_pseudo_values_estimate_the_standard_error(metric_name):
    rng = np.random.default_rng(0)
    targets = rng.normal(size=(600, 200, 1))
    values = np.array(
        [
            METRICS[metric_name].compute_pseudo_values(ScoredSamples(y, 0.8 * y + rng.normal(0, 0.5, y.shape), y))
            for y in targets
        ]
    )
    assert np.mean(values.std(axis=1) / 200**0.5) == pytest.approx(values.mean(axis=1).std(), rel=0.1)


def test_result_is_independent_of_csv_dialect_and_row_order(houses):
    expected_rmse = run_spec_text(HOUSES + "study s { start m; train d; test d }").rmse[0]
    Path("houses.csv").write_text(
        "Sales\n\n" + houses[::-1].rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    )
    assert run_spec_text(HOUSES + "study s { start m; train d; test d }").rmse[0] == pytest.approx(expected_rmse)


def test_changed_test_targets_change_the_metric_but_not_the_model(houses):
    first = run_spec_text(HOUSES + "study s { start m; train d; test d }")
    arrays = load_checkpoint(first.checkpoint[0]).arrays
    test_indices = qtlc.run("spec.qtl", progress=False).predictions("s").item
    houses.assign(price=houses.price + 1e6 * houses.index.isin(test_indices)).to_csv("houses.csv", index=False)
    second = run_spec_text(HOUSES + "study s { start m; train d; test d }")
    assert second.rmse[0] > 10 * first.rmse[0]
    assert all((array == arrays[name]).all() for name, array in load_checkpoint(second.checkpoint[0]).arrays.items())


def test_tuning_folds_controls_and_best_default_to_rmse(houses):
    rows = run_spec_text(
        HOUSES + "study s { tune p = [1000, 0.01]; folds 3; seeds 2; start m(p); train d; test d; controls }"
    )
    assert set(rows.query("control == 'model'").p) == {0.01} and set(rows.control) == {"model", "ridge"}
    rows = run_spec_text(
        HOUSES + "study s { sweep p = [1000, 0.01]; start m(p); train d; test d; report table(best=p) }"
    )
    table = pd.read_csv("runs/s/tables/table-02.csv")
    assert table.iloc[0, 0] == pytest.approx(rows.rmse.min())


def test_transfer_from_classification_to_regression_keeps_both_heads():
    pd.DataFrame({"x": np.linspace(-2.5, 2.5, 80), "label": np.arange(80) // 40}).to_csv("kinds.csv", index=False)
    rows = run_spec_text("""data kinds = csv("kinds.csv", keep=["x"]); data series = fourier([1])
        model m { layer { dense 8, tanh }; head linear }
        study s {
          start m; train kinds, epochs=30; test kinds, name="before"
          freeze first(1); train series, epochs=30; test series; test kinds
        }""").set_index("test")
    assert rows.accuracy["kinds"] == rows.accuracy["before"] > 0.8 and rows.r2["series"] > 0.5


@pytest.mark.parametrize("backend", ["native", "pennylane"])
def test_one_sgd_step_follows_the_squared_error_gradient(backend):
    X = np.linspace(0, 3, 8, dtype=np.float32)[:, None]
    y = np.arange(8.0) ** 2
    settings = {"optimizer": "sgd", "momentum": 0.0, "learning_rate": 0.1, "backend": backend}
    before, after = (
        qtlc.Regressor(parse_model("qubits 1; encode angle(ry); measure Z(0); head linear"), steps=steps, **settings)
        .fit(X, y)
        .checkpoint_.arrays
        for steps in (0, 1)
    )
    errors = before["head.weight"][0] * np.cos(X[:, 0]) + before["head.bias"] - (y - y.mean()) / y.std()
    np.testing.assert_allclose(
        after["head.weight"][0], before["head.weight"][0] - 0.2 * (errors * np.cos(X[:, 0])).mean(), rtol=1e-5
    )


def test_predict_and_exported_module_return_regression_targets(houses, capsys):
    np.savez("houses.npz", X=houses[["area", "age"]], y=houses.price)
    spec = (
        'data d = arrays("houses.npz", value=true)\nmodel m { '
        + DRESSED_CIRCUIT
        + "head linear }\nstudy s { start m; train d, epochs=80; test d }"
    )
    checkpoint = run_spec_text(spec).checkpoint[0]
    X = houses[["area", "age"]].to_numpy()[:3]
    predictions = qtlc.predict(checkpoint, X)
    assert main(["compile", str(checkpoint), "--to", "pytket", "-o", "m.py"]) == 0
    np.testing.assert_allclose(execute_source(Path("m.py").read_text())["predict"](X), predictions.y, rtol=1e-4)
    assert predictions.columns.tolist() == ["input", "y"] and np.allclose(predictions.y, houses.price[:3], atol=2e5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("model k { head svm }; study s { start k; train d; test d }", "`head svm` only classifies"),
        ("model k { head linear; loss cross_entropy }; study s { start k; train d }", "`cross_entropy` needs classes"),
        ("study s { start m; train d, balance=true }", "`balance` weights classes"),
        ("study s { start m; train d; test d; report table(metric=f1) }", "`f1` does not score regression targets"),
        ("study s { start m; train digits; test digits; report table(metric=r2) }", "`r2` does not score classes"),
        ('data e = csv("houses.csv", value="price", classes=[1, 2])', "no classes to select"),
        ('data e = csv("houses.csv", label="age", value="price")', "not both"),
        ('study s { start m; train csv("houses.csv", value=["price", "rant"]) }', "no column `rant` for `value=`"),
        ('study s { start m; train csv("houses.csv", label="price") }', "predict it with `value=`"),
        (
            'study s { start m; train d; test csv("houses.csv", value="price", drop=["rent"]) }',
            "not been trained on the targets",
        ),
    ],
)
def test_invalid_regression_spec_is_rejected(houses, spec, message):
    with pytest.raises(qtlc.SpecError, match=message):
        run_spec_text(HOUSES + spec)


@pytest.mark.parametrize(("cell", "message"), [("", "the value is missing"), ("cheap", "`cheap` is not a number")])
def test_invalid_target_value_is_reported_with_its_line_and_column(houses, cell, message):
    houses.assign(rent=houses.rent.astype(object).where(houses.index != 5, cell)).to_csv("houses.csv", index=False)
    with pytest.raises(qtlc.SpecError, match=f"line 7, column `rent`: {message}"):
        run_spec_text(HOUSES + "study s { start m; train d; test d }")
