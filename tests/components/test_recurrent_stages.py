"""`recurrent`, `rnn`, `lstm`, `gru` and the library's QLSTMs, compared with torch, a closed form and published counts."""

import numpy as np
import pytest
import torch

import qtlc
from qtlc.components.stages.dense import Dense
from qtlc.export.standalone_module import generate_standalone_module
from qtlc.ir.verification import verify_model
from qtlc.model.controls.models import make_mlp_transform, remove_circuits
from qtlc.model.controls.separable import remove_entanglement
from qtlc.model.shape_inference import DatasetInfo, infer_shapes
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.stages import run_stages
from qtlc.runtime.torch_modules import StageSequence
from qtlc.runtime.weights import add_missing_weights
from tests.model_helpers import find_changed_arrays, parse_model, run_study_steps
from tests.targets.routes import execute_source

CIRCUIT = "qubits 2; encode angle(ry); strongly_entangling; measure Z(live)"
HYBRID = f"recurrent state=2 {{ dense 2; {CIRCUIT} }}"


def infer_sequence_shapes(model, column_count=2):
    return infer_shapes(model, DatasetInfo((4, column_count), column_count, is_regression=True))


def initialize_stages(body, column_count=2):
    stages = infer_sequence_shapes(parse_model(f"{body}; head linear"), column_count).stages
    return stages, add_missing_weights({}, stages, RuntimeContext(), step_count=0)


@pytest.mark.parametrize("layer_count", [1, 3])
@pytest.mark.parametrize("word", ["rnn", "lstm", "gru"])
def test_layers_equal_the_torch_modules(word, layer_count):
    stages, arrays = initialize_stages(f"{word} 16, layers={layer_count}")
    reference = getattr(torch.nn, word.upper())(2, 16, layer_count, batch_first=True)
    initial_values = np.concatenate([array.ravel() for array in arrays.values()])
    reference_values = torch.nn.utils.parameters_to_vector(reference.parameters()).detach().numpy()
    np.testing.assert_allclose(np.percentile(initial_values, [0, 100]), np.percentile(reference_values, [0, 100]), 0.1)
    reference.load_state_dict({name.removeprefix("stages.0."): torch.tensor(array) for name, array in arrays.items()})
    inputs = torch.randn(5, 7, 2, generator=torch.Generator().manual_seed(0))
    expected = reference(inputs)[0][:, -1]
    np.testing.assert_allclose(
        run_stages(stages, arrays, inputs.numpy(), RuntimeContext()), expected.detach(), atol=1e-6
    )
    (module,) = StageSequence(stages, arrays, RuntimeContext())
    module(inputs).square().sum().backward()
    expected.square().sum().backward()
    for name, parameter in reference.named_parameters():
        torch.testing.assert_close(module.get_parameter(name).grad, parameter.grad)


def test_a_block_reads_the_columns_and_then_the_state_from_the_oldest_step():
    stages, arrays = initialize_stages("recurrent state=1 { compute { output input[0] - input[1] + input[2] / 2 } }")
    inputs = np.random.default_rng(0).normal(size=(3, 6, 2))
    expected = (inputs[..., 0] - inputs[..., 1]) @ 0.5 ** np.arange(6)[::-1]
    np.testing.assert_allclose(run_stages(stages, arrays, inputs, RuntimeContext())[:, 0], expected)


@pytest.mark.parametrize(
    ("body", "column_count", "published_count"),
    [
        ("qlstm size=6, depth=3, columns=2", 2, 338),
        ("qlstm size=4, depth=2", 1, 149),
        ("dressed_qlstm width=16, depth=3, columns=2", 2, 812),
        ("dressed_qlstm width=8, depth=2, columns=3", 3, 467),
        ("lstm 32, layers=3", 2, 21570),
        ("rnn 16", 3, 387),
    ],
)
def test_weight_counts_equal_those_of_fellner_et_al(body, column_count, published_count):
    assert infer_sequence_shapes(parse_model(f"{body}; head linear"), column_count).num_weights == published_count


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("recurrent state=3 { dense 2 }", "has 2 outputs, and `state=3`"),
        ("recurrent state=3 {}", "has 5 outputs, and `state=3`"),
        ("dense 4; lstm 2", "`lstm` needs sequences, and is given 4 numbers"),
        ("recurrent state=2 { recurrent state=2 { dense 2 } }", "inside another"),
        ("recurrent state=2 { gru 2 }", "`gru` needs sequences"),
        ("recurrent state=2 { dense 2; head linear }", "a head cannot be inside"),
        ("recurrent state=2 { qubits 2; encode angle(ry) }", "never measured"),
        ("qlstm size=2, columns=2", "more qubits than columns"),
        ("qlstm", "pass `columns=2`"),
    ],
)
def test_invalid_models_are_refused(body, message):
    with pytest.raises(qtlc.SpecError, match=message):
        infer_sequence_shapes(parse_model(body))


