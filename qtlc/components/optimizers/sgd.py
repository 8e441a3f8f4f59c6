"""The `sgd` and `nesterov` optimizers."""

from typing import Annotated

import numpy as np

from qtlc.ir.base.arguments import Fraction, NotNegative, make_number_type
from qtlc.ir.base.optimizer import Optimizer, UpdateRule

_PositiveFraction = Annotated[float, make_number_type("a number above 0 and below 1", lambda number: 0 < number < 1)]


class Sgd(Optimizer):
    """Stochastic gradient descent, with optional `momentum`. `weight_decay` is an L2 penalty."""

    word = "sgd"

    momentum: Fraction = 0.0
    weight_decay: NotNegative = 0.0

    def update_rule(self, steps: np.ndarray) -> UpdateRule:
        return UpdateRule(
            l2_penalty=self.weight_decay,
            epsilon=1,
            first_moment_decay=self.momentum,
            first_moment_gain=1,
            first_moment_weight=1,
        )


class Nesterov(Sgd):
    """Stochastic gradient descent with Nesterov momentum."""

    word = "nesterov"

    momentum: _PositiveFraction = 0.9

    def update_rule(self, steps: np.ndarray) -> UpdateRule:
        return super().update_rule(steps)._replace(gradient_weight=1, first_moment_weight=self.momentum)
