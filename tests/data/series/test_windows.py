"""Windows hold the right rows, no split sees a later split's targets, and leakage across declarations is refused."""

import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from qtlc.data import SearchPaths, load_splits
from qtlc.data.leakage import LoadedSplits, check_no_leakage
from qtlc.data.sources.chaotic_series import Henon, Lorenz, MackeyGlass
from qtlc.data.sources.tables import Csv
from qtlc.diagnostics import SpecError, UserError
from qtlc.ir.data import Data, Fold, InnerFold, SampleCount


@pytest.fixture
def paths(tmp_path):
    """The search paths of two shuffled series whose `clock` is the time, plus 1000 in the second series."""
    times = np.concatenate([np.arange(200), np.arange(30, 200)])
    is_second = np.arange(len(times)) >= 200
    noise = np.random.default_rng(0).normal(size=len(times))
    table = pd.DataFrame({"t": times, "noise": noise, "site": np.where(is_second, "b", "a")})
    table.assign(clock=times + 1000 * is_second).sample(frac=1, random_state=0).to_csv(tmp_path / "s.csv", index=False)
    return SearchPaths(tmp_path)


def declare_clock(window=4, horizon=1, **selection):
    return Data(Csv("s.csv", value=("clock",), time="t", group="site", window=window, horizon=horizon), **selection)


def check_declarations(trained, scored, paths):
    check_no_leakage(*(LoadedSplits(data, load_splits(data, 0, paths), paths) for data in (trained, scored)))


def test_window_holds_consecutive_rows_of_one_series_with_the_target_first(paths):
    train = load_splits(declare_clock(5, 3), 0, paths).train
    assert train.schema.columns == ("clock", "noise")
    np.testing.assert_array_equal(train.to_array()[:, :, 0], train.regression_targets + np.arange(-7, -2))
    np.testing.assert_array_equal(train.to_self_contained().to_array(), train.to_array())


@pytest.mark.parametrize(("window", "horizon"), [(1, 1), (6, 1), (3, 9)])
@pytest.mark.parametrize("fold", [None, Fold(0, 2), Fold(1, 2)])
@pytest.mark.parametrize("selection", ["plain", "validation", "tuning"])
def test_every_target_is_known_before_any_later_split_forecasts(paths, window, horizon, fold, selection):
    data = declare_clock(window, horizon, fold=fold, validation=SampleCount(20) if selection == "validation" else None)
    if selection == "tuning":
        data = replace(data, inner=InnerFold(data, Fold(1, 2)))
    splits = load_splits(data, 0, paths)
    times = [split.regression_targets % 1000 for split in (splits.train, splits.validation, splits.test) if split]
    assert len(times) == (2 if selection == "plain" else 3)
    for earlier, later in itertools.pairwise(times):
        assert earlier.max() <= later.min() - horizon
    assert times[0].max() == times[1].min() - horizon


@pytest.mark.parametrize("fold", [None, Fold(0, 3)])
def test_test_targets_do_not_depend_on_window_or_horizon(paths, fold):
    first, second = (declare_clock(*sizes, fold=fold) for sizes in ((2, 1), (9, 6)))
    targets = [np.sort(load_splits(data, 0, paths).test.regression_targets, axis=0) for data in (first, second)]
    np.testing.assert_array_equal(*targets)
    check_declarations(first, second, paths)


def test_validating_on_targets_that_another_window_trained_on_is_refused(paths):
    with pytest.raises(UserError, match="would be trained on 20 validation samples"):
        check_declarations(declare_clock(2), declare_clock(7, validation=SampleCount(20)), paths)


def test_testing_on_a_column_that_was_a_training_input_is_refused(paths):
    scored = Data(Csv("s.csv", value=("noise",), time="t", group="site", window=3, keep=("clock",)), fold=Fold(0, 3))
    with pytest.raises(UserError, match="would be trained on 100 test samples"):
        check_declarations(declare_clock(), scored, paths)


def test_pretraining_excludes_the_tuning_fold_of_another_window(paths):
    tuned = declare_clock(7)
    inner = InnerFold(tuned, Fold(0, 2))
    first_validation_time = (load_splits(replace(tuned, inner=inner), 0, paths).validation.regression_targets).min()
    pretraining = load_splits(declare_clock(2, inner=inner), 0, paths).train
    assert (pretraining.regression_targets % 1000).max() == first_validation_time - 1


def test_part_of_a_series_in_another_file_is_recognized_and_other_series_are_not(tmp_path):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.3, (2, 400))
    levels = rng.normal(size=400)
    tables = {"whole": levels, "part": levels[:200], "sparse": counts[0], "other": counts[1, :200]}
    declarations = {}
    for name, values in tables.items():
        pd.DataFrame({"t": np.arange(len(values)), "y": values}).to_csv(tmp_path / f"{name}.csv", index=False)
        declarations[name] = Data(Csv(f"{name}.csv", value=("y",), time="t", window=2))
    check_declarations(declarations["sparse"], declarations["other"], SearchPaths(tmp_path))
    with pytest.raises(UserError, match=r"whole\.csv would be trained on 50 test samples of part\.csv"):
        check_declarations(declarations["whole"], declarations["part"], SearchPaths(tmp_path))


