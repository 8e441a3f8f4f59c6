"""Checkpoints and exports disclose nothing about training samples without consent, and leakage checks still work."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import qtlc
from qtlc.cli import main
from qtlc.data.sample_stores import ArrayStore
from qtlc.data.tabular.row_sketches import count_leaked_rows, create_row_sketch
from qtlc.ir.data import InputSchema
from tests.study_helpers import make_random_label_table, run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")
FORMAT_2_FIXTURES = Path(__file__).parents[1] / "fixtures" / "checkpoint-2"
PROBE = "model m { features standardize; head ridge }\n"
KERNEL = "model m { features minmax(0, pi); qubits 2; encode angle(ry); measure state; head svm(fidelity) }\n"


def train_probe(data):
    return run_spec_text(f"{PROBE}study s {{ start m; train {data}; test {data} }}").checkpoint[0].as_posix()


def score_saved(path, data, options=""):
    return run_spec_text(f'study later {{ start saved("{path}"{options}); test {data} }}')


def test_checkpoint_size_is_independent_of_the_sample_count():
    images = np.random.default_rng(0).integers(0, 256, (400, 8, 8), np.uint8)
    np.savez("t.npz", X=images, y=np.arange(400) % 2)
    paths = [Path(train_probe(f'arrays("t.npz", train={count})')) for count in (20, 200)]
    assert paths[0].stat().st_size == paths[1].stat().st_size
    assert all(name.startswith(("features.", "ridge.", "head.")) for name in safetensors.numpy.load_file(paths[1]))


def test_checkpoint_without_fingerprints_requires_unseen():
    make_random_label_table(100, 3).to_csv("t.csv", index=False)
    path = train_probe('csv("t.csv")')
    assert len(score_saved(path, 'csv("t.csv")')) == 1
    shutil.copy(path, "m.safetensors")
    with pytest.raises(qtlc.SpecError, match="unseen=true"):
        score_saved("m.safetensors", 'csv("t.csv")')
    shutil.copy(train_probe('csv("t.csv", train=20)') + ".fingerprints", "m.safetensors.fingerprints")
    with pytest.raises(qtlc.SpecError, match="unseen=true"):
        score_saved("m.safetensors", 'csv("t.csv")')
    assert len(score_saved("m.safetensors", 'csv("t.csv")', ", unseen=true")) == 1


def test_fingerprints_are_inherited_from_a_saved_model():
    for seed, name in enumerate(("first", "second")):
        make_random_label_table(100, 3, seed).to_csv(f"{name}.csv", index=False)
    make_random_label_table(100, 3).assign(split=["train", "test"] * 50).to_csv("resplit.csv", index=False)
    steps = f'start saved("{train_probe('csv("first.csv")')}"); train csv("second.csv"); test csv("second.csv")'
    path = run_spec_text(f"study next {{ {steps} }}").checkpoint[0].as_posix()
    with pytest.raises(qtlc.SpecError, match="was trained on"):
        score_saved(path, 'csv("resplit.csv")')


@pytest.mark.parametrize("float_format", ["%.4f", "%.1f", "%.3g"])
def test_rounded_copy_of_the_training_table_is_rejected(float_format):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 10))).add_prefix("x").assign(label=["a", "b"] * 100)
    table.to_csv("full.csv", index=False)
    table[table.columns[::-1]].to_csv("rounded.csv", index=False, float_format=float_format)
    with pytest.raises(qtlc.SpecError, match="was trained on"):
        score_saved(train_probe('csv("full.csv")'), 'csv("rounded.csv")')
    with pytest.raises(qtlc.SpecError, match="would be trained on"):
        run_spec_text(f'{PROBE}study s {{ start m; train csv("rounded.csv"); test csv("full.csv") }}')


def test_one_hot_encoded_copy_of_the_training_table_is_rejected():
    table = make_random_label_table(100, 3).assign(site=["x", "y"] * 50)
    table.to_csv("t.csv", index=False)
    encoded = pd.get_dummies(table.drop(columns="label")).to_numpy(float)
    qtlc.Classifier(qtlc.loads(PROBE).model("m")).fit(encoded, table.label).save("m.safetensors")
    with pytest.raises(qtlc.SpecError, match="was trained on"):
        score_saved("m.safetensors", 'csv("t.csv")')


def test_validation_samples_of_a_saved_model_cannot_be_test_samples():
    rng = np.random.default_rng(0)
    train, validation, test = rng.normal(size=(3, 30, 3))
    y = np.arange(30) % 2
    np.savez("three.npz", x_train=train, y_train=y, x_val=validation, y_val=y, x_test=test, y_test=y)
    np.savez("two.npz", x_train=train, y_train=y, x_test=validation, y_test=y)
    path = train_probe('arrays("three.npz")')
    assert len(score_saved(path, 'arrays("three.npz")')) == 1
    with pytest.raises(qtlc.SpecError, match="was trained on 30 test"):
        score_saved(path, 'arrays("two.npz")')


def test_independent_tables_do_not_match_however_they_are_rounded():
    rng = np.random.default_rng(0)
    for _ in range(200):
        row_count = rng.integers(10, 500)
        column_count = rng.integers(1, 12)
        tables = [
            rng.lognormal(size=(row_count, column_count)).round(decimals)
            for decimals in rng.choice([0, 1, 2, 4, 12], 2)
        ]
        train, test = (ArrayStore(values, InputSchema("table", (column_count,))) for values in tables)
        assert count_leaked_rows(create_row_sketch(train, np.arange(row_count)), test, np.arange(row_count)) == 0


def test_exporting_support_vectors_needs_consent(capsys):
    table = make_random_label_table(40, 2)
    table.to_csv("t.csv", index=False)
    path = run_spec_text(f'{KERNEL}study s {{ start m; train csv("t.csv"); test csv("t.csv") }}').checkpoint[0]
    assert "hold training samples" in Path("runs/s/report.html").read_text()
    command = ["compile", str(path), "--to", "qiskit", "-o", "m.py"]
    assert main(command) == 2
    assert "--include-training-data" in capsys.readouterr().err
    assert not Path("m.py").exists()
    assert main([*command, "--include-training-data"]) == 0
    classifier = qtlc.load_model(path)
    with pytest.raises(qtlc.UserError, match="include_training_data=True"):
        classifier.to_torch()
    assert "head.vectors" in classifier.to_torch(include_training_data=True).state_dict()
    with pytest.warns(UserWarning, match="training samples"):
        classifier.save("m.safetensors")


def test_vectors_of_a_built_in_source_need_no_consent():
    rows = run_spec_text("data d = digits(train=20)\nmodel m { head svm(rbf) }\nstudy s { start m; train d; test d }")
    assert main(["compile", str(rows.checkpoint[0]), "--to", "qiskit", "-o", "m.py"]) == 0


def test_pickled_estimator_size_is_independent_of_the_sample_count():
    model = qtlc.loads(PROBE).model("m")
    tables = [make_random_label_table(count, 3) for count in (300, 3000)]
    sizes = [
        len(pickle.dumps(qtlc.Classifier(model).fit(table.drop(columns="label"), table.label))) for table in tables
    ]
    assert abs(sizes[0] - sizes[1]) < 100


def test_strip_moves_the_fingerprints_out_of_a_format_2_checkpoint():
    shutil.copytree(FORMAT_2_FIXTURES, ".", dirs_exist_ok=True)
    assert "seen.thumbnails.0" in safetensors.numpy.load_file("image_probe.safetensors")
    assert main(["strip", "image_probe.safetensors", "-o", "clean.safetensors"]) == 0
    assert not any(name.startswith("seen") for name in safetensors.numpy.load_file("clean.safetensors"))
    archive = np.load("images.npz")
    images = archive["x"]
    labels = archive["y"]
    pd.testing.assert_frame_equal(*(qtlc.predict(f"{name}.safetensors", images) for name in ("clean", "image_probe")))
    np.savez("resplit.npz", x_train=images[:8], y_train=labels[:8], x_test=images[8:], y_test=labels[8:])
    for name in ("clean", "image_probe"):
        with pytest.raises(qtlc.SpecError, match="was trained on"):
            score_saved(f"{name}.safetensors", 'arrays("resplit.npz")')


def test_format_2_checkpoint_keeps_its_heads_and_leakage_check():
    shutil.copytree(FORMAT_2_FIXTURES, ".", dirs_exist_ok=True)
    table = pd.read_csv("first.csv")
    table.assign(split=["train", "test"] * 40).to_csv("resplit.csv", index=False)
    with pytest.raises(qtlc.SpecError, match=r"was trained on|unseen=true"):
        score_saved("two_heads.safetensors", 'csv("resplit.csv", label="outcome")')
    table.assign(a=table.a + 0.5).to_csv("shifted.csv", index=False)
    assert len(score_saved("two_heads.safetensors", 'csv("shifted.csv", label="outcome")', ", unseen=true")) == 1
    assert main(["compile", "kernel.safetensors", "--to", "qiskit"]) == 2


def test_compile_overwrites_only_its_own_output():
    Path("m.qtl").write_text(KERNEL.replace("state; head svm(fidelity)", "Z(0)"))
    output_path = Path("m.py")

    def compile_to(target):
        return main(["compile", "m.qtl", "--to", target, "-o", "m.py"])

    output_path.write_text("my notes")
    assert (compile_to("qiskit"), output_path.read_text()) == (2, "my notes")
    output_path.unlink()
    assert (compile_to("qiskit"), compile_to("pytket")) == (0, 0)
    assert not Path("m.edited.py").exists()
    output_path.write_text(edited := output_path.read_text() + "# my change\n")
    assert compile_to("qiskit") == 0
    assert Path("m.edited.py").read_text() == edited
