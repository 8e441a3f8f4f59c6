"""Random matrix-product states, and their contraction by the definition."""

from itertools import pairwise

import numpy as np


def draw_chain(rng, bond_sizes, is_complex=False):
    """Return random, unnormalized tensors whose inner bonds have `bond_sizes`."""
    shapes = [(left, 2, right) for left, right in pairwise([1, *bond_sizes, 1])]
    return [
        rng.normal(size=shape) + 1j * rng.normal(size=shape) if is_complex else rng.normal(size=shape)
        for shape in shapes
    ]


def contract_chain(chain):
    """Return the normalized state vector of the tensors `chain`."""
    vector = np.ones(1, complex)
    for tensor in chain:
        vector = np.tensordot(vector, tensor, 1)
    return vector.ravel() / np.linalg.norm(vector)
