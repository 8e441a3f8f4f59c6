"""An installed package's components work wherever the built-in ones do. Each command runs in a separate process."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from tests.targets.routes import execute_source

MANUAL_PAGE = Path(__file__).parents[2] / "docs" / "plug-ins.md"
SPEC = """
data d = clouds(160)
model m {
  features centre
  layer front { gain offset=0.5 }
  qubits 3; encode angle(ry); layer back { apply ry, on=each }; measure Z(live)
  head centroid; loss focal(gamma=1)
}
study s {
  seeds SEEDS
  start m; train d, optimizer=adamax(0.05), steps=20; test d, name="before"
  freeze front; train d, optimizer=adamax(0.05), steps=20; test d, name="after"
}
"""
# One process runs all three, because starting it takes longer than the studies.
RUN_SCRIPT = """
import qtlc
for spec, out in [("spec.qtl", "runs"), ("more.qtl", "uninterrupted"), ("plug-ins.qtl", "manual")]:
    qtlc.run(spec, out, jobs=1, progress=False)
"""


def install_test_package(directory):
    shutil.copytree(Path(__file__).with_name("plug_in"), directory / "site")
    (directory / "spec.qtl").write_text(SPEC.replace("SEEDS", "2"))
    (directory / "more.qtl").write_text(SPEC.replace("SEEDS", "4"))


def install_manual_package(directory):
    """Write the package and the spec of the manual page, with `_2` after each keyword that the test package has."""
    page = re.sub(r"\b(centre|gain|focal|adamax)\b", r"\1_2", MANUAL_PAGE.read_text())
    blocks = re.findall(r"^```(\w+).*?\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    source = "\n\n".join(text for language, text in blocks if language == "python")
    (directory / "site/my_components.py").write_text(source)
    (directory / "plug-ins.qtl").write_text(dict(blocks)["text"])
    project = tomllib.loads(dict(blocks)["toml"])["project"]
    metadata_directory = directory / "site/my_components-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    entries = [f"{name} = {target}" for name, target in project["entry-points"]["qtlc.components"].items()]
    (metadata_directory / "entry_points.txt").write_text("\n".join(["[qtlc.components]", *entries]))
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 120)
    np.savetxt(directory / "points.txt", np.column_stack([rng.normal(size=(120, 3)) + 3 * labels[:, None], labels]))


def run_python(directory, *arguments, site="site"):
    search_path = os.pathsep.join(filter(None, [str(directory / site), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path, "QTLC_CACHE": str(directory / "cache")}
    return subprocess.run([sys.executable, *arguments], cwd=directory, env=environment, text=True, capture_output=True)


def run_command(directory, *arguments):
    process = run_python(directory, "-m", "qtlc", *arguments)
    assert process.returncode == 0, process.stderr
    return process


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with both packages and the finished runs of RUN_SCRIPT."""
    path = tmp_path_factory.mktemp("plug_in")
    install_test_package(path)
    install_manual_package(path)
    process = run_python(path, "-c", RUN_SCRIPT)
    assert process.returncode == 0, process.stderr
    np.save(path / "new.npy", np.array([[0.1, -0.2, 0.0], [3.0, 2.5, 3.2], [1.0, 2.0, 1.4]]))
    return path


def read_rows(study_directory):
    rows = pd.read_csv(study_directory / "results.csv")
    return rows.assign(checkpoint=[str(study_directory / path) for path in rows.checkpoint])


def test_the_manuals_components_learn_separable_classes(directory):
    rows = read_rows(directory / "manual/plug_ins")
    assert len(rows) == 4
    assert rows.accuracy.min() > 0.8


def test_plug_ins_train_and_freeze(directory):
    rows = read_rows(directory / "runs/s")
    before, after = (load_file(path) for path in rows[rows.seed == 0].checkpoint)
    changed_names = {name for name in before if not np.array_equal(before[name], after[name])}
    assert rows.accuracy.min() > 0.8
    assert [name for name in before if name.endswith("factors")] == ["stages.0.factors"]
    assert "stages.0.factors" not in changed_names
    assert any(name.startswith("stages.1") for name in changed_names)


def test_a_study_with_plug_ins_resumes_on_two_workers(directory):
    shutil.copytree(directory / "runs", directory / "resumed")
    process = run_command(directory, "run", "more.qtl", "--jobs", "2", "--out", "resumed")
    assert "reusing 8 of 16 steps" in process.stdout + process.stderr
    expected = (directory / "uninterrupted/s/results.csv").read_bytes()
    assert (directory / "resumed/s/results.csv").read_bytes() == expected


def test_the_exported_module_gives_the_same_predictions_without_the_package(directory):
    checkpoint_path = read_rows(directory / "runs/s").checkpoint[1]
    predictions = pd.read_csv(StringIO(run_command(directory, "predict", checkpoint_path, "new.npy").stdout))
    module = execute_source(run_command(directory, "compile", checkpoint_path, "--to", "qiskit").stdout)
    assert list(predictions.label[:2]) == [0, 1]
    probabilities = module["predict_proba"](np.load(directory / "new.npy"))
    np.testing.assert_allclose(probabilities, predictions.filter(like="p("), atol=1e-4)


def test_loading_a_checkpoint_names_its_missing_package(directory):
    checkpoint_path = read_rows(directory / "runs/s").checkpoint[0]
    process = run_python(directory, "-m", "qtlc", "predict", checkpoint_path, "new.npy", site="nowhere")
    assert process.returncode
    assert "qtlc-toys" in process.stderr
    assert "Traceback" not in process.stderr


def test_content_keys_depend_on_the_version_and_source_of_a_plug_in(tmp_path):
    install_test_package(tmp_path)
    script = "import qtlc, qtlc.ir.records as r; print(r.compute_content_key(qtlc.load('spec.qtl').model('m')))"
    keys = [run_python(tmp_path, "-c", script).stdout for _ in range(2)]
    for name, old_text, new_text in [
        ("qtlc_toys/gain.py", "+ offset", "- offset"),
        ("qtlc_toys-1.0.dist-info/METADATA", "1.0", "2"),
    ]:
        path = tmp_path / "site" / name
        path.write_text(path.read_text().replace(old_text, new_text))
        keys.append(run_python(tmp_path, "-c", script).stdout)
    assert all(keys)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
