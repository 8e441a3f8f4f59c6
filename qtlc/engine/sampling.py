"""Draws many binomial and multinomial variates with different probabilities, from their exact distributions.

NumPy repeats the set-up of its sampler for every probability. This module uses the transformed rejection method BTRS
(W. Hörmann, "The generation of binomial random variates", 1993), whose set-up and most proposals vectorize, and
inversion where the mean is too small for it.
"""

import math
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numba.extending import register_jitable

from qtlc.engine.splitmix import draw_uniform
from qtlc.kernel_cache import define_kernel

_MIN_BATCH_SIZE = 1000  # NumPy's sampler is as fast for fewer variates
_QUEUE_SIZE = 264  # the arrays of the queue stay in the L1 cache
_MIN_MEAN = 10  # BTRS is exact if the mean numbers of successes and of failures are at least this
_MAX_TRIAL_COUNT = 1 << 20  # limits the table of log factorials
_REJECTED = -1


def sample_binomial(rng: np.random.Generator, trial_counts: int | np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return int64 variates with the distribution of `rng.binomial(trial_counts, probabilities)`.

    Args:
        rng: The source of random numbers.
        trial_counts: One count for all variates, or one for each, with shape (variates,).
        probabilities: Values in [0, 1], with shape (variates,).

    Raises:
        ValueError: If a probability is outside [0, 1], or a count is negative.
    """
    size = len(probabilities)
    if size < _MIN_BATCH_SIZE:
        return rng.binomial(trial_counts, probabilities)
    trial_counts = np.full(size, trial_counts, np.int64)
    max_count = int(trial_counts.max())
    are_valid = trial_counts.min() >= 0 and 0 <= probabilities.min() <= probabilities.max() <= 1
    if not are_valid or max_count > _MAX_TRIAL_COUNT:  # the kernel checks no bounds
        return rng.binomial(trial_counts, probabilities)
    log_factorials = _get_log_factorials(1 << max_count.bit_length())
    counts = np.empty(size, np.int64)
    first_counter = int(rng.integers(1 << 62))
    _sample_counts(first_counter, trial_counts, np.ascontiguousarray(probabilities, np.float64), log_factorials, counts)
    return counts


def sample_multinomial(rng: np.random.Generator, trial_count: int, probabilities: np.ndarray) -> np.ndarray:
    """Return int64 counts with the distribution of `rng.multinomial(trial_count, probabilities)`.

    `probabilities` is float64 with shape (..., outcomes), and sums to 1 along its last axis.
    """
    *batch_shape, outcome_count = probabilities.shape
    if math.prod(batch_shape) < _MIN_BATCH_SIZE or trial_count < outcome_count:
        return rng.multinomial(trial_count, probabilities)
    columns = np.moveaxis(probabilities, -1, 0).reshape(outcome_count, -1)
    tail_sums = list(accumulate(columns[::-1]))
    counts = np.empty(columns.shape, np.int64)
    counts[-1] = trial_count
    for outcome in range(outcome_count - 1):
        conditional_probabilities = columns[outcome] / np.maximum(tail_sums.pop(), np.finfo(float).tiny)
        counts[outcome] = sample_binomial(rng, counts[-1], conditional_probabilities)
        counts[-1] -= counts[outcome]
    return np.moveaxis(counts.reshape(outcome_count, *batch_shape), 0, -1)


@define_kernel(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
def _sample_counts(
    counter: int,
    trial_counts: np.ndarray,
    probabilities: np.ndarray,
    log_factorials: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill `counts` with variates. Each iteration proposes a count for every variate in a queue of undecided ones.

    The uniform variates are those of `draw_uniform` from `counter` on. `log_factorials` covers every trial count.
    """
    indices = np.empty(_QUEUE_SIZE, np.uint64)
    proposals = np.empty(_QUEUE_SIZE, np.int64)
    pending = np.empty(_QUEUE_SIZE, np.uint64)
    n_values, p_values, u_values, v_values, thresholds = np.empty((5, _QUEUE_SIZE))
    rejected_count = next_index = 0
    while rejected_count or next_index < len(counts):
        size = min(_QUEUE_SIZE, rejected_count + len(counts) - next_index)
        for slot in range(rejected_count, size):
            indices[slot] = next_index + slot - rejected_count
        next_index += size - rejected_count
        for slot in range(size):
            probability = probabilities[indices[slot]]
            n_values[slot] = trial_counts[indices[slot]]
            p_values[slot] = min(probability, 1 - probability)
        for slot in range(size):
            u_values[slot] = draw_uniform(counter + slot)
            v_values[slot] = draw_uniform(counter + size + slot)
        counter += 2 * size
        for slot in range(size):
            proposals[slot], thresholds[slot] = _propose_count(
                n_values[slot], p_values[slot], u_values[slot], v_values[slot]
            )

        # The loops that filter the queue have no branches, which the CPU could not predict.
        pending_count = 0
        for slot in range(size):
            pending[pending_count] = slot
            pending_count += (thresholds[slot] != 0) | (n_values[slot] * p_values[slot] < _MIN_MEAN)
        for pending_slot in pending[:pending_count]:
            n = n_values[pending_slot]
            p = p_values[pending_slot]
            if n * p < _MIN_MEAN:
                proposals[pending_slot] = _invert_distribution(n, p, u_values[pending_slot])
                continue
            k = proposals[pending_slot]
            mode = int((n + 1) * p)
            log_mass = log_factorials[mode] - log_factorials[k] + (k - mode) * math.log(p / (1 - p))
            log_mass += log_factorials[int(n) - mode] - log_factorials[int(n) - k]
            proposals[pending_slot] = k if math.log(thresholds[pending_slot]) <= log_mass else _REJECTED
        rejected_count = 0
        for slot in range(size):
            index = indices[slot]
            k = proposals[slot]
            counts[index] = k + (probabilities[index] > 0.5) * (trial_counts[index] - 2 * k)
            indices[rejected_count] = index
            rejected_count += k == _REJECTED


@register_jitable(error_model="numpy", forceinline=True)
def _propose_count(n: float, p: float, u: float, v: float) -> tuple[int, float]:
    """Return the proposal of BTRS for the uniform variates `u` and `v`, and its threshold. Symbols follow the paper.

    The proposal is accepted if its probability, relative to that of the mode, reaches the threshold. A proposal outside
    [0, `n`] is `_REJECTED`, with the threshold 0.
    """
    deviation = math.sqrt(n * p * (1 - p))
    b = 1.15 + 2.53 * deviation
    a = -0.0873 + 0.0248 * b + 0.01 * p
    us = 0.5 - abs(u - 0.5)
    proposal = (2 * a / us + b) * (u - 0.5) + n * p + 0.5
    is_in_range = (proposal >= 0) & (proposal < n + 1)
    needs_test = is_in_range & ((us < 0.07) | ((0.92 - v) * b < 4.2))
    threshold = v * (2.83 * b + 5.1) * deviation * us * us / ((a + b * us * us) * b)
    return int(proposal if is_in_range else _REJECTED), threshold if needs_test else 0.0


@register_jitable(error_model="numpy")
def _invert_distribution(n: float, p: float, u: float) -> int:
    """Return the lowest count whose cumulative probability exceeds `u`, or `_REJECTED` if rounding leaves none."""
    mass = math.exp(n * math.log1p(-p))
    odds = p / (1 - p)
    count = 0
    while u >= mass > 0:
        u -= mass
        mass *= odds * (n - count) / (count + 1)
        count += 1
    return count if mass > 0 else _REJECTED


@lru_cache(maxsize=8)
def _get_log_factorials(size: int) -> np.ndarray:
    """Return log k! for each k below `size`."""
    from scipy.special import gammaln

    return gammaln(np.arange(1, size + 1))
