"""Tests of the commands `qtlc compile`, `qtlc draw` and `qtlc predict`."""

import shutil
from importlib.resources import files

import numpy as np
import pytest
from qiskit import qasm2

from tests.targets.routes import compute_qiskit_state, parse_predictions

CIRCUITS, QUICKSTART = (files("qtlc.specs") / name for name in ("circuits.qtl", "quickstart.qtl"))


def test_compile_converts_amplitude_inputs_to_gates(run_qtlc, tmp_path):
    (tmp_path / "state.qtl").write_text("model m { qubits 2; encode state(pad=true); measure Z(live) }")
    text = run_qtlc("compile", tmp_path / "state.qtl", "--to", "qasm2", "--inputs", "3, 0, -4j").out
    assert abs(np.vdot([0.6, 0, -0.8j, 0], compute_qiskit_state(qasm2.loads(text)))) == pytest.approx(1)


def test_predict_reads_directory_and_writes_csv(qcnn_checkpoints, digit_files, run_qtlc, tmp_path):
    run_qtlc("predict", qcnn_checkpoints["logistic"], digit_files[0].parent, "-o", tmp_path / "labels.csv")
    text = (tmp_path / "labels.csv").read_text()
    assert text.startswith(f"input,label,p(0),p(8)\n{digit_files[0]},0,")
    assert parse_predictions(text)[0] == ["0", "8"] * 3


def test_shots_without_device_sample_simulator(qcnn_checkpoints, digit_files, run_qtlc):
    _, exact = parse_predictions(run_qtlc("predict", qcnn_checkpoints["svm"], *digit_files).out)
    _, sampled = parse_predictions(run_qtlc("predict", qcnn_checkpoints["svm"], *digit_files, "--shots", 2000).out)
    assert 1e-4 < abs(sampled - exact).max() < 0.05


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("compile CIRCUITS --to qiskit", "has the models qcnn, qcnn_marginals"),
        ("compile QUICKSTART --to qisket", "did you mean `qiskit`?"),
        ("compile QUICKSTART --to qiskit --model classical", "has 0 circuits"),
        ("compile QUICKSTART --to qasm2 --inputs 1,2", "a list of 8 inputs"),
        ("compile QUICKSTART --to qasm2 --inputs one", "--inputs takes comma-separated numbers"),
        ("compile CIRCUITS --model qcnn_amplitude --to qasm2", "no symbolic amplitudes"),
        ("compile CHECKPOINT --to qiskit --model qcnn", "leave out --model"),
        ("compile CHECKPOINT --to qiskit -o CHECKPOINT", "would be overwritten"),
        ("draw QUICKSTART -o a.jpg", ".txt, .svg or .png"),
        ("draw QUICKSTART -o missing/a.svg", "there is no missing"),
        ("predict CHECKPOINT", "nothing to classify"),
        ("predict QUICKSTART IMAGE", "not a qtlc checkpoint"),
        ("predict CHECKPOINT IMAGE --shots 0", "shots must be from 1"),
        ("predict CHECKPOINT IMAGE --device heavyhex", "did you mean `heavy-hex`?"),
        ("predict CHECKPOINT IMAGE --device heavy-hex --backend pytket", "not both"),
        ("predict CHECKPOINT IMAGE --bundle job", "needs the machine's name"),
        ("predict CHECKPOINT IMAGE --bundle job --device heavy-hex", "is a simulation"),
    ],
)
def test_invalid_arguments_report_error_and_write_nothing(
    qcnn_checkpoints, digit_files, run_qtlc, tmp_path, monkeypatch, command_line, message
):
    monkeypatch.chdir(tmp_path)
    checkpoint = shutil.copy(qcnn_checkpoints["svm"], "model.safetensors")
    paths = {"CIRCUITS": CIRCUITS, "QUICKSTART": QUICKSTART, "CHECKPOINT": checkpoint, "IMAGE": digit_files[0]}
    assert message in run_qtlc(*(paths.get(argument, argument) for argument in command_line.split()), exit_code=2).err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [qcnn_checkpoints["svm"].read_bytes()]
