"""Splits of samples that come from no `data` declaration: an estimator's training data, and inputs for prediction."""

import os
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from qtlc.data import input_conversion
from qtlc.data.hashing import compute_digest, hash_columns, pack_digests
from qtlc.data.images.decoding import IMAGE_SUFFIXES
from qtlc.data.images.file_store import ImageFileStore, read_image_metadata
from qtlc.data.images.listing import list_directory, list_image_names
from qtlc.data.images.pixels import check_bit_depth_scale
from qtlc.data.input_conversion import ARRAY_SUFFIXES, TABLE_SUFFIXES, InputOptions
from qtlc.data.matrix_product_states import TENSOR_BATCH_RANK, MatrixProductStates, concatenate_state_samples
from qtlc.data.names import NumberedNames, normalize_column_name
from qtlc.data.sample_stores import ArrayStore, RaggedImageStore, SampleStore, TableStore, create_array_store
from qtlc.data.series.conversion import InputWindows, convert_to_windows, get_row_schema, read_windows
from qtlc.data.series.window_store import WindowStore
from qtlc.data.sources.arrays import to_sample_array
from qtlc.data.splits import Split, Splits
from qtlc.data.tabular.cells import Cells
from qtlc.data.tabular.columns import ColumnCells, list_parse_errors, parse_columns, raise_for_problems
from qtlc.data.tabular.id_columns import MAX_CATEGORY_COUNT
from qtlc.data.targets import create_encoded_targets
from qtlc.data.text_store import TextStore
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema, PixelScale
from qtlc.ir.matrix_product import infer_matrix_product_layout

if TYPE_CHECKING:
    import pandas as pd

type InMemorySamples = ArrayLike | pd.DataFrame
type InputPaths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def create_training_splits(
    samples: InMemorySamples | TextStore | WindowStore,
    targets: ArrayLike,
    classes: tuple[str, ...],
    pixels: PixelScale | None = None,
) -> Splits:
    """Create splits that train on all of `samples`. The test split is the same as the training split.

    Args:
        samples: An array, a data frame, or a text or window store of N samples.
        targets: Indices into `classes`, shape (N,), or regression targets, shape (N, T).
        classes: The class names, or the names of the T regression targets.
        pixels: The range to map to [0, 1], if any.

    Raises:
        UserError: If `samples` is not a valid table, stack of images or stack of state vectors.
    """
    store = _create_training_store(samples, pixels)
    encoded_targets = create_encoded_targets(np.asarray(targets), classes)
    indices = np.arange(len(encoded_targets.labels))
    split = Split(
        name="X",
        store=store,
        indices=indices,
        digests=_compute_digests(store),
        labels=encoded_targets.labels,
        classes=classes,
        regression_targets=encoded_targets.get_regression_targets(indices),
    )
    return Splits(train=split, validation=None, test=split, classes=classes)


def read_inputs(
    inputs: InMemorySamples | InputPaths,
    schema: InputSchema,
    pixels: PixelScale | None = None,
    options: InputOptions | None = None,
) -> tuple[Sequence[str], Split]:
    """Read unlabelled samples for prediction.

    Args:
        inputs: One or more paths of image files, image directories, NumPy files or tables; or an array, a list or a
            data frame of samples. For a text model, strings are texts, unless each is an existing file or ends with a
            table's suffix.
        schema: The model's input schema.
        pixels: The range to map to [0, 1], in place of `schema.pixels`.
        options: How to read tables, and how to treat unknown categories.

    Returns:
        The name of each sample, and the samples.

    Raises:
        UserError: If `inputs` is empty, cannot be read or does not fit `schema`.
    """
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if not isinstance(paths, Sized) or not len(paths):
        raise UserError("there is nothing to classify; give images, directories of them, or .npy, .npz or .csv files")
    if not (isinstance(paths, list | tuple) and all(_is_path(path, schema) for path in paths)):
        if schema.kind == "sequence":
            windows = convert_to_windows(inputs, schema, "X", options)
            return _create_window_split("X", {"": windows}, schema)
        samples = _prepare_samples(inputs, schema, pixels, "X", options)
        return NumberedNames("", np.arange(len(samples))), _create_unlabeled_split("X", samples, schema, None)
    try:
        return _read_files(list(map(Path, paths)), schema, pixels, options)
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from error


def _is_path(value: object, schema: InputSchema) -> bool:
    """Return whether `value` is a path. For a text model, a string is a text unless it looks like or names a file."""
    if isinstance(value, str) and schema.kind == "text":
        is_file_name = value.lower().endswith(ARRAY_SUFFIXES + TABLE_SUFFIXES)
        return is_file_name or os.path.isfile(value)  # noqa: PTH113, as Path.is_file raises on an overlong name
    return isinstance(value, str | os.PathLike)


