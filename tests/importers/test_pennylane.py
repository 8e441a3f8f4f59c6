"""Tests of `from_pennylane` against PennyLane's own simulator."""

import inspect

import numpy as np
import pennylane as qml
import pytest
import torch

import qtlc
from tests.importers.comparison import assert_matches_function, compute_state
from tests.importers.pennylane_templates import GATES, TEMPLATES, WEIGHT_COUNT, WIRE_COUNT

# docs/importing.md lists these.
REJECTED = {
    *("CVNeuralNetLayers", "DisplacementEmbedding", "SqueezingEmbedding", "QutritBasisStatePreparation"),
    *("AmplitudeEmbedding, trainable", "BasisEmbedding, variable", "MottonenStatePreparation, trainable"),
    *("HilbertSchmidt, trainable", "LocalHilbertSchmidt, trainable", "SumOfSlatersPrep"),
    *("DepolarizingChannel", "QubitUnitary, trainable", "SpecialUnitary, trainable"),
}
REJECTED_AS = {"Interferometer": "Beamsplitter", "evolve, noncommuting": "Evolution"}
WEIGHTS = np.random.default_rng(0).uniform(-3, 3, WEIGHT_COUNT)


def test_catalogue_has_every_template():
    classes = [member for _, member in inspect.getmembers(qml.templates, inspect.isclass)]
    names = {member.__name__ for member in classes if issubclass(member, qml.operation.Operator)}
    assert names - {"SubroutineOp"} <= set(TEMPLATES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*TEMPLATES, *GATES])
def test_template_matches_pennylane_or_is_rejected_by_name(name):
    @qml.qnode(qml.device("default.qubit", wires=WIRE_COUNT))
    def run_template(weights, measure=qml.probs):
        if not name.startswith("AmplitudeEmbedding"):
            for wire in range(4):  # the other wires stay in state 0, for state preparations and as work wires
                qml.Rot(0.3, 0.5 + 0.4 * wire, 1.1 * wire, wire)
        (TEMPLATES | GATES)[name](weights)
        return measure()

    if name in REJECTED or name in REJECTED_AS:
        with pytest.raises(qtlc.UserError, match=f"cannot import .*`{REJECTED_AS.get(name, name.split(',')[0])}`"):
            qtlc.from_pennylane(run_template, weight_shapes={"weights": WEIGHT_COUNT})
        return
    circuit = qtlc.from_pennylane(run_template, weight_shapes={"weights": WEIGHT_COUNT})
    expected = run_template(WEIGHTS, qml.state)
    assert abs(np.vdot(expected, compute_state(circuit, WEIGHTS))) == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_random_function_matches_in_outputs_and_gradients(seed):
    gates = [qml.RX, qml.U3, qml.U2, qml.CRot, qml.IsingXY, qml.PSWAP, qml.SingleExcitation, qml.ECR, qml.SISWAP]
    wires = ["b", 0, "a"]

    @qml.qnode(qml.device("default.qubit", wires=wires))
    def run_model(inputs, matrix, gain):
        rng = np.random.default_rng(seed)
        mixed = torch.tanh(matrix @ inputs).clone()
        mixed[1] = 2 - inputs[0] * gain
        angles = [*mixed, gain, inputs.sum() / (2 + gain**2), *torch.cat([inputs, matrix.T[0]]).flip(0).sin(), 0.4]
        qml.AngleEmbedding(inputs * gain, wires)
        for _ in range(8):
            gate = gates[rng.integers(len(gates))]
            selected = [angles[index] for index in rng.integers(len(angles), size=gate.num_params)]
            selected = [torch.as_tensor(angle, dtype=torch.float64) for angle in selected]
            gate(*selected, wires=[wires[index] for index in rng.permutation(3)[: gate.num_wires]])
        hermitian = qml.Hermitian(np.array([[1, 2 - 1j], [2 + 1j, 0.5]]), "a")
        return qml.probs(["a", "b"]), qml.expval(0.5 * qml.X("b") @ qml.Y(0) - qml.Z("a")), qml.expval(hermitian)

    circuit = qtlc.from_pennylane(run_model, input_shape=3, weight_shapes={"matrix": (2, 3), "gain": 1})
    assert_matches_function(circuit, lambda w, x: torch.hstack(run_model(x, w[:6].view(2, 3), w[6])), seed)


