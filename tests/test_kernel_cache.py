"""A cached kernel is recompiled when any of its sources changes, and no writable directory is required."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import qtlc

KERNEL = """
from qtlc.kernel_cache import define_kernel
from qtlc.engine.near import FACTOR

@define_kernel()
def scale_value(x):
    return FACTOR * x
"""
CALL = "from qtlc.engine.example import scale_value; print(scale_value(10), len(scale_value.stats.cache_hits))"


@pytest.fixture
def engine_directory(tmp_path):
    """A package with the real cache module, and a kernel whose constant is two imports away."""
    engine = tmp_path / "qtlc" / "engine"
    engine.mkdir(parents=True)
    shutil.copy(Path(qtlc.__file__).parent / "kernel_cache.py", engine.parent)
    files = {
        "../__init__": "",
        "__init__": "",
        "example": KERNEL,
        "near": "from qtlc.engine import (\n  far,\n)\nFACTOR = far.FACTOR",
        "far": "FACTOR = 2",
    }
    for name, text in files.items():
        (engine / f"{name}.py").write_text(text)
    return engine


def run_kernel(engine, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    return subprocess.check_output(
        [sys.executable, "-B", "-c", CALL], cwd=engine.parents[1], env=environment, text=True
    ).split()


def test_change_to_an_imported_file_recompiles_the_kernel(engine_directory):
    assert [run_kernel(engine_directory), run_kernel(engine_directory)] == [["20", "0"], ["20", "1"]]
    (engine_directory / "far.py").write_text("FACTOR = 3")
    assert [run_kernel(engine_directory), run_kernel(engine_directory)] == [["30", "0"], ["30", "1"]]


def test_kernel_compiles_without_a_writable_directory(engine_directory):
    blocked = engine_directory / "__pycache__"
    blocked.touch()  # a file at the directory's path blocks writes even by root
    assert run_kernel(engine_directory, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["20", "0"]


def test_no_kernel_uses_the_default_numba_cache():
    sources = Path(qtlc.__file__).parent.rglob("*.py")
    assert not [path for path in sources if "cache=True" in path.read_text()]
