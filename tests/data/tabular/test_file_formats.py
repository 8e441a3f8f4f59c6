"""Every table format gives the values that pandas reads, and summary rows are never used as samples."""

import struct

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import qtlc
from qtlc.cli import main
from qtlc.data import read_inputs
from qtlc.data.images.decoding import decode_image
from qtlc.data.input_conversion import InputOptions
from qtlc.data.names import TEST
from qtlc.data.numpy_files import check_sample_array
from qtlc.data.sources.folder import Folder
from qtlc.data.sources.tables import Arff, Csv, Excel, Parquet
from qtlc.diagnostics import UserError

pytestmark = pytest.mark.usefixtures("working_directory")


def create_frame(row_count=24):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"température": rng.normal(20, 5, row_count), "rooms": rng.integers(1, 9, row_count)})
    return frame.assign(site=np.resize(["north", "far south", "north"], row_count), y=rng.integers(1, 50, row_count))


def get_features(dataset):
    return dataset.store.read_samples(np.arange(len(dataset.targets.values)))


def write_arff(frame, path):
    header = "% a comment\n@RELATION r\n@attribute 'température' real\n@ATTRIBUTE rooms integer\n"
    header += "@attribute site{north,'far south'}\n@attribute y numeric\n@data\n% another, with commas\n"
    with open(path, "w", encoding="utf-8") as file:  # noqa: PTH123
        file.write(header + frame.to_csv(index=False, header=False).replace("far south", "'far south'"))


FORMATS = {
    "t.xlsx": (Excel, {}, lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1), "row 4"),
    "t.parquet": (Parquet, {}, pd.DataFrame.to_parquet, "row 1"),
    "t.arff": (Arff, {}, write_arff, "line 9"),
    "t.txt": (Csv, {"encoding": "utf-16"}, lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"), "line 2"),
    "t.csv": (Csv, {"encoding": "cp1252", "separator": ":"}, lambda frame, path: frame.to_csv(path, sep=":", encoding="cp1252"), "line 2"),
}  # fmt: skip


@pytest.mark.parametrize("path", FORMATS)
def test_each_format_is_read_for_training_and_prediction(read_source, path):
    source_type, options, write, first_row = FORMATS[path]
    frame = create_frame()
    write(frame, path)
    dataset = read_source(source_type(path, value=("y",), **options))
    expected = pd.get_dummies(frame.drop(columns="y")).to_numpy(float)
    tolerance = 1e-15 if source_type is Excel else 0  # openpyxl writes 16 digits
    np.testing.assert_allclose(get_features(dataset), expected, rtol=tolerance)
    np.testing.assert_array_equal(dataset.targets.values[:, 0], frame.y)
    assert dataset.sample_names[0] == first_row
    inputs = read_inputs(path, dataset.store.schema, options=InputOptions(**options))[1]
    np.testing.assert_array_equal(inputs.to_array(), get_features(dataset))


def test_file_in_another_format_is_rejected_with_a_hint(read_source):
    with pd.ExcelWriter("t.xlsx") as writer:
        pd.DataFrame({"about": ["a cover page"]}).to_excel(writer, sheet_name="cover", index=False)
        create_frame().to_excel(writer, sheet_name="data", index=False)
    assert len(read_source(Excel("t.xlsx", sheet="data")).digests) == len(read_source(Excel("t.xlsx", sheet=1)).digests)
    for source, content, message in [
        (Csv("t.xlsx"), None, r'excel\("t.xlsx"\)'),
        (Excel("t.xlsx"), None, "`sheet=` chooses among `cover`, `data`"),
        (Excel("t.xlsx", sheet=2), None, "has no sheet `2`"),
        (Parquet("t.parquet"), "a,y\n", "not in parquet format"),
        (Arff("t.arff"), "@attribute a real\n@attribute b real\n@data\n{0 1}\n", "line 4: sparse"),
        (Csv("t.csv", encoding="base64"), "a,y\n", "not a text encoding"),
    ]:
        with pytest.raises(UserError, match=message):
            read_source(source, content)