def test_torch_layer_converts_in_two_lines():
    @qml.qnode(qml.device("default.qubit", wires=3))
    def run_model(inputs, rotations, entanglers):
        qml.AmplitudeEmbedding(inputs, [2, 0], pad_with=0, normalize=True)
        qml.StronglyEntanglingLayers(rotations, range(3))
        qml.BasicEntanglerLayers(entanglers, range(3))
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    torch_layer = qml.qnn.TorchLayer(run_model, {"rotations": (2, 3, 3), "entanglers": (1, 3)})
    circuit = qtlc.from_pennylane(torch_layer, input_shape=(3,))
    layer = qtlc.QuantumLayer(circuit, weights=torch.nn.utils.parameters_to_vector(torch_layer.parameters()))
    inputs = torch.tensor([[0.3, -1.0, 2.0], [1.0, 0.0, 0.5]])
    torch.testing.assert_close(layer(inputs), torch_layer(inputs), atol=1e-5, rtol=0)


@pytest.mark.parametrize("reset", [False, True])
def test_mid_circuit_measurements_match_pennylane(reset):
    @qml.qnode(qml.device("default.qubit"))
    def run_model(inputs, weights):
        qml.AngleEmbedding(inputs, range(3), "Y")
        outcome = qml.measure(0, reset=reset)
        qml.RX(weights[0], 0)
        qml.cond(outcome, qml.CRY, qml.CRX)(weights[1], [1, 0])
        qml.measure(2)
        return qml.expval(qml.Z(0)), qml.expval(qml.X(1)), qml.expval(qml.X(2))

    circuit = qtlc.from_pennylane(run_model, input_shape=3, weight_shapes={"weights": 2})
    assert_matches_function(circuit, lambda w, x: torch.hstack(run_model(x, w)))


def modify_through_view(inputs):
    angles = 2 * inputs
    angles[:1].mul_(3)
    qml.RX(angles[0], 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("apply_gates", "message"),
    [
        (lambda x: qml.X(0) if x[0] == 1 else None, "a branch .* at line"),
        (lambda x: qml.cond(x[0] > 5, qml.X)(0), "a branch"),
        (lambda x: qml.RX(np.sin(x[0]), 0), "a conversion to Python or NumPy"),
        (lambda x: qml.RX(float(x[0]), 0), "a conversion to Python or NumPy"),
        (lambda x: qml.RX(qml.math.toarray(x)[0], 0), "`RX`: its gates are computed from the numerical values"),
        (lambda x: qml.RX(torch.relu(x[0]), 0), "the function `relu` in `RX`"),
        (lambda x: qml.RX(x[0].detach(), 0), "the function `detach`"),
        (lambda x: qml.RX(x[0].to(torch.int64), 0), "the function `to`"),
        (lambda x: qml.RX(x, 0), "a batch of angles"),
        (lambda x: qml.RX(x[5], 0), r"inputs of shape \(2,\).*IndexError"),
        (lambda x: qml.AmplitudeEmbedding(x.abs(), [0]), "its amplitudes must be the inputs"),
        (lambda x: qml.measure(0, postselect=1), "`postselect`"),
        (lambda x: qml.cond(qml.measure(0) & qml.measure(1), qml.X)(2), "several measurements"),
        (lambda x: qml.var(qml.Z(0)), r"the measurement `var\(Z\(0\)\)`"),
        (modify_through_view, "modified in place"),
    ],
)
def test_unsupported_function_is_rejected(apply_gates, message):
    def run_model(features):
        apply_gates(features)
        return qml.expval(qml.Z(0))

    with pytest.raises(qtlc.UserError, match=message):
        qtlc.from_pennylane(run_model, input_shape=2)


def test_transformed_qnode_is_rejected():
    qnode = qml.transforms.merge_rotations(qml.QNode(lambda: qml.expval(qml.Z(0)), qml.device("default.qubit")))
    with pytest.raises(qtlc.UserError, match="the transform `merge_rotations`"):
        qtlc.from_pennylane(qnode)