@pytest.mark.parametrize(
    "body",
    [
        HYBRID,
        "qlstm 3, depth=6, columns=2",
        "recurrent state=1 { qubits 3; encode angle(ry); strongly_entangling 2; measure Z(2) }",
        "recurrent state=4 { dense 2; qubits 2; encode amplitude(copies=2); apply cry, on=pairs; measure probs(live) }",
    ],
)
def test_controls_keep_the_recurrence_and_its_state_size(body):
    model = parse_model(f"{body}; head linear")
    controls = [remove_circuits(model), make_mlp_transform(2)(model), remove_entanglement(model)]
    for control in controls:
        verify_model(control)
        assert infer_sequence_shapes(control).stages[0].time_loop == infer_sequence_shapes(model).stages[0].time_loop
    no_circuit, matched_mlp, _ = controls
    assert not no_circuit.circuits
    assert all(stage.activation == "tanh" for stage in no_circuit.stages if isinstance(stage, Dense) and not stage.span)
    assert infer_sequence_shapes(matched_mlp).num_weights >= infer_sequence_shapes(model).num_weights


def test_estimators_torch_modules_and_exports_agree():
    rng = np.random.default_rng(0)
    sequences = rng.normal(size=(24, 3, 2))
    model = parse_model(f"parallel {{ branch {{ {HYBRID} }}; branch {{ lstm 2 }} }}; head linear")
    regressor = qtlc.Regressor(model, steps=3).fit(sequences, sequences[:, 0, 0])
    expected = regressor.predict(sequences[:3])
    torch_outputs = regressor.to_torch()(regressor.to_tensor(sequences[:3])).detach()
    np.testing.assert_allclose(torch_outputs.ravel(), expected, atol=1e-4)
    module = execute_source(generate_standalone_module(regressor.checkpoint_, "qiskit"))
    np.testing.assert_allclose(np.ravel(module["predict"](sequences[:3])), expected, atol=1e-4)


def test_a_kept_and_frozen_block_serves_another_series_and_window():
    declarations = f"""
    data source = henon(points=60, window=3)
    data target = henon(points=60, window=5, a=1.2)
    model m {{ layer memory {{ {HYBRID} }}; dense 3, tanh; head linear }}
    """
    steps = "start m; train source, steps=2; start m, keep=memory; freeze memory; train target, steps=2"
    _, (pretrained, _), _, _, (transferred, _) = run_study_steps(declarations, steps)
    assert {name.rpartition(".")[0] for name in find_changed_arrays(pretrained, transferred)} >= {"stages.4", "head"}
    for name in ("stages.1.weight", "stages.1.bias", "stages.2.weights"):
        np.testing.assert_array_equal(transferred.arrays[name], pretrained.arrays[name])


def test_shots_approach_the_exact_noisy_outputs_and_can_train():
    declarations = f"data d = henon(points=40, window=3)\nmodel m {{ {HYBRID}; head linear }}"
    noise = "noise=[two_qubit: depolarizing(0.2)]"
    devices = ["simulator()", f"simulator({noise})", f"simulator({noise}, shots=1_000_000)"]
    changes = []
    for device in devices:
        steps = f"start m; train d, steps=0; train d, steps=1, optimizer=sgd(1), device={device}"
        _, (initial, _), (trained, _) = run_study_steps(declarations, steps)
        changes.append(trained.arrays["stages.1.weight"] - initial.arrays["stages.1.weight"])
    ideal_change, noisy_change, sampled_change = changes
    assert np.abs(sampled_change - noisy_change).max() < 0.1 * np.abs(ideal_change - noisy_change).max()
