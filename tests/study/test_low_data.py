"""The model sizes, task graph and accuracy of the specs that replicate the low-data QCNN paper."""

from collections import Counter
from importlib.resources import files

import numpy as np
import pytest

import qtlc
from qtlc.api.request import make_request
from qtlc.ir.steps import Train
from qtlc.store import load_results
from qtlc.store.checkpoint import load_checkpoint
from qtlc.study.plan import plan_study
from qtlc.study.task_graph import TaskGraph

SPECS = files("qtlc.specs")
DIGITS_DECLARATIONS = f"""
use "{SPECS / "low_data.qtl"}"
model on_digits(net, depth=3, pooling=zx, widths=[4, 2], inputs=2^depth) {{
  features pca(inputs), minmax(0, pi)
  if net == "qcnn" {{ convolved(depth, pooling) }} else {{ densely(widths) }}
}}
data source = digits(classes=[1, 2])
data target = digits(classes=[0, 8], train=40)
"""


def test_weight_counts_match_the_paper(image_sets):
    models = {
        "qcnn(3, none)": 45,
        "qcnn(3, zx)": 51,
        "qcnn(3, generalized)": 63,
        "qcnn(4, none)": 60,
        "qcnn(4, zx)": 68,
        "qcnn(4, generalized)": 84,
        "ccnn(3, [4, 2])": 49,
        "ccnn(4, [8, 4, 2])": 185,
        "ccnn(3, [100, 100], inputs=16)": 11_901,
        "ccnn(4, [100, 100, 100])": 22_001,
    }
    entries = ", ".join(f'"{text}": {text}' for text in models)
    spec = qtlc.loads(
        DIGITS_DECLARATIONS + f"study sizes {{ sweep net = [{entries}]; start net; train handwriting([1, 2]) }}"
    )
    request = make_request(spec, image_sets)
    plan = plan_study(TaskGraph(request.studies[0], request.settings))
    assert {model.labels[0]: model.sizes["weights"] for model in plan.models} == {
        f"net={text}": count for text, count in models.items()
    }


@pytest.mark.usefixtures("without_reports")
def test_frozen_weights_stay_bit_identical(tmp_path):
    spec = qtlc.loads(
        DIGITS_DECLARATIONS
        + 'study frozen { sweep net = ["qcnn", "ccnn"]; sweep k = 1..2; start on_digits(net); train source, steps=5\n'
        "freeze first(k); reinit features; train target, optimizer=adamw(0.1), steps=20; test target }"
    )
    directory = qtlc.run(spec, tmp_path, jobs=1, progress=False).folders["frozen"]
    for row in load_results(directory).rows:
        before, after = (load_checkpoint(directory / f"checkpoints/{fit.key}.safetensors").arrays for fit in row.fits)
        net = row.labels[0]
        frozen_count = int(row.labels[1])
        if net == "qcnn":
            is_unchanged = before["stages.0.weights"] == after["stages.0.weights"]
            assert is_unchanged[: 17 * frozen_count].all() and not is_unchanged[17 * frozen_count :].all()
        else:
            for name in ("weight", "bias"):
                is_unchanged = [
                    np.array_equal(before[f"stages.{index}.{name}"], after[f"stages.{index}.{name}"])
                    for index in (0, 1)
                ]
                assert is_unchanged == [True, frozen_count == 2]


def test_runs_share_pretraining_and_from_scratch_fits(image_sets):
    request = make_request(SPECS / "low_data.qtl", image_sets, seeds=1)
    graph = TaskGraph(request.studies[0], request.settings)
    train_tasks = (task for task in graph.tasks.values() if isinstance(task.action, Train))
    fit_counts = Counter(isinstance(task.parent.action, Train) for task in train_tasks)
    assert len(graph.runs) * 8 == 5040
    # Ten models; five sources and three targets. A pretraining on 1/2 or 5/7 is that pair's large fit from scratch.
    assert fit_counts[False] == 10 * (5 + 3 * 2 - 2)
    assert fit_counts[True] == 7 * 5 * (3 + 4) * 2


@pytest.mark.parametrize(("size", "min_accuracy"), [(12000, 0.96), (40, 0.93)])
@pytest.mark.usefixtures("without_reports")
def test_supervised_qcnn_reaches_its_accuracy_on_mnist(image_sets, tmp_path, size, min_accuracy):
    only = {"net": "supervised", "size": size}
    spec = SPECS / "low_data_controls.qtl"
    results = qtlc.run(spec, tmp_path, data=image_sets, study="controls", only=only, jobs=1, progress=False)
    means = results.summary("controls")["mean"]
    assert len(means) == 3 and (means >= min_accuracy).all()
