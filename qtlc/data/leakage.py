"""Checks that a model is not scored on samples that it was fitted on, or on their duplicates or groups."""

import numpy as np

from qtlc.data.dataset import Dataset, load_dataset
from qtlc.data.images.near_duplicates import find_near_duplicates
from qtlc.data.paths import SearchPaths
from qtlc.data.sample_stores import ArrayStore
from qtlc.data.sampling import load_splits
from qtlc.data.series.timeline import format_time
from qtlc.data.splits import Split, Splits
from qtlc.data.tabular.row_sketches import count_leaked_rows, create_row_sketch
from qtlc.diagnostics import UserError, format_count
from qtlc.ir.data import Data
from qtlc.ir.fingerprints import Fingerprints, SplitFingerprints
from qtlc.ir.training_sources import TrainingSources


class LoadedSplits:
    """The `splits` of the declaration `data`, with the `dataset` that knows their duplicates and groups."""

    def __init__(self, data: Data, splits: Splits, search_paths: SearchPaths) -> None:
        self.data = data
        self.splits = splits
        self.dataset = load_dataset(data.source, search_paths)

    def get_scored_splits(self, includes_test: bool) -> dict[str, Split]:
        """Return the validation split, if any, and with `includes_test` the test split, each by its role."""
        scored_splits = {}
        if includes_test:
            scored_splits["test"] = self.splits.test
        if self.splits.validation is not None:
            scored_splits["validation"] = self.splits.validation
        return scored_splits


def check_no_leakage(trained: LoadedSplits, scored: LoadedSplits, includes_test: bool = True) -> None:
    """Check that a step scores no sample that an earlier `train` step used.

    Validation samples of the earlier step may be used for validation again, but not for testing.

    Args:
        trained: The data of the earlier `train` step.
        scored: The data of the later step.
        includes_test: Whether the later step scores its test split as well as its validation split.

    Raises:
        UserError: If the steps share samples, duplicates or groups, or a dated series reaches another's test period.
    """
    for role, split in scored.get_scored_splits(includes_test).items():
        used_indices = trained.splits.train.indices
        if role == "test" and trained.splits.validation is not None:
            used_indices = np.concatenate([used_indices, trained.splits.validation.indices])
        shared_count = _count_shared_samples(trained.dataset, used_indices, scored.dataset, split)
        if not shared_count:
            if role == "test":
                _check_no_lookahead(trained.dataset.name, trained.dataset.get_shared_dates(used_indices), scored)
            continue
        if scored.dataset.raw.series is not None:
            hint = "hold out the same period in both, with equal `validation=` counts"
        elif trained.dataset is scored.dataset:
            hint = "train and test with one `data` declaration, so that the same samples are held out"
        else:
            hint = "remove the duplicates from one of them, or select both from one source with `classes=`"
        raise UserError(
            f"{trained.dataset.name} would be trained on {format_count(shared_count, f'{role} sample')} of "
            f"{split.name}, or on their duplicates or groups; {hint}"
        )


def check_no_checkpoint_leakage(
    fingerprints: Fingerprints,
    checkpoint_name: str,
    scored: LoadedSplits,
    search_paths: SearchPaths,
    includes_test: bool,
) -> None:
    """Check that a step scores no sample that a saved model was trained on, by the rules of `check_no_leakage`.

    Args:
        fingerprints: The fingerprints of the checkpoint's training and validation samples.
        checkpoint_name: The checkpoint's file name, for error messages.
        scored: The data of the step.
        search_paths: The directories in which to find the built-in data sets that the model was trained on.
        includes_test: Whether the step scores its test split as well as its validation split.

    Raises:
        UserError: If samples are shared, or if the fingerprints that the check needs are missing.
    """
    dataset = scored.dataset
    scored_splits = scored.get_scored_splits(includes_test)
    if not fingerprints.is_complete and scored_splits and _needs_fingerprints(fingerprints.sources, scored.data):
        raise UserError(
            f"the fingerprints of the samples that {checkpoint_name} was trained on are missing or incomplete, so "
            f"{dataset.name} cannot be checked against them; put its `.fingerprints` file beside it, train it again "
            f"or, if it has seen none of {dataset.name}, write `saved(..., unseen=true)`"
        )
    for role, split in scored_splits.items():
        shared_counts = [
            _count_fingerprint_matches(split_fingerprints, dataset, split)
            for split_fingerprints in fingerprints.splits
            if split_fingerprints.role == "train" or role == "test"
        ]
        # The samples of a built-in source have no stored fingerprints, since they can be read again.
        for data in fingerprints.sources.builtin:
            if data.fold is None and (_may_share_samples(data, scored.data) or not dataset.raw.is_builtin):
                train_indices = load_splits(data, 0, search_paths).train.indices
                trained_dataset = load_dataset(data.source, search_paths)
                shared_counts.append(_count_shared_samples(trained_dataset, train_indices, dataset, split))
        if any(shared_counts):
            raise UserError(
                f"{checkpoint_name} was trained on {format_count(max(shared_counts), f'{role} sample')} of "
                f"{split.name}, or on their duplicates or groups; score it on samples that it has not seen"
            )
    if includes_test:
        last_dates = [split.last_date for split in fingerprints.splits if split.last_date is not None]
        _check_no_lookahead(checkpoint_name, np.array(last_dates), scored)


