"""Check the states of `ground_states` against free fermions, and the rate of false verdicts on classical shadows.

Usage: python -m benchmarks.ground_states [NULL_STUDY_COUNT]
"""

import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

import qtlc
from benchmarks.calibration import classify_outcome, run_study
from qtlc.data import SearchPaths
from qtlc.data.dataset import load_dataset
from qtlc.data.matrix_product_states import MatrixProductStates

_PAULIS = {"X": np.array([[0.0, 1.0], [1.0, 0.0]]), "Z": np.diag([1.0, -1.0])}
_CASES = [(12, "exact"), (12, "dmrg"), (100, "dmrg")]
_FIELDS = (0.5, 1.0, 1.5)
# The chain is symmetric under reflection, so neither of its ends is more informative.
_NULL_SPEC = """
data states = ground_states(transverse_ising, n=4, h={training_fields}, holdout=[h: {test_fields}])
model probe(qubit) {{
  features shadows(copies={copies}, locality=1)
  parallel {{ branch inputs=3 * qubit..3 * qubit + 2 {{ }} }}
  head linear
}}
study null {{ sweep qubit = [0, 3]; start probe(qubit); train states; test states; report compare(qubit) }}
"""


class Observables(NamedTuple):
    """The `energy`, <X_i> of shape (n,), and <X_i X_j> and <Z_i Z_j> for i < j, in matrices of shape (n, n)."""

    energy: float
    x: np.ndarray
    xx: np.ndarray
    zz: np.ndarray


def solve_free_fermions(qubit_count: int, field: float) -> Observables:
    """Return the observables of −Σ ZZ − `field` Σ X in its ground state of even parity (Lieb, Schultz and Mattis)."""
    couplings = field * np.eye(qubit_count) + np.eye(qubit_count, k=-1)
    left, mode_energies, right = np.linalg.svd(couplings)
    left[:, -1] *= np.sign(np.linalg.det(left @ right))  # the sign of an edge mode of zero energy is arbitrary
    covariance = left @ right
    x = np.diag(covariance)
    zz = np.zeros_like(covariance)
    for first, last in zip(*np.triu_indices(qubit_count, 1), strict=True):
        zz[first, last] = np.linalg.det(covariance[first + 1 : last + 1, first:last])
    return Observables(-mode_energies.sum(), x, np.triu(np.outer(x, x) - covariance * covariance.T, 1), zz)


def measure_observables(sample: np.ndarray, field: float) -> Observables:
    """Return the observables of the Ising chain at `field` in `sample`, a vector or a packed matrix-product state."""
    if sample.ndim == 1:
        qubit_count = len(sample).bit_length() - 1
        identities = [np.eye(2 << site).reshape(-1, 2, 2 << site) for site in range(qubit_count // 2)]
        remaining_counts = range(qubit_count - len(identities) - 2, -1, -1)
        center = sample.reshape(1 << len(identities), 2, -1)
        chain = [*identities, center, *(np.eye(2 << count).reshape(2 << count, 2, -1) for count in remaining_counts)]
    else:
        chain = list(sample[..., 0])
    tensors = MatrixProductStates([chain]).tensors[0]  # right-canonical in double precision
    x, xx = _compute_correlators(tensors, _PAULIS["X"])
    _, zz = _compute_correlators(tensors, _PAULIS["Z"])
    return Observables(-np.trace(zz, 1) - field * x.sum(), x, xx, zz)


def _compute_correlators(tensors: np.ndarray, pauli: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return <P_i>, and <P_i P_j> for i < j, of the right-canonical `tensors`, where P is `pauli`."""
    qubit_count, bond_size = tensors.shape[:2]
    table = np.zeros((qubit_count + 1, qubit_count))
    environments = np.diag(np.eye(1, bond_size)[0])[None]  # one without an operator, then one for each earlier site
    for site, tensor in enumerate(tensors):
        bra = tensor.reshape(-1, bond_size).conj().T
        kets = (environments @ tensor.reshape(bond_size, -1)).reshape(-1, bond_size, 2, bond_size)
        inserted = bra @ (pauli @ kets).reshape(len(kets), -1, bond_size)
        table[: site + 1, site] = np.trace(inserted, axis1=1, axis2=2).real
        environments = np.concatenate([bra @ kets.reshape(len(kets), -1, bond_size), inserted[:1]])
    return table[0], table[1:]


def load_ising_state(qubit_count: int, field: float, arguments: str) -> np.ndarray:
    """Return the sample that `ground_states` gives for one open chain, with these further QTL `arguments`."""
    source = f"ground_states(transverse_ising, n={qubit_count}, h=[{field}, 9], target=h, {arguments})"
    spec = qtlc.loads(
        f"model m {{ features shadows; head linear }}\nstudy s {{ start m; train {source}; test {source} }}"
    )
    dataset = load_dataset(spec.study("s").cells[0].steps[-1].data.source, SearchPaths(Path(), None))
    return dataset.raw.store.read_samples(np.array([0]))[0]


def compute_errors(sample: np.ndarray, field: float) -> list[float]:
    """Return the largest absolute error of each of the `Observables` of `sample`."""
    measured = measure_observables(sample, field)
    expected = solve_free_fermions(len(measured.x), field)
    return [float(np.abs(value - reference).max()) for value, reference in zip(measured, expected, strict=True)]


def run_null_study(index: int) -> object:
    """Return the outcome of the study that the seed `index` generates, which compares two equally good models."""
    generator = np.random.default_rng(index)
    fields = generator.permutation(np.arange(1, 200) / 100)
    training_count = generator.choice([4, 16])
    text = _NULL_SPEC.format(
        training_fields=[*fields[:training_count].tolist(), 0.005, 1.995],
        test_fields=fields[training_count:][: generator.choice([20, 80])].tolist(),
        copies=generator.choice([6, 60]),
    )
    with tempfile.TemporaryDirectory() as directory:
        spec_path = Path(directory, "null.qtl")
        spec_path.write_text(text)
        return classify_outcome(run_study(spec_path))["outcome"]


def main() -> None:
    """Print the errors and the CPU time of each case, computed in an empty cache, and then the null outcomes."""
    print("| Qubits | Solver | h | Energy | X | XX | ZZ | CPU seconds |")
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["QTLC_CACHE"] = cache_directory
        for qubit_count, solver in _CASES:
            for field in _FIELDS:
                start_time = time.process_time()
                sample = load_ising_state(qubit_count, field, f'solver="{solver}", bond_dimension=64')
                seconds = time.process_time() - start_time
                errors = [f"{error:.0e}" for error in compute_errors(sample, field)]
                print(f"| {qubit_count} | {solver} | {field:g} | {' | '.join(errors)} | {seconds:.1f} |", flush=True)
        print(Counter(map(run_null_study, range(int(sys.argv[1]) if len(sys.argv) > 1 else 100))))


if __name__ == "__main__":
    main()
