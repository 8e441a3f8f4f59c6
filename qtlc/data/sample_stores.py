"""The `SampleStore` protocol, which reads a data set's samples on demand, and its in-memory implementations."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Protocol

import numpy as np

from qtlc.data.hashing import compute_digest, encode_digest_prefix, hash_samples, hash_table_rows, pack_digests
from qtlc.data.images.near_duplicates import compute_thumbnails
from qtlc.data.images.pixels import UINT8_PIXELS, scale_images, scale_rows
from qtlc.data.names import normalize_column_name
from qtlc.data.tabular.columns import Column, describe_unknown_categories, encode_columns, raise_for_problems
from qtlc.diagnostics import UserError
from qtlc.ir.data import InputSchema, PixelScale
from qtlc.ir.matrix_product import infer_matrix_product_layout

_CHUNK_ELEMENT_COUNT = 2**22
_MAX_UNKNOWN_CATEGORY_FRACTION = 0.5  # of a second table's rows


class SampleStore(Protocol):
    """Random access to the samples of a data set, in the form that a model receives."""

    @property
    def schema(self) -> InputSchema:
        """The kind, shape, columns and pixel scale of the samples."""

    @property
    def value_range(self) -> tuple[float, float]:
        """Lower and upper bounds on the values that `read_samples` returns. They are meaningful only for images."""

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of the sample at `index`."""

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Read the samples at `indices`, which must all have one shape, into a new array.

        Returns:
            float32 images (N, C, H, W), float64 table rows (N, F), complex64 state vectors (N, 2^n), float32
            matrix-product states (N, *layout.sample_shape) or strings (N, 1).
        """

    def extract_subset(self, indices: np.ndarray) -> SampleStore:
        """Return a store that holds only the samples at `indices`, and that needs no file to read them."""


@dataclass(frozen=True, eq=False)
class ArrayStore:
    """A `SampleStore` backed by one array. Pixels keep their narrow dtype until they are read.

    Attributes:
        values: The samples, along the first axis.
        schema: The schema of the samples.
        is_prepared: Whether `values` are already scaled, so that `schema.pixels` must not be applied again.
    """

    values: np.ndarray
    schema: InputSchema
    is_prepared: bool = False

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum of the scaled values."""
        minimum, maximum = self._scale_values(np.array([[self.values.min()], [self.values.max()]])).ravel()
        return float(minimum), float(maximum)

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of a sample, which is the same for every `index`."""
        return self.values.shape[1:]

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Return the scaled samples at `indices`."""
        return self._scale_values(self.values[indices])

    def extract_subset(self, indices: np.ndarray) -> ArrayStore:
        """Return a store of the samples at `indices`."""
        return replace(self, values=self.values[indices])

    def compute_digests(self) -> np.ndarray:
        """Return each sample's digest, which is the same whether pixels are stored as uint8 or as floats in [0, 1]."""
        pixels = self.schema.pixels
        if self.values.dtype == np.uint8 and pixels and pixels.kind == "whole":
            prefix = encode_digest_prefix(self.get_shape(0), self.values.dtype, pixels.high)
            return pack_digests(compute_digest(prefix, image.data) for image in np.ascontiguousarray(self.values))
        if infer_matrix_product_layout(self.schema.shape):
            return pack_digests(map(_hash_unpadded_state, self.values))
        if self.schema.kind == "table":
            return hash_table_rows(list(self._scale_values(self.values).T))
        return pack_digests(
            chain.from_iterable(hash_samples(self.read_samples(chunk)) for chunk in self._list_chunks())
        )

    def compute_thumbnails(self) -> np.ndarray | None:
        """Return each image's thumbnail for near-duplicate detection, or None if the samples are not images."""
        if self.schema.kind != "image":
            return None
        return np.concatenate([compute_thumbnails(self.read_samples(chunk)) for chunk in self._list_chunks()])

    def _list_chunks(self) -> list[np.ndarray]:
        """Divide the sample indices into non-empty chunks that are small enough to convert to floats at once."""
        chunks = np.array_split(np.arange(len(self.values)), 1 + self.values.size // _CHUNK_ELEMENT_COUNT)
        return [chunk for chunk in chunks if len(chunk)]

    def _scale_values(self, values: np.ndarray) -> np.ndarray:
        if self.schema.kind == "state":
            return values.astype(np.float32 if infer_matrix_product_layout(self.schema.shape) else np.complex64)
        pixels = None if self.is_prepared else self.schema.pixels
        return scale_rows(values, pixels) if self.schema.kind == "table" else scale_images(values, pixels)


def create_array_store(values: np.ndarray, pixels: PixelScale | None = None) -> ArrayStore:
    """Wrap `values` in a store, and infer its schema.

    Args:
        values: A real table (N, F), images (N, C, H, W), or states from `MatrixProductStates.to_samples`.
        pixels: The range to map to [0, 1]. With None, uint8 images are divided by 255, and nothing else is scaled.

    Raises:
        UserError: If `pixels` is given for state vectors.
    """
    shape = values.shape[1:]
    is_vector = values.dtype.kind == "c"
    if is_vector or infer_matrix_product_layout(shape):
        if pixels:
            raise UserError("`pixels=` scales real numbers, and these samples are complex states")
        return ArrayStore(values.astype(np.complex64, copy=False) if is_vector else values, InputSchema("state", shape))
    if values.ndim == 2:
        return ArrayStore(values, InputSchema("table", shape, pixels=pixels))
    if values.dtype.kind in "fb":
        values = values.astype(np.float32, copy=False)
    if pixels is None and values.dtype == np.uint8:
        pixels = UINT8_PIXELS
    elif pixels is None:
        pixels = PixelScale("fractions" if values.min() >= 0 and values.max() <= 1 else "raw")
    return ArrayStore(values, InputSchema("image", shape, pixels=pixels))


@dataclass(frozen=True, eq=False)
class TableStore:
    """A `SampleStore` of named `columns`. Categorical columns are encoded one-hot when they are read."""

    columns: tuple[Column, ...]
    schema: InputSchema
    value_range = (-np.inf, np.inf)

    @classmethod
    def from_columns(
        cls, columns: Sequence[Column], file_width: int | None = None, pixels: PixelScale | None = None
    ) -> TableStore:
        """Create a store that encodes every category in `columns`.

        Args:
            columns: The feature columns.
            file_width: The number of columns in the file, if it has no header and its columns are named by number.
            pixels: The range to map to [0, 1], if any.
        """
        names = tuple(column.name for column in columns)
        schema = InputSchema("table", (), names, file_width=file_width, pixels=pixels)
        return cls(tuple(columns), schema).fit_categories(slice(None))

    def fit_categories(self, rows: np.ndarray | slice) -> TableStore:
        """Return the same table, with a one-hot feature only for each category that occurs in `rows`."""
        categories = tuple(_list_categories(column, rows) for column in self.columns)
        feature_count = sum(1 if names is None else len(names) for names in categories)
        if all(names is None for names in categories):
            categories = ()
        return replace(self, schema=replace(self.schema, shape=(feature_count,), categories=categories))

    def convert_to_schema(self, schema: InputSchema) -> TableStore:
        """Return the same table with the column order and categories of `schema`, which was fitted on another table.

        Raises:
            UserError: If most rows of a column have categories that `schema` lacks.
        """
        columns_by_name = {normalize_column_name(column.name): column for column in self.columns}
        columns = tuple(columns_by_name[normalize_column_name(name)] for name in schema.columns)
        problems = describe_unknown_categories(
            columns, schema, slice(None), lambda row: f"row {row + 1}", _MAX_UNKNOWN_CATEGORY_FRACTION
        )
        raise_for_problems([f"{problem}; spell the categories alike in both tables" for problem in problems])
        return TableStore(columns, schema)

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of an encoded row, which is the same for every `index`."""
        return (self.schema.shape[0] or 0,)

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Return the encoded rows at `indices`."""
        return scale_rows(encode_columns(self.columns, self.schema, indices), self.schema.pixels)

    def extract_subset(self, indices: np.ndarray) -> TableStore:
        """Return a store of the rows at `indices`."""
        return replace(self, columns=tuple(replace(column, values=column.values[indices]) for column in self.columns))

    def compute_digests(self, by_name: bool = True) -> np.ndarray:
        """Return each row's digest.

        Args:
            by_name: If true, the digests do not depend on the order of named columns. If false, they equal those of an
                array with the same columns in the same order.
        """
        columns: Sequence[Column] = self.columns
        if by_name and not self.schema.file_width:
            columns = sorted(columns, key=lambda column: normalize_column_name(column.name))
        return hash_table_rows([_get_hashable_values(column) for column in columns])


@dataclass(frozen=True, eq=False)
class RaggedImageStore:
    """A `SampleStore` of already scaled (C, H, W) `images` that differ in size."""

    images: Sequence[np.ndarray]
    schema: InputSchema

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum over all images."""
        return min(float(image.min()) for image in self.images), max(float(image.max()) for image in self.images)

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of the image at `index`."""
        return self.images[index].shape

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Stack the images at `indices`, which must have one shape."""
        return np.stack([self.images[index] for index in indices])

    def extract_subset(self, indices: np.ndarray) -> RaggedImageStore:
        """Return a store of the images at `indices`."""
        return replace(self, images=[self.images[index] for index in indices])

    def compute_digests(self) -> np.ndarray:
        """Return each image's digest."""
        return pack_digests(chain.from_iterable(hash_samples(image[None]) for image in self.images))


def _hash_unpadded_state(sample: np.ndarray) -> bytes:
    """Return the digest of a matrix-product state, which does not depend on the bond dimension that it is padded to."""
    indices = np.nonzero(sample)
    return compute_digest(b"matrix-product state", np.array(indices, np.int32).tobytes() + sample[indices].tobytes())


def _list_categories(column: Column, rows: np.ndarray | slice) -> tuple[str, ...] | None:
    """Return the categories that occur in `rows` of `column`, or None if the column is numeric."""
    if column.categories is None:
        return None
    codes = column.values[rows]
    return tuple(column.categories[int(code)] for code in np.unique(codes[~np.isnan(codes)]))


def _get_hashable_values(column: Column) -> np.ndarray:
    """Return the values of `column`, with a hash of each category's text, since its code depends on the other rows."""
    if column.categories is None:
        return column.values
    # 24 bits of the checksum are exact in float32. A missing value takes the final NaN.
    checksums = np.array([*(zlib.crc32(category.encode()) >> 8 for category in column.categories), np.nan], np.float32)
    return checksums[np.nan_to_num(column.values, nan=-1).astype(np.int64)]
