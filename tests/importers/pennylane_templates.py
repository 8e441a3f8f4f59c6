"""One use of every PennyLane template, and of the gates that qtlc's gate table lacks.

Each function takes a flat vector `w` of trainable values.
"""

import numpy as np
import pennylane as qml

WEIGHT_COUNT = 24
WIRE_COUNT = 8

HAMILTONIAN = qml.dot([0.3, 0.7], [qml.X(0) @ qml.Y(1), qml.Z(0)])
COMMUTING_HAMILTONIAN = qml.dot([0.3, 0.7], [qml.X(0) @ qml.X(1), qml.Z(0) @ qml.Z(1)])
STATE = np.array([0.1, 0.7, -0.5, 0.5])
UNITARY = qml.matrix(qml.Rot(0.3, 0.8, -1.1, 0))
TWO_QUBIT_UNITARY = qml.matrix(qml.CRot(0.3, 0.8, -1.1, [0, 1]) @ qml.IsingXY(0.7, [0, 1]) @ qml.H(0))
BITS = [[0], [1], [1], [0]]
HF_STATE = np.array([1, 1, 0, 0])
MPS_TENSORS = [np.eye(2), np.array([[[0.6, 0], [0, 0.8]], [[0, 0.8], [-0.6, 0]]]), np.eye(2) / np.sqrt(2)]


def apply_block(weights, wires):
    qml.CNOT(wires)
    qml.RY(weights[0], wires[0])
    qml.RY(weights[1], wires[1])


def apply_evolution_step(time, wires):
    qml.RX(time, wires[0])
    qml.IsingZZ(2 * time, wires)


def apply_swap_network_gate(index, wires, param):
    return qml.CRY(param, index)


def normalize(vector):
    return vector / qml.math.sqrt(qml.math.sum(vector**2))


