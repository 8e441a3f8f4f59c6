"""Generates a spec whose one model is a given circuit."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from qtlc import __version__
from qtlc.diagnostics import UserError
from qtlc.ir.angles import FUNCTIONS, Input, Parameter, Variable, Weight, iter_variables
from qtlc.ir.circuit import DEFAULT_INIT, Barrier, Block, Circuit, Conditional, Operation, Reset
from qtlc.ir.layers import Initializer, Layer
from qtlc.ir.observables import Observable, PauliWord, WeightedSum
from qtlc.targets.loops import GateLoop, find_loops
from qtlc.targets.notation import Notation, format_constant, make_identifiers, sanitize_comment

_NOTATION = Notation("QTL", {name: name for name in FUNCTIONS}, power="^")
_KEYWORDS = "let sweep tune for in if else data block part model study or and not true false none"
_RESERVED_NAMES = {*_KEYWORDS.split(), *FUNCTIONS, "pi", "t", "i", "input", "live"}
_BLOCK_SUFFIX = "_gate"  # no built-in name ends in it
_MIN_LOOP_ITERATIONS = 3


def generate_qtl_source(circuit: Circuit, name: str, notes: Sequence[str] = ()) -> str:
    """Generate a spec with the model `name`, which computes the same outputs as `circuit` from the same weights.

    The paragraphs in `notes` become comments.

    Raises:
        UserError: If `circuit` has several copies, as from `fixed shifts`.
    """
    if circuit.num_copies > 1:
        raise UserError("a circuit with `fixed shifts` cannot be written as a spec; use the spec that defines it")
    circuit = next(circuit.iter_copies())
    writer = _QtlWriter(circuit)
    (model_name,) = make_identifiers([name], _RESERVED_NAMES)
    body = [f"qubits {circuit.num_qubits}", *_format_encoding(circuit), *writer.format_layers()]
    body.append(_format_measure_statement(circuit))
    comments = [f"# {sanitize_comment(note)}" for note in (f"Written by qtlc {__version__}.", *notes)]
    paragraphs = [comments, *writer.block_definitions, _enclose_lines(f"model {model_name}", body)]
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


class _QtlWriter:
    """Formats the weights and operations of `circuit`.

    Attributes:
        block_definitions: The lines of each block that the formatted operations use.
    """

    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._block_names: dict[Block, str] = {}
        self.block_definitions: list[list[str]] = []
        # Consecutive weights with the same layer and initializer form one named vector.
        self._pending_declarations: deque[tuple[Layer | None, str]] = deque()
        self._weight_locations: list[tuple[str, int]] = []
        groups = [(key, len(list(group))) for key, group in groupby(circuit.weights, lambda w: (w.layer, w.init))]
        for index, ((layer, initializer), count) in enumerate(groups):
            name = f"w{index}" if len(groups) > 1 else "w"
            self._pending_declarations.append((layer, f"weights {name}[{count}]{_format_initializer(initializer)}"))
            self._weight_locations += [(name, offset) for offset in range(count)]

    def format_layers(self) -> Iterator[str]:
        """Yield the operations by layer. Weights are declared in order, each inside its own layer."""
        sections = [(layer, list(group)) for layer, group in groupby(self._circuit.operations, lambda op: op.layer)]
        remaining_layers = {layer for layer, _ in sections} - {None}
        pending = self._pending_declarations
        for layer, operations in [*sections, (None, [])]:
            while pending and pending[0][0] not in remaining_layers:
                declared_layer, declaration = pending.popleft()
                yield from _enclose_in_layer(declared_layer, [declaration])
            lines = []
            while pending and pending[0][0] == layer:
                lines.append(pending.popleft()[1])
            for loop in find_loops(operations):
                lines += self._format_loop(loop)
            yield from _enclose_in_layer(layer, lines)
            remaining_layers.discard(layer)

    def _format_loop(self, loop: GateLoop) -> list[str]:
        """Format `loop` as a `for` if its qubits advance in equal steps, and otherwise unroll it."""
        first_edge, *other_edges = loop.edges
        steps = [second - first for first, second in zip(first_edge, (other_edges or loop.edges)[0], strict=True)]
        count = 1
        while count < len(loop.edges) and self._is_affine(loop, steps, count):
            count += 1
        lines = []
        if count >= _MIN_LOOP_ITERATIONS:
            wires = [_format_affine(start, step) for start, step in zip(first_edge, steps, strict=True)]
            body = self._format_operations(
                loop.body, wires, lambda v: self._format_variable(v, 0, loop.strides.get(v, 0))
            )
            lines += _enclose_lines(f"for i in 0..{count - 1}", body)
        else:
            count = 0
        for iteration, edge in list(enumerate(loop.edges))[count:]:

            def format_variable(variable: Variable, iteration: int = iteration) -> str:
                return self._format_variable(variable, iteration * loop.strides.get(variable, 0), 0)

            lines += self._format_operations(loop.body, list(map(str, edge)), format_variable)
        return lines

    def _is_affine(self, loop: GateLoop, steps: Sequence[int], iteration: int) -> bool:
        """Return whether `iteration` continues the qubits' `steps`, and keeps each weight within its vector."""
        for variable, stride in loop.strides.items():
            if isinstance(variable, Weight):
                vector_name = self._weight_locations[variable.index][0]
                if self._weight_locations[variable.index + iteration * stride][0] != vector_name:
                    return False
        expected_edge = tuple(start + iteration * step for start, step in zip(loop.edges[0], steps, strict=True))
        return loop.edges[iteration] == expected_edge

    def _format_variable(self, variable: Variable, offset: int, stride: int) -> str:
        index = variable.index + offset
        if isinstance(variable, Weight):
            name, index = self._weight_locations[index]
        else:
            name = "t" if isinstance(variable, Parameter) else "input"
        return f"{name}[{_format_affine(index, stride)}]"

    def _format_operations(
        self, operations: Sequence[Operation], wires: Sequence[str], format_variable: Callable[[Variable], str]
    ) -> list[str]:
        """Format `operations`, whose wire indices select expressions from `wires`."""
        lines = []
        for operation in operations:
            gate = operation.gate
            qubits = [wires[wire] for wire in operation.wires]
            if isinstance(gate, Conditional):
                header = f"if_measured {qubits[0]}" + ("" if gate.outcome else ", outcome=0")
                lines += _enclose_lines(
                    header, self._format_operations(list(operation.unfold_block()), wires, format_variable)
                )
            elif isinstance(gate, str | Barrier | Reset) or gate.body or operation.angles:
                name = operation.name if isinstance(gate, str | Barrier | Reset) else self._define_block(gate)
                angles = ", ".join(_NOTATION.format_angle(angle, format_variable) for angle in operation.angles)
                lines.append(f"{name}({angles}) {', '.join(qubits)}" if angles else f"{name} {', '.join(qubits)}")
        return lines

    def _define_block(self, block: Block) -> str:
        """Return the name of `block` in the spec, and add its definition if it is new."""
        if block not in self._block_names:
            wires = make_identifiers(block.wires, _RESERVED_NAMES)
            body = [f"weights t[{block.num_angles}]"] if block.num_angles else []
            body += self._format_operations(block.body, wires, lambda variable: self._format_variable(variable, 0, 0))
            requested_name = block.name.removesuffix(_BLOCK_SUFFIX) + _BLOCK_SUFFIX
            (name,) = make_identifiers([requested_name], ())
            if name in self._block_names.values():
                name = f"{name}_{len(self._block_names)}"
            self._block_names[block] = name
            self.block_definitions.append(_enclose_lines(f"block {name}({', '.join(wires)})", body))
        return self._block_names[block]


