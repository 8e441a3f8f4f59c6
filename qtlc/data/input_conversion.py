"""Converting new samples to the input of a fitted model, as its `InputSchema` specifies.

The estimators, `qtlc predict` and exported modules all use these functions. Exported modules copy this code.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from qtlc.data.images.decoding import decode_image
from qtlc.data.images.pixels import convert_channels, scale_decoded_image, scale_images, scale_rows, to_channels_first
from qtlc.data.names import format_name_list, normalize_column_name
from qtlc.data.numpy_files import SAMPLE_ARRAY_NAMES, check_sample_array, find_arrays_by_split, load_arrays
from qtlc.data.tabular.cells import Cells, convert_cells
from qtlc.data.tabular.columns import (
    Column,
    ColumnCells,
    RowLocator,
    describe_unknown_categories,
    encode_columns,
    list_parse_errors,
    parse_columns,
    raise_for_problems,
)
from qtlc.data.tabular.file_formats import FORMATS_BY_SUFFIX, TableFile, TableOptions, open_table
from qtlc.data.tabular.number_parsing import is_number_text
from qtlc.data.tabular.raw_table import (
    RawTable,
    TableHeader,
    create_numbered_header,
    find_header,
    get_first_row,
    read_data_rows,
)
from qtlc.data.text_conversion import prepare_texts, read_texts
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema, PixelScale

if TYPE_CHECKING:
    import pandas as pd

ARRAY_SUFFIXES = (".npy", ".npz")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *FORMATS_BY_SUFFIX)


@dataclass(frozen=True)
class InputOptions(TableOptions):
    """Options for reading new samples from a table.

    Attributes:
        allow_unknown_categories: If true, a category that the model was not trained on is zero in every one-hot
            feature. If false, it is an error.
    """

    allow_unknown_categories: bool = False


def prepare_table(
    samples: ArrayLike | pd.DataFrame,
    schema: InputSchema,
    pixels: PixelScale | None = None,
    name: str = "X",
    options: InputOptions | None = None,
) -> np.ndarray:
    """Convert table rows, texts or state vectors to a model's input. Named columns are matched by name.

    Args:
        samples: An array, a list or a data frame. A single row is a batch of one.
        schema: The model's input schema.
        pixels: The range to map to [0, 1], in place of `schema.pixels`.
        name: The name of `samples` in error messages.
        options: How to treat unknown categories.

    Returns:
        float64 rows (N, F), strings (N, 1) or complex64 state vectors (N, 2^n).

    Raises:
        UserError: If `samples` does not fit `schema`.
    """
    if schema.kind == "text":
        return prepare_texts(samples, schema.columns[0], name)
    if is_data_frame(samples):
        column_names, column_cells = extract_frame_columns(samples)
    else:
        values = np.asarray(samples, dtype=object) if schema.categories else convert_to_array(samples, name)
        if values.ndim == 1 and schema.shape != (1,):
            values = values[None]
        if schema.kind == "state" or not schema.columns:
            return _prepare_numeric_rows(values, schema, pixels, name)
        if values.ndim > 2 or values.dtype.kind == "c":
            raise UserError(f"{name} has samples of shape {values.shape[1:]}, and the model takes rows of a table")
        column_names = None
        column_cells = [convert_cells(column) for column in values.reshape(len(values), -1).T]

    def locate_row(row: int) -> str:
        return f"{name}[{row}]"

    columns = _select_columns(column_names, column_cells, schema, name, locate_row)
    return _encode_rows(columns, schema, pixels, name, locate_row, options or InputOptions())


def prepare_images(
    samples: ArrayLike, schema: InputSchema, pixels: PixelScale | None = None, name: str = "X"
) -> np.ndarray | list[np.ndarray]:
    """Convert images to a model's input.

    Args:
        samples: An array or a list of images, with channels first, last or absent. A single image is a batch of one.
            Greyscale images may also be flattened to rows.
        schema: The model's input schema.
        pixels: The range to map to [0, 1], in place of `schema.pixels`.
        name: The name of `samples` in error messages.

    Returns:
        A float32 array (N, C, H, W), or a list of (C, H, W) arrays if the images differ in size.

    Raises:
        UserError: If `samples` are not images, or if their pixel scale is ambiguous.
    """
    if isinstance(samples, list | tuple) and len({np.shape(image) for image in samples}) > 1:
        return [prepare_images([image], schema, pixels, f"{name}[{index}]")[0] for index, image in enumerate(samples)]
    values = convert_to_array(samples, name)
    channel_count, height, width = schema.shape
    has_channel_axis = values.ndim == 3 and channel_count != 1 and channel_count in (values.shape[0], values.shape[2])
    is_gray_stack = values.shape[1:] == (height, width) and values.shape[0] != channel_count
    is_single_gray_image = values.shape == (height, width) or (values.ndim == 2 and height is None)
    if is_single_gray_image or (has_channel_axis and not is_gray_stack):
        values = values[None]
    elif height and width and channel_count == 1 and values.ndim <= 2 and values.shape[-1:] == (height * width,):
        values = values.reshape(-1, height, width)
    if values.ndim < 3:
        expected_shape = " × ".join(str(size or "any") for size in schema.shape)
        raise UserError(
            f"{name} has samples of shape {values.shape[1:]}, and the model takes images of {expected_shape}"
        )
    check_sample_array(values, name, name)
    images = values if values.shape[1:] == schema.shape else to_channels_first(values, name)
    return convert_channels(scale_images(images, pixels or schema.pixels, name), channel_count or 3)


def read_image(path: Path, schema: InputSchema, pixels: PixelScale | None = None) -> np.ndarray:
    """Read the image file at `path` as a float32 (C, H, W) input for `schema`. `pixels` overrides its bit depth."""
    image = scale_decoded_image(decode_image(str(path)), schema.pixels, pixels, str(path))
    return convert_channels(image, schema.shape[0] or 3)


def read_array(path: Path) -> tuple[str, np.ndarray]:
    """Return the name and values of the sample array in the NumPy file at `path`, or of its last split's array."""
    arrays = load_arrays(path)
    names = list(find_arrays_by_split(path, list(arrays), SAMPLE_ARRAY_NAMES).values())
    if not names and len(arrays) != 1:
        raise UserError(f"{path} holds {format_name_list(list(arrays))}; name the array to classify `X`")
    name = names[-1] if names else next(iter(arrays))
    return name, arrays[name]


