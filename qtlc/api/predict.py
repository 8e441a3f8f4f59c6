"""Predict new samples with a checkpoint: on a simulator, on an emulated device, or through a job for hardware."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qtlc import evaluate
from qtlc.api.request import PathLike
from qtlc.backends.dispatch import get_backend
from qtlc.data import Split, read_inputs
from qtlc.data.input_conversion import InputOptions, parse_pixel_range
from qtlc.devices.emulation import estimate_device_cost, run_on_device
from qtlc.devices.limits import check_shots
from qtlc.diagnostics import UserError
from qtlc.export import check_deployable, prepare_deployed_circuit
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import MAX_OPTIMIZATION_LEVEL, Device, NamedDevice, Simulator, create_named_device
from qtlc.ir.mitigation import MitigationMethod, normalize_mitigation
from qtlc.ir.model import Model
from qtlc.ir.rewriting import to_measurable_circuit
from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.fidelity_kernel import get_kernel_samples
from qtlc.runtime.weights import infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint, load_checkpoint

if TYPE_CHECKING:
    import pandas as pd

_ROWS_PER_CHUNK = 1 << 16


@dataclass(frozen=True, eq=False)
class PredictionInputs:
    """The samples to predict, with the options for reading them.

    Attributes:
        source: Paths of files or image directories, an array, a list or a data frame.
        pixels: The values of black and white, if they differ from those of the training images.
        options: The options for reading tables.
    """

    source: Any
    pixels: Sequence[float] | None = None
    options: InputOptions | None = None


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """The output of `predict`, with one row for each sample.

    Attributes:
        sample_names: The file name or the row of each sample.
        output_names: The names of the classes or regression targets.
        prediction: The scores and any probabilities.
    """

    sample_names: Sequence[str]
    output_names: tuple[str, ...]
    prediction: evaluate.Prediction

    def get_columns(self) -> list[tuple[str, Sequence[str] | np.ndarray]]:
        """Return the name and the values of each column. A prediction without probabilities gives its scores."""
        prediction = self.prediction
        columns: list[tuple[str, Sequence[str] | np.ndarray]] = [("input", self.sample_names)]
        if not prediction.probabilities.size:
            return [*columns, *zip(self.output_names, prediction.scores.T, strict=True)]
        columns.append(("label", np.array(self.output_names, object)[prediction.labels]))
        for name, probabilities in zip(self.output_names, prediction.probabilities.T, strict=True):
            columns.append((f"p({name})", probabilities))
        if prediction.zero_probabilities is not None:
            columns.append(("qubit P(0)", prediction.zero_probabilities))
        return columns

    def iterate_row_chunks(self) -> Iterator[Iterable[Sequence[object]]]:
        """Yield a chunk with the header row, and then chunks of the samples' rows, which bounds the memory used."""
        header, columns = zip(*self.get_columns(), strict=True)
        yield [header]
        for start in range(0, len(self.sample_names), _ROWS_PER_CHUNK):
            chunks = [column[start : start + _ROWS_PER_CHUNK] for column in columns]
            yield zip(*(chunk.tolist() if isinstance(chunk, np.ndarray) else chunk for chunk in chunks), strict=True)


