"""Finding the header of a labelled table, and the column of its labels."""

from collections import Counter
from collections.abc import Sequence

from qtlc.data.names import format_name_list, normalize_column_name
from qtlc.data.tabular.cells import Cells, TextCells
from qtlc.data.tabular.column_roles import (
    DEFAULT_LABEL_COLUMN_NAMES,
    check_named_columns,
)
from qtlc.data.tabular.file_formats import TableFile
from qtlc.data.tabular.number_parsing import is_number_text
from qtlc.data.tabular.raw_table import (
    RawTable,
    TableHeader,
    create_numbered_header,
    find_header,
    get_first_row,
)
from qtlc.data.tabular.table_roles import TableRoles
from qtlc.diagnostics import UserError, suggest_name

_NO_HEADER_HINT = "if the file has no header, write `header=false`"


def find_label_column(files: Sequence[TableFile], source: TableRoles) -> tuple[TableHeader, int]:
    """Return the header among `files`, and the index of the label column or of the first regression target."""
    label = source.label or next(iter(source.value), None)
    file = files[0]
    if source.get_header_flag() is False:
        numbered_header = create_numbered_header(file)
        if len(numbered_header.cells) < 2:
            raise UserError(f"{file.name} has one column only")
        check_named_columns(source, numbered_header.cells, file.name, label=source.label, value=source.value)
        return numbered_header, int(label or len(numbered_header.cells)) - 1
    first_row = get_first_row(file)
    if source.has_positional_label and label is None:
        names = [normalize_column_name(cell) for cell in first_row.cells]
        return first_row, names.index("class") if "class" in names else len(names) - 1

    expected_names = DEFAULT_LABEL_COLUMN_NAMES if label is None else (normalize_column_name(label),)
    header = find_header(files, lambda names: len(names) > 1 and any(name in names for name in expected_names))
    if header is None:
        raise _create_missing_label_error(first_row, label)
    label_indices = [index for index, cell in enumerate(header.cells) if normalize_column_name(cell) in expected_names]
    if source.get_header_flag() is None and _can_be_data_row(header, first_row, label_indices[0]):
        raise _create_header_error(header, label_indices[0])
    if len(label_indices) > 1:
        candidates = format_name_list([header.cells[index] for index in label_indices])
        raise UserError(f"{header.location}: {candidates} could each hold the labels; name one with `label=`")
    return header, label_indices[0]


def _can_be_data_row(header: TableHeader, first_row: TableHeader, label_index: int) -> bool:
    """Return whether `header` may be a sample: it follows a numeric `first_row`, or its label cell is a number."""
    filled_count = len([cell for cell in first_row.cells if cell.strip()])
    is_first_row_data = filled_count == len(header.cells) > 2 and any(map(is_number_text, first_row.cells[1:]))
    if first_row.line < header.line and is_first_row_data:
        return True
    has_default_names = [cell.strip() for cell in header.cells] == [str(index) for index in range(len(header.cells))]
    return is_number_text(header.cells[label_index]) and not has_default_names  # pandas writes 0, 1, 2, ...


def _create_missing_label_error(first_row: TableHeader, label: str | None) -> UserError:
    """Return the error for a file that starts with `first_row`, and has no column `label` or default label column."""
    file = first_row.file
    names = [cell.strip() for cell in first_row.cells if cell.strip()]
    if len(names) <= 1:
        problem = "has one column only"
    elif label is None:
        problem = "needs `label=` to name its column of labels"
    else:
        problem = f"has no column `{label}`"
    hint = (label and suggest_name(label, names)) or f"its header seems to be {format_name_list(names)}"
    if not file.has_schema and any(map(is_number_text, names)):
        hint += f"; {_NO_HEADER_HINT}"
    return UserError(f"{file.name} {problem}: {hint}")


def _create_header_error(header: TableHeader, label_index: int) -> UserError:
    return UserError(
        f"{header.location}: this row, with `{header.cells[label_index].strip()}`, could be the header or a sample; "
        f"{_NO_HEADER_HINT}, and otherwise `header=true`"
    )


def check_header_is_unique(header: TableHeader, table: RawTable, label_index: int) -> None:
    """Check that the name of the column at `label_index` is not also one of its cells, as in a file with no header."""
    if _has_cell(table.columns[label_index], normalize_column_name(header.cells[label_index])):
        raise _create_header_error(header, label_index)


def _has_cell(cells: Cells, normalized_name: str) -> bool:
    """Return whether one of `cells` is the text `normalized_name`, compared as a column name."""
    return isinstance(cells, TextCells) and normalized_name in map(normalize_column_name, cells.texts)


def check_column_names(header: TableHeader, indices: list[int]) -> None:
    """Check that the columns of `header` at `indices` have distinct names. Only the first may have none."""
    names = [header.cells[index].strip() for index in indices]
    for index, name in zip(indices, names, strict=True):
        if index > 0 and not name:
            raise UserError(f"{header.location}: column {index + 1} has values and no name; name it or remove it")
    repeated_names = [name for name, count in Counter(map(normalize_column_name, names)).items() if count > 1]
    if repeated_names:
        raise UserError(
            f"{header.location}: several columns are named {format_name_list(repeated_names)}; give each its own name"
        )
