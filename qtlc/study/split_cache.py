"""Loads the splits of each data declaration once for each seed, and identifies them by their content keys."""

from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qtlc.data import SearchPaths, Splits, load_splits
from qtlc.data.dataset import load_dataset
from qtlc.data.folds import compute_max_fold_count
from qtlc.data.leakage import LoadedSplits, check_no_checkpoint_leakage, check_no_leakage
from qtlc.data.series.layout import SeriesLayout
from qtlc.diagnostics import Diagnostic, SpecError, UserError
from qtlc.ir.data import Data, InputSchema
from qtlc.ir.steps import Saved
from qtlc.store import TestSet
from qtlc.store.packed import pack_array
from qtlc.store.results import TargetTimes
from qtlc.study.start_resolution import ResolvedStart

MAX_CACHED_SPLITS = 128  # enough for the nested cross-validation of one seed


@dataclass(frozen=True, eq=False)
class SplitMetadata:
    """The keys and sizes of the splits of one data declaration and seed, without their samples.

    Attributes:
        data: The data declaration, including its fold.
        seed: The seed with which the splits were sampled.
        creation_index: The order in which the study first used these splits.
        key: The content key of all the splits together.
        train_key: The content key of the training split.
        validation_key: The content key of the validation split, or None if there is none.
        test_key: The content key of the test split.
        train_count: The number of training samples.
        test_count: The number of test samples.
        input_schema: The schema of the samples.
        classes: The names of the classes or regression targets.
        validation_count: The number of validation samples.
    """

    data: Data
    seed: int
    creation_index: int
    key: str
    train_key: str
    validation_key: str | None
    test_key: str
    train_count: int
    test_count: int
    input_schema: InputSchema
    classes: tuple[str, ...]
    validation_count: int


class _SampleIdentities(NamedTuple):
    """The arrays from which a `TestSet` is built. They are kept from load time, because the files may change."""

    test_indices: np.ndarray
    validation_indices: np.ndarray
    leakage_group_ids: np.ndarray  # for every sample of the source
    time_indices: np.ndarray | None  # for every sample of the source
    series: SeriesLayout | None


