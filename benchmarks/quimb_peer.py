"""Contracts a circuit on matrix-product states with quimb, under JAX's `jit` and `vmap`.

The peer gets every simplification that does not depend on the Pauli basis: one matrix for each block, only the light
cone of each output, left environments that are computed outside the timing, and one compiled contraction for all light
cones of equal structure.
"""

from collections import defaultdict
from itertools import count

import cotengra
import jax
import jax.numpy as jnp
import numpy as np
import quimb.tensor as qtn

from benchmarks.tensorcircuit_peer import PAULI, build_fused_matrix

OPTIMIZER = cotengra.ReusableHyperOptimizer(
    methods=["greedy", "kahypar"], max_repeats=8, minimize="combo", optlib="random", reconf_opts={}, parallel=False
)


def find_light_cone(circuit, qubit):
    """Return the operations that can influence `qubit`, and the range of sites that they cover."""
    qubits = {qubit}
    operations = []
    for operation in reversed(circuit.operations):
        if qubits.intersection(operation.wires):
            qubits.update(operation.wires)
            operations.insert(0, operation)
    return operations, range(min(qubits), max(qubits) + 1)


def build_network(gates, measured_site, matrices, tensors, environment):
    """Return the network of <Z> on `measured_site`. `gates` lists each gate's key in `matrices`, and its sites."""
    new_indices = (f"i{number}" for number in count())
    network = [qtn.Tensor(environment, ("ket0", "bra0"))]
    layers = {"ket": lambda array: array, "bra": jnp.conj}
    last_gates = {site: index for index, (_, sites) in enumerate(gates) for site in sites}
    for layer, convert in layers.items():

        def create_index(site, gate_index, layer=layer):
            if gate_index != last_gates.get(site, -1):
                return next(new_indices)
            return f"{layer}_output" if site == measured_site else f"traced{site}"

        wires = {site: create_index(site, -1) for site in range(len(tensors))}
        for site, tensor in enumerate(tensors):
            right_bond = f"{layer}{site + 1}" if site + 1 < len(tensors) else "end"
            network.append(qtn.Tensor(convert(tensor), (f"{layer}{site}", wires[site], right_bond)))
        for gate_index, (key, sites) in enumerate(gates):
            inputs = [wires[site] for site in sites]
            wires.update({site: create_index(site, gate_index) for site in sites})
            array = convert(matrices[key]).reshape((2, 2) * len(sites))
            network.append(qtn.Tensor(array, [*(wires[site] for site in sites), *inputs]))
    network.append(qtn.Tensor(jnp.asarray(PAULI["z"], jnp.complex64), ("bra_output", "ket_output")))
    return qtn.TensorNetwork(network)


def build_step(circuit, states):
    """Return a function from the weights to the sum of the squared outputs, which must be <Z>, and its gradient."""
    tensors = states.tensors.astype(np.complex64 if states.layout.is_complex else np.float32)
    environments = np.zeros((*tensors.shape[:3], states.bond_dimension), tensors.dtype)
    environments[:, 0, 0, 0] = 1
    for site in range(states.num_qubits - 1):
        ket = tensors[:, site]
        environments[:, site + 1] = np.einsum(
            "nac,nasb,ncsd->nbd", environments[:, site], ket, ket.conj(), optimize=True
        )

    blocks = {(operation.name, operation.angles): operation for operation in circuit.operations}
    block_indices = {key: index for index, key in enumerate(blocks)}
    ranges_by_structure = defaultdict(list)
    for observable in circuit.observables:
        operations, sites = find_light_cone(circuit, observable.qubits[0])
        gates = tuple(
            (block_indices[operation.name, operation.angles], tuple(wire - sites.start for wire in operation.wires))
            for operation in operations
        )
        ranges_by_structure[gates, observable.qubits[0] - sites.start].append(sites)
    inputs = [
        (
            jnp.concatenate([tensors[:, sites] for sites in ranges]),
            jnp.concatenate([environments[:, sites.start] for sites in ranges]),
        )
        for ranges in ranges_by_structure.values()
    ]

    def compute_loss(weights, inputs):
        matrices = [build_fused_matrix(block, lambda weight: weights[weight.index]) for block in blocks.values()]
        loss = 0
        for structure, arrays in zip(ranges_by_structure, inputs, strict=True):

            def compute_output(segment, environment, structure=structure):
                network = build_network(*structure, matrices, list(segment), environment)
                return network.contract(optimize=OPTIMIZER, backend="jax").real

            loss += jnp.square(jax.vmap(compute_output)(*arrays)).sum()
        return loss

    compute_gradient = jax.jit(jax.value_and_grad(compute_loss))
    return lambda weights: tuple(map(np.asarray, compute_gradient(weights, inputs)))
