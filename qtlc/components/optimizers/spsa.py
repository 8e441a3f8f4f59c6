"""The `spsa` optimizer: simultaneous perturbation stochastic approximation."""

import numpy as np

from qtlc.ir.base.arguments import Positive
from qtlc.ir.base.optimizer import Optimizer, UpdateRule


class Spsa(Optimizer):
    """Simultaneous perturbation stochastic approximation. Each step estimates the gradient from two evaluations, with
    all weights shifted by ±`perturbation`, so it can train on a named device."""

    word = "spsa"
    needs_gradients = False

    perturbation: Positive = 0.1

    @property
    def perturbation_size(self) -> float:
        return self.perturbation

    def update_rule(self, steps: np.ndarray) -> UpdateRule:
        return UpdateRule(epsilon=1, first_moment_gain=1, first_moment_weight=1)
