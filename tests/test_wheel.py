"""A built wheel contains every file of the package, and runs outside the source tree."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORIES = {"qtlc": "qtlc", "grammar": "qtlc/grammar", "specs": "qtlc/specs"}


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Build the wheel from a copy of the source, so that no build files are left behind, and unpack it."""
    source = tmp_path_factory.mktemp("source")
    output_directory = tmp_path_factory.mktemp("wheel")
    for name in PACKAGE_DIRECTORIES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = f"from setuptools.build_meta import build_wheel; build_wheel({str(output_directory)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(output_directory.glob("*.whl"))) as wheel:
        wheel.extractall(output_directory / "site")
    return output_directory / "site"


def test_wheel_contains_all_files_and_runs_a_new_study(site_directory, tmp_path):
    for name, installed in PACKAGE_DIRECTORIES.items():
        files = (path for path in (ROOT / name).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        assert [
            path for path in files if not (site_directory / installed / path.relative_to(ROOT / name)).exists()
        ] == []

    def run_python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site_directory), "QTLC_CACHE": str(tmp_path / "cache")}
        process = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    assert str(site_directory) in run_python("-c", "import qtlc.grammar; print(qtlc.grammar.__file__)")
    run_python("-m", "qtlc", "new")
    run_python("-m", "qtlc", "run", "quickstart.qtl", "--seeds", "1")
    assert (tmp_path / "runs/transfer/report.html").exists()
