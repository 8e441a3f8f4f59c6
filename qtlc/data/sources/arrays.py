"""The `arrays` source, which reads NumPy archives, and `reading_of`, which wraps the arrays of a plug-in source."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from qtlc.data.dataset import RawDataset
from qtlc.data.grouping import extract_groups
from qtlc.data.images.pixels import to_channels_first
from qtlc.data.input_conversion import parse_pixel_range
from qtlc.data.matrix_product_states import TENSOR_BATCH_RANK, MatrixProductStates, concatenate_state_samples
from qtlc.data.names import SPLIT_TITLES, format_name_list
from qtlc.data.numpy_files import (
    LABEL_ARRAY_NAMES,
    SAMPLE_ARRAY_NAMES,
    check_sample_array,
    find_arrays_by_split,
    load_arrays,
    normalize_array_name,
)
from qtlc.data.sample_stores import ArrayStore, TableStore, create_array_store
from qtlc.data.series.window_store import WindowStore
from qtlc.data.tabular.cells import convert_cells
from qtlc.data.tabular.column_roles import ColumnRoles, LocatedFile, check_named_columns
from qtlc.data.tabular.column_statistics import MIN_GROUP_COUNT
from qtlc.data.tabular.columns import Column, RowLocator, create_category_column
from qtlc.data.tabular.id_columns import classify_columns
from qtlc.data.tabular.time_parsing import parse_times
from qtlc.data.tabular.validation import check_features, summarize_columns
from qtlc.data.targets import DatasetTargets, create_targets
from qtlc.diagnostics import UserError
from qtlc.ir.base.arguments import Flag, PixelRange
from qtlc.ir.base.source import SourceFacts
from qtlc.ir.data import PixelScale
from qtlc.ir.matrix_product import infer_matrix_product_layout
from qtlc.ir.records import declare_added

_ARRAY_NAMES_HINT = (
    "name them `X` and `y`, `x_train`, `y_train`, `x_test` and `y_test`, or `train_images`, `train_labels`, ..."
)


class ArrayFile(ColumnRoles):
    """Samples and labels in a .npz file. The range `pixels` is mapped to 0 to 1. `group` and `time` name arrays with a
    value for each sample. A table's columns are numbered from 1. `drop`, `keep`, `categories`, `group_pattern` and
    `independent` are as for `csv`, and `near_copies` is as for `folder`. With `value=true` the labels are regression
    targets. With `sequences=true` a sample is a sequence of shape (steps, columns) or (steps,), oldest first."""

    word = "arrays"

    _: KW_ONLY
    pixels: PixelRange | None = None
    near_copies: Flag = True
    value: Flag = False
    sequences: Flag = declare_added(default=False, kw_only=True)

    def validate_arguments(self) -> None:
        super().validate_arguments()
        if self.sequences and (self.pixels or self.drop or self.keep or self.categories):
            self.raise_error(
                "sequences are used as they are", "leave out `pixels=`, `drop=`, `keep=` and `categories=`"
            )

    def facts(self) -> SourceFacts:
        if self.sequences:
            return SourceFacts("sequence", (None, None), are_quantities=self.value)
        return SourceFacts(are_quantities=self.value)

    def read(self, location: LocatedFile) -> RawDataset:
        path, _ = location
        return _read_arrays(path, self)


def reading_of(
    name: str,
    values: ArrayLike,
    labels: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    target_names: Sequence[str] = (),
) -> RawDataset:
    """Create the result of a plug-in's `Source.read` from arrays.

    The samples are interpreted as the `arrays` source interprets `X`, so uint8 images are divided by 255.

    Args:
        name: The data set's name, for messages.
        values: N samples: a table (N, F), complex state vectors (N, 2^n), `MatrixProductStates`, or images
            (N, H, W), (N, H, W, C) or (N, C, H, W).
        labels: The class labels, as numbers or text of shape (N,). With `target_names`, the regression targets, of
            shape (N, T), or (N,) if T is 1.
        groups: The name or number of each sample's group, shape (N,). The samples of a group stay in one split.
        target_names: For regression, the names of the T targets. The source's `facts` must then return
            `SourceFacts(are_quantities=True)`.

    Returns:
        The data set, which has no predefined split.

    Raises:
        UserError: If `values` has an unsupported shape or dtype, or values that are not finite. A table may have NaN.

    Examples:
        >>> dataset = reading_of("points", [[0.0, 1.0], [1.0, 0.0], [0.5, 0.5]], ["up", "down", "up"])
        >>> dataset.targets.classes
        ('down', 'up')
    """
    store = create_array_store(to_sample_array(np.asarray(values), name, name))
    target_values = (
        np.asarray(labels, np.float64).reshape(-1, len(target_names)) if target_names else np.asarray(labels)
    )
    return RawDataset(
        name=name,
        store=store,
        digests=store.compute_digests(),
        targets=create_targets(target_values, tuple(target_names)),
        groups=None if groups is None else np.asarray(groups).astype(str),
        thumbnails=store.compute_thumbnails(),
        group_description="the source",
    )


def create_target_names(count: int) -> tuple[str, ...]:
    """Return the default names of `count` regression targets: `y`, or `y1`, `y2`, ..."""
    return ("y",) if count == 1 else tuple(f"y{index + 1}" for index in range(count))


def to_sample_array(values: np.ndarray, location: str, array_name: str) -> np.ndarray:
    """Validate `values` with `check_sample_array`, and reshape them to rows (N, F) or images (N, C, H, W).

    The tensors of matrix-product states, of shape (N, qubits, bond, 2, bond), become the samples of those states.
    """
    if values.ndim == TENSOR_BATCH_RANK:
        return MatrixProductStates.from_array(values, location).to_samples()
    check_sample_array(values, location, array_name)
    return to_channels_first(values, location) if values.ndim > 2 else values.reshape(len(values), -1)


def to_sequence_array(values: np.ndarray, location: str, array_name: str) -> np.ndarray:
    """Validate `values` with `check_sample_array`, and reshape them to sequences (N, steps, columns)."""
    if values.ndim not in (2, 3) or values.dtype.kind == "c":
        raise UserError(
            f"{location} holds {values.dtype.name} values of shape {values.shape}; give real sequences of shape "
            "(N, steps, columns) or (N, steps)"
        )
    check_sample_array(values.reshape(len(values), math.prod(values.shape[1:])), location, array_name)
    return values.reshape(*values.shape[:2], -1)


def _read_arrays(path: Path, source: ArrayFile) -> RawDataset:
    arrays = load_arrays(path)
    sample_array_names, label_array_names = _find_sample_and_label_arrays(path, list(arrays))
    convert_samples = to_sequence_array if source.sequences else to_sample_array
    blocks = {name: convert_samples(arrays[name], f"{path}: `{name}`", name) for name in sample_array_names.values()}
    block_sizes = [len(block) for block in blocks.values()]
    name_pairs = list(zip(label_array_names.values(), sample_array_names.values(), strict=True))
    read_targets = _read_regression_targets if source.value else _read_class_labels
    targets = read_targets(path, arrays, name_pairs)
    sample_names = [f"{name}[{index}]" for name, block in blocks.items() for index in range(len(block))]

    def locate_row(row: int) -> str:
        return f"{path}, {sample_names[row]}"

    def concatenate_arrays(names: list[str]) -> np.ndarray:
        return np.concatenate([arrays[name].ravel() for name in names])

    group_array_names = _find_metadata_arrays(path, "group", source.group, arrays, sample_array_names)
    time_array_names = _find_metadata_arrays(path, "time", source.time, arrays, sample_array_names)
    used_names = {*blocks, *label_array_names.values(), *group_array_names, *time_array_names}
    unused_arrays = {name: values for name, values in arrays.items() if name not in used_names}
    if source.group is None:
        _check_undeclared_groups(path, unused_arrays, block_sizes)
    groups = None
    if group_array_names:
        group_names = np.concatenate([arrays[name].ravel().astype(str) for name in group_array_names])
        groups = extract_groups(group_names, source.group_pattern, locate_row)
    times = None
    if source.time:
        times = parse_times(convert_cells(concatenate_arrays(time_array_names)), source.time, locate_row)

    values = _concatenate_splits(path, blocks)
    if source.sequences:
        store = WindowStore.from_sequences(values)
        raw = RawDataset(path.name, store, store.compute_digests(), targets)
    else:
        raw = _create_array_dataset(path, source, values, targets, locate_row)
    return replace(
        raw,
        split_ids=np.repeat(list(sample_array_names), block_sizes),
        groups=groups,
        times=times,
        is_independent=source.independent,
        sample_names=sample_names,
        group_description=f"`{source.group}`",
        notes=[f"did not read {format_name_list(list(unused_arrays))}"] if unused_arrays else [],
    )


def _create_array_dataset(
    path: Path, source: ArrayFile, values: np.ndarray, targets: DatasetTargets, locate_row: RowLocator
) -> RawDataset:
    """Return a data set of the table, images or state vectors `values`, without splits, groups or times."""
    full_store = create_array_store(values, parse_pixel_range(source.pixels))
    store: ArrayStore | TableStore = full_store
    summary_phrases = []
    if full_store.schema.pixels:
        summary_phrases.append(_describe_pixel_scale(full_store.values, full_store.schema.pixels))
    if full_store.schema.kind == "table":
        store, column_phrases = _select_feature_columns(path, source, full_store, targets, locate_row)
        summary_phrases += column_phrases
    elif source.drop or source.keep or source.categories:
        raise UserError(f"{path} holds {full_store.schema.kind}s, which have no columns to `drop=` or `keep=`")
    return RawDataset(
        name=path.name,
        store=store,
        digests=store.compute_digests(),
        targets=targets,
        thumbnails=full_store.compute_thumbnails() if source.near_copies else None,
        alternative_digests=() if store is full_store else (full_store.compute_digests(),),
        summary_phrases=summary_phrases,
    )


def _find_sample_and_label_arrays(path: Path, array_names: list[str]) -> tuple[dict[int, str], dict[int, str]]:
    """Return the name of the sample array and of the label array for each split ID, in order of split ID."""
    sample_array_names = find_arrays_by_split(path, array_names, SAMPLE_ARRAY_NAMES)
    label_array_names = find_arrays_by_split(path, array_names, LABEL_ARRAY_NAMES)
    unpaired_splits = sample_array_names.keys() ^ label_array_names.keys()
    if unpaired_splits:
        split_id = min(unpaired_splits)
        present_name = (sample_array_names | label_array_names)[split_id]
        absent_kind = "labels" if split_id in sample_array_names else "samples"
        raise UserError(
            f"{path} has `{present_name}` and no {SPLIT_TITLES[split_id]} {absent_kind}; {_ARRAY_NAMES_HINT}"
        )
    if not sample_array_names:
        raise UserError(
            f"{path} holds {format_name_list(array_names)}, and which are samples and labels is unclear; "
            f"{_ARRAY_NAMES_HINT}"
        )
    return sample_array_names, label_array_names


def _find_metadata_arrays(
    path: Path,
    role: str,
    base_name: str | bool | None,
    arrays: Mapping[str, np.ndarray],
    sample_array_names: Mapping[int, str],
) -> list[str]:
    """Return the name of each split's array that `base_name`, the value of the argument `role`, refers to."""
    if not isinstance(base_name, str):
        return []
    names_by_split = find_arrays_by_split(path, list(arrays), {normalize_array_name(base_name)})
    for split_id, sample_array_name in sample_array_names.items():
        if split_id not in names_by_split or arrays[names_by_split[split_id]].size != len(arrays[sample_array_name]):
            raise UserError(
                f"{path} has no array `{base_name}` with a {role} for each sample of `{sample_array_name}`; it holds "
                f"{format_name_list(list(arrays))}"
            )
    return [names_by_split[split_id] for split_id in sample_array_names]


