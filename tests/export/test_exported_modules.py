"""A module exported from a checkpoint predicts as `qtlc predict` does, without importing qtlc."""

import subprocess
import sys

import numpy as np
import pytest
import timm
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_digits

import qtlc
from tests.targets.routes import SDKS, execute_source, parse_predictions

WITHOUT_QTLC = (
    "import runpy, sys; sys.modules['qtlc'] = None; sys.argv.pop(0); runpy.run_path(sys.argv[0], None, '__main__')"
)
RING = "qubits 3; encode angle(ry); apply crot, on=ring"
MODELS = {
    "linear_head": f"features pca(3), standardize; {RING}; measure paulis(2); head linear",
    "direct_head": f"features pca(3), minmax(0, pi, per_feature=true); {RING}; measure probs([2, 0]); head direct",
    "voting_svm": f"features pca(3), minmax(0, pi); {RING}; measure bloch([2]); head svm",
    "rbf_svm": f"features autoencoder(3, steps=20); {RING}; measure Z(live); head svm(kernel=rbf)",
    "written_stage": "features pca(3); qubits 4; encode amplitude(copies=2, pad=0.5); apply crot, on=ring; measure Z(0..1); "
    "compute { weights w[2], init=1; output sigmoid(w[0] * input[0]), max(input)^2 + w[1] }; head linear",
    "poly_svm": "features pca(5); head svm(kernel=poly)",
    "padded_amplitudes": "features resize(3, 2); qubits 3; encode amplitude; apply rxx, on=chain; "
    "measure Z(live); head linear",
    "enlarged": "features resize(11, 9); conv2d 2, kernel=2, stride=2, padding=1, activation=gelu; "
    "maxpool 2; head linear",
    "one_dimensional": "features pca(9); conv1d 2, activation=leaky_relu; maxpool 2; dropout 0.3; "
    "dense 4, sigmoid; head logistic",
    "ensemble": "dense 2, tanh; scale pi / 2; qubits 2; encode iqp; "
    "fixed shifts { apply rx, on=each }; measure Y(live); head linear",
    "two_circuits": f"dense 3, relu; {RING}; measure Z(live); {RING}; measure X(live); dense 3, tanh; head linear",
}


def assert_predictions_match(module, frame, samples):
    assert module["predict"](samples) == list(frame["label"])
    np.testing.assert_allclose(module["predict_proba"](samples), frame.filter(like="p(").to_numpy(), atol=2e-4)


@pytest.fixture(scope="module")
def model_checkpoints(train_spec):
    models = "".join(f"model {name} {{ {body} }}\n" for name, body in MODELS.items())
    steps = "start net; train three, optimizer=adam(0.05), steps=15; test three"
    data = "data three = digits(classes=[3, 5, 8], train=60, test=9)"
    return train_spec(f"{data}\n{models}study all_kinds {{ sweep net = [{', '.join(MODELS)}]; {steps} }}")


@pytest.mark.parametrize("sdk", SDKS)
def test_module_matches_predict_in_process_without_qtlc(qcnn_checkpoints, digit_files, run_qtlc, tmp_path, sdk):
    run_qtlc("compile", qcnn_checkpoints["svm"], "--to", sdk, "-o", tmp_path / "model.py")
    arguments = [sys.executable, "-c", WITHOUT_QTLC, "model.py", *digit_files]
    labels, probabilities = parse_predictions(subprocess.check_output(arguments, cwd=tmp_path, text=True))
    expected_labels, expected = parse_predictions(run_qtlc("predict", qcnn_checkpoints["svm"], *digit_files).out)
    assert labels == expected_labels == ["0", "8"] * 3
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)


@pytest.mark.parametrize("sdk", SDKS)
@pytest.mark.parametrize("name", MODELS)
def test_module_matches_predict_for_each_model(model_checkpoints, run_qtlc, name, sdk):
    images = load_digits().images[:12] / 16
    module = execute_source(run_qtlc("compile", model_checkpoints[name], "--to", sdk).out)
    assert_predictions_match(module, qtlc.predict(model_checkpoints[name], images), images)


