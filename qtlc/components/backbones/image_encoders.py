"""Image encoders of the Hugging Face hub, each with its own preprocessing. Exported modules copy this code."""

import inspect
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from qtlc.components.backbones.hub_models import download_hub_model, load_hub_network, load_with_transformers
from qtlc.data.images.pixels import convert_channels
from qtlc.diagnostics import UserError
from qtlc.ir.base.component import Arrays

_QUANTIZATION_TOLERANCE = 1e-3  # of one 8-bit level


class ImageEncoder:
    """The hub model `name` at `revision` on the torch `device`, which maps an image to one vector.

    The vector is the model's image embedding or pooled output. If its pooling layer is not pretrained, as in a ViT
    classifier, it is the class token. `size` replaces the side length of the model's input, if it is not None.
    """

    def __init__(self, name: str, revision: str | None, size: int | None, device: str) -> None:
        directory = download_hub_model(name, revision)
        if not (directory / "preprocessor_config.json").is_file():
            raise UserError(f"`{name}` is not an image encoder; for a text model, use `text_embedding`")
        with load_with_transformers(name):
            from transformers import AutoImageProcessor

            network, self._has_pretrained_pooler = load_hub_network(name, directory)
            self._processor = AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
            self._run_network = getattr(network.to(device), "get_image_features", network.forward)
            self._device = device
            self._processor_options = {} if size is None else _scale_input_size(self._processor, size)
            self._network_options = {}
            if size is not None and "interpolate_pos_encoding" in inspect.signature(self._run_network).parameters:
                self._network_options["interpolate_pos_encoding"] = True
            self.encode_images(np.zeros((1, 3, 32, 32), np.float32))  # so that an unsuitable model fails here

    def encode_images(self, images: np.ndarray) -> np.ndarray:
        """Return the float32 features (N, features) of grey or RGB `images` (N, C, H, W) in [0, 1].

        Each image runs alone, so its features do not depend on the other images.
        """
        with torch.inference_mode():
            return np.stack([self._encode_image(convert_channels(image, 3)) for image in images])

    def _encode_image(self, image: np.ndarray) -> np.ndarray:
        levels = torch.tensor(image, dtype=torch.float32) * 255
        if (levels - levels.round()).abs().max() < _QUANTIZATION_TOLERANCE:
            levels = levels.round().to(torch.uint8)  # the processor then rounds as it does for an image file
        inputs = self._processor(
            levels, input_data_format="channels_first", return_tensors="pt", **self._processor_options
        )
        outputs = self._run_network(**inputs.to(self._device), **self._network_options)
        pooled_output = getattr(outputs, "pooler_output", None)
        if pooled_output is not None and self._has_pretrained_pooler:
            return pooled_output.flatten().numpy(force=True)
        (hidden_state,) = outputs.last_hidden_state
        # The hidden state is a sequence of tokens, or a feature map with its channels first.
        return (hidden_state[0] if hidden_state.ndim == 2 else hidden_state.mean((1, 2))).numpy(force=True)


def _scale_input_size(processor: Any, size: int) -> dict[str, dict[str, int]]:
    """Return the options that make `processor` output images of side `size`, with the same relative crop."""
    option_names = ("size", "crop_size") if processor.do_center_crop else ("size",)
    options = {
        name: {key: value for key, value in dict(getattr(processor, name)).items() if value} for name in option_names
    }
    native_size = min(options[option_names[-1]].values())
    return {
        name: {key: round(value * size / native_size) for key, value in dimensions.items()}
        for name, dimensions in options.items()
    }


@lru_cache(maxsize=1)
def load_image_encoder(name: str, revision: str | None, size: int | None, device: str) -> ImageEncoder:
    """Return the cached `ImageEncoder` of the hub model `name` at `revision`, for `size` and the torch `device`."""
    return ImageEncoder(name, revision, size, device)


def apply_image_encoder(
    images: np.ndarray, _: Arrays, name: str, revision: str | None = None, size: int | None = None
) -> np.ndarray:
    """Return the float64 features of `images` from the hub model `name` at `revision`, with the input side `size`."""
    return load_image_encoder(name, revision, size, "cpu").encode_images(images).astype(np.float64)
