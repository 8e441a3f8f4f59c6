"""Select a model from a spec or a checkpoint, and convert it to source code or a diagram."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from qtlc.diagnostics import SpecError, UserError
from qtlc.drawing.formats import draw
from qtlc.elaborate import Spec, load
from qtlc.ir.circuit import Circuit
from qtlc.ir.deferral import deferred
from qtlc.ir.model import Model
from qtlc.store.checkpoint import SUFFIX, Checkpoint, load_checkpoint
from qtlc.targets.dialects import DIALECTS

if TYPE_CHECKING:
    from qtlc.export import DeployedCircuit


@dataclass(frozen=True)
class SelectedModel:
    """A model, with its checkpoint if it has been trained."""

    model: Model
    checkpoint: Checkpoint | None = None

    def defer_measurements(self) -> SelectedModel:
        """Return this model with the mid-circuit measurements of every circuit deferred."""
        stages = tuple(deferred(stage) if isinstance(stage, Circuit) else stage for stage in self.model.stages)
        model = replace(self.model, stages=stages)
        return SelectedModel(model, self.checkpoint and replace(self.checkpoint, model=model))


def select_model(path: Path, model_expression: str | None, overrides: Mapping[str, str]) -> SelectedModel:
    """Load one model from a spec or a checkpoint.

    Args:
        path: The spec or the checkpoint.
        model_expression: The model as a spec would write it, such as `qcnn(n=4)`. It may be None if the spec has
            exactly
            one model with a circuit that needs no arguments. It must be None for a checkpoint.
        overrides: QTL text for top-level `let` names of the spec.
    """
    if path.suffix.lower() != SUFFIX:
        spec = load(path, overrides)
        return SelectedModel(
            spec.evaluate_model_expression(model_expression) if model_expression else _find_only_quantum_model(spec)
        )
    if model_expression or overrides:
        raise UserError(f"{path} is a checkpoint, which holds one finished model; leave out --model and --set")
    checkpoint = load_checkpoint(path)
    return SelectedModel(checkpoint.model, checkpoint)


def compile_model(
    selected: SelectedModel,
    target: str,
    weights: Sequence[complex] | None,
    inputs: Sequence[complex] | None,
    include_training_data: bool = False,
) -> str:
    """Return the source code of the `selected` model for `target`.

    For a Python target without `weights` or `inputs`, a checkpoint with a head gives a standalone module that predicts.
    Otherwise the source has only the circuit, with a checkpoint's trained weights as constants.

    Args:
        selected: The model and any checkpoint.
        target: The name of an SDK or an OpenQASM version.
        weights: Constants for the circuit's weights, or None to leave them as parameters.
        inputs: Constants for the circuit's inputs, or None to leave them as parameters.
        include_training_data: Whether a standalone module may contain training samples.
    """
    from qtlc.targets.python_source import generate_python_source
    from qtlc.targets.source import check_target, to_source

    check_target(target)
    model = selected.model
    checkpoint = selected.checkpoint
    is_module = target in DIALECTS and weights is None and inputs is None
    if checkpoint is None:
        if is_module and model.circuits:
            return generate_python_source(model.circuits, target, model.name)
        return to_source(model.circuit, target, weights=weights, inputs=inputs, name=model.name)
    if weights is not None:
        raise UserError("a checkpoint has its own weights; leave out --weights")
    from qtlc.export import generate_standalone_module, prepare_deployed_circuit

    if is_module and model.head is not None:
        return generate_standalone_module(checkpoint, target, include_training_data)
    deployed = prepare_deployed_circuit(checkpoint, model.stages.index(model.circuit))
    notes = _list_source_notes(checkpoint, deployed)
    return to_source(deployed.circuit, target, weights=deployed.weights, inputs=inputs, name=model.name, notes=notes)


def draw_model(selected: SelectedModel, output_format: str, width: int) -> str | bytes:
    """Return the diagram of the `selected` model's circuit in `output_format`, wrapped at `width` characters.

    Only the text format can show several circuits.
    """
    if output_format == "text" and len(selected.model.circuits) > 1:
        return "\n".join(draw(circuit, "text", width) for circuit in selected.model.circuits)
    return draw(selected.model.circuit, output_format, width)


def _list_source_notes(checkpoint: Checkpoint, deployed: DeployedCircuit) -> list[str]:
    """Return the paragraphs for the header of the source of a trained circuit."""
    notes = ["Its weights are trained. Its inputs are the results of the model's features and earlier stages."]
    if deployed.plane is not None:
        first_class, second_class = checkpoint.classes
        notes.append(
            f"The class is {second_class} if <Z> is above {deployed.plane.threshold!r}, and else {first_class}."
        )
    return notes


def _find_only_quantum_model(spec: Spec) -> Model:
    """Return the one model of `spec` that has a circuit and needs no arguments, or raise `UserError`."""
    quantum_models = {}
    for name in spec.model_names:
        with suppress(SpecError):  # raised for a model that requires arguments
            if (model := spec.model(name)).circuits:
                quantum_models[name] = model
    if len(quantum_models) == 1:
        return next(iter(quantum_models.values()))
    if not spec.model_names:
        raise UserError(f"{spec.path} declares no `model`")
    raise UserError(f'{spec.path} has the models {", ".join(spec.model_names)}; choose one, as in --model "name(n=4)"')
