"""Every example in the manual runs, every link between pages resolves, and the site lists every page and public name.

A page's `qtl`, `python` and `console` blocks run in order in one empty directory, with no data sets.
"""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

import qtlc
from qtlc.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(qtl|python|console)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def parametrize_pages(pattern):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if pattern.search(page.read_text())], ids=lambda page: page.name
    )


@parametrize_pages(BLOCK)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QTLC_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("QTLC_DATA", raising=False)
    namespace = {}
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(text)
        if language == "qtl":
            qtlc.load(title) if title else qtlc.loads(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        else:
            for command, expected_output in re.findall(r"^\$ qtlc (.*)\n((?:[^$].*\n|\n)*)", text, re.MULTILINE):
                assert main(shlex.split(command, comments=True)) == (2 if "error:" in expected_output else 0), command


LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")


@parametrize_pages(LINK)
def test_links_resolve(page):
    for path, anchor in LINK.findall(re.sub(r"```.*?```|`[^`\n]*`", "x", page.read_text(), flags=re.DOTALL)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(("page_name", "module_name"), [("api.md", "qtlc"), ("plug-in-api.md", "qtlc.components")])
def test_api_reference_lists_every_public_name(page_name, module_name):
    documented_names = re.findall(rf"^::: {module_name}\.(\w+)$", (ROOT / "docs" / page_name).read_text(), re.MULTILINE)
    assert sorted(documented_names) == sorted(import_module(module_name).__all__)


def test_site_navigation_lists_every_page():
    listed_pages = re.findall(r'"([\w-]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert sorted(listed_pages) == [page.name for page in sorted((ROOT / "docs").glob("*.md"))]
