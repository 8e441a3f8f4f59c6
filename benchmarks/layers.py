"""Splits a circuit into layers that a hand-written simulator can apply with one or two array operations each."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from qtlc.ir.angles import Input, iter_variables

# Each one-qubit gate as rotations in time order: the axis, and the index of the gate's angle or a constant angle.
ROTATIONS = {
    "rx": [("x", 0)],
    "ry": [("y", 0)],
    "rz": [("z", 0)],
    "rot": [("z", 0), ("y", 1), ("z", 2)],
    "h": [("z", np.pi), ("y", np.pi / 2)],
}
LAYER_KINDS = dict.fromkeys(ROTATIONS, "rotation") | {"cx": "entangling", "cz": "entangling", "rzz": "phases"}


class RotationLayer(NamedTuple):
    """One-qubit gates. Every qubit is rotated about `axes` in order, by its own angles."""

    axes: str
    angles: list[list]  # by qubit


class EntanglingLayer(NamedTuple):
    gates: list  # `cx` and `cz`


class PhaseLayer(NamedTuple):
    pairs: list[tuple[int, int]]
    angles: list


def split_into_layers(circuit):
    """Return the layers of `circuit`, or None if it has other gates or does not measure Z on each qubit."""
    gates = list(circuit.iter_gates())
    qubit_count = circuit.num_qubits
    measured = [(word.letters, word.qubits) for word in circuit.observables]
    if measured != [("Z", (qubit,)) for qubit in range(qubit_count)] or any(
        gate.name not in LAYER_KINDS for gate in gates
    ):
        return None
    layers = []
    for kind, layer_gates in groupby(gates, lambda gate: LAYER_KINDS[gate.name]):
        layer_gates = list(layer_gates)
        if kind == "entangling":
            layers.append(EntanglingLayer(layer_gates))
        elif kind == "phases":
            layers.append(PhaseLayer([gate.wires for gate in layer_gates], [gate.angles[0] for gate in layer_gates]))
        else:
            layers += _build_rotation_layers(layer_gates, qubit_count)
    return layers


def uses_inputs(layer):
    angles = [] if isinstance(layer, EntanglingLayer) else np.array(layer.angles, object).ravel()
    return any(isinstance(variable, Input) for angle in angles for variable in iter_variables(angle))


def _build_rotation_layers(gates, qubit_count):
    """Split `gates` into one layer up to the last input-dependent rotation, and one that the batch shares."""
    rotations = [[] for _ in range(qubit_count)]
    for gate in gates:
        rotations[gate.wires[0]] += [
            (axis, gate.angles[angle_source] if type(angle_source) is int else angle_source)
            for axis, angle_source in ROTATIONS[gate.name]
        ]
    [axes] = {"".join(axis for axis, _ in qubit_entries) for qubit_entries in rotations}
    angles = [[angle for _, angle in qubit_entries] for qubit_entries in rotations]
    split_index = 0
    for index, angle in enumerate(angles[0]):
        if any(isinstance(variable, Input) for variable in iter_variables(angle)):
            split_index = index + 1
    slices = slice(split_index), slice(split_index, None)
    return [
        RotationLayer(axes[layer_slice], [qubit_entries[layer_slice] for qubit_entries in angles])
        for layer_slice in slices
        if axes[layer_slice]
    ]
