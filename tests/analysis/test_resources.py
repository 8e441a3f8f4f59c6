"""Depth and gate counts, checked against published values and Qiskit."""

from importlib.resources import files

import pytest

import qtlc
from qtlc.analysis.resources import Resources, count_resources


def load_shipped_circuit(file, model, **arguments):
    return qtlc.load(files("qtlc.specs") / file).model(model, **arguments).circuit


def test_feature_map_depth_matches_published_value():
    circuit = load_shipped_circuit("post_variational.qtl", "pvcqtl", strategy="observables", n=4)
    assert count_resources(circuit) == Resources(depth=5, gates=8, two_qubit_gates=4, ansatz_depth=0)


@pytest.mark.parametrize("strategy", ["hybrid", "variational"])
def test_ansatz_depth_matches_published_value(strategy):
    circuit = load_shipped_circuit("post_variational.qtl", "pvcqtl", strategy=strategy, n=4)
    assert count_resources(circuit) == Resources(depth=12, gates=27, two_qubit_gates=7, ansatz_depth=7)


def test_nested_block_counts_match_qiskit():
    circuit = load_shipped_circuit("circuits.qtl", "qcnn", n=6, pooling="generalized")
    reference = qtlc.to_qiskit(circuit).circuit
    resources = count_resources(circuit)
    assert (resources.depth, resources.gates) == (reference.depth(), reference.size())
    assert resources.two_qubit_gates == reference.num_nonlocal_gates()
