"""Times a training step of recurrent models in qtlc, in hand-written JAX and in torch, in CPU time on one core.

    pip install -r benchmarks/requirements.txt
    OMP_NUM_THREADS=1 python -m benchmarks.recurrent [qlstm] [layers] [windows]

`qlstm` compares the library's `qlstm` with JAX and with a torch loop over `QuantumLayer`s. `layers` compares `rnn`,
`lstm` and `gru` with torch's modules. `windows` measures time and memory up to 1,000 time steps. A step is the forward
pass, the backward pass and an Adam update on 64 sequences of two columns. All contenders start from the same weights,
and their losses must agree. They take turns, and the fastest turn of each counts.

JAX runs all steps of a turn in one `lax.scan` under `jax.jit`, with another `scan` over the window. The four gates of a
step share one encoded product state. The faster of two variants counts. One multiplies each circuit's layers into a
matrix for the whole batch and window. The other applies each layer as two matrices, each on half of the qubits.
"""

import sys
import time
import tracemalloc
from functools import reduce

import numpy as np

import qtlc
from benchmarks.circuits import print_header, print_row
from benchmarks.timing import use_one_core
from qtlc.backends.dispatch import get_backend
from qtlc.components.optimizers.adam import Adam
from qtlc.ir.circuit import Circuit
from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.objectives import SquaredError, TargetObjective
from qtlc.runtime.weights import add_missing_weights
from qtlc.training.compiled.lowering import LoweredNetwork
from qtlc.training.numba_trainer import NumbaTrainer
from qtlc.training.update_rule import build_update_table

BATCH_SIZE = 64
COLUMN_COUNT = 2
LEARNING_RATE = 0.001
BATCH_COUNT = 4  # in one turn
TURN_COUNT = 4
QLSTM_CASES = [(4, 1, 8), (4, 3, 4), (4, 2, 16), (6, 1, 8), (6, 3, 4)]  # qubits, depth, window
LAYER_CASES = [(8, 1, 4), (32, 2, 16), (128, 1, 64)]  # width, layers, window
WINDOWS = [10, 100, 1000]


class Problem:
    """The stages of the model `body`, their initial arrays, and random batches of sequences of `window` steps."""

    def __init__(self, body, window, batch_count=BATCH_COUNT):
        model = qtlc.loads(f"model m {{ {body}; head linear }}").model("m")
        dataset_info = DatasetInfo((window, COLUMN_COUNT), COLUMN_COUNT, is_regression=True)
        self.stages = infer_shapes(model, dataset_info).training_stages
        self.arrays = add_missing_weights({}, self.stages, RuntimeContext(), step_count=0)
        rng = np.random.default_rng(0)
        self.inputs = rng.random((batch_count, BATCH_SIZE, window, COLUMN_COUNT), np.float32)
        self.targets = rng.random((batch_count, BATCH_SIZE, COLUMN_COUNT), np.float32)
        self.circuit_stages = [stage for stage in self.stages if isinstance(stage.stage, Circuit)]

    def get_circuit_weights(self):
        return np.stack([self.arrays[f"{stage.name}.weights"] for stage in self.circuit_stages])


def build_qtlc_turn(problem):
    """Return a function that takes a step on each batch of `problem`, and returns their mean loss."""
    inputs = np.concatenate(problem.inputs)
    objective = TargetObjective(SquaredError(), np.concatenate(problem.targets))
    multipliers = {stage.name: np.array(float(stage.has_weights)) for stage in problem.stages}
    rng = np.random.default_rng(0)
    network = LoweredNetwork(problem.stages, problem.arrays, multipliers, objective, {}, BATCH_SIZE, rng)
    trainer = NumbaTrainer(network, get_backend(RuntimeContext().backend))
    steps = np.arange(len(problem.inputs))
    updates = build_update_table(Adam(LEARNING_RATE), steps, np.full(len(steps), LEARNING_RATE))
    labels = np.arange(len(inputs))
    sample_weights = np.ones(len(inputs))
    return lambda: trainer.run_steps(inputs, labels, sample_weights, BATCH_SIZE, updates)[0] / len(inputs)


