"""A run overwrites only its own files, stores no result of a file that changed, and stops on Ctrl-C."""

import errno
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import qtlc
from qtlc.cli import main
from qtlc.study.execution.job_executor import JobExecutor
from tests.study_helpers import make_random_label_table, run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")
SPEC = 'model m { head logistic }\nstudy s { start m; train csv("t.csv"); test csv("t.csv") }'


@pytest.mark.parametrize("name", ["results.csv", "report.html", "record.json", "tables/table-01.csv"])
def test_foreign_file_is_never_overwritten(name):
    make_random_label_table(40).to_csv("t.csv", index=False)
    user_path = Path("runs/s", name)
    user_path.parent.mkdir(parents=True)
    user_path.write_text("mine")
    with pytest.raises(qtlc.UserError, match=f"{name}, which qtlc did not write"):
        run_spec_text(SPEC)
    assert [path for path in Path("runs").rglob("*") if path.is_file()] == [user_path]
    assert user_path.read_text() == "mine"


def test_modified_output_files_are_backed_up():
    make_random_label_table(40).to_csv("t.csv", index=False)
    run_spec_text(SPEC)
    original_text = Path("runs/s/results.csv").read_text()
    Path("runs/s/results.csv").write_text("annotated")
    Path("runs/s/tables/table-09.tex").write_text("mine")
    run_spec_text(SPEC)
    run_spec_text(SPEC)
    assert Path("runs/s/results.csv").read_text() == original_text
    backups = {path.name: path.read_text() for path in Path("runs").rglob("*edited*")}
    assert backups == {"results.edited.csv": "annotated", "table-09.edited.tex": "mine"}


def test_full_disk_preserves_the_previous_output_file(monkeypatch):
    make_random_label_table(40).to_csv("t.csv", index=False)
    checkpoint = run_spec_text(SPEC).checkpoint[0]
    Path("out.csv").write_text("old")
    write_bytes = Path.write_bytes

    def write_until_full(path, content):
        write_bytes(path, content[:5])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    assert main(["predict", str(checkpoint), "t.csv", "-o", "out.csv"]) == 1
    assert Path("out.csv").read_text() == "old"


def test_no_result_is_stored_for_images_modified_during_a_run(monkeypatch):
    def write_images(inverted):
        for index in range(40):
            pixels = np.random.default_rng(index).integers(0, 100, (4, 4), np.uint8) + np.uint8(150 * (index % 2))
            path = Path(f"p/{'test' if index < 10 else 'train'}/{index % 2}/{index}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(255 - pixels if inverted and index < 10 else pixels).save(path)

    def run_job_and_edit_images(self, job, splits):
        result = run_job(self, job, splits)
        write_images(inverted=True)
        return result

    write_images(inverted=False)
    spec = 'model m { head logistic }\nstudy s { start m; train folder("p"), steps=300; test folder("p") }'
    run_job = JobExecutor.run_job
    with monkeypatch.context() as patch, pytest.raises(qtlc.UserError, match="changed while it was in use"):
        patch.setattr(JobExecutor, "run_job", run_job_and_edit_images)
        run_spec_text(spec)
    write_images(inverted=False)
    assert run_spec_text(spec).accuracy[0] == 1


SLOW_FIT_SCRIPT = """
import sys
from sklearn.svm import SVC
from qtlc.cli import run_program

fit = SVC.fit
SVC.fit = lambda *arguments: (print("fitting", flush=True), fit(*arguments))[1]
sys.argv = ["qtlc", "run", "spec.qtl", "--jobs", "1"]
run_program()
"""


def test_sigint_stops_a_step_inside_a_native_library(capsys):
    rng = np.random.default_rng(0)
    np.savez("d.npz", X=rng.normal(size=(150_000, 10)), y=rng.integers(0, 2, 150_000))
    Path("spec.qtl").write_text('model m { head svm(rbf) }\nstudy s { start m; train arrays("d.npz") }')
    assert main(["plan", "spec.qtl"]) == 0
    assert " min with" in capsys.readouterr().out
    with subprocess.Popen([sys.executable, "-c", SLOW_FIT_SCRIPT], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "fitting\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 1  # the fit itself takes many minutes
        finally:
            process.kill()
