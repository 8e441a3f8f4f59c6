"""Renders a diagram as Unicode text."""

from collections.abc import Iterator

from qtlc.drawing.diagram import BARRIER_SYMBOL, CONTROL_SYMBOL, NOT_SYMBOL, SWAP_SYMBOL, Diagram

_COLUMN_PADDING = 4
_UNBOXED_SYMBOLS = (CONTROL_SYMBOL, NOT_SYMBOL, SWAP_SYMBOL, BARRIER_SYMBOL)


def render_diagram_text(diagram: Diagram, max_width: int) -> str:
    """Render `diagram` and its caption, starting a new panel whenever a line would exceed `max_width` characters."""
    margin = len(f"q{len(diagram.last_columns) - 1} ")
    panels = [
        "\n".join(_render_panel(diagram, panel, margin))
        for panel in diagram.iterate_panels(max_width - margin, _COLUMN_PADDING)
    ]
    return "\n\n".join([*panels, diagram.caption]) + "\n"


def _render_panel(diagram: Diagram, panel: range, margin: int) -> Iterator[str]:
    """Yield the lines of `panel`: its section titles, then one line for each wire with spacer lines between them."""
    titles = " " * margin
    rows = ["" if row % 2 else f"q{row // 2}" for row in range(2 * len(diagram.last_columns) - 1)]
    rows = [row.ljust(margin) for row in rows]
    for column_indices in diagram.iterate_sections(panel):
        title = diagram.columns[column_indices[0]].title
        widths = [diagram.columns[column_index].width + _COLUMN_PADDING for column_index in column_indices]
        widths[-1] += max(0, len(title) + 4 - sum(widths))
        titles += "┌" + f" {title} ".center(sum(widths) - 2, "─") + "┐" if title else " " * sum(widths)
        for column_index, width in zip(column_indices, widths, strict=True):
            rows = [row + cell for row, cell in zip(rows, _render_column(diagram, column_index, width), strict=True)]
    return (line.rstrip() for line in ([titles, *rows] if titles.strip() else rows))


def _render_column(diagram: Diagram, column_index: int, width: int) -> Iterator[str]:
    """Yield the text of one column for each row. Even rows are wires, and odd rows are spacers."""
    glyphs = diagram.columns[column_index].glyphs
    labels = {2 * qubit: label for glyph in glyphs for qubit, label in glyph.labels.items()}
    gate_glyphs = [glyph for glyph in glyphs if not glyph.is_barrier]
    connected_rows = {row for glyph in gate_glyphs for row in range(2 * min(glyph.labels), 2 * max(glyph.labels))}
    labels |= {row + 1: BARRIER_SYMBOL for row in labels if labels[row] == labels.get(row + 2) == BARRIER_SYMBOL}
    for row in range(2 * len(diagram.last_columns) - 1):
        last_column = -1 if row % 2 else diagram.last_columns[row // 2]
        left_fill = "─" if column_index <= last_column else " "
        right_fill = "─" if column_index < last_column else " "
        if row in labels:
            text = labels[row] if labels[row] in _UNBOXED_SYMBOLS else f"[{labels[row]}]"
        elif row in connected_rows:
            text = "┼" if column_index < last_column else "│"
        else:
            text = left_fill
        left_width = (width - len(text)) // 2
        yield left_fill * left_width + text + right_fill * (width - len(text) - left_width)
