"""Layers, which are the units of freezing and transfer, and the initializers of weights."""

from typing import Literal

import numpy as np

from qtlc.ir.records import record


@record("Layer")
class Layer:
    """Occurrence `index` of the layer `name` in a model. A layer that the spec does not name is called `layer`."""

    name: str
    index: int = 0

    def __str__(self) -> str:
        return f"{self.name}[{self.index}]"


@record("Init")
class Initializer:
    """An initial distribution: uniform on [a, b), normal with mean a and standard deviation b, or the constant a."""

    kind: Literal["uniform", "normal", "constant"]
    a: float
    b: float = 0.0

    def draw_array(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Return a float64 array of `shape`, drawn from this distribution with `rng`."""
        if self.kind == "uniform":
            return rng.uniform(self.a, self.b, shape)
        if self.kind == "normal":
            return rng.normal(self.a, self.b, shape)
        return np.full(shape, self.a, np.float64)

    def transform_variate(self, uniform: float, normal: float) -> float:
        """Return a value from this distribution, given a `uniform` variate in [0, 1) and a standard `normal` one."""
        if self.kind == "uniform":
            return self.a + (self.b - self.a) * uniform
        if self.kind == "normal":
            return self.a + self.b * normal
        return self.a
