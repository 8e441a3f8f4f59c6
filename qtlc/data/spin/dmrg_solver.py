"""The ground state of a wide chain as a matrix-product state, from DMRG and a projection onto a symmetry sector.

DMRG prefers states of low entanglement, so in a degenerate ground space it finds one that breaks the symmetries. That
state has a component in each degenerate sector, and a projection recovers the one that `symmetries` selects.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import islice, product

import numpy as np

from qtlc.data.spin.chains import (
    TensorChain,
    add_states,
    apply_pauli_word,
    compress_state,
    compute_matrix_element,
    compute_variance,
    reflect_state,
)
from qtlc.data.spin.symmetries import Sector, find_pauli_symmetries, has_reflection_symmetry, select_sector
from qtlc.diagnostics import UserError
from qtlc.ir.hamiltonians import Hamiltonian

type SymmetryAction = Callable[[TensorChain], TensorChain]

MIN_DMRG_QUBITS = 4

# Energies are in units of the largest coefficient.
MAX_VARIANCE_PER_QUBIT = 1e-3
_COARSE_TOLERANCE = 1e-5  # the change of energy in one sweep at which sectors are compared
_TOLERANCE = 1e-8
_EXCITATION_ENERGY = 10.0  # a generous estimate of the energy of the excitations that truncation adds
_NEGLIGIBLE_ERROR_FRACTION = 0.05  # a sweep that gains less than this fraction of the truncation error is the last
_MAX_SWEEPS = 60
_INITIAL_BOND_DIMENSION = 8
_MIN_SECTOR_WEIGHT = 1e-7  # a smaller component of a state is numerical error
_MIN_ACCURATE_WEIGHT = 1e-2  # the projection onto a smaller component amplifies errors, and needs more sweeps


def check_dmrg_available() -> None:
    """Raise a `UserError` if TeNPy is not installed."""
    if find_spec("tenpy") is None:
        raise UserError('the ground states of wide chains need TeNPy: pip install "qtlc[dmrg]"')


def solve_by_dmrg(hamiltonian: Hamiltonian, bond_dimension: int) -> TensorChain:
    """Return the ground state of `hamiltonian`, right-canonical and with bonds of at most `bond_dimension`.

    `qtlc.data.spin.symmetries` states which of several degenerate ground states this is.

    Raises:
        UserError: If TeNPy is not installed, if the energy is still changing after the last sweep, or if the energy
            variance exceeds `MAX_VARIANCE_PER_QUBIT`.
    """
    check_dmrg_available()
    return _DmrgSolver(hamiltonian, bond_dimension).find_ground_state()


class _DmrgSolver:
    """Finds the ground state of one Hamiltonian."""

    def __init__(self, hamiltonian: Hamiltonian, bond_dimension: int) -> None:
        from qtlc.data.spin.tenpy_sweeps import DmrgSweeper

        self._hamiltonian = hamiltonian
        self._bond_dimension = bond_dimension
        self._sweeper = DmrgSweeper(hamiltonian)

    def find_ground_state(self) -> TensorChain:
        """Return the converged state in the selected sector."""
        hamiltonian = self._hamiltonian
        symmetries = find_pauli_symmetries(hamiltonian.words, hamiltonian.qubit_count)
        actions: list[SymmetryAction] = [partial(apply_pauli_word, masks) for masks in symmetries.commuting]
        partners: list[SymmetryAction] = [partial(apply_pauli_word, masks) for masks in symmetries.partners]
        is_reflection_symmetric = has_reflection_symmetry(hamiltonian)
        if is_reflection_symmetric:
            partners.append(reflect_state)

        state, energy_error = self._minimize_energy(self._create_random_state(), _COARSE_TOLERANCE)
        sector, state = self._select_component(state, actions, energy_error)
        for apply_partner in partners:
            image = apply_partner(state)
            image_sector = _measure_sector(image, actions)
            if image_sector > sector and all(image_sector):
                sector = image_sector
                state = image
        if is_reflection_symmetric and _measure_sector(reflect_state(state), actions) == sector:
            parity, state = self._select_component(state, [reflect_state], energy_error)
            sector += parity
            actions.append(reflect_state)

        state, _ = self._minimize_energy(state, _TOLERANCE)
        state = self._project_state(state, actions, sector)
        self._check_variance(state)
        return state

    def _create_random_state(self) -> TensorChain:
        """Return a fixed, weakly polarized state, which biases no qubit strongly enough to seed a domain wall."""
        generator = np.random.default_rng(0)
        bond_sizes = [1, *[_INITIAL_BOND_DIMENSION] * (self._hamiltonian.qubit_count - 1), 1]
        return [generator.normal(size=(bond_sizes[site], 2, size)) for site, size in enumerate(bond_sizes[1:])]

    def _minimize_energy(self, state: TensorChain, tolerance: float) -> tuple[TensorChain, float]:
        """Sweep from `state` until a sweep gains less than `tolerance`, or far less than truncation costs.

        Returns:
            The final state, and an estimate of the error that truncation causes in its energy.
        """
        state = compress_state(state, self._bond_dimension)
        previous_energy = compute_matrix_element(state, state, self._sweeper.operator)
        for sweep in islice(self._sweeper.iterate_sweeps(state, self._bond_dimension), _MAX_SWEEPS):
            gain = previous_energy - sweep.energy
            energy_error = _EXCITATION_ENERGY * sweep.discarded_weight
            if gain < tolerance + _NEGLIGIBLE_ERROR_FRACTION * energy_error:
                return compress_state(sweep.state, self._bond_dimension), energy_error
            previous_energy = sweep.energy
        raise UserError(
            f"DMRG did not converge: sweep {_MAX_SWEEPS} still lowered the energy by "
            f"{gain * self._hamiltonian.energy_scale:.1e}; raise `bond_dimension` above {self._bond_dimension}, or add "
            "a weak field that separates the lowest energies"
        )

    def _select_component(
        self, state: TensorChain, actions: Sequence[SymmetryAction], energy_error: float
    ) -> tuple[Sector, TensorChain]:
        """Return the preferred sector of `actions` among the lowest components of `state`, and that component."""
        operator = self._sweeper.operator
        # A sector's projector is the mean, over the subsets of the symmetries, of their product with its eigenvalue.
        images = [state]
        characters: np.ndarray = np.ones((1, 1))
        for apply_symmetry in reversed(actions):
            images += [apply_symmetry(image) for image in images]
            characters = np.kron([[0.5, 0.5], [0.5, -0.5]], characters)
        weights = characters @ [compute_matrix_element(state, image) for image in images]
        weighted_energies = characters @ [compute_matrix_element(state, image, operator) for image in images]
        energies: dict[Sector, float] = {}
        components: dict[Sector, TensorChain] = {}
        sectors = product((1, -1), repeat=len(actions))
        for sector, weight, weighted_energy in zip(sectors, weights, weighted_energies, strict=True):
            if weight >= _MIN_ACCURATE_WEIGHT:
                energies[sector] = weighted_energy / weight
            elif weight >= _MIN_SECTOR_WEIGHT and not energies:
                component, _ = self._minimize_energy(self._project_state(state, actions, sector), _COARSE_TOLERANCE)
                if _measure_sector(component, actions) == sector:
                    components[sector] = component
                    energies[sector] = compute_matrix_element(component, component, operator)
        sector = select_sector(energies, energy_error)
        return sector, self._project_state(components.get(sector, state), actions, sector)

    def _project_state(self, state: TensorChain, actions: Sequence[SymmetryAction], sector: Sector) -> TensorChain:
        """Return the normalized component of `state` in the `sector` of the symmetries `actions`."""
        for apply_symmetry, eigenvalue in zip(actions, sector, strict=True):
            state = compress_state(add_states(state, apply_symmetry(state), eigenvalue), self._bond_dimension)
        return state

    def _check_variance(self, state: TensorChain) -> None:
        variance = compute_variance(state, self._sweeper.operator) / len(state)
        if variance > MAX_VARIANCE_PER_QUBIT:
            raise UserError(
                f"DMRG did not converge: the energy variance per qubit is {variance:.1e} of the largest coefficient "
                f"squared, and the limit is {MAX_VARIANCE_PER_QUBIT:g}; raise `bond_dimension` above "
                f"{self._bond_dimension}"
            )


def _measure_sector(state: TensorChain, actions: Sequence[SymmetryAction]) -> Sector:
    """Return the rounded expectation of each of the symmetries `actions` in `state`, which is 0 if it is broken."""
    return tuple(round(compute_matrix_element(state, apply_symmetry(state))) for apply_symmetry in actions)
