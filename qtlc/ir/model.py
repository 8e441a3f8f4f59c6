"""A model, which is a sequence of features, a sequence of stages and a head; and the selectors that name its layers."""

from itertools import groupby
from typing import Literal, NamedTuple

from qtlc.diagnostics import Diagnostic, Span, SpecError, suggest_name
from qtlc.ir.base.feature import Feature
from qtlc.ir.base.head import Head
from qtlc.ir.base.loss import CircuitLoss
from qtlc.ir.base.sample_loss import Loss, SampleLoss
from qtlc.ir.base.stage import BlockMarker, Stage
from qtlc.ir.circuit import Circuit
from qtlc.ir.data import Data
from qtlc.ir.fidelity_kernel import FIDELITY_KERNEL, FidelityKernel
from qtlc.ir.layers import Layer
from qtlc.ir.records import declare_unhashed, record


@record("Selector")
class Selector:
    """A reference to parts of a model, as `freeze`, `reinit` and `keep=` take it.

    Attributes:
        kind: What it selects.
        number: For `first` and `last`, the number of layers. For `name`, the layer's index, or None for all indices.
        name: For `name`, the layer's name.
        span: Its location in the spec.
    """

    kind: Literal["all", "head", "features", "first", "last", "name"]
    number: int | None = None
    name: str = ""
    span: Span | None = declare_unhashed(default=None)


@record("Selection")
class Selection:
    """The parts of one model that some selectors resolve to.

    Attributes:
        layers: The selected layers. None stands for the stages' weights that are outside every layer.
        head: Whether the head is selected.
        features: Whether the features are selected.
    """

    layers: tuple[Layer | None, ...]
    head: bool
    features: bool


class ModelOrigin(NamedTuple):
    """The spec and the arguments from which Python code built a model, so that it can be rebuilt with others."""

    text: str
    overrides: dict[str, str]
    path: str | None
    arguments: dict[str, object]


