"""Registers each component, built-in or from a plug-in, as a built-in whose arguments are its typed fields."""

from dataclasses import MISSING, fields, replace
from functools import cache
from types import UnionType
from typing import get_args, get_type_hints

from qtlc.components.registry import BUILT_IN, load_plug_ins
from qtlc.diagnostics import UserError
from qtlc.elaborate.argument_types import make_object_type

# These are registered first, so that a name such as `tanh` is a function and not only an option name.
from qtlc.elaborate.builtins import functions, gates  # noqa: F401
from qtlc.elaborate.builtins.data import DATA_SETS, make_data
from qtlc.elaborate.builtins.models import LOSSES, MODEL_STATEMENTS
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.errors import convert_to_dependent_error
from qtlc.elaborate.model_builder import ModelBuilder
from qtlc.elaborate.registry import (
    BUILTIN_STATEMENTS,
    BUILTIN_VALUES,
    REQUIRED,
    Builtin,
    BuiltinCategory,
    BuiltinParameter,
    BuiltinStatement,
    make_parameter,
    read_parameters,
    register_builtin,
    register_option_names,
)
from qtlc.elaborate.values import Value, ValueType
from qtlc.ir.base.component import Component
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.head import Head
from qtlc.ir.base.optimizer import BACKBONE_RATE_SCALE, Optimizer
from qtlc.ir.base.sample_loss import Loss
from qtlc.ir.base.source import Source
from qtlc.ir.base.stage import Stage
from qtlc.ir.data import Data

_CATEGORIES: dict[type | UnionType, BuiltinCategory] = {
    Feature: BuiltinCategory("Features", ValueType.FEATURE),
    Stage: MODEL_STATEMENTS,
    Head: BuiltinCategory("Heads", ValueType.HEAD),
    Loss: LOSSES,
    Optimizer: BuiltinCategory("Optimisers", ValueType.OPTIMIZER),
    Source: DATA_SETS,
}
_SPLIT_PARAMETERS = read_parameters(make_data, skip_count=2)
_FIT_DATA_PARAMETER = BuiltinParameter("on", make_object_type(ValueType.DATA), None, accepts_none=True)


@cache
def register_plug_ins() -> bool:
    """Register the components of the installed plug-ins, and return whether there are any.

    Raises:
        UserError: If a plug-in is invalid or uses the keyword of another built-in.
    """
    plug_ins = load_plug_ins()
    for name, component_class in plug_ins.items():
        if component_class.word in BUILTIN_VALUES or component_class.word in BUILTIN_STATEMENTS:
            raise UserError(f"the plug-in {name} uses a keyword that the language has; rename it, or uninstall it")
        _register_component(component_class)
    return bool(plug_ins)


def _register_component(component_class: type[Component]) -> None:
    """Register `component_class` under its keyword: a stage as a statement, and any other component as a value."""
    leading_parameters, trailing_parameters = _read_component_parameters(component_class)
    if issubclass(component_class, Feature) and component_class.is_fitted:
        trailing_parameters.append(_FIT_DATA_PARAMETER)
    split_parameters = _SPLIT_PARAMETERS if issubclass(component_class, Source) else ()
    parameters = (*leading_parameters, *split_parameters, *trailing_parameters)

    def create_component(call: CallSite, *arguments: Value) -> Component | Data | None:
        field_values = {parameter.name: argument for parameter, argument in zip(parameters, arguments, strict=True)}
        split_arguments = {parameter.name: field_values.pop(parameter.name) for parameter in split_parameters}
        component = component_class(**field_values, span=call.span)
        with convert_to_dependent_error():
            component.validate_arguments()
        return _finalize_component(component, call, split_arguments)

    [category] = [category for base, category in _CATEGORIES.items() if issubclass(component_class, base)]
    keyword = component_class.word
    summary = component_class.__doc__
    builtin: Builtin
    if category is MODEL_STATEMENTS:
        builtin = BuiltinStatement(keyword, category, create_component, ("model",), summary=summary)
    else:
        builtin = Builtin(keyword, category, create_component, summary)
    builtin.parameters = parameters
    register_builtin(builtin)
    for parameter in parameters:
        for option_name, option_summary in parameter.argument_type.words:
            register_option_names([option_name], option_summary)


def _finalize_component(
    component: Component, call: CallSite, split_arguments: dict[str, Value]
) -> Component | Data | None:
    """Append `component` to the enclosing model if it is a stage, and otherwise return its value in the spec."""
    if isinstance(component, Stage):
        model = call.get_builder(ModelBuilder)
        model.add_stage(replace(component, layer=model.layer) if component.has_weights else component, call.span)
        return None
    if isinstance(component, Optimizer) and "rate" not in call.arguments:
        return replace(component, backbone_rate_scale=BACKBONE_RATE_SCALE)
    if isinstance(component, Source):
        return make_data(call, component, **split_arguments)
    return component


def _read_component_parameters(
    component_class: type[Component],
) -> tuple[list[BuiltinParameter], list[BuiltinParameter]]:
    """Return the parameters for the positional fields of `component_class`, and those for its keyword-only fields."""
    annotations = {field.name: field.type for field in fields(component_class)}
    if any(isinstance(annotation, str) for annotation in annotations.values()):
        annotations = get_type_hints(component_class, include_extras=True)
    positional_parameters: list[BuiltinParameter] = []
    keyword_parameters: list[BuiltinParameter] = []
    for field in fields(component_class):
        annotation = annotations[field.name]
        if any(hasattr(candidate, "__metadata__") for candidate in (annotation, *get_args(annotation))):
            default = REQUIRED if field.default is MISSING else field.default
            parameters = keyword_parameters if field.kw_only else positional_parameters
            parameters.append(make_parameter(field.name, annotation, default))
        elif not field.kw_only:
            raise UserError(
                f"`{field.name}` of `{component_class.word}` needs a type from qtlc.components, such as `Number`"
            )
    return positional_parameters, keyword_parameters


for _component_class in BUILT_IN:
    _register_component(_component_class)
