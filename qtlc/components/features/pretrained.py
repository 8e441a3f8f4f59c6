"""The `pretrained` feature."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import numpy as np

from qtlc.components.backbones.names import infer_backbone_shape, is_transformers_name, resolve_timm_name
from qtlc.data.lazy_array import SampleArray
from qtlc.ir.base.arguments import Text, make_integer_type
from qtlc.ir.base.component import NumpyCall, Shape
from qtlc.ir.base.feature import Feature
from qtlc.ir.records import declare_added

if TYPE_CHECKING:
    from qtlc.components.backbones.hub_features import HubImageFeatures


class Pretrained(Feature):
    """The features that a frozen image network passes to its classifier. `name` is "resnet18", "resnet50", "vgg19",
    "mobilenet", any timm model name, or a Hugging Face model such as "facebook/dinov2-small", which needs the extra
    `qtlc[transformers]`. For timm, `weights` is a local file to use in place of the published weights. For a Hugging
    Face model, `size` is the side of its input in pixels, and `revision` pins a commit, tag or branch."""

    word = "pretrained"
    file_fields = ("weights",)
    is_fitted = False
    accepts_any_image_size = True
    needs_unit_pixels = True
    seconds_per_sample = 0.05

    name: Text
    weights: Text | None = None
    size: Annotated[int, make_integer_type(16, 4096)] | None = declare_added(default=None, kw_only=True)
    revision: Text | None = declare_added(default=None, kw_only=True)

    def validate_arguments(self) -> None:
        if not is_transformers_name(self.name):
            if self.size or self.revision:
                message = f"`size=` and `revision=` are for Hugging Face models, and `{self.name}` is a timm network"
                self.raise_error(
                    message, "leave them out; a timm network reads images at the size that it was trained on"
                )
        elif self.weights:
            message = f"`weights=` is for timm networks, and `{self.name}` is a Hugging Face model"
            self.raise_error(message, "leave it out; to work without a network, set HF_HOME to a copy of the hub cache")

    def output_shape(self, shape: Shape) -> Shape:
        return infer_backbone_shape(self, shape)

    def transform_all(self, inputs: SampleArray, device: str) -> np.ndarray:
        from qtlc.components.backbones.feature_cache import get_backbone_features

        if is_transformers_name(self.name):
            return self._get_hub_features().get_features(inputs, device)
        return get_backbone_features(self, inputs, device)

    def estimate_cache_miss_rate(self, inputs: SampleArray, device: str) -> float:
        from qtlc.components.backbones.feature_cache import compute_cache_miss_rate

        if is_transformers_name(self.name):
            return self._get_hub_features().compute_cache_miss_rate(inputs, device)
        return compute_cache_miss_rate(self, inputs, device)

    def check_available(self) -> None:
        from qtlc.components.backbones.networks import load_backbone

        if is_transformers_name(self.name):
            self._get_hub_features().check_available()
        else:
            load_backbone(self)

    def pin_version(self) -> Feature:
        if self.revision or not is_transformers_name(self.name):
            return self
        return replace(self, revision=self._get_hub_features().resolve_commit())

    def can_transfer_to(self, other: Feature) -> bool:
        return other in (self, replace(self, revision=None))

    def in_numpy(self) -> NumpyCall:
        from qtlc.components.backbones.image_encoders import apply_image_encoder
        from qtlc.components.backbones.networks import apply_pretrained_backbone

        if is_transformers_name(self.name):
            return NumpyCall(apply_image_encoder, name=self.name, revision=self.revision, size=self.size)
        return NumpyCall(apply_pretrained_backbone, name=resolve_timm_name(self.name), file=self.weights)

    def _get_hub_features(self) -> HubImageFeatures:
        from qtlc.components.backbones.hub_features import HubImageFeatures

        return HubImageFeatures(self.name, self.revision, self.span, self.size)
