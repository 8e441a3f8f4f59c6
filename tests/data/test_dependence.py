"""Dependent samples are rejected or split by time, and independent samples are accepted."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import qtlc
from benchmarks.dependence import create_contiguous_subjects, create_independent_process, is_rejected
from qtlc.data import SearchPaths, load_splits
from qtlc.data.class_order import sort_classes
from qtlc.ir.data import Fold, InnerFold
from tests.study_helpers import run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")


def parse_data(source_text):
    (cell,) = qtlc.loads(f"model m {{ head ridge }}\nstudy s {{ start m; train {source_text} }}").study("s").cells
    return cell.steps[1].data


def load_with_changes(data, **changes):
    return load_splits(replace(data, **changes), 0, SearchPaths(Path.cwd()))


@pytest.fixture
def walks():
    """Independent random walks, in a shuffled file unless it is sorted by `day`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 4)).cumsum(axis=0), columns=["u", "v", "w", "price"])
    table["day"] = pd.date_range("2020-01-01", periods=200).strftime("%Y-%m-%d")
    table.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    table.drop(columns="day").to_csv("ordered.csv", index=False)
    return table


def get_days(walks, split):
    assert np.array_equal(split.regression_targets[:, 0], walks.price[split.time_indices])
    return split.time_indices.tolist()


def test_random_walks_are_rejected_unless_declared_independent(walks):
    with pytest.raises(qtlc.SpecError, match=r"neighbouring rows.*`time=`.*`group=`.*`independent=true`"):
        load_with_changes(parse_data('csv("ordered.csv", value="price")'))
    assert len(load_with_changes(parse_data('csv("ordered.csv", value="price", independent=true)')).test) > 30


def test_time_gives_a_chronological_split_with_the_latest_training_samples(walks):
    splits = load_with_changes(
        parse_data('csv("shuffled.csv", value="price", time="day", train=100, validation=20, test=30)')
    )
    days = [get_days(walks, split) for split in (splits.train, splits.validation, splits.test)]
    assert days == [list(range(50, 130)), list(range(130, 150)), list(range(150, 180))]


def test_folds_and_inner_folds_match_time_series_split(walks):
    data = parse_data('csv("shuffled.csv", value="price", time="day")')
    for index, (train, test) in enumerate(TimeSeriesSplit(3).split(walks)):
        splits = load_with_changes(data, fold=Fold(index, 3))
        assert (get_days(walks, splits.train), get_days(walks, splits.test)) == (train.tolist(), test.tolist())
    for index, (train, validation) in enumerate(TimeSeriesSplit(3).split(walks[:150])):
        splits = load_with_changes(data, inner=InnerFold(data, Fold(index, 3)))
        assert (get_days(walks, splits.train), get_days(walks, splits.validation)) == (
            train.tolist(),
            validation.tolist(),
        )


def test_chronological_split_scores_random_walks_below_chance(walks):
    results = run_spec_text("""
        data d = csv("shuffled.csv", value="price", time="day")
        model m(p) { features standardize; head ridge(rbf, penalty=p) }
        study s { tune p = [0.01, 1]; start m(p); train d; test d }""")
    assert results.r2[0] < 0


def test_groups_stay_in_one_split_of_a_time_series(walks):
    walks.assign(site=np.arange(200) // 20, sensor=np.arange(200) % 8).to_csv("t.csv", index=False)
    splits = load_with_changes(parse_data('csv("t.csv", value="price", time="day", group="site", drop="sensor")'))
    assert get_days(walks, splits.train) == list(range(140))
    with pytest.raises(qtlc.SpecError, match="leaves none to train on"):
        load_with_changes(parse_data('csv("t.csv", value="price", time="day", group="sensor", drop="site")'))


def test_predefined_split_out_of_time_order_is_rejected(walks):
    walks.assign(split=np.where(np.arange(200) % 4, "train", "test")).to_csv("t.csv", index=False)
    with pytest.raises(qtlc.SpecError, match="no earlier than a test"):
        load_with_changes(parse_data('csv("t.csv", value="price", time="day")'))


def test_shuffled_repeated_measurements_are_rejected():
    rng = np.random.default_rng(0)
    subjects = rng.permutation(np.arange(80).repeat(4))
    features = rng.normal(size=(80, 6))[subjects] + 0.1 * rng.normal(size=(320, 6))
    np.savez("d.npz", X=features, y=rng.integers(2, size=80)[subjects])
    with pytest.raises(qtlc.SpecError, match=r"clusters of near duplicates.*`group=`"):
        load_with_changes(parse_data('arrays("d.npz")'))


def test_overlapping_crops_are_rejected(image_sets):
    photos = np.load(image_sets / "cifar10-cats-dogs.npz")["train_images"][:150]
    crops = np.concatenate([photos[:, top : top + 30, left : left + 30] for top in (0, 2) for left in (0, 2)])
    np.savez("d.npz", X=crops, y=np.tile(np.random.default_rng(0).integers(2, size=150), 4))
    with pytest.raises(qtlc.SpecError, match="`group=`"):
        load_with_changes(parse_data('arrays("d.npz")'))


def test_generated_independent_and_dependent_tables_are_distinguished():
    assert sum(is_rejected(*create_independent_process(np.random.default_rng(seed))()) for seed in range(40)) == 0
    assert all(is_rejected(*create_contiguous_subjects(np.random.default_rng(seed))()) for seed in range(4))


def test_equal_rows_of_a_low_cardinality_table_occur_in_both_splits():
    bits = np.random.default_rng(0).integers(2, size=(400, 3))
    table = pd.DataFrame(bits, columns=list("abc")).assign(label=bits[:, 0] ^ bits[:, 1])
    table[:300].to_csv("first.csv", index=False)
    table[300:].to_csv("second.csv", index=False)
    results = run_spec_text("""
        model m { head svm(rbf) }
        study s { start m; train csv("first.csv"); test csv("first.csv"); test csv("second.csv") }""")
    assert results.accuracy.tolist() == [1, 1]


def test_replicated_doses_are_separate_observations():
    doses = np.repeat([0.5, 1.5, 2.5, 4.5, 8.5], 100)
    response = np.log(doses) + 0.1 * np.random.default_rng(0).normal(size=500)
    pd.DataFrame({"dose": doses, "y": response}).to_csv("t.csv", index=False)
    results = run_spec_text("""
        data d = csv("t.csv", value="y")
        model m { features standardize; head ridge(rbf) }
        study s { start m; train d; test d }""")
    assert results.r2[0] > 0.95


@pytest.mark.parametrize(
    "classes",
    [
        ("-1", "1"),
        ("-10", "-2", "0.5", "3", "10"),
        ("control", "case"),
        ("Healthy", "Cancer"),
        ("normal", "abnormal"),
        ("non-smoker", "smoker"),
        ("no_fraud", "fraud"),
        ("healthy", "unhealthy"),
        ("FALSE", "TRUE"),
        ("-", "+"),
        ("ants", "bees"),
        ("class 2", "class 10"),
    ],
)
def test_positive_class_is_sorted_second(classes):
    assert sort_classes(reversed(classes)) == classes
