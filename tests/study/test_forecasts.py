"""Forecasting studies: controls, scaling, verdicts, plots, prediction, exports and transfer."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import qtlc
from benchmarks import fellner
from benchmarks.calibration import run_study
from benchmarks.random_walks import run_walk_study
from qtlc.diagnostics import UserError
from qtlc.export.standalone_module import generate_standalone_module
from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from qtlc.report.document import Conclusion
from qtlc.report.runs import RunSet
from qtlc.report.sections.outline import build_sections
from qtlc.report.statistics.influences import get_first_half_mask
from qtlc.store.checkpoint import load_checkpoint
from qtlc.store.packed import unpack
from qtlc.store.serialization import decode_results, encode_results
from qtlc.training.stopping import DriftDetector
from tests.targets.routes import execute_source

WINDOW = 3
HORIZON = 2
TRAINING_STEP_COUNT = 180
DATA = f'csv("weather.csv", value="heat", time="date", group="city", window={WINDOW}, horizon={HORIZON})'


def make_weather():
    rng = np.random.default_rng(0)
    dates = pd.date_range("2021-01-01", periods=240).strftime("%Y-%m-%d")
    tables = []
    for phase, city in enumerate(["Oslo", "Rome"]):
        heat = np.sin(np.arange(240) / 2 + phase) + 0.05 * rng.normal(size=240)
        tables.append(pd.DataFrame({"date": dates, "wind": rng.normal(size=240), "city": city, "heat": heat}))
    return pd.concat(tables, ignore_index=True)


def run_weather_study(directory, table, body):
    table.to_csv(directory / "weather.csv", index=False)
    (directory / "s.qtl").write_text(f"""
        data weather = {DATA}
        model linear_model {{ features standardize; head linear }}
        model network {{ features standardize; layer memory {{ gru 3 }}; head linear }}
        study s {{ seeds 1; {body} }}""")
    results = run_study(directory / "s.qtl")
    assert not results.failures
    return results


def run_controls(directory, table):
    return run_weather_study(
        directory, table, "start linear_model; train weather; test weather; controls [persistence, autoregression]"
    )


def get_row(results, control):
    return next(row for row in results.rows if row.labels == (control,))


def list_verdicts(results):
    blocks = [block for section in build_sections(results) for block in section.blocks]
    return {block.question: block.verdict for block in blocks if isinstance(block, Conclusion)}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The results of a linear model and its controls, and the path of the model's checkpoint."""
    directory = tmp_path_factory.mktemp("forecast")
    results = run_controls(directory, make_weather())
    return results, directory / "s" / get_row(results, "model").checkpoint


def test_controls_equal_their_definitions(study):
    results, _ = study
    series = make_weather()[["heat", "wind"]].to_numpy().reshape(2, -1, 2)
    windows = np.lib.stride_tricks.sliding_window_view(series[:, :-HORIZON], WINDOW, axis=1)
    targets = series[:, WINDOW + HORIZON - 1 :, 0]
    times = np.arange(WINDOW + HORIZON - 1, 240)
    is_test = times >= TRAINING_STEP_COUNT
    is_train = times <= TRAINING_STEP_COUNT - HORIZON
    persistence_errors = (windows[:, :, 0, -1] - targets)[:, is_test]
    assert get_row(results, "persistence").evaluation.metrics["mae"] == pytest.approx(abs(persistence_errors).mean())
    regression = LinearRegression().fit(windows[:, is_train].reshape(-1, 2 * WINDOW), targets[:, is_train].ravel())
    errors = regression.predict(windows[:, is_test].reshape(-1, 2 * WINDOW)) - targets[:, is_test].ravel()
    assert get_row(results, "autoregression").evaluation.metrics["mae"] == pytest.approx(abs(errors).mean(), rel=0.01)


def test_forecast_controls_are_defaults_only_for_forecasts():
    def list_controls(data):
        text = f"model m {{ features standardize; head linear }}\nstudy s {{ start m; train {data}; test {data}; controls }}"
        return set(qtlc.loads(text).study("s").axes[-1].labels)

    assert list_controls("henon") - list_controls("fourier([1])") == {"persistence", "autoregression"}


