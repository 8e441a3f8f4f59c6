"""Data sources, seeded train/validation/test splits, leakage checks and input conversion for inference.

A source reads its files into a `RawDataset`. `dataset.build_dataset` finds its duplicates and fixes its hold-out, and
`sampling.load_splits` selects the `Splits` for one seed.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
