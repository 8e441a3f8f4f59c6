"""Finds outputs, weights and inputs that have no effect because of a circuit's structure."""

from collections import Counter
from collections.abc import Iterator, Sequence

from qtlc.analysis import CircuitProperties, analyze_circuit
from qtlc.analysis.cancellation import find_phase_only_inputs
from qtlc.analysis.resources import count_gates
from qtlc.checker.findings import Finding
from qtlc.ir.angles import Weight, iter_variables
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.circuit import Circuit
from qtlc.ir.deferral import deferred
from qtlc.ir.model import Model
from qtlc.ir.observables import Observable, expand_sums

MAX_ANALYSIS_COST = 2_000_000  # In gates times observables times copies, which takes a few seconds at worst.
_SETUP_COST = 20  # Building a tensor network costs about as much as pruning it for this many observables.
_MAX_EXAMPLES = 3


def check_circuit_structure(model: Model) -> Iterator[Finding]:
    """Yield the findings about zero or duplicate outputs, dead weights and unread inputs in the circuits of `model`."""
    for circuit in model.circuits:
        loss_observables = _get_loss_observables(model, circuit)
        if _is_too_large(circuit, loss_observables):
            message = "this circuit is too large to check for outputs, weights and inputs that have no effect"
            yield Finding("unchecked", circuit.span, message, "check a smaller one with `qtlc check --set`")
            continue
        properties = analyze_circuit(circuit)
        yield from _report_redundant_outputs(circuit, properties)
        loss_name = model.loss.word if loss_observables else None
        yield from _report_dead_weights(circuit, find_dead_weights(model, circuit), loss_name)
        if model.head is not None and not circuit.num_inputs:
            hint = "add a statement such as `encode angle(ry)`"
            yield Finding("unread_inputs", circuit.span, "this circuit reads no input", hint)
        yield from _report_unread_inputs(circuit, properties.unread_inputs)


def find_dead_weights(model: Model, circuit: Circuit) -> set[int]:
    """Return the indices of the weights of `circuit`, a stage of `model`, whose gradient is provably zero.

    The set is empty if the circuit is too large to analyse.
    """
    loss_observables = _get_loss_observables(model, circuit)
    if _is_too_large(circuit, loss_observables):
        return set()
    trained_circuit = circuit.replace_observables(loss_observables) if loss_observables else circuit
    return set(analyze_circuit(trained_circuit).dead_weights)


def _get_loss_observables(model: Model, circuit: Circuit) -> tuple[Observable, ...]:
    """Return the observables that the loss of `model` measures on `circuit` in place of its own, if there are any."""
    loss = model.loss
    return loss.observables() if isinstance(loss, CircuitLoss) and circuit is model.circuits[loss.circuit] else ()


def _is_too_large(circuit: Circuit, loss_observables: Sequence[Observable]) -> bool:
    observable_count = len(expand_sums(circuit.observables)) + len(loss_observables)
    circuit_size = count_gates(circuit.operations) + circuit.num_inputs
    return circuit_size * max(observable_count, _SETUP_COST) * circuit.num_copies > MAX_ANALYSIS_COST


def _report_redundant_outputs(circuit: Circuit, properties: CircuitProperties) -> Iterator[Finding]:
    zero_outputs = properties.zero_outputs
    duplicate_pairs = properties.duplicate_outputs
    if not (zero_outputs or duplicate_pairs):
        return
    output_count = circuit.num_outputs
    output_names = [str(observable) for observable in circuit.observables for _ in range(observable.size)]

    def describe_output(output_index: int) -> str:
        copy_index, index_in_copy = divmod(output_index, len(output_names))
        name = output_names[index_in_copy]
        return f"{name} of copy {copy_index}" if circuit.num_copies > 1 else name

    if zero_outputs:
        message = f"{_format_subject(len(zero_outputs), output_count, 'outputs')} identically zero"
        examples = _format_examples([describe_output(index) for index in zero_outputs[: _MAX_EXAMPLES + 1]])
        hint = f"no weight or input can change {examples}"
        yield Finding("zero_outputs", circuit.measure_span, message, hint, len(zero_outputs) / output_count)
    if duplicate_pairs:
        subject = _format_subject(len(duplicate_pairs), output_count, "outputs")
        message = f"{subject} the same as an earlier one, up to sign"
        duplicate, original = duplicate_pairs[0]
        hint = f"{describe_output(duplicate)} repeats {describe_output(original)}, and adds no information"
        yield Finding("duplicate_outputs", circuit.measure_span, message, hint, len(duplicate_pairs) / output_count)


def _report_dead_weights(circuit: Circuit, dead_indices: set[int], loss_name: str | None) -> Iterator[Finding]:
    """Yield a finding for each statement that creates some of the weights at `dead_indices`.

    The weights of a block that is only partly dead are omitted, because its user cannot remove them. `loss_name` names
    the loss if that measures its own observables.
    """
    if not dead_indices:
        return
    for operation in circuit.operations:
        variables = (variable for angle in operation.angles for variable in iter_variables(angle))
        weight_indices = {variable.index for variable in variables if isinstance(variable, Weight)}
        if not weight_indices <= dead_indices:
            dead_indices = dead_indices - weight_indices
    if circuit.outputs_state:
        hint = "they act equally on both states of a fidelity, and cancel; put another `encode` after them"
    else:
        measured = f"what `{loss_name}` reads" if loss_name else "any output"
        hint = f"they cannot change {measured}, so they keep their initial values"
    dead_weights = [circuit.weights[index] for index in sorted(dead_indices)]
    for span, count in Counter(weight.span for weight in dead_weights).items():
        layer_names = dict.fromkeys(
            str(weight.layer) for weight in dead_weights if weight.span == span and weight.layer
        )
        location = f", in {_format_examples(list(layer_names))}," if layer_names else ""
        message = f"{count:,} of the circuit's {circuit.num_weights:,} weights{location} can get no gradient"
        yield Finding("dead_weights", span, message, hint, count / circuit.num_weights)


def _report_unread_inputs(circuit: Circuit, unread_indices: Sequence[int]) -> Iterator[Finding]:
    """Yield a finding for each of the two causes that can keep the inputs at `unread_indices` from any output."""
    if not unread_indices:
        return
    phase_only_inputs = find_phase_only_inputs(deferred(circuit))
    causes = (
        (
            [index for index in unread_indices if index in phase_only_inputs],
            "used only in rotations about Z of qubits in state 0, which change nothing",
            "put `apply h` before those gates, or use `encode angle(ry)`",
        ),
        (
            [index for index in unread_indices if index not in phase_only_inputs],
            "outside every output's light cone",
            "measure more qubits, or add entangling gates",
        ),
    )
    for indices, cause, fix in causes:
        if indices:
            message = f"{_format_subject(len(indices), circuit.num_inputs, 'inputs')} {cause}"
            examples = _format_examples([f"input[{index}]" for index in indices[: _MAX_EXAMPLES + 1]])
            hint = f"no output depends on {examples}; {fix}"
            yield Finding("unread_inputs", circuit.span, message, hint, len(indices) / circuit.num_inputs)


def _format_subject(count: int, total: int, plural_noun: str) -> str:
    """Return the subject and verb of a message, such as "1 of 4 inputs is"."""
    return f"{count:,} of {total:,} {plural_noun} {'is' if count == 1 else 'are'}"


def _format_examples(names: Sequence[str]) -> str:
    examples = ", ".join(names[:_MAX_EXAMPLES])
    return f"{examples}, ..." if len(names) > _MAX_EXAMPLES else examples
