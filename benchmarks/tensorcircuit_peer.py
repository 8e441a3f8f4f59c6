"""Runs a circuit in TensorCircuit-NG, with one matrix for each block, under `jit` and `vmap`."""

import random
from contextlib import nullcontext
from functools import partial, reduce
from types import SimpleNamespace

import cotengra
import jax
import jax.numpy as jnp
import numpy as np
import tensorcircuit as tc

from qtlc.ir.angles import Input, evaluate_angle

PAULI = {"x": np.array([[0, 1], [1, 0]]), "y": np.array([[0, -1j], [1j, 0]]), "z": np.diag([1, -1])}
FIXED_GATES = PAULI | {"h": np.array([[1, 1], [1, -1]]) / np.sqrt(2)}
LIBRARY = SimpleNamespace(sin=jnp.sin, cos=jnp.cos)


def build_gate_matrix(name, angles):
    if name in FIXED_GATES:
        return FIXED_GATES[name]
    if name == "u3":
        cos = jnp.cos(angles[0] / 2)
        sin = jnp.sin(angles[0] / 2)
        phi = jnp.exp(1j * angles[1])
        lam = jnp.exp(1j * angles[2])
        return jnp.array([[cos, -lam * sin], [phi * sin, phi * lam * cos]])
    if name == "rot":
        return build_gate_matrix("u3", (angles[1], angles[2], angles[0]))
    if name.startswith("r"):
        axis = reduce(np.kron, [PAULI[letter] for letter in name[1:]])
        return jnp.cos(angles[0] / 2) * np.eye(len(axis)) - 1j * jnp.sin(angles[0] / 2) * axis
    return np.diag([1, 1, 0, 0]) + jnp.kron(np.diag([0, 1]), build_gate_matrix(name[1:], angles))


def build_fused_matrix(operation, get_value):
    """Return the matrix of an `operation` on one or two wires."""
    matrices = []
    for gate in operation.iter_gates():
        matrix = build_gate_matrix(gate.name, [evaluate_angle(angle, get_value, LIBRARY) for angle in gate.angles])
        if len(gate.wires) < len(operation.wires):
            matrix = jnp.kron(matrix, np.eye(2)) if gate.wires[0] == operation.wires[0] else jnp.kron(np.eye(2), matrix)
        elif gate.wires != operation.wires:
            matrix = matrix.reshape(2, 2, 2, 2).transpose(1, 0, 3, 2).reshape(4, 4)
        matrices.append(matrix)
    return jnp.asarray(reduce(lambda product, matrix: matrix @ product, matrices), jnp.complex64)


def compute_expectations(tc_circuit, circuit):
    """Compute all Z expectations with one matrix product, and the last qubit's X and Y from one inner product."""
    words = circuit.observables
    qubit_count = circuit.num_qubits
    if any(len(word.qubits) > 1 for word in words):
        factor_lists = [list(zip(word.qubits, word.letters.lower(), strict=True)) for word in words]
        return jnp.stack(
            [
                tc_circuit.expectation_ps(
                    **{axis: [qubit for qubit, pauli in factors if pauli == axis] for axis in "xyz"}
                ).real
                for factors in factor_lists
            ]
        )
    state = tc_circuit.state()
    bit_indices = np.array([qubit_count - 1 - word.qubits[0] for word in words if word.letters == "Z"])
    signs = np.float32(1 - 2 * (np.arange(2**qubit_count)[:, None] >> bit_indices & 1))
    z_expectations = (state.real**2 + state.imag**2) @ signs
    if len(bit_indices) == len(words):
        return z_expectations
    amplitude_pairs = state.reshape(-1, 2)  # the QCNNs end in the Bloch vector of their last qubit
    coherence = 2 * jnp.vdot(amplitude_pairs[:, 0], amplitude_pairs[:, 1])
    return jnp.concatenate([z_expectations[:-1], jnp.stack([coherence.real, coherence.imag, z_expectations[-1]])])


def build_step(circuit, weights, inputs, planned):
    tc.set_backend("jax")
    contractor = nullcontext  # the contractor is global, so it is set only while this step is traced
    if planned:
        random.seed(0)  # the partitioner draws from it
        options = {"max_repeats": 32, "minimize": "combo", "parallel": False, "optlib": "random", "seed": 0}
        search = cotengra.ReusableHyperOptimizer(methods=["greedy", "kahypar"], **options)
        contractor = partial(tc.runtime_contractor, "custom", optimizer=search, preprocessing=True)

    def compute_outputs(w, x):
        initial_state = (x / jnp.linalg.norm(x)).astype(jnp.complex64) if circuit.amplitudes else None
        tc_circuit = tc.Circuit(circuit.num_qubits, inputs=initial_state)
        matrices = {}
        for operation in circuit.operations:
            key = operation.gate, operation.angles
            if key not in matrices:
                matrices[key] = build_fused_matrix(
                    operation, lambda variable: (x if isinstance(variable, Input) else w)[variable.index]
                )
            tc_circuit.any(*operation.wires, unitary=matrices[key])
        with contractor():
            return compute_expectations(tc_circuit, circuit)

    compiled = jax.jit(jax.value_and_grad(lambda w, x: jnp.square(jax.vmap(compute_outputs, (None, 0))(w, x)).sum()))
    weight_arrays = [jnp.asarray(w, jnp.float32) for w in weights]
    x = jnp.asarray(inputs, jnp.float32)

    def run_step(weight_index):
        value, gradient = compiled(weight_arrays[weight_index], x)
        return value, gradient.block_until_ready()

    return run_step