def test_linear_svm_is_folded_into_rotation_and_threshold(qcnn_checkpoints, run_qtlc):
    module = execute_source(run_qtlc("compile", qcnn_checkpoints["svm"], "--to", "qiskit").out)
    assert [pauli.paulis[0].to_label() for pauli in module["OBSERVABLES"]] == ["ZIII"]
    program = run_qtlc("compile", qcnn_checkpoints["svm"], "--to", "qasm3").out
    assert f"The class is 8 if <Z> is above {module['THRESHOLD']}" in program
    assert program.count("= measure") == 1


def test_module_accepts_uint8_and_rgb_images_and_rejects_wrong_size(qcnn_checkpoints, digit_files, run_qtlc):
    module = execute_source(run_qtlc("compile", qcnn_checkpoints["logistic"], "--to", "qiskit").out)
    images = [
        np.asarray(Image.open(file).convert(mode)) for file, mode in zip(digit_files, ["L", "RGB"] * 3, strict=True)
    ]
    assert_predictions_match(module, qtlc.predict(qcnn_checkpoints["logistic"], digit_files), images)
    with pytest.raises(ValueError, match=r"\(1, 8, 8\); this is \(1, 16, 4\)"):
        module["predict"]([np.zeros((16, 4))])


def test_module_loads_backbone_and_applies_its_preprocessing(train_spec, run_qtlc, tmp_path, monkeypatch):
    monkeypatch.setenv("QTLC_CACHE", str(tmp_path / "cache"))
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "tiny.safetensors")
    rng = np.random.default_rng(0)
    for i in range(12):
        (tmp_path / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 128 << i % 2, (20 + i, 40 - i, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / "ab"[i % 2] / f"{i}.png")
    spec = f"""
        data photos = folder("photos")
        model frozen {{ features pretrained("test_resnet", weights="tiny.safetensors"); dense 3
          {RING}; measure Z(live); head linear }}
        model tuned {{ finetune "test_resnet", weights="tiny.safetensors"; head linear }}
        study backbones {{ sweep net = [frozen, tuned]; start net; train photos, batch=4, steps=2; test photos }}
    """
    files = sorted(tmp_path.glob("photos/*/[0-3].png"))
    for checkpoint in train_spec(spec, tmp_path).values():
        module = execute_source(run_qtlc("compile", checkpoint, "--to", "pytket").out)
        samples = [np.asarray(Image.open(file)) for file in files]
        assert_predictions_match(module, qtlc.predict(checkpoint, files), samples)


def test_module_preserves_table_columns_and_escaped_labels(train_spec, run_qtlc, tmp_path):
    labels = ['"say ""hi"""', "C:\\é"]
    rows = [f"{i % 2},{labels[i % 2]},{i // 2 % 2},{i // 4 % 2},{i // 8 % 2}" for i in range(16)]
    (tmp_path / "bits.csv").write_text("\n".join(["a,kind,b,c,d", *rows]), encoding="utf-8")
    spec = """
        data table = csv("bits.csv", label="kind")
        model m { qubits 4; encode basis; apply ry, on=each; measure Z(live); head logistic }
        study s { sweep net = [m]; start net; train table, optimizer=adam(0.2), steps=30; test table }
    """
    checkpoint = train_spec(spec, tmp_path)["m"]
    module = execute_source(run_qtlc("compile", checkpoint, "--to", "pennylane").out)
    samples = list(module["read_samples"](tmp_path / "bits.csv")[1])
    assert module["predict"](samples[:2]) == ['say "hi"', "C:\\é"]
    assert_predictions_match(module, qtlc.predict(checkpoint, tmp_path / "bits.csv"), samples)
    assert [module["escape_formula"](cell) for cell in ("=1+1", "-2+3", "-2.5", "a")] == ["'=1+1", "'-2+3", "-2.5", "a"]
    with pytest.raises(ValueError, match="only 0 and 1"):
        module["predict"]([[0, 0.5, 1, 1]])


def test_two_circuit_model_runs_sequentially_on_device(model_checkpoints, digit_files, run_qtlc):
    arguments = ["predict", model_checkpoints["two_circuits"], *digit_files[:2]]
    captured = run_qtlc(*arguments, "--device", "heavy-hex", "--no-noise", "--shots", 20_000)
    assert captured.err.count("circuits: 2 ") == 2
    np.testing.assert_allclose(
        parse_predictions(captured.out)[1], parse_predictions(run_qtlc(*arguments).out)[1], atol=0.03
    )
