"""Formats operations as Python statements. Blocks become functions, and repeated operations become loops."""

import builtins
import keyword
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from qtlc.ir.angles import Angle, FixedWeight, Input, Parameter, Variable, Weight, iter_variables
from qtlc.ir.circuit import Block, Conditional, Operation, Reset
from qtlc.targets.dialects import Dialect
from qtlc.targets.loops import GateLoop, find_loops
from qtlc.targets.notation import MAX_LINE_LENGTH, indent_lines, make_identifiers, sanitize_comment, wrap_list
from qtlc.targets.subroutines import SubroutineTable

_VECTOR_NAMES = {Weight: "weights", Parameter: "t", FixedWeight: "fixed"}
_RESERVED_IN_BLOCKS = {"qc", "t", "pi", "np", "qml", "sympy", *keyword.kwlist}
_RESERVED_IN_CIRCUITS = {
    *_RESERVED_IN_BLOCKS,
    *dir(builtins),
    *"abciq",
    "edge",
    "inputs",
    "weights",
    "fixed",
    "apply_branch",
    "outer_qc",
    "bit",
    "command",
}


class StatementWriter:
    """Formats `operations` in the syntax of `dialect`. No block's function takes a name in `reserved`."""

    def __init__(self, operations: Sequence[Operation], dialect: Dialect, reserved: set[str]) -> None:
        self._dialect = dialect
        self._subroutines = SubroutineTable(
            operations, dialect.name, reserved | _RESERVED_IN_CIRCUITS, dialect.find_unsupported_gates(operations)
        )

    def format_functions(self) -> list[str]:
        """Return the source of one function for each block, with callees before their callers."""
        return ["\n".join(self._format_function(block, name)) for block, name in self._subroutines.names.items()]

    def format_body(self, operations: Sequence[Operation]) -> str:
        """Return `operations` as an indented function body, with one paragraph for each layer and each encoding."""
        paragraphs = []
        for title, section_operations in groupby(operations, _get_section_title):
            lines = [f"# {sanitize_comment(title)}"] if title else []
            lines += [line for loop in find_loops(list(section_operations)) for line in self._format_loop(loop)]
            paragraphs.append("\n".join(indent_lines(lines)))
        return "\n\n".join(paragraphs)

    def _format_function(self, block: Block, name: str) -> list[str]:
        """Return the lines of the function `name`, which applies `block`."""
        wires = make_identifiers(block.wires, {*_RESERVED_IN_BLOCKS, *self._subroutines.names.values()})
        angle_parameters = ["t"] if block.num_angles else []
        parameters = [*self._dialect.builder_parameters, *angle_parameters, *wires]
        if isinstance(block, Reset):
            body = [self._dialect.reset_template.format(wires[0])]
        else:
            body = self._format_calls(block.body, wires, {}, "") or ["pass"]
        if isinstance(block, Conditional):
            body = self._dialect.format_conditional(wires[0], int(block.outcome), body)
        return [f"def {name}({', '.join(parameters)}):", *indent_lines(body)]

    def _format_loop(self, loop: GateLoop) -> list[str]:
        """Return the lines of a `for` statement, or only the body if `loop` has one iteration."""
        arity = len(loop.edges[0])
        iteration_count = len(loop.edges)
        if iteration_count == 1:
            return self._format_calls(loop.body, list(map(str, loop.edges[0])), loop.strides, "")
        if loop.edges == [(qubit,) for qubit in range(iteration_count)]:
            body = self._format_calls(loop.body, ["q"], loop.strides, "q")
            return [f"for q in range({iteration_count}):", *indent_lines(body)]

        if arity <= 3:
            wires = ["q"] if arity == 1 else ["a", "b", "c"][:arity]
            loop_target = ", ".join(wires)
        else:
            wires = [f"edge[{index}]" for index in range(arity)]
            loop_target = "edge"
        edges = [str(edge[0] if arity == 1 else edge) for edge in loop.edges]
        if loop.strides:
            if "," in loop_target:
                loop_target = f"({loop_target})"
            header = wrap_list(f"for i, {loop_target} in enumerate([", edges, "]):", MAX_LINE_LENGTH - 4)
        else:
            header = wrap_list(f"for {loop_target} in [", edges, "]:", MAX_LINE_LENGTH - 4)
        return [*header, *indent_lines(self._format_calls(loop.body, wires, loop.strides, "i"))]

    def _format_calls(
        self, operations: Sequence[Operation], wires: Sequence[str], strides: dict[Variable, int], counter: str
    ) -> list[str]:
        """Return the lines that apply `operations`, whose wire indices select expressions from `wires`."""
        lines = []
        for operation in operations:
            lines += self._format_call(operation, [wires[wire] for wire in operation.wires], strides, counter)
        return lines

    def _format_call(
        self, operation: Operation, wires: list[str], strides: dict[Variable, int], counter: str
    ) -> list[str]:
        """Return the lines that apply `operation` to `wires`. Indices advance by `strides` times the loop `counter`."""

        def format_index(variable: Variable, offset: int = 0) -> str:
            start = int(variable.index) + offset
            stride = int(strides.get(variable, 0))
            if not stride:
                return str(start)
            increment = counter if stride == 1 else f"{stride} * {counter}"
            return f"{start} + {increment}" if start else increment

        def format_variable(variable: Variable) -> str:
            if isinstance(variable, Input):
                return self._dialect.input_template.format(format_index(variable))
            return f"{_VECTOR_NAMES[type(variable)]}[{format_index(variable)}]"

        dialect = self._dialect
        name = self._subroutines.get_name(operation)
        angles = operation.angles
        if self._subroutines.get_block(operation) is None:
            texts = [dialect.notation.format_angle(dialect.convert_angle(angle), format_variable) for angle in angles]
            name, arguments = dialect.format_gate(name, texts, wires)
        elif first := _find_slice_start(angles, strides):
            colon = " : " if first in strides else ":"
            vector = f"{_VECTOR_NAMES[type(first)]}[{format_index(first)}{colon}{format_index(first, len(angles))}]"
            arguments = [*dialect.builder_parameters, vector, *wires]
        else:
            texts = [dialect.notation.format_angle(angle, format_variable) for angle in angles]
            angle_arguments = [f"[{', '.join(texts)}]"] if angles else []
            arguments = [*dialect.builder_parameters, *angle_arguments, *wires]
        return wrap_list(f"{name}(", arguments, ")", MAX_LINE_LENGTH - 8)


def _find_slice_start(angles: Sequence[Angle], strides: dict[Variable, int]) -> Variable | None:
    """Return the first angle if `angles` are consecutive entries of one vector in every iteration, or else None."""
    first = angles[0] if angles else None
    if not isinstance(first, Weight | Parameter | FixedWeight):
        return None
    entries: list[Variable] = [replace(first, index=first.index + offset) for offset in range(len(angles))]
    return first if list(angles) == entries and len({strides.get(entry) for entry in entries}) == 1 else None


def _get_section_title(operation: Operation) -> str:
    if operation.layer is not None:
        return f"Layer {operation.layer}"
    variable_types = {type(variable) for angle in operation.angles for variable in iter_variables(angle)}
    return "Encoding" if variable_types == {Input} else ""
