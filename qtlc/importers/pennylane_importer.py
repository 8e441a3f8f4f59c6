"""Imports a PennyLane quantum function by tracing it. Templates are expanded through PennyLane's own decompositions."""

import inspect
import math
import traceback
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pennylane as qml
import sympy
import torch
from pennylane.operation import Operator

from qtlc.diagnostics import UserError
from qtlc.importers.assembler import CircuitAssembler
from qtlc.importers.errors import UnsupportedImportError
from qtlc.importers.expressions import convert_constant, convert_expression
from qtlc.importers.observables import build_pauli_sum
from qtlc.importers.tensor_tracing import TensorTracer
from qtlc.ir.angles import Angle, Input, Weight, evaluate_angle, iter_variables
from qtlc.ir.circuit import Amplitudes, Circuit, Operation
from qtlc.ir.gates import GATES
from qtlc.ir.observables import Observable, Probabilities
from qtlc.ir.rewriting import invert_operations

type ArgumentShape = int | Sequence[int]

_GATE_NAMES = {
    getattr(qml, gate.target_names["pennylane"]): name
    for name, gate in GATES.items()
    if gate.target_names.get("pennylane", "").isidentifier()
}
_MAX_MATRIX_OBSERVABLE_QUBITS = 6  # the Pauli decomposition of a matrix has up to 4 ** n terms
_TOLERANCE = 1e-5  # allows for float32 arithmetic in the traced function
_VALUE_DEPENDENT = "its gates are computed from the numerical values of the inputs or weights"


def import_pennylane_function(
    source: Callable[..., object], input_shape: ArgumentShape | None, weight_shapes: Mapping[str, ArgumentShape] | None
) -> Circuit:
    """Convert a QNode, `TorchLayer` or quantum function to a circuit. `qtlc.from_pennylane` documents the arguments."""
    if isinstance(source, qml.qnn.TorchLayer):
        if weight_shapes is None:
            weight_shapes = {name: parameter.shape for name, parameter in source.qnode_weights.items()}
        source = source.qnode
    if not callable(source):
        raise UserError(f"`from_pennylane` takes a QNode, a TorchLayer or a function, not {type(source).__name__}")
    device_wires = None
    if isinstance(source, qml.QNode):
        for transform in source.compile_pipeline:
            raise UnsupportedImportError(
                f"the transform `{transform.tape_transform.__name__}`", "import the QNode without its transforms"
            )
        device_wires = source.device.wires
        source = source.func
    shapes = {} if input_shape is None else {"inputs": _normalize_shape(input_shape)}
    for name, shape in (weight_shapes or {}).items():
        shapes[name] = () if shape in (0, 1) else _normalize_shape(shape)  # as in TorchLayer

    if input_shape is not None:
        source = _rename_input_argument(source, shapes.keys() - {"inputs"})

    # PennyLane may read numerical values where the tracer cannot see it. Two traces at different values reveal that.
    first, second = (_PennyLaneConverter(shapes, sign) for sign in (1, -1))
    circuit = first.convert_function(source, device_wires)
    second_circuit = second.convert_function(source, device_wires)
    for first_result, second_result in zip(first.fingerprints, second.fingerprints, strict=False):
        if first_result != second_result:
            raise UnsupportedImportError(f"the operation `{first_result[0]}`", _VALUE_DEPENDENT)
    if circuit != second_circuit:
        raise UnsupportedImportError("the quantum function", _VALUE_DEPENDENT)
    return circuit


def _can_read_values(module_name: str) -> bool:
    """Return whether the module only validates or simplifies with values, unlike user code and `qml.cond`."""
    is_library = module_name.partition(".")[0] in ("pennylane", "autoray", "autograd", "numpy", "scipy", "qtlc")
    return is_library and not module_name.startswith(("pennylane.ops.op_math.condition", "pennylane.control_flow"))


def _rename_input_argument(function: Callable[..., object], weight_names: Iterable[str]) -> Callable[..., object]:
    """Return `function` with its first argument that is not a weight renamed to `inputs`, unless it has that name."""
    names = [name for name in inspect.signature(function).parameters if name not in weight_names]
    if "inputs" in names or not names:
        return function
    return lambda inputs, **weights: function(**{names[0]: inputs}, **weights)


