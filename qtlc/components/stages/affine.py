"""The arguments and the weight initialization that `dense` and the convolutions share."""

from math import prod, sqrt
from typing import Annotated, Any

import numpy as np

from qtlc.ir.base.arguments import ArgumentType, Flag
from qtlc.ir.base.component import Arrays
from qtlc.ir.base.stage import Stage, WeightShapes
from qtlc.ir.layers import Initializer
from qtlc.ir.records import declare_added

_SCHEME_SUMMARIES = {
    "glorot": "An initialiser of a classical layer: uniform within ±√(6 / (fan-in + fan-out)).",
    "lecun": "An initialiser of a classical layer: normal with variance 1 / fan-in.",
    "he": "An initialiser of a classical layer: normal with variance 2 / fan-in.",
}


def _convert_initializer(value: object, call: Any) -> Initializer | str:
    if isinstance(value, str) and value in _SCHEME_SUMMARIES:
        return value
    return call.resolve_initializer(value)


LayerInitializer = Annotated[
    Initializer | str,
    ArgumentType(
        "an initialiser, a number, `glorot`, `lecun` or `he`",
        _convert_initializer,
        words=tuple(_SCHEME_SUMMARIES.items()),
    ),
]


class AffineStage(Stage):
    """A stage with an array `weight` of shape (outputs, inputs, *window) and, unless `bias` is false, a `bias`.

    Attributes:
        bias: Whether it has a bias.
        init: The initializer of `weight`, or None for torch's default.
        bias_init: The initializer of `bias`, or None for torch's default.
    """

    has_weights = True

    bias: Flag = declare_added(default=True, kw_only=True)
    init: LayerInitializer | None = declare_added(default=None, kw_only=True)
    bias_init: LayerInitializer | None = declare_added(default=None, kw_only=True)

    def validate_arguments(self) -> None:
        if not self.bias and self.bias_init is not None:
            self.raise_error("`bias_init` has nothing to set with `bias=false`", "leave out one of the two")

    def initialize_weights(self, shapes: WeightShapes, rng: np.random.Generator) -> Arrays:
        arrays = dict(super().initialize_weights(shapes, rng))
        for name, initializer in (("weight", self.init), ("bias", self.bias_init)):
            if isinstance(initializer, str):
                arrays[name] = _resolve_scheme(initializer, shapes["weight"]).draw_array(shapes[name], rng)
            elif initializer is not None:
                arrays[name] = initializer.draw_array(shapes[name], rng)
        return arrays

    def build_weight_shapes(self, weight_shape: tuple[int | None, ...]) -> WeightShapes:
        """Return the result of `weight_shapes` for a `weight` of `weight_shape`."""
        return {"weight": weight_shape, "bias": weight_shape[:1]} if self.bias else {"weight": weight_shape}

    def format_signature(self, arguments: str) -> str:
        """Return the result of `get_signature` for a stage with these positional `arguments`."""
        return f"`{self.word} {arguments}`" if self.bias else f"`{self.word} {arguments}, bias=false`"


def _resolve_scheme(scheme: str, weight_shape: tuple[int, ...]) -> Initializer:
    """Return the distribution that `scheme` names, for a layer whose `weight` has `weight_shape`."""
    output_count, input_count, *window = weight_shape
    fan_in = input_count * prod(window)
    fan_out = output_count * prod(window)
    if scheme == "glorot":
        bound = sqrt(6 / (fan_in + fan_out))
        return Initializer("uniform", -bound, bound)
    gain = 2 if scheme == "he" else 1
    return Initializer("normal", 0.0, sqrt(gain / fan_in))
