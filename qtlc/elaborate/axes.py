"""The axes of a study: labels the values of a sweep, and resolves the axes and labels that reports name."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from qtlc.components.registry import METRICS
from qtlc.diagnostics import Span, format_names, suggest_name
from qtlc.elaborate.errors import SemanticError
from qtlc.elaborate.values import ListValue, Value, ValueType, format_value, get_label, has_type, make_equality_key
from qtlc.ir.base.arguments import is_number
from qtlc.ir.reports import SHOTS_METRIC, LabelFilter, Report
from qtlc.ir.study import Axis

TEST_AXIS = "test"
_METRIC_COLUMNS = [prefix + metric for prefix in ("", "validation_") for metric in METRICS]
RESULT_COLUMNS = ("seed", TEST_AXIS, *_METRIC_COLUMNS, "checkpoint", "converged", SHOTS_METRIC)
_AXIS_FIELDS = ("axis", "rows", "columns", "along")  # The fields of a report that can name an axis.


class AxisReference(NamedTuple):
    """An unresolved argument of a report that names an axis or one of its labels."""

    value: Value
    span: Span


def make_sweep_labels(items: ListValue, span: Span) -> list[str]:
    """Return the label of each value in the sweep `items`.

    A label is the item's explicit label or else the value's name. Values that share a name are labelled by their calls.

    Raises:
        SemanticError: At `span`, if a label is repeated or empty.
    """
    labelled_items = items.list_labelled_items()
    name_counts = Counter(get_label(value) for label, value in labelled_items if label is None)
    labels = [label or _format_label(value, name_counts[get_label(value)] > 1) for label, value in labelled_items]
    for label, count in Counter(labels).items():
        if count > 1:
            hint = "remove the repeat, or label the values: `[a: ..., b: ...]`"
            raise SemanticError(f"two values of this sweep have the label `{label}`", span, hint)
    if not all(label.strip() for label in labels):
        raise SemanticError("a label of this sweep is empty", span, 'label the value: `[plain: ""]`')
    return labels


def _format_label(value: Value, is_ambiguous: bool) -> str:
    """Return the default label of `value`, or a more detailed one if the default `is_ambiguous`."""
    if not is_ambiguous or isinstance(value, str):
        return get_label(value)
    return repr(value) if is_number(value) and value != int(value) else format_value(value)


class AxisTable:
    """The axes of a study. The `resolve_` methods raise `SemanticError` for an unknown axis or label.

    Attributes:
        values: The swept values, by axis name and then by label.
        tuned_names: The names that `tune` defines, which are not axes.
    """

    def __init__(self) -> None:
        self.values: dict[str, dict[str, Value]] = {}
        self.tuned_names: set[str] = set()

    def to_records(self) -> tuple[Axis, ...]:
        """Return the axes as IR, without the implicit axis `test`."""
        return tuple(Axis(name, tuple(labels)) for name, labels in self.values.items() if name != TEST_AXIS)

    def resolve_axis(self, reference: AxisReference) -> str:
        """Return the name of the axis that `reference` names."""
        name = get_label(reference.value)
        if name in self.tuned_names:
            message = f"`{name}` is tuned, so it is not an axis of the results"
            raise SemanticError(message, reference.span, "`sweep` it to report on it")
        if name not in self.values:
            hint = suggest_name(name, self.values) or f"its axes are {format_names(self.values, 'and')}"
            raise SemanticError(f"the study has no axis `{name}`", reference.span, hint)
        return name

    def resolve_optional_axis(self, reference: AxisReference | None) -> str | None:
        """Return the name of the axis that `reference` names, or None if `reference` is None."""
        return None if reference is None else self.resolve_axis(reference)

    def resolve_label(self, axis: str, reference: AxisReference) -> str:
        """Return the label of `axis` that `reference` names, either by the label itself or by its value."""
        values_by_label = self.values[axis]
        label = get_label(reference.value)
        if not has_type(reference.value, ValueType.AXIS):
            for spelling in (format_value(reference.value), label):
                if spelling in values_by_label:
                    return spelling
        key = make_equality_key(reference.value)
        for candidate, value in values_by_label.items():
            if make_equality_key(value) == key:
                return candidate
        hint = suggest_name(label, values_by_label) or f"its labels are {format_names(values_by_label, 'and')}"
        raise SemanticError(f"the axis `{axis}` has no label `{label}`", reference.span, hint)

    def resolve_label_filters(self, filters: Iterable[tuple[str, AxisReference]]) -> LabelFilter:
        """Resolve `filters`, each of which pairs an axis name with one label or a list of labels."""
        return tuple(self._resolve_label_filter(axis_name, reference) for axis_name, reference in filters)

    def check_report[R: Report](self, report: R) -> R:
        """Check that `report` uses each axis in at most one valid role, and return it."""
        scope = report.scope
        axis_names = [name for field in _AXIS_FIELDS if (name := getattr(report, field, None))]
        for name, count in Counter((*axis_names, *scope.by, *scope.best, *scope.separate_axes)).items():
            if count > 1:
                raise SemanticError(f"this report uses the axis `{name}` twice", scope.span)
        if TEST_AXIS in scope.best:
            raise SemanticError("`best` cannot choose among tests", scope.span)
        return report

    def _resolve_label_filter(self, axis_name: str, reference: AxisReference) -> tuple[str, tuple[str, ...]]:
        axis = self.resolve_axis(AxisReference(axis_name, reference.span))
        is_label_list = isinstance(reference.value, ListValue) and get_label(reference.value) not in self.values[axis]
        values = reference.value.values if is_label_list else [reference.value]
        if not values:
            raise SemanticError(f"this selects no label of the axis `{axis}`", reference.span)
        return axis, tuple(self.resolve_label(axis, AxisReference(value, reference.span)) for value in values)
