"""Minimizes the loss over all training samples with a solver from SciPy."""

from collections.abc import Callable, Mapping
from math import prod
from typing import NamedTuple, cast

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize

from qtlc.data.lazy_array import SampleArray
from qtlc.ir.base.optimizer import FullBatchOptimizer
from qtlc.ir.targets import Targets
from qtlc.runtime.context import DivergenceError
from qtlc.runtime.objectives import count_correct_predictions, get_objective_labels
from qtlc.runtime.torch_modules import StageSequence
from qtlc.training.penalties import L2Penalty
from qtlc.training.phases import TrainingPhase
from qtlc.training.torch_trainer import FlatWeights

_MAX_CHUNK_SAMPLES = 1024
_MAX_CHUNK_ELEMENTS = 1 << 20


class _Evaluation(NamedTuple):
    """The penalized `objective` and its `gradient` at the solver's `variables`, and the curve point there."""

    variables: np.ndarray
    objective: float
    gradient: np.ndarray
    curve_point: dict[str, float]


class FullBatchSolver:
    """Trains the stages of `phase`, in `module`, with a `FullBatchOptimizer`.

    The solver's variables are the trainable weights' changes, divided by their learning-rate multipliers. The loss
    is summed over chunks of samples, in one fixed random order, so that memory does not grow with their number.

    Args:
        module: The stages, with their initial weights.
        phase: The multipliers and the objective.
        penalties: The L2 penalties, by full array name.
        inputs: The inputs of the first stage for every training sample.
        targets: The targets of those samples.
        rng: Shuffles the samples once, so that each chunk is a random sample for batch statistics and pair losses.

    Attributes:
        evaluation_count: The number of passes over the samples so far.
    """

    def __init__(
        self,
        module: StageSequence,
        phase: TrainingPhase,
        penalties: Mapping[str, L2Penalty],
        inputs: SampleArray,
        targets: Targets,
        rng: np.random.Generator,
    ) -> None:
        self.evaluation_count = 0
        self._module = module
        self._objective = phase.objective
        self._weights = FlatWeights(module, phase.multipliers, penalties)
        self._initial_values = self._weights.values.clone()
        self._is_trainable = self._weights.multipliers != 0
        self._inputs = inputs
        self._labels = get_objective_labels(phase.objective, targets)
        self._sample_weights = (targets.sample_weights / targets.sample_weights.sum()).astype(np.float32)
        chunk_size = max(1, min(_MAX_CHUNK_SAMPLES, _MAX_CHUNK_ELEMENTS // prod(inputs.shape[1:])))
        self._chunks = np.array_split(rng.permutation(len(inputs)), -(-len(inputs) // chunk_size))
        self._batch_norms = [
            cast("torch.nn.BatchNorm1d", submodule)
            for submodule in module.modules()
            if submodule.training and hasattr(submodule, "running_mean")
        ]

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return copies of the current arrays, by full name."""
        return self._module.get_arrays()

    def minimize(
        self, optimizer: FullBatchOptimizer, iteration_limit: int, on_iteration: Callable[[dict[str, float]], bool]
    ) -> bool:
        """Run `optimizer` for at most `iteration_limit` iterations, and keep the best weights that it finds.

        Args:
            optimizer: The solver.
            iteration_limit: The maximum number of calls of `on_iteration`.
            on_iteration: Called after each iteration, while `get_arrays` gives the best weights so far, with their loss
                and accuracy. It returns whether to stop.

        Returns:
            Whether the solver converged or `on_iteration` stopped it, as opposed to reaching the limit.

        Raises:
            SpecError: If there are more weights than the solver supports.
            DivergenceError: If the loss of the initial weights is not finite.
        """
        weight_count = int(self._is_trainable.sum())
        optimizer.check_weight_count(weight_count)
        settings = optimizer.configure_solver(iteration_limit, weight_count)
        needs_gradients = optimizer.needs_gradients
        best = self._evaluate(np.zeros(weight_count), needs_gradients)
        if not np.isfinite(best.objective):
            raise DivergenceError("the initial loss is not finite; `standardize` the features")
        evaluation_count = 0

        def finish_iteration() -> None:
            self._restore(best)
            if on_iteration(dict(best.curve_point)):
                raise _StoppedError

        def evaluate_objective(variables: np.ndarray) -> float | tuple[float, np.ndarray]:
            nonlocal best, evaluation_count
            evaluation = self._evaluate(variables, needs_gradients)
            evaluation_count += 1
            if evaluation.objective < best.objective:
                best = evaluation
            if needs_gradients:
                return evaluation.objective, evaluation.gradient
            if evaluation_count > settings.setup_evaluation_count:
                finish_iteration()
            return evaluation.objective

        def handle_iteration(intermediate_result: OptimizeResult) -> None:
            finish_iteration()

        try:
            result = minimize(
                evaluate_objective,
                best.variables,
                method=settings.method,
                jac=needs_gradients or None,
                callback=handle_iteration if needs_gradients else None,
                options=settings.options,
            )
        except _StoppedError:
            return True
        self._restore(best)
        # A line search that fails after some progress has reached the precision of float32, which counts as converged.
        has_progress = bool(result.success or best.variables.any())
        return has_progress and result.status != settings.limit_status

    def _restore(self, evaluation: _Evaluation) -> None:
        """Give the module the weights of `evaluation`, and the batch statistics that belong to them."""
        if self._batch_norms:
            self._evaluate(evaluation.variables, needs_gradients=False)
        else:
            self._set_weights(evaluation.variables)

    def _set_weights(self, variables: np.ndarray) -> None:
        changes = torch.zeros_like(self._initial_values)
        changes[self._is_trainable] = changes.new_tensor(variables)
        self._weights.values.copy_(self._initial_values + self._weights.multipliers * changes)

    def _evaluate(self, variables: np.ndarray, needs_gradients: bool) -> _Evaluation:
        """Evaluate the objective at `variables`. The gradient is that of the penalties alone unless it is needed."""
        self.evaluation_count += 1
        self._set_weights(variables)
        for batch_norm in self._batch_norms:
            batch_norm.reset_running_stats()
        values = self._weights.values
        gradient = torch.zeros_like(values)
        classifier = self._objective.classifier
        mean_loss = 0.0
        correct_count = 0
        for indices in self._chunks:
            batch, labels, sample_weights = (
                torch.from_numpy(array[indices]).to(values.device)
                for array in (self._inputs, self._labels, self._sample_weights)
            )
            with torch.set_grad_enabled(needs_gradients):
                outputs = self._module(batch)
                loss = (self._objective.compute_losses(outputs, labels) * sample_weights).sum(dtype=torch.float64)
            if needs_gradients:
                gradient += self._weights.compute_gradient(loss)
            mean_loss += loss.item()
            if classifier is not None:
                correct_count += int(count_correct_predictions(self._objective, outputs, labels))
        curve_point = {"loss": mean_loss}
        if classifier is not None:
            curve_point["accuracy"] = correct_count / len(self._labels)
        gradient = (self._weights.add_penalty(gradient) * self._weights.multipliers)[self._is_trainable]
        objective = mean_loss + self._weights.compute_penalty()
        return _Evaluation(variables.copy(), objective, gradient.numpy(force=True).astype(np.float64), curve_point)


class _StoppedError(Exception):
    """Unwinds SciPy's solver when a stopping criterion is met."""
