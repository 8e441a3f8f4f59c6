"""The sources of public data sets, which a spec names without a path."""

import gzip
import importlib.util
import shutil
import socket
import struct
import tempfile
import zlib
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.images.pixels import UINT8_PIXELS
from qtlc.data.names import TEST, TRAIN
from qtlc.data.paths import FileSignature, SearchPaths, get_cache_directory, get_file_signature
from qtlc.data.sample_stores import ArrayStore
from qtlc.data.targets import create_targets
from qtlc.diagnostics import UserError
from qtlc.ir.base.source import Source, SourceFacts
from qtlc.ir.data import InputSchema, PixelScale

_DOWNLOAD_TIMEOUT_SECONDS = 30
_IDX_FILE_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_IDX_UINT8_MAGIC = 0x800  # plus the number of dimensions
_CIFAR_FILE_NAMES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_DIGIT_CLASSES = tuple(map(str, range(10)))

LocatedFiles = tuple[tuple[Path, FileSignature], ...]


class _LabeledImages(NamedTuple):
    images: np.ndarray  # uint8, shape (N, C, H, W)
    labels: np.ndarray


class Digits(Source):
    """scikit-learn's 1,797 handwritten digits of 8 by 8 pixels. Nothing is downloaded."""

    word = "digits"
    is_builtin = True

    def facts(self) -> SourceFacts:
        return SourceFacts("image", (1, 8, 8), _DIGIT_CLASSES)

    def read(self, location: None) -> RawDataset:
        table = np.loadtxt(_locate_sklearn_data_file("digits.csv.gz"), np.uint8, delimiter=",")
        schema = InputSchema("image", (1, 8, 8), pixels=PixelScale("whole", 16.0))
        store = ArrayStore(table[:, :-1].reshape(-1, 1, 8, 8), schema)
        return RawDataset(self.word, store, store.compute_digests(), create_targets(table[:, -1]), is_builtin=True)


class BreastCancer(Source):
    """scikit-learn's table of 569 breast masses, `benign` or `malignant`, with 30 measurements of each (Wolberg, Street
    and Mangasarian, 1995). Nothing is downloaded."""

    word = "breast_cancer"
    is_builtin = True

    def facts(self) -> SourceFacts:
        return SourceFacts("table", (30,), ("benign", "malignant"))

    def read(self, location: None) -> RawDataset:
        table = np.loadtxt(_locate_sklearn_data_file("breast_cancer.csv"), np.float32, delimiter=",", skiprows=1)
        store = ArrayStore(table[:, :-1], InputSchema("table", (30,)))
        targets = create_targets(np.where(table[:, -1], "benign", "malignant"))
        return RawDataset(self.word, store, store.compute_digests(), targets, is_builtin=True)


def _locate_sklearn_data_file(name: str) -> Path:
    """Return the path of scikit-learn's data file `name`, avoiding the slow import of `sklearn.datasets`."""
    package = importlib.util.find_spec("sklearn")
    assert package is not None and package.origin is not None
    return Path(package.origin).parent / "datasets/data" / name


