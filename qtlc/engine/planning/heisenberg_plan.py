"""The Heisenberg lowering: propagate each observable backwards through the gates that follow the last input.

The propagated observables form a table that multiplies every sample's Pauli coefficients. A noise channel costs no
more than a gate, and the per-sample cost does not depend on the depth of the propagated part.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from qtlc.analysis.bases import PAULIS, Basis
from qtlc.analysis.factors import Factor, InputAngle, Matrix, SharedFactor, select_light_cone, transpose_sequence
from qtlc.analysis.pauli_network import PauliNetwork, PrunedNetwork
from qtlc.analysis.transfer_tensors import ALL_PAULIS_MASK, PAULI_INDICES
from qtlc.engine.planning.graph import SAMPLE, ContractionGraph, GraphTensor, Node, TableShape
from qtlc.engine.planning.paths import NetworkShape, find_best_path
from qtlc.engine.planning.pauli_plan import NodeReadout, PauliPlan
from qtlc.engine.planning.simplify import split_components
from qtlc.engine.planning.state_plan import StatePlan
from qtlc.engine.planning.tables import BatchTable, TablePlan
from qtlc.ir.circuit import Circuit
from qtlc.ir.observables import Observable, PauliWord

MAX_HEISENBERG_QUBITS = 12
_MAX_TABLE_ENTRIES = 1 << 26  # of a table
_OUTPUT_LEG = -1


@dataclass(frozen=True, eq=False)
class ObservablePlan(StatePlan):
    """A state plan whose state is an observable's Pauli coefficients. Qubit q has the index bits 2q and 2q + 1."""

    input_words: np.ndarray  # state indices of the coefficients in an input row
    output_words: np.ndarray  # state indices of the outputs

    basis = Basis.PAULI

    @property
    def num_outputs(self) -> int:
        return len(self.output_words)

    @property
    def io_indices(self) -> tuple[np.ndarray, np.ndarray]:
        return self.input_words, self.output_words


