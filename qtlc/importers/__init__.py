"""Imports circuits from Qiskit, PennyLane, pytket and OpenQASM. Each SDK is imported only by its own module."""