class _TorchvisionSource(Source):
    """A data set in torchvision's directory layout, which is downloaded into the cache directory if it is not found."""

    is_builtin = True
    torchvision_class_name: ClassVar[str]
    subdirectory: ClassVar[str]
    file_names: ClassVar[tuple[str, ...]] = _IDX_FILE_NAMES
    shape: ClassVar[tuple[int, ...]] = (1, 28, 28)
    class_names: ClassVar[tuple[str, ...]] = ()  # aliases of the labels 0, 1, ...

    def facts(self) -> SourceFacts:
        return SourceFacts("image", self.shape, _DIGIT_CLASSES)

    def locate(self, search_paths: SearchPaths) -> LocatedFiles:
        cache_directory = get_cache_directory()
        for root in (*search_paths.directories, cache_directory):
            files = self._find_files(root)
            if files:
                return files
        try:
            self._download_files(cache_directory)
        except (OSError, RuntimeError, EOFError) as error:
            raise UserError(
                f"`{self.word}` is not in {' or '.join(map(str, search_paths.directories))}, and downloading it into "
                f"{cache_directory} failed: {' '.join(str(error).split())}\n"
                f"Copy torchvision's `{self.subdirectory}` directory from a machine with a network, and name the "
                "directory that holds it with --data or $QTLC_DATA"
            ) from error
        return self._find_files(cache_directory)

    def read(self, location: LocatedFiles) -> RawDataset:
        train, test = self._read_splits(tuple(path for path, _ in location))
        images = np.concatenate([train.images, test.images])
        store = ArrayStore(images, InputSchema("image", images.shape[1:], pixels=UINT8_PIXELS))
        aliases = {}
        for label, name in enumerate(self.class_names):
            aliases[name] = str(label)
            aliases[name.lower()] = str(label)
        return RawDataset(
            name=self.word,
            store=store,
            digests=store.compute_digests(),
            targets=create_targets(np.concatenate([train.labels, test.labels])),
            split_ids=np.repeat([TRAIN, TEST], [len(train.labels), len(test.labels)]),
            is_builtin=True,
            class_aliases=aliases,
        )

    def _read_splits(self, paths: tuple[Path, ...]) -> tuple[_LabeledImages, _LabeledImages]:
        """Read the training and test splits from `paths`, which correspond to `file_names`."""
        train_images, train_labels, test_images, test_labels = paths
        return _read_idx_pair(train_images, train_labels), _read_idx_pair(test_images, test_labels)

    def _find_files(self, root: Path) -> LocatedFiles:
        """Return the data set's files below `root`, all plain or all gzipped, or `()` if any is absent."""
        for suffix in ("", ".gz"):
            paths = [root / self.subdirectory / (name + suffix) for name in self.file_names]
            if all(path.is_file() for path in paths):
                return tuple((path, get_file_signature(path)) for path in paths)
        return ()

    def _download_files(self, root: Path) -> None:
        """Download the files into `root`. They appear atomically, so an interrupted download leaves no partial data."""
        from filelock import FileLock
        from torchvision import datasets

        destination = root / self.subdirectory
        destination.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{self.word}.lock"), tempfile.TemporaryDirectory(dir=root) as staging_directory:
            if self._find_files(root):  # another process has downloaded them
                return
            previous_timeout = socket.getdefaulttimeout()
            socket.setdefaulttimeout(_DOWNLOAD_TIMEOUT_SECONDS)  # torchvision passes no timeout to urllib
            try:
                getattr(datasets, self.torchvision_class_name)(staging_directory, download=True)
            finally:
                socket.setdefaulttimeout(previous_timeout)
            shutil.rmtree(destination, ignore_errors=True)
            (Path(staging_directory) / self.subdirectory).rename(destination)


class Mnist(_TorchvisionSource):
    """Handwritten digits of 28 by 28 pixels."""

    word = "mnist"
    torchvision_class_name = "MNIST"
    subdirectory = "MNIST/raw"


class FashionMnist(_TorchvisionSource):
    """Images of ten kinds of clothing, of 28 by 28 pixels."""

    word = "fashion_mnist"
    torchvision_class_name = "FashionMNIST"
    subdirectory = "FashionMNIST/raw"
    class_names = (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    )


class Cifar10(_TorchvisionSource):
    """Colour photographs of ten kinds of animal and vehicle, of 32 by 32 pixels."""

    word = "cifar10"
    torchvision_class_name = "CIFAR10"
    subdirectory = "cifar-10-batches-py"
    file_names = _CIFAR_FILE_NAMES
    shape = (3, 32, 32)
    class_names = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

    def _read_splits(self, paths: tuple[Path, ...]) -> tuple[_LabeledImages, _LabeledImages]:
        directory = paths[0].parent
        return _read_cifar(directory, is_train=True), _read_cifar(directory, is_train=False)


def _read_idx_pair(image_path: Path, label_path: Path) -> _LabeledImages:
    images = _read_idx(image_path, dimension_count=3)
    labels = _read_idx(label_path, dimension_count=1)
    if len(images) != len(labels):
        raise UserError(f"{image_path} has {len(images):,} images, and {label_path} has {len(labels):,} labels")
    return _LabeledImages(images[:, None], labels)


def _read_idx(path: Path, dimension_count: int) -> np.ndarray:
    """Read the uint8 IDX file at `path`: a big-endian magic number and `dimension_count` sizes, then the values."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{dimension_count + 1}I", content)
        if magic != _IDX_UINT8_MAGIC + dimension_count:
            raise ValueError("not an IDX file")
        return np.frombuffer(content, np.uint8, offset=4 * (dimension_count + 1)).reshape(shape)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}); delete it and run again to download it afresh") from error


def _read_cifar(directory: Path, is_train: bool) -> _LabeledImages:
    # The files are pickles. torchvision opens them only after it has verified their published checksums.
    from torchvision import datasets

    try:
        split = datasets.CIFAR10(directory.parent, train=is_train)
    except RuntimeError as error:
        raise UserError(f"{directory} is damaged; delete it and run again to download it afresh") from error
    return _LabeledImages(split.data.transpose(0, 3, 1, 2), np.array(split.targets))
