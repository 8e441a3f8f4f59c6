"""Resolves names. Verbs, values, layers, axes and labels have separate namespaces, and a name's use selects one."""

from qtlc.diagnostics import format_names, suggest_name
from qtlc.elaborate.builder import Elaborator
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import AlreadyReportedError, MisspeltNameError, SemanticError
from qtlc.elaborate.registry import BUILTIN_STATEMENTS, BUILTIN_VALUES, Builtin, BuiltinConstant
from qtlc.elaborate.scope import DeclaredValue, FailedValue, Namespace
from qtlc.elaborate.values import ListValue, NamedValue, ObjectValue, Value, ValueType, has_type, make_layer_selector
from qtlc.ir.base.arguments import NameResolution
from qtlc.ir.gates import GATES
from qtlc.syntax import nodes
from qtlc.syntax.tokens import KEYWORDS

# These statements take precedence over a block or a part of the same name. Any other built-in statement is shadowed by
# one, so that a new statement cannot break an existing spec.
RESERVED_STATEMENTS = frozenset(
    """acknowledge adjoint apply barrier batchnorm branch controls conv conv1d conv2d dense discard dropout encode
    features finetune fixed folds freeze head if_measured layer loss maxpool measure parallel patches pool qubits reinit
    report reset scale seeds start test thaw train tuning use weights""".split()  # noqa: SIM905
)

# Hints for names that are common in mathematics, Python or the quantum SDKs, but are not QTL.
_SPELLING_HINTS = {
    "π": "write `pi`",
    "range": "a range is written `a..b`, and includes `b`",
    "null": "write `none`",
    "cnot": "the gate is called `cx`",
    "hadamard": "the gate is called `h`",
    "toffoli": "the gate is called `ccx`",
    "unfreeze": "write `thaw`",
    "import": 'write `use "file.qtl"`',
    "include": 'write `use "file.qtl"`',
    "else": "`else` must follow the `}` of an `if`",
    "elif": "write `else if`",
    "def": "declare a `block`, a `part` or a `model`",
    "fit": "write `train`",
    "evaluate": "write `test`",
}


def resolve_name(interpreter: Elaborator, node: nodes.Name, scope: Namespace, resolution: NameResolution) -> Value:
    """Return the value of the name `node` in `scope`. `resolution` selects the namespace that takes precedence.

    Raises:
        SemanticError: If the name is unknown.
        AlreadyReportedError: If its definition has failed.
    """
    name = node.name
    defining_scope = scope.find_defining_scope(name)
    value = defining_scope.values[name] if defining_scope else BUILTIN_VALUES.get(name)
    if value is FailedValue:
        raise AlreadyReportedError
    if resolution == "axes" and defining_scope and defining_scope.binding_kinds.get(name) == "sweep":
        return ObjectValue(ValueType.AXIS, name, name)
    if resolution == "layers" and name in interpreter.layer_names and not _is_layer_selection(value):
        return make_layer_selector(name)
    if resolution in ("gates", "callees") and not isinstance(value, NamedValue):
        # `weights t[3]` does not hide the gate `t`, and `let len = 3` does not hide the function `len`.
        shadowed_value = scope.find_verb(name) or BUILTIN_VALUES.get(name)
        is_gate_variable = resolution == "gates" and defining_scope and (value is None or isinstance(value, str))
        if shadowed_value is not None and not is_gate_variable:
            value = shadowed_value
    if isinstance(value, BuiltinConstant):
        return value.function(CallSite(interpreter, scope, node.span)) if value.takes_call_site else value.function()
    if defining_scope or value is not None:
        return value
    if resolution in ("axes", "words"):
        return name
    if resolution == "layers" or name in interpreter.layer_names:
        return make_layer_selector(name)
    raise make_unknown_name_error(interpreter, node, scope, resolution)


