"""Describes each name in one format, whether it is built in, in the standard library or declared in the user's text."""

import re
from functools import cache
from typing import NamedTuple

from qtlc.elaborate import loads
from qtlc.elaborate.file_builder import read_library_source
from qtlc.elaborate.registry import (
    BUILTIN_STATEMENTS,
    BUILTIN_VALUES,
    Builtin,
    BuiltinParameter,
    BuiltinStatement,
    StatementContext,
)
from qtlc.elaborate.values import DECLARATION_TYPES, ValueType

_DECLARATION_REGEX = re.compile(
    r"(?P<comment>(?:^[ \t]*#.*\n)*)^[ \t]*"
    r"(?P<signature>(?P<kind>data|block|part|model|hamiltonian|let|sweep|tune)[ \t]+(?P<name>\w+)[^{#\n]*)",
    re.MULTILINE,
)
_CONTEXTS_BY_TYPE: dict[ValueType, tuple[StatementContext, ...]] = {
    ValueType.GATE: ("model", "block"),
    ValueType.PART: ("model", "block", "study", "hamiltonian"),
}


class ReferenceEntry(NamedTuple):
    """The documentation of one name.

    Attributes:
        name: The name in a spec.
        signature: The name with its parameters and defaults.
        summary: The description, as one line of Markdown.
        section: The title of its section in the reference.
        value_type: Its type as a value, or None for a built-in statement.
        contexts: The contexts in which it can begin a statement.
        parameters: The parameters, if it is a built-in.
    """

    name: str
    signature: str
    summary: str
    section: str
    value_type: ValueType | None = None
    contexts: tuple[StatementContext, ...] = ()
    parameters: tuple[BuiltinParameter, ...] = ()

    @property
    def parameter_descriptions(self) -> list[str]:
        """The name and type of each parameter, in Markdown."""
        return [f"`{parameter.name}`: {describe_parameter_type(parameter)}" for parameter in self.parameters]

    @property
    def markdown(self) -> str:
        """The signature, the summary and the parameters, for a tooltip."""
        parameter_list = "".join(f"\n- {description}" for description in self.parameter_descriptions)
        return f"```qtl\n{self.signature}\n```\n{self.summary}\n{parameter_list}".strip()


def describe_parameter_type(parameter: BuiltinParameter) -> str:
    """Return a phrase, in Markdown, for the values that `parameter` accepts."""
    description = parameter.argument_type.description
    return f"{description}, or `none`" if parameter.accepts_none else description


@cache
def list_builtin_entries() -> tuple[ReferenceEntry, ...]:
    """Return the entries of the built-in statements, then the built-in values, and then the standard library."""
    builtins = (*BUILTIN_STATEMENTS.values(), *BUILTIN_VALUES.values())
    library_entries = find_declared_entries(read_library_source(), "Standard library")
    declarations = [entry for entry in library_entries if entry.value_type is not ValueType.UNKNOWN]
    return (*map(_make_builtin_entry, builtins), *map(_append_angle_count, declarations))


def find_declared_entries(text: str, section: str) -> list[ReferenceEntry]:
    """Return an entry in `section` for each declaration and variable in `text`, summarised by the comment above it.

    The text is searched line by line, so it may have syntax errors.
    """
    entries = []
    for match in _DECLARATION_REGEX.finditer(text):
        summary = " ".join(line.strip().lstrip("# ") for line in match["comment"].splitlines())
        value_type = DECLARATION_TYPES.get(match["kind"], ValueType.UNKNOWN)
        contexts = _CONTEXTS_BY_TYPE.get(value_type, ())
        entries.append(
            ReferenceEntry(match["name"], match["signature"].strip(), summary, section, value_type, contexts)
        )
    return entries


def _make_builtin_entry(builtin: Builtin) -> ReferenceEntry:
    entry = ReferenceEntry(
        builtin.name, builtin.signature, builtin.summary, builtin.category.title, parameters=builtin.parameters
    )
    if isinstance(builtin, BuiltinStatement):
        return entry._replace(contexts=builtin.contexts)
    return entry._replace(value_type=builtin.value_type, contexts=_CONTEXTS_BY_TYPE.get(builtin.value_type, ()))


def _append_angle_count(entry: ReferenceEntry) -> ReferenceEntry:
    """If `entry` is one of the standard library's two-qubit blocks, add its number of angles to its summary."""
    if entry.value_type is not ValueType.GATE:
        return entry
    model = loads(f"model m {{ qubits 2; {entry.name} 0, 1; measure Z(0) }}").model("m")
    return entry._replace(summary=f"{entry.summary} It has {model.circuit.num_weights} angles.")
