"""Render the HTML page of a report. The page embeds its style sheet and images, and runs no script."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qtlc.diagnostics import format_count
from qtlc.report.document import CircuitDrawing, Conclusion, Figure, Note, ReportBlock, ReportTable
from qtlc.store import CorruptionPreview, StudyResults

_MAX_LISTED_STEPS = 200
_BLOCK_KINDS = {
    ReportTable: "table",
    Figure: "figure",
    CircuitDrawing: "circuit",
    Conclusion: "conclusion",
    Note: "note",
    CorruptionPreview: "corruption",
}


@dataclass(frozen=True)
class NumberedBlock:
    """A block with its number and its rendered files.

    Attributes:
        block: The content.
        number: Its 1-based index among the report's blocks of the same type.
        stem: The path of its files relative to the page, without an extension.
        files: The content of each file, by extension.
    """

    block: ReportBlock
    number: int
    stem: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        """The name by which the template selects the block's markup."""
        return _BLOCK_KINDS[type(self.block)]

    @property
    def svg_base64(self) -> str:
        """The SVG file of a figure or circuit, encoded for a data URL."""
        return b64encode(self.files["svg"]).decode()


def render_page(results: StudyResults, sections: Sequence[tuple[str, Sequence[NumberedBlock]]]) -> str:
    """Return the HTML page for the (title, blocks) pairs in `sections`, followed by the provenance of `results`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("qtlc.report.rendering", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    steps = list(dict.fromkeys(map(_format_stored_value, results.provenance.steps)))
    return environment.get_template("page.html.jinja").render(
        results=results,
        provenance=results.provenance,
        counts=_list_counts(results),
        sections=sections,
        steps=steps[:_MAX_LISTED_STEPS],
        omitted_step_count=max(0, len(steps) - _MAX_LISTED_STEPS),
    )


def _list_counts(results: StudyResults) -> list[str]:
    """Return the numbers of cells, seeds, folds, results and fits, as phrases for the page header."""
    cells = {row.labels for row in results.rows} | {failure.labels for failure in results.failures}
    fit_keys = {fit.key for row in results.rows for fit in row.fits}
    counts = [format_count(len(cells), "cell"), format_count(results.seeds, "seed")]
    if results.folds:
        counts.append(format_count(results.folds, "fold"))
    return [*counts, format_count(len(results.rows), "result"), format_count(len(fit_keys), "distinct fit")]


def _format_stored_value(value: object) -> str:
    """Return the JSON form of an IR record as one line. A circuit's gates are omitted, because the spec has them."""
    if isinstance(value, list):
        return f"[{', '.join(map(_format_stored_value, value))}]"
    if not isinstance(value, dict):
        return str(value)
    if value.get("type") == "Circuit":
        return "Circuit(…)"
    arguments = [
        f"{name}={_format_stored_value(field_value)}"
        for name, field_value in value.items()
        if name != "type" and field_value not in (None, [])
    ]
    return f"{value.get('type', '')}({', '.join(arguments)})"
