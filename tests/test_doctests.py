"""Run the examples in the package's docstrings.

Modules are selected by a text search, so one without examples is never imported here. Each module's examples run in
an empty working directory, with the module's globals in scope.
"""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "qtlc"
OPTION_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def list_modules_with_examples():
    module_names = []
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        if ">>> " in path.read_text(encoding="utf-8"):
            parts = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
            module_names.append(".".join(parts).removesuffix(".__init__"))
    return module_names


@pytest.mark.parametrize("module_name", list_modules_with_examples())
def test_docstring_examples_produce_their_output(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QTLC_CACHE", str(tmp_path / "cache"))
    results = doctest.testmod(import_module(module_name), optionflags=OPTION_FLAGS)
    assert results.attempted > 0
    assert results.failed == 0
