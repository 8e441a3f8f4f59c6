"""The `report` and `controls` statements, and the kinds of report.

A report evaluates to a factory, which is called once every axis and label of the study is known.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated

from qtlc.components.registry import METRICS
from qtlc.elaborate.argument_types import convert_object, make_labelled_list_type, make_list_type, make_object_type
from qtlc.elaborate.axes import AxisReference, AxisTable
from qtlc.elaborate.builtins.studies import STUDY_STATEMENTS
from qtlc.elaborate.calls import CallSite
from qtlc.elaborate.cell_builder import CellBuilder, ReportFactory
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.registry import (
    BUILTIN_VALUES,
    Builtin,
    BuiltinCategory,
    make_builtin_default,
    read_parameters,
    register_builtin,
    register_option_names,
    register_statement,
    register_value,
)
from qtlc.elaborate.values import ListValue, SymbolicAngle, Value, ValueType, has_type
from qtlc.ir.base.arguments import ArgumentType, ArgumentTypeError, one_of
from qtlc.ir.base.metric import DEFAULT_METRIC
from qtlc.ir.reports import (
    CONTROL_NAMES,
    DEFAULT_CONTROL_NAMES,
    SHOTS_METRIC,
    SIZE_METRICS,
    Compare,
    Controls,
    LabelFilter,
    Plot,
    PositiveTransfer,
    Report,
    Robustness,
    Scope,
    Table,
)
from qtlc.syntax import nodes

REPORTS = BuiltinCategory("Reports", ValueType.REPORT)
CELL_FILTERS = BuiltinCategory("Selections of cells", ValueType.CELL_FILTER)
_COST_METRICS = ("seconds", SHOTS_METRIC, *SIZE_METRICS)
_ALL = make_builtin_default("all")

FilterFactory = Callable[[AxisTable], LabelFilter | PositiveTransfer]


def _convert_axis(value: Value, call: CallSite) -> AxisReference:
    if not (has_type(value, ValueType.AXIS) or isinstance(value, str | Builtin)):
        raise ArgumentTypeError("name a sweep here, directly or as a string")
    return AxisReference(value, call.argument_span)


def _convert_label(value: Value, call: CallSite) -> AxisReference:
    if isinstance(value, SymbolicAngle):
        raise ArgumentTypeError
    return AxisReference(value, call.argument_span)


def _convert_parameter_name(expression: nodes.Expression, call: CallSite) -> str:
    match expression:
        case nodes.Name(name) | nodes.Literal(str(name)):
            return name
    raise ArgumentTypeError


_AXIS_TYPE = ArgumentType(ValueType.AXIS.value, _convert_axis, "axes")
_LABEL_TYPE = ArgumentType("a label", _convert_label, "axes")
_LABEL_FILTERS_TYPE = make_labelled_list_type(_LABEL_TYPE, "a list such as `[size: 40]`")


def _convert_filter(value: Value, call: CallSite) -> FilterFactory:
    if value is BUILTIN_VALUES["all"]:
        return lambda axes: ()
    if not isinstance(value, ListValue):
        return convert_object(value, ValueType.CELL_FILTER, call)
    label_filters = _LABEL_FILTERS_TYPE.convert(value, call)
    return lambda axes: axes.resolve_label_filters(label_filters)


AxisArgument = Annotated[AxisReference, _AXIS_TYPE]
AxesArgument = Annotated[tuple[AxisReference, ...], make_list_type(_AXIS_TYPE, "a list of axes")]
ParameterArgument = Annotated[str, ArgumentType("the name of a parameter", _convert_parameter_name, "syntax")]
AxisLabelArgument = Annotated[AxisReference, _LABEL_TYPE]
LabelFiltersArgument = Annotated[tuple[tuple[str, AxisReference], ...], _LABEL_FILTERS_TYPE]
ReportMetricArgument = Annotated[str, one_of((*METRICS, *_COST_METRICS))._replace(name_resolution="axes")]
FilterArgument = Annotated[
    FilterFactory,
    ArgumentType("`all`, `positive_transfer(...)` or a list such as `[size: 40]`", _convert_filter, "axes"),
]


@register_statement("report", STUDY_STATEMENTS, "study")
def add_reports(
    call: CallSite, *reports: Annotated[tuple[ReportFactory, ...], make_list_type(make_object_type(ValueType.REPORT))]
) -> None:
    """Add tables, comparisons or figures to the study's report. In the arguments, a swept name refers to its axis."""
    call.get_builder(CellBuilder).study.report_factories += [factory for group in reports for factory in group]


@register_statement("controls", STUDY_STATEMENTS, "study")
def add_controls(
    call: CallSite,
    twins: Annotated[
        tuple[str, ...], make_list_type(one_of(CONTROL_NAMES), "a list of controls")
    ] = DEFAULT_CONTROL_NAMES,
    metric: ReportMetricArgument | None = None,
) -> None:
    """Also run each cell's controls, which are ablations and classical baselines, on the same splits and seeds.

    `twins` lists the controls to run, which become the labels of the axis `control`. The report then states whether
    transfer, entanglement and the circuit improved `metric`.
    """
    cell = call.get_builder(CellBuilder)
    cell.control_names = twins
    cell.study.controls = Controls(Scope(metric or DEFAULT_METRIC, span=call.span))


