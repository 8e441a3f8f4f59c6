"""The source arguments that give the columns of a table their roles, such as `group=`, `drop=` and `time=`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from pathlib import Path

from qtlc.data.grouping import GroupPattern
from qtlc.data.names import format_name_list, normalize_column_name
from qtlc.data.paths import FileSignature, SearchPaths, get_file_signature
from qtlc.diagnostics import UserError, suggest_name
from qtlc.ir.base.arguments import ColumnName, Flag, GroupName, Names, Text
from qtlc.ir.base.source import Source

DEFAULT_LABEL_COLUMN_NAMES = ("label", "labels", "class", "target", "y")
SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition")
_COMPATIBLE_ARGUMENTS = ({"keep", "categories"}, {"drop", "group"}, {"drop", "time"})  # may name the same column

LocatedFile = tuple[Path, FileSignature]


class ColumnRoles(Source):
    """The base class of sources that read one file, which may hold a table.

    Attributes:
        path: The file's path, as written in the spec.
        group: The column or array that identifies groups. False states that there are none, and None leaves it open.
        drop: Columns to exclude.
        keep: Columns to use as features, although they look like row numbers or group identifiers.
        categories: Columns to encode one-hot.
        time: The column or array of times, which makes the split chronological.
        group_pattern: A regular expression that captures the group from each value of `group`.
        independent: Whether the samples are declared independent, which disables the dependence test.
    """

    path: Text
    _: KW_ONLY
    group: GroupName | None = None
    drop: Names = ()
    keep: Names = ()
    categories: Names = ()
    time: ColumnName | None = None
    group_pattern: GroupPattern | None = None
    independent: Flag = False

    def validate_arguments(self) -> None:
        if self.group_pattern and not self.group:
            self.raise_error("`group_pattern=` needs `group=`", "name the column that the pattern applies to")
        if self.time and self.independent:
            self.raise_error("`time=` and `independent=true` contradict each other", "leave out one of them")

    def locate(self, search_paths: SearchPaths) -> LocatedFile:
        path = search_paths.find(self.path)
        return path, get_file_signature(path)


def check_named_columns(
    source: ColumnRoles,
    column_names: Sequence[str],
    location: str,
    **other_arguments: str | bool | tuple[str, ...] | None,
) -> None:
    """Check that every column that the spec names exists, and has only one role.

    Args:
        source: The source, whose `drop`, `keep` and `categories` are checked.
        column_names: The names of the table's columns.
        location: The beginning of the error message, such as the file's path.
        **other_arguments: The values of further arguments that name columns, such as `label`.

    Raises:
        UserError: If a column is absent, or is named by two incompatible arguments.
    """
    columns_by_argument = {
        argument: value if isinstance(value, tuple) else (str(value),)
        for argument, value in other_arguments.items()
        if value
    }
    columns_by_argument |= {"drop": source.drop, "keep": source.keep, "categories": source.categories}
    normalized_names = set(map(normalize_column_name, column_names))
    arguments_by_column: dict[str, str] = {}
    for argument, columns in columns_by_argument.items():
        for column in columns:
            if normalize_column_name(column) not in normalized_names:
                hint = suggest_name(column, column_names) or f"its columns are {format_name_list(column_names)}"
                raise UserError(f"{location} has no column `{column}` for `{argument}=`: {hint}")
            first_argument = arguments_by_column.setdefault(normalize_column_name(column), argument)
            if first_argument != argument and {first_argument, argument} not in _COMPATIBLE_ARGUMENTS:
                raise UserError(f"{location}: column `{column}` is named in both `{first_argument}=` and `{argument}=`")
