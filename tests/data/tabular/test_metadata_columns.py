"""`time=`, `group_pattern=`, and the precision of a table's features."""

import numpy as np
import pandas as pd
import pytest

from qtlc.data.hashing import compute_digest
from qtlc.data.sample_stores import create_array_store
from qtlc.data.sources.arrays import ArrayFile
from qtlc.data.sources.tables import Csv
from qtlc.data.tabular.cells import encode_text
from qtlc.data.tabular.time_parsing import parse_times
from qtlc.diagnostics import UserError
from tests.study_helpers import run_spec_text


def parse_texts(*texts):
    return parse_times(encode_text(np.array(texts, object)), "date", lambda row: f"line {row + 2}")


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%Y%m%d", "%Y/%m/%d %H:%M"],
)
def test_dates_sort_chronologically(date_format):
    order = np.random.default_rng(0).permutation(60)
    texts = pd.date_range("2019-11-01", periods=60, freq="77h").strftime(date_format)[order]
    np.testing.assert_array_equal(np.argsort(np.argsort(parse_texts(*texts))), order)


def test_two_digit_years_span_the_shortest_period():
    assert (np.diff(parse_texts("31/12/67", "31/12/68", "01/01/69", "31/12/99", "01/01/00")) > 0).all()


def test_time_zones_are_applied():
    assert np.diff(parse_texts("2020-01-01T12:00+02:00", "2020-01-01T11:00Z")) == 3600


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/01/2020", "01/02/2020", "02/01/2020"], "line 3.*day first or month first"),
        (["13/01/2020", "01/13/2020"], "line 3.*`01/13/2020` is not a time"),
        (["2020-01-01", "", "2020-01-03"], "line 3.*the time is missing"),
        (["Mar-20", "Jan-21"], "line 2.*`Mar-20` is not a time with a year"),
        (["2020-01-01", "soon"], "line 3.*`soon` is not a time"),
    ],
)
def test_ambiguous_and_invalid_times_are_rejected(texts, message):
    with pytest.raises(UserError, match=message):
        parse_texts(*texts)


def test_time_and_group_pattern_work_in_tables_and_archives(read_source, tmp_path):
    rng = np.random.default_rng(0)
    names = [f"S{row // 3}_{row % 3}" for row in range(12)]
    days = np.datetime64("2020-01-01") + np.arange(12)[::-1]
    features = rng.normal(size=(12, 1))
    labels = np.arange(12) % 2
    pd.DataFrame({"name": names, "day": days, "x": features[:, 0], "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    np.savez(tmp_path / "t.npz", X=features, y=labels, name=names, day=days)
    for source_type, path in ((Csv, "t.csv"), (ArrayFile, "t.npz")):
        dataset = read_source(source_type(path, group="name", group_pattern="(.*)_[0-9]+", time="day"))
        assert dataset.groups.tolist() == [f"S{row // 3}" for row in range(12)]
        np.testing.assert_array_equal(np.diff(dataset.times), -86400)
        np.testing.assert_array_equal(dataset.store.read_samples(np.arange(12)), features)
        with pytest.raises(UserError, match=r"has one sample.*group_pattern="):
            read_source(source_type(path, group="name", time="day"))
        with pytest.raises(UserError, match="`S0_0` does not match"):
            read_source(source_type(path, group="name", group_pattern="(.*)-", time="day"))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-19), (0, 1e12), (5e9, 5), (1e-10, 1e-19)])
def test_features_keep_their_precision_at_any_scale_and_offset(working_directory, offset, scale):
    signal = np.random.default_rng(0).normal(size=120)
    pd.DataFrame({"x": offset + scale * signal, "y": signal}).to_csv("t.csv", index=False)
    rows = run_spec_text("""data d = csv("t.csv", value="y")
    model m { features standardize; head ridge(penalty=0.001) }
    study s { start m; train d; test d }""")
    assert rows.r2[0] > 0.9999


def test_ordinary_rows_are_hashed_as_float32():
    rows = np.array([[0.1, -0.0], [np.nan, 3.3], [7.7, 1.1]])
    expected = [compute_digest(b"(2,) float32 1", (row + 0).astype(np.float32).tobytes()) for row in rows]
    assert create_array_store(rows).compute_digests().tolist() == expected
    assert len(set(create_array_store(5e9 + np.arange(9.0)[:, None]).compute_digests().tolist())) == 9
