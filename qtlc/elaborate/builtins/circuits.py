"""The statements that build a circuit, weight initialisers, and the values that describe the current circuit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from qtlc.elaborate.argument_types import (
    AnyArgument,
    GateArgument,
    InitializerArgument,
    convert_object,
    make_list_type,
    make_object_type,
)
from qtlc.elaborate.builtins.patterns import Edge, EdgePattern, PatternArgument, resolve_edges
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.circuit_builder import BlockBuilder, GateList
from qtlc.elaborate.compute_builder import ComputeBuilder
from qtlc.elaborate.errors import DependentError, SemanticError
from qtlc.elaborate.limits import MAX_QUBITS, check_size
from qtlc.elaborate.model_builder import ModelBuilder
from qtlc.elaborate.registry import (
    BUILTIN_STATEMENTS,
    BuiltinCategory,
    BuiltinConstant,
    make_builtin_default,
    register_statement,
    register_value,
)
from qtlc.elaborate.scope import FailedValue
from qtlc.elaborate.values import ListValue, ObjectValue, ResolvedGate, Value, ValueType, has_type
from qtlc.ir.base.arguments import (
    MAX_LIST_LENGTH,
    NUMBER,
    ArgumentType,
    ArgumentTypeError,
    Flag,
    NotNegative,
    Number,
    Qubits,
    Whole,
    make_integer_type,
)
from qtlc.ir.circuit import DEFAULT_INIT, RESET, Operation, make_barrier
from qtlc.ir.ensembles import ContinuousEnsemble, Ensemble, RandomEnsemble, ShiftEnsemble
from qtlc.ir.layers import Initializer
from qtlc.ir.rewriting import invert_operations
from qtlc.syntax import nodes

CIRCUIT_STATEMENTS = BuiltinCategory("Circuit statements")
CIRCUIT_STATE = BuiltinCategory("The current circuit")
INITIALIZERS = BuiltinCategory("Initialisers", ValueType.INITIALIZER)
ENSEMBLES = BuiltinCategory("Constants for `fixed`", ValueType.ENSEMBLE)

_EACH = make_builtin_default("each")
_BRICK = make_builtin_default("brick")
_PAIRS = make_builtin_default("pairs")
_MAX_SHIFT_ORDER = 13  # A higher order gives more than 3^13 copies, which exceeds the limit on outputs.

EnsembleFactory = Callable[[int], Ensemble]  # Receives the number of constants.


def _convert_weight_declaration(expression: nodes.Expression, call: CallSite) -> tuple[str, int | None]:
    """Convert the syntax `name` or `name[count]` to the name and the count, which is None for a single weight."""
    match expression:
        case nodes.Name(name):
            return name, None
        case nodes.Subscript(nodes.Name(name), count_node):
            try:
                count = call.interpreter.evaluate(count_node, call.scope)
                return name, make_integer_type(0, MAX_LIST_LENGTH).convert(count, call)
            except ArgumentTypeError:
                message = f"the number of weights must be an integer from 0 to {MAX_LIST_LENGTH:,}"
                raise SemanticError(message, count_node.span) from None
            finally:
                call.scope.define(name, FailedValue)  # If the statement fails, uses of the name add no errors.
    raise SemanticError("`weights` takes a name and a count", expression.span, "write `weights t[3]`")


WeightDeclarationArgument = Annotated[
    tuple[str, int | None], ArgumentType("a name and a count, `t[3]`", _convert_weight_declaration, "syntax")
]


@register_statement("qubits", CIRCUIT_STATEMENTS, "model")
def open_circuit(call: CallSite, n: Annotated[int, make_integer_type(1, MAX_QUBITS)]) -> None:
    """Open a circuit of `n` qubits. The outputs of the previous stage, or the data, are its inputs, `input[i]`."""
    call.get_builder(ModelBuilder).open_circuit(n, call.span)


@register_statement("weights", CIRCUIT_STATEMENTS, "model", "block", "compute")
def declare_weights(call: CallSite, name: WeightDeclarationArgument, init: InitializerArgument | None = None) -> None:
    """Declare trainable weights: `weights t[k]` declares a list of k, and `weights t` a single one.

    Each execution of the statement creates new weights. In a block, they are the block's angles. `init` gives their
    initial values, and defaults to `uniform`.
    """
    variable, count = name
    builder = call.interpreter.builder
    owner = builder if isinstance(builder, ComputeBuilder) else call.get_gate_list()
    weights = owner.create_weights([init] * (1 if count is None else count), call.span)
    call.scope.define(variable, weights[0] if count is None else ListValue(weights, call.span))


@register_statement("apply", CIRCUIT_STATEMENTS, "model", "block")
def apply_gate(
    call: CallSite,
    gate: GateArgument,
    on: PatternArgument = _EACH,
    shared: Flag = False,
    init: InitializerArgument | None = None,
) -> None:
    """Apply a gate or block to every edge of the pattern `on`, with a trainable weight for each unbound angle.

    All edges use the same weights if `shared` is true, and otherwise each edge has its own. `init` gives their initial
    values, and defaults to the block's own `init`, or else to `uniform`.
    """
    _apply_on_pattern(call, gate, on, shared, init)


@register_statement("conv", CIRCUIT_STATEMENTS, "model", "block")
def add_convolution(
    call: CallSite,
    gate: GateArgument,
    on: PatternArgument = _BRICK,
    shared: Flag = True,
    init: InitializerArgument | None = None,
) -> None:
    """Add a quantum convolution: `apply`, by default with shared weights on every pair of neighbouring qubits."""
    _apply_on_pattern(call, gate, on, shared, init)


@register_statement("pool", CIRCUIT_STATEMENTS, "model")
def add_pooling(
    call: CallSite,
    gate: GateArgument | None,
    on: PatternArgument = _PAIRS,
    shared: Flag = True,
    init: InitializerArgument | None = None,
) -> None:
    """Add quantum pooling: `apply` the gate, and then discard the first qubit of each edge.

    With `on=triples` it discards the two outer qubits of each edge instead. `pool none` only discards the qubits. A
    qubit that is in no edge stays live.
    """
    circuit = call.get_open_circuit()
    if gate:
        edges = _apply_on_pattern(call, gate, on, shared, init)
    else:
        edges = resolve_edges(call, "pool", on.edge_size or 1, on, circuit.live_qubits)
    circuit.discard_qubits((edge[index] for edge in edges for index in on.pooled_indices), call.span)


@register_statement("discard", CIRCUIT_STATEMENTS, "model")
def discard_qubits(call: CallSite, *qubits: Qubits) -> None:
    """Remove qubits from `live`. They can still be measured, but no further gate can act on them."""
    circuit = call.get_open_circuit()
    all_qubits = [qubit for group in qubits for qubit in group]
    for qubit in all_qubits:
        if qubit in circuit.discard_spans:
            raise DependentError(f"qubit {qubit} was discarded on line {circuit.discard_spans[qubit].line}", call.span)
    circuit.discard_qubits(all_qubits, call.span)


@register_statement("fixed", CIRCUIT_STATEMENTS, "model", has_body=True)
def freeze_as_constants(
    call: CallSite, constants: Annotated[EnsembleFactory, make_object_type(ValueType.ENSEMBLE)]
) -> None:
    """Replace the weights that the body creates with `constants`, which are not trained.

    If `constants` gives several vectors, there is one copy of the circuit for each, and the copies' outputs are
    concatenated in order.
    """
    circuit = call.get_open_circuit()
    if circuit.is_inside_fixed:
        raise SemanticError("`fixed` cannot be inside `fixed`", call.span)
    previous_count = circuit.fixed_weight_count
    circuit.is_inside_fixed = True
    call.run_body()
    circuit.is_inside_fixed = False
    if circuit.fixed_weight_count == previous_count:
        return
    ensemble = constants(circuit.fixed_weight_count - previous_count)
    if isinstance(ensemble, ShiftEnsemble) and min(ensemble.order, ensemble.count) > _MAX_SHIFT_ORDER:
        # The exact number of copies would be slow to compute, so this checks a lower bound.
        check_size(3 ** min(ensemble.order, ensemble.count, 40), "outputs", call.span)
    if isinstance(ensemble, RandomEnsemble):
        circuit_index = call.get_builder(ModelBuilder).circuit_count - 1
        ensemble = replace(ensemble, seed=str(len(circuit.ensembles)), circuit_index=circuit_index)
    circuit.ensembles.append(ensemble)
    circuit.copy_count *= ensemble.num_copies
    check_size(circuit.copy_count, "copies of the circuit", call.span)


@register_statement("adjoint", CIRCUIT_STATEMENTS, "model", "block", has_body=True)
def add_adjoint(call: CallSite) -> None:
    """Apply the inverse of the gates in the body: each gate is inverted, and their order is reversed."""
    gates = _extract_body_gates(call, "adjoint")
    call.get_gate_list().operations += invert_operations(gates)


@register_statement("if_measured", CIRCUIT_STATEMENTS, "model", "block", has_body=True)
def add_conditional(call: CallSite, qubit: AnyArgument, outcome: Annotated[int, make_integer_type(0, 1)] = 1) -> None:
    """Measure `qubit` in mid-circuit, and apply the body's gates, resets and conditions if it gives `outcome`."""
    circuit = call.get_gate_list()
    measured_qubit = circuit.resolve_live_qubit(qubit, call.get_argument_span("qubit"))
    gates = _extract_body_gates(call, "if_measured", allows_measurements=True)
    if any(gate.has_barrier for gate in gates):
        raise SemanticError("a `barrier` cannot depend on a measurement", call.span, "move it out of `if_measured`")
    circuit.add_conditional(measured_qubit, outcome, gates, call.span)


