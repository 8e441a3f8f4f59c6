import numpy as np

from qtlc.components import Feature, NumpyCall, Optimizer, Size, Source, reading_of


class Centre(Feature):
    """Subtracts the median of the training split."""

    word = "centre"

    def output_shape(self, shape):
        return shape

    def fit(self, samples):
        return {"median": np.median(samples.array(), axis=0)}

    def in_numpy(self):
        return NumpyCall(subtract_median)


def subtract_median(batch, fitted):
    return batch - fitted["median"]


class Adamax(Optimizer):
    """torch's Adamax."""

    word = "adamax"

    def in_torch(self, parameters):
        import torch

        return torch.optim.Adamax(parameters, self.rate)


class Clouds(Source):
    """Two clouds of points."""

    word = "clouds"

    items: Size = 120

    def read(self, location):
        labels = np.arange(self.items) % 2
        return reading_of("clouds", np.random.default_rng(0).normal(size=(self.items, 3)) + 3 * labels[:, None], labels)
