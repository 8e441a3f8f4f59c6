"""The `encode` statement, and the encoders that map a circuit's inputs to a quantum state."""

from collections.abc import Callable, Sequence
from math import pi
from typing import Annotated

from qtlc.components.stages.tensor_power import TensorPower
from qtlc.diagnostics import Span, format_count
from qtlc.elaborate.argument_types import GateArgument, make_object_type
from qtlc.elaborate.builtins.circuits import CIRCUIT_STATEMENTS
from qtlc.elaborate.builtins.gates import BUILTIN_GATES
from qtlc.elaborate.builtins.patterns import EdgePattern, PatternArgument, resolve_edges
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.circuit_builder import CircuitBuilder
from qtlc.elaborate.errors import DependentError, SemanticError
from qtlc.elaborate.model_builder import ModelBuilder
from qtlc.elaborate.operators import apply_binary_operator
from qtlc.elaborate.registry import BuiltinCategory, make_builtin_default, register_statement, register_value
from qtlc.elaborate.values import ListValue, ResolvedGate, SymbolicAngle, ValueType
from qtlc.ir.base.arguments import Counting, Flag, Number
from qtlc.ir.circuit import MAX_AMPLITUDE_QUBITS, Amplitudes
from qtlc.ir.matrix_product import MatrixProductLayout

ENCODERS = BuiltinCategory("Encoders", ValueType.ENCODER)

_RY = make_builtin_default("ry")
_RZ = make_builtin_default("rz")
_ALL_PAIRS = make_builtin_default("all_pairs")

Encoder = Callable[[CallSite, CircuitBuilder], None]  # Receives the `encode` statement and the open circuit.


@register_statement("encode", CIRCUIT_STATEMENTS, "model")
def encode_inputs(call: CallSite, encoder: Annotated[Encoder, make_object_type(ValueType.ENCODER)]) -> None:
    """Encode the circuit's inputs on the live qubits. Repeat the statement later for data re-uploading."""
    circuit = call.get_open_circuit()
    if not circuit.live_qubits:
        raise DependentError("no qubit is live", call.span)
    encoder(call, circuit)


@register_value("angle", ENCODERS)
def make_angle_encoder(call: CallSite, gate: GateArgument = _RY) -> Encoder:
    """Apply `gate(input[i])` to the i-th live qubit. A gate with k angles takes k inputs for each qubit."""
    return _make_rotation_encoder([gate], call.span)


@register_value("dense_angle", ENCODERS)
def make_dense_angle_encoder(call: CallSite, first: GateArgument = _RY, second: GateArgument = _RZ) -> Encoder:
    """Apply `first(input[2i])` and then `second(input[2i + 1])` to the i-th live qubit."""
    return _make_rotation_encoder([first, second], call.span)


@register_value("iqp", ENCODERS)
def make_iqp_encoder(repeats: Counting = 1, on: PatternArgument = _ALL_PAIRS) -> Encoder:
    """Apply `h` and `rz(input[i])` to each live qubit, and then `rzz(input[i] * input[j])` to each edge of `on`.

    This instantaneous quantum polynomial (IQP) encoding is applied `repeats` times.
    """
    return _make_diagonal_encoder(
        "iqp",
        repeats,
        on,
        compute_rz_angle=lambda value, span: value,
        compute_rzz_angle=lambda left, right, span: apply_binary_operator("*", left, right, span),
    )


@register_value("zz", ENCODERS)
def make_zz_encoder(repeats: Counting = 2, on: PatternArgument = _ALL_PAIRS) -> Encoder:
    """Apply Qiskit's `zz_feature_map`.

    It is like `iqp`, with `rz(2 * input[i])` and `rzz(2 * (pi - input[i]) * (pi - input[j]))`.
    """

    def multiply_by_two(value: SymbolicAngle, span: Span) -> SymbolicAngle:
        return apply_binary_operator("*", 2.0, value, span)

    def compute_rzz_angle(left: SymbolicAngle, right: SymbolicAngle, span: Span) -> SymbolicAngle:
        left_factor = apply_binary_operator("-", pi, left, span)
        right_factor = apply_binary_operator("-", pi, right, span)
        return multiply_by_two(apply_binary_operator("*", left_factor, right_factor, span), span)

    return _make_diagonal_encoder("zz", repeats, on, multiply_by_two, compute_rzz_angle)


