"""Runs a statement of the form `verb arguments { body }`, whose verb is a built-in statement, a gate or a part."""

from qtlc.diagnostics import Span, SpecError
from qtlc.elaborate.builder import Elaborator
from qtlc.elaborate.calls import CallArgument, CallSite
from qtlc.elaborate.declarations import Instantiator
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.gate_calls import run_gate_statement
from qtlc.elaborate.names import list_verb_names, resolve_verb
from qtlc.elaborate.registry import BuiltinStatement, StatementContext
from qtlc.elaborate.scope import Namespace
from qtlc.elaborate.values import Value, ValueType, has_type
from qtlc.syntax import nodes

_CONTEXT_PHRASES = {
    "file": "at the top level",
    "block": "in a block",
    "model": "in a model",
    "compute": "in a `compute` body",
    "study": "in a study",
    "hamiltonian": "in a Hamiltonian",
}


def run_command(interpreter: Elaborator, instantiator: Instantiator, command: nodes.Command, scope: Namespace) -> None:
    """Run `command` in `scope`. If it fails because a trailing comma joined the next line to it, report that comma."""
    try:
        _dispatch_command(interpreter, instantiator, command, scope)
    except SpecError:
        if joined_span := _find_joined_statement(command, scope):
            message = f"the comma that ends the line before makes this an argument of `{command.verb.name}`"
            raise SemanticError(message, joined_span, "remove that comma") from None
        raise


def _dispatch_command(
    interpreter: Elaborator, instantiator: Instantiator, command: nodes.Command, scope: Namespace
) -> None:
    verb = resolve_verb(command.verb, scope)
    call = CallSite(interpreter, scope, command.span, command.body or ())
    if isinstance(verb, BuiltinStatement):
        if interpreter.builder.should_run(command):
            call.arguments, converted_arguments = interpreter.builder.compute_cached(
                command, scope, lambda: _prepare_statement(verb, call, command)
            )
            call.invoke_builtin(verb, converted_arguments)
        return
    if isinstance(verb, str):
        verb = interpreter.lookup_gate(verb, command.verb.span)
    _check_body(command, expects_body=False)
    if has_type(verb, ValueType.GATE):
        _check_context(interpreter, command, ("model", "block"))
        run_gate_statement(interpreter.resolve_gate(verb, command.verb.span), call, command)
    elif command.parenthesized_arguments is not None and command.arguments:
        message = f"part `{verb.name}` takes all its arguments in the parentheses"
        raise SemanticError(message, command.arguments[0].value.span)
    else:
        arguments = call.expand_arguments(command.parenthesized_arguments or command.arguments)
        instantiator.expand_part(verb, call, arguments)


def _prepare_statement(
    statement: BuiltinStatement, call: CallSite, command: nodes.Command
) -> tuple[dict[str, CallArgument], list[Value]]:
    """Validate `command`, and return its arguments by parameter name and their converted values."""
    _check_context(call.interpreter, command, statement.contexts)
    if command.parenthesized_arguments is not None:
        argument_text = command.span.text.partition("(")[2].rpartition(")")[0]
        corrected_text = f"{statement.name} {argument_text}".strip()
        message = f"`{statement.name}` is a statement, and takes no parentheses"
        raise SemanticError(message, command.span, f"write `{corrected_text}`")
    _check_body(command, statement.has_body)
    converted_arguments, _ = call.prepare_arguments(statement, call.expand_arguments(command.arguments))
    return call.arguments, converted_arguments


def _check_context(interpreter: Elaborator, command: nodes.Command, contexts: tuple[StatementContext, ...]) -> None:
    current_context = interpreter.builder.context
    if current_context not in contexts:
        expected = " or ".join(_CONTEXT_PHRASES[context] for context in contexts)
        message = f"`{command.verb.name}` belongs {expected}, not {_CONTEXT_PHRASES[current_context]}"
        raise SemanticError(message, command.verb.span)


def _check_body(command: nodes.Command, expects_body: bool) -> None:
    if expects_body and command.body is None:
        raise SemanticError(f"`{command.verb.name}` needs a body", command.span, "add `{ ... }`, opening on this line")
    if command.body is not None and not expects_body:
        raise SemanticError(f"`{command.verb.name}` takes no body", command.span, "remove the braces")


def _find_joined_statement(command: nodes.Command, scope: Namespace) -> Span | None:
    """Return the location of a positional argument of `command` that starts a line and begins with a verb."""
    for name, value, _ in command.arguments[1:]:
        if name is not None or not value.span.starts_line:
            continue
        match value:
            case (
                nodes.Name(verb_name)
                | nodes.Call(nodes.Name(verb_name))
                | nodes.Subscript(nodes.Name(verb_name))
                | nodes.MemberAccess(nodes.Name(verb_name))
            ) if verb_name in list_verb_names(scope):
                return value.span
    return None
