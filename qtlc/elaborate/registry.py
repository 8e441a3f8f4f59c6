"""The registry of built-in statements and values, which elaboration, the language server and the reference all read.

A built-in is a component, or a function in `qtlc.elaborate.builtins` that is registered under an explicit keyword:

    @register_statement("qubits", CIRCUIT_STATEMENTS, "model")
    def open_circuit(call: CallSite, n: Counting) -> None: ...

The function's own name is free, but the rest of its signature is part of the language. The parameters' names and
defaults are those of the QTL arguments, each annotation carries an `ArgumentType`, and the docstring is the entry in
docs/reference.md. A first parameter named `call` is not an argument: it receives the `CallSite`.
"""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from math import pi, tau
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from qtlc.elaborate.values import NamedValue, Value, ValueType, format_value
from qtlc.ir.base.arguments import ArgumentType

StatementContext = Literal["file", "block", "model", "compute", "study", "hamiltonian"]
BuiltinFunction = Callable[..., Value]

REQUIRED = inspect.Parameter.empty
_NAMED_DEFAULTS = {tau: "2 * pi", pi / 2: "pi / 2", -pi / 2: "-pi / 2"}
_DOCSTRING_SECTION_REGEX = re.compile(r"^\s*(?:Args|Attributes|Examples|Raises|Returns):$", re.MULTILINE)


class BuiltinReference(NamedTuple):
    """A parameter default that is the built-in called `name`."""

    name: str


def make_builtin_default(name: str) -> Value:
    """Return a reference to the built-in `name`, typed so that it can be the default of any parameter."""
    return BuiltinReference(name)


class BuiltinParameter(NamedTuple):
    """A parameter of a built-in. `str()` gives its form in a signature.

    Attributes:
        name: The argument's name in a spec.
        argument_type: The type that validates and converts the argument.
        default: The converted default, a `BuiltinReference`, or `REQUIRED`.
        accepts_none: Whether the argument may be `none`.
        is_variadic: Whether it takes any number of positional arguments, in which case it is the only parameter.
    """

    name: str
    argument_type: ArgumentType
    default: Value = REQUIRED
    accepts_none: bool = False
    is_variadic: bool = False

    def __str__(self) -> str:
        if self.is_variadic:
            return f"{self.name}, ..." if self.default is REQUIRED else f"[{self.name}, ...]"
        return self.name if self.default is REQUIRED else f"{self.name}={_format_default(self.default)}"


def _format_default(default: Value) -> str:
    if isinstance(default, BuiltinReference):
        return default.name
    if isinstance(default, tuple):
        return f"[{', '.join(map(_format_default, default))}]"
    return _NAMED_DEFAULTS.get(default) or format_value(default)


class BuiltinCategory(NamedTuple):
    """A group of built-ins, which is one section of the reference.

    Attributes:
        title: The section's heading.
        value_type: The type of the `ObjectValue` that wraps their results, or None if they return plain values.
    """

    title: str
    value_type: ValueType | None = None


class Builtin(NamedValue):
    """A built-in value that can be called.

    Args:
        name: The keyword in a spec.
        category: The group that it belongs to.
        function: The implementation, which receives the converted arguments by position.
        summary: The documentation, by default the docstring of `function`. Sections such as `Args:` are omitted.
    """

    def __init__(
        self, name: str, category: BuiltinCategory, function: BuiltinFunction, summary: str | None = None
    ) -> None:
        self.name = name
        self.category = category
        self.function = function
        self.value_type = category.value_type or ValueType.FUNCTION
        self._documentation = summary or function.__doc__ or ""
        # `inspect.signature` would evaluate the annotations of every built-in at import.
        code = function.__code__
        self.takes_call_site = code.co_argcount > 0 and code.co_varnames[0] == "call"

    @property
    def bare_name(self) -> str:
        """The string that this built-in denotes where an option is expected, as in `activation=tanh`."""
        return self.name

    @property
    def summary(self) -> str:
        """The documentation, as one line of Markdown."""
        return " ".join(_DOCSTRING_SECTION_REGEX.split(self._documentation)[0].split())

    @cached_property
    def parameters(self) -> tuple[BuiltinParameter, ...]:
        """The parameters, which are read from the function's signature unless they have been assigned."""
        return read_parameters(self.function, skip_count=1 if self.takes_call_site else 0)

    @property
    def signature(self) -> str:
        """The keyword with its parameters and defaults, as a spec would write them."""
        return f"{self.name}({', '.join(map(str, self.parameters))})" if self.parameters else self.name


