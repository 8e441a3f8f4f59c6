"""The `fourier` source: a Fourier series as a regression target."""

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.sample_stores import create_array_store
from qtlc.data.targets import create_targets
from qtlc.ir.base.arguments import Numbers
from qtlc.ir.base.source import Source, SourceFacts

_POINT_COUNT = 400


class Fourier(Source):
    """The regression target y, the sum of `cosines[k]` cos (k + 1)x and `sines[k]` sin (k + 1)x, at 400 evenly spaced
    values of x from −π to π."""

    word = "fourier"
    is_builtin = True

    cosines: Numbers
    sines: Numbers = ()

    def facts(self) -> SourceFacts:
        return SourceFacts("table", (1,), are_quantities=True)

    def read(self, location: None) -> RawDataset:
        x = np.linspace(-np.pi, np.pi, _POINT_COUNT, endpoint=False, dtype=np.float32)[:, None]
        cosine_sum = np.cos(x * np.arange(1.0, len(self.cosines) + 1)) @ np.array(self.cosines)
        sine_sum = np.sin(x * np.arange(1.0, len(self.sines) + 1)) @ np.array(self.sines)
        targets = create_targets((cosine_sum + sine_sum)[:, None], regression_names=("y",))
        store = create_array_store(x)
        return RawDataset(self.word, store, store.compute_digests(), targets, is_builtin=True)