def _check_undeclared_groups(path: Path, unused_arrays: Mapping[str, np.ndarray], split_sizes: list[int]) -> None:
    """Reject any of `unused_arrays` that has a value for each sample of a split, with repeats like group names."""
    for name, values in unused_arrays.items():
        is_per_sample = values.ndim > 0 and values.size == len(values) and values.size in split_sizes
        if is_per_sample and MIN_GROUP_COUNT <= len(np.unique(values)) <= values.size / 2:
            raise UserError(
                f'{path}: `{name}` looks like groups of samples, such as patients; write `group="{name}"`, without '
                "any `train` or `test` in the name, to keep each in one split, or else `group=false`"
            )


def _select_feature_columns(
    path: Path, source: ArrayFile, full_store: ArrayStore, targets: DatasetTargets, locate_row: RowLocator
) -> tuple[ArrayStore | TableStore, list[str]]:
    """Return the feature columns of the table `full_store`, which are named "1", "2", ..., and summary phrases."""
    values = full_store.values
    column_names = [str(index + 1) for index in range(values.shape[1])]
    check_named_columns(source, column_names, str(path))
    column_values = values.T.astype(np.result_type(values, np.float32), order="C")
    columns = [
        create_category_column(name, cells) if name in source.categories else Column(name, cells)
        for name, cells in zip(column_names, column_values, strict=True)
    ]
    result = classify_columns(columns, targets, source, str(path))
    # In an archive, `group=` and `time=` name arrays and not columns.
    problems = [
        re.sub(r'`(group|time)="', r"(with the column saved as an array of its own) \g<0>", problem)
        for problem in result.problems
    ]
    check_features(result.features, problems, str(path), locate_row)
    summary_phrases = summarize_columns(result.features, (*source.drop, *result.empty_column_names))
    if len(result.features) == len(columns) and not source.categories:
        return full_store, summary_phrases
    return TableStore.from_columns(result.features, len(columns), full_store.schema.pixels), summary_phrases


