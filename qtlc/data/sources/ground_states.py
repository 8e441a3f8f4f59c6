"""The `ground_states` source: the ground states of a declared Hamiltonian on a grid of its parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qtlc.data.dataset import RawDataset
from qtlc.data.hashing import compute_digest, pack_digests, split_digests
from qtlc.data.holdout import split_by_holdout_score
from qtlc.data.names import TEST, TRAIN
from qtlc.data.sample_stores import ArrayStore
from qtlc.data.spin.problems import GroundStateProblem, get_sample_shape
from qtlc.data.targets import DatasetTargets, create_targets
from qtlc.ir.base.source import Source, SourceFacts
from qtlc.ir.data import InputSchema
from qtlc.ir.hamiltonians import HamiltonianGrid

_COMPARED_DECIMALS = 9  # of a coefficient divided by the largest one


class GroundStates(Source):
    """The ground states of the Hamiltonians of a grid, each with a class label or regression targets.

    Attributes:
        name: The name of the Hamiltonian's declaration.
        labelling: The text of the argument that replaces the declaration's labels, if any.
        target_names: The names of the regression targets. It is empty in classification.
        grid: The Hamiltonians.
        targets: For each point, its class name or its regression targets.
        holdout_start: The index of the first test point, or None to hold out about a quarter by their couplings.
        bond_dimension: The largest bond dimension of states from DMRG, or None for the exact solver.
    """

    word = "ground_states"
    size_fields = ("grid", "targets", "holdout_start", "bond_dimension")

    name: str
    labelling: str
    target_names: tuple[str, ...]
    grid: HamiltonianGrid
    targets: tuple[str | tuple[float, ...], ...]
    holdout_start: int | None
    bond_dimension: int | None

    def facts(self) -> SourceFacts:
        return SourceFacts("state", self._get_shape(), self._create_targets().classes or None, bool(self.target_names))

    def get_parameters(self) -> dict[str, tuple[float, ...]]:
        return dict(zip(self.grid.parameter_names, zip(*self.grid.parameter_rows, strict=True), strict=True))

    def read(self, location: None) -> RawDataset:
        grid = self.grid
        names = [self._format_point(row) for row in grid.parameter_rows]
        problems = [
            GroundStateProblem(grid.get_hamiltonian(index), self.bond_dimension, name)
            for index, name in enumerate(names)
        ]
        coefficients = np.array(grid.coefficient_columns).T[:, grid.column_indices]
        coefficients = np.round(coefficients / np.abs(coefficients).max(axis=1, keepdims=True), _COMPARED_DECIMALS)
        targets = self._create_targets()
        return RawDataset(
            self.name,
            GroundStateStore(problems, InputSchema("state", self._get_shape())),
            pack_digests(problem.digest for problem in problems),
            targets,
            split_ids=self._assign_splits(coefficients, targets.labels),
            sample_names=names,
            is_independent=True,
            duplicate_digests=_hash_terms([str(word) for word in grid.words], coefficients),
        )

    def _get_shape(self) -> tuple[int, ...]:
        return get_sample_shape(self.grid.qubit_count, self.grid.words, self.bond_dimension)

    def _create_targets(self) -> DatasetTargets:
        return create_targets(np.array(self.targets), self.target_names)

    def _format_point(self, parameter_row: tuple[float, ...]) -> str:
        arguments = (f"{name}={value:g}" for name, value in zip(self.grid.parameter_names, parameter_row, strict=True))
        return f"{self.name}({', '.join(arguments)})"

    def _assign_splits(self, coefficients: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return each point's split ID. `coefficients` has the shape (points, words).

        Without a stated hold-out, a point's split depends only on its distinct couplings. In a uniform chain they are
        the same at every length, so no size or grid trains on couplings that another tests.
        """
        if self.holdout_start is not None:
            return np.where(np.arange(len(labels)) < self.holdout_start, TRAIN, TEST)
        keys = split_digests(_hash_terms([word.letters for word in self.grid.words], coefficients))[:, 0]
        return split_by_holdout_score(keys / 2.0**64, labels, np.unique(keys, return_inverse=True)[1])


@dataclass(frozen=True, eq=False)
class GroundStateStore:
    """A `SampleStore` of the solutions of `problems`. It reads them from the disk cache, and solves any it lacks."""

    problems: Sequence[GroundStateProblem]
    schema: InputSchema
    value_range = (-1.0, 1.0)

    def get_shape(self, index: int) -> tuple[int, ...]:
        """Return the shape of a state, which is the same for every `index`."""
        return self.problems[index].sample_shape

    def read_samples(self, indices: np.ndarray) -> np.ndarray:
        """Return the states at `indices`, as complex64 vectors or float32 matrix-product states."""
        dtype = np.complex64 if self.problems[0].bond_dimension is None else np.float32
        samples = np.empty((len(indices), *self.get_shape(0)), dtype)
        for sample, index in zip(samples, indices.tolist(), strict=True):
            sample[...] = self.problems[index].load_sample()
        return samples

    def extract_subset(self, indices: np.ndarray) -> ArrayStore:
        """Return a store that holds the states at `indices` in memory."""
        return ArrayStore(self.read_samples(indices), self.schema)


def _hash_terms(word_names: Sequence[str], coefficients: np.ndarray) -> np.ndarray:
    """Return, for each row of `coefficients`, a digest of the set of its nonzero values with their `word_names`."""
    return pack_digests(
        compute_digest(b"terms", repr(sorted({term for term in zip(word_names, row, strict=True) if term[1]})).encode())
        for row in coefficients.tolist()
    )
