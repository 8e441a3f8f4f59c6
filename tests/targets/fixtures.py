"""Fixtures shared by the tests of targets, devices, back ends, drawings and exported modules.

`tests/conftest.py` registers this module as a plugin. Slow imports are inside the fixtures that need them.
"""

import pytest

import qtlc
from qtlc.ir.devices import NamedDevice


@pytest.fixture
def quantinuum_emulator():
    """Skip the test unless Quantinuum's local emulator is installed."""
    pytest.importorskip("pytket_pecos", reason="needs the `emulator` extra")


@pytest.fixture(params=["H2-1LE", "heavy-hex"])
def noiseless_device(request):
    """Return an emulated device of each vendor, with noise disabled."""
    if request.param == "H2-1LE":
        request.getfixturevalue("quantinuum_emulator")
    return NamedDevice(request.param, noisy=False)


@pytest.fixture(scope="session")
def train_spec(tmp_path_factory):
    """Return a function that runs a spec's only study and returns its checkpoint paths by the label of `net`.

    If `seeds` is more than 1, the checkpoints are those of the last seed.
    """

    def run_study(spec_text, directory=None, seeds=1, **options):
        directory = directory or tmp_path_factory.mktemp("trained")
        (directory / "spec.qtl").write_text(spec_text, encoding="utf-8")
        results = qtlc.run(directory / "spec.qtl", directory / "runs", seeds=seeds, jobs=1, progress=False, **options)
        ((name, rows),) = results.items()
        return {row.net: results.folders[name] / row.checkpoint for row in rows.itertuples()}

    return run_study


@pytest.fixture(scope="session")
def qcnn_checkpoints(train_spec):
    """Return the checkpoints "svm" and "logistic" of a 4-qubit QCNN trained on the digits 0 and 8."""
    return train_spec(
        """
        data zero_eight = digits(classes=[0, 8], test=20)
        part qcnn { features pca(4), minmax(0, pi); qubits 4; encode angle(ry); conv su4; pool zx; conv su4; pool zx }
        model svm_head { qcnn; measure bloch(live); head svm }
        model logistic_head { qcnn; measure bloch(live); head logistic }
        study small {
          sweep net = [svm: svm_head, logistic: logistic_head]
          start net; train zero_eight, optimizer=adam(0.05), steps=40; test zero_eight
        }
        """
    )


@pytest.fixture(scope="session")
def digit_files(tmp_path_factory):
    """Return the paths of six PNG files that alternate between the digits 0 and 8."""
    from PIL import Image
    from sklearn.datasets import load_digits

    directory = tmp_path_factory.mktemp("digits")
    digits = load_digits()
    images = [digits.images[digits.target == label][index] for index in range(3) for label in (0, 8)]
    for index, image in enumerate(images):
        Image.fromarray((image * 255 / 16).astype("uint8")).save(directory / f"{index}.png")
    return sorted(directory.iterdir())


@pytest.fixture
def run_qtlc(capsys):
    """Return a function that runs the `qtlc` command, asserts its exit code, and returns the captured output."""
    from qtlc.cli import main

    def run_command(*arguments, exit_code=0):
        capsys.readouterr()
        actual_exit_code = main(list(map(str, arguments)))
        captured = capsys.readouterr()
        assert actual_exit_code == exit_code, captured.err
        return captured

    return run_command
