"""Seeded property tests on randomly generated models, data files and studies."""

import csv
import io
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import qtlc
from qtlc.cli import main
from tests.study_helpers import is_chance_level, run_spec_text

pytestmark = pytest.mark.usefixtures("working_directory")


class RandomChooser:
    """A callable that returns one of its arguments at random."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *options):
        return options[self.rng.integers(len(options))]


def generate_model(choose, is_table, name="m"):
    """Return the source of a random model that accepts any table if `is_table`, and otherwise any images."""
    features = ["impute"] if is_table else []
    features += choose([], ["standardize"], ["minmax(0, pi)"], ["pca(3)", "minmax(0, 1, clip=true)"])
    classical_stage = choose(
        "", "layer a { dense 5, relu }", "dropout 0.1", "scale 0.5", "conv1d 2, 2" if is_table else ""
    )
    circuit = choose(
        "",
        "dense 2, tanh; qubits 2; encode angle(ry); layer b { conv su4 }; measure Z(live), X(live)",
        "dense 4; qubits 2; encode dense_angle; fixed draw { apply rx }; layer b { conv u_13; pool zx }; measure bloch(live)",
        "dense 4, sigmoid; qubits 2; encode amplitude; layer b { strongly_entangling }; measure probs(live)",
    )
    heads = ["linear", "logistic", "svm", "svm(rbf)"]
    if "probs" in circuit:
        heads.append("direct")
    head = choose(*heads)
    lines = [f"features {', '.join(features)}" if features else "", classical_stage, circuit, f"head {head}"]
    return f"model {name} {{\n" + "\n".join(lines) + "\n}\n"


def generate_table(choose, rows):
    """Return a table with mixed scales, perhaps a category and missing values, and random labels for it."""
    rng = choose.rng
    table = pd.DataFrame(
        {f"x {index}": (rng.normal(size=rows) * choose(1, 5)).round(4) for index in range(choose(3, 6))}
    )
    if choose(True, False):
        table["colour"] = rng.choice(["red", "Green", "blue, dark"], rows)
    if choose(True, False):
        table = table.mask(rng.random(table.shape) < 0.03)
    return table, rng.choice(["no", "yes"], rows)


def write_table(choose, table, path):
    separator, decimal = choose((",", "."), (";", ","), ("\t", "."), ("|", "."))
    shuffled = table[list(choose.rng.permutation(table.columns))].rename(columns=choose(str, str.upper))
    Path(path).write_text(
        choose("", "A title\n\n")
        + shuffled.to_csv(sep=separator, decimal=decimal, index=False, na_rep=choose("", "NA", "?"))
    )


def generate_images(choose, count):
    """Return random uint8 images, the same images in a random storage type, and the `pixels=` argument for that
    type.
    """
    integer_images = choose.rng.integers(0, 256, (count, 4, 5, *choose((), (3,))), np.uint8)
    return integer_images, *choose(
        (integer_images, None),
        (integer_images / 255, None),
        (integer_images.astype(np.uint16) * 16, [0, 4080]),
        (integer_images / 50.0, None),
    )


@pytest.mark.parametrize("seed", range(16))
def test_random_labels_score_chance(seed):
    """The file has common causes of leakage: it is sorted by label, has an ID column, and has duplicates or groups."""
    choose = RandomChooser(seed)
    table, labels = generate_table(choose, 400)
    table = table.assign(label=labels)
    arguments = []
    if choose(True, False):
        table = pd.concat([table.assign(person=np.arange(400))] * 3, ignore_index=True)
        table["x 0"] += choose.rng.normal(0, 0.01, 1200).round(4)
        arguments.append('group="person"')
    else:
        table = pd.concat([table] * choose(1, 2), ignore_index=True)
    table = table.sort_values("label", kind="stable").assign(record_id=np.arange(len(table)) + choose(1, 5000))
    write_table(choose, table, "t.csv")
    data = ", ".join(['"t.csv"', *arguments, "validation=200"])
    model = choose(generate_model(choose, True), "model m { features impute, standardize; head svm(rbf, c=1000) }\n")
    rows = run_spec_text(
        f"data d = csv({data})\n{model}study s {{ start m; train d, epochs=15; {choose('', 'train d, epochs=2;')} test d }}"
    )
    assert is_chance_level(rows.auc[0], 75)
    assert is_chance_level(rows.validation_auc[0], 50)


def export_and_import(checkpoint, sdk):
    assert main(["compile", str(checkpoint), "--to", sdk, "-o", "exported.py", "--include-training-data"]) == 0
    return runpy.run_path("exported.py")


def assert_prediction_methods_agree(estimator, X, inputs, files, sdk):
    """Assert that the estimator, `qtlc.predict` and an exported module agree on `X` and its other forms, `inputs` and
    `files`.
    """
    estimator.save("m.safetensors")
    expected = estimator.predict_proba(X)
    labels = list(estimator.predict(X))
    module = export_and_import("m.safetensors", sdk)
    is_decisive = np.ptp(expected, axis=1) > 1e-3
    for samples in (X, *inputs, *files):
        frame = qtlc.predict("m.safetensors", samples)
        np.testing.assert_allclose(frame.filter(like="p("), expected, atol=2e-4)
        assert (frame.label == labels)[is_decisive].all()
    for samples in (X, *inputs):
        np.testing.assert_allclose(estimator.predict_proba(samples), expected, atol=2e-4)
        np.testing.assert_allclose(module["predict_proba"](samples), expected, atol=2e-4)
        for row in (0, len(expected) - 1):
            single_sample = samples[row : row + 1]
            for actual in (
                estimator.predict_proba(single_sample),
                qtlc.predict("m.safetensors", single_sample).filter(like="p("),
            ):
                np.testing.assert_allclose(actual, expected[row : row + 1], atol=2e-4)
    paths = files[0] if isinstance(files[0], list) else files[:1]
    stdout = subprocess.check_output([sys.executable, "exported.py", *paths], text=True)
    rows = list(csv.reader(io.StringIO(stdout)))[1:]
    np.testing.assert_allclose(np.array([row[2:4] for row in rows], float), expected, atol=2e-4)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("seed", range(10))
def test_prediction_methods_agree_on_tables(seed):
    choose = RandomChooser(seed)
    table, labels = generate_table(choose, 46)
    estimator = qtlc.Classifier(qtlc.loads(generate_model(choose, True)).model("m"), epochs=3).fit(
        table[6:], labels[6:]
    )
    new_samples = table[:6]
    write_table(choose, new_samples.assign(remark="fine"), "new.csv")
    inputs = [
        new_samples[new_samples.columns[::-1]].rename(columns=str.upper),
        new_samples.to_numpy(),
        new_samples.to_numpy().tolist(),
    ]
    assert_prediction_methods_agree(estimator, new_samples, inputs, ["new.csv"], choose("qiskit", "pytket"))


@pytest.mark.parametrize("seed", range(10))
def test_prediction_methods_agree_on_images(seed):
    choose = RandomChooser(seed)
    integer_images, images, pixels = generate_images(choose, 36)
    images[0] = integer_images[0] = (
        integer_images[0] // 100 * (images.dtype == np.uint8)
    )  # a dark image must not be scaled by itself
    model = qtlc.loads(generate_model(choose, False)).model("m")
    estimator = qtlc.Classifier(model, epochs=3, pixels=pixels).fit(images[6:], ["a", "b"] * 15)
    np.save("new.npy", images[:6])
    files = ["new.npy"]
    if images.dtype == np.uint8 or images.max() <= 1:
        files.insert(0, [f"{index}.png" for index in range(6)])
        for image, name in zip(integer_images, files[0], strict=False):
            Image.fromarray(image).save(name)
    assert_prediction_methods_agree(
        estimator, images[:6], [images[:6].tolist(), list(images[:6])], files, choose("qiskit", "pytket")
    )


def generate_step(choose):
    data = choose("d", "d", "other", "digits(train=30, test=20)")
    layers = choose("all", "head", "a", "b", "first(1)", "features")
    device = choose("", "", "", ", device=simulator(20)", ", device=simulator(noise=[two_qubit: bit_flip(0.1)])")
    budget = choose("steps=0", "steps=2", "epochs=1, batch=7")
    extra = choose(
        "",
        "",
        ", best=auc",
        ", monitor=true",
        ", optimizer=spsa",
        f", rates=[{choose('all', 'head')}: 2]",
        ", optimizer=sgd(1e30)",
    )
    return choose(
        f"train {data}, {budget}{extra}{device}",
        f"train {data}, {budget}",
        f"test {data}{device}{choose('', '', ', corrupt=salt_and_pepper(0.1)')}",
        f"{choose('freeze', 'thaw', 'reinit')} {layers}",
        f"start {choose('m', 'n')}, keep={layers}",
    )


@pytest.mark.parametrize("seed", range(12))
def test_spec_that_passes_check_runs_without_an_internal_error(seed, capsys):
    choose = RandomChooser(seed)
    valid_spec_count = 0
    while valid_spec_count < 6:
        is_table = choose(True, False)
        for name, classes in (("d", ["a", "b"]), ("other", choose(["a", "b"], ["b", "c", "d"]))):
            labels = np.resize(classes, 48)
            if is_table:
                write_table(choose, generate_table(choose, 48)[0].assign(label=labels), f"{name}.data")
            else:
                with Path(f"{name}.data").open("wb") as file:
                    np.savez(file, X=generate_images(choose, 48)[1], y=labels)
        source = "csv" if is_table else "arrays"
        counts = choose("", ", validation=6", ", train=9")
        data_declarations = "".join(f'data {name} = {source}("{name}.data"{counts})\n' for name in ("d", "other"))
        steps = [
            "seeds 1; start m; train d, steps=2",
            *(generate_step(choose) for _ in range(choose(1, 2, 4))),
            "test d",
            choose("", "", "controls"),
        ]
        text = (
            data_declarations
            + generate_model(choose, is_table)
            + generate_model(choose, is_table, "n")
            + "study s {\n"
            + "\n".join(steps)
            + "\n}"
        )
        Path("spec.qtl").write_text(text)
        if main(["check", "spec.qtl"]) == 0:
            valid_spec_count += 1
            capsys.readouterr()
            exit_code = main(["run", "spec.qtl", "--jobs", "1"])  # any exception other than UserError fails the test
            # An exception inside a step is caught, and printed with its type.
            assert exit_code in (0, 1, 2) and "Error: " not in capsys.readouterr().err, text