def _normalize_shape(shape: ArgumentShape) -> tuple[int, ...]:
    return (shape,) if isinstance(shape, int) else tuple(shape)


class _PennyLaneConverter:
    """Traces a quantum function once, at arbitrary values of one `sign`, and converts its operations.

    Attributes:
        fingerprints: The name of each top-level operation, with the gates that it became.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], sign: int) -> None:
        self._tracer = TensorTracer(_can_read_values)
        self._assembler = CircuitAssembler(0)
        self._qubits_by_wire: dict[Hashable, int] = {}
        self._variables: dict[str, Angle] = {}
        self._values: dict[Angle, float] = {}
        self._arguments: dict[str, torch.Tensor] = {}
        self._num_inputs = math.prod(shapes["inputs"]) if "inputs" in shapes else 0
        self._num_weights = 0
        self._gates: list[Operation] = []
        self.fingerprints: list[tuple[str, list[Operation]]] = []
        rng = np.random.default_rng(1 + sign)
        for name, shape in shapes.items():
            self._create_argument(name, shape, sign * rng.uniform(0.2, 0.9, math.prod(shape)))

    def _create_argument(self, name: str, shape: tuple[int, ...], values: np.ndarray) -> None:
        variables: list[Angle]
        if name == "inputs":
            variables = [Input(index) for index in range(len(values))]
            if len(values) > 1:
                values = values / np.linalg.norm(values)  # a state preparation may require unit norm
        else:
            variables = [Weight(self._num_weights + index) for index in range(len(values))]
            self._num_weights += len(values)
        symbols = [sympy.Symbol(f"{name}[{index}]", real=True) for index in range(len(values))]
        self._variables |= {symbol.name: variable for symbol, variable in zip(symbols, variables, strict=True)}
        self._values |= dict(zip(variables, values.tolist(), strict=True))
        self._arguments[name] = torch.tensor(values).reshape(shape)
        self._tracer.register(self._arguments[name], np.array(symbols, dtype=object).reshape(shape))

    def convert_function(self, function: Callable[..., object], device_wires: Sequence[Hashable] | None) -> Circuit:
        """Trace `function` on a device with `device_wires`, which is None if the device takes any wires."""
        with self._tracer:
            tape = self._record_tape(function)
            wires: list[Any] = list(tape.wires if device_wires is None else device_wires)
            if device_wires is None and all(isinstance(wire, int | np.integer) for wire in wires):
                # `probs()` of a device without wires is in ascending order only if the wires are 0, 1, ...
                has_bare_probs = any(not measurement.wires for measurement in tape.measurements)
                if not has_bare_probs or set(wires) == set(range(len(wires))):
                    wires.sort()
            all_qubits = self._get_qubits(wires)
            operations = list(tape.operations)
            amplitudes = self._match_amplitude_encoding(operations[0]) if operations else None
            with qml.QueuingManager.stop_recording():
                for operation in operations[1:] if amplitudes else operations:
                    self._gates = []
                    self._add_operation(operation)
                    self.fingerprints.append((operation.name, self._gates))
                observables = [self._convert_measurement(measurement, all_qubits) for measurement in tape.measurements]
        num_inputs = 2 ** len(amplitudes.qubits) if amplitudes else self._num_inputs
        circuit = self._assembler.build_circuit(num_inputs, self._num_weights, observables, None)
        return circuit if amplitudes is None else _add_amplitudes(circuit, amplitudes)

    def _record_tape(self, function: Callable[..., object]) -> qml.tape.QuantumScript:
        try:
            return qml.tape.make_qscript(function)(**self._arguments)
        except UserError:
            raise
        except Exception as error:
            shapes = ", ".join(f"{name} of shape {tuple(tensor.shape)}" for name, tensor in self._arguments.items())
            raise UnsupportedImportError(
                _describe_failed_call(error),
                f"with real torch tensors as arguments ({shapes or 'none'}) it raised {type(error).__name__}: {error}",
            ) from error

    def _get_qubits(self, wires: Sequence[Hashable]) -> list[int]:
        for wire in wires:
            if wire not in self._qubits_by_wire:
                self._qubits_by_wire[wire] = self._assembler.allocate_qubit()
        return [self._qubits_by_wire[wire] for wire in wires]

    def _match_amplitude_encoding(self, operation: Operator) -> Amplitudes | None:
        """Return the encoding if `operation` prepares the normalized inputs, padded with zeros."""
        if not isinstance(operation, qml.StatePrep) or not self._tracer.is_traced(operation.data):
            return None
        state = operation.data[0].detach().numpy().ravel()
        expected_state = np.zeros(max(len(state), self._num_inputs))
        expected_state[: self._num_inputs] = [self._values[Input(index)] for index in range(self._num_inputs)]
        if state.shape != expected_state.shape or not np.allclose(state, expected_state, rtol=0, atol=1e-6):
            raise UnsupportedImportError(
                f"the operation `{operation.name}`", "its amplitudes must be the inputs, normalized and padded with 0"
            )
        qubits = self._get_qubits(operation.wires)
        self._assembler.mark_prepared(qubits)
        return Amplitudes(tuple(qubits))

    def _add_operation(self, operation: Operator) -> None:
        self._assembler.count_operation()
        if type(operation) in _GATE_NAMES:
            self._add_gates([self._convert_gate(operation)])
        elif isinstance(operation, qml.ops.Adjoint) and type(operation.base) in _GATE_NAMES:
            # PennyLane's own inverse of some gates reduces the angles modulo 2π, which has no symbolic form.
            self._add_gates(invert_operations([self._convert_gate(operation.base)]))
        elif isinstance(operation, qml.Barrier):
            self._assembler.add_barrier(self._get_qubits(operation.wires or list(self._qubits_by_wire)))
        elif isinstance(operation, qml.ops.MidMeasure):
            self._add_measurement(operation)
        elif isinstance(operation, qml.ops.Conditional):
            self._add_conditional(operation)
        elif not isinstance(operation, qml.Identity | qml.GlobalPhase):
            with self._assembler.open_block(operation.name):
                for inner in _decompose_operation(operation):
                    self._add_operation(inner)

    def _convert_gate(self, gate: Operator) -> Operation:
        try:
            angles = tuple(self._convert_angle(value) for value in gate.data)
        except UnsupportedImportError as error:
            raise error.add_context(gate.name) from None
        return Operation(_GATE_NAMES[type(gate)], tuple(self._get_qubits(gate.wires)), angles)

    def _add_gates(self, gates: Iterable[Operation]) -> None:
        for gate in gates:
            self._gates.append(gate)
            self._assembler.add_gate(gate.name, gate.wires, gate.angles)

    def _add_measurement(self, measurement: qml.ops.MidMeasure) -> None:
        if measurement.postselect is not None:
            raise UnsupportedImportError("`qml.measure` with `postselect`", "qtlc has no postselection")
        if type(measurement) is not qml.ops.MidMeasure:
            raise UnsupportedImportError(f"the operation `{measurement.name}`", "use `qml.measure` in the Z basis")
        (qubit,) = self._get_qubits(measurement.wires)
        self._assembler.add_measurement(qubit, measurement, is_mid_circuit=not measurement.reset)
        if measurement.reset:
            self._assembler.add_reset(qubit)

    def _add_conditional(self, conditional: qml.ops.Conditional) -> None:
        condition = conditional.meas_val
        if len(condition.measurements) != 1:
            raise UnsupportedImportError("`qml.cond` on several measurements", "test one measurement in each condition")
        for outcome in (0, 1):
            if condition.processing_fn(outcome):
                with self._assembler.open_conditional({condition.measurements[0]: outcome}) as is_reachable:
                    if is_reachable:
                        self._add_operation(conditional.base)

    def _convert_angle(self, value: Any) -> Angle:
        if math.prod(qml.math.shape(value)) != 1:
            raise UnsupportedImportError("a batch of angles", "`input_shape` must be the shape of one sample")
        number = complex(value.item() if hasattr(value, "item") else value)
        if not self._tracer.is_traced(value):
            return convert_constant(number)
        angle = convert_expression(self._tracer.get_expressions(value).item(), self._variables)
        try:
            traced_number = evaluate_angle(angle, self._values.__getitem__)
        except ArithmeticError, ValueError:
            return angle  # the arbitrary values are outside a function's domain
        if abs(traced_number - number) > _TOLERANCE * (1 + abs(number)):
            raise UnsupportedImportError("an angle", "it was modified in place through a view; compute a new tensor")
        return angle

    def _convert_measurement(self, measurement: qml.measurements.MeasurementProcess, qubits: list[int]) -> Observable:
        is_probs = isinstance(measurement, qml.measurements.ProbabilityMP) and measurement.obs is None
        if is_probs and measurement.mv is None:
            return Probabilities(tuple(self._get_qubits(measurement.wires) or qubits))
        if not isinstance(measurement, qml.measurements.ExpectationMP) or measurement.obs is None:
            raise UnsupportedImportError(
                f"the measurement `{measurement!r:.60}`", "return `qml.expval(observable)` or `qml.probs(wires=...)`"
            )
        operator = measurement.obs
        subject = f"the observable `{operator.name}`"
        if self._tracer.is_traced(operator.data):
            raise UnsupportedImportError(subject, "it depends on inputs or weights; use constant coefficients")
        sentence = operator.pauli_rep
        if sentence is None:
            if len(operator.wires) > _MAX_MATRIX_OBSERVABLE_QUBITS or not operator.has_matrix:
                raise UnsupportedImportError(subject, "write it as a sum of Pauli operators")
            matrix = np.asarray(qml.matrix(operator), dtype=np.complex128)
            sentence = qml.pauli_decompose(matrix, wire_order=operator.wires, pauli=True, check_hermitian=False)
        return build_pauli_sum(
            (complex(coefficient), dict(zip(self._get_qubits(list(word)), word.values(), strict=True)))
            for word, coefficient in sentence.items()
        )


def _add_amplitudes(circuit: Circuit, amplitudes: Amplitudes) -> Circuit:
    angles = (angle for operation in circuit.operations for angle in operation.angles)
    if any(isinstance(variable, Input) for angle in angles for variable in iter_variables(angle)):
        raise UnsupportedImportError("a `StatePrep` of the inputs", "no gate's angle may also depend on the inputs")
    return replace(circuit, amplitudes=amplitudes)


def _decompose_operation(operation: Operator) -> Sequence[Operator]:
    """Return PennyLane's decomposition of `operation`, or raise `UnsupportedImportError` if it has none."""
    subject = f"the operation `{operation.name}`"
    if isinstance(operation, qml.ops.Evolution) and operation.base.pauli_rep is not None:
        return _decompose_evolution(operation)
    if not operation.has_decomposition:
        raise UnsupportedImportError(subject, "it has no decomposition into gates; remove or replace it")
    try:
        if isinstance(operation, qml.ops.Controlled) and isinstance(operation.base, qml.ops.Pow):
            # Expanding the power first keeps its angles symbolic.
            factors = operation.base.decomposition()
            return [qml.ctrl(factor, operation.control_wires, operation.control_values) for factor in factors]
        return operation.decomposition()
    except UserError:
        raise
    except Exception as error:  # a decomposition is arbitrary code, which may need numerical arguments
        raise UnsupportedImportError(subject, f"its decomposition raised {type(error).__name__}: {error}") from error


def _decompose_evolution(evolution: qml.ops.Evolution) -> list[Operator]:
    """Return `evolution` as Pauli rotations. PennyLane 0.45 cannot decompose it if its time is a torch tensor."""
    terms = [(word, coefficient) for word, coefficient in evolution.base.pauli_rep.items() if len(word)]
    if not all(first.commutes_with(second) for (first, _), (second, _) in combinations(terms, 2)):
        raise UnsupportedImportError(
            "the operation `Evolution`", "its terms do not commute; use `qml.TrotterProduct` to approximate it"
        )
    return [
        qml.PauliRot(2 * coefficient * evolution.param, "".join(word.values()), wires=list(word))
        for word, coefficient in terms
    ]


def _describe_failed_call(error: Exception) -> str:
    """Name the outermost PennyLane operator whose constructor raised `error`, if there is one."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if isinstance(instance := frame.f_locals.get("self"), Operator):
            return f"the operation `{type(instance).__name__}`"
    return "the quantum function"
