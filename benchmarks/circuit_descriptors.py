"""Compare the circuit descriptors with published values: `python -m benchmarks.circuit_descriptors`.

The circuits are from Figure 2 of Sim, Johnson and Aspuru-Guzik (arXiv:1905.10876), on 4 qubits. Their published values
are as transcribed in the tests of `cirKITers/qml-essentials`. The transcribed entangling capabilities between 0 and 1
are not means of the Meyer-Wallach measure, so the exact means are computed too.

If `qiskit-machine-learning` is installed, the effective dimension is compared with its result for the same weights and
samples.
"""

import importlib.util
from functools import cache

import numpy as np
from scipy.linalg import block_diag, expm

import qtlc
from qtlc.evaluate.effective_dimension import DATA_SIZES, compute_effective_dimension, compute_fisher_spectra
from qtlc.evaluate.state_ensembles import EnsembleDescriptors, compute_ensemble_descriptors
from qtlc.ir.circuit import Circuit

_PAULIS = {"x": np.array([[0, 1], [1, 0]]), "y": np.array([[0, -1j], [1j, 0]]), "z": np.diag([1, -1])}
_FIXED_GATES = _PAULIS | {"h": (_PAULIS["x"] + _PAULIS["z"]) / np.sqrt(2)}
_QUADRATURE_NODE_COUNT = 16  # integrates over one angle to within 1e-12
_ROTATIONS = "apply rx, on=each; apply rz, on=each"
_LADDER = "weights t[3]; {gate}(t[0]) 3, 2; {gate}(t[1]) 2, 1; {gate}(t[2]) 1, 0"
_BRICKS = "weights t[3]; {gate}(t[0]) 1, 0; {gate}(t[1]) 3, 2; {gate}(t[2]) 2, 1"
_RING = "weights t[4]; {gate}(t[0]) 3, 0; {gate}(t[1]) 2, 3; {gate}(t[2]) 1, 2; {gate}(t[3]) 0, 1"
_ALL_TO_ALL = "for c in [3, 2, 1, 0] { for q in [3, 2, 1, 0] { if c != q { weights t; crx(t) c, q } } }"
LAYERS = {
    1: _ROTATIONS,
    2: f"{_ROTATIONS}; cx 3, 2; cx 2, 1; cx 1, 0",
    3: f"{_ROTATIONS}; {_LADDER.format(gate='crz')}",
    4: f"{_ROTATIONS}; {_LADDER.format(gate='crx')}",
    6: f"{_ROTATIONS}; {_ALL_TO_ALL}; {_ROTATIONS}",
    9: "apply h; cz 3, 2; cz 2, 1; cz 1, 0; apply rx, on=each",
    15: "apply ry, on=each; cx 3, 0; cx 2, 3; cx 1, 2; cx 0, 1; apply ry, on=each; cx 3, 2; cx 0, 3; cx 1, 0; cx 2, 1",
    16: f"{_ROTATIONS}; {_BRICKS.format(gate='crz')}",
    17: f"{_ROTATIONS}; {_BRICKS.format(gate='crx')}",
    18: f"{_ROTATIONS}; {_RING.format(gate='crz')}",
    19: f"{_ROTATIONS}; {_RING.format(gate='crx')}",
}
PUBLISHED_DESCRIPTORS = {  # for one layer
    1: EnsembleDescriptors(0.2999, 0.0),
    2: EnsembleDescriptors(0.2860, 0.8104),
    3: EnsembleDescriptors(0.2396, 0.3412),
    4: EnsembleDescriptors(0.1343, 0.4721),
    6: EnsembleDescriptors(0.0043, 0.7781),
    9: EnsembleDescriptors(0.6773, 1.0),
    15: EnsembleDescriptors(0.1892, 0.8184),
    16: EnsembleDescriptors(0.2602, 0.3439),
    17: EnsembleDescriptors(0.1359, 0.4533),
    18: EnsembleDescriptors(0.2340, 0.4385),
    19: EnsembleDescriptors(0.0809, 0.5916),
}
CLASSIFIER_SPEC = """
model m {
  qubits 3; encode angle(ry)
  for i in 1..2 { apply ry, on=each; apply rz, on=each; cx 0, 1; cx 1, 2 }
  measure probs([2]); head direct
}
"""


def build_circuit(circuit_number: int) -> Circuit:
    """Return one layer of the paper's circuit `circuit_number`."""
    return qtlc.loads(f"model m {{ qubits 4; {LAYERS[circuit_number]}; measure Z(live) }}").model("m").circuit


