"""`Split`, an ordered subset of a data set, and `Splits`, the training, validation and test subsets of one run."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from qtlc.data.hashing import compute_digest, pack_digests
from qtlc.data.images.corruptions import corrupt_image
from qtlc.data.images.pixels import PIXEL_RANGE_HINT
from qtlc.data.names import format_sample_name
from qtlc.data.sample_stores import SampleStore, TableStore
from qtlc.data.series.conversion import get_row_schema
from qtlc.data.series.window_store import WindowStore
from qtlc.data.tabular.columns import Column
from qtlc.data.tabular.validation import describe_missing_values
from qtlc.diagnostics import UserError
from qtlc.ir.data import Corruption, InputSchema
from qtlc.ir.records import compute_content_key
from qtlc.ir.targets import TargetKind, get_target_kind

_MAX_BATCH_ELEMENTS = 2**24
_MAX_ARRAY_ELEMENTS = 2**29
_PIXEL_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Split:
    """N samples of a data set in a fixed order, which are read on demand.

    Images are read as float32 (N, C, H, W), tables as float64 (N, F), sequences as float64 (N, steps, F), state
    vectors as complex64 (N, 2^n), and texts as Python strings (N, 1).

    Attributes:
        name: The data set's name, for messages.
        store: The samples of the whole data set.
        indices: Each sample's index in `store`, shape (N,).
        digests: Each sample's content digest, before any corruption, shape (N,).
        labels: Each sample's int64 index into `classes`, shape (N,). In regression every index is 0.
        classes: The class names, or the names of the T regression targets.
        sample_names: The name of each sample in `store`, for messages.
        corruption: The noise that is added to each image when it is read.
        seed: The seed of `corruption`.
        regression_targets: The regression targets, shape (N, T), or None in classification.
        time_indices: With `time=`, each sample's index among the data set's sorted distinct times.
        sample_weights: The `sample_weight` that was passed to an estimator, shape (N,).
    """

    name: str
    store: SampleStore
    indices: np.ndarray
    digests: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...]
    sample_names: Sequence[str] | None = None
    corruption: Corruption | None = None
    seed: int = 0
    regression_targets: np.ndarray | None = None
    time_indices: np.ndarray | None = None
    sample_weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def schema(self) -> InputSchema:
        """The kind, shape, columns and pixel scale of the samples."""
        return self.store.schema

    @property
    def target_kind(self) -> TargetKind:
        """Whether the samples have class labels or regression targets."""
        return get_target_kind(self.regression_targets is not None)

    @cached_property
    def key(self) -> str:
        """A content hash of the samples, their order, targets, weights, schema and corruption."""
        hasher = hashlib.sha256(self.digests.tobytes())
        hasher.update(self.labels.astype("<i8").tobytes())
        for array in (self.regression_targets, self.sample_weights):
            if array is not None:
                hasher.update(array.astype("<f8").tobytes())
        return compute_content_key(hasher.hexdigest(), self.classes, self.schema, self.corruption, self.seed)

    def compute_sample_keys(self) -> list[str]:
        """Return a hash of each sample's values after corruption, which is the same in any split that contains it."""
        return [digest.hex() for digest in self._corrupted_digests.tolist()]

    def iterate_batches(self, batch_size: int) -> Iterator[np.ndarray]:
        """Yield all samples in order, in arrays of at most `batch_size` samples.

        A batch ends early if the next sample has another shape, or at 2^24 elements (64 MB of float32).
        """
        run_start = 0
        for shape, run_length in self._find_shape_runs():
            run_end = run_start + run_length
            step = max(1, min(batch_size, _MAX_BATCH_ELEMENTS // math.prod(shape)))
            for start in range(run_start, run_end, step):
                yield self._read_batch(slice(start, min(start + step, run_end)))
            run_start = run_end

    @property
    def fits_in_memory(self) -> bool:
        """Whether the samples have one shape and few enough elements for `to_array`."""
        runs = self._find_shape_runs()
        if len(runs) != 1:
            return False
        shape, sample_count = runs[0]
        return math.prod(shape) * sample_count <= _MAX_ARRAY_ELEMENTS

    def to_array(self) -> np.ndarray:
        """Read all samples into one new array.

        Raises:
            UserError: If the samples differ in shape, or have more than 2^29 elements in total.
        """
        if self.fits_in_memory:
            return self._read_batch(slice(None))
        shapes = [" × ".join(map(str, shape)) for shape, _ in self._find_shape_runs()]
        if len(shapes) > 1:
            problem = f"its images differ in size ({shapes[0]}, then {shapes[1]})"
        else:
            problem = f"{len(self):,} samples of {shapes[0]} values are too many to hold in memory"
        if self.schema.kind == "image":
            hint = "begin the model with `features resize(height, width)` or `features pretrained(name)`"
        else:
            hint = "select fewer with `train=` and `test=`"
        raise UserError(f"{self.name}: {problem}; {hint}")

    def select_samples(self, rows: Sequence[int] | np.ndarray) -> Split:
        """Return a split of the samples at `rows`, which index this split and not its store."""
        rows = np.asarray(rows, np.int64)

        def select_optional(array: np.ndarray | None) -> np.ndarray | None:
            return None if array is None else array[rows]

        return replace(
            self,
            indices=self.indices[rows],
            digests=self.digests[rows],
            labels=self.labels[rows],
            regression_targets=select_optional(self.regression_targets),
            time_indices=select_optional(self.time_indices),
            sample_weights=select_optional(self.sample_weights),
        )

    def apply_corruption(self, corruption: Corruption | None, seed: int) -> Split:
        """Return the same split with `corruption` applied on reading, or this split if `corruption` is None.

        An image's noise depends only on that image and `seed`, so every model is tested with the same noise.

        Raises:
            UserError: If the samples are not images with pixels in [0, 1].
        """
        if corruption is None:
            return self
        if self.schema.kind != "image":
            raise UserError(f"`{corruption.kind}` acts on pixels, and {self.name} holds no images; remove `corrupt=`")
        self.check_unit_pixels(f"`{corruption.kind}`")
        return replace(self, corruption=corruption, seed=seed)

    def to_self_contained(self) -> Split:
        """Return the same split with a store of only its own samples, for a worker that cannot read the files."""
        return replace(
            self,
            store=self.store.extract_subset(self.indices),
            indices=np.arange(len(self)),
            sample_names=[self.get_sample_name(row) for row in range(len(self))],
        )

    def get_sample_name(self, row: int) -> str:
        """Return the name, for messages, of the sample at index `row` of this split."""
        return format_sample_name(self.sample_names, self.indices[row])

    def convert_to_schema(self, schema: InputSchema) -> Split:
        """Return this split with the column order and categories of `schema`. Only named columns are converted.

        `schema` must have the same columns, in any order and letter case.
        """
        store = self.store
        if schema == self.schema:
            return self
        if isinstance(store, TableStore):
            return replace(self, store=store.convert_to_schema(get_row_schema(schema)))
        if isinstance(store, WindowStore) and isinstance(store.rows, TableStore):
            return replace(self, store=replace(store, rows=store.rows.convert_to_schema(get_row_schema(schema))))
        return self

    def read_time_steps(self) -> np.ndarray:
        """Return each row that the sequences of this split contain, once, as float64 (steps, F)."""
        assert isinstance(self.store, WindowStore)
        return self.store.rows.read_samples(self.store.list_row_indices(self.indices))

    def check_unit_pixels(self, required_by: str) -> None:
        """Raise a `UserError` that names the component `required_by` if any pixel of the store is outside [0, 1]."""
        minimum, maximum = self.store.value_range
        if minimum < -_PIXEL_TOLERANCE or maximum > 1 + _PIXEL_TOLERANCE:
            raise UserError(
                f"{required_by} needs pixels in [0, 1], and those of {self.name} run from {minimum:g} to {maximum:g}; "
                f"{PIXEL_RANGE_HINT}"
            )

    @cached_property
    def missing_value_messages(self) -> list[str]:
        """A message for each table column that has missing values, with the location of the first."""
        if isinstance(self.store, WindowStore):
            return self._describe_incomplete_windows(self.store)
        if self.schema.kind != "table":
            return []
        if isinstance(self.store, TableStore):
            columns = self.store.extract_subset(self.indices).columns
        else:
            columns = self._extract_incomplete_columns(self.store.read_samples(self.indices))
        return list(describe_missing_values(columns, lambda row: f"{self.name}, {self.get_sample_name(row)}"))

    def _describe_incomplete_windows(self, store: WindowStore) -> list[str]:
        row_indices = store.list_row_indices(self.indices)

        def locate_row(row: int) -> str:
            if store.row_names is not None:
                return f"{self.name}, {store.row_names[int(row_indices[row])]}"
            offsets = row_indices[row] - store.starts[self.indices]
            return f"{self.name}, {self.get_sample_name(int(np.argmax((offsets >= 0) & (offsets < store.window))))}"

        return list(describe_missing_values(self._extract_incomplete_columns(self.read_time_steps()), locate_row))

    def _extract_incomplete_columns(self, rows: np.ndarray) -> tuple[Column, ...]:
        """Return the original columns that have missing values in the encoded `rows`."""
        feature_counts = [1 if categories is None else len(categories) for categories in self.schema.categories]
        feature_counts = feature_counts or [1] * rows.shape[1]
        # A missing category is NaN in all its one-hot features, so each column's first feature represents it.
        offsets = np.cumsum([0, *feature_counts[:-1]])
        names = self.schema.columns or [str(index + 1) for index in range(len(feature_counts))]
        has_missing = np.isnan(rows).any(axis=0)
        return tuple(
            Column(name, rows[:, offset]) for name, offset in zip(names, offsets, strict=True) if has_missing[offset]
        )

    @cached_property
    def _corrupted_digests(self) -> np.ndarray:
        prefix = compute_content_key(self.schema.shape[0], self.corruption, self.seed).encode()
        return pack_digests(compute_digest(prefix, digest) for digest in self.digests.tolist())

    def _find_shape_runs(self) -> list[tuple[tuple[int, ...], int]]:
        """Return the shape and length of each run of consecutive samples that have one shape."""
        if None not in self.schema.shape:
            return [(self.store.get_shape(0), len(self))] if len(self) else []
        return [(shape, len(list(run))) for shape, run in groupby(map(self.store.get_shape, self.indices.tolist()))]

    def _read_batch(self, rows: slice) -> np.ndarray:
        batch = self.store.read_samples(self.indices[rows])
        if self.corruption is not None:
            for image, digest in zip(batch, self.digests[rows].tolist(), strict=True):
                corrupt_image(image, self.corruption, np.random.default_rng([self.seed, int.from_bytes(digest)]))
        return batch


@dataclass(frozen=True, eq=False)
class Splits:
    """The samples that one `data` declaration selects for one seed.

    Attributes:
        train: The training samples.
        validation: The validation samples, or None if there are none.
        test: The test samples.
        classes: The class names, or the names of the regression targets.
        notes: Messages about anything unexpected, such as skipped files or excluded duplicates.
        summary: One sentence on what was read and how it was split.
        is_inner_fold: Whether `validation` is a fold of the training samples, for tuning.
    """

    train: Split
    validation: Split | None
    test: Split
    classes: tuple[str, ...]
    notes: tuple[str, ...] = ()
    summary: str = ""
    is_inner_fold: bool = False

    @property
    def key(self) -> str:
        """A content hash of all three splits."""
        validation_key = None if self.validation is None else self.validation.key
        return compute_content_key(self.train.key, validation_key, self.test.key)

    def to_self_contained(self) -> Splits:
        """Apply `Split.to_self_contained` to each split."""
        return self._map_splits(Split.to_self_contained)

    def convert_to_schema(self, schema: InputSchema) -> Splits:
        """Apply `Split.convert_to_schema` with `schema` to each split."""
        return self._map_splits(lambda split: split.convert_to_schema(schema))

    def _map_splits(self, convert: Callable[[Split], Split]) -> Splits:
        validation = None if self.validation is None else convert(self.validation)
        return replace(self, train=convert(self.train), validation=validation, test=convert(self.test))
