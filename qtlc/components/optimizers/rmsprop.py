"""The `rmsprop` optimizer, with torch's constants."""

import numpy as np

from qtlc.ir.base.arguments import Fraction, NotNegative
from qtlc.ir.base.optimizer import Optimizer, UpdateRule


class RmsProp(Optimizer):
    """RMSProp, which divides each gradient by the root of a moving average of its squares. `weight_decay` is an L2
    penalty."""

    word = "rmsprop"

    momentum: Fraction = 0.0
    weight_decay: NotNegative = 0.0

    def update_rule(self, steps: np.ndarray) -> UpdateRule:
        return UpdateRule(
            l2_penalty=self.weight_decay,
            second_moment_decay=0.99,
            second_moment_gain=0.01,
            rms_scale=1,
            epsilon=1e-8,
            first_moment_decay=self.momentum,
            scaled_gradient_gain=1,
            first_moment_weight=1,
        )
