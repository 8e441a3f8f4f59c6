"""Freezing, weight transfer and reinitialisation, through specs."""

from importlib.resources import files

import numpy as np
import pytest

import qtlc
from qtlc.components.optimizers.sgd import Sgd
from qtlc.ir.model import Selector
from qtlc.ir.steps import LayerUpdate, Start
from qtlc.runtime.context import RuntimeContext
from qtlc.runtime.weights import measure_model_size
from qtlc.store.checkpoint import save_checkpoint
from qtlc.training import start_model, trainer, training_run, update_layers
from tests.model_helpers import (
    QCNN,
    assert_checkpoints_close,
    evaluate_small_model,
    find_changed_arrays,
    make_blob_splits,
    run_study_steps,
    start_small_model,
    train_small_model,
)

MODELS = """
data source = digits(classes=[1, 2], train=40, test=40)
data target = digits(classes=[0, 8], train=40, test=40)
let brief = [optimizer: adamw(0.05, weight_decay=0.1), steps: 6]
part qcnn(n) {
  qubits n; encode angle(ry)
  for i in 1..ceil(log2(n)) { layer stage { conv su4; pool zx } }
  measure bloch(live)
}
model dressed(n=4, extra=false) {
  features pca(6), minmax(0, pi)
  layer pre { dense n, tanh; dropout 0.1 }
  qcnn(n)
  if extra { layer post { dense 5, relu } }
  head logistic
}
model paper { features pca(4), minmax(0, pi); qcnn(4); loss compress(discarded); head svm }
"""
PRE = {"stages.0.weight", "stages.0.bias"}
CIRCUIT = "stages.2.weights"
HEAD = {"head.weight", "head.bias"}


def list_checkpoints(steps, seed=0):
    return [checkpoint for checkpoint, _ in run_study_steps(MODELS, steps, seed)]


def test_frozen_weights_are_bit_identical_until_thawed():
    steps = "start dressed; train source, **brief; freeze first(2), head; train source, **brief\n"
    *_, before, frozen, _, thawed = list_checkpoints(steps + "thaw all; train source, **brief")
    assert find_changed_arrays(before, frozen) == {CIRCUIT}
    assert before.arrays[CIRCUIT][:17].tobytes() == frozen.arrays[CIRCUIT][:17].tobytes()
    assert (before.arrays[CIRCUIT][17:] != frozen.arrays[CIRCUIT][17:]).all()
    assert find_changed_arrays(frozen, thawed) == {CIRCUIT, *PRE, *HEAD}


def test_new_classes_replace_and_train_a_frozen_head():
    steps = (
        "start dressed; train source, **brief; freeze all; train source, steps=0; train digits(classes=0..2), steps=40"
    )
    *_, (before, _), (same, empty_history), (rebuilt, history) = run_study_steps(MODELS, steps)
    assert not find_changed_arrays(before, same)
    assert (empty_history.step_count, empty_history.curves) == (0, {})
    assert find_changed_arrays(same, rebuilt) == HEAD
    assert (rebuilt.classes, history.trained_weight_count) == (("0", "1", "2"), 12)
    assert history.curves["loss"][-1] < history.curves["loss"][0]


def test_labels_match_by_name():
    checkpoint, _ = train_small_model(start_small_model("head linear"), make_blob_splits("abc"), steps=200)
    repeated, _ = train_small_model(checkpoint, make_blob_splits("cba"), steps=1)
    assert repeated.classes == ("a", "b", "c")
    evaluation = evaluate_small_model(repeated, make_blob_splits("ca"))
    assert evaluation.metrics["accuracy"] > 0.9
    assert [sum(row) for row in evaluation.confusion] == [24, 0, 24]
    with pytest.raises(qtlc.SpecError, match="knows the classes a, b, c, and these data have z"):
        evaluate_small_model(repeated, make_blob_splits("az"))


def test_fitted_features_persist_until_reinit():
    steps = "start paper; train source, **brief; freeze stage; train target, **brief; reinit features\n"
    *_, source, transferred, _, refitted = list_checkpoints(steps + "train target, **brief")
    assert find_changed_arrays(source, transferred) == {"svm.weight", "svm.bias", "svm.sharpness"}
    assert {"features.0.weight", "features.1.bias"} < find_changed_arrays(transferred, refitted)


def test_reinit_redraws_only_the_selected_layers():
    *_, before, once, twice = list_checkpoints("start dressed; train source, **brief; reinit stage[1], pre; reinit pre")
    assert find_changed_arrays(before, once) == {CIRCUIT, *PRE}
    assert (before.arrays[CIRCUIT] != once.arrays[CIRCUIT]).tolist() == [False] * 17 + [True] * 17
    assert find_changed_arrays(once, twice) == PRE


def test_keep_transfers_into_a_wider_circuit_and_unfreezes():
    steps = "start dressed(4); train source, **brief; freeze all; start dressed(8), keep=[stage, features, head]"
    *_, small, large = list_checkpoints(steps)
    assert np.array_equal(large.arrays[CIRCUIT][:34], small.arrays[CIRCUIT])
    assert find_changed_arrays(small, large) == {CIRCUIT, *PRE}
    assert not large.frozen.layers


