"""The schedule of a `train`: the samples of each optimiser step, and the coefficients of its update."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from qtlc.ir.base.optimizer import Optimizer
from qtlc.ir.steps import Convergence, EarlyStopping, RateSchedule, Train
from qtlc.training.update_rule import UPDATE_DTYPE, build_update_table

CURVE_POINT_COUNT = 25  # of a `train` that counts steps
_POINTS_PER_WINDOW = (5, 4, 3, 2, 1)  # the first that divides the convergence window is used
_MIN_DECAYED_RATE = 0.01  # as a fraction of the initial rate, for a step decay with no stated interval
_MAX_CHUNK_STEPS = 4096
_MAX_CHUNK_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class StepChunk:
    """Consecutive optimiser steps, few enough for their samples to be gathered into one array.

    Attributes:
        sample_indices: The concatenated batches. Only the last batch of an epoch may be short.
        updates: A record of `UPDATE_DTYPE` for each step.
        curve_position: The steps or epochs completed after this chunk if the curves get a point there, or else None.
    """

    sample_indices: np.ndarray
    updates: np.ndarray
    curve_position: int | None


@dataclass(frozen=True)
class TrainingSchedule:
    """The batches and learning rates of a sequence of optimiser steps.

    Attributes:
        sample_count: The number of training samples.
        optimizer: Supplies the initial learning rate and the update rule.
        max_batch_size: The batch size, if there are that many samples.
        length: The duration, in `unit`s.
        unit: What `length`, `decay` and `curve_interval` count.
        decay: The learning-rate schedule, or None for a constant rate.
        curve_interval: The `unit`s between curve points. None gives every epoch, or `CURVE_POINT_COUNT` points.
        previous_step_count: The steps that the optimiser has taken before this schedule.
    """

    sample_count: int
    optimizer: Optimizer
    max_batch_size: int
    length: int
    unit: Literal["step", "epoch"] = "step"
    decay: RateSchedule | None = None
    curve_interval: int | None = None
    previous_step_count: int = 0

    @classmethod
    def from_step(cls, step: Train, sample_count: int) -> TrainingSchedule:
        """Return the schedule of `step` on `sample_count` samples. A stopping criterion's limit is its length."""
        batch_size = step.get_batch_size(sample_count)
        match step.stopping_criterion:
            case Convergence(window, max_steps):
                interval = next(window // count for count in _POINTS_PER_WINDOW if window % count == 0)
                return cls(sample_count, step.optimizer, batch_size, max_steps, curve_interval=interval)
            case EarlyStopping(max_epochs=max_epochs):
                return cls(sample_count, step.optimizer, batch_size, max_epochs, "epoch", step.decay)
        if step.epochs is None:
            return cls(sample_count, step.optimizer, batch_size, step.steps or 0, "step", step.decay)
        return cls(sample_count, step.optimizer, batch_size, step.epochs, "epoch", step.decay)

    def create_annealing(self, completed_length: int, length: int, decay: RateSchedule | None) -> TrainingSchedule:
        """Return the schedule that follows `completed_length` units and lowers the rate over `length` more.

        The rate follows `decay`, or a cosine if that is None.
        """
        return replace(
            self,
            length=min(length, self.length - completed_length),
            decay=decay or RateSchedule("cosine"),
            previous_step_count=completed_length * self.steps_per_unit,
        )

    @property
    def batch_size(self) -> int:
        """The number of samples in a full batch."""
        return min(self.max_batch_size, self.sample_count)

    @property
    def steps_per_unit(self) -> int:
        """The number of optimiser steps in one `unit`."""
        return 1 if self.unit == "step" else math.ceil(self.sample_count / self.batch_size)

    @property
    def samples_per_unit(self) -> int:
        """The number of samples that one `unit` processes."""
        return self.batch_size if self.unit == "step" else self.sample_count

    @property
    def pass_count(self) -> float:
        """The number of passes over the training samples, which may be fractional."""
        return self.length * self.samples_per_unit / self.sample_count

    def generate_chunks(self, sample_size: int, rng: np.random.Generator) -> Iterator[StepChunk]:
        """Yield every step, in chunks, for samples of `sample_size` elements.

        Each pass visits the samples in a new order, drawn from `rng`. If the unit is the step, every batch is full, so
        a batch may span two passes.
        """
        max_step_count = max(1, min(_MAX_CHUNK_STEPS, _MAX_CHUNK_ELEMENTS // (self.batch_size * sample_size)))
        interval = self.get_curve_interval()
        pending_indices = np.empty(0, dtype=np.int64)
        pending_updates = np.empty(0, dtype=UPDATE_DTYPE)
        completed_step_count = 0
        for start in range(0, self.length, interval):
            stop = min(start + interval, self.length)
            remaining_count = (stop - start) * self.samples_per_unit
            while remaining_count:
                index_count = min(remaining_count, max_step_count * self.batch_size)
                step_count = math.ceil(index_count / self.batch_size)
                if len(pending_indices) < index_count:
                    pending_indices = np.concatenate([pending_indices, self._shuffle_indices(index_count, rng)])
                if len(pending_updates) < step_count:
                    pending_updates = self._compute_updates(completed_step_count)
                remaining_count -= index_count
                curve_position = None if remaining_count else stop
                yield StepChunk(pending_indices[:index_count], pending_updates[:step_count], curve_position)
                pending_indices = pending_indices[index_count:]
                pending_updates = pending_updates[step_count:]
                completed_step_count += step_count

    def get_curve_interval(self) -> int:
        """Return the number of `unit`s between curve points."""
        if self.curve_interval:
            return self.curve_interval
        return max(1, math.ceil(self.length / CURVE_POINT_COUNT)) if self.unit == "step" else 1

    def _shuffle_indices(self, min_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the sample indices of enough whole shuffled passes to make at least `min_count`."""
        pass_count = math.ceil(max(min_count, _MAX_CHUNK_STEPS) / self.sample_count)
        return rng.permuted(np.tile(np.arange(self.sample_count), (pass_count, 1)), axis=1).ravel()

    def _compute_updates(self, first_step: int) -> np.ndarray:
        """Return the update records of up to `_MAX_CHUNK_STEPS` steps, starting at `first_step`."""
        steps = np.arange(first_step, min(first_step + _MAX_CHUNK_STEPS, self.length * self.steps_per_unit))
        elapsed_units = steps // self.steps_per_unit
        decay = self.decay
        learning_rates = np.full(len(steps), self.optimizer.rate)
        if decay is not None and decay.kind == "step":
            interval = decay.every or _compute_decay_interval(decay.factor, self.length)
            learning_rates *= float(decay.factor) ** (elapsed_units // interval)
        elif decay is not None:
            learning_rates *= (1 + np.cos(np.pi * elapsed_units / self.length)) / 2
        return build_update_table(self.optimizer, steps + self.previous_step_count, learning_rates)


def _compute_decay_interval(factor: float, length: int) -> int:
    """Return the shortest interval at which `factor` changes the rate by at most 1 / _MIN_DECAYED_RATE in `length`."""
    if factor == 1:
        return 1
    decay_count = max(1, math.floor(abs(math.log(_MIN_DECAYED_RATE) / math.log(factor)) + 1e-9))
    return math.ceil(length / (decay_count + 1))
