"""The additional fits that `on=` and `head=` imply, checked against scikit-learn."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.svm import SVC

import qtlc
from qtlc.data import SearchPaths, load_splits
from qtlc.diagnostics import SpecError
from qtlc.store import load_results
from qtlc.store.checkpoint import load_checkpoint
from tests.study_helpers import make_random_label_table, run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory", "without_reports")

DECLARATIONS = """data every = digits
data pair = digits(classes=[3, 8], train=40)
model m { features pca(4, on=every), standardize; layer body { dense 3, tanh }; head svm }
"""


def load_named_splits(text, name, seed=0):
    data = qtlc.loads(f"{text}\nstudy drawn {{ start m; train {name} }}").study("drawn").cells[0].steps[1].data
    return load_splits(data, seed, SearchPaths(Path()))


def compute_principal_axes(splits):
    return PCA(4, svd_solver="full").fit(load_digits().data[splits.train.indices]).components_


@pytest.mark.parametrize("later_steps", ["", "reinit features; train pair, steps=3"])
def test_feature_is_fitted_on_its_named_data_and_the_next_on_the_training_split(later_steps):
    arrays = load_checkpoint(
        run_spec_text(
            DECLARATIONS + f"study s {{ start m; train pair, steps=3\n{later_steps}\ntest pair }}"
        ).checkpoint[0]
    ).arrays
    assert arrays["features.0.weight"] == pytest.approx(
        compute_principal_axes(load_named_splits(DECLARATIONS, "every")), abs=1e-4
    )
    codes = (
        load_digits().data[load_named_splits(DECLARATIONS, "pair").train.indices] / 16 @ arrays["features.0.weight"].T
    )
    assert arrays["features.1.weight"] == pytest.approx(1 / codes.std(axis=0), rel=1e-4)


def test_classifier_fits_a_feature_on_its_named_data():
    samples, labels = load_digits(return_X_y=True)
    classifier = qtlc.Classifier(qtlc.loads(DECLARATIONS).model("m"), steps=1).fit(
        samples[:30].reshape(-1, 8, 8) / 16, labels[:30] % 2
    )
    assert classifier.checkpoint_.arrays["features.0.weight"] == pytest.approx(
        compute_principal_axes(load_named_splits(DECLARATIONS, "every")), abs=1e-4
    )


def test_named_data_with_test_samples_are_rejected():
    table = make_random_label_table(200)
    table.assign(split=["train", "test"] * 100).to_csv("d.csv", index=False)
    table.assign(split=["train"] * 190 + ["test"] * 10).to_csv("all.csv", index=False)
    text = """data d = csv("d.csv", label="label")
    model m { features pca(2, on=csv("all.csv", label="label")); head logistic }
    study s { start m; train d; test d }"""
    with pytest.raises(SpecError, match=r"all\.csv would be trained on 95 test samples of d\.csv"):
        run_spec_text(text)


def test_named_data_are_split_by_fold():
    text = (
        DECLARATIONS.replace(", train=40", "")
        + "study s { folds 2; tune n = [1, 2]; start m; train pair, steps=n; test pair }"
    )
    first_fold_weight, second_fold_weight = (
        load_checkpoint(path).arrays["features.0.weight"] for path in run_spec_text(text).checkpoint
    )
    assert np.abs(first_fold_weight - second_fold_weight).max() > 0.01


def test_saved_model_is_checked_for_leakage_from_named_data():
    table = make_random_label_table(200)
    table[:100].to_csv("d.csv", index=False)
    table[100:].assign(split=["train"] * 90 + ["test"] * 10).to_csv("extra.csv", index=False)
    table[100:].assign(split=["test"] * 90 + ["train"] * 10).to_csv("later.csv", index=False)
    text = """data d = csv("d.csv", label="label")
    model m { features pca(2, on=csv("extra.csv", label="label")); head logistic }
    study s { start m; train d; test d }"""
    checkpoint_path = run_spec_text(text).checkpoint[0].as_posix()
    with pytest.raises(SpecError, match="was trained on 90 test samples"):
        run_spec_text(f'study t {{ start saved("{checkpoint_path}"); test csv("later.csv", label="label") }}')


def test_swept_heads_share_one_training_step_and_match_scikit_learn():
    text = (
        DECLARATIONS
        + "study s { seeds 1; sweep c = [0.05, 50]; start m; train pair, steps=5, head=svm(c=c); test pair }"
    )
    rows = run_spec_text(text)
    splits = load_named_splits(DECLARATIONS, "pair")
    assert len({row.fits[-1].key for row in load_results(Path("runs/s")).rows}) == 1
    for c, path in zip((0.05, 50), rows.checkpoint, strict=True):
        arrays = (checkpoint := load_checkpoint(path)).arrays
        codes = (
            load_digits().data[splits.train.indices] / 16 @ arrays["features.0.weight"].T + arrays["features.0.bias"]
        )
        codes = codes * arrays["features.1.weight"] + arrays["features.1.bias"]
        points = np.tanh(codes @ arrays["stages.0.weight"].T + arrays["stages.0.bias"])
        expected = SVC(kernel="linear", C=c, tol=1e-8).fit(points, splits.train.labels)
        assert checkpoint.model.head.c == c
        assert arrays["svm.weight"] == pytest.approx(expected.coef_, rel=1e-2, abs=1e-3)


def test_tuned_head_works_with_controls():
    text = """data d = digits(classes=[3, 8], train=60)
    model m { features pca(2); qubits 2; encode angle(ry); real_amplitudes; measure Z(live); head svm }
    study s { seeds 1; tune c = [0.001, 10]; start m; train d, steps=2, head=svm(c=c); test d; controls [rbf_svm, low_weight] }"""
    heads = [load_checkpoint(path).model.head for path in run_spec_text(text).checkpoint]
    assert [(head.word, getattr(head, "kernel", None)) for head in heads] == [
        ("svm", "linear"),
        ("svm", "rbf"),
        ("linear", None),
    ]


def test_test_on_validation_scores_the_validation_split():
    table = make_random_label_table(300).assign(split=["train", "validation", "test"] * 100)
    text = """data d = csv("d.csv", label="label")
    model m { head logistic }
    study s { seeds 2, first=7; start m; train d; test d; test d, on=validation }"""
    table.to_csv("d.csv", index=False)
    rows = run_spec_text(text)
    test_rows = rows[rows.test == "d"]
    validation_rows = rows[rows.test == "d (validation)"]
    assert list(validation_rows.accuracy) == list(test_rows.validation_accuracy) != list(test_rows.accuracy)
    assert list(test_rows.seed) == [7, 8]


def test_first_seed_offset_matches_the_same_seeds_of_a_longer_run():
    text = DECLARATIONS + "study s { seeds %s; start m; train pair, steps=3; test pair }"
    all_seed_rows = run_spec_text(text % "4")
    later_seed_rows = run_spec_text(text % "2, first=2", out="later")
    assert list(later_seed_rows.loss) == list(all_seed_rows.loss[2:]) != list(all_seed_rows.loss[:2])