def build_gate_matrix(gate_name: str, angle: float) -> np.ndarray:
    """Return the unitary of `gate_name`, with any control as the first qubit. A fixed gate ignores `angle`."""
    if gate_name.startswith("c"):
        return block_diag(np.eye(2), build_gate_matrix(gate_name[1:], angle))
    if gate_name.startswith("r"):
        return expm(-0.5j * angle * _PAULIS[gate_name[1:]])
    return _FIXED_GATES[gate_name]


@cache
def compute_gate_moment(gate_name: str) -> np.ndarray:
    """Return the mean of U ⊗ U* ⊗ U ⊗ U* over angles in [0, 2π), with an axis for each output and input qubit."""
    terms = []
    for node, node_weight in zip(*np.polynomial.legendre.leggauss(_QUADRATURE_NODE_COUNT), strict=True):
        matrix = build_gate_matrix(gate_name, np.pi * (node + 1))
        channel = np.kron(matrix, matrix.conj())
        terms.append(node_weight / 2 * np.kron(channel, channel))
    moment = np.sum(terms, axis=0)
    return moment.reshape((2,) * (moment.size.bit_length() - 1))


def compute_exact_capability(circuit_number: int) -> float:
    """Return the exact mean Meyer-Wallach measure of circuit `circuit_number`, without sampling or qtlc's engine.

    A purity is linear in ρ ⊗ ρ. Each gate has its own weight, so the mean of ρ ⊗ ρ follows from each gate's mean.
    """
    moment = np.zeros((2,) * 16, complex)  # four axes each for the rows and the columns of both copies of ρ
    moment.flat[0] = 1
    for operation in build_circuit(circuit_number).operations:
        axes = [offset + wire for offset in (0, 4, 8, 12) for wire in operation.wires]
        input_axes = range(len(axes), 2 * len(axes))
        product = np.tensordot(compute_gate_moment(operation.name), moment, (input_axes, axes))
        moment = np.moveaxis(product, range(len(axes)), axes)
    purities = []
    for qubit in range(4):
        factors = moment.reshape((1 << qubit, 2, 8 >> qubit) * 4)
        purities.append(np.einsum("aibajbcjdcid", factors).real)
    return float(2 * (1 - np.mean(purities)))


def measure_descriptors(circuit_number: int) -> EnsembleDescriptors:
    """Return qtlc's descriptors of one layer of the paper's circuit `circuit_number`."""
    return compute_ensemble_descriptors(build_circuit(circuit_number), np.zeros((1, 0)), np.random.default_rng(0))


def generate_fisher_points() -> tuple[np.ndarray, np.ndarray]:
    """Return the samples and the weight vectors at which both libraries evaluate the classifier."""
    rng = np.random.RandomState(0)
    return rng.normal(size=(16, 3)).astype(np.float32), rng.uniform(-1, 1, (4, 12))


def measure_effective_dimensions() -> list[float]:
    """Return qtlc's effective dimension of the classifier for each of `DATA_SIZES`."""
    samples, weight_vectors = generate_fisher_points()
    classifier = qtlc.Classifier(qtlc.loads(CLASSIFIER_SPEC).model("m"), steps=0).fit(samples, np.arange(16) % 2)
    spectra = compute_fisher_spectra(classifier.checkpoint_, samples, weight_vectors)
    return [compute_effective_dimension(spectra, weight_vectors.shape[1], size) for size in DATA_SIZES]


def measure_qiskit_effective_dimensions() -> list[float]:
    """Return Qiskit Machine Learning's effective dimension of the classifier for each of `DATA_SIZES`."""
    from qiskit.primitives import StatevectorEstimator
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_machine_learning.neural_networks import EffectiveDimension, EstimatorQNN

    converted = qtlc.to_qiskit(qtlc.loads(CLASSIFIER_SPEC).model("m").circuit)
    network = EstimatorQNN(
        circuit=converted.circuit,
        estimator=StatevectorEstimator(),
        observables=SparsePauliOp("ZII"),
        input_params=converted.inputs,
        weight_params=converted.weights,
        default_precision=0,
    )
    samples, weight_vectors = generate_fisher_points()
    return EffectiveDimension(network, weight_vectors, samples).get_effective_dimension(list(DATA_SIZES)).tolist()


def main() -> None:
    print("| Circuit | Expressibility | Published | Entangling capability | Published | Exact |\n|" + "---|" * 6)
    for number, published in PUBLISHED_DESCRIPTORS.items():
        pairs = zip(measure_descriptors(number), published, strict=True)
        values = [*(value for pair in pairs for value in pair), compute_exact_capability(number)]
        print(f"| {number} | {' | '.join(f'{value:.3f}' for value in values)} |", flush=True)
    print("Effective dimensions in qtlc:", measure_effective_dimensions())
    if importlib.util.find_spec("qiskit_machine_learning"):
        print("In Qiskit Machine Learning:  ", measure_qiskit_effective_dimensions())


if __name__ == "__main__":
    main()
