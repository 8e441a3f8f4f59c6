"""Import a circuit from Qiskit, PennyLane, pytket or OpenQASM. Each function loads only the SDK that it needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from qtlc.ir.circuit import Circuit

if TYPE_CHECKING:
    import pytket
    import qiskit


def from_qiskit(
    circuit: "qiskit.QuantumCircuit",
    *,
    inputs: str | Iterable[object] = (),
    weights: str | Iterable[object] | None = None,
    observables: object = None,
) -> Circuit:
    """Import a Qiskit circuit.

    Qubit `i` stays qubit `i`. Final measurements are the readout, which `observables` replaces.

    Args:
        circuit: The `QuantumCircuit`. It is not modified.
        inputs: The parameters that are a sample's features, in order, such as a `ParameterVector`. A string selects
            the parameters with that name and any index.
        weights: The trainable parameters, in order. If None, they are the other parameters, in the order of
            `circuit.parameters`.
        observables: One observable or a list of them, with one output each. An observable is a `SparsePauliOp`,
            `SparseObservable`, `Pauli`, Qiskit label such as `"IZ"`, or Pauli word such as `"X0 Z1"`. An inner list of
            qubits, least significant first, gives their probabilities. If None, Z is measured on every qubit.

    Returns:
        A circuit for `QuantumLayer`, `draw` and the exporters.

    Raises:
        UserError: If an operation cannot be imported. The message names it.

    Examples:
        >>> import qtlc
        >>> from qiskit.circuit.library import real_amplitudes, zz_feature_map
        >>> feature_map = zz_feature_map(3)
        >>> model = feature_map.compose(real_amplitudes(3, reps=1))
        >>> circuit = qtlc.from_qiskit(model, inputs=feature_map.parameters, observables=["ZZZ"])
        >>> circuit.num_inputs, circuit.num_weights, circuit.num_outputs
        (3, 6, 1)
    """
    from qtlc.importers.qiskit_importer import import_qiskit_circuit

    return import_qiskit_circuit(circuit, inputs, weights, observables)


def from_pennylane(
    qnode: Callable[..., object],
    *,
    input_shape: int | Sequence[int] | None = None,
    weight_shapes: Mapping[str, int | Sequence[int]] | None = None,
) -> Circuit:
    """Import a PennyLane QNode, `TorchLayer` or quantum function.

    The function is called twice with torch tensors as keyword arguments, to trace how its angles depend on them. The
    device's wires become qubits 0, 1, ... in order. Its shots and noise are not part of the circuit.

    Args:
        qnode: The function. It must return `qml.expval` or `qml.probs` measurements.
        input_shape: The shape of one sample, or None if the function takes none. The sample is the argument `inputs`
            or else the first one that is not a weight. The circuit's inputs are its elements in row-major order.
        weight_shapes: The shape of each trainable argument by name, as for `TorchLayer`. The circuit's weights are
            their elements in that order. A `TorchLayer` supplies its own.

    Returns:
        A circuit for `QuantumLayer`, `draw` and the exporters.

    Raises:
        UserError: If an operation or measurement cannot be imported, or the gates depend on the arguments' values.

    Examples:
        >>> import pennylane as qml
        >>> import qtlc
        >>> def model(inputs, weights):
        ...     qml.AngleEmbedding(inputs, wires=range(4))
        ...     qml.StronglyEntanglingLayers(weights, wires=range(4))
        ...     return qml.expval(qml.Z(0))
        >>> circuit = qtlc.from_pennylane(model, input_shape=(4,), weight_shapes={"weights": (2, 4, 3)})
        >>> circuit.num_inputs, circuit.num_weights, circuit.num_outputs
        (4, 24, 1)
    """
    from qtlc.importers.pennylane_importer import import_pennylane_function

    return import_pennylane_function(qnode, input_shape, weight_shapes)


def from_pytket(
    circuit: "pytket.Circuit",
    *,
    inputs: str | Iterable[object] = (),
    weights: str | Iterable[object] | None = None,
    observables: object = None,
) -> Circuit:
    """Import a pytket circuit.

    A symbol keeps its meaning, so `Rx(a)` becomes a rotation by `pi * a` radians. Qubits are numbered in the order of
    `circuit.qubits`. Final measurements are the readout, which `observables` replaces.

    Args:
        circuit: The pytket `Circuit`. It is not modified.
        inputs: The symbols that are a sample's features, in order. A string selects the symbols with that name and
            any index.
        weights: The trainable symbols, in order. If None, they are the other symbols, sorted by name with numbers
            compared by value.
        observables: One observable or a list of them, with one output each. An observable is a `QubitPauliString`,
            `QubitPauliOperator` or Pauli word such as `"X0 Z1"`. An inner list of qubit indices, most significant
            first, gives their probabilities. If None, Z is measured on every qubit.

    Returns:
        A circuit for `QuantumLayer`, `draw` and the exporters.

    Raises:
        UserError: If an operation cannot be imported. The message names it.

    Examples:
        >>> import pytket, qtlc, sympy
        >>> x, w = sympy.symbols("x w")
        >>> circuit = qtlc.from_pytket(pytket.Circuit(2).Ry(x, 0).CRz(w, 0, 1), inputs=[x])
        >>> circuit.num_inputs, circuit.num_weights, circuit.num_outputs
        (1, 1, 2)
    """
    from qtlc.importers.pytket_importer import import_pytket_circuit

    return import_pytket_circuit(circuit, inputs, weights, observables)


def from_qasm(text: str, *, inputs: str | Iterable[str] = (), observables: object = None) -> Circuit:
    """Import an OpenQASM 2 or OpenQASM 3 program.

    The `input` declarations of OpenQASM 3 become inputs and weights, in the order of their declaration. Qubits are
    numbered through the registers in order. Final measurements are the readout, which `observables` replaces.

    Args:
        text: The program. It may include only `qelib1.inc` or `stdgates.inc`.
        inputs: The names of the declared parameters that are a sample's features. A string such as `"x"` selects the
            parameters with that name and any index, such as `x0` or `x_1`. The other parameters are weights.
        observables: As for `from_qiskit`. If None, Z is measured on every qubit.

    Returns:
        A circuit for `QuantumLayer`, `draw` and the exporters.

    Raises:
        UserError: If the program is invalid, or has a statement that cannot be imported.

    Examples:
        >>> import qtlc
        >>> text = '''OPENQASM 3.0; include "stdgates.inc"; input float x0; input float w; qubit[2] q;
        ... ry(sin(x0)) q[0]; crz(2 * w) q[0], q[1];'''
        >>> circuit = qtlc.from_qasm(text, inputs="x", observables=["X0", "Z0 Z1"])
        >>> circuit.num_inputs, circuit.num_weights, circuit.num_outputs
        (1, 1, 2)
    """
    from qtlc.importers.qasm_importer import import_qasm

    return import_qasm(text, inputs, observables)


def convert_file_to_spec(path: Path, inputs: str | Sequence[str], observables: Sequence[str] | None) -> str:
    """Return a spec whose model, named after the file, is the OpenQASM or QPY circuit at `path`.

    `inputs` and `observables` are as for `from_qasm`.
    """
    from qtlc.importers.qasm_importer import import_circuit_file
    from qtlc.targets.qtl_source import generate_qtl_source

    circuit = import_circuit_file(path, inputs, observables)
    notes = [f"Imported from {path.name}. To train it, add a head after `measure`, such as `head linear`."]
    return generate_qtl_source(circuit, path.stem, notes)
