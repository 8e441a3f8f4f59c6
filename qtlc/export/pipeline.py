"""Translates a checkpoint's preprocessing and forward pass into lines of NumPy source that transform a batch `x`."""

from annotationlib import Format
from collections import Counter
from collections.abc import Callable, Sequence
from inspect import signature

import numpy as np

from qtlc.export.deployment import DeployedCircuit, prepare_deployed_circuit
from qtlc.export.verification import verify_numpy_forms
from qtlc.ir.base.component import Arrays, NumpyCall
from qtlc.ir.base.stage import BlockMarker, Stage
from qtlc.ir.circuit import Circuit
from qtlc.ir.layers import Layer
from qtlc.model.shape_inference import HEAD_NAME, TypedStage
from qtlc.runtime.forward import ForwardPass
from qtlc.runtime.preprocessing import PreprocessingStep, apply_preprocessing, list_preprocessing_steps
from qtlc.runtime.weights import get_head_arrays, infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint
from qtlc.targets.notation import sanitize_comment
from qtlc.targets.python_source import get_circuit_suffix

_MAX_LITERAL_SIZE = 64  # in elements; a larger array would obscure the code, so it is packed at the end
_BLOCK_STACK = "block_stack"

SourceLines = tuple[str, ...]


class ExportPipeline(ForwardPass[SourceLines, SourceLines]):
    """The source of the prediction of `checkpoint`, with the arrays, circuits and functions that it uses.

    Attributes:
        lines: The statements, each of which assigns `x`. The last assigns the head's prediction to `outputs`.
        literal_arrays: The entries of the exported `TRAINED` dictionary that are written as literals.
        packed_arrays: Its other entries.
        circuits: The circuits, in the order of the suffixes of their `run` functions.
        functions: The functions that `lines` call, whose source the module needs.
        threshold: The decision threshold on <Z>, if the head is folded into the circuit.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(infer_checkpoint_model(checkpoint))
        verify_numpy_forms(checkpoint)
        self.literal_arrays: dict[str, np.ndarray] = {}
        self.packed_arrays: dict[str, np.ndarray] = {}
        self.circuits: list[Circuit] = []
        self.functions: list[Callable[..., object]] = []
        self.threshold: float | None = None
        self._checkpoint = checkpoint
        self._name_counts: Counter[str] = Counter()
        lines: SourceLines = ()
        lines = apply_preprocessing(list_preprocessing_steps(checkpoint), lines, self._apply_preprocessing_step)
        if checkpoint.model.has_nested_blocks:
            lines += (f"{_BLOCK_STACK} = []  # the state of each open `parallel`, `patches` or `recurrent`",)
        self.lines = self.run(lines)

    def apply_stages(self, stages: Sequence[TypedStage], inputs: SourceLines) -> SourceLines:
        lines = inputs
        indent = ""
        for index, stage in enumerate(stages):
            if isinstance(stage.stage, Circuit):
                statements = self._format_circuit(prepare_deployed_circuit(self._checkpoint, index), "row.ravel()", "x")
            else:
                statements = self._format_classical_stage(stage.name, stage.stage)
            lines += tuple(indent + statement for statement in statements)
            if stage.time_loop and not indent:
                lines += (f"while len({_BLOCK_STACK}) == {stage.depth}:  # once for each time step",)
            indent = "    " if stage.time_loop else ""
        return lines

    def apply_kernel(self, stage: TypedStage, points: SourceLines) -> SourceLines:
        model = self._checkpoint.model
        assert model.head is not None
        deployed_circuit = prepare_deployed_circuit(self._checkpoint, len(model.stages) - 1)
        stored_samples = f'TRAINED["{model.head.word}.vectors"]'
        return (
            *points,
            *self._format_circuit(deployed_circuit, "np.append(x, row)", stored_samples),
            "x = x[None, :, 0]  # the fidelity with each training sample that the head stores",
        )

    def apply_head(self, head_inputs: SourceLines) -> SourceLines:
        has_head_stage = any(stage.name == HEAD_NAME for stage in self.point_stages)
        head_arrays = {} if has_head_stage else get_head_arrays(self._checkpoint)
        self.functions.append(validate_head_inputs)
        expression = f"{validate_head_inputs.__name__}(x)"
        lines = head_inputs
        for call in self.codec.list_head_calls(self._checkpoint, head_arrays):
            lines += (f"x = {expression}",)
            expression = self._format_call(call.function, self._format_arrays(call.name, call.arrays))
        return (*lines, f"outputs = {expression}")

    def _apply_preprocessing_step(self, step: PreprocessingStep, lines: SourceLines) -> SourceLines:
        arrays = self._format_arrays(step.feature.word, step.arrays)
        return (*lines, f"x = {self._format_call(step.feature.in_numpy(), arrays)}")

    def _format_classical_stage(self, stage_name: str, stage: Stage) -> SourceLines:
        call = stage.in_numpy()
        if call is None:
            return ()
        if isinstance(stage, BlockMarker):
            arrays = _BLOCK_STACK
        else:
            group = HEAD_NAME if stage_name == HEAD_NAME else stage.word
            max_literal_size = 0 if stage.is_pretrained else _MAX_LITERAL_SIZE
            arrays = self._format_arrays(group, self._checkpoint.get_arrays(stage_name), max_literal_size)
        return (f"x = {self._format_call(call, arrays)}{_format_layer_comment(stage.layer)}",)

    def _format_circuit(self, deployed_circuit: DeployedCircuit, inputs: str, rows: str) -> SourceLines:
        """Return the lines that run a circuit on the expression `inputs`, for each `row` of the expression `rows`."""
        weights = deployed_circuit.weights
        group = self._register_arrays("circuit", {"weights": weights}, max_literal_size=weights.size)
        lines = []
        if deployed_circuit.circuit.bit_inputs:
            self.functions.append(validate_bits)
            lines.append(f"x = {validate_bits.__name__}(x)")
        run_function = f"run{get_circuit_suffix(len(self.circuits))}"
        self.circuits.append(deployed_circuit.circuit)
        lines.append(f'x = np.array([{run_function}({inputs}, TRAINED["{group}.weights"]) for row in {rows}])')
        if deployed_circuit.plane is not None:
            self.threshold = deployed_circuit.plane.threshold
            plane_group = self._register_arrays("plane", {"normal": deployed_circuit.plane.normal}, _MAX_LITERAL_SIZE)
            lines.append(f'x = x * TRAINED["{plane_group}.normal"]')
        return tuple(lines)

    def _format_call(self, call: NumpyCall, arrays: str) -> str:
        """Return the source of `call` on `x` and the expression `arrays`. Settings at their defaults are omitted."""
        parameters = signature(call.function, annotation_format=Format.FORWARDREF).parameters
        self.functions.append(call.function)
        arguments = ["x", arrays]
        for name, value in call.settings.items():
            if name in parameters and value == parameters[name].default:
                continue
            if callable(value):
                function: Callable[..., object] = value
                self.functions.append(function)
                arguments.append(f"{name}={function.__name__}")
            else:
                arguments.append(f"{name}={value.item() if isinstance(value, np.generic) else value!r}")
        return f"{call.function.__name__}({', '.join(arguments)})"

    def _format_arrays(self, name: str, arrays: Arrays, max_literal_size: int = _MAX_LITERAL_SIZE) -> str:
        """Register `arrays`, and return the expression that gives them to the exported function."""
        return f'get_arrays("{self._register_arrays(name, arrays, max_literal_size)}")' if arrays else "{}"

    def _register_arrays(self, name: str, arrays: Arrays, max_literal_size: int) -> str:
        """Add `arrays` to `TRAINED`, and return their group: `name`, with a suffix if that is already in use."""
        group = name + get_circuit_suffix(self._name_counts[name])
        self._name_counts[name] += 1
        for array_name, array in arrays.items():
            entries = self.literal_arrays if array.size <= max_literal_size else self.packed_arrays
            entries[f"{group}.{array_name}"] = array
        return group


def validate_bits(x: np.ndarray) -> np.ndarray:
    """Return `x`, or raise ValueError if it has a value other than 0 and 1."""
    if not np.isin(x, (0, 1)).all():
        raise ValueError("the circuit encodes bits, and takes only 0 and 1")
    return x


def validate_head_inputs(x: np.ndarray) -> np.ndarray:
    """Return the head inputs `x` of one sample as one row, or raise ValueError if they are not finite."""
    if not np.isfinite(x).all():
        raise ValueError("a sample has a missing value, or lies outside the domain of a function in one of the angles")
    return x.reshape(1, -1)


def _format_layer_comment(layer: Layer | None) -> str:
    return f"  # Layer {sanitize_comment(layer)}" if layer else ""
