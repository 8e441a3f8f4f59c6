"""The parameter-shift rule of each gate angle."""

from math import pi, sqrt

from qtlc.ir.gates import GATES

# Pairs of (shift, factor). The derivative is the sum of factor × (f(θ + shift) - f(θ - shift)).
ShiftTerms = tuple[tuple[float, float], ...]

_TWO_TERM_RULE: ShiftTerms = ((pi / 2, 0.5),)
# A controlled rotation has a second frequency, at half of the first.
_FOUR_TERM_RULE: ShiftTerms = (
    (pi / 2, (2 + sqrt(2)) / 8),
    (3 * pi / 2, (sqrt(2) - 2) / 8),
)


def get_shift_terms(gate_name: str, angle_index: int) -> ShiftTerms:
    """Return the rule for the angle at `angle_index` of the built-in gate `gate_name`."""
    scales = [rotation.scale for rotation in GATES[gate_name].rotations if rotation.angle == angle_index]
    return _TWO_TERM_RULE if scales == [1.0] else _FOUR_TERM_RULE