def _describe_pixel_scale(values: np.ndarray, pixels: PixelScale) -> str:
    is_scaled = pixels.high != 1 or pixels.low != 0
    scaling = f"{pixels.low:g} to {pixels.high:g} becomes 0 to 1" if is_scaled else "used as they are"
    return f"{values.dtype.name} values from {np.nanmin(values):g} to {np.nanmax(values):g}, {scaling}"


def _concatenate_splits(path: Path, blocks: dict[str, np.ndarray]) -> np.ndarray:
    """Concatenate the sample arrays `blocks`, after checking that they have one sample shape and one pixel scale."""
    (first_name, first_block), *other_blocks = blocks.items()
    if infer_matrix_product_layout(first_block.shape[1:]):
        return concatenate_state_samples(list(blocks.values()), str(path))
    for name, block in other_blocks:
        if block.shape[1:] != first_block.shape[1:]:
            raise UserError(
                f"{path}: samples of `{first_name}` have shape {first_block.shape[1:]}, and of `{name}` "
                f"{block.shape[1:]}"
            )
        if first_block.ndim != 4:
            continue
        if (first_block.dtype == np.uint8) != (block.dtype == np.uint8):
            raise UserError(
                f"{path}: `{first_name}` holds {first_block.dtype.name} pixels, and `{name}` {block.dtype.name}; "
                "scale both alike"
            )
        lower_maximum, higher_maximum = sorted((float(first_block.max()), float(block.max())))
        if lower_maximum <= 1 and higher_maximum > 100:
            raise UserError(
                f"{path}: of `{first_name}` and `{name}`, one has pixels up to {lower_maximum:g} and one up to "
                f"{higher_maximum:g}; scale both alike"
            )
    return np.concatenate(list(blocks.values())) if other_blocks else first_block


