"""Stratified group k-fold assignment, and the `folds` statement."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qtlc
from qtlc.data.folds import assign_folds
from tests.study_helpers import OVERFITTING_MODEL, is_chance_level, make_patient_table, run_spec_text


@given(st.lists(st.integers(1, 30), min_size=2, max_size=4), st.integers(2, 7))
def test_ungrouped_samples_are_balanced_within_and_across_classes(class_sizes, fold_count):
    labels = np.arange(len(class_sizes)).repeat(class_sizes)
    folds = assign_folds(labels, np.arange(len(labels)), np.random.default_rng(0).permutation(len(labels)), fold_count)
    for is_member in (*(labels == label for label in range(len(class_sizes))), labels >= 0):
        assert np.ptp(np.bincount(folds[is_member], minlength=fold_count)) <= 1


def test_groups_stay_in_one_fold_and_classes_are_balanced():
    rng = np.random.default_rng(0)
    groups = np.arange(60).repeat(rng.integers(1, 9, 60))
    labels = (groups % 4 == 0).astype(int)
    folds = assign_folds(labels, groups, rng.permutation(60)[groups], 5)
    assert all(len(set(folds[groups == group])) == 1 for group in range(60))
    assert all(np.ptp(np.bincount(folds[labels == label])) <= 4 for label in (0, 1))


def test_each_sample_is_tested_once_per_seed_without_group_leakage(working_directory):
    table = make_patient_table()
    table.to_csv("visits.csv", index=False)
    data = 'data d = csv("visits.csv", label="label", group="who")'
    results = qtlc.run(
        qtlc.loads(f"{data}\n{OVERFITTING_MODEL}\nstudy s {{ folds 4; seeds 2; start m; train d, epochs=40; test d }}"),
        progress=False,
        jobs=1,
    )
    predictions = results.predictions("s")
    assert list(results["s"].fold) == [0, 1, 2, 3] * 2
    assert all(
        sorted(seed_predictions.item) == list(range(len(table))) for _, seed_predictions in predictions.groupby("seed")
    )
    assert list(predictions.label) == list(table.label[predictions.item])
    folds = predictions.assign(who=table.who[predictions.item].to_numpy()).groupby(["who", "seed"]).fold
    assert folds.nunique().max() == 1 and folds.first().unstack().nunique(axis=1).max() == 2
    assert is_chance_level((predictions.label == predictions.predicted).mean(), 80)


def test_pretraining_is_shared_between_folds_only_if_its_classes_are_disjoint(working_directory):
    def count_pretraining_fits(classes):
        spec = f"""model m {{ features pca(2); head linear }}
        study s {{ folds 3; start m; train digits(classes={classes}); train digits(classes=[0, 8]); test digits(classes=[0, 8]) }}"""
        run_spec_text(spec)
        return len({row.fits[0].key for row in qtlc.store.load_results(working_directory / "runs/s").rows})

    assert (count_pretraining_fits([1, 2]), count_pretraining_fits([1, 8])) == (1, 3)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("folds 5; start m; train digits; test digits(test=9)", "cannot also have a `test=` count"),
        ("folds 5; sweep fold = 1..2; start m; train digits", "cannot be called `fold`"),
        ("sweep k = 2..3; folds k; start m; train digits", "one `folds`"),
        (
            'folds 99; start m; train csv("few.csv", label="label", group="who"); test csv("few.csv", label="label", group="who")',
            "leaves one out at a time",
        ),
    ],
)
def test_invalid_folds_statements_are_rejected(working_directory, study, message):
    make_patient_table(12).to_csv("few.csv", index=False)
    with pytest.raises(qtlc.SpecError, match=message):
        run_spec_text(f"{OVERFITTING_MODEL}\nstudy s {{ {study} }}")