def _format_encoding(circuit: Circuit) -> Iterator[str]:
    """Yield the amplitude encoding, or a statement that fixes the input count if no angle reads the last input."""
    amplitudes = circuit.amplitudes
    if amplitudes is None:
        angles = (angle for operation in circuit.operations for angle in operation.angles)
        last_input = Input(circuit.num_inputs - 1)
        if circuit.num_inputs and all(last_input not in iter_variables(angle) for angle in angles):
            yield f"let unused_input = input[{last_input.index}]"
        return
    spare_count = circuit.num_qubits - len(amplitudes.qubits)
    if circuit.accepts_states:
        yield "encode state(pad=true)" if amplitudes.allows_padding or spare_count else "encode state"
    else:
        yield "encode amplitude"
    # Padding leaves the state on the last qubits, from where swaps move it.
    locations = list(range(spare_count, circuit.num_qubits))
    for index, target in enumerate(amplitudes.qubits):
        source = locations[index]
        if source != target:
            yield f"swap {source}, {target}"
            locations = [{source: target, target: source}.get(location, location) for location in locations]


def _format_measure_statement(circuit: Circuit) -> str:
    if circuit.observables == tuple(PauliWord((qubit,), "Z") for qubit in range(circuit.num_qubits)):
        return "measure Z(live)"
    return "measure " + ", ".join(map(_format_observable, circuit.observables))


def _format_observable(observable: Observable) -> str:
    if isinstance(observable, WeightedSum):
        coefficients = ", ".join(map(format_constant, observable.coefficients))
        return f"weighted([{coefficients}], [{', '.join(map(_format_observable, observable.words))}])"
    return f'"{observable}"' if isinstance(observable, PauliWord) else str(observable)


def _format_initializer(initializer: Initializer) -> str:
    if initializer == DEFAULT_INIT:
        return ""
    if initializer.kind == "constant":
        return f", init={format_constant(initializer.a)}"
    return f", init={initializer.kind}({format_constant(initializer.a)}, {format_constant(initializer.b)})"


def _format_affine(start: int, step: int) -> str:
    """Format `start + step * i`."""
    if not step:
        return str(start)
    term = "i" if abs(step) == 1 else f"{abs(step)} * i"
    if step < 0:
        return f"{start} - {term}"
    return f"{term} + {start}" if start else term


def _enclose_in_layer(layer: Layer | None, lines: list[str]) -> list[str]:
    if layer is None:
        return lines
    return _enclose_lines("layer" if layer.name == "layer" else f"layer {layer.name}", lines)


def _enclose_lines(header: str, lines: list[str]) -> list[str]:
    if len(lines) <= 1:
        return [" ".join([header, "{", *lines, "}"])]
    return [f"{header} {{", *(f"  {line}" for line in lines), "}"]
