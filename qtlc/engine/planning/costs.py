"""The CPU cost model. Its unit is one multiply-add on one sample in the forward pass."""

from typing import NamedTuple

import numpy as np

ENTRY_COST = 8.0  # writing one entry of a result, and reading it back
STEP_COST = 80.0  # decoding one step of the tape
PASS_COST = 4.0  # reading and writing one entry of a state, excluding its multiply-adds
ROTATION_COST = 2.5  # rotating one entry of a state, including memory access

# What a contraction costs for each combination of flags: none, SAMPLE, TRAINED, both.
# Work that the batch shares is done once for several tiles.
CONTRACTION_RATES = np.array([0.1, 1.0, 0.45, 1.0])
CACHED_PREFIX_CONTRACTION_RATES = np.array([0.1, 0.03, 0.45, 1.0])
INPUT_ENTRY_COST = 30.0  # loading one per-sample entry: an amplitude, or part of a cached prefix
TABLE_ENTRY_COST = 1.2  # a multiply-add by a table's entry
TABLE_FILL_COST = 300.0  # copying one entry into a table, and its gradient out
TABLE_FACTOR_COST = 2e4  # decoding one factor for one row of a Heisenberg table, whose few rows share no instructions
TABLE_CALL_COST = 6e5  # the calls that fill one table

REFERENCE_BATCH_SIZE = 32  # the batch size at which costs are compared with the limits
MIN_FULL_BATCH_SIZE = 16  # a smaller batch leaves SIMD lanes idle, unless a state vector fills them

SECONDS_PER_UNIT = 7e-11  # value and gradient, in float32 on one AVX2 core
BYTES_PER_ENTRY = 64  # the widest vector, so that the memory limit does not depend on the machine


class Cost(NamedTuple):
    """The estimated cost of one sample: multiply-adds, time in the model's units, and memory in bytes."""

    multiply_adds: float
    units: float
    bytes: float