def resolve_verb(node: nodes.Name, scope: Namespace) -> Value:
    """Return the built-in statement, gate, block or part that the verb `node` names in `scope`.

    The verb may be a variable that holds a gate, a part or a gate's name. Such a variable never hides a built-in gate.
    """
    name = node.name
    if name in RESERVED_STATEMENTS:
        return BUILTIN_STATEMENTS[name]
    if name in BUILTIN_STATEMENTS:
        return scope.find_verb(name) or BUILTIN_STATEMENTS[name]
    if name in GATES:
        return scope.find_verb(name) or BUILTIN_VALUES[name]
    for enclosing in scope.iterate_scopes():
        if name in enclosing.verbs:
            return enclosing.verbs[name]
        value = enclosing.values.get(name)
        if value is FailedValue:
            raise AlreadyReportedError
        if has_type(value, ValueType.GATE) or has_type(value, ValueType.PART) or isinstance(value, str):
            return value
    raise make_unknown_verb_error(node, scope)


def list_verb_names(scope: Namespace) -> list[str]:
    """Return the names of the built-in statements and gates, and of the blocks and parts in `scope`."""
    return [*BUILTIN_STATEMENTS, *GATES, *(name for enclosing in scope.iterate_scopes() for name in enclosing.verbs)]


def list_gate_names(scope: Namespace) -> list[str]:
    """Return the names of the built-in gates, and of the blocks in `scope`."""
    names = list(GATES)
    for enclosing in scope.iterate_scopes():
        names += [name for name, verb in enclosing.verbs.items() if verb.value_type is ValueType.GATE]
    return names


def make_unknown_verb_error(node: nodes.Name, scope: Namespace) -> SemanticError:
    """Return the error for the unknown verb `node`, with the most specific hint that applies."""
    name = node.name
    defining_scope = scope.find_defining_scope(name)
    value = defining_scope.values[name] if defining_scope else BUILTIN_VALUES.get(name)
    hint = _SPELLING_HINTS.get(name.lower())
    if isinstance(value, DeclaredValue | Builtin) and (keyword := _find_statement_accepting(value.value_type)):
        hint = f"`{name}` is {value.value_type}: write `{keyword} {name}`"
    hint = hint or _describe_option(name) or suggest_name(name, [*list_verb_names(scope), *KEYWORDS])
    return SemanticError(f"unknown statement `{name}`", node.span, hint)


def make_unknown_name_error(
    interpreter: Elaborator, node: nodes.Name, scope: Namespace, resolution: NameResolution
) -> SemanticError:
    """Return the error for the unknown name `node`, with the most specific hint that applies."""
    name = node.name
    message = f"unknown name `{name}`"
    if let_line := interpreter.let_lines.get((node.span.file, name)):
        reason = "is only visible inside its own braces" if let_line < node.span.line else "comes after this use"
        return SemanticError(message, node.span, f"the `{name}` of line {let_line} {reason}")
    if hint := _SPELLING_HINTS.get(name.lower()):
        return SemanticError(message, node.span, hint)
    if resolution == "gates":
        known_names = list_gate_names(scope)
    else:
        known_names = list(BUILTIN_VALUES)
        for enclosing in scope.iterate_scopes():
            known_names += enclosing.values
    return MisspeltNameError(message, node.span, suggest_name(name, known_names))


def _describe_option(name: str) -> str | None:
    """Return a hint if `name`, such as `relu`, is an option of some statement's parameter."""
    usages = [
        f"{statement.name} ..., {parameter.name}={name}"
        for statement in BUILTIN_STATEMENTS.values()
        for parameter in statement.parameters
        if name in dict(parameter.argument_type.words)
    ]
    return f"`{name}` is an argument: write {format_names(usages)}" if usages else None


def _find_statement_accepting(value_type: ValueType) -> str | None:
    """Return the keyword of the first built-in statement whose first parameter has `value_type`."""
    for statement in BUILTIN_STATEMENTS.values():
        if statement.parameters and statement.parameters[0].argument_type.description == value_type:
            return statement.name
    return None


def _is_layer_selection(value: Value) -> bool:
    """Return whether `value` selects layers without being called, which the bare `first` and `last` do not."""
    if isinstance(value, ListValue):
        return all(map(_is_layer_selection, value.values))
    if isinstance(value, Builtin) and value.parameters:
        return False
    return isinstance(value, str) or has_type(value, ValueType.LAYERS)
