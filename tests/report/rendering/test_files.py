"""The files and the terminal summary of a report."""

import base64
import csv
import io
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from importlib.resources import files
from xml.etree import ElementTree

import pytest
from rich.console import Console

from qtlc.elaborate import loads
from qtlc.ir import reports
from qtlc.report import remove_report, render_summary, write_report
from qtlc.report.document import Figure, ReportTable
from qtlc.report.sections.outline import build_sections
from qtlc.store import CorruptionPreview, Failure, Provenance, StudyResults, save_results
from tests.report.synthetic import generate_accuracy, generate_noise, make_results, make_row, make_sweep_results

MARKUP, FORMULA, TEX, STYLE = "<script>alert(1)</script>", "=1+1", r"[x] $\frac_{ & 50% #~^ π", "_[bold]b[/]"
SPECIAL_LABELS = (MARKUP, FORMULA, TEX, STYLE)


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.links = []
        self.sources = []
        self.text = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name == "href"]
        self.sources += [value for name, value in attributes if name == "src"]

    def handle_data(self, data):
        self.text += data


def write_and_parse_page(directory, results):
    save_results(directory, results)
    return ParsedPage(write_report(directory))


def render_summary_text(results):
    console = Console(file=io.StringIO(), width=200)
    console.print(render_summary(results))
    return console.file.getvalue()


@pytest.fixture(scope="module")
def special_label_report(tmp_path_factory):
    results = replace(
        make_sweep_results(3, generate_accuracy, net=SPECIAL_LABELS),
        name=MARKUP,
        failures=(Failure((TEX,), 3, "train", MARKUP),),
        samples=(CorruptionPreview(MARKUP, MARKUP, "AAAA", "AAAA"),),
        provenance=Provenance(
            MARKUP, MARKUP, {MARKUP: MARKUP}, warnings=[MARKUP], notes=[MARKUP], steps=[{"type": MARKUP}]
        ),
    )
    directory = tmp_path_factory.mktemp("special_label_report")
    return directory, write_and_parse_page(directory, results), results


def test_page_is_self_contained_and_its_links_resolve(special_label_report):
    directory, page, _ = special_label_report
    assert not page.tags & {"script", "link", "iframe"}
    assert all(label in page.text for label in SPECIAL_LABELS)
    assert len(page.sources) == 6
    assert all(source.startswith("data:image/") for source in page.sources)
    assert all(link.startswith("#") or (directory / link).is_file() for link in page.links)


def test_figures_are_vectors_and_keep_labels_as_text(special_label_report):
    directory, page, _ = special_label_report
    assert base64.b64decode(page.sources[0].partition(",")[2]) == (directory / "figures/figure-01.svg").read_bytes()
    for number in (1, 3):
        assert set(SPECIAL_LABELS) <= set(
            ElementTree.parse(directory / f"figures/figure-0{number}.svg").getroot().itertext()
        )
    pdf = (directory / "figures/figure-01.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/Subtype /Image" not in pdf


def test_csv_has_unrounded_fractions_and_escapes_formulas(special_label_report):
    with (special_label_report[0] / "tables/table-01.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["net"] for row in rows] == [MARKUP, f"'{FORMULA}", TEX, STYLE]
    assert float(rows[0]["Accuracy"]) == pytest.approx(
        sum(generate_accuracy(MARKUP, seed) for seed in range(3)) / 3, abs=1e-14
    )
    assert float(rows[0]["Accuracy low"]) < float(rows[0]["Accuracy"]) < float(rows[0]["Accuracy high"])


def test_latex_escapes_labels(special_label_report):
    escaped = r"{[}x{]} \$\textbackslash{}frac\_\{ \& 50\% \#\textasciitilde{}\textasciicircum{} $\pi$ &"
    assert escaped in (special_label_report[0] / "tables/table-01.tex").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(special_label_report, tmp_path):
    body = "".join(path.read_text(encoding="utf-8") for path in special_label_report[0].glob("tables/*.tex"))
    document = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}" + f"\n{body}" + r"\end{document}"
    )
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, input="", capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout


def test_terminal_summary_prints_labels_verbatim(special_label_report):
    assert all(label in render_summary_text(special_label_report[2]) for label in SPECIAL_LABELS)