def predict(
    checkpoint: PathLike,
    inputs: Any,
    *,
    pixels: Sequence[float] | None = None,
    backend: str = "native",
    device: str | None = None,
    coupling: Sequence[Sequence[int]] = (),
    shots: int | None = None,
    noise: bool = True,
    window: int | None = None,
    seed: int = 0,
    separator: str | None = None,
    encoding: str = "utf-8",
    sheet: int | str = 0,
    allow_unknown_categories: bool = False,
    mitigation: str | Sequence[MitigationMethod | str] = (),
    optimization_level: int | None = None,
) -> "pd.DataFrame":
    """Predict new samples with a checkpoint, as `qtlc predict` does.

    Args:
        checkpoint: The path of a checkpoint that a study or an estimator's `save` wrote.
        inputs: One or more paths of images, image directories, NumPy files or tables; or an array, a list or a data
            frame with one sample in each row.
        pixels: The values of black and white in the inputs, if they differ from those of the training images.
        backend: The simulator: `"native"`, `"pennylane"`, `"qiskit"` or `"pytket"`.
        device: The name of a device to emulate, such as `"H2-1LE"` or `"fake_fez"`. Its cost is printed first.
        coupling: The connected pairs of qubits of a custom device, instead of `device`.
        shots: The number of shots for each circuit. None means exact simulation, or 1,000 shots on a device.
        noise: Whether to emulate the device's errors.
        window: The window of the approximate `truncated` simulator. None means exact simulation.
        seed: The seed of the shots.
        separator: The field separator of a text table, as in `csv`.
        encoding: The character encoding of a text table.
        sheet: The name of a workbook's sheet, or its index from 0.
        allow_unknown_categories: Whether to encode a category that training never saw as no category, instead of
            raising an error.
        mitigation: The error-mitigation methods of the device, such as `"readout, zne(scales=[1, 3, 5])"`. They divide
            `shots` among their circuits.
        optimization_level: The level of the vendor's compiler, from 0 to 3. None means 2.

    Returns:
        A data frame with one row for each sample, whose column `input` names it. A classifier adds `label` and a column
        `p(CLASS)` for each class, and `qubit P(0)` if it decides by reading one qubit. A regression model adds a column
        for each target.

    Raises:
        UserError: If the checkpoint, the inputs or an option is invalid.

    Examples:
        >>> import qtlc
        >>> model = qtlc.loads("model m { head logistic }").model("m")
        >>> qtlc.Classifier(model).fit([[0.0], [1.0], [4.0], [5.0]], ["a", "a", "b", "b"]).save("m.safetensors")
        >>> table = qtlc.predict("m.safetensors", [[0.5], [4.5]])
        >>> list(table.columns)
        ['input', 'label', 'p(a)', 'p(b)']
        >>> table["label"].tolist()
        ['a', 'b']
    """
    import pandas as pd

    run_on = resolve_device(device, coupling, shots, noise, window, mitigation, optimization_level)
    prediction_inputs = PredictionInputs(
        inputs, pixels, InputOptions(separator, encoding, sheet, allow_unknown_categories)
    )
    table = predict_samples(load_checkpoint(Path(checkpoint)), prediction_inputs, backend, run_on, seed, print)
    header, columns = zip(*table.get_columns(), strict=True)
    arrays = (column if isinstance(column, np.ndarray) else list(column) for column in columns)
    return pd.DataFrame(dict(enumerate(arrays))).set_axis(header, axis="columns")


def resolve_device(
    name: str | None,
    coupling: Sequence[Sequence[int]],
    shots: int | None,
    noise: bool,
    window: int | None,
    mitigation: str | Sequence[MitigationMethod | str] = (),
    optimization_level: int | None = None,
) -> Device | None:
    """Return the device that the options of `predict` describe, or None for exact simulation."""
    if shots is not None:
        check_shots(shots, None)
    if name is None and len(coupling) == 0:
        if optimization_level is not None:
            raise UserError("--optimization-level is for a vendor's compiler; add a device, such as --device fake_fez")
        simulator = Simulator(shots, window=window, mitigation=normalize_mitigation(mitigation))
        return None if simulator.is_ideal else simulator
    if window is not None:
        raise UserError("--window is for qtlc's own simulator; give it or a device, not both")
    level = NamedDevice.optimization_level if optimization_level is None else optimization_level
    if level not in range(MAX_OPTIMIZATION_LEVEL + 1):
        raise UserError(f"--optimization-level must be an integer from 0 to {MAX_OPTIMIZATION_LEVEL}, not {level}")
    device = create_named_device(name, shots or NamedDevice.shots, noise, list(coupling))
    return replace(device, optimization_level=int(level), mitigation=normalize_mitigation(mitigation))