def plan_heisenberg(
    circuit: Circuit,
    copies: Sequence[list[Factor]],
    is_trained: Callable[[Matrix | InputAngle], bool],
    num_variables: int,
    can_win: Callable[[float, float], bool],
) -> TablePlan | None:
    """Build the Heisenberg plan of a circuit.

    Args:
        circuit: The circuit to plan.
        copies: The factors of each copy of the circuit.
        is_trained: Whether a source depends on a trainable weight.
        num_variables: The number of shared variables, after which the tables are stored.
        can_win: Given lower bounds on the per-sample and per-batch costs, whether planning should continue.

    Returns:
        The plan, or None if the lowering does not apply, is too large or cannot win.
    """
    graph = ContractionGraph(is_trained)
    tables = list[BatchTable]()
    readouts = dict[Node, NodeReadout]()
    measured_qubits = {qubit for observable in circuit.observables for qubit in observable.qubits}
    prepared_qubits = circuit.amplitudes.qubits if circuit.amplitudes else ()
    output_count = circuit.num_outputs // len(copies)
    for copy_index, factors in enumerate(copies):
        encoding, shared = _split_at_last_input(select_light_cone(factors, measured_qubits))
        qubits = sorted(measured_qubits.union(*(factor.wires for factor in shared)))
        pass_count = len(copies) * output_count * len(shared)
        if not shared or len(qubits) > MAX_HEISENBERG_QUBITS or not can_win(0, pass_count * 4.0 ** (len(qubits) + 1)):
            return None
        network = PauliNetwork(circuit.num_qubits, encoding, prepared_qubits)
        pruned = network.prune(dict.fromkeys(qubits, ALL_PAULIS_MASK))
        assert pruned is not None, "every state has a trace"
        entry_count = output_count * prod(len(PAULI_INDICES[mask]) for mask in pruned.output_masks.values())
        if entry_count > _MAX_TABLE_ENTRIES or not can_win(len(copies) * entry_count, 0):
            return None
        if (state_factors := _factor_encoded_state(graph, pruned, output_count)) is None:
            return None
        left, right = state_factors
        shape = TableShape(tables[-1].shape.end if tables else num_variables, entry_count // left.size, left.size)
        sizes = {_OUTPUT_LEG: output_count} | dict(zip(right.legs, right.view.shape, strict=True))
        result = graph.contract(graph.add_table_product(shape, left, sizes), right).view.node
        columns = copy_index * output_count + np.arange(output_count)
        readouts[result] = NodeReadout(np.arange(output_count), columns, np.full(output_count, pruned.coefficient))
        words, rows = _expand_in_pauli_basis(circuit.observables, qubits)
        transposed_factors = [_transpose_factor(factor) for factor in reversed(shared)]
        output_words = _list_reachable_words(pruned, (*right.legs, *left.legs), qubits)
        observable_plan = ObservablePlan(
            _get_index_bits(qubits), None, len(words), (transposed_factors,), (), True, is_trained, words, output_words
        )
        tables.append(BatchTable(observable_plan, rows, shape, is_transposed=False))
    return TablePlan(
        PauliPlan(readouts, circuit.num_outputs, 4 ** len(prepared_qubits) if prepared_qubits else 0), tuple(tables)
    )


def _split_at_last_input(factors: list[Factor]) -> tuple[list[Factor], list[SharedFactor]]:
    """Return the factors in the light cone of a per-sample rotation, and the remaining shared factors."""
    encoding = list[Factor]()
    shared = list[SharedFactor]()
    reached_qubits = set[int]()
    for factor in reversed(factors):
        if isinstance(factor, SharedFactor) and reached_qubits.isdisjoint(factor.wires):
            shared.append(factor)
        else:
            encoding.append(factor)
            reached_qubits.update(factor.wires)
    return encoding[::-1], shared[::-1]


def _factor_encoded_state(
    graph: ContractionGraph, pruned: PrunedNetwork, output_count: int
) -> tuple[GraphTensor, GraphTensor] | None:
    """Factor the encoded state into the operand of the table and the operand of the table's result.

    Return None if the state does not depend on the sample.
    """
    components = [
        find_best_path(NetworkShape.from_tensors(component), False).contract(graph, component)
        for component in split_components(graph, map(graph.add_source, pruned.slices))
    ]
    components.sort(key=lambda component: (not component.flags & SAMPLE, -component.size))
    if not components or not components[0].flags & SAMPLE:
        return None
    sizes = np.cumprod([component.size for component in components])
    left_count = 1 + int(np.argmin(sizes + 2 * output_count * sizes[-1] / sizes))  # the entries that each sample writes
    right = components[left_count:] or [graph.add_constant(np.ones(()), ())]
    return _compute_outer_product(graph, components[:left_count]), _compute_outer_product(graph, right)


def _compute_outer_product(graph: ContractionGraph, tensors: list[GraphTensor]) -> GraphTensor:
    halves = tensors[: len(tensors) // 2], tensors[len(tensors) // 2 :]
    return graph.contract(*(_compute_outer_product(graph, half) for half in halves)) if len(tensors) > 1 else tensors[0]


def _get_index_bits(qubits: Sequence[int]) -> tuple[int, ...]:
    return tuple(2 * qubit + bit for qubit in qubits for bit in range(2))


def _transpose_factor(factor: SharedFactor) -> Factor:
    return SharedFactor(
        _get_index_bits(factor.wires), factor.matrix._replace(sequence=transpose_sequence(factor.matrix.sequence))
    )


def _get_stride(qubit: int, qubits: list[int]) -> int:
    return 4 ** (len(qubits) - 1 - qubits.index(qubit))


def _list_reachable_words(pruned: PrunedNetwork, legs: Sequence[int], qubits: list[int]) -> np.ndarray:
    """Return the indices of the words in the encoded state, row-major in `legs`. Other qubits hold I."""
    qubit_by_leg = {leg: qubit for qubit, leg in pruned.open_legs}
    axes = (
        np.array(PAULI_INDICES[pruned.output_masks[qubit_by_leg[leg]]]) * _get_stride(qubit_by_leg[leg], qubits)
        for leg in legs
    )
    return reduce(np.add.outer, axes, np.zeros(1, np.int64)).ravel()


def _build_projector_coefficients(num_qubits: int) -> np.ndarray:
    """Return the coefficients of each outcome's projector (rows) on the words in I and Z (columns)."""
    outcomes = np.arange(1 << num_qubits)
    return (-1.0) ** np.bitwise_count(outcomes[:, None] & outcomes) / len(outcomes)


def _expand_in_pauli_basis(observables: Sequence[Observable], qubits: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the words in `observables`, and their coefficients, shape (outputs, words)."""
    words = []
    blocks = []
    for observable in observables:
        strides = [_get_stride(qubit, qubits) for qubit in observable.qubits]
        if isinstance(observable, PauliWord):
            words.append(np.array([sum(map(int.__mul__, strides, map(PAULIS.index, observable.letters), strict=True))]))
            blocks.append(np.ones((1, 1)))
        else:
            words.append(reduce(np.add.outer, ([0, 3 * stride] for stride in strides), np.zeros(1, np.int64)).ravel())
            blocks.append(_build_projector_coefficients(len(strides)))
    distinct = np.unique(np.concatenate(words))
    rows = np.zeros((sum(map(len, blocks)), len(distinct)))
    first_row = 0
    for observable_words, block in zip(words, blocks, strict=True):
        rows[first_row : first_row + len(block), np.searchsorted(distinct, observable_words)] = block
        first_row += len(block)
    return distinct, rows
