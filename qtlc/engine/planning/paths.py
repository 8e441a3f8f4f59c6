"""Search for a contraction order: a greedy tree, then annealing. No clock is read, so the result is deterministic."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from math import inf, log2
from typing import NamedTuple

import numpy as np

from qtlc.engine.planning.annealing import STEPS_PER_BIT, anneal_tree
from qtlc.engine.planning.costs import (
    CACHED_PREFIX_CONTRACTION_RATES,
    CONTRACTION_RATES,
    ENTRY_COST,
    INPUT_ENTRY_COST,
    STEP_COST,
)
from qtlc.engine.planning.graph import SAMPLE, ContractionGraph, GraphTensor

MAX_TENSOR_COUNT = 4000  # of one search, whose time and memory are quadratic in it
_MIN_SEGMENT_TENSOR_COUNT = 48
_MAX_CUT_BITS = 32  # the logarithmic size of a product of leading tensors, above which segments are not tried
_MAX_NARROW_CUT_BITS = 16
_MIN_LONG_TENSOR_COUNT = 4 * _MIN_SEGMENT_TENSOR_COUNT
_MAX_QUICK_MOVES = 4e5
_MAX_MOVES = 6e6  # of one search, which then takes about half a second
_SEARCH_COUNT = 4
_NEGLIGIBLE_STEP_COST = 8 * STEP_COST  # steps this small leave little to gain
_INITIAL_TEMPERATURE = 0.5
_FINAL_TEMPERATURE = 0.05


class NetworkShape(NamedTuple):
    """The structure of a network that determines its best contraction order, used as a cache key."""

    legs: tuple[tuple[int, ...], ...]
    sizes: tuple[int, ...]  # of each leg
    flags: tuple[int, ...]

    @staticmethod
    def from_tensors(tensors: Sequence[GraphTensor]) -> NetworkShape:
        """Return the shape of the network `tensors`, with its legs renumbered from 0."""
        sizes = {leg: size for tensor in tensors for leg, size in zip(tensor.legs, tensor.view.shape, strict=True)}
        return NetworkShape.from_legs([tensor.legs for tensor in tensors], sizes, [tensor.flags for tensor in tensors])

    @staticmethod
    def from_legs(tensor_legs: Sequence[Sequence[int]], sizes: dict[int, int], flags: Sequence[int]) -> NetworkShape:
        """Return the shape of tensors with `tensor_legs` and `flags`. Legs are renumbered in the order of `sizes`."""
        new_leg_ids = {leg: index for index, leg in enumerate(sizes)}
        renumbered_legs = tuple(tuple(new_leg_ids[leg] for leg in legs) for legs in tensor_legs)
        return NetworkShape(renumbered_legs, tuple(sizes.values()), tuple(flags))


class ContractionPath(NamedTuple):
    """A contraction order and its estimated cost."""

    cost: float
    pairs: tuple[tuple[int, int], ...]  # indices of operands; each product takes the next free index

    def contract(self, graph: ContractionGraph, tensors: Sequence[GraphTensor]) -> GraphTensor:
        """Add the contractions of `tensors` to `graph`, and return the result."""
        results = list(tensors)
        for left, right in self.pairs:
            results.append(graph.contract(results[left], results[right]))
        return results[-1]


@lru_cache(maxsize=4096)
def find_quick_path(shape: NetworkShape, caches_prefix: bool) -> ContractionPath:
    """Return a path whose cost is accurate enough to compare groupings and lowerings.

    If `caches_prefix`, work that depends on no trainable weight is costed as cached.
    """
    if _should_use_segments(shape):
        return _find_segmented_path(shape, caches_prefix, find_quick_path)
    if len(shape.legs) < 2:
        return ContractionPath(0.0, ())
    best = _anneal_path(shape, _find_sequential_pairs(shape), caches_prefix, sweep_count=0, seed=0)
    if best.cost > _NEGLIGIBLE_STEP_COST * len(shape.legs):
        best = min(best, _anneal_path(shape, _find_greedy_pairs(shape), caches_prefix, sweep_count=0, seed=0))
    sweep_count = min(8 * len(shape.legs), min(_MAX_QUICK_MOVES, best.cost) / len(shape.legs))
    return _anneal_path(shape, best.pairs, caches_prefix, int(sweep_count), seed=0)


@lru_cache(maxsize=4096)
def find_best_path(shape: NetworkShape, caches_prefix: bool) -> ContractionPath:
    """Improve on `find_quick_path` with searches whose length grows with the network's cost."""
    if _should_use_segments(shape):
        return _find_segmented_path(shape, caches_prefix, find_best_path)
    best = find_quick_path(shape, caches_prefix)
    if best.cost > _NEGLIGIBLE_STEP_COST * len(shape.legs) and best.pairs:
        sweep_count = int(min(_MAX_MOVES, best.cost) / len(shape.legs) / _SEARCH_COUNT)
        for seed in range(1, _SEARCH_COUNT + 1):
            best = min(best, _anneal_path(shape, best.pairs, caches_prefix, sweep_count, seed))
    return best


