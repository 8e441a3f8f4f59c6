"""Ensembles: the vectors of constants that `fixed` substitutes for weights, one for each copy of the circuit."""

import random
from collections.abc import Iterator
from itertools import combinations, product
from math import comb, pi
from statistics import NormalDist

from qtlc.ir.layers import Initializer
from qtlc.ir.records import declare_stored_as, record


@record("Shifts")
class ShiftEnsemble:
    """All vectors of length `count` with at most `order` entries of ±π/2, and zeros elsewhere."""

    count: int
    order: int = 1

    @property
    def num_copies(self) -> int:
        """The number of vectors."""
        return sum(comb(self.count, shift_count) * 2**shift_count for shift_count in self._shift_counts)

    @property
    def _shift_counts(self) -> range:
        return range(min(self.order, self.count) + 1)

    def iter_vectors(self) -> Iterator[list[float]]:
        """Yield the vectors, ordered by their number of shifts, then by the shifted indices, with + before -."""
        for shift_count in self._shift_counts:
            for indices in combinations(range(self.count), shift_count):
                for shifts in product((pi / 2, -pi / 2), repeat=shift_count):
                    shifts_by_index = dict(zip(indices, shifts, strict=True))
                    yield [shifts_by_index.get(index, 0.0) for index in range(self.count)]


@record("Draw")
class RandomEnsemble:
    """One random vector.

    Attributes:
        count: Its length.
        values: The values that each entry is drawn from.
        seed: The seed of the draw.
        circuit_index: Its circuit's index in the model, so that two circuits draw independently.
        choices: Explicit indices into `values`, which replace the draw.
    """

    count: int
    values: tuple[float, ...] = (0.0, pi / 2, -pi / 2)
    seed: str = "0"
    circuit_index: int = declare_stored_as("circuit", default=0)
    choices: tuple[int, ...] | None = None

    @property
    def num_copies(self) -> int:
        """The number of vectors."""
        return 1

    @property
    def value_count(self) -> int:
        """The number of values that each entry is drawn from."""
        return len(self.values)

    def draw_value_indices(self) -> tuple[int, ...]:
        """Return each entry's index into `values`. Every call returns the same indices."""
        if self.choices:
            return self.choices
        rng = random.Random(f"{self.seed}#{self.circuit_index}" if self.circuit_index else self.seed)
        # `random()` is the only method whose sequence Python guarantees across versions.
        return tuple(int(rng.random() * self.value_count) for _ in range(self.count))

    def iter_vectors(self) -> Iterator[list[float]]:
        """Yield the one vector."""
        yield [float(self.values[index]) for index in self.draw_value_indices()]


@record("ContinuousDraw")
class ContinuousEnsemble(RandomEnsemble):
    """One random vector from `distribution`. Its `values` are implicit: 2^32 evenly spaced quantiles."""

    distribution: Initializer = Initializer("uniform", 0.0, 2 * pi)

    @property
    def value_count(self) -> int:
        return 2**32

    def iter_vectors(self) -> Iterator[list[float]]:
        quantiles = [(index + 0.5) / self.value_count for index in self.draw_value_indices()]
        yield [self.distribution.transform_variate(quantile, NormalDist().inv_cdf(quantile)) for quantile in quantiles]


Ensemble = ShiftEnsemble | RandomEnsemble
