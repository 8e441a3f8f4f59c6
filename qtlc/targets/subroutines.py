"""Collects and names the blocks that generated source must define as subroutines."""

from collections.abc import Container, Iterable

from qtlc.ir.circuit import Block, Operation
from qtlc.ir.gates import GATES
from qtlc.ir.rewriting import decompose_gate
from qtlc.targets.notation import make_identifiers

_BARRIER_NAMES = {"pennylane": "Barrier", "pytket": "add_barrier"}


class SubroutineTable:
    """The subroutines for `operations`: the spec's blocks, and a decomposition of each gate that `target` lacks.

    Args:
        operations: The operations to be written.
        target: The target name in the gate table.
        reserved: The names that no subroutine may take.
        unsupported_gates: Gates to decompose even though the target has them.

    Attributes:
        names: The identifier of each block. A block comes after all blocks that it calls.
    """

    def __init__(
        self,
        operations: Iterable[Operation],
        target: str,
        reserved: Container[str],
        unsupported_gates: Container[str] = (),
    ) -> None:
        self._target = target
        self._unsupported_gates = unsupported_gates
        # Hashing a block traverses all nested blocks, so each object is hashed once and then looked up by id.
        self._blocks_by_id: dict[int, Block] = {}
        self._collect_blocks(operations)
        blocks = list(dict.fromkeys(self._blocks_by_id.values()))
        self.names = dict(zip(blocks, make_identifiers((block.name for block in blocks), reserved), strict=True))
        self._names_by_id = {key: self.names[block] for key, block in self._blocks_by_id.items()}

    def get_block(self, operation: Operation) -> Block | None:
        """Return the block that `operation` calls, or None for a barrier or a gate that the target supports."""
        if operation.is_barrier:
            return None
        if isinstance(operation.gate, Block):
            return operation.gate
        is_supported = (
            self._target in GATES[operation.gate].target_names and operation.gate not in self._unsupported_gates
        )
        return None if is_supported else decompose_gate(operation.gate)

    def get_name(self, operation: Operation) -> str:
        """Return the name of the gate or subroutine that `operation` calls in the target."""
        if operation.is_barrier:
            return _BARRIER_NAMES.get(self._target, "barrier")
        block = self.get_block(operation)
        return GATES[operation.name].target_names[self._target] if block is None else self._names_by_id[id(block)]

    def _collect_blocks(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            block = self.get_block(operation)
            if block is not None and id(block) not in self._blocks_by_id:
                self._collect_blocks(block.body)
                self._blocks_by_id[id(block)] = block