@register_value("basis", ENCODERS)
def make_basis_encoder() -> Encoder:
    """Flip the i-th live qubit if `input[i]` is 1. Every input must be 0 or 1."""

    def encode_bits(call: CallSite, circuit: CircuitBuilder) -> None:
        inputs = _get_encoder_inputs(call, circuit, inputs_per_qubit=1)
        rx = BUILTIN_GATES["rx"]
        circuit.reserve_gates(rx, len(inputs), call.span)
        for qubit, bit in zip(circuit.live_qubits, inputs, strict=True):
            circuit.add_gates(rx, [(qubit,)], [apply_binary_operator("*", pi, bit, call.span)], call.span)
        circuit.bit_inputs = tuple(range(len(inputs)))

    return encode_bits


@register_value("amplitude", ENCODERS)
def make_amplitude_encoder(copies: Counting = 1, pad: Number = 0.0) -> Encoder:
    """Use the inputs, padded with the value `pad` and normalised, as the live qubits' amplitudes.

    With several `copies`, the live qubits are divided into that many equal registers, which each hold this state. The
    encoder must precede all gates.
    """

    def encode_amplitudes(call: CallSite, circuit: CircuitBuilder) -> None:
        qubit_count = len(circuit.live_qubits)
        if qubit_count % copies:
            message = f"{format_count(qubit_count, 'live qubit')} cannot hold {copies:,} copies of equal size"
            raise DependentError(message, call.span, f"use a multiple of {copies:,} qubits")
        _check_can_set_amplitudes(call, circuit)
        if qubit_count > MAX_AMPLITUDE_QUBITS:
            message = f"amplitudes can fill at most {MAX_AMPLITUDE_QUBITS} qubits, not {qubit_count:,}"
            raise DependentError(message, call.span)
        if copies > 1 or pad:
            stage = TensorPower(2 ** (qubit_count // copies), copies, pad, span=call.span)
            call.get_builder(ModelBuilder).insert_encoder_stage(stage)
        _set_amplitudes(call, circuit, Amplitudes(tuple(circuit.live_qubits)))

    return encode_amplitudes


@register_value("state", ENCODERS)
def make_state_encoder(pad: Flag = False) -> Encoder:
    """Use data that are quantum states, as complex vectors or matrix-product states, as the state of the live qubits.

    Vectors fill at most 24 qubits. The circuit must be the model's first stage. A state must fill the live qubits,
    unless `pad` is true: then a smaller state fills the last of them, and the others start in 0. In `measure state`,
    the name instead means the circuit's whole output state, for a head with `kernel=fidelity`.
    """

    def encode_state(call: CallSite, circuit: CircuitBuilder) -> None:
        model = call.get_builder(ModelBuilder)
        if model.features or model.stages:
            hint = "remove what comes before `qubits`, or use `encode amplitude` for real numbers"
            raise DependentError("`encode state` reads complex vectors directly from the data", call.span, hint)
        _check_can_set_amplitudes(call, circuit)
        qubits = tuple(circuit.live_qubits)
        if len(qubits) <= MAX_AMPLITUDE_QUBITS:
            _set_amplitudes(call, circuit, Amplitudes(qubits, is_complex=True, allows_padding=pad))
            return
        layout = MatrixProductLayout(len(qubits))  # `Circuit.bind_input_shape` replaces it by that of the data
        circuit.input_count = layout.value_count
        circuit.amplitudes = Amplitudes(qubits, allows_padding=pad, matrix_product=layout)

    return encode_state


def _make_diagonal_encoder(
    keyword: str,
    repeat_count: int,
    pattern: EdgePattern,
    compute_rz_angle: Callable[[SymbolicAngle, Span], SymbolicAngle],
    compute_rzz_angle: Callable[[SymbolicAngle, SymbolicAngle, Span], SymbolicAngle],
) -> Encoder:
    """Return the encoder `keyword`: `h` and `rz` on each qubit, then `rzz` on `pattern`, all `repeat_count` times."""

    def add_layers(call: CallSite, circuit: CircuitBuilder) -> None:
        span = call.span
        inputs = _get_encoder_inputs(call, circuit, inputs_per_qubit=1)
        inputs_by_qubit = dict(zip(circuit.live_qubits, inputs, strict=True))
        edges = resolve_edges(call, keyword, 2, pattern, circuit.live_qubits)
        circuit.reserve_gates(BUILTIN_GATES["rzz"], repeat_count * (2 * len(inputs) + len(edges)), span)
        for _ in range(repeat_count):
            for qubit, value in inputs_by_qubit.items():
                circuit.add_gates(BUILTIN_GATES["h"], [(qubit,)], [], span)
                circuit.add_gates(BUILTIN_GATES["rz"], [(qubit,)], [compute_rz_angle(value, span)], span)
            for left, right in edges:
                angle = compute_rzz_angle(inputs_by_qubit[left], inputs_by_qubit[right], span)
                circuit.add_gates(BUILTIN_GATES["rzz"], [(left, right)], [angle], span)

    return add_layers


def _make_rotation_encoder(gates: Sequence[ResolvedGate], span: Span) -> Encoder:
    """Return the encoder that applies the one-qubit `gates` to each live qubit, with consecutive inputs as angles."""
    for gate in gates:
        if gate.num_wires != 1 or not gate.angle_count or gate.angles is not None:
            raise SemanticError(f"this needs a one-qubit gate with a free angle, and `{gate.name}` is not one", span)

    def add_rotations(call: CallSite, circuit: CircuitBuilder) -> None:
        for gate in gates:
            circuit.reserve_gates(gate, len(circuit.live_qubits), call.span)
        inputs = iter(_get_encoder_inputs(call, circuit, sum(gate.angle_count for gate in gates)))
        for qubit in circuit.live_qubits:
            for gate in gates:
                circuit.add_gates(gate, [(qubit,)], [next(inputs) for _ in range(gate.angle_count)], call.span)

    return add_rotations


def _get_encoder_inputs(call: CallSite, circuit: CircuitBuilder, inputs_per_qubit: int) -> Sequence[SymbolicAngle]:
    """Return the inputs of `circuit`, which must have `inputs_per_qubit` for each live qubit.

    If the number of inputs is not known yet, this determines it.
    """
    qubit_count = len(circuit.live_qubits)
    expected_count = inputs_per_qubit * qubit_count
    if circuit.input_count is None:
        circuit.input_count = max(expected_count, circuit.read_input_count)
    inputs = circuit.get_inputs(call.span)
    assert isinstance(inputs, ListValue)
    if circuit.input_count != expected_count:
        expected = f"{format_count(expected_count, 'input')} for {format_count(qubit_count, 'live qubit')}"
        if circuit.discard_spans:
            hint = "after pooling, upload single inputs with gates: `ry(input[0]) live[0]`"
        else:
            fixes = f"`features pca({expected_count})` or `dense {expected_count}`"
            hint = f"give it {expected_count} with {fixes}, or change `qubits`"
        message = f"this encoder takes {expected}, and the circuit is given {circuit.input_count:,}"
        raise DependentError(message, call.span, hint)
    return inputs.values


def _check_can_set_amplitudes(call: CallSite, circuit: CircuitBuilder) -> None:
    if circuit.operations or circuit.amplitudes or circuit.read_input_count:
        hint = "it sets the initial state, so it comes once, directly after `qubits`"
        raise DependentError("amplitudes cannot be encoded after a gate or another use of the inputs", call.span, hint)


def _set_amplitudes(call: CallSite, circuit: CircuitBuilder, amplitudes: Amplitudes) -> None:
    qubit_count = len(amplitudes.qubits)
    amplitude_count = 2**qubit_count
    if circuit.input_count is not None and circuit.input_count > amplitude_count:
        capacity = f"{amplitude_count:,} amplitudes of {format_count(qubit_count, 'qubit')}"
        hint = f"use {(circuit.input_count - 1).bit_length()} qubits, or fewer inputs"
        raise DependentError(f"{circuit.input_count:,} inputs do not fit in the {capacity}", call.span, hint)
    circuit.input_count = circuit.input_count or amplitude_count
    circuit.amplitudes = amplitudes
