"""Reads the versions of the libraries that can affect the result of a step."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from qtlc import __version__
from qtlc.components.registry import get_loaded_plug_in_versions
from qtlc.ir.devices import NamedDevice
from qtlc.ir.steps import Action
from qtlc.study.settings import RunSettings

_DATA_LIBRARIES = ("openpyxl", "pandas", "pillow", "pyarrow")
_NUMERIC_LIBRARIES = ("cotengra", "llvmlite", "numba", "numpy", "scikit-learn", "scipy", "timm", "torch", "torchvision")
_GPU_LIBRARIES = ("triton",)
_BACKEND_LIBRARIES = {
    "pennylane": ("pennylane", "pennylane-lightning"),
    "qiskit": ("qiskit", "qiskit-aer"),
    "pytket": ("pytket",),
}
_DEVICE_LIBRARIES = (
    *("qiskit", "qiskit-aer", "qiskit-ibm-runtime"),
    *("pytket", "pytket-quantinuum", "pytket-pecos", "pytket-phir", "quantum-pecos"),
)


def get_library_versions(settings: RunSettings, action: Action) -> dict[str, str]:
    """Return the version of each installed library and loaded plug-in that `action` can use, by name."""
    names = (*_NUMERIC_LIBRARIES, *_DATA_LIBRARIES, *_BACKEND_LIBRARIES.get(settings.backend, ()))
    if settings.gpu:
        names += _GPU_LIBRARIES
    if isinstance(action.device, NamedDevice):
        names += _DEVICE_LIBRARIES
    return _read_versions(names) | get_loaded_plug_in_versions()


@cache
def _read_versions(names: tuple[str, ...]) -> dict[str, str]:
    versions = {"qtlc": __version__, "python": platform.python_version()}
    for name in sorted(names):
        with suppress(PackageNotFoundError):  # an extra that is not installed
            versions[name] = version(name)
    return versions
