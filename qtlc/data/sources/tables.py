"""The `csv`, `excel`, `parquet` and `arff` sources."""

from dataclasses import KW_ONLY, field
from typing import Annotated

from qtlc.data.dataset import RawDataset
from qtlc.data.tabular.column_roles import (
    LocatedFile,
)
from qtlc.data.tabular.file_formats import FORMATS_BY_SUFFIX, TableOptions, is_separator, open_table
from qtlc.data.tabular.table_reading import read_table_dataset
from qtlc.data.tabular.table_roles import TableRoles
from qtlc.diagnostics import UserError
from qtlc.ir.base.arguments import (
    TEXT,
    ArgumentType,
    Flag,
    Text,
    make_integer_type,
    make_predicate_type,
)


def _convert_sheet(value: object, call: object) -> object:
    argument_type = TEXT if isinstance(value, str) else make_integer_type(0)
    return argument_type.convert(value, call)


FieldSeparator = Annotated[str, make_predicate_type('one character, `"tab"` or `"whitespace"`', is_separator)]
SheetName = Annotated[int | str, ArgumentType("a sheet's name, or its index from 0", _convert_sheet)]


class TableSource(TableRoles):
    """The base class of the table sources. Its `word` is the name of the file format."""

    def get_table_options(self) -> TableOptions:
        """Return the separator, encoding and sheet with which to open the file."""
        return TableOptions()

    def read(self, location: LocatedFile) -> RawDataset:
        path, _ = location
        file_format = FORMATS_BY_SUFFIX.get(path.suffix.lower(), self.word)
        if file_format != self.word:
            raise UserError(f'{path} is in {file_format} format; read it with `{file_format}("{self.path}")`')
        return read_table_dataset(path, list(open_table(path, self.word, self.get_table_options())), self)


class Csv(TableSource):
    """A table with a row for each sample. `label` names the column of class labels, or `value` the columns of
    regression targets. `group` names a column whose equal values stay in one split, and `group_pattern` captures the
    part of each value that is the group. `time` names a column that makes the split chronological. `independent=true`
    states that the rows are independent, although neighbouring rows are similar. `drop` excludes columns, `keep` makes
    them features even if they look like identifiers, and `categories` encodes them one-hot. `drop_missing_targets=true`
    excludes rows with a missing label or regression target. With `header=false` the columns are named "1", "2", ...,
    and the last is the label. `text` names a column of texts, which are then the samples, for `text_embedding`.
    With `window`, a sample is that many consecutive rows of a time series, and its target is `horizon` steps after the
    last of them. `group` then distinguishes several series, and `allow_gaps=true` accepts missing steps.
    `test_from` is the time at which the test period begins. `unrelated=true` states that these series tell nothing
    about those of other sources, so that a model may train on one during the test period of another."""

    word = "csv"

    _: KW_ONLY
    header: Flag | None = None
    separator: FieldSeparator | None = None
    encoding: Text = "utf-8"

    def get_table_options(self) -> TableOptions:
        return TableOptions(self.separator, self.encoding)

    def get_header_flag(self) -> bool | None:
        return self.header


class Excel(TableSource):
    """One `sheet` of an Excel workbook, with the arguments of `csv`. It needs the extra `qtlc[excel]`."""

    word = "excel"

    _: KW_ONLY
    header: Flag | None = None
    sheet: SheetName = 0

    def get_table_options(self) -> TableOptions:
        return TableOptions(sheet=self.sheet)

    def get_header_flag(self) -> bool | None:
        return self.header


class Parquet(TableSource):
    """A Parquet file, with the arguments of `csv`. It needs the extra `qtlc[parquet]`."""

    word = "parquet"


class Arff(TableSource):
    """A dense ARFF file, with the arguments of `csv`. Nominal attributes are categorical. By default the label is the
    attribute called `class`, or else the last attribute."""

    word = "arff"
    has_positional_label = True

    encoding: Text = field(default="utf-8", kw_only=True)

    def get_table_options(self) -> TableOptions:
        return TableOptions(encoding=self.encoding)
