"""Prepares a checkpoint's circuit to run outside qtlc, and folds a linear head on a Bloch vector into it."""

from dataclasses import dataclass, replace
from math import atan2, hypot

import numpy as np

from qtlc.diagnostics import UserError
from qtlc.evaluate.bloch import BlochPlane, compute_bloch_plane
from qtlc.ir.base.head import FittedHead
from qtlc.ir.circuit import Circuit, Operation
from qtlc.ir.data import InputSchema
from qtlc.ir.layers import Layer
from qtlc.ir.observables import PauliWord
from qtlc.runtime.step_preparation import check_fitted, check_testable
from qtlc.runtime.weights import STAGES_GROUP, infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class DeployedCircuit:
    """A circuit with its trained weights.

    Attributes:
        circuit: The circuit to run.
        weights: Its weights, of shape (weights,).
        plane: The decision plane, if it is folded into the circuit. The only output is then <Z>, and the second class
            lies above the plane's threshold.
    """

    circuit: Circuit
    weights: np.ndarray
    plane: BlochPlane | None

    def unfold_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Convert `outputs` of `circuit` to outputs of the trained circuit that give the head the same decisions."""
        return outputs if self.plane is None else outputs * self.plane.normal


def check_deployable(checkpoint: Checkpoint) -> InputSchema:
    """Return the schema of the samples that `checkpoint` predicts on.

    Raises:
        UserError: If the checkpoint has seen no data, or is not fully trained.
    """
    model = checkpoint.model
    schema = checkpoint.input_schema
    if schema is None and model.accepts_states and not model.features:  # the circuit alone determines the schema
        circuit = model.circuits[0]
        layout = circuit.matrix_product
        schema = InputSchema("state", layout.sample_shape if layout else (circuit.num_inputs,))
    if schema is None:
        raise UserError(f"this checkpoint of `{model.name}` has seen no data; take one from after a `train`")
    check_testable(checkpoint, (), None)
    check_fitted(checkpoint, None)
    return schema


def prepare_deployed_circuit(checkpoint: Checkpoint, stage_index: int) -> DeployedCircuit:
    """Return the circuit at `stage_index` of the model's stages, with any decision plane on its outputs folded in."""
    model = checkpoint.model
    circuit = infer_checkpoint_model(checkpoint).stages[stage_index].stage
    assert isinstance(circuit, Circuit)
    weights = checkpoint.arrays[f"{STAGES_GROUP}.{stage_index}.weights"] if circuit.num_weights else np.zeros(0)
    feeds_fitted_head = isinstance(model.head, FittedHead) and stage_index == len(model.stages) - 1
    plane = compute_bloch_plane(checkpoint) if feeds_fitted_head else None
    return DeployedCircuit(circuit if plane is None else _fold_decision_plane(circuit, plane), weights, plane)


def _fold_decision_plane(circuit: Circuit, plane: BlochPlane) -> Circuit:
    """Return `circuit` with a rotation of the normal of `plane` onto +Z, so <Z> is the Bloch component along it."""
    x, y, z = map(float, plane.normal)
    polar_angle = atan2(hypot(x, y), z)
    azimuth = atan2(y, x)
    rotation = Operation("u3", (plane.qubit,), (-polar_angle, 0.0, -azimuth), Layer("decision"))
    return replace(circuit, operations=(*circuit.operations, rotation), observables=(PauliWord((plane.qubit,), "Z"),))
