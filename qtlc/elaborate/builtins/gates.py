"""Registers each gate of the IR's gate table as a built-in value."""

from qtlc.elaborate.gate_calls import format_gate_signature
from qtlc.elaborate.registry import Builtin, BuiltinCategory, register_builtin
from qtlc.elaborate.values import ResolvedGate, ValueType
from qtlc.ir.gates import GATES

GATE_CATEGORY = BuiltinCategory("Gates", ValueType.GATE)
BUILTIN_GATES = {
    name: ResolvedGate(name, name, gate.num_wires, (None,) * gate.num_angles) for name, gate in GATES.items()
}


class BuiltinGate(Builtin):
    """The built-in whose function returns `gate`, documented by `summary`."""

    def __init__(self, gate: ResolvedGate, summary: str) -> None:
        super().__init__(gate.name, GATE_CATEGORY, lambda: gate, summary)

    @property
    def signature(self) -> str:
        """The gate as a statement, with placeholder angles and wires."""
        return format_gate_signature(self.function())


for _name, _gate in BUILTIN_GATES.items():
    register_builtin(BuiltinGate(_gate, f"{GATES[_name].summary}."))
