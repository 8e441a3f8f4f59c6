"""Binds the arguments of a call or a statement to its parameters, and validates and converts them."""

from collections.abc import Sequence
from typing import NamedTuple

from qtlc.diagnostics import Span, format_count, format_names, suggest_name
from qtlc.elaborate.builder import Builder, Elaborator
from qtlc.elaborate.circuit_builder import BlockBuilder, CircuitBuilder, GateList
from qtlc.elaborate.errors import MisspeltNameError, SemanticError
from qtlc.elaborate.model_builder import ModelBuilder
from qtlc.elaborate.registry import (
    BUILTIN_VALUES,
    REQUIRED,
    Builtin,
    BuiltinParameter,
    BuiltinReference,
    ForwardingBuiltin,
)
from qtlc.elaborate.scope import Namespace
from qtlc.elaborate.values import ListValue, NamedValue, Value, ValueType, describe_value, get_traversal_cost, has_type
from qtlc.ir.base.arguments import ArgumentTypeError, NameResolution, is_number
from qtlc.ir.layers import Initializer
from qtlc.syntax import nodes
from qtlc.syntax.errors import suggest_number_format


class CallArgument(NamedTuple):
    """An argument of a call. Its expression is evaluated only once its parameter, which resolves its names, is known.

    Attributes:
        name: The parameter's name, or None for a positional argument.
        span: The location of the argument's value.
        expression: The unevaluated argument, or None if it is already evaluated.
        value: The evaluated argument, if `expression` is None.
        name_span: The location of `name`.
    """

    name: str | None
    span: Span
    expression: nodes.Expression | None = None
    value: Value = None
    name_span: Span | None = None


