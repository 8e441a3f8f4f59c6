"""Tests of `from_pytket` against pytket's simulator."""

import numpy as np
import pytest
import sympy
import torch
from pytket import Circuit, OpType, Qubit, passes
from pytket.circuit import CircBox, PauliExpBox, QControlBox
from pytket.pauli import Pauli, QubitPauliString
from pytket.utils import QubitPauliOperator

import qtlc
from tests.importers.comparison import assert_matches_numerical_function, simulate_sample

# The angle count and qubit count of each gate.
GATES = {
    **dict.fromkeys(["V", "SXdg", "H"], (0, 1)),
    **dict.fromkeys(["ECR", "ZZMax", "CSX", "Sycamore", "SWAP"], (0, 2)),
    **dict.fromkeys(["CRx", "ESWAP", "ISWAP", "YYPhase"], (1, 2)),
    **dict.fromkeys(["FSim", "PhasedISWAP"], (2, 2)),
    **{"TK1": (3, 1), "PhasedX": (2, 1), "TK2": (3, 2), "CU3": (3, 2), "CnRy": (1, 3), "XXPhase3": (1, 3)},
}


@pytest.mark.parametrize("seed", range(4))
def test_random_circuit_matches_in_outputs_and_gradients(seed):
    rng = np.random.default_rng(seed)
    x, w2, w10 = sympy.symbols("x w_2 w_10")
    angles = [x / 4, w2 / 4, w10 / 4, 0.3, x * w2 / 20, sympy.sin(w10 / 3) - x / 5]
    source = Circuit(3).Ry(x / 4, 0).Ry(w2 / 4, 1).Rx(w10 / 4, 2)
    for name in sorted(GATES)[seed::4]:
        angle_count, qubit_count = GATES[name]
        parameters = [angles[index] for index in rng.integers(len(angles), size=angle_count)]
        source.add_gate(getattr(OpType, name), parameters, rng.permutation(3)[:qubit_count].tolist())
    source.add_gate(QControlBox(CircBox(Circuit(1).Rx(w2 / 5, 0).add_phase(0.3))), [2, 0])
    source.add_gate(PauliExpBox([Pauli.X, Pauli.Y], x / 7), [1, 2])
    operator = QubitPauliOperator(
        {QubitPauliString(Qubit(0), Pauli.X): 0.5, QubitPauliString([Qubit(1), Qubit(2)], [Pauli.Y, Pauli.Z]): -2}
    )
    circuit = qtlc.from_pytket(source, inputs=[x], observables=[operator, [0, 1, 2]])

    def run_pytket(weights, sample):
        bound = source.copy()
        bound.symbol_substitution({x: sample[0], w2: weights[0], w10: weights[1]})
        state = bound.get_statevector()
        return np.hstack([operator.state_expectation(state).real, abs(state) ** 2])

    assert_matches_numerical_function(circuit, run_pytket, seed)


def test_implicit_swaps_are_applied():
    source = Circuit(3).X(0).CX(0, 1).CX(1, 0).CX(0, 1)
    passes.CliffordSimp().apply(source)
    assert source.has_implicit_wireswaps
    outputs = simulate_sample(qtlc.from_pytket(source), torch.zeros(0), torch.zeros(0))
    assert outputs.tolist() == pytest.approx([1, -1, 1])


def test_classical_operation_is_rejected():
    source = Circuit(1, 1).add_c_setbits([True], [0])
    with pytest.raises(qtlc.UserError, match="the operation `SetBits`"):
        qtlc.from_pytket(source)
