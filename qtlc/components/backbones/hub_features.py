"""The features of the Hugging Face hub's frozen encoders, read through the disk cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from qtlc.components.backbones.feature_cache import compute_missing_fraction, get_cache_path, get_cached_features
from qtlc.components.backbones.hub_models import download_hub_model
from qtlc.data.lazy_array import SampleArray, compute_sample_keys, materialize_array
from qtlc.data.text_store import hash_texts
from qtlc.diagnostics import Diagnostic, Span, SpecError, UserError

_SAMPLES_PER_WRITE = 16


@dataclass(frozen=True)
class HubFeatures(ABC):
    """The features of the hub model `name` at `revision`. Errors in loading it are reported at `span`."""

    name: str
    revision: str | None
    span: Span | None

    def get_features(self, samples: SampleArray, device: str) -> np.ndarray:
        """Return the float32 features (N, features) of `samples`, computing any uncached ones on the torch `device`."""

        def compute_vectors(indices: list[int]) -> np.ndarray:
            with self._locate_errors():
                encode_batch = self._load_encoder(device)
            rows = np.array(indices)
            batches = [samples[rows]] if isinstance(samples, np.ndarray) else samples.iterate_batches(rows)
            return np.concatenate([encode_batch(batch) for batch in batches]).astype("<f4")

        path = self._get_cache_path(device)
        return get_cached_features(path, self._compute_keys(samples), _SAMPLES_PER_WRITE, compute_vectors)

    def compute_cache_miss_rate(self, samples: SampleArray, device: str) -> float:
        """Return the fraction of `samples` whose features are not cached for the torch `device`."""
        return compute_missing_fraction(self._get_cache_path(device), self._compute_keys(samples))

    def resolve_commit(self) -> str:
        """Return the commit of the model that `revision` selects now."""
        with self._locate_errors():
            return download_hub_model(self.name, self.revision).name

    def check_available(self) -> None:
        """Raise a `SpecError` if the model cannot be fetched and loaded."""
        with self._locate_errors():
            self._load_encoder("cpu")

    @abstractmethod
    def _load_encoder(self, device: str) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from a batch of samples to their features, which computes on the torch `device`."""

    @abstractmethod
    def _get_settings(self) -> tuple[object, ...]:
        """Return what determines the features of a sample, apart from the model."""

    @abstractmethod
    def _compute_keys(self, samples: SampleArray) -> list[str]:
        """Return the content key of each of `samples`."""

    def _get_cache_path(self, device: str) -> Path:
        # The commit is in the key, so an update of the model never mixes old features with new ones.
        return get_cache_path((self.name, self.resolve_commit(), self._get_settings()), device)

    @contextmanager
    def _locate_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            raise SpecError(Diagnostic(str(error), self.span)) from error


@dataclass(frozen=True)
class HubImageFeatures(HubFeatures):
    """The features of an image encoder, whose input side length is `size` if that is not None."""

    size: int | None

    def _load_encoder(self, device: str) -> Callable[[np.ndarray], np.ndarray]:
        from qtlc.components.backbones.image_encoders import load_image_encoder

        return load_image_encoder(self.name, self.revision, self.size, device).encode_images

    def _get_settings(self) -> tuple[object, ...]:
        return "image", self.size

    def _compute_keys(self, samples: SampleArray) -> list[str]:
        return compute_sample_keys(samples)


@dataclass(frozen=True)
class HubTextFeatures(HubFeatures):
    """The embeddings of a text encoder. Each text follows `prefix`, or the model's default prompt if that is None."""

    prefix: str | None

    def _load_encoder(self, device: str) -> Callable[[np.ndarray], np.ndarray]:
        from qtlc.components.backbones.text_encoders import load_text_encoder

        return partial(load_text_encoder(self.name, self.revision, device).encode_texts, prefix=self.prefix)

    def _get_settings(self) -> tuple[object, ...]:
        return "text", self.prefix

    def _compute_keys(self, samples: SampleArray) -> list[str]:
        return [digest.hex() for digest in hash_texts(materialize_array(samples)[:, 0]).tolist()]
