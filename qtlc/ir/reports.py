"""The tables, comparisons and plots that a study requests. They refer to an axis's values by their labels."""

from typing import Literal

from qtlc.diagnostics import Span
from qtlc.ir.records import declare_added, declare_stored_as, declare_unhashed, record

LabelFilter = tuple[tuple[str, tuple[str, ...]], ...]
"""Pairs of an axis name and the labels of that axis to keep."""

SIZE_METRICS = ("weights", "qubits", "depth", "gates", "two_qubit_gates")  # model sizes that reports accept as metrics
SHOTS_METRIC = "total_shots"
CONTROL_AXIS = "control"
ORIGINAL_LABEL = "model"  # the label of the unchanged model on the control axis
DEFAULT_CONTROL_NAMES = (
    "scratch",
    "random_frozen",
    "no_teacher",
    "no_entanglement",
    "no_circuit",
    "rbf_svm",
    "ridge",
    "matched_mlp",
    "low_weight",
    "shadows",
    "pretrained_shadows",
    "persistence",
    "autoregression",
)
CONTROL_NAMES = (*DEFAULT_CONTROL_NAMES, "gradient_boosting")


@record("PositiveTransfer")
class PositiveTransfer:
    """A filter for the cells in which the best label of `axis` beats training from scratch.

    Attributes:
        axis: The axis of transfer strategies.
        scratch: The label of training from scratch, or the name of another axis that holds that label.
        scratch_is_axis: Whether `scratch` names an axis.
        conditions: The labels of other axes at which the comparison is made.
    """

    axis: str
    scratch: str
    scratch_is_axis: bool = False
    conditions: LabelFilter = declare_stored_as("given", default=())


@record("Scope")
class Scope:
    """The arguments that every report takes.

    Attributes:
        metric: The metric to report.
        by: The axes whose labels are reported separately.
        where: The filter on cells.
        best: The axes that are represented by their best labels.
        on_test: Whether the best labels are chosen on the same samples that score them.
        separate_axes: The averaged axes for whose labels the best labels are chosen separately (`each=`).
        span: The report's location in the spec.
    """

    metric: str = "accuracy"
    by: tuple[str, ...] = ()
    where: LabelFilter | PositiveTransfer = ()
    best: tuple[str, ...] = ()
    on_test: bool = False
    separate_axes: tuple[str, ...] = declare_stored_as("each", default=())
    span: Span | None = declare_unhashed(default=None)


@record("Table")
class Table:
    """A table of means, with the axes `rows` and `columns`."""

    scope: Scope
    rows: str | None = None
    columns: str | None = None


@record("Compare")
class Compare:
    """Tests of the differences between the labels of `axis`: against the label `against`, or else for every pair."""

    scope: Scope
    axis: str
    against: str | None = None


@record("Robustness")
class Robustness:
    """The change in the metric between two labels of an axis.

    Attributes:
        scope: The common arguments.
        kind: `drop` reports the difference, and `retention` the ratio.
        axis: The axis that is varied, such as the training set size.
        large: The label of the favourable condition.
        small: The label of the harder condition.
        along: The axis of the table's rows.
        columns: The axis of the table's columns.
        against: The label of `columns` whose drop the others are tested against.
    """

    scope: Scope
    kind: Literal["drop", "retention"]
    axis: str
    large: str
    small: str
    along: str | None = None
    columns: str | None = None
    against: str | None = None


DIAGNOSTIC_KINDS = frozenset({"bloch", "gradients", "expressibility", "entangling_capability", "effective_dimension"})
"""The kinds of `Plot` for which each test computes extra data."""


@record("Plot")
class Plot:
    """A figure.

    Attributes:
        scope: The common arguments.
        kind: Training `curves`, `boxes` over seeds, `confusion` matrices, regression `predictions`, `forecasts` against
            time, the `bloch` sphere, the variance of `gradients`, or a table of one of the three circuit descriptors.
        columns: The axis whose labels are drawn side by side.
        parameters: The one or two parameters of the data over which a `phase_diagram` draws the predictions.
    """

    scope: Scope
    kind: Literal[
        "curves",
        "boxes",
        "confusion",
        "predictions",
        "forecasts",
        "phase_diagram",
        "bloch",
        "gradients",
        "expressibility",
        "entangling_capability",
        "effective_dimension",
    ]
    columns: str | None = None
    parameters: tuple[str, ...] = declare_added(default=())


@record("Controls")
class Controls:
    """The comparisons of a model with its controls, which are the other labels of `CONTROL_AXIS`."""

    scope: Scope


Report = Table | Compare | Robustness | Plot | Controls