@pytest.mark.parametrize("fold", [None, Fold(1, 2)])
def test_training_on_another_series_during_the_test_period_is_refused(tmp_path, fold):
    rng = np.random.default_rng(0)
    for name, length in (("long", 400), ("short", 100)):
        table = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=length), "y": rng.normal(size=length)})
        table.to_csv(tmp_path / f"{name}.csv", index=False)

    def check_pretraining(**arguments):
        trained = Data(Csv("long.csv", value=("y",), time="t", window=2, **arguments), fold=fold)
        scored = Data(Csv("short.csv", value=("y",), time="t", window=2), fold=fold)
        check_declarations(trained, scored, SearchPaths(tmp_path))

    first_test_date = "2020-03-08" if fold else "2020-03-16"
    with pytest.raises(UserError, match=f'`test_from="{first_test_date}"`'):
        check_pretraining()
    check_pretraining(test_from=first_test_date)
    check_pretraining(unrelated=True)


def test_test_from_sets_the_first_test_target(paths):
    source = replace(declare_clock(horizon=3).source, test_from=60)
    splits = load_splits(Data(source), 0, paths)
    assert (splits.train.regression_targets % 1000).max() == 57
    assert splits.test.regression_targets.min() == 60
    with pytest.raises(SpecError, match="must be after its first target, 6, and by 199"):
        load_splits(Data(replace(source, test_from=200)), 0, paths)


def test_longer_generated_series_leaks_the_test_period_of_a_shorter_one(tmp_path):
    with pytest.raises(UserError, match="would be trained on 25 test samples"):
        check_declarations(Data(Henon(points=200)), Data(Henon(8, points=100)), SearchPaths(tmp_path))


def test_zero_horizon_does_not_read_the_target(paths):
    assert load_splits(declare_clock(horizon=0), 0, paths).train.schema.columns == ("noise",)


def test_series_with_one_label_each_are_held_out_whole(tmp_path, load_data):
    recordings, times = np.divmod(np.arange(400), 10)
    signal = recordings + np.random.default_rng(0).random(400)
    table = pd.DataFrame({"recording": recordings, "t": times, "signal": signal, "label": recordings % 2})
    table.to_csv(tmp_path / "r.csv", index=False)
    splits = load_data("csv", "r.csv", time="t", group="recording", window=4, horizon=0, keep=("signal",))
    train, test = (set(split.to_array().astype(int).ravel()) for split in (splits.train, splits.test))
    assert test and train.isdisjoint(test) and len(train | test) == 40


def test_window_longer_than_every_series_is_refused(paths):
    with pytest.raises(SpecError, match="need 301 consecutive steps, and its longest series has 200"):
        load_splits(declare_clock(300), 0, paths)


def test_memory_does_not_grow_with_the_window(tmp_path, load_data):
    table = pd.DataFrame({"t": np.arange(20_000), "y": np.random.default_rng(0).normal(size=20_000)})
    table.to_csv(tmp_path / "long.csv", index=False)
    tracemalloc.start()
    train = load_data("csv", "long.csv", value=("y",), time="t", window=2000).train
    assert not train.to_self_contained().missing_value_messages
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(train) * 2000 * 8 / 10


def test_sequence_arrays_keep_their_shape_and_overlapping_ones_are_refused(tmp_path, load_data):
    rng = np.random.default_rng(0)
    np.savez(tmp_path / "a.npz", X=rng.normal(size=(40, 6, 3)), y=np.arange(40) % 2)
    assert load_data("arrays", "a.npz", sequences=True).train.to_array().shape[1:] == (6, 3)
    windows = np.lib.stride_tricks.sliding_window_view(rng.normal(size=600).cumsum(), 20)
    np.savez(tmp_path / "b.npz", X=windows, y=np.repeat(rng.integers(2, size=30), 20)[: len(windows)])
    with pytest.raises(SpecError, match="neighbouring sequences are alike"):
        load_data("arrays", "b.npz", sequences=True)


def generate_states(source, count):
    return np.array(list(itertools.islice(source.generate_states(), count)))


def test_henon_follows_its_map():
    np.testing.assert_allclose(generate_states(Henon(), 4), [[0, 0], [1, 0], [-0.4, 0.3], [1.076, -0.12]])


def test_lorenz_matches_scipy():
    def compute_derivative(_, state):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 * z / 3

    states = generate_states(Lorenz(), 30)
    solution = solve_ivp(compute_derivative, (0, 1), states[0], t_eval=0.03 * np.arange(30), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(states, solution.y.T, atol=2e-3)


def test_mackey_glass_matches_the_method_of_steps():
    def compute_first_interval(time):
        equilibrium = 2 * 1.2 / (1 + 1.2**10)
        return equilibrium + (1.2 - equilibrium) * np.exp(-0.1 * time)

    def compute_derivative(time, state):
        delayed = compute_first_interval(time - 17)
        return 0.2 * delayed / (1 + delayed**10) - 0.1 * state

    solution = solve_ivp(compute_derivative, (17, 34), [compute_first_interval(17)], t_eval=range(17, 35), rtol=1e-9)
    expected = np.concatenate([compute_first_interval(np.arange(17)), solution.y[0]])
    np.testing.assert_allclose(generate_states(MackeyGlass(), 35)[:, 0], expected, atol=1e-4)


def test_diverging_generator_is_an_error(load_data):
    with pytest.raises(SpecError, match="`henon` diverges"):
        load_data("henon", a=3.0)
