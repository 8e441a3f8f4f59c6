"""Estimates the cost of a bundle's programs by compiling them as their submission will."""

import re
from collections.abc import Mapping
from math import pi
from typing import NamedTuple

from qtlc.devices.emulators import DeviceEmulator

MAX_COMPILED_PROGRAMS = 32
_COMMENT_PATTERN = re.compile(r"//.*")
_DECIMAL_PATTERN = re.compile(r"\d+\.\d*(?:e[-+]?\d+)?")
_ANGLE_TOLERANCE = 1e-9


class ProgramCost(NamedTuple):
    """The price of one shot of a program, in the vendor's unit, and its number of native two-qubit gates."""

    shot_price: float
    two_qubit_gate_count: int


def estimate_program_costs[NativeCircuitT](
    emulator: DeviceEmulator[NativeCircuitT], programs: Mapping[str, str]
) -> dict[str, ProgramCost]:
    """Return the cost of each OpenQASM 2 program in `programs`, by name.

    Programs that differ only in generic angles have the same structure, and are compiled once. If there are more than
    `MAX_COMPILED_PROGRAMS` structures, those with the most generic angles are compiled, because they simplify least.
    The other structures are assigned the highest of those costs.
    """
    structures = {name: _replace_generic_angles(program) for name, program in programs.items()}
    examples = {structure: programs[name] for name, structure in structures.items()}
    costs = {}
    for structure in sorted(examples, key=lambda structure: -structure.count("#"))[:MAX_COMPILED_PROGRAMS]:
        compiled = emulator.compile_program(examples[structure])
        costs[structure] = ProgramCost(emulator.estimate_shot_price(compiled), emulator.count_two_qubit_gates(compiled))
    highest_cost = max(costs.values())
    return {name: costs.get(structure, highest_cost) for name, structure in structures.items()}


def _replace_generic_angles(program: str) -> str:
    """Replace the n-th distinct angle in `program` with `#n`, and remove comments.

    Multiples of π/4 are left in place, because a compiler can simplify gates at those angles.
    """
    indices: dict[str, int] = {}

    def replace_angle(match: re.Match[str]) -> str:
        multiple = float(match[0]) / (pi / 4)
        if abs(multiple - round(multiple)) < _ANGLE_TOLERANCE:
            return match[0]
        return f"#{indices.setdefault(match[0], len(indices))}"

    return _DECIMAL_PATTERN.sub(replace_angle, _COMMENT_PATTERN.sub("", program))
