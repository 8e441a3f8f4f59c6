"""`hamiltonian` declarations and the `ground_states` source: grids, labels, splits, the cache and errors."""

import numpy as np
import pytest

import qtlc
from qtlc.data.names import TEST, TRAIN
from qtlc.data.spin.problems import GroundStateProblem
from qtlc.diagnostics import SpecError
from tests.data.spin.hamiltonians import (
    build_dense_matrix,
    build_pauli_matrix,
    elaborate_data,
    elaborate_hamiltonian,
    read_dataset,
)

CHAIN = """
part field(n, strength) { for i in 0..n - 1 { term strength, "X", i } }
hamiltonian chain(n, h, j=1) {
  let coupling = -j
  for i in 0..n - 2 { term coupling, "ZZ", i }
  field(n, -h)
  label h < j
}
"""


def list_points(dataset, split_id):
    return {dataset.raw.sample_names[index].partition(", ")[2] for index in dataset.indices_by_split[split_id]}


def test_terms_take_a_first_qubit_or_a_list_and_equal_words_are_added():
    declaration = 'hamiltonian h { term 2, "XIY", 0; term 1, "YX", [2, 0]; term -1, "Z", 1 }'
    expected = 3 * build_pauli_matrix("XIY") - build_pauli_matrix("IZI")
    np.testing.assert_array_equal(build_dense_matrix(elaborate_hamiltonian("h", declaration)), expected)


def test_lists_form_a_grid_of_labelled_ground_states(cache_directory):
    source = elaborate_data("ground_states(chain, n=3, h=[0.5, 1.5], j=[1, 2, 0.25])", CHAIN).source
    assert source.grid.parameter_rows == tuple((3, h, j) for h in (0.5, 1.5) for j in (1, 2, 0.25))
    assert source.targets == ("true", "true", "false", "false", "true", "false")
    states = source.read(None).store.read_samples(np.arange(6))
    for state, (_, h, j) in zip(states, source.grid.parameter_rows, strict=True):
        matrix = -j * sum(map(build_pauli_matrix, ("ZZI", "IZZ"))) - h * sum(
            map(build_pauli_matrix, ("XII", "IXI", "IIX"))
        )
        assert abs(np.vdot(state, np.linalg.eigh(matrix)[1][:, 0])) == pytest.approx(1, abs=1e-6)


def test_regression_targets_come_from_statements_or_an_argument():
    declaration = 'hamiltonian h(x) { term 1, "Z", 0; term x, "X", 0; target 2 * x; target x^2, name="square" }'
    source = elaborate_data("ground_states(h, x=[1, 3])", declaration).source
    assert (source.target_names, source.targets) == (("2 * x", "square"), ((2, 1), (6, 9)))
    source = elaborate_data("ground_states(xxz, n=2, delta=[1, 3], target=[half: delta / 2])").source
    assert (source.target_names, source.targets) == (("half",), ((0.5,), (1.5,)))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("transverse_ising, h=[-0.9, 1.1]", "ferromagnetic paramagnetic"),
        ("xxz, delta=[-1.1, 0, 1.1]", "ferromagnetic critical antiferromagnetic"),
        ("alternating_heisenberg, j2=[0.9, 1.1]", "trivial topological"),
        ("cluster_ising, h1=[0.99, 1.01]", "topological trivial"),
        ("cluster_ising, h1=0.5, h2=[-1.05, -1.03, 0.41, 0.43]", "trivial topological topological trivial"),
        ("annni, kappa=0, h=[0.99, 1.01]", "ferromagnetic paramagnetic"),
        ("annni, kappa=1, h=[0.5, 0.6, 0.75]", "antiphase floating paramagnetic"),
    ],
)
def test_library_labels_change_at_the_published_boundaries(arguments, expected):
    assert elaborate_data(f"ground_states({arguments}, n=4)").source.targets == tuple(expected.split())