class SplitCache:
    """Caches the splits of a study, and checks them for leakage.

    Attributes:
        notes: The distinct notes on the data for the user, in order, as the keys of a dict.
        summaries: The distinct summaries of the first seed's splits, in order, as the keys of a dict.
        get_test_set: The cached form of `_create_test_set`.
        get_max_fold_count: The cached form of `_compute_max_fold_count`.
    """

    def __init__(self, search_paths: SearchPaths, first_seed: int) -> None:
        self.notes: dict[str, None] = {}
        self.summaries: dict[str, None] = {}
        self.get_test_set = cache(self._create_test_set)
        self.get_max_fold_count = cache(self._compute_max_fold_count)
        self._first_seed = first_seed
        self._search_paths = search_paths
        self._load_splits = lru_cache(maxsize=MAX_CACHED_SPLITS)(load_splits)
        self._metadata: dict[tuple[Data, int], SplitMetadata] = {}
        self._sample_identities: dict[SplitMetadata, _SampleIdentities] = {}
        self._checked_pairs: set[tuple[SplitMetadata | ResolvedStart, SplitMetadata, bool]] = set()

    def get_metadata(self, data: Data, seed: int) -> SplitMetadata:
        """Return the metadata of the splits of `data` for `seed`. The first call loads the splits."""
        if (metadata := self._metadata.get((data, seed))) is not None:
            return metadata
        splits = self._load_splits(data, seed, self._search_paths)
        metadata = SplitMetadata(
            data=data,
            seed=seed,
            creation_index=len(self._metadata),
            key=splits.key,
            train_key=splits.train.key,
            validation_key=None if splits.validation is None else splits.validation.key,
            test_key=splits.test.key,
            train_count=len(splits.train),
            test_count=len(splits.test),
            input_schema=splits.train.schema,
            classes=splits.classes,
            validation_count=len(splits.validation or ()),
        )
        self._metadata[data, seed] = metadata
        if data.inner is None:  # the inner folds of tuning are not reported
            self.notes |= dict.fromkeys(splits.notes)
            if seed == self._first_seed and (data.fold is None or data.fold.index == 0):
                self.summaries[splits.summary] = None
            dataset = load_dataset(data.source, self._search_paths)
            self._sample_identities[metadata] = _SampleIdentities(
                test_indices=splits.test.indices,
                validation_indices=(splits.validation or splits.test).indices,
                leakage_group_ids=dataset.leakage_group_ids,
                time_indices=dataset.time_indices,
                series=dataset.raw.series,
            )
        return metadata

    def has_validation_split(self, data: Data) -> bool:
        """Return False if `data` has been loaded and has no validation samples, and True otherwise."""
        return all(
            metadata.validation_key is not None
            for metadata in self._metadata.values()
            if replace(metadata.data, fold=None) == data
        )

    def get_splits(self, metadata: SplitMetadata) -> Splits:
        """Return the splits that `metadata` describes. Raise UserError if their files have changed."""
        return require_unchanged_splits(self._load_splits(metadata.data, metadata.seed, self._search_paths), metadata)

    def check_no_leakage(
        self, training: SplitMetadata | ResolvedStart, scored: SplitMetadata, includes_test: bool
    ) -> None:
        """Check that a model is not scored on samples that it was trained on.

        Args:
            training: The splits of an earlier fit, or the `start` step of a saved model.
            scored: The splits that the model is scored on. Their validation split is always checked.
            includes_test: Whether to check the test split of `scored` too.

        Raises:
            SpecError: The samples overlap, or a saved model lacks the fingerprints that the check needs.
        """
        if (
            training is scored
            or not (includes_test or scored.validation_key)
            or (training, scored, includes_test) in self._checked_pairs
        ):
            return
        try:
            if isinstance(training, SplitMetadata):
                check_no_leakage(self._get_loaded_splits(training), self._get_loaded_splits(scored), includes_test)
            elif isinstance(saved := training.step.model, Saved):
                name = Path(saved.path).name
                fingerprints = (
                    replace(training.fingerprints, is_complete=True) if saved.unseen else training.fingerprints
                )
                check_no_checkpoint_leakage(
                    fingerprints, name, self._get_loaded_splits(scored), self._search_paths, includes_test
                )
                if not training.fingerprints.is_complete:
                    self.notes[f"{name} was not checked for samples that it has seen: it has no fingerprints"] = None
        except UserError as error:
            raise SpecError(Diagnostic(str(error), scored.data.span)) from error
        self._checked_pairs.add((training, scored, includes_test))

    def _create_test_set(self, metadata: SplitMetadata, on_validation: bool) -> TestSet:
        """Return the identity of the test samples of `metadata`, or of its validation samples if `on_validation`."""
        identities = self._sample_identities[metadata]
        indices = identities.validation_indices if on_validation else identities.test_indices
        return TestSet(
            sample_indices=pack_array(indices, "<u4"),
            leakage_group_ids=pack_array(identities.leakage_group_ids[indices], "<u8"),
            time_indices="" if identities.time_indices is None else pack_array(identities.time_indices[indices], "<u4"),
            target_times=None if identities.series is None else _pack_target_times(identities.series, indices),
            parameters=tuple(
                (name, pack_array(np.array(values)[indices], "<f8"))
                for name, values in metadata.data.source.get_parameters().items()
            ),
        )

    def _compute_max_fold_count(self, metadata: SplitMetadata) -> int:
        """Return the largest number of inner folds into which the training split of `metadata` can be divided."""
        train = self.get_splits(metadata).train
        dataset = load_dataset(metadata.data.source, self._search_paths)
        if train.time_indices is not None:
            # The first period must outlast the horizon, or none of its targets is known when the second begins.
            min_period_length = 1 if dataset.raw.series is None else max(1, dataset.raw.series.horizon)
            return len(np.unique(train.time_indices)) // min_period_length - 1
        return compute_max_fold_count(train.labels, dataset.leakage_groups[train.indices])

    def _get_loaded_splits(self, metadata: SplitMetadata) -> LoadedSplits:
        return LoadedSplits(metadata.data, self.get_splits(metadata), self._search_paths)


def _pack_target_times(series: SeriesLayout, indices: np.ndarray) -> TargetTimes:
    timeline = series.timeline
    rows = series.target_rows[indices]
    times = pack_array(timeline.times[rows], "<f8")
    return TargetTimes(
        times, pack_array(timeline.series_indices[rows], "<u4"), timeline.series_names, timeline.are_dates
    )


def require_unchanged_splits(splits: Splits, metadata: SplitMetadata) -> Splits:
    """Return `splits`, or raise UserError if their content no longer matches `metadata`.

    This prevents a result from being stored under the key of data that did not produce it.
    """
    if splits.key != metadata.key:
        raise UserError(f"{splits.train.name} changed while the study was running; run the same command again")
    return splits
