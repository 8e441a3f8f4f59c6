"""Reading the table that `folder(labels=)` names, which has columns of file names, labels and optionally splits."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from qtlc.data.images.directory_layout import ImageRole, get_split_of_directory
from qtlc.data.names import SPLITS_BY_NAME, TRAIN, format_name_list, normalize_column_name, normalize_label
from qtlc.data.tabular.cells import encode_text
from qtlc.data.tabular.column_roles import DEFAULT_LABEL_COLUMN_NAMES, SPLIT_COLUMN_NAMES
from qtlc.data.tabular.file_formats import FORMATS_BY_SUFFIX, TableOptions, open_table
from qtlc.data.tabular.raw_table import RawTable, get_first_row, read_data_rows
from qtlc.data.tabular.validation import check_filled_column
from qtlc.diagnostics import UserError, format_count


def read_image_labels(
    path: Path, root: Path, names: Sequence[str], dropped_names: Sequence[str], group: str | bool | None
) -> list[ImageRole]:
    """Read the role of each image from a table of labels.

    Args:
        path: The table file.
        root: The image directory.
        names: The paths of the images, relative to `root`. Each needs exactly one row.
        dropped_names: The paths of the files that `drop=` excludes, which may have rows too.
        group: The value of `group=`. If it is true, each image's innermost directory is its group.

    Raises:
        UserError: If the label column is ambiguous, or if rows and images do not correspond one to one.
    """
    images_by_variant = defaultdict(list)
    for name in (*names, *dropped_names):
        for variant in _list_path_variants(root.name, name):
            images_by_variant[variant].append(name)
    header = get_first_row(next(open_table(path, FORMATS_BY_SUFFIX.get(path.suffix.lower(), "csv"), TableOptions())))
    if not header.file.has_schema and any(_normalize_path(cell) in images_by_variant for cell in header.cells):
        # The first row names an image, so the file has no header.
        header = header._replace(line=header.line - 1, cells=[str(index + 1) for index in range(len(header.cells))])
    table = read_data_rows(header, range(len(header.cells)))
    columns = [[texts[code].strip() for code in codes] for codes, texts in map(encode_text, table.columns)]
    column_names = [normalize_column_name(cell) for cell in header.cells]

    # Numeric labels can match names such as `1.png` too, but they match fewer distinct names than the file column.
    match_counts = [len(set(map(_normalize_path, cells)) & images_by_variant.keys()) for cells in columns]
    file_index = int(np.argmax(match_counts))
    split_indices = [
        index
        for index, cells in enumerate(columns)
        if column_names[index] in SPLIT_COLUMN_NAMES and {cell.lower() for cell in cells} <= SPLITS_BY_NAME.keys()
    ]
    other_indices = [
        index for index, name in enumerate(column_names) if name and index not in (file_index, *split_indices)
    ]
    label_indices = [index for index in other_indices if column_names[index] in DEFAULT_LABEL_COLUMN_NAMES]
    label_indices = label_indices or other_indices
    if len(label_indices) != 1:
        raise UserError(
            f"{path} needs a column of file names and one of labels, and has {format_name_list(header.cells)}; "
            "name the column of labels `label`"
        )
    (label_index,) = label_indices
    check_filled_column(table, label_index, header.cells[label_index], "label")

    rows_by_name = _match_rows(table, columns[file_index], images_by_variant, root)
    unlabeled_names = [name for name in names if name not in rows_by_name]
    if unlabeled_names:
        raise UserError(
            f"{path} has no row for {format_count(len(unlabeled_names), 'image')} "
            f"({format_name_list(unlabeled_names, 3)}); add their labels, or leave them out with `drop=`"
        )
    roles = []
    for name in names:
        row = rows_by_name[name]
        directories = PurePosixPath(name).parts[:-1]
        # A split column takes precedence over a split directory.
        split_ids = [SPLITS_BY_NAME[columns[index][row].lower()] for index in split_indices]
        split_ids += [split_id for split_id in map(get_split_of_directory, directories) if split_id is not None]
        subdirectory = directories[-1] if group and directories else ""
        roles.append(ImageRole(split_ids[0] if split_ids else TRAIN, columns[label_index][row], subdirectory))
    return roles


def _match_rows(
    table: RawTable, file_cells: Sequence[str], images_by_variant: dict[str, list[str]], root: Path
) -> dict[str, int]:
    """Return the row of `table` for each image that `file_cells` name. Each cell must name one new image."""
    rows_by_name: dict[str, int] = {}
    for row, cell in enumerate(file_cells):
        images = images_by_variant.get(_normalize_path(cell), [])
        if len(images) != 1:
            problem = f"could be any of {format_name_list(images, 3)}" if images else f"is not an image in {root}"
            raise UserError(f"{table.locate_row(row)}: `{cell}` {problem}; write its path below that directory")
        first_row = rows_by_name.setdefault(images[0], row)
        if first_row != row:
            raise UserError(
                f"{table.locate_row(row)}: `{cell}` is also in {table.file.row_unit} {table.lines[first_row]}; "
                "give each image one row, as multi-label classification is not supported"
            )
    return rows_by_name


def _list_path_variants(root_name: str, name: str) -> set[str]:
    """Return the normalised forms of `root_name`/`name`, with or without leading directories and the extension."""
    components = _normalize_path(f"{root_name}/{name}").split("/")
    paths = {"/".join(components[start:]) for start in range(len(components))}
    return paths | {path.rpartition(".")[0] for path in paths}


def _normalize_path(text: str) -> str:
    return normalize_label(text.strip().replace("\\", "/").removeprefix("./"))