def read_table(
    path: Path, schema: InputSchema, pixels: PixelScale | None = None, options: InputOptions | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Read a table file as a model's input. The file may have additional columns, and any column order.

    Args:
        path: The file, whose suffix gives its format.
        schema: The model's input schema.
        pixels: The range to map to [0, 1], in place of `schema.pixels`.
        options: How to read the file, and how to treat unknown categories.

    Returns:
        The line number of each row, shape (N,), and the encoded rows, shape (N, F), or texts, shape (N, 1).

    Raises:
        UserError: If the file cannot be parsed or does not fit `schema`.
    """
    if schema.kind == "text":
        return read_texts(path, schema, options or InputOptions())
    header, table = read_input_table(path, schema, options)
    return table.lines, encode_table(header, table, schema, pixels, options)


def read_input_table(
    path: Path, schema: InputSchema, options: InputOptions | None, text_names: Sequence[str] = ()
) -> tuple[TableHeader, RawTable]:
    """Read the cells of the file at `path`. The categories of `schema` and the columns `text_names` remain text."""
    file_format = FORMATS_BY_SUFFIX.get(path.suffix.lower(), "csv")
    header = _find_input_header(list(open_table(path, file_format, options or InputOptions())), schema)
    column_names = None if schema.file_width else header.cells
    indices = _find_column_indices(column_names, len(header.cells), schema, header.file.name)
    text_columns = [index for index, categories in zip(indices, schema.categories, strict=False) if categories]
    normalized_names = set(map(normalize_column_name, text_names))
    text_columns += [
        index for index, name in enumerate(header.cells) if normalize_column_name(name) in normalized_names
    ]
    return header, read_data_rows(header, text_columns)


def encode_table(
    header: TableHeader, table: RawTable, schema: InputSchema, pixels: PixelScale | None, options: InputOptions | None
) -> np.ndarray:
    """Return the rows (N, F) for `schema` of the `table` and `header` that `read_input_table` read."""
    file = header.file
    column_names = None if schema.file_width else header.cells
    columns = _select_columns(
        column_names, table.columns, schema, file.name, table.locate_row, file.may_use_decimal_comma
    )
    return _encode_rows(columns, schema, pixels, file.name, table.locate_row, options or InputOptions())


def parse_pixel_range(pixels: ArrayLike | None) -> PixelScale | None:
    """Convert the argument `pixels`, which is None or the values [black, white], to a pixel scale."""
    if pixels is None:
        return None
    bounds = np.ravel(pixels)
    if bounds.shape != (2,) or bounds.dtype.kind not in "iuf" or not -np.inf < bounds[0] < bounds[1] < np.inf:
        raise UserError(f"`pixels` takes the values of black and of white, such as [0, 255], and is given {pixels!r}")
    return PixelScale("range", high=float(bounds[1]), low=float(bounds[0]))


def is_data_frame(value: object) -> TypeGuard[pd.DataFrame]:
    """Return whether `value` is a pandas data frame, without importing pandas."""
    return hasattr(value, "columns") and hasattr(value, "iloc")


def extract_frame_columns(frame: pd.DataFrame) -> tuple[list[str] | None, list[Cells]]:
    """Return the column names of `frame`, or None if no name is a string, and the cells of each column."""
    column_cells = [convert_cells(series) for _, series in frame.items()]
    if not any(isinstance(name, str) for name in frame.columns):
        return None, column_cells
    return [str(name) for name in frame.columns], column_cells


def convert_to_array(samples: ArrayLike, name: str) -> np.ndarray:
    """Return `samples` as an array, or raise a `UserError` that mentions `name` if they are ragged."""
    try:
        return np.asarray(samples)
    except ValueError:
        raise UserError(f"the samples of {name} differ in length") from None


def _prepare_numeric_rows(values: np.ndarray, schema: InputSchema, pixels: PixelScale | None, name: str) -> np.ndarray:
    """Check the rows or state vectors `values` against `schema`, and convert them to its dtype and scale."""
    if values.dtype == object:
        values = np.where(values == None, np.nan, values).astype(float)  # noqa: E711, as the comparison is elementwise
    check_sample_array(values, name, name)
    if values.ndim == 1:
        values = values[:, None]
    if values.shape[1:] != schema.shape or (values.dtype.kind == "c" and schema.kind != "state"):
        raise UserError(
            f"{name} has samples of shape {values.shape[1:]}, and the model takes {schema.kind}s of {schema.shape[0]}"
        )
    return values.astype(np.complex64) if schema.kind == "state" else scale_rows(values, pixels or schema.pixels)


def _find_input_header(files: Sequence[TableFile], schema: InputSchema) -> TableHeader:
    """Return the header that has the columns of `schema`, among the interpretations `files` of one table."""
    first_row = get_first_row(files[0])
    if files[0].has_schema:
        return first_row
    if schema.file_width:
        return create_numbered_header(files[0])
    if schema.columns:
        expected_names = set(map(normalize_column_name, schema.columns))
        return find_header(files, lambda names: expected_names <= set(names)) or first_row
    names = [cell.strip() for cell in first_row.cells if cell.strip()]
    if any(map(is_number_text, names)) and names != [str(index) for index in range(len(names))]:
        raise UserError(f"{files[0].name} has no header; add a first row that names the columns")
    return first_row


def _select_columns(
    column_names: Sequence[str] | None,
    column_cells: Sequence[Cells],
    schema: InputSchema,
    name: str,
    locate_row: RowLocator,
    may_use_decimal_comma: bool = False,
) -> list[Column]:
    """Pick the columns of `schema` from `column_cells`, and parse them."""
    indices = _find_column_indices(column_names, len(column_cells), schema, name)
    categorical_flags = [categories is not None for categories in schema.categories] or [False] * len(indices)
    titles = schema.columns or [column_names[index] if column_names else str(index + 1) for index in indices]
    selected = [
        ColumnCells(title, column_cells[index], is_categorical)
        for title, index, is_categorical in zip(titles, indices, categorical_flags, strict=True)
    ]
    columns, problems = parse_columns(selected, locate_row, may_use_decimal_comma)
    raise_for_problems(list_parse_errors(columns) + problems)
    return columns


def _encode_rows(
    columns: Sequence[Column],
    schema: InputSchema,
    pixels: PixelScale | None,
    name: str,
    locate_row: RowLocator,
    options: InputOptions,
) -> np.ndarray:
    """Encode `columns` as rows for `schema`. The rows of an image model are left for `prepare_images` to scale."""
    if not options.allow_unknown_categories:
        hint = "correct the values, or give `predict` `allow_unknown_categories` to encode them as no category"
        problems = describe_unknown_categories(columns, schema, slice(None), locate_row)
        raise_for_problems([f"{problem}; {hint}" for problem in problems])
    rows = encode_columns(columns, schema)
    return rows if schema.kind == "image" else _prepare_numeric_rows(rows, schema, pixels, name)


def _find_column_indices(
    column_names: Sequence[str] | None, column_count: int, schema: InputSchema, name: str
) -> list[int]:
    """Return the index of each column of `schema` in the table `name`, whose `column_names` may be unknown."""
    if not schema.columns:
        if column_names is None:
            return list(range(column_count))
        # A column with no name is a row index.
        return [
            index for index, title in enumerate(column_names) if normalize_column_name(title) not in ("", "unnamed: 0")
        ]
    if column_names is None or (schema.file_width and not set(schema.columns) <= set(column_names)):
        if column_count == len(schema.columns):
            return list(range(column_count))
        if column_count == schema.file_width:
            return [int(column) - 1 for column in schema.columns]
        raise UserError(
            f"{name} has {column_count} columns, and the model takes {len(schema.columns)}: "
            f"{format_name_list(schema.columns)}"
        )
    normalized_names = list(map(normalize_column_name, column_names))
    absent = [column for column in schema.columns if normalize_column_name(column) not in normalized_names]
    if absent:
        raise UserError(f"{name} lacks columns that the model was trained on: {format_name_list(absent)}")
    repeated = [column for column in schema.columns if normalized_names.count(normalize_column_name(column)) > 1]
    if repeated:
        raise UserError(f"{name}: several columns are named {format_name_list(repeated)}; give each its own name")
    return [normalized_names.index(normalize_column_name(column)) for column in schema.columns]
