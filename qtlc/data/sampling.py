"""Seeded selection of the training, validation and test samples that a `data` declaration asks for."""

from dataclasses import replace

import numpy as np

from qtlc.data.dataset import Dataset, load_dataset
from qtlc.data.folds import assign_folds, compute_max_fold_count
from qtlc.data.hashing import mix_bits
from qtlc.data.holdout import compute_holdout_sizes, rank_within_class
from qtlc.data.names import SPLIT_TITLES, TEST, TRAIN, VALIDATION
from qtlc.data.paths import SearchPaths
from qtlc.data.sample_stores import SampleStore, TableStore
from qtlc.data.series.window_store import WindowStore
from qtlc.data.split_diagnostics import (
    check_class_coverage,
    check_independence,
    describe_unknown_test_categories,
    summarize_splits,
)
from qtlc.data.splits import Split, Splits
from qtlc.data.time_splits import select_latest, split_at_origin
from qtlc.diagnostics import Diagnostic, SpecError, UserError
from qtlc.ir.data import Data, Fold, InnerFold, SampleCount

_ARGUMENT_NAMES = {TRAIN: "train", VALIDATION: "validation", TEST: "test"}


def load_splits(data: Data, seed: int, search_paths: SearchPaths) -> Splits:
    """Read the source of `data`, and select its training, validation and test samples.

    The selection depends only on the source's content, `data` and `seed`.

    Args:
        data: The `data` declaration, with its source, classes, sample counts and any fold.
        seed: The seed of the random selection.
        search_paths: The directories in which the source's files are looked up.

    Raises:
        SpecError: If the source cannot be read, or cannot supply the requested samples.
    """
    try:
        return _sample_splits(load_dataset(data.source, search_paths), data, seed, search_paths)
    except UserError as error:
        raise SpecError(Diagnostic(str(error), data.span)) from error


def _sample_splits(dataset: Dataset, data: Data, seed: int, search_paths: SearchPaths) -> Splits:
    raw = dataset.raw
    selection = raw.targets.select_classes(data.classes, raw.class_aliases, raw.name)
    sampler = _Sampler(dataset, selection.indices, seed)
    if dataset.holdout_scores is not None or data.fold is not None:
        check_independence(dataset)
    candidates = sampler.partition_by_holdout(data) if data.fold is None else sampler.partition_for_fold(data.fold)
    train, validation, test = sampler.select_samples(candidates, data)

    is_inner_fold = False
    if data.inner is not None:
        is_inner_fold = data.inner.data == replace(data, inner=None)
        if is_inner_fold:
            train, validation = sampler.split_inner_fold(train, data.inner.fold)
        else:
            train = _exclude_inner_validation(dataset, train, data.inner, seed, search_paths)

    labels = sampler.labels
    notes = dataset.notes
    if data.fold is None:  # folds ignore the hold-out, so they exclude nothing
        notes += dataset.exclusion_notes
    notes += check_class_coverage(dataset, selection, labels[train], labels[test], is_fold=data.fold is not None)
    store = raw.store
    if isinstance(store, TableStore):
        store = store.fit_categories(train)
        notes += describe_unknown_test_categories(dataset, store, test)
    elif isinstance(store, WindowStore):
        store = store.fit_categories(train)
    split_sizes = {TRAIN: len(train), VALIDATION: len(validation), TEST: len(test)}
    return Splits(
        train=sampler.create_split(train, store, selection.names),
        validation=sampler.create_split(validation, store, selection.names) if len(validation) else None,
        test=sampler.create_split(test, store, selection.names),
        classes=selection.names,
        notes=notes,
        summary=summarize_splits(dataset, selection, labels, split_sizes, data.fold),
        is_inner_fold=is_inner_fold,
    )


