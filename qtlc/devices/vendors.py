"""Selects the emulator of a named device. Each vendor's SDK is imported only when it is needed."""

from typing import Any

from qtlc.devices.catalogue import get_device_entry
from qtlc.devices.emulators import DeviceEmulator
from qtlc.ir.circuit import Circuit
from qtlc.ir.conditionals import flatten_conditionals
from qtlc.ir.devices import NamedDevice


def create_emulator(circuit: Circuit, device: NamedDevice) -> DeviceEmulator[Any]:
    """Create the vendor's emulator for `device`, with enough qubits for `circuit`."""
    if get_device_entry(device).vendor == "quantinuum":
        from qtlc.devices.quantinuum import QuantinuumEmulator

        return QuantinuumEmulator(device)
    from qtlc.devices.ibm import IbmEmulator

    return IbmEmulator(device, flatten_conditionals(circuit).num_qubits)