def predict_samples(
    checkpoint: Checkpoint,
    inputs: PredictionInputs,
    backend_name: str,
    device: Device | None,
    seed: int,
    log_message: Callable[[str], None],
) -> PredictionTable:
    """Predict `inputs` on a simulator or an emulated device.

    Args:
        checkpoint: The trained model.
        inputs: The samples.
        backend_name: The name of the simulator back end.
        device: The device of the circuits, or None for exact simulation.
        seed: The seed of the shots.
        log_message: Receives the cost of the job on a named device, before anything runs on it.
    """
    model = checkpoint.model
    context = RuntimeContext(seed, backend_name)
    if isinstance(device, NamedDevice) and backend_name != "native":
        raise UserError("a device runs through its vendor's SDK; give --backend or --device, not both")
    if device is not None and not model.circuits:
        raise UserError(f"model `{model.name}` has no circuit; leave out --device, --shots and --window")
    backend = get_backend(backend_name, device)
    for circuit in infer_checkpoint_model(checkpoint).circuits:
        backend.check_circuit(circuit if backend.supports_states else to_measurable_circuit(circuit))
    sample_names, samples = read_samples(checkpoint, inputs)

    if isinstance(device, NamedDevice) and _has_one_circuit_run_per_sample(model):
        deployed = prepare_deployed_circuit(checkpoint, model.stages.index(model.circuit))
        circuit_inputs = evaluate.compute_circuit_inputs(checkpoint, samples, context)
        log_message(_describe_device_cost(deployed.circuit, device, len(sample_names)))
        shot_seed = int(context.create_rng(rng_labels.DEFAULT_SHOTS).integers(2**31))
        outputs = run_on_device(deployed.circuit, deployed.weights, circuit_inputs, device, shot_seed)
        prediction = evaluate.predict_from_outputs(checkpoint, deployed.unfold_outputs(outputs))
        return PredictionTable(sample_names, checkpoint.classes, prediction)
    if isinstance(device, NamedDevice):
        for circuit, runs_per_sample in _count_circuit_runs(checkpoint, samples):
            run_count = len(sample_names) * runs_per_sample
            log_message(_describe_device_cost(to_measurable_circuit(circuit), device, run_count))
    return PredictionTable(sample_names, checkpoint.classes, evaluate.predict(checkpoint, samples, context, device))


def read_samples(checkpoint: Checkpoint, inputs: PredictionInputs) -> tuple[Sequence[str], Split]:
    """Return the name of each sample of `inputs`, and the samples in the input schema of `checkpoint`."""
    return read_inputs(inputs.source, check_deployable(checkpoint), parse_pixel_range(inputs.pixels), inputs.options)


def _has_one_circuit_run_per_sample(model: Model) -> bool:
    return len(model.circuits) == 1 and not model.has_nested_blocks and model.fidelity_kernel is None


def _count_circuit_runs(checkpoint: Checkpoint, samples: Split) -> list[tuple[Circuit, int]]:
    """Return each circuit of the model, with the number of times that it runs for one of `samples`."""
    typed_model = infer_shapes(checkpoint.model, DatasetInfo(samples.schema.shape))
    run_counts = []
    for typed_stage in typed_model.stages:
        if isinstance(typed_stage.stage, Circuit):
            run_count = typed_stage.runs_per_sample
            if typed_stage is typed_model.kernel_stage:
                run_count = len(get_kernel_samples(checkpoint))
            run_counts.append((typed_stage.stage, run_count))
    return run_counts


def _describe_device_cost(circuit: Circuit, device: NamedDevice, run_count: int) -> str:
    cost = estimate_device_cost(circuit, device, run_count)
    return f"{device.name} is emulated on this machine: {cost.emulator_description}.\n{cost}"
