"""A compiler and runner for quantum transfer-learning studies.

`__init__.pyi` lists the public names. Each name imports its module on first use, so `import qtlc` loads no heavy
library.
"""

import lazy_loader

__version__ = "0.4.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
