"""The Bowles benchmark's circuits match PennyLane's templates, its grids have the published sizes, and it is extensible."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pennylane as qml
import pytest
import torch

import qtlc
from qtlc.cli import main

MODELS_PATH = files("qtlc.specs") / "bowles_models.qtl"
FEATURES = np.array([0.3, -1.1, 0.7])


def apply_iqp_variational(weights):
    qml.IQPEmbedding(FEATURES, range(3), n_repeats=2)
    qml.StronglyEntanglingLayers(weights.reshape(3, 3, 3), range(3), imprimitive=qml.CZ)
    return qml.expval(qml.Z(0) @ qml.Z(1))


def apply_published_iqp_variational(weights):
    qml.IQPEmbedding(FEATURES, range(3))
    qml.IQPEmbedding(FEATURES, range(3), n_repeats=2, pattern=[])
    qml.StronglyEntanglingLayers(weights.reshape(1, 3, 3), range(3), imprimitive=qml.CZ)
    return qml.expval(qml.Z(0) @ qml.Z(1))


def apply_circuit_centric(weights):
    padded = np.append(FEATURES, 0.25)
    qml.AmplitudeEmbedding(np.kron(padded, padded), range(4), normalize=True)
    qml.StronglyEntanglingLayers(weights.reshape(2, 4, 3), range(4))
    return qml.expval(qml.Z(0))


def apply_tree_tensor(weights):
    qml.AmplitudeEmbedding(FEATURES, range(2), pad_with=0.25, normalize=True)
    qml.AngleEmbedding(weights[:2], range(2), rotation="Y")
    qml.CNOT([1, 0])
    qml.RY(weights[2], 0)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize(
    ("call", "apply_reference"),
    [
        ("iqp_variational(3, 3, 2)", apply_iqp_variational),
        ("iqp_variational(3, 1, 3, rzz_repeats=1)", apply_published_iqp_variational),
        ("circuit_centric(3, 2, 2)", apply_circuit_centric),
        ("tree_tensor(3)", apply_tree_tensor),
    ],
)
def test_circuit_matches_pennylane_templates(call, apply_reference):
    spec = qtlc.loads(f'use "{MODELS_PATH}"\nstudy s {{ start {call}; train linearly_separable(3) }}')
    model = spec.study("s").cells[0].steps[0].model
    inputs = torch.tensor(FEATURES[None])
    for stage in model.stages[: model.stages.index(model.circuit)]:  # these pad and copy the amplitudes
        inputs = stage.forward(inputs, {})
    layer = qtlc.QuantumLayer(model.circuit, dtype=torch.float64, seed=0)
    (weights,) = layer.parameters()
    expected = qml.QNode(apply_reference, qml.device("default.qubit"))(weights.detach().numpy())
    assert layer(inputs).item() == pytest.approx(expected)


def test_grids_have_the_published_sizes_and_a_user_adds_a_classifier(working_directory):
    assert main(["new", "bowles"]) == 0
    Path("mine.qtl").write_text("""
        model my_model(c) { features standardize; head logistic(c=c) }
        part search_mine(data, d) { tune c = [1, 10]; start my_model(c); train data }""")
    text = Path("bowles.qtl").read_text().replace("let searches = [", "let searches = [mine: search_mine,")
    Path("bowles.qtl").write_text(f'use "mine.qtl"\n{text}')
    study = qtlc.load("bowles.qtl", {"max_features": "2", "generator": "two_curves"}).study("bowles")
    assert {cell.labels[1]: len(cell.candidates) for cell in study.cells} == {
        "mine": 2,
        "circuit_centric": 27,
        "data_reuploading": 36 // 3,  # on one qubit, the three choices of measured qubits are equal
        "dressed_circuit": 12,
        "iqp_variational": 36,
        "metric_learner": 9,
        "tree_tensor": 3,
        "separable_variational": 12,
        "iqp_kernel": 12,
        "projected_kernel": 108,
        "separable_kernel": 16,
        "mlp": 27,
        "svc": 16,
    }