@register_statement("reset", CIRCUIT_STATEMENTS, "model", "block")
def reset_qubits(call: CallSite, *qubits: AnyArgument) -> None:
    """Reset qubits to the state 0."""
    circuit = call.get_gate_list()
    for qubit in ListValue(qubits, call.span).flatten():
        wire = circuit.resolve_live_qubit(qubit, call.span)
        circuit.budget.add_gates(1, call.span)
        circuit.operations.append(Operation(RESET, (wire,), (), circuit.layer, span=call.span))


@register_statement("barrier", CIRCUIT_STATEMENTS, "model", "block")
def add_barrier(call: CallSite, *qubits: AnyArgument) -> None:
    """Prevent a vendor's compiler from merging or cancelling gates across this point, on the listed qubits.

    Without arguments, it spans all qubits of the circuit or block. It changes no exact result.
    """
    circuit = call.get_gate_list()
    listed_wires = {circuit.resolve_qubit(qubit, call.span) for qubit in ListValue(qubits, call.span).flatten()}
    wires = tuple(sorted(listed_wires) if qubits else range(circuit.num_qubits))
    circuit.budget.add_gates(len(wires), call.span)
    if wires:
        circuit.operations.append(Operation(make_barrier(len(wires)), wires, (), circuit.layer, span=call.span))