def test_keep_allows_new_dense_layers_on_a_frozen_circuit():
    steps = "start dressed; train source, **brief; start dressed(extra=true), keep=[features, pre, stage]\n"
    _, source, *_, last = list_checkpoints(steps + "freeze pre, stage; train target, **brief")
    assert find_changed_arrays(source, last) == {"stages.3.weight", "stages.3.bias", *HEAD}


def test_transferred_layer_must_match_its_new_inputs():
    old, _ = train_small_model(start_small_model("layer a { dense 3 }; head linear"), make_blob_splits())
    new = start_model(Start(old.model, (Selector("name", name="a"),)), old, RuntimeContext())
    with pytest.raises(qtlc.SpecError, match=r"shape \(3, 4\), and needs \(3, 5\)"):
        train_small_model(new, make_blob_splits(shape=(5,)))
    with pytest.raises(qtlc.SpecError, match="has not been trained"):
        evaluate_small_model(new, make_blob_splits())
    wider = start_small_model("layer a { dense 7 }; head linear").model
    with pytest.raises(qtlc.SpecError, match="`dense 3` in the old model and `dense 7` in the new"):
        start_model(Start(wider, (Selector("all"),)), old, RuntimeContext())


def test_saved_checkpoint_starts_unfrozen_with_the_same_scores(tmp_path):
    *_, (stored, evaluation) = run_study_steps(MODELS, "start paper; train source, **brief; freeze all; test source")
    save_checkpoint(tmp_path / "m.safetensors", stored)
    (loaded, _), (_, repeated) = run_study_steps(MODELS, f'start saved("{tmp_path / "m.safetensors"}"); test source')
    assert repeated == evaluation
    assert not loaded.frozen.layers


def test_checkpoints_depend_only_on_the_seed_and_are_not_mutated():
    steps = "start dressed; train source, **brief; train target, **brief"
    first = list_checkpoints(steps)
    repeated = list_checkpoints(steps)
    other = list_checkpoints(steps, seed=1)
    assert [checkpoint.to_bytes() for checkpoint in first] == [checkpoint.to_bytes() for checkpoint in repeated]
    assert first[1].to_bytes() == list_checkpoints("start dressed; train source, **brief")[1].to_bytes()
    assert find_changed_arrays(first[0], other[0]) == {CIRCUIT}


def test_fixed_draw_depends_on_the_seed():
    body = "qubits 4; encode angle(ry); fixed draw { apply rot }; measure Z(live); head linear"
    draws = [next(start_small_model(body, seed).model.circuit.ensembles[0].iter_vectors()) for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]


def test_stages_after_a_circuit_loss_train_in_a_second_phase():
    loss = "loss compress(discarded)\n"
    headless, _ = train_small_model(start_small_model(QCNN + loss), make_blob_splits(), steps=150)
    with_head, history = train_small_model(
        start_small_model(QCNN + "dense 8, tanh\n" + loss + "head linear"), make_blob_splits(), steps=150
    )
    assert np.array_equal(headless.arrays["stages.0.weights"], with_head.arrays["stages.0.weights"])
    assert history.step_count == 300
    assert history.curves["loss"][-1] < history.curves["loss"][0] - 0.05


@pytest.mark.parametrize(
    "body", [f"layer pre {{ dense 4 }}; {QCNN} head logistic", f"{QCNN} loss compress(discarded); head svm"]
)
@pytest.mark.parametrize("uses_numba", [True, False])
def test_caching_a_frozen_prefix_preserves_results(body, uses_numba, monkeypatch):
    step = LayerUpdate("freeze", (Selector("first", 1 + body.count("pre {")),))
    checkpoint = update_layers(start_small_model(body), step, RuntimeContext())
    splits = make_blob_splits(validation=True)
    first_stages = []
    monkeypatch.setattr(
        trainer, "supports_numba_training", lambda stages, *_: first_stages.append(stages[0]) or uses_numba
    )
    settings = {"optimizer": Sgd(0.3), "monitor": True}
    cached, cached_history = train_small_model(checkpoint, splits, **settings)
    monkeypatch.setattr(training_run, "MIN_PASSES_TO_CACHE", np.inf)
    uncached, uncached_history = train_small_model(checkpoint, splits, **settings)
    assert [stage.remainder_plan is not None for stage in first_stages] == [True, False]
    assert_checkpoints_close(cached, uncached, 1e-3)
    for name, curve in uncached_history.curves.items():
        np.testing.assert_allclose(cached_history.curves[name], curve, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "weight_count"),
    [
        *(("qcnn(3, none)", 45), ("qcnn(3, zx)", 51), ("qcnn(3, generalized)", 63)),
        *(("ccnn(3, [4, 2])", 49), ("ccnn(4, [8, 4, 2])", 185)),
        *(("ccnn(3, [100, 100], 16)", 11_901), ("ccnn(4, [100, 100, 100])", 22_001)),
    ],
)
def test_weight_counts_match_the_low_data_paper(text, weight_count):
    model = qtlc.load(files("qtlc.specs") / "low_data.qtl").evaluate_model_expression(text)
    checkpoint, _ = train_small_model(
        start_model(Start(model), None, RuntimeContext()), make_blob_splits(shape=(20,)), steps=0
    )
    assert measure_model_size(checkpoint)["weights"] == weight_count
