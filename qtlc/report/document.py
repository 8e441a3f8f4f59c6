"""The format-independent content of a report. All text is plain, and each renderer escapes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from qtlc.ir.circuit import Circuit
from qtlc.store import CorruptionPreview

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SeriesStyles = Mapping[str, Mapping[str, Any]]
"""The keyword arguments of matplotlib's `plot` for each series, by label."""


@dataclass(frozen=True)
class TableCell:
    """One cell of a table.

    Attributes:
        text: The rounded value or the label.
        detail: Secondary text that follows it, such as an interval.
        values: The unrounded values for the CSV file, keyed by the suffix of their column. The main value has the
            suffix "". A cell without values is text.
        is_bold: Whether `text` is emphasised.
    """

    text: str
    detail: str = ""
    values: Mapping[str, object] = field(default_factory=dict)
    is_bold: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


EMPTY_CELL = TableCell("–", values={"": None})


@dataclass(frozen=True)
class ReportTable:
    """A table with a caption and a note on its method. The entries of `header` also name the CSV columns."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[TableCell]]
    note: str = ""

    def is_numeric(self, column_index: int) -> bool:
        """Return whether any cell of the column at `column_index` has numeric values."""
        return any(row[column_index].values for row in self.rows)


@dataclass(frozen=True)
class Panel:
    """One subplot of a figure, as a title and a function that draws it on matplotlib axes."""

    title: str
    draw: Callable[[Axes], None]


@dataclass(frozen=True)
class Figure:
    """A grid of panels. They are drawn only when files are written, so building a figure does not load matplotlib.

    Attributes:
        title: The caption.
        panels: The subplots, in row-major order.
        note: A description of what is plotted.
        legend: The line style of each legend entry.
        panel_height: The height of one panel, in inches.
        max_columns: The maximum number of panels in a row.
        shared_axes: The plot axes whose limits all panels share.
    """

    title: str
    panels: Sequence[Panel]
    note: str = ""
    legend: SeriesStyles = field(default_factory=dict)
    panel_height: float = 2.6
    max_columns: int = 3
    shared_axes: Literal["y", "xy", ""] = "y"


@dataclass(frozen=True)
class Conclusion:
    """The outcome of a significance test, in words.

    Attributes:
        verdict: A short answer, such as "Yes", "Withheld" or "a is better".
        text: The sentences that give the evidence.
        is_conclusive: Whether the verdict asserts a significant difference.
        question: The question that the verdict answers, if it has one.
    """

    verdict: str
    text: str
    is_conclusive: bool = False
    question: str = ""


@dataclass(frozen=True)
class Note:
    """A paragraph of text, which is highlighted if `is_warning` is true."""

    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class CircuitDrawing:
    """A circuit to draw as a diagram, with its caption."""

    title: str
    circuit: Circuit


ReportBlock = ReportTable | Figure | CircuitDrawing | Conclusion | Note | CorruptionPreview


@dataclass(frozen=True)
class Section:
    """A titled sequence of blocks, with one entry in the report's table of contents."""

    title: str
    blocks: Sequence[ReportBlock]
