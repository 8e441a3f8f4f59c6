"""The built-in sources, their downloads, and real image data sets."""

import gzip
import socket
import struct
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from qtlc.data.sources import builtin
from qtlc.diagnostics import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 28, 28), np.uint8)
LABELS = np.arange(30, dtype=np.uint8) % 10


def write_idx_files(root, name="MNIST", suffix=".gz"):
    directory = Path(root) / name / "raw"
    directory.mkdir(parents=True)
    for prefix, rows in (("train", slice(20)), ("t10k", slice(20, None))):
        for kind, values in (("images-idx3", IMAGES[rows]), ("labels-idx1", LABELS[rows])):
            content = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape) + values.tobytes()
            (directory / f"{prefix}-{kind}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return directory


@pytest.fixture
def datasets(monkeypatch):
    """A fake `torchvision.datasets`, so that no test can reach the network."""
    fake_datasets = SimpleNamespace()
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=fake_datasets))
    return fake_datasets


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_are_read_without_copying_them(load_data, tmp_path, datasets, suffix):
    directory = write_idx_files(tmp_path / "data", suffix=suffix)
    splits = load_data("mnist")
    np.testing.assert_array_equal(splits.test.to_array()[:, 0], IMAGES[20:] / np.float32(255))
    np.testing.assert_array_equal(splits.train.labels, LABELS[:20])
    assert len(list(directory.iterdir())) == 4
    assert load_data("mnist", seed=1).train.store is splits.train.store


def test_fashion_mnist_accepts_class_names_and_numbers(load_data, tmp_path, datasets):
    write_idx_files(tmp_path / "data", "FashionMNIST")
    splits = load_data("fashion_mnist", classes=["shirt", "Pullover"])
    assert splits.classes == ("shirt", "Pullover")
    assert splits.train.compute_sample_keys() == load_data("fashion_mnist", classes=[6, 2]).train.compute_sample_keys()


def test_corrupt_file_is_reported_by_name(load_data, tmp_path, datasets):
    file = write_idx_files(tmp_path / "data") / "train-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(UserError, match=r"train-images-idx3-ubyte\.gz is damaged"):
        load_data("mnist")


def test_download_is_cached(load_data, tmp_path, datasets):
    datasets.MNIST = lambda root, download: write_idx_files(root)
    assert len(load_data("mnist").train) == 20
    assert (tmp_path / "cache/MNIST/raw").is_dir()
    assert not (tmp_path / "data").exists()
    del datasets.MNIST
    assert len(load_data("mnist").train) == 20


def test_failed_download_gives_a_hint_and_leaves_no_files(load_data, tmp_path, datasets):
    def fail_download(root, download):
        write_idx_files(root)
        raise RuntimeError("Error downloading t10k-labels-idx1-ubyte.gz:\nno route")

    datasets.MNIST = fail_download
    with pytest.raises(UserError, match=r"(?s)`mnist` is not in .*no route.*`MNIST/raw`.*--data"):
        load_data("mnist")
    assert not list((tmp_path / "cache").rglob("*.gz"))


def test_download_times_out_on_an_unresponsive_server(load_data, datasets, monkeypatch):
    monkeypatch.setattr(builtin, "_DOWNLOAD_TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as server:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        datasets.MNIST = lambda root, download: opener.open(f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(UserError, match="timed out"):
            load_data("mnist")
    assert socket.getdefaulttimeout() is None


def install_fake_cifar(datasets):
    images = np.random.default_rng(0).integers(0, 256, (30, 32, 32, 3), np.uint8)

    def create_cifar(root, train=True, download=False):
        directory = Path(root) / "cifar-10-batches-py"
        if download:
            directory.mkdir()
            for name in ("test_batch", *(f"data_batch_{number}" for number in range(1, 6))):
                (directory / name).touch()
        assert directory.is_dir()
        rows = slice(20) if train else slice(20, None)
        return SimpleNamespace(data=images[rows], targets=LABELS[rows].tolist())

    datasets.CIFAR10 = create_cifar
    return images


def test_cifar_is_read_through_torchvision_with_channels_first(load_data, datasets):
    images = install_fake_cifar(datasets)
    test = load_data("cifar10", classes=["cat", "dog"]).test
    np.testing.assert_array_equal(test.to_array(), images[[23, 25]].transpose(0, 3, 1, 2) / np.float32(255))


def test_mnist_has_its_published_counts_and_mean(load_data, image_sets):
    splits = load_data("mnist", data_directory=image_sets)
    assert np.bincount(splits.test.labels).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert splits.train.to_array().mean(dtype=float) == pytest.approx(0.1307, abs=1e-4)
    assert splits.notes == ()


def test_ants_and_bees_skips_the_placeholder_image_with_a_note(load_data, image_sets):
    splits = load_data("folder", "hymenoptera", data_directory=image_sets)
    assert np.bincount(splits.train.labels).tolist() == [123, 121]
    assert np.bincount(splits.test.labels).tolist() == [70, 83]
    assert "imageNotFound.gif" in splits.notes[0]


def test_breastmnist_duplicates_are_excluded_from_training(load_data, image_sets):
    splits = load_data("arrays", "breastmnist.npz", data_directory=image_sets)
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (467, 73, 156)
    splits = load_data("arrays", "breastmnist.npz", data_directory=image_sets, near_copies=False)
    assert (len(splits.train), len(splits.validation), len(splits.test)) == (545, 78, 156)
    assert "train_images[115] is the same as test_images[76]" in splits.notes[0]