def _check_no_lookahead(trained_name: str, trained_dates: np.ndarray, scored: LoadedSplits) -> None:
    """Raise a `UserError` if any of `trained_dates`, of the targets of `trained_name`, reaches the test period."""
    test_dates = scored.dataset.get_shared_dates(scored.splits.test.indices)
    if trained_dates.max(initial=-np.inf) < test_dates.min(initial=np.inf):
        return
    last_date = format_time(trained_dates.max(), is_date=True)
    first_test_date = format_time(test_dates.min(), is_date=True)
    raise UserError(
        f"{trained_name} trains the model on dates up to {last_date}, and the test of {scored.dataset.name} begins on "
        f"{first_test_date}, so a related series would reveal that period; give the earlier training data "
        f'`test_from="{first_test_date}"` or, if the series are unrelated, give either of them `unrelated=true`'
    )


def _needs_fingerprints(sources: TrainingSources, data: Data) -> bool:
    """Return whether only fingerprints can show that a model trained on `sources` has not seen the scored `data`.

    The test split of a built-in source is trained on only under `folds`.
    """
    if not data.source.is_builtin or data.fold is not None:
        return True
    return any(trained.fold is not None and _may_share_samples(trained, data) for trained in sources.builtin)


def _may_share_samples(data: Data, other: Data) -> bool:
    """Return whether the built-in sources of `data` and `other` are equal, or are windows of one kind of series."""
    is_series = data.source.facts().kind == "sequence"
    return data.source == other.source or (is_series and data.source.word == other.source.word)


def _count_shared_samples(trained: Dataset, trained_indices: np.ndarray, scored: Dataset, split: Split) -> int:
    """Count the samples in `split` of `scored` that match the samples of `trained` at `trained_indices`."""
    thumbnails = None
    sketch = None
    raw_datasets = (trained.raw, scored.raw)
    if trained is not scored and not all(raw.is_builtin for raw in raw_datasets):
        sketch = create_row_sketch(trained.raw.store, trained_indices)
        if all(raw.is_builtin or raw.thumbnails is not None for raw in raw_datasets):
            thumbnails = _get_thumbnails(trained, trained_indices)
    fingerprints = SplitFingerprints("train", trained.list_observed_keys(trained_indices), thumbnails, sketch)
    return _count_fingerprint_matches(fingerprints, scored, split)


def _count_fingerprint_matches(fingerprints: SplitFingerprints, scored: Dataset, split: Split) -> int:
    """Count the samples in `split` of `scored` that match `fingerprints` by hash or thumbnail, or else by sketch."""
    is_match = np.isin(scored.get_scored_keys(split.indices), fingerprints.hashes).sum(axis=1) > 0
    if fingerprints.thumbnails is not None:
        thumbnails = _get_thumbnails(scored, split.indices)
        if thumbnails is not None:
            is_match[find_near_duplicates(thumbnails, fingerprints.thumbnails)[:, 0]] = True
    if is_match.any() or fingerprints.sketch is None:
        return int(is_match.sum())
    return count_leaked_rows(fingerprints.sketch, scored.raw.store, split.indices)


def _get_thumbnails(dataset: Dataset, indices: np.ndarray) -> np.ndarray | None:
    """Return the thumbnails of the images at `indices`, or None if `dataset` has none.

    A built-in data set keeps its published split and so stores no thumbnails. They are computed here on demand.
    """
    raw = dataset.raw
    if raw.is_builtin and isinstance(raw.store, ArrayStore):
        return raw.store.extract_subset(indices).compute_thumbnails()
    return None if raw.thumbnails is None else raw.thumbnails[indices]
