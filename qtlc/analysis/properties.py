"""Properties of a circuit's outputs, weights and inputs that follow from its structure alone."""

from dataclasses import dataclass
from functools import lru_cache

from qtlc.analysis.cancellation import find_cancelled_weights, find_phase_only_inputs
from qtlc.analysis.factors import InputAngle, Matrix, lower_gates
from qtlc.analysis.pauli_network import InputState, PauliNetwork, PrunedNetwork, collect_pauli_masks
from qtlc.analysis.variables import AngleSlot, VariableTable
from qtlc.ir.circuit import Circuit
from qtlc.ir.deferral import deferred
from qtlc.ir.observables import PauliWord, expand_sums


@dataclass(frozen=True)
class CircuitProperties:
    """Properties that hold for every value of the weights and inputs. The analysis is sound but not complete.

    Attributes:
        zero_outputs: Indices of outputs that are identically zero.
        duplicate_outputs: Pairs of an output and an earlier output that it equals up to sign.
        dead_weights: Indices of weights that affect no output.
        unread_inputs: Indices of inputs that affect no output.
    """

    zero_outputs: tuple[int, ...]
    duplicate_outputs: tuple[tuple[int, int], ...]
    dead_weights: tuple[int, ...]
    unread_inputs: tuple[int, ...]


@lru_cache(maxsize=256)
def analyze_circuit(circuit: Circuit) -> CircuitProperties:
    """Find the zero and duplicate outputs of `circuit`, and the weights and inputs that have no effect."""
    if circuit.outputs_state:
        return CircuitProperties(
            (), (), tuple(sorted(find_cancelled_weights(circuit))), tuple(sorted(find_phase_only_inputs(circuit)))
        )
    circuit = deferred(circuit)
    table, networks = _build_networks(circuit.replace_observables(()))
    term_masks = [
        [collect_pauli_masks([term]) for term in expand_sums([observable])] for observable in circuit.observables
    ]
    zero_outputs = []
    duplicates = []
    used_variables = set()
    first_output_by_signature: dict[object, int] = {}
    output = 0
    for network in networks:
        for observable, terms in zip(circuit.observables, term_masks, strict=True):
            nonzero_terms = [pruned for masks in terms if (pruned := network.prune(masks)) is not None]
            if not nonzero_terms:
                zero_outputs.append(output)
            for pruned in nonzero_terms:
                used_variables |= _collect_variables(pruned, circuit.num_inputs)
            if nonzero_terms and isinstance(observable, PauliWord):
                first_output = first_output_by_signature.setdefault(
                    (abs(nonzero_terms[0].coefficient), nonzero_terms[0].get_signature()), output
                )
                if first_output != output:
                    duplicates.append((output, first_output))
            output += observable.size
    weights = {weight for variable in used_variables for weight in table.get_weight_indices(variable)}
    inputs = {index for variable in used_variables for index in table.get_input_indices(variable)}
    return CircuitProperties(
        tuple(zero_outputs),
        tuple(duplicates),
        tuple(weight for weight in range(circuit.num_weights) if weight not in weights),
        tuple(index for index in range(circuit.num_inputs) if index not in inputs),
    )


@lru_cache(maxsize=1)
def _build_networks(circuit: Circuit) -> tuple[VariableTable, list[PauliNetwork]]:
    """Build an unfused network for each copy. The cache serves queries about other outputs of the same gates."""
    table = VariableTable(circuit.num_weights, circuit.num_inputs)
    prepared_qubits = circuit.amplitudes.qubits if circuit.amplitudes else ()
    factors = (lower_gates(copy.iter_gates(), table) for copy in circuit.iter_copies())
    return table, [PauliNetwork(circuit.num_qubits, copy_factors, prepared_qubits) for copy_factors in factors]


def _collect_variables(pruned: PrunedNetwork, num_inputs: int) -> set[AngleSlot]:
    slots = set()
    for source, _, _ in pruned.slices:
        if isinstance(source, Matrix):
            slots |= {AngleSlot(False, column) for column in source.variables}
        elif isinstance(source, InputAngle):
            slots.add(AngleSlot(True, source.column))
        elif isinstance(source, InputState):
            slots |= {AngleSlot(True, index) for index in range(num_inputs)}
    return slots
