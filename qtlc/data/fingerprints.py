"""Creating the fingerprints of a model's training samples, which later leakage checks compare with scored samples."""

from typing import Literal

import numpy as np

from qtlc.data.dataset import Dataset
from qtlc.data.hashing import split_digests
from qtlc.data.sample_stores import ArrayStore, TableStore
from qtlc.data.series.window_store import WindowStore
from qtlc.data.splits import Split, Splits
from qtlc.data.tabular.row_sketches import create_row_sketch
from qtlc.data.text_store import TextStore
from qtlc.ir.fingerprints import Fingerprints, SplitFingerprints

MAX_STORED_THUMBNAILS = 2000  # for each split; a thumbnail takes 132 bytes


def create_split_fingerprints(dataset: Dataset, splits: Splits) -> Fingerprints:
    """Return the fingerprints of the training and validation samples of `splits`, which come from `dataset`."""
    fingerprints = [_create_fingerprints("train", dataset, splits.train)]
    if splits.validation is not None:
        fingerprints.append(_create_fingerprints("validation", dataset, splits.validation))
    return Fingerprints(tuple(fingerprints))


def create_array_fingerprints(train: Split) -> Fingerprints:
    """Return the fingerprints of an estimator's training split `train`, which covers every sample of its store."""
    store = train.store
    assert isinstance(store, ArrayStore | TableStore | TextStore | WindowStore)
    if isinstance(store, TableStore):
        digest_arrays = [store.compute_digests(), store.compute_digests(by_name=False)]
        thumbnails = None
    elif isinstance(store, TextStore):
        digest_arrays = [store.compute_duplicate_digests()]
        thumbnails = None
    elif isinstance(store, WindowStore):
        digest_arrays = [train.digests]
        thumbnails = None
    else:
        digest_arrays = [store.compute_digests()]
        thumbnails = store.compute_thumbnails()
    hashes = np.column_stack([split_digests(digests)[:, 0] for digests in digest_arrays])
    sketch = create_row_sketch(store, train.indices)
    fingerprints = SplitFingerprints("train", _sort_distinct(hashes), _limit_thumbnails(thumbnails, hashes), sketch)
    return Fingerprints((fingerprints,))


def _create_fingerprints(role: Literal["train", "validation"], dataset: Dataset, split: Split) -> SplitFingerprints:
    raw = dataset.raw
    hashes = dataset.list_observed_keys(split.indices)
    thumbnails = None if raw.thumbnails is None else raw.thumbnails[split.indices]
    sketch = create_row_sketch(raw.store, split.indices)
    last_date = max(dataset.get_shared_dates(split.indices).tolist(), default=None)
    return SplitFingerprints(role, _sort_distinct(hashes), _limit_thumbnails(thumbnails, hashes), sketch, last_date)


def _sort_distinct(hashes: np.ndarray) -> np.ndarray:
    # `return_counts` makes NumPy sort, which for random integers is much faster than its hash table.
    return np.unique(hashes, return_counts=True)[0]


def _limit_thumbnails(thumbnails: np.ndarray | None, hashes: np.ndarray) -> np.ndarray | None:
    """Return the `thumbnails` with the lowest content `hashes`, a random sample that ignores the images' order."""
    if thumbnails is None:
        return None
    return thumbnails[np.argsort(hashes[:, 0])[:MAX_STORED_THUMBNAILS]].astype(np.float16)
