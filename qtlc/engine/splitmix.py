"""A counter-based random generator for numba kernels. Its values are independent of each other, so loops vectorize."""

import numpy as np
from numba.extending import register_jitable


@register_jitable(forceinline=True, no_cfunc_wrapper=True)
def hash_counter(counter: int) -> np.uint64:
    """Return 64 random bits for `counter`, by the SplitMix64 generator."""
    bits = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@register_jitable(forceinline=True, no_cfunc_wrapper=True)
def draw_uniform(counter: int) -> float:
    """Return a multiple of 2⁻⁵³ in [0, 1) for `counter`."""
    return np.int64(hash_counter(counter) >> np.uint64(11)) * 2.0**-53
