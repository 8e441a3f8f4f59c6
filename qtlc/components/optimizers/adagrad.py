"""The `adagrad` optimizer, with torch's constants."""

import numpy as np

from qtlc.ir.base.arguments import NotNegative
from qtlc.ir.base.optimizer import Optimizer, UpdateRule


class Adagrad(Optimizer):
    """Adagrad, which divides each gradient by the root of the sum of its squares so far. `weight_decay` is an L2
    penalty."""

    word = "adagrad"

    weight_decay: NotNegative = 0.0

    def update_rule(self, steps: np.ndarray) -> UpdateRule:
        return UpdateRule(
            l2_penalty=self.weight_decay,
            second_moment_decay=1,
            second_moment_gain=1,
            rms_scale=1,
            epsilon=1e-10,
            scaled_gradient_gain=1,
            first_moment_weight=1,
        )
