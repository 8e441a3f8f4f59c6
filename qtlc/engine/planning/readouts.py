"""Locate each output in the result of a network whose measured legs are open."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from qtlc.analysis.bases import PAULIS
from qtlc.analysis.pauli_network import PrunedNetwork
from qtlc.analysis.transfer_tensors import PAULI_INDICES
from qtlc.engine.planning.graph import ContractionGraph, GraphTensor, Node
from qtlc.engine.planning.pauli_plan import NodeReadout
from qtlc.ir.observables import Observable, PauliWord, Probabilities

_PAULI_TO_PROBABILITY = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])


class Output(NamedTuple):
    """An observable, and the first column of its values in the output row."""

    column: int
    observable: Observable


def locate_outputs(
    graph: ContractionGraph, results: Iterable[tuple[GraphTensor, PrunedNetwork, Iterable[Output]]]
) -> dict[Node, NodeReadout]:
    """Return the readout of each node, given each group's result tensor, network and outputs in `results`."""
    rows: dict[Node, list[tuple[int, int, float]]] = defaultdict(list)
    for result, pruned, outputs in results:
        for column, observable in outputs:
            if isinstance(observable, Probabilities):
                node = _convert_to_probabilities(graph, result, pruned, observable.qubits)
                rows[node] += [(entry, column + entry, pruned.coefficient) for entry in range(node.size)]
            elif isinstance(observable, PauliWord) and (index := _locate_word(result, pruned, observable)) is not None:
                rows[result.view.node].append((index, column, pruned.coefficient))
    return {node: NodeReadout(*map(np.array, zip(*node_rows, strict=True))) for node, node_rows in rows.items()}


def _convert_to_probabilities(
    graph: ContractionGraph, result: GraphTensor, pruned: PrunedNetwork, qubits: tuple[int, ...]
) -> Node:
    """Change the basis of `result` from Paulis to outcomes. The axes end in the order of `qubits`."""
    legs = dict(pruned.open_legs)
    for qubit in qubits:
        change = _PAULI_TO_PROBABILITY[:, PAULI_INDICES[pruned.output_masks[qubit]]].squeeze()
        bit = -1 - qubit
        result = graph.contract(result, graph.add_constant(change, (bit, legs.get(qubit, 0))[: change.ndim]))
    return result.view.node


def _locate_word(result: GraphTensor, pruned: PrunedNetwork, word: PauliWord) -> int | None:
    """Return the row-major index of `word` in the node of `result`, or None if pruning showed it to be zero."""
    pauli_by_qubit = dict(zip(word.qubits, map(PAULIS.index, word.letters), strict=True))
    if any(pauli_by_qubit.get(qubit, 0) not in PAULI_INDICES[mask] for qubit, mask in pruned.output_masks.items()):
        return None
    index_by_leg = {
        leg: PAULI_INDICES[pruned.output_masks[qubit]].index(pauli_by_qubit.get(qubit, 0))
        for qubit, leg in pruned.open_legs
    }
    legs = iter(result.legs)
    entry = 0
    for indices, size in zip(result.view.indices, result.view.node.shape, strict=True):
        entry = entry * size + indices[index_by_leg[next(legs)] if len(indices) > 1 else 0]
    return entry
