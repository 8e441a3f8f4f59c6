"""A helper that wraps arrays in a `Split`, for tests that need no data source."""

import numpy as np

from qtlc.data import create_training_splits


def create_split(values, labels=None, classes=()):
    """Return the samples `values` as a split. Without `labels`, every sample has class 0."""
    return create_training_splits(values, np.zeros(len(values), int) if labels is None else labels, classes).train