def test_scaling_is_fitted_on_the_rows_of_training_windows(study):
    arrays = load_checkpoint(study[1]).get_arrays("features.0")
    rows = make_weather().groupby("city").head(TRAINING_STEP_COUNT - 2 * HORIZON + 1)[["heat", "wind"]]
    np.testing.assert_allclose(arrays["weight"], 1 / rows.std(ddof=0))
    np.testing.assert_allclose(arrays["bias"], -rows.mean() / rows.std(ddof=0))


def test_results_do_not_depend_on_offset_unit_or_row_order(study, tmp_path):
    table = make_weather().sample(frac=1, random_state=0)
    results = run_controls(tmp_path, table.assign(heat=(table.heat + 1e9) * 1e-12))
    assert list_verdicts(results) == list_verdicts(study[0])
    assert list(list_verdicts(results)) == ["Did the model beat simple forecasts?"]
    for row, expected in zip(results.rows, study[0].rows, strict=True):
        assert row.evaluation.metrics["rmse"] * 1e12 == pytest.approx(expected.evaluation.metrics["rmse"], rel=1e-4)


def test_stored_results_plot_each_series_against_its_dates(study):
    sections = build_sections(decode_results(encode_results(study[0])))
    [figure] = next(section for section in sections if section.title == "Forecasts").blocks
    assert [panel.title for panel in figure.panels] == ["Oslo", "Rome"]
    axes = Figure().add_subplot()
    figure.panels[1].draw(axes)
    expected = make_weather().tail(240 - TRAINING_STEP_COUNT)
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), pd.to_datetime(expected.date))
    np.testing.assert_allclose(axes.lines[0].get_ydata(), expected.heat)
    assert np.corrcoef(axes.lines[1].get_ydata(), expected.heat)[0, 1] > 0.95


def test_selection_on_test_halves_cuts_the_period_in_the_middle(study):
    test_set = study[0].rows[0].test_set
    np.testing.assert_array_equal(get_first_half_mask(test_set), unpack(test_set.time_indices) < 210)


def test_predict_and_export_forecast_every_window_of_a_shuffled_file(study, tmp_path):
    results, path = study
    table = make_weather()
    table.sample(frac=1, random_state=1).to_csv(tmp_path / "new.csv", index=False)
    forecasts = qtlc.predict(path, tmp_path / "new.csv").heat.to_numpy()
    tested_forecasts = forecasts.reshape(2, -1)[:, TRAINING_STEP_COUNT - WINDOW - HORIZON + 1 : -HORIZON]
    expected = get_row(results, "model").evaluation.get_regression_values("predicted")
    np.testing.assert_allclose(np.sort(tested_forecasts, axis=None), np.sort(expected, axis=None), atol=1e-6)
    model = qtlc.load_model(path)
    np.testing.assert_allclose(model.predict(table), forecasts)
    np.testing.assert_allclose(model.predict(table[["heat", "wind"]].to_numpy()[None, -WINDOW:]), forecasts[-1:])
    module = execute_source(generate_standalone_module(load_checkpoint(path), "qiskit"))
    np.testing.assert_allclose(module["predict"](table), forecasts, atol=1e-5)
    assert module["read_samples"](tmp_path / "new.csv")[1].shape == (len(forecasts), WINDOW, 2)
    with pytest.raises(UserError, match="1 step is missing between 2021-01-05 and 2021-01-07"):
        model.predict(table.drop(5))


def test_saved_model_is_not_tested_on_another_series_during_its_training_period(study, tmp_path):
    earlier = make_weather().groupby("city").head(100)
    with pytest.raises(
        UserError, match=r"on dates up to 2021-06-28, and the test of weather\.csv begins on 2021-03-17"
    ):
        run_weather_study(tmp_path, earlier.assign(heat=earlier.heat + 1), f'start saved("{study[1]}"); test weather')


def test_frozen_layer_transfers_to_another_window_and_horizon_with_a_new_head(tmp_path):
    other = DATA.replace(f"window={WINDOW}, horizon={HORIZON}", "window=6, horizon=4")
    results = run_weather_study(
        tmp_path,
        make_weather(),
        f'start network; train weather, steps=5; test weather, name="first"; start network, keep=memory; freeze memory;'
        f'train {other}; test {other}, name="second"',
    )
    first, second = (load_checkpoint(tmp_path / "s" / row.checkpoint) for row in results.rows)
    for name, array in first.arrays.items():
        if name.startswith(("stages", "features")):
            np.testing.assert_array_equal(second.arrays[name], array)
    assert second.task.name == "weather.csv (heat, horizon 4)"
    assert RunSet.from_results(results).members[1].metrics["r2"] > 0.5


