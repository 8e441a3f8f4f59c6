"""Simulators written directly in torch and JAX, without a quantum library.

A layer of one-qubit gates is a few matrix products, a layer of `cx` is one gather, and a layer of `rzz` is one phase.
"""

from functools import partial, reduce
from itertools import groupby

import numpy as np

from benchmarks.layers import EntanglingLayer, PhaseLayer, RotationLayer, split_into_layers, uses_inputs
from qtlc.ir.angles import Input, Weight, evaluate_angle

PAULIS = np.complex64([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
QUBITS_PER_MATRIX = 5


class TorchLibrary:
    def __init__(self):
        import torch

        self.xp = torch
        self.array = torch.tensor

    def build_gather(self, source):
        """Build a row permutation whose backward pass is the inverse gather, which is faster than a scatter."""
        forward_indices = self.array(source)
        inverse_indices = self.array(np.argsort(source))

        class Gather(self.xp.autograd.Function):
            forward = staticmethod(lambda _, rows: rows.index_select(0, forward_indices))
            backward = staticmethod(lambda _, rows: rows.index_select(0, inverse_indices))

        return Gather.apply

    def build_step(self, compute_outputs, weights, inputs):
        weight_tensors = [self.array(np.float32(w), requires_grad=True) for w in weights]
        x = self.array(np.float32(inputs))

        def run_step(weight_index):
            value = compute_outputs(weight_tensors[weight_index], x).square().sum()
            return value, self.xp.autograd.grad(value, weight_tensors[weight_index])[0]

        return run_step


class JaxLibrary:
    def __init__(self):
        import jax

        self.jax = jax
        self.xp = jax.numpy
        self.array = jax.numpy.asarray

    def build_gather(self, source):
        gather = self.jax.custom_vjp(lambda rows: rows[source])
        gather.defvjp(lambda rows: (rows[source], None), lambda _, rows: (rows[np.argsort(source)],))
        return gather

    def build_step(self, compute_outputs, weights, inputs):
        compiled = self.jax.jit(self.jax.value_and_grad(lambda w, x: self.xp.square(compute_outputs(w, x)).sum()))
        weight_tensors = [self.array(np.float32(w)) for w in weights]
        x = self.array(np.float32(inputs))
        return lambda weight_index: self.jax.block_until_ready(compiled(weight_tensors[weight_index], x))


def build_state_step(circuit, weights, inputs, library, unitary):
    """Build a state-vector step that stores one sample in each column.

    With `unitary`, the layers after the last input are multiplied into one matrix, once for the batch.
    """
    library = library()
    layers = split_into_layers(circuit)
    qubit_count = circuit.num_qubits
    xp = library.xp
    array = library.array
    signs = np.float32(1 - 2 * (np.arange(2**qubit_count) >> np.arange(qubit_count)[::-1, None] & 1))
    first_shared_index = 1 + max((index for index, layer in enumerate(layers) if uses_inputs(layer)), default=-1)
    chunks = [
        slice(qubits[0], qubits[-1] + 1)
        for qubits in np.array_split(range(qubit_count), -(-qubit_count // QUBITS_PER_MATRIX))
    ]
    shared_gates = prepare_shared_gates(library, layers)
    constants = [_precompute_layer(library, layer, signs) for layer in layers]
    identity = array(np.eye(2**qubit_count if unitary else 1, dtype=np.complex64))
    signs = array(signs)

    def compute_outputs(w, x):
        state = x.T / xp.sqrt((x * x).sum(1)) + 0j if circuit.amplitudes else None
        matrices = shared_gates(
            w, lambda gates: zip(*(compute_kronecker_product(gates[:, chunk]) for chunk in chunks), strict=True)
        )
        for index, (layer, constant) in enumerate(zip(layers, constants, strict=True)):
            if unitary and index == first_shared_index:
                encoded = state
                state = identity
            if isinstance(layer, EntanglingLayer):
                state = constant(state)
            elif isinstance(layer, PhaseLayer):
                angles = evaluate_angles(library, layer.angles, w, x)
                state = state * xp.exp(-0.5j * (constant @ angles.reshape(-1, len(layer.pairs)).T))
            elif index in matrices:
                for chunk, matrix in zip(chunks, matrices[index], strict=True):
                    state = (matrix @ state.reshape(2**chunk.start, len(matrix), -1)).reshape(2**qubit_count, -1)
            else:
                state = _apply_per_sample_gates(
                    xp, state, build_gate_matrices(library, layer.axes, evaluate_angles(library, layer.angles, w, x))
                )
        state = state @ encoded if unitary else state
        return (signs @ (state.real**2 + state.imag**2)).T

    return library.build_step(compute_outputs, weights, inputs)


def build_heisenberg_step(circuit, weights, inputs, noise):
    """Build a step that evolves the observables once in the Pauli basis, and contracts them with each product state."""
    library = TorchLibrary()
    (encoding, *layers) = split_into_layers(circuit)
    qubit_count = circuit.num_qubits
    torch = library.xp
    half_qubit_count = qubit_count // 2
    paulis = library.array(PAULIS)
    assert encoding.axes == "y" and qubit_count % 2 == 0
    shared_gates = prepare_shared_gates(library, layers)
    permutations = {
        index: _build_pauli_permutation(library, layer, qubit_count, noise)
        for index, layer in enumerate(layers)
        if isinstance(layer, EntanglingLayer)
    }
    initial_observables = torch.zeros(4**qubit_count, qubit_count)
    initial_observables[[3 * 4**qubit for qubit in reversed(range(qubit_count))], range(qubit_count)] = 1
    without_y = library.array(reduce(np.kron, [[1, 1, 0, 1]] * half_qubit_count).nonzero()[0])

    def build_transfer_matrices(gates):
        transfer_matrices = torch.einsum("aij,dqjk,bkl,dqil->dqba", paulis, gates, paulis, gates.conj()).real / 2
        return compute_kronecker_product(transfer_matrices.reshape(len(gates), half_qubit_count, 2, 4, 4))

    def compute_outputs(w, x):
        observables = initial_observables
        matrices = shared_gates(w, build_transfer_matrices)
        for index in reversed(range(len(layers))):
            observables = permutations[index](observables) if index in permutations else observables
            for pair, matrix in enumerate(matrices.get(index, ())):
                observables = (matrix @ observables.reshape(16**pair, 16, -1)).reshape(4**qubit_count, qubit_count)
        bloch = torch.stack([torch.ones_like(x), x.sin(), x.cos()], -1)[..., None]
        table = observables.reshape(4**half_qubit_count, 4**half_qubit_count, qubit_count)[without_y][
            :, without_y
        ].flatten(1)
        return (
            (compute_kronecker_product(bloch[:, :half_qubit_count])[..., 0] @ table).reshape(len(x), -1, qubit_count)
            * compute_kronecker_product(bloch[:, half_qubit_count:])
        ).sum(1)

    return library.build_step(compute_outputs, weights, inputs)


def prepare_shared_gates(library, layers):
    """Return a function that builds the gates of the input-independent layers, by layer index.

    The function takes the weights and a `postprocess` function, which it applies to all layers with equal axes at once.
    """
    shared = [
        (layer.axes, index)
        for index, layer in enumerate(layers)
        if isinstance(layer, RotationLayer) and not uses_inputs(layer)
    ]
    indices_by_axes = {
        axes: [index for _, index in group] for axes, group in groupby(sorted(shared), lambda pair: pair[0])
    }
    gathers = {
        axes: _build_angle_gather(library, [layers[index].angles for index in indices])
        for axes, indices in indices_by_axes.items()
    }

    def build_matrices(w, postprocess):
        built = (
            zip(indices_by_axes[axes], postprocess(build_gate_matrices(library, axes, gather(w))), strict=True)
            for axes, gather in gathers.items()
        )
        return dict(pair for pairs in built for pair in pairs)

    return build_matrices


def _build_angle_gather(library, angles):
    """Return a function that builds the array `angles` from the weights and constants with one gather."""
    angles = np.array(angles, object)
    vectorize = partial(np.vectorize, otypes=[np.float32])
    index = library.array(vectorize(lambda angle: getattr(angle, "index", 0))(angles).astype(np.int32))
    constants = vectorize(lambda angle: 0 if isinstance(angle, Weight) else angle)(angles)
    is_weight = library.array(np.float32(constants == 0))
    offsets = library.array(constants)
    return (lambda w: w[index] * is_weight + offsets) if constants.any() else lambda w: w[index]


def evaluate_angles(library, angles, w, x):
    """Evaluate `angles` with a leading batch axis, which has length 1 if they depend only on weights."""
    angles = np.array(angles, object)
    xp = library.xp
    for kind, values in (Weight, w[None]), (Input, x):
        if all(isinstance(angle, kind) for angle in angles.flat):
            return values[:, np.vectorize(lambda angle: angle.index)(angles)]
    zeros = xp.zeros_like(x[:, 0])
    columns = [
        zeros + evaluate_angle(angle, lambda variable: (x.T if isinstance(variable, Input) else w)[variable.index], xp)
        for angle in angles.flat
    ]
    return xp.stack(columns, 1).reshape(len(x), *angles.shape)


def build_gate_matrices(library, axes, angles):
    """Multiply the rotations about `axes`. Each matrix is [[a, -b*], [b, a*]], so only a and b are tracked."""
    xp = library.xp
    a = 1
    b = 0
    cosines = xp.cos(angles / 2)
    sines = xp.sin(angles / 2)
    for index, axis in enumerate(axes):
        cos = cosines[..., index]
        sin = sines[..., index]
        if axis == "z":
            a = a * (cos - 1j * sin)
            b = b * (cos + 1j * sin)
        else:
            lower = sin * (-1j if axis == "x" else 1 + 0j)
            a, b = cos * a - lower.conj() * b, lower * a + cos * b
    return xp.stack([xp.stack([a, -b.conj()], -1), xp.stack([b, a.conj()], -1)], -2)


def compute_kronecker_product(matrices):
    """Return the Kronecker product of `matrices` along their third axis from the end."""
    product = matrices[..., 0, :, :]
    for index in range(1, matrices.shape[-3]):
        outer_product = product[..., :, None, :, None] * matrices[..., index, None, :, None, :]
        product = outer_product.reshape(
            *outer_product.shape[:-4], outer_product.shape[-4] * outer_product.shape[-3], -1
        )
    return product


def _apply_per_sample_gates(xp, state, gates):
    """Apply one-qubit `gates` that differ between samples. A `state` of None is the all-zero state."""
    if state is None:
        return compute_kronecker_product(gates[..., :1])[..., 0].T
    for qubit in range(gates.shape[1]):
        split_state = state.reshape(2**qubit, 2, -1, state.shape[1])
        gate = gates[:, qubit]
        rows = [gate[:, row, 0] * split_state[:, 0] + gate[:, row, 1] * split_state[:, 1] for row in range(2)]
        state = xp.stack(rows, 1).reshape(len(state), -1)
    return state


def _precompute_layer(library, layer, signs):
    if isinstance(layer, PhaseLayer):
        return library.array(np.array([signs[a] * signs[b] for a, b in layer.pairs]).T)
    if not isinstance(layer, EntanglingLayer):
        return None
    source = np.arange(signs.shape[1])
    phases = np.ones(signs.shape[1], np.float32)
    for gate in reversed(layer.gates):
        control, target = (len(signs) - 1 - wire for wire in gate.wires)
        if gate.name == "cx":
            source = source ^ (source >> control & 1) << target
        else:
            phases = phases * np.float32(1 - 2 * (source >> control & source >> target & 1))
    gather = library.build_gather(source)
    column = library.array(phases[:, None])
    if (phases > 0).all():
        return gather
    return lambda state: column * (state if (np.diff(source) == 1).all() else gather(state))


def _build_pauli_permutation(library, layer, qubit_count, noise):
    """Build the action of noisy `cx` gates, which map each Pauli word to a multiple of another."""
    words = np.array([np.kron(a, b) for a in PAULIS for b in PAULIS])
    cx = np.eye(4)[[0, 1, 3, 2]]
    transfer = np.einsum("aij,jk,bkl,li->ab", words, cx, words, cx).real / 4
    mapped_words = np.abs(transfer).argmax(1)
    scales = transfer.sum(1) * np.where(np.arange(16), 1 - noise, 1)
    word = np.arange(4**qubit_count)
    factor = np.ones(4**qubit_count)
    for gate in layer.gates:
        assert gate.name == "cx"
        a, b = (2 * (qubit_count - 1 - wire) for wire in gate.wires)
        pair = (word >> a & 3) * 4 + (word >> b & 3)
        word = word & ~(3 << a | 3 << b) | mapped_words[pair] >> 2 << a | (mapped_words[pair] & 3) << b
        factor = factor * scales[pair]
    gather = library.build_gather(word)
    column = library.array(np.float32(factor)[:, None])
    return lambda observables: gather(observables) * column
