"""Loading of pretrained image networks from timm, each together with its preprocessing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from qtlc.components.backbones.cpu_optimization import optimize_for_inference, use_onednn
from qtlc.components.backbones.names import SHORT_NAMES, resolve_timm_name
from qtlc.data.paths import get_file_signature
from qtlc.diagnostics import Diagnostic, Span, SpecError, suggest_name
from qtlc.ir.base.component import Arrays


class BackboneSpec(Protocol):
    """The arguments of `pretrained` or `finetune`."""

    @property
    def name(self) -> str:
        """The network's name in the spec."""

    @property
    def weights(self) -> str | None:
        """The path of a weights file, or None for the published weights."""

    @property
    def span(self) -> Span | None:
        """The location in the spec."""


class Backbone(torch.nn.Module):
    """A timm `network` without its classifier, behind its own preprocessing.

    It maps grey or RGB images in [0, 1], of shape (images, channels, height, width) and any size, to features of shape
    (images, feature_count).
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network.float()  # regardless of torch's default dtype
        self.config = network.pretrained_cfg
        self.crop = _create_crop_transform(network)
        self.size = tuple(self.config["input_size"][1:])
        # `num_features` misses the last layer of some networks, such as MobileNetV3 and VGG.
        self.feature_count: int = getattr(network, "head_hidden_size", network.num_features)
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the features of `images`."""
        return self.compute_features(self.crop_images(images))

    def crop_images(self, images: torch.Tensor) -> torch.Tensor:
        """Resize and crop `images` to the network's input size."""
        minimum = images.amin((1, 2, 3), keepdim=True)
        maximum = images.amax((1, 2, 3), keepdim=True)
        if self.config.get("crop_mode") == "border":
            fill = images.new_tensor(self.config["mean"])[:, None, None]
            crops = self.crop(images - fill) + fill
        else:
            crops = self.crop(images)
        return crops.clamp(minimum.clamp_max(0), maximum.clamp_min(1))  # bicubic interpolation overshoots

    def resize_with_margin(self, images: np.ndarray) -> np.ndarray:
        """Return images of one fixed size that give the same features as `images`: each crop, padded with zeros."""
        padding = [(0, 0), (0, 0)]
        for size in self.size:
            margin = int(size / self.config.get("crop_pct", 1.0)) - size
            leading_margin = round(margin / 2)
            padding.append((leading_margin, margin - leading_margin))
        return np.pad(self.crop_images(torch.from_numpy(images)).numpy(), padding)

    def compute_features(self, crops: torch.Tensor) -> torch.Tensor:
        """Normalize `crops`, which are the result of `crop_images`, and return their features."""
        statistics = torch.tensor([self.config["mean"], self.config["std"]], dtype=crops.dtype)
        mean, std = statistics.to(crops.device, non_blocking=True)[:, :, None, None]
        if self.training:
            # A batch of one image may have one value per channel, so its batch norms use their running statistics.
            for module in self.network.modules():
                module.training = len(crops) > 1 or not isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
        features = self.network(((crops - mean) / std).contiguous(memory_format=torch.channels_last))
        if features.ndim == 2:
            return features
        # An encoder without pooling outputs tokens, or a feature map with its channels first.
        return features.mean(1) if features.ndim == 3 else features.mean((2, 3))


def _create_crop_transform(network: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    """Return timm's resize and crop transform for `network`, adapted to batches of tensors."""
    import timm

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network), normalize=False)
    for step in transform.transforms:
        if hasattr(step, "fill"):
            step.fill = 0  # timm's value is an 8-bit colour, which only Pillow accepts
    return transform


def load_backbone(spec: BackboneSpec) -> Backbone:
    """Return the pretrained network that `spec` names, or raise `SpecError`. It is cached and must not be modified."""
    path = None if spec.weights is None else Path(spec.weights)
    with _explain_loading_errors(spec):
        return _load_pretrained(resolve_timm_name(spec.name), path, path and get_file_signature(path))


def load_frozen_backbone(spec: BackboneSpec, device: str) -> Backbone:
    """Return a copy of the pretrained network that `spec` names, optimized for inference, on the torch `device`."""
    backbone = deepcopy(load_backbone(spec))
    backbone.network = optimize_for_inference(backbone.network)
    return backbone.to(device)


def restore_backbone(spec: BackboneSpec, tensors: dict[str, torch.Tensor]) -> Backbone:
    """Return a new network with the architecture of `spec` and the state dict `tensors`. Nothing is downloaded."""
    backbone = deepcopy(get_architecture(spec))
    backbone.load_state_dict(tensors, assign=True)
    use_onednn(backbone)
    return backbone