def test_report_package_imports_no_heavy_library():
    heavy = "{'matplotlib', 'scipy.stats', 'pandas', 'torch'}"
    script = f"import sys, qtlc.report; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_failed_flagged_and_unfinished_runs_are_named(tmp_path):
    rows = [make_row(["a"], 0, 0.5, flags=["It collapsed to class 8."]), make_row(["b"], 0, 0.9)]
    failures = (Failure(("b",), 1, "train target", "The loss became NaN."),)
    results = make_results(
        ["net"], rows, failures=failures, unfinished=1, reports=(reports.Compare(reports.Scope(), "net"),)
    )
    text = write_and_parse_page(tmp_path, results).text
    for expected in ("1 run failed: net=b, seed 1", "The loss became NaN.", "It collapsed", "1 run unfinished"):
        assert expected in text
    assert "1 of 2 results" in render_summary_text(results)


def test_new_report_removes_stale_files_and_keeps_user_files(tmp_path):
    write_and_parse_page(
        tmp_path, replace(make_sweep_results(1, generate_accuracy, net="ab"), reports=(reports.Table(reports.Scope()),))
    )
    (tmp_path / "tables/mine.csv").touch()
    assert "No test has finished" in write_and_parse_page(tmp_path, make_results([], [])).text
    assert [path.name for path in tmp_path.glob("tables/*")] == ["mine.csv"]
    remove_report(tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_study_without_report_statements_gets_default_sections():
    results = make_sweep_results(2, generate_accuracy, net="ab", size="12")
    results = replace(results, rows=[replace(row, model=row.labels[0]) for row in results.rows])
    titles = [section.title for section in build_sections(results)]
    assert titles[1:5] == [
        "Accuracy by size and net",
        "Accuracy compared across net",
        "Loss during training",
        "Confusion matrices",
    ]


def make_low_data_results(is_finished):
    study = loads((files("qtlc.specs") / "low_data.qtl").read_text(encoding="utf-8")).study("low_data")
    runs = [(cell.labels, seed) for cell in study.cells for seed in range(2) if is_finished(cell.labels, seed)]
    rows = tuple(
        make_row(labels, seed, generate_accuracy(labels, seed), model=labels[2], sizes={"weights": int(labels[1])})
        for labels, seed in runs
    )
    return StudyResults(study.name, study.axes, 2, rows, study.reports)


def test_low_data_spec_gives_the_published_tables_and_figures():
    blocks = [block for section in build_sections(make_low_data_results(lambda *_: True)) for block in section.blocks]
    sizes, *best_tables = [block for block in blocks if isinstance(block, ReportTable)][:15]
    assert (sizes.header[:3], len(sizes.rows)) == (["n", "net", "Weights"], 10)
    tasks = ("I", "II", "III", "IV", "V", "VI", "VII")
    assert [table.title for table in best_tables] == [
        f"Accuracy (%), task = {task}, n = {n}" for task in tasks for n in "34"
    ]
    assert best_tables[0].header == ["size", "QCNN-N", "QCNN-Z", "QCNN-G", "CCNN-A", "CCNN-B"]
    figures = [[panel.title for panel in block.panels] for block in blocks if isinstance(block, Figure)]
    assert figures[:7] == [["n = 3", "n = 4"]] * 7


@pytest.mark.parametrize(
    "is_finished",
    [
        lambda labels, seed: labels[0] == "I" and labels[4] == "40",
        lambda labels, seed: labels[:3] == ("I", "3", "QCNN-Z") and seed == 0,
        lambda labels, seed: generate_noise("lost", labels, seed) > 1.5,
    ],
    ids=["one size", "one seed", "most runs missing"],
)
def test_every_report_kind_handles_missing_runs(tmp_path, is_finished):
    results = make_low_data_results(is_finished)
    scope = reports.Scope(where=(("m", ("1",)), ("task", ("I",)), ("n", ("3",))))
    extra_reports = [reports.Plot(scope, kind) for kind in ("curves", "boxes", "bloch", "gradients")]
    extra_reports += [reports.Compare(scope, "size", "12000"), reports.Compare(reports.Scope("auc"), "n")]
    # The spec repeats each kind of report for many subsets of its cells, and rendering one of each kind is enough.
    spec_reports = {(type(report), getattr(report, "kind", None)): report for report in results.reports}
    results = replace(results, reports=(*spec_reports.values(), *extra_reports))
    assert f"{len(results.rows)} results" in write_and_parse_page(tmp_path, results).text
    assert render_summary_text(results)
