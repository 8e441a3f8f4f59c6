"""A whole labelled data set with its duplicates, leakage groups and hold-out, before any seeded sampling."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from qtlc.data import holdout
from qtlc.data.dependence import Dependence, DependenceSamples, find_dependence, select_tested_rows
from qtlc.data.duplicates import (
    compute_rank_keys,
    enumerate_occurrences,
    find_duplicates,
    find_leakage_groups,
    has_chance_duplicates,
)
from qtlc.data.hashing import combine_keys, compute_digest, pack_digests, split_digests
from qtlc.data.names import SPLIT_TITLES, TEST, VALIDATION, format_class_name, format_sample_name
from qtlc.data.paths import SearchPaths
from qtlc.data.sample_stores import SampleStore
from qtlc.data.series.layout import SeriesLayout
from qtlc.data.targets import DatasetTargets
from qtlc.data.time_splits import drop_shared_groups
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.base.source import Source

_CACHED_DATASET_COUNT = 8
# Columns of `Dataset.hashes`.
_CONTENT_COLUMN = 0
_LEAKAGE_GROUP_COLUMN = 2


@dataclass(frozen=True, eq=False)
class RawDataset:
    """The N samples that `Source.read` returns. A plug-in creates one with `reading_of`.

    Attributes:
        name: The data set's name, for messages.
        store: The samples.
        digests: Each sample's content digest, shape (N,).
        targets: The class labels or regression targets.
        split_ids: The predefined split, as `TRAIN`, `VALIDATION` or `TEST` for each sample, or None.
        groups: The name of each sample's declared group, or None.
        thumbnails: Each image's thumbnail, or None to disable near-duplicate detection.
        alternative_digests: Arrays of the digests that the same samples would have if they were read another way,
            such as with other columns. The leakage checks compare these too.
        sample_names: Each sample's name for messages, such as its file or line.
        summary_phrases: Phrases for the summary of what was read.
        notes: Messages about anything unexpected, such as skipped files.
        is_builtin: Whether this is a built-in data set, whose samples and their order never change.
        group_description: What defines `groups`, for the summary.
        class_aliases: Alternative names that `classes=` accepts, each mapped to its class name.
        times: With `time=`, a float64 for each sample that sorts the samples chronologically.
        is_independent: The value of `independent=`, which disables the dependence test.
        duplicate_digests: Digests that are equal for duplicates, if these need not have equal `digests`.
        series: The position of each sample in its time series, if the samples are windows that are split by time.
    """

    name: str
    store: SampleStore
    digests: np.ndarray
    targets: DatasetTargets
    split_ids: np.ndarray | None = None
    groups: np.ndarray | None = None
    thumbnails: np.ndarray | None = None
    alternative_digests: Sequence[np.ndarray] = ()
    sample_names: Sequence[str] | None = None
    summary_phrases: Sequence[str] = ()
    notes: Sequence[str] = ()
    is_builtin: bool = False
    group_description: str = ""
    class_aliases: Mapping[str, str] = field(default_factory=dict)
    times: np.ndarray | None = None
    is_independent: bool = False
    duplicate_digests: np.ndarray | None = None
    series: SeriesLayout | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set of N samples in which every sample is assigned to a split.

    A leakage group is a set of samples that are connected through duplicates or declared groups. No leakage group has
    samples in two splits.

    Attributes:
        raw: What the source read.
        leakage_groups: Each sample's leakage group, as the index of one member, shape (N,).
        hashes: uint64 keys, shape (N, K): of the sample's content, of its declared group, of its leakage group, and of
            each alternative digest. Samples that share any key must not be used for both fitting and scoring.
        indices_by_split: The sample indices of each split ID.
        holdout_scores: If content hashes decide the hold-out, a score in [0, 1) for each sample. The test samples have
            the lowest scores.
        notes: Messages about anything unexpected in the data.
        exclusion_notes: Messages about the samples that `indices_by_split` omits to prevent leakage.
        has_chance_duplicates: Whether equal rows are separate observations, and therefore not duplicates.
        time_indices: With `time=`, each sample's index among the sorted distinct times of the source's rows.
    """

    raw: RawDataset
    leakage_groups: np.ndarray
    hashes: np.ndarray
    indices_by_split: Mapping[int, np.ndarray]
    holdout_scores: np.ndarray | None
    notes: tuple[str, ...]
    exclusion_notes: tuple[str, ...]
    has_chance_duplicates: bool = False
    time_indices: np.ndarray | None = None

    @property
    def name(self) -> str:
        """The data set's name, for messages."""
        return self.raw.name

    @property
    def labels(self) -> np.ndarray:
        """Each sample's class index. In regression every index is 0."""
        return self.raw.targets.labels

    @property
    def content_keys(self) -> np.ndarray:
        """A uint64 hash of each sample's content."""
        return self.hashes[:, _CONTENT_COLUMN]

    @property
    def leakage_group_ids(self) -> np.ndarray:
        """For each sample, a uint64 that identifies its leakage group across data sets."""
        return self.hashes[:, _LEAKAGE_GROUP_COLUMN]

    def list_observed_keys(self, indices: np.ndarray) -> np.ndarray:
        """Return the uint64 keys of everything that a model observes by training on the samples at `indices`."""
        return self.hashes[indices] if self.raw.series is None else self.raw.series.list_observed_keys(indices)

    def get_scored_keys(self, indices: np.ndarray) -> np.ndarray:
        """Return a row of keys for each sample at `indices`, none of which a model may observe before scoring it."""
        return self.hashes[indices] if self.raw.series is None else self.raw.series.get_target_keys(indices)

    def get_shared_dates(self, indices: np.ndarray) -> np.ndarray:
        """Return the dates of the targets at `indices`, or none unless they are windows of series that others follow.

        Dated series are taken to respond to the same events as any other, unless the spec declares them unrelated.
        """
        series = self.raw.series
        if series is None or series.is_unrelated or not series.timeline.are_dates:
            return np.empty(0)
        return series.timeline.times[series.target_rows[indices]]

    def separate_earlier_samples(self, train_indices: np.ndarray, scored_indices: np.ndarray) -> np.ndarray:
        """Return those of `train_indices` that leak nothing about the later samples at `scored_indices`.

        Raises:
            UserError: If none remain.
        """
        if self.raw.series is None:
            return drop_shared_groups(train_indices, scored_indices, self.leakage_groups, self.name)
        return self.raw.series.select_known_samples(train_indices, scored_indices, self.name)

    @cached_property
    def shuffle_keys(self) -> np.ndarray:
        """For each sample, the key that is hashed with the seed to give its random rank.

        The key does not depend on the sample's row. In a table with a predefined split it does not depend on the
        columns' units either, so rescaling a column changes no selection.
        """
        store = self.raw.store
        has_predefined_split = self.holdout_scores is None and self.time_indices is None
        if store.schema.kind != "table" or not has_predefined_split or self.has_chance_duplicates:
            return self.content_keys
        return compute_rank_keys(store.read_samples(np.arange(len(self.labels))))

    @cached_property
    def dependence(self) -> Dependence | None:
        """The dependence between samples that would inflate a score on a random split, or None.

        It is also None if the test does not apply, or if the spec already handles the dependence.
        """
        raw = self.raw
        if raw.is_builtin or raw.is_independent or self.time_indices is not None:
            return None
        if self.has_chance_duplicates:  # a table of few levels is often listed in the order of its design
            return None
        rows = select_tested_rows(len(self.labels))
        if raw.store.schema.kind in ("table", "sequence"):
            features = raw.store.read_samples(rows).reshape(len(rows), -1)
        elif raw.thumbnails is not None:
            features = raw.thumbnails[rows]
        else:
            return None
        samples = DependenceSamples(features, raw.targets.select_rows(rows), self.leakage_groups[rows])
        return find_dependence(samples, is_image=raw.thumbnails is not None)


