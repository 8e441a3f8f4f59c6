"""A rerun executes exactly the steps that are missing or whose inputs changed."""

import errno
import shutil
from pathlib import Path

import pytest

from qtlc import UserError
from qtlc.cli import main
from qtlc.store import load_results
from tests.small_study import (
    PRETRAINING_COUNT,
    RUN_COUNT,
    SPEC,
    STEP_COUNT,
    RecordingObserver,
    read_outputs,
    read_result_rows,
    run_and_observe,
    write_table,
)

pytestmark = pytest.mark.usefixtures("without_reports")


def raise_interrupt():
    raise KeyboardInterrupt


def test_shared_pretraining_runs_once(spec_path, output_directory, expected_outputs):
    assert run_and_observe(spec_path, output_directory).step_count == STEP_COUNT
    assert read_outputs(output_directory / "small") == expected_outputs
    assert len(read_result_rows(output_directory / "small")) == RUN_COUNT


def test_no_step_reruns_in_a_moved_directory(spec_path, finished_directory, expected_outputs):
    assert run_and_observe(spec_path, finished_directory).step_count == 0
    assert read_outputs(finished_directory / "small") == expected_outputs


def test_comments_and_names_change_no_key(spec_path, finished_directory):
    spec_path.write_text("# A note\n" + SPEC.replace("quantum", "qcnn").replace('name="target"', 'name="held out"'))
    assert run_and_observe(spec_path, finished_directory).step_count == 0
    assert {(row["net"], row["test"]) for row in read_result_rows(finished_directory / "small")} == {
        ("qcnn", "held out"),
        ("classical", "held out"),
    }


def test_new_learning_rate_reruns_only_later_steps(spec_path, finished_directory, tmp_path):
    assert run_and_observe(spec_path, finished_directory, overrides={"rate": 0.01}).step_count == 2 * RUN_COUNT
    run_and_observe(spec_path, tmp_path / "fresh", overrides={"rate": 0.01})
    assert read_result_rows(finished_directory / "small") == read_result_rows(tmp_path / "fresh" / "small")
    assert run_and_observe(spec_path, finished_directory).step_count == 0  # the old results were kept


def test_additional_seed_runs_only_its_steps(spec_path, finished_directory):
    previous_rows = read_result_rows(finished_directory / "small")
    assert run_and_observe(spec_path, finished_directory, seeds=3).step_count == STEP_COUNT // 2
    assert [row for row in read_result_rows(finished_directory / "small") if row["seed"] != "2"] == previous_rows


def test_cell_results_do_not_depend_on_other_cells(spec_path, finished_directory, tmp_path):
    run_and_observe(spec_path, tmp_path / "part", only={"net": "classical", "size": 30})
    expected_rows = [
        row
        for row in read_result_rows(finished_directory / "small")
        if (row["net"], row["size"]) == ("classical", "30")
    ]
    assert read_result_rows(tmp_path / "part" / "small") == expected_rows


def test_changed_data_rerun_only_dependent_steps(spec_path, finished_directory):
    old_checkpoints = {row["checkpoint"] for row in read_result_rows(finished_directory / "small")}
    write_table(spec_path.parent / "target.csv", 3, ("ant", "bee"))
    assert run_and_observe(spec_path, finished_directory).step_count == STEP_COUNT - PRETRAINING_COUNT
    assert not old_checkpoints & {row["checkpoint"] for row in read_result_rows(finished_directory / "small")}


def test_changed_saved_checkpoint_reruns_dependent_steps(spec_path, finished_directory):
    first, second = (
        finished_directory / "small" / row["checkpoint"] for row in read_result_rows(finished_directory / "small")[:2]
    )
    spec_path.write_text(
        'study again { start saved("my.safetensors", unseen=true); test csv("target.csv", label="kind") }'
    )
    losses = []
    for checkpoint, step_count in [(first, 1), (first, 0), (second, 1)]:
        shutil.copy(checkpoint, spec_path.parent / "my.safetensors")
        assert run_and_observe(spec_path, finished_directory).step_count == step_count
        losses.append(read_result_rows(finished_directory / "again")[0]["loss"])
    assert losses == [read_result_rows(finished_directory / "small")[index]["loss"] for index in (0, 0, 1)]


def test_stale_rows_and_report_are_removed_before_training(spec_path, finished_directory):
    spec_path.write_text(SPEC.replace("dense 4", "dense 3"))
    snapshots = []
    run_and_observe(
        spec_path,
        finished_directory,
        RecordingObserver(
            0,
            lambda: snapshots.append(
                (read_result_rows(finished_directory / "small"), list(finished_directory.glob("*/*.html")))
            ),
        ),
    )
    [(interim_rows, report_paths)] = snapshots
    assert [row["net"] for row in interim_rows] == ["quantum"] * (RUN_COUNT // 2)
    assert not report_paths


def test_steps_are_reused_from_a_sibling_study(spec_path, finished_directory, expected_outputs):
    spec_path.write_text(SPEC.replace("study small", "study sibling"))
    assert run_and_observe(spec_path, finished_directory).step_count == 0
    assert read_outputs(finished_directory / "sibling") == expected_outputs


def test_keyboard_interrupt_preserves_finished_steps(spec_path, output_directory, expected_outputs):
    with pytest.raises(KeyboardInterrupt):
        run_and_observe(spec_path, output_directory, RecordingObserver(13, raise_interrupt))
    partial_results = load_results(output_directory / "small")
    assert 0 < len(partial_results.rows) == RUN_COUNT - partial_results.unfinished < RUN_COUNT
    assert run_and_observe(spec_path, output_directory).step_count == STEP_COUNT - 13
    assert read_outputs(output_directory / "small") == expected_outputs


def test_full_disk_preserves_finished_steps(spec_path, output_directory, expected_outputs, monkeypatch, capsys):
    write_bytes = Path.write_bytes

    def write_until_full(path, content):
        if len(list(output_directory.glob("small/steps/*.json"))) < 7:
            return write_bytes(path, content)
        write_bytes(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        assert main(["run", str(spec_path), "--out", str(output_directory), "--jobs", "1"]) == 1
    message = capsys.readouterr().err
    assert "No space left on device" in message and str(output_directory) in message and "same command" in message
    assert not list(output_directory.rglob("*.partial"))
    assert run_and_observe(spec_path, output_directory).step_count == STEP_COUNT - 7
    assert read_outputs(output_directory / "small") == expected_outputs


@pytest.mark.parametrize("subdirectory", ["steps", "checkpoints"])
@pytest.mark.parametrize(
    "corrupt", [lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"0" + data[-8:], lambda _: b"", None]
)
def test_corrupt_or_deleted_step_reruns(spec_path, finished_directory, expected_outputs, subdirectory, corrupt):
    path = min((finished_directory / "small" / subdirectory).iterdir())
    if corrupt:
        path.write_bytes(corrupt(path.read_bytes()))
    else:
        path.unlink()
    assert run_and_observe(spec_path, finished_directory).step_count == 1
    assert read_outputs(finished_directory / "small") == expected_outputs


def test_data_modified_during_a_run_are_rejected(spec_path, output_directory):
    def modify_data():
        write_table(spec_path.parent / "source.csv", 9)

    with pytest.raises(UserError, match="changed while the study was running"):
        run_and_observe(spec_path, output_directory, RecordingObserver(0, modify_data), jobs=2)
    assert not list(output_directory.glob("small/steps/*"))
