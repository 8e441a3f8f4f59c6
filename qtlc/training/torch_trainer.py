"""The trainer that uses torch, and so supports every stage, loss, optimiser, back end and device."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from qtlc.ir.base.optimizer import Optimizer, UpdateRule
from qtlc.runtime.objectives import Objective, count_correct_predictions
from qtlc.runtime.torch_modules import StageSequence
from qtlc.training.penalties import L2Penalty
from qtlc.training.update_rule import apply_update_rule, has_update_rule

_SEED_RANGE = 1 << 62


class GradientEstimate(NamedTuple):
    """The flat `gradient` of one batch's mean `loss`, and the last stage's `outputs` for that batch."""

    gradient: torch.Tensor
    loss: torch.Tensor
    outputs: torch.Tensor


class FlatWeights:
    """The trainable weights of a module as views of one vector, so that an update takes only a few tensor operations.

    Creating it also puts each stage that trains or is random into training mode.

    Args:
        module: The stages.
        multipliers: The factor on the learning rate by stage name: a scalar, or a vector for a circuit's weights.
        penalties: The L2 penalties, by full array name.

    Attributes:
        parameters: The trainable parameters.
        values: The vector that they are views of.
        multipliers: The factor on the learning rate of each element of `values`.
    """

    def __init__(
        self, module: StageSequence, multipliers: Mapping[str, np.ndarray], penalties: Mapping[str, L2Penalty]
    ) -> None:
        self.parameters: list[torch.Tensor] = []
        element_multipliers = []
        coefficients = []
        centers = []
        for stage, stage_module in module.iterate_stage_modules():
            is_trainable = bool(multipliers[stage.name].any())
            stage_module.requires_grad_(is_trainable)
            stage_module.train(is_trainable or stage.stage.is_random)
            if not is_trainable:
                continue
            for name, parameter in stage_module.named_parameters():
                self.parameters.append(parameter)
                element_multipliers.append(parameter.new_tensor(multipliers[stage.name]).expand(parameter.numel()))
                penalty = penalties.get(f"{stage.name}.{name}", L2Penalty())
                coefficients.append(parameter.new_tensor(penalty.coefficient).expand(parameter.numel()))
                initial_values = parameter.detach().flatten()
                centers.append(initial_values if penalty.is_anchored else torch.zeros_like(initial_values))
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self.values = torch.cat([parameter.detach().flatten() for parameter in self.parameters])
        for tensor, view in zip(self.parameters, self.values.split(self._sizes), strict=True):
            tensor.data = view.view(tensor.shape)
        self.multipliers = torch.cat(element_multipliers)
        self._penalty_coefficients = torch.cat(coefficients) if penalties else None
        self._penalty_centers = torch.cat(centers) if penalties else None
        self._first_moment = torch.zeros_like(self.values)
        self._second_moment = torch.zeros_like(self.values)

    def compute_gradient(self, loss: torch.Tensor) -> torch.Tensor:
        """Return the gradient of the scalar `loss` with respect to `values`."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in gradients])

    def add_penalty(self, gradient: torch.Tensor) -> torch.Tensor:
        """Return `gradient` plus the gradient of the L2 penalties."""
        if self._penalty_coefficients is None or self._penalty_centers is None:
            return gradient
        return torch.addcmul(gradient, self._penalty_coefficients, self.values - self._penalty_centers)

    def compute_penalty(self) -> float:
        """Return the sum of the L2 penalties."""
        if self._penalty_coefficients is None or self._penalty_centers is None:
            return 0.0
        return float((self._penalty_coefficients * (self.values - self._penalty_centers).square()).sum()) / 2

    def apply_update(self, gradient: torch.Tensor, update: Sequence[float]) -> None:
        """Take one step along `gradient`. `update` holds the fields of one `UPDATE_DTYPE` record."""
        learning_rate, *coefficients = update
        rule = UpdateRule(*coefficients)
        values, self._first_moment, self._second_moment = apply_update_rule(
            self.values, gradient, self._first_moment, self._second_moment, self.multipliers, learning_rate, rule
        )
        self.values.copy_(values)

    def apply_torch_optimizer(
        self, optimizer: torch.optim.Optimizer, estimate_gradient: Callable[[], GradientEstimate], learning_rate: float
    ) -> GradientEstimate:
        """Take one step of `optimizer` at `learning_rate`, and scale each weight's change by its multiplier.

        Returns:
            The first result of `estimate_gradient`, which the optimiser may call several times.
        """
        previous_values = self.values.clone()
        estimates = []

        def evaluate_loss() -> torch.Tensor:
            estimate = estimate_gradient()
            estimates.append(estimate)
            gradients = estimate.gradient.masked_fill(self.multipliers == 0, 0).split(self._sizes)
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                parameter.grad = gradient.view(parameter.shape)
            return estimate.loss

        for group in optimizer.param_groups:
            group["lr"] = learning_rate
        optimizer.step(evaluate_loss)  # type: ignore[arg-type]  # torch declares a float, and accepts a tensor
        self.values.copy_(torch.lerp(previous_values, self.values, self.multipliers))
        return estimates[0]


