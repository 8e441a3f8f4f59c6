"""Render a report's tables as CSV and LaTeX."""

import re
import unicodedata

from qtlc.report.document import ReportTable, TableCell
from qtlc.store import format_csv


def _get_greek_letter_name(letter: str) -> str:
    """Return the name of the LaTeX command for the lowercase Greek `letter`."""
    return unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")


_UNIT_SUFFIX = re.compile(r" \((%|points)\)")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\, LaTeX would read these as its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "–": "--",
        "\n": " ",
        "\r": " ",
    }
    | {letter: f"$\\{_get_greek_letter_name(letter)}$" for letter in "αβγδεζηθκλμνξπρστφχψω"}
)


def render_csv(table: ReportTable) -> str:
    """Return `table` as CSV, with unrounded numbers and with fractions instead of percentages.

    A numeric column becomes one CSV column for each key of its cells' `values`, such as the ends of an interval.
    """
    header: list[object] = []
    rows: list[list[object]] = [[] for _ in table.rows]
    for column_index, heading in enumerate(table.header):
        cells = [row[column_index] for row in table.rows]
        suffixes = list(dict.fromkeys(suffix for cell in cells for suffix in cell.values))
        if suffixes:
            header += [f"{_UNIT_SUFFIX.sub('', heading)} {suffix}".strip() for suffix in suffixes]
            for row, cell in zip(rows, cells, strict=True):
                row.extend(cell.values.get(suffix) for suffix in suffixes)
        else:
            header.append(heading)
            for row, cell in zip(rows, cells, strict=True):
                row.append(cell.text)
    return format_csv([header, *rows])


def render_latex(table: ReportTable, label: str) -> str:
    """Return `table` as a LaTeX float that shrinks to the text width. Its reference is `tab:` followed by `label`."""
    alignment = "".join("r" if table.is_numeric(index) else "l" for index in range(len(table.header)))
    caption = _escape_latex(f"{table.title}. {table.note}".strip())
    safe_label = re.sub("[^A-Za-z0-9]+", "-", label)
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{safe_label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(map(_escape_latex, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_render_latex_cell, row)) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _render_latex_cell(cell: TableCell) -> str:
    text = _escape_latex(cell.text)
    if cell.is_bold:
        text = rf"\textbf{{{text}}}"
    return f"{text} {_escape_latex(cell.detail)}".strip()


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)