def _should_use_segments(shape: NetworkShape) -> bool:
    """Return whether a network is too large for one search, or is long and narrow and reads inputs throughout.

    One search finds no better order for the latter, because little of its work can be shared by a batch.
    """
    tensor_count = len(shape.legs)
    if not _MIN_LONG_TENSOR_COUNT < tensor_count <= MAX_TENSOR_COUNT:
        return tensor_count > MAX_TENSOR_COUNT
    ends_with_inputs = any(flags & SAMPLE for flags in shape.flags[-2 * _MIN_SEGMENT_TENSOR_COUNT :])
    return ends_with_inputs and max(_list_cut_bits(shape)) <= _MAX_NARROW_CUT_BITS


def _list_cut_bits(shape: NetworkShape) -> list[float]:
    """Return the logarithmic size of the product of the first k tensors, for each k from 0."""
    open_legs: dict[int, None] = {}
    cut_bits = [0.0]
    for legs in shape.legs:
        _toggle_legs(open_legs, legs)
        growth = sum(log2(shape.sizes[leg]) * (1 if leg in open_legs else -1) for leg in legs)
        cut_bits.append(cut_bits[-1] + growth)
    return [round(bits, 6) for bits in cut_bits]


def _find_segmented_path(
    shape: NetworkShape, caches_prefix: bool, find_path: Callable[[NetworkShape, bool], ContractionPath]
) -> ContractionPath:
    """Contract a long network in circuit order, in time linear in its length, or return an infinite cost if it is wide.

    `find_path` orders each segment together with the product of the earlier segments. A segment ends where that product
    is smallest, so the segments of a periodic circuit have equal shapes and share one cached search.
    """
    tensor_count = len(shape.legs)
    cut_bits = _list_cut_bits(shape)
    if max(cut_bits) > _MAX_CUT_BITS:
        return ContractionPath(inf, ())
    open_legs = dict.fromkeys(shape.legs[0])
    product_index = 0
    product_flags = shape.flags[0]
    cost = 0.0
    pairs: list[tuple[int, int]] = []
    start = 1
    while start < tensor_count:
        stops = range(start + _MIN_SEGMENT_TENSOR_COUNT, min(start + 2 * _MIN_SEGMENT_TENSOR_COUNT, tensor_count))
        stop = min(stops, key=cut_bits.__getitem__, default=tensor_count)
        segment_legs = [tuple(open_legs), *shape.legs[start:stop]]
        sizes = {leg: shape.sizes[leg] for legs in segment_legs for leg in legs}
        path = find_path(
            NetworkShape.from_legs(segment_legs, sizes, (product_flags, *shape.flags[start:stop])), caches_prefix
        )
        indices = [product_index, *range(start, stop)]
        for left, right in path.pairs:
            indices.append(tensor_count + len(pairs))
            pairs.append((indices[left], indices[right]))
        for tensor in range(start, stop):
            _toggle_legs(open_legs, shape.legs[tensor])
            product_flags |= shape.flags[tensor]
        cost += path.cost
        product_index = indices[-1]
        start = stop
    return ContractionPath(cost, tuple(pairs))


