"""Renders a diagram as SVG or PNG with matplotlib. All lengths are in character widths of the monospaced font."""

from dataclasses import replace
from io import BytesIO
from itertools import accumulate
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch

from qtlc.diagnostics import UserError
from qtlc.drawing.diagram import CONTROL_SYMBOL, NOT_SYMBOL, SWAP_SYMBOL, Diagram, Glyph

MAX_GLYPHS = 3000

_FONT_SIZE_POINTS = 9
_CHARACTER_WIDTH_INCHES = 0.602 * _FONT_SIZE_POINTS / 72
_ROW_HEIGHT = 4.2
_LEFT_MARGIN = 6.0
_HEADING_HEIGHT = 5.5
_CAPTION_HEIGHT = 5.5
_COLUMN_PADDING = 3
_LINE_COLOR = "#263238"
_FILL_COLORS = {"input": "#d3e8f7", "trainable": "#fde3bd", "constant": "#e6e9eb", "measurement": "#d5eed8"}
_STYLE: dict[Any, Any] = {
    "font.family": "monospace",
    "font.size": _FONT_SIZE_POINTS,
    "text.color": _LINE_COLOR,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "qtlc",
}


def render_diagram_image(diagram: Diagram, image_format: str, max_width: int) -> bytes:
    """Render `diagram` as an image.

    Args:
        diagram: The layout of the circuit.
        image_format: "svg" or "png".
        max_width: The number of characters at which the diagram wraps.

    Returns:
        The contents of the image file.

    Raises:
        UserError: If the diagram has more than `MAX_GLYPHS` glyphs.
    """
    glyph_count = sum(len(column.glyphs) for column in diagram.columns)
    if glyph_count > MAX_GLYPHS:
        raise UserError(
            f"an image is limited to {MAX_GLYPHS:,} gates and blocks, and this has {glyph_count:,}; draw it as text"
        )
    with rc_context(_STYLE):
        figure = Figure()
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        top = 0.0
        right = max(map(len, diagram.caption.splitlines())) + 2.0
        for panel in diagram.iterate_panels(max_width, _COLUMN_PADDING):
            right = max(right, _draw_panel(axes, diagram, panel, top + _HEADING_HEIGHT) + 1)
            top += _HEADING_HEIGHT + _ROW_HEIGHT * len(diagram.last_columns)
        axes.text(1, top, diagram.caption, va="top", linespacing=1.4)
        axes.set(xlim=(0, right), ylim=(top + _CAPTION_HEIGHT, 0))
        figure.set_size_inches(right * _CHARACTER_WIDTH_INCHES, (top + _CAPTION_HEIGHT) * _CHARACTER_WIDTH_INCHES)
        buffer = BytesIO()
        dpi = min(160, 8000 / max(figure.get_size_inches()))
        figure.savefig(buffer, format=image_format, dpi=dpi, metadata={"Date": None} if image_format == "svg" else None)
    return buffer.getvalue()


def _draw_panel(axes: Axes, diagram: Diagram, panel: range, top: float) -> float:
    """Draw the columns in `panel` with qubit 0 at height `top`, and return the x coordinate of their right edge."""
    left = _LEFT_MARGIN
    column_centers: dict[int, float] = {}
    for column_indices in diagram.iterate_sections(panel):
        title = diagram.columns[column_indices[0]].title
        column_widths = [diagram.columns[column_index].width + _COLUMN_PADDING for column_index in column_indices]
        edges = [0, *accumulate(column_widths)]
        section_width = max(edges[-1], len(title)) + (2 if title else 0)
        column_centers |= {
            column_index: left + (section_width - edges[-1] + edges[offset] + edges[offset + 1]) / 2
            for offset, column_index in enumerate(column_indices)
        }
        if title:
            height = _ROW_HEIGHT * len(diagram.last_columns) + 2.2
            _draw_box(
                axes,
                left + 0.4,
                top - 4.4,
                section_width - 0.8,
                height,
                facecolor="#f7f8fa",
                edgecolor="#b0bec5",
                zorder=0,
            )
            axes.text(left + section_width / 2, top - 3, title, ha="center", va="center", weight="bold")
        left += section_width
    for qubit, last_column in enumerate(diagram.last_columns):
        y = top + _ROW_HEIGHT * qubit
        axes.text(_LEFT_MARGIN - 1.5, y, f"q{qubit}", ha="right", va="center")
        if last_column >= panel.start:
            axes.plot(
                [_LEFT_MARGIN - 1, column_centers.get(last_column, left)],
                [y, y],
                color="#78909c",
                linewidth=0.8,
                zorder=1,
            )
    for column_index in panel:
        for glyph in diagram.columns[column_index].glyphs:
            skipped_qubits = set(range(min(glyph.labels), max(glyph.labels))) - set(glyph.labels)
            would_hide_wire = any(diagram.last_columns[qubit] > column_index for qubit in skipped_qubits)
            _draw_glyph(
                axes, replace(glyph, box_text="") if would_hide_wire else glyph, column_centers[column_index], top
            )
    return left


def _draw_glyph(axes: Axes, glyph: Glyph, x: float, top: float) -> None:
    def draw_labeled_box(text: str, upper: float, lower: float) -> None:
        width = max(map(len, glyph.labels.values())) + 1.4
        height = lower - upper + 2.7
        _draw_box(
            axes,
            x - width / 2,
            upper - 1.35,
            width,
            height,
            facecolor=_FILL_COLORS[glyph.kind],
            edgecolor=_LINE_COLOR,
            zorder=3,
        )
        axes.text(x, (upper + lower) / 2, text, ha="center", va="center", linespacing=1.4, zorder=4)

    y_range = [top + _ROW_HEIGHT * min(glyph.labels), top + _ROW_HEIGHT * max(glyph.labels)]
    if glyph.is_barrier:
        for y in (top + _ROW_HEIGHT * qubit for qubit in glyph.labels):
            axes.plot(
                [x, x],
                [y - _ROW_HEIGHT / 2, y + _ROW_HEIGHT / 2],
                color=_LINE_COLOR,
                linewidth=1.0,
                linestyle="--",
                zorder=2,
            )
        return
    if glyph.box_text:
        draw_labeled_box(glyph.box_text, *y_range)
        return
    line_style: dict[str, Any] = {"color": _LINE_COLOR, "linewidth": 1.0, "zorder": 2}
    if len(glyph.labels) > 1:
        axes.plot([x, x], y_range, **line_style)
    for qubit, label in glyph.labels.items():
        y = top + _ROW_HEIGHT * qubit
        if label == CONTROL_SYMBOL:
            axes.add_patch(Circle((x, y), 0.45, **line_style))
        elif label == NOT_SYMBOL:
            axes.add_patch(Circle((x, y), 0.9, fill=False, **line_style))
            axes.plot([x, x], [y - 0.9, y + 0.9], [x - 0.9, x + 0.9], [y, y], **line_style)
        elif label == SWAP_SYMBOL:
            axes.plot([x - 0.6, x + 0.6], [y - 0.6, y + 0.6], [x - 0.6, x + 0.6], [y + 0.6, y - 0.6], **line_style)
        else:
            draw_labeled_box(label, y, y)


def _draw_box(axes: Axes, x: float, y: float, width: float, height: float, **style: Any) -> None:
    axes.add_patch(FancyBboxPatch((x, y), width, height, "round,pad=0,rounding_size=0.5", linewidth=0.7, **style))
