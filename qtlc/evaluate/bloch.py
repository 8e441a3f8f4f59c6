"""The decision plane of a model whose head reads only one qubit's Bloch vector."""

from typing import NamedTuple

import numpy as np

from qtlc.ir.circuit import Circuit
from qtlc.ir.model import Model
from qtlc.ir.observables import PauliWord
from qtlc.runtime.targets import get_target_codec
from qtlc.runtime.weights import get_head_arrays
from qtlc.store.checkpoint import Checkpoint


class BlochPlane(NamedTuple):
    """A decision plane. The second class lies where the unit `normal` · (X, Y, Z of `qubit`) exceeds `threshold`."""

    qubit: int
    normal: np.ndarray
    threshold: float


def list_bloch_observables(qubit: int) -> tuple[PauliWord, ...]:
    """Return the observables X, Y and Z of `qubit`."""
    return tuple(PauliWord((qubit,), pauli) for pauli in "XYZ")


def find_bloch_qubit(model: Model) -> int | None:
    """Return the qubit whose Bloch vector is the only input of the head of `model`, if there is one."""
    last_stage = model.stages[-1] if model.stages else None
    if not isinstance(last_stage, Circuit) or last_stage.num_outputs != 3:
        return None
    qubits = last_stage.observables[0].qubits
    if qubits and last_stage.observables == list_bloch_observables(qubits[0]):
        return qubits[0]
    return None


def compute_bloch_plane(checkpoint: Checkpoint) -> BlochPlane | None:
    """Return the decision plane, if `checkpoint` has a trained linear head for two classes on one Bloch vector."""
    qubit = find_bloch_qubit(checkpoint.model)
    head = checkpoint.model.head
    if qubit is None or head is None or get_target_codec(checkpoint.target_kind).count_classes(checkpoint) != 2:
        return None
    head_arrays = get_head_arrays(checkpoint)
    coefficients = head.get_decision_plane(head_arrays) if head_arrays else None
    if coefficients is None:
        return None
    normal = coefficients[:3]
    offset = coefficients[3]
    norm = np.linalg.norm(normal)
    return BlochPlane(qubit, normal / norm, float(-offset / norm)) if norm else None
