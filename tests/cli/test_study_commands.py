"""Tests `qtlc run`, `plan`, `report` and `new` through the command line, and `qtlc.run`."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

import qtlc
from qtlc.api.progress import ConsoleProgress
from qtlc.cli import main
from qtlc.store.checkpoint import load_checkpoint
from tests.small_study import SPEC, read_result_rows


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_quickstart_from_new_classifies_digits_offline(output_directory, capsys):
    assert main(["new"]) == 0
    assert main(["run", "quickstart.qtl"]) == 0
    table = pd.read_csv(output_directory / "transfer" / "results.csv")
    assert list(table.columns[:5]) == ["net", "rate", "c", "seed", "test"]
    assert list(table.columns[-3:]) == ["checkpoint", "converged", "total_shots"]
    assert table[["net", "seed"]].values.tolist() == [
        [net, seed] for net in ("quantum", "classical", "svm") for seed in range(5)
    ]
    mean = table[table.net == "quantum"].accuracy.mean()
    assert mean >= 0.9
    assert f"{100 * mean:.1f}" in capsys.readouterr().out
    assert load_checkpoint(output_directory / "transfer" / table.checkpoint[0]).classes == ("0", "8")
    assert (output_directory / "transfer" / "report.html").exists()


def test_new_does_not_overwrite_an_existing_file(tmp_path, capsys):
    (tmp_path / "low_data.qtl").write_text("# mine")
    assert main(["new", "low_data"]) == 2
    assert (tmp_path / "low_data.qtl").read_text() == "# mine"
    assert main(["new", "quikstart"]) == 2
    assert "did you mean `quickstart`?" in capsys.readouterr().err


def test_options_select_cells_seeds_and_studies(spec_path, finished_directory):
    spec_path.write_text(SPEC + "study other { start classical; train source; test source }")
    options = ["--study", "small", "--only", "net=quantum", "--only", "size=10", "--only", "size=30", "--seeds", "1"]
    assert main(["run", "small.qtl", *options]) == 0
    actual = [(row["net"], row["size"], row["seed"]) for row in read_result_rows(finished_directory / "small")]
    assert actual == [("quantum", "10", "0"), ("quantum", "30", "0")]
    assert not (finished_directory / "other").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--only", "nett=quantum"], "there is no axis `nett`; did you mean `net`?"),
        (["--only", "net=quantm"], "has no label `quantm`; did you mean `quantum`?"),
        (["--only", "net"], "--only takes AXIS=LABEL"),
        (["--set", "rat=1"], "did you mean `rate`?"),
        (["--study", "smal"], "did you mean `small`?"),
        (["--seeds", "0"], "--seeds takes a positive integer"),
        (["--seeds", "9999999"], "the limit is 1,000,000"),
        (["--jobs", "0"], "--jobs takes a positive integer"),
        (["--jobs", "2", "--scheduler", "tcp://127.0.0.1:1"], "give one of them"),
        (["--backend", "qiskt"], "did you mean `qiskit`?"),
        (["--backend", "qiskit", "--gpu"], "--gpu works with the native back end"),
        (["--data", "nowhere"], "nowhere is not a directory"),
        (["--out", "small.qtl"], "small.qtl"),
    ],
)
def test_invalid_option_is_reported_before_any_output(spec_path, output_directory, capsys, options, message):
    assert main(["run", "small.qtl", *options]) == 2
    assert message in capsys.readouterr().err
    assert not output_directory.exists()


def test_data_files_are_found_in_the_data_directory(spec_path, finished_directory, tmp_path):
    (tmp_path / "sets").mkdir()
    (tmp_path / "source.csv").rename(tmp_path / "sets" / "source.csv")
    assert main(["run", "small.qtl"]) == 2
    assert main(["run", "small.qtl", "--data", "sets"]) == 0


def test_formula_like_labels_are_escaped_in_csv_only(spec_path, finished_directory, capsys):
    labels = '["=SUM(A1), [b]": 10, "-1e-3": 30]'
    spec_path.write_text(SPEC.replace("[10, 30]", labels))
    assert main(["run", "small.qtl"]) == 0
    assert {row["size"] for row in read_result_rows(finished_directory / "small")} == {"'=SUM(A1), [b]", "-1e-3"}
    assert "=SUM(A1), [b]" in capsys.readouterr().out


def test_plan_counts_fits_and_weights_without_training(spec_path, output_directory, capsys):
    assert main(["plan", "small.qtl"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert " ".join(lines[0]) == "study small: 4 cells × 2 seeds = 8 runs"
    assert " ".join(lines[3]) == "12 distinct fits (of 16 asked for) and 8 distinct tests"
    quantum, classical = (
        next(line for line in lines if line[:1] == [f"net={net}"]) for net in ("quantum", "classical")
    )
    assert quantum[1:3] == [str(2 * 17 + 4), "4"] and quantum[6:8] == ["3", "6"]
    assert classical[1] == str(7 * 4 + 5)
    assert not output_directory.exists()


@pytest.mark.parametrize("directory", ["runs", "runs/small"])
def test_report_needs_no_spec_or_data(finished_directory, directory):
    expected_rows = read_result_rows(finished_directory / "small")
    for name in ("report.html", "results.csv"):
        (finished_directory / "small" / name).unlink()
    assert main(["report", directory]) == 0
    assert (finished_directory / "small" / "report.html").exists()
    assert read_result_rows(finished_directory / "small") == expected_rows


def test_run_returns_data_frames_that_match_results_csv(spec_path, finished_directory):
    results = qtlc.run(
        qtlc.load(spec_path), out=finished_directory, only={"size": [10, 30]}, set={"rate": 0.05}, progress=False
    )
    stored_rows = pd.read_csv(
        finished_directory / "small" / "results.csv", dtype={"converged": "boolean", "total_shots": "Int64"}
    )
    pd.testing.assert_frame_equal(results["small"], stored_rows)
    mean = stored_rows.query("net == 'quantum' and size == 10").accuracy.mean()
    assert results.summary("small").loc["quantum", 10, "target"]["mean"] == pytest.approx(mean)
    assert set(results.curves("small").query("curve == 'loss'").data) == {"source", "target"}
    assert "<table" in results._repr_html_() and "quantum" in repr(results)


def test_public_names_are_imported_lazily():
    assert all(callable(getattr(qtlc, name)) for name in qtlc.__all__)
    script = "import sys, qtlc.cli; qtlc.cli.main(['--version']); print({'torch', 'numpy', 'lark'} & set(sys.modules))"
    stdout = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert stdout == f"qtlc {qtlc.__version__}\nset()\n"


def test_a_library_that_reports_leaks_at_exit_finds_none():
    pytest.importorskip("triton")  # which timm loads, where torch has it
    script = "import sys, triton; from qtlc.cli import run_program; sys.argv[1:] = ['--version']; run_program()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert qtlc.__version__ in done.stdout and not done.stderr


@pytest.mark.parametrize(
    "completions", [[(60, 1), (159, 99)], [(600, 600), (1100, 1)]], ids=["slow start", "long steps"]
)
def test_remaining_time_estimate_is_within_a_factor_of_two(completions, monkeypatch, capsys):
    """Each of `completions` is a step's finish time and estimated seconds. 600 seconds of work remain."""
    progress = ConsoleProgress()
    monkeypatch.setattr("qtlc.api.progress.time", clock := SimpleNamespace(monotonic=lambda: 0))
    progress.start_study("s", 3, 600 + sum(estimated_seconds for _, estimated_seconds in completions))
    for now, estimated_seconds in completions:
        clock.monotonic = lambda now=now: now
        progress.record_progress(1, estimated_seconds)
    assert 10 <= int(re.findall(r"about (\d+) min left", capsys.readouterr().err)[-1]) <= 20
