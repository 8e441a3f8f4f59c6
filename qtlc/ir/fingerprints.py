"""Fingerprints of the samples that a model was fitted on, for leakage checks. They are as private as the samples."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from qtlc.ir.training_sources import TrainingSources


@dataclass(frozen=True, eq=False)
class RowSketch:
    """A random projection of a table's numeric columns, by which rounded or re-encoded rows are recognized.

    Attributes:
        columns: The column names, or an empty tuple if the table has none.
        mean: Each column's mean, of shape (columns,).
        std: Each column's standard deviation, of shape (columns,).
        resolution: The decimal step to which each column was rounded, or 0, of shape (columns,).
        points: The projections, with a row for each sketched sample.
    """

    columns: tuple[str, ...]
    mean: np.ndarray
    std: np.ndarray
    resolution: np.ndarray
    points: np.ndarray


@dataclass(frozen=True, eq=False)
class SplitFingerprints:
    """The fingerprints of one split.

    Attributes:
        role: How the model used the split.
        hashes: The uint64 hashes of the samples and of their groups.
        thumbnails: Small copies of images, by which near duplicates are recognized.
        sketch: The sketch of a table's rows.
        last_date: The date of the latest target, in seconds since 1970, if the samples are windows of dated series.
    """

    role: Literal["train", "validation"]
    hashes: np.ndarray
    thumbnails: np.ndarray | None = None
    sketch: RowSketch | None = None
    last_date: float | None = None


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """The fingerprints of all splits that a model has been fitted on. `|` merges those of two models.

    Attributes:
        splits: The fingerprints of each split.
        is_complete: False if the model began as a checkpoint whose fingerprints were missing.
        sources: The sources that the checkpoint itself names.
    """

    splits: tuple[SplitFingerprints, ...] = ()
    is_complete: bool = True
    sources: TrainingSources = field(default_factory=TrainingSources)

    def __or__(self, other: Fingerprints) -> Fingerprints:
        splits = tuple(dict.fromkeys((*self.splits, *other.splits)))
        return Fingerprints(splits, self.is_complete and other.is_complete, self.sources | other.sources)
