"""One use of every circuit and gate of Qiskit's library that can have parameters, and of some that cannot."""

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import AnnotatedOperation, ControlModifier, InverseModifier, ParameterVector, PowerModifier
from qiskit.circuit import library as lib
from qiskit.quantum_info import SparsePauliOp, random_clifford, random_unitary

W = ParameterVector("w", 4)
HAMILTONIAN = SparsePauliOp(["XY", "IZ"], [0.3, 0.7])
COMMUTING_HAMILTONIAN = SparsePauliOp(["ZZ", "XX"], [0.3, 0.7])
STATE = np.array([0.1, 0.7j, -0.5, 0.5])


def bind_standard_gate(gate):
    return lambda: gate.base_class(*W[: len(gate.params)])


STANDARD_GATES = {
    name: bind_standard_gate(gate)
    for name, gate in lib.get_standard_gate_name_mapping().items()
    if name not in ("measure", "reset", "delay")
}

CIRCUITS = {
    "n_local": lambda: lib.n_local(3, ["ry", "p"], "crx", reps=1),
    "efficient_su2": lambda: lib.efficient_su2(3, reps=1),
    "real_amplitudes": lambda: lib.real_amplitudes(3, reps=1, insert_barriers=True),
    "pauli_two_design": lambda: lib.pauli_two_design(3, reps=1, seed=0),
    "excitation_preserving": lambda: lib.excitation_preserving(3, "fsim", reps=1),
    "qaoa_ansatz": lambda: lib.qaoa_ansatz(SparsePauliOp(["ZZ", "IZ"], [0.3, 0.7]), reps=2),
    "evolved_operator_ansatz": lambda: lib.evolved_operator_ansatz([HAMILTONIAN, COMMUTING_HAMILTONIAN]),
    "hamiltonian_variational_ansatz": lambda: lib.hamiltonian_variational_ansatz(HAMILTONIAN),
    "pauli_feature_map": lambda: lib.pauli_feature_map(3, reps=1, paulis=["X", "YZ", "ZXY"]),
    "z_feature_map": lambda: lib.z_feature_map(2),
    "zz_feature_map": lambda: lib.zz_feature_map(3),
    "unitary_overlap": lambda: lib.unitary_overlap(lib.zz_feature_map(2), lib.real_amplitudes(2, reps=1)),
    "phase_estimation": lambda: lib.phase_estimation(2, lib.real_amplitudes(1, reps=1)),
    "grover_operator": lambda: lib.grover_operator(lib.z_feature_map(2, reps=1)),
    "NLocal": lambda: lib.NLocal(3, lib.RYGate(W[0]), lib.CRZGate(W[1]), "linear", reps=1),
    "TwoLocal": lambda: lib.TwoLocal(3, "ry", "crz", reps=1),
    "EfficientSU2": lambda: lib.EfficientSU2(2, reps=1),
    "RealAmplitudes": lambda: lib.RealAmplitudes(2, reps=1),
    "PauliTwoDesign": lambda: lib.PauliTwoDesign(3, reps=1, seed=0),
    "ExcitationPreserving": lambda: lib.ExcitationPreserving(2, reps=1),
    "QAOAAnsatz": lambda: lib.QAOAAnsatz(SparsePauliOp(["ZZ", "IZ"], [0.3, 0.7])),
    "EvolvedOperatorAnsatz": lambda: lib.EvolvedOperatorAnsatz([COMMUTING_HAMILTONIAN]),
    "EvolvedOperatorAnsatz, noncommuting": lambda: lib.EvolvedOperatorAnsatz([HAMILTONIAN]),
    "PauliFeatureMap": lambda: lib.PauliFeatureMap(2, paulis=["Y", "XZ"]),
    "ZFeatureMap": lambda: lib.ZFeatureMap(2),
    "ZZFeatureMap": lambda: lib.ZZFeatureMap(2),
    "UnitaryOverlap": lambda: lib.UnitaryOverlap(lib.zz_feature_map(2), lib.real_amplitudes(2, reps=1)),
    "PhaseEstimation": lambda: lib.PhaseEstimation(2, lib.real_amplitudes(1, reps=1)),
    "GroverOperator": lambda: lib.GroverOperator(lib.z_feature_map(2, reps=1)),
    "GR": lambda: lib.GR(2, 0.3, 0.8),
    "GRX": lambda: lib.GRX(2, 0.3),
    "GRY": lambda: lib.GRY(2, 0.3),
    "GRZ": lambda: lib.GRZ(2, W[0]),
    "GMS": lambda: lib.GMS(2, [[0, W[0]], [0, 0]]),
    "MSGate": lambda: lib.MSGate(3, W[0]),
    "MCPhaseGate": lambda: lib.MCPhaseGate(W[0], 3),
    "MCU1Gate": lambda: lib.MCU1Gate(W[0], 2),
    "MCMT": lambda: lib.MCMT(lib.RYGate(W[0]), 2, 2),
    "MCMTVChain": lambda: lib.MCMTVChain(lib.RYGate(W[0]), 2, 1),
    "MCMTGate": lambda: lib.MCMTGate(lib.RYGate(W[0]), 1, 2),
    "RVGate": lambda: lib.RVGate(0.3, 0.4, -1.2),
    "RVGate, symbolic": lambda: lib.RVGate(*W[:3]),
    "PauliProductRotationGate": lambda: lib.PauliProductRotationGate(HAMILTONIAN.paulis[0], W[0]),
    "PauliEvolutionGate": lambda: lib.PauliEvolutionGate(COMMUTING_HAMILTONIAN, W[0]),
    "PauliEvolutionGate, noncommuting": lambda: lib.PauliEvolutionGate(HAMILTONIAN, W[0]),
    "HamiltonianGate": lambda: lib.HamiltonianGate(HAMILTONIAN.to_matrix(), 0.7),
    "HamiltonianGate, symbolic": lambda: lib.HamiltonianGate(HAMILTONIAN.to_matrix(), W[0]),
    "LinearPauliRotations": lambda: lib.LinearPauliRotations(2, 0.7, 0.3),
    "LinearPauliRotationsGate": lambda: lib.LinearPauliRotationsGate(2, 0.7, 0.3),
    "PolynomialPauliRotationsGate": lambda: lib.PolynomialPauliRotationsGate(2, [0.1, 0.3, 0.7]),
    "QuadraticFormGate": lambda: lib.QuadraticFormGate(2, linear=[1, 2]),
    "QuadraticForm": lambda: lib.QuadraticForm(2, linear=[W[0], W[1]]),
    "UCRYGate": lambda: lib.UCRYGate([0.1, 0.5, 1.2, -2.0]),
    "UnitaryGate": lambda: lib.UnitaryGate(random_unitary(8, seed=0)),
    "DiagonalGate": lambda: lib.DiagonalGate(np.exp(1j * np.arange(4) ** 2)),
    "StatePreparation": lambda: lib.StatePreparation(STATE),
    "QFTGate": lambda: lib.QFTGate(3),
    "MCXGate": lambda: lib.MCXGate(3, ctrl_state="010"),
    "PermutationGate": lambda: lib.PermutationGate([2, 0, 1]),
    "Clifford": lambda: random_clifford(3, seed=0),
    "open control": lambda: lib.CRYGate(W[0], ctrl_state=0),
    "controlled circuit": lambda: (
        QuantumCircuit(1, global_phase=0.7).compose(lib.z_feature_map(1)).control(annotated=False)
    ),
    "annotated": lambda: AnnotatedOperation(lib.RXGate(W[0]), [InverseModifier(), PowerModifier(2), ControlModifier()]),
}