class TorchTrainer:
    """A `Trainer` whose gradients come from autograd, or from SPSA if the optimiser has a perturbation size.

    Args:
        module: The stages, with their initial weights.
        multipliers: The factor on the learning rate by stage name, which is 0 where frozen.
        objective: What to minimise.
        penalties: The L2 penalties, by full array name.
        optimizer: The optimiser.
        rng: The source of dropout seeds and SPSA directions.
    """

    def __init__(
        self,
        module: StageSequence,
        multipliers: Mapping[str, np.ndarray],
        objective: Objective,
        penalties: Mapping[str, L2Penalty],
        optimizer: Optimizer,
        rng: np.random.Generator,
    ) -> None:
        self._module = module
        self._objective = objective
        self._rng = rng
        self._weights = FlatWeights(module, multipliers, penalties)
        self._perturbation_size = optimizer.perturbation_size
        self._torch_optimizer = None if has_update_rule(optimizer) else optimizer.in_torch(self._weights.parameters)

    def run_steps(
        self, inputs: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray, batch_size: int, updates: np.ndarray
    ) -> np.ndarray:
        """Take one step on each batch, as `Trainer.run_steps` specifies."""
        values = self._weights.values
        classifier = self._objective.classifier
        # The totals stay on the device, so that no step synchronises with the host.
        loss_sum = values.new_zeros(())
        correct_count = values.new_zeros(())
        batches = (
            torch.from_numpy(array).to(values.device).split(batch_size)
            for array in (inputs, labels, sample_weights.astype(np.float32))
        )
        # Dropout draws from torch's global generator, whose state the user's program must get back.
        with torch.random.fork_rng([values.device] if values.is_cuda else []):
            self._seed_torch(int(self._rng.integers(_SEED_RANGE)))
            for batch, batch_labels, batch_weights, update in zip(*batches, updates.tolist(), strict=True):
                estimate = self._take_step(partial(self._estimate_gradient, batch, batch_labels, batch_weights), update)
                loss_sum += estimate.loss * len(batch_labels)
                if classifier is not None:
                    correct_count += count_correct_predictions(self._objective, estimate.outputs, batch_labels)
        return torch.stack([loss_sum, correct_count]).numpy(force=True).astype(np.float64)

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return copies of the current arrays, by full name."""
        return self._module.get_arrays()

    def _take_step(
        self, estimate_gradient: Callable[[], GradientEstimate], update: Sequence[float]
    ) -> GradientEstimate:
        if self._torch_optimizer is not None:
            learning_rate, *_ = update
            return self._weights.apply_torch_optimizer(self._torch_optimizer, estimate_gradient, learning_rate)
        estimate = estimate_gradient()
        self._weights.apply_update(estimate.gradient, update)
        return estimate

    def _estimate_gradient(
        self, batch: torch.Tensor, labels: torch.Tensor, sample_weights: torch.Tensor
    ) -> GradientEstimate:
        if self._perturbation_size:
            return self._estimate_by_spsa(self._perturbation_size, batch, labels, sample_weights)
        with torch.enable_grad():
            outputs = self._module(batch)
            loss = self._compute_loss(outputs, labels, sample_weights)
        gradient = self._weights.add_penalty(self._weights.compute_gradient(loss))
        return GradientEstimate(gradient, loss.detach(), outputs.detach())

    @torch.no_grad()
    def _estimate_by_spsa(
        self, perturbation_size: float, batch: torch.Tensor, labels: torch.Tensor, sample_weights: torch.Tensor
    ) -> GradientEstimate:
        """Estimate the gradient by a central difference of `perturbation_size` along one random sign vector."""
        values = self._weights.values
        signs = torch.tensor(self._rng.choice((-1.0, 1.0), len(values)), dtype=values.dtype)
        direction = signs.to(values.device, non_blocking=True) * (self._weights.multipliers != 0)
        center = values.clone()
        seed = int(self._rng.integers(_SEED_RANGE))
        losses = []
        for offset in (perturbation_size, -perturbation_size):
            self._seed_torch(seed)  # both evaluations drop out the same units
            values.copy_(center + offset * direction)
            outputs = self._module(batch)
            losses.append(self._compute_loss(outputs, labels, sample_weights))
        values.copy_(center)
        forward_loss, backward_loss = losses
        gradient = self._weights.add_penalty((forward_loss - backward_loss) / (2 * perturbation_size) * direction)
        return GradientEstimate(gradient, (forward_loss + backward_loss) / 2, outputs)

    def _compute_loss(self, outputs: torch.Tensor, labels: torch.Tensor, sample_weights: torch.Tensor) -> torch.Tensor:
        return (self._objective.compute_losses(outputs, labels) * sample_weights).mean()

    def _seed_torch(self, seed: int) -> None:
        if self._weights.values.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)
