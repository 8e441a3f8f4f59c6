"""The disk cache of a frozen network's features, in which each sample is keyed by its content."""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qtlc.components.backbones.names import resolve_timm_name
from qtlc.data import get_cache_directory
from qtlc.data.lazy_array import SampleArray, compute_sample_keys
from qtlc.diagnostics import Diagnostic, SpecError, UserError
from qtlc.ir.records import compute_content_key

if TYPE_CHECKING:
    from qtlc.components.backbones.networks import Backbone, BackboneSpec

_FEATURE_VERSION = 5  # increment it whenever a frozen backbone would give other bits for the same image
_CPU_BATCH_SIZE = 4
_GPU_BATCH_SIZE = 64
_LOCK_TIMEOUT_SECONDS = 600


def get_backbone_features(spec: BackboneSpec, images: SampleArray, device: str) -> np.ndarray:
    """Return the float32 features of `images`, of shape (images, features), from the timm network that `spec` names.

    Features that are not cached are computed on the torch `device` and stored. If all are cached, torch is not loaded.
    """
    batch_size = _CPU_BATCH_SIZE if device == "cpu" else _GPU_BATCH_SIZE

    @cache
    def load_backbone() -> Backbone:
        from qtlc.components.backbones.networks import load_frozen_backbone

        return load_frozen_backbone(spec, device)

    def compute_vectors(indices: list[int]) -> np.ndarray:
        return _compute_batch_features(load_backbone(), images, indices, batch_size, device)

    path = _get_backbone_cache_path(spec, device)
    return get_cached_features(path, compute_sample_keys(images), batch_size, compute_vectors)


def compute_cache_miss_rate(spec: BackboneSpec, images: SampleArray, device: str) -> float:
    """Return the fraction of `images` whose features are not cached for `spec` and `device`. Nothing is written."""
    return compute_missing_fraction(_get_backbone_cache_path(spec, device), compute_sample_keys(images))


def get_cache_path(network_key: tuple[object, ...], device: str) -> Path:
    """Return the cache file of the network that `network_key` identifies, for the type of the torch `device`."""
    key = compute_content_key(*network_key, device.partition(":")[0], _FEATURE_VERSION)
    return get_cache_directory() / "features" / f"{key}.sqlite"


def get_cached_features(
    path: Path, keys: list[str], batch_size: int, compute_vectors: Callable[[list[int]], np.ndarray]
) -> np.ndarray:
    """Return the features of some samples from a cache file, after computing and storing those that it lacks.

    Args:
        path: The cache file.
        keys: The content key of each sample.
        batch_size: The largest number of samples to compute at once.
        compute_vectors: Maps indices into `keys` to little-endian float32 features, of shape (indices, features).

    Returns:
        The float32 features, of shape (samples, features).
    """
    with suppress(OSError):  # opening the database then fails, with a better message
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS features (item TEXT PRIMARY KEY, crc INTEGER, vector BLOB)")
            features = np.empty((0, 0), np.float32)
            for index, vector in _iter_feature_vectors(database, keys, batch_size, compute_vectors):
                if not len(features):
                    features = np.empty((len(keys), len(vector)), np.float32)
                features[index] = vector
            return features
    except sqlite3.Error as error:
        hint = "delete it if it is damaged, or set QTLC_CACHE to a writable directory with free space"
        raise UserError(f"cannot use the feature cache {path}: {error}; {hint}") from error


def compute_missing_fraction(path: Path, keys: list[str]) -> float:
    """Return the fraction of the sample `keys` that the cache file at `path` lacks. Nothing is written."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        query = "SELECT 1 FROM features WHERE item = ?"
        miss_count = sum(database.execute(query, (key,)).fetchone() is None for key in keys)
        return miss_count / len(keys)
    return 1.0


def _get_backbone_cache_path(spec: BackboneSpec, device: str) -> Path:
    return get_cache_path((resolve_timm_name(spec.name), _hash_weights_file(spec)), device)


def _iter_feature_vectors(
    database: sqlite3.Connection, keys: list[str], batch_size: int, compute_vectors: Callable[[list[int]], np.ndarray]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each sample's index and features, in any order. Those that `database` lacks are computed and inserted."""
    missing_indices: list[int] = []
    # Each worker visits the samples in its own random order, so workers that need the same samples divide the work.
    order = np.random.default_rng().permutation(len(keys)).tolist()
    for index in order:
        vector = _read_vector(database, keys[index])
        if vector is None:
            missing_indices.append(index)
        else:
            yield index, vector
        if missing_indices and (len(missing_indices) == batch_size or index == order[-1]):
            vectors = compute_vectors(missing_indices)
            _write_vectors(database, [keys[missing_index] for missing_index in missing_indices], vectors)
            yield from zip(missing_indices, vectors, strict=True)
            missing_indices = []


def _read_vector(database: sqlite3.Connection, key: str) -> np.ndarray | None:
    """Return the cached features of the sample `key`, or None if they are absent or fail their checksum."""
    row = database.execute("SELECT crc, vector FROM features WHERE item = ?", (key,)).fetchone()
    if row is None:
        return None
    checksum, content = row
    return np.frombuffer(content, "<f4") if zlib.crc32(content) == checksum else None


def _write_vectors(database: sqlite3.Connection, keys: list[str], vectors: np.ndarray) -> None:
    rows = [(key, zlib.crc32(vector.tobytes()), vector.tobytes()) for key, vector in zip(keys, vectors, strict=True)]
    with database:
        database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)


def _compute_batch_features(
    backbone: Backbone, images: SampleArray, indices: list[int], batch_size: int, device: str
) -> np.ndarray:
    """Return the features of `images[indices]`. The batch is padded to `batch_size`, which affects rounding."""
    import torch

    batches = [images[indices]] if isinstance(images, np.ndarray) else images.iterate_batches(np.array(indices))
    crops = torch.cat([backbone.crop_images(torch.from_numpy(batch)) for batch in batches])
    with torch.inference_mode():
        features = backbone.compute_features(crops[np.arange(batch_size) % len(crops)].to(device))
        return features.numpy(force=True).astype("<f4")[: len(indices)]


def _hash_weights_file(spec: BackboneSpec) -> str | None:
    if spec.weights is None:
        return None
    try:
        with Path(spec.weights).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SpecError(Diagnostic(f"cannot read {spec.weights}: {error.strerror}", spec.span)) from None
