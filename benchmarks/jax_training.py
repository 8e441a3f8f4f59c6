"""Times whole fits in qtlc and of the same models written by hand in JAX, in CPU seconds on one core.

    pip install -r benchmarks/requirements.txt
    OMP_NUM_THREADS=1 python -m benchmarks.jax_training [layers] [expressions]

`layers` has dropout, batch normalisation and branches. `expressions` has a `compute` stage and a written loss around a
circuit. Both sides start from the same weights and take the same Adam steps on the same batches, so their last losses
agree, apart from the dropout masks. JAX runs the whole fit as one `lax.scan` under `jax.jit`, and the fastest of its
variants counts. Its time is given without and with tracing and compilation, which every new model costs it. qtlc's time
is that of `Classifier.fit` once its kernels are loaded.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import qtlc
from benchmarks.circuits import print_header, print_row
from benchmarks.handwritten_peers import JaxLibrary, build_state_step
from benchmarks.timing import measure_cpu_seconds, use_one_core
from qtlc.components.optimizers.adam import Adam
from qtlc.runtime import rng_labels
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.weights import is_running_statistic
from qtlc.training.schedule import TrainingSchedule

SAMPLE_COUNT = 1024
LEARNING_RATE = 0.003
DROPOUT_PROBABILITY = 0.2
MAX_UNITARY_QUBITS = 6  # beyond this, multiplying the layers into one matrix is slower at these batch sizes


class Case(NamedTuple):
    """A model, and the JAX `variants` of its loss: (weights, statistics, x, y, step) -> (loss, statistics)."""

    name: str
    body: str
    feature_count: int
    batch_size: int
    epoch_count: int
    variants: list[Callable]


class JaxCircuit(JaxLibrary):
    """Makes `build_state_step` return the circuit's function of weights and inputs."""

    def build_step(self, compute_outputs, weights, inputs):
        return compute_outputs