def build_jax_turn(problem, qubit_count, depth, is_factored):
    import jax
    import jax.numpy as jnp

    dimension = 1 << qubit_count
    half_dimension = 1 << qubit_count // 2
    bits = (np.arange(dimension)[:, None] >> np.arange(qubit_count)[::-1]) & 1
    signs = (1 - 2 * bits).astype(np.float32)
    permuted_bits = bits.copy()
    for qubit in [*range(qubit_count)] * 2:
        permuted_bits[:, (qubit + 1) % qubit_count] ^= permuted_bits[:, qubit]
    permutation = permuted_bits @ (1 << np.arange(qubit_count)[::-1])

    def build_rotations(angles):
        """Return the transposed matrices of the `rot` gates, shape (depth, qubits, 2, 2)."""
        phi, theta, omega = jnp.moveaxis(angles.reshape(depth, qubit_count, 3), -1, 0) / 2
        diagonal = jnp.exp(-1j * (phi + omega)) * jnp.cos(theta)
        off_diagonal = jnp.exp(-1j * (phi - omega)) * jnp.sin(theta)
        entries = jnp.stack([diagonal, off_diagonal, -off_diagonal.conj(), diagonal.conj()], -1)
        return entries.reshape(depth, qubit_count, 2, 2)

    def build_real_matrix(angles):
        """Return the matrix that maps a row of real and then imaginary parts through all layers."""
        matrix = reduce(jnp.matmul, [reduce(jnp.kron, layer)[permutation] for layer in build_rotations(angles)])
        return jnp.block([[matrix.real, matrix.imag], [-matrix.imag, matrix.real]])

    def build_factors(angles):
        """Return each layer's matrices for the first and the second half of the qubits."""
        halves = build_rotations(angles).reshape(2 * depth, qubit_count // 2, 2, 2).swapaxes(0, 1)
        return reduce(jax.vmap(jnp.kron), halves).reshape(depth, 2, half_dimension, half_dimension)

    def encode_state(values):
        ry_angles = jnp.arctan(values) / 2 + np.pi / 4
        phases = jnp.exp(0.5j * jnp.arctan(values**2))
        qubits = jnp.stack([jnp.cos(ry_angles) * phases.conj(), jnp.sin(ry_angles) * phases], -1)
        state = qubits[:, 0]
        for qubit in range(1, qubit_count):
            state = (state[:, :, None] * qubits[:, qubit, None, :]).reshape(BATCH_SIZE, -1)
        return state

    def run_matrices(matrix, values):
        state = encode_state(values)
        parts = jnp.concatenate([state.real, state.imag], 1) @ matrix
        return jnp.square(parts).reshape(BATCH_SIZE, -1, 2 * dimension) @ np.tile(signs, (2, 1))

    def run_factors(factors, values):
        def run_circuit(layers):
            state = encode_state(values).T
            for first_half, second_half in layers:
                state = first_half.T @ state[np.argsort(permutation)].reshape(half_dimension, -1)
                state = (second_half.T @ state.reshape(half_dimension, half_dimension, -1)).reshape(dimension, -1)
            return (state.real**2 + state.imag**2).T @ signs

        return jax.vmap(run_circuit, out_axes=1)(factors)

    run_circuits = run_factors if is_factored else run_matrices

    def compute_loss(weights, inputs, targets):
        operators = jax.vmap(build_factors if is_factored else build_real_matrix)(weights["angles"])
        gate_operator, hidden_operator, output_operator = (
            group if is_factored else jnp.concatenate(list(group), 1) for group in jnp.split(operators, [4, 5])
        )

        def advance_cell(state, columns):
            hidden, cell, _ = state
            gates = run_circuits(gate_operator, jnp.concatenate([columns, hidden], 1))
            cell = jax.nn.sigmoid(gates[:, 1]) * cell + jax.nn.sigmoid(gates[:, 0]) * jnp.tanh(gates[:, 2])
            gated = jax.nn.sigmoid(gates[:, 3]) * jnp.tanh(cell)
            return (run_circuits(hidden_operator, gated)[:, 0, : hidden.shape[1]], cell, gated), None

        zeros = jnp.zeros((BATCH_SIZE, qubit_count))
        (_, _, gated), _ = jax.lax.scan(advance_cell, (zeros[:, COLUMN_COUNT:], zeros, zeros), inputs.swapaxes(0, 1))
        outputs = run_circuits(output_operator, gated)[:, 0] @ weights["weight"].T + weights["bias"]
        return jnp.square(outputs - targets).mean()

    def take_step(state, batch):
        weights, first_moments, second_moments, step = state
        loss, gradients = jax.value_and_grad(compute_loss)(weights, *batch)
        first_moments = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first_moments, gradients)
        second_moments = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second_moments, gradients)

        def update_weight(weight, m, v):
            return weight - LEARNING_RATE * m / (1 - 0.9**step) / (jnp.sqrt(v / (1 - 0.999**step)) + 1e-8)

        weights = jax.tree.map(update_weight, weights, first_moments, second_moments)
        return (weights, first_moments, second_moments, step + 1), loss

    head_weights = {name: problem.arrays[f"head.{name}"] for name in ("weight", "bias")}
    weights = jax.tree.map(jnp.asarray, {"angles": problem.get_circuit_weights(), **head_weights})
    moments = jax.tree.map(jnp.zeros_like, weights)
    batches = jnp.asarray(problem.inputs), jnp.asarray(problem.targets)
    run_steps = jax.jit(lambda state, batches: jax.lax.scan(take_step, state, batches)[1].mean())
    return lambda: float(run_steps((weights, moments, moments, 1.0), batches))