class BuiltinConstant(Builtin):
    """A built-in whose bare name evaluates to its function's result, such as `pi` or `live`."""


class ForwardingBuiltin(Builtin):
    """A built-in value that also accepts any other named arguments, as `CallSite.forwarded_arguments`."""

    @property
    def signature(self) -> str:
        """The keyword with its parameters and defaults, and a placeholder for the forwarded arguments."""
        first_parameter, *other_parameters = map(str, self.parameters)
        return f"{self.name}({', '.join([first_parameter, 'NAME=VALUE, ...', *other_parameters])})"


class BuiltinStatement(Builtin):
    """A built-in verb, which is allowed in `contexts` and requires a body in braces if `has_body` is true."""

    def __init__(
        self,
        name: str,
        category: BuiltinCategory,
        function: BuiltinFunction,
        contexts: tuple[StatementContext, ...],
        has_body: bool = False,
        summary: str | None = None,
    ) -> None:
        super().__init__(name, category, function, summary)
        self.contexts = contexts
        self.has_body = has_body

    @property
    def signature(self) -> str:
        """The statement with its parameters and defaults, as a spec would write it."""
        header = f"{self.name} {', '.join(map(str, self.parameters))}".strip()
        return f"{header} {{ }}" if self.has_body else header


BUILTIN_VALUES: dict[str, Builtin] = {}
BUILTIN_STATEMENTS: dict[str, BuiltinStatement] = {}


def register_builtin(builtin: Builtin) -> None:
    """Add `builtin` to `BUILTIN_STATEMENTS` or `BUILTIN_VALUES`, which must not have its name yet."""
    if isinstance(builtin, BuiltinStatement):
        assert builtin.name not in BUILTIN_STATEMENTS, builtin.name
        BUILTIN_STATEMENTS[builtin.name] = builtin
    else:
        assert builtin.name not in BUILTIN_VALUES, builtin.name
        BUILTIN_VALUES[builtin.name] = builtin


def register_value[F: BuiltinFunction](
    keyword: str, category: BuiltinCategory, builtin_class: type[Builtin] = Builtin
) -> Callable[[F], F]:
    """Return a decorator that registers a function as the value `keyword`, an instance of `builtin_class`."""

    def register_function(function: F) -> F:
        register_builtin(builtin_class(keyword, category, function))
        return function

    return register_function


def register_statement[F: BuiltinFunction](
    keyword: str, category: BuiltinCategory, *contexts: StatementContext, has_body: bool = False
) -> Callable[[F], F]:
    """Return a decorator that registers a function as the statement `keyword`, which is allowed in `contexts`."""

    def register_function(function: F) -> F:
        register_builtin(BuiltinStatement(keyword, category, function, contexts, has_body))
        return function

    return register_function


def register_constant(keyword: str, category: BuiltinCategory, value: Value, summary: str) -> None:
    """Register `keyword` as a name for `value`, with `summary` as its documentation."""
    register_builtin(BuiltinConstant(keyword, category, lambda: value, summary))


OPTION_NAMES = BuiltinCategory("Option names")


def register_option_names(names: Iterable[str], summary: str) -> None:
    """Register each of `names` as a constant that evaluates to its own name, unless it is already a built-in."""
    for name in names:
        if name not in BUILTIN_VALUES:
            register_constant(name, OPTION_NAMES, name, summary)


def read_parameters(function: BuiltinFunction, skip_count: int = 0) -> tuple[BuiltinParameter, ...]:
    """Return the QTL parameters of `function`, which are its Python parameters after the first `skip_count`."""
    return tuple(
        make_parameter(
            parameter.name, parameter.annotation, parameter.default, parameter.kind is parameter.VAR_POSITIONAL
        )
        for parameter in list(inspect.signature(function).parameters.values())[skip_count:]
    )


def make_parameter(name: str, annotation: Any, default: Value, is_variadic: bool = False) -> BuiltinParameter:
    """Return the parameter `name`, whose `annotation` is `Annotated[..., ArgumentType]`, optionally with `| None`."""
    accepts_none = get_origin(annotation) is Union
    annotated_type = get_args(annotation)[0] if accepts_none else annotation
    return BuiltinParameter(name, annotated_type.__metadata__[0], default, accepts_none, is_variadic)
