"""Render a report's figures as SVG and PDF. No other module of the package loads matplotlib."""

import io
import math
import textwrap
import warnings
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.lines import Line2D

from qtlc.report.document import Figure
from qtlc.report.sections.panels import MUTED_COLOR, TEXT_COLOR, shorten_label

_FIGURE_WIDTH = 7.0  # inches, which span both columns of a journal page
_CHARACTERS_PER_LINE = 100  # at that width
_LEGEND_HANDLE_WIDTH = 8  # in characters
_LEGEND_ROW_HEIGHT = 0.2  # inches
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a `$` in a user's label is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "qtlc",
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8,
    "text.color": TEXT_COLOR,
    "axes.labelcolor": TEXT_COLOR,
    "axes.edgecolor": MUTED_COLOR,
    "axes.linewidth": 0.7,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.h_pad": 0.07,
    "grid.color": "#e8eaee",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.2,
    "legend.frameon": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.labelcolor": "#4b5563",
    "ytick.labelcolor": "#4b5563",
}


def render_figure(figure: Figure) -> tuple[bytes, bytes]:
    """Return `figure` as SVG and as PDF. Neither contains a date, so equal figures give equal bytes."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the SVG's text with its own fonts
        return _serialize_figure(_draw_figure(figure))


def _serialize_figure(canvas: FigureCanvasSVG) -> tuple[bytes, bytes]:
    """Lay out `canvas`, and return it as SVG and as PDF."""
    svg_buffer = io.BytesIO()
    pdf_buffer = io.BytesIO()
    canvas.print_svg(svg_buffer, metadata={"Date": None})
    canvas.figure.set_layout_engine(None)  # the layout is the slow step, so the PDF reuses the SVG's
    canvas.figure.savefig(pdf_buffer, format="pdf", metadata={"CreationDate": None})
    return svg_buffer.getvalue(), pdf_buffer.getvalue()


def _draw_figure(figure: Figure) -> FigureCanvasSVG:
    """Draw the panels and the legend of `figure` on a new canvas."""
    row_count = math.ceil(len(figure.panels) / figure.max_columns)
    column_count = math.ceil(len(figure.panels) / row_count)
    legend_labels = [shorten_label(label) for label in figure.legend]
    legend_column_count = _count_legend_columns(legend_labels)
    legend_height = _LEGEND_ROW_HEIGHT * math.ceil(len(legend_labels) / legend_column_count)
    plot = MatplotlibFigure((_FIGURE_WIDTH, row_count * figure.panel_height + legend_height), layout="constrained")
    canvas = FigureCanvasSVG(plot)
    first_axes = None
    for index, panel in enumerate(figure.panels):
        axes = plot.add_subplot(
            row_count,
            column_count,
            index + 1,
            sharex=first_axes if "x" in figure.shared_axes else None,
            sharey=first_axes if "y" in figure.shared_axes else None,
        )
        if first_axes is None:
            first_axes = axes
        panel.draw(axes)
        axes.set_title(textwrap.fill(panel.title, _CHARACTERS_PER_LINE // column_count, max_lines=3), y=1)
        is_first_column = index % column_count == 0
        if not is_first_column and "y" in figure.shared_axes:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)
    if figure.legend:
        handles = [Line2D([], [], **style) for style in figure.legend.values()]
        plot.legend(handles, legend_labels, loc="outside upper center", ncols=legend_column_count)
    return canvas


def _count_legend_columns(labels: list[str]) -> int:
    """Return how many legend entries with `labels` fit in one row, which is at least 1."""
    widths = [_LEGEND_HANDLE_WIDTH + len(label) for label in labels]
    if sum(widths) <= _CHARACTERS_PER_LINE:
        return max(1, len(widths))
    return _CHARACTERS_PER_LINE // max(widths)
