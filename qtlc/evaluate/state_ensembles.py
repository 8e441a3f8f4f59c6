"""Expressibility and entangling capability, as defined by Sim, Johnson and Aspuru-Guzik (arXiv:1905.10876).

Both describe the ensemble of states that a circuit prepares when its weights are uniform in [0, 2π).
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qtlc.backends.dispatch import get_backend
from qtlc.data.lazy_array import SampleArray, select_evenly_spaced
from qtlc.ir.circuit import Circuit
from qtlc.ir.observables import State
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.stages import run_stages, to_circuit_rows
from qtlc.runtime.weights import infer_checkpoint_model
from qtlc.store.checkpoint import Checkpoint

MAX_QUBIT_COUNT = 14
_BIN_COUNT = 75  # the paper's number. The divergence depends on it.
_BLOCK_COUNT = 20
_BLOCK_SIZE = 100  # states. All pairs within a block give fidelities.
_MAX_SAMPLE_COUNT = 300


class EnsembleDescriptors(NamedTuple):
    """The descriptors of one ensemble of states.

    Attributes:
        expressibility: The Kullback-Leibler divergence of the histogram of pairwise fidelities from that of Haar-random
            states, in nats. Lower values are more expressive.
        entangling_capability: The mean Meyer-Wallach measure, from 0 for product states to 1.
    """

    expressibility: float
    entangling_capability: float


def describe_state_ensembles(
    checkpoint: Checkpoint, inputs: SampleArray, context: RuntimeContext
) -> list[dict[str, Any]] | None:
    """Return the descriptors of each circuit of `checkpoint` as JSON, or None if it has no circuit.

    An entry has the circuit's `qubits`, and either a `reason` why it was not measured or two ensembles. In `ansatz`
    every input is 0. In `data` each state encodes a random one of the preprocessed `inputs`, after the earlier stages.
    """
    stages = infer_checkpoint_model(checkpoint).stages
    samples = inputs[select_evenly_spaced(len(inputs), _MAX_SAMPLE_COUNT)]
    entries = []
    for index, stage in enumerate(stages):
        circuit = stage.stage
        if not isinstance(circuit, Circuit):
            continue
        entry: dict[str, Any] = {"qubits": circuit.num_qubits}
        if reason := _explain_unsupported_circuit(circuit):
            entry["reason"] = reason
        else:
            stage_inputs = run_stages(stages[:index], checkpoint.arrays, samples, context)
            rows = to_circuit_rows(stage_inputs.reshape(len(samples) * stage.rows_per_sample, -1), circuit)
            ansatz = replace(circuit, amplitudes=None, num_inputs=0) if circuit.amplitudes else circuit
            ensembles = {"ansatz": (ansatz, np.zeros((1, ansatz.num_inputs))), "data": (circuit, rows)}
            for name, (ensemble_circuit, ensemble_rows) in ensembles.items():
                rng = context.create_rng(rng_labels.STATE_ENSEMBLE, stage.name)
                descriptors = compute_ensemble_descriptors(ensemble_circuit, ensemble_rows, rng)
                entry[name] = descriptors and descriptors._asdict()
        entries.append(entry)
    return entries or None


def compute_ensemble_descriptors(
    circuit: Circuit, rows: np.ndarray, rng: np.random.Generator
) -> EnsembleDescriptors | None:
    """Estimate the descriptors of `circuit` from random states, or return None if a state is not finite.

    Args:
        circuit: A circuit without mid-circuit measurements. Only the first copy of any `fixed` block is used.
        rows: The inputs from which each state takes one at random, of shape (samples, circuit.num_inputs).
        rng: The source of the weights and of the choice of inputs.
    """
    bin_counts = np.zeros(_BIN_COUNT)
    entanglement_means = []
    pair_indices = np.triu_indices(_BLOCK_SIZE, 1)
    for states in _iterate_state_blocks(circuit, rows, rng):
        if not np.isfinite(states).all():
            return None
        fidelities = np.abs(states.conj() @ states.T)[pair_indices] ** 2
        bin_counts += np.histogram(fidelities.clip(max=1), _BIN_COUNT, range=(0, 1))[0]
        entanglement_means.append(compute_meyer_wallach(states).mean())
    expressibility = _compute_haar_divergence(bin_counts / bin_counts.sum(), circuit.num_qubits)
    return EnsembleDescriptors(expressibility, float(np.mean(entanglement_means)))


def compute_meyer_wallach(states: np.ndarray) -> np.ndarray:
    """Return the Meyer-Wallach measure of each of `states`, which have shape (states, 2**qubits).

    It is 2 × (1 − the mean purity of one qubit), which equals 4 × the mean determinant of a qubit's density matrix.
    """
    qubit_count = states.shape[1].bit_length() - 1
    determinant_sums = np.zeros(len(states))
    for qubit in range(qubit_count):
        halves = states.reshape(len(states), 1 << qubit, 2, -1).swapaxes(1, 2).reshape(len(states), 2, -1)
        density_matrices = halves @ halves.conj().swapaxes(1, 2)
        determinant_sums += np.linalg.det(density_matrices).real
    return (4 * determinant_sums / qubit_count).clip(0, 1)


def _explain_unsupported_circuit(circuit: Circuit) -> str | None:
    if circuit.is_dynamic:
        return "mid-circuit measurements make its states mixed"
    if circuit.matrix_product:
        return "its inputs are matrix-product states"
    if circuit.num_qubits > MAX_QUBIT_COUNT:
        return f"it has more than {MAX_QUBIT_COUNT} qubits"
    return None


def _iterate_state_blocks(circuit: Circuit, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield arrays of independent random states of `circuit`, of shape (`_BLOCK_SIZE`, 2**qubits)."""
    state_circuit = next(circuit.iter_copies()).replace_observables((State(tuple(range(circuit.num_qubits))),))
    engine_circuit = get_backend("native").create_engine_circuit(state_circuit)
    assert engine_circuit is not None
    for _ in range(_BLOCK_COUNT):
        weight_vectors = rng.uniform(0, 2 * np.pi, (_BLOCK_SIZE, circuit.num_weights)).astype(np.float32)
        row_indices = rng.integers(len(rows), size=_BLOCK_SIZE)
        outputs = [
            engine_circuit.compute_outputs(weights, rows[[row_index]])
            for weights, row_index in zip(weight_vectors, row_indices, strict=True)
        ]
        yield np.concatenate(outputs, dtype=np.float32).view(np.complex64)


def _compute_haar_divergence(frequencies: np.ndarray, qubit_count: int) -> float:
    """Return the divergence of `frequencies`, over equal bins of fidelity, from the distribution of Haar-random pairs.

    In dimension N, a fidelity exceeds F with probability (1 − F)^(N − 1). That underflows, so this uses logarithms.
    """
    with np.errstate(divide="ignore"):
        log_tails = ((1 << qubit_count) - 1) * np.log(np.linspace(1, 0, len(frequencies) + 1))
    log_probabilities = log_tails[:-1] + np.log1p(-np.exp(np.diff(log_tails)))
    is_observed = frequencies > 0
    observed = frequencies[is_observed]
    return float(observed @ (np.log(observed) - log_probabilities[is_observed]))
