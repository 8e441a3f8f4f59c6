"""A failed fit affects only its own run, and an invalid spec is rejected before any training."""

import pytest

import qtlc
from qtlc import training
from qtlc.cli import main
from tests.small_study import RUN_COUNT, SPEC, STEP_COUNT, read_outputs, read_result_rows, run_and_observe

DIVERGING_SPEC = """
data table = csv("source.csv", label="kind")
model net { dense 4; dense 4; head linear }
study diverging {
  sweep rate = [small: 0.01, huge: 1e30]; seeds 1
  start net
  train table, optimizer=sgd(rate), steps=20
  test table
}
"""


def test_diverged_fit_is_reported_and_other_runs_finish(spec_path, output_directory, capsys):
    spec_path.write_text(DIVERGING_SPEC)
    for _ in range(2):  # the rerun trains nothing, and still reports the failure
        assert main(["run", str(spec_path), "--out", str(output_directory)]) == 1
        stderr = capsys.readouterr().err
        assert "failed: rate=huge, seed 0: train table (line 7): the fit diverged" in stderr
        assert [row["rate"] for row in read_result_rows(output_directory / "diverging")] == ["small"]
        assert "diverged" in (output_directory / "diverging" / "report.html").read_text()
    assert "running" not in stderr


@pytest.mark.usefixtures("without_reports")
def test_run_warns_of_a_failed_fit(spec_path, output_directory):
    spec_path.write_text(DIVERGING_SPEC)
    with pytest.warns(UserWarning, match="failed"):
        results = qtlc.run(spec_path, output_directory, progress=False)
    assert results.failures[["study", "cell", "seed"]].values.tolist() == [["diverging", "rate=huge", 0]]


def test_report_is_written_when_every_fit_fails(spec_path, output_directory):
    spec_path.write_text(DIVERGING_SPEC)
    assert main(["run", str(spec_path), "--out", str(output_directory), "--only", "rate=huge"]) == 1
    assert read_result_rows(output_directory / "diverging") == []
    assert "diverged" in (output_directory / "diverging" / "report.html").read_text()


@pytest.mark.usefixtures("without_reports")
def test_memory_error_fails_the_step_and_is_retried_by_the_next_run(
    spec_path, output_directory, expected_outputs, monkeypatch
):
    train = training.train_model

    def train_without_memory(checkpoint, step, splits, context, *arguments, **options):
        if context.seed == 1:
            raise MemoryError("Unable to allocate")
        return train(checkpoint, step, splits, context, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(training, "train_model", train_without_memory)
        results = run_and_observe(spec_path, output_directory).results
    assert len(results.rows) == len(results.failures) == RUN_COUNT // 2
    assert "MemoryError: Unable to allocate" in results.failures[0].message
    assert run_and_observe(spec_path, output_directory).step_count == STEP_COUNT // 2
    assert read_outputs(output_directory / "small") == expected_outputs


ENTANGLED_CIRCUIT = 'qubits 40; apply rzz, on=all_pairs; apply ry, on=each; apply rzz, on=all_pairs; measure "X0"'
WIDE_CIRCUIT = "qubits 30; apply ry, on=each; measure Z(live)"


@pytest.mark.parametrize("command", ["run", "plan"])
@pytest.mark.parametrize(
    ("later_steps", "options", "message"),
    [
        ('start classical; train csv("sorce.csv", label="kind")', [], "did you mean `source.csv`"),
        ("start classical; train target(500)", [], "`train=500` asks for more"),
        ("start classical; train source; test target(10)", [], "the head knows the classes"),
        ('start saved("gone.safetensors"); test source', [], "cannot find `gone.safetensors`"),
        ("start classical; train source, best=accuracy", [], "validation"),
        ("start classical; train source; test source, corrupt=gaussian_noise(0.1)", [], "images"),
        ("start deep; train source", [], "too costly"),
        ("start wide; train source", ["--backend", "qiskit"], "the qiskit back end supports at most 24"),
    ],
)
def test_error_in_a_later_study_is_reported_before_any_training(
    spec_path, output_directory, capsys, monkeypatch, command, later_steps, options, message
):
    models = "".join(
        f"model {name} {{ dense {width}; {circuit.replace(';', '; encode angle(ry);', 1)}; head linear }}\n"
        for name, width, circuit in [("deep", 40, ENTANGLED_CIRCUIT), ("wide", 30, WIDE_CIRCUIT)]
        if name in later_steps
    )
    spec_path.write_text(f"{SPEC}{models}study later {{ {later_steps} }}")
    monkeypatch.chdir(spec_path.parent)
    assert main([command, spec_path.name, *options]) == 2
    assert message in capsys.readouterr().err
    assert not output_directory.exists()


def test_leakage_between_two_files_is_rejected(spec_path, output_directory):
    lines = (spec_path.parent / "source.csv").read_text().splitlines()
    (spec_path.parent / "copy.csv").write_text(
        "\n".join(
            [
                f"{lines[0]},split",
                *(f"{line},{'train' if index > 5 else 'test'}" for index, line in enumerate(lines[1:])),
            ]
        )
    )
    spec_path.write_text(SPEC + 'study leak { start classical; train csv("copy.csv", label="kind"); test source }')
    with pytest.raises(qtlc.SpecError, match="would be trained on"):
        run_and_observe(spec_path, output_directory)
