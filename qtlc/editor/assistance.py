"""Computes completions and hover text from tokens alone, because the text in an editor is often incomplete."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qtlc.editor.entries import ReferenceEntry, describe_parameter_type, find_declared_entries, list_builtin_entries
from qtlc.elaborate.builtins.expressions import LOSS_VARIABLES
from qtlc.elaborate.registry import BuiltinParameter
from qtlc.elaborate.values import ValueType
from qtlc.syntax.tokens import Token, tokenize

_STATEMENT_KEYWORDS = ("let", "for", "if")
_BODY_DECLARATIONS = ("block", "part", "model", "study", "hamiltonian")
_KEYWORDS_BY_CONTEXT = {
    "file": ("data", *_BODY_DECLARATIONS),
    "study": ("sweep", "tune"),
    "part": ("sweep", "tune"),
}


class Completion(NamedTuple):
    """A completion item: the `text` to insert, a one-line `detail`, and documentation in `markdown`."""

    text: str
    detail: str
    markdown: str = ""


@dataclass
class _CursorContext:
    """A statement, a call or a list that encloses the cursor.

    Attributes:
        bracket: The opening bracket, which is `{` for a statement.
        context: "file", "compute", or the keyword of the enclosing declaration.
        callee: The name of the called value or, once the cursor is past it, the statement's verb.
        argument_index: The index of the current argument.
        argument_name: The name of the current argument, if it has one.
        enclosing_loss: The keyword of the written loss that this is inside, such as `per_sample`.
    """

    bracket: str
    context: str
    callee: str | None = None
    argument_index: int = 0
    argument_name: str | None = None
    enclosing_loss: str | None = None

    @property
    def is_statement(self) -> bool:
        return self.bracket == "{"

    @property
    def expects_verb(self) -> bool:
        return self.is_statement and self.callee is None


def list_completions(text: str, offset: int) -> list[Completion]:
    """Return the statements, parameter names and values that are valid at the character `offset` of the spec `text`."""
    token = _find_token_at(text, offset - 1)
    if token and token.kind in ("comment", "string", "number"):
        return []
    cursor = _parse_cursor_context(text[: token.start if token and token.kind == "name" else offset])
    entries = _list_visible_entries(text)
    if cursor.expects_verb:
        return _list_statement_completions(cursor.context, entries)
    return _list_argument_completions(cursor, entries)


def get_hover_text(text: str, offset: int) -> str | None:
    """Return the documentation, in Markdown, of the name at the character `offset` of the spec `text`, if any."""
    token = _find_token_at(text, offset)
    if token is None or token.kind != "name":
        return None
    cursor = _parse_cursor_context(text[: token.start])
    entries = _list_visible_entries(text)
    following_text = text[token.end : token.end + 80].lstrip(" ")
    if following_text.startswith("=") and not following_text.startswith("=="):
        for parameter in _get_callee_parameters(cursor, entries):
            if parameter.name == token.text:
                return f"`{parameter}`: {describe_parameter_type(parameter)}"
    for variable in _list_loss_variables(cursor):
        if variable.text == token.text:
            return variable.markdown
    entry = _find_entry(entries, token.text, as_verb=cursor.expects_verb)
    return entry.markdown if entry else None


def _list_statement_completions(context: str, entries: Sequence[ReferenceEntry]) -> list[Completion]:
    """Return the verbs and keywords that are valid in `context`. A part can be used anywhere, so it accepts all."""
    verbs = [entry for entry in entries if context in entry.contexts or (context == "part" and entry.contexts)]
    keywords = (*_STATEMENT_KEYWORDS, *_KEYWORDS_BY_CONTEXT.get(context, ()))
    return [*map(_make_completion, verbs), *(Completion(keyword, "keyword") for keyword in keywords)]


def _list_argument_completions(cursor: _CursorContext, entries: Sequence[ReferenceEntry]) -> list[Completion]:
    """Return the remaining parameter names, and the values of the current parameter's type if there are any."""
    parameters = _get_callee_parameters(cursor, entries)
    current_parameter = _get_current_parameter(cursor, parameters)
    values = [entry for entry in entries if entry.value_type not in (None, ValueType.PART)]
    if current_parameter and any(_is_accepted_by(entry, current_parameter) for entry in values):
        values = [
            entry
            for entry in values
            if _is_accepted_by(entry, current_parameter) or entry.value_type is ValueType.UNKNOWN
        ]
    remaining_parameters = () if cursor.argument_name else parameters[cursor.argument_index :]
    parameter_names = [
        Completion(f"{parameter.name}=", describe_parameter_type(parameter))
        for parameter in remaining_parameters
        if not parameter.is_variadic
    ]
    return [*parameter_names, *map(_make_completion, values), *_list_loss_variables(cursor)]


