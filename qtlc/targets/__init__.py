"""Compiles circuits to source code and objects for PennyLane, Qiskit, pytket and OpenQASM."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
