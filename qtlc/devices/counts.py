"""Parses one circuit's table of counts, as written by a vendor's client or by hand."""

import json
from collections import Counter

from qtlc.devices.measurement_circuits import Counts
from qtlc.diagnostics import UserError


def parse_counts(
    table: dict[str, object], register_size: int, mid_circuit_bit_count: int, is_reversed: bool, location: str
) -> Counts:
    """Validate `table` and reduce it to the counts of the final register `c`.

    Args:
        table: The shot count of each outcome string. Spaces may separate the registers in an outcome.
        register_size: The number of bits in `c`.
        mid_circuit_bit_count: The number of one-bit mid-circuit registers, which may follow `c` in an outcome.
        is_reversed: Whether each outcome is written from its last bit to its first.
        location: The file and circuit name, for error messages.

    Returns:
        The shot count of each outcome of `c`, written with c[0] first.

    Raises:
        UserError: If an outcome or a count is malformed, or the table has no shots.
    """
    counts = Counter[str]()
    register_sizes = [register_size] + [1] * mid_circuit_bit_count
    for outcome, count in table.items():
        registers = (outcome[::-1] if is_reversed else outcome).split()
        bits = "".join(registers)
        is_aligned = len(registers) == 1 or list(map(len, registers)) == register_sizes
        if len(bits) not in (register_size, sum(register_sizes)) or bits.strip("01") or not is_aligned:
            expected = f"{register_size} digits of 0 and 1 are needed"
            if mid_circuit_bit_count:
                expected += f" for the register `c`, with or without the {mid_circuit_bit_count} mid-circuit bits"
            raise UserError(f'{location} has the outcome "{outcome}", where {expected}')
        if isinstance(count, bool) or not isinstance(count, int | float) or count < 0 or count % 1 != 0:
            raise UserError(f'{location} has {json.dumps(count)} shots of "{outcome}"; use a non-negative integer')
        counts[bits[:register_size]] += int(count)
    if not counts.total():
        raise UserError(f"{location} has no shots")
    return counts