@pytest.mark.parametrize(
    "content",
    [
        "1.5\t2.5\t7\ta\n3.5\t\t4.5\t8\tb\n5.5\t6.5\t9\ta\n",
        '1.5   2.5  7\t"a"\n 3.5  4.5  8\t"b"\n5.5   6.5  9\t"a"\n',
    ],
)
def test_columns_aligned_with_tabs_and_spaces_are_parsed(read_source, content):
    dataset = read_source(Csv("t.txt", header=False), content)
    assert get_features(dataset).tolist() == [[1.5, 2.5, 7], [3.5, 4.5, 8], [5.5, 6.5, 9]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tb\ty\n" + "1.5\t2\tp\n" * 60 + "1.5\t\t2\tp\n", 'line 62: 4 cells.*separator="whitespace"'),
        ("a b y\n" + "1.5 2 p\n" * 3 + "1.5 p\n", "line 5: 2 cells where other rows have 3"),
        ('a,note,y\n1.5,"two\nlines",p\n\n2.5,one,\n', "line 5, column `y`: the label is missing"),
        ('a,b,y\n1.5,2,p\n2.5,"3,q\n3.5,4,p\n', "line 3: a quote is not closed"),
        ("a,b,y\n1,2,p,4,5,6\n" + "1.5,2,p\n" * 3, "line 2: 6 cells"),
    ],
)
def test_errors_name_the_line(read_source, content, message):
    with pytest.raises(UserError, match=message):
        read_source(Csv("t.csv"), content)


def test_labels_and_categories_keep_their_spelling(read_source):
    dataset = read_source(Csv("t.csv", categories=("code",)), "code,y\n01,TRUE\n1.50,FALSE\n1,TRUE\n")
    assert (dataset.targets.values.tolist(), dataset.store.schema.categories) == (
        ["TRUE", "FALSE", "TRUE"],
        (("01", "1", "1.50"),),
    )
    np.testing.assert_array_equal(read_inputs("t.csv", dataset.store.schema)[1].to_array(), get_features(dataset))


def test_rows_without_a_target_can_be_dropped(read_source):
    frame = create_frame().astype({"y": float})
    frame.loc[[0, 5, 9], "y"] = np.nan
    with pytest.raises(UserError, match=r"line 2.*2 more.*drop_missing_targets=true"):
        read_source(Csv("t.csv", value=("y",)), frame.to_csv(index=False))
    dataset = read_source(Csv("t.csv", value=("y",), drop_missing_targets=True))
    np.testing.assert_array_equal(dataset.targets.values[:, 0], frame.y.dropna())
    assert (dataset.sample_names[0], dataset.notes) == ("line 3", ["left out 3 rows with no value, first line 2"])


def summarize_rows(frame, statistic, caption):
    return frame.drop(columns="site").agg([statistic]).round(2).assign(site=caption)


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_summary_rows_are_excluded(read_source, options):
    frame = create_frame()
    source = Csv("t.csv", value=("y",))
    expected = get_features(read_source(source, frame.to_csv(index=False)))
    total = summarize_rows(frame, "sum", "Total")
    row_blocks = (frame[:12], frame[12:])
    for blocks in (
        [frame, total],
        [total, frame],
        [frame, summarize_rows(frame, "sum", "")],
        [frame, total, summarize_rows(frame, "mean", "Average"), summarize_rows(frame, "max", "Max")],
        [
            *(block for row_block in row_blocks for block in (row_block, summarize_rows(row_block, "sum", "Subtotal"))),
            total,
        ],
    ):
        dataset = read_source(source, pd.concat(blocks)[frame.columns].to_csv(index=False, **options))
        np.testing.assert_array_equal(get_features(dataset), expected)
        assert "summary row" in dataset.notes[0]


def test_samples_with_summary_words_are_kept(read_source):
    frame = create_frame(200)
    frame.loc[::5, "site"] = "total"
    frame.loc[1::5, "site"] = "average"
    frame.loc[199, "site"] = "Max"
    assert len(read_source(Csv("t.csv", value=("y",)), frame.to_csv(index=False)).digests) == 200
    frame.loc[199, "site"] = "Grand total"
    with pytest.raises(UserError, match="line 201: `Grand total` looks like a totals row"):
        read_source(Csv("t.csv", value=("y",)), frame.to_csv(index=False))