def _toggle_legs(open_legs: dict[int, None], legs: Sequence[int]) -> None:
    """Update the ordered set `open_legs` of a product for its contraction with a tensor that has `legs`."""
    for leg in legs:
        if leg in open_legs:
            del open_legs[leg]
        else:
            open_legs[leg] = None


def _find_greedy_pairs(shape: NetworkShape) -> Sequence[tuple[int, int]]:
    from cotengra import RandomGreedyOptimizer

    leg_degrees = np.bincount([leg for legs in shape.legs for leg in legs], minlength=len(shape.sizes))
    optimizer = RandomGreedyOptimizer(
        max_repeats=4 if len(shape.legs) < 128 else 1, seed=0, accel=False, parallel=False
    )
    return optimizer.ssa_path(shape.legs, np.flatnonzero(leg_degrees == 1).tolist(), dict(enumerate(shape.sizes)))


def _find_sequential_pairs(shape: NetworkShape) -> list[tuple[int, int]]:
    """Grow one tensor by the neighbour that enlarges it least. This beats greedy trees on long chains."""
    tensors_by_leg: dict[int, list[int]] = defaultdict(list)
    for tensor, legs in enumerate(shape.legs):
        for leg in legs:
            tensors_by_leg[leg].append(tensor)
    growth = [sum(log2(shape.sizes[leg]) for leg in legs) for legs in shape.legs]
    order: dict[int, None] = {}
    heap = [(0.0, 0, 0)]
    while heap:
        if (tensor := heappop(heap)[-1]) not in order:
            order[tensor] = None
            for leg in shape.legs[tensor]:
                for other in tensors_by_leg[leg]:
                    growth[other] -= 2 * log2(shape.sizes[leg])
                    heappush(heap, (growth[other], len(order), other))
    first, *rest = order
    return list(zip([first, *range(len(order), 2 * len(order))], rest, strict=False))


def _anneal_path(
    shape: NetworkShape, pairs: Sequence[tuple[int, int]], caches_prefix: bool, sweep_count: int, seed: int
) -> ContractionPath:
    leaf_count = len(shape.legs)
    children = np.array([(0, 0)] * leaf_count + list(pairs), dtype=np.int64)
    legs = np.zeros((len(children), -(-len(shape.sizes) // 32) * 32), np.uint8)
    flags = np.array(shape.flags + (0,) * len(pairs))
    for node, leaf_legs in enumerate(shape.legs):
        legs[node, leaf_legs] = [round(STEPS_PER_BIT * log2(shape.sizes[leg])) for leg in leaf_legs]
    for node, (left, right) in enumerate(pairs, leaf_count):
        legs[node] = legs[left] ^ legs[right]
        flags[node] = flags[left] | flags[right]
    cost_coefficients = np.array(
        [*CACHED_PREFIX_CONTRACTION_RATES, ENTRY_COST, INPUT_ENTRY_COST]
        if caches_prefix
        else [*CONTRACTION_RATES, ENTRY_COST, 0]
    )
    # The first sweep is cold, so that the result is never worse than the start.
    temperatures = np.concatenate(
        [[0.0], np.geomspace(_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE, sweep_count), np.zeros(min(sweep_count, 8))]
    )
    best = children.copy()
    cost = anneal_tree(
        children, legs, legs.sum(axis=1, dtype=np.int64), flags, cost_coefficients, temperatures, seed, best
    )
    return ContractionPath(cost + STEP_COST * len(pairs), _convert_tree_to_pairs(best.tolist(), leaf_count))


def _convert_tree_to_pairs(children: list[list[int]], leaf_count: int) -> tuple[tuple[int, int], ...]:
    """Renumber the products of an annealed tree, whose root is last, so that operands come first."""
    top_down = [len(children) - 1]
    for node in top_down:
        top_down += [child for child in children[node] if child >= leaf_count]
    new_ids = {node: index for index, node in enumerate([*range(leaf_count), *reversed(top_down)])}
    return tuple((new_ids[children[node][0]], new_ids[children[node][1]]) for node in reversed(top_down))
