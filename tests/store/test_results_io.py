"""Stored results of every format load without loss, and a corrupt record gives a clear error."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from qtlc.cli import main
from qtlc.store import load_results, save_results
from qtlc.store.checkpoint import load_checkpoint
from qtlc.store.checksummed_json import FORMAT_VERSION
from qtlc.store.fingerprint_file import load_fingerprints, save_fingerprints
from qtlc.store.step_cache import StepCache, get_checkpoint_name
from tests.small_study import read_result_rows, run_and_observe

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1_FIXTURES = FIXTURES / "run-1"


@pytest.fixture
def format_1_directory(tmp_path):
    return shutil.copytree(FORMAT_1_FIXTURES / "stored", tmp_path / "runs" / "stored")


def test_format_1_results_load_without_loss(format_1_directory):
    results = load_results(format_1_directory)
    assert [(axis.name, axis.labels) for axis in results.axes] == [("rate", ("tame", "huge"))]
    assert [type(report).__name__ for report in results.reports] == ["Table", "Plot"]
    assert [(row.labels, row.seed, row.test) for row in results.rows] == [
        (("tame",), 0, test_name) for test_name in ("clean", "noisy")
    ]
    for row in results.rows:
        [[true_negatives, _], [_, true_positives]] = confusion = row.evaluation.confusion
        assert row.metrics["accuracy"] == pytest.approx((true_negatives + true_positives) / sum(map(sum, confusion)))
        assert row.evaluation.validation and row.sizes["qubits"] == 2
        assert (
            load_checkpoint(format_1_directory / row.checkpoint).classes == tuple(row.evaluation.classes) == ("0", "1")
        )
        step = StepCache(format_1_directory).load_step(row.key).evaluation
        assert step == replace(row.evaluation, metrics={name: row.metrics[name] for name in step.metrics})
        assert row.metrics["balanced_accuracy"] == pytest.approx(step.metrics["recall"])
        assert (
            replace(StepCache(format_1_directory).load_step(row.fits[0].key).history, budget="3 steps")
            == row.fits[0].history
        )
    assert results.rows[0].fits[0].history.curve_points == [1, 2, 3]
    assert [failure.labels for failure in results.failures] == [("huge",)]
    assert [sample.corruption for sample in results.samples] == ["gaussian_noise(0.3)"]
    assert results.provenance.spec_text == (FORMAT_1_FIXTURES / "stored.qtl").read_text()


def test_report_is_rebuilt_from_format_1(format_1_directory):
    expected_rows = read_result_rows(format_1_directory)
    assert main(["report", str(format_1_directory)]) == 0
    assert [
        {name: row[name] for name in expected_rows[0]} for row in read_result_rows(format_1_directory)
    ] == expected_rows
    assert "not finite" in (format_1_directory / "report.html").read_text()


def test_format_2_results_load_and_rebuild_their_table(tmp_path):
    directory = shutil.copytree(FIXTURES / "run-2" / "stored", tmp_path / "stored")
    expected_rows = read_result_rows(directory)
    results = load_results(directory)
    assert len(results.rows) == len(expected_rows) == 6
    assert [row.fits[0].history.budget for row in results.rows[:3]] == ["20 steps"] * 3
    for row in results.rows:
        assert StepCache(directory).load_step(row.key).evaluation == row.evaluation
        assert load_checkpoint(directory / row.checkpoint).classes == tuple(row.evaluation.classes)
    assert main(["report", str(directory)]) == 0
    assert [{name: row[name] for name in expected_rows[0]} for row in read_result_rows(directory)] == expected_rows


def test_format_3_files_are_rewritten_byte_for_byte(tmp_path):
    original_directory = FIXTURES / "run-3" / "stored"
    directory = tmp_path / "stored"
    directory.mkdir()
    save_results(directory, load_results(original_directory))
    for path in original_directory.glob("steps/*.json"):
        record = StepCache(original_directory).load_step(path.stem)
        checkpoint_bytes = None
        if record.checkpoint_digest is not None:
            checkpoint_bytes = load_checkpoint(original_directory / get_checkpoint_name(path.stem)).to_bytes()
        StepCache(directory).save_step(path.stem, record, checkpoint_bytes)
    for path in original_directory.glob("checkpoints/*.safetensors"):
        save_fingerprints(directory / "checkpoints" / path.name, load_fingerprints(path))
    paths = [path for path in original_directory.rglob("[!.]*") if path.is_file()]
    assert len(paths) == 16
    for path in paths:
        assert (directory / path.relative_to(original_directory)).read_bytes() == path.read_bytes(), path.name


def test_save_and_load_round_trip(spec_path, finished_directory, tmp_path):
    results = run_and_observe(spec_path, finished_directory).results
    save_results(tmp_path, results)
    assert load_results(tmp_path) == results


def increment_format_version(text):
    return json.dumps(json.loads(text) | {"format": FORMAT_VERSION + 1})


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[: len(text) // 2], "record.json is damaged"),
        (lambda text: text.replace('"seed":0', '"seed":1', 1), "record.json is damaged"),
        (lambda _: "", "record.json is damaged"),
        (lambda _: "[]", "record.json is damaged"),
        (lambda _: "[" * 100_000, "record.json is damaged"),
        (increment_format_version, "upgrade qtlc"),
        (None, "record.json is missing"),
    ],
)
def test_corrupt_record_gives_a_clear_error(format_1_directory, capsys, corrupt, message):
    record = format_1_directory / "record.json"
    if corrupt:
        record.write_text(corrupt(record.read_text()))
    else:
        record.unlink()
    assert main(["report", str(format_1_directory)]) == 2
    assert message in capsys.readouterr().err


def test_rerun_repairs_a_corrupt_record(spec_path, finished_directory):
    (finished_directory / "small" / "record.json").write_text("{")
    observer = run_and_observe(spec_path, finished_directory)
    assert observer.step_count == 0
    assert load_results(finished_directory / "small") == observer.results


def test_directory_without_results_gives_a_clear_error(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no results" in capsys.readouterr().err
    assert main(["report", str(tmp_path / "absent")]) == 2
    assert not list(tmp_path.iterdir())
