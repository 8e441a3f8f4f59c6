"""Peers for a CUDA device: hand-written JAX, and `triton-qml`.

Both take the layered circuits of `split_into_layers`, and start from the product state of the first layer.
"""

from functools import reduce

import numpy as np

from benchmarks.handwritten_peers import (
    JaxLibrary,
    build_gate_matrices,
    compute_kronecker_product,
    evaluate_angles,
    prepare_shared_gates,
)
from benchmarks.layers import EntanglingLayer, RotationLayer, split_into_layers

TRITON_QML_FUSED_QUBITS = 4  # the widest gate sequence that triton-qml accepts


def compute_z_expectations(get_sign_table, probabilities, qubit_count):
    """Reduce to the marginals of the high and the low qubits first, so that no table has the size of the state."""
    high_count = qubit_count // 2
    grid = probabilities.reshape(len(probabilities), 2**high_count, -1)
    expectations = []
    for marginal, count in (grid.sum(2), high_count), (grid.sum(1), qubit_count - high_count):
        expectations.append(marginal @ get_sign_table(count))
    return expectations


def build_sign_table(qubit_count):
    """Entry (index, qubit) is the eigenvalue of Z on that qubit. Qubit 0 is the most significant bit."""
    return np.float32(1 - 2 * (np.arange(2**qubit_count)[:, None] >> np.arange(qubit_count)[::-1] & 1))


def build_jax_step(circuit, weights, inputs, qubits_per_matrix):
    """A layer of one-qubit gates is a few matrix products, and a layer of `cx` or `cz` is one fused gather or sign.

    Indices are computed inside the compiled function, because constants of the state's size do not scale to 26 qubits.
    """
    library = JaxLibrary()
    layers = split_into_layers(circuit)
    qubit_count = circuit.num_qubits
    jax = library.jax
    jnp = library.xp
    groups = np.array_split(range(qubit_count), -(-qubit_count // qubits_per_matrix))
    chunks = [slice(group[0], group[-1] + 1) for group in groups]
    build_shared_matrices = prepare_shared_gates(library, layers)

    def apply_gates(state, gates):
        source = jax.lax.iota(jnp.int32, 2**qubit_count)
        parity = 0
        for gate in reversed(gates):
            control, target = (qubit_count - 1 - wire for wire in gate.wires)
            if gate.name == "cx":
                source = source ^ (source >> control & 1) << target
            else:
                parity = parity ^ (source >> control & source >> target & 1)
        if any(gate.name == "cx" for gate in gates):
            state = state.at[:, source].get(mode="promise_in_bounds", unique_indices=True)
        return state * jnp.float32(1 - 2 * parity)

    def apply_wiring(state, gates):
        """The backward pass is the inverse gather, which is faster than a scatter."""
        function = jax.custom_vjp(lambda rows: apply_gates(rows, gates))
        function.defvjp(
            lambda rows: (apply_gates(rows, gates), None), lambda _, rows: (apply_gates(rows, gates[::-1]),)
        )
        return function(state)

    def compute_outputs(w, x):
        shared = build_shared_matrices(
            w, lambda gates: zip(*(compute_kronecker_product(gates[:, chunk]) for chunk in chunks), strict=True)
        )
        state = None
        for index, layer in enumerate(layers):
            if isinstance(layer, EntanglingLayer):
                state = apply_wiring(state, layer.gates)
                continue
            if index in shared:
                matrices = shared[index]
                formula = "ij,bpjq->bpiq"
            else:
                gates = build_gate_matrices(library, layer.axes, evaluate_angles(library, layer.angles, w, x))
                if state is None:
                    high, low = (
                        compute_kronecker_product(part[..., :1])[..., 0] for part in jnp.array_split(gates, 2, axis=1)
                    )
                    state = (high[:, :, None] * low[:, None, :]).reshape(len(x), -1)
                    continue
                matrices = [compute_kronecker_product(gates[:, chunk]) for chunk in chunks]
                formula = "bij,bpjq->bpiq"
            for chunk, matrix in zip(chunks, matrices, strict=True):
                blocks = state.reshape(len(x), 2**chunk.start, matrix.shape[-1], -1)
                state = jnp.einsum(formula, matrix, blocks).reshape(len(x), -1)
        return jnp.concatenate(compute_z_expectations(build_sign_table, state.real**2 + state.imag**2, qubit_count), 1)

    return library.build_step(compute_outputs, weights, inputs)


def build_triton_qml_step(circuit, weights, inputs):
    """Rotations run in its widest fused sequences, and a layer of `cx` or `cz` in its fused kernels."""
    import torch
    from triton_qml.simulator import FunctionalQuantumSimulator

    from qtlc.ir.angles import Input

    (encoding, *layers) = split_into_layers(circuit)
    qubit_count = circuit.num_qubits
    simulator = FunctionalQuantumSimulator(qubit_count)
    groups = np.array_split(range(qubit_count), -(-qubit_count // TRITON_QML_FUSED_QUBITS))
    counts = qubit_count // 2, qubit_count - qubit_count // 2
    signs = {count: torch.tensor(build_sign_table(count), device="cuda") for count in counts}
    weight_tensors = [torch.tensor(np.float32(w), device="cuda", requires_grad=True) for w in weights]
    x = torch.tensor(np.float32(inputs), device="cuda")
    input_columns = x.T.contiguous().unbind()

    def prepare_product_state():
        factor = {"x": -1j, "y": 1 + 0j}[encoding.axes]
        vectors = torch.stack([(x / 2).cos() + 0j, factor * (x / 2).sin()], 2).unbind(1)

        def multiply_vectors(left, right):
            return (left[:, :, None] * right[:, None, :]).flatten(1)

        parts = vectors[: counts[0]], vectors[counts[0] :]
        return multiply_vectors(*(reduce(multiply_vectors, part) for part in parts))

    def list_sequences(layer, scalars):
        """triton-qml's qubit 0 is the least significant bit."""
        return [
            [
                [
                    f"r{axis}",
                    qubit_count - 1 - qubit,
                    (input_columns if isinstance(angle, Input) else scalars)[angle.index],
                ]
                for qubit in group.tolist()
                for axis, angle in zip(layer.axes, layer.angles[qubit], strict=True)
            ]
            for group in groups
        ]

    def run_step(weight_index):
        state = prepare_product_state()
        scalars = weight_tensors[weight_index].unbind()
        pending = [[] for _ in groups]
        for layer in [*layers, None]:
            if isinstance(layer, RotationLayer):
                pending = [old + new for old, new in zip(pending, list_sequences(layer, scalars), strict=True)]
                continue
            for sequence in filter(None, pending):
                state = simulator.apply_1q2q_pauli_rotation_gate_sequence(state, sequence)
            pending = [[] for _ in groups]
            if layer is not None:
                (name,) = {gate.name for gate in layer.gates}
                apply_layer = simulator.apply_fused_cnot_gate if name == "cx" else simulator.apply_fused_cz_gate
                state = apply_layer(state, [[qubit_count - 1 - wire for wire in gate.wires] for gate in layer.gates])
        probabilities = torch.view_as_real(state).square().sum(2)
        value = torch.cat(compute_z_expectations(signs.get, probabilities, qubit_count), 1).square().sum()
        return value, torch.autograd.grad(value, weight_tensors[weight_index])[0]

    return run_step