def load_dataset(source: Source, search_paths: SearchPaths) -> Dataset:
    """Read `source` from `search_paths`. The result is cached until the source's files change.

    Raises:
        UserError: If the files cannot be read or are invalid.
    """
    try:
        return _load_cached_dataset(source, source.locate(search_paths))
    except OSError as error:
        raise UserError(f"cannot read {error.filename or source.word}: {error.strerror or error}") from error


@lru_cache(maxsize=_CACHED_DATASET_COUNT)
def _load_cached_dataset(source: Source, location: Hashable) -> Dataset:
    return build_dataset(source.read(location))


class _SampleGraph(NamedTuple):
    """For each sample, the index of its first duplicate and of the representative of its leakage group."""

    first_duplicates: np.ndarray
    leakage_groups: np.ndarray


def build_dataset(raw: RawDataset) -> Dataset:
    """Find the duplicates and leakage groups of `raw`, and assign each leakage group to one split."""
    raw.targets.check_class_count(raw.name, raw.notes)
    row_time_indices, time_indices = _index_times(raw)

    # Keys come in pairs: the first identifies a sample or group, and the second gives its hold-out score.
    content_key_pairs = split_digests(raw.digests if raw.duplicate_digests is None else raw.duplicate_digests)
    alternative_keys = [split_digests(digests)[:, 0] for digests in raw.alternative_digests]
    are_duplicates_chance = (
        time_indices is None and not raw.is_builtin and has_chance_duplicates(raw.store, content_key_pairs[:, 0])
    )
    observation_ids = _compute_observation_ids(raw, are_duplicates_chance)
    if observation_ids is not None:
        content_key_pairs = combine_keys(content_key_pairs, observation_ids[:, None])
        alternative_keys = [combine_keys(keys, observation_ids) for keys in alternative_keys]
    content_keys = content_key_pairs[:, 0]
    group_key_pairs = content_key_pairs if raw.groups is None else split_digests(_hash_group_names(raw.groups))
    group_keys = group_key_pairs[:, 0]
    first_duplicates = find_duplicates(content_keys, raw.thumbnails)
    leakage_groups = find_leakage_groups(first_duplicates, group_keys, has_groups=raw.groups is not None)

    holdout_scores = None
    split_ids = holdout.normalize_predefined_split(raw.split_ids, raw.name)
    if time_indices is not None and row_time_indices is not None:
        split_ids = holdout.split_chronologically(split_ids, time_indices, row_time_indices, leakage_groups, raw.name)
    elif split_ids is None and raw.is_builtin:
        split_ids = holdout.split_stratified(raw.targets.labels, leakage_groups)
    elif split_ids is None:
        holdout_scores = group_key_pairs[leakage_groups, 1] / 2.0**64
        split_ids = holdout.split_by_holdout_score(holdout_scores, raw.targets.labels, leakage_groups)

    is_included, exclusion_notes = _exclude_leaking_samples(
        raw, split_ids, _SampleGraph(first_duplicates, leakage_groups)
    )
    notes = [*raw.notes, *_describe_duplicates(raw, first_duplicates, is_included)]
    indices_by_split = {split_id: np.flatnonzero(is_included & (split_ids == split_id)) for split_id in SPLIT_TITLES}
    if raw.series is not None:
        indices_by_split = raw.series.separate_splits(indices_by_split, raw.name)
    return Dataset(
        raw=raw,
        leakage_groups=leakage_groups,
        hashes=np.column_stack([content_keys, group_keys, group_keys[leakage_groups], *alternative_keys]),
        indices_by_split=indices_by_split,
        holdout_scores=holdout_scores,
        notes=tuple(f"{raw.name}: {note}" for note in notes),
        exclusion_notes=tuple(f"{raw.name}: {note}" for note in exclusion_notes),
        has_chance_duplicates=are_duplicates_chance,
        time_indices=time_indices,
    )


