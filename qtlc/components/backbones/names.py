"""The names and shapes of backbones, as far as they are known without loading timm or torch."""

from qtlc.ir.base.component import Component, Shape

SHORT_NAMES = {
    "resnet18": "resnet18.tv_in1k",
    "resnet50": "resnet50.tv_in1k",
    "vgg19": "vgg19.tv_in1k",
    "mobilenet": "mobilenetv2_100.ra_in1k",
}


def resolve_timm_name(name: str) -> str:
    """Return timm's name for the network that a spec calls `name`."""
    return SHORT_NAMES.get(name.lower(), name.removeprefix("timm/"))


def is_transformers_name(name: str) -> bool:
    """Return whether `name` is a hub model for `transformers`, as `owner/model` is, and not a timm network."""
    return "/" in resolve_timm_name(name) and ":" not in name


def infer_backbone_shape(component: Component, shape: Shape) -> Shape:
    """Return the output shape of the backbone `component`: a vector whose length is unknown until it is loaded.

    Raises:
        SpecError: If the input `shape` is not that of a grey or RGB image.
    """
    component.require_images(shape)
    if shape is not None and shape[0] not in (None, 1, 3):
        message = f"`{component.word}` takes grey or RGB images, and these have {shape[0]} channels"
        component.raise_error(message, "store the images with one channel or three")
    return (None,)