TEMPLATES = {
    "AQFT": lambda w: qml.AQFT(1, [0, 1, 2]),
    "Adder": lambda w: qml.Adder(3, [0, 1, 2]),
    "AllSinglesDoubles": lambda w: qml.AllSinglesDoubles(w[:2], range(4), HF_STATE, [[0, 2]], [[0, 1, 2, 3]]),
    "AmplitudeAmplification": lambda w: qml.AmplitudeAmplification(qml.RY(w[0], 0), qml.Z(0)),
    "AmplitudeEmbedding": lambda w: qml.AmplitudeEmbedding(STATE, [0, 1]),
    "AmplitudeEmbedding, trainable": lambda w: qml.AmplitudeEmbedding(w[:4], [0, 1], normalize=True),
    "AngleEmbedding": lambda w: qml.AngleEmbedding(w[:3], [0, 1, 2], "Y"),
    "ApproxTimeEvolution": lambda w: qml.ApproxTimeEvolution(HAMILTONIAN, w[0], 2),
    "ArbitraryStatePreparation": lambda w: qml.ArbitraryStatePreparation(w[:6], [0, 1]),
    "ArbitraryUnitary": lambda w: qml.ArbitraryUnitary(w[:15], [0, 1]),
    "BBQRAM": lambda w: qml.BBQRAM([[0], [1]], [0], [1], [4, 5, 6, 7]),
    "BasicEntanglerLayers": lambda w: qml.BasicEntanglerLayers(w[:6].reshape(2, 3), [0, 1, 2]),
    "BasisEmbedding": lambda w: qml.BasisEmbedding([1, 0, 1], [4, 5, 6]),
    "BasisEmbedding, variable": lambda w: qml.BasisEmbedding(w[:3], [4, 5, 6]),
    "BasisRotation": lambda w: qml.BasisRotation([0, 1], UNITARY),
    "CVNeuralNetLayers": lambda w: qml.CVNeuralNetLayers(*map(np.ones, qml.CVNeuralNetLayers.shape(1, 2)), [0, 1]),
    "CommutingEvolution": lambda w: qml.CommutingEvolution(COMMUTING_HAMILTONIAN, w[0]),
    "ControlledSequence": lambda w: qml.ControlledSequence(qml.RX(w[0], 2), [0, 1]),
    "CosineWindow": lambda w: qml.CosineWindow([4, 5, 6]),
    "DisplacementEmbedding": lambda w: qml.DisplacementEmbedding(w[:2], [0, 1]),
    "FABLE": lambda w: qml.FABLE(STATE.reshape(2, 2), [0, 1, 2]),
    "FABLE, trainable": lambda w: qml.FABLE(w[:4].reshape(2, 2) / 4, [0, 1, 2]),
    "FermionicDoubleExcitation": lambda w: qml.FermionicDoubleExcitation(w[0], [0, 1], [2, 3]),
    "FermionicSingleExcitation": lambda w: qml.FermionicSingleExcitation(w[0], [0, 1, 2]),
    "FlipSign": lambda w: qml.FlipSign([1, 0, 1], [0, 1, 2]),
    "GQSP": lambda w: qml.GQSP(qml.RX(w[0], 1), w[1:7].reshape(3, 2), 0),
    "GateFabric": lambda w: qml.GateFabric(w[:2].reshape(1, 1, 2), range(4), HF_STATE, include_pi=True),
    "GroverOperator": lambda w: qml.GroverOperator([0, 1, 2]),
    "HilbertSchmidt": lambda w: qml.HilbertSchmidt(qml.RZ(0.4, 1), qml.H(0)),
    "HilbertSchmidt, trainable": lambda w: qml.HilbertSchmidt(qml.RZ(w[0], 1), qml.H(0)),
    "HybridQRAM": lambda w: qml.HybridQRAM(BITS, [0, 1], [2], [3, 4, 5, 6, 7], 1),
    "IQP": lambda w: qml.IQP(w[:2], 2, [[[0]], [[0, 1]]]),
    "IQPEmbedding": lambda w: qml.IQPEmbedding(w[:3], [0, 1, 2], n_repeats=2),
    "Interferometer": lambda w: qml.Interferometer(w[:1], w[1:2], w[2:4], [0, 1]),
    "LocalHilbertSchmidt": lambda w: qml.LocalHilbertSchmidt(qml.RZ(0.4, 1), qml.H(0)),
    "LocalHilbertSchmidt, trainable": lambda w: qml.LocalHilbertSchmidt(qml.RZ(w[0], 1), qml.H(0)),
    "MERA": lambda w: qml.MERA(range(4), 2, apply_block, 2, w[:10].reshape(5, 2)),
    "MPS": lambda w: qml.MPS(range(4), 2, apply_block, 2, w[:6].reshape(3, 2)),
    "MPSPrep": lambda w: qml.MPSPrep(MPS_TENSORS, [4, 5, 6], work_wires=[7], right_canonicalize=True),
    "ModExp": lambda w: qml.ModExp([0], [1, 2], 3, 4, [4, 5]),
    "MottonenStatePreparation": lambda w: qml.MottonenStatePreparation(STATE, [4, 5]),
    "MottonenStatePreparation, trainable": lambda w: qml.MottonenStatePreparation(normalize(w[:4]), [4, 5]),
    "MultiplexerStatePreparation": lambda w: qml.MultiplexerStatePreparation(STATE, [4, 5]),
    "Multiplier": lambda w: qml.Multiplier(3, [0, 1], 4, [4, 5]),
    "OutAdder": lambda w: qml.OutAdder([0], [1], [2, 3]),
    "OutMultiplier": lambda w: qml.OutMultiplier([0], [1], [2, 3]),
    "OutPoly": lambda w: qml.OutPoly(lambda a, b: a * b + a, [[0], [1]], [2, 3]),
    "ParticleConservingU1": lambda w: qml.ParticleConservingU1(w[:2].reshape(1, 1, 2), [4, 5], np.array([1, 0])),
    "ParticleConservingU2": lambda w: qml.ParticleConservingU2(w[:3].reshape(1, 3), [4, 5], np.array([1, 0])),
    "Permute": lambda w: qml.Permute([2, 0, 1], [0, 1, 2]),
    "PhaseAdder": lambda w: qml.PhaseAdder(3, [0, 1, 2]),
    "PrepSelPrep": lambda w: qml.PrepSelPrep(HAMILTONIAN, [4]),
    "QAOAEmbedding": lambda w: qml.QAOAEmbedding(w[:3], w[3:15].reshape(2, 6), [0, 1, 2]),
    "QDrift": lambda w: qml.QDrift(HAMILTONIAN, 0.8, n=3, seed=0),
    "QFT": lambda w: qml.QFT([0, 1, 2]),
    "QROM": lambda w: qml.QROM(BITS, [0, 1], [2], []),
    "QROMStatePreparation": lambda w: qml.QROMStatePreparation(abs(STATE), [4, 5], [6, 7]),
    "QSVT": lambda w: qml.QSVT(qml.H(0), [qml.PCPhase(w[index], 1, 0) for index in range(3)]),
    "QuantumMonteCarlo": lambda w: qml.QuantumMonteCarlo(np.array([0.3, 0.7]), lambda k: 0.2 + k / 2, [4, 5], [6]),
    "QuantumPhaseEstimation": lambda w: qml.QuantumPhaseEstimation(qml.RX(w[0], 0), estimation_wires=[1, 2]),
    "Qubitization": lambda w: qml.Qubitization(HAMILTONIAN, [4]),
    "QutritBasisStatePreparation": lambda w: qml.QutritBasisStatePreparation([1, 2], [4, 5]),
    "RandomLayers": lambda w: qml.RandomLayers(w[:6].reshape(2, 3), [0, 1, 2]),
    "Reflection": lambda w: qml.Reflection(qml.H(0) @ qml.RY(0.4, 1), w[0]),
    "Select": lambda w: qml.Select([qml.RX(w[0], 2), qml.RY(w[1], 2), qml.Z(2)], [0, 1]),
    "SelectOnlyQRAM": lambda w: qml.SelectOnlyQRAM(BITS, [0, 1], [2]),
    "SelectPauliRot": lambda w: qml.SelectPauliRot(w[:4], [0, 1], 2, "Y"),
    "SemiAdder": lambda w: qml.SemiAdder([0, 1], [2, 3], [4]),
    "SimplifiedTwoDesign": lambda w: qml.SimplifiedTwoDesign(w[:3], w[3:7].reshape(1, 2, 2), [0, 1, 2]),
    "SqueezingEmbedding": lambda w: qml.SqueezingEmbedding(w[:2], [0, 1]),
    "StronglyEntanglingLayers": lambda w: qml.StronglyEntanglingLayers(w[:18].reshape(2, 3, 3), [0, 1, 2]),
    "SumOfSlatersPrep": lambda w: qml.SumOfSlatersPrep(np.array([0.6, 0.8]), [4, 5, 6], (1, 6)),
    "Superposition": lambda w: qml.Superposition(np.array([0.6, 0.8]), [[0, 1], [1, 0]], [4, 5], 6),
    "TTN": lambda w: qml.TTN(range(4), 2, apply_block, 2, w[:6].reshape(3, 2)),
    "TemporaryAND": lambda w: qml.TemporaryAND([0, 1, 4]),
    "TrotterProduct": lambda w: qml.TrotterProduct(HAMILTONIAN, w[0], n=2, order=2),
    "TrotterizedQfunc": lambda w: qml.TrotterizedQfunc(w[0], qfunc=apply_evolution_step, wires=[0, 1]),
    "TwoLocalSwapNetwork": lambda w: qml.templates.TwoLocalSwapNetwork(range(3), apply_swap_network_gate, w[:3]),
    "UCCSD": lambda w: qml.UCCSD(w[:2], range(4), [[0, 1, 2]], [[[0, 1], [2, 3]]], HF_STATE),
    "kUpCCGSD": lambda w: qml.kUpCCGSD(w[:6].reshape(1, 6), range(4), init_state=HF_STATE),
}