def _index_times(raw: RawDataset) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the index among the sorted distinct times for each row of the source, and for each sample.

    The test period follows from the rows, so that it does not depend on a window or a horizon.
    """
    if raw.series is not None:
        row_time_indices = raw.series.timeline.time_indices
        return row_time_indices, row_time_indices[raw.series.target_rows]
    time_indices = None if raw.times is None else np.unique(raw.times, return_inverse=True)[1]
    return time_indices, time_indices


def _compute_observation_ids(raw: RawDataset, are_duplicates_chance: bool) -> np.ndarray | None:
    """Return a uint64 that distinguishes separate observations with equal content, or None if all are duplicates."""
    if raw.times is not None:
        return np.ascontiguousarray(raw.times + 0.0, np.float64).view(np.uint64)  # adding 0.0 turns −0.0 into 0.0
    if not are_duplicates_chance:
        return None
    content_keys = split_digests(raw.digests)[:, 0]
    occurrences = enumerate_occurrences(content_keys, raw.targets.to_matrix())
    # Adding a key of the whole table makes a row match only itself, and never an equal row of another file.
    return occurrences.astype(np.uint64) + content_keys.sum(keepdims=True)


def _hash_group_names(groups: np.ndarray) -> np.ndarray:
    """Return a case-insensitive digest of each name in `groups`."""
    names, codes = np.unique(groups, return_inverse=True)
    digests = (compute_digest(b"group", format_class_name(name).casefold().encode()) for name in names.tolist())
    return pack_digests(digests)[codes]


def _exclude_leaking_samples(
    raw: RawDataset, split_ids: np.ndarray, graph: _SampleGraph
) -> tuple[np.ndarray, list[str]]:
    """Exclude each sample whose leakage group also occurs in a split with a higher ID.

    Returns:
        A mask of the remaining samples, and notes on the excluded ones.
    """
    is_included = np.ones(len(split_ids), bool)
    notes = []
    for scored_split in (TEST, VALIDATION):
        scored_indices = np.flatnonzero(split_ids == scored_split)
        is_shared = np.isin(graph.leakage_groups, graph.leakage_groups[scored_indices])
        leaking_indices = np.flatnonzero(is_included & (split_ids < scored_split) & is_shared)
        if len(leaking_indices):
            notes.append(_describe_exclusions(raw, graph, leaking_indices, scored_indices, SPLIT_TITLES[scored_split]))
            is_included[leaking_indices] = False
    return is_included, notes


def _describe_exclusions(
    raw: RawDataset, graph: _SampleGraph, leaking_indices: np.ndarray, scored_indices: np.ndarray, split_title: str
) -> str:
    """Return a note that counts `leaking_indices`, and pairs the first with its match among `scored_indices`."""
    prefix = f"left out of training {format_count(len(leaking_indices), 'sample')}"
    example = leaking_indices[0]
    duplicates = scored_indices[graph.first_duplicates[scored_indices] == graph.first_duplicates[example]]
    if len(duplicates):
        pair = _describe_duplicate_pair(raw, example, duplicates[0])
        return f"{prefix} that the {split_title} set also holds ({pair})"
    group_member = scored_indices[graph.leakage_groups[scored_indices] == graph.leakage_groups[example]][0]
    pair = " and ".join(format_sample_name(raw.sample_names, index) for index in (example, group_member))
    return f"{prefix} whose group the {split_title} set also holds ({pair})"


def _describe_duplicates(raw: RawDataset, first_duplicates: np.ndarray, is_included: np.ndarray) -> list[str]:
    """Return a note on the duplicates among the samples in the mask `is_included`, or no note if there are none."""
    is_repeat = first_duplicates != np.arange(len(first_duplicates))
    repeats = np.flatnonzero(is_included & is_included[first_duplicates] & is_repeat)
    if not len(repeats):
        return []
    originals = first_duplicates[repeats]
    targets = raw.targets.to_matrix()
    conflict_count = np.count_nonzero((targets[repeats] != targets[originals]).any(axis=1))
    return [
        f"{format_count(len(repeats), 'sample')} repeated, {conflict_count} under another label; duplicates stay in "
        f"one split ({_describe_duplicate_pair(raw, repeats[0], originals[0])})"
    ]


def _describe_duplicate_pair(raw: RawDataset, index: int, other_index: int) -> str:
    relation = "is the same as" if raw.digests[index] == raw.digests[other_index] else "is a near duplicate of"
    name = format_sample_name(raw.sample_names, index)
    return f"{name} {relation} {format_sample_name(raw.sample_names, other_index)}"