def _create_training_store(
    samples: InMemorySamples | TextStore | WindowStore, pixels: PixelScale | None
) -> ArrayStore | TableStore | TextStore | WindowStore:
    if isinstance(samples, TextStore | WindowStore):
        return samples
    if input_conversion.is_data_frame(samples):
        column_names, column_cells = input_conversion.extract_frame_columns(samples)
        if column_names is not None:
            return _create_table_store(column_names, column_cells, pixels)
    return create_array_store(to_sample_array(np.asarray(samples), "X", "X"), pixels)


def _create_table_store(column_names: list[str], column_cells: list[Cells], pixels: PixelScale | None) -> TableStore:
    if len(set(map(normalize_column_name, column_names))) < len(column_names):
        raise UserError("several columns of X have one name, apart from case and spacing; give each its own")
    unparsed_columns = [ColumnCells(name, cells, None) for name, cells in zip(column_names, column_cells, strict=True)]
    columns, problems = parse_columns(unparsed_columns, lambda row: f"X[{row}]")
    # An estimator has no `drop=` or `categories=` argument to suggest.
    problems = [problem.partition(", or write `drop=")[0] for problem in list_parse_errors(columns) + problems]
    for column in columns:
        if column.categories and not column.parse_error and len(column.categories) > MAX_CATEGORY_COUNT:
            problems.append(
                f"X: column `{column.name}` holds {len(column.categories):,} different texts, too many for "
                "categories; drop it"
            )
    raise_for_problems(problems)
    return TableStore.from_columns(columns, pixels=pixels)


def _prepare_samples(
    samples: InMemorySamples, schema: InputSchema, pixels: PixelScale | None, name: str, options: InputOptions | None
) -> np.ndarray | list[np.ndarray]:
    if schema.kind == "image":
        return input_conversion.prepare_images(samples, schema, pixels, name)
    if schema.kind == "state" and getattr(samples, "ndim", 0) == TENSOR_BATCH_RANK:
        return MatrixProductStates.from_array(np.asarray(samples), name).to_samples()
    if infer_matrix_product_layout(schema.shape):
        raise UserError(
            f"the model takes matrix-product states of {schema.shape[0]} qubits, and {name} holds something else; "
            "give `qtlc.MatrixProductStates`, or an array of shape (states, qubits, bond, 2, bond)"
        )
    return input_conversion.prepare_table(samples, schema, pixels, name, options)


def _read_files(
    paths: Sequence[Path], schema: InputSchema, pixels: PixelScale | None, options: InputOptions | None
) -> tuple[Sequence[str], Split]:
    data_paths = [path for path in paths if not path.is_dir() and not _is_image_file(path, schema)]
    if not data_paths:
        return _read_image_files(paths, schema, pixels)
    if len(data_paths) < len(paths):
        raise UserError(f"{data_paths[0]} cannot be classified together with image files; give them separately")
    if schema.kind == "sequence":
        windows_by_prefix = dict(_read_window_file(path, schema, options) for path in paths)
        return _create_window_split(paths[0].name if len(paths) == 1 else "the input", windows_by_prefix, schema)
    if len(paths) == 1:
        names, samples = _read_data_file(paths[0], schema, pixels, options)
        return names, _create_unlabeled_split(paths[0].name, samples, schema, names)
    all_names: list[str] = []
    blocks = []
    for path in paths:
        names, samples = _read_data_file(path, schema, pixels, options)
        all_names += names
        blocks.append(samples)
    if infer_matrix_product_layout(blocks[0].shape[1:]):
        blocks = [concatenate_state_samples(blocks, "the input")]
    has_one_shape = len({block.shape[1:] for block in blocks}) == 1
    all_samples = np.concatenate(blocks) if has_one_shape else [image for block in blocks for image in block]
    return all_names, _create_unlabeled_split("the input", all_samples, schema, all_names)


