"""Simplify a tensor network before the path search: absorb small tensors and separate connected components."""

from collections import defaultdict
from collections.abc import Iterable
from math import prod

from qtlc.analysis.factors import InputAngle
from qtlc.engine.planning.graph import ContractionGraph, GraphTensor


def split_components(graph: ContractionGraph, network: Iterable[GraphTensor]) -> list[list[GraphTensor]]:
    """Return the connected components of `network`, with small tensors contracted into their neighbours."""
    tensors = dict(enumerate(network))
    tensors_by_leg: dict[int, set[int]] = defaultdict(set)
    for index, tensor in tensors.items():
        for leg in tensor.legs:
            tensors_by_leg[leg].add(index)

    def list_neighbours(index: int) -> list[int]:
        return [other for leg in tensors[index].legs for other in tensors_by_leg[leg] if other != index]

    # Constants go first, so that they fold into each other before a sample's angle joins them.
    for index in sorted(tensors, key=lambda index: not tensors[index].is_constant):
        small = tensors[index]
        host = next((other for other in list_neighbours(index) if _can_absorb(tensors[other], small)), None)
        if host is not None:
            tensors[host] = graph.contract(tensors[host], tensors.pop(index))
            for leg in small.legs:
                tensors_by_leg[leg] = tensors_by_leg[leg] - {index} ^ {host}

    components = []
    visited = set()
    for start in tensors:
        if start not in visited:
            visited.add(start)
            component = [start]
            for index in component:
                unvisited = [other for other in dict.fromkeys(list_neighbours(index)) if other not in visited]
                visited.update(unvisited)
                component += unvisited
            components.append([tensors[index] for index in sorted(component)])
    return components


def _can_absorb(host: GraphTensor, small: GraphTensor) -> bool:
    """Return whether contracting `small` into `host` neither enlarges it nor makes it depend on more flags."""
    if len(small.legs) > 2:
        return False
    if isinstance(small.view.node.value, InputAngle):
        return host.is_constant
    shared = prod(size for leg, size in zip(small.legs, small.view.shape, strict=True) if leg in host.legs)
    return host.flags == small.flags and prod(small.view.shape) <= shared * shared
