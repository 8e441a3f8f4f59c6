"""The source arguments that select the targets of a table, and that cut its rows into windows."""

from dataclasses import KW_ONLY
from datetime import UTC, datetime
from typing import Annotated, ClassVar

from qtlc.data.names import normalize_column_name
from qtlc.data.tabular.column_roles import (
    ColumnRoles,
)
from qtlc.diagnostics import UserError
from qtlc.ir.base.arguments import (
    TEXT,
    ArgumentType,
    ArgumentTypeError,
    ColumnName,
    Flag,
    Names,
    Size,
    Whole,
    is_number,
    make_predicate_type,
)
from qtlc.ir.base.source import SourceFacts
from qtlc.ir.data import SeriesSchema
from qtlc.ir.records import declare_added

_WINDOW_ARGUMENTS = ("horizon", "allow_gaps", "test_from", "unrelated")


def _convert_label(value: object, call: object) -> str:
    if hasattr(value, "flatten"):  # a list value of the spec language
        raise ArgumentTypeError(
            "multi-label classification is not supported; train one model for each label column, and `drop=` the others"
        )
    return f"{value:g}" if isinstance(value, int | float) and is_number(value) else str(TEXT.convert(value, call))


def _is_time(value: object) -> bool:
    if not isinstance(value, str):
        return is_number(value)
    try:
        datetime.fromisoformat(value)
    except ValueError:
        return False
    return True


TimeArgument = Annotated[float | str, make_predicate_type('a number, or a date such as "2024-12-31"', _is_time)]
LabelColumn = Annotated[str, ArgumentType("a column's name or number", _convert_label)]


class TableRoles(ColumnRoles):
    """The arguments that all table sources share.

    Attributes:
        label: The column of class labels.
        value: The columns of regression targets, in place of `label`.
        drop_missing_targets: Whether to exclude rows with a missing target, which are otherwise an error.
        text: The column of texts. If it is given, each sample is a text, and no other column is a feature.
        window: The number of consecutive rows of a time series that form one sample.
        horizon: The number of steps from the last row of a window to the row of its target.
        allow_gaps: Whether steps may be missing, in which case the windows that span a gap are left out.
        test_from: The time of the first test target, as a number or an ISO 8601 date.
        unrelated: Whether the series are unrelated to those of other sources, whose dates may then overlap.
        has_positional_label: Whether the label is by default the column `class`, or else the last column.
    """

    has_positional_label: ClassVar[bool] = False

    label: LabelColumn | None = None
    _: KW_ONLY
    value: Names = ()
    drop_missing_targets: Flag = False
    text: ColumnName | None = declare_added(default=None, kw_only=True)
    window: Size | None = declare_added(default=None, kw_only=True)
    horizon: Whole = declare_added(default=1, kw_only=True)
    allow_gaps: Flag = declare_added(default=False, kw_only=True)
    test_from: TimeArgument | None = declare_added(default=None, kw_only=True)
    unrelated: Flag = declare_added(default=False, kw_only=True)

    def validate_arguments(self) -> None:
        super().validate_arguments()
        if self.label and self.value:
            self.raise_error(
                "a table has classes or regression targets to predict, not both", "leave out `label=` or `value=`"
            )
        if len(set(map(normalize_column_name, self.value))) < len(self.value):
            self.raise_error("`value=` names a column twice")
        if self.text and (self.keep or self.categories):
            self.raise_error("with `text=`, no other column is a feature", "leave out `keep=` and `categories=`")
        for argument in _WINDOW_ARGUMENTS if self.window is None else ():
            if getattr(self, argument) != getattr(TableRoles, argument):
                self.raise_error(f"`{argument}=` needs `window=`", "give the number of past steps that form a sample")
        if self.window and not self.time:
            self.raise_error("`window=` needs `time=`", "name the column of dates or step numbers")
        if self.window and self.text:
            self.raise_error("texts cannot form a window", "leave out `text=` or `window=`")

    @property
    def forecast_target_count(self) -> int:
        """The number of regression targets whose past values are inputs."""
        return len(self.value) if self.window and self.horizon else 0

    @property
    def series_schema(self) -> SeriesSchema | None:
        """How the rows form time series, or None without `window=`."""
        if not (self.window and self.time):
            return None
        return SeriesSchema(self.time, self.group or None, self.group_pattern, self.allow_gaps)

    def parse_test_start(self, are_dates: bool) -> float | None:
        """Return `test_from` as a number or, if the times `are_dates`, as seconds since 1970.

        Raises:
            UserError: If it is a date and the times are numbers, or the reverse.
        """
        if self.test_from is not None and isinstance(self.test_from, str) != are_dates:
            expected = 'a date such as "2024-12-31"' if are_dates else "a number"
            raise UserError(f"{self.path}: `test_from=` must be {expected}, like the column `{self.time}`")
        if not isinstance(self.test_from, str):
            return self.test_from
        instant = datetime.fromisoformat(self.test_from)
        return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()

    def facts(self) -> SourceFacts:
        if self.window:
            shape = (self.window, None)
            return SourceFacts("sequence", shape, self.value or None, bool(self.value), self.forecast_target_count)
        if self.text:
            return SourceFacts("text", (1,), are_quantities=bool(self.value))
        return SourceFacts("table", (None,), are_quantities=bool(self.value))

    def get_header_flag(self) -> bool | None:
        """Return whether the file has a header, or None if the spec does not say."""
        return True