GATES = {
    "CPhaseShift10": lambda w: qml.CPhaseShift10(w[0], [0, 1]),
    "DepolarizingChannel": lambda w: qml.DepolarizingChannel(0.1, 0),
    "DoubleExcitation": lambda w: qml.DoubleExcitation(w[0], range(4)),
    "IsingXY": lambda w: qml.IsingXY(w[0], [0, 1]),
    "MultiRZ": lambda w: qml.MultiRZ(w[0], [0, 1, 2]),
    "PSWAP": lambda w: qml.PSWAP(w[0], [0, 1]),
    "PauliRot": lambda w: qml.PauliRot(w[0], "XIY", [0, 1, 2]),
    "QubitUnitary": lambda w: qml.QubitUnitary(TWO_QUBIT_UNITARY, [0, 1]),
    "QubitUnitary, trainable": lambda w: qml.QubitUnitary(qml.RY.compute_matrix(w[0]), [0]),
    "SpecialUnitary, trainable": lambda w: qml.SpecialUnitary(w[:3], [0]),
    "U2": lambda w: qml.U2(w[0], w[1], 0),
    "adjoint": lambda w: qml.adjoint(qml.U3(w[0], w[1], w[2], 0)),
    "ctrl": lambda w: qml.ctrl(qml.U3(w[0], w[1], w[2], 2), [0, 1], control_values=[1, 0]),
    "ctrl of GlobalPhase": lambda w: qml.ctrl(qml.GlobalPhase(w[0]), [0]),
    "evolve": lambda w: qml.evolve(qml.X(0) @ qml.Z(1), w[0]),
    "evolve, noncommuting": lambda w: qml.evolve(HAMILTONIAN, w[0]),
    "pow": lambda w: qml.pow(qml.RX(w[0], 0), 3),
}