register_option_names(CONTROL_NAMES, "A control, for `controls`.")


def _make_scope_factory(
    call: CallSite,
    metric: ReportMetricArgument | None = None,
    by: AxesArgument = (),
    where: FilterArgument = _ALL,
    best: AxesArgument | None = None,
    on: Annotated[str, one_of(("test",))._replace(name_resolution="axes")] | None = None,
    each: AxesArgument = (),
) -> Callable[[AxisTable], Scope]:
    """Return a function that resolves these arguments, which every kind of report accepts, to a `Scope`."""
    if (on or each) and not best:
        argument_text = "on=test" if on else "each="
        raise SemanticError(f"`{argument_text}` says how `best=` chooses, and this report has none", call.span)

    def build_scope(axes: AxisTable) -> Scope:
        by_axes = tuple(map(axes.resolve_axis, by))
        best_axes = tuple(map(axes.resolve_axis, best or ()))
        separate_axes = tuple(map(axes.resolve_axis, each))
        return Scope(metric or DEFAULT_METRIC, by_axes, where(axes), best_axes, bool(on), separate_axes, span=call.span)

    return build_scope


_SCOPE_PARAMETERS = read_parameters(_make_scope_factory, skip_count=1)
_SCOPE_PARAMETER_NAMES = tuple(parameter.name for parameter in _SCOPE_PARAMETERS)


def _register_report[F: Callable[..., Report]](
    keyword: str, leading_names: Sequence[str] = (), default_metric: str | None = None
) -> Callable[[F], F]:
    """Return a decorator that registers a function `(axes, scope, ...)` as a kind of report.

    Args:
        keyword: The report's name in a spec.
        leading_names: The QTL parameters that come first. The function's other parameters follow, and then the other
            parameters of `_make_scope_factory`.
        default_metric: The default of `metric`.
    """

    def register_function(build_report: F) -> F:
        parameters = {
            parameter.name: parameter
            for parameter in (*read_parameters(build_report, skip_count=2), *_SCOPE_PARAMETERS)
        }
        parameters["metric"] = parameters["metric"]._replace(default=default_metric)
        parameter_names = list(dict.fromkeys((*leading_names, *parameters)))

        def make_report_factory(call: CallSite, *values: Value) -> ReportFactory:
            arguments = dict(zip(parameter_names, values, strict=True))
            build_scope = _make_scope_factory(call, *(arguments.pop(name) for name in _SCOPE_PARAMETER_NAMES))
            return lambda axes: axes.check_report(build_report(axes, build_scope(axes), **arguments))

        builtin = Builtin(keyword, REPORTS, make_report_factory, build_report.__doc__)
        builtin.parameters = tuple(parameters[name] for name in parameter_names)
        register_builtin(builtin)
        return build_report

    return register_function


@_register_report("table", leading_names=("rows", "columns", "best"))
def build_table(
    axes: AxisTable, scope: Scope, rows: AxisArgument | None = None, columns: AxisArgument | None = None
) -> Table:
    """Tabulate the metric's mean and confidence interval, for each label of the axes `rows` and `columns`."""
    return Table(scope, axes.resolve_optional_axis(rows), axes.resolve_optional_axis(columns))


@_register_report("compare")
def build_comparison(
    axes: AxisTable, scope: Scope, axis: AxisArgument, against: AxisLabelArgument | None = None
) -> Compare:
    """Compare each label of `axis` with the label `against` or, by default, with every other label.

    Differences are paired by seed and test sample, and have confidence intervals and t-tests, both uncorrected and
    Holm-corrected.
    """
    axis_name = axes.resolve_axis(axis)
    return Compare(scope, axis_name, None if against is None else axes.resolve_label(axis_name, against))


@_register_report("drop", leading_names=("axis", "large", "small", "along", "columns", *_SCOPE_PARAMETER_NAMES))
def build_drop(
    axes: AxisTable,
    scope: Scope,
    axis: AxisArgument,
    large: AxisLabelArgument,
    small: AxisLabelArgument,
    along: AxisArgument | None = None,
    columns: AxisArgument | None = None,
    against: AxisLabelArgument | None = None,
) -> Robustness:
    """Report the metric at the label `large` of `axis` minus the metric at `small`, both signed and absolute.

    If `against` names a label of `columns`, the drop of each other label is tested against the drop of that label.
    """
    report = replace(build_retention(axes, scope, axis, large, small, along, columns), kind="drop")
    if against is None:
        return report
    if not report.columns:
        raise SemanticError("`against` is a label of `columns`, and this report has none", against.span)
    return replace(report, against=axes.resolve_label(report.columns, against))


