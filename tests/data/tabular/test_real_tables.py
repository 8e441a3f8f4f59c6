"""Tables that imitate well-known data sets train as they are published, and ambiguous tables are rejected."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_iris, load_wine
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

import qtlc
from qtlc.cli import main
from qtlc.store.checkpoint import load_checkpoint
from tests.study_helpers import measure_accuracy, run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")
IMPUTING_MODEL = "model m { features impute, standardize; head logistic }"


def create_titanic_table(count=400):
    rng = np.random.default_rng(0)
    sex = rng.choice(["male", "female"], count)
    passenger_class = rng.integers(1, 4, count)

    def mask_values(values, fraction):
        return pd.Series(values).mask(rng.random(count) < fraction)

    columns = {
        "PassengerId": np.arange(count) + 1,
        "Survived": ((sex == "female") ^ (rng.random(count) < 0.1)).astype(int),
        "Pclass": passenger_class,
        "Name": [f'Name{index}, Mr. A "B" C' for index in range(count)],
        "Sex": sex,
        "Age": mask_values(rng.integers(1, 80, count), 0.2),
        "SibSp": rng.integers(0, 4, count),
        "Ticket": [f"{'PC ' * int(index % 3 == 0)}{index}" for index in rng.integers(1000, 1700, count)],
        "Fare": (rng.exponential(30, count) / passenger_class).round(4),
        "Cabin": mask_values([f"C{index}" for index in rng.integers(0, 150, count)], 0.77),
        "Embarked": mask_values(rng.choice(list("SCQ"), count), 0.02),
    }
    return pd.DataFrame(columns)


TITANIC_SOURCE = 'csv("t.csv", label="Survived", drop=["Name", "Ticket", "Cabin"])'


def test_titanic_table_trains_and_is_summarized(capsys):
    create_titanic_table().to_csv("t.csv", index=False)
    assert measure_accuracy(TITANIC_SOURCE, IMPUTING_MODEL) > 0.8
    assert main(["plan", "spec.qtl"]) == main(["run", "spec.qtl"]) == 0
    output = capsys.readouterr()
    for text in (output.out, output.err, Path("runs/s/report.html").read_text()):
        assert "400 rows in classes 0 (" in text
        assert "one-hot: `Sex`, `Embarked`" in text
        assert "left out: `Name`, `Ticket`, `Cabin`, `PassengerId`" in text


def test_one_error_lists_every_problem():
    create_titanic_table().to_csv("t.csv", index=False)
    with pytest.raises(qtlc.SpecError) as raised:
        measure_accuracy('csv("t.csv", label="Survived")')
    for expected_text in (
        'drop=["Name"]',
        'drop=["Ticket"]',
        'drop=["Cabin"]',
        "`Age`: a value is missing",
        "features impute",
    ):
        assert expected_text in str(raised.value)
    with pytest.raises(qtlc.SpecError, match=r"(?s)line \d+, column `Age`: a value is missing.*features impute"):
        measure_accuracy(TITANIC_SOURCE)


def test_one_hot_encoding_and_imputation_match_scikit_learn_on_the_training_rows(load_data):
    table = create_titanic_table()[["Survived", "Sex", "Age", "Fare"]].assign(split=["train"] * 300 + ["test"] * 100)
    table.loc[300:, "Age"] += 500
    table.loc[399, "Sex"] = "only in the test rows"
    table.to_csv("t.csv", index=False)
    rows = run_spec_text(
        f'data d = csv("t.csv", label="Survived")\n{IMPUTING_MODEL}\nstudy s {{ start m; train d; test d }}'
    )
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["Sex"]), ("passthrough", ["Age", "Fare"])
    )
    fill_values = SimpleImputer(strategy="median").fit(encoder.fit_transform(table[:300])).statistics_
    np.testing.assert_allclose(
        load_data("csv", "t.csv", label="Survived").test.to_array(), encoder.transform(table[300:]), 1e-6
    )
    np.testing.assert_allclose(load_checkpoint(rows.checkpoint[0]).arrays["features.0.fill"], fill_values, 1e-6)


def test_cleveland_heart_table_trains_without_a_header():
    rng = np.random.default_rng(0)
    values = np.column_stack(
        [
            rng.integers(29, 78, 303),
            rng.integers(0, 2, 303),
            rng.integers(1, 5, 303),
            rng.integers(126, 565, 303),
            rng.integers(0, 4, 303),
        ]
    ).astype(float)
    lines = [",".join(map(str, row)) + f",{int(row[4])}" for row in values]
    lines[87] = lines[87].replace(f",{values[87, 3]},", ",?,")
    Path("processed.cleveland.data").write_text("\n".join(lines))
    model = "model m { features impute, standardize; dense 16, relu; head linear }"
    assert measure_accuracy('csv("processed.cleveland.data", header=false, categories=[3])', model) > 0.9


def test_iris_file_requires_header_false_and_predicts_from_each_input_form():
    iris = load_iris()
    names = np.char.add("Iris-", iris.target_names[iris.target])
    Path("iris.data").write_text(
        "".join(f"{','.join(map(str, x))},{y}\n" for x, y in zip(iris.data, names, strict=True)) + "\n"
    )
    for arguments in ("", ', label="Iris-setosa"', ', label="5"'):
        with pytest.raises(qtlc.SpecError, match="header=false"):
            measure_accuracy(f'csv("iris.data"{arguments})')
    rows = run_spec_text(
        f'data d = csv("iris.data", header=false)\n{IMPUTING_MODEL}\nstudy s {{ start m; train d, epochs=100; test d }}'
    )
    np.savetxt("unlabelled.txt", iris.data, "%.1f")
    predictions = [
        qtlc.predict(rows.checkpoint[0], inputs).label for inputs in ("iris.data", "unlabelled.txt", iris.data)
    ]
    assert list(predictions[0]) == list(predictions[1]) == list(predictions[2])
    assert (predictions[0] == names).mean() > 0.9


@pytest.mark.parametrize("header", [True, False])
def test_pima_table_trains_with_and_without_a_header(header):
    rng = np.random.default_rng(0)
    ranges = {
        "Pregnancies": (0, 17),
        "Glucose": (50, 200),
        "BloodPressure": (40, 120),
        "Insulin": (0, 800),
        "Age": (21, 81),
    }
    table = pd.DataFrame({name: rng.integers(*bounds, 768) for name, bounds in ranges.items()})
    table.assign(Outcome=(table.Glucose + rng.normal(0, 15, 768) > 140) * 1).to_csv("t.csv", index=False, header=header)
    assert (
        measure_accuracy('csv("t.csv", label="Outcome")' if header else 'csv("t.csv", header=false)', IMPUTING_MODEL)
        > 0.8
    )


@pytest.mark.parametrize("load_dataset", [load_breast_cancer, load_digits, load_iris, load_wine])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_ordinary_tables_are_accepted(load_data, load_dataset, is_sorted):
    frame = load_dataset(as_frame=True).frame
    (frame.sort_values(frame.columns[2]) if is_sorted else frame).to_csv("t.csv", index=False)
    assert load_data("csv", "t.csv").train.schema.shape == (frame.shape[1] - 1,)


@pytest.mark.parametrize("label", [None, "1", "3", "0"])
def test_data_row_is_never_used_as_the_header(load_data, label):
    rows = [f"{(7, 5, 3)[index % 3]},{index + 1.5},{1 - index % 2}" for index in range(16)]
    Path("t.csv").write_text("\n".join(rows))
    with pytest.raises(qtlc.UserError, match="header=false"):
        load_data("csv", "t.csv", label=label)
    splits = load_data("csv", "t.csv", header=False)
    assert (len(splits.train) + len(splits.test), splits.classes, splits.train.schema.columns) == (
        16,
        ("0", "1"),
        ("1", "2"),
    )


def test_regression_target_is_rejected_as_class_labels():
    load_diabetes(as_frame=True).frame.to_csv("t.csv", index=False)
    with pytest.raises(qtlc.SpecError, match=r"214 different numbers.*`value=`"):
        measure_accuracy('csv("t.csv")')


def test_minmax_gives_each_column_of_a_table_its_own_range(load_data):
    load_wine(as_frame=True).frame.to_csv("t.csv", index=False)
    rows = run_spec_text(
        'model m { features minmax(0, pi); head linear }\nstudy s { start m; train csv("t.csv"); test csv("t.csv") }'
    )
    fitted = load_checkpoint(rows.checkpoint[0]).get_arrays("features.0")
    scaled = load_data("csv", "t.csv").train.to_array() * fitted["weight"] + fitted["bias"]
    np.testing.assert_allclose([scaled.min(axis=0), scaled.max(axis=0)], [[0] * 13, [np.pi] * 13], atol=1e-5)


def test_transfer_matches_columns_by_name():
    wine = load_wine(as_frame=True).frame
    wine.to_csv("a.csv", index=False)
    wine[sorted(wine)].rename(columns=str.upper).to_csv("b.csv", index=False)
    wine.assign(hue=wine.hue + 1).rename(columns={"ash": "other"}).to_csv("c.csv", index=False)
    spec = """model m {{ features standardize; layer body {{ dense 8, tanh }}; head linear }}
    study s {{ start m; train csv("a.csv"); freeze body; train csv("{0}.csv"); test csv("{0}.csv") }}"""
    assert run_spec_text(spec.format("b")).loss[0] == run_spec_text(spec.format("a")).loss[0]
    with pytest.raises(qtlc.SpecError, match="reinit features"):
        run_spec_text(spec.format("c"))


def test_predefined_validation_split_suppresses_the_test_selection_warning():
    wine = load_wine(as_frame=True).frame
    wine.assign(split=np.resize(["train", "val", "test"], len(wine))).to_csv("t.csv", index=False)
    text = """data d = csv("t.csv", train=20, validation={})
    model m(k) {{ features pca(k); head linear }}
    study s {{ sweep k = 1..2; start m(k); train d, best=loss; test d
    report table(where=positive_transfer(k, 1)) }}"""
    for count in ("none", 50):
        assert run_spec_text(text.format(count)).validation_accuracy.notna().all()
        assert "test_selection" not in Path("runs/s/report.html").read_text()
        assert not qtlc.load("spec.qtl").warnings()
    wine.to_csv("t.csv", index=False)
    run_spec_text(text.format("none").replace(", best=loss", ""))
    assert "test_selection" in Path("runs/s/report.html").read_text()