class CallSite:
    """One use of a built-in or a declaration.

    Attributes:
        interpreter: The running elaborator.
        scope: The caller's scope.
        span: The location of the call. Inside the standard library, it is that of the user's statement.
        body: The statement's body.
        argument_span: The location of the argument that is being converted.
        arguments: The arguments by parameter name, which `bind_arguments` fills.
        forwarded_arguments: The evaluated arguments of a `ForwardingBuiltin` that name none of its parameters.
    """

    def __init__(self, interpreter: Elaborator, scope: Namespace, span: Span, body: nodes.Body = ()) -> None:
        self.interpreter = interpreter
        self.scope = scope
        self.span = interpreter.library_call_span or span
        self.body = body
        self.argument_span = self.span
        self.arguments: dict[str, CallArgument] = {}
        self.forwarded_arguments: list[CallArgument] = []

    def get_argument_span(self, parameter_name: str) -> Span:
        """Return the location of the argument for `parameter_name`, or that of the call if it was omitted."""
        argument = self.arguments.get(parameter_name)
        return argument.span if argument and not self.interpreter.library_call_span else self.span

    def get_builder[B: Builder](self, builder_class: type[B]) -> B:
        """Return the builder of the enclosing declaration.

        Raises:
            SemanticError: If it is not a `builder_class`. Only a value can cause this, because the context of a
                statement has been checked already.
        """
        builder = self.interpreter.builder
        if not isinstance(builder, builder_class):
            context = "model's circuit" if builder_class.context == "model" else builder_class.context
            raise SemanticError(f"this is only valid inside a {context}", self.span)
        return builder

    def get_open_circuit(self) -> CircuitBuilder:
        """Return the enclosing model's current circuit, which must not have been measured."""
        return self.get_builder(ModelBuilder).get_open_circuit(self.span)

    def get_latest_circuit(self) -> CircuitBuilder:
        """Return the enclosing model's most recent circuit, whether or not it has been measured."""
        return self.get_builder(ModelBuilder).circuit or self.get_open_circuit()

    def get_gate_list(self) -> GateList:
        """Return the enclosing block or, in a model, the open circuit."""
        builder = self.interpreter.builder
        return builder if isinstance(builder, BlockBuilder) else self.get_open_circuit()

    def resolve_initializer(self, value: Value) -> Initializer:
        """Convert `value`, which is an initialiser or a constant number, to an `Initializer`."""
        if is_number(value):
            return Initializer("constant", float(value))
        if not has_type(value, ValueType.INITIALIZER):
            raise ArgumentTypeError
        return self.interpreter.instantiate_value(value, self.argument_span).value

    def resolve_qubits(self, value: Value) -> tuple[int, ...]:
        """Convert `value`, which is one qubit or a list of distinct qubits of the latest circuit, to qubit numbers."""
        is_list = isinstance(value, ListValue)
        items = value.flatten() if is_list else [value]
        for item in items:
            if not is_number(item):
                raise ArgumentTypeError(
                    f"it contains {describe_value(item)}, which is not a qubit" if is_list else None
                )
        qubits = tuple(self.get_latest_circuit().resolve_qubit(item, self.argument_span) for item in items)
        if len(set(qubits)) < len(qubits):
            raise SemanticError("this names a qubit twice", self.argument_span)
        return qubits

    def run_body(self) -> None:
        """Run the statement's body in a new scope."""
        self.interpreter.run_nested_body(self.body, Namespace(self.scope), self.span)

    def evaluate_argument(self, argument: CallArgument, resolution: NameResolution = "values") -> Value:
        """Return the value of `argument`, or its syntax node if `resolution` is "syntax"."""
        if argument.expression is None:
            return nodes.Literal(argument.value, argument.span) if resolution == "syntax" else argument.value
        if resolution == "syntax":
            return argument.expression
        return self.interpreter.evaluate(argument.expression, self.scope, resolution)

    def expand_arguments(self, argument_nodes: Sequence[nodes.Argument]) -> list[CallArgument]:
        """Return the arguments for `argument_nodes`, with each `**list` expanded into named arguments."""
        arguments = []
        for name, expression, is_spread in argument_nodes:
            if is_spread:
                arguments += self._expand_spread(expression)
            elif name:
                arguments.append(CallArgument(name.name, expression.span, expression, name_span=name.span))
            else:
                arguments.append(CallArgument(None, expression.span, expression))
        return arguments

    def bind_arguments(
        self, callee_name: str, parameter_names: Sequence[str], arguments: Sequence[CallArgument]
    ) -> None:
        """Assign each of `arguments` to one of `parameter_names`, in `self.arguments`.

        Raises:
            SemanticError: If an argument is surplus, unknown or repeated. The message names `callee_name`.
        """
        for index, argument in enumerate(arguments):
            name = argument.name
            name_span = argument.name_span or argument.span
            if name is None:
                if index >= len(parameter_names):
                    limit = format_count(len(parameter_names), "argument")
                    message = f"`{callee_name}` takes {f'at most {limit}' if parameter_names else limit}"
                    hint = suggest_number_format(argument.span) or _describe_parameters(parameter_names)
                    raise SemanticError(message, argument.span, hint)
                name = parameter_names[index]
            elif name not in parameter_names:
                hint = suggest_name(name, parameter_names) or _describe_parameters(parameter_names)
                raise SemanticError(f"`{callee_name}` has no parameter `{name}`", name_span, hint)
            elif name in self.arguments:
                raise SemanticError(f"`{callee_name}` is given `{name}` twice", name_span)
            self.arguments[name] = argument

    def prepare_arguments(self, builtin: Builtin, arguments: Sequence[CallArgument]) -> tuple[list[Value], list[Value]]:
        """Bind, evaluate and convert the `arguments` of `builtin`.

        Returns:
            The converted arguments and defaults, in the order of the parameters, for `invoke_builtin`; and the
            unconverted value of each of `arguments`.
        """
        values_by_id: dict[int, Value] = {}
        converted_arguments = []
        if isinstance(builtin, ForwardingBuiltin):
            values_by_id = self._forward_arguments(builtin, arguments)
        own_arguments = [argument for argument in arguments if id(argument) not in values_by_id]
        for parameter, argument in self._match_parameters(builtin, own_arguments):
            if argument is None:
                converted_arguments.append(self._get_default(builtin, parameter))
            else:
                value = self._evaluate_for_parameter(argument, parameter)
                values_by_id[id(argument)] = value
                converted_arguments.append(self._convert_argument(builtin, parameter, value, argument.span))
        return converted_arguments, [values_by_id[id(argument)] for argument in arguments]

    def invoke_builtin(self, builtin: Builtin, converted_arguments: Sequence[Value]) -> Value:
        """Call the function of `builtin` with `converted_arguments`, and return its result."""
        if builtin.takes_call_site:
            return builtin.function(self, *converted_arguments)
        return builtin.function(*converted_arguments)

    def _forward_arguments(self, builtin: Builtin, arguments: Sequence[CallArgument]) -> dict[int, Value]:
        """Fill `forwarded_arguments` from `arguments`, and return the value of each by the argument's `id`."""
        parameter_names = {None, *(parameter.name for parameter in builtin.parameters)}
        values_by_id = {}
        for argument in arguments:
            if argument.name not in parameter_names:
                if any(argument.name == earlier.name for earlier in self.forwarded_arguments):
                    raise SemanticError(f"`{builtin.name}` is given `{argument.name}` twice", argument.name_span)
                values_by_id[id(argument)] = self.evaluate_argument(argument)
                self.forwarded_arguments.append(argument._replace(expression=None, value=values_by_id[id(argument)]))
        return values_by_id

    def _expand_spread(self, expression: nodes.Expression) -> list[CallArgument]:
        items = self.interpreter.evaluate(expression, self.scope)
        if not (isinstance(items, ListValue) and items.is_fully_labelled):
            hint = "every item needs a label, as in `[batch: 25, steps: 500]`"
            raise SemanticError(f"`**` spreads a labelled list, not {describe_value(items)}", expression.span, hint)
        return [CallArgument(label, expression.span, value=value) for label, value in items.list_labelled_items()]

    def _match_parameters(
        self, builtin: Builtin, arguments: Sequence[CallArgument]
    ) -> Sequence[tuple[BuiltinParameter, CallArgument | None]]:
        """Pair each parameter of `builtin` with its argument, or with None if the argument is omitted."""
        parameters = builtin.parameters
        if not (parameters and parameters[0].is_variadic):
            self.bind_arguments(builtin.name, [parameter.name for parameter in parameters], arguments)
            return [(parameter, self.arguments.get(parameter.name)) for parameter in parameters]
        self.bind_arguments(builtin.name, (), [argument for argument in arguments if argument.name])  # Rejects them.
        if not arguments and parameters[0].default is REQUIRED:
            return [(parameters[0], None)]
        return [(parameters[0], argument) for argument in arguments]

    def _evaluate_for_parameter(self, argument: CallArgument, parameter: BuiltinParameter) -> Value:
        """Evaluate `argument`. If it is itself an unknown name, suggest only names of the type of `parameter`."""
        try:
            return self.evaluate_argument(argument, parameter.argument_type.name_resolution)
        except MisspeltNameError as error:
            expression = argument.expression
            name_node = expression.callee if isinstance(expression, nodes.Call) else expression
            diagnostic = error.diagnostics[0]
            choices = list_choices(parameter.argument_type.description, self.scope)
            if not (choices and isinstance(name_node, nodes.Name) and name_node.span == diagnostic.span):
                raise
            hint = suggest_name(name_node.name, choices) or describe_choices(choices)
            raise SemanticError(diagnostic.message, diagnostic.span, hint) from None

    def _get_default(self, builtin: Builtin, parameter: BuiltinParameter) -> Value:
        if parameter.default is REQUIRED:
            message = f"`{builtin.name}` needs `{parameter.name}`, {parameter.argument_type.description}"
            raise SemanticError(message, self.span, f"write `{builtin.signature}`")
        if isinstance(parameter.default, BuiltinReference):
            return parameter.argument_type.convert(BUILTIN_VALUES[parameter.default.name], self)
        return parameter.default

    def _convert_argument(self, builtin: Builtin, parameter: BuiltinParameter, value: Value, span: Span) -> Value:
        if value is None and parameter.accepts_none:
            return None
        self.argument_span = self.interpreter.library_call_span or span
        cost = get_traversal_cost(value)
        if cost and builtin.name != "len":  # `len` takes constant time.
            self.interpreter.budget.add_steps(cost, span)
        try:
            return parameter.argument_type.convert(value, self)
        except ArgumentTypeError as error:
            expected = parameter.argument_type.description
            is_bare_name = value == span.text and list_choices(expected, self.scope)
            actual = f"`{value}`" if is_bare_name else describe_value(value)
            if len(builtin.parameters) > 1:
                expected += f" for `{parameter.name}`"
            raise SemanticError(f"`{builtin.name}` takes {expected}, not {actual}", span, error.hint) from None


def list_choices(type_description: str, scope: Namespace) -> list[str]:
    """Return the names in `scope`, and then the built-ins, whose `ValueType` has the value `type_description`."""
    choices = []
    for values in (*(enclosing.values for enclosing in scope.iterate_scopes()), BUILTIN_VALUES):
        for name, value in values.items():
            if isinstance(value, NamedValue) and value.value_type == type_description:
                choices.append(name)
    return list(dict.fromkeys(choices))


def describe_choices(choices: Sequence[str]) -> str | None:
    """Return a hint that lists the names in `choices`, or None if there are none."""
    return f"choose {format_names(choices)}" if choices else None


def _describe_parameters(parameter_names: Sequence[str]) -> str | None:
    return f"it takes {format_names(parameter_names, 'and')}" if parameter_names else None