def test_tuning_selects_a_window_that_shows_the_phase(tmp_path):
    data = DATA.replace(f"window={WINDOW}", "window=w")
    body = f"tune w = [1, 4]; tuning folds=2; start linear_model; train {data}; test {data}"
    assert run_weather_study(tmp_path, make_weather(), body).rows[0].tuned_values.values == {"w": "4"}


def test_missing_value_in_a_window_is_located(tmp_path):
    table = make_weather()
    table.loc[250, "wind"] = np.nan
    with pytest.raises(UserError, match=r"weather\.csv, line 252, column `wind`: a value is missing"):
        run_controls(tmp_path, table)


def test_convolution_across_the_columns_of_a_sequence_is_refused():
    text = "model m { STAGE conv1d 2; head linear }\nstudy s { start m; train lorenz }"
    assert qtlc.loads(text.replace("STAGE", "transpose;")).study("s")
    with pytest.raises(UserError, match="put `transpose` before it"):
        qtlc.loads(text.replace("STAGE", "")).study("s")


def test_recurrent_estimator_reads_arrays_as_sequences():
    sequences = np.random.default_rng(0).normal(size=(200, 5))
    model = qtlc.loads("model m { features standardize; rnn 3; head linear }").model("m")
    labels = sequences[:, -1] > 0
    classifier = qtlc.Classifier(model, steps=300, learning_rate=0.05).fit(sequences, labels)
    assert classifier.checkpoint_.input_schema.shape == (5, 1)
    assert classifier.score(sequences[:, :, None], labels) > 0.95


def test_plateau_stops_at_the_first_epoch_that_meets_the_published_rule():
    losses = np.exp(-np.arange(400) / 20) + 0.01 * np.random.default_rng(0).random(400)
    detector = DriftDetector("loss", 30, 0.5)
    stops = [detector.record_point(epoch, {"validation_loss": loss}) for epoch, loss in enumerate(losses, 1)]
    blocks = np.lib.stride_tricks.sliding_window_view(losses, 60)
    expected = abs(blocks[:, :30].mean(axis=1) - blocks[:, 30:].mean(axis=1)) < blocks[:, 30:].std(axis=1) / 2
    assert stops == [False] * 59 + expected.tolist() and any(stops)


def test_false_verdicts_on_random_walks_are_rare(cache_directory):
    studies = pd.DataFrame(map(run_walk_study, range(12)))
    assert (studies.shifted == "inconclusive").sum() >= 6
    assert (studies.fitted == "better").sum() == 0
    assert studies.shifted.isin(["better", "worse"]).sum() <= 2


@pytest.mark.parametrize(
    ("model", "series", "ansatz", "qubits", "hidden_size", "published_count"),
    [
        ("MLP", "mackey", "relu_16_16_16", None, None, 641),
        ("RNN", "henon", "layers_3", None, 16, 1442),
        ("LSTM", "lorenz", "layers_2", None, 32, 13283),
        ("d-QNN", "lorenz", "paper_rivera-ruiz_with_inputlayer_2", 8, None, 179),
        ("QRNN", "lorenz", "paper_no_reset", 7, 3, 43),
        ("ru-QNN", "lorenz", "ruexp_Y_EYX_EXY_Z_Y_EXZ_CY_EYZ_CY_EXZ_CY_EYZ_Y_CX", 8, None, 283),
        ("le-QLSTM", "henon", "original_2", 6, 8, 452),
        ("QLSTM", "mackey", "original_2", 4, None, 149),
    ],
)
def test_fellner_models_have_the_published_parameter_counts(
    model, series, ansatz, qubits, hidden_size, published_count
):
    row = pd.Series(
        {"model": model, "series": series, "ansatz": ansatz, "qubits": qubits, "hidden_size": hidden_size, "window": 4}
    )
    forecaster = qtlc.loads(fellner.format_model(row)).model("forecaster")
    component_count = fellner.COMPONENT_COUNTS[series]
    dataset_info = DatasetInfo((4, component_count), component_count, "sequence", is_regression=True)
    assert infer_shapes(forecaster, dataset_info).num_weights == published_count
