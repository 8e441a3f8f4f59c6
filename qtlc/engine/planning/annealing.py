"""Simulated annealing of a contraction tree under the engine's cost model.

A move regroups ((a, b), c) as ((a, c), b). Sizes are logarithmic, in units of 1 / `STEPS_PER_BIT` bits. Every leg
joins at most two tensors, so the legs of a product are the exclusive or of its operands' legs.
"""

import math

import numpy as np
from numba.extending import register_jitable

from qtlc.engine.planning.graph import SAMPLE, TRAINED
from qtlc.engine.pointers import get_pointer
from qtlc.kernel_cache import define_kernel

STEPS_PER_BIT = 12
_SCALE = math.log(2) / STEPS_PER_BIT
_SAMPLE_AND_TRAINED = SAMPLE | TRAINED
# The cost coefficients are one multiply-add rate for each combination of flags, followed by these two.
_WRITTEN_ENTRY = 4
_CACHED_ENTRY = 5
_MAX_MEAN_COST = 1e6  # a larger offset would randomise the good parts of a tree that has one very costly step


@register_jitable(error_model="numpy", no_cfunc_wrapper=True)
def _compute_contraction_cost(
    left_size: int, right_size: int, result_size: int, left_flags: int, right_flags: int, coefficients: np.ndarray
) -> float:
    """Return the cost of one contraction, from the logarithmic sizes and flags of its operands."""
    flags = left_flags | right_flags
    cost = coefficients[flags] * (
        math.exp(_SCALE / 2 * (left_size + right_size + result_size))
        + coefficients[_WRITTEN_ENTRY] * math.exp(_SCALE * result_size)
    )
    if (
        coefficients[_CACHED_ENTRY] > 0
        and flags == _SAMPLE_AND_TRAINED
        and (left_flags == SAMPLE or right_flags == SAMPLE)
    ):
        cost += coefficients[_CACHED_ENTRY] * math.exp(_SCALE * (left_size if left_flags == SAMPLE else right_size))
    return cost


@define_kernel(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
def anneal_tree(
    tree: np.ndarray,
    leg_sizes: np.ndarray,
    node_sizes: np.ndarray,
    node_flags: np.ndarray,
    cost_coefficients: np.ndarray,
    temperatures: np.ndarray,
    random_state: int,
    best_tree: np.ndarray,
) -> float:
    """Sweep a contraction tree once at each temperature, and return the lowest cost reached.

    Args:
        tree: The two children of each node, shape (nodes, 2). Leaves come first and the root last. Modified in place.
        leg_sizes: The size of each leg of each node, or 0 where the node lacks it, shape (nodes, legs). Modified too.
        node_sizes: The row sums of `leg_sizes`. Modified too.
        node_flags: The `SAMPLE` and `TRAINED` flags of each node. Modified too.
        cost_coefficients: The rate for each combination of flags, then the costs of a written and of a cached entry.
        temperatures: One temperature for each sweep.
        random_state: The seed of a linear congruential generator.
        best_tree: Receives the cheapest tree, in the layout of `tree`.
    """
    children = get_pointer(tree)
    best = get_pointer(best_tree)
    coefficients = get_pointer(cost_coefficients)
    legs = get_pointer(leg_sizes)
    sizes = get_pointer(node_sizes)
    flags = get_pointer(node_flags)
    node_count, leg_count = leg_sizes.shape
    leaf_count = (node_count + 1) >> 1
    best_cost = math.inf
    total_cost = 0.0
    for sweep in range(temperatures.size):
        temperature = get_pointer(temperatures)[sweep]
        mean_cost = total_cost / leaf_count if total_cost / leaf_count < _MAX_MEAN_COST else _MAX_MEAN_COST
        total_cost = 0.0
        for parent in range(leaf_count, node_count):
            random_state = random_state * 6364136223846793005 + 1442695040888963407
            side = random_state >> 62 & 1
            swap_side = random_state >> 61 & 1
            if children[2 * parent + side] < leaf_count:
                side = 1 - side
            inner = children[2 * parent + side]
            c = children[2 * parent + 1 - side]
            if inner < leaf_count:
                continue
            a = children[2 * inner + swap_side]
            b = children[2 * inner + 1 - swap_side]
            size = 0
            for leg in range(leg_count):
                size += legs[a * leg_count + leg] ^ legs[c * leg_count + leg]
            old_cost = _compute_contraction_cost(sizes[a], sizes[b], sizes[inner], flags[a], flags[b], coefficients)
            old_cost += _compute_contraction_cost(
                sizes[inner], sizes[c], sizes[parent], flags[inner], flags[c], coefficients
            )
            new_cost = _compute_contraction_cost(sizes[a], sizes[c], size, flags[a], flags[c], coefficients)
            new_cost += _compute_contraction_cost(
                size, sizes[b], sizes[parent], flags[a] | flags[c], flags[b], coefficients
            )
            uniform = ((random_state >> 30 & 0xFFFFFF) + 0.5) / 0x1000000
            # Adding `mean_cost` lets contractions that are cheap relative to the whole tree move freely.
            if new_cost <= old_cost or math.log(
                (new_cost + mean_cost) / (old_cost + mean_cost)
            ) < -temperature * math.log(uniform):
                children[2 * inner + 1 - swap_side] = c
                children[2 * parent + 1 - side] = b
                sizes[inner] = size
                flags[inner] = flags[a] | flags[c]
                for leg in range(leg_count):
                    legs[inner * leg_count + leg] = legs[a * leg_count + leg] ^ legs[c * leg_count + leg]
        for parent in range(leaf_count, node_count):
            a = children[2 * parent]
            b = children[2 * parent + 1]
            total_cost += _compute_contraction_cost(sizes[a], sizes[b], sizes[parent], flags[a], flags[b], coefficients)
        if total_cost < best_cost:
            best_cost = total_cost
            for index in range(2 * leaf_count, 2 * node_count):
                best[index] = children[index]
    return best_cost
