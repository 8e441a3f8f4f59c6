"""Convert a circuit, or the trained circuit of a checkpoint or an estimator, to an SDK's objects or to source code."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from qtlc import targets
from qtlc.diagnostics import UserError
from qtlc.ir.circuit import Circuit
from qtlc.targets import TargetCircuit

if TYPE_CHECKING:
    from qtlc.api.estimators import Classifier, Regressor

type CircuitSource = Circuit | str | PathLike[str] | Classifier | Regressor


def to_pennylane(
    circuit: CircuitSource,
    *,
    weights: ArrayLike | None = None,
    inputs: ArrayLike | None = None,
    include_training_data: bool = False,
) -> TargetCircuit | list[TargetCircuit]:
    """Convert a circuit to a PennyLane QNode on `default.qubit`.

    The QNode takes the arguments `inputs` and `weights`, except for those that are bound here.

    Args:
        circuit: A model's `circuit`. A checkpoint's path or a fitted estimator gives its circuit with the trained
            weights, and then `weights` must be None.
        weights: The weights to bind, with shape `(num_weights,)`.
        inputs: One sample's inputs to bind, with shape `(num_inputs,)`.
        include_training_data: Has no effect, because a circuit contains no training sample.

    Returns:
        The QNode with its observables. If the circuit uses `fixed`, a list with one entry for each copy.

    Raises:
        UserError: If `weights` or `inputs` is invalid.

    Examples:
        >>> import qtlc
        >>> circuit = qtlc.loads("model m { qubits 1; encode angle(ry); apply rx; measure Z(0) }").model("m").circuit
        >>> qnode = qtlc.to_pennylane(circuit, weights=[0.0]).circuit
        >>> float(qnode([0.0])[0])
        1.0
    """
    circuit, weights = _resolve_circuit(circuit, weights)
    return targets.to_pennylane(circuit, weights=weights, inputs=inputs)


def to_qiskit(
    circuit: CircuitSource,
    *,
    weights: ArrayLike | None = None,
    inputs: ArrayLike | None = None,
    include_training_data: bool = False,
) -> TargetCircuit | list[TargetCircuit]:
    """Convert a circuit to a Qiskit `QuantumCircuit`.

    Unbound inputs and weights become the parameters `x[i]` and `w[i]`. Qubit 0 is the least significant bit.

    Args:
        circuit: A model's `circuit`. A checkpoint's path or a fitted estimator gives its circuit with the trained
            weights, and then `weights` must be None.
        weights: The weights to bind, with shape `(num_weights,)`.
        inputs: One sample's inputs to bind, with shape `(num_inputs,)`. An amplitude encoding requires them.
        include_training_data: Has no effect, because a circuit contains no training sample.

    Returns:
        The circuit with its parameters and observables. If the circuit uses `fixed`, a list with one entry for each
        copy.

    Raises:
        UserError: If `weights` or `inputs` is invalid, or if an amplitude encoding has no `inputs`.

    Examples:
        >>> import qtlc
        >>> circuit = qtlc.loads("model m { qubits 1; encode angle(ry); apply rx; measure Z(0) }").model("m").circuit
        >>> converted = qtlc.to_qiskit(circuit)
        >>> converted.circuit.num_parameters
        2
        >>> converted.bind(weights=[0.1], inputs=[0.5]).num_parameters
        0
    """
    circuit, weights = _resolve_circuit(circuit, weights)
    return targets.to_qiskit(circuit, weights=weights, inputs=inputs)


def to_pytket(
    circuit: CircuitSource,
    *,
    weights: ArrayLike | None = None,
    inputs: ArrayLike | None = None,
    include_training_data: bool = False,
) -> TargetCircuit | list[TargetCircuit]:
    """Convert a circuit to a pytket `Circuit`.

    Unbound inputs and weights become the symbols `x_i` and `w_i`, whose values are in radians.

    Args:
        circuit: A model's `circuit`. A checkpoint's path or a fitted estimator gives its circuit with the trained
            weights, and then `weights` must be None.
        weights: The weights to bind, with shape `(num_weights,)`.
        inputs: One sample's inputs to bind, with shape `(num_inputs,)`. An amplitude encoding requires them.
        include_training_data: Has no effect, because a circuit contains no training sample.

    Returns:
        The circuit with its symbols and observables. If the circuit uses `fixed`, a list with one entry for each copy.

    Raises:
        UserError: If `weights` or `inputs` is invalid, or if an amplitude encoding has no `inputs`.

    Examples:
        >>> import qtlc
        >>> circuit = qtlc.loads("model m { qubits 1; encode angle(ry); apply rx; measure Z(0) }").model("m").circuit
        >>> qtlc.to_pytket(circuit, weights=[0.1]).circuit.free_symbols()
        {x_0}
    """
    circuit, weights = _resolve_circuit(circuit, weights)
    return targets.to_pytket(circuit, weights=weights, inputs=inputs)


def to_source(
    circuit: CircuitSource,
    target: str,
    *,
    weights: ArrayLike | None = None,
    inputs: ArrayLike | None = None,
    name: str = "circuit",
    notes: Sequence[str] = (),
    include_training_data: bool = False,
) -> str:
    """Compile a circuit to a standalone Python module, an OpenQASM program or a spec.

    Args:
        circuit: A model's `circuit`. A checkpoint's path or a fitted estimator gives its circuit with the trained
            weights, and then `weights` must be None.
        target: `"pennylane"`, `"qiskit"`, `"pytket"`, `"qasm2"`, `"qasm3"`, or `"qtl"` for a spec with one model.
        weights: The weights to write as constants, with shape `(num_weights,)`. If None, they remain parameters.
        inputs: One sample's inputs to write as constants, with shape `(num_inputs,)`. If None, they remain parameters.
        name: The model's name, for the header of the source.
        notes: Further paragraphs for the header.
        include_training_data: Has no effect, because a circuit contains no training sample.

    Returns:
        The source code.

    Raises:
        UserError: If `target` is unknown or a vector is invalid. OpenQASM 2 also requires all weights and inputs, and
            OpenQASM 3 requires the inputs of an amplitude encoding.

    Examples:
        >>> import qtlc
        >>> circuit = qtlc.loads("model m { qubits 1; encode angle(ry); apply rx; measure Z(0) }").model("m").circuit
        >>> print(qtlc.to_source(circuit, "qasm3", weights=[0.5]))
        // The circuit of `circuit`. ...
        input float[64] x0;
        ...
        ry(x0) q[0];
        rx(0.5) q[0];
        <BLANKLINE>
        c[0] = measure q[0];
    """
    circuit, weights = _resolve_circuit(circuit, weights)
    return targets.to_source(circuit, target, weights=weights, inputs=inputs, name=name, notes=notes)


def _resolve_circuit(source: CircuitSource, weights: ArrayLike | None) -> tuple[Circuit, ArrayLike | None]:
    """Return the circuit of `source`, with its trained weights if it has any, and otherwise with `weights`."""
    if isinstance(source, Circuit):
        return source, weights
    if weights is not None:
        raise UserError("a trained model has its own weights; leave out `weights=`")
    from qtlc.store.checkpoint import load_checkpoint

    if isinstance(source, str | PathLike):
        checkpoint = load_checkpoint(Path(source))
    elif hasattr(source, "checkpoint_"):
        checkpoint = source.checkpoint_
    else:
        raise UserError(f"give a model's `.circuit`, a checkpoint's path or a fitted estimator, not {source!r:.60}")
    model = checkpoint.model
    return model.circuit, checkpoint.arrays[f"stages.{model.get_circuit_stage_index(0)}.weights"]