@_register_report("retention")
def build_retention(
    axes: AxisTable,
    scope: Scope,
    axis: AxisArgument,
    large: AxisLabelArgument,
    small: AxisLabelArgument,
    along: AxisArgument | None = None,
    columns: AxisArgument | None = None,
) -> Robustness:
    """Report the metric at the label `small` of `axis` divided by the metric at `large`."""
    axis_name = axes.resolve_axis(axis)
    large_label = axes.resolve_label(axis_name, large)
    small_label = axes.resolve_label(axis_name, small)
    if large_label == small_label:
        raise SemanticError("`large` and `small` are the same label", small.span)
    along_axis = axes.resolve_optional_axis(along)
    column_axis = axes.resolve_optional_axis(columns)
    return Robustness(scope, "retention", axis_name, large_label, small_label, along_axis, column_axis)


@_register_report("curves", leading_names=("metric",), default_metric="loss")
def build_training_curves(axes: AxisTable, scope: Scope, columns: AxisArgument | None = None) -> Plot:
    """Plot the training curves of `metric`, with their spread over the seeds."""
    return Plot(scope, "curves", axes.resolve_optional_axis(columns))


@_register_report("boxes", leading_names=("metric",))
def build_box_plot(axes: AxisTable, scope: Scope, columns: AxisArgument | None = None) -> Plot:
    """Draw box plots of `metric` over the seeds."""
    return Plot(scope, "boxes", axes.resolve_optional_axis(columns))


@_register_report("confusion")
def build_confusion_plot(axes: AxisTable, scope: Scope, columns: AxisArgument | None = None) -> Plot:
    """Plot confusion matrices."""
    return Plot(scope, "confusion", axes.resolve_optional_axis(columns))


@_register_report("predictions")
def build_prediction_plot(axes: AxisTable, scope: Scope, columns: AxisArgument | None = None) -> Plot:
    """Plot the predicted regression targets against the true ones."""
    return Plot(scope, "predictions", axes.resolve_optional_axis(columns))


@_register_report("forecasts")
def build_forecast_plot(axes: AxisTable, scope: Scope, columns: AxisArgument | None = None) -> Plot:
    """Plot forecasts and true values against time, with a line for each label of `columns`."""
    return Plot(scope, "forecasts", axes.resolve_optional_axis(columns))


@_register_report("phase_diagram")
def build_phase_diagram(
    axes: AxisTable,
    scope: Scope,
    x: ParameterArgument,
    y: ParameterArgument | None = None,
    columns: AxisArgument | None = None,
) -> Plot:
    """Draw the predictions for the tested [ground states](quantum-data.md) over their parameters `x` and `y`."""
    return Plot(scope, "phase_diagram", axes.resolve_optional_axis(columns), (x,) if y is None else (x, y))


@_register_report("bloch_sphere")
def build_bloch_plot(axes: AxisTable, scope: Scope, columns: AxisArgument | None = None) -> Plot:
    """Plot the Bloch vectors of the measured qubit, with the head's decision plane."""
    return Plot(scope, "bloch", axes.resolve_optional_axis(columns))


@_register_report("gradients")
def build_gradient_plot(axes: AxisTable, scope: Scope, columns: AxisArgument | None = None) -> Plot:
    """Plot the variance of each layer's gradient, which reveals barren plateaus."""
    return Plot(scope, "gradients", axes.resolve_optional_axis(columns))


@_register_report("expressibility")
def build_expressibility_table(axes: AxisTable, scope: Scope) -> Plot:
    """Tabulate how far each circuit's states at random weights are from Haar-random states."""
    return Plot(scope, "expressibility")


@_register_report("entangling_capability")
def build_entangling_capability_table(axes: AxisTable, scope: Scope) -> Plot:
    """Tabulate the mean Meyer-Wallach entanglement of each circuit's states at random weights."""
    return Plot(scope, "entangling_capability")


@_register_report("effective_dimension")
def build_effective_dimension_table(axes: AxisTable, scope: Scope) -> Plot:
    """Tabulate each classifier's effective dimension, from its Fisher information at random weights."""
    return Plot(scope, "effective_dimension")


@register_value("positive_transfer", CELL_FILTERS)
def select_positive_transfer(
    axis: AxisArgument, scratch: AxisLabelArgument, given: LabelFiltersArgument = ()
) -> FilterFactory:
    """Select the cells in which the best label of `axis` outperforms training from scratch.

    `scratch` is the label of `axis` that trains from scratch, or another axis whose value is that label. The
    comparison is made at the labels that `given` lists.
    """

    def build_filter(axes: AxisTable) -> PositiveTransfer:
        axis_name = axes.resolve_axis(axis)
        is_scratch_axis = has_type(scratch.value, ValueType.AXIS)
        baseline = axes.resolve_axis(scratch) if is_scratch_axis else axes.resolve_label(axis_name, scratch)
        return PositiveTransfer(axis_name, baseline, is_scratch_axis, axes.resolve_label_filters(given))

    return build_filter
