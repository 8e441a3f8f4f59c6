"""The base classes of components and metrics, and the types of their arguments.

They are part of the IR because its records hold components. `qtlc.components` implements them and exports them to
plug-ins. No module here may import torch, so that `qtlc check` starts quickly.
"""
