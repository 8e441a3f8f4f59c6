"""Enumerates a subspace of bit vectors over GF(2), for the index tables of the executors."""

from collections.abc import Sequence

import numpy as np


def enumerate_span(basis: Sequence[int]) -> np.ndarray:
    """Return an int64 array whose entry k is the exclusive or of the vectors of `basis` that the bits of k select."""
    values = np.zeros(1, np.int64)
    for vector in basis:
        values = np.concatenate([values, values ^ vector])
    return values
