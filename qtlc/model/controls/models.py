"""The model transforms of the controls that replace a circuit: `no_circuit`, `matched_mlp` and `low_weight`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, pairwise, product
from math import ceil

from qtlc.components.defaults import DEFAULT_LOSS
from qtlc.components.heads.linear import Linear
from qtlc.components.stages.compute import Compute
from qtlc.components.stages.dense import Dense
from qtlc.components.stages.tensor_power import TensorPower
from qtlc.ir.angles import Angle, Input, Variable, iter_variables
from qtlc.ir.base.head import DescendedHead
from qtlc.ir.base.loss import ClassLoss
from qtlc.ir.base.stage import Stage
from qtlc.ir.circuit import Circuit, Operation
from qtlc.ir.deferral import list_gates_and_measurements
from qtlc.ir.model import Model
from qtlc.ir.observables import PauliWord
from qtlc.model.controls.recurrence import replace_recurrent_circuits

ModelTransform = Callable[[Model], Model | None]
"""Maps a model to a control's model, or to None if that control does not apply."""

MAX_LOW_WEIGHT_QUBITS = 16  # which have 1,128 Pauli strings of weight 1 or 2


def remove_circuits(model: Model) -> Model:
    """Return `model` without its circuits. Its layers stay, even if empty, so that the steps can still name them.

    A circuit inside `recurrent` determines the size and the bounds of the state, so a tanh layer replaces it.
    """
    model = replace_recurrent_circuits(model, matches_weight_count=False)
    head = model.head or Linear()
    return replace(
        model,
        stages=tuple(stage for stage in _drop_circuit_adapters(model.stages) if not isinstance(stage, Circuit)),
        head=head.to_classical(),
        loss=model.loss if isinstance(model.loss, ClassLoss) else DEFAULT_LOSS,
    )


def _drop_circuit_adapters(stages: Sequence[Stage | Circuit]) -> list[Stage | Circuit]:
    """Return `stages` without those that fit only a circuit: its encoder's, and a `compute` on its outputs."""
    retained_stages: list[Stage | Circuit] = []
    follows_circuit = False
    for stage in stages:
        if isinstance(stage, Circuit | Dense):
            follows_circuit = isinstance(stage, Circuit)
        if not (isinstance(stage, TensorPower) or (follows_circuit and isinstance(stage, Compute))):
            retained_stages.append(stage)
    return retained_stages


@cache
def make_mlp_transform(target_count: int) -> ModelTransform:
    """Return the transform of `matched_mlp` for `target_count` classes or targets. It is cached, to serve as a key."""
    return partial(_build_matched_mlp, target_count=target_count)


def _build_matched_mlp(model: Model, target_count: int) -> Model | None:
    """Replace each circuit by the narrowest tanh layer that leaves `model` with at least as many weights."""
    if any(circuit.outputs_state for circuit in model.circuits):
        return None
    model = replace_recurrent_circuits(model, matches_weight_count=True)
    classical_model = remove_circuits(model)
    head = classical_model.head
    last_layer = head.last_layer(target_count) if isinstance(head, DescendedHead) else None
    fan_out = getattr(last_layer, "width", 1)  # the number of weights that read each output of a stage
    stages = _drop_circuit_adapters(model.stages)
    encoder_sizes = {
        id(circuit): stage.size for stage, circuit in pairwise(model.stages) if isinstance(stage, TensorPower)
    }
    for index in reversed(range(len(stages))):
        stage = stages[index]
        if isinstance(stage, Circuit):
            replaced_weight_count = stage.num_weights + stage.num_outputs * fan_out
            weights_per_unit = encoder_sizes.get(id(stage), stage.num_inputs) + 1 + fan_out
            layers = {weight.layer for weight in stage.weights}
            layer = layers.pop() if len(layers) == 1 else None
            stage = Dense(ceil(replaced_weight_count / weights_per_unit), "tanh", layer=layer)
            stages[index] = stage
        if isinstance(stage, Dense):
            fan_out = stage.width
    return replace(classical_model, stages=tuple(stages))


def build_low_weight_probe(model: Model) -> Model | None:
    """Return a linear head on the Pauli strings of weight 1 and 2 of the encoded state, after arXiv:2408.12739.

    The result is None unless `model` has exactly one circuit, of at most 16 qubits and outside any nested block, which
    does not measure before its last input.
    """
    if len(model.circuits) != 1 or model.has_nested_blocks or model.circuit.num_qubits > MAX_LOW_WEIGHT_QUBITS:
        return None
    circuit = model.circuit
    encoding = _extract_encoding(circuit)
    if encoding is None:
        return None
    observables = _list_low_weight_strings(circuit.num_qubits)
    probe = replace(circuit, operations=encoding, observables=observables, weights=(), ensembles=())
    stages = (*model.stages[: model.get_circuit_stage_index(0)], probe)
    head = Linear(layer=model.head.layer if model.head else None)
    return replace(remove_circuits(model), stages=stages, head=head)


def _extract_encoding(circuit: Circuit) -> tuple[Operation, ...] | None:
    """Return the gates of `circuit` up to the last one that reads an input, or None if one of them measures.

    A gate whose variables are all weights is dropped. In a gate that also reads an input, each weight becomes 1.
    """
    gates = list_gates_and_measurements(circuit)
    end = max((index + 1 for index, gate in enumerate(gates) if _has_input(gate)), default=0)
    if any(gate.has_measurement for gate in gates[:end]):
        return None

    def replace_weight(variable: Variable) -> Angle:
        return variable if isinstance(variable, Input) else 1.0

    encoding_gates = (gate for gate in gates[:end] if _has_input(gate) or not _list_variables(gate))
    return tuple(gate.substitute_variables(replace_weight) for gate in encoding_gates)


def _list_variables(gate: Operation) -> list[Variable]:
    return [variable for angle in gate.angles for variable in iter_variables(angle)]


def _has_input(gate: Operation) -> bool:
    return any(isinstance(variable, Input) for variable in _list_variables(gate))


def _list_low_weight_strings(qubit_count: int) -> tuple[PauliWord, ...]:
    words = []
    for weight in (1, 2):
        for qubits in combinations(range(qubit_count), weight):
            words += [PauliWord(qubits, "".join(letters)) for letters in product("XYZ", repeat=weight)]
    return tuple(words)