# A Python signature cannot give `*qubits` a default, which is what makes a variadic QTL argument optional.
_barrier = BUILTIN_STATEMENTS["barrier"]
_barrier.parameters = (_barrier.parameters[0]._replace(default=()),)


@register_value("shifts", ENSEMBLES)
def make_shift_ensemble(order: Whole = ShiftEnsemble.order) -> EnsembleFactory:
    """Use every vector in which at most `order` entries are ±π/2, the parameter-shift offsets, and the rest are 0."""
    return lambda count: ShiftEnsemble(count, order)


def _convert_draw_values(value: Value, call: CallSite) -> tuple[float, ...] | Initializer:
    if has_type(value, ValueType.INITIALIZER):
        return convert_object(value, ValueType.INITIALIZER, call)
    return make_list_type(NUMBER).convert(value, call)


DrawValuesArgument = Annotated[
    tuple[float, ...] | Initializer, ArgumentType("a list of numbers, `uniform` or `normal`", _convert_draw_values)
]


@register_value("draw", ENSEMBLES)
def make_random_ensemble(call: CallSite, values: DrawValuesArgument = RandomEnsemble.values) -> EnsembleFactory:
    """Use one vector, whose entries are drawn at random with the run's seed.

    `values` is a list to choose from, or a distribution such as `uniform(0, 2 * pi)`.
    """
    if isinstance(values, Initializer):
        return lambda count: ContinuousEnsemble(count, (), distribution=values)
    if not values:
        raise SemanticError("`draw` needs at least one value", call.span)
    return lambda count: RandomEnsemble(count, values)


@register_value("uniform", INITIALIZERS)
def make_uniform_initializer(
    call: CallSite, low: Number = DEFAULT_INIT.a, high: Number = DEFAULT_INIT.b
) -> Initializer:
    """Draw initial weights uniformly between `low` and `high`. For a constant, write a number, as in `init=0`."""
    if low > high:
        raise SemanticError("`low` is above `high`", call.span)
    return Initializer("uniform", low, high)


