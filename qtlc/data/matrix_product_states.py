"""`MatrixProductStates`, a batch of matrix-product states in canonical form, and its conversion to samples."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from qtlc.diagnostics import UserError
from qtlc.ir.matrix_product import MatrixProductLayout

MAX_VECTOR_QUBITS = 16
"""Narrower states reach a model as state vectors, which every back end and head accepts."""

TENSOR_BATCH_RANK = 5
"""The number of axes of an array that holds the tensors of several states."""

_MAX_CONTRACTED_QUBITS = 26
_RANK_TOLERANCE = 1e-14  # a smaller Schmidt value of a normalized state is rounding error
_AXIS_ORDER_HINT = "order each tensor's axes as (left bond, 2, right bond)"


class MatrixProductStates:
    """A batch of matrix-product states on an open chain of qubits, as the input of `encode state`.

    The amplitude of the bits s0, s1, ... is the matrix product `A0[:, s0, :] @ A1[:, s1, :] @ ...`. The tensors may be
    real or complex, in any gauge and of any norm, and bond dimensions may differ between bonds and between states. Each
    state is normalized and converted to right-canonical form.

    `QuantumLayer` and `qtlc.predict` accept the batch, and `numpy.savez(path, X=states, y=labels)` writes a file that
    the `arrays` source reads.

    Args:
        states: For each state, one tensor of shape (left bond, 2, right bond) for each qubit, starting with qubit 0.
            The two end tensors may omit their outer axis, or pad it with zeros. An array of shape
            (states, qubits, bond, 2, bond) is therefore accepted too, as is another batch.
        max_bond_dimension: The number of Schmidt values to keep at each bond, or None to keep the states exact.
        name: The name of `states` in error messages.

    Attributes:
        tensors: The canonical tensors, padded with zeros, as float64 or complex128 of shape
            (states, qubits, bond, 2, bond).
        discarded_weights: For each state, the sum of the squared Schmidt values that `max_bond_dimension` removed. It
            bounds the infidelity with the original state.

    Raises:
        UserError: If the tensors do not form states on one number of qubits, are not finite, or give the zero vector.

    Examples:
        >>> import numpy as np
        >>> copy = np.zeros((2, 2, 2))
        >>> copy[0, 0, 0] = copy[1, 1, 1] = 1
        >>> ghz = MatrixProductStates([[np.eye(2), *[copy] * 98, np.eye(2)]])
        >>> ghz
        MatrixProductStates(1 state, num_qubits=100, bond_dimension=2)
    """

    def __init__(
        self,
        states: Iterable[Iterable[ArrayLike]] | MatrixProductStates,
        max_bond_dimension: int | None = None,
        *,
        name: str = "states",
    ) -> None:
        if max_bond_dimension is not None and max_bond_dimension < 1:
            raise UserError(f"`max_bond_dimension` must be at least 1, not {max_bond_dimension}")
        chains: list[list[np.ndarray]] = []
        discarded_weights = []
        for index, state in enumerate(states.tensors if isinstance(states, MatrixProductStates) else states):
            location = f"{name}[{index}]"
            chain, discarded_weight = _canonicalize_chain(_parse_chain(state, location), max_bond_dimension, location)
            if chains and len(chain) != len(chains[0]):
                raise UserError(
                    f"{location} has {len(chain):,} qubits, and the first state has {len(chains[0]):,}; "
                    "make a separate batch for each width"
                )
            chains.append(chain)
            discarded_weights.append(discarded_weight)
        if not chains:
            raise UserError(f"{name} holds no state")
        self.tensors: np.ndarray = _stack_chains(chains)
        self.discarded_weights = np.array(discarded_weights)

    @classmethod
    def from_array(cls, tensors: np.ndarray, name: str) -> Self:
        """Return the states in a user's array `tensors` of five axes, which error messages call `name`."""
        if tensors.shape[3] != 2 or tensors.shape[2] != tensors.shape[4]:
            raise UserError(
                f"{name} has shape {tensors.shape}, and five axes hold matrix-product states as (states, qubits, left "
                "bond, 2, right bond), with both bonds padded to one size; `qtlc.MatrixProductStates` pads them"
            )
        return cls(tensors, name=name)

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> Self:
        """Return the states that `pack_samples` packed into `samples`, of shape (states, *layout.sample_shape)."""
        tensors = samples[..., 0].astype(np.float64)
        if samples.shape[-1] == 2:
            tensors = tensors + 1j * samples[..., 1]
        return cls._from_canonical(tensors, np.zeros(len(samples)))

    @classmethod
    def _from_canonical(cls, tensors: np.ndarray, discarded_weights: np.ndarray) -> Self:
        states = cls.__new__(cls)
        states.tensors = tensors
        states.discarded_weights = discarded_weights
        return states

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `tensors`."""
        return self.tensors.shape

    @property
    def ndim(self) -> int:
        """The number of axes of `tensors`."""
        return self.tensors.ndim

    @property
    def num_qubits(self) -> int:
        """The number of qubits of each state."""
        return self.tensors.shape[1]

    @property
    def bond_dimension(self) -> int:
        """The largest bond dimension in the batch."""
        return self.tensors.shape[2]

    @property
    def layout(self) -> MatrixProductLayout:
        """The smallest layout that holds every state."""
        return MatrixProductLayout(self.num_qubits, self.bond_dimension, np.iscomplexobj(self.tensors))

    def __len__(self) -> int:
        return len(self.tensors)

    def __getitem__(self, indices: int | slice | list[int] | np.ndarray) -> Self:
        """Return the batch of the states at `indices`. An integer selects a batch of one state."""
        selected = np.atleast_1d(np.arange(len(self))[indices])
        return self._from_canonical(self.tensors[selected], self.discarded_weights[selected])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tensors, dtype, copy=copy)

    def __repr__(self) -> str:
        count = f"{len(self)} state{'' if len(self) == 1 else 's'}"
        return f"MatrixProductStates({count}, num_qubits={self.num_qubits}, bond_dimension={self.bond_dimension})"

    def to_vectors(self) -> np.ndarray:
        """Contract the states to vectors.

        Returns:
            complex128 amplitudes of shape (states, 2^qubits), with qubit 0 as the most significant bit.

        Raises:
            UserError: If the states have more than 26 qubits.
        """
        if self.num_qubits > _MAX_CONTRACTED_QUBITS:
            raise UserError(f"a state vector holds at most {_MAX_CONTRACTED_QUBITS} qubits, not {self.num_qubits:,}")
        layout = self.layout
        vectors = np.ones((len(self), 1, 1), self.tensors.dtype)
        for site in range(self.num_qubits):
            left_size = layout.get_bond_size(site)
            right_size = layout.get_bond_size(site + 1)
            matrices = self.tensors[:, site, :left_size, :, :right_size].reshape(len(self), left_size, 2 * right_size)
            vectors = (vectors @ matrices).reshape(len(self), 2 << site, right_size)
        return vectors[:, :, 0].astype(np.complex128)

    def pack_samples(self, layout: MatrixProductLayout | None = None, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Pack the states in the form that the engine reads.

        Args:
            layout: The layout of the result, which must be at least as large as `self.layout`, the default.
            dtype: float32 or float64.

        Returns:
            A real array of shape (states, *layout.sample_shape).
        """
        layout = layout or self.layout
        samples = np.zeros((len(self), *layout.sample_shape), dtype)
        occupied = samples[:, :, : self.bond_dimension, :, : self.bond_dimension]
        occupied[..., 0] = self.tensors.real
        if np.iscomplexobj(self.tensors):
            occupied[..., 1] = self.tensors.imag
        return samples

    def to_samples(self, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Convert the states to a model's inputs.

        Args:
            dtype: The precision, float32 or float64.

        Returns:
            Complex state vectors for at most `MAX_VECTOR_QUBITS` qubits, and otherwise the result of `pack_samples`.
        """
        if self.num_qubits <= MAX_VECTOR_QUBITS:
            return self.to_vectors().astype(np.result_type(dtype, np.complex64))
        return self.pack_samples(dtype=dtype)


def concatenate_state_samples(blocks: Sequence[np.ndarray], location: str) -> np.ndarray:
    """Concatenate `blocks` of packed samples, padded to the largest bond dimension and to complex if any is complex.

    Raises:
        UserError: If the blocks do not all hold matrix-product states of one width. The message begins with `location`.
    """
    if len({(block.ndim, block.shape[1]) for block in blocks}) > 1:
        raise UserError(f"{location}: its states differ in their number of qubits; make a data set for each width")
    shape: list[int] = np.max([block.shape[1:] for block in blocks], axis=0).tolist()
    padded_blocks = []
    for block in blocks:
        padding = [(0, size - block_size) for size, block_size in zip(shape, block.shape[1:], strict=True)]
        padded_blocks.append(np.pad(block, [(0, 0), *padding]))
    return np.concatenate(padded_blocks)


def _parse_chain(state: Iterable[ArrayLike], location: str) -> list[np.ndarray]:
    """Return the tensors of `state` with three axes each, matching bonds, and outer bonds of size 1."""
    if not isinstance(state, Iterable):
        raise UserError(f"{location} is not a sequence of tensors; give each state as a list with one for each qubit")
    tensors = [_parse_tensor(tensor, f"{location}[{site}]") for site, tensor in enumerate(state)]
    if len(tensors) < 2:
        raise UserError(f"{location} has fewer than 2 tensors; give one for each qubit")
    if tensors[0].ndim == 2:
        tensors[0] = tensors[0][np.newaxis]
    if tensors[-1].ndim == 2:
        tensors[-1] = tensors[-1][..., np.newaxis]
    for site, tensor in enumerate(tensors):
        if tensor.ndim != 3 or tensor.shape[1] != 2 or not tensor.size:
            raise UserError(
                f"{location}[{site}] has shape {tensor.shape}; give a list of states, each a list of tensors, and "
                f"{_AXIS_ORDER_HINT}"
            )
        if site and tensors[site - 1].shape[2] != len(tensor):
            raise UserError(
                f"{location}[{site - 1}] has a right bond of size {tensors[site - 1].shape[2]}, and the next tensor "
                f"has a left bond of size {len(tensor)}; {_AXIS_ORDER_HINT}"
            )
    if tensors[0][1:].any() or tensors[-1][:, :, 1:].any():
        raise UserError(
            f"{location} has nonzero entries beyond index 0 of an outer bond, and only open chains are supported; "
            f"contract any boundary vectors into the end tensors, and {_AXIS_ORDER_HINT}"
        )
    tensors[0] = tensors[0][:1]
    tensors[-1] = tensors[-1][:, :, :1]
    for site in range(1, len(tensors)):  # without its padding, a state has the same digest in every file
        is_used = tensors[site - 1].any(axis=(0, 1)) & tensors[site].any(axis=(1, 2))
        size = int(np.flatnonzero(is_used).max(initial=0)) + 1
        tensors[site - 1] = tensors[site - 1][:, :, :size]
        tensors[site] = tensors[site][:size]
    return tensors


def _parse_tensor(tensor: ArrayLike, location: str) -> np.ndarray:
    """Return `tensor` as finite float64 values, or as complex128 if it has an imaginary part."""
    if getattr(tensor, "requires_grad", False):
        raise UserError(f"{location} requires a gradient, and matrix-product states are constant data; `detach()` it")
    try:
        values = np.asarray(tensor, np.complex128)
    except TypeError, ValueError:
        raise UserError(f"{location} is not an array of numbers") from None
    if not np.isfinite(values).all():
        raise UserError(f"{location} has missing or infinite values")
    return values if values.imag.any() else values.real


def _canonicalize_chain(
    tensors: Sequence[np.ndarray], max_bond_dimension: int | None, location: str
) -> tuple[list[np.ndarray], float]:
    """Return normalized right-canonical tensors for the state `tensors`, and the weight that truncation discarded.

    A QR sweep makes the chain left-canonical, so that the singular values of the SVD sweep are the Schmidt values.
    """
    chain = []
    remainder = np.ones((1, 1))
    for tensor in tensors:
        matrix = np.tensordot(remainder, _rescale_entries(tensor, location), 1).reshape(2 * len(remainder), -1)
        isometry, remainder = np.linalg.qr(_rescale_entries(matrix, location))
        chain.append(isometry)
    discarded_weight = 0.0
    remainder = remainder / abs(remainder)
    for site in reversed(range(len(chain))):
        right_size = remainder.shape[1]
        matrix = (chain[site] @ remainder).reshape(-1, 2 * right_size)
        left, schmidt_values, right = np.linalg.svd(matrix, full_matrices=False)
        rank = int(np.count_nonzero(schmidt_values > _RANK_TOLERANCE))
        size = min(rank, max_bond_dimension or rank)
        discarded_weight += np.square(schmidt_values[size:rank]).sum()
        chain[site] = right[:size].reshape(size, 2, right_size)
        remainder = left[:, :size] * (schmidt_values[:size] / np.linalg.norm(schmidt_values[:size]))
    chain[0] = chain[0] * remainder  # the global phase
    return chain, float(discarded_weight)


def _rescale_entries(tensor: np.ndarray, location: str) -> np.ndarray:
    """Divide `tensor` by its largest magnitude, so that a long product neither overflows nor underflows."""
    magnitude = abs(tensor).max()
    if not magnitude:
        raise UserError(f"{location} contracts to the zero vector, which is not a quantum state")
    return tensor / magnitude


def _stack_chains(chains: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Return `chains` as one array of shape (states, qubits, bond, 2, bond), padded with zeros."""
    bond_dimension = max(len(tensor) for chain in chains for tensor in chain)
    is_complex = any(np.iscomplexobj(tensor) for chain in chains for tensor in chain)
    stacked = np.zeros(
        (len(chains), len(chains[0]), bond_dimension, 2, bond_dimension), complex if is_complex else float
    )
    for padded_chain, chain in zip(stacked, chains, strict=True):
        for padded_tensor, tensor in zip(padded_chain, chain, strict=True):
            padded_tensor[: tensor.shape[0], :, : tensor.shape[2]] = tensor
    return stacked
