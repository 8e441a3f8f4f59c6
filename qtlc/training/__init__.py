"""Training and weight transfer. Each step is a pure function of a checkpoint, data and a seed."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