def create_untrained_backbone(spec: BackboneSpec, seed: int) -> Backbone:
    """Return a network with the architecture of `spec` and random weights from `seed`."""
    import timm

    with _explain_loading_errors(spec):
        torch.default_generator.manual_seed(seed)
        return Backbone(timm.create_model(resolve_timm_name(spec.name), num_classes=0))


def get_architecture(spec: BackboneSpec) -> Backbone:
    """Return a cached network with the architecture of `spec` and arbitrary weights."""
    with _explain_loading_errors(spec):
        return _build_architecture(resolve_timm_name(spec.name))


def get_backbone_resize_function(spec: BackboneSpec) -> Callable[[np.ndarray], np.ndarray]:
    """Return `resize_with_margin` of the network that `spec` names, or raise `SpecError` if it pads images."""
    backbone = get_architecture(spec)
    if backbone.config.get("crop_pct", 1.0) > 1:
        message = f"`{spec.name}` pads its images, so it cannot be fine-tuned on images of any size"
        raise SpecError(Diagnostic(message, spec.span, "put `features resize(height, width)` before it"))
    return backbone.resize_with_margin


def apply_pretrained_backbone(images: np.ndarray, _: Arrays, name: str, file: str | None) -> np.ndarray:
    """Return the features of `images` from timm's network `name`, with the weights in `file` or the published ones."""
    with torch.no_grad():
        backbone = _load_pretrained(name, None if file is None else Path(file), None)
        return backbone(torch.tensor(images, dtype=torch.float32)).double().numpy()


def apply_finetuned_backbone(images: np.ndarray, weights: Arrays, name: str) -> np.ndarray:
    """Return the features of `images` from timm's network `name` with the state dict `weights`."""
    backbone = _build_architecture(name)
    backbone.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
    with torch.no_grad():
        return backbone(torch.tensor(images, dtype=torch.float32)).double().numpy()


@contextmanager
def _explain_loading_errors(spec: BackboneSpec) -> Iterator[None]:
    """Convert any error in the block to a `SpecError` at `spec`, and restore torch's random state afterwards."""
    try:
        with torch.random.fork_rng([]):  # building a network draws from torch's global generator
            yield
    except Exception as error:  # timm propagates whatever its hub client, torch or safetensors raise
        import timm

        name = resolve_timm_name(spec.name)
        reason = str(error).strip().partition("\n")[0][:200]
        if ":" not in name and name not in timm.list_pretrained() + timm.list_models():
            message = f"there is no pretrained network `{spec.name}`"
            suggestion = suggest_name(name, [*SHORT_NAMES, *timm.list_pretrained()])
            hint = suggestion or "`timm.list_pretrained()` has them all"
        elif spec.weights is None:
            message = f"cannot fetch the weights of `{name}`: {reason}"
            hint = 'connect to huggingface.co once, or give a downloaded file as `weights="model.safetensors"`'
        else:
            message = f"cannot load {spec.weights} as the weights of `{spec.name}`: {reason}"
            hint = "give a .safetensors or .pth file that holds this network's state dict"
        raise SpecError(Diagnostic(message, spec.span, hint)) from error


@lru_cache(maxsize=1)
def _build_architecture(name: str) -> Backbone:
    import timm

    return Backbone(timm.create_model(name, num_classes=0))


@lru_cache(maxsize=1)
def _load_pretrained(name: str, path: Path | None, _file_signature: object) -> Backbone:
    """Load timm's network `name` with the weights at `path`, or the published ones. The signature keys the cache."""
    import timm

    if path is None:
        return Backbone(timm.create_model(name, pretrained=True, num_classes=0))
    backbone = deepcopy(_build_architecture(name))
    state = timm.models.load_state_dict(str(path), weights_only=True)
    expected_keys = backbone.network.state_dict().keys()
    if name.startswith("mobilenetv2_100") and "features.0.0.weight" in state:
        # torchvision has the same arrays in the same order under other names, and a safetensors file sorts them.
        state = dict(zip(expected_keys, (state[key] for key in _list_torchvision_mobilenet_keys()), strict=True))
    # A classifier of any size in the file is ignored.
    if expected_keys == {key for key in state if not key.startswith(backbone.config["classifier"])}:
        backbone.network.load_state_dict(state, strict=False)
        return backbone
    # timm can rename the arrays of a publisher's file, but checks that none is missing only if the classifier stays.
    network: Any = timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(path)})
    network.reset_classifier(0)
    return Backbone(network)


def _list_torchvision_mobilenet_keys() -> list[str]:
    from torchvision.models import mobilenet_v2

    return [f"features.{key}" for key in mobilenet_v2().features.state_dict()]