def _list_loss_variables(cursor: _CursorContext) -> list[Completion]:
    """Return the variables of the written loss that encloses `cursor`, if there is one."""
    variables = LOSS_VARIABLES.get(cursor.enclosing_loss or "", {})
    return [Completion(name, "variable", description) for name, description in variables.items()]


def _list_visible_entries(text: str) -> list[ReferenceEntry]:
    """Return the names that `text` declares, followed by the built-ins, which they shadow."""
    return [*find_declared_entries(text, "This file"), *list_builtin_entries()]


def _find_entry(entries: Sequence[ReferenceEntry], name: str | None, as_verb: bool) -> ReferenceEntry | None:
    """Return the first of `entries` called `name` that is a verb if `as_verb` is true, and otherwise a value."""
    for entry in entries:
        if entry.name == name and (entry.contexts if as_verb else entry.value_type):
            return entry
    return None


def _get_callee_parameters(cursor: _CursorContext, entries: Sequence[ReferenceEntry]) -> tuple[BuiltinParameter, ...]:
    entry = _find_entry(entries, cursor.callee, as_verb=cursor.is_statement)
    return entry.parameters if entry else ()


def _get_current_parameter(cursor: _CursorContext, parameters: Sequence[BuiltinParameter]) -> BuiltinParameter | None:
    if cursor.argument_name:
        return next((parameter for parameter in parameters if parameter.name == cursor.argument_name), None)
    for index, parameter in enumerate(parameters):
        if index == cursor.argument_index or parameter.is_variadic:
            return parameter
    return None


def _is_accepted_by(entry: ReferenceEntry, parameter: BuiltinParameter) -> bool:
    """Return whether the description of the type of `parameter` names `entry`, or starts with its value type."""
    description = parameter.argument_type.description
    return f"`{entry.name}`" in description or (
        entry.value_type is not None and description.startswith(entry.value_type)
    )


def _make_completion(entry: ReferenceEntry) -> Completion:
    return Completion(entry.name, entry.signature, entry.markdown)


def _find_token_at(text: str, offset: int) -> Token | None:
    return next((token for token in tokenize(text) if token.start <= offset < token.end), None)


def _parse_cursor_context(preceding_text: str) -> _CursorContext:
    """Return the innermost statement, call or list that is still open at the end of `preceding_text`."""
    stack = [_CursorContext("{", "file")]
    previous_token = Token("newline", "\n", -1)
    for token in tokenize(preceding_text):
        current = stack[-1]
        is_continuation = token.kind == "newline" and (previous_token.text == "," or not current.is_statement)
        if token.kind == "comment" or is_continuation:
            continue
        if token.text == "{":
            context = current.callee if current.callee in (*_BODY_DECLARATIONS, "compute") else current.context
            stack.append(_CursorContext("{", context))
        elif token.text in ("(", "["):
            is_call = token.text == "(" and previous_token.kind == "name" and previous_token.end == token.start
            callee = previous_token.text if is_call else None
            enclosing_loss = callee if callee in LOSS_VARIABLES else current.enclosing_loss
            stack.append(_CursorContext(token.text, current.context, callee, enclosing_loss=enclosing_loss))
        elif token.text in (")", "]", "}") and len(stack) > 1:
            stack.pop()
        elif token.text in ("\n", ";"):
            stack[-1] = _CursorContext(current.bracket, current.context)
        elif token.text == ",":
            current.argument_index += 1
            current.argument_name = None
        elif token.text == "=":
            current.argument_name = previous_token.text
        elif current.expects_verb:
            current.callee = token.text
        previous_token = token
    return stack[-1]