class _Sampler:
    """Selects sample indices from the chosen classes of one data set, for one seed.

    Attributes:
        labels: Each sample's index among the chosen classes, or -1 if its class is not chosen.
    """

    def __init__(self, dataset: Dataset, class_indices: list[int], seed: int) -> None:
        self._dataset = dataset
        self._class_count = len(class_indices)
        self._ranks = _compute_random_ranks(dataset, seed)
        new_indices = np.full(dataset.labels.max() + 1, -1)
        new_indices[class_indices] = np.arange(len(class_indices))
        self.labels = new_indices[dataset.labels]

    def partition_by_holdout(self, data: Data) -> dict[int, np.ndarray]:
        """Return the candidate indices of each split ID under the data set's hold-out.

        A hold-out by content hash is only about a quarter. If an exact quarter would meet the `train=` or `test=` count
        of `data` and this one does not, the boundary moves until the count is met.
        """
        dataset = self._dataset
        candidates = {
            split_id: indices[self.labels[indices] >= 0] for split_id, indices in dataset.indices_by_split.items()
        }
        if dataset.holdout_scores is None:
            return candidates
        train = candidates[TRAIN]
        test = candidates[TEST]
        max_test_count = int(compute_holdout_sizes(dataset.labels[np.concatenate([train, test])]).sum())
        max_train_count = len(train) + len(test) - max_test_count
        test_shortfall = _compute_shortfall(data.test, len(test), max_test_count)
        train_shortfall = _compute_shortfall(data.train, len(train), max_train_count)
        if test_shortfall:
            ordered_train = train[np.argsort(dataset.holdout_scores[train])]
            train, test = self._move_groups(ordered_train, test, test_shortfall)
        elif train_shortfall:
            ordered_test = test[np.argsort(-dataset.holdout_scores[test])]
            test, train = self._move_groups(ordered_test, train, train_shortfall)
        return candidates | {TRAIN: train, TEST: test}

    def partition_for_fold(self, fold: Fold) -> dict[int, np.ndarray]:
        """Return the candidate indices of each split ID in one cross-validation `fold` of all samples."""
        dataset = self._dataset
        indices = np.flatnonzero(self.labels >= 0)
        if dataset.time_indices is not None:
            covered_indices = None if dataset.raw.series is None else dataset.raw.series.list_fold_times()
            train, test = self._split_rolling_origin(indices, dataset.time_indices, fold, covered_indices)
            return {TRAIN: train, VALIDATION: indices[:0], TEST: test}
        groups = dataset.leakage_groups[indices]
        if compute_max_fold_count(self.labels[indices], groups) >= fold.count:
            # The folds cover every class, chosen or not, so that two choices of classes agree on each sample's fold.
            all_groups = dataset.leakage_groups
            folds = assign_folds(dataset.labels, all_groups, self._ranks[all_groups], fold.count)[indices]
        else:
            group_count = len(np.unique(groups))
            if group_count < fold.count:
                raise UserError(
                    f"`folds {fold.count}` needs that many distinct samples or groups, and {dataset.name} has "
                    f"{group_count}; `folds {group_count}` leaves one out at a time"
                )
            folds = self._assign_folds(indices, fold.count)  # covering every class could leave a fold empty
        is_test = folds == fold.index
        return {TRAIN: indices[~is_test], VALIDATION: indices[:0], TEST: indices[is_test]}

    def select_samples(
        self, candidates: dict[int, np.ndarray], data: Data
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the training, validation and test indices that the counts of `data` select from `candidates`."""
        time_indices = self._dataset.time_indices
        train = self._take_count(self._order_samples(candidates[TRAIN]), data.train, TRAIN)
        ordered_test = self._order_samples(candidates[TEST])
        if time_indices is not None:  # the test samples are the earliest of the test period
            ordered_test = ordered_test[::-1]
        test = self._take_count(ordered_test, data.test, TEST)
        class_sizes = np.bincount(self.labels[train], minlength=self._class_count)
        if len(candidates[VALIDATION]):
            ordered_validation = self._order_samples(candidates[VALIDATION], class_sizes)
            validation = self._take_count(ordered_validation, data.validation, VALIDATION)
        elif data.validation is None:
            train = self._order_samples(train, class_sizes)
            validation = train[:0]
        elif time_indices is not None:
            train, validation = self._split_latest_for_validation(train, time_indices, data.validation)
        else:
            train, validation = self._split_validation(self._order_samples(train, class_sizes), data.validation)
        return train, validation, test

    def split_inner_fold(self, train: np.ndarray, fold: Fold) -> tuple[np.ndarray, np.ndarray]:
        """Divide the indices `train` into the training and validation indices of one tuning `fold`."""
        if self._dataset.time_indices is not None:
            return self._split_rolling_origin(train, self._dataset.time_indices, fold)
        is_validation = self._assign_folds(train, fold.count) == fold.index
        return train[~is_validation], train[is_validation]

    def create_split(self, indices: np.ndarray, store: SampleStore, names: tuple[str, ...]) -> Split:
        """Return the samples of `store` at `indices` as a split whose classes or regression targets are `names`."""
        dataset = self._dataset
        time_indices = dataset.time_indices
        if dataset.holdout_scores is not None:  # sorted by content, so that reordering the file changes no batch
            indices = indices[np.lexsort((self.labels[indices], dataset.content_keys[indices]))]
        elif time_indices is not None:
            indices = indices[np.lexsort((dataset.content_keys[indices], time_indices[indices]))]
        else:
            indices = np.sort(indices)
        return Split(
            name=dataset.name,
            store=store,
            indices=indices,
            digests=dataset.raw.digests[indices],
            labels=self.labels[indices],
            classes=names,
            sample_names=dataset.raw.sample_names,
            regression_targets=dataset.raw.targets.get_regression_targets(indices),
            time_indices=None if time_indices is None else time_indices[indices],
        )

    def _order_samples(self, indices: np.ndarray, class_sizes: np.ndarray | None = None) -> np.ndarray:
        """Order `indices` at random so that every prefix is stratified, or with `time=`, from the latest sample.

        A prefix has equal classes, or classes in proportion to `class_sizes`, as far as the data allow.
        """
        dataset = self._dataset
        if dataset.time_indices is not None:
            return indices[np.lexsort((dataset.content_keys[indices], -dataset.time_indices[indices]))]
        priorities = rank_within_class(self.labels[indices], self._ranks[indices]).astype(float)
        if class_sizes is not None:
            sizes = np.maximum(class_sizes[self.labels[indices]], 1)
            # The first sample of each class comes first, so that a rare class is represented too.
            priorities = np.where((priorities == 0) & (sizes > 1), 0, (priorities + 0.5) / sizes)
        return indices[np.lexsort((self._ranks[indices], priorities))]

    def _take_count(self, ordered_indices: np.ndarray, count: SampleCount | None, split_id: int) -> np.ndarray:
        """Return the first `count` of the `ordered_indices` of the split `split_id`, or all if `count` is None."""
        if count is None:
            return ordered_indices
        if count.number > len(ordered_indices) and not count.at_most:
            argument = _ARGUMENT_NAMES[split_id]
            raise UserError(
                f"`{argument}={count.number}` asks for more than the {len(ordered_indices):,} "
                f"{SPLIT_TITLES[split_id]} samples that {self._dataset.name} has in these classes; ask for fewer, or "
                f"write `{argument}=at_most({count.number})`"
            )
        return ordered_indices[: count.number]

    def _move_groups(self, origin: np.ndarray, destination: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Move the first `count` indices of `origin`, with their leakage groups, to `destination`, and return both."""
        groups = self._dataset.leakage_groups[origin]
        is_moved = np.isin(groups, groups[:count])
        return origin[~is_moved], np.concatenate([destination, origin[is_moved]])

    def _assign_folds(self, indices: np.ndarray, fold_count: int) -> np.ndarray:
        groups = self._dataset.leakage_groups[indices]
        return assign_folds(self.labels[indices], groups, self._ranks[groups], fold_count)

    def _split_rolling_origin(
        self, indices: np.ndarray, time_indices: np.ndarray, fold: Fold, covered_indices: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Divide `indices` into the training and scored indices of one rolling-origin `fold`.

        The folds divide the times `covered_indices`, which default to those of the samples at `indices`.
        """
        dataset = self._dataset
        if covered_indices is None:
            covered_indices = time_indices[indices]
        is_earlier, is_scored = split_at_origin(time_indices[indices], covered_indices, fold, dataset.name)
        scored = indices[is_scored]
        return dataset.separate_earlier_samples(indices[is_earlier], scored), scored

    def _split_latest_for_validation(
        self, train: np.ndarray, time_indices: np.ndarray, count: SampleCount
    ) -> tuple[np.ndarray, np.ndarray]:
        """Divide the indices `train` of a time series into training indices and the latest `count` for validation."""
        is_latest = select_latest(time_indices[train], count.number)
        if count.number >= len(train) or not is_latest.any():
            raise _create_validation_error(count, len(train))
        validation = train[is_latest]
        return self._dataset.separate_earlier_samples(train[~is_latest], validation), validation

    def _split_validation(self, train: np.ndarray, count: SampleCount) -> tuple[np.ndarray, np.ndarray]:
        """Divide `train` into training and validation indices, moving whole leakage groups in order to meet `count`."""
        _, first_members, group_indices, group_sizes = np.unique(
            self._dataset.leakage_groups[train], return_index=True, return_inverse=True, return_counts=True
        )
        group_order = np.argsort(first_members)
        group_count = 1 + np.searchsorted(np.cumsum(group_sizes[group_order]), count.number)
        is_validation = np.isin(group_indices, group_order[:group_count])
        if is_validation.all():
            raise _create_validation_error(count, len(train))
        return train[~is_validation], train[is_validation]


def _compute_random_ranks(dataset: Dataset, seed: int) -> np.ndarray:
    """Return a random sort key for each sample. For a user's data it depends on the content and not on the row."""
    if dataset.raw.is_builtin:
        return np.random.RandomState(seed).permutation(len(dataset.labels))
    return mix_bits(dataset.shuffle_keys ^ np.random.SeedSequence(seed).generate_state(1, np.uint64))


def _compute_shortfall(count: SampleCount | None, available_count: int, max_count: int) -> int:
    """Return by how much an exact `count` exceeds `available_count`, or 0 if it also exceeds `max_count`."""
    if count is None or count.at_most or count.number > max_count:
        return 0
    return max(0, count.number - available_count)


def _exclude_inner_validation(
    dataset: Dataset, train: np.ndarray, inner: InnerFold, seed: int, search_paths: SearchPaths
) -> np.ndarray:
    """Return the indices `train` without the samples on which another declaration's tuning fold `inner` validates."""
    validation = load_splits(replace(inner.data, inner=inner), seed, search_paths).validation
    if validation is None:
        return train
    scored_keys = load_dataset(inner.data.source, search_paths).get_scored_keys(validation.indices)
    if dataset.raw.series is not None:
        return dataset.raw.series.select_samples_before(train, scored_keys)
    return train[~np.isin(dataset.hashes[train], scored_keys).any(axis=1)]


def _create_validation_error(count: SampleCount, train_count: int) -> UserError:
    return UserError(
        f"`validation={count.number}` leaves none of the {train_count:,} training samples to train on; "
        "validation samples come out of `train=`, so ask for fewer"
    )
