"""No test or validation sample is used for fitting. The labels are random, so leakage shows as above-chance
accuracy.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import qtlc
from tests.study_helpers import (
    OVERFITTING_MODEL,
    is_chance_level,
    make_patient_table,
    make_random_label_table,
    measure_accuracy,
    run_spec_text,
)

pytestmark = pytest.mark.usefixtures("working_directory")
FORMAT_1_CHECKPOINT_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "checkpoint-1"


def copy_checkpoint(path, stem):
    for suffix in (".safetensors", ".safetensors.fingerprints"):
        shutil.copy(path.with_suffix(suffix), stem + suffix)


def get_row_set(split):
    return {row.tobytes() for row in split.to_array()}


def test_holdout_assignment_is_independent_of_row_order_and_row_count(load_data, working_directory):
    table = make_random_label_table()
    variants = {
        "whole": table,
        "sorted": table.sort_values("f0"),
        "shorter": table[:250],
        "flipped": table.assign(label=table.label[::-1].to_numpy()),
    }
    for name, variant in variants.items():
        variant.to_csv(f"{name}.csv", index=False)
    complete = load_data("csv", "whole.csv", seed=3, validation=30)
    assert load_data("csv", "sorted.csv", seed=3, validation=30).key == complete.key
    assert get_row_set(load_data("csv", "flipped.csv").test) == get_row_set(complete.test)
    shorter = load_data("csv", "shorter.csv")
    assert get_row_set(shorter.test) < get_row_set(complete.test)
    assert not get_row_set(shorter.train) & get_row_set(complete.test)


@pytest.mark.parametrize("seed", range(4))
def test_counts_within_an_exact_quarter_split_are_always_met(load_data, seed):
    make_random_label_table(seed=seed).assign(label=["a", "b"] * 200).to_csv("t.csv", index=False)
    splits = load_data("csv", "t.csv", train=300, test=100)
    assert (len(splits.train), len(splits.test), len(get_row_set(splits.train) | get_row_set(splits.test))) == (
        300,
        100,
        400,
    )


@pytest.mark.parametrize(
    "later_step", ['test csv("t.csv", validation=50)', 'train csv("t.csv", validation=50), best=loss']
)
def test_validating_on_earlier_training_samples_is_rejected(later_step):
    make_random_label_table().to_csv("t.csv", index=False)
    with pytest.raises(qtlc.SpecError, match="would be trained on 50 validation samples"):
        run_spec_text(f'{OVERFITTING_MODEL}\nstudy s {{ start m; train csv("t.csv"); {later_step} }}')


def test_testing_on_rows_trained_with_other_columns_is_rejected():
    make_random_label_table().to_csv("t.csv", index=False)
    steps = 'train csv("t.csv"); reinit features; train csv("t.csv", drop="f0"); test csv("t.csv", drop="f0")'
    with pytest.raises(qtlc.SpecError, match="would be trained on"):
        run_spec_text(f"model m {{ features pca(4); dense 8; head logistic }}\nstudy s {{ start m; {steps} }}")


def test_saved_model_is_never_tested_on_training_rows_after_file_edits():
    table = make_random_label_table(401)
    table[:400].to_csv("t.csv", index=False)
    results = run_spec_text(
        f'{OVERFITTING_MODEL}\nstudy s {{ start m; train csv("t.csv"), epochs=60; test csv("t.csv") }}'
    )
    copy_checkpoint(results.checkpoint[0], "m")
    later_step = 'study later { start saved("m.safetensors"); test csv("t.csv") }'
    for variant in (table, table.sort_values("f0"), table[table.columns[::-1]]):
        variant.to_csv("t.csv", index=False)
        assert is_chance_level(run_spec_text(later_step).accuracy[0], 90)
    table.assign(split=["train", "test"] * 200 + ["test"]).to_csv("t.csv", index=False)
    with pytest.raises(qtlc.SpecError, match=r"m\.safetensors was trained on \d+ test samples"):
        run_spec_text(later_step)


@pytest.mark.parametrize("convert_frame", [pd.DataFrame.copy, pd.DataFrame.to_numpy])
@pytest.mark.parametrize("data", ['csv("t.csv")', 'arrays("t.npz")'])
def test_estimator_checkpoint_rejects_testing_on_its_training_samples(convert_frame, data):
    table = make_random_label_table(80)
    table.to_csv("t.csv", index=False)
    X = table.drop(columns="label")
    y = table.label.to_numpy(str)
    np.savez("t.npz", X=X, y=y)
    qtlc.Classifier(qtlc.loads(OVERFITTING_MODEL).model("m"), epochs=1).fit(convert_frame(X), y).save("m.safetensors")
    with pytest.raises(qtlc.SpecError, match="was trained on"):
        run_spec_text(f'study s {{ start saved("m.safetensors"); test {data} }}')


@pytest.mark.parametrize("scale", [1 / 16, 255 / 16])
def test_builtin_images_are_matched_with_user_arrays_in_both_directions(scale):
    digits = load_digits()
    digit_images = digits.images[:300]
    labels = digits.target[:300]
    model = "model m { features pca(4); head linear }"
    images = digit_images * scale if scale < 1 else (digit_images * scale).round().astype(np.uint8)
    np.savez("own.npz", X=images, y=labels)
    shutil.copy(
        run_spec_text(f"{model}\nstudy s {{ start m; train digits, steps=1; test digits }}").checkpoint[0],
        "a.safetensors",
    )
    qtlc.Classifier(qtlc.loads(model).model("m"), steps=1).fit(images, labels).save("b.safetensors")
    for steps in (
        'start saved("a.safetensors"); test arrays("own.npz")',
        'start saved("b.safetensors"); test digits',
        'start m; train digits; test arrays("own.npz")',
    ):
        with pytest.raises(qtlc.SpecError, match=r"trained on [\d,]+ test samples"):
            run_spec_text(f"{model}\nstudy s {{ {steps} }}")


def test_format_1_checkpoint_requires_unseen_true():
    shutil.copy(FORMAT_1_CHECKPOINT_DIRECTORY / "model.safetensors", ".")
    np.savez("own.npz", X=np.random.default_rng(0).random((30, 8, 8)), y=[0, 1, 7] * 10)
    study = 'study s {{ start saved("model.safetensors"{}); test arrays("own.npz") }}'
    with pytest.raises(qtlc.SpecError, match="unseen=true"):
        run_spec_text(study.format(""))
    assert len(run_spec_text(study.format(", unseen=true"))) == 1
    assert "was not checked" in Path("runs/s/report.html").read_text()
    with pytest.raises(qtlc.SpecError, match="unseen=true"):
        run_spec_text('study s { folds 3; start saved("model.safetensors"); test digits(classes=[0, 1, 7]) }')


def test_fold_checkpoint_is_not_scored_on_the_builtin_test_split():
    rows = run_spec_text("model m { head linear }\nstudy s { folds 3; start m; train digits, epochs=1; test digits }")
    shutil.copy(rows.checkpoint[0], "fold.safetensors")
    with pytest.raises(qtlc.SpecError, match="unseen=true"):
        run_spec_text('study s { start saved("fold.safetensors"); test digits }')
    copy_checkpoint(rows.checkpoint[0], "fold")
    with pytest.raises(qtlc.SpecError, match="was trained on"):
        run_spec_text('study s { start saved("fold.safetensors"); test digits }')


GROUPED_TABLE_VARIANTS = {
    "numbered in order": lambda table: table,
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "as text": lambda table: table.assign(
        who="P" + (table.who % 25).astype(str), label=np.where(table.who % 25 % 2, "a", "b")
    ),
    "sorted by label": lambda table: table.assign(label=np.where(table.who < 1040, "a", "b")),
    "with labels that change": lambda table: table.assign(label=np.where(table.index % 7, table.label, "a")),
}


@pytest.mark.parametrize("variant", GROUPED_TABLE_VARIANTS)
@pytest.mark.parametrize("arguments", ["", ', drop="who"'])
def test_undeclared_group_column_is_rejected(variant, arguments):
    GROUPED_TABLE_VARIANTS[variant](make_patient_table()).to_csv("t.csv", index=False)
    with pytest.raises(qtlc.SpecError, match='group="who"'):
        measure_accuracy(f'csv("t.csv"{arguments})')


def test_group_stays_in_one_split(load_data):
    table = make_patient_table()
    table.to_csv("t.csv", index=False)
    leaked_accuracy = measure_accuracy('csv("t.csv", drop="who", group=false, independent=true)')
    assert leaked_accuracy > 0.9
    assert is_chance_level(measure_accuracy('csv("t.csv", group="who")'), 20)
    splits = load_data("csv", "t.csv", group="WHO", validation=40, seed=1)
    groups_by_split = [set(table.who[split.indices]) for split in (splits.train, splits.validation, splits.test)]
    assert sum(map(len, groups_by_split)) == len(set.union(*groups_by_split)) == 80
    assert "who" not in splits.train.schema.columns


def test_group_in_both_predefined_splits_is_excluded_from_training(load_data):
    table = make_patient_table()
    table.assign(split=np.where((table.who >= 1060) | (table.index == 0), "test", "train")).to_csv("t.csv", index=False)
    splits = load_data("csv", "t.csv", group="who")
    assert set(table.who[splits.train.indices]) == set(range(1001, 1060))


def test_groups_of_arrays_and_directories_stay_in_one_split(load_data):
    table = make_patient_table(40, 4)
    images = np.random.default_rng(0).integers(0, 256, (160, 8, 8), np.uint8)
    np.savez("t.npz", X=images, y=table.label.to_numpy(str), subject=table.who)
    for image, row in zip(images, table.itertuples(), strict=True):
        Path(f"scans/{row.label}/p{row.who}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"scans/{row.label}/p{row.who}/{row.Index}.png")
    patients_by_image = {image.tobytes(): patient for image, patient in zip(images, table.who, strict=True)}
    for source, path, group in (("arrays", "t.npz", "subject"), ("folder", "scans", "subfolders")):
        with pytest.raises(qtlc.UserError, match=f'group="?{group}'):
            load_data(source, path)
        splits = load_data(source, path, group=group)
        train, test = (
            {patients_by_image[(255 * image).round().astype(np.uint8).tobytes()] for image in split.to_array()}
            for split in (splits.train, splits.test)
        )
        assert len(train) + len(test) == len(train | test) == 40


ROW_INDICES = np.arange(400)
NUMBERINGS = {
    "from 1001": ROW_INDICES + 1001,
    "from 2": ROW_INDICES + 2,
    "with one deleted": ROW_INDICES + 1 + (ROW_INDICES > 17),
    "as floats": ROW_INDICES + 1001.0,
    "downwards": 900 - ROW_INDICES,
    "with large steps": 10**8 + 1000 * ROW_INDICES**2,
    "as text": [f"S{n}" for n in ROW_INDICES],
}


@pytest.mark.parametrize("numbering", NUMBERINGS)
@pytest.mark.parametrize("name", ["patient_id", "PatientID", "patient-id", "Sample", "No.", "index", "ID number"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_row_number_column_is_excluded_or_rejected(load_data, numbering, name, is_shuffled):
    table = make_random_label_table(columns=3).assign(label=np.repeat(["a", "b"], 200))
    table.insert(1, name, NUMBERINGS[numbering])
    (table.sample(frac=1, random_state=0) if is_shuffled else table).to_csv("t.csv", index=False)
    try:
        splits = load_data("csv", "t.csv", independent=True)  # which skips the slow dependence test
        assert f"left out: `{name}`" in splits.summary
    except qtlc.UserError as error:
        assert f'drop=["{name}"]' in str(error)
        splits = load_data("csv", "t.csv", drop=(name,), independent=True)
    assert splits.train.schema.columns == ("f0", "f1", "f2")


def test_row_number_in_an_array_is_rejected_and_keep_retains_an_index(load_data):
    table = make_random_label_table(columns=2).assign(index=ROW_INDICES)
    table.to_csv("t.csv", index=False)
    assert load_data("csv", "t.csv", keep=("index",)).train.schema.columns == ("f0", "f1", "index")
    np.savez("t.npz", X=table.drop(columns="label"), y=table.label.to_numpy(str))
    with pytest.raises(qtlc.UserError, match=r'drop=\["3"\]'):
        load_data("arrays", "t.npz")
    assert load_data("arrays", "t.npz", drop=("3",)).train.schema.shape == (2,)


def test_uint8_and_float_copies_of_images_get_the_same_split(load_data):
    images = np.random.default_rng(0).integers(0, 256, (200, 4, 4), np.uint8)
    labels = np.arange(200) % 2
    np.savez("bytes.npz", X=images, y=labels)
    np.savez("floats.npz", X=images[::-1] / 255, y=labels[::-1])
    assert get_row_set(load_data("arrays", "bytes.npz").test) == get_row_set(load_data("arrays", "floats.npz").test)


def test_validation_split_has_the_training_class_proportions(load_data):
    make_random_label_table(2000, 3).assign(label=np.arange(2000) < 40).to_csv("t.csv", index=False)
    rare_count = np.bincount(load_data("csv", "t.csv").train.labels)[1]
    for count in (20, 58, 500):
        splits = load_data("csv", "t.csv", validation=count)
        rare_fraction = rare_count / (len(splits.train) + count)
        assert abs(np.bincount(splits.validation.labels)[1] - max(1, rare_fraction * count)) <= 1


def test_report_on_imbalanced_classes_gives_balanced_accuracy_and_majority_rate():
    make_random_label_table(600, 3).assign(label=np.arange(600) < 40).to_csv("t.csv", index=False)
    score = measure_accuracy('csv("t.csv")', "model m { head logistic }")
    table = pd.read_csv("runs/s/tables/table-01.csv")
    assert (table["Balanced accuracy"][0], table["Majority rate"][0]) == (0.5, pytest.approx(score))
