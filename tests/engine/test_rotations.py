"""Rotation plans of circuits that consist mostly of Clifford gates, which random specs seldom generate."""

import random
from functools import partial

import pytest
import torch

from qtlc.engine import NativeCircuit
from qtlc.engine.planning.planner import lower_circuit
from qtlc.ir.gates import GATES
from tests.engine.reference_simulator import assert_same_function, simulate
from tests.strategies import create_case

CLIFFORDS = ("x", "y", "z", "h", "s", "sdg", "sx", "cx", "cy", "cz", "swap", "iswap")


def plan_rotations(body):
    return lower_circuit(create_case(f"model random {{ {body} }}").circuit, only="rotations").plan


@pytest.mark.parametrize("seed", range(12))
def test_rotations_among_many_clifford_gates_match_reference(seed):
    generator = random.Random(seed)

    def format_gate(name, angle=""):
        return f"{name}{angle} {', '.join(map(str, generator.sample(range(5), GATES[name].num_wires)))}"

    gates = [format_gate(generator.choice(CLIFFORDS)) for _ in range(40)]
    for angle in ["t[0]", "t[1]", "t[2]", "input[0]", "input[1] - pi / 2", "0.4"] * (1 + seed % 3):
        gates.insert(
            generator.randrange(len(gates)), format_gate(generator.choice(["rx", "ry", "rz", "ryy"]), f"({angle})")
        )
    measured = "probs([3, 0, 1]), paulis(1), probs([4, 0])"
    case = create_case(
        f"model random {{ qubits 5; weights t[3]; {'; '.join(gates)}; measure {measured} }}", seed, batch=1
    )
    assert_same_function(
        NativeCircuit(case.circuit, torch.float64, lowering="rotations"), partial(simulate, case.circuit), case
    )


@pytest.mark.parametrize(
    ("gates", "steps", "bits"),
    [
        ("apply h; apply cx, on=chain; apply s", 0, 0),
        ("apply ry; apply cx, on=ring; apply ry", 12, 6),
        ("apply ry; apply rz; apply cx, on=ring; apply ry", 18, 7),
        ("apply ry; apply cz, on=ring; apply rz; apply rzz, on=chain", 6, 6),
    ],
    ids=["all Clifford", "real", "complex", "phases that commute with Z"],
)
def test_plan_omits_unobservable_rotations_and_unused_state_bits(gates, steps, bits):
    (copy,) = plan_rotations(f"qubits 6; {gates}; measure Z(live)").copies
    assert (len(copy.steps), copy.bits) == (steps, bits)


def test_state_grows_one_qubit_at_a_time():
    (copy,) = plan_rotations("qubits 4; encode angle(ry); apply ry; measure Z(live)").copies
    assert [step.bits for step in copy.steps] == [1, 1, 2, 2, 3, 3, 4, 4]