@register_value("normal", INITIALIZERS)
def make_normal_initializer(mean: Number = 0.0, deviation: NotNegative = 1.0) -> Initializer:
    """Draw initial weights from the normal distribution with this `mean` and standard `deviation`."""
    return Initializer("normal", mean, deviation)


@register_value("live", CIRCUIT_STATE, BuiltinConstant)
def list_live_qubits(call: CallSite) -> ListValue:
    """List the qubits that have not been discarded, in ascending order. In a block, list its wires."""
    builder = call.interpreter.builder
    circuit: GateList = builder if isinstance(builder, BlockBuilder) else call.get_latest_circuit()
    call.interpreter.budget.add_steps(len(circuit.live_qubits) // 4, call.span)
    return ListValue([circuit.get_qubit_value(qubit) for qubit in circuit.live_qubits], call.span)


@register_value("discarded", CIRCUIT_STATE, BuiltinConstant)
def list_discarded_qubits(call: CallSite) -> ListValue:
    """List the qubits that `pool` or `discard` has discarded, in ascending order."""
    qubits = sorted(call.get_latest_circuit().discard_spans)
    call.interpreter.budget.add_steps(len(qubits) // 4, call.span)
    return ListValue(qubits, call.span)


@register_value("input", CIRCUIT_STATE, BuiltinConstant)
def list_inputs(call: CallSite) -> ListValue | ObjectValue:
    """List the inputs of the circuit, for use in angles as in `ry(2 * input[3]) 0`, or those of a `compute` stage."""
    if isinstance(call.interpreter.builder, ComputeBuilder):
        return call.interpreter.builder.get_inputs("input", call.span)
    if call.interpreter.builder.context == "block":
        hint = "declare `weights t[1]` in the block, and bind it where the block is used: `f(input[0]) 0`"
        raise SemanticError("a block cannot read `input`", call.span, hint)
    return call.get_latest_circuit().get_inputs(call.span)


def _extract_body_gates(call: CallSite, keyword: str, allows_measurements: bool = False) -> list[Operation]:
    """Run the body of the statement `keyword`, and remove and return the operations that it adds.

    The body must be unitary, except for conditions and resets if `allows_measurements` is true.
    """
    circuit = call.get_gate_list()
    first_index = len(circuit.operations)
    previous_live_qubits = list(circuit.live_qubits)
    previous_amplitudes = circuit.amplitudes
    call.run_body()
    gates = circuit.operations[first_index:]
    is_valid = (
        circuit.live_qubits == previous_live_qubits
        and circuit.amplitudes == previous_amplitudes
        and (allows_measurements or not any(gate.has_measurement for gate in gates))
    )
    if call.get_gate_list() is not circuit or not is_valid:
        allowed = "gates, resets and conditions" if allows_measurements else "gates"
        actions = "discard or prepare" if allows_measurements else "measure, reset, discard or prepare"
        hint = f"move the statements that {actions} qubits out of the braces"
        raise DependentError(f"`{keyword}` takes only {allowed}", call.span, hint)
    del circuit.operations[first_index:]
    return gates


def _apply_on_pattern(
    call: CallSite, gate: ResolvedGate, pattern: EdgePattern, is_shared: bool, initializer: Initializer | None
) -> list[Edge]:
    """Apply `gate` to each edge of `pattern`, creating weights for its unbound angles, and return the edges."""
    circuit = call.get_gate_list()
    span = call.span
    creates_weights = gate.angles is None and gate.angle_count > 0
    if initializer and not creates_weights:
        message = f"`init` has no effect, because this `{gate.name}` creates no weights"
        raise SemanticError(message, call.get_argument_span("init"))
    edges = resolve_edges(call, gate.name, gate.num_wires, pattern, circuit.live_qubits)
    circuit.reserve_gates(gate, len(edges), span)
    initializers = [initializer or default for default in gate.initializers]
    if not edges:
        return edges
    edge_groups = [[edge] for edge in edges] if creates_weights and not is_shared else [edges]
    check_size(len(initializers) * len(edge_groups), "weights", span)
    for group in edge_groups:
        angles = circuit.create_weights(initializers, span) if gate.angles is None else gate.angles
        circuit.add_gates(gate, group, angles, span)
    return edges
