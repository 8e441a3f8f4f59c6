"""Finds unknown names in code that elaboration never runs, such as a branch that is not taken or an unused part."""

from collections.abc import Iterator, Sequence

from qtlc.diagnostics import suggest_name
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.interpreter import Interpreter
from qtlc.elaborate.names import RESERVED_STATEMENTS, list_verb_names, make_unknown_name_error, make_unknown_verb_error
from qtlc.elaborate.registry import BUILTIN_STATEMENTS, BUILTIN_VALUES, Builtin, ForwardingBuiltin
from qtlc.elaborate.scope import DeclaredValue
from qtlc.elaborate.values import ValueType
from qtlc.syntax import nodes


class UnreachableNameChecker:
    """Checks the names in one declaration without evaluating it.

    To avoid false positives, a name that is bound anywhere in the declaration counts as bound everywhere in it.
    """

    def __init__(self, interpreter: Interpreter, declaration: DeclaredValue) -> None:
        self.interpreter = interpreter
        self.node = declaration.node
        self.scope = declaration.scope
        self.statements = nodes.flatten_statements(self.node.body)
        self.bound_names = {parameter.target.name for parameter in self.node.parameters}
        for statement in self.statements:
            match statement:
                case nodes.Let(target) | nodes.Sweep(target) | nodes.ForLoop(target):
                    self.bound_names.add(target.name)
                case nodes.Command(
                    nodes.Name("weights"),
                    _,
                    [nodes.Argument(_, nodes.Name(name) | nodes.Subscript(nodes.Name(name))), *_],
                ):
                    self.bound_names.add(name)

    def find_errors(self) -> Iterator[SemanticError]:
        """Yield an error for each unknown name, verb or parameter of a built-in."""
        verb_names = set(list_verb_names(self.scope))
        yield from self._check_expressions(self.node.value, *(parameter.default for parameter in self.node.parameters))
        for statement in self.statements:
            match statement:
                case nodes.Let(_, value) | nodes.Sweep(_, value) | nodes.ForLoop(_, value):
                    yield from self._check_expressions(value)
                case nodes.IfStatement(branches):
                    yield from self._check_expressions(*(condition for condition, _ in branches))
                case nodes.Command(verb) if verb.name not in verb_names and not self._is_defined(verb.name):
                    yield make_unknown_verb_error(verb, self.scope)
                case nodes.Command(verb, parenthesized_arguments, arguments):
                    all_arguments = (*(parenthesized_arguments or ()), *arguments)
                    is_shadowed = verb.name not in RESERVED_STATEMENTS and self.scope.find_verb(verb.name)
                    builtin = None if is_shadowed else BUILTIN_STATEMENTS.get(verb.name)
                    yield from self._check_arguments(builtin, all_arguments)

    def _is_defined(self, name: str) -> bool:
        return name in self.bound_names or self.scope.find_defining_scope(name) is not None

    def _check_expressions(self, *expressions: nodes.Expression | None) -> Iterator[SemanticError]:
        for expression in expressions:
            match expression:
                case nodes.Name(name):
                    if not (name in BUILTIN_VALUES or name in self.interpreter.layer_names or self._is_defined(name)):
                        yield make_unknown_name_error(self.interpreter, expression, self.scope, "values")
                case nodes.Call(callee, arguments):
                    builtin = None
                    if isinstance(callee, nodes.Name) and not self._is_defined(callee.name):
                        builtin = BUILTIN_VALUES.get(callee.name)
                    yield from self._check_expressions(callee)
                    yield from self._check_arguments(builtin, arguments)
                case nodes.Subscript(target, index):
                    yield from self._check_expressions(target, index)
                case nodes.MemberAccess(operand) | nodes.UnaryOperation(_, operand):
                    yield from self._check_expressions(operand)
                case nodes.OperatorChain(first, rest):
                    yield from self._check_expressions(first, *(operand for _, operand in rest))
                case nodes.ListLiteral(values):
                    yield from self._check_expressions(*values)
                case nodes.Comprehension(element, clauses):
                    self.bound_names.update(clause.variable.name for clause in clauses)
                    yield from self._check_expressions(element)
                    for clause in clauses:
                        yield from self._check_expressions(clause.source, clause.condition)

    def _check_arguments(self, builtin: Builtin | None, arguments: Sequence[nodes.Argument]) -> Iterator[SemanticError]:
        """Check `arguments`, except those in which `builtin` accepts undefined names, such as layers and axes."""
        if builtin is None or builtin.value_type is ValueType.GATE or not builtin.parameters:
            yield from self._check_expressions(*(argument.value for argument in arguments))
            return
        parameters = builtin.parameters
        parameters_by_name = {parameter.name: parameter for parameter in parameters}
        for index, (name, value, _) in enumerate(arguments):
            if name and name.name not in parameters_by_name and isinstance(builtin, ForwardingBuiltin):
                yield from self._check_expressions(value)
                continue
            if name and name.name not in parameters_by_name:
                hint = suggest_name(name.name, parameters_by_name)
                yield SemanticError(f"`{builtin.name}` has no parameter `{name.name}`", name.span, hint)
                continue
            parameter = parameters_by_name[name.name] if name else parameters[min(index, len(parameters) - 1)]
            if parameter.argument_type.name_resolution in ("values", "gates"):
                yield from self._check_expressions(value)
