"""The built-in features, stages, heads, losses, optimizers and metrics, and the names that plug-ins import."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
