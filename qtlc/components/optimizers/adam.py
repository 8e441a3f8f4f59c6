"""The `adam` and `adamw` optimizers, with torch's constants."""

import numpy as np

from qtlc.ir.base.arguments import NotNegative
from qtlc.ir.base.optimizer import Optimizer, UpdateRule


class Adam(Optimizer):
    """Adam, with the moment decay rates 0.9 and 0.999. `weight_decay` is an L2 penalty."""

    word = "adam"

    weight_decay: NotNegative = 0.0

    def update_rule(self, steps: np.ndarray) -> UpdateRule:
        # The two coefficients that depend on `steps` are the bias corrections of the moments.
        return UpdateRule(
            l2_penalty=self.weight_decay,
            second_moment_decay=0.999,
            second_moment_gain=0.001,
            rms_scale=(1 - 0.999 ** (steps + 1)) ** -0.5,
            epsilon=1e-8,
            first_moment_decay=0.9,
            first_moment_gain=0.1,
            scaled_first_moment_weight=1 / (1 - 0.9 ** (steps + 1)),
        )


class AdamW(Adam):
    """Adam with decoupled weight decay."""

    word = "adamw"

    weight_decay: NotNegative = 0.01

    def update_rule(self, steps: np.ndarray) -> UpdateRule:
        return super().update_rule(steps)._replace(l2_penalty=0.0, weight_decay=self.weight_decay)
