"""Tables with `text=`, and the conversion of new texts."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qtlc.data import read_inputs
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema

pytestmark = pytest.mark.usefixtures("working_directory")
TEXTS = [f'Review {index}; "good", or\nnot: é' for index in range(38)] + ["007", "total waste of time"]
TABLE = pd.DataFrame({"id": range(40), "Review": TEXTS, "stars": np.arange(40) % 5, "label": ["a", "b"] * 20})
SCHEMA = InputSchema("text", (1,), ("review",))


@pytest.mark.parametrize(
    ("keyword", "path", "write_table"),
    [
        ("csv", "t.csv", lambda path: TABLE.to_csv(path)),
        ("csv", "t.tsv", lambda path: TABLE.to_csv(path, sep="\t", index=False)),
        ("excel", "t.xlsx", lambda path: TABLE.to_excel(path, index=False)),
        ("parquet", "t.parquet", TABLE.to_parquet),
    ],
)
def test_texts_are_read_verbatim_from_each_format(load_data, keyword, path, write_table):
    write_table(path)
    splits = pickle.loads(pickle.dumps(load_data(keyword, path, text="review").to_self_contained()))
    assert sorted([*splits.train.to_array().ravel(), *splits.test.to_array().ravel()]) == sorted(TEXTS)
    assert "40 texts in classes a (20), b (20)" in splits.summary
    assert "`id`, `stars`" in splits.summary
    assert read_inputs(path, splits.train.schema)[1].to_array().ravel().tolist() == TEXTS


def test_file_without_a_header_is_read_by_column_number(load_data):
    TABLE[["label", "Review"]].to_csv("t.csv", sep="\t", index=False, header=False)
    schema = load_data("csv", "t.csv", header=False, label="1", text="2").train.schema
    assert read_inputs("t.csv", schema)[1].to_array().ravel().tolist() == TEXTS


def test_texts_that_differ_in_case_spacing_or_punctuation_stay_in_one_split(load_data):
    pd.concat([TABLE, TABLE.assign(Review=TABLE.Review.str.upper() + " !")]).drop(columns="id").to_csv("t.csv")
    splits = load_data("csv", "t.csv", text="review", validation=10)
    groups = [set(split.indices % 40) for split in (splits.train, splits.validation, splits.test)]
    assert sum(map(len, groups)) == 40
    assert len(set(splits.train.compute_sample_keys())) == len(splits.train)


def test_undeclared_groups_beside_the_texts_are_rejected(load_data):
    TABLE.assign(author_id=np.arange(40) // 4).to_csv("t.csv", index=False)
    with pytest.raises(UserError, match='group="author_id"'):
        load_data("csv", "t.csv", text="review")
    splits = load_data("csv", "t.csv", text="review", group="author_id")
    assert not set(splits.train.indices // 4) & set(splits.test.indices // 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "review"}, "line 3: the text is missing"),
        ({"text": "reviews"}, "no column `reviews` for `text=`"),
        ({"text": "label"}, "both the text and the label"),
    ],
)
def test_invalid_text_columns_are_rejected(load_data, arguments, message):
    Path("t.csv").write_text("review,label\nfine,a\n ,b\n")
    with pytest.raises(UserError, match=message):
        load_data("csv", "t.csv", **arguments)


@pytest.mark.parametrize("inputs", ["x" * 5000, ["see a.csv", "fine"], pd.Series(["a", "b"]), np.array([["a"], ["b"]])])
def test_strings_in_memory_are_texts(inputs):
    assert read_inputs(inputs, SCHEMA)[1].to_array().ravel().tolist() == np.ravel(inputs).tolist()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (["fine", None], r"X\[1\] is None"),
        ([["a", "b"]], "one text for each sample"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), "one column of texts named `review`"),
        ("absent.csv", "No such file"),
    ],
)
def test_inputs_that_are_not_texts_are_rejected(inputs, message):
    with pytest.raises(UserError, match=message):
        read_inputs(inputs, SCHEMA)
