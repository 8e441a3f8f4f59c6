"""Write a study's report to disk: one HTML page, and a separate file for each table and figure."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from qtlc.report.document import CircuitDrawing, Figure, ReportBlock, ReportTable
from qtlc.report.rendering.page import NumberedBlock, render_page
from qtlc.report.rendering.tables import render_csv, render_latex
from qtlc.report.sections.outline import build_sections
from qtlc.store import load_results
from qtlc.store.manifest import REPORT_FILE, list_report_files, write_managed_files

_CIRCUIT_WIDTH = 130  # in characters


def write_report(study_directory: Path) -> Path:
    """Write `report.html`, `tables/` and `figures/` from the results in `study_directory`, and return the page's path.

    Files that only an earlier report had are removed.
    """
    results = load_results(study_directory)
    block_counts: Counter[type] = Counter()
    files: dict[str, bytes] = {}
    sections = []
    for section in build_sections(results):
        numbered_blocks = []
        for block in section.blocks:
            block_counts[type(block)] += 1
            numbered_block = _render_block(block, block_counts[type(block)], results.name)
            for extension, content in numbered_block.files.items():
                files[f"{numbered_block.stem}.{extension}"] = content
            numbered_blocks.append(numbered_block)
        sections.append((section.title, numbered_blocks))
    files[REPORT_FILE] = render_page(results, sections).encode()
    write_managed_files(study_directory, files)
    remove_report(study_directory, exclude=files)
    return study_directory / REPORT_FILE


def remove_report(study_directory: Path, exclude: Collection[str] = ()) -> None:
    """Delete the files that `write_report` wrote, except the relative paths in `exclude`. The user's files stay."""
    for relative_path in list_report_files(study_directory):
        if relative_path not in exclude:
            (study_directory / relative_path).unlink()


def _render_block(block: ReportBlock, number: int, study_name: str) -> NumberedBlock:
    """Return `block` with the content of its files. Matplotlib is loaded only if a block needs it."""
    match block:
        case ReportTable():
            latex = render_latex(block, f"{study_name}-{number:02}")
            files = {"csv": render_csv(block).encode(), "tex": latex.encode()}
            return NumberedBlock(block, number, f"tables/table-{number:02}", files)
        case Figure():
            from qtlc.report.rendering.figures import render_figure

            svg, pdf = render_figure(block)
            return NumberedBlock(block, number, f"figures/figure-{number:02}", {"svg": svg, "pdf": pdf})
        case CircuitDrawing():
            from qtlc.drawing.diagram import build_diagram
            from qtlc.drawing.figure import render_diagram_image

            svg = render_diagram_image(build_diagram(block.circuit), "svg", _CIRCUIT_WIDTH)
            return NumberedBlock(block, number, f"figures/circuit-{number:02}", {"svg": svg})
        case _:
            return NumberedBlock(block, number)
