"""`QuantumLayer`, a quantum circuit as a differentiable torch module."""

from dataclasses import replace
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from qtlc.backends.dispatch import get_backend
from qtlc.backends.evaluator import Evaluator
from qtlc.data.matrix_product_states import TENSOR_BATCH_RANK, MatrixProductStates
from qtlc.diagnostics import UserError
from qtlc.engine.torch_ops.vjp import TensorVjpFunction, compute_autograd_vjp
from qtlc.ir.circuit import Circuit
from qtlc.ir.devices import Device, Simulator
from qtlc.ir.ensembles import RandomEnsemble
from qtlc.ir.matrix_product import MatrixProductLayout
from qtlc.targets.binding import validate_weight_vector


class QuantumLayer(torch.nn.Module):
    """A quantum circuit as a torch module, differentiable with respect to its weights and its inputs.

    The layer maps inputs of shape `(..., num_inputs)` to outputs of shape `(..., num_outputs)`. The outputs are the
    values of the circuit's `measure` statement, in order.

    The native back end without shots has derivatives of any order, and supports `torch.func`, `make_fx` and
    `torch.export`. With shots, gradients come from the parameter-shift rule.

    Args:
        circuit: The circuit to run, such as a model's `circuit`.
        backend: `"native"` for qtlc's engine, or `"pennylane"`, `"qiskit"` or `"pytket"` for that SDK's simulator.
        dtype: `torch.float32` or `torch.float64`, for the weights and the outputs. None selects torch's default dtype.
        run_on: A `Simulator` with noise, shots or a window, or a `NamedDevice`, which provides no gradients. None
            selects exact, noise-free simulation.
        seed: The seed of the initial weights, any `fixed draw` and the shots. If it is None, the weights and the shots
            follow `torch.manual_seed`.
        weights: The initial weights, with shape `(num_weights,)`, which are copied. If None, they are drawn from the
            circuit's initializers.

    Attributes:
        weights: The trainable parameter, with shape `(num_weights,)`.
        fixed_draw: A buffer with the index of the value drawn for each constant of `fixed draw`. It exists only if the
            circuit has such constants, and is read at every call.

    Raises:
        UserError: If `backend` is unknown, or `weights` is invalid.
        SpecError: If the back end cannot run `circuit` with the settings of `run_on`.

    Examples:
        >>> import torch
        >>> import qtlc
        >>> spec = qtlc.loads("model m { qubits 2; encode angle(ry); apply rx; cx 0, 1; measure Z(live) }")
        >>> circuit = spec.model("m").circuit
        >>> layer = qtlc.QuantumLayer(circuit, seed=0)
        >>> outputs = layer(torch.rand(5, 2))
        >>> outputs.shape
        torch.Size([5, 2])
        >>> outputs.sum().backward()
        >>> layer.weights.grad.shape
        torch.Size([2])

        With zero weights and inputs, both qubits stay in state 0, so every shot measures +1:

        >>> sampled = qtlc.QuantumLayer(circuit, run_on=qtlc.Simulator(shots=100), seed=0)
        >>> _ = torch.nn.init.zeros_(sampled.weights)
        >>> sampled(torch.zeros(2)).tolist()
        [1.0, 1.0]
    """

    def __init__(
        self,
        circuit: Circuit,
        backend: str = "native",
        dtype: torch.dtype | None = None,
        *,
        run_on: Device | None = None,
        seed: int | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        dtype = dtype or torch.get_default_dtype()
        self._circuit = circuit if seed is None else circuit.reseed_draws(seed)
        self.backend = backend
        self.run_on = run_on
        if isinstance(run_on, Simulator):
            run_on.check_noise([circuit])
        self._rng = np.random.default_rng(int(torch.randint(1 << 62, ())) if seed is None else seed)
        self._worker_seed: int | None = None
        initial_weights = circuit.draw_initial_weights(self._rng)  # always drawn, so that `weights` changes no shots
        if weights is not None:
            initial_weights = validate_weight_vector(circuit, weights)
        self.weights = torch.nn.Parameter(torch.tensor(initial_weights, dtype=dtype))
        self._evaluators: dict[tuple[torch.dtype, MatrixProductLayout | None], Evaluator] = {}
        self._get_evaluator(dtype, None)
        self._choices = [
            choice
            for ensemble in self._circuit.ensembles
            if isinstance(ensemble, RandomEnsemble)
            for choice in ensemble.draw_value_indices()
        ]
        if self._choices:
            self.register_buffer("fixed_draw", torch.tensor(self._choices))
            self.register_load_state_dict_post_hook(_synchronize_after_load)

    @property
    def circuit(self) -> Circuit:
        """The layer's circuit, with the constants that the buffer `fixed_draw` currently selects."""
        if self._choices:
            self._synchronize_fixed_draw()
        return self._circuit

    def forward(self, inputs: torch.Tensor | MatrixProductStates) -> torch.Tensor:
        """Evaluate the circuit.

        Args:
            inputs: The inputs, with shape `(..., num_inputs)`. Inputs of `encode amplitude` may be shorter, and are
                padded with zeros. Only `encode state` accepts complex inputs, and `MatrixProductStates`.

        Returns:
            The outputs, with shape `(..., num_outputs)` and the dtype of `weights`.

        Raises:
            UserError: If `inputs` has the wrong shape, or is complex and the circuit takes real inputs.
        """
        if torch.compiler.is_compiling() and not torch.compiler.is_exporting():  # Dynamo must not trace the planner
            return torch.compiler.disable(self.forward)(inputs)
        if self._is_matrix_product(inputs):
            weights, evaluator, rows = self._prepare_matrix_product_call(inputs)
            return evaluator(weights, rows)
        assert isinstance(inputs, torch.Tensor)
        if inputs.ndim not in (0, 2):
            leading_shape = inputs.shape[:-1]
            return self.forward(inputs.reshape(prod(leading_shape), inputs.shape[-1])).reshape(
                *leading_shape, self.circuit.num_outputs
            )
        weights, evaluator = self._prepare_call()
        return evaluator(weights, convert_circuit_inputs(inputs, self._circuit, weights.dtype))

    def vjp(self, inputs: torch.Tensor | MatrixProductStates) -> tuple[torch.Tensor, TensorVjpFunction]:
        """Evaluate the circuit, and return the outputs with their vector-Jacobian product function.

        On the native CPU engine this builds no autograd graph, which takes longer than a small circuit does. Other
        configurations fall back to autograd.

        Args:
            inputs: The inputs, with shape `(batch_size, num_inputs)`, or `MatrixProductStates` for `encode state`.

        Returns:
            The outputs, with shape `(batch_size, num_outputs)`, and a function. The function maps a gradient with the
            shape of the outputs to the gradients of `weights` and of `inputs`. The gradient of `inputs` is None unless
            `inputs.requires_grad` is true.

        Examples:
            >>> import torch
            >>> import qtlc
            >>> spec = qtlc.loads("model m { qubits 2; encode angle(ry); apply rx; measure Z(live) }")
            >>> layer = qtlc.QuantumLayer(spec.model("m").circuit, seed=0)
            >>> outputs, vjp_function = layer.vjp(torch.rand(5, 2))
            >>> grad_weights, grad_inputs = vjp_function(2 * outputs)  # of the sum of squared outputs
            >>> grad_weights.shape, grad_inputs
            (torch.Size([2]), None)
        """
        if self._is_matrix_product(inputs):
            weights, evaluator, rows = self._prepare_matrix_product_call(inputs)
            return compute_autograd_vjp(evaluator, weights, rows)
        assert isinstance(inputs, torch.Tensor)
        weights, evaluator = self._prepare_call()
        circuit = self._circuit
        dtype = weights.dtype
        if hasattr(evaluator, "compute_tensor_vjp") and convert_circuit_inputs(inputs, circuit, dtype) is inputs:
            return evaluator.compute_tensor_vjp(weights, inputs)
        return compute_autograd_vjp(
            lambda weights_argument, inputs_argument: evaluator(
                weights_argument, convert_circuit_inputs(inputs_argument, circuit, dtype)
            ),
            weights,
            inputs,
        )

    def _is_matrix_product(self, inputs: torch.Tensor | MatrixProductStates) -> bool:
        return self._circuit.matrix_product is not None or isinstance(inputs, MatrixProductStates)

    def _prepare_matrix_product_call(
        self, inputs: torch.Tensor | MatrixProductStates
    ) -> tuple[torch.Tensor, Evaluator, torch.Tensor]:
        """Return the weights, their evaluator and its input rows, for `inputs` that must be matrix-product states."""
        if not self._circuit.accepts_states:
            raise UserError("these inputs are matrix-product states, which only `encode state` takes")
        if not isinstance(inputs, MatrixProductStates):
            if inputs.ndim != TENSOR_BATCH_RANK or inputs.requires_grad:
                raise UserError(
                    "this circuit takes `qtlc.MatrixProductStates`, or their tensors of shape (states, qubits, bond, "
                    f"2, bond) without `requires_grad`, and is given a tensor of shape {tuple(inputs.shape)}"
                )
            inputs = MatrixProductStates.from_array(inputs.numpy(force=True), "inputs")
        dtype = self.weights.dtype
        samples = torch.from_numpy(inputs.to_samples(np.float64 if dtype is torch.float64 else np.float32))
        circuit = self._circuit.bind_input_shape(samples.shape[1:])
        weights, evaluator = self._prepare_call(circuit.matrix_product)
        return weights, evaluator, convert_circuit_inputs(samples.flatten(1).to(weights.device), circuit, dtype)

    def _prepare_call(self, layout: MatrixProductLayout | None = None) -> tuple[torch.Tensor, Evaluator]:
        """Update the per-worker generator and the fixed draw, and return the weights and their evaluator."""
        if self.run_on and (worker := torch.utils.data.get_worker_info()) and worker.seed != self._worker_seed:
            self._worker_seed = worker.seed  # DataLoader workers start with copies of the same generator
            worker_rng = np.random.default_rng([int(self._rng.integers(1 << 62)), worker.seed])
            self._rng.bit_generator.state = worker_rng.bit_generator.state
        if self._choices:
            self._synchronize_fixed_draw()
        if (self.backend != "native" or self.run_on) and get_proxy_mode() is not None:
            self._check_traceable()
        # `self.weights` is a slow lookup, which is needed only if a parametrization has replaced the parameter.
        if (weights := self._parameters.get("weights")) is None:
            weights = self.weights
        return weights, self._get_evaluator(weights.dtype, layout)

    def _get_evaluator(self, dtype: torch.dtype, layout: MatrixProductLayout | None) -> Evaluator:
        """Return the evaluator in `dtype`, for matrix-product states of `layout` unless that is None."""
        if (evaluator := self._evaluators.get((dtype, layout))) is None:
            circuit = self._circuit.bind_input_shape(layout.sample_shape if layout else None)
            evaluator = get_backend(self.backend, self.run_on).create_evaluator(circuit, dtype, self._rng)
            self._evaluators[dtype, layout] = evaluator
        return evaluator

    def _check_traceable(self) -> None:
        """Raise `UserError` for an SDK or shots, whose results a tracer would record as constants."""
        if self.backend != "native" or get_backend(self.backend, self.run_on).is_sampled:
            raise UserError("only the native back end without shots can be traced; this layer runs outside torch")

    def _synchronize_fixed_draw(self) -> None:
        """Rebuild the circuit if `fixed_draw` has changed, as `functional_call` or a broadcast can cause."""
        choices = _read_choices(self.get_buffer("fixed_draw"))
        if choices is not None and choices != self._choices:
            remaining = iter(choices)
            ensembles = tuple(
                replace(ensemble, choices=tuple(islice(remaining, ensemble.count)))
                if isinstance(ensemble, RandomEnsemble)
                else ensemble
                for ensemble in self._circuit.ensembles
            )
            self._circuit = replace(self._circuit, ensembles=ensembles)
            self._choices = choices
            self._evaluators = {}

    def extra_repr(self) -> str:
        """Describe the circuit's sizes and the back end, for the module's `repr`."""
        sizes = (
            f"{name}={getattr(self.circuit, f'num_{name}')}" for name in ("qubits", "inputs", "weights", "outputs")
        )
        return f"{', '.join(sizes)}, backend={self.backend!r}"

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the evaluators. They hold compiled code, and a copy recreates them."""
        return vars(self) | {"_evaluators": {}}


def _read_choices(buffer: torch.Tensor) -> list[int] | None:
    """Return the values of `fixed_draw`, or None if it is a tracer's placeholder."""
    functorch = torch._C._functorch
    with torch._C._DisableFuncTorch():
        while functorch.is_functorch_wrapped_tensor(buffer):
            batch_dimension = functorch.maybe_get_bdim(buffer)
            buffer = functorch.get_unwrapped(buffer)
            if batch_dimension >= 0:
                buffer, *others = buffer.unbind(batch_dimension)
                if not all(torch.equal(buffer, other) for other in others):
                    raise UserError("`vmap` cannot batch different `fixed_draw`s, which are compiled into the circuit")
        return buffer.tolist() if type(buffer) is torch.Tensor and not buffer.is_meta else None


def _synchronize_after_load(layer: QuantumLayer, _: object) -> None:
    """Update the circuit after `load_state_dict`, because `torch.export` cannot read `fixed_draw` while tracing."""
    layer._synchronize_fixed_draw()


def convert_circuit_inputs(inputs: torch.Tensor, circuit: Circuit, dtype: torch.dtype) -> torch.Tensor:
    """Validate `inputs`, pad amplitudes with zeros, and convert them to the precision of `dtype`.

    Returns:
        A tensor with shape (batch_size, num_inputs), which is `inputs` itself if no conversion is needed.

    Raises:
        UserError: If `inputs` has the wrong shape, or is complex and `circuit` takes real inputs.
    """
    amplitudes = circuit.amplitudes
    expected_size = circuit.num_inputs
    input_size = inputs.shape[1] if inputs.ndim == 2 else -1
    if input_size != expected_size:
        if not circuit.pads_inputs or not 0 < input_size < expected_size:
            raise UserError(
                f"this circuit takes inputs of shape (..., {expected_size}), and is given {tuple(inputs.shape)}"
            )
        inputs = torch.nn.functional.pad(inputs, (0, expected_size - input_size))
    if inputs.dtype is dtype:
        return inputs
    is_state = amplitudes is not None and amplitudes.is_complex
    if inputs.is_complex() and not is_state:
        raise UserError("these inputs are complex; only `encode state` takes complex numbers")
    return inputs.to(dtype.to_complex() if is_state else dtype)
