"""Backpropagation through time in the numba trainer, compared with torch's autograd."""

import numpy as np
import pytest
from scipy.special import expit

from qtlc.backends.dispatch import get_backend
from qtlc.components.optimizers.sgd import Sgd
from qtlc.engine import time_steps
from qtlc.ir.devices import Channel, Simulator
from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.objectives import SquaredError, TargetObjective
from qtlc.runtime.stages import run_stages
from qtlc.runtime.torch_modules import StageSequence, run_in_torch
from qtlc.runtime.weights import add_missing_weights
from qtlc.training.compiled import elementary
from qtlc.training.compiled.lowering import LoweredNetwork
from qtlc.training.numba_trainer import NumbaTrainer
from qtlc.training.torch_trainer import TorchTrainer
from qtlc.training.update_rule import build_update_table
from tests.model_helpers import parse_model

CIRCUIT = "qubits 3; encode angle(ry); strongly_entangling; measure Z(live)"
MODELS = {
    "dense": "recurrent state=3 { dense 5, relu; dense 3, tanh }",
    "dressed circuit": f"recurrent state=3 {{ dense 3; {CIRCUIT} }}",
    "circuit alone": "recurrent state=1 { qubits 3; encode angle(ry); real_amplitudes; measure Z(2) }",
    "grouped circuits": f"recurrent state=6 {{ dense 3; parallel {{ for i in 1..2 {{ branch {{ {CIRCUIT} }} }} }} }}",
    "unequal circuits": f"recurrent state=6 {{ dense 3; parallel {{ branch {{ {CIRCUIT} }}\n"
    f"branch {{ {CIRCUIT.replace('Z', 'X')} }} }} }}",
    "qlstm": "qlstm 3, columns=2",
    "dressed qlstm": "dressed_qlstm 3, size=2, columns=2",
    "blocks in branches": "parallel { branch { recurrent state=2 { dense 2, tanh } }; branch { gru 2 }; branch {} }",
    **{f"{word} {layers}": f"{word} 5, layers={layers}" for word in ("rnn", "lstm", "gru") for layers in (1, 3)},
}


