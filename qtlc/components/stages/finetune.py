"""The `finetune` stage."""

from collections.abc import Callable, Mapping

import numpy as np

from qtlc.components.backbones.names import infer_backbone_shape, is_transformers_name, resolve_timm_name
from qtlc.ir.base.arguments import Text
from qtlc.ir.base.component import Arrays, Module, NumpyCall, Shape, Tensor
from qtlc.ir.base.stage import Stage, WeightShapes


class Finetune(Stage):
    """A pretrained image network that is trained with the rest of the model. `name` and `weights` select a timm
    network, as for `pretrained`. If the optimizer states no learning rate,
    this network uses a hundredth of the default rate.
    """

    word = "finetune"
    file_fields = ("weights",)
    has_weights = True
    is_pretrained = True
    accepts_any_image_size = True
    needs_unit_pixels = True
    seconds_per_sample = 0.15

    name: Text
    weights: Text | None = None

    def validate_arguments(self) -> None:
        if is_transformers_name(self.name):
            hint = f'keep it frozen with `features pretrained("{self.name}")`, or fine-tune a timm network'
            self.raise_error(f"`{self.name}` is a transformers model, and only timm networks can be fine-tuned", hint)

    def output_shape(self, shape: Shape) -> Shape:
        return infer_backbone_shape(self, shape)

    def resolve_output_shape(self, shape: Shape) -> Shape:
        from qtlc.components.backbones.networks import get_architecture

        return (get_architecture(self).feature_count,)

    def initialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        from qtlc.components.backbones.networks import load_backbone

        return {name: tensor.numpy() for name, tensor in load_backbone(self).state_dict().items()}

    def reinitialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        from qtlc.components.backbones.networks import create_untrained_backbone

        backbone = create_untrained_backbone(self, int(rng.integers(1 << 62)))
        return {name: tensor.numpy() for name, tensor in backbone.state_dict().items()}

    def build_module(self, tensors: dict[str, Tensor]) -> Module:
        from qtlc.components.backbones.networks import restore_backbone

        return restore_backbone(self, tensors)

    def forward(self, batch: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        return self.build_module(dict(weights))(batch)

    def get_resize_function(self) -> Callable[[np.ndarray], np.ndarray]:
        from qtlc.components.backbones.networks import get_backbone_resize_function

        return get_backbone_resize_function(self)

    def in_numpy(self) -> NumpyCall:
        from qtlc.components.backbones.networks import apply_finetuned_backbone

        return NumpyCall(apply_finetuned_backbone, name=resolve_timm_name(self.name))

    def get_signature(self) -> str:
        return f'`finetune "{self.name}"`'