def _read_data_file(
    path: Path, schema: InputSchema, pixels: PixelScale | None, options: InputOptions | None
) -> tuple[Sequence[str], np.ndarray]:
    """Return the sample names and the prepared samples of the NumPy file or table at `path`."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        array_name, values = input_conversion.read_array(path)
        samples = np.asarray(_prepare_samples(values, schema, pixels, f"{path}: `{array_name}`", options))
        return [f"{path}:{array_name}[{index}]" for index in range(len(samples))], samples
    lines, samples = input_conversion.read_table(path, schema, pixels, options)
    if schema.kind == "image":
        samples = np.asarray(input_conversion.prepare_images(samples, schema, pixels, str(path)))
    return NumberedNames(f"{path}:", lines), samples


def _read_window_file(path: Path, schema: InputSchema, options: InputOptions | None) -> tuple[str, InputWindows]:
    """Return the prefix of the sample names, and the windows, of the NumPy file or table at `path`."""
    if path.suffix.lower() not in ARRAY_SUFFIXES:
        return f"{path}:", read_windows(path, schema, options)
    array_name, values = input_conversion.read_array(path)
    return f"{path}:{array_name}:", convert_to_windows(values, schema, f"{path}: `{array_name}`", options)


def _create_window_split(
    name: str, windows_by_prefix: Mapping[str, InputWindows], schema: InputSchema
) -> tuple[Sequence[str], Split]:
    """Return the sample names and one split for the windows of each input, by the prefix of its sample names."""
    names: list[str] = []
    starts = []
    row_count = 0
    for prefix, windows in windows_by_prefix.items():
        names += NumberedNames(prefix, windows.numbers)
        starts.append(windows.starts + row_count)
        row_count += len(windows.rows)
    rows = np.concatenate([windows.rows for windows in windows_by_prefix.values()])
    row_store = ArrayStore(rows, get_row_schema(schema), is_prepared=True)
    store = WindowStore(row_store, np.concatenate(starts), schema.shape[0] or 1, schema.series)
    return names, _create_split_from_store(name, store, store.compute_digests(), names)


def _is_image_file(path: Path, schema: InputSchema) -> bool:
    """Return whether to decode `path` as an image. For an image model, that includes any unknown suffix."""
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES or (schema.kind == "image" and suffix not in ARRAY_SUFFIXES + TABLE_SUFFIXES)


def _read_image_files(paths: Sequence[Path], schema: InputSchema, pixels: PixelScale | None) -> tuple[list[str], Split]:
    if schema.kind != "image":
        suffixes = ".csv or .txt" if schema.kind == "text" else ".csv, .npy or .npz"
        raise UserError(f"{paths[0]}: the model was trained on a {schema.kind}, so give it a {suffixes} file")
    files: list[str] = []
    for path in paths:
        image_paths = [path / name for name in list_image_names(list_directory(path))] if path.is_dir() else [path]
        if not image_paths:
            raise UserError(f"{path} holds no images")
        files += map(str, image_paths)
    if schema.shape[0] not in (1, 3):
        raise UserError(f"{files[0]}: the model takes {schema.shape[0]} channels, so give it a .npy or .npz file")
    metadata = list(map(read_image_metadata, files))
    digests = [entry.digest for entry in metadata]
    if pixels is None:
        for file, entry in zip(files, metadata, strict=True):
            check_bit_depth_scale(entry.white_level, schema.pixels, file)
    else:
        digests = [compute_digest(repr(pixels).encode(), digest) for digest in digests]
    store = ImageFileStore.from_files(files, metadata, schema.shape[0] or 3, pixels)
    store = replace(store, schema=replace(schema, shape=store.schema.shape))
    return files, _create_split_from_store(str(paths[0]), store, pack_digests(digests), files)


def _create_unlabeled_split(
    name: str, samples: np.ndarray | list[np.ndarray], schema: InputSchema, sample_names: Sequence[str] | None
) -> Split:
    """Wrap `samples`, which are already converted to `schema`, in a split."""
    store: ArrayStore | RaggedImageStore | TextStore
    if schema.kind == "text":
        store = TextStore(np.asarray(samples), schema)
    elif isinstance(samples, np.ndarray):
        store = ArrayStore(samples, replace(schema, shape=samples.shape[1:]), is_prepared=True)
    else:
        store = RaggedImageStore(samples, replace(schema, shape=(schema.shape[0], None, None)))
    return _create_split_from_store(name, store, _compute_digests(store), sample_names)


def _compute_digests(store: ArrayStore | TableStore | RaggedImageStore | TextStore | WindowStore) -> np.ndarray:
    """Return digests that identify the samples of `store` within this process. For tables, a fast hash suffices."""
    if isinstance(store, TableStore):
        return hash_columns(column.values for column in store.columns)
    if isinstance(store, ArrayStore) and store.schema.kind == "table":
        return hash_columns(store.values.T)
    return store.compute_digests()


def _create_split_from_store(
    name: str, store: SampleStore, digests: np.ndarray, sample_names: Sequence[str] | None
) -> Split:
    """Return a split of all samples in `store`, with no classes."""
    return Split(
        name=name,
        store=store,
        indices=np.arange(len(digests)),
        digests=digests,
        labels=np.zeros(len(digests), np.int64),
        classes=(),
        sample_names=sample_names,
    )