@record("Model")
class Model:
    """The architecture of a model, without its weights.

    Attributes:
        features: The preprocessing transforms, in order.
        stages: The circuits and classical stages, in order.
        head: The head, or None if the model only trains a circuit's loss.
        loss: The training loss.
        layers: All layers, in order.
        name: Its name in the spec. Equal models share their fits, whatever their names.
        span: Its location in the spec.
        origin: How Python code built it, if it did.
    """

    features: tuple[Feature, ...]
    stages: tuple[Stage | Circuit, ...]
    head: Head | None
    loss: Loss
    layers: tuple[Layer, ...] = ()
    name: str = declare_unhashed(default="model")
    span: Span | None = declare_unhashed(default=None)
    origin: ModelOrigin | None = declare_unhashed(default=None)

    def __repr__(self) -> str:
        arguments = self.origin.arguments if self.origin else {}
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"

    @property
    def has_fitted_features(self) -> bool:
        """Whether any feature has parameters to fit."""
        return any(feature.is_fitted for feature in self.features)

    @property
    def feature_fit_data(self) -> dict[int, Data]:
        """The data that `on=` names for each run of consecutive features, by the feature count at the run's end."""
        data_by_count = {}
        feature_count = 0
        for data, features in groupby(self.features, lambda feature: feature.on):
            feature_count += len(list(features))
            if data is not None:
                data_by_count[feature_count] = data
        return data_by_count

    @property
    def accepts_text(self) -> bool:
        """Whether it begins with a feature that embeds text."""
        return bool(self.features) and self.features[0].accepts_text

    @property
    def accepts_states(self) -> bool:
        """Whether it begins with `encode state`, or with a feature that measures states."""
        if self.features:
            return self.features[0].accepts_states
        first_stage = self.stages[0] if self.stages else None
        return isinstance(first_stage, Circuit) and first_stage.accepts_states

    @property
    def fidelity_kernel(self) -> FidelityKernel | None:
        """The kernel through which the head compares the last circuit's states, if it has one."""
        return FIDELITY_KERNEL if self.head is not None and self.head.uses_fidelity_kernel else None

    @property
    def has_nested_blocks(self) -> bool:
        """Whether it contains `parallel`, `patches` or `recurrent`."""
        return any(isinstance(stage, BlockMarker) for stage in self.stages)

    @property
    def circuits(self) -> tuple[Circuit, ...]:
        """The circuits among its stages, in order."""
        return tuple(stage for stage in self.stages if isinstance(stage, Circuit))

    @property
    def circuit(self) -> Circuit:
        """The model's only circuit. Reading it raises `SpecError` if the model has none or several."""
        if len(self.circuits) != 1:
            hint = "take one from `.circuits`" if self.circuits else "a circuit begins with `qubits`"
            raise SpecError(Diagnostic(f"model `{self.name}` has {len(self.circuits)} circuits", self.span, hint))
        return self.circuits[0]

    @property
    def training_circuits(self) -> tuple[Circuit, ...]:
        """The circuits as training runs them: the circuit of a `CircuitLoss` measures that loss's observables."""
        circuits = list(self.circuits)
        if isinstance(self.loss, CircuitLoss) and self.loss.observables():
            circuits[self.loss.circuit] = circuits[self.loss.circuit].replace_observables(self.loss.observables())
        return tuple(circuits)

    @property
    def loss_stage_count(self) -> int | None:
        """The number of leading stages that the loss reads and trains, or None if it reads the head's outputs."""
        if isinstance(self.loss, CircuitLoss):
            return self.get_circuit_stage_index(self.loss.circuit) + 1
        if isinstance(self.loss, SampleLoss) and self.loss.stage_index is not None:
            return len(self.stages) + self.loss.stage_index + 1
        return None

    def get_circuit_stage_index(self, circuit_index: int) -> int:
        """Return the index in `stages` of `circuits[circuit_index]`."""
        return [index for index, stage in enumerate(self.stages) if isinstance(stage, Circuit)][circuit_index]

    def resolve_selectors(self, selectors: tuple[Selector, ...]) -> Selection:
        """Return the union of what `selectors` select, or raise `SpecError` if one names an unknown layer."""
        selected_layers = {layer for selector in selectors for layer in self._resolve_selector(selector)}
        kinds = {selector.kind for selector in selectors}
        head_layer = None if self.head is None else self.head.layer
        is_head_in_selected_layer = head_layer is not None and head_layer in selected_layers
        return Selection(
            layers=tuple(layer for layer in (*self.layers, None) if layer in selected_layers),
            head=is_head_in_selected_layer or "all" in kinds or "head" in kinds,
            features="features" in kinds,
        )

    def _resolve_selector(self, selector: Selector) -> tuple[Layer | None, ...]:
        match selector.kind:
            case "all":
                return (*self.layers, None)
            case "first" | "last":
                count = selector.number or 0
                total = len(self.layers)
                if count > total:
                    message = f"`{selector.kind}({count})` needs {count} layers, and model `{self.name}` has {total}"
                    raise SpecError(Diagnostic(message, selector.span, "only `layer { }` statements count"))
                return self.layers[:count] if selector.kind == "first" else self.layers[total - count :]
            case "name":
                return self._find_named_layers(selector)
        return ()

    def _find_named_layers(self, selector: Selector) -> tuple[Layer, ...]:
        named_layers = [layer for layer in self.layers if layer.name == selector.name]
        matches = tuple(layer for layer in named_layers if selector.number in (None, layer.index))
        if matches:
            return matches
        requested = selector.name if selector.number is None else f"{selector.name}[{selector.number}]"
        suggestion = None if named_layers else suggest_name(selector.name, (layer.name for layer in self.layers))
        hint = suggestion or f"its layers are: {', '.join(map(str, self.layers)) or 'none'}"
        raise SpecError(Diagnostic(f"model `{self.name}` has no layer `{requested}`", selector.span, hint))
