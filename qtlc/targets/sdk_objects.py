"""Converts a circuit to the objects of PennyLane, Qiskit and pytket."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

from numpy.typing import ArrayLike

from qtlc.diagnostics import UserError
from qtlc.ir.circuit import Circuit
from qtlc.ir.rewriting import to_measurable_circuit
from qtlc.targets.binding import validate_input_vector, validate_weight_vector
from qtlc.targets.dialects import DIALECTS
from qtlc.targets.python_source import load_circuit_module

_KeywordValues = dict[str, ArrayLike]


@dataclass(frozen=True)
class TargetCircuit:
    """One circuit as the objects of an SDK, as returned by `to_pennylane`, `to_qiskit` and `to_pytket`.

    Attributes:
        circuit: A PennyLane `QNode`, a Qiskit `QuantumCircuit` or a pytket `Circuit`.
        inputs: The symbols of the unbound inputs, in the spec's order. It is empty for PennyLane, whose QNode takes an
            argument named `inputs` instead.
        weights: The symbols of the unbound weights, in the spec's order. It is empty for PennyLane, whose QNode takes
            an argument named `weights` instead.
        observables: One entry for each measured observable: the SDK's Pauli operator or, for `probs`, a list of qubits
            in the SDK's bit order.
    """

    circuit: Any
    inputs: tuple[Any, ...]
    weights: tuple[Any, ...]
    observables: list[Any]
    _source: Circuit = field(repr=False)
    _bind: Callable[..., Any] = field(repr=False)

    def bind(self, *, weights: ArrayLike | None = None, inputs: ArrayLike | None = None) -> Any:
        """Return a copy of `circuit` with values assigned to its symbols, which are matched by name.

        Args:
            weights: The weights, with shape `(num_weights,)`, or None to leave them as they are.
            inputs: One sample's inputs, with shape `(num_inputs,)`, or None to leave them as they are.

        Returns:
            An object of the same type as `circuit`.

        Raises:
            UserError: If a vector has the wrong length or a value that is not finite.
        """
        return self._bind(self.circuit, **_validate_values(self._source, weights, inputs))


def to_pennylane(
    circuit: Circuit, *, weights: ArrayLike | None = None, inputs: ArrayLike | None = None
) -> TargetCircuit | list[TargetCircuit]:
    """Convert `circuit` to a PennyLane QNode. The public `qtlc.to_pennylane` documents the arguments and the result."""
    circuit = to_measurable_circuit(circuit)
    module = load_circuit_module(circuit, "pennylane")
    values = _validate_values(circuit, weights, inputs)

    def bind_qnode(qnode: Any, **values: Any) -> Any:
        function = partial(qnode.func, **values)
        function.__name__ = "circuit"  # type: ignore[attr-defined]
        return module.qml.QNode(function, qnode.device)

    def build_copy(fixed: _KeywordValues) -> TargetCircuit:
        qnode = bind_qnode(module.circuit, **values, **fixed) if values or fixed else module.circuit
        return TargetCircuit(qnode, (), (), module.OBSERVABLES, circuit, bind_qnode)

    return _build_copies(module, build_copy)


def to_qiskit(
    circuit: Circuit, *, weights: ArrayLike | None = None, inputs: ArrayLike | None = None
) -> TargetCircuit | list[TargetCircuit]:
    """Convert `circuit` to a Qiskit circuit. The public `qtlc.to_qiskit` documents the arguments and the result."""
    return _build_symbolic_circuits(to_measurable_circuit(circuit), "qiskit", weights, inputs)


def to_pytket(
    circuit: Circuit, *, weights: ArrayLike | None = None, inputs: ArrayLike | None = None
) -> TargetCircuit | list[TargetCircuit]:
    """Convert `circuit` to a pytket circuit. The public `qtlc.to_pytket` documents the arguments and the result."""
    return _build_symbolic_circuits(to_measurable_circuit(circuit), "pytket", weights, inputs)


def _build_symbolic_circuits(
    circuit: Circuit, sdk: str, weights: ArrayLike | None, inputs: ArrayLike | None
) -> TargetCircuit | list[TargetCircuit]:
    values = _validate_values(circuit, weights, inputs)
    if circuit.amplitudes and "inputs" not in values:
        raise UserError(f"{DIALECTS[sdk].notation.language} has no symbolic amplitudes: pass one row as `inputs=`")
    module = load_circuit_module(circuit, sdk)
    free_inputs = () if "inputs" in values else tuple(module.INPUTS)
    free_weights = () if "weights" in values else tuple(module.WEIGHTS)

    def build_copy(fixed: _KeywordValues) -> TargetCircuit:
        return TargetCircuit(
            module.circuit(**values, **fixed), free_inputs, free_weights, module.OBSERVABLES, circuit, module.bind
        )

    return _build_copies(module, build_copy)


def _build_copies(
    module: ModuleType, build_copy: Callable[[_KeywordValues], TargetCircuit]
) -> TargetCircuit | list[TargetCircuit]:
    """Call `build_copy` with the constants of each copy in `module`, or once if the circuit has no `fixed`."""
    return [build_copy({"fixed": fixed}) for fixed in module.FIXED] if hasattr(module, "FIXED") else build_copy({})


def _validate_values(circuit: Circuit, weights: ArrayLike | None, inputs: ArrayLike | None) -> _KeywordValues:
    """Return the validated `weights` and `inputs` as keyword arguments, omitting those that are None."""
    values: _KeywordValues = {}
    if weights is not None:
        values["weights"] = validate_weight_vector(circuit, weights)
    if inputs is not None:
        values["inputs"] = validate_input_vector(circuit, inputs)
    return values
