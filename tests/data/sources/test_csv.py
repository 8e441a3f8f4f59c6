"""The `csv` source, on the variants of a file that spreadsheets write and on invalid files."""

import numpy as np
import pytest

from qtlc.diagnostics import UserError

VALUES = np.array([[n * 1.25 - 3, 1000.5 + 211 * n, 7 * n % 5] for n in range(16)])
LABELS = ["setosa", "gérbera"] * 8
ROWS = [["length", "mass", "count", "kind"]] + [
    [f"{a:g}", f"{b:g}", f"{c:g}", name] for (a, b, c), name in zip(VALUES, LABELS, strict=True)
]


def format_csv(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def replace_cell(line, column, cell):
    rows = [list(row) for row in ROWS]
    rows[line - 1][column] = cell
    return format_csv(rows)


def add_index_column(column_name, names):
    return format_csv([[first, *row] for first, row in zip([column_name, *map(str, names)], ROWS, strict=True)])


CLEAN_CSV = format_csv()
ROWS_WITH_THOUSANDS_SEPARATORS = [ROWS[0], *([a, f"{float(b):,}", c, name] for a, b, c, name in ROWS[1:])]
VARIANTS = {
    "clean": CLEAN_CSV,
    "byte-order mark and CRLF": "\ufeff" + format_csv(end="\r\n"),
    "old Mac line ends": format_csv(end="\r"),
    "tabs": format_csv(separator="\t"),
    "semicolons": format_csv(separator=";"),
    "decimal commas": format_csv(separator=";").replace(".", ","),
    "quoted decimal commas": format_csv([[f'"{cell.replace(".", ",")}"' for cell in row] for row in ROWS]),
    "thousands": format_csv([[f'"{cell}"' for cell in row] for row in ROWS_WITH_THOUSANDS_SEPARATORS]),
    "German thousands": format_csv(ROWS_WITH_THOUSANDS_SEPARATORS, ";").translate(str.maketrans(".,", ",.")),
    "separator line": "sep=;\n" + format_csv(separator=";"),
    "title": "Flowers, by kind,,\nkind,\n\n" + CLEAN_CSV,
    "blank rows": format_csv(end="\n,,,\n\n"),
    "empty columns": format_csv([["", *row, "", ""] for row in ROWS]),
    "spaces and case": format_csv([[cell.upper() for cell in ROWS[0]], *ROWS[1:]], " , "),
    "label first": format_csv([[row[3], *row[:3]] for row in ROWS]),
    "repeated header": format_csv([*ROWS[:9], ROWS[0], *ROWS[9:]]),
    "minus sign and decomposed accents": CLEAN_CSV.replace("-", "−").replace("é", "e\u0301"),
    "a named, empty column": format_csv([[*row, "" if n else "remarks"] for n, row in enumerate(ROWS)]),
    "spaces": format_csv(separator="  "),
    "pandas index": add_index_column("", [9 * n % 16 for n in range(16)]),
    "row numbers": add_index_column("No.", range(1, 17)),
    "text identifiers": add_index_column("sample_id", [f"S{n}" for n in range(16)]),
}


@pytest.fixture
def load_csv(load_data, tmp_path):
    def write_and_load(content, label="kind", **arguments):
        (tmp_path / "plants.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_data("csv", "plants.csv", label=label, **arguments)

    return write_and_load


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variants_give_the_same_splits_as_the_clean_file(load_csv, variant):
    clean = load_csv(CLEAN_CSV)
    splits = load_csv(VARIANTS[variant])
    assert splits.classes == ("gérbera", "setosa")
    for split, expected in ((splits.train, clean.train), (splits.test, clean.test)):
        np.testing.assert_array_equal(split.to_array(), VALUES[expected.indices])
        assert [splits.classes[label] for label in split.labels] == [LABELS[index] for index in expected.indices]


def test_excluded_index_column_gets_a_note(load_csv):
    assert load_csv(VARIANTS["row numbers"]).notes == ("plants.csv: left out column `No.`, which only names the rows",)


def test_default_label_column_is_found_when_a_label_is_also_a_default_name(load_csv):
    content = add_index_column("", range(16)).replace("kind", "Class").replace("setosa", "y").replace("gérbera", "n")
    splits = load_csv(content, label=None)
    assert (splits.classes, splits.train.schema.columns) == (("n", "y"), ("length", "mass", "count"))


def test_numeric_labels_match_by_value_and_sort_as_numbers(load_csv):
    content = CLEAN_CSV.replace("setosa", "10.0", 3).replace("setosa", "10").replace("gérbera", "2")
    assert load_csv(content).classes == ("2", "10")


def test_split_column_defines_the_split(load_csv):
    rows = [[*row, split_name] for row, split_name in zip(ROWS, ["split"] + ["Test"] * 6 + ["train"] * 10, strict=True)]
    np.testing.assert_array_equal(load_csv(format_csv(rows)).test.to_array(), VALUES[:6])


def test_labels_that_differ_in_case_can_be_declared_different(load_csv):
    content = CLEAN_CSV.replace("setosa", "A").replace("gérbera", "a")
    assert load_csv(content, classes=["a", "A"]).classes == ("a", "A")


INVALID_FILES = {
    r"line 6, column `kind`: the label is missing": replace_cell(6, 3, " "),
    r"line 3, column `count`: `#DIV/0!` is not a number": replace_cell(3, 2, "#DIV/0!"),
    r"`1_0` is not a number": replace_cell(3, 2, "1_0"),
    r"1e\+60 is too large": replace_cell(3, 2, "1e60"),
    r"line 9, column `length`: `0,5` has another decimal mark": replace_cell(9, 0, '"0,5"'),
    r"line 9: 5 cells under a header of 4": replace_cell(9, 0, "0,5"),
    r"line 2, column `a`: `1.234` could be 1.234 or 1234": "a;kind\n1.234;x\n987;y\n",
    r"`1,234` could be 1234 or 1.234": 'a,kind\n"1,234",x\n987,y\n',
    r"differ only in case or a full stop: `Setosa`, `setosa`": replace_cell(2, 3, "Setosa"),
    r"`setosa`, `setosa.`": replace_cell(2, 3, "setosa."),
    r"several columns are named `mass`": replace_cell(1, 0, "Mass"),
    r"column 2 has values and no name": replace_cell(1, 1, ""),
    r"has no column `kind`: did you mean `kinds`": replace_cell(1, 3, "kinds"),
    r"one class only \(`setosa`\)": CLEAN_CSV.replace("gérbera", "setosa"),
    r"no test samples": "a,kind\n5,x\n7,y\n9,z\n",
    r"no column of features": "id,kind\n5,x\n7,y\n",
    r"a header and no rows": format_csv(ROWS[:1]),
    r"is empty": "",
    r"is not UTF-8 text": CLEAN_CSV.encode("cp1252"),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_files_are_reported_with_their_location(load_csv, message):
    with pytest.raises(UserError, match=rf"plants\.csv.*{message}"):
        load_csv(INVALID_FILES[message])


@pytest.mark.parametrize("cell", ["", "NaN", "?", "NA", "-"])
def test_missing_value_spellings_are_recognized(load_csv, cell):
    splits = load_csv(replace_cell(4, 1, cell))
    assert splits.train.missing_value_messages + splits.test.missing_value_messages == [
        "plants.csv, line 4, column `mass`: a value is missing"
    ]
