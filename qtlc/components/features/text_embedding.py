"""The `text_embedding` feature."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from qtlc.data.lazy_array import SampleArray
from qtlc.ir.base.arguments import Text
from qtlc.ir.base.component import NumpyCall, Shape
from qtlc.ir.base.feature import Feature

if TYPE_CHECKING:
    from qtlc.components.backbones.hub_features import HubTextFeatures


class TextEmbedding(Feature):
    """The embedding of each text by a frozen model of the Hugging Face hub, with that model's own tokenizer and
    pooling. `prefix` is put before each text, for a model that expects one. `revision` pins a commit, tag or branch.
    It needs the extra `qtlc[transformers]`."""

    word = "text_embedding"
    is_fitted = False
    accepts_text = True
    seconds_per_sample = 0.02

    name: Text
    prefix: Text | None = None
    revision: Text | None = None

    def output_shape(self, shape: Shape) -> Shape:
        return (None,)

    def transform_all(self, inputs: SampleArray, device: str) -> np.ndarray:
        return self._get_hub_features().get_features(inputs, device)

    def estimate_cache_miss_rate(self, inputs: SampleArray, device: str) -> float:
        return self._get_hub_features().compute_cache_miss_rate(inputs, device)

    def check_available(self) -> None:
        self._get_hub_features().check_available()

    def pin_version(self) -> Feature:
        if self.revision:
            return self
        return replace(self, revision=self._get_hub_features().resolve_commit())

    def can_transfer_to(self, other: Feature) -> bool:
        return other in (self, replace(self, revision=None))

    def in_numpy(self) -> NumpyCall:
        from qtlc.components.backbones.text_encoders import apply_text_encoder

        return NumpyCall(apply_text_encoder, name=self.name, revision=self.revision, prefix=self.prefix)

    def _get_hub_features(self) -> HubTextFeatures:
        from qtlc.components.backbones.hub_features import HubTextFeatures

        return HubTextFeatures(self.name, self.revision, self.span, self.prefix)
