"""The catalogue of named devices, and access to IBM's stored back-end configurations."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from qtlc.diagnostics import Diagnostic, SpecError, suggest_name
from qtlc.ir.devices import NamedDevice

if TYPE_CHECKING:
    from qiskit.providers import BackendV2


@dataclass(frozen=True)
class DeviceEntry:
    """The capabilities of one named device.

    Attributes:
        vendor: The vendor whose SDK compiles for the device.
        num_qubits: The qubit count, or None if it cannot be determined offline.
        is_emulated: Whether qtlc can emulate the device locally.
        accepts_jobs: Whether the vendor runs job bundles on it.
        is_charged: Whether the vendor's pricing applies to those jobs.
    """

    vendor: Literal["quantinuum", "ibm"]
    num_qubits: int | None
    is_emulated: bool = False
    accepts_jobs: bool = False
    is_charged: bool = False


_H_SERIES_QUBIT_COUNTS = {"H1-1": 20, "H2-1": 56, "H2-2": 56}
HEAVY_HEX_QUBIT_COUNTS = {"heavy-hex-3": 19, "heavy-hex-5": 57, "heavy-hex-7": 115}

DEVICE_CATALOGUE = {
    **{
        name: DeviceEntry("quantinuum", qubits, is_emulated=True, accepts_jobs=True, is_charged=True)
        for name, qubits in _H_SERIES_QUBIT_COUNTS.items()
    },
    **{
        f"{name}LE": DeviceEntry("quantinuum", qubits, is_emulated=True, accepts_jobs=True)
        for name, qubits in _H_SERIES_QUBIT_COUNTS.items()
    },
    **{
        f"{name}E": DeviceEntry("quantinuum", qubits, accepts_jobs=True, is_charged=True)
        for name, qubits in _H_SERIES_QUBIT_COUNTS.items()
    },
    "H1-Emulator": DeviceEntry("quantinuum", 20, accepts_jobs=True),
    "H2-Emulator": DeviceEntry("quantinuum", 56, accepts_jobs=True),
    **dict.fromkeys(["Helios-1", "Helios-1E"], DeviceEntry("quantinuum", 98, accepts_jobs=True, is_charged=True)),
    "heavy-hex": DeviceEntry("ibm", max(HEAVY_HEX_QUBIT_COUNTS.values()), is_emulated=True),
    **{name: DeviceEntry("ibm", qubits, is_emulated=True) for name, qubits in HEAVY_HEX_QUBIT_COUNTS.items()},
}


def get_device_entry(device: NamedDevice) -> DeviceEntry:
    """Look up the capabilities of `device` by its name or coupling map.

    Raises:
        SpecError: If the name is unknown, or names a syntax checker.
    """
    name = device.name
    if device.coupling:
        return DeviceEntry("ibm", 1 + max(map(max, device.coupling)), is_emulated=True)
    if name in DEVICE_CATALOGUE:
        return DEVICE_CATALOGUE[name]
    if device.is_fake:
        return DeviceEntry("ibm", load_fake_backend(device).num_qubits, is_emulated=True)
    if re.fullmatch(r"ibm_[a-z0-9_]+", name):  # IBM's machines change; its client rejects unknown names at no cost
        backend = find_stored_backend(device)
        return DeviceEntry("ibm", backend.num_qubits if backend else None, accepts_jobs=True, is_charged=True)
    if name.removesuffix("SC") in DEVICE_CATALOGUE:
        hint = f"use {name.removesuffix('SC')}, or its emulator"
        raise SpecError(Diagnostic(f"`{name}` only checks syntax, and measures nothing", device.span, hint))
    hint = (
        suggest_name(name, DEVICE_CATALOGUE)
        or f"the devices are {', '.join(DEVICE_CATALOGUE)}, and IBM's ibm_NAME and fake_NAME"
    )
    raise SpecError(Diagnostic(f"there is no device `{name}`", device.span, hint))


def find_stored_backend(device: NamedDevice) -> BackendV2 | None:
    """Return IBM's stored configuration of `device`, or None if the client is absent or has none."""
    if device.is_fake:
        return load_fake_backend(device)
    if not device.name.startswith("ibm_") or find_spec("qiskit_ibm_runtime") is None:
        return None
    make_backend = _load_fake_backend_factories().get(device.name.replace("ibm_", "fake_", 1))
    with warnings.catch_warnings(action="ignore"):  # the warning concerns error rates, which prices do not use
        return make_backend() if make_backend else None


def load_fake_backend(device: NamedDevice) -> BackendV2:
    """Load the fake back end named by `device`, which holds the stored calibration of a real IBM machine.

    Raises:
        SpecError: If qiskit-ibm-runtime is not installed, or has no back end of that name.
    """
    if find_spec("qiskit_ibm_runtime") is None:
        hint = "install it with: pip install qiskit-ibm-runtime"
        raise SpecError(Diagnostic(f"`{device.name}` needs IBM's client, an optional extra", device.span, hint))
    if device.name not in (backends := _load_fake_backend_factories()):
        hint = suggest_name(device.name, backends) or f"it has {', '.join(backends)}"
        raise SpecError(Diagnostic(f"IBM's client has no back end `{device.name}`", device.span, hint))
    return backends[device.name]()


@cache
def _load_fake_backend_factories() -> dict[str, Callable[[], BackendV2]]:
    from qiskit_ibm_runtime.fake_provider import FakeProviderForBackendV2

    with warnings.catch_warnings(action="ignore"):  # a back end should warn only when it is selected
        return {backend.name: cache(type(backend)) for backend in FakeProviderForBackendV2().backends()}