def assert_trainers_agree(
    body, step_count=4, sample_count=43, batch_size=18, frozen_stage_index=None, seed=0, device=None
):
    """Check that both trainers make the same SGD updates to the model `body`, on sequences of two columns."""
    rng = np.random.default_rng(seed)
    context = RuntimeContext(seed)
    model = parse_model(f"{body}; head linear")
    stages = infer_shapes(model, DatasetInfo((step_count, 2), 2, is_regression=True)).training_stages
    arrays = add_missing_weights({}, stages, context, step_count=0)
    inputs = rng.normal(size=(sample_count, step_count, 2)).astype(np.float32)
    objective = TargetObjective(SquaredError(), rng.normal(size=(sample_count, 2)).astype(np.float32))
    multipliers = {
        stage.name: np.array(float(stage.has_weights and index != frozen_stage_index))
        for index, stage in enumerate(stages)
    }
    module = StageSequence(stages, arrays, context, device)
    expected_outputs = run_in_torch(module, context, inputs)
    np.testing.assert_allclose(run_stages(stages, arrays, inputs, context, device), expected_outputs, atol=1e-5)
    optimizer = Sgd(0.3)
    lowered_network = LoweredNetwork(stages, arrays, multipliers, objective, {}, batch_size, rng)
    numba_trainer = NumbaTrainer(lowered_network, get_backend(context.backend, device))
    torch_trainer = TorchTrainer(module, multipliers, objective, {}, optimizer, rng)
    update_indices = np.arange(-(-sample_count // batch_size))
    updates = build_update_table(optimizer, update_indices, np.full(len(update_indices), optimizer.rate))
    arguments = inputs, np.arange(sample_count), np.ones(sample_count), batch_size, updates
    for _ in range(2):
        np.testing.assert_allclose(numba_trainer.run_steps(*arguments), torch_trainer.run_steps(*arguments), rtol=1e-4)
    actual_arrays = numba_trainer.get_arrays()
    for name, expected_array in torch_trainer.get_arrays().items():
        expected_change = expected_array - arrays[name]
        tolerance = 1e-3 * np.abs(expected_change).max(initial=0) + 2e-6
        np.testing.assert_allclose(actual_arrays[name] - arrays[name], expected_change, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_trainers_agree(name):
    assert_trainers_agree(MODELS[name])


# Each reaches another part of the engine: tables, derived angles of inputs and of weights, and normalised amplitudes.
CIRCUITS = {
    "deep": "qubits 3; encode angle(ry); strongly_entangling 12; measure Z(live)",
    "iqp": "qubits 3; encode iqp; apply ry; measure Z(live)",
    "derived": "qubits 3; weights w[2]; encode angle(ry); rx(w[0] * w[1]) 0; ry(w[1] * input[2]) 1; measure Z(live)",
    "amplitudes": "dense 8; qubits 3; encode amplitude; real_amplitudes; measure Z(live)",
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_trainers_agree_on_each_kind_of_plan(name):
    assert_trainers_agree(f"recurrent state=3 {{ dense 3, tanh; {CIRCUITS[name]} }}", step_count=9)


@pytest.mark.parametrize("frozen_stage_index", [1, 2, 3])
def test_trainers_agree_with_a_frozen_stage(frozen_stage_index):
    body = f"recurrent state=3 {{ dense 3; {CIRCUIT}; compute {{ weights w; output [w + x for x in input] }} }}"
    assert_trainers_agree(body, frozen_stage_index=frozen_stage_index)


@pytest.mark.parametrize("seed", range(8))
def test_trainers_agree_on_random_sizes(seed):
    rng = np.random.default_rng(seed)
    width = rng.integers(1, 20)
    bodies = [f"{word} {width}, layers=2" for word in ("rnn", "lstm", "gru")] + [MODELS["dressed circuit"]]
    step_count = 1 if seed < len(bodies) else int(rng.integers(2, 30))
    assert_trainers_agree(bodies[seed % len(bodies)], step_count, batch_size=int(rng.integers(10, 44)), seed=seed)


def test_trainers_agree_on_grouped_circuits_with_tables():
    body = f"recurrent state=9 {{ dense 3; parallel {{ for i in 1..3 {{ branch {{ {CIRCUITS['deep']} }} }} }} }}"
    assert_trainers_agree(body, step_count=9)


def test_trainers_agree_with_one_frozen_circuit_in_a_group():
    assert_trainers_agree(MODELS["grouped circuits"], frozen_stage_index=4)


@pytest.mark.parametrize(
    "device",
    [
        Simulator(noise=(Channel("cx", "amplitude_damping", 0.1),), readout=0.05),
        Simulator(window=2),
    ],
    ids=["noise", "truncation"],
)
def test_trainers_agree_on_grouped_circuits_on_other_simulators(device):
    assert_trainers_agree(MODELS["grouped circuits"], step_count=2, device=device)


def test_trainers_agree_when_the_steps_are_recomputed(monkeypatch):
    monkeypatch.setattr(time_steps, "MAX_SAVED_WINDOW_BYTES", 0)
    assert_trainers_agree(MODELS["dressed circuit"])


@pytest.mark.parametrize(
    ("function", "dtype", "reference"),
    [
        (elementary.compute_tanh32, np.float32, np.tanh),
        (elementary.compute_sigmoid32, np.float32, expit),
        (elementary.compute_tanh64, np.float64, np.tanh),
        (elementary.compute_sigmoid64, np.float64, expit),
        (elementary.compute_atan64, np.float64, np.arctan),
    ],
)
def test_elementary_functions_are_accurate_at_every_scale(function, dtype, reference):
    magnitudes = np.concatenate([np.logspace(-20, 20, 200), np.linspace(0, 20, 200), [np.inf, np.nan]])
    arguments = np.concatenate([magnitudes, -magnitudes]).astype(dtype)
    tolerance = 5e-7 if dtype is np.float32 else 1e-13
    actual = [function(argument) for argument in arguments]
    np.testing.assert_allclose(actual, reference(arguments.astype(np.float64)), rtol=tolerance, atol=1e-37)
