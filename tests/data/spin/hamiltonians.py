"""Hamiltonians for the tests, as IR and as dense matrices that are built from Kronecker products."""

from functools import reduce

import numpy as np

import qtlc
from qtlc.data import SearchPaths
from qtlc.data.dataset import load_dataset

PAULIS = {"I": np.eye(2), "X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}
PROBE = "model probe { features shadows(none, 1, true); head linear }"


def build_pauli_matrix(letters):
    return reduce(np.kron, [PAULIS[letter] for letter in letters])


def build_dense_matrix(hamiltonian):
    matrix = 0
    for word, coefficient in zip(hamiltonian.words, hamiltonian.coefficients, strict=True):
        letters = dict(word.factors)
        matrix = matrix + coefficient * build_pauli_matrix(
            letters.get(qubit, "I") for qubit in range(hamiltonian.qubit_count)
        )
    return matrix


def elaborate_data(expression, declarations=""):
    """Return the `Data` of the QTL `expression`."""
    spec = qtlc.loads(f"{declarations}\ndata d = {expression}\n{PROBE}\nstudy s {{ start probe; train d; test d }}")
    return spec.study("s").cells[0].steps[-1].data


def elaborate_hamiltonian(arguments, declarations=""):
    """Return the one Hamiltonian of `ground_states` with these `arguments`."""
    return elaborate_data(f"ground_states({arguments}, target=0)", declarations).source.grid.get_hamiltonian(0)


def read_dataset(expression, declarations=""):
    return load_dataset(elaborate_data(expression, declarations).source, SearchPaths("."))
