"""Compiles a circuit to the source code of any target."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from qtlc.diagnostics import UserError, suggest_name
from qtlc.ir.circuit import Circuit
from qtlc.ir.gates import TARGETS
from qtlc.ir.rewriting import to_measurable_circuit
from qtlc.targets.binding import bind_values
from qtlc.targets.notation import sanitize_comment
from qtlc.targets.python_source import ModuleExtension, generate_python_source
from qtlc.targets.qasm import QASM_VERSIONS, generate_qasm_source
from qtlc.targets.qtl_source import generate_qtl_source

SOURCE_TARGETS = (*TARGETS, "qtl")


def to_source(
    circuit: Circuit,
    target: str,
    *,
    weights: ArrayLike | None = None,
    inputs: ArrayLike | None = None,
    name: str = "circuit",
    notes: Sequence[str] = (),
) -> str:
    """Compile `circuit` to source code for `target`. The public `qtlc.to_source` documents the arguments."""
    check_target(target)
    if target == "qtl":
        return generate_qtl_source(bind_values(circuit, weights, inputs), name, notes)
    circuit = bind_values(to_measurable_circuit(circuit), weights, inputs)
    if target in QASM_VERSIONS:
        return generate_qasm_source(circuit, target, name, notes)
    return generate_python_source([circuit], target, name, ModuleExtension("\n".join(map(sanitize_comment, notes))))


def check_target(target: str) -> None:
    """Raise `UserError` unless `target` is one of `SOURCE_TARGETS`."""
    if target not in SOURCE_TARGETS:
        hint = suggest_name(target, SOURCE_TARGETS) or f"the targets are {', '.join(SOURCE_TARGETS)}"
        raise UserError(f"there is no target `{target}`; {hint}")