def apply_dense(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def compute_cross_entropy(jax, weights, x, y):
    log_probabilities = jax.nn.log_softmax(apply_dense(weights, "head", x))
    return -jax.numpy.take_along_axis(log_probabilities, y[:, None], 1).mean()


def compute_dropout_loss(jax, generator, weights, statistics, x, y, step):
    keys = jax.random.split(jax.random.fold_in(jax.random.key(0, impl=generator), step))
    for name, key in zip(("stages.0", "stages.2"), keys, strict=True):
        x = jax.nn.relu(apply_dense(weights, name, x))
        x = x * jax.random.bernoulli(key, 1 - DROPOUT_PROBABILITY, x.shape) / (1 - DROPOUT_PROBABILITY)
    return compute_cross_entropy(jax, weights, x, y), statistics


def compute_batch_norm_loss(jax, weights, statistics, x, y, step):
    statistics = dict(statistics)
    momentum = jax.numpy.maximum(1 / (step + 1), 0.1)
    for dense_name, name in (("stages.0", "stages.1"), ("stages.2", "stages.3")):
        x = jax.nn.relu(apply_dense(weights, dense_name, x))
        mean = x.mean(0)
        variance = x.var(0)
        for key, value in ((f"{name}.running_mean", mean), (f"{name}.running_var", variance * len(x) / (len(x) - 1))):
            statistics[key] += momentum * (value - statistics[key])
        x = (x - mean) * jax.lax.rsqrt(variance + 1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]
    return compute_cross_entropy(jax, weights, x, y), statistics


def compute_branches_loss(jax, weights, statistics, x, y, step):
    half = x.shape[1] // 2
    inputs = {"stages.2": x[:, :half], "stages.4": x[:, half:], "stages.6": x}
    x = jax.numpy.concatenate([jax.nn.relu(apply_dense(weights, name, part)) for name, part in inputs.items()], 1)
    return compute_cross_entropy(jax, weights, jax.nn.relu(apply_dense(weights, "stages.8", x)), y), statistics


def compute_written_loss(jax, run_circuit, weights, statistics, x, y, step):
    expectations = run_circuit(weights["stages.0.weights"], x)
    scale, bias = weights["stages.1.weights"]
    output = jax.numpy.tanh(scale * expectations.sum(1) + bias)
    return jax.numpy.square(output - (2 * y - 1)).mean(), statistics


def list_layer_cases(jax):
    for feature_count, width, batch_size in ((8, 16, 16), (30, 32, 32), (64, 128, 64)):
        dense = f"dense {width}, relu"
        half = feature_count // 2
        branches = (
            f"parallel {{\nbranch inputs=0..{half - 1} {{ {dense} }}\n"
            f"branch inputs={half}..{feature_count - 1} {{ {dense} }}\nbranch {{ {dense} }}\n}}\n{dense}"
        )
        models = {
            "dropout": (
                f"{dense}; dropout {DROPOUT_PROBABILITY}; " * 2,
                [partial(compute_dropout_loss, jax, generator) for generator in ("threefry2x32", "rbg")],
            ),
            "batchnorm": (f"{dense}; batchnorm; " * 2, [partial(compute_batch_norm_loss, jax)]),
            "branches": (f"{branches}; ", [partial(compute_branches_loss, jax)]),
        }
        for name, (stages, variants) in models.items():
            label = f"{name}, {feature_count} features, width {width}"
            yield Case(label, f"{stages}head linear", feature_count, batch_size, 30, variants)


def list_expression_cases(jax):
    for qubit_count, epoch_count in ((4, 20), (6, 10), (8, 4), (10, 1), (12, 1)):
        total = " + ".join(f"input[{qubit}]" for qubit in range(qubit_count))
        body = f"""qubits {qubit_count}; encode angle(ry); strongly_entangling 4; measure Z(live)
        compute {{ weights gain, init=1; weights bias, init=0; output tanh(gain * ({total}) + bias) }}
        head identity
        loss per_sample((output[0] - (2 * target - 1))^2)"""
        circuit = parse_model(body).circuit
        unitary_options = (False, True) if qubit_count <= MAX_UNITARY_QUBITS else (False,)
        functions = [build_state_step(circuit, None, None, JaxCircuit, unitary) for unitary in unitary_options]
        variants = [partial(compute_written_loss, jax, function) for function in functions]
        yield Case(f"written stage and loss, {qubit_count} qubits", body, qubit_count, 32, epoch_count, variants)


def parse_model(body):
    return qtlc.loads(f"model m {{\n{body}\n}}").model("m")


def build_jax_fit(jax, compute_loss):
    """Return the jitted function that takes an Adam step on each row of `batch_indices`, and returns the losses."""

    def fit(weights, statistics, features, labels, batch_indices):
        def take_step(state, indices):
            weights, statistics, means, squares, step = state
            (loss, statistics), gradients = jax.value_and_grad(compute_loss, has_aux=True)(
                weights, statistics, features[indices], labels[indices], step
            )
            step += 1
            means = jax.tree.map(lambda mean, gradient: 0.9 * mean + 0.1 * gradient, means, gradients)
            squares = jax.tree.map(lambda square, gradient: 0.999 * square + 0.001 * gradient**2, squares, gradients)
            rate = LEARNING_RATE / (1 - 0.9**step)
            root_scale = (1 - 0.999**step) ** -0.5
            weights = jax.tree.map(
                lambda weight, mean, square: weight - rate * mean / (jax.numpy.sqrt(square) * root_scale + 1e-8),
                weights,
                means,
                squares,
            )
            return (weights, statistics, means, squares, step), loss

        zeros = jax.tree.map(jax.numpy.zeros_like, weights)
        return jax.lax.scan(take_step, (weights, statistics, zeros, zeros, 0), batch_indices)

    return jax.jit(fit)


def run_jax_fit(fit, *arguments):
    _, losses = fit(*arguments)
    return np.asarray(losses)  # waits for the computation


def compare_case(jax, case):
    rng = np.random.default_rng(0)
    labels = np.arange(SAMPLE_COUNT) % 2
    features = np.float32(rng.normal(size=(SAMPLE_COUNT, case.feature_count)) + 0.5 * labels[:, None])
    create_classifier = partial(
        qtlc.Classifier, parse_model(case.body), learning_rate=LEARNING_RATE, batch_size=case.batch_size
    )
    arrays = create_classifier(epochs=0).fit(features, labels).checkpoint_.arrays
    weights = {name: array for name, array in arrays.items() if not is_running_statistic(name)}
    statistics = {name: array for name, array in arrays.items() if is_running_statistic(name)}
    schedule = TrainingSchedule(SAMPLE_COUNT, Adam(), case.batch_size, case.epoch_count, "epoch")
    chunks = schedule.generate_chunks(case.feature_count, RuntimeContext().create_rng(rng_labels.BATCH_ORDER, 1))
    batch_indices = np.concatenate([chunk.sample_indices for chunk in chunks]).reshape(-1, case.batch_size)
    arguments = (weights, statistics, features, labels, batch_indices)
    jax_fits = [partial(run_jax_fit, build_jax_fit(jax, variant), *arguments) for variant in case.variants]
    qtlc_fit = partial(create_classifier(epochs=case.epoch_count).fit, features, labels)
    seconds, (classifier, losses, *_) = measure_cpu_seconds([qtlc_fit, *jax_fits])
    qtlc_seconds = seconds[1:, 0].min()
    jax_seconds = seconds[1:, 1:].min()
    first_seconds = seconds[0, 1:].min()
    print_row(
        case.name,
        f"{len(batch_indices):,} × {case.batch_size}",
        f"{qtlc_seconds * 1000:,.0f}",
        f"{jax_seconds * 1000:,.0f}",
        f"{jax_seconds / qtlc_seconds:.1f}x",
        f"{first_seconds / qtlc_seconds:.0f}x",
        f"{classifier.history_.curves['loss'][-1]:.4f} / {losses[-schedule.steps_per_unit :].mean():.4f}",
    )


def main(group_names):
    use_one_core()
    import jax

    print_header("model", "steps × batch", "qtlc (ms)", "JAX (ms)", "ratio", "with compilation", "last losses")
    groups = {"layers": list_layer_cases, "expressions": list_expression_cases}
    for name in group_names or groups:
        for case in groups[name](jax):
            compare_case(jax, case)


if __name__ == "__main__":
    main(sys.argv[1:])