def build_torch_turn(problem, modules, compute_features):
    """Return a turn of a standard torch loop, which trains `modules` and a linear head on `compute_features`."""
    import torch

    head = torch.nn.Linear(*problem.arrays["head.weight"].shape[::-1])
    head.load_state_dict({name: torch.tensor(problem.arrays[f"head.{name}"]) for name in ("weight", "bias")})
    optimizer = torch.optim.Adam(torch.nn.ModuleList([*modules, head]).parameters(), LEARNING_RATE, fused=True)

    def run_turn():
        losses = []
        for inputs, targets in zip(torch.from_numpy(problem.inputs), torch.from_numpy(problem.targets), strict=True):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(head(compute_features(inputs)), targets)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return np.mean(losses)

    return run_turn


def build_quantum_layer_turn(problem, qubit_count):
    import torch

    layers = [qtlc.QuantumLayer(stage.stage) for stage in problem.circuit_stages]
    for layer, weights in zip(layers, problem.get_circuit_weights(), strict=True):
        layer.weights.data.copy_(torch.from_numpy(weights))

    def compute_angles(values):
        return torch.cat([values, values.square()], 1).atan()

    def compute_features(inputs):
        cell = torch.zeros(BATCH_SIZE, qubit_count)
        hidden = cell[:, COLUMN_COUNT:]
        for columns in inputs.unbind(1):
            angles = compute_angles(torch.cat([columns, hidden], 1))
            input_gate, forget_gate, candidate, output_gate = (layer(angles) for layer in layers[:4])
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            gated_angles = compute_angles(output_gate.sigmoid() * cell.tanh())
            hidden = layers[4](gated_angles)[:, : hidden.shape[1]]
        return layers[5](gated_angles)

    return build_torch_turn(problem, layers, compute_features)


def build_torch_layer_turn(problem, word, width, layer_count):
    import torch

    module = getattr(torch.nn, word.upper())(COLUMN_COUNT, width, layer_count, batch_first=True)
    module.load_state_dict({name: torch.tensor(problem.arrays[f"stages.0.{name}"]) for name in module.state_dict()})
    return build_torch_turn(problem, [module], lambda inputs: module(inputs)[0][:, -1])


def measure_step_milliseconds(turns, batch_count=BATCH_COUNT, turn_count=TURN_COUNT):
    """Return the fastest time of a step for each of `turns`, which alternate."""
    durations = np.empty((turn_count, len(turns)))
    for turn_index, contender_index in np.ndindex(durations.shape):
        turns[contender_index]()  # untimed, because the previous contender has evicted this one from the caches
        start = time.process_time()
        turns[contender_index]()
        durations[turn_index, contender_index] = time.process_time() - start
    return durations.min(0) * 1000 / batch_count


def compare_turns(turns):
    """Check that the first of each contender's `turns` gives the same loss, and return their times for a step."""
    losses = [run_turn() for run_turn in turns]
    np.testing.assert_allclose(losses, losses[0], rtol=1e-4)
    return measure_step_milliseconds(turns)


def print_times(label, own_time, *peer_times):
    print_row(label, f"{own_time:.2f} ms", *(f"{time:.2f} ms ({time / own_time:.1f}×)" for time in peer_times))


def compare_qlstms():
    print_header("Qubits, depth, window", "qtlc", "JAX with `scan`", "`QuantumLayer` loop")
    for qubit_count, depth, window in QLSTM_CASES:
        problem = Problem(f"qlstm {qubit_count}, {depth}, columns={COLUMN_COUNT}", window)
        jax_turns = [build_jax_turn(problem, qubit_count, depth, is_factored) for is_factored in (False, True)]
        turns = [build_qtlc_turn(problem), *jax_turns, build_quantum_layer_turn(problem, qubit_count)]
        own_time, *jax_times, loop_time = compare_turns(turns)
        print_times(f"{qubit_count}, {depth}, {window}", own_time, min(jax_times), loop_time)


def compare_layers():
    print_header("Stage, window", "qtlc", "torch")
    for word in ("rnn", "lstm", "gru"):
        for width, layer_count, window in LAYER_CASES:
            body = f"{word} {width}, layers={layer_count}"
            problem = Problem(body, window)
            torch_turn = build_torch_layer_turn(problem, word, width, layer_count)
            print_times(f"`{body}`, {window}", *compare_turns([build_qtlc_turn(problem), torch_turn]))


def measure_windows():
    print_header("Model", *(f"Window {window:,}" for window in WINDOWS))
    for body in (f"qlstm 4, 2, columns={COLUMN_COUNT}", "lstm 32"):
        build_qtlc_turn(Problem(body, 2))()  # loads the kernels
        turns = []
        peak_bytes = []
        for window in WINDOWS:
            tracemalloc.start()
            turns.append(build_qtlc_turn(Problem(body, window, batch_count=1)))
            turns[-1]()
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        durations = measure_step_milliseconds(turns, batch_count=1, turn_count=2)
        cells = [
            f"{duration:.3g} ms, {size / 2**20:.3g} MiB" for duration, size in zip(durations, peak_bytes, strict=True)
        ]
        print_row(f"`{body}`", *cells)


if __name__ == "__main__":
    use_one_core()
    sections = {"qlstm": compare_qlstms, "layers": compare_layers, "windows": measure_windows}
    for name in sys.argv[1:] or sections:
        sections[name]()
