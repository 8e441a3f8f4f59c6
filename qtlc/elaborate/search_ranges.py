"""The continuous ranges that `tune` samples in a random search."""

import math
import random
from typing import NamedTuple

_SIGNIFICANT_DIGITS = 4  # so that a sample's label in results.csv is its exact value


class LogUniformRange(NamedTuple):
    """The numbers from `low` to `high`, both positive, with a uniformly distributed logarithm."""

    low: float
    high: float

    def sample_value(self, name: str, trial_index: int) -> float:
        """Return the value of the tuned `name` in trial `trial_index`.

        It depends on nothing else, so every seed and cell tries the same values, and more trials only add values.
        """
        fraction = random.Random(f"{name} {trial_index}").random()
        value = math.exp((1 - fraction) * math.log(self.low) + fraction * math.log(self.high))
        return min(max(float(f"{value:.{_SIGNIFICANT_DIGITS}g}"), self.low), self.high)
