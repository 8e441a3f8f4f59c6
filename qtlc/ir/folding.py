"""The circuits that error mitigation runs: folded copies of a circuit, and readout calibration circuits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from qtlc.ir.circuit import Block, Circuit, Conditional, Operation, make_barrier
from qtlc.ir.observables import Probabilities
from qtlc.ir.rewriting import invert_operations


def fold_circuit(circuit: Circuit, scale: int, should_fold: Callable[[Operation], bool] = lambda gate: True) -> Circuit:
    """Replace each gate G by G (G⁻¹ G)^((scale − 1) / 2), which has the same effect and `scale` times the noise.

    Barriers separate the copies, so that no compiler cancels them. A conditional's body gets none, because OpenQASM 2
    has no conditional barrier.

    Args:
        circuit: Any circuit. Its measurements, resets and amplitude encoding are not folded.
        scale: An odd positive integer.
        should_fold: Selects the gates to fold, inside blocks too.
    """
    if scale == 1:
        return circuit
    folded_blocks: dict[tuple[int, bool], Block] = {}

    def fold_operations(operations: Sequence[Operation], adds_barriers: bool) -> Iterator[Operation]:
        for operation in operations:
            if isinstance(operation.gate, Block):
                yield replace(operation, gate=fold_block(operation.gate, adds_barriers))
                continue
            yield operation
            if should_fold(operation):
                barrier = Operation(make_barrier(len(operation.wires)), operation.wires)
                separator = [barrier] if adds_barriers else []
                yield from [*separator, *invert_operations([operation]), *separator, operation] * (scale // 2)

    def fold_block(block: Block, adds_barriers: bool) -> Block:
        key = (id(block), adds_barriers)
        if key not in folded_blocks:
            body = fold_operations(block.body, adds_barriers and not isinstance(block, Conditional))
            folded_blocks[key] = replace(block, body=tuple(body))
        return folded_blocks[key]

    return replace(circuit, operations=tuple(fold_operations(circuit.operations, adds_barriers=True)))


def build_calibration_circuits(num_qubits: int, qubits: Sequence[int]) -> list[Circuit]:
    """Return the circuits on `num_qubits` qubits that prepare and measure all 0s, and all 1s, on `qubits`."""
    observables = (Probabilities(tuple(qubits)),)
    flips = tuple(Operation("x", (qubit,)) for qubit in qubits)
    return [Circuit(num_qubits, 0, (), observables), Circuit(num_qubits, 0, flips, observables)]
