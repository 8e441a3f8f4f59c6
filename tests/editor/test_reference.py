"""The generated reference and the checker's page, which must cover every built-in, warning and control."""

from pathlib import Path

from qtlc.diagnostics.records import WARNING_CODES
from qtlc.editor.entries import list_builtin_entries
from qtlc.editor.reference import render_reference
from qtlc.ir.reports import CONTROL_NAMES

DOCS = Path(__file__).parents[2] / "docs"


def test_reference_page_is_up_to_date():
    hint = "run: python -m qtlc.editor.reference docs/reference.md"
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == render_reference(), hint


def test_every_entry_has_a_summary_sentence():
    assert [entry.name for entry in list_builtin_entries() if not entry.summary.endswith(".")] == []


def test_checker_page_lists_every_warning_and_control():
    page = (DOCS / "checker.md").read_text(encoding="utf-8")
    assert [name for name in (*WARNING_CODES, *CONTROL_NAMES) if f"| `{name}` |" not in page] == []