def test_default_holdout_depends_on_neither_the_length_nor_the_grid():
    coarse = read_dataset("ground_states(chain, n=4, h=linspace(0, 2, 21))", CHAIN)
    fine = read_dataset("ground_states(chain, n=70, h=reverse(linspace(0, 2, 41)))", CHAIN)
    for split_id in (TRAIN, TEST):
        assert set() < list_points(coarse, split_id) < list_points(fine, split_id)


def test_stated_holdout_is_removed_from_training_even_if_rescaled():
    dataset = read_dataset("ground_states(chain, n=3, h=[0.1, 0.3, 1.5], holdout=[h: [0.6, 4], j: 2])", CHAIN)
    assert list_points(dataset, TRAIN) == {"h=0.1, j=1)", "h=1.5, j=1)"}
    assert list_points(dataset, TEST) == {"h=0.6, j=2)", "h=4, j=2)"}


def test_states_are_cached_by_content_and_a_damaged_file_is_replaced(cache_directory, monkeypatch):
    index = np.array([0])
    expected = read_dataset("ground_states(chain, n=4, h=[0.1 + 0.2, 2])", CHAIN).raw.store.read_samples(index)
    [path] = cache_directory.glob("ground_states/*")
    content = path.read_bytes()
    store = read_dataset("ground_states(transverse_ising, n=4, h=[0.3, 5])").raw.store
    for damaged in (b"", content[:-9], content[:70] + b"\xff" * 9 + content[79:]):
        path.write_bytes(damaged)
        np.testing.assert_array_equal(store.read_samples(index), expected)
    monkeypatch.delattr(GroundStateProblem, "compute_sample")
    np.testing.assert_array_equal(store.read_samples(index), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('hamiltonian h { term 1, "XA", 0 }', "a string of X, Y, Z and I"),
        ('hamiltonian h { term 1, "XXX", [0, 1] }', "acts on 3 qubits, and is given 2"),
        ('hamiltonian h { term 1, "XX", [1, 1] }', "names a qubit twice"),
        ('hamiltonian h { term 1, "XX", 1023 }', "the limit is 1,024 qubits"),
        ("hamiltonian h { label 1 }", "has no terms"),
        ("hamiltonian h { h 0 }", "belongs in a model or in a block, not in a Hamiltonian"),
        ('model m { term 1, "X", 0 }', "belongs in a Hamiltonian"),
        ('hamiltonian h(x) { term x, "X", 0 }; data d = ground_states(h, x=[1, 2])', "has no label"),
        ('hamiltonian h(x) { term x, "X", 0; label x }; data d = ground_states(h, x=[0, 1])', "are all 0"),
        ('hamiltonian h { term 1, "X", 0; label 1; target 1 }; data d = ground_states(h)', "both a `label` and"),
        ("data d = ground_states(xxz, n=4, detla=1)", "has no parameter `detla`"),
        ("data d = ground_states(xxz, n=4)", "needs a value for `delta`"),
        ("data d = ground_states(xxz, n=4, delta=1, delta=2)", "is given `delta` twice"),
        ("data d = ground_states(xxz, n=4, delta=[])", "an empty list"),
        ("data d = ground_states(xxz, n=[4, 6], delta=1)", "act on 4 and on 6 qubits"),
        ("data d = ground_states(xxz(4, 1))", "write its name alone"),
        ("data d = ground_states(xxz, n=4, delta=1, target=[1])", "a number or a labelled list"),
        ("data d = ground_states(xxz, n=21, delta=1, solver=exact)", "at most 20 qubits"),
        ("data d = ground_states(annni, n=4, kappa=0..999, h=0..999)", "1,000,000 ground states"),
    ],
)
def test_invalid_spec_is_reported_in_the_users_file(text, message):
    with pytest.raises(SpecError, match=message) as error:
        qtlc.loads(text)
    assert error.value.diagnostics[0].span.file == "<spec>"


def test_new_keywords_remain_usable_as_names():
    text = """
        block hamiltonian(a, b) { cx a, b }
        part label { x 0 }
        model m { qubits 2; encode angle; let term = 1; hamiltonian 0, term; label; measure Z(1) }"""
    assert qtlc.loads(text).model("m").circuit.num_qubits == 2