def _read_class_labels(
    path: Path, arrays: Mapping[str, np.ndarray], name_pairs: list[tuple[str, str]]
) -> DatasetTargets:
    """Read class labels from `arrays`. `name_pairs` are the names of each split's label array and sample array."""
    return create_targets(np.concatenate([_parse_label_array(path, arrays, *names) for names in name_pairs]))


def _parse_label_array(path: Path, arrays: Mapping[str, np.ndarray], name: str, sample_array_name: str) -> np.ndarray:
    """Return each sample's label as text, from the array `name`, which is a vector, a column, a row or one-hot rows."""
    labels = arrays[name]
    sample_count = len(arrays[sample_array_name])
    location = f"{path}: `{name}`"
    if labels.size == sample_count:
        labels = labels.ravel()
    elif labels.ndim != 2 or len(labels) != sample_count:
        raise UserError(
            f"{location} has shape {labels.shape}, and `{sample_array_name}` has {sample_count:,} samples; "
            "give one label each"
        )
    elif labels.dtype.kind in "biuf" and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    else:
        raise UserError(
            f"{location} gives each sample {labels.shape[1]} values that are not one-hot; give one label each"
        )
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels.astype(np.bytes_), "utf-8", "replace")
    texts = labels.astype(str)
    missing_rows = np.flatnonzero(np.isin(np.char.strip(texts), ("", "nan", "inf", "-inf")))
    if len(missing_rows):
        raise UserError(
            f"{location} lacks {len(missing_rows):,} of its labels, first {name}[{missing_rows[0]}]; "
            "label or remove those samples"
        )
    return texts


def _read_regression_targets(
    path: Path, arrays: Mapping[str, np.ndarray], name_pairs: list[tuple[str, str]]
) -> DatasetTargets:
    """Read regression targets from `arrays`. `name_pairs` are the names of each split's target and sample arrays."""
    blocks = [_parse_target_array(path, arrays, *names) for names in name_pairs]
    if len({block.shape[1] for block in blocks}) > 1:
        array_names = format_name_list([name for name, _ in name_pairs])
        raise UserError(f"{path}: {array_names} hold different numbers of regression targets")
    return create_targets(np.concatenate(blocks), create_target_names(blocks[0].shape[1]))


def _parse_target_array(path: Path, arrays: Mapping[str, np.ndarray], name: str, sample_array_name: str) -> np.ndarray:
    """Return the array `name` as float64 regression targets of shape (N, T)."""
    values = arrays[name]
    sample_count = len(arrays[sample_array_name])
    location = f"{path}: `{name}`"
    if values.dtype.kind not in "biuf":
        raise UserError(f"{location} must hold real numbers for `value=true`; leave that out if they are classes")
    has_row_per_sample = values.size == sample_count or (values.ndim == 2 and len(values) == sample_count)
    if not values.size or not has_row_per_sample:
        raise UserError(
            f"{location} has shape {values.shape}, and `{sample_array_name}` has {sample_count:,} samples; "
            "give a row for each"
        )
    values = values.reshape(sample_count, -1).astype(np.float64)
    missing_rows = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if len(missing_rows):
        raise UserError(
            f"{location} lacks {len(missing_rows):,} of its values, first {name}[{missing_rows[0]}]; "
            "remove those samples"
        )
    return values