def test_predict_rejects_unknown_categories_and_writes_full_precision(capsys):
    frame = create_frame()
    model = qtlc.loads("model m { features standardize; head ridge }").model("m")
    regressor = qtlc.Regressor(model).fit(frame.drop(columns="y"), frame.y * 1e-9)
    regressor.save("m.safetensors")
    frame.to_csv("known.csv", index=False)
    assert main(["predict", "m.safetensors", "known.csv", "-o", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").y, regressor.predict(frame), rtol=1e-12)
    frame.replace("north", "N").to_csv("unknown.csv", index=False)
    assert main(["predict", "m.safetensors", "unknown.csv"]) == 2
    assert "line 2, column `site`" in " ".join(capsys.readouterr().err.split())
    assert len(qtlc.predict("m.safetensors", "unknown.csv", allow_unknown_categories=True)) == len(frame)


def test_second_table_with_other_category_names_is_rejected(read_source):
    schema = read_source(Csv("a.csv"), create_frame().to_csv(index=False)).store.schema
    store = read_source(Csv("b.csv"), create_frame().replace("north", "N").to_csv(index=False)).store
    with pytest.raises(UserError, match=r"column `site`.*not on `n`"):
        store.convert_to_schema(schema)


def test_multi_label_classification_is_rejected():
    with pytest.raises(qtlc.SpecError, match="multi-label classification is not supported"):
        qtlc.loads('data d = csv("t.csv", label=["a", "b"])\nstudy s { start m; train d }\nmodel m { head linear }')


def test_image_labels_come_from_a_table(read_source, tmp_path):
    (tmp_path / "panels/images").mkdir(parents=True)
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8)):
        Image.fromarray(pixels).save(f"panels/images/p{index // 2}_{index}.png")
    table = tmp_path / "panels/labels.csv"
    source = Folder("panels", labels="labels.csv", group_pattern="^(.*)_")
    for content in (
        "p1_3.png,d\np0_0.png,a\np0_1.png,b\np1_2.png,c\n",
        "Class;id;split\nd;P1_3;test\na;p0_0;train\nb;images\\p0_1.png;train\nc;./images/p1_2.png;test\n",
    ):
        table.write_text(content)
        dataset = read_source(source)
        assert (dataset.targets.values.tolist(), dataset.groups.tolist()) == (list("abcd"), ["p0", "p0", "p1", "p1"])
    assert (dataset.split_ids == TEST).tolist() == [False, False, True, True]
    with pytest.raises(UserError, match=r'labels="labels\.csv"'):
        read_source(Folder("panels"))
    for rows, message in {
        "p0_0,a\n": "no row for 3 images",
        "p0_0,a\np0_0,b\n": "line 3: `p0_0` is also in line 2",
        "p0_0,a\np9,b\n": "line 3: `p9` is not an image",
    }.items():
        table.write_text(f"file,label\n{rows}")
        with pytest.raises(UserError, match=message):
            read_source(source)


@pytest.mark.parametrize("dtype", ["u1", "<u2"])
def test_white_is_zero_tiff_is_inverted_at_any_depth(dtype):
    samples = np.array([[0, 10, 200]], dtype)
    tags = {256: 3, 257: 1, 258: 8 * samples.itemsize, 259: 1, 262: 0, 273: 8, 277: 1, 278: 1, 279: samples.nbytes}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    content = b"II*\0" + struct.pack("<I", 8 + samples.nbytes) + samples.tobytes()
    content += struct.pack("<H", len(tags)) + entries + bytes(4)
    np.testing.assert_array_equal(decode_image("scan.tif", content)[0], np.iinfo(dtype).max - samples)


def test_density_matrices_are_rejected():
    with pytest.raises(UserError, match="density matrices"):
        check_sample_array(np.ones((20, 8, 8), complex), "states.npz", "X")
